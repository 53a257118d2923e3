"""Facts. No query here gives or changes one outside the audience that it is given."""

import time
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from sqlalchemy import Connection, Select, bindparam, delete, func, insert, select, update

from storage import memory_index
from storage.memory_audience import WITHIN, Audience, Shelf, change_shelf, hold_shelves, within
from storage.tables.core import turns
from storage.tables.memory import facts, shelves, vectors

Source = Literal["command", "tool", "learnt", "import"]


class Fact(NamedTuple):
    id: int
    number: int  # what people call it
    text: str
    core: bool
    source: Source
    created_at: float
    shelf_id: int
    scope: str


class Draft(NamedTuple):
    text: str
    source: Source
    person_id: int | None = None
    turn_id: int | None = None
    core: bool = False
    replaces: Collection[int] = ()
    created_at: float | None = None


class Words(NamedTuple):
    """How a text is indexed, compared and recognised."""

    terms: Callable[[str], Collection[int]]
    digest: Callable[[str], str]
    traces: Callable[[str], list[list[int]]]


class Tombstone(NamedTuple):
    turn_id: int | None  # where the fact came from
    through: int
    traces: list[list[int]]


_F, _V = facts.c, vectors.c
_ALL = select(*(_F[name] for name in Fact._fields[:-1]), shelves.c.scope).join_from(facts, shelves).where(WITHIN)
_CURRENT = _ALL.where(_F.state == "current")
_ON_SHELF = _F.shelf_id == bindparam("shelf")

_KEYED = _ALL.where(_F.state != "forgotten")
_BY_ID = _KEYED.where(_F.id.in_(bindparam("ids", expanding=True)))
_CURRENT_BY_ID = _BY_ID.where(_F.state == "current")
_BY_NUMBER = _KEYED.where(_ON_SHELF, _F.number.in_(bindparam("numbers", expanding=True)))
_PROFILE = _CURRENT.where(_ON_SHELF).order_by(_F.core.desc(), _F.id.desc()).limit(bindparam("most"))
_WITH_VECTOR = _CURRENT.outerjoin(vectors, (_V.fact_id == _F.id) & (_V.model == bindparam("model")))
_CHANGE = update(facts).where(_F.id == bindparam("fact"))


def _facts(db: Connection, query: Select[*tuple[Any, ...]], values: Mapping[str, object]) -> list[Fact]:
    return [Fact(*row) for row in db.execute(query, values)]


def get(db: Connection, audience: Audience, ids: Collection[int]) -> list[Fact]:
    """Replaced ones too, so that a request that once showed them stays the same."""
    return _facts(db, _BY_ID, within(audience) | {"ids": list(ids)})


def current(db: Connection, audience: Audience, ids: Collection[int]) -> list[Fact]:
    return _facts(db, _CURRENT_BY_ID, within(audience) | {"ids": list(ids)})


def own(db: Connection, audience: Audience) -> list[Fact]:
    return _facts(db, _CURRENT.order_by(_F.number), within(audience, only_own=True))


def profile(db: Connection, audience: Audience, held: Sequence[Shelf], most: int) -> list[Fact]:
    """Core facts first, and the newest first."""
    found = [f for shelf in held for f in _facts(db, _PROFILE, within(audience) | {"shelf": shelf.id, "most": most})]
    return sorted(found, key=lambda fact: (fact.core, fact.id), reverse=True)[:most]


def search(
    db: Connection, audience: Audience, held: Sequence[Shelf], terms: Sequence[int], most: int
) -> dict[Fact, float]:
    scores = {(shelf, number): score for score, number, shelf in memory_index.rank(db, held, terms, most)}
    found: dict[Fact, float] = {}
    for shelf_id in {shelf for shelf, _ in scores}:
        wanted = {"shelf": shelf_id, "numbers": [number for shelf, number in scores if shelf == shelf_id]}
        found |= {fact: scores[shelf_id, fact.number] for fact in _facts(db, _BY_NUMBER, within(audience) | wanted)}
    return found


def add(db: Connection, audience: Audience, drafts: Sequence[Draft], words: Words) -> list[int]:
    """The id of each draft's fact. One that is known already is not stored twice."""
    held, digests = hold_shelves(db, audience, "facts"), [words.digest(draft.text) for draft in drafts]
    same = _KEYED.with_only_columns(_F.digest, _F.id).where(_F.digest.in_(digests), _F.replaced_by.is_(None))
    ids: dict[str, int] = {row.digest: row.id for row in db.execute(same, within(audience, only_own=True))}
    if new := {digest: draft for digest, draft in zip(digests, drafts, strict=True) if digest not in ids}:
        numbered = list(enumerate(new.items(), max(shelf.last_number for shelf in held) + 1))
        rows = [
            {name: getattr(draft, name) for name in ("text", "source", "person_id", "turn_id", "core")}
            | {"shelf_id": held[0].id, "number": number, "state": "current", "digest": digest}
            | {"created_at": draft.created_at or time.time()}
            for number, (digest, draft) in numbered
        ]
        ids |= {row.digest: row.id for row in db.execute(insert(facts).returning(_F.digest, _F.id), rows)}
        memory_index.add(db, held[0].id, {number: words.terms(draft.text) for number, (_, draft) in numbered})
        change_shelf(db, held[0].id, grown=len(new), last_number=numbered[-1][0])
    kept = [ids[digest] for digest in digests]
    for draft, successor in zip(drafts, kept, strict=True):
        for old in _withdraw(db, audience, set(draft.replaces) - set(kept), words) if draft.replaces else ():
            earlier = (_F.id == old.id) | ((_F.state == "replaced") & (_F.replaced_by == old.id))
            change = update(facts).where(_F.shelf_id.in_([shelf.id for shelf in held]), earlier)
            db.execute(change.values(state="replaced", replaced_by=successor))
    return kept


