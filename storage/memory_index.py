"""An inverted index in one plain table, the same on SQLite and PostgreSQL.

Each shelf has its own postings, so a search neither reads nor is slowed by anyone else's. A row lists, as one
character each, the members of a block of numbers that hold a term.
"""

import heapq
import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from sqlalchemy import Connection, bindparam, delete, func, select, text, update

from storage.memory_audience import Shelf
from storage.tables.memory import postings

BLOCK = 512  # a full row still fits in its page
MOST_POSTINGS = 4000  # past these, commoner terms only reorder what the rarer ones found
_FIRST_CHARACTER = 33

_P = postings.c
_APPEND = text(
    "INSERT INTO memory_postings VALUES (:shelf, :word, :part, :listed) ON CONFLICT (shelf_id, term, block)"
    " DO UPDATE SET members = memory_postings.members || excluded.members"
)
_ROW = (_P.shelf_id == bindparam("shelf"), _P.term == bindparam("word"), _P.block == bindparam("part"))
_STRIKE = update(postings).where(*_ROW).values(members=func.replace(_P.members, bindparam("listed"), ""))
_DROP_EMPTY = delete(postings).where(*_ROW, _P.members == "")
_FIND = select(_P.term, _P.block, _P.shelf_id, _P.members).where(
    _P.shelf_id.in_(bindparam("shelves", expanding=True)), _P.term.in_(bindparam("terms", expanding=True))
)


def _rows(shelf_id: int, terms: Mapping[int, Collection[int]]) -> list[dict[str, object]]:
    listed: dict[tuple[int, int], str] = defaultdict(str)
    for number, held in terms.items():
        block, offset = divmod(number, BLOCK)
        for term in held:
            listed[term, block] += chr(_FIRST_CHARACTER + offset)
    return [{"shelf": shelf_id, "word": term, "part": block, "listed": each} for (term, block), each in listed.items()]


def add(db: Connection, shelf_id: int, terms: Mapping[int, Collection[int]]) -> None:
    """`terms` are by number."""
    if rows := _rows(shelf_id, terms):
        db.execute(_APPEND, rows)


def remove(db: Connection, shelf_id: int, number: int, terms: Collection[int]) -> None:
    if rows := _rows(shelf_id, {number: terms}):
        db.execute(_STRIKE, rows)
        db.execute(_DROP_EMPTY, rows)


def empty(db: Connection, shelf_id: int) -> None:
    db.execute(delete(postings).where(_P.shelf_id == shelf_id))


def rank(db: Connection, shelves: Sequence[Shelf], terms: Sequence[int], most: int) -> list[tuple[float, int, int]]:
    """The best (score, number, shelf id), newest first among equals. A term that only one holds scores 1."""
    found: dict[int, list[tuple[int, int, str]]] = defaultdict(list)
    for term, block, shelf_id, members in db.execute(_FIND, {"shelves": [s.id for s in shelves], "terms": terms}):
        found[term].append((block, shelf_id, members))
    total, left = max(1, sum(shelf.size for shelf in shelves)), MOST_POSTINGS
    scores: dict[tuple[int, int], dict[str, float]] = defaultdict(dict)
    for count, rows in sorted((sum(len(row[2]) for row in rows), rows) for rows in found.values()):
        weight = math.log(1 + total / count) / math.log(1 + total)
        for block, shelf_id, members in sorted(rows, reverse=True):
            held = scores[block, shelf_id]
            for member in members if left > 0 else [each for each in held if each in members]:
                held[member] = held.get(member, 0) + weight
            left -= len(members)
    return heapq.nlargest(
        most,
        (
            (score, block * BLOCK + ord(member) - _FIRST_CHARACTER, shelf_id)
            for (block, shelf_id), held in scores.items()
            for member, score in held.items()
        ),
    )
