"""A tool is one typed function, described by its docstring."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from pydantic import ConfigDict, create_model

from agent.contract import SharedFile
from agent.folders import Folders


class ToolError(Exception):
    """A failure that the model can read and put right."""


class Context(NamedTuple):
    folders: Folders
    output_tokens: int  # the longest result that suits the model's window


class ShownImage(NamedTuple):
    """A picture for the model to look at during this turn."""

    path: str


Effect = SharedFile | ShownImage


@dataclass(frozen=True, slots=True)
class Result:
    text: str
    effects: Sequence[Effect] = ()
    failed: bool = False


Function = Callable[..., Result | str]


class Tool:
    def __init__(self, function: Function, *, read_only: bool) -> None:
        self.name = function.__name__
        self.function = function
        self.read_only = read_only
        _, *parameters = inspect.signature(function).parameters.values()
        fields: dict[str, Any] = {
            p.name: (p.annotation, ... if p.default is p.empty else p.default) for p in parameters
        }
        self.arguments = create_model(self.name, __config__=ConfigDict(coerce_numbers_to_str=True), **fields)
        schema = self.arguments.model_json_schema()
        for part in (schema, *schema["properties"].values()):
            del part["title"]  # they only repeat the names, in every request
        described = {"name": self.name, "description": " ".join((function.__doc__ or "").split()), "parameters": schema}
        self.schema = {"type": "function", "function": described}


def tool(*, read_only: bool) -> Callable[[Function], Tool]:
    """The function takes a `Context` first, and runs in a thread. A read-only one may run twice or beside others."""
    return lambda function: Tool(function, read_only=read_only)
