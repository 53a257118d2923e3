import asyncio
import json
import re

from tests.harness import reply, texts, until
from tests.simulators.model import Answer

OUT = "/mnt/user-data/outputs"


def tasks(*prompts):
    return Answer(tools=[("task", {"prompt": prompt}) for prompt in prompts])


def is_subagent(call):
    return "task" not in call.tools


async def test_subagents_run_in_parallel_under_a_cap_with_their_own_context(serve, telegram, model):
    release = asyncio.Event()

    def script(call):
        if is_subagent(call):
            return Answer(f"report on {call.text('user')}", hold=release)
        return Answer("summed up") if call.results else tasks("a", "b", "c")

    model.script = script
    hub = await serve(telegram, agent={"max_subagents": 2})
    await telegram.say("1", "1", "my private question")
    await until(lambda: len(model.calls) == 3)
    assert len(hub.rows("SELECT 1 FROM threads")) == 3
    release.set()
    await telegram.wait_for("1", "summed up")
    assert texts(telegram, "1") == ["summed up"]
    assert model.calls[-1].results == ["report on a", "report on b", "report on c"]
    assert hub.rows("SELECT input_tokens FROM turns") == [{"input_tokens": sum(c.size // 4 for c in model.calls)}]
    await reply(telegram, "1", "and now?")
    assert "my private question" in model.calls[-1].text("user")


async def test_a_subagent_has_no_more_rights_and_its_failure_is_one(serve, telegram, model):
    model.play(tasks("write"), Answer(tool=("write_file", {"path": "a", "content": "a"})), Answer("no", status=401))
    hub = await serve(telegram, agent={"tools": {"write_file": "ask"}})
    await reply(telegram, "1", "go")
    assert "needs a person's approval" in model.calls[2].results[0]
    assert "The sub-agent did not finish" in model.calls[3].results[0]
    assert not list(hub.home.glob("files/threads/*/workspace/a"))


async def test_subagents_stop_with_their_parent(serve, telegram, model):
    release = asyncio.Event()
    model.play(tasks("slow"), Answer(tool=("write_file", {"path": "late", "content": "a"}), hold=release))
    hub = await serve(telegram)
    await telegram.say("1", "1", "go")
    await until(lambda: len(model.calls) == 2)
    assert await reply(telegram, "1", "/stop") == "Stopped."
    release.set()
    assert "ack1x" in await reply(telegram, "1", "ref1x")
    assert len(model.calls) == 3
    assert not list(hub.home.glob("files/threads/*/workspace/late"))


async def test_a_plan_is_shown_as_progress(serve, telegram, model):
    seen = asyncio.Event()
    model.play(
        Answer(tool=("write_todos", {"todos": ["read", "**write**"], "done": 1})), Answer("", pieces=[""], hold=seen)
    )
    await serve(telegram)
    await telegram.say("1", "1", "go")
    await until(lambda: telegram.drafts["1"])
    assert telegram.drafts["1"][-1] == "☑ read\n☐ **write**"


async def test_new_outputs_are_sent_once_and_changes_are_recorded(serve, telegram, model):
    def write(path):
        return ("write_file", {"path": path, "content": path})

    model.play(
        Answer(tools=[write(f"{OUT}/a.txt"), write(f"{OUT}/b.txt"), write("scratch.txt")]),
        Answer(tool=("present_files", {"paths": [f"{OUT}/a.txt"]})),
        Answer("done"),
        Answer(tool=write("scratch.txt")),
        Answer("again"),
    )
    hub = await serve(telegram)
    await telegram.say("1", "1", "go")
    await telegram.wait_for("1", "done")
    await reply(telegram, "1", "more")
    assert [bubble.text or bubble.file[0] for bubble in telegram.bubbles["1"]] == ["a.txt", "b.txt", "done", "again"]
    changed = [json.loads(row["changed_files"]) for row in hub.rows("SELECT changed_files FROM turns")]
    assert [[path.rpartition("/")[2] for path in paths] for paths in changed] == [
        ["a.txt", "b.txt", "scratch.txt"],
        ["scratch.txt"],
    ]


async def test_long_output_goes_to_a_file_with_its_head_and_tail_shown(serve, telegram, model):
    report = "start " + "middle " * 30_000 + "end"
    model.play(tasks("long"), Answer(report, pieces=[report]))
    hub = await serve(telegram)
    await reply(telegram, "1", "go")
    [result] = model.calls[-1].results
    path = re.fullmatch(r"start .*the whole output is in /mnt/user-data/(\S+)\].* end", result, re.DOTALL)[1]
    assert len(result) < 40_000
    assert (hub.home / "files/threads/1" / path).read_text() == report


async def test_outputs_are_neither_doubled_within_a_step_nor_dropped_in_silence(serve, telegram, model):
    writes = [("write_file", {"path": f"{OUT}/{number:02}.txt", "content": "x"}) for number in range(23)]
    model.play(Answer(tools=[writes[0], ("present_files", {"paths": [f"{OUT}/00.txt"]}), *writes[1:]]), Answer("done"))
    await serve(telegram)
    await telegram.say("1", "1", "go")
    await telegram.wait_for("1", "done")
    assert [bubble.file[0] for bubble in telegram.bubbles["1"] if bubble.file] == [f"{n:02}.txt" for n in range(21)]
    assert texts(telegram, "1")[-2].endswith("archive: 21.txt, 22.txt")
