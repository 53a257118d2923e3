"""Keeps a container, pod or virtual machine for each thread at work, whoever provides them."""

import asyncio
import os
import re
import secrets
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path

import structlog

from agent.extras import imported
from agent.folders import Folders
from agent.kept import Kept, Key
from agent.sandbox import exchange, guest, leases, process
from agent.sandbox.contract import BOX, OWNER, Box, Finished, Provider, Unavailable
from agent.sandbox.mirror import Mirror
from agent.sandbox.settings import SandboxSettings

log = structlog.get_logger()
ANSWER_SECONDS = 20
START_SECONDS = 300  # an image may have to be pulled
LIFE_SECONDS = 3600  # the longest that E2B's smallest plan allows
_SECRETS = re.compile(r"(?<=header value).*|(?<=//)[^/@\s]+@", re.DOTALL)  # a mistyped key, or a password in an address


def engine_address(settings: SandboxSettings) -> str:
    """A named engine is the only one that is tried."""
    if not (named := settings.docker.host or os.environ.get("DOCKER_HOST")):
        runtime = os.environ.get("XDG_RUNTIME_DIR", f"/run/user/{os.getuid()}")
        usual = (f"{runtime}/docker.sock", f"{runtime}/podman/podman.sock", "~/.docker/run/docker.sock")
        for path in map(os.path.expanduser, (*usual, "/var/run/docker.sock", "/run/podman/podman.sock")):
            if os.access(path, os.W_OK):
                return f"unix://{path}"
        raise Unavailable("no container engine is running", "Start Docker or Podman's service, or set DOCKER_HOST.")
    if named.startswith("unix://") and not os.access(named.removeprefix("unix://"), os.W_OK):
        raise Unavailable(f"no container engine can be reached at {named}", "Start it, and let Hubbub's user use it.")
    return named


@dataclass
class _Held:
    box: Box
    takes_commands_until: float  # zero from the start of a command until its clean end
    used: bool = False


