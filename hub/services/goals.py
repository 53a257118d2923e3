"""A thread's goal. A change is a /goal message, so it takes its place in the thread's queue and returns its run."""

from typing import Literal

from commands.goal import MOST_CHARACTERS
from commands.voice import later
from hub.api.types.chat import Goal, NewMessage, Run
from hub.api.types.goals import NewGoal
from hub.services import chat
from hub.services.commanding import require_command
from hub.services.core import Actor, Hub, Problem


async def get(hub: Hub, actor: Actor, thread_id: chat.Id) -> Goal | None:
    return (await chat.thread_state(hub, actor, thread_id)).goal


async def _send(hub: Hub, actor: Actor, thread_id: chat.Id, words: str) -> Run:
    await require_command(hub, actor, "goal")
    return await chat.send(hub, actor, thread_id, NewMessage(text=f"/goal {words}"))


async def start(hub: Hub, actor: Actor, thread_id: chat.Id, new: NewGoal) -> Run:
    if len(new.text) > MOST_CHARACTERS:
        raise Problem(422, later("A goal may have at most {count} characters."), "text", count=MOST_CHARACTERS)
    if new.text.lower() in ("clear", "pause", "resume"):
        raise Problem(422, later("Say what should be true in the end."), "text")
    return await _send(hub, actor, thread_id, new.text)


async def change(hub: Hub, actor: Actor, thread_id: chat.Id, action: Literal["clear", "pause", "resume"]) -> Run:
    return await _send(hub, actor, thread_id, action)
