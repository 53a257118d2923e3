"""The store in Hubbub's own database."""

import asyncio
from collections.abc import Callable, Collection, Sequence
from heapq import nlargest
from typing import NamedTuple, TypeVar

from cachetools import LRUCache
from sqlalchemy import Connection

from agent.budgets import Meter
from agent.memory.forgetting import Forgotten
from agent.memory.meaning import Meaning
from agent.memory.words import WORDS, terms
from agent.toolset import Resources
from storage import memory
from storage.memory import Draft, Fact
from storage.memory_audience import Audience, Shelf, shelves_of

T = TypeVar("T")
QUERY_CHARACTERS = 1000
QUERY_TERMS = 100
CANDIDATES = 30
WORDS_WEIGHT = 0.1  # what one rare word in common adds to the similarity of meaning


class _View(NamedTuple):
    shelves: list[Shelf]  # those that hold something
    forgotten: Forgotten


def _read_view(db: Connection, audience: Audience) -> _View:
    held = [shelf for shelf in shelves_of(db, audience, "facts") if shelf.size]
    return _View(held, Forgotten(memory.tombstones(db, audience)))


class SqlStore:
    def __init__(self, resources: Resources) -> None:
        self._db, self._meaning = resources.db, Meaning(resources)
        self._views: LRUCache[Audience, _View] = LRUCache(2048)
        self._changes = 0

    async def run(self) -> None:
        await self._meaning.run()

    async def _view(self, audience: Audience) -> _View:
        while (view := self._views.get(audience)) is None:
            before, view = self._changes, await self._db.read(_read_view, audience)
            if before == self._changes:
                self._views[audience] = view
        return view

    async def _change(self, audience: Audience, change: Callable[[Connection], T]) -> T:
        async def write() -> T:
            try:
                return await self._db.write(change)
            finally:
                self._changes += 1
                touched = set(audience.own)
                for stale in [each for each in self._views if touched.intersection((*each.own, each.workspace))]:
                    del self._views[stale]

        return await asyncio.shield(write())  # a cancelled write may still commit

    async def add(self, audience: Audience, drafts: Sequence[Draft], meter: Meter) -> list[int]:
        found = await asyncio.to_thread(lambda: {draft.text: terms(draft.text) for draft in drafts})
        words = WORDS._replace(terms=lambda text: found.get(text) or terms(text))
        ids = await self._change(audience, lambda db: memory.add(db, audience, drafts, words))
        self._meaning.catch_up(audience, meter)
        return ids

    async def forget(self, audience: Audience, ids: Collection[int] | None) -> int:
        if ids is None:
            return await self._change(audience, lambda db: memory.clear(db, audience, WORDS))
        return await self._change(audience, lambda db: memory.forget(db, audience, ids, WORDS))

    async def forgotten(self, audience: Audience) -> Forgotten:
        return (await self._view(audience)).forgotten

    async def get(self, audience: Audience, ids: Collection[int]) -> list[Fact]:
        return await self._db.read(memory.get, audience, ids) if ids else []

    async def own(self, audience: Audience) -> list[Fact]:
        facts = await self._db.read(memory.own, audience)
        if len({fact.number for fact in facts}) == len(facts):
            return facts
        await self._db.write(memory.renumber, audience, WORDS)
        return await self._db.read(memory.own, audience)

    async def profile(self, audience: Audience, most: int) -> list[Fact]:
        held = (await self._view(audience)).shelves
        return await self._db.read(memory.profile, audience, held, most) if held else []

    async def search(self, audience: Audience, query: str, most: int, meter: Meter | None) -> list[Fact]:
        if not (held := (await self._view(audience)).shelves) or not query.strip():
            return []
        if len(query) > QUERY_CHARACTERS:  # the question about a long paste is at one of its ends
            query = f"{query[-QUERY_CHARACTERS // 2 :]}\n{query[: QUERY_CHARACTERS // 2]}"
        near = await self._meaning.similar(audience, query, meter) if meter else {}
        wanted = terms(query)[:QUERY_TERMS]
        scores = await self._db.read(memory.search, audience, held, wanted, CANDIDATES if near else most)
        for fact in await self.get(
            audience, [each for each in nlargest(most, near, near.__getitem__) if near[each] > 0]
        ):
            scores.setdefault(fact, 0)
        return sorted(scores, key=lambda f: (near.get(f.id, 0) + WORDS_WEIGHT * scores[f], f.id), reverse=True)[:most]
