"""Reads a digest's feeds and chats, and keeps only what it has not reported."""

import asyncio
import hashlib
from datetime import UTC, datetime
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

from agent.prompt import UNTRUSTED, quoted
from agent.web import seen
from agent.web.feeds import Feed, Item, parse_feed
from agent.web.fetching import fetch, web_url
from agent.web.guard import WebError
from agent.web.settings import WebSettings
from commands.rules import DAY, next_after
from commands.voice import Refusal, Voice
from hub.schedules.checking import Setting
from hub.teams import sharing
from hub.turns.turn import Workshop
from storage import schedules_runs as runs
from storage.schedules import Job

MOST_ITEMS = 100  # for one run, shared among its feeds
MOST_LINES = 400  # likewise among its chats
MOST_CHARACTERS = 400  # of each
MOST_REMEMBERED = 1000  # for each feed, beyond those that it still lists
_UNDATED = datetime.min.replace(tzinfo=UTC)


class Reading(NamedTuple):
    """What one source gave."""

    text: str = ""  # empty if it has nothing new
    links: tuple[str, ...] = ()
    position: object = None  # where the next reading starts, once this one has been reported
    failure: str = ""  # for the recipients
    reason: str = ""  # for the owner


class News(NamedTuple):
    material: str
    links: list[str]  # as digests, which let the agent fetch them
    positions: dict[str, Any]
    failures: list[str]
    reasons: list[str]


def feed_name(url: str) -> str:
    """Without a password or a query, either of which may be a key."""
    parsed = web_url(url)
    return f"{parsed.host}{parsed.path}".rstrip("/")[:100]


async def read_feed(url: str, settings: WebSettings) -> Feed:
    return await asyncio.to_thread(parse_feed, await fetch(url, settings))


async def gather(
    shop: Workshop, job: Job, setting: Setting, positions: dict[str, Any], now: float, voice: Voice
) -> News:
    task, web = job.task, shop.resources.settings().web
    readings = await asyncio.gather(
        *(_feed(url, positions.get(url), MOST_ITEMS // len(task.feeds), web, voice) for url in task.feeds),
        *(_chat(shop, job, setting, chat, positions.get(chat[0], now - _period(job)), voice) for chat in task.chats),
    )
    texts = [each.text for each in readings if each.text]
    return News(
        "\n\n".join([UNTRUSTED, *texts]) if texts else "",
        seen.digests(link for each in readings for link in each.links),
        {
            name: positions.get(name) if each.failure else each.position
            for name, each in zip((*task.feeds, *dict(task.chats)), readings, strict=True)
            if name in positions or not each.failure
        },
        [each.failure for each in readings if each.failure],
        [each.reason or each.failure for each in readings if each.failure],
    )


def _period(job: Job) -> float:
    """How far back the first run reads: a day, or as far as its runs are apart."""
    start = job.next_at or 0
    return max(DAY, min((next_after(job.rule, start) or start) - start if start else 0, 31 * DAY))


def _key(item: Item) -> str:
    return hashlib.blake2b(item.id.encode(errors="replace"), digest_size=8).hexdigest()


async def _feed(url: str, reported: list[str] | None, most: int, web: WebSettings, voice: Voice) -> Reading:
    try:
        feed = await read_feed(url, web)
    except WebError as error:
        return Reading(failure=voice.say("I could not read {name}: {reason}", name=feed_name(url), reason=error))
    known, listed = set(reported or ()), {_key(item): item for item in feed.items}
    new = sorted((key for key in listed if key not in known), key=lambda k: listed[k].date or _UNDATED, reverse=True)
    waiting = set() if reported is None else set(new[most:])  # a feed's back numbers are no news; other items wait
    gone = [key for key in reported or () if key not in listed][:MOST_REMEMBERED]
    position = [*(key for key in listed if key not in waiting), *gone]
    if not (items := [listed[key] for key in new[:most]]):
        return Reading(position=position)
    lines = [f"New in the feed {quoted((feed.title or feed_name(url))[:MOST_CHARACTERS])}:"]
    for item in items:
        fields = (item.title[:MOST_CHARACTERS], item.link[:1000], item.summary[:MOST_CHARACTERS])
        lines.append(" ".join(["-", f"{item.date:%Y-%m-%d}" if item.date else "", *map(quoted, filter(None, fields))]))
    return Reading("\n".join(lines), tuple(item.link for item in items if item.link), position)


async def _chat(
    shop: Workshop, job: Job, setting: Setting, chat: tuple[str, str], since: float, voice: Voice
) -> Reading:
    (address, name), most = chat, MOST_LINES // len(job.task.chats)
    try:
        source = await sharing.may_share(shop, setting.requester, address, setting.destinations)
        lines = await sharing.read(shop, source, since, most)
    except Refusal as refusal:
        return Reading(failure=voice.say("I could not read {name}.", name=name), reason=refusal.told(voice))
    position, cut = max([since, *(line.sent_at for line in lines)]), f", the latest {most} only" * (len(lines) >= most)
    # The last digest is no news. Only a long post's last part has a known id, so the rest go by their author.
    ours = await shop.db.read(runs.sent_among, source.account.id, source.chat, [line.id for line in lines])
    bot, zone = {line.author for line in lines if line.id in ours}, ZoneInfo(job.rule.zone)
    if not (lines := [line for line in lines if line.sent_at > since and line.author not in bot]):
        return Reading(position=position)
    said = [
        f"- {datetime.fromtimestamp(line.sent_at, zone):%a %H:%M} {quoted(line.author)}: "
        + quoted(line.text[:MOST_CHARACTERS])
        for line in lines
    ]
    text = "\n".join([f"New in the chat {quoted(source.name)}{cut}:", *said])
    return Reading(text, position=position)
