"""Past turns, as the background jobs read them and as a search finds them."""

from collections.abc import Collection, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, delete, exists, func, insert, select

from storage import memory, memory_index
from storage.memory_audience import WITHIN, Audience, change_shelf, hold_shelves, shelves_of, within
from storage.tables.core import threads, transcript, turns
from storage.tables.memory import cursors, passages, shelves

PAGE_ROWS = 100
PAGE_THREADS = 500
Row = tuple[int, int, str, dict[str, Any]]  # id, turn id, role and body


class PastTurn(NamedTuple):
    id: int
    conversation_id: int
    person_id: int
    started_at: float
    running: bool
    rows: list[Row]


class Cursor(NamedTuple):
    last_row: int = 0
    failures: int = 0


_T, _P = transcript.c, passages.c
_ROWS = (
    select(_T.id, _T.turn_id, _T.role, _T.body)
    .where(_T.thread_id == bindparam("thread"), _T.id > bindparam("after"))
    .order_by(_T.id)
)
_TURN = select(turns.c.id, turns.c.conversation_id, turns.c.person_id, turns.c.started_at)
_TURNS = _TURN.where(turns.c.id.in_(bindparam("ids", expanding=True)))
_PAGE = _ROWS.limit(bindparam("most"))
_LATEST = select(turns.c.id, turns.c.state).filter_by(thread_id=bindparam("thread")).order_by(turns.c.id.desc())
_LATEST = _LATEST.limit(1)
_ITS = (cursors.c.thread_id == bindparam("thread_id"), cursors.c.job == bindparam("job"))
_CURSOR = select(cursors.c.last_row, cursors.c.failures).where(*_ITS)
_DROP_CURSOR, _ADD_CURSOR = delete(cursors).where(*_ITS), insert(cursors)


def cursor(db: Connection, thread_id: int, job: str) -> Cursor:
    return Cursor(*db.execute(_CURSOR, {"thread_id": thread_id, "job": job}).first() or ())


def move_cursor(db: Connection, thread_id: int, job: str, to: Cursor) -> None:
    db.execute(_DROP_CURSOR, key := {"thread_id": thread_id, "job": job})
    db.execute(_ADD_CURSOR, key | to._asdict())


def threads_after(db: Connection, after: int, job: str) -> list[tuple[int, bool]]:
    """A page of the threads that are no sub-agent's, and whether each has rows that the job has not read."""
    mine = (cursors.c.thread_id == threads.c.id) & (cursors.c.job == job)
    unread = exists().where(_T.thread_id == threads.c.id, _T.id > func.coalesce(cursors.c.last_row, 0))
    query = select(threads.c.id, unread).outerjoin(cursors, mine).order_by(threads.c.id).limit(PAGE_THREADS)
    return [
        (row[0], row[1]) for row in db.execute(query.where(threads.c.id > after, threads.c.parent_turn_id.is_(None)))
    ]


def turns_after(db: Connection, thread_id: int, after: int, most: int = PAGE_ROWS) -> list[PastTurn]:
    """A page of whole turns past that row."""
    # The rows are read last, so that a turn which counts as finished has all of its own.
    finished = max((row.id - (row.state == "running") for row in db.execute(_LATEST, {"thread": thread_id})), default=0)
    rows: list[Any] = list(db.execute(_PAGE, {"thread": thread_id, "after": after, "most": most}))
    groups = [(turn_id, [tuple(row) for row in group]) for turn_id, group in groupby(rows, lambda row: row[1])]
    if len(rows) == most and not (groups := groups[:-1]):
        return turns_after(db, thread_id, after, 4 * most)
    about = {row[0]: row for row in db.execute(_TURNS, {"ids": [turn_id for turn_id, _ in groups]})}
    return [PastTurn(*about[turn_id], turn_id > finished, group) for turn_id, group in groups]


def cleared_through(db: Connection, audience: Audience) -> int:
    return max((shelf.cleared_through for shelf in shelves_of(db, audience, "past", only_own=True)), default=0)


def index(
    db: Connection, audience: Audience, thread_id: int, found: Sequence[tuple[PastTurn, Collection[int]]]
) -> None:
    shelf = hold_shelves(db, audience, "past")[0]
    numbered = list(enumerate((each for each in found if each[0].id > shelf.cleared_through), shelf.last_number + 1))
    if numbered:
        rows = [{"number": n, "first_row": turn.rows[0][0], "last_row": turn.rows[-1][0]} for n, (turn, _) in numbered]
        db.execute(insert(passages).values(shelf_id=shelf.id, thread_id=thread_id), rows)
        memory_index.add(db, shelf.id, {number: terms for number, (_, terms) in numbered})
        change_shelf(db, shelf.id, grown=len(numbered), last_number=numbered[-1][0])


def search(db: Connection, audience: Audience, terms: Sequence[int], most: int) -> list[tuple[int, int]]:
    """The shelf and number of the best passages."""
    ranked = memory_index.rank(db, shelves_of(db, audience, "past"), terms, most)
    return [(shelf_id, number) for _, number, shelf_id in ranked]


def passage(db: Connection, audience: Audience, shelf_id: int, number: int) -> list[Row]:
    query = select(passages).join(shelves, shelves.c.id == _P.shelf_id).where(WITHIN)
    if not (at := db.execute(query.where(_P.shelf_id == shelf_id, _P.number == number), within(audience)).first()):
        return []
    rows = db.execute(_ROWS.where(_T.id <= at.last_row), {"thread": at.thread_id, "after": at.first_row - 1})
    return [(row.id, row.turn_id, row.role, row.body) for row in rows]


def clear(db: Connection, audience: Audience) -> None:
    """Nothing said so far is found or learnt from again."""
    for shelf in hold_shelves(db, audience, "past"):
        memory_index.empty(db, shelf.id)
        db.execute(delete(passages).filter_by(shelf_id=shelf.id))
        change_shelf(db, shelf.id, grown=-shelf.size, cleared_through=memory.last_turn(db))
