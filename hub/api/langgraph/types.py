"""The requests of the LangGraph protocol, as far as Hubbub can honour them."""

from functools import cached_property
from typing import Annotated, Any, Literal, Self
from uuid import UUID

from pydantic import AfterValidator, AliasChoices, BeforeValidator, Field, model_validator

from hub.api.openai.wire import Said, Strict
from hub.api.types.chat import Metadata, Words

Mode = Literal["values", "messages-tuple", "updates", "custom", "tasks", "checkpoints", "debug"]
Modes = Annotated[list[Mode], BeforeValidator(lambda given: [given] if isinstance(given, str) else given)]
RunStatus = Literal["pending", "running", "error", "success", "timeout", "interrupted"]
Empty = Annotated[dict[str, Any], Field(max_length=0, default_factory=dict)]


def _not_true(given: bool) -> bool:
    if given:
        raise ValueError("only false is supported")
    return given


Never = Annotated[bool, AfterValidator(_not_true)]


class Paged(Strict):
    limit: int = Field(10, ge=1, le=1000)
    offset: int = Field(0, ge=0, le=1_000_000)


class AssistantSearch(Paged):
    graph_id: str = ""
    name: str = ""
    metadata: Metadata = Field(default_factory=dict)


class ThreadChange(Strict):
    metadata: Metadata = Field(default_factory=dict)


class NewThread(ThreadChange):
    thread_id: UUID | None = None
    if_exists: Literal["raise", "do_nothing"] = "raise"


class ThreadSearch(Paged):
    metadata: Metadata = Field(default_factory=dict)
    ids: list[UUID] | None = Field(None, max_length=1000)
    status: Literal["idle", "busy", "interrupted", "error"] | None = None
    sort_by: Literal["created_at", "updated_at"] = "created_at"
    sort_order: Literal["asc", "desc"] = "desc"
    select: list[Literal["thread_id", "created_at", "updated_at", "metadata", "status", "values", "interrupts"]] = (
        Field([])
    )


class Checkpoint(Strict):
    checkpoint_id: str
    thread_id: UUID | None = None
    checkpoint_ns: Literal[""] = ""


class StateQuery(Strict):
    subgraphs: Never = False


class StateAt(StateQuery):
    checkpoint: Checkpoint


def _checkpoint_in(given: object) -> object:
    """The SDKs send an id, a checkpoint, or a config that holds one."""
    return given.get("configurable", given) if isinstance(given, dict) else {"checkpoint_id": given}


class HistorySearch(Strict):
    limit: int = Field(10, ge=1, le=100)
    before: Annotated[Checkpoint, BeforeValidator(_checkpoint_in)] | None = None


class Human(Said):
    role: Literal["user", "human"] = Field(validation_alias=AliasChoices("role", "type"))
    id: str = Field("", max_length=200)
    additional_kwargs: Empty
    response_metadata: Empty


class Input(Strict):
    messages: list[Human] = Field(min_length=1, max_length=1)


class Command(Strict):
    resume: bool | Words | dict[str, bool | Words]


class Options(Strict):
    """DeerFlow's names."""

    agent_name: str = ""
    model_name: str = ""
    thinking_enabled: bool | None = None
    reasoning_effort: Literal["low", "medium", "high"] | None = None
    mode: Literal["flash", "thinking", "standard", "pro", "ultra"] | None = None
    is_plan_mode: bool | None = None
    subagent_enabled: bool | None = None
    thread_id: UUID | None = None


class Config(Strict):
    configurable: Options = Field(default_factory=Options)
    recursion_limit: int | None = None


class NewRun(Strict):
    assistant_id: str
    input: Input | None = None
    command: Command | None = None
    metadata: Metadata = Field(default_factory=dict)
    config: Config = Field(default_factory=Config)
    context: Options = Field(default_factory=Options)
    stream_mode: Modes = Field(["values"])
    stream_subgraphs: Never = False
    stream_resumable: bool = True  # every stream is
    durability: Literal["sync", "async", "exit"] = "sync"  # each step is stored at once, which satisfies all three
    multitask_strategy: Literal["enqueue", "reject", "interrupt"] = "enqueue"
    if_not_exists: Literal["create", "reject"] = "reject"
    on_disconnect: Literal["cancel", "continue"] = "continue"
    on_completion: Literal["delete", "keep"] | None = None

    @model_validator(mode="after")
    def _has_work(self) -> Self:
        if (self.input is None) == (self.command is None):
            raise ValueError("give either input.messages or command.resume")
        return self

    @cached_property
    def options(self) -> Options:
        return self.config.configurable.model_copy(update=self.context.model_dump(exclude_unset=True))


class RunSearch(Paged):
    status: RunStatus | None = None


class Cancelling(Strict):
    wait: bool = False
    action: Literal["interrupt"] = "interrupt"


class Joining(Strict):
    cancel_on_disconnect: bool = False
    # The SDK sends an empty value for none.
    stream_mode: Annotated[list[Mode], BeforeValidator(lambda given: [each for each in given if each])] = Field([])
