"""Puts the API and the console together. Every route needs a sign-in unless it is on a `public` router."""

import importlib
import pkgutil
from collections.abc import Iterator
from types import ModuleType

from fastapi import Depends, FastAPI, Request
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles

from hub.api import langgraph, openai, rest
from hub.api.auth import signed_in
from hub.console import pages
from hub.console.rendering import STATIC
from hub.services.core import Hub, Problem


def _modules(package: ModuleType) -> Iterator[ModuleType]:
    for found in pkgutil.iter_modules(package.__path__):
        yield importlib.import_module(f"{package.__name__}.{found.name}")


def build(hub: Hub) -> FastAPI:
    app = FastAPI(title="Hubbub", docs_url=None, redoc_url=None, openapi_url="/api/openapi.json")
    app.state.hub, guarded = hub, [Depends(signed_in)]
    app.include_router(langgraph.router, prefix="/api/langgraph", dependencies=guarded)
    app.include_router(openai.router, prefix="/v1", dependencies=guarded)
    for module in _modules(rest):
        app.include_router(module.router, prefix="/api/v1", dependencies=guarded)
    for module in _modules(pages):
        app.include_router(module.router, dependencies=guarded, include_in_schema=False)
        if public := getattr(module, "public", None):
            app.include_router(public, include_in_schema=False)
    app.mount("/static", StaticFiles(directory=STATIC))

    @app.exception_handler(Problem)
    async def refuse(request: Request, problem: Problem) -> JSONResponse:
        return JSONResponse({"detail": str(problem)}, problem.status)

    return app
