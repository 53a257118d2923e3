"""Threads, their messages, runs and files."""

import mimetypes
import os
import posixpath
from collections.abc import AsyncIterator
from typing import Annotated, BinaryIO
from uuid import UUID

from fastapi import APIRouter, Depends, Header, Request, Response
from fastapi.responses import FileResponse
from starlette.types import Receive, Scope, Send

from hub.api.auth import Me, TheHub
from hub.api.streams import EventStream, frame
from hub.api.types import chat as types
from hub.api.types.paging import PAGE_SIZE, Id, Limit, Page
from hub.services import chat, chat_branching, chat_files, chat_hints

router = APIRouter(prefix="/threads", tags=["threads"])
# No browser runs these. Anything else, such as HTML, SVG or PDF, is only ever downloaded.
SHOWN = {"image/png", "image/jpeg", "image/gif", "image/webp", "audio/mpeg", "video/mp4", "video/webm"}
BYTES = {"content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}}
EVENTS = {"content": {EventStream.media_type: {"schema": {"type": "string"}}}}


async def _locale(request: Request) -> str:
    return request.headers.get("accept-language", "").partition(",")[0][:35]


Locale = Annotated[str, Depends(_locale)]
Resuming = Annotated[str, Header()]


@router.post("", status_code=201)
async def create_thread(hub: TheHub, me: Me, new: types.NewThread | None = None) -> types.Thread:
    return await chat.create_thread(hub, me, new)


@router.get("")
async def list_threads(hub: TheHub, me: Me, cursor: str = "", limit: Limit = PAGE_SIZE) -> Page[types.Thread]:
    """Your own, the last used first."""
    return await chat.list_threads(hub, me, cursor, limit)


@router.get("/{thread}")
async def get_thread(hub: TheHub, me: Me, thread: UUID) -> types.Thread:
    return await chat.get_thread(hub, me, thread)


@router.patch("/{thread}")
async def change_thread(hub: TheHub, me: Me, thread: UUID, change: types.ThreadChange) -> types.Thread:
    return await chat.change_thread(hub, me, thread, change)


@router.delete("/{thread}", status_code=204)
async def delete_thread(hub: TheHub, me: Me, thread: UUID) -> None:
    """Its history, files and schedules go too."""
    await chat.delete_thread(hub, me, thread)


@router.get("/{thread}/state")
async def thread_state(hub: TheHub, me: Me, thread: UUID) -> types.ThreadState:
    return await chat.thread_state(hub, me, thread)


@router.get("/{thread}/messages")
async def list_messages(
    hub: TheHub, me: Me, thread: UUID, cursor: str = "", limit: Limit = PAGE_SIZE
) -> Page[types.Message]:
    """The messages of the latest `limit` turns, oldest first. The cursor leads to earlier ones."""
    return await chat.history(hub, me, thread, cursor, limit)


@router.post("/{thread}/messages")
async def send_message(
    hub: TheHub, me: Me, thread: UUID, new: types.NewMessage, locale: Locale, wait: bool = False
) -> types.Run:
    """Returns once the message is stored, or with `wait` once its run is over."""
    return await (chat.ask if wait else chat.send)(hub, me, thread, new, locale)


@router.post("/{thread}/stream", response_class=Response, responses={200: EVENTS})
async def stream_message(
    hub: TheHub, me: Me, thread: UUID, new: types.NewMessage, locale: Locale, last_event_id: Resuming = ""
) -> Response:
    """Sends a message, and answers with its run's events. To resume, repeat it with the same `key`."""
    return EventStream(_frames(await chat.send_and_follow(hub, me, thread, new, locale, last_event_id)))


@router.get("/{thread}/turns/{turn}/subagents")
async def list_subagents(hub: TheHub, me: Me, thread: UUID, turn: Id) -> list[types.Subagent]:
    return await chat.subagents(hub, me, thread, turn)


@router.get("/{thread}/runs/{run}")
async def get_run(hub: TheHub, me: Me, thread: UUID, run: str, wait: bool = False) -> types.Run:
    return await (chat.wait if wait else chat.get_run)(hub, me, thread, run)


async def _frames(events: AsyncIterator[types.Event]) -> AsyncIterator[bytes]:
    async for event in events:
        yield frame(event.type, event, event.cursor if event.type == "message" else "")


@router.get("/{thread}/runs/{run}/events", response_class=Response, responses={200: EVENTS})
async def follow_run(hub: TheHub, me: Me, thread: UUID, run: str, last_event_id: Resuming = "") -> Response:
    """Events named delta, status, message and end, from the run's start or from Last-Event-ID."""
    return EventStream(_frames(await chat.follow(hub, me, thread, run, last_event_id)))


@router.post("/{thread}/runs/{run}/stop")
async def stop_run(hub: TheHub, me: Me, thread: UUID, run: str) -> types.Run:
    return await chat.stop(hub, me, thread, run)


@router.post("/{thread}/branch", status_code=201)
async def branch_thread(hub: TheHub, me: Me, thread: UUID, fork: types.Fork) -> types.Thread:
    return await chat_branching.branch(hub, me, thread, fork.through)


@router.post("/{thread}/rerun", status_code=201)
async def rerun_turn(hub: TheHub, me: Me, thread: UUID, again: types.Rerun, locale: Locale) -> types.Run:
    """The run is in a new thread, and this one stays as it is."""
    return await chat_branching.rerun(hub, me, thread, again, locale)


@router.post("/{thread}/suggestions")
async def suggest_messages(hub: TheHub, me: Me, thread: UUID) -> list[str]:
    return await chat_hints.suggest(hub, me, thread)


@router.post("/{thread}/polish")
async def polish_draft(hub: TheHub, me: Me, thread: UUID, draft: types.Draft) -> types.Draft:
    return await chat_hints.polish(hub, me, thread, draft)


@router.post("/{thread}/uploads", status_code=201, openapi_extra={"requestBody": BYTES})
async def upload_file(hub: TheHub, me: Me, thread: UUID, name: str, request: Request) -> types.Upload:
    """The body is the file. Attach its id to a message within a day."""
    return await chat_files.upload(hub, me, thread, name, request.stream())


@router.get("/{thread}/files")
async def list_files(hub: TheHub, me: Me, thread: UUID) -> list[types.File]:
    return await chat_files.list_files(hub, me, thread)


class _Artifact(FileResponse):
    """Serves the file that was opened, whatever its path has come to mean since."""

    def __init__(self, file: BinaryIO, name: str) -> None:
        kind, self._file = mimetypes.guess_type(name)[0], file
        super().__init__(
            f"/dev/fd/{file.fileno()}",
            stat_result=os.fstat(file.fileno()),
            filename=name,
            media_type=kind if kind in SHOWN else "application/octet-stream",
            content_disposition_type="inline" if kind in SHOWN else "attachment",
            headers={"X-Content-Type-Options": "nosniff", "Cache-Control": "private, no-cache"},
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with self._file:
            await super().__call__(scope, receive, send)


@router.get("/{thread}/files/{path:path}", response_class=Response, responses={200: BYTES})
async def get_file(hub: TheHub, me: Me, thread: UUID, path: str) -> Response:
    """Such as outputs/report.md. It takes a Range."""
    return _Artifact(await chat_files.open_file(hub, me, thread, path), posixpath.basename(path))


@router.put("/{thread}/files/{path:path}", status_code=204)
async def edit_file(hub: TheHub, me: Me, thread: UUID, path: str, content: types.Text) -> None:
    """Replace the text of an output."""
    await chat_files.write_text(hub, me, thread, path, content.text)
