"""OpenAI's protocol for chat completions."""

import time
from collections.abc import AsyncIterator, Sequence
from itertools import takewhile
from typing import Any

import orjson
from fastapi import APIRouter, Request, Response

from agent.contract import Entry, Said
from agent.memory.toolset import WITHOUT
from agent.transcript import assistant_entry, note_entry, user_entry
from hub.api import errors
from hub.api.auth import Me, TheHub
from hub.api.openai.answering import Answer
from hub.api.openai.attending import Attended, in_throw_away
from hub.api.openai.types import Completion, Message
from hub.api.openai.wire import as_json, upload_images
from hub.api.types.chat import MOST_CHARACTERS, NewMessage
from hub.services import chat
from hub.services.core import Actor, Hub, Problem
from storage.direct import Chat

DEFAULT = "hubbub"
MOST_PAST_TURNS = 4  # a turn's row outlives its thread, and a client sends all its history with each request
router = APIRouter(tags=["OpenAI"])


def _models(hub: Hub, actor: Actor) -> dict[str, dict[str, str]]:
    """The choices that each name stands for."""
    models = {name: {"model": name} for name in chat.options(hub, actor, "model")}
    return {DEFAULT: {}} | models | {f"{DEFAULT}/{name}": {"agent": name} for name in chat.options(hub, actor, "agent")}


def _choices(hub: Hub, actor: Actor, model: str) -> dict[str, str]:
    if (found := _models(hub, actor).get(model)) is None:
        raise Problem(404, "There is no model {name}. /v1/models lists them.", "model", name=model[:80])
    return found


def _model(name: str) -> dict[str, Any]:
    return {"id": name, "object": "model", "created": 0, "owned_by": DEFAULT}


@router.get("/models")
async def list_models(hub: TheHub, actor: Me) -> Response:
    return as_json({"object": "list", "data": [*map(_model, _models(hub, actor))]})


@router.get("/models/{name:path}")
async def get_model(hub: TheHub, actor: Me, name: str) -> Response:
    _choices(hub, actor, name)
    return as_json(_model(name))


def _joined(messages: Sequence[Message]) -> str:
    if len(text := "\n\n".join(filter(None, (each.text for each in messages)))) > MOST_CHARACTERS:
        raise Problem(422, "messages: those in a row may have {most} characters.", "messages", most=MOST_CHARACTERS)
    return text


def _split(messages: Sequence[Message]) -> tuple[list[list[Entry]], str]:
    """The turns that the thread starts with, and what is to be answered."""
    dialogue = [each for each in messages if each.role in ("user", "assistant")]
    if not (asked := len([*takewhile(lambda each: each.role == "user", reversed(dialogue))])):
        raise Problem(422, "messages: the last one must be the user's.", "messages")
    past: list[list[Entry]] = []
    for each in dialogue[:-asked]:
        if not past or (past[-1][-1].role == "assistant" and len(past[-1]) >= len(dialogue) / MOST_PAST_TURNS):
            past.append([])
        text = each.text if each.text.strip() else "…"  # providers refuse an empty message
        past[-1].append(
            user_entry(Said(text=text, sent_at=time.time())) if each.role == "user" else assistant_entry(text)
        )
    if system := _joined([each for each in messages if each.role in ("system", "developer")]):
        # Left unanswered, it would read as a request that was broken off.
        past.insert(0, [note_entry(system), assistant_entry("Understood.")])
    return past, _joined(dialogue[-asked:])


@router.post("/chat/completions")
async def complete(hub: TheHub, actor: Me, asked: Completion, request: Request) -> Response:
    chosen = _choices(hub, actor, asked.model) | ({} if asked.memory else {WITHOUT: "yes"})
    longest = asked.max_completion_tokens or asked.max_tokens
    sampling = {"temperature": asked.temperature, "top_p": asked.top_p, "max_tokens": longest}
    chosen |= {key: str(value) for key, value in sampling.items() if value is not None}
    if effort := asked.reasoning_effort:
        chosen["think"] = "off" if effort == "none" else effort
        if chosen["think"] not in chat.options(hub, actor, "think"):
            raise Problem(403, "reasoning_effort: your role may not set it.", "reasoning_effort")
    past, text = _split(asked.messages)

    async def begin(here: Chat) -> Attended:
        files = await upload_images(hub, actor, here.uuid, asked.messages)
        await chat.accept(hub, actor, here, run_id := chat.run_id_for(""), NewMessage(text=text, files=files))
        return Attended(hub, actor, here, run_id, stops=True, discards=True)

    attended = await in_throw_away(hub, actor, begin, past, chosen)
    head = {"id": f"chatcmpl-{attended.run_id}", "created": int(time.time()), "model": asked.model}
    answer = Answer(attended)
    if asked.stream:
        return attended.stream(_chunks(request, answer, head, usage=asked.stream_options.include_usage))
    await attended.unless_left(request, attended.wait())  # or the text of a failed attempt would be in it
    try:
        message = {"role": "assistant", "content": "".join([piece async for piece in answer.pieces()])}
    except Problem as problem:
        refusal = await errors.refuse(request, problem)
        refusal.headers.update(errors.FINAL)
        return refusal
    finally:
        await attended.leave()
    choice = {"index": 0, "message": message, "finish_reason": answer.finish_reason}
    return as_json({**head, "object": "chat.completion", "choices": [choice], "usage": answer.usage})


async def _chunks(request: Request, answer: Answer, head: dict[str, Any], *, usage: bool) -> AsyncIterator[bytes]:
    head = {**head, "object": "chat.completion.chunk"}

    def frame(body: dict[str, Any]) -> bytes:
        return b"data: %b\n\n" % orjson.dumps(body)

    def chunk(delta: dict[str, str], reason: str | None = None) -> bytes:
        return frame({**head, "choices": [{"index": 0, "delta": delta, "finish_reason": reason}]})

    yield chunk({"role": "assistant", "content": ""})
    try:
        async for piece in answer.pieces():
            yield chunk({"content": piece})
    except Problem as problem:
        yield b"data: %b\n\n" % bytes((await errors.refuse(request, problem)).body)
        return
    spent = frame({**head, "choices": [], "usage": answer.usage}) if usage else b""
    yield chunk({}, answer.finish_reason) + spent + b"data: [DONE]\n\n"
