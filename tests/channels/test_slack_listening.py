import asyncio
import logging

import pytest

from channels.errors import BadCredentials, ChannelError, RetryLater
from channels.messages import Button, Quote, Sender
from channels.slack import catch_up, socket
from channels.transport import CLOSE_SECONDS
from tests.channels.slack_bench import connected, part, reply_to
from tests.harness import until
from tests.simulators.slack import BOT_USER, TEAM


@pytest.fixture
async def bench(slack):
    async with connected(slack) as bench:
        yield bench


async def test_the_bot_is_known_by_its_team_and_user(bench):
    assert await bench.adapter().identify() == (f"{TEAM}:{BOT_USER}", "hubbub", TEAM)


@pytest.mark.parametrize("setting", ["bot_token", "app_token"])
async def test_a_wrong_token_is_named_but_not_shown(bench, slack, setting):
    with pytest.raises(BadCredentials, match=setting) as refusal:
        await bench.adapter(**{setting: "xoxb-mistyped"}).identify()
    assert "mistyped" not in str(refusal.value)
    slack.violations.clear()


async def test_the_sdks_own_variables_change_nothing(bench, slack, monkeypatch):
    for name in ("SLACK_CLIENT_ID", "SLACK_CLIENT_SECRET", "SLACK_BOT_TOKEN"):
        monkeypatch.setenv(name, "stray")
    monkeypatch.setenv("HTTPS_PROXY", slack.base.replace("http", "https"))  # it speaks no TLS
    await bench.disconnect()
    await bench.connect()
    assert (await bench.heard(slack.say("1", "7", "hi"))).text == "hi"


async def test_nothing_is_acknowledged_before_it_is_stored_and_order_is_kept(bench, slack):
    bench.inbox.writable.clear()
    events = [await slack.say("1", "7", str(n)) for n in range(30)]
    await until(lambda: bench.inbox.offered == 30)
    assert await slack.offer({"type": "events_api", "payload": {}})  # the socket is served meanwhile
    assert not slack.acked
    bench.inbox.writable.set()
    await until(lambda: len(slack.acked) == 30)
    assert list(slack.acked) == events
    assert bench.inbox.texts == [str(n) for n in range(30)]


async def test_a_message_that_could_not_be_stored_is_left_for_slack_to_repeat(bench, slack):
    async def broken(*messages, state):
        del bench.inbox.accept
        raise OSError("disk full")

    bench.inbox.accept = broken
    lost = await slack.say("1", "7", "one")
    await bench.heard(slack.say("1", "7", "two"))
    assert lost not in slack.acked


@pytest.mark.parametrize(
    "envelope",
    [
        {},
        {"type": "novelty", "payload": 5},
        {"type": "events_api", "payload": {"event": {"type": "reaction_added"}}},
        {"type": "events_api", "payload": {"event": {"type": "message", "channel": "D1", "ts": "soon", "text": 5}}},
        {"type": "slash_commands", "payload": []},
        {"type": "interactive", "payload": {"type": "block_actions", "actions": []}},
    ],
)
async def test_what_cannot_be_used_is_acknowledged_and_skipped(bench, slack, envelope):
    assert await slack.offer(envelope)
    await bench.heard(slack.say("1", "7", "hi"))
    assert bench.inbox.texts == ["hi"]


async def test_d1_one_post_reported_three_ways_is_one_message_and_an_edit_is_another(bench, slack):
    event = await slack.say("1", "7", "see https://example.com", group=True)
    await slack.redeliver(event)
    first = await bench.heard(slack.preview_link(event))
    edit = await bench.heard(slack.correct(event, "never mind"))
    assert bench.inbox.texts == ["see https://example.com", "never mind"]
    assert (edit.edit_of, edit.topic, edit.addressed) == (first.id, first.topic, True)


async def test_conversations_are_the_flat_dm_and_each_thread(bench, slack):
    flat = await bench.heard(slack.say("1", "7", "a"))
    aside = await bench.heard(slack.say("1", "7", "b", thread=flat.id))
    root = await bench.heard(slack.say("2", "7", "c", group=True))
    reply = await bench.heard(slack.say("2", "8", "d", group=True, mention=False, thread=root.id))
    assert [(m.topic, m.group, m.addressed) for m in (flat, aside, root, reply)] == [
        ("", False, True),
        (flat.id, False, True),
        (root.id, True, True),
        (root.id, True, False),
    ]


async def test_editing_a_dm_that_has_replies_stays_in_the_flat_conversation(bench, slack):
    event = await slack.say("1", "7", "a")
    await slack.say("1", "7", "b", thread=event)
    assert (await bench.heard(slack.correct(event, "c"))).topic == ""


async def test_a_reply_under_the_bots_post_addresses_it_unless_it_turns_to_someone_else(bench, slack):
    await bench.asked(group=True)
    digest = await bench.channel.send(reply_to(await bench.heard(slack.slash("1", "7", "hubbub"))), part("News"))
    under = {"group": True, "mention": False, "thread": digest}
    assert (await bench.heard(slack.say("1", "7", "more", **under))).addressed
    assert not (await bench.heard(slack.say("1", "7", "", fields={"text": "<@U8> look"}, **under))).addressed


