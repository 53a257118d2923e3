"""Keeps reasoning that a model writes between think tags out of the chat."""

import re

OPEN, CLOSE = "<think>", "</think>"
_PARTS = re.compile(
    r"""
    (?P<code> ```.*?(?:```|\Z) | ~~~.*?(?:~~~|\Z) | `[^`\n]*(?:`|\Z) )
    | (?P<mention> (?<=\w[ ])</?think>(?=[ .,]) | (?<=["'“])</?think>(?=["'”]) )
    | <think>.*?</think>
    | (?P<unclosed> (?<=[^\n])<think>.* )
    | <think>.*
    | (?P<unopened></think>)
    """,
    re.DOTALL | re.VERBOSE,
)


def was_opened(raw: str) -> bool:
    """Whether the text closes a tag that the chat template must have opened."""
    if CLOSE not in raw:
        return False
    tags = (part for part in _PARTS.finditer(raw) if not part["code"] and not part["mention"])
    return bool((first := next(tags, None)) and first["unopened"])


def visible(raw: str, *, opened: bool, whole: bool) -> str:
    """What people may see of a reply. Until it is whole, anything that could still become a tag is held back."""
    if opened or was_opened(raw):
        raw = raw.partition(CLOSE)[2]
    if "<" not in raw:
        return raw.strip()
    # In a whole reply, a tag that opens within a line and never closes was only talked about.
    text = _PARTS.sub(lambda part: part["code"] or part["mention"] or (whole and part["unclosed"]) or "", raw.lstrip())
    before, bracket, rest = text.rpartition("<")
    if bracket and not whole and (OPEN.startswith(f"<{rest}") or CLOSE.startswith(f"<{rest}")):
        text = before
    return text.strip()
