"""How a refusal looks: a page for a browser, JSON for a program, and OpenAI's shape under /v1."""

import errno
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import urlencode

from fastapi import Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse, Response
from markupsafe import escape
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException

from commands.voice import later
from hub.config.reading import plainly
from hub.console.rendering import language, page, redirect, translate
from hub.services.core import Problem
from storage.database import Unavailable

EXPECTED = (Problem, RequestValidationError, HTTPException, Unavailable)
FINAL = {"x-should-retry": "false"}  # to OpenAI's clients: a second turn would run its tools again
_OPENAI_KINDS = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


class Error(BaseModel):
    detail: str
    field: str = Field(default="", description="The part of the request that is at fault, if it is one.")


def invalid(errors: Sequence[Mapping[str, Any]]) -> Problem:
    """From pydantic's errors, without the input, which may be a secret."""
    where = [str(step) for step in errors[0]["loc"]]
    field = ".".join(where[1:] or where if where[:1] in (["body"], ["query"], ["path"], ["header"]) else where)
    return Problem(422, "{name}: {why}", field, name=field, why=plainly(errors[0]))


def _as_problem(error: Exception) -> Problem:
    match error:
        case Problem():
            return error
        case RequestValidationError():
            return invalid(error.errors())
        case HTTPException(status_code=404, detail="Not Found"):
            return Problem(404, later("There is nothing at this address."))
        case HTTPException():
            return Problem(error.status_code, "{why}", why=error.detail)
        case OSError(errno=errno.ENOSPC | errno.EDQUOT):
            return Problem(507, later("The disk is full."))
        case Unavailable():
            return Problem(503, later("The database is unavailable. Try again in a moment."))
    return Problem(500, later("Something went wrong in Hubbub. Its log has the cause."))


def _for_browser(request: Request, problem: Problem) -> Response:
    if problem.status == 401:
        back = request.method == "GET" and "hx-request" not in request.headers and request.url.path != "/"
        query = urlencode({"next": f"{request.url.path}?{request.url.query}".rstrip("?")})
        return redirect(request, f"/login?{query}" if back else "/login")
    if "hx-request" in request.headers:
        beside = {"HX-Retarget": "#trouble", "HX-Reswap": "innerHTML", "HX-Push-Url": "false"}
        return HTMLResponse(escape(translate(language(request), problem)), problem.status, beside)
    return page(request, "error.html", problem.status, problem=problem)


async def refuse(request: Request, error: Exception) -> Response:
    problem, path = _as_problem(error), request.scope["path"]
    headers = dict(error.headers or {}) if isinstance(error, HTTPException) else {}
    if problem.status == 401:
        headers["WWW-Authenticate"] = "Bearer"
    text, field = (each.encode(errors="replace").decode() for each in (str(problem), problem.field))
    if path.startswith("/v1/"):
        kind = _OPENAI_KINDS.get(problem.status, "invalid_request_error" if problem.status < 500 else "server_error")
        body = {"message": text, "type": kind, "param": field or None, "code": None}
        return JSONResponse({"error": body}, problem.status, headers)
    if not path.startswith("/api/") and (
        "text/html" in request.headers.get("accept", "") or "hx-request" in request.headers
    ):
        return _for_browser(request, problem)
    return JSONResponse(Error(detail=text, field=field).model_dump(exclude_defaults=True), problem.status, headers)
