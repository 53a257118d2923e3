"""The router that assistants, threads and runs add to."""

from fastapi import APIRouter

from hub.api.openai.wire import as_json, refusing

router = APIRouter(
    route_class=refusing(lambda problem: as_json({"detail": str(problem)}, problem.status)), tags=["LangGraph"]
)
