"""The adapter by itself, between the simulator and an inbox that only takes notes."""

import asyncio
import logging
import traceback

import aiohttp
import pytest

from channels import errors
from channels.contract import MenuItem
from channels.markdown import parse, split
from channels.messages import Address, Button, Part, Preview, Quote, Upload
from channels.telegram import Telegram, api, polling
from tests.harness import free_port, until
from tests.simulators.telegram import BOT, TOKEN, buttons, covered

ANA = Address(chat="1")
TEAM = Address(chat="-5", topic="43", group=True, route="77")


class Notes:
    def __init__(self):
        self.batches, self.events, self.strangers = [], [], set()
        self.writable, self.up = asyncio.Event(), asyncio.Event()
        self.writable.set()

    async def accept(self, *messages):
        self.batches.append(messages)
        await self.writable.wait()
        self.events += messages
        return [message.sender.id not in self.strangers for message in messages]

    async def moved(self, old, new):
        self.events.append((old, new))

    def connected(self):
        self.up.set()

    async def take(self, count):
        await until(lambda: len(self.events) >= count)
        taken, self.events = self.events, []
        return taken


@pytest.fixture
async def connect(telegram):
    async with aiohttp.ClientSession() as http:
        yield lambda **more: Telegram(Telegram.settings_model(platform="telegram", **telegram.settings() | more), http)
    assert telegram.violations == []


@pytest.fixture
async def bot(connect):
    await (bot := connect()).identify()
    return bot


@pytest.fixture
async def inbox(bot):
    listening = asyncio.create_task(bot.listen(inbox := Notes()))
    await inbox.up.wait()
    yield inbox
    listening.cancel()
    with pytest.raises(asyncio.CancelledError):
        await listening


def part(text, **more):
    return Part(key="0" * 32, created_at=0, document=parse(text), **more)


def preview(text, handle=""):
    return Preview(key="1" * 32, text=text, document=parse(text), handle=handle)


def refuse(telegram, method, status, description, parameters=None):
    async def intercept(called, _):
        return (status, description, parameters) if called == method.lower() else None

    telegram.intercept = intercept


def styles(sent):
    return [(entity["type"], covered(sent["text"], entity)) for entity in sent["entities"]]


async def test_a_batch_is_acknowledged_only_after_it_is_stored(telegram, inbox):
    inbox.writable.clear()
    await telegram.say("1", "1", "one", language="zh-hans")
    await telegram.say("2", "2", "two", is_bot=True)
    await until(lambda: inbox.batches)
    assert len(telegram.pending) == 2

    inbox.writable.set()
    await until(lambda: not telegram.pending)
    [(one, two)] = inbox.batches
    assert (one.text, one.sender.name, one.sender.locale, one.sender.is_bot) == ("one", "Person1", "zh-hans", False)
    assert two.sender.is_bot


async def test_odd_updates_are_skipped_without_blocking_the_rest(telegram, inbox, caplog):
    telegram.push({"message": {"chat": 7}}, valid=False)
    telegram.push({"message": "?"}, valid=False)
    telegram.push({"kind_of_the_future": {}}, valid=False)
    await telegram.say("5", "1", "", group=True, mention=False, new_chat_members=[BOT])
    await telegram.say("1", "1", "", pinned_message=telegram.message(await telegram.say("1", "4242", "our own")))
    await telegram.say("1", "1", "hello")

    assert [message.text for message in await inbox.take(1)] == ["hello"]
    await until(lambda: not telegram.pending)
    assert caplog.text.count("cannot be read") == 2


async def test_a_poll_that_never_returns_ends_the_connection(telegram, bot, monkeypatch):
    assert polling.POLL_SECONDS + polling.GRACE_SECONDS < 60
    monkeypatch.setattr(polling, "GRACE_SECONDS", 0.05)
    telegram.deaf = True
    with pytest.raises(errors.UnknownOutcome):
        await bot.listen(Notes())