async def test_k3_own_posts_are_dropped_and_other_bots_are_marked(bench, slack):
    await bench.channel.send(await bench.asked(group=True), part("hello"))
    other = await bench.heard(slack.say("1", "9", "thanks!", group=True, bot=True))
    assert bench.inbox.texts == ["hi", "thanks!"]
    assert other.sender == Sender("U9", "bot9", is_bot=True)


async def test_tokens_become_readable_and_a_shared_message_becomes_a_quote(bench, slack):
    ana = await bench.channel.look_up((await bench.heard(slack.say("1", "7", "hi"))).sender)
    assert ana == Sender("U7", "user7", "en-US")
    text = "<@U7> <@U5> <!here> <#C2|ops> <https://a.example/?x&amp;y|docs> <http://b.example|b.example> &amp;lt;b&gt;"
    shared = [{"is_share": True, "author_name": "Bo", "text": "a &lt; b"}, {"from_url": "x", "text": "a preview"}]
    message = await bench.heard(slack.say("1", "7", "", fields={"text": text, "attachments": shared}))
    assert message.text == "@user7 @U5 @here #ops docs (https://a.example/?x&y) http://b.example &lt;b>"
    assert message.quote == Quote("a < b", "Bo")


@pytest.mark.parametrize(("typed", "text"), [("", "/help"), ("model a&amp;b", "/model a&b"), ("/new", "/new")])
async def test_the_slash_command_becomes_a_verb(bench, slack, typed, text):
    assert (await bench.heard(slack.slash("1", "7", "hubbub", typed))).text == text


async def test_a_command_is_answered_where_the_bot_is_not_a_member(bench, slack, caplog):
    caplog.set_level(logging.DEBUG)
    slack.not_member.add("5")
    to = reply_to(await bench.heard(slack.slash("5", "7", "hubbub", "status", group=True)))
    for n in range(6):
        await bench.channel.send(to, part(f"reply {n}"))
    assert (len(slack.bubbles["5"]), slack.transcript("7")) == (5, "reply 5")
    assert slack.violations.pop().startswith("response_url")
    assert to.route not in caplog.text


async def test_only_an_admitted_press_removes_the_buttons(bench, slack):
    to = await bench.asked(group=True)
    await bench.channel.send(to, part("Run it?", buttons=(Button("Yes", "/approve 1"), Button("No", "/deny 1"))))
    bench.inbox.strangers.add("U9")
    await bench.heard(slack.press("1", "9", "No"))
    press = await bench.heard(slack.press("1", "7", "Yes"))
    assert (press.text, press.topic, press.addressed) == ("/approve 1", to.topic, True)
    await until(lambda: slack.transcript("1") == "Run it?")


async def test_a_routine_disconnect_returns_and_a_cut_raises(bench, slack):
    await slack.refresh_connection()
    assert await bench.listening is None
    await bench.connect()
    await slack.drop_connection()
    with pytest.raises(RetryLater, match="cut"):
        await bench.listening


async def test_r3_a_quiet_socket_is_kept_and_a_deaf_one_is_given_up(bench, slack, monkeypatch):
    assert socket.PING_SECONDS * 1.5 + CLOSE_SECONDS < 45
    monkeypatch.setattr("channels.slack.socket.PING_SECONDS", 0.4)
    await bench.disconnect()
    await bench.connect()
    assert not (await asyncio.wait([bench.listening], timeout=1))[0]
    slack.deaf = True
    with pytest.raises(RetryLater, match="pings"):
        await bench.listening


async def test_a_refused_socket_does_not_show_its_address(bench, slack):
    await bench.disconnect()
    slack.refuse_connections = 1
    with pytest.raises(ChannelError) as refusal:
        await bench.channel.listen(bench.inbox)
    assert "ticket" not in str(refusal.value)


async def test_catch_up_finds_everything_missed_but_nothing_from_before_the_first_connection(slack):
    slack.retry_delays = ()
    await slack.say("1", "7", "ancient")
    old_thread = await slack.say("2", "8", "ancient", group=True, mention=False)
    async with connected(slack) as bench:
        known = await bench.heard(slack.say("2", "7", "before", group=True))
        await bench.disconnect()
        await slack.say("1", "7", "dm")
        await slack.say("2", "7", "in a known thread", group=True, thread=known.id)
        await slack.say("2", "7", "a new mention", group=True)
        await slack.say("2", "7", "in an old thread", group=True, thread=old_thread)
        await slack.say("3", "9", "a new dm")
        await bench.connect()
        await until(lambda: len(bench.inbox.messages) >= 6)
    assert {chat: [m.text for m in bench.inbox.messages if m.chat == chat] for chat in ("D1", "C2", "D3")} == {
        "D1": ["dm"],
        "C2": ["before", "in a known thread", "a new mention", "in an old thread"],
        "D3": ["a new dm"],
    }


