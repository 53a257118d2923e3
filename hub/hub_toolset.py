"""Tools that need the service itself, such as its channels or its queue."""

from typing import TYPE_CHECKING

from agent.toolset import Toolset

if TYPE_CHECKING:
    from hub.config.live import Config
    from hub.turns.queue import Queue
    from hub.turns.turn import Workshop


class HubToolset(Toolset):
    def attach(self, shop: Workshop, queue: Queue, config: Config) -> None:
        """Called before anything else is."""
        self.shop, self.queue, self.config = shop, queue, config
