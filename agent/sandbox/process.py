"""Runs one command on this machine as a process group, within its limits."""

import asyncio
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

from agent.folders import AREAS
from agent.sandbox.contract import Finished
from agent.sandbox.guest import WATCH_SECONDS, disk_low
from agent.sandbox.settings import SandboxSettings

SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"
_CHUNK = 1 << 16
# Standard input is a pipe that only Hubbub holds, so it ends when Hubbub does.
_LIFELINE = "exec 3<&0 </dev/null; ({ read -u 3; kill -9 0; } &>/dev/null &); exec 3<&-"


def shell(command: str, settings: SandboxSettings, *more_limits: str) -> list[str]:
    limits = ["-c 0", f"-f {settings.file_mb << 10}", f"-d {settings.memory_mb << 10}", *more_limits]
    # One fails only if the limit that Hubbub itself has is lower already.
    setup = "".join(f"ulimit {limit} 2>/dev/null; " for limit in limits)
    return ["bash", "--norc", "-c", f'{setup}{_LIFELINE}; exec nice bash -c -- "$0" bash', command]


def environment(home: str) -> dict[str, str]:
    """All that a command gets: nothing comes from Hubbub's own."""
    return {
        "PATH": f"{Path(sys.executable).parent}:{SYSTEM_PATH}",
        "HOME": home,
        "LANG": "C.UTF-8",
        "MPLBACKEND": "Agg",
        "OMP_NUM_THREADS": "2",  # NumPy would start a thread, with its buffers, for every core
        "PYTHONUNBUFFERED": "1",  # what a script printed before it was stopped is not lost
    }


def make_folders(root: Path) -> None:
    """Blocks. The home folder keeps caches, such as matplotlib's list of fonts, from one command to the next."""
    root.mkdir(0o700, parents=True, exist_ok=True)
    for name in (*AREAS, "home"):
        (root / name).mkdir(exist_ok=True)
        (root / name).chmod(0o700)  # an earlier command may have locked itself out


def pipe(stack: ExitStack) -> tuple[int, int]:
    """The end to read, which never blocks, and the end to write."""
    ends = os.pipe()
    for end in ends:
        stack.callback(os.close, end)
    os.set_blocking(ends[0], False)
    return ends


async def supervise(
    arguments: Sequence[str],
    env: Mapping[str, str],
    cwd: Path,
    files: Path,
    settings: SandboxSettings,
    *,
    pass_fds: Sequence[int] = (),
    excess: Callable[[], str] | None = None,
) -> Finished:
    """`files` is on the disk that it writes to. `excess`, called in a thread, names any limit that it has passed."""
    loop = asyncio.get_running_loop()
    output, most = bytearray(), settings.output_mb << 20
    too_long = f"it printed more than {settings.output_mb} MB"
    ended: asyncio.Future[str] = loop.create_future()

    def end(reason: str) -> None:
        if not ended.done():
            ended.set_result(reason)

    def read() -> None:
        with suppress(BlockingIOError):
            while len(output) <= most:
                output.extend(os.read(reading, _CHUNK))
            loop.remove_reader(reading)
            end(too_long)

    if reason := disk_low(files, settings.keep_free_mb):
        return Finished(b"", 1, reason)
    with ExitStack() as stack:
        reading, writing = pipe(stack)
        lifeline, _ = pipe(stack)
        os.set_blocking(lifeline, True)
        # Not through the loop: uvloop would hand the command every inheritable descriptor that Hubbub has.
        process = subprocess.Popen(
            arguments,
            stdin=lifeline,
            stdout=writing,
            stderr=writing,
            env=env,
            cwd=cwd,
            pass_fds=pass_fds,
            start_new_session=True,
        )
        waiter = ThreadPoolExecutor(1)  # its own, so that long commands cannot use up the loop's threads
        exited = loop.run_in_executor(waiter, process.wait)
        waiter.shutdown(wait=False)
        exited.add_done_callback(lambda _: end(""))
        loop.add_reader(reading, read)
        stack.callback(loop.remove_reader, reading)
        stack.callback(loop.call_later(settings.timeout, end, f"it ran for more than {settings.timeout:g} s").cancel)
        try:
            while not (await asyncio.wait([ended], timeout=WATCH_SECONDS))[0]:
                if reason := await asyncio.to_thread(
                    lambda: disk_low(files, settings.keep_free_mb) or (excess() if excess else "")
                ):
                    end(reason)
        finally:
            with suppress(ProcessLookupError, PermissionError):  # macOS says the latter of a group that has exited
                os.killpg(process.pid, signal.SIGKILL)
            status = await asyncio.shield(exited)
        read()
    return Finished(bytes(output[:most]), status, too_long if len(output) > most else ended.result())
