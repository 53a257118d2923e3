import asyncio
import time

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from channels.errors import Parked
from channels.wechat import channel, window
from channels.wechat.inbound import UNKNOWN_QUOTE, Reader
from hub.delivery import composing
from tests.channels.contract import CHAT, USER, ChannelContract, doctor
from tests.harness import until
from tests.simulators.model import Answer
from tests.simulators.wechat import BOT, TOKEN, WeChat

CLOSED = {"ret": -2}


@pytest.fixture
async def wechat(running):
    return await running(WeChat())


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(window, "THROTTLE_SECONDS", (0.05, 0.05))


class TestWeChat(ChannelContract):
    groups = buttons = False

    @pytest.fixture
    def platform(self, wechat):
        return wechat

    def limit_rate(self, platform):
        platform.refusals.append({"ret": -2, "errmsg": "prepare failed"})


async def ask(wechat, number, **fields):
    message_id = await wechat.say(CHAT, USER, f"ref{number}x", **fields)
    await wechat.wait_for(CHAT, f"ack{number}x")
    return message_id


def requests(wechat, method):
    return [body for name, body in wechat.requests if name == method]


def parked(hub):
    return hub.rows("SELECT error FROM outbox WHERE state = 'parked'")


def quoting(text, reference):
    return [{"type": 1, "text_item": {"text": text}, "ref_msg": reference}]


async def test_s3_a_refused_push_is_parked_through_a_restart_until_the_person_writes(serve, wechat):
    hub = await serve(wechat, channel={"allowed_users": []})
    await wechat.say(CHAT, USER, "hello")
    await wechat.wait_for(CHAT, "pairing code")
    wechat.refusals += [CLOSED] * 3
    await hub.cli("pair", hub.rows("SELECT code FROM pairings")[0]["code"])
    [letter] = await until(lambda: parked(hub))
    assert "WeChat answered -2" in letter["error"]
    await hub.stop()
    await hub.start()
    await hub.connected()
    assert "You have been let in" not in wechat.transcript(CHAT)
    await ask(wechat, 1)
    assert ["You have been let in" in bubble.text for bubble in wechat.bubbles[CHAT]] == [False, True, False]


async def test_s3_after_a_silent_day_nothing_is_sent_even_if_wechat_would_accept_it(serve, wechat):
    hub = await serve(wechat)
    await wechat.say(CHAT, USER, "ref1x", create_time_ms=int(time.time() - 25 * 3600) * 1000)
    [letter] = await until(lambda: parked(hub))
    assert "24 hours" in letter["error"]
    assert requests(wechat, "sendmessage") == []
    await ask(wechat, 2)
    assert ["ack1x" in bubble.text for bubble in wechat.bubbles[CHAT]] == [True, False]


def paragraphs(count):
    return [f"part{number:02}" + "字" * 1700 for number in range(count)]


async def test_the_eleventh_message_waits_for_the_person(serve, wechat, model):
    parts = paragraphs(12)
    model.play(Answer("\n\n".join(parts[:6]), tool=("ls", {"path": "."})), Answer("\n\n".join(parts[6:])))
    hub = await serve(wechat)
    await wechat.say(CHAT, USER, "write")
    await until(lambda: parked(hub))
    assert len(wechat.bubbles[CHAT]) == 10
    assert f"messages parked: 1, the oldest for wechat {wechat.user_id(USER)}" in (await hub.cli("doctor"))[1]
    await ask(wechat, 1)
    assert [bubble.text for bubble in wechat.bubbles[CHAT][:-1]] == parts


async def test_an_answer_of_too_many_parts_goes_as_a_file(serve, wechat, model):
    model.play(Answer(text := "\n\n".join(paragraphs(9))))
    hub = await serve(wechat)
    await wechat.say(CHAT, USER, "write")
    await wechat.wait_for(CHAT, "here it is as a file")
    await hub.idle()
    assert [bubble.file for bubble in wechat.bubbles[CHAT]] == [None, ("answer.md", text.encode())]


