"""Which of a thread's files a turn changed, and which of its outputs the chat has not had yet."""

import posixpath
from collections.abc import Sequence
from contextlib import suppress

from agent.contract import SharedFile
from agent.folders import MOUNT, Folders, Item
from agent.tools.files import MAX_SHARED_BYTES, MAX_SHARED_FILES
from agent.transcript import Row

MAX_WATCHED = 2000  # files in each area; past that, changes go unrecorded
MAX_RECORDED = 200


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
                    if not posixpath.basename(item.path).startswith(".") and item.path.isprintable():
                        pending.append(item.path) if item.is_folder else found.add(item)
    return found


def between(before: set[Item], after: set[Item]) -> list[str]:
    """The paths that were made, changed or removed, outputs first."""
    return sorted({item.path for item in before ^ after})[:MAX_RECORDED]


def changed_in(rows: Sequence[Row]) -> list[str]:
    return list(dict.fromkeys(path for row in rows for path in row.body.get("changed", ())))


def unsent(rows: Sequence[Row]) -> list[str]:
    """Outputs that changed after they were last presented."""
    paths: dict[str, None] = {}
    for row in rows:
        paths |= {path: None for path in row.body.get("changed", ()) if path.startswith(f"{MOUNT}/outputs/")}
        for path in row.body.get("marks", {}).get("presented", ()):
            paths.pop(path, None)
    return list(paths)


def open_all(folders: Folders, paths: Sequence[str]) -> list[SharedFile]:
    """Blocks. What is gone, empty or not a regular file is left out."""
    files: list[SharedFile] = []
    for path in paths:
        with suppress(OSError):
            content = folders.open(path, MAX_SHARED_BYTES)
            if content.seek(0, 2) and len(files) < MAX_SHARED_FILES:
                content.seek(0)
                files.append(SharedFile(posixpath.basename(path), content))
            else:
                content.close()
    return files
