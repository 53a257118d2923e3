"""What was said on any channel, and what became of each message."""

from datetime import datetime

from pydantic import BaseModel, Field


class Conversation(BaseModel):
    """One thread of a chat. /new begins another."""

    id: int
    channel: str
    chat: str
    group: bool
    person: str = Field(description="Who spoke last.")
    title: str | None = Field(description="Null if it is another person's private one.")
    updated_at: datetime | None


class Step(BaseModel):
    kind: str = Field(description="received, started, joined, model, tool, written, or a reply's state: sent, dead...")
    seconds: float = Field(description="Since the message was received.")
    detail: str = ""
    failed: bool = False


class TranscriptEntry(BaseModel):
    role: str = Field(description="user, assistant, call, tool, note or summary")
    name: str = Field(description="The author in a group, or the tool.")
    text: str
    files: list[str]
    failed: bool
    at: datetime


class Exchange(BaseModel):
    """A message and the turn that answered it, if there was one."""

    reference: str
    received_at: datetime
    kind: str
    state: str
    conversation_id: int | None = None
    person: str = ""
    error: str = ""
    model: str = ""
    input_tokens: int = 0
    output_tokens: int = 0
    cost: dict[str, float] = Field(default={}, description="By currency.")
    changed_files: list[str] = []
    subagents: list[int] = Field(default=[], description="The ids of their conversations.")
    entries: list[TranscriptEntry] = []
    timeline: list[Step]


class Transcript(BaseModel):
    conversation: Conversation
    items: list[Exchange] = Field(description="Oldest first.")
    next: str | None = Field(description="The cursor for earlier ones.")


class DeadLetter(BaseModel):
    id: int
    channel: str
    chat: str
    error: str
    created_at: datetime
    reference: str | None
