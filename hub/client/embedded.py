"""Finds the service that is running on a home, or runs one in a thread for as long as this process needs it."""

import os
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from hub.home import Home, StartError

LOCK_WAIT_SECONDS = 30  # for another process, which holds the lock while it starts or stops
DRAIN_SECONDS = 0.5
LONGEST_SOCKET_PATH = 100
BIND = "import socket, sys; socket.socket(fileno=int(sys.argv[1])).bind(sys.argv[2])"


class _Guest(Home):
    """The working directory belongs to the host program, whose other threads would see even a brief change."""

    def listen(self, name: str = Home.SOCKET) -> socket.socket:
        import subprocess

        server, path = socket.socket(socket.AF_UNIX), self.root / name
        path.unlink(missing_ok=True)
        command = [sys.executable, "-IS", "-c", BIND, str(server.fileno()), name]
        subprocess.run(command, cwd=self.root, pass_fds=[server.fileno()], umask=0o177, check=True)
        server.listen()
        return server


@dataclass
class _Own:
    stop: Callable[[], None]
    users: int = 0


_own: dict[Path, _Own] = {}
_changing = threading.Lock()


@contextmanager
def local_service(home: Home, name: str, before_starting: Callable[[], None] = lambda: None) -> Iterator[str]:
    """A path at which the service's socket of this name answers."""
    root = home.root.resolve()
    with ExitStack() as stack:
        path = str(stack.enter_context(_short(root, name)) / name)
        deadline = time.monotonic() + LOCK_WAIT_SECONDS
        with _changing:
            while root not in _own and not _answers(path):
                before_starting()
                if stop := _start(_Guest(root)):
                    _own[root] = _Own(stop)
                elif time.monotonic() > deadline:
                    raise StartError(f"another Hubbub is using {root}, and its local socket does not answer")
                else:
                    time.sleep(0.05)
            if root in _own:
                _own[root].users += 1
                stack.callback(_release, root)
        yield path


def _release(root: Path) -> None:
    with _changing:
        _own[root].users -= 1
        if not _own[root].users:
            _own.pop(root).stop()


@contextmanager
def _short(root: Path, name: str) -> Iterator[Path]:
    if len(os.fsencode(root / name)) <= LONGEST_SOCKET_PATH:
        yield root
        return
    from tempfile import TemporaryDirectory

    with TemporaryDirectory(prefix="hubbub") as folder:
        (link := Path(folder, "home")).symlink_to(root)
        yield link


def _answers(path: str) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        return probe.connect_ex(path) == 0


def _start(home: Home) -> Callable[[], None] | None:
    """Returns how to stop it, or None if another process holds the lock."""
    import asyncio
    import concurrent.futures.thread  # its exit hook must be older than ours, so that it runs later

    import filelock
    import structlog

    hosts = structlog.get_config() if structlog.is_configured() else {}
    from hub.service import Service

    structlog.configure(**hosts)  # importing the service sets its own, which is for hosts that have none
    service = Service(home, terminal_only=True)
    ready = concurrent.futures.Future[asyncio.AbstractEventLoop]()

    async def run() -> None:
        try:
            await service.run(lambda: ready.set_result(asyncio.get_running_loop()))
        except Exception as error:
            if ready.done():
                raise
            ready.set_exception(error)

    thread = threading.Thread(target=lambda: asyncio.run(run()), name="hubbub", daemon=True)
    thread.start()
    if (failure := ready.exception()) and isinstance(failure.__context__, filelock.Timeout):
        return None
    loop = ready.result()

    def stop() -> None:
        if thread.is_alive():
            loop.call_soon_threadsafe(service.stop, DRAIN_SECONDS)
            thread.join()

    # By the time of atexit's hooks, the thread pools that the service writes with are shut.
    threading._register_atexit(_stop_all)  # type: ignore[attr-defined]
    return stop


def _stop_all() -> None:
    for own in [*_own.values()]:
        own.stop()
