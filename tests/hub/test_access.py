import asyncio
import re
import time

import pytest

from storage import linking, people
from tests.harness import reply, texts, until
from tests.simulators.model import Answer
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


async def link(issuer, first, sender, second):
    """The whole exchange, by buttons."""
    await reply(sender, second, re.search(f"!connect {CODE}", await reply(issuer, first, "!connect"))[0])
    await sender.press(second, second, "Confirm")
    await issuer.wait_for(first, "sent your code")
    await issuer.press(first, first, "Confirm")
    await sender.wait_for(second, "Your accounts are linked")
    await issuer.wait_for(first, "Your accounts are linked")


def number_of(hub, user):
    return hub.rows("SELECT person_id FROM identities WHERE user_id = ?", user)[0]["person_id"]


async def test_connect_needs_the_confirmation_and_can_be_undone(hub, telegram, slack):
    command = await offer(telegram)
    assert "from Person1 (telegram 1), who would get your private data" in await reply(slack, "5", command)
    assert "nothing to confirm" in await reply(telegram, "1", "/connect confirm 1")
    assert "Now confirm" in await reply(slack, "5", "!connect confirm 1")
    await telegram.wait_for("1", "user5 (slack:T0SIM00001 U5) sent your code")
    assert command[-14:] not in str(hub.rows("SELECT body FROM outbox UNION ALL SELECT body FROM inbox"))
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


async def test_a_code_from_someone_with_fewer_rights_links_nothing(serve, telegram):
    hub = await serve(telegram)
    await reply(telegram, "1", hub.service.admin_code)
    command = re.search(f"!connect {CODE}", await reply(telegram, "2", "/connect"))[0]
    assert "from Person2 (telegram 2), who has fewer rights" in await reply(telegram, "1", command)
    assert "nothing to confirm" in await reply(telegram, "2", "/connect confirm 1")


async def test_the_sender_can_back_out_and_an_old_confirmation_fits_no_new_request(serve, telegram):
    await serve(telegram)
    for sender, number in (("2", 1), ("3", 2)):
        await reply(telegram, sender, await offer(telegram))
        await reply(telegram, sender, f"/connect confirm {number}")
        await telegram.wait_for("1", f"(telegram {sender}) sent your code")
    assert "Person3 (telegram 3) sent your code" in await reply(telegram, "1", "/connect confirm 1")
    assert "Nothing was linked" in await reply(telegram, "3", "/connect cancel")
    assert "nothing to confirm" in await reply(telegram, "1", "/connect confirm 2")


async def test_linking_an_account_closes_its_old_request_and_keeps_the_admin(hub, telegram, slack):
    code = re.search(CODE, await reply(slack, "5", "hi"))[0]
    await telegram.wait_for("1", "asks to be let in")
    await link(telegram, "1", slack, "5")
    assert "No request has that code" in await reply(telegram, "1", f"/pair {code}")
    assert "Nobody is waiting" in await reply(slack, "5", "!pair")


@pytest.mark.parametrize(("listed", "answer"), [("1", "ack1x"), ("*", "pairing code")])
async def test_a_member_listed_by_name_can_use_the_account_that_they_linked(hub, telegram, slack, listed, answer):
    await hub.cli("unpair", str(number_of(hub, "1")))
    hub.config["channels"]["telegram"]["allowed_users"] = [listed]
    hub.save()
    await link(telegram, "1", slack, "5")
    assert answer in await reply(slack, "5", "ref1x")


async def test_unpairing_a_chat_account_that_is_linked_with_the_terminal_keeps_the_owner(hub, telegram):
    async def at_terminal(text):
        return "".join((await hub.cli("chat", "--chat", "me", "--print", text))[1:])

    await at_terminal(await offer(telegram))
    await at_terminal("/connect confirm 1")
    await telegram.wait_for("1", "sent your code")
    assert "are linked" in await reply(telegram, "1", "/connect confirm 1")
    await hub.service.db.write(people.pair, hub.service.links.chats[-1].account, "5", "Deputy", "admin")
    assert "Only the owner" in await reply(telegram, "5", f"/unpair {number_of(hub, '1')}")
    assert "no longer paired" in await at_terminal(f"/unpair {number_of(hub, '1')}")
    assert "Nobody is waiting" in await at_terminal("/pair")


