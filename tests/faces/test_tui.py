import asyncio
import os
import pty
from contextlib import asynccontextmanager, suppress

import pytest
from textual.events import Key
from textual.widgets import Button

from hub import AsyncClient
from hub.tui import app as workbench
from hub.tui.inputs import Picker, Prompt
from tests.harness import HUBBUB, until
from tests.simulators.model import Answer

WRITE = Answer(tool=("write_file", {"path": "/mnt/user-data/outputs/plan.md", "content": "the plan"}))


def screen(pilot):
    return "\n".join(strip.text for strip in pilot.app.screen._compositor.render_strips())


async def sees(pilot, text):
    try:
        await until(lambda: text in screen(pilot))
    except TimeoutError:
        pytest.fail(f"{text!r} is not in\n{screen(pilot)}")


async def say(pilot, text):
    pilot.app.query_one(Prompt).put(text)
    await pilot.press("enter")


async def press(pilot, label):
    await sees(pilot, label)
    button = next(each for each in pilot.app.query(Button) if each.label.plain == label).focus()
    await until(lambda: button.has_focus and not button.has_class("-active"))
    await pilot.press("enter")


async def pick(pilot, key, words):
    await pilot.press(key)
    await until(lambda: isinstance(pilot.app.screen, Picker))
    await pilot.press(*words, "enter")


@asynccontextmanager
async def opened(hub, thread=""):
    async with AsyncClient(hub.home) as client:
        app = workbench.Workbench(client, thread)
        async with app.run_test(size=(100, 50), notifications=True, tooltips=True) as pilot:
            pilot.client = client
            await sees(pilot, "Hubbub · ")
            yield pilot


async def test_markdown_streams_and_escape_stops_it(serve, model):
    model.play(Answer("A **bold** start", hold=asyncio.Event()))
    hub = await serve()
    async with opened(hub) as pilot:
        for key, character in (("g", "g"), ("ctrl+j", None), ("o", "o"), ("enter", None)):  # with no pause between
            pilot.app.post_message(Key(key, character))
        await sees(pilot, "A bold start")
        await pilot.press("escape")
        await sees(pilot, "Stopped")
    assert "g\no" in model.calls[0].text("user")
    assert hub.rows("SELECT state FROM turns") == [{"state": "stopped"}]


