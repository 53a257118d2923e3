"""sandbox-exec. Most of this needs a Mac."""

import asyncio
import os
import sys

import pytest

from agent.folders import Folders
from agent.sandbox import seatbelt
from agent.sandbox.contract import Unavailable
from agent.sandbox.settings import SandboxSettings
from tests.harness import until
from tests.sandboxes import Sleeper

on_a_mac = pytest.mark.skipif(sys.platform != "darwin", reason="it needs macOS")


@pytest.fixture
def run(tmp_path):
    async def command(text, skills=None, **settings):
        folders = Folders(tmp_path / "thread", skills)
        done = await seatbelt.Seatbelt(tmp_path).run(text, folders, SandboxSettings(**settings))
        return done._replace(output=done.output.decode())

    return command


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        (
            'until [ "$1" = -p ]; do shift; done; shift 2; exec "$@"',
            "could read other files, write other files, change uploads, use the network, signal other processes",
        ),
        ("echo unbound variable; exit 65", "does not work here: unbound variable"),
    ],
)
async def test_one_that_does_not_confine_is_refused(tmp_path, monkeypatch, script, cause):
    (fake := tmp_path / "sandbox-exec").write_text(f"#!/bin/sh\n{script}\n")
    fake.chmod(0o755)
    monkeypatch.setattr(seatbelt, "PROGRAM", str(fake))
    with pytest.raises(Unavailable, match=cause):
        await seatbelt.Seatbelt(tmp_path).check()


@on_a_mac
async def test_it_passes_the_self_test_and_is_the_default(serve, telegram):
    hub = await serve(telegram, start=False)
    assert "commands run in sandbox-exec, without network" in (await hub.cli("doctor"))[1]


@on_a_mac
async def test_a_command_has_its_own_files_and_skills_and_no_others(run, tmp_path):
    for name in ("skill/SKILL.md", "other/workspace/locker", "config.yaml"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("4417")
    skills = {"s": tmp_path / "skill"}
    assert await run("python -c 'import csv; print(1)' > ../outputs/a; cat $SKILLS/s/*", skills) == ("4417", 0, "")
    assert (tmp_path / "thread/outputs/a").read_text() == "1\n"
    for attempt in (
        "cat ../../other/workspace/locker",
        "cat ../../config.yaml",
        "echo > $SKILLS/s/SKILL.md",
        "mv ../outputs moved",
        f"ps eww -p {os.getpid()} | grep PATH",
    ):
        assert (await run(attempt, skills)).status, attempt


@on_a_mac
async def test_the_network_is_off_unless_allowed(run, model):
    command = f"echo > /dev/tcp/{model.url.split('/')[2].replace(':', '/')}"
    assert [(await run(command, network=network)).status for network in (False, True)] == [1, 0]


@on_a_mac
async def test_a_limit_or_a_stop_ends_a_command(run):
    assert (await run("sleep 60", timeout=0.2)).stopped == "it ran for more than 0.2 s"
    task = asyncio.create_task(run((sleeper := Sleeper()).command))
    await until(sleeper.count)
    task.cancel()
    await until(lambda: not sleeper.count(), 30)
