import json
import re
import time

import aiohttp
import pytest
from hypothesis import given
from hypothesis import strategies as st

from channels.discord import gateway, listening, render
from channels.markdown import parse, split
from channels.messages import Address, Button, Part
from tests.channels.contract import CHAT, USER, ChannelContract, doctor
from tests.harness import until
from tests.simulators.discord import BOT_ID, BOT_ROLE, Discord, now, person
from tests.simulators.model import Answer

SEND, HISTORY = "POST channels/*/messages", "GET channels/*/messages"
TOO_FAST = 429, {"message": "You are being rate limited.", "retry_after": 1.0, "global": False}


@pytest.fixture(autouse=True)
def only_loopback(monkeypatch):
    """The SDK's defaults are Discord's real hosts. A request for one is stopped before any look-up."""
    strays, connect = [], aiohttp.TCPConnector.connect

    async def checked(self, request, *args, **options):
        if request.url.host != "127.0.0.1":
            strays.append(request.url.host)
            raise ConnectionRefusedError
        return await connect(self, request, *args, **options)

    monkeypatch.setattr(aiohttp.TCPConnector, "connect", checked)
    yield
    assert strays == []


@pytest.fixture
async def discord(running):
    return await running(Discord(rate_limits=False))


@pytest.fixture
async def hub(serve, discord):
    return await serve(discord)


async def ask(discord, number, chat=CHAT, **options):
    return await ChannelContract().ask(discord, number, chat, **options)


def acks(discord, chat=CHAT):
    return re.findall(r"ack\d+x", discord.transcript(chat))


class TestDiscord(ChannelContract):
    @pytest.fixture
    async def platform(self, running):
        return await running(Discord())

    def limit_rate(self, platform):
        platform.refusals[SEND] = TOO_FAST


async def test_api_base_holds_for_each_account_even_after_a_lost_session(serve, running, discord):
    other = await running(Discord())
    other.name = "second"
    other.settings = lambda: Discord.settings(other) | {"platform": "discord"}
    for each in (discord, other):
        await serve(each, database={})  # only on SQLite can two services share a process
    await discord.drop_connection()
    discord.expire_sessions()
    await until(lambda: discord.logins == 2)
    await ask(discord, 1)
    await ask(other, 2)
    assert (acks(discord), acks(other), other.logins) == (["ack1x"], ["ack2x"], 1)


async def test_a_cut_session_is_resumed_without_a_new_login(hub, discord):
    await discord.drop_connection()
    await ask(discord, 1)
    assert discord.logins == 1


async def test_the_last_logins_of_the_day_are_left_unused(serve, discord):
    discord.logins_left = 3
    hub = await serve(discord, start=False)
    await hub.start()
    await hub.channel_is("discord", "down")
    assert discord.logins == 0


async def test_r3_a_silent_socket_is_replaced(serve, discord, monkeypatch):
    monkeypatch.setattr(gateway, "SILENCE_SECONDS", 0.3)
    hub = await serve(discord)
    discord.deaf = True
    await discord.say(CHAT, USER, "ref1x")
    await hub.channel_is("discord", "down")
    discord.deaf = False
    await discord.wait_for(CHAT, "ack1x")
    assert acks(discord) == ["ack1x"]


async def test_r1_downtime_is_read_from_history_in_order(serve, discord, model, monkeypatch):
    monkeypatch.setattr(listening, "PAUSE_SECONDS", 0.05)
    await discord.say("80", USER, "ref9x", group=True)  # from before the bot was set up
    await until(lambda: int(discord.messages("80")[0]["id"]) < listening._snowflake(time.time()))
    hub = await serve(discord)
    await hub.stop()
    for number in range(120):
        await discord.say("80", "72", f"chatter {number}", group=True, mention=False)
    root = await discord.say("80", USER, "ref1x", group=True)
    await discord.say("80", USER, "ref2x", group=True, thread=root)
    discord.refusals[HISTORY] = 502, {"message": "Bad Gateway"}
    await hub.start()
    await until(lambda: len(acks(discord, "80")) == 2)
    await hub.idle()
    assert sorted(acks(discord, "80")) == ["ack1x", "ack2x"]
    assert {discord.thread_of(bubble) for bubble in discord.bubbles["80"]} == {None, root}
    assert any("chatter 119" in call.text() for call in model.calls)


async def test_a_private_chat_begun_during_downtime_is_found_when_it_goes_on(hub, discord):
    await hub.stop()
    await discord.say(CHAT, USER, "ref1x")
    await hub.start()
    await hub.connected()
    await ask(discord, 2)
    assert acks(discord) == ["ack1x", "ack2x"]