async def test_a_parked_backlog_goes_out_merged(serve, wechat, monkeypatch):
    monkeypatch.setattr(composing, "BACKLOG_SECONDS", 0)
    hub = await serve(wechat)
    for number in range(1, 13):
        await wechat.say(CHAT, USER, "/new", create_time_ms=int(time.time() - 25 * 3600) * 1000)
        await until(lambda count=number: len(hub.rows("SELECT 1 FROM outbox")) == count and parked(hub))
    await ask(wechat, 1)
    await hub.idle()
    assert wechat.bubbles[CHAT][0].text.count("Started a new thread") == 12
    assert wechat.transcript(CHAT).count("Started a new thread") == 12


async def test_a_message_that_arrives_while_a_send_is_being_parked_releases_it(serve, wechat):
    hub = await serve(wechat)
    adapter = hub.service.links.chats[0].channel

    async def refused_slowly(to, part):
        del adapter.send
        await wechat.say(CHAT, USER, "ref2x")
        await until(lambda: len(hub.rows("SELECT 1 FROM outbox")) == 2)
        raise Parked("the window has closed")

    adapter.send = refused_slowly
    await wechat.say(CHAT, USER, "ref1x")
    await wechat.wait_for(CHAT, "ack2x")
    assert "ack1x" in wechat.bubbles[CHAT][0].text


async def test_d5_invalid_arguments_are_not_parked(serve, wechat):
    hub = await serve(wechat)
    wechat.refusals.append({"ret": -2, "errmsg": "invalid arguments"})
    await wechat.say(CHAT, USER, "hello")
    await wechat.wait_for(CHAT, "could not be delivered")
    assert parked(hub) == []


async def test_an_answer_that_is_always_refused_does_not_block_the_chat_for_ever(serve, wechat, monkeypatch):
    monkeypatch.setattr(window, "HOPELESS_SECONDS", -1)
    hub = await serve(wechat)
    wechat.refusals += [CLOSED] * 6
    await wechat.say(CHAT, USER, "ref1x")
    await until(lambda: parked(hub))
    await ask(wechat, 2)
    await wechat.wait_for(CHAT, "could not be delivered")


async def test_a_send_whose_answer_is_lost_shows_once(serve, wechat):
    hub = await serve(wechat)
    wechat.lost_answers = 1
    await ask(wechat, 1)
    await hub.idle()
    assert (len(requests(wechat, "sendmessage")), len(wechat.bubbles[CHAT])) == (2, 1)


async def test_a_restart_polls_from_the_stored_cursor(serve, wechat):
    hub = await serve(wechat)
    await ask(wechat, 1)
    await hub.stop()
    cursor = requests(wechat, "getupdates")[-1]["get_updates_buf"]
    wechat.requests.clear()
    await hub.start()
    [poll] = await until(lambda: requests(wechat, "getupdates"))
    assert poll["get_updates_buf"] == cursor != ""


async def test_r3_a_poll_that_never_returns_shows_as_down_until_one_does(serve, wechat, monkeypatch):
    monkeypatch.setattr(channel, "HOLD_SECONDS", 0.05)
    monkeypatch.setattr(channel, "GRACE_SECONDS", 0.5)
    wechat.hold_seconds = 0.05
    hub = await serve(wechat)
    wechat.deaf = True
    await hub.channel_is("wechat", "down")
    wechat.requests.clear()
    await until(lambda: requests(wechat, "getupdates"))
    assert (await hub.health())["channels"]["wechat"] == "down"
    wechat.deaf = False
    await hub.connected()
    await ask(wechat, 1)


async def test_a_retired_token_stops_the_polling_and_asks_for_a_scan(serve, wechat):
    hub = await serve(wechat)
    wechat.revoked, wechat.hold_seconds = True, 0
    await wechat.drop_connection()
    await hub.channel_is("wechat", "failed")
    assert "scan a new QR code" in hub.service.links.chats[0].reason


