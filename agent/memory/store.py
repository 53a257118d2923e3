"""What a back end for facts must do. It never gives or changes a fact outside the audience that it is given."""

from collections.abc import Collection, Sequence
from typing import Protocol

from agent.budgets import Meter
from agent.memory.forgetting import Forgotten
from storage.memory import Draft, Fact
from storage.memory_audience import Audience


class Store(Protocol):
    async def run(self) -> None:
        """Background work, until it is cancelled."""

    async def add(self, audience: Audience, drafts: Sequence[Draft], meter: Meter) -> list[int]:
        """All or none. Returns an id for each draft: the known fact's, if it repeats one."""

    async def welcome(self, person_id: int) -> None:
        """Take in what was imported for this person before they wrote."""

    async def forget(self, audience: Audience, ids: Collection[int] | None) -> int:
        """Those of the audience's own facts, or with None all. Returns how many there were."""

    async def forgotten(self, audience: Audience) -> Forgotten:
        """Called before every step of a turn."""

    async def get(self, audience: Audience, ids: Collection[int]) -> list[Fact]: ...

    async def own(self, audience: Audience) -> list[Fact]:
        """Without the workspace's, by number. No two have the same one."""

    async def profile(self, audience: Audience, most: int) -> list[Fact]:
        """What matters whatever the subject."""

    async def search(self, audience: Audience, query: str, most: int, meter: Meter | None) -> list[Fact]:
        """The best first. Without a meter it asks no model."""