async def test_g1_a_reply_or_the_bots_role_addresses_it_and_everyone_does_not(hub, discord, model):
    unnamed = {"group": True, "mention": False}
    question = await ask(discord, 1, "80", group=True)
    answer = discord.messages("80")[-1]
    assert answer["message_reference"]["message_id"] == question
    assert "<@" not in model.calls[0].text("user")
    await discord.say("80", USER, "@everyone lunch", mention_everyone=True, **unnamed)
    await ask(discord, 2, "80", type=19, referenced_message=answer | {"content": "the quoted line"}, **unnamed)
    assert "the quoted line" in model.calls[-1].text("user")
    await discord.say("80", USER, f"<@&{BOT_ROLE}> ref3x", mention_roles=[BOT_ROLE], **unnamed)
    await discord.wait_for("80", "ack3x")
    assert len(model.calls) == 3


async def test_k3_bots_webhooks_and_system_notices_start_nothing(hub, discord, model):
    await discord.say("80", "5", "ref7x", group=True, author=person("5") | {"bot": True})
    await discord.say("80", "6", "ref8x", group=True, webhook_id="6")
    await discord.say("80", BOT_ID, "ref9x", group=True)
    await discord.say("80", USER, "ref6x", group=True, type=6)
    await ask(discord, 1)
    await hub.idle()
    assert (len(model.calls), discord.bubbles["80"]) == (1, [])


async def test_an_edit_is_a_correction_and_a_link_preview_is_not(hub, discord, model):
    first = await ask(discord, 1)
    discord.update(first, embeds=[{"title": "a page"}])
    discord.update(first, content="ref2x", edited_timestamp=now())
    await discord.wait_for(CHAT, "ack2x")
    await hub.idle()
    assert len(model.calls) == 2


async def test_a_forwarded_command_is_quoted_and_not_run(hub, discord, model):
    await discord.say(CHAT, USER, "", message_snapshots=[{"message": {"content": "/new ref1x"}}])
    await discord.wait_for(CHAT, "ack1x")
    assert "/new" in model.calls[0].text("user")


@pytest.mark.parametrize("forwarded", [False, True])
async def test_a_reply_quotes_an_alert_made_of_components_even_if_forwarded(hub, discord, model, forwarded):
    layout = [{"type": 17, "components": [{"type": 9, "components": [{"type": 10, "content": "disk is full"}]}]}]
    alert = {"content": "", "components": layout, "flags": 1 << 15}
    fields = {"message_snapshots": [{"message": alert}]} if forwarded else alert
    await discord.say("81", "72", "", group=True, mention=False, **fields)
    await ask(discord, 1, "80", group=True, type=19, referenced_message=discord.messages("81")[0])
    assert "disk is full" in model.calls[0].text("user")


async def test_a_reply_to_a_forwarded_file_hands_it_over(hub, discord, model):
    await discord.say("81", "72", "the bill", group=True, mention=False, file=("bill.txt", b"9"))
    forward = {"message_snapshots": [{"message": discord.messages("81")[0]}]}
    await discord.say("80", "73", "", group=True, mention=False, **forward)
    await ask(discord, 1, "80", group=True, type=19, referenced_message=discord.messages("80")[0])
    assert [file.name for file in hub.home.glob("files/threads/*/uploads/*")] == ["bill.txt"]


async def test_a_slash_command_is_registered_acknowledged_and_answered(hub, discord):
    await until(lambda: discord.commands)
    assert discord.commands["new"]["contexts"] == [0, 1]  # not in other people's private chats
    await discord.slash(CHAT, USER, "new")
    await discord.wait_for(CHAT, "Started a new thread")
    await until(lambda: discord.calls["POST interactions/*/*/callback"] == 1)


async def test_only_an_admitted_press_counts_and_removes_the_buttons(serve, discord):
    hub = await serve(discord, channel={"allowed_users": [USER]})
    await discord.say("80", USER, "hello", group=True, mention=False)
    buttons = Button("red", "ref1x"), Button("green", "ref2x")
    part = Part(key="a" * 32, created_at=time.time(), document=parse("Which?"), buttons=buttons)
    await hub.service.links.chats[0].channel.send(Address(chat="80", group=True), part)
    await discord.press("80", "72", "red")
    await until(lambda: discord.calls["POST interactions/*/*/callback"])
    await discord.press("80", USER, "green")
    await discord.wait_for("80", "ack2x")
    await until(lambda: not any(message["components"] for message in discord.messages("80")))
    assert acks(discord, "80") == ["ack2x"]


