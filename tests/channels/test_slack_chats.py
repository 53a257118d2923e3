"""Slack conversations with the whole service."""

import pytest

from tests.harness import until
from tests.simulators.model import Answer
from tests.simulators.slack import Slack


@pytest.fixture
def answered(serve, slack, model):
    """`await answered(text)` has the model say that, and returns the Markdown of each message in the chat."""

    async def ask(text):
        model.script = lambda _: Answer(text)
        hub = await serve(slack)
        await slack.say("1", "1", "go")
        await until(lambda: slack.bubbles["1"])
        await hub.idle()
        return [bubble.text for bubble in slack.bubbles["1"]]

    return ask


async def settled(hub, slack, event):
    event = await event
    await until(lambda: event in slack.acked)
    await hub.idle()
    return event


async def test_d1_one_post_reported_three_ways_gets_one_answer(serve, slack, model):
    hub = await serve(slack)
    event = await settled(hub, slack, slack.say("1", "1", "ref1x https://example.com", group=True))
    await slack.redeliver(event)
    await settled(hub, slack, slack.preview_link(event))
    assert (len(model.calls), len(slack.bubbles["1"])) == (1, 1)
    for _ in range(2):
        await settled(hub, slack, slack.say("1", "1", "yes", group=True))
    assert len(slack.bubbles["1"]) == 3


async def test_r3_a_deaf_socket_is_replaced_by_exactly_one(serve, slack, monkeypatch):
    monkeypatch.setattr("channels.slack.socket.PING_SECONDS", 0.4)
    monkeypatch.setattr("hub.links.back_off", lambda failures: 0.05)
    slack.retry_delays = ()
    hub = await serve(slack)
    slack.deaf, slack.refuse_connections = True, 5
    await slack.say("1", "1", "ref1x")
    await hub.channel_is("slack", "down")
    slack.deaf = False
    await slack.wait_for("1", "ack1x")
    await hub.idle()
    assert (slack.refuse_connections, slack.sockets, len(slack.bubbles["1"])) == (0, 1, 1)


@pytest.mark.parametrize(("separator", "cut"), [("\n", "\n"), ("; ", "")])
async def test_f1_long_code_arrives_as_code_and_joins_up_exactly(answered, separator, cut):
    code = separator.join(f"if a < b and c > d & e: f({n})" for n in range(600))
    messages = await answered(f"**Fix**\n```python\n{code}\n```")
    assert len(messages) == 3
    assert cut.join(text.partition("```python\n")[2].removesuffix("\n```") for text in messages) == code


async def test_f1_a_part_whose_markup_is_refused_goes_as_plain_text(answered, slack):
    slack.fail["chat.postMessage"] = ["invalid_blocks"]
    assert await answered("**Fix**\n```\na < b\n```") == ["Fix\n\na < b"]


async def test_f2_length_is_counted_in_bytes(answered):
    first, second = await answered("汉" * 4000)
    assert len(first.encode()) <= 9000
    assert first + second == "汉" * 4000


async def test_f3_markdown_is_native_and_a_table_is_aligned(answered, slack):
    prose = "## Plan\n\n**now** [notes](https://example.com/a_b) my_var_name"
    [text] = await answered(f"{prose}\n\n| item | qty |\n|---|---|\n| pens | 2 |")
    assert text == f"{prose}\n\n```\nitem  qty\n----  ---\npens  2\n```"
    [block] = slack.posts("1")[-1]["blocks"]
    assert (block["type"], slack.unfurls) == ("markdown", [])


async def test_g2_called_into_a_discussion_the_bot_knows_who_said_what(serve, slack, model):
    hub = await serve(slack)
    root = await settled(hub, slack, slack.say("1", "1", "deploy is Friday", group=True, mention=False))
    here = {"group": True, "thread": root}
    await settled(hub, slack, slack.say("1", "2", "ref1x", **here))
    await settled(hub, slack, slack.say("1", "3", "", mention=False, fields={"text": "<@U1> moved to Monday"}, **here))
    await settled(hub, slack, slack.say("1", "2", "when is the deploy? ref2x", **here))
    lines = model.calls[-1].text("user").splitlines()
    assert any("user1" in line and "deploy is Friday" in line for line in lines)
    assert any("user3" in line and "@user1 moved to Monday" in line for line in lines)
    assert [slack.thread_of(bubble) for bubble in slack.bubbles["1"]] == [slack.ts_of(root)] * 2


async def test_k3_neither_an_echo_nor_another_bot_starts_a_run(serve, slack, model):
    hub = await serve(slack)
    root = await settled(hub, slack, slack.say("1", "1", "ref1x", group=True))
    await settled(hub, slack, slack.say("1", "9", "thanks!", group=True, thread=root, bot=True))
    assert (len(model.calls), len(slack.bubbles["1"])) == (1, 1)