class Pool:
    def __init__(self, kind: str, home: Path, settings: SandboxSettings) -> None:
        self._kind, self._settings = kind, settings
        self._leases = leases.Leases(home / "cache/sandboxes" / kind)
        self._provider: Provider | None = None
        self._loading = asyncio.Lock()
        self._kept = Kept[_Held](lambda held: time.monotonic() < held.takes_commands_until)
        self._busy: set[Key] = set()
        self._left: set[str] = set()  # boxes that are not known to be gone

    async def check(self) -> None:
        async with self._reach(ANSWER_SECONDS) as provider:
            await provider.check()

    async def run(self, command: str, folders: Folders, settings: SandboxSettings) -> Finished:
        await asyncio.to_thread(process.make_folders, folders.root)
        if reason := await asyncio.to_thread(guest.disk_low, folders.root, settings.keep_free_mb):
            return Finished(b"", 1, reason)
        while True:
            async with self._borrow(folders.root) as held:
                mirror = await asyncio.to_thread(Mirror, folders, settings, held.box.mounted)
                talk = exchange.Exchange(command, mirror, settings)
                until, held.takes_commands_until = held.takes_commands_until, 0
                try:
                    async with (
                        self._reach(None),
                        asyncio.timeout(ANSWER_SECONDS) as connecting,
                        held.box.start(exchange.GUEST) as pipe,
                    ):
                        connecting.reschedule(None)
                        await talk.run(pipe)
                except Unavailable as error:
                    if not talk.begun and held.used:
                        continue  # the box went away while it was idle
                    if not talk.begun:
                        raise
                    if not talk.done:
                        raise Unavailable(f"{error}. The command may have run, in whole or in part") from None
                if talk.clean:
                    held.takes_commands_until, held.used = until, True
                assert talk.done
                return talk.done

    async def keep(self) -> None:
        """Remove the boxes of dead processes, and all of this pool's once cancelled."""
        renewing = asyncio.create_task(self._renew())  # apart, so that a slow provider cannot make it look dead
        try:
            while True:
                try:
                    await self._tidy()
                except (Unavailable, OSError) as error:
                    log.warning("old sandboxes could not be removed", reason=str(error))
                await asyncio.sleep(leases.RENEW_SECONDS)
        finally:
            renewing.cancel()
            await asyncio.create_task(self.close())  # in a task that is not cancelled

    async def close(self) -> None:
        await self._kept.close()
        if self._leases.mine:
            with suppress(Unavailable):  # then the lease stays, and goes stale
                await self._end_lease(self._leases.mine, ANSWER_SECONDS)
        if self._provider:
            await self._provider.close()

    @asynccontextmanager
    async def _borrow(self, thread: Path) -> AsyncIterator[_Held]:
        """A box takes one command at a time, so a thread whose sub-agents are at work may have several."""
        self._busy.add(key := next((thread, number) for number in count() if (thread, number) not in self._busy))
        limits = self._settings.max_sandboxes, self._settings.idle_seconds
        try:
            async with self._kept.use(key, partial(self._opened, thread), *limits) as held:
                yield held
        finally:
            self._busy.remove(key)

    @asynccontextmanager
    async def _opened(self, thread: Path) -> AsyncIterator[_Held]:
        await self.check()  # so that a silent provider does not get all the time that a start may take
        name, needed = f"hubbub-{secrets.token_hex(8)}", int(self._settings.timeout) + 2 * exchange.COPY_SECONDS
        life, box = max(LIFE_SECONDS, needed + START_SECONDS), None
        until = time.monotonic() + life - needed
        try:
            async with self._reach(START_SECONDS) as provider:
                labels = {OWNER: await asyncio.to_thread(self._leases.renew), BOX: name}
                box = await provider.create(name, labels, thread, life)
            yield _Held(box, until)
        finally:
            await asyncio.create_task(self._remove(name))  # in a task that is not cancelled
            if not box:
                self._left.add(name)  # the provider may still be making it

    async def _remove(self, name: str) -> None:
        self._left.add(name)
        with suppress(Unavailable):
            async with self._reach(ANSWER_SECONDS) as provider:
                await provider.remove(BOX, name)
            self._left.discard(name)

    async def _renew(self) -> None:
        while True:
            await asyncio.sleep(leases.RENEW_SECONDS)
            if self._leases.mine:
                with suppress(OSError):
                    await asyncio.to_thread(self._leases.renew)

    async def _tidy(self) -> None:
        for name in list(self._left):
            await self._remove(name)
        for owner in await asyncio.to_thread(self._leases.stale):
            await self._end_lease(owner, START_SECONDS)

    async def _end_lease(self, owner: str, seconds: float) -> None:
        async with self._reach(seconds) as provider:
            await provider.remove(OWNER, owner)
        await asyncio.to_thread(self._leases.end, owner)

    @asynccontextmanager
    async def _reach(self, seconds: float | None) -> AsyncIterator[Provider]:
        """The provider, with whatever goes wrong there turned into Unavailable."""
        try:
            async with self._loading:
                provider = self._provider = self._provider or await self._load()
            async with asyncio.timeout(seconds):
                yield provider
                exchange.heed_cancellation()
        except Exception as error:  # noqa: BLE001  these clients meet an odd answer with any kind of exception
            exchange.heed_cancellation()
            cause: Exception = error
            while isinstance(cause, ExceptionGroup):  # a websocket's tasks wrap whatever is raised among them
                cause = cause.exceptions[0]
            if isinstance(cause, Unavailable):
                raise cause from None
            reason = "it did not answer in time" if isinstance(cause, TimeoutError) else str(cause) or repr(cause)
            raise Unavailable(f"the {self._kind} sandbox failed: {_SECRETS.sub('', reason).strip()}") from None

    async def _load(self) -> Provider:
        address = [engine_address(self._settings)] if self._kind == "docker" else []  # no engine, no import
        module = await imported(f"agent.sandbox.{self._kind}", f"the {self._kind} sandbox", self._kind, Unavailable)
        provider: Provider = module.Boxes(self._settings, *address)
        return provider
