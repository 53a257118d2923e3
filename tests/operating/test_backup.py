import asyncio
import gzip
import io
import itertools
import json
import os
import sqlite3
import stat
import tarfile
from contextlib import closing
from pathlib import Path

import pytest
from sqlalchemy import select

from hub.home import Home, StartError
from hub.keeping import archive, backups
from storage.secrets import Vault
from storage.tables.core import inbox, transcript
from tests.harness import reply


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*") if path.suffix != ".lock"}


async def restore(home, file, *, replace=False, keep_config=False):
    return await asyncio.to_thread(backups.restore, Home(home), file, replace=replace, keep_config=keep_config)


@pytest.fixture
async def saved(serve, telegram, tmp_path):
    """A stopped installation on SQLite, and its backup."""
    hub = await serve(telegram, database={})
    await reply(telegram, "1", "ref1x", file=("notes.txt", b"my notes"))
    await hub.idle()
    await hub.stop()
    backups.back_up(Home(hub.home), file := tmp_path / "backup.tar.gz")
    return hub, file


async def test_a_roll_back_keeps_the_leases_of_sandboxes(saved):
    hub, file = saved
    (lease := hub.home / "cache/sandboxes/e2b/1-a").parent.mkdir(parents=True)
    lease.touch()
    assert await restore(hub.home, file, replace=True) and lease.exists()


def repacked(file, change):
    """The backup, with `change(name, content)` giving each member's replacement."""
    with tarfile.open(file) as old, tarfile.open(other := file.with_name("other.tar.gz"), "w:gz") as new:
        for member in old:
            member.name, content = change(member.name, old.extractfile(member).read() if member.isfile() else b"")
            member.size = len(content)
            new.addfile(member, io.BytesIO(content))
    return other


async def test_a_backup_under_load_restores_whole(serve, telegram, model, tmp_path, database_url, request):
    hub = await serve(telegram, database={"url": database_url})
    await reply(telegram, "1", "ref1x", file=("notes.txt", b"my notes"))
    await Vault(hub.service.db, hub.home).put("person:2", "KEY", "s3cret")
    (hub.home / "SOUL.md").write_text("Be kind.")
    (skill := hub.home / "skills/greet").mkdir(parents=True)
    (skill / "SKILL.md").write_text("---\nname: greet\ndescription: Greets.\n---\nSay hello.")

    async def talk(chat):
        for number in itertools.count():
            await telegram.say(chat, chat, f"ref{chat}{number}x")
            await telegram.wait_for(chat, f"ack{chat}{number}x")

    load = [asyncio.create_task(talk(chat)) for chat in "234"]
    await telegram.wait_for("4", "ack40x")
    code, out, err = await hub.cli("backup", str(tmp_path))
    for task in load:
        task.cancel()
    await hub.idle()
    await hub.stop()
    assert code == 0 and "100%" in err, err
    file = Path(out.strip())
    assert stat.S_IMODE(file.stat().st_mode) == 0o600

    url = database_url and request.getfixturevalue("postgres").new_database()
    new = await serve(telegram, start=False, database={"url": url})
    code, _, err = await new.cli("restore", str(file), "--keep-config")
    assert code == 0, err
    await new.start()
    await new.connected()
    await new.idle()
    assert "ack99x" in await reply(telegram, "1", "ref99x") and "ref1x" in model.calls[-1].text("user")
    assert [path.read_bytes() for path in new.home.glob("files/threads/*/uploads/*")] == [b"my notes"]
    assert await Vault(new.service.db, new.home).get("person:2", "KEY") == "s3cret"
    assert "Be kind." in model.calls[-1].text("system") and "greet" in model.calls[-1].text("system")
    # Whatever was half way at that moment has been finished since: each message is in the transcript once.
    read = new.service.db.read
    received = await read(lambda db: db.scalars(select(inbox.c.body)).all())
    said = await read(lambda db: db.scalars(select(transcript.c.body).filter_by(role="user")).all())
    assert len(received) > 4
    assert sorted(each["text"] for each in received) == sorted(each["text"] for each in said if "note" not in each)


async def test_a_restore_refuses_a_running_or_used_home_and_sets_the_old_one_aside(saved, telegram, model):
    hub, file = saved
    await hub.start()
    await reply(telegram, "1", "ref2x")
    code, _, err = await hub.cli("restore", str(file), "--replace")
    assert code == 1 and "Hubbub is running" in err
    await hub.idle()
    await hub.stop()
    before = contents(hub.home)
    with pytest.raises(StartError, match="is not empty"):
        await restore(hub.home, file)
    assert contents(hub.home) == before

    aside = await restore(hub.home, file, replace=True)
    assert (aside / "hubbub.db").read_bytes() == before[hub.home / "hubbub.db"]
    await hub.start()
    await reply(telegram, "1", "ref3x")
    assert "ref1x" in model.calls[-1].text() and "ref2x" not in model.calls[-1].text()


async def test_a_restore_refuses_a_postgres_database_that_is_in_use_or_has_data(saved, serve, postgres, tmp_path):
    running = await serve(database={"url": postgres.new_database()})
    (home := tmp_path / "elsewhere").mkdir()
    (home / "config.yaml").write_text((running.home / "config.yaml").read_text())
    with pytest.raises(StartError, match="stop every process"):
        await restore(home, saved[1], keep_config=True)
    await running.stop()
    with pytest.raises(StartError, match="has data already"):
        await restore(home, saved[1], keep_config=True)
    assert list(contents(home)) == [home / "config.yaml"]


