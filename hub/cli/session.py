"""A conversation with the service over its local socket. With no service running, one is started in a thread."""

import json
import os
import socket
import sys
import threading
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import NotRequired, TypedDict

from hub.home import Home, StartError


class Event(TypedDict):
    type: str  # preview, text, file or error
    reply_to: str
    text: NotRequired[str]
    status: NotRequired[str]
    ending: NotRequired[str]
    ends: NotRequired[list[str]]  # the messages to which this is the last reply
    name: NotRequired[str]
    path: NotRequired[str]


class Session:
    def __init__(self, connection: socket.socket, chat: str) -> None:
        self._connection, self._chat = connection, chat
        self._lines = connection.makefile("rb")

    def send(self, text: str) -> str:
        """Returns the message's id."""
        locale = os.environ.get("LC_ALL") or os.environ.get("LANG", "")
        line = {"id": (sent := uuid.uuid4().hex), "chat": self._chat, "text": text, "locale": locale}
        with suppress(ConnectionError):  # `events` has the reason
            self._connection.sendall(json.dumps(line).encode() + b"\n")
        return sent

    def events(self, *until: str) -> Iterator[Event]:
        """What arrives, up to the last reply to one of these messages."""
        with suppress(ConnectionError):
            for line in self._lines:
                event: Event = json.loads(line)
                if event["type"] == "error":
                    raise StartError(event["text"])
                yield event
                if {*event.get("ends", ())} & {*until}:
                    return
        raise StartError(
            f"the service stopped. A stored message is still answered: see `hubbub chat --chat {self._chat}`"
        )


@contextmanager
def open_session(home: Home, chat: str) -> Iterator[Session]:
    with ExitStack() as stack:
        if not (connection := home.connect()):
            stack.enter_context(_own_service(home))
            connection = home.connect()
        if not connection:
            raise StartError(f"the local socket in {home.root} does not answer")
        yield Session(stack.enter_context(connection), chat)


@contextmanager
def _own_service(home: Home) -> Iterator[None]:
    import asyncio
    from concurrent.futures import Future

    from hub import logs
    from hub.service import Service

    logs.configure("error", "text" if sys.stderr.isatty() else "json")
    service = Service(home, terminal_only=True)
    ready: Future[asyncio.AbstractEventLoop] = Future()

    async def run() -> None:
        try:
            await service.run(lambda: ready.set_result(asyncio.get_running_loop()))
        except Exception as error:  # noqa: BLE001 - raised again in the main thread
            ready.set_exception(error)

    thread = threading.Thread(target=lambda: asyncio.run(run()), daemon=True)
    thread.start()
    loop = ready.result()
    try:
        yield
    finally:
        loop.call_soon_threadsafe(service.stop, 0.5)
        thread.join()
