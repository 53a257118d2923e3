import re
import time
from dataclasses import replace
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from channels.errors import BadCredentials, BadMarkup, PreviewGone, Rejected, RetryLater, UnknownOutcome, Unreachable
from channels.markdown import parse, split
from channels.messages import Address, Attachment, Button, Upload
from channels.slack import Slack, render
from channels.slack.setup import MANIFEST, SCOPES
from tests.channels.slack_bench import connected, part, preview
from tests.harness import free_port

PING = re.compile(r"<!(channel|here|everyone|subteam)\b|<@U1>")
SCRAPS = st.lists(
    st.sampled_from([*"<!@>`*\\\n []()|", "<!here>", "channel>", "<@U1>", "&lt;", "```", "https://a.b/", "subteam^S1>"])
)


@pytest.fixture
async def bench(slack):
    async with connected(slack) as bench:
        yield bench


def upload(tmp_path, data):
    (path := tmp_path / "stored").write_bytes(data)
    return Upload(key="a" * 32, created_at=time.time(), name="报告 1.pdf", path=path, size=len(data))


@given(SCRAPS)
def test_no_text_pings_whole_or_in_appends(scraps):
    document = parse("".join(scraps))
    shown = [render.content(document), render.content(document, plain=True), render.bare(document)]
    assert not PING.search(f"{shown} {''.join(map(render.streamed, scraps))}")


def test_code_keeps_its_angle_brackets():
    assert render.markdown(parse("```\n<!DOCTYPE html> <@x>\n```")) == "```\n<!DOCTYPE html> <@x>\n```"


def test_many_headings_are_split_to_fit_the_limit_on_blocks():
    pieces = split(parse("# Title\n\ntext\n\n" * 60), render.size, render.MAX_BYTES)
    assert [len(piece.blocks) <= 48 for piece in pieces] == [True] * 3


@pytest.mark.parametrize(
    ("failure", "error"),
    [
        (503, RetryLater),
        (504, UnknownOutcome),
        (404, Rejected),
        ("rate_limited", RetryLater),
        ("internal_error", UnknownOutcome),
        ("msg_too_long", BadMarkup),
        ("invalid_blocks", BadMarkup),
        ("is_archived", Unreachable),
        ("token_revoked", BadCredentials),
    ],
)
async def test_failures_are_classified_and_never_retried_here(bench, slack, failure, error):
    slack.fail["chat.postMessage"] = [failure]
    with pytest.raises(error):
        await bench.channel.send(await bench.asked(), part("hello"))
    assert slack.calls["chat.postMessage"] == 1


async def test_a_429_carries_its_wait(bench, slack):
    slack.fail["chat.postMessage"] = [429]
    with pytest.raises(RetryLater) as refusal:
        await bench.channel.send(await bench.asked(), part("hello"))
    assert refusal.value.seconds == 1


async def test_a_server_that_is_down_got_nothing(bench):
    with pytest.raises(RetryLater):
        await bench.adapter(api_base=f"http://127.0.0.1:{free_port()}").identify()


@pytest.mark.parametrize("buttons", [(), (Button("Go", "/go"),)])
async def test_plain_text_arrives_whole(bench, slack, buttons):
    text = "a < b & c " * 800 + "end"
    await bench.channel.send(await bench.asked(), part(text, plain=True, buttons=buttons))
    assert slack.transcript("1") == text + "\nGo" * len(buttons)


@pytest.mark.parametrize("group", [False, True])
async def test_a_post_whose_response_was_lost_is_found(bench, slack, group):
    to, sent = await bench.asked(group=group), part("see https://example.com")
    assert await bench.channel.find_sent(to, sent.key, sent.created_at) is None
    slack.lose_response.add("chat.postMessage")
    with pytest.raises(UnknownOutcome):
        await bench.channel.send(to, sent)
    assert await bench.channel.find_sent(to, sent.key, sent.created_at)
    assert len(slack.bubbles["1"]) == 1


async def test_a_chat_too_busy_to_read_back_is_not_said_to_lack_the_post(bench, slack, monkeypatch):
    monkeypatch.setattr("channels.slack.api.PAGE_SIZE", 1)
    to, sent = await bench.asked(), part("hello")
    await bench.channel.send(to, sent)
    for _ in range(5):
        await slack.say("1", "7", "chatter")
    with pytest.raises(Rejected):
        await bench.channel.find_sent(to, sent.key, sent.created_at)


@pytest.mark.parametrize(("group", "method"), [(False, "chat.postMessage"), (True, "chat.startStream")])
async def test_a_preview_whose_response_was_lost_is_found_and_finished_after_a_restart(bench, slack, group, method):
    to = await bench.asked(group=group)
    slack.lose_response.add(method)
    with pytest.raises(UnknownOutcome):
        await bench.channel.preview(to, begun := preview("Par"))
    await bench.disconnect()
    await bench.connect()
    final = part("Rome.", replaces=await bench.channel.find_sent(to, begun.key, time.time()))
    assert await bench.channel.find_sent(to, final.key, final.created_at) is None
    for _ in range(2):
        await bench.channel.send(to, final)
    assert (slack.transcript("1"), slack.open_streams()) == ("Rome.", 0)
    assert await bench.channel.find_sent(to, final.key, final.created_at)


async def test_a_thread_streams_natively_without_assembling_a_ping(bench, slack):
    to, handle, shown = await bench.asked(group=True), "", ""
    for text in ("Hi <", "Hi <!chan", "Hi <!channel> all"):
        handle, shown = await bench.channel.preview(to, preview(text, shown=shown, handle=handle)), text
    assert slack.transcript("1").replace("\u200b", "") == shown
    assert (slack.calls["chat.appendStream"], slack.open_streams()) == (2, 1)
    await bench.channel.send(to, part("Hi all", replaces=handle))
    assert (slack.transcript("1"), slack.open_streams()) == ("Hi all", 0)


