"""How a command is declared, recognised and given what it needs."""

import re
import unicodedata
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from sqlalchemy import Connection

from agent.budgets import Meter
from agent.contract import Requester
from agent.profile import Profile, permits
from agent.settings import Sections
from agent.toolset import Resources, Toolset
from commands.voice import Refusal, Voice, later
from storage import audit, choices, inbox
from storage.accounts import Account
from storage.conversations import Conversation
from storage.database import Database
from storage.people import Person


class ChannelStatus(NamedTuple):
    name: str
    state: str
    reason: str


class Added(NamedTuple):
    name: str
    admin_code: str  # empty if it has an admin


class Workspaces(Protocol):
    """Further teams. Each method may raise a Refusal."""

    async def add(self, sealed: str) -> Added: ...

    async def invite(self) -> str: ...

    async def remove(self, name: str) -> None: ...


class Controls(Protocol):
    """What commands need from the service."""

    @property
    def resources(self) -> Resources: ...

    @property
    def toolsets(self) -> Sequence[Toolset]: ...

    @property
    def workspaces(self) -> Workspaces: ...

    def toolset[T: Toolset](self, kind: type[T]) -> T: ...

    def defaults(self, account: Account) -> dict[str, str]:
        """The choices that its channel's settings make."""

    def channel_statuses(self) -> Sequence[ChannelStatus]: ...

    def unpair(self, db: Connection, person_id: int) -> None:
        """Also drops their waiting work, unless they are still admitted in another way."""

    def may_go_on(self, db: Connection, here: Conversation, person_id: int) -> bool:
        """Whether a turn may still start for them there."""

    def serves_history(self, account: Account) -> bool:
        """Whether its platform can be asked what was said in a chat."""

    async def keep_history(self, here: Conversation, *, on: bool) -> None: ...

    async def shareable(self, ctx: Context, name: str) -> tuple[str, str]:
        """The scope and label of a chat that this admin may share with this one. Else a Refusal."""

    async def stop(self, ctx: Context) -> Stopped: ...

    async def tell(
        self,
        conversation_id: int,
        locale: str,
        write: Callable[[Voice], Reply],
        along_with: Callable[[Connection], object],
    ) -> None:
        """Queue a message for another conversation, in one commit with the change that it reports."""


class Stopped(NamedTuple):
    turn: bool  # its own notice is queued
    waiting: int
    voided: int  # approvals and questions
    paused: str  # what to say of a goal that it paused
    refused: bool  # someone else's turn is running


@dataclass(frozen=True, kw_only=True)
class Context:
    db: Database
    hub: Controls
    conversation: Conversation
    person: Person
    name: str  # as this platform shows it
    voice: Voice
    inbox_id: int
    owner: bool  # at the server's own terminal
    aside: bool = False  # in a group, the reply is shown to this person alone
    narrowed: Sections | None = None  # set by dispatch

    @property
    def private(self) -> bool:
        """Whether the reply is seen by this person alone."""
        return self.aside or not self.conversation.group

    @property
    def requester(self) -> Requester:
        return Requester.of(self.conversation, self.person)

    def has_say_over(self, person_id: int) -> bool:
        """Whether they may stop or change that person's work. A private chat's is theirs, however it was linked."""
        return person_id == self.person.id or self.person.role == "admin" or not self.conversation.group

    def meter(self) -> Meter:
        return Meter(self.db, self.hub.resources.settings, self.requester)

    def require_private(self, *, own_chat: bool = False) -> None:
        """`own_chat` is for what is tied to the conversation, where a reply that one person sees is not enough."""
        if self.conversation.group if own_chat else not self.private:
            raise Refusal(later("Ask me that in a private chat."))

    def usage(self, name: str) -> Reply:
        arguments = self.voice.say(COMMANDS[name].arguments)
        return Reply(self.voice.say("Usage: {p}{name} {arguments}", name=name, arguments=arguments), failed=True)

    @property
    def settings(self) -> Sections:
        return self.narrowed or self.hub.resources.settings()

    async def profile(self) -> Profile:
        chosen = await self.db.read(choices.in_force, self.conversation, self.person.id)
        chosen = self.hub.defaults(self.conversation.account) | chosen
        return Profile.of(self.hub.resources.home, self.settings, chosen, self.person.role)

    @property
    def scope(self) -> int | None:
        """The workspace that an admin may see; the owner sees all."""
        return None if self.owner else self.conversation.account.workspace_id

    def note(self, db: Connection, action: str, subject: object, workspace_id: int | None = None) -> None:
        """Add to the audit log of the workspace that it concerns, which is this one unless named."""
        audit.add(db, workspace_id or self.conversation.account.workspace_id, self.person.id, action, str(subject))

    def blank(self, db: Connection, text: str) -> None:
        """Store this in place of the command as it was sent, and of what it quoted."""
        body = {key: value for key, value in inbox.get(db, self.inbox_id).body.items() if key != "quote"}
        inbox.rewrite(db, self.inbox_id, body | {"text": text})


