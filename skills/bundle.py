"""A skill's files in memory, so that what is scanned is exactly what is stored. All of it blocks."""

import hashlib
import os
import posixpath
import re
import stat
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from skills.format import MAIN, Card, SkillError, decode, parse

MAX_BYTES = 200 << 20  # in one installation
MAX_FILES = 20_000
MAX_DEPTH = 24
LITTER = {".git", "__MACOSX", "__pycache__", ".DS_Store", "Thumbs.db", "desktop.ini"}


class Member(NamedTuple):
    """A file in a folder, an archive or a repository."""

    path: str
    size: int
    mode: int
    read: Callable[[], bytes]
    changed_at: int = 0


class File(NamedTuple):
    data: bytes
    executable: bool


@dataclass(frozen=True)
class Bundle:
    card: Card
    files: dict[str, File]  # SKILL.md is under that spelling, in UTF-8

    @property
    def digest(self) -> str:
        listed = [(path, hashlib.sha256(data).hexdigest(), runs) for path, (data, runs) in sorted(self.files.items())]
        return hashlib.sha256(ascii(listed).encode()).hexdigest()

    def write(self, folder: Path) -> None:
        for path, file in self.files.items():
            (target := folder / path).parent.mkdir(parents=True, exist_ok=True)
            with target.open("xb") as opened:
                opened.write(file.data)
                opened.flush()
                os.fsync(opened.fileno())
            target.chmod(0o755 if file.executable else 0o644)


def members_in(folder: Path, prefix: str = "") -> Iterator[Member]:
    """Links are listed, never followed."""
    with os.scandir(folder) as entries:
        found = sorted((entry.name, entry.stat(follow_symlinks=False)) for entry in entries if entry.name not in LITTER)
    for name, status in found:
        if stat.S_ISDIR(status.st_mode) and prefix.count("/") < MAX_DEPTH:
            yield from members_in(folder / name, f"{prefix}{name}/")
        else:
            yield Member(prefix + name, status.st_size, status.st_mode, (folder / name).read_bytes, status.st_ctime_ns)


def by_skill(members: Iterable[Member]) -> dict[str, list[Member]]:
    """Each skill's folder, with its files. A SKILL.md inside another skill is only a file."""
    kept = [member for member in members if LITTER.isdisjoint(member.path.split("/"))]
    roots = {posixpath.dirname(each.path) for each in kept if posixpath.basename(each.path).lower() == MAIN.lower()}
    skills: dict[str, list[Member]] = {}
    for member in kept:
        names = member.path.split("/")
        for depth in range(min(len(names), MAX_DEPTH)):
            if (root := "/".join(names[:depth])) in roots:
                skills.setdefault(root, []).append(member._replace(path="/".join(names[depth:])))
                break
    return skills


def require_small(members: list[Member], max_bytes: int = MAX_BYTES) -> None:
    if len(members) > MAX_FILES:
        raise SkillError(f"it has over {MAX_FILES:,} files")
    if (size := sum(member.size for member in members)) > max_bytes:
        raise SkillError(f"its files come to {size >> 20:,} MB, and the limit is {max_bytes >> 20} MB")


def gather(members: list[Member], folder_name: str) -> Bundle:
    """Read one skill."""
    require_small(members)
    files: dict[str, File] = {}
    for member in members:
        if not re.sub("[\xa0\u202f\u3000]", " ", member.path).isprintable() or member.path.count("/") >= MAX_DEPTH:
            raise SkillError(f"the path {member.path[:200]!r} has hidden characters or is over {MAX_DEPTH} deep")
        if not stat.S_ISREG(member.mode):
            raise SkillError(f"{member.path} is a link or a special file, and a skill may hold only plain files")
        if (path := MAIN if member.path.lower() == MAIN.lower() else member.path) in files:
            raise SkillError(f"{path} is there twice")
        files[path] = File(member.read(), bool(member.mode & 0o100))
    if clashes := files.keys() & {str(folder) for path in files for folder in PurePosixPath(path).parents}:
        raise SkillError(f"{min(clashes)} is both a file and a folder")
    if MAIN not in files:
        raise SkillError(f"there is no {MAIN} in it")
    text = decode(files[MAIN].data)
    return Bundle(parse(text, folder_name), dict(sorted(files.items())) | {MAIN: File(text.encode(), False)})


def read_folder(folder: Path) -> Bundle:
    return gather(list(members_in(folder)), folder.name)
