import asyncio
import json
import re
from types import SimpleNamespace
from urllib.parse import unquote

import aiohttp
import pytest
from hypothesis import given
from hypothesis import strategies as st

from channels.dingtalk import DingTalk, connection, render
from channels.dingtalk.inbound import to_inbound
from channels.dingtalk.routes import Routes
from channels.markdown import parse
from channels.messages import Button
from tests.channels.contract import CHAT, USER, ChannelContract
from tests.harness import until
from tests.simulators import dingtalk as simulator
from tests.simulators.model import Answer

GROUP = "80"
CARDS = {"card_template_id": "382e4302-551d-4880-bf29-a30acfab2e71.schema"}
ENVELOPE = {"msgId": "m", "createAt": 1000, "conversationId": "c", "senderId": "$:x", "senderStaffId": "71"}


@pytest.fixture
async def platform(running):
    return await running(simulator.DingTalk())


@pytest.fixture
async def adapter(platform):
    """`adapter(**settings)` is the adapter alone."""
    async with aiohttp.ClientSession() as http:
        yield lambda **more: DingTalk(DingTalk.settings_model(platform="dingtalk", **platform.settings(), **more), http)


def text(content, **fields):
    return {"msgtype": "text", "text": {"content": content}, **fields}


def read(**fields):
    return to_inbound(ENVELOPE | fields, Routes("secret"))


class TestDingTalk(ChannelContract):
    replays = False
    secrets = ("client_secret",)

    async def send_file(self, platform, name, data):
        await platform.send_file(CHAT, USER, name, data)

    async def press(self, platform, label):
        link = re.search(
            rf"\[{label}\]\(dtmd://dingtalkclient/sendMessage\?content=(\S+?)\)", platform.transcript(CHAT)
        )
        await platform.say(CHAT, USER, unquote(link[1]))

    def limit_rate(self, platform):
        platform.fail_next()


@pytest.mark.parametrize("group", [False, True])
@pytest.mark.parametrize("early", [False, True])
async def test_s3_an_expired_reply_address_gives_way_to_the_robot_api(serve, platform, model, group, early):
    model.play(Answer("late", hold=(hold := asyncio.Event())))
    platform.webhook_lifetime = 5400 if early else 0
    hub = await serve(platform)
    await platform.say(CHAT, USER, "hi", group=group)
    platform.expire_webhooks()
    hold.set()
    await platform.wait_for(CHAT, "late")
    await hub.idle()
    assert (platform.transcript(CHAT), platform.api_calls) == ("late", 1)


async def test_s3_with_no_lasting_address_the_answer_is_kept_until_the_person_writes(serve, platform):
    platform.webhook_lifetime = 0
    hub = await serve(platform)
    await platform.post(CHAT, USER, text("ref1x", senderStaffId=None))
    [kept] = await until(lambda: hub.rows("SELECT * FROM outbox WHERE state = 'parked'"))
    assert "expired" in kept["error"]
    assert not platform.bubbles[CHAT]
    platform.webhook_lifetime = 5400
    await platform.post(CHAT, USER, text("ref2x", senderStaffId=None))
    await platform.wait_for(CHAT, "ack2x")
    assert "ack1x" in platform.bubbles[CHAT][0].text


async def test_u4_a_reply_address_survives_a_restart_but_is_not_stored_readably(serve, platform, model):
    model.think = 60
    hub = await serve(platform)
    await platform.post(CHAT, USER, text("ref1x", senderStaffId=None))
    await until(lambda: model.calls)
    await hub.stop()
    model.think = 0
    await hub.start()
    await platform.wait_for(CHAT, "ack1x")
    [session] = platform._sessions
    assert session.encode() not in hub.stored_bytes()


async def test_an_answer_costs_no_api_call_without_a_card_template(serve, platform, model):
    model.talk = 0.6
    await serve(platform)
    await platform.say(CHAT, USER, "ref1x")
    await platform.wait_for(CHAT, "ack1x")
    assert platform.api_calls == 0


@pytest.mark.parametrize("group", [False, True])
async def test_an_answer_streams_into_a_card(serve, platform, model, group):
    model.play(Answer("first half", hold=(hold := asyncio.Event())))
    hub = await serve(platform, channel=CARDS)
    await platform.say(CHAT, USER, "hi", group=group)
    await platform.wait_for(CHAT, "first")
    [card] = platform.cards.values()
    assert card.params["flowStatus"] == "2"
    hold.set()
    await hub.idle()
    assert (platform.transcript(CHAT), card.params["flowStatus"]) == ("first half", "3")


@pytest.mark.parametrize(
    ("step", "above", "states"), [("delivering", ["↓"], ["3"]), ("creating", [], ["3"]), ("nothing", [], [])]
)
async def test_a_card_whose_receipt_is_lost_is_ended_and_the_answer_follows(
    serve, platform, model, step, above, states
):
    platform.card_fails_after = step
    model.play(Answer("the answer", hold=(hold := asyncio.Event())))
    hub = await serve(platform, channel=CARDS)
    await platform.say(CHAT, USER, "hi")
    await until(lambda: platform.api_calls)
    hold.set()
    await hub.idle()
    assert [bubble.text for bubble in platform.bubbles[CHAT]] == [*above, "the answer"]
    assert [card.params["flowStatus"] for card in platform.cards.values()] == states


async def test_an_answer_that_outgrows_its_card_follows_it_whole(serve, platform, model):
    model.play(Answer(pieces=["start ", "word " * 900 + "end"]))
    model.talk = 2
    hub = await serve(platform, channel=CARDS)
    await platform.say(CHAT, USER, "hi")
    await platform.wait_for(CHAT, "end")
    await hub.idle()
    assert [bubble.text for bubble in platform.bubbles[CHAT]] == ["↓", "start " + "word " * 900 + "end"]


