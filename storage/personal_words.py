"""What one person said in groups, and how it is taken out from among what the others said."""

import asyncio
import json
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field
from itertools import batched

from sqlalchemy import Connection, Table, Text, bindparam, cast, delete, exists, func, or_, select, update

from storage import inbox as inbox_queries
from storage import scopes
from storage.database import Database
from storage.personal import Subject
from storage.tables import core
from storage.tables.core import inbox, threads, transcript, turns
from storage.tables.teams import chat_lines
from storage.windows import ROWS, Condition

SIFTED = 4000  # ids that one statement looks through
_I, _T = inbox.c, transcript.c
_QUOTE = ("quote", "quote_author", "selected")


@dataclass
class Part:
    """Their part in one group's conversation."""

    messages: list[int] = field(default_factory=list)
    turns: list[int] = field(default_factory=list)  # that they began
    quoting: list[int] = field(default_factory=list)  # other people's messages
    said: set[str] = field(default_factory=set)  # how each of their messages begins
    sent: set[tuple[float, str]] = field(default_factory=set)  # and when, which tells it from another person's
    message_ids: set[str] = field(default_factory=set)  # the platform's


def _start(text: str) -> str:
    return text[:100]


async def sift(db: Database, table: Table, wanted: Condition, after: int = 0) -> AsyncIterator[Condition]:
    """Like `windows`, for a few rows among many that no index finds. The database passes over the rest."""
    key, start = table.c.id, bindparam("start", type_=table.c.id.type)
    query = select(key).where(key > start, key <= start + SIFTED, wanted).order_by(key)

    def among(connection: Connection, passed: int) -> Sequence[int]:
        return connection.scalars(query, {"start": passed}).all()

    newest = await db.read(lambda connection: connection.scalar(select(func.max(key))))
    for passed in range(after, newest or 0, SIFTED):
        began = time.perf_counter()
        ids = await db.read(among, passed)
        for some in batched(ids, ROWS):
            yield key.in_(some)
            await asyncio.sleep(0)
        await asyncio.sleep(min(time.perf_counter() - began, 0.05))  # turns get at least as long


def _in_group(table: Table) -> Condition:
    return exists().where(core.conversations.c.id == table.c.conversation_id, core.conversations.c.audience == "group")


async def find(db: Database, who: Subject, after: int = 0) -> dict[int, Part]:
    """By conversation. Adds the names that they went by to `who.names`."""
    parts: dict[int, Part] = defaultdict(Part)
    users, bots = set(who.users), {bot for bot, _ in who.users}

    def note_messages(connection: Connection, window: Condition) -> None:
        query = select(*_I["id", "account_id", "conversation_id", "message_id", "person_id", "body"]).order_by(_I.id)
        rows = connection.execute(query.where(window))
        for row in (row for row in rows if row.account_id in bots):  # not in SQL, which would pick the wrong index
            sender, quote = row.body.get("sender", {}), row.body.get("quote")
            # They may have been overheard before Hubbub knew them.
            if row.person_id in who.ids or (row.account_id, sender.get("id")) in users:
                who.names.update(filter(None, [sender.get("name")]))
                (part := parts[row.conversation_id]).messages.append(row.id)
                part.message_ids.add(row.message_id)
                part.said.add(start := _start(row.body.get("text", "")))
                part.sent.add((row.body.get("sent_at", 0), start))
            elif quote:  # not every platform says whose words those are
                part = parts.get(row.conversation_id, Part())
                if _is_theirs(who, part, quote.get("author"), quote["text"]) or quote.get("id") in part.message_ids:
                    parts[row.conversation_id].quoting.append(row.id)

    def note_turns(connection: Connection, window: Condition) -> None:
        for here, turn_id in connection.execute(select(turns.c.conversation_id, turns.c.id).where(window)):
            parts[here].turns.append(turn_id)

    # As text, since PostgreSQL reads no field of JSON that holds a NUL.
    hints = {json.dumps(word, ensure_ascii=False) for word in ("quote", *(user for _, user in users))}
    likely = or_(who.named_by(_I.person_id), *(cast(_I.body, Text).contains(each, autoescape=True) for each in hints))
    async for window in sift(db, inbox, _in_group(inbox) & likely, after):
        await db.read(note_messages, window)
    if not after:  # since then they have been shut out, and have begun none
        async for window in sift(db, turns, who.named_by(turns.c.person_id) & _in_group(turns)):
            await db.read(note_turns, window)
    return parts


