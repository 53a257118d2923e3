import asyncio
import json
from dataclasses import replace

import aiohttp
import pytest
from hypothesis import given
from hypothesis import strategies as st

from channels.contract import Rate
from channels.wecom import channel, connection, media
from channels.wecom.inbound import Receiver
from tests.channels.contract import CHAT, USER, ChannelContract
from tests.harness import until
from tests.simulators.model import Answer
from tests.simulators.wecom import BOT_ID, SECRET, WeCom


@pytest.fixture
async def wecom(running):
    return await running(WeCom())


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(connection, "QUOTA_SECONDS", 0.2)


class TestWeCom(ChannelContract):
    replays = False
    secrets = ("bot_secret",)

    @pytest.fixture
    def platform(self, wecom):
        return wecom

    async def press(self, platform, label):
        card = platform.cards[-1]
        [key] = [button["key"] for button in card["button_list"] if button["text"] == label]
        await platform.event(USER, {"eventtype": "template_card_event", "event_key": key, "task_id": card["task_id"]})

    def limit_rate(self, platform):
        platform.refusals["aibot_respond_msg"].append(846607)


async def ask(wecom, number, chat=CHAT, **options):
    await wecom.say(chat, USER, f"ref{number}x", **options)
    await wecom.wait_for(chat, f"ack{number}x")


def uploads(hub):
    return {file.name: file.read_bytes() for file in hub.home.glob("files/threads/*/uploads/*")}


def sent(wecom, command):
    return [frame.get("body") for frame in wecom.frames if frame["cmd"] == command]


async def test_a_message_that_comes_right_after_subscribing_is_kept(serve, wecom):
    wecom.replay_offline = True
    await wecom.say(CHAT, USER, "ref1x")
    await serve(wecom)
    await wecom.wait_for(CHAT, "ack1x")
    assert wecom.subscribes == 1


async def test_another_program_is_left_the_socket(serve, wecom):
    hub = await serve(wecom)
    async with aiohttp.ClientSession() as http:
        rival = await connection.Connection.open(http, wecom.url, BOT_ID, SECRET)
        await hub.channel_is("wecom", "down")
        _, status, _ = await hub.cli("chat", "--print", "/status")
        await rival.close()
    assert "another program has connected as this bot" in " ".join(status.split())
    assert (wecom.subscribes, wecom.takeovers) == (2, 1)


async def test_doctor_leaves_the_running_service_its_socket(serve, wecom):
    hub = await serve(wecom)
    await hub.cli("doctor")
    assert wecom.subscribes == 1


async def test_setup_leaves_the_running_service_its_socket(serve, wecom):
    hub = await serve(wecom)
    code, out, _ = await hub.cli("setup", stdin=f"skip\nwecom\n\n{BOT_ID}\n{SECRET}\nskip\n")
    assert (code, wecom.subscribes) == (0, 1)
    assert "saved without a check" in out
    assert SECRET in (hub.home / ".env").read_text()


async def test_an_evicted_bot_returns_after_its_pause(serve, wecom, monkeypatch):
    monkeypatch.setattr(connection, "EVICTED_SECONDS", 0.3)
    hub = await serve(wecom)
    async with aiohttp.ClientSession() as http:
        await (await connection.Connection.open(http, wecom.url, BOT_ID, SECRET)).close()
    await until(lambda: wecom.subscribes == 3)
    await hub.connected()
    await ask(wecom, 1)


async def test_r3_a_deaf_socket_is_replaced_and_a_quiet_one_kept(serve, wecom, monkeypatch):
    monkeypatch.setattr(channel, "PING_SECONDS", 0.05)
    monkeypatch.setattr(connection, "ANSWER_SECONDS", 1)
    hub = await serve(wecom)
    await until(lambda: len(sent(wecom, "ping")) >= 3)
    assert wecom.subscribes == 1
    wecom.deaf = True
    await hub.channel_is("wecom", "down")
    wecom.deaf = False
    await hub.connected()
    await ask(wecom, 1)


