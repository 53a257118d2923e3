"""A digest of a Slack channel and a feed, pushed to several platforms."""

import asyncio
import re

from tests.harness import reply, texts, until
from tests.simulators.feishu import Feishu
from tests.simulators.model import Answer


async def link(slack, platform, chat):
    """Slack's user 1 shows that this private chat is theirs too."""
    await platform.say(chat, chat, re.search(r"!connect [\w-]+", await reply(slack, "1", "!connect"))[0])
    await confirm(platform, chat)
    await confirm(slack, "1")


async def confirm(platform, chat):
    asked = await until(lambda: re.search(r"connect confirm \d+", "".join(texts(platform, chat)[-1:])))
    await reply(platform, chat, f"!{asked[0]}")


async def test_a_digest_set_up_in_slack_survives_a_kill_and_arrives_once_everywhere(
    serve, running, slack, telegram, model, feeds
):
    feishu = await running(Feishu())
    slack.room("9", "eng", ["1", "2"])
    hub = await serve(slack, telegram, feishu, process=True, web=feeds.allowed)
    await link(slack, telegram, "5")
    await hub.idle()
    await link(slack, feishu, "6")
    feeds.items["news"] = ["Comet seen"]
    await slack.say("9", "2", "The build is green again", group=True, mention=False)
    job = {"action": "add", "when": "in 2s", "text": "Sum up the news", "chats": "#eng", "feeds": f"{feeds.url}/news"}
    job["to"] = "#eng, me on telegram, me on feishu"
    model.play(Answer(tool=("schedule", job)), Answer("Set."), Answer("Half a dig", hold=asyncio.Event()))
    await slack.say("9", "1", "in a moment, sum up #eng and the wire, here and to my phones", group=True)
    await until(lambda: any("Comet seen" in call.text() for call in model.calls))

    await hub.kill()
    model.script = lambda call: Answer("Today: " + ", ".join(re.findall("Comet seen|The build is green", call.text())))
    await hub.start()
    places = ((slack, "9"), (telegram, "5"), (feishu, "6"))
    for platform, chat in places:
        await platform.wait_for(chat, "Today: ")
    await hub.idle()
    for platform, chat in places:
        assert [text for text in texts(platform, chat) if "Today" in text or "Half" in text] == [
            "Today: Comet seen, The build is green"
        ]


async def test_a_private_channels_text_never_reaches_a_public_one(serve, slack, model):
    slack.room("8", "board", ["1"], private=True)
    slack.room("9", "general", ["1", "2"])
    slack.room("7", "eng", ["1", "2"])
    hub = await serve(slack)
    assert "private" in await reply(slack, "1", "!schedule every 1d sum up --chats #board --to #general")
    assert "Reads: #eng" in await reply(slack, "1", "!schedule every 1d sum up --chats #eng --to #general")

    slack.room("7", "eng", ["1"], private=True)
    await slack.say("7", "1", "We are selling the company", group=True, mention=False)
    await hub.stop()  # which forgets what Slack said of the channel
    await hub.start()
    await reply(slack, "1", "!schedule run 1")
    await slack.wait_for("9", "I could not read #eng")
    assert model.calls == []


async def test_a_digest_is_no_news_in_the_channel_that_it_reads(serve, slack, model):
    slack.room("9", "eng", ["1", "2"])
    hub = await serve(slack)
    await slack.say("9", "2", "The build is green", group=True, mention=False)
    await reply(slack, "1", "!schedule every 1d sum up --chats #eng --to #eng")
    for _ in range(2):
        await reply(slack, "1", "!schedule run 1")
        await hub.idle()
    assert [row["state"] for row in hub.rows("SELECT state FROM schedule_runs")] == ["ran", "quiet"]
    assert len(model.calls) == len(slack.bubbles["9"]) == 1


async def test_channel_and_me_on_feishu_as_destinations_of_the_command(serve, running, slack, model, clock):
    feishu = await running(Feishu())
    slack.room("9", "eng", ["1", "2"])
    hub = await serve(slack, feishu, timezone="UTC")
    await link(slack, feishu, "6")
    await slack.say("9", "1", "!schedule at 9am write it --to channel, me on feishu", group=True)
    await until(lambda: hub.rows("SELECT 1 FROM schedules"))
    model.play(Answer("Today: rain"))
    await clock.reach(hub, "2027-03-01 09:00")
    [post] = [each for each in slack.posts("9") if "Today: rain" in str(each)]
    assert "thread_ts" not in post
    assert texts(feishu, "6")[-1] == "Today: rain"
