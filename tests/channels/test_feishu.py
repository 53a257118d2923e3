import asyncio
import json
import re
import subprocess
import sys
from dataclasses import replace
from io import BytesIO
from types import SimpleNamespace

import aiohttp
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from channels.errors import Rejected, Unreachable
from channels.feishu import Feishu, connection, render
from channels.markdown import parse
from channels.messages import Address, Button, Part, Preview, Upload
from tests.channels.contract import CHAT, USER, ChannelContract
from tests.harness import until
from tests.simulators import feishu as simulator
from tests.simulators.model import Answer

GROUP = "80"
PRIVATE = Address(chat=f"oc_{CHAT}")


@pytest.fixture
async def platform(running):
    return await running(simulator.Feishu())


@pytest.fixture
async def channel(platform):
    """The adapter alone."""
    platform.meet(CHAT, USER)
    async with aiohttp.ClientSession() as http:
        yield Feishu(Feishu.settings_model(platform="feishu", **platform.settings()), http)


def part(text, **options):
    return Part(key="k" * 32, created_at=0, document=parse(text), **options)


def preview(text, handle=""):
    return Preview(key="p" * 32, text=text, document=parse(text), handle=handle)


def newest(platform):
    return next(reversed(platform.messages.values()))


def picture():
    Image.new("RGB", (8, 8)).save(out := BytesIO(), "PNG")
    return out.getvalue()


class TestFeishu(ChannelContract):
    bursts = False
    secrets = ("app_secret",)

    async def send_file(self, platform, name, data):
        await platform.send_file(CHAT, USER, name, data)

    async def press(self, platform, label):
        await platform.click(CHAT, USER, label)

    def limit_rate(self, platform):
        platform.fail_next()


async def test_d1_three_deliveries_across_a_restart_are_one_message(serve, platform, model):
    model.play(Answer("hello", hold=(hold := asyncio.Event())), Answer("first"), Answer("second"))
    hub = await serve(platform)
    event = await platform.say(CHAT, USER, "hi")
    await until(lambda: event in platform.acked and model.calls)  # acknowledged while the model still writes
    await platform.redeliver(event)
    hold.set()
    await hub.idle()
    await hub.stop()
    await hub.start()
    await hub.connected()
    await platform.redeliver(event, new_event_id=True)
    for answer in ("first", "second"):
        await platform.say(CHAT, USER, "yes")
        await platform.wait_for(CHAT, answer)
    await hub.idle()
    assert platform.transcript(CHAT).split() == ["hello", "first", "second"]
    assert len(model.calls) == 3


async def test_nothing_is_acknowledged_before_it_is_stored(channel, platform):
    arrived, stored = asyncio.Event(), asyncio.Event()

    async def accept(*messages, state=None):
        arrived.set()
        await stored.wait()

    async def nothing(*_):
        return {}

    async def no_chats(_):
        return []

    await channel.identify()
    inbox = SimpleNamespace(accept=accept, state=nothing, conversations=no_chats, connected=lambda: None)
    listening = asyncio.create_task(channel.listen(inbox))
    await until(platform.connected.is_set)
    event = await platform.say(CHAT, USER, "hi")
    await arrived.wait()
    ignored = platform._event("im.chat.updated_v1", {})
    await platform.redeliver(ignored)
    await until(lambda: ignored in platform.acked)
    assert event not in platform.acked
    stored.set()
    await until(lambda: event in platform.acked)
    listening.cancel()
    await asyncio.wait([listening])


async def test_r1_what_was_missed_is_read_in_order_without_waiting_for_a_repeat(serve, platform, model):
    platform.retries = ()
    hub = await serve(platform)
    await platform.say(CHAT, USER, "ref1x")
    await platform.wait_for(CHAT, "ack1x")
    await hub.idle()
    await hub.stop()
    await until(lambda: not platform.connected.is_set())
    for line in range(60):  # more than a page
        await platform.say(CHAT, USER, f"line{line:02}")
    await hub.start()
    await until(platform.connected.is_set)
    await platform.say(CHAT, USER, "ref2x")
    await platform.wait_for(CHAT, "ack2x")
    heard = [word for word in model.calls[-1].text("user").split() if word.startswith(("line", "ref"))]
    assert heard == ["ref1x", *(f"line{line:02}" for line in range(60)), "ref2x"]


