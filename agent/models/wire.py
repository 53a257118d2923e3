"""The Chat Completions format, as the many servers that claim it really speak it."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any, cast
from weakref import WeakSet

import aiohttp
import orjson
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, ToolMessage
from langchain_core.messages.ai import UsageMetadata

from agent.models.errors import ModelError, from_response

GATHER_SECONDS, LONGEST_GATHER_SECONDS = 0.05, 0.5
CHUNKS_A_SECOND = 200  # over all answers: each costs time, and memory until its answer ends
MAX_ANSWER_BYTES = 128 << 20
REASONING_FIELDS = ("reasoning_content", "reasoning")
_BURST_BYTES = 1 << 15
_MAX_ERROR_BYTES = 1 << 16
_reading: WeakSet[_Answer] = WeakSet()
_ROLES = {"human": "user", "system": "system"}


def to_wire(message: BaseMessage) -> dict[str, Any]:
    """By `type`, since isinstance is slow on pydantic's classes, and this runs for a whole thread at each step."""
    if role := _ROLES.get(message.type):
        return {"role": role, "content": message.content}
    if message.type == "tool":
        return {"role": "tool", "tool_call_id": cast(ToolMessage, message).tool_call_id, "content": message.content}
    message = cast(AIMessage, message)
    wire: dict[str, Any] = {"role": "assistant", "content": message.content, **message.additional_kwargs}
    signatures = wire.pop("call_signatures", None)
    if message.tool_calls:
        wire["content"] = message.content or None
        wire["tool_calls"] = [
            {
                "id": call["id"],
                "type": "function",
                "function": {"name": call["name"], "arguments": orjson.dumps(call["args"]).decode()},
                **(signatures[number] if signatures else {}),
            }
            for number, call in enumerate(message.tool_calls)
        ]
    return wire


async def error_text(response: aiohttp.ClientResponse) -> str:
    try:
        raw = await response.content.readexactly(_MAX_ERROR_BYTES)
    except asyncio.IncompleteReadError as whole:
        raw = whole.partial
    with suppress(orjson.JSONDecodeError):
        return _complaint(orjson.loads(raw))
    return raw.decode(errors="replace").strip() or response.reason or ""


def _complaint(error: Any) -> str:
    match error:
        case {"error": dict() | str() as inner}:
            return _complaint(inner)
        case {"message": str(message), "code": str(code)} | {"message": str(message), "type": str(code)}:
            return f"{message} ({code})"
        case {"message": str(message)}:
            return message
    return str(error)


async def read_answer(response: aiohttp.ClientResponse) -> AsyncIterator[AIMessageChunk]:
    """Text as it comes, and everything else in the last chunk."""
    _reading.add(answer := _Answer())
    unread = bytearray()
    streamed = None
    async for data in _batches(response.content):
        unread += data
        if streamed is None and (start := unread.lstrip()[:1]):
            streamed = start != b"{"  # some servers ignore `stream`, and some mislabel what they send
        if streamed and b"\n" in data:
            *lines, unread = unread.split(b"\n")
            heard = answer.add_lines(lines)
            if answer.done:
                break
            if heard:
                yield AIMessageChunk(content=answer.take_text())
    else:
        if streamed is False:
            answer.add(orjson.loads(unread))
        else:
            with suppress(orjson.JSONDecodeError):  # half a line, so the stream was cut
                answer.add_lines([unread])
    if not answer.done and not answer.finish_reason:
        cause = "is a web page; check base_url" if response.content_type == "text/html" else "broke off"
        raise ModelError("model_down", f"The answer {cause}")
    await _linger(response.content)  # only a connection that was read to its end is used again
    yield answer.last_chunk()


async def _batches(content: aiohttp.StreamReader) -> AsyncIterator[bytes]:
    data = b""
    while content.total_bytes <= MAX_ANSWER_BYTES:
        if len(data) < _BURST_BYTES:  # in a burst, waiting would only fill the buffer and stall the sender
            await _linger(content)
        if not (data := await content.readany()):
            return
        yield data
    raise ModelError("model_down", "The answer does not end")


async def _linger(content: aiohttp.StreamReader) -> None:
    """Let data pile up without waking for each packet. The end of the response ends the wait at once."""
    if not content.is_eof():
        with suppress(TimeoutError):
            async with asyncio.timeout(
                min(max(GATHER_SECONDS, len(_reading) / CHUNKS_A_SECOND), LONGEST_GATHER_SECONDS)
            ):
                await content.wait_eof()


class _Call:
    def __init__(self) -> None:
        self.id = self.name = ""
        self.arguments: list[str] = []
        self.signature: dict[str, Any] = {}

    def whole_arguments(self) -> str:
        """Broken JSON becomes null, because LangChain would try to repair it, in quadratic time."""
        arguments = "".join(self.arguments).strip() or "{}"
        try:
            orjson.loads(arguments)
        except orjson.JSONDecodeError:
            return "null"
        return arguments


