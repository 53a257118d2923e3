"""A tool is one typed function, described by its docstring."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import orjson
from pydantic import ConfigDict, create_model

from agent.contract import SharedFile
from agent.folders import Folders
from agent.settings import Policy

if TYPE_CHECKING:
    from agent.hooks import Hook, ToolCall
    from agent.toolset import Scope


class ToolError(Exception):
    """A failure that the model can read and put right."""


class Context(NamedTuple):
    folders: Folders
    output_tokens: int  # the longest result that suits the model's window
    scope: Scope
    delegate: Callable[[str], Awaitable[Result]]  # runs a sub-agent
    hooks: Sequence[Hook[ToolCall, Result]] = ()


class ShownImage(NamedTuple):
    """A picture for the model to look at during this turn."""

    path: str


class Question(NamedTuple):
    """Ends the turn by asking the person."""

    text: str
    options: Sequence[str]


class Approval(NamedTuple):
    """The call was not run. The turn ends by asking for it."""


Effect = SharedFile | ShownImage | Question | Approval


@dataclass(frozen=True, slots=True)
class Result:
    text: str
    effects: Sequence[Effect] = ()
    failed: bool = False
    whole: bool = False  # of no use with its middle cut out
    untrusted: bool = False  # it holds text from outside, which taints the turn
    marks: Mapping[str, Sequence[str]] = field(default_factory=dict)  # stored with it: see Scope.marks


Arguments = dict[str, Any]
Guard = Callable[[Context, Arguments], bool]


@dataclass(frozen=True, eq=False, kw_only=True)
class Tool:
    name: str
    description: str
    parameters: dict[str, Any]  # a JSON schema
    call: Callable[[Context, Arguments], Awaitable[Result | str]]
    read_only: bool  # it may run again after a crash, and beside others
    parallel: bool = False  # it may run beside others although it is not read-only
    policy: Policy = "allow"  # unless the settings give another
    guard: Guard | None = None  # true if this call needs approval, whatever the policy

    @property
    def schema(self) -> dict[str, Any]:
        described = {"name": self.name, "description": self.description, "parameters": self.parameters}
        return {"type": "function", "function": described}


def as_meant(schema: dict[str, Any], arguments: Arguments) -> Arguments:
    """Many models write a list or an object as a string of JSON, and do so again however often they are told."""
    meant = dict(arguments)
    for name, value in arguments.items():
        match schema.get("properties", {}).get(name), value:
            case {"type": "array" | "object"}, str():
                with suppress(orjson.JSONDecodeError):
                    meant[name] = orjson.loads(value)
    return meant


def when_tainted(context: Context, arguments: Arguments) -> bool:
    """The guard for tools with which a web page could plant something."""
    return context.scope.tainted


def tool(
    *, read_only: bool, parallel: bool = False, guard: Guard | None = None
) -> Callable[[Callable[..., Any]], Tool]:
    """Make a tool of a function or bound method that takes a `Context` first. Unless async, it runs in a thread."""

    def make(function: Callable[..., Any]) -> Tool:
        _, *parameters = inspect.signature(function).parameters.values()
        fields: dict[str, Any] = {
            p.name: (p.annotation, ... if p.default is p.empty else p.default) for p in parameters
        }
        model = create_model(function.__name__, __config__=ConfigDict(coerce_numbers_to_str=True), **fields)
        schema = model.model_json_schema()
        for part in (schema, *schema["properties"].values()):
            part.pop("title", None)  # they only repeat the names, in every request

        async def call(context: Context, arguments: Arguments) -> Result | str:
            given = {name: value for name, value in arguments.items() if value is not None}  # null means the default
            checked = dict(model.model_validate(given))
            result: Result | str = await (
                function(context, **checked)
                if inspect.iscoroutinefunction(function)
                else asyncio.to_thread(function, context, **checked)
            )
            return result

        return Tool(
            name=function.__name__,
            description=" ".join((function.__doc__ or "").split()),
            parameters=schema,
            call=call,
            read_only=read_only,
            parallel=parallel,
            guard=guard,
        )

    return make
