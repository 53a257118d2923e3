"""No sandbox: commands run as Hubbub's own user."""

import asyncio
import shutil
import tempfile
from pathlib import Path

from agent.folders import Folders
from agent.sandbox import process
from agent.sandbox.contract import Finished, Sandbox, Unavailable
from agent.sandbox.settings import SandboxSettings


class Host(Sandbox):
    async def check(self) -> None:
        if not await asyncio.to_thread(shutil.which, "bash", path=process.SYSTEM_PATH):
            raise Unavailable("bash is not installed", "Install bash.")

    async def run(self, command: str, folders: Folders, settings: SandboxSettings) -> Finished:
        skills = await asyncio.to_thread(_prepare, folders)
        try:
            env = process.environment(str(folders.root / "home")) | {"SKILLS": skills.name}
            shell = [*await asyncio.to_thread(self._confine, folders, env, settings), *process.shell(command, settings)]
            return await process.supervise(shell, env, folders.root / "workspace", folders.root, settings)
        finally:
            await asyncio.to_thread(skills.cleanup)

    def _confine(self, folders: Folders, env: dict[str, str], settings: SandboxSettings) -> list[str]:
        """A program to start the shell with. It may add to `env`."""
        return []


def _prepare(folders: Folders) -> tempfile.TemporaryDirectory[str]:
    """Make the thread's folders, and one of links to the enabled skills."""
    process.make_folders(folders.root)
    links = tempfile.TemporaryDirectory(prefix="skills-", dir=folders.root)
    for name, folder in folders.skills.items():
        Path(links.name, name).symlink_to(folder)
    return links