class _Answer:
    def __init__(self) -> None:
        self.done = False
        self.finish_reason = ""
        self._text: list[str] = []
        self._reasoning: dict[str, list[str]] = {}
        self._details: list[dict[str, Any]] = []
        self._calls: list[_Call] = []
        self._call_at: dict[int | None, _Call] = {}
        self._usage: dict[str, Any] = {}

    def add_lines(self, lines: list[bytearray]) -> bool:
        """Returns whether the model said anything; a keep-alive comment does not count."""
        heard = False
        for line in lines:
            if line.startswith(b"data:") and (data := line[5:].strip()):
                heard = True
                if data == b"[DONE]":
                    self.done = True
                else:
                    self.add(orjson.loads(data))
            elif line.startswith(b"error:"):  # llama.cpp
                self.add({"error": orjson.loads(line[6:])})
        return heard

    def add(self, event: dict[str, Any]) -> None:
        if error := event.get("error") or (event.get("object") == "error" and event):
            code = error.get("code") if isinstance(error, dict) else None
            raise from_response(code if isinstance(code, int) and code < 600 else 200, _complaint(error), {})
        self._usage = event.get("usage") or self._usage
        if not (choices := event.get("choices")):
            return
        choice = choices[0]
        self.finish_reason = choice.get("finish_reason") or self.finish_reason
        if not (delta := choice.get("delta")):
            delta = choice.get("message") or {}
            self.done = self.done or (bool(delta) and "delta" not in choice)
        if text := delta.get("content") or delta.get("refusal"):
            self._text.append(text if isinstance(text, str) else "".join(part.get("text", "") for part in text))
        for field in REASONING_FIELDS:
            if isinstance(thought := delta.get(field), str):
                self._reasoning.setdefault(field, []).append(thought)
        for piece in delta.get("reasoning_details") or ():
            self._add_detail(piece)
        for piece in delta.get("tool_calls") or ():
            self._add_call(piece)

    def _add_detail(self, piece: dict[str, Any]) -> None:
        """OpenRouter streams a signed block in pieces, and wants it back whole."""
        last = self._details[-1] if self._details else {}
        if "data" in piece or not last or any(last.get(key) != piece.get(key) for key in ("type", "index")):
            self._details.append(piece)
            return
        for key, value in piece.items():
            if value:
                last[key] = (last.get(key) or "") + value if key in ("text", "summary") else value

    def _add_call(self, piece: dict[str, Any]) -> None:
        function, index = piece.get("function") or {}, piece.get("index")
        name, call_id = function.get("name"), piece.get("id")
        call = self._call_at.get(index)
        # Some servers give every call the same index, or none.
        if call is None or (name and call.name and (index is None or (call_id and call_id != call.id))):
            call = self._call_at[index] = _Call()
            self._calls.append(call)
        call.id, call.name = call.id or call_id or "", call.name or name or ""
        if arguments := function.get("arguments"):
            call.arguments.append(arguments if isinstance(arguments, str) else orjson.dumps(arguments).decode())
        if "extra_content" in piece:  # Gemini's thought signature
            call.signature = {"extra_content": piece["extra_content"]}

    def take_text(self) -> str:
        text, self._text = "".join(self._text), []
        return text

    def last_chunk(self) -> AIMessageChunk:
        native: dict[str, Any] = {field: "".join(parts) for field, parts in self._reasoning.items()}
        if self._details:
            native["reasoning_details"] = self._details
        if any(call.signature for call in self._calls):
            native["call_signatures"] = [call.signature for call in self._calls]
        return AIMessageChunk(
            content=self.take_text(),
            additional_kwargs=native,
            tool_call_chunks=[
                {"id": call.id, "name": call.name, "args": call.whole_arguments(), "index": number}
                for number, call in enumerate(self._calls)
            ],
            response_metadata={"finish_reason": self.finish_reason or "stop"},
            usage_metadata=self._usage_metadata(),
            chunk_position="last",
        )

    def _usage_metadata(self) -> UsageMetadata | None:
        if not (read := self._usage.get("prompt_tokens")):
            return None
        # Gemini and xAI count their thinking only in the total.
        written = max(self._usage.get("completion_tokens") or 0, (self._usage.get("total_tokens") or 0) - read)
        details = self._usage.get("prompt_tokens_details") or {}
        cached = details.get("cached_tokens") or self._usage.get("prompt_cache_hit_tokens") or 0
        return UsageMetadata(
            input_tokens=read,
            output_tokens=written,
            total_tokens=read + written,
            input_token_details={"cache_read": cached},
        )
