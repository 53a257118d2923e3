"""Turns the rows of one turn into messages that any provider accepts."""

from collections.abc import Mapping, Sequence
from typing import Any

import orjson
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage

from agent import prompt
from agent.tokens import estimate
from agent.transcript import Row, calls_in

_MESSAGE_TOKENS = 6


def tokens_in(row: Row) -> int:
    if row.role == "user":
        return _MESSAGE_TOKENS + estimate(prompt.user_text(row.body))
    return _MESSAGE_TOKENS + estimate(row.body["text"] if row.role == "tool" else orjson.dumps(row.body).decode())


def to_messages(rows: Sequence[Row], origin: str) -> list[BaseMessage]:
    """Each call is followed by exactly one result, and what people wrote in a row is one message."""
    results = {call["id"]: result.body for call, result in calls_in(rows) if result}
    messages: list[BaseMessage] = []
    for row in rows:
        if row.role == "user":
            text = prompt.user_text(row.body)
            if messages and messages[-1].type == "human":  # many chat templates insist that roles alternate
                text = f"{messages.pop().content}\n\n{text}"
            messages.append(HumanMessage(text))
        elif row.role == "assistant":
            calls = row.body.get("calls", ())
            messages.append(_answer(row.body, origin))
            for call in calls:
                result = results.get(call["id"], {"text": prompt.INTERRUPTED, "failed": True})
                status = "error" if "failed" in result else "success"
                messages.append(ToolMessage(result["text"], tool_call_id=call["id"], status=status))
    return messages


def _answer(body: dict[str, Any], origin: str) -> AIMessage:
    native = body["native"] if body.get("native", {}).get("origin") == origin else {}
    return AIMessage(
        native.get("content", body.get("text", "")),
        additional_kwargs=native.get("additional_kwargs", {}),
        tool_calls=[{"id": call["id"], "name": call["name"], "args": call["args"]} for call in body.get("calls", ())],
    )


def add_extras(messages: list[BaseMessage], pictures: Mapping[str, str], notes: Sequence[str]) -> None:
    """Add to the end of a request what is never stored: pictures and videos, by path, and Hubbub's own remarks."""
    if notes:
        last = messages[-1]
        messages[-1] = last.model_copy(update={"content": "\n\n".join([last.text, *(f"[{note}]" for note in notes)])})
    if pictures:
        # Only a user message can carry pictures on every provider.
        blocks: list[str | dict[str, Any]] = []
        if messages[-1].type == "human":
            blocks.append({"type": "text", "text": messages.pop().content})
        for path, url in pictures.items():
            kind = "video_url" if url.startswith("data:video/") else "image_url"
            blocks += [{"type": "text", "text": prompt.quoted(path)}, {"type": kind, kind: {"url": url}}]
        messages.append(HumanMessage(blocks))
