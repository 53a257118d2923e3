"""Turns the transcript, the inbox and the outbox into the messages that a person sees."""

import posixpath
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from typing import Any

from sqlalchemy import Connection

from agent.changes import OUTPUTS
from agent.folders import MOUNT, absolute
from hub import records
from hub.api.types.chat import Button, File, Message, Subagent, ToolCall
from hub.services.core import Hub
from storage import asks, direct_history
from storage.direct import Chat
from storage.direct_history import Rows
from storage.secrets import Sealer, Unreadable

CODE_SHOWN_SECONDS = 600


def message_id(turn_id: int, role: str, number: int) -> str:
    """Known before the message is stored, so that its deltas can bear it."""
    return f"{turn_id}-{role}-{number}"


def _file(path: str, size: int | None = None) -> File:
    return File(path=path, name=posixpath.basename(path), size=size)


def _reasoning(native: dict[str, Any]) -> str:
    """Each provider has its own place for it."""
    blocks = [block for block in native.get("content", ()) if isinstance(block, dict)]
    found = [native.get("additional_kwargs", {}).get(key) for key in ("reasoning_content", "reasoning")]
    found += [block.get(key) for block in blocks for key in ("thinking", "reasoning")]
    found += [part.get("text") for block in blocks for part in block.get("summary") or () if isinstance(part, dict)]
    return "\n\n".join(dict.fromkeys(each for each in found if each and isinstance(each, str)))


def transcribed(rows: Rows, at: float) -> list[Message]:
    """The rows of one turn, less those that only the model is meant to read."""
    messages, counts, tools = [], {"user": 0, "assistant": 0, "tool": 0}, dict[str, str]()
    for _, turn_id, role, body in rows:
        if role not in counts or ("note" in body and "event" not in body):
            continue
        counts[role] += 1
        message = Message(
            id=message_id(turn_id, role, counts[role]), role=role, text=body.get("text", ""), at=at, turn=turn_id
        )
        if "event" in body:
            message.role, (message.name, message.text) = "event", body["event"]
        elif role == "user" and "files" in body:
            message.files = [*map(_file, body["files"])]
        elif role == "assistant" and ("native" in body or "calls" in body):
            message.reasoning = _reasoning(body.get("native", {}))
            message.calls = [ToolCall(id=c["id"], name=c["name"], args=c["args"]) for c in body.get("calls", ())]
            tools |= {call.id: call.name for call in message.calls}
        elif role == "tool":
            message.call_id, message.name = body["id"], tools.get(body["id"], "")
            message.failed, message.held = "failed" in body, "waits" in body
        messages.append(message)
    return messages


def _posted_files(rows: Rows, turn: Any) -> Iterator[Message]:
    """Those that a scheduled job left in this thread."""
    paths = [path for row in rows if row.role == "assistant" for path in row.body.get("files", ())]
    for number, path in enumerate(paths, 1):
        name = message_id(turn.id, "file", number)
        yield Message(id=name, role="file", at=turn.started_at, turn=turn.id, files=[_file(path)])


def _paths(rows: Rows) -> dict[str, str]:
    """Where a turn's files are, by name, which is all that the outbox keeps."""
    paths = [path for row in rows for path in row.body.get("changed", ()) if path.startswith(OUTPUTS)]
    for call in (call for row in rows for call in row.body.get("calls", ()) if call["name"] == "present_files"):
        given = call["args"].get("paths")
        paths += [absolute(path) for path in (given if isinstance(given, list) else [given]) if isinstance(path, str)]
    return {posixpath.basename(path): path for path in paths}


