"""A run's events in LangGraph's stream modes.

They are worked out from the transcript each time, in the same order, so a stream can be resumed at any later time.
"""

import re
from collections.abc import AsyncIterator, Collection, Iterator
from time import time
from typing import NamedTuple
from zlib import crc32

import orjson

from hub.api.langgraph import state
from hub.api.langgraph.state import Json
from hub.api.openai.attending import Attended
from hub.api.streams import frame
from hub.api.types.chat import Delta, End, Message, Run, Status
from hub.services.chat import own_chat
from hub.services.chat_runs import patiently
from storage import direct_history

_ENDED = 10**9 - 1
_WITH_STATE = {"values", "tasks", "checkpoints", "debug"}
# The events of a step, in order.
_BEGUN, _TEXT, _MESSAGES = 1, 3, 4
_UPDATE, _RESULT, _VALUES, _CHECKPOINT, _LAST = 10_000, 10_001, 10_003, 10_004, 10_006


class Cursor(NamedTuple):
    """An event's id: all that the client has been told."""

    step: int = -1
    place: int = 0
    length: int = 0  # of the step's text so far
    checksum: int = 0
    deliveries: int = 0


class Stream:
    def __init__(self, attended: Attended, modes: Collection[str] = (), last_event_id: str = "") -> None:
        self._attended, self._modes = attended, modes
        known = re.fullmatch(r"[0-9]{1,10}(\.[0-9]{1,10}){4}", last_event_id)
        self._told = Cursor(*map(int, last_event_id.split("."))) if known else Cursor()
        self._lost = not known and last_event_id not in ("", "-1")
        self._step, self._text, self._calls, self._deliveries = 0, "", 0, 0
        self._values: Json = {"messages": []}
        self._results: list[Json] = []

    async def final_values(self) -> Json:
        """It follows the run, so that the thread's past is read while the model thinks."""
        async for _ in self.frames():
            pass
        return self._values

    async def frames(self) -> AsyncIterator[bytes]:
        hub, chat = self._attended.hub, self._attended.chat
        if self._lost:
            yield frame("gap", {"reason": "unknown_id"})
        yield b"".join(self._at(0, "metadata", {"run_id": self._attended.run_id, "thread_id": chat.uuid}))
        self._step = 1
        async for event in await self._attended.events():
            if isinstance(event, Delta):
                self._text = event.text if event.restart else self._text + event.text
                frames = self._written(event.message_id)
            elif isinstance(event, Status):
                frames = self._custom({"type": "status", "text": event.text})
            elif isinstance(event, End):
                if event.run.state == "done" and not event.run.turn:
                    await self._load(None)
                waits = event.run.turn if event.run.state == "waiting" else None
                frames = self._ended(event.run, await patiently(hub, state.interrupts_of, chat, waits) if waits else [])
            elif event.message.role in ("user", "event", "assistant", "tool"):
                if self._step == 1:
                    await self._load(event.message.turn)
                frames = self._stored(event.message)
            else:
                frames = self._delivered(event.message)
            if joined := b"".join(frames):
                yield joined

    async def _load(self, turn_id: int | None) -> None:
        if not self._modes or _WITH_STATE.intersection(self._modes):
            run, hub = self._attended, self._attended.hub
            here = run.chat if turn_id else await own_chat(hub, run.actor, run.chat.uuid)  # /new begins a thread
            thread_id = (await patiently(hub, direct_history.turn, turn_id)).thread_id if turn_id else here.thread_id
            self._values = await patiently(hub, state.values_before, here, thread_id, turn_id)

    def _frame(self, event: str, data: object) -> bytes:
        return frame(event, data, ".".join(map(str, self._told)))

    def _at(self, place: int, event: str, data: object) -> Iterator[bytes]:
        """The event, unless the client has had it."""
        if (self._step, place) > self._told[:2]:
            self._told = Cursor(self._step, place, deliveries=self._told.deliveries)
            yield self._frame(event, data)

    def _in_mode(self, place: int, mode: str, data: object) -> Iterator[bytes]:
        if mode in self._modes:
            yield from self._at(place, mode.removesuffix("-tuple"), data)

    def _debugged(self, place: int, mode: str, kind: str, payload: Json) -> Iterator[bytes]:
        yield from self._in_mode(place, mode, payload)
        debug = {"step": self._step - 1, "timestamp": state.moment(time()), "type": kind, "payload": payload}
        yield from self._in_mode(place + 1, "debug", debug)

    def _custom(self, data: Json) -> Iterator[bytes]:
        if "custom" in self._modes:
            yield self._frame("custom", data)

    def _delivered(self, message: Message) -> Iterator[bytes]:
        self._deliveries += 1
        if self._deliveries > self._told.deliveries:
            self._told = self._told._replace(deliveries=self._deliveries)
            paths = [file.path for file in message.files]
            yield from self._custom({"type": message.role, "text": message.text, "files": paths})

    def _task(self, node: str) -> Json:
        return {"id": f"{self._attended.run_id}:{self._step}", "name": node}

    def _about(self, node: str) -> Json:
        ids = {"run_id": self._attended.run_id, "thread_id": self._attended.chat.uuid}
        return {"langgraph_node": node, "langgraph_step": self._step - 1, **ids}

    def _begun(self, node: str) -> Iterator[bytes]:
        payload = {**self._task(node), "input": self._values, "triggers": [f"branch:to:{node}"]}
        yield from self._debugged(_BEGUN, "tasks", "task", payload)

    @property
    def _continues(self) -> bool:
        """Whether the client's text is the start of this one. It is not if the model has begun again."""
        return self._told[:2] != (self._step, _TEXT) or self._told.checksum == crc32(
            self._text[: self._told.length].encode()
        )

    def _written(self, message_id: str) -> Iterator[bytes]:
        yield from self._begun("model")
        told, here = self._told, (self._step, _TEXT)
        fresh = self._text[told.length if told[:2] == here else 0 :]
        if fresh and told[:2] <= here and "messages-tuple" in self._modes and self._continues:
            self._told = Cursor(*here, len(self._text), crc32(self._text.encode()), told.deliveries)
            chunk = {"type": "AIMessageChunk", "id": message_id, "content": fresh}
            yield self._frame("messages", [chunk, self._about("model")])

    def _stored(self, message: Message) -> Iterator[bytes]:
        whole = state.as_langchain(message)
        if message.role == "assistant":
            yield from self._begun("model")
            if not self._continues:
                yield self._frame("gap", {"reason": "expired"})
                yield from self._in_mode(_MESSAGES, "messages-tuple", [whole, self._about("model")])
            else:
                yield from self._in_mode(_MESSAGES, "messages-tuple", [_last_chunk(whole), self._about("model")])
            yield from self._stepped("model", [whole])
            if message.calls:
                yield from self._begun("tools")
            self._calls = len(message.calls)
        elif message.role == "tool":
            yield from self._in_mode(_MESSAGES + len(self._results), "messages-tuple", [whole, self._about("tools")])
            self._results.append(whole)
            if len(self._results) == self._calls:
                yield from self._stepped("tools", self._results)
        else:
            yield from self._stepped("", [whole])

    def _stepped(self, node: str, added: list[Json]) -> Iterator[bytes]:
        before = self._values["messages"]
        self._values = self._values | {"messages": [*before, *added]}
        if node:
            yield from self._in_mode(_UPDATE, "updates", {node: {"messages": added}})
            result: Json = {**self._task(node), "error": None, "interrupts": [], "result": {"messages": added}}
            yield from self._debugged(_RESULT, "tasks", "task_result", result)
        yield from self._in_mode(_VALUES, "values", self._values)
        chat, following = self._attended.chat, state.node_after(added[-1])
        payload = {
            "config": {"configurable": state.checkpoint(chat, added[-1]["id"])},
            "parent_config": {"configurable": state.checkpoint(chat, before[-1]["id"])} if before else None,
            "metadata": {"source": "loop" if node else "input"},
            "values": self._values,
            "next": following,
            "tasks": [],
        }
        yield from self._debugged(_CHECKPOINT, "checkpoints", "checkpoint", payload)
        self._step, self._text, self._results = self._step + 1, "", []

    def _ended(self, run: Run, interrupts: list[Json]) -> Iterator[bytes]:
        if self._step < self._told.step < _ENDED:
            yield self._frame("gap", {"reason": "unknown_id"})
        self._step = _ENDED
        if interrupts:
            yield from self._in_mode(_UPDATE, "updates", {"__interrupt__": interrupts})
            self._values["__interrupt__"] = interrupts
            yield from self._in_mode(_VALUES, "values", self._values)
        if run.state in ("failed", "stopped"):
            self._values = {"__error__": {"error": run.ending or run.state, "message": run.text or run.state}}
            yield from self._at(_LAST, "error", self._values["__error__"])
            return
        if not run.turn:
            self._values["notice"] = run.text
            yield from self._in_mode(_VALUES, "values", self._values)
        yield from self._at(_LAST, "end", None)


def _last_chunk(whole: Json) -> Json:
    """What a message has besides the text that was streamed."""
    calls = [
        {**call, "args": orjson.dumps(call["args"]).decode(), "index": index, "type": "tool_call_chunk"}
        for index, call in enumerate(whole["tool_calls"])
    ]
    return whole | {"type": "AIMessageChunk", "content": "", "tool_call_chunks": calls, "chunk_position": "last"}
