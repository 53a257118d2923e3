"""What the agent can do. The order is the prompt's, and on a clash of names the earlier tool wins."""

from agent.mcp.toolset import Mcp
from agent.media.toolset import Media
from agent.memory.toolset import Memory
from agent.sandbox.toolset import Shell
from agent.tools.core import Core
from agent.tools.skills import Skills
from agent.toolset import Toolset
from agent.web.toolset import Web
from hub.schedules.toolset import Schedules
from hub.teams.toolset import ChatHistory

TOOLSETS: tuple[type[Toolset], ...] = (Core, Shell, Web, Media, Memory, Schedules, ChatHistory, Skills, Mcp)
