"""Threads, their state and their history."""

import asyncio
import re
from collections.abc import Collection
from typing import Annotated

from fastapi import APIRouter, Query, Response
from sqlalchemy import Connection

from hub.api.auth import Me, TheHub
from hub.api.langgraph import state
from hub.api.langgraph.state import Json
from hub.api.langgraph.types import HistorySearch, NewThread, StateAt, StateQuery, ThreadChange, ThreadSearch
from hub.api.openai.wire import Strict, as_json
from hub.api.types import chat as ours
from hub.services import chat
from hub.services.core import Actor, Hub, Problem
from storage import direct, langgraph
from storage.direct import Chat

router = APIRouter(tags=["LangGraph"])


def _thread(db: Connection, here: Chat, fields: Collection[str] = ()) -> Json:
    found: Json = {
        "thread_id": here.uuid,
        "created_at": state.moment(here.created_at),
        "updated_at": state.moment(here.updated_at),
        "metadata": here.details,
        "status": langgraph.status(db, here),
        "interrupts": {each["id"]: [each] for each in state.open_interrupts(db, here)},
    }
    if not fields or "values" in fields:
        found["values"] = state.values_before(db, here, here.thread_id, None)
    return {field: found[field] for field in fields or found}


async def new_chat(hub: Hub, actor: Actor, new: ours.NewThread, *, or_existing: bool) -> Chat:
    """An id that is someone else's is still a conflict."""
    if or_existing and (here := await hub.db.read(direct.find, actor.person.id, str(new.id))):
        return here
    return await chat.own_chat(hub, actor, (await chat.create_thread(hub, actor, new)).id)


@router.post("/threads")
async def create_thread(hub: TheHub, actor: Me, asked: NewThread) -> Response:
    new = ours.NewThread(id=asked.thread_id, metadata=asked.metadata)
    here = await new_chat(hub, actor, new, or_existing=asked.if_exists == "do_nothing")
    return as_json(await hub.db.read(_thread, here))


@router.post("/threads/search")
async def search_threads(hub: TheHub, actor: Me, wanted: ThreadSearch) -> Response:
    query, found = langgraph.Wanted(**wanted.model_dump(exclude={"select"})), []
    for thread_id in await hub.db.read(langgraph.search, actor.person.id, query):
        await asyncio.sleep(0)  # SQLite reads on the event loop
        if here := await hub.db.read(direct.find, actor.person.id, thread_id):
            found.append(await hub.db.read(_thread, here, wanted.select))
    return as_json(found)


@router.get("/threads/{thread_id}")
async def get_thread(hub: TheHub, actor: Me, thread_id: str, _: Annotated[Strict, Query()]) -> Response:
    return as_json(await hub.db.read(_thread, await chat.own_chat(hub, actor, thread_id)))


@router.patch("/threads/{thread_id}")
async def change_thread(hub: TheHub, actor: Me, thread_id: str, change: ThreadChange) -> Response:
    await chat.change_thread(hub, actor, thread_id, ours.ThreadChange(metadata=change.metadata))
    return await get_thread(hub, actor, thread_id, Strict())


@router.delete("/threads/{thread_id}", status_code=204)
async def delete_thread(hub: TheHub, actor: Me, thread_id: str) -> None:
    await chat.delete_thread(hub, actor, thread_id)


def _states(db: Connection, here: Chat, newest: str | None, most: int) -> list[Json]:
    """Going back from that checkpoint, or from the present."""
    turn = re.match(r"[0-9]{1,17}(?=-)", newest or "")
    messages = state.messages_before(db, here.thread_id, int(turn[0]) + 1 if turn else None)
    ends = state.step_ends(messages)
    if newest is not None:
        ids = [messages[end - 1].id for end in ends]
        if newest not in ids:
            raise Problem(404, "There is no such checkpoint.")
        ends = ends[: ids.index(newest) + 1]
    converted, states = [*map(state.as_langchain, messages)], list[Json]()
    for parent, end in [*zip([0, *ends], ends, strict=False)][: -most - 1 : -1]:
        last = converted[end - 1]
        states.append(
            {
                "values": {"messages": converted[:end], "title": here.title},
                "next": state.node_after(last),
                "checkpoint": state.checkpoint(here, last["id"]),
                "parent_checkpoint": state.checkpoint(here, converted[parent - 1]["id"]) if parent else None,
                "metadata": {"source": "input" if last["type"] == "human" else "loop"},
                "created_at": state.moment(messages[end - 1].at),
                "tasks": [],
                "interrupts": [],
            }
        )
    if states and newest is None and not here.busy:
        interrupts = state.open_interrupts(db, here)
        empty = dict.fromkeys(("error", "checkpoint", "state", "result"))
        tasks = [{"id": each["id"], "name": "tools", "interrupts": [each], **empty} for each in interrupts]
        states[0] |= {"next": ["tools"] if tasks else [], "tasks": tasks, "interrupts": interrupts}
    return states


@router.get("/threads/{thread_id}/state")
async def get_state(hub: TheHub, actor: Me, thread_id: str, _: Annotated[StateQuery, Query()]) -> Response:
    here = await chat.own_chat(hub, actor, thread_id)
    if states := await hub.db.read(_states, here, None, 1):
        return as_json(states[0])
    empty: Json = {"next": [], "tasks": [], "interrupts": [], "metadata": {}, "values": {"messages": [], "title": ""}}
    return as_json(empty | {"checkpoint": state.checkpoint(here, None), "parent_checkpoint": None, "created_at": None})


@router.get("/threads/{thread_id}/state/{checkpoint_id}")
async def get_state_at(
    hub: TheHub, actor: Me, thread_id: str, checkpoint_id: str, _: Annotated[StateQuery, Query()]
) -> Response:
    return as_json((await hub.db.read(_states, await chat.own_chat(hub, actor, thread_id), checkpoint_id, 1))[0])


@router.post("/threads/{thread_id}/state/checkpoint")
async def find_state(hub: TheHub, actor: Me, thread_id: str, at: StateAt) -> Response:
    return await get_state_at(hub, actor, thread_id, at.checkpoint.checkpoint_id, at)


@router.post("/threads/{thread_id}/history")
async def get_history(hub: TheHub, actor: Me, thread_id: str, wanted: HistorySearch) -> Response:
    here, before = await chat.own_chat(hub, actor, thread_id), wanted.before
    if not before:
        return as_json(await hub.db.read(_states, here, None, wanted.limit))
    return as_json((await hub.db.read(_states, here, before.checkpoint_id, wanted.limit + 1))[1:])
