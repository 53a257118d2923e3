import re

import pytest

from storage import linking
from tests.harness import reply, texts, until
from tests.simulators.telegram import Telegram

CLOSED = {"allowed_users": []}
CODE = r"[A-Z2-9]{4}(?:-[A-Z2-9]{4})+"


@pytest.fixture
async def hub(serve, telegram, slack):
    """Closed to strangers, with Telegram's user 1 as the admin."""
    hub = await serve(telegram, slack, channel=CLOSED)
    assert "You are now the admin" in await reply(telegram, "1", f"/start {hub.service.admin_code}")
    return hub


async def test_the_first_start_prints_a_code_that_works_once(serve, telegram, model):
    hub = await serve(telegram, channel=CLOSED, process=True)
    code = re.search(f"one-time code: ({CODE})", hub.log)[1]
    assert "now the admin" in await reply(telegram, "1", f" {code.lower()} ")
    assert "pairing code" in await reply(telegram, "2", code)
    assert not model.calls
    await hub.kill()
    await hub.start()
    await hub.connected()
    assert hub.log.count("one-time code") == 1


async def test_a_stranger_gets_one_code_and_an_admin_approves_by_button(hub, telegram, model):
    for text in ("my secret", "/new", "anyone?"):
        await telegram.say("2", "2", text)
    await telegram.wait_for("1", "Person2 (telegram 2) asks to be let in")
    await until(lambda: not telegram.pending)
    await hub.idle()
    assert len(texts(telegram, "2")) == 1
    assert "my secret" not in str(hub.rows("SELECT body FROM inbox"))
    assert not model.calls
    await telegram.press("1", "1", "Approve")
    await telegram.wait_for("2", "You have been let in")
    assert "ack1x" in await reply(telegram, "2", "ref1x")
    assert await reply(telegram, "2", "/pair") == "Only an admin can use /pair."


async def test_access_can_be_denied_and_taken_away(hub, telegram):
    first, second = [re.search(CODE, await reply(telegram, user, "hi"))[0] for user in "23"]
    assert first in (await hub.cli("pair"))[1]
    assert (await hub.cli("pair", "deny", first))[1] == "Person2 was not let in.\n"
    assert (await hub.cli("pair", first))[0] == 1
    await hub.cli("pair", second.lower().replace("-", ""), "admin")
    number = re.search(r"#(\d+) Person3 \(telegram 3, admin\)", await reply(telegram, "1", "/unpair"))[1]
    assert "no longer paired" in await reply(telegram, "1", f"/unpair {number}")
    assert "pairing code" in await reply(telegram, "3", "hi")


async def test_the_allow_list_applies_without_a_restart_and_makes_no_admin(hub, telegram):
    hub.config["channels"]["telegram"]["allowed_users"] = [2]
    hub.save()
    assert "ack1x" in await reply(telegram, "2", "ref1x")
    assert "Only an admin" in await reply(telegram, "2", "/unpair")
    hub.config["channels"]["telegram"]["allowed_users"] = []
    hub.save()
    assert "pairing code" in await reply(telegram, "2", "ref2x")


async def test_a_strangers_line_in_a_group_is_only_context(hub, telegram, model):
    await telegram.say("9", "2", "deploy is Friday", group=True, mention=False)
    await reply(telegram, "9", "when?", user="1", group=True)
    [call] = model.calls
    assert re.search(r"Person2.*deploy is Friday.*Person1.*when\?", call.text("user"), re.DOTALL)


async def test_an_anonymous_admin_is_never_admitted(serve, telegram, model):
    await serve(telegram)
    group = {"id": -9, "type": "supergroup", "title": "Team"}
    assert "under your own name" in await reply(telegram, "9", "hi", user="5", group=True, sender_chat=group)
    assert not model.calls


async def test_a_flood_gets_one_notice_but_a_backlog_is_no_flood(serve, telegram):
    hub = await serve(telegram, channel={"rate_limit": True}, start=False)
    for number in range(130):
        await telegram.say("1", "1", f"ref{number}x", date=1_700_000_000)
        await telegram.say("2", "2", f"ref{number}x", date=1_700_000_000 + number)
    await hub.start()
    await telegram.wait_for("2", "ack129x")
    await hub.idle()
    assert [len(re.findall(r"ack\d+x", telegram.transcript(chat))) for chat in "12"] == [100, 130]
    assert telegram.transcript("1").count("more than I can take") == 1


async def test_k3_allowed_bots_stop_after_three_turns_without_a_person(serve, telegram, model):
    hub = await serve(telegram, channel={"allowed_bots": [8]})
    await telegram.say("9", "7", "ref0x", group=True, is_bot=True)
    for number in (1, 2, 3):
        await reply(telegram, "9", f"ref{number}x", user="8", group=True, is_bot=True)
    await hub.stop(drain=10)
    await hub.start()
    await telegram.say("9", "8", "thanks", group=True, is_bot=True)
    await reply(telegram, "9", "ref4x", user="1", group=True)
    await reply(telegram, "9", "ref5x", user="8", group=True, is_bot=True)
    assert len(model.calls) == 5


async def test_two_accounts_of_one_platform_keep_apart(serve, telegram, running, model):
    second = await running(Telegram("77:another-token-AAAAAAAAAAAAAAAA", name="support"))
    await serve(telegram, second)
    assert "ack1x" in await reply(telegram, "1", "ref1x")
    assert "ack2x" in await reply(second, "1", "ref2x")
    assert "ref1x" not in model.calls[-1].text()


async def offer(telegram):
    return re.search(f"!connect {CODE}", await reply(telegram, "1", "/connect"))[0]


async def test_connect_needs_the_confirmation_and_can_be_undone(hub, telegram, slack):
    command = await offer(telegram)
    assert "Now confirm" in await reply(slack, "5", command)
    await telegram.wait_for("1", "user5 (slack U5) sent your code")
    assert "wrong, used or expired" in await reply(slack, "6", command)
    assert "pairing code" in await reply(slack, "5", "hello")
    await telegram.press("1", "1", "Confirm")
    await slack.wait_for("5", "Your accounts are linked")
    assert "Person1 (slack:T0SIM00001 U5, admin)" in await reply(slack, "5", "!unpair")
    assert "separate again" in await reply(slack, "5", "!connect undo")
    await slack.say("5", "5", "ref1x")
    await until(lambda: hub.rows("SELECT 1 FROM inbox WHERE kind = 'stranger' AND chat = 'D5'")[1:])
    assert "Only an admin" not in await reply(telegram, "1", "/pair")


async def test_connect_refuses_groups_old_codes_and_other_workspaces(serve, telegram, slack, monkeypatch):
    hub = await serve(telegram, slack, start=False)
    hub.config["channels"]["slack"]["workspace"] = "elsewhere"
    hub.save()
    await hub.start()
    await hub.connected()
    command = await offer(telegram)
    assert "wrong, used or expired" in await reply(slack, "5", command)
    assert "private chat" in await reply(telegram, "9", command, user="2", group=True, mention=False)
    assert "already yours" in await reply(telegram, "1", command)
    assert "nothing to confirm" in await reply(telegram, "1", "/connect confirm")
    monkeypatch.setattr(linking, "LIFETIME", -1)
    assert "wrong, used or expired" in await reply(telegram, "2", await offer(telegram))
