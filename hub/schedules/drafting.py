"""Applies what someone asked for to a job, and refuses what cannot work."""

import asyncio
import re
from collections.abc import Mapping
from datetime import datetime
from zoneinfo import ZoneInfo

from agent.contract import Requester
from agent.web.guard import WebError
from commands.rules import DAY, next_after
from commands.schedules import Actor
from commands.timezone import find_zone
from commands.voice import Refusal, later
from commands.when import read_length, read_skips, read_when, read_when_first_or_last
from hub.schedules import checking, clock, sources
from hub.schedules.checking import Setting
from hub.teams import sharing
from hub.turns.turn import Workshop
from storage import conversations
from storage.conversations import Conversation
from storage.schedules import Job, Place, Rule, Task

MOST_CHARACTERS = 8000
MOST_OF_EACH = 25  # destinations, feeds, chats and tools
LATEST = 7 * DAY


def address(chat: Conversation) -> str:
    return f"{chat.account.name}:{chat.chat}"


def _listed(options: Mapping[str, str], name: str, separator: str = r"[,，、\s]+") -> list[str]:
    """`none` empties a list."""
    parts = re.split(separator, " ".join(options[name].split()))
    values = list(dict.fromkeys(filter(None, map(str.strip, parts))))
    if len(values) > MOST_OF_EACH and name != "skip":
        raise Refusal(
            later("`--{name}` takes at most {most}. Split this into several jobs."), name=name, most=MOST_OF_EACH
        )
    return [] if [each.lower() for each in values] == ["none"] else values


def read_rule(rule: Rule, words: str, options: Mapping[str, str]) -> tuple[Rule, str]:
    """The changed rule, and the text that followed the time. Blocks."""
    zone, text = find_zone(options["zone"]) if "zone" in options else rule.zone, words
    skip = read_skips(_listed(options, "skip")) if "skip" in options else rule.skip
    if "when" in options:
        rule, rest = read_when(options["when"], zone, clock.now())
        if rest:
            raise Refusal(
                later("I do not understand {rest} in that time. Write one such as `every day at 9am`."), rest=rest[:60]
            )
    elif words or not (rule.at or rule.cron):
        rule, text = read_when_first_or_last(words, zone, clock.now())
    elif zone != rule.zone:
        if rule.at:  # the same time on the wall clock
            local = datetime.fromtimestamp(rule.at, ZoneInfo(rule.zone))
            rule = rule._replace(at=local.replace(tzinfo=ZoneInfo(zone)).timestamp())
        rule = rule._replace(zone=zone)
    return rule._replace(skip=skip), text


def first_time(rule: Rule) -> float:
    if (due := next_after(rule, clock.now())) is None:
        raise Refusal(later("That would never run. Give a later time, such as `tomorrow 9am`, or skip fewer dates."))
    return due


def read_task(task: Task, text: str, options: Mapping[str, str]) -> Task:
    if text and "text" in options:  # as in "lunch —text Bo first", where one of the two would be lost
        raise Refusal(later("The text is given twice: after the time, and after `--text`. Keep one."))
    text = options.get("text", "").strip() or text or task.text
    if not 0 < len(text) <= MOST_CHARACTERS:
        message = later("After the time, say what to do, in up to {most} characters: {p}remind in 10m stretch")
        raise Refusal(message, most=MOST_CHARACTERS)
    if text != task.text:  # the approval was for other instructions
        task = task._replace(text=text, tools=())
    if "tools" in options:
        task = task._replace(tools=tuple(name[:100] for name in _listed(options, "tools")))
        if not all(re.fullmatch(r"[\w.-]+", name) for name in task.tools):  # a pattern would approve nothing
            raise Refusal(later("Give each tool by its full name, as in `--tools bash,web_fetch`."))
    if "feeds" in options:
        task = task._replace(feeds=tuple(_listed(options, "feeds", r"[,，]?\s+|[,，](?=https?://)")))
    if "language" in options:
        task = task._replace(language="" if options["language"] in ("auto", "none") else options["language"][:40])
    if "late" in options:
        if not 60 <= (late := read_length(options["late"])) <= LATEST:
            raise Refusal(later("A job may be late by one minute to seven days, as with `--late 2h`."))
        task = task._replace(late=late)
    if "thread" in options:
        if (thread := options["thread"].lower()) not in ("same", "fresh"):
            raise Refusal(later("Write `--thread same` or `--thread fresh`."))
        task = task._replace(same_thread=thread == "same")
    return task


async def find_places(shop: Workshop, actor: Actor, task: Task, options: Mapping[str, str]) -> Task:
    requester, here = Requester.of(actor.here, actor.person), actor.here
    if "to" in options:
        found: dict[int, Place] = {}
        for name in _listed(options, "to", r"[,，、]|\s+(?:and\s+)?(?=#|\w+:)") or ["here"]:
            # In a topic, `channel` is the chat that holds it.
            wanted = address(here) if name.lower() == "channel" else name
            chat = await sharing.find_chat(shop, requester, wanted)
            found.setdefault(chat.id, Place(chat.id, name if name.startswith("#") else address(chat)))
        task = task._replace(to=tuple(found.values()))
    if "chats" in options:
        to = [await shop.db.read(conversations.get, place.conversation_id) for place in task.to]
        read = [await sharing.may_share(shop, requester, name, to) for name in _listed(options, "chats")]
        task = task._replace(chats=tuple({source.address: source.name for source in read}.items()))
    return task


async def check(shop: Workshop, job: Job, known_feeds: tuple[str, ...]) -> Setting:
    """Nobody will be there to ask when it runs, so everything is tried now."""
    task, setting = job.task, await shop.db.read(checking.setting_of, job)
    if task.reminder and (task.feeds or task.chats or task.tools or task.same_thread):
        raise Refusal(later("A reminder only posts its text. For sources or tools, use {p}schedule."))
    if task.same_thread and [place.conversation_id for place in task.to] != [job.conversation_id]:
        raise Refusal(later("A job that posts elsewhere cannot see this thread. Add `--thread fresh`."))
    checking.check_channels(shop, job, setting)
    await checking.check_membership(shop, job, setting)
    for source, _ in task.chats:
        await sharing.may_share(shop, setting.requester, source, setting.destinations)
    new = [url for url in task.feeds if url not in known_feeds]
    for failure in await asyncio.gather(*(_try_feed(shop, url) for url in new)):
        if failure:
            raise failure
    return setting


async def _try_feed(shop: Workshop, url: str) -> Refusal | None:
    name = url[:60]
    try:
        name = sources.feed_name(url)
        await sources.read_feed(url, shop.resources.settings().web)
    except WebError as error:
        message = later("I could not read {name}: {reason}. Give a feed's address, as in `--feeds example.com/rss`.")
        return Refusal(message, name=name, reason=str(error).rstrip("."))
    return None
