"""The folder that holds everything of one installation."""

import fcntl
import os
import socket
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path


class StartError(Exception):
    """Hubbub cannot start. The message names the cause, and is all that the operator needs to see."""


class Home:
    SOCKET = "hubbub.sock"  # for `hubbub chat`
    API_SOCKET = "api.sock"  # the HTTP API, as the owner

    def __init__(self, root: Path | None = None) -> None:
        self.root = (root or Path(os.environ.get("HUBBUB_HOME") or "~/.hubbub")).expanduser().absolute()
        self.config = self.root / "config.yaml"
        self.env = self.root / ".env"
        self.database = self.root / "hubbub.db"
        self.files = self.root / "files"
        self.lock = self.root / "hubbub.lock"

    def make(self) -> None:
        try:
            self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.files.mkdir(mode=0o700, exist_ok=True)
        except OSError as error:
            raise StartError(f"{self.root} cannot be Hubbub's home: {error.strerror}") from error

    @contextmanager
    def sharing(self) -> Iterator[None]:
        """Hold the lock along with the other processes of a cluster. Raises BlockingIOError if one has it alone."""
        with self.lock.open("a") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            yield

    # A socket's path may not pass about 100 bytes, so both ends name it from inside the folder.

    def listen(self, name: str = SOCKET) -> socket.socket:
        """A local socket, which only the owner can open. Call it while holding the lock."""
        server = socket.socket(socket.AF_UNIX)
        with chdir(self.root):
            Path(name).unlink(missing_ok=True)
            server.bind(name)
            Path(name).chmod(0o600)
        server.listen()
        return server

    def connect(self, name: str = SOCKET) -> socket.socket | None:
        """A connection to the running service, if there is one."""
        client = socket.socket(socket.AF_UNIX)
        try:
            with chdir(self.root):
                client.connect(name)
        except FileNotFoundError, ConnectionRefusedError:
            client.close()
            return None
        return client