def _withdraw(db: Connection, audience: Audience, ids: Collection[int], words: Words) -> list[Fact]:
    """Take the audience's own facts out of every search."""
    found = _facts(db, _CURRENT.where(_F.id.in_(ids)), within(audience, only_own=True))
    for fact in found:
        memory_index.remove(db, fact.shelf_id, fact.number, words.terms(fact.text))
        change_shelf(db, fact.shelf_id, grown=-1)
    db.execute(delete(vectors).where(_V.fact_id.in_([fact.id for fact in found])))
    return found


def last_turn(db: Connection) -> int:
    return db.scalar(select(func.max(turns.c.id))) or 0


def _bury(db: Connection, doomed: Sequence[Fact], words: Words) -> None:
    gone = {"state": "forgotten", "text": "", "digest": "", "forgotten_through": last_turn(db)}
    if doomed:
        db.execute(_CHANGE, [{"fact": fact.id, "traces": words.traces(fact.text), **gone} for fact in doomed])


def forget(db: Connection, audience: Audience, ids: Collection[int], words: Words) -> int:
    """Erase those facts and the ones that they replaced. Returns how many of the ids were the audience's own."""
    hold_shelves(db, audience, "facts")
    mine = within(audience, only_own=True)
    found = [fact.id for fact in _facts(db, _BY_ID, mine | {"ids": list(ids)})]
    _withdraw(db, audience, found, words)
    _bury(db, _facts(db, _KEYED.where(_F.id.in_(found) | _F.replaced_by.in_(found)), mine), words)
    return len(found)


def clear(db: Connection, audience: Audience, words: Words) -> int:
    for shelf in (held := hold_shelves(db, audience, "facts")):
        memory_index.empty(db, shelf.id)
        change_shelf(db, shelf.id, grown=-shelf.size)
        db.execute(delete(vectors).where(_V.fact_id.in_(select(_F.id).filter_by(shelf_id=shelf.id))))
    _bury(db, _facts(db, _KEYED, within(audience, only_own=True)), words)
    return sum(shelf.size for shelf in held)


def renumber(db: Connection, audience: Audience, words: Words) -> None:
    """Linking can bring two facts with one number together. Both get new ones, so the old number means neither."""
    last = max(shelf.last_number for shelf in hold_shelves(db, audience, "facts"))
    uses = Counter(fact.number for fact in own(db, audience))
    for number, fact in enumerate((fact for fact in own(db, audience) if uses[fact.number] > 1), last + 1):
        memory_index.remove(db, fact.shelf_id, fact.number, words.terms(fact.text))
        memory_index.add(db, fact.shelf_id, {number: words.terms(fact.text)})
        db.execute(_CHANGE, {"fact": fact.id, "number": number})
        change_shelf(db, fact.shelf_id, last_number=number)


_TOMBSTONES = (
    select(_F.turn_id, _F.forgotten_through, _F.traces)
    .join(shelves)
    .where(_F.state == "forgotten", shelves.c.scope.in_(bindparam("scopes", expanding=True)))
)


def tombstones(db: Connection, audience: Audience) -> list[Tombstone]:
    """They hold for every agent, since agents share threads, and while memory is off."""
    return [Tombstone(*row) for row in db.execute(_TOMBSTONES, {"scopes": [*audience.own, audience.workspace]})]


def vectors_of(db: Connection, audience: Audience, model: str, most: int) -> dict[int, bytes | None]:
    """For the newest facts, by id."""
    query = _WITH_VECTOR.with_only_columns(_F.id, _V.vector).order_by(_F.id.desc()).limit(most)
    return {row[0]: row[1] for row in db.execute(query, within(audience) | {"model": model})}


def save_vectors(db: Connection, model: str, by_id: Mapping[int, bytes]) -> None:
    db.execute(delete(vectors).where(_V.fact_id.in_(by_id)))
    still = db.scalars(select(_F.id).where(_F.id.in_(by_id), _F.state == "current").with_for_update())
    if rows := [{"fact_id": each, "model": model, "vector": by_id[each]} for each in still]:
        db.execute(insert(vectors), rows)