async def test_commands_work_in_all_three_spellings_and_where_the_bot_is_no_member(serve, slack, model):
    hub = await serve(slack)
    slack.not_member.add("3")
    await settled(hub, slack, slack.say("1", "1", "!help", group=True, mention=False))
    await settled(hub, slack, slack.say("2", "1", "/help", group=True))
    await settled(hub, slack, slack.slash("3", "1", "hubbub", group=True))
    assert ["!new" in slack.transcript(chat) for chat in "123"] == [True] * 3
    assert not model.calls


async def test_what_was_written_during_downtime_is_answered_once_and_in_order(serve, slack):
    slack.retry_delays = ()
    hub = await serve(slack)
    root = await settled(hub, slack, slack.say("2", "1", "ref1x", group=True))
    await hub.stop()
    await until(lambda: not slack.sockets)
    await slack.say("2", "1", "ref2x", group=True, thread=root)
    await slack.say("1", "1", "ref3x")
    await hub.start()
    await hub.connected()
    await slack.say("1", "1", "ref4x")
    await slack.wait_for("2", "ack2x")
    await slack.wait_for("1", "ack4x")
    await hub.idle()
    acks = {chat: [word for word in slack.transcript(chat).split() if word.startswith("ack")] for chat in "12"}
    assert acks == {"1": ["ack3x", "ack4x"], "2": ["ack1x", "ack2x"]}


async def test_an_answer_whose_response_was_lost_is_read_back_and_not_repeated(serve, slack):
    hub = await serve(slack)
    slack.lose_response.add("chat.postMessage")
    await settled(hub, slack, slack.say("1", "1", "ref1x"))
    assert (len(slack.bubbles["1"]), slack.calls["chat.postMessage"]) == (1, 1)
    assert "ack1x" in slack.transcript("1")


async def test_a_stream_is_finished_after_kill_9(serve, slack, model):
    model.talk = 30
    hub = await serve(slack, process=True)
    await slack.say("1", "1", "ref1x", group=True)
    await until(slack.open_streams)
    await hub.kill()
    model.talk, model.script = 0, lambda _: Answer("A second attempt.")
    await hub.start()
    await slack.wait_for("1", "A second attempt.")
    await hub.idle()
    assert (slack.transcript("1"), slack.open_streams()) == ("A second attempt.", 0)


async def test_g3_two_workspaces_share_no_history(serve, slack, model, running):
    other = await running(Slack(name="other", team="T2", bot_token="xoxb-other", app_token="xapp-other"))
    hub = await serve(slack, other)
    await settled(hub, slack, slack.say("1", "1", "ref1x"))
    await settled(hub, other, other.say("1", "1", "ref2x"))
    assert "ref1x" not in model.calls[-1].text()
    assert "ack2x" in other.transcript("1")


async def test_a_post_that_landed_behind_a_gateway_timeout_shows_once(answered, slack):
    slack.gateway_gives_up = True
    slack.lose_response.add("chat.postMessage")
    assert await answered("once") == ["once"]


async def test_two_people_who_use_the_command_in_their_own_direct_chat_share_no_thread(serve, slack, model):
    slack.not_member.add("8")
    hub = await serve(slack)
    await settled(hub, slack, slack.slash("8", "1", "hubbub", "how do I resign ref1x", group=False))
    await settled(hub, slack, slack.slash("8", "2", "hubbub", "what was asked ref2x", group=False))
    assert ["resign" in call.text() for call in model.calls] == [True, False]
    assert ("ack1x" in slack.transcript("8"), slack.bubbles["1"]) == (True, [])  # shown where it was asked


@pytest.mark.parametrize("command", ["login", "connect", "lark login"])
async def test_what_is_tied_to_ones_own_chat_is_refused_in_a_channel_even_unseen(serve, slack, model, command):
    hub = await serve(
        slack, lark={"app_id": "cli_1", "app_secret": "unused-secret", "accounts_url": model.url.removesuffix("/v1")}
    )
    await settled(hub, slack, slack.slash("3", "1", "hubbub", command, group=True))
    assert "in a private chat" in slack.transcript("3")


async def test_a_reminder_made_in_a_colleagues_direct_chat_arrives_in_ones_own(serve, slack):
    slack.not_member.add("8")
    hub = await serve(slack)
    await settled(hub, slack, slack.slash("8", "1", "hubbub", "remind in 1s call back", group=False))
    await slack.wait_for("1", "⏰ call back")
