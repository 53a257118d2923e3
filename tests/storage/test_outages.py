"""The database fails under the running service."""

import asyncio
import time

import asyncpg
import pytest
from sqlalchemy import make_url

from storage import accounts
from storage.database import StorageError, Unavailable, open_database
from tests.harness import reply, until


async def database_is(hub, state):
    async def reached():
        return (await hub.health()).get("database", "up") == state

    await until(reached)


async def test_a_read_only_postgres_loses_nothing(serve, telegram, postgres):
    hub = await serve(telegram, database={"url": (url := postgres.new_database())})
    name = make_url(url).database
    admin = await asyncpg.connect(url.replace(name, "postgres"))

    async def read_only(value):
        await admin.execute(f"ALTER DATABASE {name} SET default_transaction_read_only = {value}")
        await admin.execute("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = $1", name)

    async def refused():
        try:
            await hub.service.db.write(accounts.try_writing)
        except Unavailable as error:
            return "read-only" in str(error)

    await read_only("on")
    await until(refused)
    await telegram.say("1", "1", "ref1x")
    await database_is(hub, "down")
    await read_only("off")
    await admin.close()
    await telegram.wait_for("1", "ack1x")
    await database_is(hub, "up")


async def test_a_damaged_sqlite_file_is_not_blamed_on_the_message(tmp_path):
    await (await open_database(None, path := tmp_path / "test.db")).close()
    db = await open_database(None, path, only_read=True)
    root = "SELECT rootpage FROM sqlite_master WHERE tbl_name = 'workspaces' AND rootpage"
    with path.open("r+b") as file:
        for page in await db.read(lambda connection: connection.exec_driver_sql(root).scalars().all()):
            file.seek((page - 1) * 4096)
            file.write(b"\xff" * 4096)
    for run, query in ((db.read, accounts.default_workspace), (db.write, accounts.try_writing)):
        with pytest.raises(Unavailable, match="malformed"):
            await run(query)
    await db.close()


@pytest.mark.parametrize("stored", [b"ref1x", b"ack1x"])
async def test_a_commit_whose_reply_is_lost_still_wakes_someone(serve, telegram, postgres, stored):
    url, cut = make_url(postgres.new_database()), []

    async def relay(reader, writer):
        from_server, to_server = await asyncio.open_connection("127.0.0.1", url.port)

        async def answers():
            while (data := await from_server.read(65536)) and writer not in cut:
                writer.write(data)
            writer.close()

        answering, armed = asyncio.create_task(answers()), False
        while data := await reader.read(65536):
            armed |= stored in data
            if armed and b"COMMIT" in data and not cut:
                cut.append(writer)
            to_server.write(data)
        to_server.close()
        await answering

    async with await asyncio.start_server(relay, "127.0.0.1", 0) as server:
        hub = await serve(telegram, database={"url": str(url.set(port=server.sockets[0].getsockname()[1]))})
        await telegram.say("1", "1", "ref1x")
        await telegram.wait_for("1", "ack1x")
        await hub.stop()
    assert cut


async def test_an_idle_service_notices_an_outage_and_takes_its_lock_again(serve, telegram, postgres):
    hub = await serve(telegram, database={"url": (url := postgres.new_database())})
    await asyncio.to_thread(postgres.control, "stop")
    try:
        await database_is(hub, "down")
        assert (await hub.health())["status"] == "degraded"
    finally:
        await asyncio.to_thread(postgres.control, "start")
    await database_is(hub, "up")
    with pytest.raises(StorageError, match="another Hubbub"):
        await open_database(url, hub.home)
    assert "ack1x" in await reply(telegram, "1", "ref1x")


async def test_a_waiting_answer_follows_a_group_that_moved(serve, telegram):
    hub = await serve(telegram)
    telegram.sends_fail_until = time.perf_counter() + 60
    await telegram.say("9", "1", "ref1x", group=True)
    await until(lambda: hub.rows("SELECT 1 FROM outbox WHERE failures > 0"))
    moved = {"message_id": 1, "date": int(time.time()), "migrate_to_chat_id": -77}
    telegram.push({"message": moved | {"chat": telegram._chat("-9"), "from": telegram._person("1")}})
    await until(lambda: hub.rows("SELECT 1 FROM outbox WHERE chat = '-77'"))
    telegram.sends_fail_until = 0
    assert await telegram.wait_for("77", "ack1x")