async def test_a_send_whose_answer_is_lost_shows_once(hub, discord):
    discord.lose_response.add(SEND)
    await ask(discord, 1)
    await hub.idle()
    assert (acks(discord), discord.calls[SEND]) == (["ack1x"], 2)


async def test_d5_a_refused_private_message_is_not_retried(hub, discord):
    discord.refusals[SEND] = 403, {"code": 50007, "message": "Cannot send messages to this user"}
    await discord.say(CHAT, USER, "ref1x")
    [row] = await until(lambda: hub.rows("SELECT error FROM outbox WHERE state = 'dead'"))
    assert "Cannot send messages" in row["error"]
    assert discord.calls[SEND] == 1


async def test_malformed_frames_a_poll_and_a_huge_file_leave_the_connection_up(hub, discord):
    discord.inject("{", "[]", json.dumps({"op": 0, "t": "MESSAGE_CREATE", "d": {"id": 1}}))
    await discord.say(CHAT, USER, "", poll={"question": {"text": "?"}})
    await discord.wait_for(CHAT, "poll")
    await discord.say(CHAT, USER, "ref1x", attachments=[{"url": discord.base, "filename": "a.iso", "size": 1 << 30}])
    await discord.wait_for(CHAT, "a.iso is over the 100 MB")
    await discord.wait_for(CHAT, "ack1x")
    assert discord.logins == 1


async def test_without_the_content_intent_the_bot_works_and_doctor_says_so(serve, discord):
    discord.app_flags = 0
    hub = await serve(discord)
    await ask(discord, 1, "80", group=True)
    assert "Message Content Intent is off" in await doctor(hub, "discord")
    assert discord.logins == 1


@given(st.lists(st.sampled_from(["if a < b: ", "`", "```", "\n", "😀", "x" * 700]), min_size=1, max_size=30))
def test_f1_each_part_of_long_code_is_one_fence(bits):
    code = "x" + "".join(bits).replace("````", "x") + "x"
    pieces = split(parse(f"~~~python\n{code}\n~~~"), lambda piece: len(render.text(piece)), render.MAX_TEXT)
    texts = [render.text(piece) for piece in pieces]
    assert all(len(text) <= 2000 and text.count("```") == 2 and "````" not in text for text in texts)
    joined = "".join(text.removeprefix("```python").removesuffix("```") for text in texts)
    assert re.sub(r"[\s\u200b]", "", joined) == re.sub(r"\s", "", code)


async def test_where_the_bot_may_not_read_history_it_answers_without_replying(hub, discord, model):
    discord.may_read_history = False
    model.play(Answer(tool=("present_files", {"paths": ["/mnt/user-data/uploads/a.txt"]})), Answer("done"))
    await discord.say("80", USER, "return this", group=True, file=("a.txt", b"text"))
    await discord.wait_for("80", "done")
    assert [bubble.file for bubble in discord.bubbles["80"] if bubble.file] == [("a.txt", b"text")]


ALERT = {
    "author": person("5") | {"bot": True},
    "content": "",
    "embeds": [{"title": "Disk full", "fields": [{"name": "host", "value": "db1"}]}],
}


async def test_a_reply_to_an_alert_brings_what_it_embeds(hub, discord, model):
    await ask(discord, 1, "80", group=True, type=19, referenced_message=ALERT, embeds=[{"title": "a link's preview"}])
    assert re.search("Disk full.*host: db1", model.calls[0].text("user"), re.DOTALL)
    assert "preview" not in model.calls[0].text("user")


@pytest.mark.parametrize("author", ["5", BOT_ID])
async def test_a_thread_sees_the_message_that_it_was_started_from(hub, discord, model, author):
    root = await discord.say("80", "72", "lunch", group=True, mention=False)
    about = ALERT | {"author": person(author) | {"bot": True}}
    await discord.say("80", USER, "", group=True, mention=False, thread=root, type=21, referenced_message=about)
    await ask(discord, 1, "80", group=True, thread=root)
    [call] = model.calls
    assert "Disk full" in call.text()


@pytest.mark.parametrize(
    ("written", "sent"),
    [
        ("<https://e.com/a> [docs](https://e.com)", "https://e.com/a [docs](https://e.com)"),
        ("[see https://e.com](https://e.com/a) <a@e.com>", "see https://e.com (https://e.com/a) a@e.com"),
        ("a\n\n---\n\nb", "a\n\n──────────\n\nb"),
        ("-# not small", "-\u200b# not small"),
    ],
)
def test_f3_markdown_that_discord_lacks_or_adds(written, sent):
    assert render.text(parse(written)) == sent
