"""A plug-in with a tool, a command and a hook: a team's house rules, and words that no tool call may hold."""

from agent.hooks import Proceed, ToolCall
from agent.tools.base import Context, Result, ToolError, tool
from agent.toolset import Resources
from commands import registry
from hub.plugins.contract import Plugin, PluginSettings


class Settings(PluginSettings):
    rules: str
    banned: tuple[str, ...] = ()


class HouseRules(Plugin[Settings]):
    settings_model = Settings

    def __init__(self, resources: Resources, settings: Settings) -> None:
        super().__init__(resources, settings)
        self.tools = [tool(read_only=True)(self.house_rules)]
        self.commands = [registry.Command("house", self.show)]

    async def house_rules(self, context: Context) -> str:
        """Read this team's house rules."""
        return self.settings.rules

    async def show(self, ctx: registry.Context, text: str) -> str:
        """Show the house rules"""
        return self.settings.rules

    async def around_tool(self, call: ToolCall, proceed: Proceed[ToolCall, Result]) -> Result:
        if any(word.casefold() in str(call.arguments).casefold() for word in self.settings.banned):
            raise ToolError("The house rules forbid this call")
        return await proceed(call)
