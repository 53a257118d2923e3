import pytest

from agent import compaction
from tests.harness import reply, until
from tests.programs import program
from tests.simulators.model import Answer

pytestmark = pytest.mark.usefixtures("short_waits")
NOTES = "Notes: the word is plum, and the first task is finished."


def summarising(model, *answers):
    left = list(answers)
    model.script = lambda call: Answer("Done.") if call.is_turn else left.pop(0) if left else Answer(NOTES)


async def small(serve, telegram, window=12_000):
    hub = await serve(telegram, start=False)
    hub.config["models"][0]["context_window"] = window
    hub.save()
    await hub.start()
    return hub


async def test_a_thread_is_summarised_before_the_window_fills(serve, telegram, model):
    summarising(model)
    hub = await small(serve, telegram)
    await reply(telegram, "1", "my word is plum")
    for number in range(60):
        await reply(telegram, "1", f"第{number}条" + "汉" * 300)
    [first, *later] = [call for call in model.calls if not call.is_turn]
    assert "my word is plum" in first.text()
    assert 0 < len(later) < 5
    assert all(NOTES in call.text() for call in later)
    await hub.stop(drain=10)
    await hub.start()
    await reply(telegram, "1", "my word?")
    assert NOTES in model.calls[-1].text("system")
    assert "第59条" in model.calls[-1].text("user")
    assert "my word is plum" not in model.calls[-1].text()
    assert len(hub.rows("SELECT 1 FROM transcript WHERE role = 'user'")) == 62


async def test_many_small_turns_are_summarised_too(serve, telegram, model, monkeypatch):
    monkeypatch.setattr(compaction, "MOST_TURNS", 6)
    monkeypatch.setattr(compaction, "KEPT_TURNS", 2)
    summarising(model)
    await serve(telegram)
    for _ in range(20):
        await reply(telegram, "1", "hi")
    assert max(len(call.body["messages"]) for call in model.calls) == 14


@pytest.mark.parametrize("failure", [Answer("busy", status=503), Answer("{}")])
async def test_p5_a_full_context_and_a_failed_summary_cost_nothing(serve, telegram, model, failure):
    def script(call):
        if "report" in call.tools:
            return Answer(tool=("report", {"verdict": "needs_user_input", "evidence": "ask"}))
        if not call.is_turn:
            return failure if failing else Answer(NOTES)
        return Answer("context_length_exceeded", status=400) if len(call.text("user")) > 3_700 else Answer("Done.")

    model.script, failing = script, True
    hub = await serve(telegram)
    await reply(telegram, "1", "/goal keep the word plum")
    for number in range(6):
        await telegram.say("1", "1", request := f"request {number} " + "汉" * 760)
        await until(lambda: telegram.transcript("1").count("Done.") == number + 2)  # noqa: B023
        await hub.idle()
    await hub.stop(drain=10)
    last = [call for call in model.calls if call.is_turn][-1]
    assert request.strip() in last.text("user")
    assert "keep the word plum" in last.text("system")
    assert any(not call.tools for call in model.calls)
    assert hub.rows("SELECT window_start FROM threads") == [{"window_start": 0}]
    assert {row["state"] for row in hub.rows("SELECT state FROM turns")} == {"answered"}
    failing = False
    await hub.start()
    await reply(telegram, "1", "and now?")
    assert "request 0" in next(call for call in reversed(model.calls) if not call.tools).text()
    assert NOTES in [call for call in model.calls if call.is_turn][-1].text("system")


async def test_p5_a_command_that_prints_two_megabytes_is_cut_with_a_note(serve, telegram, model):
    program("bwrap")
    await serve(telegram)
    model.play(Answer(tool=("bash", {"command": "echo first; yes | head -c 2M; echo last"})), Answer("Done."))
    assert await reply(telegram, "1", "go") == "Done."
    [result] = model.calls[-1].results
    assert (result[:6], result[-5:], len(result) < 40_000) == ("first\n", "last\n", True)
    assert "characters were cut here; the whole output is in" in result


async def test_compact_and_status(serve, telegram, model):
    summarising(model, Answer("?"), Answer(""), Answer("{}"))
    await serve(telegram)
    await reply(telegram, "1", "my word is plum")
    status = await reply(telegram, "1", "/status")
    assert f"Context: {model.calls[0].size // 4 + 2:,} of 200,000 tokens" in status
    assert "Title: my word is plum" in status
    assert "nothing was changed" in await reply(telegram, "1", "/compact")
    assert "Turns summarised: 1." in await reply(telegram, "1", "/compact")
    await reply(telegram, "1", "my word?")
    assert [message["role"] for message in model.calls[-1].body["messages"]] == ["system", "user"]
    assert NOTES in model.calls[-1].text("system")


@pytest.mark.parametrize("has_fact", [False, True])
async def test_a_chosen_option_reaches_the_summary(serve, telegram, model, has_fact):
    await serve(telegram)
    if has_fact:
        await reply(telegram, "1", "/memory add Name is Ann")
    model.play(
        Answer(tool=("ask_clarification", {"question": "Where?", "options": ["Oslo", "Lima"]})), Answer("Noted.")
    )
    await reply(telegram, "1", "book a trip")
    await reply(telegram, "1", "/answer 1 2")
    model.script = lambda call: Answer("These are the notes so far.")
    await reply(telegram, "1", "/compact")
    assert "]\nLima" in model.calls[-1].text("user")


async def test_the_turn_that_compacts_still_has_the_profile(serve, telegram, model):
    await small(serve, telegram, 16_000)
    await reply(telegram, "1", "/memory add Allergic to peanuts")
    model.script = lambda call: Answer("ok" if call.is_turn else "These are the notes so far.")
    for number in range(12):
        await reply(telegram, "1", f"What am I allergic to? {number} " + "汉" * 1400)
    assert [call for call in model.calls if not call.is_turn]
    assert [
        n for n, call in enumerate(call for call in model.calls if call.is_turn) if "peanuts" not in call.text()
    ] == []


@pytest.mark.parametrize("window", [4096, 8192])
async def test_a_small_model_sees_the_message_before(serve, telegram, model, window):
    await small(serve, telegram, window)
    model.script = lambda call: Answer("ok")
    await reply(telegram, "1", "My code word is zebra")
    await reply(telegram, "1", "What is my code word?")
    assert "zebra" in model.calls[-1].text()


async def test_a_small_model_keeps_a_summary_of_ordinary_chat(serve, telegram, model):
    await small(serve, telegram, 4096)
    model.script = lambda call: Answer("word " * 100 if call.is_turn else "note " * 250)  # as many as it asks for
    for number in range(20):
        await reply(telegram, "1", f"question number {number}.")
    blind = [
        n
        for n, call in enumerate(call for call in model.calls if call.is_turn)
        if n and f"number {n - 1}." not in call.text("user")
    ]
    assert blind == []


@pytest.mark.parametrize("window", [4096, 8192])
async def test_a_small_model_reads_a_whole_built_in_skill(serve, telegram, model, window):
    await small(serve, telegram, window)
    model.play(Answer(tool=("load_skill", {"name": "data-analysis"})), Answer("ok"))
    await reply(telegram, "1", "chart it")
    assert "characters were cut" not in model.calls[-1].results[-1]
