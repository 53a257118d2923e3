"""Runs a module of Hubbub's in its own process, for work that can hang, crash or keep much memory."""

import asyncio
import sys
from collections.abc import Callable
from contextlib import suppress

_REFUSED = 3


class Refused(ValueError):
    """The work cannot be done. The message names the cause."""


async def ask(module: str, data: bytes, seconds: float, *arguments: str) -> str:
    """What the module gives to `answer`. Raises Refused, TimeoutError, or ChildProcessError if it crashed."""
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", module, *arguments),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.DEVNULL,
    )
    try:
        async with asyncio.timeout(seconds):
            output, _ = await process.communicate(data)
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()
    if process.returncode == _REFUSED:
        raise Refused(output.decode())
    if process.returncode:
        raise ChildProcessError(f"{module} ended with status {process.returncode}")
    return output.decode()


def answer(work: Callable[..., str]) -> None:
    """The other end: calls `work` with the data and the arguments, and exits."""
    try:
        text, status = work(sys.stdin.buffer.read(), *sys.argv[1:]), 0
    except Refused as error:
        text, status = str(error), _REFUSED
    sys.stdout.buffer.write(text.encode(errors="replace"))
    sys.exit(status)
