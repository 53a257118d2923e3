"""What processes that share a database tell each other. A process that is alone tells nobody."""

from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any

MISSED = "missed"  # news may have been lost, so read again whatever is kept in memory


@asynccontextmanager
async def _alone(name: str) -> AsyncIterator[bool]:
    yield True


class News:
    """It is never the record: it only says when to look at the database. Its arguments are JSON."""

    def __init__(self) -> None:
        self.handlers: dict[str, list[Callable[..., Any]]] = defaultdict(list)  # plain or async
        self.send: Callable[[str, Sequence[object]], None] = lambda topic, args: None
        # True inside it while no other process is at the work of that name.
        self.only_here: Callable[[str], AbstractAsyncContextManager[bool]] = _alone

    def on(self, topic: str, handler: Callable[..., Any]) -> None:
        self.handlers[topic].append(handler)

    def on_change(self, topic: str, read_again: Callable[[], Any]) -> None:
        self.on(topic, read_again)
        self.on(MISSED, read_again)

    def tell(self, topic: str, *args: object) -> None:
        """Every other process, after what it is about has been committed."""
        self.send(topic, args)

    def everywhere[**P](self, topic: str, handler: Callable[P, object]) -> Callable[P, None]:
        """A function that calls the plain `handler` here, and its counterpart in every other process."""

        def call(*args: P.args, **kwargs: P.kwargs) -> None:
            handler(*args, **kwargs)
            self.send(topic, args)

        self.on(topic, handler)
        return call