async def test_a_webhook_is_removed_with_its_backlog_kept_and_a_second_poller_is_named(telegram, bot):
    telegram.webhook = "https://example.com/hook"
    await telegram.say("1", "1", "waiting")
    first = asyncio.create_task(bot.listen(inbox := Notes()))
    assert (await inbox.take(1))[0].text == "waiting"
    await until(lambda: not telegram.pending)

    second = asyncio.create_task(bot.listen(Notes()))
    with pytest.raises(errors.RetryLater, match="another program is polling"):
        await first
    second.cancel()


@pytest.mark.parametrize(
    ("said", "text", "addressed"),
    [
        ("😀😀 @Rig_Bot what is 😀?", "😀😀 what is 😀?", True),
        ("@rig_bot", "", True),
        ("@rig_bot2 hello", "@rig_bot2 hello", False),
        ("/model@rig_bot big", "/model big", True),
        ("/new@other_bot @rig_bot", "/new@other_bot", False),
        ("/start CODE", "/start CODE", False),
        ("lunch?", "lunch?", False),
    ],
)
async def test_who_a_group_line_is_for(telegram, inbox, said, text, addressed):
    await telegram.say("5", "1", said, group=True, mention=False)
    [message] = await inbox.take(1)
    assert (message.chat, message.group, message.text, message.addressed) == ("-5", True, text, addressed)


async def test_replies_and_topics(telegram, inbox):
    ours = {"message_id": 43, "date": 1, "chat": {"id": -5, "type": "supergroup"}, "from": BOT}
    opening = ours | {"forum_topic_created": {"name": "Plans", "icon_color": 1}}
    line = {"group": True, "mention": False, "message_thread_id": 43}
    await telegram.say("5", "1", "why?", reply_to_message=ours | {"text": "No."}, **line)
    await telegram.say("5", "1", "hello all", reply_to_message=opening, is_topic_message=True, **line)

    reply, in_topic = await inbox.take(2)
    assert (reply.addressed, reply.topic, reply.quote) == (True, "", Quote("No.", "Bot"))
    assert (in_topic.addressed, in_topic.topic, in_topic.quote) == (False, "43", None)


async def test_a_question_about_a_picture_brings_the_picture(telegram, inbox):
    picture = await telegram.say("5", "2", "", photo=b"cat", group=True, mention=False)
    await telegram.say("5", "1", "what is this?", group=True, reply_to_message=telegram.message(picture))
    posted, question = await inbox.take(2)
    assert question.attachments == posted.attachments != ()


async def test_a_forwarded_command_is_only_a_quote(telegram, inbox):
    origin = {"type": "hidden_user", "date": 1, "sender_user_name": "Bo"}
    await telegram.say("1", "1", "/approve", forward_origin=origin)
    [message] = await inbox.take(1)
    assert (message.text, message.quote) == ("", Quote("/approve", "Bo"))


async def test_an_anonymous_admin_is_nobody(telegram, inbox):
    await telegram.say("5", "1087968824", "hi", group=True, sender_chat={"id": -5, "type": "supergroup", "title": "T"})
    [message] = await inbox.take(1)
    assert (message.sender.id, message.sender.anonymous) == ("-5", True)


async def test_each_edit_has_an_id_of_its_own_that_survives_redelivery(telegram, inbox):
    said = await telegram.say("1", "1", "teh")
    await telegram.edit_message(said, "the")
    await telegram.redeliver(await telegram.edit_message(said, "then"))
    original, first, second, again = await inbox.take(4)
    assert len({original.id, first.id, second.id}) == 3
    assert (again.id, second.edit_of, second.text) == (second.id, original.id, "then")


async def test_one_mention_addresses_a_whole_album_or_paste(telegram, inbox):
    await telegram.say("5", "1", "", photo=b"a", group=True, mention=False, media_group_id="9")
    await telegram.say("5", "1", "compare", photo=b"b", group=True, media_group_id="9")
    await telegram.say("5", "1", "x" * 4000, group=True, date=100)
    await telegram.say("5", "1", "the rest", group=True, mention=False, date=100)
    await telegram.say("5", "2", "someone else", group=True, mention=False, date=100)
    await telegram.say("5", "1", "much later", group=True, mention=False, date=200)
    flags = [(message.addressed, message.more_coming) for message in await inbox.take(6)]
    assert flags == [(True, True)] * 3 + [(True, False)] + [(False, False)] * 2


