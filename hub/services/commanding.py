"""Lets the console and the API do what a chat command does, with the command's own code and checks."""

from collections.abc import Iterator
from contextlib import contextmanager

from agent.contract import Requester
from agent.profile import Profile
from agent.toolset import narrowed
from channels.markdown import parse, to_text
from commands import dispatch
from commands.registry import COMMANDS, Context, Invocation
from commands.voice import Refusal, Voice, language_of, later
from hub.services.core import Actor, Hub, Problem
from storage import conversations
from storage.conversations import Conversation


async def require_command(hub: Hub, actor: Actor, name: str) -> None:
    """A role that lacks a command in chats lacks its pages and routes too."""
    if not COMMANDS[name].open_to(
        actor.person.role, await narrowed(hub.toolsets, requester(actor), hub.config.settings)
    ):
        raise Problem(403, later("Your role may not use {p}{name}."), p="/", name=name)


def not_found() -> Problem:
    return Problem(404, later("That does not exist, or it is not yours to see."))


def refused(cause: object, field: str = "") -> Problem:
    """For a cause that has no translation."""
    return Problem(422, "{cause}", field, cause=str(cause))


@contextmanager
def refusing(field: str = "") -> Iterator[None]:
    try:
        yield
    except Refusal as refusal:
        raise Problem(422, refusal.message, field, p="/", **refusal.values) from None


def voice_of(hub: Hub, actor: Actor) -> Voice:
    return Voice(language_of(actor.person.language, actor.person.locale, hub.config.settings.language))


def requester(actor: Actor) -> Requester:
    """The person in private, outside any conversation."""
    return Requester(actor.person.id, actor.person.role, actor.workspace_id, 0, 0, "", "person")


def profile(hub: Hub, actor: Actor, agent: str = "") -> Profile:
    return Profile.of(hub.home.root, hub.config.settings, {"agent": agent}, actor.person.role)


async def desk(hub: Hub, actor: Actor) -> Conversation:
    """The private conversation that stands for "here" when someone manages things outside a chat."""
    account, user = (await hub.direct(actor.workspace_id)).account, str(actor.own_id)
    found = await hub.db.write(
        conversations.enter, account.id, f"desk-{user}", "", user_id=user, route="", addressed_at=0
    )
    return await hub.db.read(conversations.get, found)


async def run(hub: Hub, actor: Actor, name: str, text: str) -> None:
    """Only for a command that does not use its own inbox row."""
    await require_command(hub, actor, name)
    context = Context(
        db=hub.db,
        hub=hub.queue.desk,
        conversation=await desk(hub, actor),
        person=actor.person,
        name=actor.person.name,
        voice=voice_of(hub, actor),
        inbox_id=0,
        owner=actor.owner,
    )
    if (reply := await dispatch.run(context, Invocation(name, text))) and reply.failed:
        raise refused(to_text(parse(reply.text)))
