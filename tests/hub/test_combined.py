"""Goals, approvals, /stop, edits and changes of access, where they meet."""

import asyncio

import pytest

from tests.harness import reply, texts, until
from tests.hub.test_access import link
from tests.hub.test_asking import ASK, write, written
from tests.hub.test_goals import judged, turns, verdict
from tests.simulators.model import Answer


async def settled(hub, telegram):
    await until(lambda: not telegram.pending)
    await hub.idle()


async def shut_out(hub, telegram, *, but):
    hub.config["channels"]["telegram"]["allowed_users"] = [but]
    hub.save()
    await until(lambda: "*" not in hub.service.config.channel("telegram").allowed_users)


async def test_d1_an_edit_that_changes_nothing_approves_nothing_more(serve, telegram, model):
    model.play(write("a.txt"), write("b.txt"))
    hub = await serve(telegram, agent=ASK)
    await reply(telegram, "1", "go")
    said = await telegram.say("1", "1", "/approve")
    await telegram.wait_for("1", "b.txt")
    await hub.idle()
    await telegram.edit_message(said, "/approve")
    await settled(hub, telegram)
    assert written(hub) == ["a.txt"]


@pytest.mark.parametrize("command", ["/goal write the report", "/stop"])
async def test_d1_an_edit_that_changes_nothing_repeats_no_command(serve, telegram, model, command):
    judged(model, verdict("met"))
    hub = await serve(telegram)
    said = await telegram.say("1", "1", command)
    await settled(hub, telegram)
    before = texts(telegram, "1")
    await telegram.edit_message(said, command)
    await settled(hub, telegram)
    assert texts(telegram, "1") == before


async def test_stop_drops_a_goal_that_was_waiting_to_start_but_no_other_command(serve, telegram, model):
    model.play(Answer("first", hold=asyncio.Event()))
    hub = await serve(telegram)
    await telegram.say("1", "1", "go")
    await until(lambda: model.calls)
    for command in ("/new", "/goal write the report", "/goal clear", "/stop"):
        await telegram.say("1", "1", command)
    await telegram.wait_for("1", "No goal is set")
    await hub.idle()
    assert texts(telegram, "1")[:2] == ["Stopped. Waiting messages dropped: 1.", "Started a new thread."]
    assert len(model.calls) == 1


async def test_an_admins_stop_drops_the_step_that_a_goal_was_about_to_take(serve, telegram, model):
    judging, busy = asyncio.Event(), asyncio.Event()
    model.play(Answer("step 1"), verdict("goal_not_met_yet", hold=judging), Answer("other", hold=busy))
    hub = await serve(telegram, queue={"max_turns": 1})
    await reply(telegram, "3", hub.service.admin_code)
    await telegram.say("9", "1", "/goal write the report", group=True)
    await until(lambda: len(model.calls) == 2)
    await telegram.say("2", "2", "take the only slot")
    await until(lambda: not telegram.pending)
    judging.set()
    await telegram.wait_for("9", "Not there yet")
    assert "paused" in await reply(telegram, "9", "/stop", user="3", group=True)
    busy.set()
    await hub.idle()
    assert len(turns(model)) == 2


async def test_a_goal_that_an_old_approval_holds_up_says_so(serve, telegram, model):
    model.play(write(), Answer("step 1"), Answer("left it"), verdict("met"))
    await serve(telegram, agent=ASK)
    await reply(telegram, "1", "go")
    assert "/approve 1 or /deny 1" in await reply(telegram, "1", "/goal write the report")
    await telegram.say("1", "1", "/deny 1")
    await telegram.wait_for("1", "The goal is met")


async def test_a_message_sent_before_a_question_does_not_answer_it(serve, telegram, model):
    question = ("ask_clarification", {"question": "Which?", "options": ["Red", "Blue"]})
    model.play(Answer(tool=question, hold=(hold := asyncio.Event())), Answer("noted"), Answer("blue it is"))
    hub = await serve(telegram)
    await telegram.say("1", "1", "paint it")
    await until(lambda: model.calls)
    await telegram.say("1", "1", "no hurry")
    await until(lambda: not telegram.pending)
    hold.set()
    await hub.idle()
    assert await reply(telegram, "1", "/answer 1 2") == "blue it is"


async def test_an_approval_and_a_goal_follow_an_account_that_is_linked(serve, telegram, model):
    model.play(write(), Answer("written"), verdict("met"))
    await serve(telegram, agent=ASK)
    await reply(telegram, "2", "/goal write the file")
    await link(telegram, "1", telegram, "2")
    assert await reply(telegram, "2", "/approve") == "written"
    await telegram.wait_for("2", "The goal is met")


async def test_a_private_chats_work_can_be_stopped_after_its_account_is_unlinked(serve, telegram, model):
    model.play(Answer("step 1", hold=asyncio.Event()))
    await serve(telegram)
    await link(telegram, "1", telegram, "2")
    await telegram.say("2", "2", "/goal write the report")
    await until(lambda: model.calls)
    await reply(telegram, "1", "/connect undo")
    assert (await reply(telegram, "2", "/stop")).startswith("Stopped. The goal is paused")
    assert "cleared" in await reply(telegram, "2", "/goal clear")


async def test_a_goal_ends_with_its_owners_access(serve, telegram, model):
    hold = asyncio.Event()
    model.script = lambda call: Answer("step", hold=hold) if call.is_turn else verdict("goal_not_met_yet")
    hub = await serve(telegram)
    await telegram.say("1", "1", "/goal write the report")
    await until(lambda: model.calls)
    await shut_out(hub, telegram, but="3")
    hold.set()
    await hub.idle()
    assert len(model.calls) == 1


async def test_nothing_is_approved_for_someone_who_has_lost_access(serve, telegram, model):
    model.play(write())
    hub = await serve(telegram, agent=ASK)
    await reply(telegram, "3", hub.service.admin_code)
    await reply(telegram, "9", "go", user="1", group=True)
    await shut_out(hub, telegram, but="3")
    assert "Nothing like that is waiting" in await reply(telegram, "9", "/approve", user="3", group=True)
    assert written(hub) == []


async def test_stop_ends_a_summary_that_hangs(serve, telegram, model):
    model.play(Answer("first"), Answer("summary", hold=asyncio.Event()), Answer("second"))
    await serve(telegram)
    await reply(telegram, "1", "go")
    await telegram.say("1", "1", "/compact")
    await until(lambda: len(model.calls) == 2)
    assert (await reply(telegram, "1", "/stop")).startswith("Stopped")
    assert await reply(telegram, "1", "go on") == "second"


async def test_a_turn_that_is_left_out_still_tells_which_tools_ran(serve, telegram, model):
    model.play(write("a.txt"), *[Answer("Your prompt was flagged", status=400)] * 2)
    hub = await serve(telegram, agent=ASK)
    await reply(telegram, "1", "go")
    assert "refused this request" in await reply(telegram, "1", "/approve")
    await reply(telegram, "1", "try again")
    assert written(hub) == ["a.txt"]
    assert "what they did still stands: write_file" in model.calls[-1].text()


async def test_a_bystanders_press_leaves_the_asker_a_button(serve, telegram, model):
    model.play(write("a.txt"), Answer("Written."))
    hub = await serve(telegram, agent=ASK)
    await reply(telegram, "9", "go", user="1", group=True)
    await hub.idle()
    await telegram.press("9", "2", "Approve")
    await telegram.wait_for("9", "Only the person who asked")
    await settled(hub, telegram)
    await telegram.press("9", "1", "Approve")
    await telegram.wait_for("9", "Written.")
    assert written(hub) == ["a.txt"]