async def test_a_socket_that_is_no_longer_subscribed_is_replaced(serve, wecom):
    await serve(wecom)
    wecom.refusals["aibot_respond_msg"].append(846609)
    await ask(wecom, 1)
    assert wecom.subscribes == 2


async def test_a_reply_whose_receipt_is_lost_shows_once(serve, wecom):
    hub = await serve(wecom)
    wecom.unanswered.append("aibot_respond_msg")
    await ask(wecom, 1)
    await hub.idle()
    assert len(sent(wecom, "aibot_respond_msg")) > 1
    assert len(wecom.bubbles[CHAT]) == 1


@pytest.mark.parametrize(("group", "code"), [(False, 846604), (True, 846605)])
async def test_an_answer_that_can_no_longer_be_a_reply_is_pushed(serve, wecom, group, code):
    await serve(wecom)
    wecom.refusals["aibot_respond_msg"] += [code] * 5
    await ask(wecom, 1, group=group)
    assert [push["chat_type"] for push in sent(wecom, "aibot_send_msg")] == [2 if group else 1]


async def test_a_group_that_takes_no_push_gets_a_reply_to_its_newest_message(serve, wecom):
    hub = await serve(wecom, channel={"allowed_users": []})
    await wecom.say("80", USER, "hello", group=True)
    await wecom.wait_for("80", "pairing code")
    wecom.refusals["aibot_send_msg"].append(600039)
    await hub.cli("pair", hub.rows("SELECT code FROM pairings")[0]["code"])
    await wecom.wait_for("80", "You have been let in")
    assert wecom.refusals["aibot_send_msg"] == []


async def test_an_answer_grows_in_one_bubble(serve, wecom, model):
    model.talk = 1.6
    hub = await serve(wecom)
    await ask(wecom, 1)
    await hub.idle()
    [stream] = wecom.streams.values()
    assert stream.finished
    assert len(stream.bubble.edits) > 1


async def test_updates_to_a_bubble_leave_the_chats_rate_to_messages(serve, wecom, model, monkeypatch):
    scarce = replace(channel.WeCom.capabilities, chat_rate=Rate(2, 3600), preview_seconds=0.05)
    monkeypatch.setattr(channel.WeCom, "capabilities", scarce)
    model.talk = 1
    await serve(wecom, channel={"rate_limit": True})
    await ask(wecom, 1)
    assert len(wecom.bubbles[CHAT][0].edits) > 2


async def test_a_long_answer_goes_on_in_a_new_stream(serve, wecom, model, monkeypatch):
    monkeypatch.setattr(channel, "STREAM_SECONDS", 0.5)
    monkeypatch.setattr(channel, "PING_SECONDS", 0.05)
    model.talk = 1.6
    model.play(Answer(text := " ".join(["word"] * 60), hold=(rest := asyncio.Event())))
    hub = await serve(wecom)
    await wecom.say(CHAT, USER, "write")
    await wecom.wait_for(CHAT, "…")
    rest.set()
    await hub.idle()
    await until(lambda: all(stream.finished for stream in wecom.streams.values()))
    *earlier, answer = wecom.bubbles[CHAT]
    assert {bubble.text for bubble in earlier} == {"…"}
    assert answer.text == text


async def test_an_answer_that_outlives_its_stream_leaves_no_half_behind(serve, wecom, model, monkeypatch):
    monkeypatch.setattr(channel, "STREAM_SECONDS", 0.2)
    monkeypatch.setattr(channel, "PING_SECONDS", 0.05)
    model.play(Answer("half of it", hold=(rest := asyncio.Event())))
    hub = await serve(wecom)
    await wecom.say(CHAT, USER, "write")
    await wecom.wait_for(CHAT, "…")
    rest.set()
    await hub.idle()
    assert [bubble.text for bubble in wecom.bubbles[CHAT]] == ["…", "half of it"]
    assert all(stream.finished for stream in wecom.streams.values())


