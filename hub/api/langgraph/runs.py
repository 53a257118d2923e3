"""Runs: each is one message, and what becomes of it."""

import asyncio
from collections.abc import Collection
from dataclasses import replace
from typing import Annotated
from uuid import UUID

from fastapi import APIRouter, Depends, Header, Query, Request, Response

from hub.api.auth import Me, TheHub
from hub.api.langgraph import state
from hub.api.langgraph.assistants import LEAD
from hub.api.langgraph.starting import start
from hub.api.langgraph.state import Json
from hub.api.langgraph.streaming import Stream
from hub.api.langgraph.types import Cancelling, Joining, NewRun, RunSearch
from hub.api.openai.attending import Attended
from hub.api.openai.wire import as_json
from hub.services import chat, chat_runs
from hub.services.core import Hub, Problem
from storage import direct_history, langgraph
from storage.direct import Chat

router = APIRouter(tags=["LangGraph"])
_STATUS = {"done": "success", "waiting": "success", "stopped": "interrupted", "failed": "error"}
_FROM_ELSEWHERE = {"assistant_id": LEAD, "metadata": {}, "multitask_strategy": "enqueue", "stream_mode": ["values"]}


async def _run(hub: Hub, here: Chat, run_id: str) -> Json:
    run = await chat_runs.report(hub, here, run_id)
    turn = await hub.db.read(direct_history.turn, run.turn) if run.turn else None
    return {
        "run_id": run.id,
        "thread_id": here.uuid,
        "status": _STATUS.get(run.state, run.state),
        "created_at": state.moment(run.created_at),
        "updated_at": state.moment((turn.finished_at or turn.started_at) if turn else run.created_at),
        **(await hub.db.read(langgraph.run_details, here, run_id) or _FROM_ELSEWHERE),
    }


async def _existing(hub: TheHub, actor: Me, thread_id: str, run_id: UUID) -> Attended:
    here = await chat.own_chat(hub, actor, thread_id)
    await hub.db.read(chat_runs.row_of, here, str(run_id))
    return Attended(hub, actor, here, str(run_id))


Existing = Annotated[Attended, Depends(_existing)]


def _whereabouts(run: Attended, rejoin: str = "") -> dict[str, str]:
    """The SDK reads the ids from the first, and comes back to the second, under its own base, if it is cut off."""
    path = f"/threads/{run.chat.uuid}/runs/{run.run_id}"
    return {"Content-Location": path} | ({"Location": f"{path}/{rejoin}"} if rejoin else {})


async def _created(run: Attended) -> Response:
    return as_json(await _run(run.hub, run.chat, run.run_id), headers=_whereabouts(run))


def _streamed(run: Attended, modes: Collection[str], last_event_id: str = "") -> Response:
    return run.stream(Stream(run, modes, last_event_id).frames(), _whereabouts(run, "" if run.stops else "stream"))


async def _final_values(run: Attended, request: Request) -> Response:
    values = await run.unless_left(request, Stream(run).final_values())
    await run.leave()
    return as_json(values, headers=_whereabouts(run))


@router.post("/runs")
async def create_stateless_run(hub: TheHub, actor: Me, new: NewRun) -> Response:
    """Its thread stays for a day, so that the run can be joined."""
    if new.on_completion == "delete":
        raise Problem(422, "on_completion: a background run's thread is deleted after a day, and no sooner.")
    return await _created(await start(hub, actor, None, new))


@router.post("/runs/wait")
async def wait_for_stateless_run(hub: TheHub, actor: Me, new: NewRun, request: Request) -> Response:
    return await _final_values(await start(hub, actor, None, new), request)


@router.post("/runs/stream")
async def stream_stateless_run(hub: TheHub, actor: Me, new: NewRun) -> Response:
    return _streamed(await start(hub, actor, None, new), new.stream_mode)


@router.post("/threads/{thread_id}/runs")
async def create_run(hub: TheHub, actor: Me, thread_id: UUID, new: NewRun) -> Response:
    return await _created(await start(hub, actor, thread_id, new))


@router.post("/threads/{thread_id}/runs/wait")
async def wait_for_run(hub: TheHub, actor: Me, thread_id: UUID, new: NewRun, request: Request) -> Response:
    return await _final_values(await start(hub, actor, thread_id, new), request)


@router.post("/threads/{thread_id}/runs/stream")
async def stream_run(hub: TheHub, actor: Me, thread_id: UUID, new: NewRun) -> Response:
    return _streamed(await start(hub, actor, thread_id, new), new.stream_mode)


@router.get("/threads/{thread_id}/runs")
async def list_runs(hub: TheHub, actor: Me, thread_id: str, wanted: Annotated[RunSearch, Query()]) -> Response:
    here = await chat.own_chat(hub, actor, thread_id)
    ids = await hub.db.read(langgraph.run_ids, here)
    ids, skip = (ids, wanted.offset) if wanted.status else (ids[wanted.offset :], 0)
    found = []
    for run_id in ids:
        await asyncio.sleep(0)  # SQLite reads on the event loop
        if wanted.status in (None, (run := await _run(hub, here, run_id))["status"]):
            found.append(run)
        if len(found) == skip + wanted.limit:
            break
    return as_json(found[skip:])


@router.get("/threads/{thread_id}/runs/{run_id}")
async def get_run(run: Existing) -> Response:
    return as_json(await _run(run.hub, run.chat, run.run_id))


@router.get("/threads/{thread_id}/runs/{run_id}/join")
async def join_run(run: Existing, request: Request) -> Response:
    return await _final_values(run, request)


@router.get("/threads/{thread_id}/runs/{run_id}/stream")
async def join_stream(
    run: Existing, how: Annotated[Joining, Query()], last_event_id: Annotated[str, Header()] = ""
) -> Response:
    modes = how.stream_mode or (await _run(run.hub, run.chat, run.run_id))["stream_mode"]
    return _streamed(replace(run, stops=how.cancel_on_disconnect), modes, last_event_id)


@router.post("/threads/{thread_id}/runs/{run_id}/cancel", status_code=204)
async def cancel_run(run: Existing, _: Annotated[Cancelling, Query()]) -> None:
    """Always waits, since stopping is immediate."""
    await chat.stop(run.hub, run.actor, run.chat.uuid, run.run_id)
