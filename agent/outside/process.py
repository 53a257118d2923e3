"""An outside agent's process, which ends with its children when Hubbub does, however that is."""

import asyncio
import os
import signal
import subprocess
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path

import structlog

from agent.outside.notices import Trouble, later
from agent.outside.settings import OutsideAgent

log = structlog.get_logger()
GRACE_SECONDS = 2
_INHERITED = ("HOME", "LANG", "LOGNAME", "PATH", "SHELL", "TMPDIR", "USER")
# It leads the process group, and reads a pipe that only Hubbub holds.
_WATCHMAN = f"trap '' TERM HUP; read _; kill 0; sleep {GRACE_SECONDS}; kill -9 0"


class _LastWords(asyncio.Protocol):
    data = b""

    def data_received(self, data: bytes) -> None:
        self.data = (self.data + data)[-2000:]


@asynccontextmanager
async def running(agent: OutsideAgent, cwd: Path) -> AsyncIterator[tuple[asyncio.StreamWriter, asyncio.StreamReader]]:
    env = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    env |= {name: value.get_secret_value() for name, value in agent.env.items()}
    loop, pipe, nothing = asyncio.get_running_loop(), subprocess.PIPE, subprocess.DEVNULL
    with ExitStack() as stack:
        # Not through the loop: uvloop would hand them every inheritable descriptor that Hubbub has.
        watchman = stack.enter_context(
            subprocess.Popen(
                ["/bin/sh", "-c", _WATCHMAN], stdin=pipe, stdout=nothing, stderr=nothing, env=env, process_group=0
            )
        )
        stack.callback(_signal, watchman.pid, signal.SIGKILL)
        try:
            line = [agent.command, *agent.args]
            process = subprocess.Popen(
                line, stdin=pipe, stdout=pipe, stderr=pipe, env=env, cwd=cwd, process_group=watchman.pid
            )
        except OSError as error:
            what = "cwd" if error.filename == cwd else "command"
            message = later("The outside agent's {setting} cannot be used: {reason}")
            raise Trouble(message, setting=what, reason=error.strerror) from None
        reader, complaints = asyncio.StreamReader(), _LastWords()
        try:
            output, _ = await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), process.stdout)
            stack.callback(output.close)
            errors, _ = await loop.connect_read_pipe(lambda: complaints, process.stderr)
            stack.callback(errors.close)
            writing, flow = await loop.connect_write_pipe(asyncio.streams.FlowControlMixin, process.stdin)
            stack.callback(writing.close)
            yield asyncio.StreamWriter(writing, flow, None, loop), reader
        finally:
            by_itself = reader.at_eof()
            _signal(watchman.pid, signal.SIGTERM)
            with suppress(subprocess.TimeoutExpired):
                await asyncio.to_thread(process.wait, GRACE_SECONDS)
            process.kill()
            status = await asyncio.to_thread(process.wait)
            if by_itself:
                log.warning("an outside agent ended", status=status, output=complaints.data.decode(errors="replace"))


def _signal(group: int, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):  # macOS says the latter of a group that has exited
        os.killpg(group, number)
