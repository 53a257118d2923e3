"""The protocol of the LangGraph SDK."""

from fastapi import APIRouter, Request

from hub.api.langgraph import assistants, runs, threads
from hub.services.core import Problem

router = APIRouter(tags=["LangGraph"])
for part in (runs, assistants, threads):
    router.include_router(part.router)


@router.api_route("/{rest:path}", methods=["GET", "POST", "PUT", "PATCH", "DELETE"], include_in_schema=False)
async def unsupported(request: Request, rest: str) -> None:
    raise Problem(422, "{method} /{path} is not supported.", method=request.method, path=rest[:200])
