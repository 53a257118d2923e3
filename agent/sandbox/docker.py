"""Containers on a Docker or Podman engine."""

import asyncio
import json
import os
import tempfile
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import aiodocker

from agent.folders import AREAS, MOUNT
from agent.sandbox.contract import BOX, Box, Pipe
from agent.sandbox.mounts import HOME
from agent.sandbox.settings import SandboxSettings

# Podman would hand on its own, which may hold a password.
_PROXIES = [case(f"{name}_proxy=") for name in ("http", "https", "ftp") for case in (str.lower, str.upper)]


class Boxes:
    def __init__(self, settings: SandboxSettings, address: str) -> None:
        self._settings = settings
        self._engine = aiodocker.Docker(address)
        # Who Hubbub's user is in a container that has its folders: "" if none can have them, None until that is tried.
        self._owner = None if settings.docker.mount and address.startswith("unix://") else ""

    async def check(self) -> None:
        await self._engine.version()

    async def create(self, name: str, labels: Mapping[str, str], thread: Path, seconds: int) -> Box:
        owner = await self._try_mounting(labels, thread) if self._owner is None else self._owner
        folders = {f"{MOUNT}/{area}": thread / area for area in AREAS} | {HOME: thread / "home"}
        config = self._config(["sleep", str(seconds)], labels, owner, folders if owner else {})
        config["HostConfig"]["AutoRemove"] = True
        container = await self._engine.containers.run(config, name=name)
        self._owner = owner  # only now, since a trial also fails if the engine does

        @asynccontextmanager
        async def start(program: Sequence[str]) -> AsyncIterator[Pipe]:
            async with (await container.exec(program, stdin=True)).start() as stream:

                async def read() -> bytes:
                    return message.data if (message := await stream.read_out()) else b""

                async def write(data: bytes) -> None:
                    try:
                        await stream.write_in(data)
                    except AssertionError:  # how the client says so
                        raise ConnectionError("the engine hung up") from None

                yield Pipe(write, read)

        return Box(start, mounted=bool(owner))

    async def remove(self, label: str, value: str) -> None:
        filters = json.dumps({"label": [f"{label}={value}"]})
        for container in await self._engine.containers.list(all=True, filters=filters):
            with suppress(aiodocker.DockerError):  # Podman would first wait 10 s for it to stop
                await container.kill()
            try:
                await container.delete(force=True, v=True)
            except aiodocker.DockerError as error:
                if error.status not in (404, 409):  # it has removed itself, or is doing so
                    raise

    async def close(self) -> None:
        await self._engine.close()

    async def _try_mounting(self, labels: Mapping[str, str], thread: Path) -> str:
        """An engine does not see Hubbub's files if either of them runs in a container or virtual machine of its own."""
        rootless = "name=rootless" in ((await self._engine.system.info()).get("SecurityOptions") or ())
        user = "0:0" if rootless else f"{os.getuid()}:{os.getgid()}"
        with await asyncio.to_thread(tempfile.TemporaryDirectory, dir=thread) as scratch:
            config = self._config(["touch", f"{HOME}/seen"], labels, user, {HOME: Path(scratch)})
            with suppress(aiodocker.DockerError):  # any other cause will come up again
                await (await self._engine.containers.run(config)).wait()
            await self.remove(BOX, labels[BOX])
            with suppress(FileNotFoundError):
                if Path(scratch, "seen").stat().st_uid == os.getuid():
                    return user
        return ""

    def _config(
        self, command: list[str], labels: Mapping[str, str], user: str, folders: Mapping[str, Path]
    ) -> dict[str, Any]:
        settings = self._settings
        sizes = {"/tmp": settings.memory_mb // 4, "/mnt": 2 * settings.sync_mb}
        sizes |= {} if folders else {HOME: settings.sync_mb}
        memory = (2 * settings.memory_mb + 128 + sizes["/mnt"] * (not folders)) << 20
        return {
            "Image": settings.image,
            "Entrypoint": command[:1],
            "Cmd": command[1:],
            "User": user or "1000:1000",
            "Hostname": "sandbox",
            "WorkingDir": "/",
            "Env": _PROXIES,
            "Labels": dict(labels),
            "Healthcheck": {"Test": ["NONE"]},
            "HostConfig": {
                "NetworkMode": "bridge" if settings.network else "none",
                "ReadonlyRootfs": True,
                "CapDrop": ["ALL"],
                "SecurityOpt": ["no-new-privileges"],
                # Backstops, set higher so that the guest is what stops a command and says why.
                "Memory": memory,
                "MemorySwap": memory,
                "PidsLimit": 2 * settings.processes,
                "ShmSize": settings.memory_mb << 18,
                "Tmpfs": {path: f"rw,exec,mode=1777,size={size}m" for path, size in sizes.items()},
                "Mounts": [
                    {
                        "Type": "bind",
                        "Source": str(path.absolute()),
                        "Target": shown,
                        "ReadOnly": path.name == "uploads",
                    }
                    for shown, path in folders.items()
                ],
            },
        }