async def test_a_damaged_or_newer_backup_is_refused_and_changes_nothing(saved, tmp_path):
    hub, file = saved
    before, whole = contents(hub.home), file.read_bytes()

    async def refused(file, reason):
        with pytest.raises(StartError, match=reason):
            await restore(hub.home, file, replace=True)
        assert contents(hub.home) == before

    raw = gzip.decompress(whole)
    changed = [raw[:at] + bytes([raw[at] ^ 1]) + raw[at + 1 :] for at in range(20, len(raw), len(raw) // 12)]
    flipped = [gzip.compress(each, 1)[:-8] + whole[-8:] for each in changed]  # under the first one's checksum
    for content in (b"", b"not a backup", whole[:-1], whole[: len(whole) // 2], *flipped):
        (bad := tmp_path / "bad").write_bytes(content)
        await refused(bad, "damaged")

    def replacing(wanted, name=None, content=None):
        return repacked(file, lambda *old: (name or old[0], content or old[1]) if old[0] == wanted else old)

    newer = json.dumps({"format": archive.FORMAT + 1, "release": "9.0"}).encode()
    await refused(replacing(archive.MANIFEST, content=newer), r"newer release of Hubbub \('9.0'\)")
    await refused(replacing(archive.MANIFEST, name="README"), "not one of Hubbub's")
    await refused(replacing("hubbub.db", name="other.db"), "has no database")
    await refused(replacing("hubbub.db", content=b"x" * 4096), "not a database")
    for name in ("../config.yaml", str(tmp_path / "config.yaml"), "files/../../config.yaml"):
        await refused(replacing("config.yaml", name=name), "has no place")
    with tarfile.open(file) as tar:
        (later := tmp_path / "later.db").write_bytes(tar.extractfile("hubbub.db").read())
    with closing(sqlite3.connect(later)) as db, db:
        db.execute("UPDATE alembic_version SET version_num = '9999'")
    await refused(replacing("hubbub.db", content=later.read_bytes()), "schema 9999, from a newer release")


async def test_a_restore_that_fails_half_way_is_undone_and_one_that_is_killed_cannot_start(saved, monkeypatch):
    hub, file = saved
    before, rename, meanwhile = contents(hub.home), Path.rename, []

    def failing(source, target):
        if target == hub.home / "hubbub.db" and not meanwhile:
            meanwhile.append((hub.home / "config.yaml").read_text())
            raise OSError(5, "Input/output error")
        return rename(source, target)

    monkeypatch.setattr(Path, "rename", failing)
    with pytest.raises(StartError, match="Input/output error"):
        await restore(hub.home, file, replace=True)
    assert contents(hub.home) == before
    (hub.home / "config.yaml").write_text(meanwhile[0])
    with pytest.raises(StartError, match="A restore was interrupted"):
        await hub.start()
    await restore(hub.home, file, replace=True)
    await hub.start()


async def test_links_pipes_and_odd_names_in_a_thread_are_not_followed_or_fatal(saved, tmp_path):
    hub, _ = saved
    [thread] = hub.home.glob("files/threads/*")
    (outside := tmp_path / "outside").mkdir()
    (outside / "private").write_text("not Hubbub's")
    (thread / "link").symlink_to(outside)
    os.mkfifo(thread / "pipe")
    (script := thread / os.fsdecode(b"run \xff\n" + b"x" * 200)).write_text("#!/bin/sh")
    script.chmod(0o4755)
    thread.joinpath(*"d" * 300).mkdir(parents=True)

    [left_out] = backups.back_up(Home(hub.home), file := tmp_path / "odd.tar.gz")
    assert "nested too deeply" in left_out
    with tarfile.open(file) as tar:
        assert not [name for name in tar.getnames() if name.endswith(("private", "pipe"))]
    await restore(new := tmp_path / "new", file)
    copy = new / thread.relative_to(hub.home)
    assert (copy / "link").readlink() == outside and stat.S_IMODE((copy / script.name).stat().st_mode) == 0o700


async def test_a_backup_overwrites_nothing_and_says_what_is_wrong(saved, tmp_path):
    hub, file = saved
    for home, target, reason in [
        (hub.home, file, "exists already"),
        (hub.home, tmp_path / "no/such.tar.gz", "there is no folder"),
        (hub.home, hub.home / "files/b.tar.gz", "outside the home folder"),
        (tmp_path / "empty", tmp_path / "b.tar.gz", "no installation"),
    ]:
        with pytest.raises(StartError, match=reason):
            backups.back_up(Home(home), target)


async def test_a_restore_signs_in_to_postgres_as_the_restored_settings_say(saved, postgres, tmp_path):
    hub, _ = saved
    (hub.home / ".env").write_text("PGUSER=hubbub\n")  # like PGPASSWORD, which the tests' server does not ask for
    backups.back_up(Home(hub.home), file := tmp_path / "with-env.tar.gz")
    hub.config["database"] = {"url": (url := postgres.new_database()).replace("hubbub@", "")}
    config = json.dumps(hub.config).encode()
    await restore(tmp_path / "new", repacked(file, lambda name, old: (name, config if name == "config.yaml" else old)))
    hub.config["database"] = {"url": url}
    assert hub.rows("SELECT 1 FROM inbox") and "PGUSER" not in os.environ
