"""What the agent can do. The order is the prompt's, and on a clash of names the earlier tool wins."""

from collections.abc import Callable
from functools import partial

from agent.browser.toolset import Browser
from agent.lark.toolset import Lark
from agent.mcp.toolset import Mcp
from agent.media.toolset import Media
from agent.memory.toolset import Memory
from agent.outside.toolset import Outside
from agent.sandbox.toolset import Shell
from agent.tools.core import Core
from agent.tools.skills import Skills
from agent.toolset import Resources, Toolset
from agent.web.toolset import Web
from hub import tracing
from hub.config.schema import Settings
from hub.schedules.toolset import Schedules
from hub.teams.toolset import ChatHistory

TOOLSETS: tuple[type[Toolset], ...] = (
    Core,
    Shell,
    Web,
    Browser,
    Media,
    Memory,
    Schedules,
    ChatHistory,
    Outside,
    Lark,
    Skills,
    Mcp,
)


def toolsets_for(settings: Settings) -> list[Callable[[Resources], Toolset]]:
    """Hubbub's own, then the tracers, then the plug-ins. Making one may raise a StartError."""
    kinds: list[Callable[[Resources], Toolset]] = [*TOOLSETS]
    kinds += [partial(tracing.named(name), settings=block) for name, block in settings.tracing if block]
    if settings.plugins:
        from hub.plugins.loading import toolsets_of

        kinds += toolsets_of(settings.plugins)
    return kinds
