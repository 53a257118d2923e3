"""What one person said in groups, and how it is taken out from among what the others said."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from sqlalchemy import Connection, delete, or_, select, update

from storage import conversations, scopes
from storage import inbox as inbox_queries
from storage import turns as turn_queries
from storage.conversations import Conversation
from storage.database import Database
from storage.personal import Subject
from storage.tables import core
from storage.tables.core import inbox, threads, transcript, turns
from storage.tables.teams import chat_lines
from storage.windows import Condition, windows

_I, _T = inbox.c, transcript.c
_QUOTE = ("quote", "quote_author", "selected")
_IN_GROUP = core.conversations.c.audience == "group"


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


async def find(db: Database, who: Subject, after: int = 0) -> dict[int, Part]:
    """By conversation. Adds the names that they went by to `who.names`."""
    parts: dict[int, Part] = defaultdict(Part)
    users, bots = set(who.users), {bot for bot, _ in who.users}

    def note_messages(connection: Connection, window: Condition) -> None:
        query = select(*_I["id", "account_id", "conversation_id", "message_id", "person_id", "body"]).order_by(_I.id)
        rows = connection.execute(query.join(core.conversations).where(window, _IN_GROUP))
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
        query = select(turns.c.conversation_id, turns.c.id).join(core.conversations)
        for here, turn_id in connection.execute(query.where(window, _IN_GROUP, who.named_by(turns.c.person_id))):
            parts[here].turns.append(turn_id)

    async for window in windows(db, inbox, after=after):
        await db.read(note_messages, window)
    async for window in windows(db, turns):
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


def leave_threads(db: Connection, here: Conversation) -> tuple[Sequence[int], turn_queries.Turn | None]:
    """Go on in a new thread, as any process may have this one in memory. Returns the old ones and the turn cut off."""
    conversations.next_epoch(db, here.id)
    old = db.scalars(select(threads.c.id).filter_by(conversation_id=here.id)).all()
    conversations.new_thread(db, here.id)
    if running := turn_queries.running(db, here.id):
        turn_queries.finish(db, running.id, "stopped")
        inbox_queries.mark(db, inbox_queries.in_state(db, here.id, "taken"), "stopped")
    return old, running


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
    """A group's kept lines can outlast the rows that say whose they are, so these go by name."""
    there = (chat_lines.c.scope.startswith(scopes.chat(bot, "")) for bot, _ in who.users)
    db.execute(delete(chat_lines).where(window, chat_lines.c.author.in_(who.names), or_(False, *there)))