async def test_doctor_takes_no_messages(serve, wechat):
    hub = await serve(wechat, start=False)
    assert f"signed in as {BOT}" in await doctor(hub, "wechat")
    assert requests(wechat, "getupdates") == []


async def test_typing_shows_until_the_answer(serve, wechat, model):
    model.play(Answer("done", hold=(ready := asyncio.Event())))
    hub = await serve(wechat)
    await wechat.say(CHAT, USER, "hello")
    await until(lambda: requests(wechat, "sendtyping"))
    ready.set()
    await hub.idle()
    assert [signal["status"] for signal in requests(wechat, "sendtyping")] == [1, 2]


async def test_g1_a_quote_is_found_inline_or_by_its_id(serve, wechat, model):
    model.play(Answer("plum"))
    hub = await serve(wechat)
    own = await wechat.say(CHAT, USER, "cherry")
    await wechat.wait_for(CHAT, "plum")
    await hub.idle()
    others = await wechat.say("72", "72", "ref9x private")
    await wechat.wait_for("72", "ack9x")
    await hub.idle()
    await hub.stop()
    await hub.start()
    quotes = [
        ({"message_item": {"type": 1, "text_item": {"text": "pear"}}}, "pear"),
        ({"svr_id": own}, "cherry"),
        ({"svr_id": int(hub.rows("SELECT message_id FROM outbox ORDER BY id")[0]["message_id"])}, "plum"),
        ({"svr_id": others}, UNKNOWN_QUOTE),
    ]
    for number, (reference, text) in enumerate(quotes):
        await ask(wechat, number, item_list=quoting(f"ref{number}x", reference))
        assert text in model.calls[-1].body["messages"][-1]["content"]


async def test_b3_each_kind_of_media_and_key_arrives(serve, wechat):
    wechat.full_urls = False
    hub = await serve(wechat)
    key = bytes(range(16))
    items = [
        {"type": 2, "image_item": {"media": wechat.media(b"keyed", key) | {"aes_key": ""}, "aeskey": key.hex()}},
        {"type": 2, "image_item": {"media": wechat.media(b"bare", None)}},
        {"type": 3, "voice_item": {"media": wechat.media(b"silk", spelled=False)}},
        {"type": 3, "voice_item": {"media": wechat.media(b"transcribed"), "text": "ref1x"}},
        {"type": 5, "video_item": {"media": wechat.media(bytes(32))}},
    ]
    await ask(wechat, 1, item_list=items)
    assert {file.name: file.read_bytes() for file in hub.home.glob("files/threads/*/uploads/*")} == {
        "image.jpg": b"keyed",
        "image-2.jpg": b"bare",
        "voice.silk": b"silk",
        "video.mp4": bytes(32),
    }


async def test_a_picture_goes_as_one_through_the_configured_cdn(serve, wechat, model):
    wechat.full_urls = False
    model.play(Answer(tool=("present_files", {"paths": ["/mnt/user-data/uploads/a.png"]})), Answer("done"))
    await serve(wechat)
    await wechat.say(CHAT, USER, "", file=("a.png", bytes(48)))
    await wechat.wait_for(CHAT, "done")
    assert [bubble.file for bubble in wechat.bubbles[CHAT] if bubble.file] == [("image_item", bytes(48))]


async def test_b3_an_oversized_or_damaged_file_is_explained(serve, wechat):
    await serve(wechat)
    huge = {"media": wechat.media(b""), "file_name": "huge.zip", "len": str(101 << 20)}
    damaged = {"media": wechat.media(b"text") | {"aes_key": "AAAA"}, "file_name": "damaged.txt"}
    await wechat.say(CHAT, USER, "", item_list=[{"type": 4, "file_item": each} for each in (huge, damaged)])
    await wechat.wait_for(CHAT, "huge.zip is over the 100 MB")
    await wechat.wait_for(CHAT, "could not fetch damaged.txt")


