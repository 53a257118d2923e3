"""Reads conversations on every channel back, for the console."""

from collections.abc import Collection
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Row, Select, String, bindparam, cast, func, or_, select, true, tuple_

from storage import memory_index, scopes
from storage.accounts import DIRECT
from storage.direct_erasing import IS_DELETED
from storage.memory_audience import REALM, Shelf
from storage.people import is_named
from storage.tables.core import accounts, conversations, identities, inbox, outbox, people, threads, transcript, turns
from storage.tables.memory import passages, shelves

Rows = list[Row[*tuple[Any, ...]]]
MOST_PASSAGES = 100
LATEST_ROWS = (500, 2000, 8000)
_C, _T, _I = conversations.c, transcript.c, identities.c
_CHATS = conversations.join(accounts)
_LAST_ROW = select(func.max(_T.id)).where(_T.thread_id == threads.c.id).correlate(threads).scalar_subquery()
_ROWS = select(transcript).where(_T.thread_id == bindparam("thread"))


class Reader(NamedTuple):
    person_id: int
    workspace_id: int | None  # None is all
    admin: bool

    @property
    def owns(self) -> ColumnElement[bool]:
        theirs = select(_I.workspace_id, _I.realm, _I.user_id).where(_I.person_id == self.person_id)
        own_ids = select(cast(_I.own_person_id, String)).where(_I.person_id == self.person_id)
        on_a_platform = tuple_(accounts.c.workspace_id, REALM, _C.user_id).in_(theirs)
        return (_C.audience == "person") & (on_a_platform | ((accounts.c.platform == DIRECT) & _C.user_id.in_(own_ids)))

    @property
    def reaches(self) -> ColumnElement[bool]:
        if not self.admin:
            users = select(_I.user_id).where(_I.person_id == self.person_id)
            own_ids = select(cast(_I.own_person_id, String)).where(_I.person_id == self.person_id)
            return _C.user_id.in_(users.union(own_ids)) & self.owns  # the first half only brings in an index
        return accounts.c.workspace_id == self.workspace_id if self.workspace_id else true()

    @property
    def reads_freely(self) -> ColumnElement[bool]:
        """Anything else is another person's private conversation."""
        return (_C.audience == "group") | self.owns


def access(db: Connection, reader: Reader, conversation_id: int) -> bool | None:
    """Whether they read it freely, or None if it is out of their reach."""
    query = select(reader.reads_freely).select_from(_CHATS).where(_C.id == conversation_id, reader.reaches)
    return db.execute(query.where(~IS_DELETED)).scalar()


def described(db: Connection, reader: Reader, thread_ids: Collection[int]) -> Rows:
    """The last used first."""
    query = (
        select(threads.c.id, threads.c.title, threads.c.conversation_id, threads.c.parent_turn_id, _C.chat)
        .add_columns(accounts.c.name.label("channel"), (_C.audience == "group").label("group"))
        .add_columns(reader.reads_freely.label("free"), func.coalesce(people.c.name, "").label("person"))
        .add_columns(_T.id.label("last_row"), _T.created_at.label("updated_at"), accounts.c.workspace_id)
        .select_from(threads.join(_CHATS))
    )
    query = query.outerjoin(transcript, _T.id == _LAST_ROW).outerjoin(turns, turns.c.id == _T.turn_id)
    query = query.outerjoin(people, people.c.id == turns.c.person_id)
    return list(
        db.execute(query.where(threads.c.id.in_(thread_ids), reader.reaches, ~IS_DELETED).order_by(_T.id.desc()))
    )


def _matching(reader: Reader, sought: str, found: Collection[int]) -> ColumnElement[bool]:
    namesakes = select(people.c.id).where(is_named(sought))
    named = select(_I.user_id, _I.own_person_id).where(_I.person_id.in_(namesakes)).cte()
    return or_(
        threads.c.id.in_(found),
        threads.c.title.icontains(sought, autoescape=True) & reader.reads_freely,
        _C.chat == sought,
        accounts.c.name == sought,
        _C.user_id.in_(select(named.c.user_id)) & (accounts.c.platform != DIRECT),
        _C.user_id.in_(select(cast(named.c.own_person_id, String))) & (accounts.c.platform == DIRECT),
    )


