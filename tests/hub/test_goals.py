import asyncio
import itertools

import pytest

from tests.harness import reply, texts, until
from tests.simulators.model import Answer

pytestmark = pytest.mark.usefixtures("short_waits")


def verdict(kind, progress=True, **options):
    return Answer(tool=("report", {"verdict": kind, "evidence": "because", "progress": progress}), **options)


def judged(model, *verdicts):
    """Each turn says something new, and the last verdict repeats."""
    steps, left = itertools.count(1), itertools.chain(verdicts, itertools.repeat(verdicts[-1]))
    model.script = lambda call: Answer(f"step {next(steps)}") if call.is_turn else next(left)


def turns(model):
    return [call for call in model.calls if call.is_turn]


async def test_a_goal_continues_until_it_is_met(serve, telegram, model, database_url):
    judged(model, verdict("goal_not_met_yet"), Answer('```json\n{"verdict": "met", "evidence": "all there"}\n```'))
    await serve(telegram, database={"url": database_url})
    await telegram.say("1", "1", "/goal write the report")
    await telegram.wait_for("1", "The goal is met")
    assert texts(telegram, "1") == ["step 1", "Not there yet (1 of 8). because", "step 2", "The goal is met. all there"]
    assert all("write the report" in call.text("system") for call in turns(model))
    assert await reply(telegram, "1", "/goal") == "Met (1/8): write the report\nall there"
    await reply(telegram, "1", "thanks")
    assert "write the report" not in model.calls[-1].text("system")


@pytest.mark.parametrize(
    ("judgement", "count", "closing"),
    [
        (verdict("goal_not_met_yet"), 9, "I have continued 8 times"),
        (verdict("goal_not_met_yet", progress=False), 3, "no progress"),
        (verdict("needs_user_input"), 1, "needs your answer"),
        (verdict("external_wait"), 1, "wait for something"),
        (verdict("run_failed"), 1, "Errors"),
        (verdict("missing_evidence"), 1, "cannot tell"),
    ],
)
async def test_a_goal_always_ends_with_one_message_that_says_how(serve, telegram, model, judgement, count, closing):
    judged(model, judgement)
    hub = await serve(telegram)
    await telegram.say("1", "1", "/goal never")
    await telegram.wait_for("1", closing)
    await hub.idle()
    assert (len(turns(model)), telegram.transcript("1").count(closing)) == (count, 1)
    assert closing in texts(telegram, "1")[-1]


async def test_a_model_that_repeats_itself_is_stopped_whatever_the_judge_thinks(serve, telegram, model):
    model.script = lambda call: Answer("the same") if call.is_turn else verdict("goal_not_met_yet")
    await serve(telegram)
    await telegram.say("1", "1", "/goal never")
    await telegram.wait_for("1", "no progress")
    assert len(turns(model)) == 3


@pytest.mark.parametrize("failure", [Answer("down", status=500), Answer("{}"), Answer("I think so!")])
async def test_k2_three_failed_checks_pause_the_goal(serve, telegram, model, failure):
    judged(model, failure, failure, failure, verdict("met"))
    await serve(telegram)
    await telegram.say("1", "1", "/goal write the report")
    await telegram.wait_for("1", "keeps failing")
    assert (len(model.calls), len(texts(telegram, "1"))) == (4, 2)
    await telegram.say("1", "1", "/goal RESUME")
    await telegram.wait_for("1", "The goal is met")


async def test_k2_a_looping_call_ends_in_an_account_of_progress(serve, telegram, model):
    model.script = lambda call: Answer(tool=("read_file", {"path": "absent.txt"}))
    hub = await serve(telegram)
    message = await reply(telegram, "1", "/goal write the report")
    await hub.idle()
    assert all(part in message for part in ("read_file absent.txt", "kept repeating", "The goal is paused"))
    assert len(texts(telegram, "1")) == 1


async def test_k2_stop_cancels_the_continuation_for_good(serve, telegram, model):
    judged(model, verdict("goal_not_met_yet", hold=asyncio.Event()))
    hub = await serve(telegram)
    await reply(telegram, "1", "/goal write the report")
    await until(lambda: len(model.calls) == 2)
    assert "The goal is paused" in await reply(telegram, "1", "/stop")
    await hub.stop(drain=10)
    await hub.start()
    await reply(telegram, "1", "hello")
    await hub.idle()
    assert len(model.calls) == 3


