"""Which Hubbub processes of this installation have died and left boxes behind. All of it blocks.

A process that makes boxes labels them with the name of a file in the home folder, and keeps touching that file.
Another installation's boxes have no file here, so they are never looked for.
"""

import secrets
from contextlib import suppress
from pathlib import Path

RENEW_SECONDS = 20.0
STALE_SECONDS = 180.0


class Leases:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._token = secrets.token_hex(12)
        self.mine = ""  # until the first box

    def renew(self) -> str:
        self._folder.mkdir(0o700, parents=True, exist_ok=True)
        self.mine = self.mine or f"{self._prefix()}{self._token}"
        (self._folder / self.mine).touch()
        return self.mine

    def stale(self) -> list[str]:
        found = []
        with suppress(FileNotFoundError):
            (clock := self._folder / "clock").touch()  # a shared volume has one time, and its machines may not
            for lease in self._folder.glob(f"{self._prefix()}*"):
                if lease.name != self.mine and lease.stat().st_mtime < clock.stat().st_mtime - STALE_SECONDS:
                    found.append(lease.name)
        return found

    def end(self, name: str) -> None:
        (self._folder / name).unlink(missing_ok=True)

    def _prefix(self) -> str:
        """A copy of the home folder is another installation, where the leases of the live original would go stale."""
        return f"{self._folder.stat().st_ino:x}-"
