"""Tells what became of a message, from the rows that its way left behind."""

import json
from collections.abc import Iterator
from typing import Any

from sqlalchemy import Connection, Row

from commands.registry import recognise
from hub.api.types.conversations import Exchange, Step, TranscriptEntry
from storage import inspecting
from storage.inbox import Message
from storage.inspecting import Rows

Record = Row[*tuple[Any, ...]]
MOST_SAID, MOST_OF_A_TOOL = 50_000, 4000  # characters shown


def _entry(role: str, name: str, body: dict[str, Any], at: float) -> TranscriptEntry:
    text, most = body.get("text", ""), MOST_OF_A_TOOL if role in ("call", "tool") else MOST_SAID
    shown = {"text": text if len(text) <= most else f"{text[:most]}…", "files": body.get("files", [])}
    return TranscriptEntry.model_validate({"role": role, "name": name, "failed": "failed" in body, "at": at} | shown)


def _entries(rows: Rows, tools: dict[str, str]) -> Iterator[TranscriptEntry]:
    for row in rows:
        body, at = row.body, row.created_at
        if row.role == "tool":
            yield _entry("tool", tools.get(body["id"], ""), body, at)
        elif "text" in body or "files" in body:
            yield _entry("note" if "note" in body else row.role, body.get("author", ""), body, at)
        for call in body.get("calls", ()):
            yield _entry("call", call["name"], {"text": json.dumps(call["args"], ensure_ascii=False, indent=1)}, at)


def _work(rows: Rows, tools: dict[str, str], since: float) -> Iterator[Step]:
    """A row is stored when its step has ended."""
    begun = False
    for row in rows:
        seconds, body = row.created_at - since, row.body
        if row.role == "assistant":
            begun = True
            yield Step(kind="model", seconds=seconds, detail=", ".join(call["name"] for call in body.get("calls", ())))
        elif row.role == "tool":
            yield Step(kind="tool", seconds=seconds, detail=tools.get(body["id"], ""), failed="failed" in body)
        elif row.role == "user" and begun and "note" not in body:
            yield Step(kind="joined", seconds=seconds)


def _delivery(letters: Rows, since: float) -> Iterator[Step]:
    for letter in letters:
        yield Step(kind="written", seconds=letter.created_at - since)
        seconds = (letter.finished_at or letter.claimed_at or letter.created_at) - since
        failed = letter.state != "sent" and bool(letter.error)
        kind = "sent_twice" if letter.state == "sent" and letter.maybe_doubled else letter.state
        yield Step(kind=kind, seconds=seconds, detail=letter.error if failed else "", failed=failed)


def _timeline(steps: list[Step]) -> list[Step]:
    later = sorted((step for step in steps if step.seconds >= 0), key=lambda step: step.seconds)
    return [Step(kind="received", seconds=0), *later]


def _exchange(turn: Record, rows: Rows, letters: Rows, subagents: list[int], message: Message | None) -> Exchange:
    since = message.received_at if message else turn.received_at
    tools = {call["id"]: call["name"] for row in rows for call in row.body.get("calls", ())}
    steps = [Step(kind="started", seconds=turn.started_at - since), *_work(rows, tools, since)]
    fields = {
        "reference": message.trace if message else turn.trace,
        "received_at": since,
        "conversation_id": turn.thread_id,
        "cost": turn.costs or {},
        "changed_files": turn.changed_files or [],
        "subagents": subagents,
        "entries": [*_entries(rows, tools)],
        "timeline": _timeline([*steps, *_delivery(letters, since)]),
    }
    return Exchange.model_validate(turn._asdict() | fields)


def of_turns(db: Connection, by_turn: dict[int, Rows], message: Message | None = None) -> list[Exchange]:
    """Times count from the message that opened each turn, unless one is given."""
    if not (turns := inspecting.turns_with_openers(db, by_turn.keys())):
        return []
    letters = inspecting.letters(db, [turn.inbox_id for turn in turns])
    subagents = inspecting.subagents(db, turns[0].conversation_id, by_turn.keys())
    return [
        _exchange(
            turn,
            by_turn[turn.id],
            [letter for letter in letters if letter.inbox_id == turn.inbox_id],
            [thread.id for thread in subagents if thread.parent_turn_id == turn.id],
            message,
        )
        for turn in turns
    ]


def without_turn(db: Connection, message: Message) -> Exchange:
    """A command's arguments and reply are left out: they may hold a secret, or someone's memory."""
    invoked, body = recognise(message.body.get("text", "")), message.body
    said = {"text": f"/{invoked.name}"} if invoked else body if message.kind == "message" else {}
    fields = {
        "reference": message.trace,
        "entries": [_entry("user", "", said, message.received_at)] if said else [],
        "timeline": _timeline([*_delivery(inspecting.letters(db, [message.id]), message.received_at)]),
    }
    return Exchange.model_validate(message._asdict() | fields | {"conversation_id": None})
