"""What other systems post: an event for the agent to answer, or a text for a chat."""

import time

from sqlalchemy import Connection

from agent import prompt
from agent.contract import Requester
from agent.transcript import UNTRUSTED
from commands.voice import Refusal, language_of, later
from hub import records
from hub.api.types.chat import Posted, Posting
from hub.services import chat
from hub.services.commanding import require_command
from hub.services.core import Actor, Hub, Problem
from hub.teams import sharing
from storage import conversations, inbox


async def post(hub: Hub, actor: Actor, posting: Posting) -> Posted:
    if bool(posting.thread) == bool(posting.chat.strip()):
        raise Problem(422, later("Name either a thread or a chat."), "thread")
    return await (_to_thread if posting.thread else _to_chat)(hub, actor, posting)


async def _to_thread(hub: Hub, actor: Actor, posting: Posting) -> Posted:
    """Nobody typed it, so it is never a command, and its turn has a tainted turn's limits."""
    own, run_id = await chat.own_chat(hub, actor, posting.thread or ""), chat.run_id_for(f"event:{posting.key}")
    text = f"[An event from {prompt.quoted(posting.source)}.]\n{prompt.UNTRUSTED}\n{prompt.quoted(posting.text)}"
    extra = {"note": True, "event": [posting.source, posting.text], "marks": {UNTRUSTED: ["event"]}}
    body = records.inbound_body(chat.said_by(actor, own, run_id, text)) | {"extra": extra}
    key = (own.account_id, own.uuid, run_id)

    def store(db: Connection) -> None:
        conversations.epoch(db, own.conversation_id)  # takes the row's lock
        if not inbox.find(db, *key):
            conversations.enter(db, own.account_id, own.uuid, "", user_id="", route="", addressed_at=time.time())
            conversations.name_thread(db, own.thread_id, posting.source)
            inbox.add(db, key, own.conversation_id, actor.person.id, "message", body)

    await hub.db.write(store)
    hub.queue.wake(own.conversation_id)
    run = await chat.get_run(hub, actor, own.uuid, run_id)
    return Posted(trace=run.trace, run=run)


async def _to_chat(hub: Hub, actor: Actor, posting: Posting) -> Posted:
    await require_command(hub, actor, "remind")  # the command that makes the bot say one's own words in a chat
    if sharing.is_here(posting.chat):
        raise Problem(422, later("Name either a thread or a chat."), "chat")
    requester = Requester(actor.person.id, actor.person.role, actor.workspace_id, 0, 0, "", "person")
    try:
        there = await sharing.find_chat(hub.shop, requester, posting.chat)
    except Refusal as refusal:
        raise Problem(404, "{reason}", "chat", reason=refusal) from None
    key = (there.account.id, there.chat, f"posted:{actor.own_id}:{chat.run_id_for(posting.key)}")

    def store(db: Connection) -> str:
        conversations.epoch(db, there.id)  # takes the row's lock
        if not (row := inbox.find(db, *key)):
            row = inbox.add(db, key, there.id, actor.person.id, "ignored", {}, state="done")
            records.Recipient(there, language_of(actor.person.language), row.id).queue(db, posting.text, "answer")
        return row.trace

    trace = await hub.db.write(store)
    hub.shop.courier.wake(there)
    return Posted(trace=trace)