def delivered(db: Connection, chat: Chat, letters: Rows, rows: Rows, turn: Any = None) -> Iterator[Message]:
    """What the outbox adds to those rows of the transcript."""
    answers = [row.body["text"] for row in rows if row.role == "assistant" and "text" in row.body]
    waits = turn and turn.state == "waiting"
    asked = direct_history.asked_in(db, chat.conversation_id, [each.id for each in letters]) if waits else []
    for row in letters:
        letter = records.outgoing(row.body)
        message = Message(
            id=f"sent-{row.id}", role="notice", text=letter.text, at=row.created_at, turn=turn and turn.id
        )
        message.buttons = [Button(label=each.label, command=each.command) for each in letter.buttons]
        if letter.file:
            path = _paths(rows).get(letter.text, f"{MOUNT}/outputs/{letter.text}")
            message.role, message.text, message.files = "file", "", [_file(path, letter.size)]
        elif ask := next((each for each in asked if each.outbox_id == row.id), None):
            message.role = "question" if ask.is_question else "approval"
            message.open = ask.state == "open" and ask.created_at > time.time() - asks.LIFETIME
            message.buttons = message.buttons if message.open else []
        elif letter.text in answers or not letter.text:
            continue
        elif answers:
            message.text = letter.text.removeprefix(f"{answers[-1]}\n\n")
        yield message


async def unsealed(hub: Hub, letters: Rows) -> dict[str, str]:
    """By message id, the texts with a code that is still new. The outbox holds them encrypted."""
    texts = {}
    for row in letters:
        if "sealed" in row.body and row.created_at > time.time() - CODE_SHOWN_SECONDS:
            with suppress(Unreadable):
                texts[f"sent-{row.id}"] = await Sealer(hub.home.root).unseal(row.body["sealed"])
    return texts


def _page(db: Connection, chat: Chat, before: int | None, most: int) -> tuple[list[Message], int | None, Rows]:
    here, found = chat.conversation_id, direct_history.last_turns(db, chat.thread_id, before, most + 1)
    shown, older = found[:most][::-1], found[most:]
    since = older[0].started_at if older else direct_history.began_at(db, chat.thread_id)
    until = shown[-1].started_at if before and shown else time.time()
    entries = direct_history.entries(db, chat.thread_id, shown[0].id, shown[-1].id) if shown else []
    by_turn = {turn_id: [*rows] for turn_id, rows in groupby(entries, lambda row: row.turn_id)}
    groups: list[tuple[float, Sequence[Message]]] = []
    for turn in shown:
        rows = by_turn.get(turn.id, [])
        letters = [] if turn.state in ("posted", "copied") else direct_history.replies(db, here, turn.inbox_id)
        said_and_posted = [*transcribed(rows, turn.started_at), *_posted_files(rows, turn)]
        groups.append((turn.started_at, [*said_and_posted, *delivered(db, chat, letters, rows, turn)]))
    loose = direct_history.pushes(db, here, since, until)
    groups += [(row.created_at, [*delivered(db, chat, [row], [])]) for row in loose]
    for row in direct_history.loose(db, here, older[0].inbox_id if older else 0, since, until):
        loose += (letters := [] if row.kind == "message" else direct_history.replies(db, here, row.id))
        said = Message(id=f"received-{row.id}", role="user", text=row.body.get("text", ""), at=row.received_at)
        if event := (extra := row.body.get("extra", {})).get("event"):
            said.role, (said.name, said.text) = "event", event
        typed = [said] if event or (said.text and "note" not in extra) else []
        groups.append((row.received_at, [*typed, *delivered(db, chat, letters, [])]))
    messages = [message for _, group in sorted(groups, key=lambda group: group[0]) for message in group]
    return messages, shown[0].id if older else None, loose


async def page(hub: Hub, chat: Chat, before: int | None, most: int) -> tuple[list[Message], int | None]:
    """The messages of the turns before that one, and the turn to go on from."""
    messages, more, letters = await hub.db.read(_page, chat, before, most)
    texts = await unsealed(hub, letters)
    for message in messages:
        message.text = texts.get(message.id, message.text)
    return messages, more


def subagents(db: Connection, chat: Chat, turn_id: int) -> list[Subagent]:
    found = []
    for thread_id in direct_history.subagent_threads(db, chat.conversation_id, turn_id):
        if rows := direct_history.entries(db, thread_id, turn_id, turn_id):
            messages = transcribed(rows, direct_history.began_at(db, thread_id))
            found.append(Subagent(task=rows[0].body.get("text", ""), messages=messages))
    return found
