"""Which of a thread's files a turn changed, and which of its outputs the chat has not had yet."""

import os
import posixpath
import re
import sys
from collections.abc import Sequence
from contextlib import ExitStack, suppress

from agent.contract import SharedFile
from agent.folders import MOUNT, Folders, Item
from agent.tools.files import MAX_SHARED_BYTES, MAX_SHARED_FILES
from agent.transcript import Row

MAX_WATCHED = 2000  # files in each area; past that, changes go unrecorded
MAX_RECORDED = 200
OUTPUTS = f"{MOUNT}/outputs/"
_UNSTORABLE = re.compile(r"[\x00-\x1f\ud800-\udfff]")


def snapshot(folders: Folders) -> set[Item]:
    """Blocks. Hidden files and folders, such as a virtual environment, are passed over."""
    found: set[Item] = set()
    for area in ("outputs", "workspace"):
        pending, room = [f"{MOUNT}/{area}"], len(found) + MAX_WATCHED
        for _ in range(MAX_WATCHED):
            if not pending or len(found) >= room:
                break
            with suppress(OSError):  # it vanished, became a link or lies too deep
                for item in folders.items(pending.pop()):
                    if not posixpath.basename(item.path).startswith(".") and not _UNSTORABLE.search(item.path):
                        pending.append(item.path) if item.is_folder else found.add(item)
    return found


def between(before: set[Item], after: set[Item]) -> list[str]:
    """The paths that were made, changed or removed, outputs first."""
    return sorted({item.path for item in before ^ after})[:MAX_RECORDED]


def changed_in(rows: Sequence[Row]) -> list[str]:
    return list(dict.fromkeys(path for row in rows for path in row.body.get("changed", ())))


def version(file: SharedFile) -> str:
    status = os.fstat(file.content.fileno())
    return f"{status.st_ino}:{status.st_ctime_ns}:{status.st_size}"


def unsent(folders: Folders, rows: Sequence[Row]) -> tuple[list[SharedFile], list[str]]:
    """Blocks. The new outputs that were not presented as they now are, and the names of those past the limits."""
    sent = {each for row in rows for each in row.body.get("sent", ())}
    files, left_out = list[SharedFile](), []
    for path in (path for path in changed_in(rows) if path.startswith(OUTPUTS)):
        with suppress(OSError), ExitStack() as opened:  # it is gone, or no regular file
            file = SharedFile(posixpath.basename(path), opened.enter_context(folders.open(path, sys.maxsize)))
            if version(file) in sent or not (size := os.fstat(file.content.fileno()).st_size):
                continue
            if size > MAX_SHARED_BYTES or len(files) >= MAX_SHARED_FILES:
                left_out.append(file.name)
            else:
                files.append(file)
                opened.pop_all()
    return files, left_out
