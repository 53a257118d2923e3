"""People correct what they wrote."""

import asyncio

import asyncpg
import pytest

from tests.harness import reply, until
from tests.simulators.model import Answer


@pytest.fixture
async def busy(serve, telegram, model):
    """The service, in a turn for chat 1 that lasts until the event is set."""
    model.play(Answer("first", hold=(hold := asyncio.Event())))
    hub = await serve(telegram)
    await telegram.say("1", "1", "go")
    await until(lambda: model.calls)
    return hub, hold


async def test_adding_the_forgotten_mention_gets_an_answer(serve, telegram, model):
    hub = await serve(telegram)
    said = await telegram.say("9", "1", "ref1x", group=True, mention=False)
    await until(lambda: hub.rows("SELECT 1 FROM inbox"))
    await telegram.edit_message(said, "@rig_bot ref1x")
    await telegram.wait_for("9", "ack1x")
    assert model.calls[0].text("user").count("ref1x") == 1


async def test_a_redelivered_edit_is_dropped(busy, telegram):
    hub, hold = busy
    said = await telegram.say("1", "1", "ref1x")
    stale = await telegram.edit_message(said, "ref2x")
    await telegram.edit_message(said, "ref3x")
    await until(lambda: not telegram.pending)
    hold.set()
    await telegram.wait_for("1", "ack3x")
    await telegram.redeliver(stale)
    await until(lambda: not telegram.pending)
    await hub.idle()
    assert "ack2x" not in telegram.transcript("1")


async def test_a_waiting_message_edited_into_stop_stops(busy, telegram):
    await telegram.edit_message(await telegram.say("1", "1", "stop"), "/stop")
    await telegram.wait_for("1", "Stopped")
    assert "first" not in telegram.transcript("1")


async def test_an_approval_that_is_edited_away_before_it_runs_runs_nothing(serve, telegram, model):
    write = ("write_file", {"path": "a.txt", "content": "a"})
    model.play(Answer(tool=write), Answer("busy", hold=(hold := asyncio.Event())), Answer("left it"))
    hub = await serve(telegram, agent={"tools": {"write_*": "ask"}}, queue={"max_turns": 1}, database={})
    await reply(telegram, "1", "go")
    await telegram.say("2", "2", "take the only slot")
    await until(lambda: len(model.calls) == 2)
    said = await telegram.say("1", "1", "/approve")
    await until(lambda: hub.rows("SELECT 1 FROM asks WHERE state = 'approved'"))
    await telegram.edit_message(said, "no, wait")
    await until(lambda: not telegram.pending)
    hold.set()
    await telegram.wait_for("1", "left it")
    assert not list(hub.home.rglob("a.txt"))


async def test_an_edit_during_the_claim_is_not_lost_on_postgres(serve, telegram, postgres):
    await serve(telegram, database={"url": (url := postgres.new_database())})
    other, watcher = await asyncpg.connect(url), await asyncpg.connect(url)

    async def blocked(count):
        return await watcher.fetchval("SELECT count(*) FROM pg_locks WHERE NOT granted") >= count

    async with other.transaction():  # only stretches the claim's transaction
        await other.execute("LOCK transcript")
        said = await telegram.say("1", "1", "ref1x")
        await until(lambda: blocked(1))
        await telegram.edit_message(said, "ref2x")
        await until(lambda: blocked(2))
    await other.close()
    await watcher.close()
    assert await telegram.wait_for("1", "ack2x")