async def test_a_wrong_template_costs_only_the_streaming_and_doctor_names_it(serve, adapter, platform, model):
    model.talk = 0.8
    await serve(platform, channel={"card_template_id": "missing.schema"})
    await platform.say(CHAT, USER, "ref1x")
    await platform.wait_for(CHAT, "ack1x")
    [advice] = await adapter(card_template_id="missing.schema").diagnose()
    assert "templateNotExist" in advice.problem
    assert all("templateNotExist" in violation for violation in platform.violations)
    platform.violations.clear()


async def test_nothing_is_acknowledged_before_it_is_stored(adapter, platform):
    stored = asyncio.Event()

    async def accept(message):
        if message.text == "slow":
            await stored.wait()

    listening = asyncio.create_task(adapter().listen(SimpleNamespace(accept=accept, connected=lambda: None)))
    await until(platform.connected.is_set)
    slow, quick = await platform.say(CHAT, USER, "slow"), await platform.say(CHAT, USER, "quick")
    await until(lambda: quick in platform.acked)
    assert slow not in platform.acked
    stored.set()
    await until(lambda: slow in platform.acked)
    await platform.retire_connection()
    assert await listening is None  # asks for a new connection, without waiting for the cut


async def test_r3_a_deaf_socket_is_replaced(serve, platform, monkeypatch):
    monkeypatch.setattr(connection, "HEARTBEAT_SECONDS", 0.4)
    await serve(platform)
    platform.go_deaf()
    await until(lambda: len(platform._links) > 1)
    await platform.say(CHAT, USER, "ref1x")
    await platform.wait_for(CHAT, "ack1x")


async def test_bad_input_is_skipped_or_explained_on_the_same_connection(serve, running):
    platform = simulator.DingTalk()
    platform.ping_every = 0.05
    await serve(await running(platform))
    sockets = list(platform._links)
    empty = {"type": "CALLBACK", "headers": {"topic": simulator.MESSAGES}, "data": "{}"}
    for frame in ("{", "[]", '{"type": "CALLBACK", "data": "["}', json.dumps(empty)):
        await platform.send_raw(frame)
    await platform.post(CHAT, USER, {"msgtype": "unknownMsgType"})
    await platform.wait_for(CHAT, "(unknownMsgType)")
    await platform.post(CHAT, USER, {"msgtype": "text", "errorCode": 20001, "errorMessage": "quota"})
    await platform.wait_for(CHAT, "(withheld by DingTalk)")
    assert list(platform._links) == sockets


async def test_a_revoked_token_is_replaced(serve, platform):
    platform.webhook_lifetime = 0
    await serve(platform)
    platform.expire_tokens()
    await platform.say(CHAT, USER, "ref1x")
    await platform.wait_for(CHAT, "ack1x")


async def test_b3_a_voice_note_arrives_as_its_transcript(serve, platform):
    await serve(platform)
    await platform.send_file(CHAT, USER, "ref1x", b"#!AMR", kind="audio")
    await platform.wait_for(CHAT, "ack1x")
    assert read(msgtype="audio", content={"downloadCode": "d"}).attachments[0].mime == "audio/amr"


def test_rich_text_loses_our_mention_and_keeps_its_pictures():
    items = [{"text": "@Hubbub"}, {"text": " compare "}, {"type": "picture", "downloadCode": "d"}, {"text": "these"}]
    message = read(msgtype="richText", content={"richText": items}, conversationType="2", atUsers=[{}])
    assert (message.text, [each.ref for each in message.attachments]) == ("compare these", ["d"])


@pytest.mark.parametrize("content", [{"text": "red green"}, '{"text": "red green"}'])
def test_g1_a_quote_comes_with_its_message(content):
    message = read(msgtype="text", text={"content": " why?", "repliedMsg": {"msgType": "text", "content": content}})
    assert (message.text, message.quote.text) == ("why?", "red green")


def test_a_staff_id_from_another_organisation_is_not_ours():
    assert read(**text("hi"), senderCorpId="a", chatbotCorpId="a").sender.id == "71"
    assert read(**text("hi"), senderCorpId="b", chatbotCorpId="a").sender.id == "$:x"


def test_f3_a_table_becomes_a_list_and_line_breaks_stay():
    document = parse("one\ntwo\n\n| item | qty |\n|---|---|\n| pens | 2 |\n| ink | |")
    assert render.markdown(document) == "one  \ntwo\n\n- **item**: pens; **qty**: 2\n- **item**: ink"


def test_a_button_is_a_link_that_sends_its_command():
    link = "[Approve](dtmd://dingtalkclient/sendMessage?content=%2Fpair%20a%26b%29)"
    assert render.choices([Button("Approve", "/pair a&b)")]) == f"\n\n{link}"
    assert render.choices([]) == render.choices([Button("长" * 40, "/x " + "长" * 20)] * 20) == ""


KEYS = st.sampled_from(["text", "content", "richText", "type", "downloadCode", "repliedMsg", "msgType", "fileName"])
LEAVES = st.sampled_from([None, 1, "", "@a b", "picture", "richText", "{}"])


@given(
    st.sampled_from(["text", "richText", "file", "audio"]),
    st.recursive(LEAVES, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3)),
)
def test_any_body_is_read_or_called_unsupported(kind, body):
    message = read(msgtype=kind, content=body)
    assert isinstance(message.text, str)
    assert not (message.unsupported and message.text)


async def test_an_answer_refused_for_its_content_does_not_block_an_outsiders_chat(serve, platform):
    await serve(platform)
    platform.fail_next(430101)
    await platform.post(CHAT, USER, text("ref1x", senderStaffId=None))
    await platform.wait_for(CHAT, "could not be delivered")
