import asyncio

import pytest
from sqlalchemy import Text, cast, insert, select, text

from hub.home import Home, StartError
from hub.keeping import backups
from storage import conversations, copying
from storage.database import open_database
from storage.tables import metadata
from storage.tables.cluster import leases
from storage.tables.memory import vectors
from tests.harness import free_port, reply


async def everything(url, file):
    """JSON as its text, which tells its null from SQL's."""

    def rows(db, table):
        columns = [cast(each, Text) if str(each.type) == "JSON" else each for each in table.c]
        return [tuple(row) for row in db.execute(select(*columns).order_by(*table.primary_key))]

    db = await open_database(url, file, only_read=True)
    found = {name: await db.read(rows, table) for name, table in metadata.tables.items()}
    await db.close()
    return found


async def copy(home, url):
    return await asyncio.to_thread(backups.copy_database, Home(home), url)


async def test_sqlite_moves_to_postgres_and_back_with_every_row_and_counter(serve, telegram, model, postgres, tmp_path):
    hub, url = await serve(telegram, database={}), postgres.new_database()
    await reply(telegram, "1", "ref1x 你好 🎉 \0 \\u0000")
    await reply(telegram, "1", "/memory add I like tea")
    await reply(telegram, "1", "/schedule every day at 8:30 write it")
    write = hub.service.db.write
    await write(lambda db: db.execute(insert(vectors).values(fact_id=1, model="m", vector=bytes(range(256)))))
    await write(lambda db: db.execute(insert(leases).values(name="telegram", process="old")))
    deleted = await write(conversations.new_thread, 1)
    await write(lambda db: db.execute(text(f"DELETE FROM threads WHERE id = {deleted}")))
    with pytest.raises(StartError, match="Hubbub is running"):
        await copy(hub.home, url)
    await hub.idle()
    await hub.stop()

    code, out, err = await hub.cli("db", "copy", url)
    assert code == 0 and "100%" in err, err
    expected = await everything(None, hub.home / "hubbub.db") | {"leases": []}
    assert await everything(url, None) == expected and f"Copied {sum(map(len, expected.values()))} rows" in out
    with pytest.raises(StartError, match="has data already"):
        await copy(hub.home, url)

    hub.config["database"] = {"url": url}
    hub.save()
    await asyncio.to_thread(backups.back_up, Home(hub.home), file := tmp_path / "backup.tar.gz")
    backups.restore(back := Home(tmp_path / "back"), file, replace=False, keep_config=True)
    assert await everything(None, back.database) == expected
    with copying.sqlite_file(back.database) as db:
        assert conversations.new_thread(db, 1) == deleted + 1

    await hub.start()
    await hub.connected()
    assert "ack2x" in await reply(telegram, "1", "ref2x") and "你好 🎉" in model.calls[-1].text("user")
    assert await hub.service.db.write(conversations.new_thread, 1) == deleted + 1


async def test_a_copy_that_fails_leaves_the_target_empty_and_shows_no_password(serve, postgres):
    hub, url = await serve(database={}), postgres.new_database()
    await hub.service.db.write(lambda db: db.execute(text("INSERT INTO spending VALUES (1, 's', 'd', '', 'many', 0)")))
    await hub.stop()
    with pytest.raises(StartError, match="should look like"):
        await copy(hub.home, "mysql://localhost/hubbub")
    for wrong in (f"postgresql://hubbub:s3cret@127.0.0.1:{free_port()}/x", "postgresql://hubbub:s3cret@127.0.0.1:x/x"):
        with pytest.raises(StartError) as refusal:
            await copy(hub.home, wrong)
        assert "s3cret" not in str(refusal.value)
    with pytest.raises(StartError, match="many"):
        await copy(hub.home, url)
    with copying.sqlite_file(hub.home / "hubbub.db") as db:
        db.execute(text("DELETE FROM spending"))
    assert await copy(hub.home, url) > 0
