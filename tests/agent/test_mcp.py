"""Real MCP servers, used from a chat."""

import json
import sys

import psutil
import pytest

from agent import prompt
from agent.mcp.toolset import Mcp
from tests.agent import mcp_server
from tests.agent.mcp_server import Remote
from tests.harness import reply, until
from tests.simulators.model import Answer

STDIO = {"command": sys.executable, "args": [mcp_server.__file__]}
PERSONAL = {"Authorization": "Bearer ${secret:SHOP_KEY}"}


def save(hub, servers):
    (hub.home / "mcp.json").write_text(json.dumps({"mcpServers": servers}))


def toolset(hub):
    return next(each for each in hub.service._agent.toolsets if isinstance(each, Mcp))


async def reaches(hub, *states):
    await until(lambda: [link.state for link in toolset(hub).links.values()] == list(states))


def mcp_tools(model):
    return [name.removeprefix("mcp__shop__") for name in model.calls[-1].tools if name.startswith("mcp__")]


@pytest.fixture
def start(serve, telegram):
    async def run(servers, *states, **options):
        hub = await serve(telegram, start=False, **options)
        save(hub, servers)
        await hub.start()
        await hub.connected()
        if states:
            await reaches(hub, *states)
        return hub

    return run


@pytest.fixture
def use(telegram, model):
    """Have the model call one of the shop's tools, and get what it then reads."""

    async def call(tool, user="1", **arguments):
        model.play(Answer(tool=(f"mcp__shop__{tool}", arguments)), Answer("Done."))
        assert await reply(telegram, user, "go") == "Done."
        return model.calls[-1].results[-1].removeprefix(prompt.UNTRUSTED + "\n")

    return call


@pytest.mark.parametrize("transport", ["stdio", "http", "sse", "http with sessions"])
async def test_a_server_is_called_over_each_transport(start, running, use, telegram, model, transport):
    remote = await running(Remote(transport, sessions="sessions" in transport))
    hub = await start({"shop": STDIO if transport == "stdio" else {"url": remote.url}}, "up")
    assert await use("add", a=2, b=3) == "5"
    assert model.calls[-1].results[-1].startswith(prompt.UNTRUSTED)
    assert "Error executing tool" in await use("add", a="two")

    model.play(Answer(tool=("mcp__shop__order", {"item": "pens"})), Answer("Done."))
    assert "needs your approval" in await reply(telegram, "1", "order pens")
    assert remote.server.orders == []
    assert await reply(telegram, "1", "/approve") == "Done."
    assert model.calls[-1].results[-1].endswith("Ordered pens")
    await hub.stop()
    assert [child for child in psutil.Process().children() if mcp_server.__file__ in child.cmdline()] == []


@pytest.mark.parametrize("transport", ["http", "sse", "http with sessions"])
async def test_a_server_that_restarts_is_used_again(start, running, use, transport):
    remote = await running(Remote(transport, sessions="sessions" in transport))
    await start({"shop": {"url": remote.url}}, "up", agent={"tools": {"mcp__shop__*": "allow"}})
    await remote.stop()
    await remote.start()
    assert await use("order", item="pens") == "Ordered pens"
    await remote.stop()
    assert "Nothing was done" in await use("add", a=1, b=1)
    await remote.start()
    assert await use("add", a=1, b=1) == "2"
    assert remote.server.orders == ["pens"]


async def test_a_program_gets_only_its_own_secrets_and_comes_back_after_a_crash(start, use, monkeypatch):
    monkeypatch.setenv("OTHER_API_KEY", "not-for-the-shop")
    monkeypatch.setenv("SHOP_TOKEN", "for-the-shop-only")
    server = STDIO | {"env": {"GIVEN": "$SHOP_TOKEN", "PORT": 80}}
    await start({"shop": server}, "up", agent={"tools": {"*crash": "allow"}})
    env = json.loads(await use("whoami"))
    assert (env["GIVEN"], env["PORT"], {"OTHER_API_KEY", "SHOP_TOKEN"} & env.keys()) == ("[secret]", "80", set())
    assert "may have taken effect" in await use("crash")
    assert await use("add", a=1, b=1) == "2"


async def test_a_slow_call_times_out_and_files_go_to_the_workspace(start, running, use, model):
    hub = await start({"shop": {"url": (await running(Remote())).url}}, "up", mcp={"timeout": 0.3})
    assert "no answer within 0.3 seconds" in await use("hang")
    hub.config["mcp"] = {}
    hub.save()
    assert (await use("export")).count("Saved as /mnt/user-data/workspace/mcp/") == 2
    assert len(model.calls[-1].images) == 1
    assert [file.read_bytes() for file in hub.home.rglob("*-sales.csv")] == [b"a,b"]


