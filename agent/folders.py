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
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

MOUNT = "/mnt/user-data"
SKILLS = "/mnt/skills"
AREAS = ("outputs", "uploads", "workspace")
SKILL_CATEGORIES = ("public", "custom")  # skills written for DeerFlow say /mnt/skills/public/<name>
MAX_DEPTH = 32
MAX_ENTRIES = 50_000
QUOTA_BYTES, QUOTA_FILES = 5 << 30, 200_000  # of what the agent makes in one thread
TIDYING = "rm *\nls *\ndu *"  # the commands that a full thread may still run
_FOLDER = os.O_RDONLY | os.O_DIRECTORY
_UNSAFE_IN_NAME = re.compile(r'[\x00-\x1f\x7f-\x9f"*:<>?|\u2028-\u202e\u2066-\u2069\ud800-\udfff]')


class Item(NamedTuple):
    path: str
    is_folder: bool
    size: int
    changed_at: int = 0


def absolute(path: str) -> str:
    return posixpath.normpath(posixpath.join(MOUNT, "workspace", path))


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
    def __init__(self, root: Path, skills: Mapping[str, Path] | None = None) -> None:
        self.root = root
        self.skills = skills or {}  # read-only, by their names under /mnt/skills

    def add_upload(self, source: Path, name: str) -> str:
        """Link the file into uploads, once, and return its path there."""
        stem, suffix = _safe_name(name)
        numbers = itertools.count(2)
        name = stem + suffix
        with self._folder(self.root, ["uploads"], create=True) as uploads:
            while True:
                with suppress(FileExistsError):
                    os.link(source, name, dst_dir_fd=uploads)
                if os.path.samestat(source.stat(), os.lstat(name, dir_fd=uploads)):
                    return f"{MOUNT}/uploads/{name}"
                name = f"{stem}-{next(numbers)}{suffix}"

    def open(self, path: str, max_bytes: int) -> BinaryIO:
        root, (*parents, name) = self._locate_file(path)
        with self._folder(root, parents) as folder:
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
        root, (*parents, name) = self._locate_file(path)
        if root != self.root:
            raise PermissionError("Skills are read-only")
        with self._folder(root, parents, create=True) as folder:
            mode, replaced = 0o644, 0
            with suppress(FileNotFoundError):
                _require_regular(status := os.lstat(name, dir_fd=folder))
                mode, replaced = status.st_mode & 0o777, status.st_size
            if len(data) >= replaced:
                self.require_room(len(data) - replaced)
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

    def is_full(self, more_bytes: int = 0) -> bool:
        """Whether it is past the quota. Uploads do not count, since the agent cannot remove them."""
        pending, size, count = [str(self.root / name) for name in ("outputs", "workspace", "home")], more_bytes, 0
        while pending and count <= QUOTA_FILES:
            # By path, unlike the rest: a link that is swapped in can only make the sum wrong.
            with suppress(OSError), os.scandir(pending.pop()) as entries:
                for entry in itertools.islice(entries, QUOTA_FILES + 1):
                    size, count = size + entry.stat(follow_symlinks=False).st_size, count + 1
                    if entry.is_dir(follow_symlinks=False):
                        pending.append(entry.path)
        return size > QUOTA_BYTES or count > QUOTA_FILES

    def require_room(self, more_bytes: int = 0) -> None:
        if self.is_full(more_bytes):
            raise OSError(
                f"This thread is full: it may have {QUOTA_BYTES >> 30} GB in {QUOTA_FILES:,} files. "
                "Until some are removed, bash runs only rm, ls and du. The person can also begin a new thread"
            )

    def items(self, path: str) -> list[Item]:
        """The folders and regular files in a folder, by name."""
        if (base := absolute(path)) in (MOUNT, SKILLS):
            return [Item(f"{base}/{name}", True, 0) for name in (AREAS if base == MOUNT else sorted(self.skills))]
        root, names = self._locate(path)
        found = []
        try:
            with self._folder(root, names) as folder, os.scandir(folder) as entries:
                for entry in itertools.islice(entries, MAX_ENTRIES + 1):
                    with suppress(FileNotFoundError):
                        status = entry.stat(follow_symlinks=False)
                        if (is_folder := stat.S_ISDIR(status.st_mode)) or stat.S_ISREG(status.st_mode):
                            found.append(Item(f"{base}/{entry.name}", is_folder, status.st_size, status.st_ctime_ns))
        except FileNotFoundError:
            if len(names) > 1 or root != self.root:  # an area that was never needed is just empty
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

    def _locate(self, path: str) -> tuple[Path, list[str]]:
        """A folder of the host's, and the names that lead from it to the path."""
        full = absolute(path)
        names = full.split("/")[3:]
        if len(names) > MAX_DEPTH or "\0" in full:
            raise OSError(f"A path may have at most {MAX_DEPTH} parts, and no NUL")
        if full.startswith(f"{MOUNT}/") and names[0] in AREAS:
            return self.root, names
        if full.startswith(f"{SKILLS}/"):
            names = names[1:] if names[0] in SKILL_CATEGORIES and names[0] not in self.skills else names
            if names and names[0] in self.skills:
                return self.skills[names[0]], names[1:]
        raise PermissionError(f"Only paths in {MOUNT}/{{uploads,workspace,outputs}} and in enabled skills can be used")

    def _locate_file(self, path: str) -> tuple[Path, list[str]]:
        root, names = (self.root, []) if absolute(path) == MOUNT else self._locate(path)
        if len(names) < 1 + (root == self.root):
            raise IsADirectoryError("This is a folder")
        return root, names

    @contextmanager
    def _folder(self, root: Path, names: list[str], *, create: bool = False) -> Iterator[int]:
        if create:
            root.mkdir(0o700, parents=True, exist_ok=True)
        descriptor = os.open(root, _FOLDER)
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
