"""SKILL.md, as https://agentskills.io/specification has it and as people really save it."""

import json
import re
import unicodedata
from dataclasses import dataclass
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from skills.allowed import Allowed, read_allowed

MAIN = "SKILL.md"
MAX_BYTES = 1 << 20
MAX_FRONT_MATTER = 16_000
MAX_BRACKETS = 200  # the parser's time grows with the square of their depth
MAX_NAME = 64
MAX_DESCRIPTION = 1024
# Given every code page there is, a short file often fits a rare one best.
_ENCODINGS = [
    "ascii",
    "utf-8",
    "utf-8-sig",
    "utf-16",
    "utf-32",
    "gb18030",
    "cp950",
    "cp932",
    "cp949",
    "cp1252",
    "cp1251",
]
_NAME = re.compile(r"[^\W_]+(-[^\W_]+)*")
_OPENING = re.compile(r"\s*---[ \t]*\n")
_CLOSING = re.compile(r"^---[ \t]*$", re.MULTILINE)
_FIELD = re.compile(r"^([\w-]+):[ \t]+(\S.*(?:\n[ \t]+.*)*)", re.MULTILINE)

# YAML would silently drop "#general" and all after it, as a comment.
_WITH_HASH = re.compile(r"^(description):[ \t]+((?=[^\s\"'>|].* #\S).*(?:\n[ \t]+.*)*)", re.MULTILINE)


class SkillError(Exception):
    """A skill cannot be used or installed. The message names the cause."""


@dataclass(frozen=True, slots=True)
class Card:
    """What the front matter says."""

    name: str
    description: str
    allowed: Allowed | None  # None sets no limit
    requires: tuple[str, ...]


def spelled(name: str) -> str:
    """A name in its one spelling. Telegram's menu, for one, has underscores for hyphens."""
    return re.sub(r"[\s_]+", "-", unicodedata.normalize("NFKC", name).strip().lower())


def text_of(data: bytes) -> str | None:
    """Any file that a person saved, or None if it is not text. Blocks."""
    import chardet

    encoding = chardet.detect(data, max_bytes=len(data) + 1, include_encodings=_ENCODINGS)["encoding"]
    text = data.decode(encoding or "utf-8", "replace")  # it takes a coloured log for binary
    return None if "\0" in text else text


def decode(data: bytes) -> str:
    if len(data) > MAX_BYTES:
        raise SkillError(f"{MAIN} is over {MAX_BYTES >> 20} MB: move the details to other files")
    if (text := text_of(data)) is None:
        raise SkillError(f"{MAIN} is not text: save it as UTF-8")
    return re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff"))


def split(text: str) -> tuple[str, str]:
    """The front matter, on the lines that it has in the file, and the body."""
    if not (opening := _OPENING.match(text)):
        raise SkillError(f"{MAIN} must begin with front matter: a name and a description between two lines of ---")
    if not (closing := _CLOSING.search(text, opening.end())):
        raise SkillError(f"the front matter of {MAIN} has no closing line of ---")
    if closing.start() > MAX_FRONT_MATTER:
        raise SkillError(f"the front matter of {MAIN} is over {MAX_FRONT_MATTER:,} characters")
    return "\n" * opening[0].count("\n") + text[opening.end() : closing.start()], text[closing.end() :].strip()


def parse(text: str, folder_name: str) -> Card:
    fields = {re.sub("[-_]", "", str(key).lower()): value for key, value in _fields(split(text)[0]).items()}
    name, description = fields.get("name") or folder_name, fields.get("description")
    if not isinstance(name, str) or len(name := spelled(name)) > MAX_NAME or not _NAME.fullmatch(name):
        raise SkillError(f"the name in {MAIN} must be 1 to {MAX_NAME} letters and digits, with single hyphens between")
    if not isinstance(description, str) or not (description := _one_line(description)):
        raise SkillError(f"{MAIN} needs a description, as text")
    tools = fields.get("allowedtools", "")
    if not isinstance(tools, str | list) or not all(isinstance(each, str) for each in tools):
        raise SkillError(f"allowed-tools in {MAIN} must be tool names, in a line or a list")
    # Other agents keep other things under `requires`, such as a mapping of programs.
    requires = metadata.get("requires") if isinstance(metadata := fields.get("metadata"), dict) else None
    return Card(
        name,
        description[:MAX_DESCRIPTION],
        None if tools == "" else read_allowed(_one_line(tools if isinstance(tools, str) else " ".join(tools))),
        tuple(_one_line(requires).split()) if isinstance(requires, str) else (),
    )


def _one_line(text: str) -> str:
    return "".join(filter(str.isprintable, " ".join(text.split())))


def _load(text: str) -> Any:
    try:
        return YAML(typ="base").load(text)  # every value is text, so `name: 2048` is a name
    except MarkedYAMLError as error:
        raise SkillError(f"line {error.problem_mark.line + 1} of {MAIN} is not valid YAML: {error.problem}") from None
    except YAMLError, ValueError, TypeError, KeyError, AssertionError, OverflowError, RecursionError:
        raise SkillError(f"the front matter of {MAIN} is not valid YAML") from None


def _fields(front: str) -> dict[Any, Any]:
    if front.count("[") + front.count("{") > MAX_BRACKETS:
        raise SkillError(f"the front matter of {MAIN} has over {MAX_BRACKETS} opening brackets")
    front = _WITH_HASH.sub(_quoted, front.replace("\xa0", " "))  # as pasted from a web page
    try:
        fields = _load(front)
    except SkillError:
        fields = _load(_FIELD.sub(_as_meant, front))
    if not isinstance(fields, dict):
        raise SkillError(f"the front matter of {MAIN} must be lines of `key: value`, with a name and a description")
    return fields


def _as_meant(field: re.Match[str]) -> str:
    """Quote a value that is prose rather than YAML, such as `Use when: asked`."""
    try:
        _load(field[0])
    except SkillError:
        return _quoted(field)
    return field[0]


def _quoted(field: re.Match[str]) -> str:
    if re.search(r"\n\s+allowed.?tools:", field[0], re.IGNORECASE):  # a limit must not vanish into prose
        return field[0]
    return f"{field[1]}: {json.dumps(field[2], ensure_ascii=False)}" + "\n" * field[2].count("\n")