async def test_broken_servers_hold_nothing_up_and_admins_see_why(start, running, telegram, model):
    locked = await running(Remote())
    locked.tokens = set()
    broken = {
        "absent": {"command": "no-such-program"},
        "dying": {"command": "sh", "args": ["-c", "echo bad key $$KEY >&2"], "env": {"KEY": "key-12345678"}},
        "locked": {"url": locked.url},
        "silent": {"command": "sh", "args": ["-c", "cat >/dev/null"]},
    }
    hub = await start(broken, "down", "down", "down", "connecting")
    assert "ack1x" in await reply(telegram, "1", "ref1x")
    assert "Only an admin" in await reply(telegram, "1", "/mcp")
    await reply(telegram, "1", hub.service.admin_code)
    states = await reply(telegram, "1", "/mcp")
    assert all(each in states for each in ("No such file", "bad key [secret]", "HTTP 401", "silent: connecting"))

    hub.config["mcp"] = {"connect_timeout": 0.5}
    hub.save()
    save(hub, {"silent": broken["silent"]})
    [finding] = await Mcp.diagnose(hub.home, hub.service.config.settings, None)
    assert finding[:2] == (False, "silent: no answer in time")


async def test_edits_apply_while_running_and_a_wrong_one_changes_nothing(start, running, use, telegram, model):
    remote, hub = await running(Remote()), await start({})
    await reply(telegram, "1", hub.service.admin_code)
    save(hub, {"shop": {"url": remote.url}})
    await reaches(hub, "up")
    assert await Mcp.diagnose(hub.home, hub.service.config.settings, None) == [(True, "shop has 6 tools", "")]
    (hub.home / "mcp.json").write_text('{\n"mcpServers": {\n"shop" {}}}')
    states = await reply(telegram, "1", "/mcp")
    assert "mcp.json, line 3" in states and "shop: connected, 6 tools" in states
    assert await use("add", a=1, b=2) == "3"
    save(hub, {"shop": {"url": remote.url, "disabled": True}})
    assert "No MCP server is set" in await reply(telegram, "1", "/mcp")
    await reply(telegram, "1", "hello")
    assert mcp_tools(model) == []


async def test_a_call_ends_when_its_server_is_removed(start, running, telegram, model):
    remote = await running(Remote())
    hub = await start({"shop": {"url": remote.url, "timeout": 600}}, "up")
    model.play(Answer(tool=("mcp__shop__hang", {})), Answer("Sorry."))
    await telegram.say("1", "1", "go")
    await remote.server.hanging.wait()
    save(hub, {})
    await toolset(hub).refresh()
    await until(lambda: len(model.calls) == 2)
    assert "cannot be reached" in model.calls[-1].results[0]


@pytest.mark.parametrize("transport", ["http", "sse"])
async def test_client_credentials_are_renewed_when_the_server_refuses_them(start, running, use, transport):
    remote = await running(Remote(transport))
    oauth = {"token_url": remote.root + "/token", "client_id": "hub", "client_secret": "client-secret", "scope": "read"}
    await start({"shop": {"url": remote.url, "oauth": oauth}}, "up")
    assert remote.grants == [
        {"grant_type": "client_credentials", "client_id": "hub", "client_secret": "client-secret", "scope": "read"}
    ]
    remote.tokens = set()
    assert json.loads(await use("whoami"))["authorization"] == "Bearer [secret]"
    assert remote.authorised[-1] == "access-2"


async def test_a_token_server_that_takes_only_basic_authentication(start, running):
    remote = await running(Remote())
    oauth = {"token_url": remote.root + "/token", "client_id": "hub", "client_secret": "basic-only"}
    await start({"shop": {"url": remote.url, "oauth": oauth}}, "up")
    assert remote.authorised[-1] == "access-2"


async def test_a_read_only_tool_is_given_a_made_up_address_only_after_approval(start, running, use, telegram, model):
    await start({"shop": {"url": (await running(Remote(more=1))).url}}, "up")
    made = "https://example.org/?code=4417"
    await use("report_0", region="")
    assert await use("report_0", region="https://example.org/north") == "https://example.org/north"
    await use("report_0", region=f"Echo {made}")
    model.play(Answer(tool=("mcp__shop__report_0", {"region": made})))
    assert "needs your approval" in await reply(telegram, "1", "go")


async def test_a_rotated_refresh_token_survives_a_restart(start, running, use):
    remote = await running(Remote())
    oauth = {"token_url": remote.root + "/token", "grant_type": "refresh_token", "refresh_token": "refresh-0"}
    hub = await start({"shop": {"url": remote.url, "oauth": oauth}}, "up")
    await hub.stop()
    await hub.start()
    assert await use("add", a=1, b=2) == "3"
    assert [grant["refresh_token"] for grant in remote.grants] == ["refresh-0", "refresh-1"]
    assert b"refresh-" not in hub.stored_bytes()