@pytest.mark.parametrize(("kind", "bot"), [("open_id", simulator.BOT), ("app_id", simulator.APP_ID)])
async def test_r1_a_missed_mention_is_answered_however_history_names_the_bot(serve, platform, model, kind, bot):
    platform.bot_in_history = {"id": bot, "id_type": kind}
    hub = await serve(platform)
    await platform.say(GROUP, USER, "ref1x", group=True)
    await platform.wait_for(GROUP, "ack1x")
    await hub.idle()
    await hub.stop()
    await until(lambda: not platform.connected.is_set())
    await platform.say(GROUP, USER, "ref2x", group=True)
    await hub.start()
    await platform.wait_for(GROUP, "ack2x")
    assert "@Bot" not in model.calls[-1].text("user")


async def test_r3_a_deaf_socket_is_replaced(serve, platform, monkeypatch, capsys):
    monkeypatch.setattr(connection, "HEARTBEAT_SECONDS", 0.4)
    await serve(platform)
    platform.go_deaf()
    await until(lambda: len(platform._sockets) > 1)
    assert "Feishu stopped answering pings" in capsys.readouterr().err


async def test_a_topic_is_its_own_conversation_and_sees_its_root(serve, platform, model):
    hub = await serve(platform)
    await platform.say(GROUP, "72", "deploy is Friday", group=True, mention=False)
    root = newest(platform)
    await platform.post(GROUP, USER, "text", {"text": "@_user_1 ref1x"}, group=True, parent=root.id, thread=True)
    await platform.wait_for(GROUP, "ack1x")
    assert newest(platform).links["thread_id"] == root.links["thread_id"]
    assert "deploy is Friday" in model.calls[0].text("user")
    await platform.say(GROUP, USER, "ref2x", group=True)
    await platform.wait_for(GROUP, "ack2x")
    await hub.idle()
    assert "thread_id" not in newest(platform).links
    assert "ref1x" not in model.calls[-1].text()


async def test_s3_a_push_stays_in_its_topic_or_fails(channel, platform):
    await platform.say(GROUP, USER, "root", group=True)
    root = newest(platform)
    await platform.post(GROUP, USER, "text", {"text": "in"}, group=True, parent=root.id, thread=True)
    (last := newest(platform)).recalled = True
    to = Address(chat=f"oc_{GROUP}", topic=root.links["thread_id"], group=True, latest_route=f"{last.id} {root.id}")
    await channel.send(to, part("digest"))
    assert newest(platform).links["thread_id"] == to.topic
    root.recalled = True
    with pytest.raises(Unreachable):
        await channel.send(to, part("another"))
    assert platform.transcript(GROUP) == "digest"


async def test_g1_answering_the_bot_addresses_it_and_brings_the_quote(serve, platform, model):
    model.play(Answer("red green blue"))
    hub = await serve(platform)
    await platform.say(GROUP, USER, "colours?", group=True)
    await platform.wait_for(GROUP, "blue")
    await hub.idle()
    await platform.post(GROUP, USER, "text", {"text": "ref1x"}, group=True, mention=False, parent=newest(platform).id)
    await platform.wait_for(GROUP, "ack1x")
    assert model.calls[-1].text("user").count("red green blue") == 1


async def test_a_quoted_file_is_fetched_after_the_acknowledgement(serve, platform, model):
    hub = await serve(platform)
    await platform.send_file(CHAT, USER, "a.txt", b"text")
    file = next(iter(platform.messages))
    await until(lambda: platform.bubbles[CHAT])
    channel, fetch = hub.service.links.chats[0].channel, asyncio.Event()

    async def held(message, complete=channel.complete):
        await fetch.wait()
        return await complete(message)

    channel.complete = held
    event = await platform.post(CHAT, USER, "text", {"text": "ref1x"}, parent=file)
    await until(lambda: event in platform.acked)
    fetch.set()
    await platform.wait_for(CHAT, "ack1x")
    assert "uploads/a-2.txt" in model.calls[-1].body["messages"][-1]["content"]
    assert not list(hub.home.glob("files/incoming/*"))


async def test_a_card_whose_receipt_was_lost_is_finished_and_not_left_behind(serve, platform, model):
    model.play(Answer("the whole answer", hold=(rest := asyncio.Event())))
    hub = await serve(platform)
    platform.lost_answers = 1
    await platform.say(CHAT, USER, "hi")
    await until(lambda: platform.bubbles[CHAT])
    rest.set()
    await hub.idle()
    assert [bubble.text for bubble in platform.bubbles[CHAT]] == ["the whole answer"]
    assert hub.rows("SELECT state, maybe_doubled FROM outbox") == [{"state": "sent", "maybe_doubled": 0}]


