"""The service: settings, admission, the queue, delivery, the command line and the Python client."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hub.client.blocking import Client
    from hub.client.calls import AsyncClient
    from hub.client.connection import HubbubError

__all__ = ["AsyncClient", "Client", "HubbubError"]
_MODULES = {"AsyncClient": "calls", "Client": "blocking", "HubbubError": "connection"}

if not TYPE_CHECKING:  # or a type checker would accept any name

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'hub' has no attribute {name!r}")
        return getattr(import_module(f"hub.client.{_MODULES[name]}"), name)
