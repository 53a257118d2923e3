"""The tools that find files and lines."""

import math
import posixpath
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import islice

from agent.folders import MOUNT, Folders, absolute
from agent.tools.base import Context, ToolError, tool
from agent.tools.files import MAX_TEXT_BYTES
from skills.format import text_of

MAX_MATCHES = 200
MAX_PATTERN = 1000
MAX_REPEATS = 100_000
GREP_SECONDS = 5.0
_LINE_SHOWN = 300


def _listing(lines: Iterator[str]) -> str:
    shown = list(islice(lines, MAX_MATCHES + 1))
    shown[MAX_MATCHES:] = ["[there are more; narrow the search]"] * (len(shown) > MAX_MATCHES)
    return "\n".join(shown) or "Nothing found."


def _matches(pattern: list[str], path: str) -> bool:
    names = path.lower().split("/")
    reached = {0}  # how many names the parts so far can account for
    for part in pattern:
        if part == "**":
            reached = set(range(min(reached), len(names) + 1))
        elif not (reached := {n + 1 for n in reached if n < len(names) and fnmatchcase(names[n], part)}):
            return False
    return len(names) in reached


@tool(read_only=True)
def ls(context: Context, path: str = ".") -> str:
    """List a folder."""
    return _listing(
        posixpath.basename(item.path) + ("/" if item.is_folder else f" ({item.size} bytes)")
        for item in context.folders.items(path)
    )


@tool(read_only=True)
def glob(context: Context, pattern: str, path: str = MOUNT) -> str:
    """Find files under a folder by a pattern such as *.csv or src/**/*.py, at any depth."""
    if len(pattern) > MAX_PATTERN:
        raise ToolError("The pattern is too long")
    if "," in pattern.partition("{")[2]:
        raise ToolError("A pattern cannot have {a,b}; ask for each on its own")
    parts = posixpath.normpath(pattern).lower().split("/")
    if not pattern.startswith("/"):
        parts.insert(0, "**")
    return _listing(file for file in context.folders.walk(path) if _matches(parts, file))


@tool(read_only=True)
def grep(context: Context, pattern: str, path: str = MOUNT) -> str:
    """Find the lines that match a regular expression, in a file or under a folder. (?i) ignores case."""
    import regex

    # Compiling unrolls counted repeats, and has no timeout.
    counts = (int(count) or 1 for count in re.findall(r"\{\s*(\d+)", pattern))
    if len(pattern) > MAX_PATTERN or math.prod(counts) > MAX_REPEATS:
        raise ToolError("The pattern is too large")
    try:
        compiled = regex.compile(pattern, regex.MULTILINE, cache_pattern=False)
    except regex.error as error:
        raise ToolError(f"The pattern is not valid: {error}") from None
    deadline = time.monotonic() + GREP_SECONDS
    unread = []

    def lines() -> Iterator[str]:
        for file, text in _texts(context.folders, path):
            if text is None:
                unread.append(file)
            text, start, number = (text or "").replace("\r\n", "\n"), 0, 1
            while start <= len(text):
                if (left := deadline - time.monotonic()) <= 0:
                    raise TimeoutError
                match = compiled.search(text, start, concurrent=True, timeout=left)
                if not match or (at := match.start()) == len(text) == start:
                    break
                number += text.count("\n", start, at)
                end = len(text) if (end := text.find("\n", at)) < 0 else end
                begin = max(text.rfind("\n", 0, at) + 1, at - _LINE_SHOWN // 2)
                yield f"{file}:{number}: {text[begin : min(end, begin + _LINE_SHOWN)]}"
                start, number = end + 1, number + 1

    try:
        found = _listing(lines())
    except TimeoutError:
        raise ToolError("The search took too long; use a simpler pattern or a smaller folder") from None
    if unread:
        found += (
            f"\n[Not searched, as too large or not plain text ({len(unread)}): {', '.join(unread[:10])}. Try read_file]"
        )
    return found


def _texts(folders: Folders, path: str) -> Iterator[tuple[str, str | None]]:
    try:
        files = list(folders.walk(path))
    except NotADirectoryError:
        yield absolute(path), text_of(folders.read(path, MAX_TEXT_BYTES))
        return
    for file in files:
        text = None
        with suppress(OSError):  # it is too large, or gone
            text = text_of(folders.read(file, MAX_TEXT_BYTES))
        yield file, text
