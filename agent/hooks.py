"""Code that runs around a turn, a model request or a tool call."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from langchain_core.messages import BaseMessage

from agent.contract import Outcome, Turn
from agent.settings import ModelSettings, Sections

if TYPE_CHECKING:
    from agent.models.reply import Reply
    from agent.tools.base import Context, Result

type Proceed[C, R] = Callable[[C], Awaitable[R]]
type Hook[C, R] = Callable[[C, Proceed[C, R]], Awaitable[R]]


class TurnCall(NamedTuple):
    turn: Turn
    settings: Sections


class ModelCall(NamedTuple):
    """One attempt at one model. A hook may pass on other `messages`, but must not change those that it is given."""

    model: ModelSettings
    messages: Sequence[BaseMessage]
    turn: Turn | None  # None for a summary, a judge, or memory


class ToolCall(NamedTuple):
    """A call that is permitted, and approved if it had to be. A hook may pass on other `arguments`."""

    name: str
    arguments: dict[str, Any]
    context: Context


@dataclass(frozen=True, slots=True)
class Hooks:
    turn: list[Hook[TurnCall, Outcome]] = field(default_factory=list)
    model: list[Hook[ModelCall, Reply]] = field(default_factory=list)
    tool: list[Hook[ToolCall, Result]] = field(default_factory=list)


def through[C, R](hooks: Sequence[Hook[C, R]], call: C, last: Proceed[C, R]) -> Awaitable[R]:
    """The first hook is the outermost."""
    return hooks[0](call, lambda passed: through(hooks[1:], passed, last)) if hooks else last(call)