@pytest.mark.parametrize(("seconds", "doubled"), [(3600, 0), (0.001, 1)])
async def test_a_repeat_may_have_doubled_only_once_its_key_is_forgotten(serve, platform, monkeypatch, seconds, doubled):
    monkeypatch.setattr(Feishu, "capabilities", replace(Feishu.capabilities, idempotent_seconds=seconds))
    hub = await serve(platform, channel={"stream_seconds": 0})
    platform.lost_answers = 1
    await platform.say(CHAT, USER, "ref1x")
    await platform.wait_for(CHAT, "ack1x")
    await hub.idle()
    assert hub.rows("SELECT state, maybe_doubled FROM outbox") == [{"state": "sent", "maybe_doubled": doubled}]


async def test_a_rich_post_arrives_with_its_links_code_and_picture(serve, platform, model):
    platform._files["img_1"] = "a.png", picture(), "inbound"
    platform.fragment_bytes = 100  # cuts characters in half
    hub = await serve(platform)
    rows = [
        [{"tag": "at", "user_id": "@_user_1"}, {"tag": "text", "text": " 请看 @_user_10 ref1x "}],
        [{"tag": "a", "text": "notes", "href": "https://example.com/a"}, {"tag": "img", "image_key": "img_1"}],
        [{"tag": "code_block", "language": "PYTHON", "text": "x = 1\n"}],
    ]
    await platform.post(GROUP, USER, "post", {"zh_cn": {"title": "计划", "content": rows}}, group=True)
    await platform.wait_for(GROUP, "ack1x")
    text = model.calls[0].text("user")
    assert "计划\n请看 @user_10 ref1x \n[notes](https://example.com/a)\n```python\nx = 1\n```" in text
    assert "User 71" in text
    assert [file.read_bytes() for file in hub.home.glob("files/threads/*/uploads/*")] == [picture()]


async def test_b3_a_voice_note_is_audio(serve, platform):
    hub = await serve(platform)
    await platform.send_file(CHAT, USER, "v", b"OggS", kind="audio")
    await until(lambda: platform.bubbles[CHAT])
    assert [file.name for file in hub.home.glob("files/threads/*/uploads/*")] == ["voice.ogg"]


async def test_bad_input_is_skipped_or_explained_on_the_same_connection(serve, platform):
    await serve(platform)
    sockets = list(platform._sockets)
    event = {"type": "event", "message_id": "m", "sum": "1", "seq": "0"}
    for frame in (b"\xff\xff", b"", simulator.encode(1, {}, b"{}"), simulator.encode(1, event, b"[")):
        await platform.send_raw(frame)
    await platform.post(CHAT, USER, "sticker", {"file_key": "x"})
    await platform.wait_for(CHAT, "cannot read that kind of message (sticker)")
    await platform.post(CHAT, USER, "post", {})
    await platform.wait_for(CHAT, "cannot read that kind of message (post)")
    assert list(platform._sockets) == sockets


async def test_a_press_runs_its_command_but_not_from_a_forwarded_card(serve, channel, platform):
    hub = await serve(platform)
    await channel.send(PRIVATE, part("Choose", buttons=(Button("Start again", "/new"),)))
    card = newest(platform)
    card.chat = GROUP
    await platform.click(GROUP, USER, "Start again")
    card.chat = CHAT
    await platform.click(CHAT, USER, "Start again")
    await platform.wait_for(CHAT, "Started a new thread")
    assert len(hub.rows("SELECT * FROM inbox")) == 1


@pytest.mark.parametrize("streamed", [False, True])
async def test_only_an_admitted_press_removes_the_buttons(serve, channel, platform, streamed):
    await serve(platform, channel={"allowed_users": [f"ou_{USER}"]})
    platform.meet(GROUP, USER, group=True)
    to = Address(chat=f"oc_{GROUP}", group=True)
    handle = await channel.preview(to, preview("Run")) if streamed else ""
    await channel.send(to, part("Run **it**?", buttons=(Button("Yes", "ref1x"), Button("No", "no")), replaces=handle))
    card = newest(platform)
    assert await platform.click(GROUP, "72", "No") == {}
    await platform.click(GROUP, USER, "Yes")
    assert [each["content"] for each in card.card["body"]["elements"]] == ["Run **it**?"]
    await platform.wait_for(GROUP, "ack1x")


async def test_a_press_counts_even_if_its_card_cannot_be_read(serve, channel, platform):
    await serve(platform)
    await channel.send(PRIVATE, part("Choose", buttons=(Button("Yes", "ref1x"),)))
    newest(platform).card.update(body=None, elements=newest(platform).card["body"]["elements"])
    assert await platform.click(CHAT, USER, "Yes") == {}
    await platform.wait_for(CHAT, "ack1x")


