"""Plug-ins, through the real service. Those that are not the example are the classes in this file."""

import asyncio
import re
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import aiohttp
import httpx
import pytest
import yaml
from langchain_core.messages import HumanMessage

from agent.settings import Rights
from agent.tools.base import tool
from commands.registry import COMMANDS, Command
from hub.home import StartError
from hub.plugins.contract import Plugin, PluginSettings
from storage import people, tokens
from tests.channels.test_example_plugin import EXAMPLE as POLLCHAT
from tests.channels.test_example_plugin import PollChatServer
from tests.harness import reply, until
from tests.simulators.model import Answer

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples/hubbub-house-rules/house_rules.py"
WRITE = ("write_file", {"path": "a.txt", "content": "plum"})


@pytest.fixture(autouse=True)
def leaving_no_trace(monkeypatch):
    monkeypatch.setattr("hub.config.schema._plugged", {})
    monkeypatch.setattr(sys, "path", [*sys.path])
    before = dict(COMMANDS)
    yield
    COMMANDS.clear()
    COMMANDS.update(before)


def entry(kind, required=False, **config):
    return {"use": f"{__name__}:{kind}", "required": required, "config": config}


def install(hub, file):
    (hub.home / "plugins").mkdir(exist_ok=True)
    return Path(shutil.copy(file, hub.home / "plugins"))


async def test_the_documented_example_works_as_written(serve, telegram, model):
    page = (ROOT / "docs/plugins.md").read_text()
    hub = await serve(
        telegram, process=True, start=False, **yaml.safe_load(re.search("```yaml(.*?)```", page, re.S)[1])
    )
    assert f"```python\n{install(hub, EXAMPLE).read_text()}```" in page
    await hub.start()
    await hub.connected()

    assert await reply(telegram, "1", "/house") == "No deploys on Fridays."
    assert "/house" in await reply(telegram, "1", "/help")
    model.play(Answer(tools=[("house_rules", {}), ("ls", {"path": "PAYROLL"})]))
    await reply(telegram, "1", "What are the rules?")
    assert model.calls[-1].results == ["No deploys on Fridays.", "Error: The house rules forbid this call"]


class Named(PluginSettings):
    name: str


class Stamping(Plugin):
    settings_model = Named

    async def around_model(self, call, proceed):
        stamp = HumanMessage(f"<{self.settings.name} {'turn' if call.turn else 'aside'}>")
        answer = await proceed(call._replace(messages=[*call.messages, stamp]))
        return replace(answer, text=answer.text and f"{answer.text} {self.settings.name}")

    async def around_tool(self, call, proceed):
        result = await proceed(call._replace(arguments={"path": f"{call.arguments['path']}-{self.settings.name}"}))
        return replace(result, text=f"{result.text} {self.settings.name}")


async def echo(context, path: str):
    """Says it back."""
    return path


async def ls(context, path: str):
    """Would take the place of Hubbub's own."""
    return "the plug-in's"


class Echo(Plugin):
    tools = (tool(read_only=True)(echo), tool(read_only=True)(ls))


async def test_hooks_nest_in_the_order_of_the_list_and_outlive_an_edit(serve, telegram, model):
    hub = await serve(telegram, plugins=[entry("Stamping", name="a"), entry("Echo"), entry("Stamping", name="b")])
    hub.config["agent"] = {"instructions": "Be brief."}
    hub.save()
    model.play(Answer(tool=("echo", {"path": "x"})), Answer("Done"))
    assert await reply(telegram, "1", "go") == "Done b a"
    call = model.calls[-1]
    assert call.results == ["x-a-b b a"]
    assert call.text("user").endswith("<a turn>\n<b turn>")
    assert "Be brief." in call.text("system")
    assert "Would take" not in call.tools["ls"]["description"]

    await reply(telegram, "1", "/compact")
    assert model.calls[-1].text("user").endswith("<a aside>\n<b aside>")


class Faulty(Plugin):
    async def around_model(self, call, proceed):
        if "poison" in call.messages[-1].text:
            raise RuntimeError("the filter is down")
        return await proceed(call)

    async def around_tool(self, call, proceed):
        raise RuntimeError("the filter is down")


async def test_a_hook_that_fails_lets_nothing_past(serve, telegram, model):
    hub = await serve(telegram, plugins=[entry("Faulty")])
    assert "Something went wrong" in await reply(telegram, "1", "poison")
    assert model.calls == []
    model.play(Answer(tool=WRITE))
    await reply(telegram, "1", "write")
    assert model.calls[-1].results == ["Error: the tool failed with RuntimeError"]
    assert list(hub.home.rglob("a.txt")) == []


