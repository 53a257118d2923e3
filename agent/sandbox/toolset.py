"""Offers `bash` wherever the chosen sandbox passes its self-test."""

import asyncio
from collections.abc import Iterable
from pathlib import Path

import aiohttp
import structlog

from agent.sandbox.bubblewrap import Bubblewrap
from agent.sandbox.contract import Sandbox, Unavailable
from agent.sandbox.host import Host
from agent.sandbox.settings import SandboxSettings
from agent.settings import Sections
from agent.tools.base import Arguments, Context, Result, ToolError, tool
from agent.toolset import Diagnosis, Offer, Resources, Scope, Toolset
from agent.transcript import UNTRUSTED

log = structlog.get_logger()
MAX_COMMAND_BYTES = 120_000  # Linux takes no argument over 128 KB
_ON_HOST = "bash has no /mnt: there, use ../uploads, ../outputs and $SKILLS/<name>. Each command needs approval."


def _sandbox(settings: SandboxSettings, home: Path) -> Sandbox:
    return Host() if settings.kind == "host" else Bubblewrap(home)


class Shell(Toolset):
    def __init__(self, resources: Resources) -> None:
        super().__init__(resources)
        self._offers: dict[SandboxSettings, asyncio.Task[Offer]] = {}

    async def run(self) -> None:
        await self._tested(self.resources.settings().sandbox)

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
        sandbox = _sandbox(settings, self.resources.home)
        try:
            await sandbox.check()
        except (Unavailable, OSError) as error:
            log.warning("there is no sandbox, so bash is off; run `hubbub doctor`", reason=str(error))
            return Offer()
        return _offer(sandbox, settings)

    @classmethod
    async def diagnose(cls, home: Path, settings: Sections, http: aiohttp.ClientSession) -> Iterable[Diagnosis]:
        chosen = settings.sandbox
        if chosen.kind == "none":
            return [Diagnosis(True, "bash is off, because sandbox.kind is none")]
        sandbox = _sandbox(chosen, home)
        try:
            await sandbox.check()
        except (Unavailable, OSError) as error:
            # Hubbub works without it, so this is advice and not a failure.
            return [Diagnosis(True, f"bash is off: {error}", getattr(error, "fix", "See docs/sandbox.md."))]
        if not sandbox.isolated:
            fix = "An approved command can read all of Hubbub's files. Prefer `sandbox.kind: bubblewrap`."
            return [Diagnosis(True, "commands run on this machine without a sandbox, each after approval", fix)]
        return [Diagnosis(True, f"commands run in {chosen.kind}, {'with' if chosen.network else 'without'} network")]


def _offer(sandbox: Sandbox, settings: SandboxSettings) -> Offer:
    slots = asyncio.Semaphore(settings.max_commands)

    def needs_approval(context: Context, arguments: Arguments) -> bool:
        # With a network, a page that the agent has read could have it send files away.
        steered = any(source != "bash" for source in context.scope.marks(UNTRUSTED))
        return not sandbox.isolated or (settings.network and steered)

    @tool(read_only=False, guard=needs_approval)
    async def bash(context: Context, command: str) -> Result:
        """Run a command in a fresh shell in the workspace; python is there. Only files last between calls."""
        if "\0" in command or len(command.encode()) > MAX_COMMAND_BYTES:
            raise ToolError(f"A command may have at most {MAX_COMMAND_BYTES:,} bytes, and no NUL. Use write_file")
        try:
            async with slots:
                done = await sandbox.run(command, context.folders, settings)
        except Unavailable as error:
            raise ToolError(str(error)) from None
        text = done.output.decode(errors="replace").replace("\0", "\ufffd")
        ending = f"stopped: {done.stopped}" if done.stopped else done.status and f"exit status {done.status}"
        if ending:
            text = f"{text.rstrip()}\n[{ending}]".lstrip("\n")
        return Result(text, failed=bool(ending), untrusted=settings.network)

    if not sandbox.isolated:
        return Offer([bash], _ON_HOST)
    return Offer([bash], f"In bash, uploads are read-only and there is {'a' if settings.network else 'no'} network.")
