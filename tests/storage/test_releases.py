"""What was stored with each schema opens, whole, in this release."""

import itertools

import pytest

from storage.migrate import MIGRATIONS
from storage.secrets import Vault
from tests.harness import reply
from tests.storage.keep_release import RELEASES

SCHEMAS = sorted(file.name.partition("_")[0] for file in MIGRATIONS.glob("versions/*.py"))


@pytest.mark.parametrize("schema", SCHEMAS)
@pytest.mark.parametrize("on_postgres", [False, True])
async def test_its_backup_restores_and_its_work_goes_on(serve, telegram, model, schema, on_postgres, request):
    database = {"url": request.getfixturevalue("postgres").new_database()} if on_postgres else {}
    hub = await serve(telegram, start=False, database=database)
    code, _, err = await hub.cli("restore", str(RELEASES / f"{schema}.tar.gz"), "--keep-config")
    assert code == 0, err
    telegram._ids = itertools.count(5000)  # past those that it has stored
    await hub.start()
    await telegram.wait_for("4", "ack4x")
    await telegram.wait_for("5", "ack5x")

    assert "4417" in await reply(telegram, "1", "/memory")
    assert "renew the domain" in await reply(telegram, "1", "/remind")
    await reply(telegram, "1", "and then?")
    assert "ref1x 你好" in model.calls[-1].text("user")
    await reply(telegram, "9", "and then?", "2", group=True)
    assert "ack2x" in model.calls[-1].text("assistant")
    assert [path.read_bytes() for path in hub.home.glob("files/threads/*/uploads/*")] == [b"my notes"]
    assert await Vault(hub.service.db, hub.home).get("person:2", "KEY") == "s3cret"
    assert hub.rows("SELECT 1 FROM asks WHERE CAST(body AS TEXT) LIKE '%paid%'")
    assert len(hub.rows("SELECT 1 FROM people WHERE role = 'admin'")) == 2
