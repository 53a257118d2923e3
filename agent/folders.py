"""A thread's files, as the agent sees them under /mnt/user-data.

Other code may swap any entry for a link at any moment, so every path is walked one name at a time from an open
folder, following no links. All of it blocks.
"""

import itertools
import os
import posixpath
import re
import secrets
import stat
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

MOUNT = "/mnt/user-data"
AREAS = ("outputs", "uploads", "workspace")
MAX_DEPTH = 32
MAX_ENTRIES = 50_000
_FOLDER = os.O_RDONLY | os.O_DIRECTORY
_UNSAFE_IN_NAME = re.compile(r'[\x00-\x1f\x7f-\x9f"*:<>?|\u2028-\u202e\u2066-\u2069\ud800-\udfff]')


class Item(NamedTuple):
    path: str
    is_folder: bool
    size: int


def absolute(path: str) -> str:
    return posixpath.normpath(posixpath.join(MOUNT, "workspace", path))


def _names(path: str) -> list[str]:
    """The names that lead from the root to the path."""
    full = absolute(path)
    names = full.split("/")[3:]
    if full != MOUNT and not (full.startswith(f"{MOUNT}/") and names[0] in AREAS):
        raise PermissionError(f"Only paths in {MOUNT}/{{uploads,workspace,outputs}} can be used")
    if len(names) > MAX_DEPTH or "\0" in full:
        raise OSError(f"A path may have at most {MAX_DEPTH} parts, and no NUL")
    return names


def _file_names(path: str) -> list[str]:
    if len(names := _names(path)) < 2:
        raise IsADirectoryError("This is a folder")
    return names


def _require_regular(status: os.stat_result) -> None:
    if not stat.S_ISREG(status.st_mode):
        raise OSError("This is a folder" if stat.S_ISDIR(status.st_mode) else "This is not a regular file")


def _safe_name(name: str) -> tuple[str, str]:
    """A stem and a suffix that every file system takes."""
    name = _UNSAFE_IN_NAME.sub("_", unicodedata.normalize("NFC", re.split(r"[/\\]", name)[-1]))
    stem, suffix = posixpath.splitext(name.strip().rstrip(". ") or "file")
    if len(suffix) > 12:
        stem, suffix = stem + suffix, ""
    return stem.encode()[:180].decode(errors="ignore"), suffix


class Folders:
    def __init__(self, root: Path) -> None:
        self._root = root

    def add_upload(self, source: Path, name: str) -> str:
        """Link the file into uploads, once, and return its path there."""
        stem, suffix = _safe_name(name)
        numbers = itertools.count(2)
        name = stem + suffix
        with self._folder(["uploads"], create=True) as uploads:
            while True:
                with suppress(FileExistsError):
                    os.link(source, name, dst_dir_fd=uploads)
                if os.path.samestat(source.stat(), os.lstat(name, dir_fd=uploads)):
                    return f"{MOUNT}/uploads/{name}"
                name = f"{stem}-{next(numbers)}{suffix}"

    def open(self, path: str, max_bytes: int) -> BinaryIO:
        *parents, name = _file_names(path)
        with self._folder(parents) as folder:
            # Without O_NONBLOCK, opening a named pipe would wait for ever.
            descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
        try:
            _require_regular(status := os.fstat(descriptor))
            if status.st_size > max_bytes:
                raise OSError(f"The file has {status.st_size:,} bytes, and the limit is {max_bytes:,}")
        except OSError:
            os.close(descriptor)
            raise
        return os.fdopen(descriptor, "rb")

    def read(self, path: str, max_bytes: int) -> bytes:
        with self.open(path, max_bytes) as file:
            return file.read(min(max_bytes, os.fstat(file.fileno()).st_size))

    def write(self, path: str, data: bytes) -> None:
        """Replace the file in one step, which also leaves the stored original of an upload alone."""
        *parents, name = _file_names(path)
        with self._folder(parents, create=True) as folder:
            mode = 0o644
            with suppress(FileNotFoundError):
                _require_regular(status := os.lstat(name, dir_fd=folder))
                mode = status.st_mode & 0o777
            draft = f".{secrets.token_hex(8)}.tmp"
            descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=folder)
            try:
                with os.fdopen(descriptor, "wb") as file:
                    file.write(data)
                    file.flush()
                    os.fsync(descriptor)
                os.replace(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
            except OSError:
                os.unlink(draft, dir_fd=folder)
                raise

    def items(self, path: str) -> list[Item]:
        """The folders and regular files in a folder, by name."""
        names, base = _names(path), absolute(path)
        if not names:
            return [Item(f"{MOUNT}/{area}", True, 0) for area in AREAS]
        found = []
        try:
            with self._folder(names) as folder, os.scandir(folder) as entries:
                for entry in itertools.islice(entries, MAX_ENTRIES + 1):
                    with suppress(FileNotFoundError):
                        status = entry.stat(follow_symlinks=False)
                        if (is_folder := stat.S_ISDIR(status.st_mode)) or stat.S_ISREG(status.st_mode):
                            found.append(Item(f"{base}/{entry.name}", is_folder, status.st_size))
        except FileNotFoundError:
            if len(names) > 1:  # an area that was never needed is just empty
                raise
        return sorted(found)

    def walk(self, path: str) -> Iterator[str]:
        """Every regular file under a folder."""
        pending = self.items(path)[::-1]
        for _ in range(MAX_ENTRIES):
            if not pending:
                return
            if not (item := pending.pop()).is_folder:
                yield item.path
                continue
            with suppress(OSError):  # it vanished, became a link or lies too deep
                pending += self.items(item.path)[::-1]
        raise OSError(f"There are more than {MAX_ENTRIES:,} files here; choose a smaller folder")

    @contextmanager
    def _folder(self, names: list[str], *, create: bool = False) -> Iterator[int]:
        if create:
            self._root.mkdir(0o700, parents=True, exist_ok=True)
        descriptor = os.open(self._root, _FOLDER)
        try:
            for name in names:
                if create:
                    with suppress(FileExistsError):
                        os.mkdir(name, dir_fd=descriptor)
                parent, descriptor = descriptor, os.open(name, _FOLDER | os.O_NOFOLLOW, dir_fd=descriptor)
                os.close(parent)
            yield descriptor
        finally:
            os.close(descriptor)
