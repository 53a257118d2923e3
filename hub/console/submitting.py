"""What every form on the management pages does."""

from collections.abc import Awaitable, Callable

from fastapi import Request, Response
from starlette.datastructures import FormData

from hub.console.rendering import redirect
from hub.services.core import Problem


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
