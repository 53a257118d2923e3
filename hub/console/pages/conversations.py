"""Conversations, and what happened to a message."""

from urllib.parse import quote

from fastapi import APIRouter, Request, Response

from hub.api.auth import Me, TheHub
from hub.api.types.managing import Line
from hub.api.types.paging import Id
from hub.console.rendering import page, redirect
from hub.services import chat_erasing, conversations

router = APIRouter(prefix="/conversations")


@router.get("")
async def search(request: Request, hub: TheHub, me: Me, q: Line = "", cursor: Id = 0) -> Response:
    if q and await conversations.is_reference(hub, me, q):
        return redirect(request, f"/conversations/messages/{quote(q)}")
    return page(request, "conversations.html", q=q, found=await conversations.every(hub, me, q, cursor))


@router.get("/{thread_id}")
async def read(request: Request, hub: TheHub, me: Me, thread_id: Id, cursor: Id = 0) -> Response:
    return page(request, "conversation.html", transcript=await conversations.transcript(hub, me, thread_id, cursor))


@router.post("/{thread_id}/delete")
async def delete(request: Request, hub: TheHub, me: Me, thread_id: Id) -> Response:
    await chat_erasing.delete_conversation(hub, me, thread_id)
    return redirect(request, "/conversations")


@router.get("/messages/{reference}")
async def trace(request: Request, hub: TheHub, me: Me, reference: Line) -> Response:
    return page(request, "conversation_message.html", exchange=await conversations.exchange(hub, me, reference))
