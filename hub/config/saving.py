"""Changes config.yaml and .env, keeping comments and keeping secrets out of the YAML."""

import errno
import fcntl
import io
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from dotenv import set_key
from ruamel.yaml import YAML

from hub.config.reading import read_document
from hub.home import Home

LOCK = ".settings.lock"
_HEADING = re.compile(r"^(#.*\n(?:#.*\n|\n)*)(\w+:|\Z)?", re.MULTILINE)


class Changed(OSError):
    """Someone else is saving, or has saved since the document was read."""

    def __init__(self) -> None:
        super().__init__(errno.EAGAIN, "they were changed meanwhile, so please try again")


def stamps(home: Home) -> list[tuple[int, int] | None]:
    """These change whenever the settings do."""

    def stamp(path: Path) -> tuple[int, int] | None:
        try:
            status = path.stat()
        except OSError:
            return None
        return status.st_mtime_ns, status.st_size

    return [stamp(home.config), stamp(home.env)]


@contextmanager
def holding(home: Home, *, to_write: bool) -> Iterator[None]:
    """So that no process reads a new key with an old address. It never waits, since the holder may be frozen."""
    if not (to_write or os.access(home.root / LOCK, os.R_OK)):
        yield
        return
    with (home.root / LOCK).open("a" if to_write else "r") as file:
        try:
            fcntl.flock(file, (fcntl.LOCK_EX if to_write else fcntl.LOCK_SH) | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Changed from None
        yield


def save(home: Home, document: Mapping[str, Any], secrets: Mapping[str, str], read_at: object = None) -> None:
    """`read_at` is the files' `stamps` from before the document was read."""
    home.make()
    with holding(home, to_write=True):
        if read_at not in (None, stamps(home)):
            raise Changed
        _write(home, document, secrets)


def _write(home: Home, document: Mapping[str, Any], secrets: Mapping[str, str]) -> None:
    """Raises PermissionError rather than change `plugins`, which names code to run. A YAML alias could reach it."""
    yaml = YAML()
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.dump(document, text := io.StringIO())
    before = home.config.read_text(encoding="utf-8-sig") if home.config.exists() else ""
    after = _with_headings(text.getvalue(), before)
    if YAML().load(after).get("plugins") != read_document(home).get("plugins"):
        raise PermissionError(errno.EPERM, "`plugins` can be changed only by editing config.yaml")
    # Replaced whole, so that a running service never reads half of it. Written first, as its folder may be read-only.
    draft = home.config.resolve().with_suffix(".new")
    draft.touch(mode=0o600)
    draft.write_text(after, encoding="utf-8")
    if secrets:
        home.env.touch(mode=0o600)
        home.env.chmod(0o600)
    for name, value in secrets.items():
        set_key(home.env, name, value, follow_symlinks=True)
    draft.replace(home.config.resolve())


def _with_headings(text: str, before: str) -> str:
    """ruamel ties a comment above a section to the last value of the one before, so it moves or goes with that."""
    for heading in _HEADING.finditer(before.removesuffix("\n") + "\n"):
        comment, key = heading.groups()
        if key is not None and heading[0] not in text:
            text = re.sub(f"^{re.escape(comment)}", "", text, count=1, flags=re.MULTILINE)
            found = key and re.search(f"^{key}", text, re.MULTILINE)
            at = found.start() if found else len(text)
            text = text[:at] + comment + text[at:]
    return text


def disable_skills(home: Home, names: set[str]) -> None:
    read_at, document = stamps(home), read_document(home)
    document["skills"] = document.get("skills") or {}
    document["skills"]["disabled"] = sorted(names)
    save(home, document, {}, read_at)
