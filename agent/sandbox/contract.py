"""What `bash` needs from a place to run commands."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import NamedTuple, Protocol

from agent.folders import Folders
from agent.sandbox.settings import SandboxSettings

OWNER, BOX = "hubbub-owner", "hubbub-box"  # the labels of a box


class Finished(NamedTuple):
    output: bytes  # standard output and error, as they were written
    status: int
    stopped: str = ""  # the limit that ended it, as in "it ran for more than 300 s"

    @property
    def failed(self) -> bool:
        return bool(self.stopped or self.status)

    @property
    def text(self) -> str:
        """For a model: the output, and how it ended unless that was well."""
        text = self.output.decode(errors="replace").replace("\0", "\ufffd")
        ending = f"stopped: {self.stopped}" if self.stopped else f"exit status {self.status}"
        return f"{text.rstrip()}\n[{ending}]".lstrip("\n") if self.failed else text


class Unavailable(Exception):
    """Commands cannot run here. The message names the cause, and `fix` says what an admin can do."""

    def __init__(self, cause: str, fix: str = "See docs/sandbox.md.") -> None:
        super().__init__(cause)
        self.fix = fix


class Sandbox(Protocol):
    async def check(self) -> None:
        """A quick self-test. Raises Unavailable."""

    async def run(self, command: str, folders: Folders, settings: SandboxSettings) -> Finished:
        """Run bash in the thread's workspace. No process outlives the call, even if it is cancelled or Hubbub dies."""

    async def keep(self) -> None:
        """Background work, if it has any. It closes when that is cancelled."""
        return

    async def close(self) -> None:
        return


class Pipe(NamedTuple):
    """The input of a program in a box, and all of its output, which ends with an empty read."""

    write: Callable[[bytes], Awaitable[object]]
    read: Callable[[], Awaitable[bytes]]


class Box(NamedTuple):
    """A container, pod or virtual machine."""

    start: Callable[[Sequence[str]], AbstractAsyncContextManager[Pipe]]  # a program in it
    mounted: bool = False  # it has the thread's own folders, and not a copy


class Provider(Protocol):
    """An engine, cluster or service that makes boxes. Each of their modules has one, as `Boxes`."""

    async def check(self) -> None:
        """Ask it something that costs nothing."""

    async def create(self, name: str, labels: Mapping[str, str], thread: Path, seconds: int) -> Box:
        """It ends by itself after that time, in case Hubbub never comes back."""

    async def remove(self, label: str, value: str) -> None:
        """Every box that has this label."""

    async def close(self) -> None: ...