async def test_odd_messages_are_skipped_or_explained(serve, wechat, model):
    await serve(wechat)
    echo = {"from_user_id": BOT, "message_type": 2, "item_list": [{"type": 1, "text_item": {"text": "echo"}}]}
    wechat.deliver_raw(None, {}, {"from_user_id": 1}, echo)
    await wechat.say(CHAT, USER, "", item_list=[{"type": 99}])
    await wechat.wait_for(CHAT, "cannot read that kind of message (type 99)")
    await wechat.redeliver(await ask(wechat, 1, message_id=None))
    await ask(wechat, 2, message_id=None)
    assert [call.text("user").count("ref1x") for call in model.calls] == [1, 1]


KEYS = st.sampled_from(["type", "text", "text_item", "file_item", "media", "len", "ref_msg", "message_item", "svr_id"])
ANY_JSON = st.recursive(st.none() | st.integers() | st.text(max_size=3), lambda inner: st.dictionaries(KEYS, inner))


@given(st.lists(ANY_JSON, max_size=3))
def test_no_item_costs_the_rest_of_its_batch(items):
    batch = [{"from_user_id": USER, "item_list": each} for each in (items, quoting("hi", None))]
    assert Reader().read(batch)[-1].text == "hi"


async def test_f3_markdown_that_wechat_lacks_is_left_out(serve, wechat, model):
    model.play(Answer("##### Plan\n\n*重要* and *now*"))
    await serve(wechat)
    await wechat.say(CHAT, USER, "hello")
    await wechat.wait_for(CHAT, "now")
    assert wechat.transcript(CHAT) == "**Plan**\n\n重要 and *now*"


async def set_up(serve, wechat, typed="", **block):
    hub = await serve(wechat, start=False)
    hub.config["channels"] = {"wechat": {"api_base": wechat.url, **block}}
    hub.save()
    code, out, err = await hub.cli("setup", stdin=f"skip\nwechat\n\n{typed}skip\n")
    assert (code, err) == (0, "")
    return hub, out


async def test_a_qr_login_stores_the_token_and_lets_the_scanner_in(serve, wechat, running):
    regional = await running(WeChat())
    redirect = {"status": "scaned_but_redirect", "redirect_host": regional.url.removeprefix("http://")}
    wechat.scans += [{"status": "expired"}, redirect]
    regional.scans.append({"status": "need_verifycode"})
    hub, out = await set_up(serve, wechat, "4417\n")
    assert out.count("Scan this with WeChat") == 2
    assert "█" in out
    assert regional.logins[-1]["verify_code"] == "4417"
    assert TOKEN in (hub.home / ".env").read_text()
    assert TOKEN not in out
    assert yaml.safe_load((hub.home / "config.yaml").read_text())["channels"]["wechat"] == {
        "enabled": True,
        "bot_token": "$WECHAT_BOT_TOKEN",
        "api_base": regional.url,
        "allowed_users": [regional.user_id("1")],
    }
    await hub.start()
    await regional.say("1", "1", "ref1x")
    await regional.wait_for("1", "ack1x")


async def test_scanning_again_keeps_a_token_that_is_still_bound(serve, wechat):
    wechat.scans.append({"status": "binded_redirect"})
    hub, out = await set_up(serve, wechat, bot_token=TOKEN)
    assert wechat.logins[0]["local_token_list"] == [TOKEN]
    assert f"signed in as {BOT}" in out
    assert TOKEN in (hub.home / ".env").read_text()


async def test_a_login_that_nobody_confirms_saves_nothing(serve, wechat):
    wechat.scans += [{"status": "expired"}, {"status": "verify_code_blocked"}, {"status": "expired"}]
    hub, out = await set_up(serve, wechat)
    assert "none of 3 QR codes was confirmed" in out
    assert not (hub.home / ".env").exists()