PLACE = {"latitude": 52.5, "longitude": 13.4}
LINK = {"type": "url", "text": "docs", "url": "https://example.com"}
CELLS = [[{"text": text, "align": "left", "valign": "top"} for text in ("pens", "2")]]
RICH = [
    {"type": "paragraph", "text": [{"type": "mention", "text": "@rig_bot", "username": "rig_bot"}, " see ", LINK]},
    {"type": "list", "items": [{"label": "1.", "blocks": [{"type": "paragraph", "text": "first"}]}]},
    {"type": "table", "cells": CELLS},
]


@pytest.mark.parametrize(
    ("fields", "text", "unsupported"),
    [
        ({"location": PLACE}, "📍 52.5, 13.4", ""),
        ({"contact": {"first_name": "Bo", "phone_number": "+1555"}}, "👤 Bo, +1555", ""),
        ({"dice": {"emoji": "🎲", "value": 3}}, "", "dice"),
        ({"hologram": {}}, "", "hologram"),
        ({"rich_message": {"blocks": RICH}}, "see docs (https://example.com)\n1. first\npens | 2", ""),
        ({"rich_message": {"blocks": [{"type": "new_kind", "text": "still read"}]}}, "still read", ""),
        (
            {"text": "😀 here!", "entities": [{"type": "text_link", "offset": 3, "length": 4, "url": "https://a.b"}]},
            "😀 here (https://a.b)!",
            "",
        ),
    ],
)
async def test_other_content_becomes_text_or_is_named(telegram, inbox, fields, text, unsupported):
    envelope = {"message_id": 1, "date": 1, "chat": {"id": 1, "type": "private"}, "from": {"id": 1, "is_bot": False}}
    telegram.push({"message": envelope | fields}, valid=False)
    [message] = await inbox.take(1)
    assert (message.text, message.unsupported) == (text, unsupported)


async def test_media_is_fetched_by_an_id_that_holds_no_token(telegram, bot, inbox):
    await telegram.say("1", "1", "", photo=b"the largest size")
    await telegram.say("1", "1", "", voice=telegram.file(b"OggS") | {"duration": 10})
    await telegram.say("1", "1", "summarise", file=("big.pdf", bytes(21 << 20)))
    photo, voice, big = [message.attachments[0] for message in await inbox.take(3)]

    assert b"".join([chunk async for chunk in bot.download(photo)]) == b"the largest size"
    assert (voice.name, voice.mime, voice.size) == ("voice.ogg", "audio/ogg", 4)
    assert TOKEN not in repr([photo, voice, big])
    with pytest.raises(errors.TooLarge):
        await anext(bot.download(big))


async def test_a_group_moves_between_its_old_and_its_new_messages(telegram, inbox):
    old = {"id": -5, "type": "group"}
    before = await telegram.say("5", "1", "before", group=True)
    telegram.message(before).update(chat=old, message_id=2)
    telegram.message(await telegram.say("5", "1", "", group=True, mention=False, migrate_to_chat_id=-6))["chat"] = old
    await telegram.say("6", "1", "after", group=True, message_id=2)
    before, move, after = await inbox.take(3)
    assert (before.chat, move, after.chat) == ("-5", ("-5", "-6"), "-6")
    assert before.id != after.id


async def test_only_an_admitted_press_removes_the_buttons(telegram, bot, inbox):
    inbox.strangers.add("2")
    sent = int(await bot.send(TEAM, part("Run it?", buttons=(Button("Yes", "/approve 7"),))))
    await telegram.press("5", "2", "Yes")
    await until(lambda: telegram.calls("answerCallbackQuery"))
    await telegram.press("5", "1", "Yes")
    await until(lambda: not buttons(telegram.messages[sent]))

    stranger, member = await inbox.take(2)
    assert (member.text, member.sender.id, member.topic, member.addressed) == ("/approve 7", "1", "43", True)
    assert stranger.id != member.id
    assert len(telegram.calls("editMessageReplyMarkup")) == 1


