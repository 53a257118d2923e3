"""Features whose libraries are installed only with one of Hubbub's extras."""

import asyncio
import importlib
from collections.abc import Callable
from types import ModuleType


def needs_extra(what: str, extra: str) -> str:
    return f"{what} needs Hubbub's `{extra}` extra: pip install '.[{extra}]'"


async def imported(module: str, what: str, extra: str, failure: Callable[[str], Exception]) -> ModuleType:
    """Off the event loop, since it can take a second."""
    try:
        return await asyncio.to_thread(importlib.import_module, module)
    except ImportError:
        raise failure(needs_extra(what, extra)) from None
