"""Indexing and searching past conversations. The words themselves stay in the transcript."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence

from sqlalchemy import Connection

from agent import prompt
from agent.contract import Stored
from agent.memory.background import Job, is_said, keepable
from agent.memory.forgetting import Forgotten
from agent.memory.words import sentences, terms
from agent.transcript import UNTRUSTED, marks_in
from storage import memory_past
from storage.database import Database
from storage.memory_audience import Audience
from storage.memory_past import Cursor, PastTurn

INDEX_SECONDS = 30.0
MOST_CHARACTERS = 20_000  # of one turn
TERMS_AT_ONCE = 1000  # keeps a commit short
QUERY_TERMS = 24
EXCERPT = 500


def _spoken(rows: Sequence[Stored]) -> list[tuple[str, str]]:
    """Who spoke, and what they said."""
    return [
        (row.body.get("author", "person" if row.role == "user" else "you"), row.body["text"])
        for row in rows
        if is_said(row.role, row.body) or (row.role == "assistant" and "text" in row.body)
    ]


def _dialogue(rows: Sequence[Stored]) -> str:
    return "\n".join(f"{who}: {text}" for who, text in _spoken(rows))[:MOST_CHARACTERS]


def _terms_of(turns: Sequence[PastTurn]) -> dict[int, list[int]]:
    """By the id of its first row, for as many turns as make one commit."""
    found, distinct = {}, set[int]()
    for turn in turns:
        spoken = "\n".join(text for _, text in _spoken([Stored(*row) for row in turn.rows]))
        found[turn.rows[0][0]] = held = terms(spoken[:MOST_CHARACTERS])
        distinct.update(held)
        if len(distinct) > TERMS_AT_ONCE:
            break
    return found


class Indexing(Job):
    name = "index"

    @property
    def delay(self) -> float:
        return INDEX_SECONDS

    async def take(self, thread_id: int, cursor: Cursor, turns: list[PastTurn]) -> bool:
        found = await asyncio.to_thread(_terms_of, turns)
        turns, settings = turns[: len(found)], self.resources.settings()

        def store(db: Connection) -> None:
            shelved = defaultdict(list)
            for kept in keepable(db, settings, turns):
                if held := found[kept.rows[0].id]:
                    shelved[kept.audience].append((kept.turn, held))
            for audience, passages in shelved.items():
                memory_past.index(db, audience, thread_id, passages)
            memory_past.move_cursor(db, thread_id, self.name, Cursor(turns[-1].rows[-1][0]))

        await self.db.write(store)
        return True


async def _rows(db: Database, audience: Audience, forgotten: Forgotten, shelf_id: int, number: int) -> list[Stored]:
    rows = [Stored(*row) for row in await db.read(memory_past.passage, audience, shelf_id, number)]
    return await asyncio.to_thread(forgotten.scrub, rows) if forgotten.count else rows


def _best_place(text: str, wanted: set[int]) -> int | None:
    best, place, at = 0, None, 0
    for sentence in sentences(text):
        for start in range(0, len(sentence), EXCERPT // 2):
            if (shared := len(wanted.intersection(terms(sentence[start : start + EXCERPT * 3 // 4])))) > best:
                best, place = shared, max(0, at + start - EXCERPT // 4)
        at += len(sentence)
    return place


async def search(
    db: Database, audience: Audience, forgotten: Forgotten, query: str, most: int
) -> tuple[list[str], bool]:
    """References for `excerpt`, and whether text from outside had a part in any of those turns."""
    wanted, references, tainted = terms(query[:MOST_CHARACTERS])[:QUERY_TERMS], list[str](), False
    for shelf_id, number in await db.read(memory_past.search, audience, wanted, 4 * most):
        rows = await _rows(db, audience, forgotten, shelf_id, number)
        if (place := await asyncio.to_thread(_best_place, _dialogue(rows), set(wanted))) is not None:
            references.append(f"{shelf_id}.{number}.{place}")
            tainted = tainted or UNTRUSTED in marks_in(rows)
        if len(references) == most:
            break
    return references, tainted


async def excerpt(db: Database, audience: Audience, forgotten: Forgotten, reference: str) -> str:
    shelf_id, number, place = map(int, reference.split("."))
    if not (rows := await _rows(db, audience, forgotten, shelf_id, number)):
        return ""
    day = max(prompt.local_time(row.body) for row in rows)
    return f"Conversation of {day:%Y-%m-%d}: {prompt.quoted(_dialogue(rows)[place : place + EXCERPT])}"
