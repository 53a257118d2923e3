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
# A line of shell, as simple commands and single characters between them. Whatever could hide a command is in neither.
_WORD_PART = r"""'[^']*'|"(?:\\.|\$\w|[^"\\`$])*+"|\\.|\$\w|>&\d|<(?!<)|[^'"\\`$<#();&|\n]"""
_PIECE = re.compile(rf"((?:{_WORD_PART})++)|(.)", re.DOTALL)


class Allowed(NamedTuple):
    patterns: tuple[str, ...]
    narrowed: tuple[str, ...]  # such as Read(./docs): the whole tool would be more than that, so they grant nothing
    commands: str  # from Bash(git:*) and the like: a pattern on each line

    def permits(self, tool: str) -> bool:
        return any(fnmatchcase(tool.lower(), pattern) for pattern in self.patterns)


def is_within(commands: str, line: str) -> bool:
    """Whether each command in a line of shell is `cd` or matches one of the patterns."""
    patterns = ["cd *", *commands.splitlines()]
    for command, between in _PIECE.findall(line):
        if between not in ";&|\n":
            return False
        spellings = (words := command.strip(" \t"), f"{words} ")  # so that `git *` covers `git` alone
        if words and not any(fnmatchcase(each, pattern) for each in spellings for pattern in patterns):
            return False
    return True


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
    patterns, narrowed, commands = [], [], []
    for entry in _entries(line):
        if "(" not in (name := entry.lower().removesuffix("(*)")):
            patterns.append(_CLAUDE_NAMES.get(name, name))
        elif name.startswith("bash(") and name.endswith(")"):
            commands += [re.sub(r":\*$", " *", each.strip()) for each in re.split(r"(?<=\*),", entry[5:-1])]
        else:
            narrowed.append(entry)
    whole = Allowed(tuple(patterns), tuple(narrowed), "")
    return whole if whole.permits("bash") else whole._replace(commands="\n".join(commands))
