"""The chat page. Its script changes things through the REST API, and gets everything that it shows from here."""

import asyncio
from collections.abc import AsyncIterator
from uuid import UUID, uuid4

from fastapi import APIRouter, Request, Response

from hub.api.auth import Me, TheHub
from hub.api.rest.threads import Resuming
from hub.api.streams import EventStream, frame
from hub.api.types.chat import Event
from hub.api.types.paging import Id
from hub.console.rendering import markdown, page
from hub.services import chat, chat_files, chat_hints

router = APIRouter(prefix="/chat")
TURNS_SHOWN, THREADS_SHOWN = 20, 40
FRAME_SECONDS, CHARACTERS_A_SECOND = 0.05, 50_000  # a draft is rendered whole, so a long one is sent less often


@router.get("")
async def new_chat(request: Request, hub: TheHub, me: Me, older: str = "") -> Response:
    """The thread is made with its first message."""
    threads = await chat.list_threads(hub, me, older, THREADS_SHOWN)
    return page(request, "chat.html", id=uuid4(), threads=threads, slashes=await chat_hints.commands(hub, me))


@router.get("/{thread_id}")
async def open_chat(
    request: Request, hub: TheHub, me: Me, thread_id: UUID, cursor: str = "", older: str = ""
) -> Response:
    return await asyncio.to_thread(  # Markdown takes a while
        page,
        request,
        "chat.html",
        id=thread_id,
        thread=await chat.get_thread(hub, me, thread_id),
        state=await chat.thread_state(hub, me, thread_id),
        history=await chat.history(hub, me, thread_id, cursor, TURNS_SHOWN),
        threads=await chat.list_threads(hub, me, older, THREADS_SHOWN),
        slashes=await chat_hints.commands(hub, me),
    )


@router.get("/{thread}/runs/{run}")
async def watch_run(hub: TheHub, me: Me, thread: UUID, run: str, last_event_id: Resuming = "") -> Response:
    return EventStream(_rendered(await chat.follow(hub, me, thread, run, last_event_id)))


async def _rendered(events: AsyncIterator[Event]) -> AsyncIterator[bytes]:
    text = ""
    async for event in events:
        if event.type == "delta":
            text = event.text if event.restart else text + event.text
            yield frame("draft", {"id": event.message_id, "html": await asyncio.to_thread(markdown, text)})
            await asyncio.sleep(min(1, FRAME_SECONDS + len(text) / CHARACTERS_A_SECOND))
        elif event.type == "status":
            yield frame("status", {"html": markdown(event.text)})
        else:
            text = ""
            yield frame(event.type, {}, event.cursor if event.type == "message" else "")


@router.get("/{thread_id}/subagents/{turn}")
async def subagents(request: Request, hub: TheHub, me: Me, thread_id: UUID, turn: Id) -> Response:
    found = await chat.subagents(hub, me, thread_id, turn)
    return await asyncio.to_thread(page, request, "chat_panel.html", id=thread_id, subagents=found)


@router.get("/{thread_id}/files")
async def files(request: Request, hub: TheHub, me: Me, thread_id: UUID, path: str = "") -> Response:
    if not path:
        return page(request, "chat_panel.html", id=thread_id, files=await chat_files.list_files(hub, me, thread_id))
    text = await chat_files.read_text(hub, me, thread_id, path)
    return await asyncio.to_thread(page, request, "chat_panel.html", id=thread_id, path=path, text=text)
