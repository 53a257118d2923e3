"""Groups' rules and kept lines, what may be shared where, and the teams that were added while running."""

from collections.abc import Collection
from typing import Any

from sqlalchemy import Connection, Row, bindparam, delete, exists, func, insert, select, update

from storage import choices, scopes
from storage.conversations import Conversation
from storage.tables.agent import choices as chosen
from storage.tables.core import conversations, inbox, threads
from storage.tables.teams import chat_lines, installations

REPLIES, HISTORY = "replies", "history"  # a chat's choices: "always", and "on"
_READS = "reads:"
_STATES = ("waiting", "taken", "done", "stopped", "overheard", "ignored")
_L = chat_lines.c
_RULES = select(chosen.c.key).where(
    chosen.c.scope == bindparam("scope"), (chosen.c.key == REPLIES) | (chosen.c.key == HISTORY)
)


def scope_of(here: Conversation) -> str:
    return scopes.chat(here.account.id, here.chat)


def rules(db: Connection, scope: str) -> set[str]:
    """Which of REPLIES and HISTORY an admin has turned on."""
    return set(db.scalars(_RULES, {"scope": scope}))


def set_history(db: Connection, scope: str, *, on: bool) -> None:
    choices.choose(db, scope, HISTORY, "on" if on else "")
    if not on:
        db.execute(delete(chat_lines).filter_by(scope=scope))


def accounts_keeping_history(db: Connection) -> set[int]:
    return {int(scope.split(":")[1]) for scope in db.scalars(select(chosen.c.scope).filter_by(key=HISTORY))}


def keep_line(db: Connection, scope: str, message_id: str, author: str, text: str, sent_at: float) -> None:
    db.execute(insert(chat_lines).values(scope=scope, message_id=message_id, author=author, text=text, sent_at=sent_at))


def correct_line(db: Connection, scope: str, message_id: str, text: str) -> None:
    db.execute(update(chat_lines).filter_by(scope=scope, message_id=message_id).values(text=text))


def lines(db: Connection, scope: str, since: float, most: int) -> list[Row[*tuple[Any, ...]]]:
    """The newest (id, author, text, time), oldest first."""
    query = select(_L.message_id, _L.author, _L.text, _L.sent_at).where(_L.scope == scope, _L.sent_at > since)
    return list(db.execute(query.order_by(_L.sent_at.desc(), _L.id.desc()).limit(most)))[::-1]


def prune_lines(db: Connection, before: float) -> int:
    """Delete a batch of old lines. Returns how many."""
    return db.execute(
        delete(chat_lines).where(_L.id.in_(select(_L.id).where(_L.sent_at < before).limit(1000)))
    ).rowcount


def share(db: Connection, source: str, destination: str, label: str) -> None:
    """Let one chat's history be read into another. An empty label takes that back."""
    choices.choose(db, destination, _READS + source, label)


def shared_with(db: Connection, destination: str) -> dict[str, str]:
    """Each source's scope and label."""
    query = select(chosen.c.key, chosen.c.value).where(chosen.c.scope == destination, chosen.c.key.startswith(_READS))
    return {key.removeprefix(_READS): label for key, label in db.execute(query.order_by(chosen.c.id))}


def conversation_in(db: Connection, account_id: int, chat: str) -> int | None:
    """One of the chat's conversations: its main one, if there is one."""
    query = select(conversations.c.id).filter_by(account_id=account_id, chat=chat).order_by(conversations.c.topic)
    found: int | None = db.scalar(query.limit(1))
    return found


def chat_now(db: Connection, account_id: int, chat: str) -> str:
    """Where that chat is now, as a Telegram group gets a new id when it becomes a supergroup."""
    query = select(conversations.c.chat).join(inbox).where(inbox.c.account_id == account_id, inbox.c.chat == chat)
    return db.scalar(query.limit(1)) or chat


def has_written(db: Connection, person_id: int, account_id: int, chat: str) -> bool:
    """By conversation, since the chat may have had another id then. The states let it use an index."""
    there = select(conversations.c.id).filter_by(account_id=account_id, chat=chat)
    theirs = (inbox.c.state.in_(_STATES), inbox.c.conversation_id.in_(there), inbox.c.person_id == person_id)
    return bool(db.scalar(select(exists().where(*theirs, inbox.c.kind != "job"))))


def already_read(db: Connection, here: Conversation, message_ids: Collection[str]) -> set[str]:
    """Those of these messages that a turn has read, or will."""
    query = select(inbox.c.message_id).filter_by(account_id=here.account.id, chat=here.chat)
    return set(db.scalars(query.where(inbox.c.message_id.in_(message_ids), inbox.c.state != "ignored")))


def was_restarted(db: Connection, conversation_id: int) -> bool:
    query = select(func.count()).select_from(threads).filter_by(conversation_id=conversation_id, parent_turn_id=None)
    return db.execute(query).scalar_one() > 1


def installed(db: Connection) -> dict[str, str]:
    """Each added team's name, and the channel that it is modelled on."""
    return {row.name: row.modelled_on for row in db.execute(select(installations).order_by(installations.c.id))}


def install(db: Connection, name: str, modelled_on: str) -> None:
    uninstall(db, name)
    db.execute(insert(installations).values(name=name, modelled_on=modelled_on))


def uninstall(db: Connection, name: str) -> None:
    db.execute(delete(installations).filter_by(name=name))