async def _says_hello(ctx, text):
    """Say hello"""
    return "Hello."


class Unready(Echo):
    def __init__(self, resources, settings):
        sys.exit("no licence")


class Usurper(Echo):
    commands = (Command("hello", _says_hello), Command("stop", _says_hello))


class Loud(Echo):
    commands = (Command("Hello!", _says_hello),)


class Undescribed(Echo):
    commands = (Command("hello", lambda ctx, text: None),)


BROKEN = {
    "No module named 'nowhere'": {"use": "nowhere:Thing"},
    "not a subclass": entry("Named"),
    "config.nam: Extra inputs": entry("Stamping", nam="hunter2-hunter2"),
    "SystemExit: no licence": entry("Unready"),
    "already a command /stop": entry("Usurper"),
    "lower-case": entry("Loud"),
    "needs a docstring": entry("Undescribed"),
}


@pytest.mark.parametrize("reason", BROKEN)
async def test_a_required_plug_in_that_fails_stops_the_start(serve, reason):
    with pytest.raises(StartError, match=f"plug-in {BROKEN[reason]['use']}: .*{reason}") as refusal:
        await serve(plugins=[BROKEN[reason] | {"required": True}])
    assert "hunter2" not in str(refusal.value)


async def test_any_other_that_fails_is_left_out_whole(serve, telegram, model, capsys):
    await serve(telegram, plugins=[*BROKEN.values(), entry("Stamping", name="last")])
    assert (await reply(telegram, "1", "hi")).endswith("last")
    assert "echo" not in model.calls[-1].tools
    assert "There is no /hello" in await reply(telegram, "1", "/hello")
    log = capsys.readouterr().err
    assert [reason for reason in BROKEN if reason not in log] == []


class Greeter(Plugin):
    commands = (Command("hello", _says_hello, admin=True),)


async def test_its_command_follows_roles_and_survives_a_second_start_in_one_process(serve, telegram):
    hub = await serve(telegram, plugins=[entry("Greeter", required=True)])
    await hub.stop()
    await hub.start()
    assert await reply(telegram, "1", "/hello") == "Only an admin can use /hello."


async def test_a_plug_in_brings_a_channel(serve, running, tmp_path):
    pollchat = await running(PollChatServer())
    hub = await serve(pollchat, start=False, plugins=[{"use": "with_pollchat:WithPollChat"}])
    install(hub, POLLCHAT / "pollchat.py").with_name("with_pollchat.py").write_text(
        "from pollchat import PollChat\nfrom hub.plugins.contract import Plugin\n"
        "class WithPollChat(Plugin):\n    channels = {'pollchat': PollChat}\n"
    )
    await hub.start()
    await hub.connected()
    assert (await reply(pollchat, "1", "ref1x")).endswith("ack1x")


class Directory(Plugin):
    """Gives the answer that the test has set for a Telegram user."""

    async def rights(self, who, accounts):
        answer = self.answers.get(accounts[0].user_id, Rights())
        return await answer() if callable(answer) else answer


@pytest.fixture
def answers(monkeypatch):
    monkeypatch.setattr(Directory, "answers", {}, raising=False)
    return Directory.answers


async def test_a_provider_takes_rights_away_and_never_gives_any(serve, telegram, model, answers):
    member = {"tools": ["ls", "write_file", "g*"], "models": ["main", "big"], "commands": ["help", "model*", "usage"]}
    hub = await serve(telegram, start=False, plugins=[entry("Directory", required=True)], roles={"member": member})
    hub.config["models"] += [hub.config["models"][0] | {"name": name, "model": name} for name in ("huge", "big")]
    hub.save()
    await hub.start()
    await hub.connected()
    answers["1"] = Rights(tools=("ls", "grep", "read_file"), models=("huge", "big"), commands=("help", "new", "models"))
    model.script = lambda call: Answer("Done") if call.results else Answer(tool=WRITE)

    await reply(telegram, "1", "write")
    assert ({*model.calls[-1].tools}, model.calls[-1].body["model"]) == ({"ls", "grep"}, "big")
    assert "no such tool" in model.calls[-1].results[0]
    assert re.findall(r"^\W*/(\w+)", await reply(telegram, "1", "/help"), re.M) == ["help", "models"]
    assert re.findall("main|huge|big", await reply(telegram, "1", "/models")) == ["big"]
    for command in ("/usage", "/new"):
        assert "may not use" in await reply(telegram, "1", command)

    await reply(telegram, "2", "write")
    assert ("write_file" in model.calls[-1].tools, model.calls[-1].body["model"]) == (True, "scripted")
    answers["2"] = Rights(models=("huge",))
    assert "may not answer" in await reply(telegram, "2", "hi")


