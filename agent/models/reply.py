"""One answer, put together from its chunks."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import orjson
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.messages.ai import UsageMetadata, add_usage
from langchain_core.messages.base import merge_content
from langchain_core.utils._merge import merge_dicts, merge_lists

from agent.transcript import Call

_PORTABLE_BLOCKS = ("text", "tool_use", "function_call")


@dataclass(frozen=True, slots=True)
class Reply:
    text: str
    calls: list[Call]
    native: dict[str, Any]
    usage: UsageMetadata | None
    cut_short: bool


def finish_reason(chunks: Sequence[AIMessage]) -> str:
    for chunk in reversed(chunks):
        facts = chunk.response_metadata
        incomplete = facts.get("incomplete_details") or {}
        if reason := incomplete.get("reason") or facts.get("finish_reason") or facts.get("stop_reason"):
            # Gemini writes "content_filter: RECITATION" and "function_call_filter: MALFORMED_FUNCTION_CALL".
            return str(reason).lower().partition(":")[0]
    return ""


def usage_in(chunks: Sequence[AIMessage]) -> UsageMetadata | None:
    total = None
    for chunk in chunks:
        if chunk.usage_metadata:
            total = add_usage(total, chunk.usage_metadata) if total else chunk.usage_metadata
    return total


def native_in(chunks: Sequence[AIMessage]) -> dict[str, Any]:
    """What the provider wants back beyond text and calls, as arguments of AIMessage."""
    native: dict[str, Any] = {}
    extras = merge_dicts({}, *(chunk.additional_kwargs for chunk in chunks if chunk.additional_kwargs))
    if extras := {key: value for key, value in extras.items() if key not in ("tool_calls", "function_call", "refusal")}:
        native["additional_kwargs"] = extras
    if any(isinstance(chunk.content, list) for chunk in chunks):
        blocks = merge_content([], *(chunk.content for chunk in chunks if chunk.content))
        if any(isinstance(block, dict) and block.get("type") not in _PORTABLE_BLOCKS for block in blocks):
            native["content"] = blocks
    return orjson.loads(orjson.dumps(native, default=str)) if native else {}  # it has to fit in a row


def parse_calls(chunks: Sequence[AIMessage]) -> list[Call]:
    """Parsed strictly: LangChain would complete arguments that were cut off, and half a file would be written."""
    pieces = [
        chunk.tool_call_chunks for chunk in chunks if isinstance(chunk, AIMessageChunk) and chunk.tool_call_chunks
    ]
    raw: list[Any] = merge_lists([], *pieces) or []
    for message in chunks:
        if not isinstance(message, AIMessageChunk):  # from a class that does not stream
            raw += [*message.tool_calls, *message.invalid_tool_calls]
    return [_parse(call) for call in raw]


def _parse(raw: dict[str, Any]) -> Call:
    name = raw["name"] or ""
    # A name that providers would refuse to read back must not enter the transcript.
    is_name = name.isascii() and name.replace("-", "_").isidentifier() and len(name) <= 64
    call = Call(id=raw["id"] or "", name=name if is_name else "unknown", args={})
    try:
        args = raw["args"] if isinstance(raw["args"], dict) else orjson.loads((raw["args"] or "").strip() or "{}")
        orjson.dumps([[[[args]]]])  # orjson reads deeper nesting than it writes, and a row adds some
    except orjson.JSONDecodeError, orjson.JSONEncodeError:
        args = None
    if isinstance(args, dict):
        call["args"] = args
    else:
        call["unparsable"] = True
    return call
