"""The facts in Hubbub's own database. None is given or changed outside the audience that is named."""

import asyncio
from collections.abc import Callable, Collection, Sequence
from functools import partial
from heapq import nlargest
from typing import NamedTuple

from cachetools import LRUCache
from sqlalchemy import Connection

from agent.budgets import Meter
from agent.memory.forgetting import Forgotten
from agent.memory.meaning import Meaning
from agent.memory.mirror import Mirror
from agent.memory.words import WORDS, terms
from agent.toolset import Resources
from storage import memory, memory_arrivals
from storage.memory import Draft, Fact
from storage.memory_audience import Audience, Shelf, revision, shelves_of
from storage.sqlite import Sqlite

QUERY_CHARACTERS = 1000
QUERY_TERMS = 100
CANDIDATES = 30
WORDS_WEIGHT = 0.1  # what one rare word in common adds to the similarity of meaning


class _View(NamedTuple):
    shelves: list[Shelf]  # those that hold something
    forgotten: Forgotten
    revision: tuple[int, int]


def _read_view(db: Connection, audience: Audience) -> _View:
    seen = revision(db, audience)  # first, so that a change meanwhile makes the view stale
    held = [shelf for shelf in shelves_of(db, audience, "facts") if shelf.size]
    return _View(held, Forgotten(memory.tombstones(db, audience), clearings=seen[1]), seen)


class Store:
    def __init__(self, resources: Resources) -> None:
        self._db, self._meaning, self._mirror = resources.db, Meaning(resources), Mirror(resources)
        self._views: LRUCache[Audience, _View] = LRUCache(2048)
        self._changes = 0
        self._shared = not isinstance(self._db, Sqlite)  # other processes may change it
        self._awaited: bool | None = None  # whether imported facts wait for anyone

    async def run(self) -> None:
        await asyncio.gather(self._meaning.run(), self._mirror.run())

    async def _view(self, audience: Audience) -> _View:
        if (
            self._shared
            and (old := self._views.get(audience))
            and old.revision != await self._db.read(revision, audience)
        ):
            self._views.pop(audience, None)
        while (view := self._views.get(audience)) is None:
            before, view = self._changes, await self._db.read(_read_view, audience)
            if before == self._changes:
                self._views[audience] = view
        return view

    async def _change[T](self, audience: Audience, change: Callable[[Connection], T]) -> T:
        async def write() -> T:
            try:
                result = await self._db.write(change)
            finally:
                self._changes += 1
                touched = set(audience.own)
                for stale in [each for each in self._views if touched.intersection((*each.own, each.workspace))]:
                    del self._views[stale]
            if self._mirror.settings:
                own = await self._db.read(shelves_of, audience, "facts", only_own=True)
                self._mirror.changed(shelf.id for shelf in own)
            return result

        return await asyncio.shield(write())  # a cancelled write may still commit

    async def add(self, audience: Audience, drafts: Sequence[Draft], meter: Meter) -> list[int]:
        """All or none. Returns an id for each draft: the known fact's, if it repeats one."""
        found = await asyncio.to_thread(lambda: {draft.text: terms(draft.text) for draft in drafts})
        words = WORDS._replace(terms=lambda text: found.get(text) or terms(text))
        ids = await self._change(audience, lambda db: memory.add(db, audience, drafts, words))
        self._meaning.catch_up(audience, meter)
        return ids

    async def welcome(self, person_id: int) -> None:
        """Take in what was imported for this person before they wrote."""
        if self._awaited is None:
            self._awaited = await self._db.read(memory_arrivals.any_waiting)
        if self._awaited:
            for audience, drafts in (await self._db.read(memory_arrivals.waiting_for, person_id)).items():
                await self._change(
                    audience, partial(memory_arrivals.admit, audience=audience, drafts=drafts, words=WORDS)
                )

    async def forget(self, audience: Audience, ids: Collection[int] | None) -> int:
        """Those of the audience's own facts, or with None all. Returns how many there were."""
        if ids is None:
            return await self._change(audience, lambda db: memory.clear(db, audience, WORDS))
        return await self._change(audience, lambda db: memory.forget(db, audience, ids, WORDS))

    async def forgotten(self, audience: Audience) -> Forgotten:
        return (await self._view(audience)).forgotten

    async def get(self, audience: Audience, ids: Collection[int]) -> list[Fact]:
        return await self._db.read(memory.get, audience, ids) if ids else []

    async def own(self, audience: Audience) -> list[Fact]:
        """Without the workspace's, by number. No two have the same one."""
        facts = await self._db.read(memory.own, audience)
        if len({fact.number for fact in facts}) == len(facts):
            return facts
        await self._db.write(memory.renumber, audience, WORDS)
        return await self._db.read(memory.own, audience)

    async def profile(self, audience: Audience, most: int) -> list[Fact]:
        held = (await self._view(audience)).shelves
        return await self._db.read(memory.profile, audience, held, most) if held else []

    async def search(self, audience: Audience, query: str, most: int, meter: Meter | None) -> list[Fact]:
        """The best first. Without a meter it asks no model and no service."""
        if not (held := (await self._view(audience)).shelves) or not query.strip():
            return []
        if len(query) > QUERY_CHARACTERS:  # the question about a long paste is at one of its ends
            query = f"{query[-QUERY_CHARACTERS // 2 :]}\n{query[: QUERY_CHARACTERS // 2]}"
        near: dict[int, float] = {}
        if meter and not audience.off:  # the words of someone who has opted out go to no further server
            near = await self._meaning.similar(audience, query, meter)
            served = await self._mirror.similar([shelf.id for shelf in held], query, CANDIDATES)
            near |= {fact: max(score, near.get(fact, score)) for fact, score in served.items()}
        wanted = terms(query)[:QUERY_TERMS]
        scores = await self._db.read(memory.search, audience, held, wanted, CANDIDATES if near else most)
        if nearest := [each for each in nlargest(CANDIDATES, near, near.__getitem__) if near[each] > 0]:
            scores = dict.fromkeys(await self._db.read(memory.current, audience, nearest), 0.0) | scores
        return sorted(scores, key=lambda f: (near.get(f.id, 0) + WORDS_WEIGHT * scores[f], f.id), reverse=True)[:most]