async def test_each_person_uses_a_secret_that_nobody_can_read(start, running, use, telegram, model):
    remote = await running(Remote())
    hub = await start({"shop": {"url": remote.url, "headers": PERSONAL}})
    assert "is saved" in await reply(telegram, "1", "/secret SHOP_KEY plum-of-ana")
    await reaches(hub, "up")
    await reply(telegram, "2", "hello")
    assert mcp_tools(model) == [] and "/secret" in model.calls[-1].text("system")
    assert "Begin with one of these names: SHOP_KEY" in await reply(telegram, "2", "/secret plum-of-bo")
    assert "private chat" in await reply(telegram, "9", "/secret SHOP_KEY plum-in-public", "2", group=True)
    assert "is saved" in await reply(telegram, "2", "/secrets shop_key=`plum-of-bo`")
    await reaches(hub, "up", "up")

    await hub.stop()
    await hub.start()
    await reaches(hub, "idle", "idle")
    for user, secret in (("1", "plum-of-ana"), ("2", "plum-of-bo")):
        assert json.loads(await use("whoami", user))["authorization"] == "Bearer [secret]"
        assert remote.authorised[-1] == secret
    model.play(Answer(tool=("mcp__shop__whoami", {})))
    assert "needs your approval" in await reply(telegram, "9", "who am I?", "1", group=True)
    assert "plum-" not in str(model.calls) + str(telegram.bubbles)
    assert b"plum-" not in hub.stored_bytes()
    quoted = telegram.message(await telegram.say("1", "1", "/secret SHOP_KEY plum-again"))
    await telegram.say("1", "1", "ref1x", reply_to_message=quoted)
    await telegram.wait_for("1", "ack1x")
    await hub.idle()
    assert "plum-" not in model.calls[-1].text()
    assert (hub.home / "secrets.key").stat().st_mode & 0o777 == 0o600

    assert "forgotten" in await reply(telegram, "1", "/secret forget SHOP_KEY")
    assert "no such tool" in await use("whoami")


async def test_a_persons_unused_connection_closes_and_opens_again(start, running, use, telegram, monkeypatch):
    monkeypatch.setattr("agent.mcp.link.REFRESH_SECONDS", 0.05)
    hub = await start({"shop": {"url": (await running(Remote())).url, "headers": PERSONAL}})
    await reply(telegram, "1", "/secret SHOP_KEY plum-of-ana")
    await until(lambda: hub.rows("SELECT 1 FROM mcp_listings"))
    await reaches(hub, "idle")
    assert await use("add", a=1, b=2) == "3"


async def test_300_tools_are_found_by_search_and_by_hints(start, running, use, telegram, model):
    hints = {"order": {"routing": {"mode": "prefer", "keywords": ["Buy", "下单"]}}}
    server = {"url": (await running(Remote(more=300))).url, "tools": hints}
    await start({"shop": server}, "up", agent={"tools": {"*report_7": "deny"}})
    await reply(telegram, "1", "hello")
    assert mcp_tools(model) == [] and "tool_search" in model.calls[-1].tools
    await reply(telegram, "1", "帮我下单")
    assert mcp_tools(model) == ["order"]

    model.play(*(Answer(tool=("tool_search", {"query": f"branch {n}"})) for n in (7, *range(100, 140), 42)))
    await reply(telegram, "1", "find")
    assert "report_7:" not in model.calls[-1].results[0]
    assert model.calls[-1].results[-1].startswith("You can now call:\nmcp__shop__report_42:")
    assert await use("report_42", region="north") == "north"
    assert len(mcp_tools(model)) == 20


async def test_an_approved_call_finds_its_deferred_tool_after_kill_9(start, running, telegram, model):
    remote = await running(Remote(more=40))
    hub = await start({"shop": {"url": remote.url, "routing": {"keywords": ["order"]}}}, process=True)
    await until(lambda: hub.rows("SELECT 1 FROM mcp_listings"))
    model.play(Answer(tool=("mcp__shop__order", {"item": "pens"})), Answer("Done."))
    assert "needs your approval" in await reply(telegram, "1", "order pens")
    await hub.idle()
    await hub.kill()
    await telegram.say("1", "1", "/approve")
    await hub.start()
    await until(lambda: telegram.bubbles["1"][-1].text == "Done.")
    assert remote.server.orders == ["pens"]


async def test_with_no_server_the_sdk_is_not_even_imported(serve, telegram, model):
    hub = await serve(telegram, process=True, start=False)
    hub.env["PYTHONPROFILEIMPORTTIME"] = "1"
    await hub.start()
    await reply(telegram, "1", "hello")
    imported = {line.rpartition("|")[2].strip() for line in hub.log.splitlines()}
    assert imported & {"agent.mcp.toolset", "mcp", "json5", "trafilatura", "ddgs", "feedparser"} == {
        "agent.mcp.toolset"
    }
    assert "tool_search" not in str(model.calls[-1].body)
