"""The protocol of the LangGraph SDK."""

from fastapi import Request

from hub.api.langgraph import assistants, runs, threads
from hub.api.langgraph.routing import router
from hub.services.core import Problem

__all__ = ["assistants", "router", "runs", "threads"]


@router.api_route("/{rest:path}", methods=["GET", "POST", "PUT", "PATCH", "DELETE"], include_in_schema=False)
async def unsupported(request: Request, rest: str) -> None:
    raise Problem(422, "{method} /{path} is not supported.", method=request.method, path=rest[:200])