@pytest.mark.parametrize("nested", [True, False])
async def test_an_admin_lets_a_stranger_in_with_a_button(serve, wecom, nested):
    hub = await serve(wecom, channel={"allowed_users": []})
    await wecom.say(CHAT, USER, "hello")
    await wecom.wait_for(CHAT, "pairing code")
    await hub.cli("pair", hub.rows("SELECT code FROM pairings")[0]["code"], "admin")
    await wecom.say("72", "72", "hello")
    [card] = await until(lambda: wecom.cards)
    press = {"event_key": card["button_list"][0]["key"], "task_id": card["task_id"]}
    await wecom.event(
        USER, {"eventtype": "template_card_event"} | ({"template_card_event": press} if nested else press)
    )
    await wecom.wait_for(CHAT, "is now a member")
    await wecom.wait_for("72", "You have been let in")
    assert "button_list" not in (await until(lambda: wecom.replaced))[card["task_id"]]


async def test_only_an_admitted_press_removes_the_buttons_and_it_counts_even_if_they_stay(serve, wecom):
    await serve(wecom, channel={"allowed_users": [USER]})
    await ask(wecom, 1)
    await wecom.say("72", "72", "hello")
    press = {"eventtype": "template_card_event"}
    await wecom.event("72", press | {"event_key": "ref2x", "task_id": "a stranger's"})
    wecom.refusals["aibot_respond_update_msg"].append(846604)
    for number, card in ((3, "too late"), (4, "in time")):
        await wecom.event(USER, press | {"event_key": f"ref{number}x", "task_id": card})
        await wecom.wait_for(CHAT, f"ack{number}x")
    assert [*await until(lambda: wecom.replaced)] == ["in time"]


@pytest.mark.parametrize(
    ("name", "text"), [("", "@Hubbub /new"), ("", "/new @Hubbub"), ("Team Bot", "@Team Bot\u2005/new")]
)
async def test_a_command_is_found_beside_the_mention(serve, wecom, model, name, text):
    await serve(wecom, channel={"bot_name": name})
    items = [{"msgtype": "text", "text": {"content": text}}]
    await wecom.say("80", USER, "", group=True, msgtype="mixed", mixed={"msg_item": items})
    await wecom.wait_for("80", "Started a new thread")
    assert not model.calls


async def test_g1_a_voice_note_that_quotes_text_and_a_picture(serve, wecom, model):
    hub = await serve(wecom)
    picture = {"msgtype": "image", "image": wecom.link_to(data := bytes(range(64)))}
    quote = {"msgtype": "mixed", "mixed": {"msg_item": [{"msgtype": "text", "text": {"content": "plum"}}, picture]}}
    await ask(wecom, 1, msgtype="voice", voice={"content": "ref1x"}, quote=quote)
    assert "plum" in model.calls[0].text("user")
    assert uploads(hub) == {"image.jpg": data}


async def test_a_slow_file_keeps_its_place_and_holds_up_no_other_chat(serve, wecom, model):
    hub = await serve(wecom)
    wecom.files_served.clear()
    await wecom.say(CHAT, USER, "", file=("a 100%.txt", b"text"))
    await wecom.say(CHAT, USER, "ref1x")
    await wecom.say("72", "72", "ref2x")
    await wecom.wait_for("72", "ack2x")
    assert len(hub.rows("SELECT 1 FROM inbox")) == 3
    wecom.files_served.set()
    await wecom.wait_for(CHAT, "ack1x")
    heard = model.calls[-1].text("user")
    assert heard.index(".txt") < heard.index("ref1x")
    [(name, data)] = uploads(hub).items()
    assert (name[:5], data) == ("a 100", b"text")


@pytest.mark.parametrize("fault", ["expired", "cut short", "bad key"])
async def test_a_file_that_cannot_be_fetched_is_explained(serve, wecom, fault):
    hub = await serve(wecom)
    link = wecom.link_to(bytes(100), "a.bin")
    token, (name, data) = wecom.files.popitem()
    if fault != "expired":
        wecom.files[token] = name, data[:-5] if fault == "cut short" else data
    await wecom.say(CHAT, USER, "", msgtype="video", video=link | ({"aeskey": "x"} if fault == "bad key" else {}))
    await wecom.wait_for(CHAT, "could not fetch")
    assert uploads(hub) == {}


