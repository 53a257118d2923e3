"""Runs one command by talking to `guest`, in lines of JSON. The command may have taken that end over."""

import asyncio
import base64
import json
from contextlib import suppress
from functools import cache
from pathlib import Path

from agent.folders import MOUNT, SKILL_CATEGORIES, SKILLS
from agent.sandbox import guest, mounts, process
from agent.sandbox.contract import Finished, Pipe
from agent.sandbox.mirror import Mirror, NotKept
from agent.sandbox.settings import SandboxSettings

COPY_SECONDS = 300  # each way
GRACE_SECONDS = 15  # past a command's time, for the guest to say that it has stopped it
SILENCE_SECONDS = 30.0  # after which the guest takes Hubbub for dead, where no closed connection has told it
GUEST = ("python3", "-ISc", "import json, sys; exec(json.loads(sys.stdin.buffer.readline())[0]); main()")
_LIMITS = {"timeout", "memory_mb", "processes", "output_mb", "keep_free_mb"}


class Broken(Exception):
    """The guest ended, or said something that it never would."""


def heed_cancellation() -> None:
    """The providers' clients can turn one into an error."""
    if (task := asyncio.current_task()) and task.cancelling():
        raise asyncio.CancelledError


@cache
def _source() -> bytes:
    return guest.line(Path(guest.__file__).read_text())


class Exchange:
    def __init__(self, command: str, mirror: Mirror, settings: SandboxSettings) -> None:
        self._command, self._mirror, self._settings = command, mirror, settings
        self._heard = bytearray()
        self.begun = False  # from then on the command may have run, and must not be tried again
        self.done: Finished | None = None
        self.clean = False  # the sandbox can take another command

    async def run(self, pipe: Pipe) -> None:
        async with asyncio.timeout(COPY_SECONDS):
            await pipe.write(await asyncio.to_thread(self._opening))
            match await self._hear(pipe):
                case ["want", list(paths)]:
                    batches = self._mirror.outgoing([str(path) for path in paths])
                case _:
                    raise Broken("it did not ask for the files")
            self.begun = True
            while batch := await asyncio.to_thread(next, batches, b""):
                heed_cancellation()
                await pipe.write(batch)
            await self._hear(pipe)
        beating = asyncio.create_task(_beat(pipe))
        try:
            async with asyncio.timeout(self._settings.timeout + GRACE_SECONDS):
                done = await self._result(pipe)
            async with asyncio.timeout(COPY_SECONDS):
                while (message := await self._hear(pipe)) != ["done"]:
                    await asyncio.to_thread(self._mirror.apply, message)
            await asyncio.to_thread(self._mirror.apply, message)
            self.done, self.clean = done, True
        except NotKept as error:
            self.done = done._replace(stopped=f"not all of its files were kept: {error}")
        finally:
            beating.cancel()
            await asyncio.gather(beating, asyncio.to_thread(self._mirror.close), return_exceptions=True)

    def _opening(self) -> bytes:
        mirror, limits = self._mirror, self._settings.model_dump(include=_LIMITS)
        job = {
            "shell": process.shell(self._command, self._settings),
            "env": process.environment(mounts.HOME),
            "cwd": f"{MOUNT}/workspace",
            "limits": limits | ({"keep_free_mb": 0} if mirror.writable else {}),  # a copy is not on Hubbub's disk
            "silence": SILENCE_SECONDS,
            "files": mirror.files,
            "fixed": mirror.fixed,
            "writable": mirror.writable,
            "aliases": [f"{SKILLS}/{category}" for category in SKILL_CATEGORIES],
        }
        return _source() + guest.line(job)

    async def _result(self, pipe: Pipe) -> Finished:
        match await self._hear(pipe):
            case ["ended", int(status), str(stopped), str(output)]:
                with suppress(ValueError):
                    return Finished(base64.b64decode(output)[: self._settings.output_mb << 20], status, stopped[:200])
        raise Broken("it did not say how the command ended")

    async def _hear(self, pipe: Pipe) -> object:
        heed_cancellation()
        searched = 0
        while (end := self._heard.find(b"\n", searched)) < 0:
            if (searched := len(self._heard)) > 2 * max(self._settings.output_mb, 8) << 20:
                raise Broken("it sent too much")
            if not (more := await pipe.read()):
                raise Broken(self._heard[-300:].decode(errors="replace") or "it hung up")
            self._heard += more
        text = self._heard[:end]
        del self._heard[: end + 1]
        try:
            return json.loads(text)
        except ValueError, RecursionError:
            raise Broken(text[:300].decode(errors="replace")) from None


async def _beat(pipe: Pipe) -> None:
    while True:
        await asyncio.sleep(SILENCE_SECONDS / 6)
        await pipe.write(b"\n")
        heed_cancellation()
