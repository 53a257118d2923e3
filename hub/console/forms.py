"""Reads a form as one of the API's types, and acts on it."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from fastapi import Request, Response
from pydantic import BaseModel, ValidationError
from starlette.datastructures import FormData

from commands.voice import later
from hub.api.errors import invalid
from hub.console.rendering import redirect
from hub.services.core import Problem

# In place of pydantic's own words, which are English and speak of types and patterns.
_PLAINLY = dict.fromkeys(("missing", "string_too_short"), later("Fill this in.")) | {
    "string_too_long": later("Use at most {max_length} characters."),
    "string_pattern_mismatch": later("This is not written as it should be."),
    "greater_than_equal": later("The least is {ge}."),
    "less_than_equal": later("The most is {le}."),
}


def parsed[M: BaseModel](kind: type[M], typed: Mapping[str, Any]) -> M:
    """An empty field is one that was left out. Raises a Problem that names the field."""
    try:
        return kind.model_validate({name: value for name, value in typed.items() if value != ""})
    except ValidationError as error:
        first, problem = error.errors()[0], invalid(error.errors())
        if words := _PLAINLY.get(first["type"]):
            problem = Problem(422, words, problem.field, **first.get("ctx", {}))
        raise problem from None


async def submit(
    request: Request, act: Callable[[FormData], Awaitable[object]], show: Callable[..., Awaitable[Response]], then: str
) -> Response:
    """Act and go on to `then`, or `show` the form again with what was typed and why it was refused."""
    typed = await request.form()
    try:
        await act(typed)
    except Problem as problem:
        if problem.status in (403, 404):
            raise
        problem.field = problem.field.partition(".")[0]  # a list is one field
        return await show(status=problem.status, problem=problem, typed=typed)
    return redirect(request, then)