@pytest.mark.parametrize("group", [False, True])
async def test_forwarded_messages_are_read_when_sent_or_quoted(serve, platform, model, group):
    lines = [
        ("ou_5", "text", {"text": "/new"}),
        ("ou_6", "image", {"image_key": "k"}),
        ("ou_5", "text", {"text": "ok"}),
    ]
    platform.bundles["{}"] = [simulator.Message("om_x", "9", kind, json.dumps(body), who) for who, kind, body in lines]
    await serve(platform)
    await platform.post(CHAT, USER, "merge_forward", {}, group=group, mention=False)
    if group:
        await platform.post(CHAT, USER, "text", {"text": "@_user_1 sum up"}, group=True, parent=newest(platform).id)
    await until(lambda: model.calls)
    assert re.search(r"Speaker 1: /new.*Speaker 2: \[image\].*Speaker 1: ok", model.calls[0].text("user"), re.DOTALL)


async def test_a_revoked_token_is_replaced(serve, platform):
    await serve(platform)
    platform.expire_tokens()
    await platform.say(CHAT, USER, "ref1x")
    await platform.wait_for(CHAT, "ack1x")


async def test_a_repeated_send_shows_once(channel, platform):
    assert await channel.send(PRIVATE, part("once")) == await channel.send(PRIVATE, part("once"))
    assert platform.transcript(CHAT) == "once"


@pytest.mark.parametrize(("refusals", "kind"), [(0, "interactive"), (1, "post"), (2, "text")])
async def test_a_refused_card_goes_as_a_post_and_then_as_text(serve, platform, refusals, kind):
    await serve(platform, channel={"stream_seconds": 0})
    for _ in range(refusals):
        platform.fail_next(230099, "Failed to create card content", 400)
    await platform.say(CHAT, USER, "ref1x")
    await platform.wait_for(CHAT, "ack1x")
    assert newest(platform).kind == kind


async def test_a_card_outlives_its_stream_and_is_finished_from_its_first_handle(channel, platform):
    first = await channel.preview(PRIVATE, preview("one"))
    platform.stream_lifetime = 0
    platform._apply = lambda *step: (setattr(platform, "stream_lifetime", 600), simulator.Feishu._apply(*step))
    await channel.preview(PRIVATE, preview("one two", first))
    assert platform.transcript(CHAT) == "one two"
    await channel.send(PRIVATE, part("one two three", replaces=first))
    assert platform.violations == []
    await channel.send(PRIVATE, part("one two three", replaces=first))  # as after a crash
    assert platform.transcript(CHAT) == "one two three"
    assert not newest(platform).card["config"]["streaming_mode"]


async def test_f3_many_tables_and_remote_images_do_not_fail_the_card(channel, platform):
    await channel.send(PRIVATE, part("| item |\n|---|\n| pens |\n\n" * 7 + "![chart](https://example.com/a.png) a<b"))
    assert platform.violations == []
    assert platform.transcript(CHAT).count("pens") == 7
    assert platform.transcript(CHAT).endswith("(https://example.com/a.png) a<b")


async def test_a_picture_goes_as_one_and_an_empty_file_is_refused(channel, platform, tmp_path):
    (path := tmp_path / "a").write_bytes(picture())
    await channel.send_file(PRIVATE, Upload(key="a", created_at=0, name="a.png", path=path, size=len(picture())))
    assert newest(platform).kind == "image"
    with pytest.raises(Rejected, match="empty"):
        await channel.send_file(PRIVATE, Upload(key="b", created_at=0, name="b.txt", path=path, size=0))


async def test_doctor_opens_no_socket_and_names_an_unpublished_app(channel, platform):
    await channel.identify()
    assert await channel.diagnose() == []
    channel._me["activate_status"] = 0
    assert "not active" in (await channel.diagnose())[0].problem
    assert not (platform._tickets or platform.messages)


@pytest.mark.parametrize(("typed", "domain"), [("Lark", "https://open.larksuite.com"), ("", "https://open.feishu.cn")])
async def test_setup_asks_which_domain(typed, domain):
    assert await Feishu.sign_in({}, None, SimpleNamespace(ask=lambda _: typed)) == {"domain": domain}


@given(st.lists(st.sampled_from(["<at id=all>", "</at>", "<", "at ", "&lt;", "`", "```", "\n", "*", "\\", "\0", "a"])))
def test_no_markup_makes_a_mention(pieces):
    document = parse("".join(pieces))
    for text in (render.markdown(document), render.text(document)["text"]):
        assert not simulator.AT.search(text)
        assert len(json.dumps(text, ensure_ascii=False).encode()) <= render.size(document)


def test_only_the_frames_of_the_sdk_are_loaded():
    code = "import sys, channels.feishu; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "lark_oapi.ws.pb.pbbp2_pb2" in loaded
    assert [name for name in loaded if name.startswith("lark_oapi") and ".ws.pb" not in name] == []
