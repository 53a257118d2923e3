"""Shows the enabled skills in a sandbox, as bubblewrap's arguments. All of it blocks."""

import hashlib
import os
import shutil
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from agent.folders import SKILL_CATEGORIES, SKILLS

MOST_MOUNTED = 32  # each mount is slower than the last, and 200 take 85 ms; more than these share one, of a copy
COPY_KEPT_SECONDS = 86400


def arguments(enabled: Mapping[str, Path], copies: Path) -> list[str]:
    aliases = [category for category in SKILL_CATEGORIES if category not in enabled]
    if len(enabled) > MOST_MOUNTED:
        return ["--ro-bind", str(_copy(enabled, aliases, copies)), SKILLS]
    mounts = [("--ro-bind-try", str(folder), f"{SKILLS}/{name}") for name, folder in enabled.items()]
    links = [("--symlink", ".", f"{SKILLS}/{alias}") for alias in aliases]
    return ["--dir", SKILLS, *(part for option in (*mounts, *links) for part in option)]


def _copy(enabled: Mapping[str, Path], aliases: list[str], copies: Path) -> Path:
    """One folder that holds just these skills. All threads share it until one of its files changes."""
    versions = [(name, *_versions(str(folder))) for name, folder in enabled.items()]
    copy = copies / hashlib.sha256(repr(versions).encode()).hexdigest()
    if not copy.exists():
        copies.mkdir(0o700, parents=True, exist_ok=True)
        for old in copies.iterdir():
            with suppress(OSError):
                if old.stat().st_mtime < time.time() - COPY_KEPT_SECONDS:
                    shutil.rmtree(old)
        with tempfile.TemporaryDirectory(dir=copies) as scratch:
            (draft := Path(scratch, "skills")).mkdir()
            for name, folder in enabled.items():
                with suppress(FileNotFoundError):  # it was removed a moment ago
                    shutil.copytree(folder, draft / name, symlinks=True)
            for alias in aliases:
                (draft / alias).symlink_to(".")
            with suppress(OSError):  # another command made it first
                draft.rename(copy)
    os.utime(copy)
    return copy


def _versions(folder: str) -> Iterator[tuple[str, int, int]]:
    with suppress(FileNotFoundError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                yield from _versions(entry.path)
            else:
                status = entry.stat(follow_symlinks=False)
                yield entry.path, status.st_size, status.st_ctime_ns
