"""What the agent needs from whoever runs a turn, and what it gives back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, Literal, NamedTuple, Protocol

from storage.conversations import Conversation
from storage.people import Person

if TYPE_CHECKING:
    from agent.budgets import Meter


class Entry(NamedTuple):
    """A row to append to the transcript. Only the agent knows the roles and what is in a body."""

    role: str
    body: dict[str, Any]


class Stored(NamedTuple):
    id: int
    turn_id: int
    role: str
    body: dict[str, Any]


@dataclass(frozen=True, slots=True, kw_only=True)
class Said:
    """Something that a person wrote."""

    text: str
    sent_at: float
    author: str = ""  # set in groups
    overheard: bool = False  # not addressed to the bot, so only quoted, untrusted context
    edited: bool = False  # corrects an earlier message
    quote: str = ""
    quote_author: str = ""
    selected: str = ""
    files: tuple[str, ...] = ()  # paths as the agent sees them
    missing: tuple[str, ...] = ()  # attachments that could not be fetched, each with the reason
    extra: dict[str, Any] = field(default_factory=dict)  # further fields of the row: command, approved, marks


class Requester(NamedTuple):
    """Whose rights a turn uses, and where."""

    person_id: int
    role: str
    workspace_id: int
    conversation_id: int
    account_id: int
    chat: str
    audience: Literal["person", "group", "workspace"]  # who will read the answer; "workspace" is any of its people

    @classmethod
    def of(cls, here: Conversation, person: Person) -> Requester:
        account = here.account
        audience: Literal["person", "group"] = "group" if here.group else "person"
        return cls(person.id, person.role, account.workspace_id, here.id, account.id, here.chat, audience)


class Ask(NamedTuple):
    """What a turn ends by asking: a question, or approval for some calls."""

    question: str
    options: list[str]
    calls: list[dict[str, Any]]
    marks: dict[str, list[str]]  # which the turn that follows inherits


@dataclass(frozen=True, slots=True)
class Usage:
    model: str = ""
    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    cost: float = 0
    currency: str = ""  # empty if the price is unknown

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens


class SharedFile(NamedTuple):
    name: str
    content: BinaryIO  # open; whoever queues it copies and closes it


Ending = Literal[
    "answered",
    "waiting",  # for an answer or an approval
    "cut_short",  # the model hit its output limit; the text so far is kept
    "no_model",  # none is configured
    "bad_key",  # the provider refuses the key, the model's name or the account
    "model_down",
    "refused",  # the provider refuses this request, which later turns leave out
    "too_long",  # the request alone overfills the context
    "empty",
    "over_budget",  # the detail is the limit's name
    "step_limit",
    "looping",
    "set_aside",  # these three are the hub's own
    "denied",  # by an authorisation provider; the text says so
    "failed",
]


@dataclass(frozen=True, slots=True)
class Outcome:
    """The end of a turn: stored, and its text queued, in the transaction that closes the turn."""

    ending: Ending
    text: str = ""  # the answer, or an account of progress
    entries: Sequence[Entry] = ()
    usage: Usage | None = None
    detail: str = ""  # the cause, for the log
    files: Sequence[SharedFile] = ()  # sent ahead of the text
    left_out: Sequence[str] = ()  # the names of outputs past the limits
    changed: Sequence[str] = ()
    ask: Ask | None = None


class Turn(Protocol):
    @property
    def id(self) -> int:
        """The same when a turn resumes after a crash."""

    @property
    def resumed(self) -> bool: ...

    @property
    def thread_id(self) -> int: ...

    @property
    def folder(self) -> Path:
        """The root of the thread's files. It need not exist yet."""

    @property
    def choices(self) -> Mapping[str, str]:
        """What was chosen for this conversation: agent, model, think, mode and the like."""

    @property
    def goal(self) -> str: ...

    @property
    def meter(self) -> Meter: ...

    @property
    def group(self) -> bool: ...

    @property
    def requester(self) -> Requester:
        """Its role is read again whenever something is recorded."""

    @property
    def can_ask(self) -> bool:
        """Whether someone is there to answer a question or approve a call."""

    @property
    def destinations(self) -> Sequence[Conversation]:
        """Where the answer goes: the turn's own conversation, unless it is a scheduled job's."""

    async def branch(self) -> Turn:
        """A sub-agent's turn: its own transcript, the same files and requester, and nothing for the chat."""

    async def read(self, after: int) -> Sequence[Stored]:
        """The transcript past that id, from the start of the window on."""

    async def summarise(self, summary: Entry) -> None:
        """Append a summary, and leave the rows that it stands for out of every later `read`."""

    async def take_messages(self) -> None:
        """Append the requester's unread messages. Call it before each model step, once all calls have results."""

    async def record(
        self, entries: Sequence[Entry], *, usage: Usage | None = None, text: str = "", files: Sequence[SharedFile] = ()
    ) -> None:
        """Append the entries, and queue the text and files for the chat, in one commit."""

    def say(self, message: str, /, **values: object) -> str:
        """One of Hubbub's own messages, in the requester's language."""

    def show(self, text: str) -> None:
        """Preview this step's visible text so far."""

    def working(self, tools: Sequence[str]) -> None:
        """Say which tools are running."""

    def plan(self, steps: Sequence[str], done: int) -> None:
        """Show a to-do list, with its first steps ticked."""