async def test_a_picture_goes_as_one_and_an_oversized_file_is_explained(serve, wecom, model):
    paths = ["/mnt/user-data/uploads/chart.png", "/mnt/user-data/uploads/big.zip"]
    model.play(Answer("seen"), Answer(tool=("present_files", {"paths": paths})), Answer("done"))
    await serve(wecom)
    await wecom.say(CHAT, USER, "", file=("chart.png", b"pixels"))
    await wecom.wait_for(CHAT, "seen")
    await wecom.say(CHAT, USER, "", file=("big.zip", bytes(media.MAX_FILE + 1)))
    await wecom.wait_for(CHAT, "could not send the file big.zip")
    assert [plan["type"] for plan in sent(wecom, "aibot_upload_media_init")] == ["image"]


async def test_odd_frames_are_skipped_or_explained(serve, wecom):
    await serve(wecom)
    for frame in ("{", "[]", "[" * 100_000, '{"cmd": "aibot_msg_callback"}', '{"headers": {"req_id": []}}'):
        await wecom.send_raw(frame)
    await wecom.event(USER, {"eventtype": "enter_chat"})
    await wecom.say(CHAT, USER, "", msgtype="location")
    await wecom.wait_for(CHAT, "cannot read that kind of message (location)")
    await ask(wecom, 1)
    assert wecom.subscribes == 1


ANY_JSON = st.recursive(st.none() | st.integers() | st.text(max_size=5), lambda inner: st.lists(inner, max_size=2))


@given(st.dictionaries(st.sampled_from(["msgtype", "from", "text", "quote", "event", "create_time"]), ANY_JSON))
async def test_no_callback_breaks_the_reader(damage):
    class Inbox(list):
        async def accept(self, message):
            self.append(message)

    body = {"msgid": "1", "from": {"userid": USER}, "msgtype": "text", "text": {"content": "hi"}}
    receiver, inbox = Receiver(""), Inbox()
    for each in (body | damage, body):
        receiver.hear(inbox, None, json.loads(json.dumps({"headers": {"req_id": "r"}, "body": each})))
    await asyncio.gather(*receiver.storing)
    assert inbox[-1].text == "hi"


async def test_setup_checks_the_secret_and_lets_go_of_the_socket(serve, wecom):
    hub = await serve(wecom, start=False)
    hub.config["channels"] = {"wecom": {"api_base": wecom.url}}
    hub.save()
    code, out, err = await hub.cli("setup", stdin=f"skip\nwecom\n\n{BOT_ID}\n{SECRET}\nskip\n")
    assert (code, err) == (0, "")
    assert f"signed in as {BOT_ID}" in out
    assert SECRET in (hub.home / ".env").read_text()


async def test_an_unreadable_quote_or_file_does_not_cost_the_message(serve, wecom, model):
    await serve(wecom)
    await ask(wecom, 1, quote={"msgtype": "file", "file": {}})
    assert "could not be read" in model.calls[0].text("user")
    await wecom.say(CHAT, USER, "", msgtype="image", image={"url": wecom.url})
    await wecom.wait_for(CHAT, "cannot read that kind of message (image)")


async def test_a_stream_whose_receipt_was_lost_is_finished_too(serve, wecom, model, monkeypatch):
    monkeypatch.setattr(channel, "STREAM_SECONDS", 0.2)
    monkeypatch.setattr(channel, "PING_SECONDS", 0.05)
    model.play(Answer("half of it", hold=asyncio.Event()))
    await serve(wecom)
    wecom.unanswered.append("aibot_respond_msg")
    await wecom.say(CHAT, USER, "write")
    await until(lambda: [stream.finished for stream in wecom.streams.values()] == [True])
