"""Hubbub's end of copying files to a sandbox and back. Nothing that comes back is trusted. All of it blocks."""

import errno
import itertools
import os
import secrets
from collections.abc import Iterator, Sequence
from contextlib import suppress

from agent.folders import AREAS, MAX_DEPTH, MAX_ENTRIES, MOUNT, SKILLS, Folders, absolute
from agent.sandbox import guest
from agent.sandbox.contract import Unavailable
from agent.sandbox.settings import SandboxSettings

WRITABLE = (f"{MOUNT}/outputs", f"{MOUNT}/workspace")


class NotKept(Exception):
    """The rest of a command's files stay behind. The message names the cause."""


class Mirror(Folders):
    def __init__(self, folders: Folders, settings: SandboxSettings, mounted: bool) -> None:
        """If the thread's own folders are `mounted`, only skills are copied."""
        super().__init__(folders.root, folders.skills)
        self._settings = settings
        self._draft = self.root / f".{secrets.token_hex(8)}.tmp"  # where no command can reach it
        # Deleted last, so that a file that was moved is not lost if the copying stops short.
        self._gone: dict[str, guest.Version] = {}
        self.writable = () if mounted else WRITABLE
        self.fixed = [SKILLS] if mounted else [SKILLS, f"{MOUNT}/uploads"]
        self.files = {f"{SKILLS}/{name}": guest.FOLDER for name in self.skills}
        tops = {f"{SKILLS}/{name}": folder.resolve() for name, folder in self.skills.items() if folder.exists()}
        tops |= {f"{MOUNT}/{area}": self.root / area for area in AREAS if not mounted}
        for shown, top in tops.items():
            for path, status in itertools.islice(guest.scan(str(top)), MAX_ENTRIES + 1):
                self.files[shown + path.removeprefix(str(top))] = guest.version(status)
        self._bytes = sum(size for size, *_ in self.files.values())
        if reason := self._too_much():
            raise Unavailable(f"the command was not run, because {reason}", "Raise sandbox.sync_mb.")

    def outgoing(self, paths: Sequence[str]) -> Iterator[bytes]:
        """In batches, since each may be a request of its own."""
        batch = bytearray()
        for path in filter(self.files.__contains__, dict.fromkeys(paths)):
            # It may have gone, or become a link, since it was listed.
            with suppress(OSError), self.open(path, self._settings.sync_mb << 20) as file:
                for piece in guest.pieces(path, file):
                    batch += piece
                    if len(batch) > guest.CHUNK:
                        yield bytes(batch)
                        batch.clear()
        yield bytes(batch) + guest.line("run")

    def apply(self, message: object) -> None:
        try:
            match message:
                case ["gone", str(path)]:
                    self._names(path)
                    if old := self.files.pop(path, None):
                        self._gone[path] = old
                        self._bytes -= old[0]
                case ["done"]:
                    self._delete(list(self._gone))
                case ["folder", str(path)]:
                    with self._folder(self.root, self._admit(path, guest.FOLDER), create=True):
                        pass
                case ["file", str(path), [int(size), int(), int()] as now, int(start), str(text)] if size >= 0:
                    *parents, name = self._admit(path, list(now))
                    if guest.store(self._draft, list(now), start, text, 0o644):
                        with self._folder(self.root, parents, create=True) as folder:
                            os.replace(self._draft, name, dst_dir_fd=folder)
                case _:
                    raise ValueError("the sandbox sent something other than a file")
        except (OSError, ValueError, OverflowError) as error:
            raise NotKept(getattr(error, "strerror", None) or str(error)) from None

    def close(self) -> None:
        self._draft.unlink(missing_ok=True)
        if self._too_much(sum(size for size, *_ in self._gone.values()), len(self._gone)):
            self._delete(list(self._gone))  # or no command could run in this thread again

    def _names(self, path: str) -> list[str]:
        if path != absolute(path) or not path.startswith(tuple(f"{top}/" for top in self.writable)):
            raise NotKept("one is outside the workspace and outputs")
        if path.count("/") - 2 > MAX_DEPTH:
            raise NotKept(f"a path may have at most {MAX_DEPTH} parts")
        return self._locate(path)[1]

    def _admit(self, path: str, now: guest.Version) -> list[str]:
        names = self._names(path)
        if len(names) > 2 and path.rpartition("/")[0] not in self.files:
            raise NotKept("one is in no folder")
        if now[0] > self._settings.file_mb << 20:
            raise NotKept(f"one has more than {self._settings.file_mb} MB")
        growth = now[0] - self.files.get(path, guest.FOLDER)[0]
        if reason := self._too_much(growth, path not in self.files):
            raise NotKept(reason)
        if reason := guest.disk_low(self.root, self._settings.keep_free_mb):
            raise NotKept(reason)
        if path in self._gone:  # a file in place of a folder, or the other way round
            self._delete([each for each in self._gone if f"{each}/".startswith(f"{path}/")])
        self._bytes += growth
        self.files[path] = now
        return names

    def _delete(self, paths: Sequence[str]) -> None:
        for path in paths:
            *parents, name = self._names(path)
            remove = os.rmdir if self._gone.pop(path) == guest.FOLDER else os.unlink
            try:
                with self._folder(self.root, parents) as folder:
                    remove(name, dir_fd=folder)
            except OSError as error:
                if error.errno not in (errno.ENOENT, errno.ENOTEMPTY):  # a sub-agent may be at work there too
                    raise

    def _too_much(self, more_bytes: int = 0, more_files: int = 0) -> str:
        if len(self.files) + more_files > MAX_ENTRIES:
            return f"a thread and its skills may have at most {MAX_ENTRIES:,} files"
        if self._bytes + more_bytes > self._settings.sync_mb << 20:
            return f"a thread's files and skills may have at most {self._settings.sync_mb} MB"
        return ""
