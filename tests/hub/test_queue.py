import asyncio
import re
import signal
from dataclasses import replace

from sqlalchemy import text

from channels.telegram.inbound import to_inbound
from hub import tasks
from tests.harness import reply, texts, until
from tests.simulators.model import Answer


def acks(platform, chat):
    return [int(n) for n in re.findall(r"ack(\d+)x", platform.transcript(chat))]


async def held(telegram, model, chat, text, answer=None, user=None, **options):
    """Start a turn whose answer waits for the event that is returned."""
    answer = answer or Answer("first")
    answer.hold, before = asyncio.Event(), len(model.calls)
    model.play(answer)
    await telegram.say(chat, user or chat, text, **options)
    await until(lambda: len(model.calls) > before)
    return answer.hold


async def stored(hub, count):
    await until(lambda: len(hub.rows("SELECT 1 FROM inbox")) == count)


async def test_d1_acknowledged_once_stored_and_equal_texts_are_two_messages(serve, telegram, model):
    hub = await serve(telegram)
    release = await held(telegram, model, "1", "yes")
    await until(lambda: not telegram.pending)
    release.set()
    await telegram.wait_for("1", "first")
    await reply(telegram, "1", "yes")
    await hub.idle()
    assert len(model.calls) == len(texts(telegram, "1")) == 2


async def test_d1_a_repeat_after_a_restart_is_dropped(serve, telegram, model, database_url):
    hub = await serve(telegram, database={"url": database_url})
    event = await telegram.say("1", "1", "ref1x")
    await telegram.wait_for("1", "ack1x")
    await hub.stop(drain=10)
    await telegram.redeliver(event)
    await telegram.say("1", "1", "ref2x")
    await hub.start()
    await telegram.wait_for("1", "ack2x")
    assert acks(telegram, "1") == [1, 2]
    assert model.calls[-1].text("user").count("ref1x") == 1


async def test_d2_messages_wait_in_order_and_hold_up_nobody_else(serve, telegram, model):
    hub = await serve(telegram)
    release = await held(telegram, model, "1", "one")
    await telegram.say("1", "1", "ref2x")
    await telegram.say("1", "1", "ref3x")
    assert "ack4x" in await reply(telegram, "2", "ref4x")
    assert texts(telegram, "1") == []
    release.set()
    await hub.idle()
    assert texts(telegram, "1")[0] == "first"
    assert acks(telegram, "1") == [2, 3]


async def test_the_requesters_messages_join_at_the_next_step_and_other_peoples_wait(serve, telegram, model):
    hub = await serve(telegram)
    release = await held(telegram, model, "9", "ref1x", Answer(tool=("ls", {"path": "."})), user="1", group=True)
    await telegram.say("9", "1", "ref2x", group=True)
    await telegram.say("9", "2", "ref3x", group=True)
    await stored(hub, 3)
    release.set()
    await hub.idle()
    assert [call.open_refs for call in model.calls] == [["1"], ["1", "2"], ["3"]]


async def test_d2_stop_acts_at_once_and_drops_what_was_waiting(serve, telegram, model, database_url):
    await serve(telegram, database={"url": database_url})
    await held(telegram, model, "1", "one")
    await telegram.say("1", "1", "ref2x")
    assert await reply(telegram, "1", "/stop") == "Stopped. Waiting messages dropped: 1."
    await reply(telegram, "1", "ref3x")
    assert acks(telegram, "1") == [3]
    assert await reply(telegram, "1", "/stop") == "Nothing is running."


async def test_only_the_requester_stops_a_groups_turn_and_no_half_answer_stays(serve, telegram, model):
    hub = await serve(telegram)
    await held(telegram, model, "9", "go", Answer("half an answer"), user="1", group=True)
    await telegram.wait_for("9", "half")
    assert "Only the person who asked" in await reply(telegram, "9", "/stop", user="2", group=True)
    await telegram.say("9", "1", "/stop", group=True)
    await telegram.wait_for("9", "Stopped.")
    await hub.idle()
    assert "half" not in telegram.transcript("9")


