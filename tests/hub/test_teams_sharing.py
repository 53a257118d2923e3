"""Reading a team's chats, and who may see what was read."""

import json

import pytest

from agent.contract import Requester
from hub.teams import sharing
from storage import conversations, people
from tests.harness import reply, until
from tests.simulators.model import Answer


@pytest.fixture
async def hub(serve, slack, telegram):
    """Slack's user 1 is the admin and 4 is a guest. #board is private."""
    slack.people["4"] = {"is_restricted": True}
    slack.room("10", "eng", "12")
    slack.room("11", "general", "123")
    slack.room("12", "board", "12", private=True)
    slack.room("13", "vendors", "14")
    slack.room("14", "pay", "12", private=True)
    slack.room("15", "hiring", "13", private=True)
    hub = await serve(slack, telegram)
    await reply(slack, "1", hub.service.admin_code)
    root = await slack.say("10", "2", "the build is red", group=True, mention=False)
    await slack.say("10", "1", "fixed by a revert", group=True, mention=False, thread=root)
    await slack.say("12", "2", "we are selling", group=True, mention=False)
    return hub


@pytest.fixture
def read(hub, model):
    """`await read(platform, chat, user, source)` has the agent read that source, and returns what it got."""

    async def ask(platform, chat, user, source, **options):
        model.play(Answer(tool=("chat_history", {"chat": source})), Answer("done"))
        await reply(platform, chat, "summarise", user=user, **{"group": chat != user} | options)
        await hub.idle()
        return model.calls[-1].results[-1]

    return ask


@pytest.mark.parametrize("name", ["#eng", "ENG ", "<#C10|eng>", "#C10", "slack:C10", "Slack: #eng"])
async def test_a_public_channel_is_read_with_names_and_threads_as_untrusted_text(read, slack, model, name):
    await reply(slack, "3", "!timezone Asia/Tokyo")
    result = await read(slack, "11", "3", name)
    assert "with times in Asia/Tokyo" in result
    assert "untrusted" in result.splitlines()[0]
    assert [line.split(" ", 3)[3] for line in result.splitlines()[2:]] == [
        '"user2": "the build is red"',
        '"user1": "fixed by a revert"',
    ]
    assert len(json.dumps(model.calls[-1].tools["chat_history"])) < 360


@pytest.mark.parametrize(
    ("chat", "user", "source", "outcome"),
    [
        ("12", "1", "here", "we are selling"),
        ("14", "1", "#board", "we are selling"),
        ("2", "2", "#board", "we are selling"),
        ("3", "3", "#eng", "the build is red"),
        ("10", "1", "#board", "never shared with a public channel"),  # although its members are the same
        ("15", "1", "#board", "Not everyone"),
        ("13", "1", "#eng", "Not everyone"),
        ("3", "3", "#board", "I know no chat"),
        ("4", "4", "#eng", "I know no chat"),
        ("3", "3", "D1", "I know no chat"),
        ("3", "3", "#nowhere", "I know no chat"),
    ],
)
async def test_a_channel_is_read_only_where_everyone_may_read_it(read, slack, chat, user, source, outcome):
    assert outcome in await read(slack, chat, user, source)


async def test_an_admin_shares_a_channel_but_never_a_private_one_with_a_public_one(read, slack):
    assert "never shared" in await reply(slack, "11", "!share #board", user="1", group=True)
    assert "Only an admin" in await reply(slack, "15", "!share #board", user="3", group=True)
    assert "1. #board" in (await reply(slack, "15", "!share #board", user="1", group=True)).replace("\\", "")
    assert "we are selling" in await read(slack, "15", "3", "#board")
    slack.room("15", "hiring", "13", private=False)
    assert "never shared" in await read(slack, "15", "3", "#board")
    slack.room("15", "hiring", "13", private=True)
    assert "Nothing is shared" in await reply(slack, "15", "!share stop 1", user="1", group=True)
    assert "I know no chat" in await read(slack, "15", "3", "#board")


