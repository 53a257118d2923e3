"""Puts the API and the console together. Every route needs a sign-in unless it is on a `public` router."""

import importlib
import pkgutil
from collections.abc import Iterator
from importlib.metadata import version
from types import ModuleType
from typing import Any

from fastapi import APIRouter, FastAPI
from fastapi.staticfiles import StaticFiles

from hub.api import errors, langgraph, openai, rest
from hub.api.gate import Gate
from hub.console import pages
from hub.console.rendering import STATIC
from hub.services.core import Hub


def _modules(package: ModuleType) -> Iterator[ModuleType]:
    for found in pkgutil.iter_modules(package.__path__):
        yield importlib.import_module(f"{package.__name__}.{found.name}")


def build(hub: Hub) -> FastAPI:
    app = FastAPI(
        title="Hubbub",
        version=version("hubbub"),
        docs=None,
        openapi_url="/api/openapi.json",
        telemetry={"tracing": False, "metrics": False, "logs": False},  # or a tracer would get our sign-in links
    )
    app.state.hub = hub
    app.mount("/static", StaticFiles(directory=STATIC))
    public = [*app.routes]

    def describe(router: APIRouter, prefix: str, refusal: dict[str, Any]) -> None:
        responses: dict[int | str, dict[str, Any]] = {"4XX": {"description": "Refused", **refusal}}
        app.include_router(router, prefix=prefix, responses=responses)

    for router in langgraph.routers:
        describe(router, "/api/langgraph", {"model": errors.Error})
    describe(openai.router, "/v1", {})
    for module in _modules(rest):
        describe(module.router, "/api/v1", {"model": errors.Error})
    for module in _modules(pages):
        app.include_router(module.router, include_in_schema=False)
        if open_to_all := getattr(module, "public", None):
            app.include_router(open_to_all, include_in_schema=False)
            public += open_to_all.routes

    for kind in (*errors.EXPECTED, Exception):
        app.add_exception_handler(kind, errors.refuse)
    app.add_middleware(Gate, hub=hub, public=public)
    return app