class Reply(NamedTuple):
    text: str
    buttons: Sequence[tuple[str, str]] = ()  # label and command
    failed: bool = False
    secret: bool = False  # it holds a live code, so it is stored encrypted
    file: tuple[str, bytes] | None = None  # a name and content, sent ahead of the text


Handler = Callable[[Context, str], Awaitable[str | Reply | None]]


@dataclass(frozen=True)
class Command:
    name: str
    run: Handler
    arguments: str = ""
    waits: Callable[[str], bool] = lambda _: False  # given the arguments: it joins the queue, or else runs at once
    asks_model: Callable[[str], bool] = lambda _: False  # given the arguments; if so, /stop drops it
    admin: bool = False
    listed: bool = True
    ignores_text: bool = False
    sealed: bool = False  # its arguments are encrypted before they are stored
    personal: bool = False  # in a group, its reply is for the sender alone where the platform can do that

    def open_to(self, role: str, settings: Sections) -> bool:
        return (role == "admin" or not self.admin) and permits(settings.roles.of(role).commands, self.name)

    @property
    def summary(self) -> str:
        return self.run.__doc__ or ""


COMMANDS: dict[str, Command] = {}
_SPELLING = re.compile(r"\s*([/!／！])([^\W_][\w-]{0,63})(?:\s+(.*))?", re.DOTALL)
# Chinese has no spaces, and phones add a full stop.
_RUN_ON = re.compile(r"\s*[/!／！]([a-zａ-ｚ]+)(?:[:：]|(?=[一-鿿])|[.。!！]+\s*$)(.*)", re.DOTALL | re.IGNORECASE)


def command(name: str, arguments: str = "", **traits: Any) -> Callable[[Handler], Handler]:
    """Declare a command, with its docstring as help. After a crash it may run again, so that must be harmless."""

    def register(run: Handler) -> Handler:
        COMMANDS[name] = Command(name, run, arguments, **traits)
        return run

    return register


class Invocation(NamedTuple):
    name: str
    text: str

    @property
    def command(self) -> Command | None:
        return COMMANDS.get(self.name)


def recognise(text: str, known: Callable[[str], bool] = lambda _: False) -> Invocation | None:
    """A command of ours or a `known` one, or a lone `/word` that was surely meant as one. "/tmp is full" is neither."""
    if match := _RUN_ON.fullmatch(text):
        found = _invocation(*match.groups())
        if found.command and (found.command.arguments or not found.text):
            return found
    if not (match := _SPELLING.fullmatch(text)):
        return None
    found = _invocation(match[2], match[3] or "")
    return found if found.command or known(found.name) or (match[1] in "/／" and not found.text) else None


def _invocation(name: str, text: str) -> Invocation:
    return Invocation(unicodedata.normalize("NFKC", name).lower(), text.strip())