async def test_a_goal_survives_a_kill(serve, telegram, model):
    judged(model, verdict("met", hold=asyncio.Event()), verdict("goal_not_met_yet"), verdict("met"))
    hub = await serve(telegram, process=True)
    await reply(telegram, "1", "/goal write the report")
    await until(lambda: len(model.calls) == 2)
    await hub.kill()
    await hub.start()
    await telegram.wait_for("1", "The goal is met")
    assert len(turns(model)) == 2


async def test_a_persons_message_goes_before_the_continuation(serve, telegram, model):
    judged(model, verdict("goal_not_met_yet", hold=(judging := asyncio.Event())), verdict("met"))
    hub = await serve(telegram)
    await reply(telegram, "1", "/goal write the report")
    await until(lambda: len(model.calls) == 2)
    await telegram.say("1", "1", "in French please")
    await until(lambda: len(hub.rows("SELECT 1 FROM inbox")) == 3)
    judging.set()
    await telegram.wait_for("1", "The goal is met")
    assert turns(model)[1].text("user").endswith("in French please")
    assert len(turns(model)) == 2


async def test_a_goal_is_managed_by_its_owner(serve, telegram, model):
    judged(model, verdict("external_wait"))
    await serve(telegram)
    await telegram.say("9", "1", "/goal ship it", group=True)
    await telegram.wait_for("9", "paused")
    assert "Only the person" in await reply(telegram, "9", "/goal clear", user="2", group=True)
    assert "Usage: /goal" in await reply(telegram, "9", "/goal cancel", user="1", group=True)
    assert "cleared" in await reply(telegram, "9", "/goal clear", user="1", group=True)
    assert "No goal" in await reply(telegram, "9", "/goal resume", user="1", group=True)


async def test_a_bystander_does_not_repeat_a_goals_closing_message(serve, telegram, model):
    steps = itertools.count()
    model.script = lambda call: Answer(f"step {next(steps)}") if call.is_turn else verdict("needs_user_input")
    hub = await serve(telegram)
    await telegram.say("9", "1", "/goal write the report", group=True)
    await telegram.wait_for("9", "needs your answer")
    for _ in range(3):
        await reply(telegram, "9", "what time is it?", "2", group=True)
        await hub.idle()
    assert telegram.transcript("9").count("needs your answer") == 1


async def test_a_goal_does_not_go_on_while_its_approval_is_open(serve, telegram, model):
    def script(call):
        if not call.is_turn:
            return verdict("goal_not_met_yet")
        if "what does it do" in call.body["messages"][-1]["content"]:
            return Answer("It writes a file.")
        return Answer(tool=("write_file", {"path": "a", "content": "a"}))

    model.script = script
    hub = await serve(telegram, agent={"tools": {"write_file": "ask"}})
    await reply(telegram, "1", "/goal write the file")
    await reply(telegram, "1", "what does it do?")
    await hub.idle()
    assert len(hub.rows("SELECT 1 FROM asks WHERE state = 'open'")) == 1


async def test_a_bystanders_failed_turn_does_not_pause_a_goal(serve, telegram, model):
    model.script = lambda call: Answer("Which year?") if call.is_turn else verdict("needs_user_input")
    hub = await serve(telegram)
    await telegram.say("9", "1", "/goal write the report", group=True)
    await telegram.wait_for("9", "needs your answer")
    model.play(Answer("no", finish="content_filter"))
    await reply(telegram, "9", "something else", "2", group=True)
    assert hub.rows("SELECT state FROM goals") == [{"state": "active"}]


async def test_a_met_goal_stays_met(serve, telegram, model):
    model.script = lambda call: Answer("done") if call.is_turn else verdict("met")
    hub = await serve(telegram)
    await telegram.say("1", "1", "/goal send the invoice")
    await telegram.wait_for("1", "The goal is met")
    await reply(telegram, "1", "/goal resume")
    await hub.idle()
    assert len(turns(model)) == 1
