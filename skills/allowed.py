"""What a skill's `allowed-tools` lets the agent use."""

import re
from fnmatch import fnmatchcase
from typing import NamedTuple

_CLAUDE_NAMES = {
    "agent": "task",
    "askuserquestion": "ask_clarification",
    "edit": "str_replace",
    "multiedit": "str_replace",
    "read": "read_file",
    "skill": "load_skill",
    "todowrite": "write_todos",
    "webfetch": "web_fetch",
    "websearch": "web_search",
    "write": "write_file",
}


class Allowed(NamedTuple):
    patterns: tuple[str, ...]
    narrowed: tuple[str, ...]  # such as Bash(git:*): the whole tool would be more than that, so they grant nothing

    def permits(self, tool: str) -> bool:
        return any(fnmatchcase(tool.lower(), pattern) for pattern in self.patterns)


def _entries(line: str) -> list[str]:
    """Split at spaces and commas, except within parentheses."""
    entries, depth = [""], 0
    for character in re.sub(r"\s+", " ", line).replace(" (", "("):
        depth = max(0, depth + (character == "(") - (character == ")"))
        if character in " ,，" and not depth:
            entries.append("")
        else:
            entries[-1] += character
    return [entry.strip("\"'") for entry in entries if entry]


def read_allowed(line: str) -> Allowed:
    patterns, narrowed = [], []
    for entry in _entries(line):
        if "(" in (name := entry.lower().removesuffix("(*)")):
            narrowed.append(entry)
        else:
            patterns.append(_CLAUDE_NAMES.get(name, name))
    return Allowed(tuple(patterns), tuple(narrowed))