async def test_a_tool_is_approved_and_its_file_saved_without_overwriting(serve, model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model.play(WRITE, Answer(tool=("present_files", {"paths": [WRITE.tool[1]["path"]]})), Answer("Written."))
    async with opened(await serve(agent={"tools": {"write_*": "ask"}})) as pilot:
        await say(pilot, "Plan it")
        await sees(pilot, "? write_file")
        await press(pilot, "Approve")
        await sees(pilot, "✓ write_file  /mnt/user-data/outputs/plan.md")
        await sees(pilot, "▌ Approve ")
        await press(pilot, "Save plan.md")
        await sees(pilot, "Saved")
        await press(pilot, "Save plan.md")
        await sees(pilot, "File exists")
    assert (tmp_path / "plan.md").read_text() == "the plan"


async def test_escape_sequences_and_markup_stay_text(serve, model):
    odd = "[red]a[/x] \x1b[2J\x9b <b>c</b> &#27; <http://a.example/%1B>"
    table = "| [/h] |\n|---|\n| [/cell] |"
    model.play(Answer(tool=("grep", {"pattern": odd})), Answer(f"{odd}\n\n```\n{odd}\n```\n\n{table}\n\nEnd."))
    async with opened(await serve()) as pilot:
        await say(pilot, "[/title] [@click=app.quit]x")
        await sees(pilot, "End.")
        await sees(pilot, "· [/title] [@click=app.quit]x")
        assert screen(pilot).count("[red]a[/x] [2J <b>c</b>") == 3
        assert not {"\x1b", "\x9b"} & {*screen(pilot)}
        pilot.app.TOOLTIP_DELAY = 0.01
        await pilot.hover(".cell")
        await pilot.pause(0.1)
        await pilot.press("ctrl+t")
        await until(lambda: isinstance(pilot.app.screen, Picker))
        await sees(pilot, "  [/title] [@click=app.quit]x")


async def test_threads_and_models_are_picked_and_input_is_recalled(serve, model, client_for):
    hub = await serve(start=False)
    hub.config["models"].append(hub.config["models"][0] | {"name": "second", "model": "other"})
    hub.save()
    await hub.start()
    async with opened(hub) as pilot:
        await pilot.client.chat("Elsewhere ref1x")
        await pick(pilot, "ctrl+t", "else")
        await sees(pilot, "ack1x")
        await pilot.press("d", "up")
        assert pilot.app.query_one(Prompt).text == "Elsewhere ref1x"
        await pilot.press("down")
        assert pilot.app.query_one(Prompt).text == "d"

        await pilot.press("ctrl+n")
        await pick(pilot, "ctrl+o", "sec")
        await sees(pilot, "Hubbub · second")
        await say(pilot, "ref2x")
        await sees(pilot, "ack2x")
        assert "ack1x" not in screen(pilot)
        assert [call.body["model"] for call in model.calls if call.is_turn] == ["scripted", "other"]
        assert [thread.title for thread in (await pilot.client.threads()).items] == ["ref2x", "Elsewhere ref1x"]
        console = await (await client_for(hub)).get("/chat", follow_redirects=True)
        assert pilot.app.thread in console.text

        await pilot.press("ctrl+p", *"/usage")
        await sees(pilot, "Show what was spent")
        await until(lambda: "New thread" not in screen(pilot))
        await pilot.press("enter")
        await sees(pilot, "tokens")


async def test_an_answer_in_progress_is_resumed_and_shown_once(serve, model, monkeypatch):
    monkeypatch.setattr(workbench, "LOOK_SECONDS", 0.05)
    model.play(Answer("First words", hold=(hold := asyncio.Event())))
    hub = await serve()
    async with AsyncClient(hub.home) as client:
        run = await client.send("Begin")
        await until(lambda: model.calls)
        async with opened(hub, run.thread_id) as pilot:
            await say(pilot, "ref1x")
            await sees(pilot, "▌ ref1x")
            hold.set()
            await sees(pilot, "ack1x")
            await client.chat("ref2x", thread=run.thread_id)
            await sees(pilot, "ack2x")
            once = ("First words", "ack1x", "▌ Begin", "▌ ref1x", "▌ ref2x")
            assert [each for each in once if screen(pilot).count(each) != 1] == []


async def test_a_message_from_elsewhere_that_waited_its_turn_is_shown_with_its_answer(serve, model, monkeypatch):
    monkeypatch.setattr(workbench, "LOOK_SECONDS", 0.05)
    hub = await serve()
    async with AsyncClient(hub.home) as client:
        thread = (await client.chat("ref1x")).thread_id
        async with opened(hub, thread) as pilot:
            await sees(pilot, "ack1x")
            model.play(Answer("Busy", hold=(hold := asyncio.Event())))
            await client.send("Begin", thread=thread)
            await sees(pilot, "Working")
            await client.send("ref2x", thread=thread)
            hold.set()
            await sees(pilot, "ack2x")
            assert screen(pilot).count("▌ ref2x") == 1


async def test_a_refused_message_stays_in_the_prompt(serve):
    async with opened(await serve()) as pilot:
        await say(pilot, "ref1x")
        await sees(pilot, "ack1x")
        await pilot.client.delete_thread(pilot.app.thread)
        await say(pilot, "Keep me")
        await sees(pilot, "There is no such thread.")
        assert pilot.app.query_one(Prompt).text == "Keep me"


async def test_the_verb_explains_an_unknown_thread_and_a_missing_extra(serve, tmp_path):
    hub = await serve()
    unknown = await hub.cli("tui", "--resume", "00000000-0000-0000-0000-000000000000")
    assert unknown == (1, "", "hubbub: There is no such thread.\n")
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['textual'] = None")
    hub.env["PYTHONPATH"] = str(tmp_path)
    assert "pip install '.[tui]'" in (await hub.cli("tui"))[2]


@pytest.mark.parametrize("flag", ["--continue", "--resume"])
async def test_the_verb_reopens_a_thread_in_a_real_terminal(serve, flag):
    hub, shown = await serve(), bytearray()
    async with AsyncClient(hub.home) as client:
        await client.chat("Older")
        run = await client.chat("Newer ref1x")
    ours, theirs = pty.openpty()
    tui = await asyncio.create_subprocess_exec(
        HUBBUB, "tui", flag, env=hub.env, stdin=theirs, stdout=theirs, stderr=theirs, start_new_session=True
    )
    asyncio.get_running_loop().add_reader(ours, lambda: shown.extend(os.read(ours, 65536)))
    try:
        if flag == "--resume":
            await until(lambda: b"Older" in shown)
            os.write(ours, b"\r")
        await until(lambda: b"ack1x" in shown)
        os.write(ours, b"\x11")  # Ctrl-Q
        await until(lambda: f"hubbub tui --resume {run.thread_id}".encode() in shown)
        assert await tui.wait() == 0
    finally:
        with suppress(ProcessLookupError):
            tui.kill()
        asyncio.get_running_loop().remove_reader(ours)
        os.close(ours)
        os.close(theirs)