async def test_status_does_not_wait_but_new_does(serve, telegram, model):
    hub = await serve(telegram)
    release = await held(telegram, model, "1", "the old thread")
    await telegram.say("1", "1", "/new")
    await telegram.say("1", "1", "ref1x")
    assert "Working on an answer.\nWaiting messages: 2" in await reply(telegram, "1", "/status")
    release.set()
    await hub.idle()
    assert texts(telegram, "1")[1:3] == ["first", "Started a new thread."]
    assert "the old thread" not in model.calls[-1].text()


async def test_an_edit_corrects_a_waiting_message_and_follows_an_answered_one(serve, telegram, model):
    hub = await serve(telegram)
    release = await held(telegram, model, "1", "one")
    event = await telegram.say("1", "1", "ref1x")
    await telegram.edit_message(event, "ref2x")
    await until(lambda: not telegram.pending)
    release.set()
    await hub.idle()
    await telegram.edit_message(event, "ref3x")
    await telegram.wait_for("1", "ack3x")
    assert acks(telegram, "1") == [2, 3]


async def test_a_busy_chat_takes_turns_with_the_others(serve, telegram, model):
    hub = await serve(telegram, queue={"max_turns": 1}, database={})
    release = await held(telegram, model, "9", "go", user="1", group=True)
    for user in "234":
        await telegram.say("9", user, f"ref{user}x", group=True)
    await telegram.say("5", "5", "ref5x")
    await stored(hub, 5)
    assert len(model.calls) == 1
    release.set()
    await hub.idle()
    assert [call.open_refs for call in model.calls[1:]] == [["5"], ["2"], ["3"], ["4"]]


async def test_r1_killed_with_work_waiting(serve, telegram, model):
    hub = await serve(telegram, process=True)
    telegram.sends_fail_until = float("inf")
    await telegram.say("1", "1", "ref1x")
    await until(lambda: hub.rows("SELECT 1 FROM outbox WHERE failures > 0 AND state = 'pending'"))
    await held(telegram, model, "1", "ref2x")
    await telegram.say("1", "1", "ref3x")
    await stored(hub, 3)
    await hub.kill()
    telegram.sends_fail_until = 0
    await telegram.say("1", "1", "ref4x")
    await hub.start()
    await telegram.say("1", "1", "ref5x")
    await telegram.wait_for("1", "ack5x")
    await hub.idle()
    assert acks(telegram, "1") == [1, 2, 3, 4, 5]
    assert sum("1" in call.open_refs for call in model.calls) == 1


async def test_r2_a_fatal_message_runs_alone_and_is_then_set_aside(serve, telegram, model):
    def asked(word, times):
        return until(lambda: sum(word in call.text("user") for call in model.calls) == times)

    stuck = ["fatal", "ref2x"]
    never = Answer("never", hold=asyncio.Event())
    model.script = lambda call: never if any(word in call.text() for word in stuck) else model.acknowledge(call)
    hub = await serve(telegram, process=True)
    await telegram.say("1", "1", "fatal")
    await telegram.say("2", "2", "ref2x")
    for attempt in (1, 2):
        await asked("fatal", attempt)
        await asked("ref2x", attempt)
        await hub.kill()
        stuck[1:] = stuck[1:] * (attempt == 1)  # the bystander's third attempt succeeds
        await hub.start()
    await asked("fatal", 3)
    await telegram.say("3", "3", "ref3x")
    await stored(hub, 3)
    assert "Working" in await reply(telegram, "1", "/status")
    assert not any("ref3x" in call.text() for call in model.calls)
    await until(lambda: not hub.rows("SELECT 1 FROM outbox WHERE state != 'sent'"))
    await hub.kill()
    await hub.start()
    await telegram.wait_for("1", "set it aside")
    assert "ack4x" in await reply(telegram, "1", "ref4x")
    await hub.idle()
    assert (acks(telegram, "2"), acks(telegram, "3")) == ([2], [3])


async def test_sigterm_finishes_the_answer_in_progress(serve, telegram, model):
    hub = await serve(telegram, process=True)
    release = await held(telegram, model, "1", "one")
    ended = asyncio.create_task(hub.signal(signal.SIGTERM))
    await until(lambda: "Finishing" in hub.log)
    release.set()
    assert await ended == 0
    assert texts(telegram, "1") == ["first"]


