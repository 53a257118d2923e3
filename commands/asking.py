"""Approvals and questions: how they are put to a person, and the commands that answer them."""

import json
import re
import unicodedata
from typing import Any

from sqlalchemy import Connection

from agent import prompt
from agent.contract import Ask
from commands.registry import Context, Reply, command
from commands.voice import Voice, later, literal
from storage import asks, inbox


def put(voice: Voice, ask: Ask, number: int) -> Reply:
    """The message that ends a waiting turn."""
    if ask.calls:
        hint = voice.say("Send {p}approve {number} or {p}deny {number}.", number=number)
        parts = [ask.question, voice.say("This needs your approval:"), *map(_exactly, ask.calls), hint]
        buttons = [(voice.say("Approve"), f"/approve {number}"), (voice.say("Deny"), f"/deny {number}")]
        return Reply("\n\n".join(filter(None, parts)), buttons)
    options = list(enumerate(ask.options, 1))
    listed = "\n".join(f"{index}. {literal(option)}" for index, option in options)
    return Reply(f"{ask.question}\n\n{listed}", [(option, f"/answer {number} {index}") for index, option in options])


def _exactly(call: dict[str, Any]) -> str:
    """The call in full, with nothing that could hide from the reader or end the code block."""
    shown = json.dumps(call["args"], ensure_ascii=False, indent=1)
    shown = "".join(c if c in " \n" or unicodedata.category(c)[0] not in "CZ" else json.dumps(c)[1:-1] for c in shown)
    shown = re.sub("`{3,}", lambda run: "\\u0060" * len(run[0]), shown)
    return f"**{literal(call['name'])}**\n```json\n{shown}\n```"


@command("approve", later("[number]"), waits=lambda _: True)
async def approve(ctx: Context, text: str) -> Reply | None:
    """Allow the action that is waiting"""
    return await _settle(ctx, "approved", text)


@command("deny", later("[number]"), waits=lambda _: True)
async def deny(ctx: Context, text: str) -> Reply | None:
    """Refuse the action that is waiting"""
    return await _settle(ctx, "denied", text)


@command("answer", later("[number]"), waits=lambda _: True, listed=False)
async def answer(ctx: Context, text: str) -> Reply | None:
    """Choose one of a question's options"""
    number, _, choice = text.partition(" ")
    return await _settle(ctx, "answered", number, choice)


async def _settle(ctx: Context, state: str, number: str, choice: str = "") -> Reply | None:
    """Turn the command's own row into the requester's next message, which the agent then answers."""
    say = ctx.voice.say

    def settle(db: Connection) -> Reply | None:
        row = inbox.get(db, ctx.inbox_id)
        # What left only after this command arrived, its sender cannot have seen.
        seen = [ask for ask in asks.open_in(db, ctx.conversation.id) if ask.shown_at and ask.shown_at < row.received_at]
        meant = [ask for ask in seen if bool(ask.body["calls"]) != (state == "answered")]
        meant = [ask for ask in meant if str(ask.id) == number.lstrip("#") or not number]
        if not (meant := [ask for ask in meant if ctx.hub.may_go_on(db, ctx.conversation, ask.person_id)]):
            gone = say("Nothing like that is waiting. It may have been answered or cancelled, or be over a day old.")
            return Reply(gone)
        if not (theirs := [ask for ask in meant if ctx.has_say_over(ask.person_id)]):
            again = put(ctx.voice, Ask(**meant[-1].body), meant[-1].id).buttons  # a press takes them away
            return Reply(say("Only the person who asked, or an admin, can answer this."), again)
        if len(theirs) > 1:
            numbers = ", ".join(str(ask.id) for ask in theirs)
            return Reply(say("Several are waiting. Add the number: {numbers}", numbers=numbers))
        [ask] = theirs
        options = {str(index): option for index, option in enumerate(ask.body["options"], 1)}
        if not (text := {"approved": prompt.APPROVED, "denied": prompt.DENIED}.get(state) or options.get(choice)):
            return Reply(say("That is not one of the options."))
        if asks.settle(db, ask.id, state, ctx.person.id):
            extra = {"marks": ask.body["marks"], "approved": ask.body["calls"] if state == "approved" else []}
            inbox.hand_to_agent(db, row, ask.person_id, text=text, extra=extra)
            if ask.person_id != ctx.person.id:
                ctx.note(db, f"request.{state}", " ".join([str(ask.id), *(call["name"] for call in ask.body["calls"])]))
        return None

    problem = await ctx.db.write(settle)
    return problem and problem._replace(failed=True)
