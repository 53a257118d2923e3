import asyncio

import pytest

from agent.profile import Profile
from agent.settings import Sections
from hub.home import StartError
from storage import people
from tests.harness import reply, until
from tests.simulators.model import Answer


@pytest.fixture
async def hub(serve, telegram, slack):
    hub = await serve(telegram, slack, start=False, agents={"reader": {"model": "big", "tools": ["ls", "g*"]}})
    hub.config["models"].append(hub.config["models"][0] | {"name": "big", "model": "larger"})
    hub.config["channels"]["slack"]["agent"] = "poet"
    hub.save()
    for name in ("reader", "poet"):
        (hub.home / "agents" / name).mkdir(parents=True)
        (hub.home / "agents" / name / "SOUL.md").write_text(f"You are the {name}.\r\n", encoding="utf-8-sig")
    await hub.start()
    await hub.connected()
    return hub


async def test_an_agent_has_its_own_persona_model_and_tools(hub, telegram, model):
    assert "1. default ✓\n2. reader\n3. poet" in await reply(telegram, "1", "/agent")
    await reply(telegram, "1", "/agent Reader")
    model.play(Answer(tool=("write_file", {"path": "a", "content": "a"})))
    await reply(telegram, "1", "hi")
    call = model.calls[-1]
    assert (call.body["model"], call.text("system").count("\nYou are the reader.")) == ("larger", 1)
    assert {"ls", "glob", "grep"} <= set(call.tools) <= {"ls", "glob", "grep", "generate_image"}
    assert "no such tool" in call.results[0]


async def test_defaults_go_from_the_conversation_to_the_chat_the_person_and_the_channel(hub, slack, model):
    async def persona():
        await reply(slack, "1", "hi")
        return next((name for name in ("reader", "poet") if f"You are the {name}" in model.calls[-1].text()), "default")

    seen = [await persona()]
    for command in ("reader me", "default chat", "poet", "reset", "reset chat", "reset me"):
        await reply(slack, "1", f"!agent {command}")
        seen.append(await persona())
    assert seen == ["poet", "reader", "default", "poet", "default", "reader", "poet"]


async def test_modes_and_thinking_change_the_request(hub, telegram, model):
    async def request(command):
        await reply(telegram, "1", command)
        await reply(telegram, "1", "hi")
        call = model.calls[-1]
        return (
            call.body.get("reasoning_effort"),
            "task" in call.tools,
            "plan it" in call.text(),
            "sub-agents" in call.text(),
        )

    assert await request("/mode flash") == ("none", False, False, False)
    assert await request("/mode pro") == ("medium", True, True, False)
    assert await request("/mode ultra") == ("high", True, True, True)
    assert await request("/mode standard") == (None, True, False, False)
    assert (await request("/think low"))[0] == "low"
    assert "There is no hard." in await reply(telegram, "1", "/think hard")
    model.play(Answer("Unrecognized request argument: reasoning_effort", status=400))
    assert "ack1x" in await reply(telegram, "1", "ref1x")
    hub.config["models"][0]["when_thinking_enabled"] = {"extra_body": {"thinking": {"type": "enabled"}}}
    hub.save()
    assert (await request("/think on"))[0] is None
    assert model.calls[-1].body["thinking"] == {"type": "enabled"}


async def test_a_role_decides_commands_models_and_tools_and_is_checked_when_a_tool_runs(hub, telegram, model):
    await reply(telegram, "1", "/model big")
    model.play(Answer(tool=("task", {"prompt": "work"}), hold=(release := asyncio.Event())))
    await telegram.say("1", "1", "go")
    await until(lambda: model.calls)
    await hub.service.db.write(people.pair, hub.service.links.chats[1].account, "1", "Person1", "guest")
    release.set()
    await hub.idle()
    assert "no such tool" in model.calls[1].results[0]
    assert await reply(telegram, "1", "/goal x") == "Your role may not use /goal."
    assert "/goal" not in await reply(telegram, "1", "/help")
    await reply(telegram, "1", "hi")
    assert model.calls[-1].body["model"] == "scripted"


@pytest.mark.parametrize(
    ("config", "named"),
    [
        ({"agent": {"default": "nobody"}}, "agent.default"),
        ({"agents": {"a": {"model": "x"}}}, "agents.a.model"),
        ({"timezone": "Mars/Base"}, "timezone"),
    ],
)
async def test_a_name_that_does_not_exist_stops_the_start(serve, config, named):
    with pytest.raises(StartError, match=named):
        await serve(**config)


async def give_role(hub, user, role):
    await hub.service.db.write(people.pair, hub.service.links.chats[0].account, user, f"Person{user}", role)


async def test_a_member_cannot_undo_the_agent_that_an_admin_chose_for_a_group(serve, telegram, model):
    agents = {"careful": {"tools": ["ls", "read_file", "grep"]}}
    hub = await serve(telegram, agents=agents)
    await give_role(hub, "1", "admin")
    assert "This chat now uses" in await reply(telegram, "9", "/agent careful chat", "1", group=True)
    assert "Only an admin" in await reply(telegram, "9", "/agent default chat", "2", group=True)
    await reply(telegram, "9", "/agent default", "2", group=True)
    await reply(telegram, "9", "hello", "3", group=True)
    assert "write_file" not in model.calls[-1].tools


def test_a_guest_gets_no_tool_of_a_server_by_its_likeness_to_ours(tmp_path):
    guest = Profile.of(tmp_path, Sections(), {}, "guest")
    assert [guest.allows_tool(name) for name in ("read_file", "mcp__drive__read_file", "bash")] == [True, False, False]
