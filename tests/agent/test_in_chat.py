"""What a person in a chat sees of the agent."""

import asyncio
import io
import json

import pytest
from PIL import Image

from agent import prompt
from tests.harness import until
from tests.programs import program
from tests.simulators.model import Answer


@pytest.fixture
async def hub(serve, telegram):
    return await serve(telegram)


@pytest.fixture
def chat(hub, telegram):
    """Say something, and get the messages that answer it."""

    async def say(text, **more):
        seen, turns = len(telegram.bubbles["1"]), len(hub.rows("SELECT 1 FROM turns"))
        await telegram.say("1", "1", text, **more)
        await until(lambda: len(hub.rows("SELECT 1 FROM turns")) > turns)
        await hub.idle()
        return [bubble.file or bubble.text for bubble in telegram.bubbles["1"][seen:] if bubble.file or bubble.text]

    return say


def photo():
    Image.effect_noise((400, 300), 80).save(out := io.BytesIO(), "JPEG")
    return out.getvalue()


async def test_d3_words_and_files_arrive_in_the_order_they_were_made(chat, model):
    write = ("write_file", {"path": "/mnt/user-data/outputs/a.txt", "content": "plum"})
    model.play(Answer("part 1", tools=[write, ("present_files", {"paths": ["../outputs/a.txt"]})]), Answer("done"))
    assert await chat("make a file") == ["part 1", ("a.txt", b"plum"), "done"]


async def test_p1_a_turn_stopped_between_call_and_result_does_not_spoil_the_next(chat, telegram, model, monkeypatch):
    running = asyncio.Event()

    async def never_ends(*_, **__):
        running.set()
        await asyncio.Future()

    monkeypatch.setattr("agent.tools.toolbox.Toolbox.run", never_ends)
    model.play(Answer(tools=[("ls", {}, "c1"), ("ls", {}, "c2")]))
    await telegram.say("1", "1", "look")
    await running.wait()
    await telegram.say("1", "1", "/stop")
    await until(lambda: "Stopped" in telegram.transcript("1"))
    assert "ack1x" in (await chat("ref1x"))[-1]
    assert model.calls[-1].results == [prompt.INTERRUPTED] * 2


async def test_p2_reasoning_survives_a_restart_and_is_never_shown(hub, chat, telegram, model):
    model.play(Answer(tool=("ls", {}), extra={"reasoning_content": "check first"}))
    await chat("one")
    await hub.stop()
    await hub.start()
    await chat("two")
    assert model.calls[-1].body["messages"][2]["reasoning_content"] == "check first"
    assert "check first" not in str(telegram.requests)


async def test_p3_no_version_of_the_message_holds_the_thinking(chat, telegram, model):
    model.talk = 0.4
    model.play(Answer(pieces=["<th", "ink>private plan</thi", "nk>Hello", " there"]))
    assert await chat("hi") == ["Hello there"]
    assert not any(piece in str(telegram.requests) for piece in ("private", "<th", "&lt;", "nk>"))


async def test_p4_an_empty_answer_is_retried_once_and_then_reported(hub, chat, model):
    empty = Answer(finish="length", extra={"reasoning_content": "hmm"})
    model.play(empty, empty, empty, Answer("Hello"))
    [notice] = await chat("one")
    assert "no answer" in notice
    assert await chat("two") == ["Hello"]
    assert "hmm" not in str(hub.rows("SELECT * FROM transcript"))


async def test_a_refused_request_gets_one_notice_and_is_left_out_afterwards(chat, model):
    model.script = lambda call: Answer("no", status=400) if "poison" in call.text() else Answer("Hello")
    [notice] = await chat("poison")
    assert "refused" in notice
    assert await chat("hi") == ["Hello"]


async def test_b1_a_photo_is_sent_only_in_the_turn_that_brought_or_opened_it(hub, chat, model):
    await chat("what is this?", photo=photo())
    await chat("thanks")
    [upload] = hub.home.rglob("uploads/*")
    model.play(Answer(tool=("read_file", {"path": f"../uploads/{upload.name}"})))
    await chat("look again")
    assert [len(call.images) for call in model.calls] == [1, 0, 0, 1]
    assert len(json.dumps(hub.rows("SELECT * FROM transcript"))) < 5000


@pytest.mark.parametrize("refusal", [Answer("unknown variant", status=400), Answer("no image input", status=500)])
async def test_a_model_that_refuses_images_is_told_that_it_cannot_see(chat, model, refusal):
    model.script = lambda call: refusal if call.images else Answer("I cannot see it.")
    assert await chat("what is this?", photo=photo()) == ["I cannot see it."]
    assert (len(model.calls), prompt.NO_VISION in model.calls[-1].text()) == (2, True)


async def test_k2_a_loop_is_warned_and_then_ends_in_an_account(chat, model):
    model.script = lambda call: Answer(tool=("read_file", {"path": "ab"[len(call.results) % 2]}))
    [account] = await chat("go")
    assert "✗ read_file a ×5" in account
    assert "repeating" in account
    assert [prompt.REPEATING in call.text() for call in model.calls] == [False] * 6 + [True] * 4


async def test_k2_the_step_limit_ends_in_an_account_and_the_work_can_go_on(serve, telegram, model):
    await serve(telegram, agent={"max_steps": 2, "instructions": "Speak like a pirate."})
    model.play(*(Answer(tool=("write_file", {"path": f"{name}.txt", "content": "x"})) for name in "ab"))
    await telegram.say("1", "1", "go")
    await telegram.wait_for("1", "limit of steps")
    assert "✓ write_file b.txt" in telegram.transcript("1")
    await telegram.say("1", "1", "continue ref1x")
    await telegram.wait_for("1", "ack1x")
    assert (len(model.calls[-1].results), "pirate" in model.calls[-1].text("system")) == (2, True)


@pytest.mark.parametrize("name", ["報告\u30002027.txt", "Shot at 9.41\u202fAM.txt", "👩\u200d🔬.txt"])
async def test_an_output_is_sent_whatever_spaces_its_name_has(chat, model, name):
    model.play(Answer(tool=("write_file", {"path": f"../outputs/{name}", "content": "plum"})), Answer("done"))
    [(_, content), answer] = await chat("make a file")
    assert (content, answer) == (b"plum", "done")


async def test_a_nul_from_the_model_costs_no_answer(chat, model):
    model.play(Answer(tool=("write_file", {"path": "a", "content": "a\0b"})), Answer("one\0 two"))
    assert "two" in (await chat("go"))[-1]
    assert "ack1x" in (await chat("ref1x"))[-1]


async def test_a_full_thread_takes_nothing_more_until_it_is_tidied(chat, model, monkeypatch):
    program("bwrap")
    monkeypatch.setattr("agent.folders.QUOTA_BYTES", 1 << 20)
    fill, write = ("bash", {"command": "head -c 2M /dev/zero >~/big"}), ("write_file", {"path": "a", "content": "a"})
    sly, tidy = (("bash", {"command": command}) for command in ("rm -f x; cp ~/big b", "du -sh ~; rm ~/big"))
    model.play(*(Answer(tool=call) for call in (fill, fill, write, sly, tidy, write)), Answer("done"))
    await chat("go")
    assert ["thread is full" in result for result in model.calls[-1].results] == [False, True, True, True, False, False]
