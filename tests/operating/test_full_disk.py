"""A disk that is really full: a small tmpfs, which holds the home folder and the log."""

import asyncio
import os
import subprocess
from contextlib import suppress

import pytest

from tests.harness import reply, until
from tests.operating.test_metrics import unready_for
from tests.operating.test_person import client_of
from tests.programs import missing
from tests.simulators.model import Answer


@pytest.fixture
def disk(tmp_path):
    """Ask for it before `serve`, whose first home it is."""
    (folder := tmp_path / "home0").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", folder], capture_output=True).returncode:
        missing("this test mounts a tmpfs, as root")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


def fill(disk):
    with suppress(OSError), (disk / "filler").open("ab", buffering=0) as filler:
        while True:
            filler.write(bytes(1 << 16))
    assert os.statvfs(disk).f_bavail == 0


async def test_nothing_is_acknowledged_or_lost_and_it_recovers(disk, serve, telegram, slack, model):
    hub = await serve(telegram, slack, process=True, database={})
    await reply(slack, "1", "ref1x")
    model.play(Answer("ack9x", hold=(hold := asyncio.Event())))  # or it is asked again, if this is not stored
    await telegram.say("9", "9", "ref9x")
    await until(lambda: len(model.calls) == 2)
    acknowledged = set(slack.acked)

    await until(lambda: not hub.rows("PRAGMA wal_checkpoint(TRUNCATE)")[0]["busy"])  # or its log has room to spare
    fill(disk)
    hold.set()
    await telegram.say("2", "2", "ref2x", file=("notes.txt", b"my notes"))
    await slack.say("3", "3", "ref3x")
    await unready_for(hub, "database", "disk")
    code, _, err = await hub.cli("backup", str(disk))
    assert code == 1 and "full" in err and not [*disk.glob("*.tar.gz"), *disk.glob(".hubbub-*")], err
    assert set(slack.acked) == acknowledged and len(hub.rows("SELECT 1 FROM inbox")) == 2
    assert (await hub.health())["database"] == "down"

    (disk / "filler").unlink()
    await unready_for(hub)
    for platform, chat, text in ((telegram, "9", "ack9x"), (telegram, "2", "ack2x"), (slack, "3", "ack3x")):
        await platform.wait_for(chat, text)
        await hub.idle()
        assert len(platform.bubbles[chat]) == 1
    assert [path.read_bytes() for path in disk.glob("files/threads/*/uploads/*")] == [b"my notes"]


async def test_an_export_with_no_room_says_so_and_leaves_nothing(disk, serve, telegram):
    hub = await serve(telegram, database={})
    await reply(telegram, "1", "ref1x", file=("noise.bin", os.urandom(1 << 20)))
    async with client_of(hub, 1) as owner:
        fill(disk)
        os.truncate(filler := disk / "filler", filler.stat().st_size - (1 << 19))
        refusal = await owner.get("/people/2/export")
    assert refusal.status_code == 507 and "No space" in refusal.text and not [*disk.glob("files/scratch/*")]
