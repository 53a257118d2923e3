"""Keeps reasoning that a model writes between think tags out of the chat."""

import re

OPEN, CLOSE = "<think>", "</think>"
_PARTS = re.compile(
    r"""
    (?P<code> ```.*?(?:```|\Z) | ~~~.*?(?:~~~|\Z) | `[^`\n]*(?:`|\Z) )
    | (?P<mention> (?<=\w[ ])</?think>(?=[ .,]) | (?<=["'“])</?think>(?=["'”]) )
    | <think>.*?(?:</think>|\Z)
    | (?P<unopened></think>)
    """,
    re.DOTALL | re.VERBOSE,
)


def was_opened(raw: str) -> bool:
    """Whether the text closes a tag that the chat template must have opened."""
    if CLOSE not in raw:
        return False
    # Reasoning may leave a code fence open, so a tag on a line of its own counts even there.
    if f"\n{CLOSE}\n" in raw and OPEN not in (before := raw.partition(CLOSE)[0]) and raw.count("```") % 2:
        return before.count("```") % 2 == 1
    tags = (part for part in _PARTS.finditer(raw) if not part["code"] and not part["mention"])
    return bool((first := next(tags, None)) and first["unopened"])


def visible(raw: str, *, opened: bool, whole: bool) -> str:
    """What people may see of a reply. Until it is whole, anything that could still become a tag is held back."""
    if opened or was_opened(raw):
        raw = raw.partition(CLOSE)[2]
    if "<" not in raw:
        return raw.strip()
    text = _PARTS.sub(lambda part: part["code"] or part["mention"] or "", raw)
    if (
        not whole
        and (start := text.rfind("<")) >= 0
        and (OPEN.startswith(text[start:]) or CLOSE.startswith(text[start:]))
    ):
        text = text[:start]
    return text.strip()
