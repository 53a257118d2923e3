"""The default sandbox: Linux namespaces, set up by bubblewrap."""

import asyncio
import os
import shutil
from contextlib import ExitStack, suppress
from functools import cached_property
from pathlib import Path

import orjson

from agent.folders import MOUNT, Folders
from agent.sandbox import guest, mounts, process, skills
from agent.sandbox.contract import Finished, Sandbox, Unavailable
from agent.sandbox.settings import SandboxSettings

CHECK_SECONDS = 20
# No --new-session: the command has no terminal to begin with, and one signal to its group must reach all of it.
_ISOLATION = ("--unshare-all", "--unshare-user", "--disable-userns", "--cap-drop", "ALL", "--die-with-parent")
_IDENTITY = ("--uid", "1000", "--gid", "1000", "--hostname", "sandbox")
_ACCOUNTS = {"/etc/passwd": f"agent:x:1000:1000::{mounts.HOME}:/bin/bash\n", "/etc/group": "agent:x:1000:\n"}
# Root owns /dev/null and the like, and could change their modes without any capability. Writing to them still works.
_PROTECT_DEVICES = ("unshare", "-Urm", "sh", "-c", 'mount -no remount,bind,ro /dev && exec "$0" "$@"')
_INSTALL = "Install bubblewrap 0.8 or later, as in `apt install bubblewrap`, and restart Hubbub. It needs Linux."
_ALLOW = "bubblewrap must be 0.8 or later, and be allowed to make user namespaces: see docs/sandbox.md."


class Bubblewrap(Sandbox):
    def __init__(self, home: Path) -> None:
        self._home = home

    async def check(self) -> None:
        settings = SandboxSettings(timeout=CHECK_SECONDS)
        done = await self._start(["true"], await asyncio.to_thread(self._arguments, settings), settings)
        if done.status:
            cause = done.stopped or done.output.decode(errors="replace").strip()
            raise Unavailable(f"bubblewrap does not work here: {cause}", _ALLOW)

    async def run(self, command: str, folders: Folders, settings: SandboxSettings) -> Finished:
        def prepare() -> list[str]:
            process.make_folders(folders.root)
            files = [*mounts.thread(folders.root), *skills.arguments(folders.skills, self._home / "cache/skills")]
            return [*self._arguments(settings), *files, "--chdir", f"{MOUNT}/workspace"]

        # The kernel's limit is a backstop, set higher so that the watch is what stops a command and says why.
        shell = process.shell(command, settings, f"-u {2 * settings.processes}")
        return await self._start(shell, await asyncio.to_thread(prepare), settings)

    @cached_property
    def _system(self) -> list[str]:
        return mounts.system(self._home)

    def _arguments(self, settings: SandboxSettings) -> list[str]:
        if not (program := shutil.which("bwrap")):
            raise Unavailable("bubblewrap is not installed", _INSTALL)
        arguments = [*(_PROTECT_DEVICES if os.geteuid() == 0 else ()), program, *_ISOLATION, *_IDENTITY]
        arguments += ["--proc", "/proc", "--dev", "/dev"]
        for folder in ("/tmp", "/dev/shm"):
            arguments += ["--size", str(settings.memory_mb << 18), "--tmpfs", folder]  # a quarter of the memory each
        if settings.network:
            arguments.append("--share-net")
            for name in mounts.NETWORK_FILES:
                arguments += ["--ro-bind-try", f"/etc/{name}", f"/etc/{name}"]
        return arguments + self._system

    async def _start(self, command: list[str], arguments: list[str], settings: SandboxSettings) -> Finished:
        env = process.environment(mounts.HOME)
        env["PATH"] = f"{mounts.PYTHON_LINKS}:{env['PATH']}"
        with ExitStack() as stack:
            info, reported = process.pipe(stack)
            passed = [reported]
            for path, text in _ACCOUNTS.items():
                descriptor, writing = os.pipe()  # some builds of Python have no memfd_create
                passed.append(descriptor)
                stack.callback(os.close, descriptor)
                with os.fdopen(writing, "w") as pipe:
                    pipe.write(text)
                arguments += ["--file", str(descriptor), path]
            for folder in ("/proc", "/dev", "/"):
                arguments += ["--remount-ro", folder]
            arguments += ["--info-fd", str(reported), "--", *command]
            watch = _Watch(info, settings)
            return await process.supervise(
                arguments, env, Path("/"), self._home, settings, pass_fds=passed, excess=watch.excess
            )


class _Watch:
    """Adds up a sandbox's processes. The kernel's own limits are on each one's memory, and let root fork at will."""

    def __init__(self, info: int, settings: SandboxSettings) -> None:
        self._info, self._settings, self._report = info, settings, b""

    def excess(self) -> str:
        with suppress(OSError):
            self._report += os.read(self._info, 4096)
        try:
            proc = Path(f"/proc/{orjson.loads(self._report)['child-pid']}/root/proc")
            if proc.samefile("/proc"):
                return ""  # it is still being set up
            running = [path for path in proc.iterdir() if path.name.isdecimal()]
        except orjson.JSONDecodeError, OSError:  # not begun yet, or over
            return ""
        return guest.excess(running, self._settings.processes, self._settings.memory_mb)
