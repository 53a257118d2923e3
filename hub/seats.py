"""Work that only one process may do at a time. A process that is alone has every seat."""

from contextlib import AbstractAsyncContextManager, nullcontext


class Seats:
    turns_are_run = True  # by some process

    def holding(self, name: str) -> AbstractAsyncContextManager[None]:
        """Waits until no other process has it."""
        return nullcontext()

    async def sure(self) -> None:
        """Returns while no other process can have taken this one's seats."""