def files_of(db: Connection, turn_ids: Sequence[int]) -> list[tuple[int, str]]:
    """By thread, what was uploaded for those turns and what they put in outputs."""
    query = select(turns.c.thread_id, _T.body).join_from(transcript, turns).where(_T.turn_id.in_(turn_ids))
    paths = [(at, path) for at, body in db.execute(query) for key in ("files", "changed") for path in body.get(key, ())]
    inside = [(at, path.split("/", 3)[-1]) for at, path in paths]
    return [(at, path) for at, path in inside if path.startswith(("uploads/", "outputs/"))]


def _is_theirs(who: Subject, part: Part, author: str | None, text: str) -> bool:
    return author in who.names if author else bool(text) and _start(text) in part.said


def withhold(db: Connection, conversation_id: int, part: Part) -> None:
    """From the next turn, which may start before the rest is erased."""
    theirs, overheard = set(part.messages), inbox_queries.in_state(db, conversation_id, "overheard")
    inbox_queries.mark(db, [line for line in overheard if line.id in theirs], "ignored")
    waiting = db.scalars(select(_I.id).filter_by(state="waiting", conversation_id=conversation_id))
    unquote(db, [*{*waiting, *(line.id for line in overheard)}.intersection(part.quoting)])


def erase_in_thread(db: Connection, who: Subject, part: Part, thread_id: int, window: Condition) -> None:
    """Their turns with the answers, and their words in other people's turns."""
    query = select(_T.id, _T.role, _T.body, turns.c.person_id).join_from(transcript, turns).where(window)
    doomed = []
    for row in db.execute(query).all():
        body, text = row.body, row.body.get("text", "")
        overheard = "overheard" in body and (body.get("sent_at", 0), _start(text)) in part.sent
        if row.person_id in who.ids or overheard or row.role == "summary":
            doomed.append(row.id)
        elif "quote" in body and _is_theirs(who, part, body.get("quote_author"), body["quote"]):
            rest = {key: value for key, value in body.items() if key not in _QUOTE}
            db.execute(update(transcript).filter_by(id=row.id).values(body=rest))
        elif (row.role == "tool" or "note" in body) and any(f'"{name}"' in text for name in who.names):
            # As when the chat's history was read.
            db.execute(update(transcript).filter_by(id=row.id).values(body=body | {"text": "(erased)"}))
    if doomed:
        db.execute(delete(transcript).where(_T.id.in_(doomed)))
        db.execute(update(threads).filter_by(id=thread_id).values(title=""))


def unquote(db: Connection, inbox_ids: Sequence[int]) -> None:
    for row in db.execute(select(_I.id, _I.body).where(_I.id.in_(inbox_ids))).all():
        inbox_queries.rewrite(db, row.id, {key: value for key, value in row.body.items() if key != "quote"})


def erase_lines(db: Connection, who: Subject, window: Condition) -> None:
    """Kept lines can outlast the rows that say whose they are, so they go by name, except for a known namesake's."""
    lines = chat_lines.c
    for bot in {bot for bot, _ in who.users}:
        there = scopes.chat(bot, "")
        its_row = _I.account_id == bot, _I.chat == func.substr(lines.scope, len(there) + 1)
        namesake = exists().where(*its_row, _I.message_id == lines.message_id, _I.person_id.not_in(who.ids))
        db.execute(
            delete(chat_lines).where(window, lines.scope.startswith(there), lines.author.in_(who.names), ~namesake)
        )
