"""Keeps reasoning that a model writes between think tags out of the chat."""

import re

_NAMES = ("think", "thinking", "thought")
_NAME = f"(?:{'|'.join(_NAMES)})"
_TAGS = [f"{slash}{name}>" for slash in ("", "/") for name in _NAMES]
CLOSE = re.compile(f"</{_NAME}>")
_PARTS = re.compile(
    rf"""
    (?P<code> ```.*?(?:```|\Z) | ~~~.*?(?:~~~|\Z) | `[^`\n]*(?:`|\Z) )
    | (?P<mention> (?<=\w[ ])</?{_NAME}>(?=[ .,]) | (?<=["'“])</?{_NAME}>(?=["'”]) )
    | <(?P<name>{_NAME})>.*?</(?P=name)>
    | (?P<unclosed> (?<=[^\n])<{_NAME}>.* )
    | <{_NAME}>.*
    | (?P<unopened></{_NAME}>)
    """,
    re.DOTALL | re.VERBOSE,
)


def was_opened(raw: str) -> bool:
    """Whether the text closes a tag that the chat template must have opened."""
    if not CLOSE.search(raw):
        return False
    tags = (part for part in _PARTS.finditer(raw) if not part["code"] and not part["mention"])
    return bool((first := next(tags, None)) and first["unopened"])


def visible(raw: str, *, opened: bool, whole: bool) -> str:
    """What people may see of a reply. Until it is whole, anything that could still become a tag is held back."""
    if opened or was_opened(raw):
        raw = "".join(CLOSE.split(raw, 1)[1:])
    if "<" not in raw:
        return raw.strip()
    # In a whole reply, a tag that opens within a line and never closes was only talked about.
    text = _PARTS.sub(lambda part: part["code"] or part["mention"] or (whole and part["unclosed"]) or "", raw.lstrip())
    before, bracket, rest = text.rpartition("<")
    if bracket and not whole and any(tag.startswith(rest) for tag in _TAGS):
        text = before
    return text.strip()
