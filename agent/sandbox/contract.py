"""What `bash` needs from a place to run commands."""

from typing import NamedTuple, Protocol

from agent.folders import Folders
from agent.sandbox.settings import SandboxSettings


class Finished(NamedTuple):
    output: bytes  # standard output and error, as they were written
    status: int
    stopped: str = ""  # the limit that ended it, as in "it ran for more than 300 s"


class Unavailable(Exception):
    """Commands cannot run here. The message names the cause, and `fix` says what an admin can do."""

    def __init__(self, cause: str, fix: str) -> None:
        super().__init__(cause)
        self.fix = fix


class Sandbox(Protocol):
    isolated: bool  # if not, every command needs approval

    async def check(self) -> None:
        """A quick self-test. Raises Unavailable."""

    async def run(self, command: str, folders: Folders, settings: SandboxSettings) -> Finished:
        """Run bash in the thread's workspace. No process outlives the call, even if it is cancelled or Hubbub dies."""
