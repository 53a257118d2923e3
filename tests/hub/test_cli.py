import asyncio
import json
import subprocess
import sys

import pytest
import yaml

from tests.harness import HUBBUB, reply, until
from tests.simulators.model import Answer


async def test_chat_goes_through_the_running_services_queue(serve, model):
    hub = await serve()
    code, out, _ = await hub.cli("chat", "--print", "--chat", "work", "ref1x")
    assert (code, out) == (0, model.acknowledge(model.calls[0]).text + "\n")
    model.play(
        Answer(tool=("write_file", {"path": "/mnt/user-data/outputs/a.txt", "content": "a"})),
        Answer(tool=("present_files", {"paths": ["/mnt/user-data/outputs/a.txt"]})),
        Answer("**done**"),
    )
    answer = json.loads((await hub.cli("chat", "--json", "--chat", "work", stdin="from a pipe"))[1])
    assert (answer["ok"], answer["text"], [file["name"] for file in answer["files"]]) == (True, "**done**", ["a.txt"])
    assert "ref1x" in model.calls[-1].text()
    assert (hub.home / "hubbub.sock").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(("last", "shown"), [("ref2x", "ack2x"), ("/stop", "Stopped")])
async def test_terminals_that_share_a_chat_each_get_an_ending(serve, model, last, shown):
    model.play(Answer(tool=("ls", {"path": "."}), hold=(rest := asyncio.Event())))
    hub, clients = await serve(), []
    for text in ("go", "ref1x", last):
        clients.append(asyncio.create_task(hub.cli("chat", "--print", "--chat", "work", text)))
        await until(lambda: model.calls and len(hub.rows("SELECT 1 FROM inbox")) == len(clients))
    if last != "/stop":
        rest.set()
    await until(lambda: all(client.done() for client in clients))
    assert [shown in "".join(client.result()[1:]) for client in clients] == [True] * 3


async def test_with_no_service_chat_runs_only_its_own_conversation(serve, telegram, model):
    model.think = 60
    hub = await serve(telegram)
    await telegram.say("1", "1", "ref1x")
    await until(lambda: model.calls)
    await hub.stop()
    model.think = 0
    code, out, _ = await hub.cli("chat", stdin="ref2x\n/status\n")
    assert code == 0
    assert "ack2x" in out
    assert "Idle." in out
    assert [call.open_refs for call in model.calls] == [["1"], ["2"]]


async def test_a_failure_is_an_exit_code_and_escapes_never_reach_the_terminal(serve, model):
    model.play(Answer("no", status=401), Answer("\x1b]0;title\x07plain"))
    hub = await serve()
    code, out, err = await hub.cli("chat", "-p", "hi")
    assert (code, out) == (1, "")
    assert "Reference" in err
    assert "\x1b" not in (await hub.cli("chat", "-p", "hi"))[1]


async def test_setup_checks_each_key_and_keeps_secrets_apart(serve, telegram, model):
    hub = await serve(telegram, start=False)
    channel = {"enabled": False, "api_base": telegram.url, "allowed_users": ["1"]}
    given = {"server": hub.config["server"], "channels": {"telegram": channel}}
    (hub.home / "config.yaml").write_text("# mine\n" + yaml.safe_dump(given))
    local = ["vllm", model.url, "sk-fake-999", "", ""]
    answers = [*local, "telegram", "", "1:wrong", "n", "telegram", "", telegram.token, ""]
    code, out, _ = await hub.cli("setup", stdin="\n".join(answers) + "\n")
    assert code == 0
    assert out.index("✓ model vllm") < out.index("✗ channel telegram") < out.index("✓ channel telegram")
    saved = (hub.home / "config.yaml").read_text()
    assert saved.startswith("# mine")
    assert yaml.safe_load(saved)["channels"]["telegram"]["bot_token"] == "$TELEGRAM_BOT_TOKEN"
    assert "sk-fake" not in saved + out
    assert (hub.home / ".env").stat().st_mode & 0o777 == 0o600
    await hub.start()
    assert "ack1x" in await reply(telegram, "1", "ref1x")


async def test_doctor_gives_a_fix_for_each_finding(serve, telegram, model):
    hub = await serve(telegram)
    assert (await hub.cli("doctor"))[0] == 0
    (hub.home / ".env").write_text("A=1")
    (hub.home / ".env").chmod(0o644)
    model.play(Answer("bad key sk-fake-999", status=401))
    code, out, _ = await hub.cli("doctor")
    assert code == 1
    lines = out.splitlines()
    assert [line.split(":")[0] for line in lines if line[0] == "✗"] == ["✗ secrets", "✗ model main"]
    assert all(lines[i + 1].startswith("  Fix: ") for i, line in enumerate(lines) if line[0] in "✗!")
    assert "sk-fake-999" not in out


def test_a_channel_that_is_off_is_not_imported():
    probe = "import sys, hub.service; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", probe], capture_output=True, text=True, check=True).stdout.split()
    sdks = {"telegram", "slack_sdk", "lark_oapi", "dingtalk_stream", "discord", "nostr_sdk", "openai", "alembic"}
    assert sdks.isdisjoint(loaded)


def test_help_loads_nothing_heavy():
    command = [sys.executable, "-X", "importtime", HUBBUB, "--help"]
    run = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
    assert ("support-bundle" in run.stdout, loaded & {"rich", "pydantic", "sqlalchemy", "aiohttp"}) == (True, set())