async def test_a_private_answer_grows_in_one_draft_that_can_be_stopped(telegram, bot, inbox):
    await bot.preview(ANA, preview("One"))
    await bot.preview(ANA, preview("One two"))
    await telegram.stop_draft("1")
    assert telegram.drafts["1"] == ["One", "One two"]
    assert len({draft["draft_id"] for draft in telegram.calls("sendMessageDraft")}) == 1
    [stop] = await inbox.take(1)
    assert (stop.text, stop.chat, stop.sender.id) == ("/stop", "1", "1")


async def test_a_group_answer_is_one_reply_that_is_edited(telegram, bot):
    handle = await bot.preview(TEAM, preview("One"))
    await bot.preview(TEAM, preview("One two", handle))
    telegram.lose_response.add("editMessageText")
    with pytest.raises(errors.RetryLater):
        await bot.send(TEAM, part("One two three", replaces=handle))
    assert await bot.send(TEAM, part("One two three", replaces=handle)) == handle

    assert telegram.transcript("5") == "One two three"
    [sent] = telegram.calls("sendMessage")
    assert (sent["message_thread_id"], sent["reply_parameters"]["message_id"]) == (43, 77)


async def test_entities_cover_the_right_text(telegram, bot):
    await bot.send(ANA, part("😀 **b** *i* ~~s~~ `c` [l](https://a.bc)\n\n> - q\n>\n> ```py\n> x\n> ```"))
    assert styles(telegram.calls("sendMessage")[0]) == [
        *[("bold", "b"), ("italic", "i"), ("strikethrough", "s"), ("code", "c"), ("text_link", "l")],
        *[("blockquote", "• q\n\nx"), ("pre", "x")],
    ]


async def test_nobody_is_pinged(telegram, bot):
    text = "@ana 问@bo_b @**cy_c** [@dee](https://a.bc) [Ed](tg://user?id=1) ed@example.com https://a.bc/@page"
    await bot.send(ANA, part(text))
    await bot.send(ANA, part(text, plain=True))
    formatted, plain = telegram.calls("sendMessage")
    assert "".join(text for kind, text in styles(formatted) if kind == "code") == "@ana@bo_b@cy_c@dee"
    assert "text_link" not in dict(styles(formatted))
    assert plain["text"].count("@") == 2
    assert plain["text"].endswith("ed@example.com https://a.bc/@page")


@pytest.mark.parametrize("plain", [False, True])
@pytest.mark.parametrize("unit", ["**x** ", f"[x](https://example.com/{'a' * 900}) ", "@xx "], ids=len)
async def test_parts_stay_within_the_limits_on_entities_and_raw_size(telegram, bot, unit, plain):
    for piece in split(parse(unit * 250), bot.measure, bot.capabilities.max_text):
        await bot.send(ANA, Part(key="", created_at=0, document=piece, plain=plain))
    assert sum(len(sent.get("entities", ())) for sent in telegram.calls("sendMessage")) == (0 if plain else 250)
    assert sum("x" in word for word in telegram.transcript("1").split() if "example" not in word) == 250


async def test_rich_messages_fall_back_only_on_a_definite_refusal(telegram, connect):
    bot, answer = connect(rich_messages=True), part("# Cost\n$5 <tg-button> ![a](https://a.bc/p.png)")
    await bot.send(ANA, answer)
    refuse(telegram, "sendRichMessage", 502, "Bad Gateway")
    with pytest.raises(errors.RetryLater):
        await bot.send(ANA, answer)
    refuse(telegram, "sendRichMessage", 404, "Not Found")
    await bot.send(ANA, answer)
    assert [bubble.text for bubble in telegram.bubbles["1"]] == [
        "# Cost\n\n\\$5 \\<tg-button> [a](https://a.bc/p.png)",
        "Cost\n\n$5 <tg-button> a",
    ]


