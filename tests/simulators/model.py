"""A scripted OpenAI-compatible model server.

By default it answers every `ref<N>x` in the conversation that has no answer yet with `ack<N>x`,
so a scenario can tell exactly which messages were answered. Set `script` for anything else.
Like a real provider, it refuses unpaired calls and empty assistant messages.
"""

import asyncio
import json
import re
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field

from aiohttp import web

from tests.simulators.base import serve

FILLER = ["the", "quick", "brown", "fox", "jumps", "over", "one", "lazy", "dog", "and", "rests"]


@dataclass
class Call:
    body: dict
    size: int
    at: float = field(default_factory=time.perf_counter)
    headers: dict = field(default_factory=dict)

    @property
    def is_turn(self) -> bool:
        """Agent turns offer a tool set; titles, summaries and memory extraction do not."""
        return len(self.tools) >= 3

    @property
    def tools(self) -> dict[str, dict]:
        return {t["function"]["name"]: t["function"] for t in self.body.get("tools") or []}

    def text(self, *roles: str) -> str:
        parts = [m.get("content") or "" for m in self.body["messages"] if not roles or m["role"] in roles]
        return "\n".join(p if isinstance(p, str) else " ".join(b.get("text", "") for b in p) for p in parts)

    @property
    def results(self) -> list[str]:
        return [m["content"] for m in self.body["messages"] if m["role"] == "tool"]

    @property
    def images(self) -> list[str]:
        blocks = [b for m in self.body["messages"] if isinstance(m.get("content"), list) for b in m["content"]]
        return [b["image_url"]["url"] for b in blocks if b["type"] == "image_url"]

    @property
    def fault(self) -> str:
        waiting, seen = set(), set()
        for message in [*self.body["messages"], {"role": "user"}]:
            if message["role"] == "tool":
                if message["tool_call_id"] not in waiting:
                    return "a result without its call"
                waiting.remove(message["tool_call_id"])
            elif waiting:
                return "a call without its result"
            elif message["role"] == "assistant" and not (message.get("content") or message.get("tool_calls")):
                return "an empty assistant message"
            for call in message.get("tool_calls", ()):
                if not call["id"] or call["id"] in seen:
                    return "a missing or repeated call id"
                waiting.add(call["id"])
                seen.add(call["id"])
        return ""

    @property
    def open_refs(self) -> list[str]:
        answered = set(re.findall(r"ack(\d+)x", self.text("assistant")))
        return [n for n in dict.fromkeys(re.findall(r"ref(\d+)x", self.text("user"))) if n not in answered]


@dataclass
class Answer:
    text: str = ""
    tool: tuple[str, dict] | None = None
    status: int = 200
    extra: dict = field(default_factory=dict)  # further message fields, such as reasoning_content
    tools: list[tuple] = field(default_factory=list)  # (name, arguments as a dict or raw text[, id])
    pieces: list[str] | None = None  # the text, chunk by chunk
    finish: str | None = None
    headers: dict = field(default_factory=dict)
    raw: list[bytes] | None = None  # the whole body instead, packet by packet
    hold: asyncio.Event | None = None  # the answer's end waits for it


def wire_call(index: int, name: str, arguments: dict | str, call_id: str | None = None) -> dict:
    function = {"name": name, "arguments": arguments if isinstance(arguments, str) else json.dumps(arguments)}
    call_id = f"call_{uuid.uuid4().hex[:12]}" if call_id is None else call_id
    return {"index": index, "id": call_id, "type": "function", "function": function}


class Model:
    def __init__(self) -> None:
        self.calls: list[Call] = []
        self.words = 60  # one streamed chunk each
        self.think = 0.0  # seconds before the first chunk
        self.talk = 0.0  # seconds over which the chunks are spread
        self.script: Callable[[Call], Answer] = self.acknowledge

    async def start(self) -> None:
        app = web.Application(client_max_size=64 << 20)
        app.router.add_post("/v1/chat/completions", self._complete)
        app.router.add_get("/v1/models", self._models)
        self._runner, root = await serve(app)
        self.url = f"{root}/v1"

    async def stop(self) -> None:
        await self._runner.cleanup()

    def play(self, *answers: Answer) -> None:
        """Give these answers in order, and then acknowledge."""
        left = list(answers)
        self.script = lambda call: left.pop(0) if left else self.acknowledge(call)

    def acknowledge(self, call: Call) -> Answer:
        if not call.is_turn:
            return Answer("{}", tool=(next(iter(call.tools)), {}) if call.tools else None)
        words = [FILLER[i % len(FILLER)] for i in range(self.words)]
        return Answer(" ".join(words + [f"ack{n}x" for n in call.open_refs]))

    async def _models(self, _: web.Request) -> web.Response:
        return web.json_response({"object": "list", "data": [{"id": "scripted", "context_length": 200_000}]})

    async def _complete(self, request: web.Request) -> web.StreamResponse:
        raw = await request.read()
        call = Call(json.loads(raw), len(raw), headers={k.lower(): v for k, v in request.headers.items()})
        self.calls.append(call)
        answer = Answer(call.fault, status=400) if call.fault else self.script(call)
        if answer.raw is not None:
            return await self._send_raw(request, answer)
        if answer.status != 200:
            error = {"error": {"message": answer.text, **answer.extra}}
            return web.json_response(error, status=answer.status, headers=answer.headers)
        think, talk = (self.think, self.talk) if call.is_turn else (0, 0)
        await asyncio.sleep(think)
        head = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": int(time.time()), "model": "scripted"}
        spent = {"prompt_tokens": len(raw) // 4, "completion_tokens": len(answer.text) // 4 + 1}
        usage = {**spent, "total_tokens": sum(spent.values())}
        message: dict = {"role": "assistant", **answer.extra}
        if tools := [answer.tool] if answer.tool else answer.tools:
            message["tool_calls"] = [wire_call(index, *tool) for index, tool in enumerate(tools)]
        finish = answer.finish or ("tool_calls" if tools else "stop")
        if not call.body.get("stream"):
            await asyncio.sleep(talk)
            choice = {"index": 0, "message": {**message, "content": answer.text}, "finish_reason": finish}
            return web.json_response({**head, "object": "chat.completion", "choices": [choice], "usage": usage})

        def event(delta: dict | None, reason: str | None = None, **more: object) -> bytes:
            choices = [] if delta is None else [{"index": 0, "delta": delta, "finish_reason": reason}]
            body = {**head, "object": "chat.completion.chunk", "choices": choices, **more}
            return f"data: {json.dumps(body)}\n\n".encode()

        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        pieces = answer.pieces or re.findall(r"\S+\s*|\s+", answer.text)
        began = time.perf_counter()
        try:
            await response.prepare(request)
            await response.write(event({**message, "content": ""}))
            for i, piece in enumerate(pieces, 1):
                if (early := began + talk * i / len(pieces) - time.perf_counter()) > 0.002:
                    await asyncio.sleep(early)
                await response.write(event({"content": piece}))
            if answer.hold:
                await answer.hold.wait()
            await response.write(event({}, finish) + event(None, usage=usage) + b"data: [DONE]\n\n")
        except ConnectionError:
            pass  # the bot cancelled the run or was killed
        return response

    async def _send_raw(self, request: web.Request, answer: Answer) -> web.StreamResponse:
        response = web.StreamResponse(status=answer.status, headers=answer.headers)
        await response.prepare(request)
        for packet in answer.raw:
            await response.write(packet)
            await asyncio.sleep(0.001)
        return response