def newest(db: Connection, reader: Reader, sought: str, found: Collection[int], before: int, most: int) -> list[int]:
    """Threads whose last row is before that one. With `sought`, those that it names and those `found` by its words."""
    query = select(threads.c.id, _LAST_ROW.label("last_row")).select_from(threads.join(_CHATS))
    query = query.where(threads.c.parent_turn_id.is_(None), reader.reaches, ~IS_DELETED)
    query = query.where(_matching(reader, sought, found)) if sought else query

    def page(among: Select[*tuple[Any, ...]], after: int) -> list[int]:
        used = among.cte().prefix_with("MATERIALIZED")  # or the last row would be looked up once for each use of it
        rows = select(used.c.id).where(used.c.last_row > after, used.c.last_row < before)
        return list(db.scalars(rows.order_by(used.c.last_row.desc()).limit(most)))

    # The latest rows usually fill the page, and then the other threads need not be looked at.
    before = before or (db.scalar(select(func.max(_T.id))) or 0) + 1
    for span in () if sought or not reader.admin else LATEST_ROWS:
        latest = select(_T.thread_id).where(_T.id > before - span, _T.id < before).correlate(None)
        if len(lately := page(query.where(threads.c.id.in_(latest)), before - span)) == most:
            return lately
    return page(query, 0)


def with_words(db: Connection, reader: Reader, own_ids: Collection[int], terms: list[int]) -> set[int]:
    """The threads of the best passages in memory's index, among those that the reader reads freely."""
    theirs: list[ColumnElement[bool]] = [shelves.c.scope.in_([scopes.person(each) for each in own_ids])]
    if reader.admin:
        theirs += [shelves.c.scope.startswith(scopes.chat(each, "")) for each in db.scalars(_accounts(reader))]
    query = select(*(shelves.c[name] for name in Shelf._fields)).where(shelves.c.kind == "past", or_(*theirs))
    ranked = memory_index.rank(db, [Shelf(*row) for row in db.execute(query)], terms, MOST_PASSAGES)
    # A passage that scores under half of the best shares little more than a common word.
    best = [(shelf, number) for score, number, shelf in ranked if score > ranked[0][0] / 2]
    at = select(passages.c.thread_id).filter_by(shelf_id=bindparam("shelf"), number=bindparam("at"))
    return {thread for shelf, number in best for thread in db.scalars(at, {"shelf": shelf, "at": number})}


def _accounts(reader: Reader) -> Select[int]:
    return select(accounts.c.id).where(reader.reaches)


def rows_before(db: Connection, thread_id: int, before: int, most: int) -> Rows:
    """Newest first."""
    query = (_ROWS.where(_T.id < before) if before else _ROWS).order_by(_T.id.desc()).limit(most)
    return list(db.execute(query, {"thread": thread_id}))


def rows_of_turn(db: Connection, turn_id: int, most: int) -> Rows:
    return list(db.execute(select(transcript).filter_by(turn_id=turn_id).order_by(_T.id).limit(most)))


def turns_with_openers(db: Connection, turn_ids: Collection[int]) -> Rows:
    query = select(turns, inbox.c.trace, inbox.c.received_at, inbox.c.kind, people.c.name.label("person"))
    query = query.join(inbox, inbox.c.id == turns.c.inbox_id).join(people, people.c.id == turns.c.person_id)
    return list(db.execute(query.where(turns.c.id.in_(turn_ids)).order_by(turns.c.id)))


def letters(db: Connection, inbox_ids: Collection[int]) -> Rows:
    columns = [column for column in outbox.c if column.name != "body"]
    query = select(*columns).where(outbox.c.inbox_id.in_(inbox_ids), outbox.c.state != "preview")
    return list(db.execute(query.order_by(outbox.c.id)))


def subagents(db: Connection, conversation_id: int, turn_ids: Collection[int]) -> Rows:
    query = select(threads.c.id, threads.c.parent_turn_id).filter_by(conversation_id=conversation_id)
    return list(db.execute(query.where(threads.c.parent_turn_id.in_(turn_ids)).order_by(threads.c.id)))
