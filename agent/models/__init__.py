"""The configured models, each behind LangChain's chat-model interface."""

from collections.abc import Sequence

import aiohttp
from langchain_core.messages import HumanMessage

from agent.hooks import Hooks
from agent.models.errors import ModelError
from agent.models.loading import load, silence_langchain
from agent.models.model import Bill, Model
from agent.settings import ModelSettings

__all__ = ["Bill", "Model", "ModelError", "Models"]

CHECK_SECONDS = 60.0


class Models:
    def __init__(
        self, settings: Sequence[ModelSettings], http: aiohttp.ClientSession, hooks: Hooks | None = None
    ) -> None:
        """Raises ValueError for a wrong setting. Importing a provider's SDK can block for a second or two."""
        silence_langchain()
        self.hooks = hooks or Hooks()
        self.names = [entry.name for entry in settings]
        self._models: dict[str, Model] = {}
        for entry in settings:
            try:
                if entry.name in self._models:
                    raise ValueError("name: another model has the same one")
                if unknown := [name for name in entry.fallbacks if name not in self.names]:
                    raise ValueError(f"fallbacks: no model is named {unknown[0]!r}")
                self._models[entry.name] = Model(entry, load(entry, http), self.hooks)
            except ValueError as error:
                raise ValueError(f"model {entry.name!r}: {error}") from None

    def chain(self, name: str) -> list[Model]:
        """That model, or else the default, followed by its fallbacks."""
        if not self.names:
            return []
        first = self._models.get(name) or self._models[self.names[0]]
        return [self._models[name] for name in dict.fromkeys([first.settings.name, *first.settings.fallbacks])]

    async def check(self, name: str) -> None:
        """Make one tiny request, without retries or fallbacks. Raises ModelError."""
        model = self._models[name]
        async for _ in model.stream([HumanMessage("Say OK.")], None, min(model.settings.timeout, CHECK_SECONDS)):
            pass
