"""Anthropic's Messages API and OpenAI's Responses API, as far as a streaming agent uses them.

Both think before each answer, and refuse a request in which that reasoning is missing, changed or another's.
"""

import json
import uuid

from aiohttp import web

from tests.simulators.base import serve
from tests.simulators.model import Answer


class Provider:
    path: str

    def __init__(self) -> None:
        self.requests: list[dict] = []
        self.cached = "cache_read_input_tokens"  # what Anthropic did with 90 of the 100 tokens
        self.answers: list[Answer] = []  # given in order; finish="cut" drops the end of the stream

    async def start(self) -> None:
        app = web.Application(client_max_size=64 << 20)
        app.router.add_post(self.path, self._handle)
        self._runner, self.url = await serve(app)

    async def stop(self) -> None:
        await self._runner.cleanup()

    async def _handle(self, request: web.Request) -> web.Response:
        self.requests.append(body := await request.json())
        fault = self.fault(body)
        answer = Answer(fault, status=400) if fault else self.answers.pop(0) if self.answers else Answer("Fine.")
        if answer.status != 200:
            error = {"type": "error", "error": {"type": "invalid_request_error", "message": answer.text}}
            return web.json_response(error, status=answer.status)
        events = list(self.events(answer, uuid.uuid4().hex[:12]))[: -2 if answer.finish == "cut" else None]
        text = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
        return web.Response(text=text, content_type="text/event-stream")


class Anthropic(Provider):
    path = "/v1/messages"

    def settings(self) -> dict:
        return {"use": "langchain_anthropic:ChatAnthropic", "model": "claude-sonnet-4-5", "base_url": self.url}

    def fault(self, body: dict) -> str:
        waiting = set()
        for message in body["messages"]:
            content = message["content"]
            blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
            if waiting != {block["tool_use_id"] for block in blocks if block["type"] == "tool_result"}:
                return "tool_use and tool_result do not match"
            waiting = {block["id"] for block in blocks if block["type"] == "tool_use"}
            for block in blocks:
                if block["type"] not in ("text", "image", "thinking", "tool_use", "tool_result") or "index" in block:
                    return f"unexpected block {block}"
                if block["type"] == "thinking" and (block["thinking"], block["signature"]) != ("check first", "sealed"):
                    return "invalid signature"
                if block.get("text") == "":
                    return "text blocks must not be empty"
            if any(call.startswith("toolu_") for call in waiting) and blocks[0]["type"] != "thinking":
                return "expected a thinking block"
        return ""

    def events(self, answer: Answer, key: str):
        usage = {"input_tokens": 10, self.cached: 90, "output_tokens": 7}
        message = {"id": f"msg_{key}", "type": "message", "role": "assistant", "model": "claude", "content": []}
        yield {"type": "message_start", "message": {**message, "usage": usage}}
        thoughts = [{"type": "thinking_delta", "thinking": part} for part in ("check ", "first")]
        blocks = [
            ({"type": "thinking", "thinking": ""}, [*thoughts, {"type": "signature_delta", "signature": "sealed"}])
        ]
        if answer.text:
            blocks.append(({"type": "text", "text": ""}, [{"type": "text_delta", "text": c} for c in answer.text]))
        if answer.tool:
            use = {"type": "tool_use", "id": f"toolu_{key}", "name": answer.tool[0], "input": {}}
            blocks.append((use, [{"type": "input_json_delta", "partial_json": c} for c in json.dumps(answer.tool[1])]))
        for index, (block, deltas) in enumerate(blocks):
            yield {"type": "content_block_start", "index": index, "content_block": block}
            yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
            yield {"type": "content_block_stop", "index": index}
        reason = "max_tokens" if answer.finish == "length" else "tool_use" if answer.tool else "end_turn"
        yield {"type": "message_delta", "delta": {"stop_reason": reason, "stop_sequence": None}, "usage": usage}
        yield {"type": "message_stop"}


class Responses(Provider):
    path = "/v1/responses"

    def settings(self) -> dict:
        return {"model": "gpt-5", "base_url": f"{self.url}/v1", "use_responses_api": True}

    def fault(self, body: dict) -> str:
        items = body["input"]
        calls, results = (
            [item["call_id"] for item in items if item.get("type") == kind]
            for kind in ("function_call", "function_call_output")
        )
        if calls != results:
            return "calls and outputs do not match"
        thoughts = {item["id"][3:]: item.get("encrypted_content") for item in items if item.get("type") == "reasoning"}
        if any(thoughts.get(call[3:]) != "sealed" for call in calls if call.startswith("rc_")):
            return "a function call came without its reasoning item"
        blocks = [block for item in items if isinstance(item.get("content"), list) for block in item["content"]]
        if any(block["type"] not in ("input_text", "input_image", "output_text") for block in blocks):
            return "unexpected content"
        return ""

    def events(self, answer: Answer, key: str):
        response = {"id": f"resp_{key}", "object": "response", "created_at": 1, "model": "gpt-5", "output": []}
        response |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
        yield {"type": "response.created", "response": {**response, "status": "in_progress"}}
        output = [{"type": "reasoning", "id": f"rs_{key}", "summary": [], "encrypted_content": "sealed"}]
        if answer.text:
            content = [{"type": "output_text", "text": answer.text, "annotations": []}]
            output.append({"type": "message", "id": f"msg_{key}", "role": "assistant", "content": content})
        if answer.tool:
            call = {"type": "function_call", "id": f"fc_{key}", "call_id": f"rc_{key}", "name": answer.tool[0]}
            output.append({**call, "arguments": json.dumps(answer.tool[1])})
        for index, item in enumerate(output):
            at = {"output_index": index, "item_id": item["id"]}
            blank = {field: type(item[field])() for field in ("content", "arguments") if field in item}
            yield {"type": "response.output_item.added", **at, "item": item | blank}
            for piece in answer.text if item["type"] == "message" else "":
                yield {"type": "response.output_text.delta", **at, "content_index": 0, "delta": piece}
            for piece in item.get("arguments", ""):
                yield {"type": "response.function_call_arguments.delta", **at, "delta": piece}
            yield {"type": "response.output_item.done", **at, "item": item}
        usage = {"input_tokens": 100, "output_tokens": 7, "total_tokens": 107}
        usage |= {"input_tokens_details": {"cached_tokens": 90}, "output_tokens_details": {"reasoning_tokens": 2}}
        response |= {"output": output, "usage": usage, "status": "completed"}
        if answer.finish == "length":
            response |= {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
        yield {"type": f"response.{response['status']}", "response": response}
