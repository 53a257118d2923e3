"""Virtual machines at E2B."""

import asyncio
import shlex
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from e2b import ApiParams, AsyncSandbox, SandboxQuery

from agent.sandbox.contract import Box, Pipe
from agent.sandbox.mounts import HOME
from agent.sandbox.settings import SandboxSettings

_USER = "user"  # every template has it
_PIECE = 1 << 20


class Boxes:
    def __init__(self, settings: SandboxSettings) -> None:
        self._settings, key = settings, settings.e2b.api_key
        self._account = ApiParams(api_key=key.get_secret_value() if key else None, domain=settings.e2b.domain)

    async def check(self) -> None:
        await AsyncSandbox.list(limit=1, **self._account).next_items()

    async def create(self, name: str, labels: Mapping[str, str], thread: Path, seconds: int) -> Box:
        machine = await AsyncSandbox.create(
            self._settings.e2b.template,
            timeout=seconds,
            metadata=dict(labels),
            allow_internet_access=self._settings.network,
            network={"allow_public_traffic": False},
            **self._account,
        )
        await machine.commands.run(f"mkdir -p /mnt {HOME} && chown {_USER} /mnt {HOME}", user="root")

        @asynccontextmanager
        async def start(program: Sequence[str]) -> AsyncIterator[Pipe]:
            heard: asyncio.Queue[str] = asyncio.Queue(16)
            running = await machine.commands.run(
                f"exec {shlex.join(program)} 2>&1",
                background=True,
                user=_USER,
                stdin=True,
                timeout=0,
                on_stdout=heard.put,
                retain_output=False,
            )

            async def finish() -> None:
                with suppress(Exception):  # a stream that just stops raises a bare one
                    await running.wait()
                await heard.put("")

            async def read() -> bytes:
                return (await heard.get()).encode()

            async def write(data: bytes) -> None:
                for offset in range(0, len(data), _PIECE):
                    await running.send_stdin(data[offset : offset + _PIECE])

            finishing = asyncio.create_task(finish())
            try:
                yield Pipe(write, read)
            finally:
                finishing.cancel()
                await running.disconnect()
            with suppress(Exception):  # the guest ends by itself before long
                await running.close_stdin()

        return Box(start)

    async def remove(self, label: str, value: str) -> None:
        pages = AsyncSandbox.list(SandboxQuery(metadata={label: value}), **self._account)
        while pages.has_next:
            for machine in await pages.next_items():
                if machine.metadata.get(label) == value:  # the account may hold much else
                    await AsyncSandbox.kill(machine.sandbox_id, **self._account)

    async def close(self) -> None:
        """The client's connections belong to the event loop."""
