"""What a plug-in may add. It overrides what it needs, and the rest costs nothing."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, final

from pydantic import BaseModel, ConfigDict

from agent.contract import Outcome, Requester
from agent.hooks import ModelCall, Proceed, ToolCall, TurnCall
from agent.models.reply import Reply
from agent.settings import Rights
from agent.tools.base import Result, Tool
from agent.toolset import Offer, Resources, Scope
from channels.contract import Channel
from commands.registry import Command
from hub.hub_toolset import HubToolset
from storage.people import Known

if TYPE_CHECKING:
    from hub.config.live import Config
    from hub.turns.queue import Queue
    from hub.turns.turn import Workshop


class PluginSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Plugin[S: BaseModel](HubToolset):
    settings_model: ClassVar[type[BaseModel]] = PluginSettings  # checks the entry's `config`
    channels: ClassVar[Mapping[str, type[Channel[Any]]]] = {}  # by platform
    tools: Sequence[Tool] = ()
    commands: Sequence[Command] = ()

    def __init__(self, resources: Resources, settings: S) -> None:
        super().__init__(resources)
        self.settings = settings

    async def offer(self, scope: Scope) -> Offer:
        return Offer(self.tools)

    async def around_turn(self, call: TurnCall, proceed: Proceed[TurnCall, Outcome]) -> Outcome:
        return await proceed(call)

    async def around_model(self, call: ModelCall, proceed: Proceed[ModelCall, Reply]) -> Reply:
        return await proceed(call)

    async def around_tool(self, call: ToolCall, proceed: Proceed[ToolCall, Result]) -> Result:
        return await proceed(call)

    async def rights(self, who: Requester, accounts: Sequence[Known]) -> Rights:
        """The most that this person may use, whatever their role. Asked before each turn and each command."""
        return Rights()

    @classmethod
    def overrides(cls, method: str) -> bool:
        return getattr(cls, method) is not getattr(Plugin, method)

    @final
    def attach(self, shop: Workshop, queue: Queue, config: Config) -> None:
        super().attach(shop, queue, config)
        for kind in ("turn", "model", "tool"):
            if self.overrides(method := f"around_{kind}"):
                getattr(config.hooks, kind).append(getattr(self, method))
