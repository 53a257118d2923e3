"""Carries the news between processes, by LISTEN and NOTIFY."""

import asyncio
import inspect
import json
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any

import structlog

from agent.waiting import set_within
from hub.tasks import Background, back_off
from storage.database import Unavailable
from storage.news import MISSED
from storage.postgres import FAILURES, Postgres

log = structlog.get_logger()
CHANNEL = "hubbub"
PIECE = 7800  # a notification holds 8,000 bytes
LONGEST_PAUSE, QUIET_SECONDS, ANSWER_SECONDS = 1.0, 2.0, 5.0
# One transaction's notifications arrive together and in order, but equal ones are folded, hence each piece's number.
_NOTIFY = f"SELECT pg_notify('{CHANNEL}', piece) FROM unnest($1::text[]) AS piece"
_LOCK = "SELECT pg_{}(hashtextextended($1, 0))"


class Wire:
    def __init__(self, db: Postgres, background: Background) -> None:
        self._db, self._background = db, background
        self._unsent: list[tuple[str, Sequence[object]]] = []
        self._stirred = asyncio.Event()
        self._pieces: list[str] = []
        self._session: Any = None
        self._using = asyncio.Lock()
        db.news.send, db.news.only_here = self._send, self._only_here

    def _send(self, topic: str, args: Sequence[object]) -> None:
        if self._session:  # else everyone is told on reconnecting that they missed something
            self._unsent.append((topic, args))
            self._stirred.set()

    async def open(self) -> None:
        session = await self._db.connect()
        try:
            session.add_termination_listener(lambda _: self._stirred.set())
            await asyncio.wait_for(session.add_listener(CHANNEL, self._notified), ANSWER_SECONDS)
        except BaseException:
            session.terminate()
            raise
        self._session, self._pieces = session, []

    def close(self) -> None:
        if self._session:
            self._session.terminate()
        self._session, self._unsent = None, []

    async def run(self) -> None:
        failures = 0
        while True:
            try:
                if not self._session:
                    await self.open()
                    failures = 0
                    self.everyone_missed()
                await set_within(QUIET_SECONDS, self._stirred)
                await self.flush()  # an empty message shows whether the session still answers
            except FAILURES:
                self.close()
                await asyncio.sleep(min(LONGEST_PAUSE, back_off(failures := failures + 1)))

    def everyone_missed(self) -> None:
        self._send(MISSED, ())
        self._hear(MISSED, ())

    async def flush(self) -> None:
        self._stirred.clear()
        text, self._unsent = json.dumps(self._unsent), []
        starts = range(0, len(text), PIECE)
        pieces = [f"{self._db.process} {starts[-1] - start} {text[start : start + PIECE]}" for start in starts]
        await self._ask(_NOTIFY, pieces if text != "[]" else [])

    async def _ask(self, statement: str, value: object) -> object:
        async with self._using:
            if not self._session:
                raise ConnectionError("the database is down")
            try:
                async with asyncio.timeout(ANSWER_SECONDS):
                    rows = await self._session.fetch(statement, value)  # fetchval would stop at the first row
            except TimeoutError:
                self.close()
                raise
            return rows and rows[0][0]

    def _notified(self, session: object, pid: int, channel: str, payload: str) -> None:
        sender, left, piece = payload.split(" ", 2)
        if sender != self._db.process:
            self._pieces.append(piece)
            if left == "0":
                text, self._pieces = "".join(self._pieces), []
                for topic, args in json.loads(text):
                    self._hear(topic, args)

    def _hear(self, topic: str, args: Sequence[object]) -> None:
        for handler in self._db.news.handlers.get(topic, ()):
            try:
                if inspect.iscoroutine(work := handler(*args)):
                    self._background.spawn(self._patiently(work, partial(handler, *args)))
            except Exception:
                log.exception("news could not be acted on", topic=topic)

    async def _patiently(self, work: Awaitable[object], again: Callable[[], Awaitable[object]]) -> None:
        while True:
            with suppress(Unavailable):
                await work
                return
            await asyncio.sleep(LONGEST_PAUSE)
            work = again()

    @asynccontextmanager
    async def _only_here(self, name: str) -> AsyncIterator[bool]:
        mine = False
        with suppress(*FAILURES):
            mine = bool(await self._ask(_LOCK.format("try_advisory_lock"), name))
        try:
            yield mine
        finally:
            if mine:
                with suppress(*FAILURES):  # then the lock went with the session
                    await self._ask(_LOCK.format("advisory_unlock"), name)
