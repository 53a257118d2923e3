"""Reads what was written while no socket was open, because Slack replays nothing."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial

from aiolimiter import AsyncLimiter
from tenacity import AsyncRetrying, RetryCallState, retry_if_exception_type, stop_after_attempt

from channels.contract import Inbox
from channels.errors import Rejected, RetryLater, UnknownOutcome
from channels.messages import Inbound
from channels.slack.api import Api, Json, TooMany
from channels.slack.inbound import Post, Reader, is_group, parsed

log = logging.getLogger(__name__)

HOLD_SECONDS = 10.0  # the longest that a live message waits for the older ones in its chat
OVERLAP_SECONDS = 60  # events arrive a little out of order, and repeats are dropped anyway
FURTHEST_SECONDS = 7 * 86_400
MOST_PAGES = 5  # of the list of chats, of one chat and of one thread
MOST_THREADS = 50  # in one chat
ATTEMPTS = 5
RIVAL_SECONDS = 60  # for which a frozen process's socket may go on taking a share of the messages


class CatchUp:
    """One connection's catch-up. The stored state is `first`, the time of the first ever connection,
    and `heard`, the time up to which everything is stored.
    """

    def __init__(self, api: Api, reader: Reader, inbox: Inbox, tasks: asyncio.TaskGroup) -> None:
        self._api, self._reader, self._inbox, self._tasks = api, reader, inbox, tasks
        self._began = self._since = time.time()
        self._known: dict[str, list[str]] = {}  # each chat's threads in which the bot was addressed
        self._reads: dict[str, asyncio.Task[None]] = {}
        self._queues: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._running = self._gap = False
        self._rival_until = 0.0

    async def prepare(self) -> None:
        """Before the socket opens, so that nothing live is stored ahead of it."""
        state = await self._inbox.state()
        if "first" not in state:
            await self._inbox.accept(state=dict.fromkeys(("first", "heard"), f"{self._began:.6f}"))
            return
        heard = float(state["heard"]) - OVERLAP_SECONDS
        self._since = max(float(state["first"]), heard, self._began - FURTHEST_SECONDS)
        for seen in await self._inbox.conversations(self._since - FURTHEST_SECONDS):
            self._known.setdefault(seen.chat, []).extend([seen.topic] if seen.topic else [])
        self._running = True

    async def run(self, sockets: int) -> None:
        self._rival_until = time.monotonic() + RIVAL_SECONDS * (sockets > 1)
        if not self._running:
            return
        pace = AsyncLimiter(25, 45)  # leaves some of Tier 3 for live chats and for reading back
        chats = await self._patiently(self._memberships) or self._known
        for chat in sorted(chats, key=lambda chat: (chat not in self._known, is_group(chat))):
            if self._api.settings.rate_limit and chat not in self._reads:
                await pace.acquire()
            await self._read_once(chat)
        await asyncio.gather(*self._reads.values())
        self._running = False
        if not self._gap:
            await self._inbox.accept(state={"heard": f"{self._began:.6f}"})

    async def make_way(self, chat: str) -> None:
        """Hold a live message until its chat is read, which jumps the queue. Messages leave as they came."""
        rival = time.monotonic() < self._rival_until
        if self._running or rival or chat in self._queues:
            deadline = time.monotonic() + HOLD_SECONDS
            async with self._queues[chat]:
                if rival and chat in self._reads and self._reads[chat].done():
                    del self._reads[chat]
                if not (read := self._read_once(chat)).done():
                    await asyncio.wait([read], timeout=deadline - time.monotonic())

    def cursor(self, live: Inbound) -> dict[str, str] | None:
        """A live message moves the cursor only once nothing before it is unread."""
        return None if self._running or self._gap else {"heard": f"{max(live.sent_at, self._began):.6f}"}

    async def _memberships(self) -> list[str]:
        kinds = "im,mpim,private_channel,public_channel"
        pages = self._pages("users.conversations", "channels", types=kinds, exclude_archived=True)
        return [chat["id"] async for page in pages for chat in page]

    def _read_once(self, chat: str) -> asyncio.Task[None]:
        if chat not in self._reads:
            self._reads[chat] = self._tasks.create_task(self._read(chat))
        return self._reads[chat]

    async def _read(self, chat: str) -> None:
        posts = {post.ts: post for post in await self._patiently(partial(self._history, chat))}
        threads = [post.ts for post in posts.values() if float(post.latest_reply or 0) > self._since]
        threads += [root for root in self._known.get(chat, ()) if root not in posts]
        if len(threads) > MOST_THREADS:
            log.warning("Catching up was cut short: %s has more than %d active threads", chat, MOST_THREADS)
        for root in threads[:MOST_THREADS]:
            posts |= {post.ts: post for post in await self._patiently(partial(self._replies, chat, root))}
        missed = (self._reader.post(chat, posts[ts]) for ts in sorted(posts) if float(ts) > self._since)
        if messages := [message for message in missed if message]:
            await self._inbox.accept(*messages)

    async def _history(self, chat: str) -> list[Post]:
        """Newest first. The last page runs on past the gap, and so shows older threads with new replies."""
        posts: list[Post] = []
        async for page in self._pages("conversations.history", "messages", channel=chat):
            posts += parsed(page)
            if posts and float(posts[-1].ts) <= self._since:
                break
        return posts

    async def _replies(self, chat: str, root: str) -> list[Post]:
        oldest = f"{self._since:.6f}"
        pages = self._pages("conversations.replies", "messages", channel=chat, ts=root, oldest=oldest)
        return [post async for page in pages for post in parsed(page)]

    async def _pages(self, method: str, field: str, **args: object) -> AsyncIterator[list[Json]]:
        try:
            async for page in self._api.pages(method, field, MOST_PAGES, **args):
                yield page
        except TooMany as error:
            log.warning("Catching up was cut short: %s", error)

    async def _patiently[T](self, read: Callable[[], Awaitable[list[T]]]) -> list[T]:
        passing = (RetryLater, UnknownOutcome)
        retrying = AsyncRetrying(
            retry=retry_if_exception_type(passing), wait=_pause, stop=stop_after_attempt(ATTEMPTS), reraise=True
        )
        try:
            return await retrying(read)
        except (Rejected, *passing) as error:
            self._gap |= isinstance(error, passing)  # the cursor stays, so the next connection tries again
            log.warning("Could not catch up on everything: %s", error)
        return []


def _pause(state: RetryCallState) -> float:
    error = state.outcome.exception() if state.outcome else None
    return (error.seconds if isinstance(error, RetryLater) else 0) or 2.0**state.attempt_number / 4
