"""Threads, their messages, and the runs that answer them."""

import json
from typing import Annotated, Any, Literal
from uuid import UUID

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

MOST_CHARACTERS = 1_000_000
MOST_METADATA_BYTES = 16_384
MOST_METADATA_DEPTH = 20


def _storable(metadata: dict[str, Any]) -> dict[str, Any]:
    level: list[Any] = [metadata]
    for _ in range(MOST_METADATA_DEPTH):
        nested = [each.values() if isinstance(each, dict) else each for each in level if isinstance(each, dict | list)]
        level = [value for values in nested for value in values]
    if level:
        raise ValueError(f"it may be nested {MOST_METADATA_DEPTH} deep at most")
    if len(json.dumps(metadata, ensure_ascii=False, allow_nan=False).encode()) > MOST_METADATA_BYTES:
        raise ValueError(f"it may have {MOST_METADATA_BYTES} bytes at most")
    json.loads(json.dumps(metadata), parse_int=_small)
    return metadata


def _small(digits: str) -> None:
    if abs(int(digits)) >= 2**63:
        raise ValueError("its whole numbers must fit in 64 bits")


Words = Annotated[str, Field(max_length=MOST_CHARACTERS)]
Name = Annotated[str, Field(max_length=200)]
Metadata = Annotated[dict[str, Any], AfterValidator(_storable)]


class Given(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Earlier(Given):
    role: Literal["system", "user", "assistant"]
    text: Words


class NewThread(Given):
    id: UUID | None = None
    title: Name = ""
    metadata: Metadata = {}
    messages: list[Earlier] = Field([], max_length=2000, description="What the thread starts with.")


class ThreadChange(Given):
    title: Name | None = None
    metadata: Metadata = Field({}, description="Merged into what is there.")


class Thread(BaseModel):
    id: str
    title: str
    metadata: dict[str, Any]
    created_at: float
    updated_at: float
    busy: bool


class Goal(BaseModel):
    text: str
    state: str
    evidence: str


class ThreadState(BaseModel):
    agent: str
    model: str
    context_tokens: int
    context_window: int
    goal: Goal | None
    run: str | None = Field(description="The run that is under way, or next.")


class NewMessage(Given):
    text: Words = Field("", description="A message, or a command such as /goal.")
    files: list[Name] = Field([], max_length=100, description="The ids of uploads.")
    key: Name = Field("", description="Sending the same key again returns the first run, and does nothing.")
    choices: dict[Literal["agent", "model", "mode", "think"], Name] = Field({}, description="They last for the thread.")


class Upload(BaseModel):
    id: str
    name: str
    size: int


class File(BaseModel):
    path: str = Field(description="As the agent sees it, under /mnt/user-data.")
    name: str
    size: int | None = None


class ToolCall(BaseModel):
    id: str
    name: str
    args: dict[str, Any]


class Button(BaseModel):
    label: str
    command: str = Field(description="Send this to press it.")


class Message(BaseModel):
    """A notice is Hubbub's own, such as a command's reply. An event was posted by another system."""

    id: str
    role: Literal["user", "assistant", "tool", "notice", "file", "approval", "question", "event"]
    text: str = ""
    at: float
    turn: int | None = None
    reasoning: str = ""
    calls: list[ToolCall] = Field(default_factory=list)
    call_id: str = Field("", description="The call that a tool's result answers.")
    name: str = Field("", description="That call's tool, or an event's source.")
    failed: bool = False
    held: bool = Field(False, description="The call did not run, because it needed a person first.")
    files: list[File] = Field(default_factory=list)
    buttons: list[Button] = Field(default_factory=list, description="Only while its approval or question is open.")
    open: bool = Field(False, description="It waits for an answer.")


class Subagent(BaseModel):
    task: str
    messages: list[Message]


class Run(BaseModel):
    """What became of one message. Messages that were answered together share a turn, and so an answer."""

    id: str
    thread_id: str
    state: Literal["pending", "running", "done", "waiting", "stopped", "failed"] = Field(
        description="A run that is waiting is over: it ended with a question, or by asking for approval."
    )
    ending: str = Field("", description="How its turn ended, such as answered, cut_short or over_budget.")
    text: str = Field("", description="The answer, question or notice that it ended with, in Markdown.")
    trace: str
    created_at: float
    turn: int | None = None
    model: str = ""
    input_tokens: int = 0
    output_tokens: int = 0

    @property
    def over(self) -> bool:
        return self.state not in ("pending", "running")


class Delta(BaseModel):
    """More of the assistant's message with that id. With `restart`, it replaces what came before."""

    type: Literal["delta"] = "delta"
    message_id: str
    text: str
    restart: bool = False


class Status(BaseModel):
    """What the agent is doing, in Markdown."""

    type: Literal["status"] = "status"
    text: str


class Stored(BaseModel):
    type: Literal["message"] = "message"
    cursor: str = Field(description="Follow again with this to get only what comes after.")
    message: Message


class End(BaseModel):
    type: Literal["end"] = "end"
    run: Run


Event = Delta | Status | Stored | End


class Fork(Given):
    through: Name = Field("", description="A message of the last turn to copy. Empty copies all.")


class Rerun(Given):
    message: Name = Field(description="Any message of the turn to run again.")
    text: Words | None = Field(None, description="In place of what was asked.")


class Text(Given):
    text: Words


class Draft(Given):
    text: str = Field(min_length=1, max_length=20_000)


class Posting(Given):
    """Either an event for one of your threads, which the agent answers, or a text for a chat, which is sent as is."""

    thread: UUID | None = None
    chat: Name = Field("", description="Such as #eng, telegram:-100123 or me on feishu.")
    text: str = Field(min_length=1, max_length=100_000)
    source: Name = "another system"
    key: Name = Field(min_length=1, description="Posting the same key again does nothing.")


class Posted(BaseModel):
    trace: str
    run: Run | None = None
