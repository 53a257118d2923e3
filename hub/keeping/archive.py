"""The backup's format: a gzipped tar of a manifest, the database as a SQLite file, and the rest of the home folder.

Whichever database it came from, a later release opens that file with its usual migrations.
"""

import gzip
import io
import json
import os
import shutil
import stat
import tarfile
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import IO

from hub.home import StartError

FORMAT = 1  # raise it for a change that older releases would misread, and go on reading the older ones
MANIFEST = "hubbub-backup.json"
CHUNK = 1 << 20


class _Sized:
    """A file that shrinks while it is read must still fill the size in its header."""

    def __init__(self, file: IO[bytes], advance: Callable[[int], object]) -> None:
        self._file, self._advance = file, advance

    def read(self, size: int = 0, /) -> bytes:
        self._advance(size)
        return self._file.read(size).ljust(size, b"\0")


class Writer:
    def __init__(self, tar: tarfile.TarFile, advance: Callable[[int], object]) -> None:
        self._tar, self._advance = tar, advance

    def add(self, name: str, status: os.stat_result, file: IO[bytes] | None = None, link: str = "") -> None:
        """A file, a link, or else a folder."""
        member = tarfile.TarInfo(name)
        member.mode, member.mtime, member.linkname = stat.S_IMODE(status.st_mode), int(status.st_mtime), link
        member.type = tarfile.REGTYPE if file else tarfile.SYMTYPE if link else tarfile.DIRTYPE
        member.size = os.fstat(file.fileno()).st_size if file else 0
        self._tar.addfile(member, _Sized(file, self._advance) if file else None)
        self._tar.members.clear()  # type: ignore[attr-defined]


@contextmanager
def writing(file: IO[bytes], advance: Callable[[int], object]) -> Iterator[Writer]:
    with gzip.GzipFile("", "wb", 1, file) as packed, tarfile.TarFile(None, "w", packed, copybufsize=CHUNK) as tar:
        about = json.dumps({"format": FORMAT, "release": version("hubbub"), "made_at": time.time()}).encode()
        first = tarfile.TarInfo(MANIFEST)
        first.size = len(about)
        tar.addfile(first, io.BytesIO(about))
        yield Writer(tar, advance)


def unpack(file: IO[bytes], folder: Path) -> None:
    """Into an empty folder. If it returns, the checksum of the whole has been checked."""
    try:
        with gzip.GzipFile(fileobj=file) as packed, tarfile.open(None, "r|", packed) as tar:
            _check_manifest(tar)
            while member := tar.next():
                _extract(tar, member, folder.resolve())
                tar.members.clear()  # type: ignore[attr-defined]
            while packed.read(CHUNK):
                pass
    except (gzip.BadGzipFile, zlib.error, EOFError, tarfile.TarError, ValueError, FileExistsError) as error:
        raise StartError(f"the backup is damaged, or is not one of Hubbub's: {error}") from None


def _check_manifest(tar: tarfile.TarFile) -> None:
    content = (first := tar.next()) and first.name == MANIFEST and first.isfile() and tar.extractfile(first)
    match content and json.loads(content.read(CHUNK)):
        case {"format": int(number), "release": release}:
            if number > FORMAT:
                raise StartError(f"the backup is from a newer release of Hubbub ({release!r}): upgrade Hubbub")
        case _:
            raise ValueError(f"it does not begin with {MANIFEST}")


def _extract(tar: tarfile.TarFile, member: tarfile.TarInfo, folder: Path) -> None:
    """Not tarfile's own, whose safe filter refuses the links that a thread's commands may have made."""
    target = folder / member.name
    if not target.is_relative_to(folder) or os.path.realpath(target) != str(target) or not target.parent.is_dir():
        raise ValueError(f"{member.name!r} has no place in the home folder")
    if member.isdir():
        target.mkdir(0o700)
    elif member.issym() and target.parent != folder:
        target.symlink_to(member.linkname)
    elif member.isfile() and (content := tar.extractfile(member)):
        with target.open("xb") as copy:
            shutil.copyfileobj(content, copy, CHUNK)
        target.chmod(member.mode & 0o700 | 0o600)
        os.utime(target, (member.mtime, member.mtime))
    else:
        raise ValueError(f"{member.name!r} is neither a file nor a folder")