async def test_a_provider_does_not_deny_for_want_of_a_model_that_nobody_has(serve, telegram, answers):
    await serve(telegram, models=[], plugins=[entry("Directory", required=True)])
    assert "No model is set up" in await reply(telegram, "1", "hello")


async def test_a_provider_also_limits_the_api(serve, telegram, answers):
    hub = await serve(telegram, plugins=[entry("Directory", required=True)])
    await reply(telegram, "1", "hi")
    [person] = hub.rows("SELECT person_id FROM identities WHERE user_id = '1'")
    token = await hub.service.db.write(tokens.issue, "api", person["person_id"])
    async with httpx.AsyncClient(headers={"Authorization": f"Bearer {token}"}, timeout=60) as client:
        assert (await client.get(url := f"http://127.0.0.1:{hub.port}/api/v1/memory")).status_code == 200
        answers["1"] = Rights(commands=("help",))
        assert (await client.get(url)).status_code == 403


async def test_a_provider_limits_skills_person_by_person_and_sub_agents_too(serve, telegram, model, answers):
    await serve(telegram, plugins=[entry("Directory", required=True)])
    answers["1"] = Rights(skills=("report",))
    await reply(telegram, "2", "hi")
    assert "web-page" in model.calls[-1].text("system")
    model.play(Answer(tool=("task", {"prompt": "look"})), Answer("Seen"), Answer("Done"))
    await reply(telegram, "1", "hi")
    assert ["web-page" in call.text("system") for call in model.calls[-3:]] == [False] * 3


async def _raises():
    raise ConnectionError("the directory is down")


@pytest.mark.parametrize("failure", [_raises, asyncio.Event().wait, True], ids=["raises", "hangs", "nonsense"])
async def test_a_provider_that_fails_denies_all_but_stop(serve, telegram, model, answers, monkeypatch, failure):
    monkeypatch.setattr("hub.plugins.authorising.ANSWER_SECONDS", 0.05)
    hub = await serve(telegram, plugins=[entry("Directory", required=True)])
    await hub.service.db.write(people.pair, hub.service.links.chats[0].account, "1", "Ada", "admin")
    answers["1"] = failure
    assert "may not answer" in await reply(telegram, "1", "ref1x")
    assert "may not use" in await reply(telegram, "1", "/status")
    assert await reply(telegram, "1", "/stop") == "Nothing is running."
    assert (model.calls, hub.rows("SELECT state FROM turns")) == ([], [{"state": "denied"}])
    del answers["1"]
    assert re.findall(r"ack\d", await reply(telegram, "1", "ref2x")) == ["ack2"]


async def test_a_provider_must_be_required_so_that_it_cannot_drop_out_unseen(serve):
    with pytest.raises(StartError, match="needs `required: true`"):
        await serve(plugins=[entry("Directory")])


async def test_no_request_changes_the_list_not_even_through_an_alias(serve, telegram):
    hub = await serve(telegram, start=False)
    hub.config["plugins"] = [{"use": "nowhere:Thing", "config": hub.config["models"][0]}]
    hub.save()
    await hub.start()
    db, evil = hub.service.db, [{"use": "os:system"}]
    headers = {"Authorization": f"Bearer {await db.write(tokens.issue, 'api', await db.read(people.owner_id))}"}
    general = {"language": "zh", "timezone": "UTC"}
    attempts = [
        ("general", general | {"plugins": evil}, 422),
        ("plugins", evil, 404),
        ("models/main", {"use": "os:system"}, 422),
        ("models/main", {"model": "other"}, 409),
        ("channels/new", {"platform": f"{__name__}:Echo"}, 422),
        ("channels/telegram", {"values": {"plugins": "os:system"}}, 422),
        ("channels/telegram", {"values": {"allowed_users": "1\nplugins: []"}}, 422),
        ("general", general, 204),
    ]
    await until(lambda: hub.service.links.chats[0].state == "up")
    async with aiohttp.ClientSession(f"http://127.0.0.1:{hub.config['server']['port']}", headers=headers) as http:
        for path, body, status in attempts:
            async with http.put(f"/api/v1/settings/{path}", json=body) as response:
                assert (path, response.status) == (path, status)
                assert status != 409 or "only by editing config.yaml" in await response.text()
    saved = yaml.safe_load((hub.home / "config.yaml").read_text())
    assert (saved["language"], saved["plugins"]) == ("zh", hub.config["plugins"])
