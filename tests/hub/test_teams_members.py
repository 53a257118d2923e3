"""Who is in the team, and what each person sees alone."""

import asyncio

import pytest

from storage import secrets
from tests.harness import reply, until
from tests.hub.test_access import link, number_of
from tests.simulators.dingtalk import DingTalk
from tests.simulators.feishu import Feishu
from tests.simulators.model import Answer
from tests.simulators.wecom import WeCom

TEAM = {"allowed_users": [], "allow_team": True}


async def test_one_setting_admits_full_members_but_no_guest_or_visitor(serve, slack):
    slack.people |= {"2": {"is_restricted": True}, "3": {"team_id": "TOTHER"}}
    hub = await serve(slack, channel=TEAM)
    assert "ack1x" in await reply(slack, "1", "ref1x")
    assert "Only an admin" in await reply(slack, "1", "!pair")
    assert ["pairing code" in await reply(slack, user, "hi") for user in "23"] == [True, True]
    await slack.change_user("2", is_restricted=False)
    demoted = await slack.change_user("1", is_restricted=True)
    await until(lambda: demoted in slack.acked)
    assert "ack2x" in await reply(slack, "2", "ref2x")
    assert "pairing code" in await reply(slack, "1", "hi")
    hub.config["channels"]["slack"]["allow_team"] = False
    hub.save()
    assert "pairing code" in await reply(slack, "4", "hi")


async def test_the_same_setting_admits_a_feishu_dingtalk_or_wecom_organisation(serve, running):
    platforms = lark, ding, work = [await running(kind()) for kind in (Feishu, DingTalk, WeCom)]
    await serve(*platforms, channel=TEAM)
    for platform in platforms:
        await platform.say("1", "1", "ref1x")
    lark.tenants["2"] = "another"
    await lark.say("2", "2", "hi")
    await ding.post("2", "2", {"msgtype": "text", "text": {"content": "hi"}, "senderCorpId": "another"})
    await work.say("2", "2", "hi", **{"from": {"userid": "2", "corpid": "another"}})
    for platform in platforms:
        await platform.wait_for("1", "ack1x")
        assert await platform.wait_for("2", "pairing code")


@pytest.mark.parametrize("away", [False, True])
async def test_deactivation_revokes_linked_accounts_and_tokens(serve, slack, telegram, away):
    slack.retry_delays = ()
    hub = await serve(slack, telegram, channel=TEAM | {"allowed_users": [7]})
    await link(slack, "1", telegram, "7")
    await secrets.Vault(hub.service.db, hub.home).put(secrets.of_person(number_of(hub, "U1")), "github", "token")
    assert "ack1x" in await reply(telegram, "7", "ref1x")
    if away:
        await hub.stop(drain=5)
    await slack.change_user("1", deleted=True)
    if away:
        await hub.start()
    await until(lambda: not hub.rows("SELECT 1 FROM secrets"))
    assert "pairing code" in await reply(telegram, "7", "ref2x")


async def test_personal_output_in_a_channel_is_shown_to_that_person_alone(serve, slack, telegram):
    await serve(slack, telegram)
    assert "You:" in await reply(slack, "9", "!usage", user="2", group=True, mention=False)
    assert [user for user, _ in slack.whispers] == ["U2"]
    await slack.slash("9", "3", "hubbub", "usage")
    await until(lambda: slack.transcript("9").count("You:") == 2)
    assert slack.posts("9") == []
    slack.fail["chat.postEphemeral"] = ["user_not_in_channel"]
    await slack.say("9", "2", "!usage", group=True)
    await slack.wait_for("2", "You:")
    assert slack.posts("9") == []
    assert "You:" not in await reply(telegram, "9", "/usage", user="2", group=True)


async def test_the_home_tab_shows_a_persons_own_schedules_memory_and_usage(serve, slack):
    await serve(slack, channel={"allowed_users": ["U1", "U2"]})
    for text in ("!memory add I like tea", "!remind in 2h water the plants"):
        await reply(slack, "1", text)
    await reply(slack, "2", "!help")
    for user in "123":
        await slack.open_home(user)
    await until(lambda: len(slack.homes) == 3)
    for shown in ("Schedules", "water the plants", "Memory", "I like tea", "Usage", "You:"):
        assert shown in slack.homes["1"]
    assert "I like tea" not in slack.homes["2"]
    assert "Usage" in slack.homes["2"]
    assert "Write to me" in slack.homes["3"]


@pytest.mark.parametrize(("scopes", "statuses"), [(["assistant:write"], {"processing", "active"}), ([], set())])
async def test_an_agent_app_shows_its_status_and_can_be_stopped_by_the_button(serve, slack, model, scopes, statuses):
    slack.scopes = scopes
    model.play(Answer("half", hold=asyncio.Event()))
    hub = await serve(slack)
    root = await slack.say("9", "1", "go", group=True)
    await until(lambda: slack.bubbles["9"])
    stop = {"type": "agent_session_stopped", "channel": "C9", "thread_ts": slack.ts_of(root), "user": "U1"}
    await slack.announce(stop)
    await slack.wait_for("9", "Stopped")
    await hub.idle()
    assert set(slack.statuses["9"]) == statuses
    assert slack.statuses["9"][-1:] != ["processing"]
