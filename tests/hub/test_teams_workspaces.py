"""Several Slack workspaces in one Hubbub."""

import re

import aiohttp
import pytest
from yarl import URL

from tests.harness import reply, until
from tests.hub.test_access import CODE, number_of
from tests.simulators.model import Answer
from tests.simulators.slack import CLIENT_ID, CLIENT_SECRET, Slack

SETTINGS = {"allowed_users": [], "allow_team": True, "client_id": CLIENT_ID, "client_secret": CLIENT_SECRET}


@pytest.fixture
async def other(running, slack):
    """A second team that has installed the same app."""
    yield (team := await running(Slack(name="slack-T2", team="T2", bot_token="xoxb-second-team", same_app_as=slack)))
    assert team.violations == []


@pytest.fixture
async def hub(serve, slack, monkeypatch):
    """The first team's user 1 is the admin."""
    monkeypatch.setenv("SLACK_CLIENT_ID", CLIENT_ID)  # which Bolt notices by itself
    monkeypatch.setenv("SLACK_CLIENT_SECRET", CLIENT_SECRET)
    hub = await serve(slack, channel=SETTINGS)
    await reply(slack, "1", hub.service.admin_code)
    return hub


async def invited(hub, slack):
    """The query of an invitation's link."""
    hub.config["server"]["public_url"] = f"http://127.0.0.1:{hub.config['server']['port']}/"
    hub.save()
    return URL(re.search(r"http[^\s>)\]]+", await reply(slack, "1", "!workspace invite"))[0].replace("\\", "")).query


async def come_back(invitation, **query):
    async with aiohttp.request(
        "GET", invitation["redirect_uri"], params={"state": invitation["state"]} | query
    ) as page:
        return page.status, await page.text()


@pytest.fixture
async def both(hub, slack, other):
    """The second team is in too, with its user 2 as its admin."""
    assert (await come_back(await invited(hub, slack), code=other.agree_to_install("2")))[0] == 200
    await hub.channel_is("slack-T2", "up")
    return hub


async def test_a_team_added_by_its_token_starts_at_once_on_the_same_socket(hub, slack, other):
    code, out, _ = await hub.cli("workspace", "add", stdin=f" {other.bot_token}\n\n")
    assert (code, "slack-T2 is added" in out) == (0, True)
    await hub.channel_is("slack-T2", "up")
    admin_code = re.search(CODE, out)[0]
    assert "now the admin" not in await reply(slack, "3", admin_code)
    assert "now the admin" in await reply(other, "2", admin_code)
    assert slack.sockets == 1
    assert other.bot_token.encode() not in hub.stored_bytes()
    assert "tokens are erased" in await reply(slack, "1", "!workspace remove slack-T2")
    assert not hub.rows("SELECT 1 FROM secrets")
    assert (await hub.health())["channels"] == {"slack": "up"}
    assert "ack1x" in await reply(slack, "1", "ref1x")


async def test_wrong_tokens_and_tokens_in_a_chat_add_nothing(hub, slack, other):
    assert "do not belong in a chat" in await reply(slack, "1", f"!workspace add {other.bot_token}")
    assert other.bot_token.encode() not in hub.stored_bytes()
    assert "needs server.public" in await reply(slack, "1", "!workspace invite")
    other.revoked = True
    for token, problem in ((other.bot_token, "uninstalled"), (slack.bot_token, "in config.yaml already")):
        code, _, err = await hub.cli("workspace", "add", stdin=f"{token}\n\n")
        assert (code, problem in err) == (1, True)
    assert not hub.rows("SELECT 1 FROM installations")


async def test_an_invitation_works_once(hub, slack, other):
    invitation = await invited(hub, slack)
    assert invitation["state"].encode() not in hub.stored_bytes()
    assert await come_back(invitation, error="access_denied") == (400, "Nothing was installed.")
    assert "wrong, used or expired" in (await come_back(invitation, state="", code=other.agree_to_install("2")))[1]
    assert (await come_back(invitation, code=other.agree_to_install("2")))[0] == 200
    assert (await come_back(invitation, code=other.agree_to_install("3")))[0] == 400
    await hub.channel_is("slack-T2", "up")
    assert "Nobody is waiting" in await reply(other, "2", "!pair")
    assert "did not confirm" in (await come_back(await invited(hub, slack), code="stale"))[1]


async def test_g3_two_teams_with_the_same_ids_share_nothing(both, slack, other, model):
    model.play(Answer(tool=("write_file", {"path": "plan.txt", "content": "x"})), Answer("written"))
    await reply(slack, "1", "the merger is on")
    await reply(slack, "1", "!memory add I like oolong")
    await reply(slack, "1", "!remind in 2h sign the papers")
    slack.room("10", "eng", "1")
    await slack.say("10", "1", "the build is red", group=True, mention=False)
    other.room("10", "lobby", "1")

    model.play(Answer(tools=[("ls", {"path": "."}), ("chat_history", {"chat": "slack:C10"})]), Answer("nothing"))
    await reply(other, "1", "what do you know?")
    seen = model.calls[-1].text() + "".join([await reply(other, "1", text) for text in ("!memory", "!schedule")])
    assert not re.search("merger|oolong|plan.txt|build is red|sign the papers", seen)
    assert "Only an admin" in await reply(other, "1", "!pair")

    trace = both.rows("SELECT trace FROM inbox ORDER BY id")[0]["trace"]
    assert "No message has that reference" in await reply(other, "2", f"!trace {trace}")
    assert "Nobody has that number" in await reply(other, "2", f"!role {number_of(both, 'owner')} guest")
    assert "T0SIM00001" not in await reply(other, "2", "!role")
    assert "default workspace" in await reply(other, "2", "!workspace remove slack-T2")
    assert re.findall(r"(slack\S*): up", await reply(other, "2", "!status")) == ["slack-T2"]


async def test_g3_after_a_restart_a_revoked_team_alone_is_broken_and_the_others_job_goes_out(both, slack, other):
    await reply(other, "2", "!schedule in 2s ref1x")
    await both.stop(drain=5)
    slack.revoked = True
    await both.start()
    await other.wait_for("2", "ack1x")
    assert (await both.health())["channels"] == {"slack": "failed", "slack-T2": "up"}
    assert "failed" not in await reply(other, "2", "!status")


@pytest.mark.parametrize("announced", [True, False])
async def test_an_uninstall_disables_that_team_until_it_installs_again(both, slack, other, announced):
    await other.announce({"type": "tokens_revoked", "tokens": {"oauth": ["U5"]}})
    await reply(other, "2", "!help")
    other.revoked = True
    await (other.announce({"type": "app_uninstalled"}) if announced else other.say("2", "2", "!help"))
    await both.channel_is("slack-T2", "failed")
    assert "slack-T2: failed the app was uninstalled" in await reply(slack, "1", "!workspace")
    other.revoked = False
    await come_back(await invited(both, slack), code=other.agree_to_install("3"))
    await both.channel_is("slack-T2", "up")
    assert "Only an admin" in await reply(other, "3", "!pair")


async def test_both_teams_come_back_on_one_socket_when_slack_asks_for_a_new_one(both, slack, other, monkeypatch):
    monkeypatch.setattr("hub.links.back_off", lambda failures: 0.01)
    await slack.refresh_connection()
    await until(lambda: slack.calls["users.conversations"] and other.calls["users.conversations"])
    assert ("ack1x" in await reply(slack, "1", "ref1x"), "ack2x" in await reply(other, "1", "ref2x")) == (True, True)
    assert slack.sockets == 1
