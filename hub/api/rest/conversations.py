"""Conversations on every channel, and dead letters."""

from fastapi import APIRouter

from hub.api.auth import Me, TheHub
from hub.api.types.conversations import Conversation, DeadLetter, Exchange, Transcript
from hub.api.types.managing import Line
from hub.api.types.paging import PAGE_SIZE, Id, Limit, Page
from hub.services import chat_erasing, conversations, dead_letters

router = APIRouter(tags=["conversations"])


@router.get("/conversations")
async def list_conversations(
    hub: TheHub, me: Me, q: Line = "", cursor: Id = 0, limit: Limit = PAGE_SIZE
) -> Page[Conversation]:
    """`q` is words, a person's name, a channel or a chat's id."""
    return await conversations.every(hub, me, q, cursor, limit)


@router.get("/conversations/{conversation_id}")
async def read_conversation(hub: TheHub, me: Me, conversation_id: Id, cursor: Id = 0) -> Transcript:
    """Reading another person's private conversation is written to the audit log."""
    return await conversations.transcript(hub, me, conversation_id, cursor)


@router.delete("/conversations/{conversation_id}", status_code=204)
async def delete_conversation(hub: TheHub, me: Me, conversation_id: Id) -> None:
    """For admins. The chat's other threads and their files go too."""
    await chat_erasing.delete_conversation(hub, me, conversation_id)


@router.get("/messages/{reference}")
async def trace_message(hub: TheHub, me: Me, reference: Line) -> Exchange:
    """What happened to the message that a notice refers to."""
    return await conversations.exchange(hub, me, reference)


@router.get("/dead-letters")
async def list_dead_letters(hub: TheHub, me: Me, cursor: Id = 0, limit: Limit = PAGE_SIZE) -> Page[DeadLetter]:
    return await dead_letters.every(hub, me, cursor, limit)


@router.post("/dead-letters/{letter_id}/retry", status_code=204)
async def retry_dead_letter(hub: TheHub, me: Me, letter_id: Id) -> None:
    await dead_letters.retry(hub, me, letter_id)


@router.delete("/dead-letters/{letter_id}", status_code=204)
async def drop_dead_letter(hub: TheHub, me: Me, letter_id: Id) -> None:
    await dead_letters.drop(hub, me, letter_id)