@pytest.mark.parametrize(
    ("lifetime", "text", "status", "seen"),
    [(0, "Let me see", "", "Let me see"), (300, "Anew", "", "Anew"), (300, "Let", "Using grep…", "Let\n\nUsing grep…")],
)
async def test_a_stream_that_cannot_grow_goes_on_as_edits(bench, slack, lifetime, text, status, seen):
    slack.stream_seconds = lifetime
    to = await bench.asked(group=True)
    handle = await bench.channel.preview(to, preview("Let"))
    await bench.channel.preview(to, preview(text, status, shown="Let", handle=handle))
    assert (slack.transcript("1"), slack.open_streams()) == (seen, 0)
    await bench.channel.send(to, part("Done.", replaces=handle))  # the first handle still serves
    assert (slack.transcript("1"), slack.calls["chat.stopStream"]) == ("Done.", 1)


async def test_an_expired_stream_is_finished(bench, slack):
    slack.stream_seconds = 0
    to = await bench.asked(group=True)
    await bench.channel.send(to, part("Done.", replaces=await bench.channel.preview(to, preview("Do"))))
    assert (slack.transcript("1"), slack.open_streams()) == ("Done.", 0)


async def test_where_streams_are_refused_the_preview_is_a_post(bench, slack):
    slack.fail["chat.startStream"] = ["channel_type_not_supported"]
    await bench.channel.preview(await bench.asked(group=True), preview("Hello"))
    assert (slack.transcript("1"), slack.open_streams()) == ("Hello", 0)


async def test_a_deleted_preview_is_gone(bench, slack):
    to = await bench.asked()
    handle = await bench.channel.preview(to, preview("Do"))
    slack.fail["chat.update"] = ["message_not_found"]
    with pytest.raises(PreviewGone):
        await bench.channel.send(to, part("Done.", replaces=handle))


async def test_a_crowd_of_previews_can_all_be_finished_without_a_429(bench, slack):
    begun = {}
    for chat in range(25):
        asked = await bench.heard(slack.say(str(chat), "7", "hi", group=True))
        to = Address(chat=asked.chat, topic=asked.topic, group=True, user="U7")
        begun[to] = await bench.channel.preview(to, preview("Do"))
    for to, handle in begun.items():
        await bench.channel.send(to, part("Done.", replaces=handle))
    assert (slack.throttled, slack.open_streams()) == ([], 0)


async def test_a_file_comes_in(bench, slack):
    [file] = (await bench.heard(slack.say("1", "7", "", file=("a.pdf", b"%PDF" * 100_000)))).attachments
    assert (file.name, file.mime, file.size) == ("a.pdf", "application/pdf", 400_000)
    for ref in (file.ref, file.ref.rpartition("/")[2]):
        assert b"".join([chunk async for chunk in bench.channel.download(replace(file, ref=ref))]) == b"%PDF" * 100_000


async def test_the_token_goes_to_no_other_host(bench, slack, running):
    elsewhere = await running(type(slack)(bot_token="xoxb-other"))
    with pytest.raises(Rejected, match="outside Slack"):
        await anext(bench.channel.download(Attachment(f"{elsewhere.base}/files-pri/F1", "a.pdf")))
    assert elsewhere.violations == []  # any request would have been one


async def test_a_sign_in_page_is_not_taken_for_the_file(bench, slack):
    [file] = (await bench.heard(slack.say("1", "7", "", file=("a.pdf", b"%PDF")))).attachments
    with pytest.raises(Rejected, match="files:read"):
        await anext(bench.adapter(bot_token="xoxb-unentitled").download(file))
    slack.violations.clear()


async def test_a_file_goes_out_and_is_found_after_a_lost_response(bench, slack, tmp_path):
    to, file = await bench.asked(group=True), upload(tmp_path, b"x" * 300_000)
    slack.lose_response.add("files.completeUploadExternal")
    with pytest.raises(UnknownOutcome):
        await bench.channel.send_file(to, file)
    assert await bench.channel.find_sent(to, file.key, file.created_at)
    [bubble] = slack.bubbles["1"]
    assert (bubble.file, slack.thread_of(bubble)) == (("报告 1.pdf", b"x" * 300_000), to.topic)


async def test_an_upload_cut_before_it_is_shared_is_safe_to_repeat(bench, slack, tmp_path):
    slack.lose_response.add("files.getUploadURLExternal")
    with pytest.raises(RetryLater):
        await bench.channel.send_file(await bench.asked(), upload(tmp_path, b"x"))


async def test_an_empty_file_is_announced(bench, slack, tmp_path):
    await bench.channel.send_file(await bench.asked(), upload(tmp_path, b""))
    assert slack.transcript("1") == "报告 1.pdf (0 B)"


async def test_the_doctor_names_a_missing_scope(bench, slack):
    slack.scopes = [scope for scope in SCOPES if scope != "files:read"]
    [advice] = await bench.channel.diagnose()
    assert "files:read" in advice.problem


def test_setup_and_the_manual_show_the_same_manifest():
    assert yaml.safe_load(MANIFEST)["oauth_config"]["scopes"]["bot"] == list(SCOPES)
    for text in (Slack.setup_steps, (Path(__file__).parents[2] / "docs/channels/slack.md").read_text()):
        assert f"```yaml\n{MANIFEST}```" in text
