"""Offers `bash` wherever the chosen sandbox passes its self-test."""

import asyncio
import sys
import time
from collections.abc import Iterable
from pathlib import Path

import aiohttp
import structlog

from agent.folders import TIDYING, Folders
from agent.sandbox.bubblewrap import Bubblewrap
from agent.sandbox.contract import Finished, Sandbox, Unavailable
from agent.sandbox.host import Host
from agent.sandbox.settings import SandboxSettings
from agent.settings import Sections
from agent.tools.base import Arguments, Context, Result, ToolError, tool
from agent.toolset import Diagnosis, Offer, Resources, Scope, Toolset
from agent.transcript import UNTRUSTED
from skills.allowed import is_within

log = structlog.get_logger()
MAX_COMMAND_BYTES = 120_000  # Linux takes no argument over 128 KB
QUOTA_WATCH_SECONDS = 0.1
_POOLED = ("docker", "kubernetes", "e2b")
_NO_MNT = "bash has no /mnt: there, use ../uploads, ../outputs and $SKILLS/<name>."


async def _choose(settings: SandboxSettings, home: Path, *, reach: bool = False) -> tuple[str, Sandbox]:
    """The first kind that passes its self-test. A provider that is named may be down now and up for the next call."""
    automatic = ["bubblewrap", "docker", *(["sandbox-exec"] if sys.platform == "darwin" else [])]
    failures = []
    for kind in automatic if settings.kind == "auto" else [settings.kind]:
        sandbox = _make(kind, settings, home)
        try:
            if reach or settings.kind not in _POOLED:
                await sandbox.check()
        except (Unavailable, OSError) as error:
            failures.append(error if isinstance(error, Unavailable) else Unavailable(str(error)))
            await sandbox.close()
        else:
            return kind, sandbox
    raise Unavailable("; ".join(map(str, failures)), " Or: ".join(dict.fromkeys(each.fix for each in failures)))


def _make(kind: str, settings: SandboxSettings, home: Path) -> Sandbox:
    if kind in _POOLED:
        from agent.sandbox.pool import Pool

        return Pool(kind, home, settings)
    if kind == "sandbox-exec":
        from agent.sandbox.seatbelt import Seatbelt

        return Seatbelt(home)
    return Host() if kind == "host" else Bubblewrap(home)


class Shell(Toolset):
    def __init__(self, resources: Resources) -> None:
        super().__init__(resources)
        self._offers: dict[SandboxSettings, asyncio.Task[Offer]] = {}
        self._chosen: asyncio.Queue[Sandbox] = asyncio.Queue()

    async def run(self) -> None:
        self._tested(self.resources.settings().sandbox)
        try:
            async with asyncio.TaskGroup() as keepers:
                while True:  # each edit of the settings brings another, while a turn may still use the last
                    keepers.create_task((await self._chosen.get()).keep())
        finally:
            for test in self._offers.values():
                test.cancel()
            await asyncio.wait(self._offers.values())

    async def offer(self, scope: Scope) -> Offer:
        # A turn that overtakes the self-test waits for it, so that it has the same tools as the next.
        return await asyncio.shield(self._tested(scope.settings.sandbox))

    def _tested(self, settings: SandboxSettings) -> asyncio.Task[Offer]:
        if settings not in self._offers:
            self._offers[settings] = asyncio.create_task(self._test(settings))
        return self._offers[settings]

    async def _test(self, settings: SandboxSettings) -> Offer:
        if settings.kind == "none":
            return Offer()
        try:
            kind, sandbox = await _choose(settings, self.resources.home)
        except Unavailable as error:
            log.warning("there is no sandbox, so bash is off; run `hubbub doctor`", reason=str(error))
            return Offer()
        self._chosen.put_nowait(sandbox)
        return _offer(kind, sandbox, settings)

    @classmethod
    async def diagnose(cls, home: Path, settings: Sections, http: aiohttp.ClientSession) -> Iterable[Diagnosis]:
        chosen = settings.sandbox
        if chosen.kind == "none":
            return [Diagnosis(True, "bash is off, because sandbox.kind is none")]
        try:
            kind, sandbox = await _choose(chosen, home, reach=True)
        except Unavailable as error:
            if chosen.kind in _POOLED:
                return [Diagnosis(False, f"commands cannot run: {error}", error.fix)]
            # Hubbub works without it, so this is advice and not a failure.
            return [Diagnosis(True, f"bash is off: {error}", error.fix)]
        await sandbox.close()
        if kind == "host":
            fix = "An approved command can read all of Hubbub's files. Prefer `sandbox.kind: auto`."
            return [Diagnosis(True, "commands run on this machine without a sandbox, each after approval", fix)]
        return [Diagnosis(True, f"commands run in {kind}, {'with' if chosen.network else 'without'} network")]


async def _run_within_quota(sandbox: Sandbox, command: str, folders: Folders, settings: SandboxSettings) -> Finished:
    if is_within(TIDYING, command):
        return await sandbox.run(command, folders, settings)
    running, pause = asyncio.create_task(sandbox.run(command, folders, settings)), QUOTA_WATCH_SECONDS
    try:
        while not (await asyncio.wait([running], timeout=pause))[0]:
            began = time.monotonic()
            if await asyncio.to_thread(folders.is_full) and not running.done():
                return Finished(b"", 1, "the thread's files passed their quota")
            pause = max(QUOTA_WATCH_SECONDS, 3 * (time.monotonic() - began))  # many files take long to add up
        return running.result()
    finally:
        running.cancel()
        await asyncio.gather(running, return_exceptions=True)


def _offer(kind: str, sandbox: Sandbox, settings: SandboxSettings) -> Offer:
    slots = asyncio.Semaphore(settings.max_commands)

    def needs_approval(context: Context, arguments: Arguments) -> bool:
        # With a network, a page that the agent has read could have it send files away.
        steered = any(source != "bash" for source in context.scope.marks(UNTRUSTED))
        return kind == "host" or (settings.network and steered)

    @tool(read_only=False, guard=needs_approval)
    async def bash(context: Context, command: str) -> Result:
        """Run a command in a fresh shell in the workspace; python is there. Only files last between calls."""
        if "\0" in command or len(command.encode()) > MAX_COMMAND_BYTES:
            raise ToolError(f"A command may have at most {MAX_COMMAND_BYTES:,} bytes, and no NUL. Use write_file")
        try:
            async with slots:
                done = await _run_within_quota(sandbox, command, context.folders, settings)
        except Unavailable as error:
            raise ToolError(str(error)) from None
        return Result(done.text, failed=done.failed, untrusted=settings.network)

    if kind == "host":
        return Offer([bash], f"{_NO_MNT} Each command needs approval.")
    rules = f"In bash, uploads are read-only and there is {'a' if settings.network else 'no'} network."
    return Offer([bash], f"{_NO_MNT} {rules}" if kind == "sandbox-exec" else rules)
