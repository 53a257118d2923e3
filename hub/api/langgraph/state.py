"""The transcript as LangGraph's state. A step is a person's message, a model's, or the results of its calls."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from itertools import groupby
from operator import itemgetter
from typing import Any

from sqlalchemy import Connection

from hub.api.types.chat import Message
from hub.services.chat_history import transcribed
from storage import asks, conversations, direct_history
from storage.direct import Chat

MOST_TURNS = 200
Json = dict[str, Any]
_TYPES = {"user": "human", "event": "human", "assistant": "ai", "tool": "tool"}


def moment(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat()


def as_langchain(message: Message) -> Json:
    more: Json = {"reasoning_content": message.reasoning} if message.reasoning else {}
    if message.files:
        more["files"] = [{"filename": file.name, "path": file.path} for file in message.files]
    found: Json = {"type": _TYPES[message.role], "id": message.id, "content": message.text, "additional_kwargs": more}
    if message.role == "assistant":
        found["tool_calls"] = [{**call.model_dump(), "type": "tool_call"} for call in message.calls]
    elif message.role == "tool":
        status = "error" if message.failed else "success"
        found |= {"tool_call_id": message.call_id, "name": message.name, "status": status}
    return found


def messages_before(db: Connection, thread_id: int, turn_id: int | None) -> list[Message]:
    """Those of the latest turns before that one."""
    if not (began := direct_history.last_starts(db, thread_id, turn_id, MOST_TURNS)):
        return []
    by_turn = groupby(direct_history.entries(db, thread_id, min(began), max(began)), itemgetter(1))
    return [message for turn, rows in by_turn for message in transcribed([*rows], began.get(turn, 0))]


def values_before(db: Connection, chat: Chat, thread_id: int, turn_id: int | None) -> Json:
    title = chat.title or conversations.title(db, thread_id)
    return {"messages": [*map(as_langchain, messages_before(db, thread_id, turn_id))], "title": title}


def as_interrupts(found: Iterable[Any]) -> list[Json]:
    def value(ask: Json) -> Json:
        more = {"type": "approval", "calls": ask["calls"]} if ask["calls"] else {"type": "question"}
        return {**more, "question": ask["question"], "options": ask["options"]}

    return [{"id": str(ask.id), "value": value(ask.body)} for ask in found]


def open_interrupts(db: Connection, chat: Chat) -> list[Json]:
    return as_interrupts(ask for ask in asks.open_in(db, chat.conversation_id) if ask.shown_at)


def interrupts_of(db: Connection, chat: Chat, turn_id: int) -> list[Json]:
    """What a turn ended by asking, even if it has been answered since."""
    letters = direct_history.replies(db, chat.conversation_id, direct_history.turn(db, turn_id).inbox_id)
    return as_interrupts(direct_history.asked_in(db, chat.conversation_id, [letter.id for letter in letters]))


def checkpoint(chat: Chat, message_id: str | None) -> Json:
    """A checkpoint is named after the last message of its step."""
    return {"thread_id": chat.uuid, "checkpoint_ns": "", "checkpoint_id": message_id}


def node_after(message: Json) -> list[str]:
    return ["model"] if message["type"] != "ai" else ["tools"] if message["tool_calls"] else []


def step_ends(messages: Sequence[Message]) -> list[int]:
    """How many messages there are after each step."""
    roles = [*(message.role for message in messages), ""]
    return [count for count in range(1, len(roles)) if not roles[count - 1] == roles[count] == "tool"]
