"""Talks to the service over its local sockets. With no service running, one is started in a thread."""

import json
import os
import socket
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NotRequired, TypedDict

from hub.client.embedded import local_service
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
    with local_service(home, Home.SOCKET, _log_only_errors) as path, socket.socket(socket.AF_UNIX) as connection:
        if connection.connect_ex(path):
            raise StartError(f"the local socket in {home.root} does not answer")
        yield Session(connection, chat)


def call(method: str, path: str, into: Path | None = None, **options: Any) -> Any:
    """What the API answers the owner, unless that is to go into a file."""
    import httpx

    try:
        with (
            local_service(Home(), Home.API_SOCKET, _log_only_errors) as address,
            httpx.Client(transport=httpx.HTTPTransport(uds=address), timeout=None) as client,
            client.stream(method, f"http://localhost/api/v1{path}", **options) as response,
        ):
            if into and response.is_success:
                with into.open("wb") as file:
                    return file.writelines(response.iter_bytes())
            is_json = response.read() and response.headers.get("content-type") == "application/json"
    except httpx.TransportError as error:
        raise StartError(f"the service does not answer: {error}") from None
    except (OSError, UnicodeError) as error:
        raise StartError(str(error)) from None
    if response.is_error:
        raise StartError(response.json()["detail"] if is_json else response.text)
    return response.json() if is_json else None


def _log_only_errors() -> None:
    from hub import logs

    logs.configure("error", "text" if sys.stderr.isatty() else "json")
