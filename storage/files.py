"""Files on disk. These calls block, so run them in a thread."""

import hashlib
import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import IO


def settle(file: IO[bytes], target: Path) -> None:
    """Give a finished temporary file its lasting name, safe from a power cut."""
    file.flush()
    os.fsync(file.fileno())
    with suppress(FileExistsError):  # a name stands for one content
        target.hardlink_to(file.name)
    folder = os.open(target.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


class Files:
    def __init__(self, root: Path) -> None:
        self._root = root
        self.incoming = root / "incoming"  # fetched attachments that no turn has read yet
        self._scratch = root / "scratch"

    def thread(self, thread_id: int) -> Path:
        return self._root / "threads" / str(thread_id)

    def stored(self, digest: str) -> Path:
        return self._root / "sent" / digest

    def temporary(self) -> IO[bytes]:
        return tempfile.NamedTemporaryFile(dir=self._scratch)

    def store(self, content: IO[bytes]) -> tuple[str, int]:
        """Copy a file for sending, once however often it is sent. Returns its digest and size."""
        with content, self.temporary() as copy:
            shutil.copyfileobj(content, copy)
            size = copy.tell()
            copy.seek(0)
            digest = hashlib.file_digest(copy, "sha256").hexdigest()  # type: ignore[call-overload]
            settle(copy, self.stored(digest))
        return digest, size

    def prepare(self, unread: set[int]) -> None:
        """Make the folders, and clear out what a crash or a stop left behind."""
        shutil.rmtree(self._scratch, ignore_errors=True)
        for folder in (self.incoming, self._scratch, self._root / "sent"):
            folder.mkdir(parents=True, exist_ok=True)
        for file in self.incoming.iterdir():
            if file.stem.isdecimal() and int(file.stem) not in unread:
                file.unlink()