async def test_a_picture_goes_as_a_photo_or_else_as_a_document(telegram, bot, tmp_path):
    (path := tmp_path / "stored").write_bytes(b"pixels")
    upload = Upload(key="", created_at=0, name='图 "1"\r\n.png', path=path, size=6)
    await bot.send_file(TEAM, upload)
    refuse(telegram, "sendPhoto", 400, "Bad Request: PHOTO_INVALID_DIMENSIONS")
    await bot.send_file(TEAM, upload)
    assert [method for _, method, _ in telegram.requests[1:]] == ["sendphoto", "sendphoto", "senddocument"]
    assert [bubble.file for bubble in telegram.bubbles["5"]] == [("图 _1___.png", b"pixels")] * 2


@pytest.mark.parametrize(
    ("refusal", "kind", "details"),
    [
        ((429, "Too Many Requests", {"retry_after": 30}), errors.RetryLater, {"seconds": 30}),
        ((500, "Internal Server Error"), errors.RetryLater, {"seconds": 0}),
        ((504, "Gateway Timeout"), errors.UnknownOutcome, {}),
        ((401, "Unauthorized"), errors.BadCredentials, {}),
        ((403, "Forbidden: bot was blocked by the user"), errors.Unreachable, {}),
        ((400, "Bad Request: chat not found"), errors.Unreachable, {}),
        ((400, "Bad Request: file must be non-empty"), errors.Rejected, {}),
        ((400, "Bad Request: can't parse entities"), errors.BadMarkup, {}),
        ((400, "Bad Request: message to edit not found"), errors.PreviewGone, {}),
        ((400, "Bad Request: group chat was upgraded", {"migrate_to_chat_id": -6}), errors.ChatMoved, {"chat": "-6"}),
        ((413, "Request Entity Too Large"), errors.TooLarge, {}),
    ],
)
async def test_refusals_are_classified(telegram, bot, refusal, kind, details):
    refuse(telegram, "sendMessage", *refusal)
    with pytest.raises(errors.ChannelError) as raised:
        await bot.send(ANA, part("hi"))
    assert (type(raised.value), vars(raised.value)) == (kind, details)


async def test_network_failures_say_whether_the_request_left_and_never_show_the_token(
    telegram, connect, caplog, monkeypatch
):
    caplog.set_level(logging.DEBUG)
    with pytest.raises(errors.RetryLater) as unreachable:
        await connect(api_base=f"http://127.0.0.1:{free_port()}").send(ANA, part("hi"))
    telegram.lose_response.add("sendMessage")
    with pytest.raises(errors.UnknownOutcome) as cut:
        await connect().send(ANA, part("hi"))
    monkeypatch.setattr(api, "CALL_SECONDS", 0.05)
    telegram.intercept = lambda *_: asyncio.Event().wait()
    with pytest.raises(errors.UnknownOutcome) as late:
        await connect().send(ANA, part("hi"))

    traces = [line for raised in (unreachable, cut, late) for line in traceback.format_exception(raised.value)]
    assert TOKEN.partition(":")[2] not in caplog.text + "".join(traces)


@pytest.mark.parametrize("token", ["1:wrong", "not a/token?"])
async def test_a_wrong_token_names_the_setting(connect, token):
    with pytest.raises(errors.BadCredentials, match="bot_token"):
        await connect(bot_token=token).identify()


async def test_the_menu_leaves_out_names_that_telegram_refuses(telegram, bot):
    await bot.publish_menu({"en": [MenuItem("new", "Start"), MenuItem("a-b", "x")], "zh_CN": [MenuItem("new", "新")]})
    assert telegram.calls("setMyCommands") == [
        {"commands": [{"command": "new", "description": "Start"}]},
        {"commands": [{"command": "new", "description": "新"}], "language_code": "zh"},
    ]


async def test_the_doctor_sees_privacy_mode_and_a_webhook_and_changes_nothing(telegram, bot):
    assert await bot.diagnose() == []
    telegram.privacy_mode, telegram.webhook = True, "https://example.com/hook"
    await bot.identify()
    privacy, webhook = await bot.diagnose()
    assert "/setprivacy" in privacy.fix
    assert "webhook" in webhook.problem
    assert telegram.webhook
