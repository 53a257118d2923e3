"""Files on disk. These calls block, so run them in a thread."""

import hashlib
import os
import shutil
import stat
import subprocess
import tempfile
import time
from collections.abc import Callable, Container, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import IO, NamedTuple

LONGEST_PATH = 500  # bytes, of a folder in a walk: its files must still have paths that any system takes
ABANDONED_SECONDS = 3600  # younger ones may be another process's


def sync(path: Path) -> None:
    """Make a file, or the names in a folder, safe from a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def settle(file: IO[bytes], target: Path) -> None:
    """Give a finished temporary file its lasting name, safe from a power cut."""
    file.flush()
    os.fsync(file.fileno())
    try:
        target.hardlink_to(file.name)
    except FileExistsError:  # a name stands for one content
        os.utime(target)  # which is wanted again, so its age starts again
    sync(target.parent)


def remove_older(folder: Path, seconds: float, wanted: Container[str] = ()) -> None:
    """Except the files whose names, up to the first dot, are `wanted`."""
    with suppress(FileNotFoundError), os.scandir(folder) as entries:
        for entry in entries:
            with suppress(FileNotFoundError):
                old = entry.stat().st_mtime <= time.time() - seconds
                if old and entry.is_file() and entry.name.partition(".")[0] not in wanted:
                    (folder / entry.name).unlink()


class Found(NamedTuple):
    path: str  # from the root of the walk
    status: os.stat_result
    folder: int | None  # an open descriptor, until the walk goes on
    name: str

    @property
    def is_file(self) -> bool:
        return stat.S_ISREG(self.status.st_mode)

    def open(self) -> IO[bytes]:
        return os.fdopen(os.open(self.name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=self.folder), "rb")


def walk(root: Path, failed: Callable[[str, OSError], object] = lambda *_: None) -> Iterator[Found]:
    """Everything below a folder. It follows no link, even one that a running command swaps in."""

    def below(parent: int | None, name: str, path: str) -> Iterator[Found]:
        try:
            if len(os.fsencode(path)) > LONGEST_PATH:
                raise OSError(0, "it is nested too deeply")
            folder = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
            try:
                # A set, since a file that is being replaced can be listed twice.
                for each in sorted({entry.name for entry in os.scandir(folder)}):
                    with suppress(FileNotFoundError):
                        yield Found(path + each, status := os.lstat(each, dir_fd=folder), folder, each)
                        if stat.S_ISDIR(status.st_mode):
                            yield from below(folder, each, f"{path}{each}/")
            finally:
                os.close(folder)
        except FileNotFoundError:
            pass
        except OSError as error:
            failed(path, error)

    return below(None, str(root.resolve()), "")


def remove_folder(root: Path) -> None:
    """Raises OSError if anything is left."""
    with suppress(RecursionError):
        shutil.rmtree(root, ignore_errors=True)
    if root.exists():  # commands make read-only folders, and ones that are nested too deeply for Python
        for command in (("chmod", "-R", "u+rwx"), ("rm", "-rf")):
            subprocess.run([*command, root], stderr=subprocess.DEVNULL, env={"PATH": os.defpath}, check=False)
    if root.exists():
        raise OSError(f"{root} cannot be removed")


class Files:
    def __init__(self, root: Path) -> None:
        self._root = root
        self.incoming = root / "incoming"  # fetched attachments that no turn has read yet
        self.staged = root / "staged"  # uploaded, for a message to come
        self.sent = root / "sent"
        self._scratch = root / "scratch"

    def thread(self, thread_id: int) -> Path:
        return self._root / "threads" / str(thread_id)

    def stored(self, digest: str) -> Path:
        return self.sent / digest

    def temporary(self) -> IO[bytes]:
        """Use it with `closing`: its own `with` leaves the file behind if the disk is too full to flush it."""
        return tempfile.NamedTemporaryFile(dir=self._scratch)

    def store(self, content: IO[bytes]) -> tuple[str, int]:
        """Copy a file for sending, once however often it is sent. Returns its digest and size."""
        with content, closing(self.temporary()) as copy:
            shutil.copyfileobj(content, copy)
            size = copy.tell()
            copy.seek(0)
            digest = hashlib.file_digest(copy, "sha256").hexdigest()  # type: ignore[call-overload]
            settle(copy, self.stored(digest))
        return digest, size

    def prepare(self, unread: set[int]) -> None:
        """Make the folders, and clear out what a crash or a stop left behind."""
        for folder in (self.incoming, self._scratch, self.sent):
            folder.mkdir(parents=True, exist_ok=True)
        remove_older(self._scratch, ABANDONED_SECONDS)
        remove_older(self.incoming, ABANDONED_SECONDS, set(map(str, unread)))