async def test_catch_up_waits_out_a_429_and_stays_ahead_of_live_messages(bench, slack):
    await bench.disconnect()
    for n in range(250):
        await slack.say("1", "7", str(n))
    slack.fail["conversations.history"] = [429]
    await bench.connect()
    await bench.heard(slack.say("1", "7", "live"))
    assert bench.inbox.texts == [*map(str, range(250)), "live"]
    assert slack.calls["conversations.history"] == 3


async def test_catch_up_past_its_limit_keeps_the_newest_and_says_so(bench, slack, monkeypatch, caplog):
    monkeypatch.setattr("channels.slack.api.PAGE_SIZE", 1)
    await bench.disconnect()
    for n in range(7):
        await slack.say("1", "7", str(n))
    await bench.connect()
    assert await until(lambda: bench.inbox.texts) == list("23456")
    assert "cut short" in caplog.text


async def test_a_stuck_catch_up_lets_live_messages_by_and_is_made_good_next_time(bench, slack, monkeypatch):
    monkeypatch.setattr(catch_up, "HOLD_SECONDS", 0.05)
    monkeypatch.setattr(catch_up, "OVERLAP_SECONDS", 0)
    await bench.disconnect()
    await slack.say("1", "7", "missed")
    slack.fail["conversations.history"] = [503] * 5
    await bench.connect()
    assert (await bench.heard(slack.say("1", "7", "live"))).text == "live"
    await bench.disconnect()
    slack.fail.clear()
    await bench.connect()
    await until(lambda: bench.inbox.texts == ["live", "missed"])


async def test_a_chat_that_cannot_be_read_does_not_stop_the_others(bench, slack):
    await bench.disconnect()
    await slack.say("1", "7", "unreadable")
    await slack.say("2", "8", "readable")
    slack.fail["conversations.history"] = ["missing_scope"]
    await bench.connect()
    await until(lambda: bench.inbox.texts == ["readable"])


@pytest.mark.parametrize(("frozen", "seconds", "heard"), [(1, 60, "abcd"), (1, 0, "abd"), (0, 60, "abd")])
async def test_beside_a_frozen_socket_a_chat_is_read_again_before_each_message(
    bench, slack, monkeypatch, frozen, seconds, heard
):
    monkeypatch.setattr(catch_up, "RIVAL_SECONDS", seconds)
    await bench.heard(slack.say("1", "7", "a"))
    await bench.disconnect()
    slack.frozen_sockets = frozen
    await bench.connect()
    await bench.heard(slack.say("1", "7", "b"))
    slack.deaf = True
    await slack.say("1", "7", "c")
    slack.deaf = False
    await bench.heard(slack.say("1", "7", "d"))
    assert bench.inbox.texts == list(heard)


def cell(text):
    return {"type": "raw_text", "text": text}


@pytest.mark.parametrize(
    ("fields", "text"),
    [
        (
            {"bot_id": "B5", "attachments": [{"title": "Disk full", "fields": [{"title": "host", "value": "db1"}]}]},
            "Disk full\nhost: db1",
        ),
        (
            {
                "text": "Alert",
                "bot_id": "B5",
                "blocks": [
                    {"type": "section", "text": {"type": "mrkdwn", "text": "Disk &gt; 95%"}},
                    {"type": "actions", "elements": [{"type": "button", "text": cell("Silence")}]},
                ],
            },
            "Disk > 95%",
        ),
        (
            {"text": "sum", "attachments": [{"blocks": [{"type": "table", "rows": [[cell("a"), cell("1")]] * 2}]}]},
            "sum\na | 1\na | 1",
        ),
        ({"text": "hi", "attachments": [{"is_app_unfurl": True, "title": "another's words"}]}, "hi"),
        ({"text": "hi", "bot_profile": None, "files": None, "attachments": None, "blocks": None}, "hi"),
    ],
)
async def test_an_alert_a_pasted_table_and_null_fields_are_read(bench, slack, fields, text):
    message = await bench.heard(slack.say("1", "7", "", group=True, mention=False, fields=fields))
    [line] = await bench.channel.history(message.chat, "", 0, 10)
    assert message.text == line.text == text


async def test_history_holds_all_of_the_bots_own_answer(bench, slack):
    to = await bench.asked()
    await bench.channel.send(to, part(answer := "word " * 100 + "end"))
    assert (await bench.channel.history(to.chat, "", 0, 10))[-1].text == answer


async def test_a_process_that_is_not_told_of_changes_soon_asks_again(bench, slack, monkeypatch):
    monkeypatch.setattr("channels.slack.directory.UNTOLD_SECONDS", 0.01)
    await bench.asked()
    await (other := bench.adapter()).identify()
    assert await other.standings(["U7"]) == {"U7": "member"}
    slack.people["7"] = {"is_restricted": True}

    async def is_a_guest():
        return await other.standings(["U7"]) == {"U7": "outsider"}

    await until(is_a_guest)