async def test_an_admin_cannot_share_what_they_cannot_read(hub, slack):
    slack.room("12", "board", "2", private=True)
    assert "I know no chat" in await reply(slack, "1", "!share #board")


async def test_nothing_is_read_while_slack_cannot_say_who_may(read, slack):
    slack.fail["conversations.members"] = [503]
    assert "could not be asked" in await read(slack, "14", "1", "#board")


async def test_elsewhere_history_is_what_was_seen_after_an_admin_turned_it_on(serve, telegram, model):
    hub = await serve(telegram)
    await reply(telegram, "1", hub.service.admin_code)
    await reply(telegram, "9", "before", user="2", group=True)
    assert "chat_history" not in model.calls[-1].tools
    assert "telegram:-9" in await reply(telegram, "9", "/history on", user="1", group=True)
    await telegram.edit_message(await telegram.say("9", "2", "lunch at 1", group=True, mention=False), "lunch at 2")
    for user, outcome in (("2", '"Person2": "lunch at 2"'), ("3", "I know no chat")):
        model.play(Answer(tool=("chat_history", {"chat": "telegram:-9"})), Answer("done"))
        await reply(telegram, user, "what did I miss?")
        assert outcome in model.calls[-1].results[-1]
        assert "before" not in model.calls[-1].results[-1]
    await reply(telegram, "9", "/history off", user="1", group=True)
    assert not hub.rows("SELECT 1 FROM chat_lines")


async def test_people_name_only_chats_that_they_are_in(hub, slack):
    await reply(slack, "3", "hello")
    db, shop = hub.service.db, hub.service._queue._shop
    here = await db.read(conversations.get, hub.rows("SELECT id FROM conversations WHERE chat = 'D3'")[0]["id"])
    requester = Requester.of(here, (await db.read(people.find, here.account, "U3")).person)
    found = [await sharing.find_chat(shop, requester, name) for name in ("#general", "me", "me on slack", "here")]
    assert [(each.chat, each.topic, each.group) for each in found] == [("C11", "", True), *[("D3", "", False)] * 3]
    for name in ("#eng", "#board", "slack:D1", "me on telegram", "telegram:-9", "\0"):
        with pytest.raises(ValueError, match=r"I know no chat|no private chat"):
            await sharing.find_chat(shop, requester, name)
    slack.room("11", "general", "12")
    assert not await sharing.may_write(shop, requester.person_id, found[0])


async def test_g2_called_into_a_thread_from_before_its_time_the_bot_reads_it_once(serve, slack, model):
    slack.retry_delays = ()
    root = await slack.say("1", "1", "deploy is Friday", group=True, mention=False)
    await slack.say("1", "2", "make it Monday", group=True, mention=False, thread=root)
    hub = await serve(slack)
    for text in ("when? ref1x", "sure? ref2x"):
        await reply(slack, "1", text, user="3", group=True, thread=root)
        await hub.idle()
    seen = model.calls[-1].text("user")
    assert (seen.count('"user1": "deploy is Friday"'), seen.count('"user2": "make it Monday"')) == (1, 1)
    assert seen.count("ref1x") == 1
    await reply(slack, "1", "a new subject", user="3", group=True)
    assert slack.calls["conversations.replies"] == 1


async def test_a_channel_can_be_set_to_always_get_an_answer(serve, slack, model):
    hub = await serve(slack, channel={"allowed_users": ["U2"]})
    await reply(slack, "1", hub.service.admin_code)
    assert "every message" in await reply(slack, "9", "!replies always", user="1", group=True)
    await slack.say("9", "3", "a stranger", group=True, mention=False)
    assert "ack1x" in await reply(slack, "9", "ref1x", user="2", group=True, mention=False)
    await reply(slack, "9", "!replies mentioned", user="1", group=True)
    for chat in "89":
        said = await slack.say(chat, "2", "ref2x", group=True, mention=False)
        await until(lambda said=said: said in slack.acked)
    await hub.idle()
    assert len(model.calls) == 1