async def test_orderly_restarts_are_not_counted_as_crashes(serve, telegram, model):
    model.think = 60
    hub = await serve(telegram)
    await telegram.say("1", "1", "ref1x")
    for attempt in range(1, 5):
        await until(lambda: len(model.calls) == attempt)  # noqa: B023
        await hub.stop()
        model.think = 60 * (attempt < 4)
        await hub.start()
    await telegram.wait_for("1", "ack1x")
    assert hub.rows("SELECT attempts FROM turns") == [{"attempts": 1}]


async def test_a_full_disk_acknowledges_nothing_and_recovers(serve, telegram, monkeypatch, capsys):
    monkeypatch.setattr(tasks, "LONGEST_PAUSE", 0.05)
    hub = await serve(telegram, database={})

    async def allow_pages(count):
        await hub.service.db.write(lambda db: db.execute(text(f"PRAGMA max_page_count = {count}")).all())

    await allow_pages(1)
    for number in range(5):
        await telegram.say("1", "1", f"ref{number}x " + "long " * 500)
    await until(lambda: "until the database is back" in capsys.readouterr().err)
    assert telegram.pending
    await allow_pages(10**6)
    await telegram.wait_for("1", "ack4x")
    assert acks(telegram, "1") == [0, 1, 2, 3, 4]


async def test_a_database_restart_loses_nothing(serve, telegram, model, postgres):
    await serve(telegram, database={"url": postgres.new_database()})
    release = await held(telegram, model, "1", "ref1x")
    await asyncio.to_thread(postgres.control, "restart")
    release.set()
    await telegram.say("1", "1", "ref2x")
    await telegram.wait_for("1", "ack2x")
    assert acks(telegram, "1") == [1, 2]


async def test_b1_a_long_thread_stays_small(serve, telegram, model):
    model.script = lambda call: Answer(pieces=[reply_text := "b" * 500], text=reply_text)
    hub = await serve(telegram, start=False, database={})
    hub.config["models"][0]["context_window"] = 8000
    hub.save()
    await hub.start()
    await hub.stop()
    empty = (hub.home / "hubbub.db").stat().st_size
    await hub.start()
    await reply(telegram, "1", "look", file=("photo.bin", bytes(3 << 20)))
    for count in range(2, 302):
        await telegram.say("1", "1", "a" * 500)
        await until(lambda: len(telegram.bubbles["1"]) == count)  # noqa: B023
    await hub.stop()
    assert (hub.home / "hubbub.db").stat().st_size - empty < 300 * 4000
    assert sum(file.stat().st_size for file in (hub.home / "files").rglob("*") if file.is_file()) == 3 << 20
    assert max(call.size for call in model.calls) < 40_000


async def test_a_message_that_could_not_be_read_back_blocks_nothing(serve, telegram, monkeypatch):
    def wrongly_typed(update, me):
        return replace(read := to_inbound(update, me), edit_of=None if "ref1x" in read.text else "")

    monkeypatch.setattr("channels.telegram.polling.to_inbound", wrongly_typed)
    await serve(telegram)
    await telegram.say("1", "1", "ref1x")
    assert (await reply(telegram, "1", "ref2x")).endswith("ack2x")


async def test_someone_who_writes_now_does_not_wait_for_a_backlog(serve, telegram, model):
    hub = await serve(telegram, queue={"max_turns": 1}, database={})
    model.play(Answer("first", hold=(hold := asyncio.Event())))
    for chat in range(1, 21):
        await telegram.say(str(chat), str(chat), f"ref{chat}x")
    await until(lambda: len(hub.rows("SELECT 1 FROM inbox")) == 20)
    hold.set()
    await hub.idle()
    order = [int(call.open_refs[0]) for call in model.calls]
    assert (order[8:13], sorted(order)) == ([9, 20, 10, 19, 11], [*range(1, 21)])


async def test_a_stop_inside_a_backlog_catches_only_what_came_before_it(serve, telegram, database_url):
    hub = await serve(telegram, start=False, database={"url": database_url})
    for line in ("ref1x", "/stop", "ref2x"):
        await telegram.say("1", "1", line)
    await hub.start()
    await telegram.wait_for("1", "ack2x")
    assert (texts(telegram, "1")[0], acks(telegram, "1")) == ("Stopped. Waiting messages dropped: 1.", [2])