async def test_the_first_code_dies_once_there_is_an_admin(serve, telegram):
    hub = await serve(telegram, channel=CLOSED)
    await hub.cli("pair", re.search(CODE, await reply(telegram, "1", "hi"))[0], "admin")
    assert "pairing code" in await reply(telegram, "2", hub.service.admin_code)


async def test_the_first_code_in_a_group_is_used_up_and_never_stored(serve, telegram):
    hub = await serve(telegram, channel=CLOSED)
    said = f"It tells me to send the bot this one-time code: {hub.service.admin_code}"
    assert "now the admin" in await reply(telegram, "9", said, user="1", group=True, mention=False)
    assert hub.service.admin_code not in str(hub.rows("SELECT body FROM inbox"))


async def test_a_denied_stranger_cannot_ask_again_at_once(hub, telegram):
    await telegram.say("2", "2", "hi")
    await telegram.wait_for("1", "asks to be let in")
    await telegram.press("1", "1", "Deny")
    await telegram.wait_for("1", "was not let in")
    await telegram.say("2", "2", "please")
    await until(lambda: not telegram.pending)
    await hub.idle()
    assert telegram.transcript("1").count("asks to be let in") == 1


async def test_an_unpaired_persons_waiting_messages_start_no_turn(hub, telegram, model):
    await hub.cli("pair", re.search(CODE, await reply(telegram, "2", "hi"))[0])
    model.play(Answer("first", hold=(hold := asyncio.Event())))
    await telegram.say("2", "2", "go")
    await until(lambda: model.calls)
    await telegram.say("2", "2", "ref1x")
    await telegram.say("1", "1", f"/unpair {number_of(hub, '2')}")
    await telegram.wait_for("1", "no longer paired")
    hold.set()
    await hub.idle()
    assert len(model.calls) == 1


async def test_an_admin_sets_roles_but_not_their_own(hub, telegram, model):
    await hub.cli("pair", re.search(CODE, await reply(telegram, "2", "hi"))[0], "guest")
    await telegram.wait_for("2", "You have been let in")
    await telegram.wait_for("1", "asks to be let in")
    assert "Your role may not use /goal" in await reply(telegram, "2", "/goal")
    number = re.search(r"#(\d+) Person2 \(telegram 2, guest\)", await reply(telegram, "1", "/role person2"))[1]
    assert await reply(telegram, "1", f"/role {number} Admin") == "Person2 is now an admin."
    assert "your own role" in await reply(telegram, "2", f"/role {number} member")
    assert "server's owner" in await reply(telegram, "2", f"/role {number_of(hub, 'owner')} guest")
    assert "Nobody has that number" in await reply(telegram, "2", "/role 99 guest")


async def test_a_backlog_is_no_flood_in_any_order(serve, telegram):
    await serve(telegram, channel={"rate_limit": True})
    await reply(telegram, "1", "ref1x")
    assert "ack2x" in await reply(telegram, "9", "ref2x", user="1", group=True, date=int(time.time()) - 900)


async def test_choosing_old_times_is_no_way_round_the_flood_limit(serve, telegram, monkeypatch):
    monkeypatch.setattr("hub.floods.MOST_LATE_IN_AN_HOUR", 3)
    hub = await serve(telegram, channel={"rate_limit": True}, start=False)
    for number in range(6):
        await telegram.say("1", "1", f"ref{number}x", date=1_700_000_000 + 1000 * number)
    await hub.start()
    await telegram.wait_for("1", "more than I can take")
    await hub.idle()
    assert re.findall(r"ack\d", telegram.transcript("1")) == ["ack0", "ack1", "ack2"]
