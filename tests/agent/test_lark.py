"""Lark's CLI, as a stand-in program under real bubblewrap, with a simulator for authorising."""

import re

import pytest

from agent.lark import broker
from agent.lark.toolset import Lark
from agent.settings import Sections
from tests.harness import reply, until
from tests.memory.helpers import use
from tests.programs import program
from tests.simulators.lark import PROGRAM, SECRET, Accounts
from tests.simulators.model import Answer


@pytest.fixture
async def accounts(running):
    return await running(Accounts())


@pytest.fixture
def lark(accounts, tmp_path):
    """Laid out as npm installs it."""
    program("bwrap")
    for name, text in (("scripts/run.js", ""), ("bin/lark-cli", PROGRAM)):
        (path := tmp_path / "package" / name).parent.mkdir(parents=True)
        path.write_text(text)
        path.chmod(0o755)
    (tmp_path / "lark-cli").symlink_to(tmp_path / "package/scripts/run.js")
    return accounts.settings() | {"program": str(tmp_path / "lark-cli"), "scopes": ["calendar:calendar:read"]}


@pytest.fixture
def authorise(telegram, accounts):
    async def through_the_link(chat, who, scopes=""):
        before = len(telegram.bubbles[chat])
        accounts.answers[int(re.search(r"CODE(\d+)", await reply(telegram, chat, f"/lark login {scopes}"))[1])] = who
        await until(lambda: len(telegram.bubbles[chat]) == before + 2)
        return telegram.bubbles[chat][-1].text

    return through_the_link


@pytest.fixture
def cli(telegram, model):
    return lambda chat, *args: use(telegram, model, chat, "lark_cli", args=args)


async def test_each_person_authorises_in_private_and_acts_as_themselves(serve, telegram, model, lark, authorise, cli):
    hub = await serve(telegram, lark=lark)
    assert "private chat" in await reply(telegram, "50", "/lark login", "1", group=True)
    assert "Lark is authorised" in await authorise("1", "ada", "im:message")
    assert "/lark login" in await cli("2", "calendar", "+agenda")
    assert "not authorised" in await authorise("2", None)
    await authorise("2", "bo")
    assert "as ada" in await cli("1", "calendar", "+agenda") and "as bo" in await cli("2", "calendar", "+agenda")
    assert "calendar:calendar:read im:message" in await reply(telegram, "1", "/lark")

    in_group = await use(telegram, model, "50", "lark_cli", "1", group=True, args=["calendar", "+agenda"])
    assert "as ada" not in in_group and "lark_cli" not in model.calls[-1].tools
    assert "[secret]" in await cli("1", "im", "+chat-list", "--debug")
    await use(telegram, model, "1", "bash", command="env; grep -r access- /mnt/user-data ~ /tmp")
    await hub.idle()
    stored = [hub.rows(f"SELECT * FROM {table}") for table in ("secrets", "transcript", "outbox", "inbox")]
    assert not re.search(
        f"access-ada|refresh-ada|device-1|CODE1|{SECRET}", str([stored, [c.body for c in model.calls]])
    )


async def test_it_has_the_threads_files_and_no_others(serve, telegram, model, lark, authorise, cli, tmp_path):
    hub = await serve(telegram, lark=lark)
    await authorise("1", "ada")
    (outside := tmp_path / "outside.txt").write_text("not for the CLI")
    await use(telegram, model, "1", "bash", command=f"echo minutes > notes.txt; ln -s {outside} link")
    assert "minutes" in await cli("1", "drive", "+get", "--file", "./workspace/notes.txt")
    assert "ran [" in await cli("1", "drive", "+get", "--output", "./workspace/got.txt")
    assert "downloaded" in await use(telegram, model, "1", "read_file", path="got.txt")
    for path in (outside, hub.home / "config.yaml", "./workspace/link", "/proc/self/environ"):
        assert "FileNotFoundError" in await cli("1", "drive", "+get", "--file", str(path))
    for path in (outside, "./uploads/new.txt"):
        assert "exit status 1" in await cli("1", "drive", "+get", "--output", str(path))
    assert outside.read_text() == "not for the CLI"
    for args in (["auth", "status"], ["--profile", "x", "config", "show"], [], ["im", "a\0b"], ["im", "x" * 100_001]):
        assert "ran [" not in await cli("1", *args)


async def test_a_token_is_renewed_and_an_outage_loses_nothing(serve, telegram, accounts, lark, authorise, cli):
    hub = await serve(telegram, lark=lark | {"timeout": 2})
    accounts.lifetime = 1
    await authorise("1", "ada")
    await hub.idle()
    await hub.stop()
    await hub.start()
    assert "generation 2" in await cli("1", "im", "+chat-list")
    accounts.down = True
    assert "cannot be used now: status 502" in await cli("1", "im", "+chat-list")
    accounts.down = False
    assert "ran for more than 2 s" in await cli("1", "im", "+chat-list", "--wait", "60")
    assert "no longer have access" in await reply(telegram, "1", "/lark logout")
    assert not accounts.refresh_tokens and "/lark login" in await cli("1", "im", "+chat-list")


async def test_a_change_needs_approval_once_outside_text_was_read(serve, telegram, model, lark, authorise):
    await serve(telegram, lark=lark)
    await authorise("1", "ada")
    calls = (["mail", "+get"], ["im", "+chat-list"], ["mail", "+send", "--to", "list"])
    model.play(*(Answer(tool=("lark_cli", {"args": args})) for args in calls))
    assert "+send" in await reply(telegram, "1", "Read my mail")
    assert [result.count("as ada") for result in model.calls[-1].results] == [1, 1]
    await reply(telegram, "1", "/approve")
    await until(lambda: "ran ['mail', '+send'" in model.calls[-1].text())
    model.play(Answer(tool=("lark_cli", {"args": ["drive", "+delete", "--yes"]})))
    await telegram.say("1", "1", "Delete it")
    await telegram.wait_for("1", "+delete")
    assert "ran ['drive'" not in model.calls[-1].text()
    model.play(Answer(tool=("lark_cli", {"args": '["wiki", "+purge", "--yes"]'})))
    await telegram.say("1", "1", "And that")
    await telegram.wait_for("1", "+purge")
    assert "ran ['wiki'" not in model.calls[-1].text()


@pytest.mark.parametrize(
    "line",
    ["im +send list", "im --as get messages create", "api POST list", "im +send --text --help", "base +set-list-x"],
)
def test_a_reading_word_elsewhere_does_not_make_a_command_harmless(line):
    assert not broker.only_reads(line.split())


async def test_what_is_missing_is_named(serve, telegram, lark, tmp_path):
    hub = await serve(telegram)
    assert "not set up" in await reply(telegram, "1", "/lark login")
    hub.config["lark"] = lark | {"app_secret": "a-wrong-secret"}
    hub.save()
    assert "invalid_client" in await reply(telegram, "1", "/lark login")
    assert "Usage" in await reply(telegram, "1", "/lark login <b>")
    [found] = await Lark.diagnose(tmp_path, Sections(lark=lark | {"program": "absent"}), None)
    assert not found.ok and "npm install -g @larksuite/cli" in found.text
    [found] = await Lark.diagnose(tmp_path, Sections(lark=lark), None)
    assert found.ok and "version 1.0.0" in found.text
