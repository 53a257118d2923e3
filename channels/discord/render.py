"""Documents and buttons as Discord's message payloads."""

from collections.abc import Sequence
from dataclasses import replace

from discord import AllowedMentions, MessageFlags

from channels.discord.api import Json
from channels.markdown import Block, Code, Document, to_markdown
from channels.messages import Button

MAX_TEXT = 2000
ROW = 5  # buttons in a row, and rows in a message
NO_PINGS: Json = {"allowed_mentions": AllowedMentions.none().to_dict()}  # an edit is parsed afresh, so it needs it too


def text(document: Document) -> str:
    return to_markdown(Document(tuple(map(_fenceable, document.blocks))), tables=False, headings=3, escape="|")


def _fenceable(block: Block) -> Block:
    """Discord has no longer fence: any three backticks end the code."""
    if isinstance(code := block.content, Code) and "```" in code.text:
        return block._replace(content=replace(code, text=code.text.replace("``", "`\u200b`\u200b")))
    return block


def message(document: Document, buttons: Sequence[Button] = ()) -> Json:
    keys = [
        {"type": 2, "style": 2, "label": button.label, "custom_id": f"{index}:{button.command}"}  # ids must differ
        for index, button in enumerate(buttons[: ROW * ROW])
    ]
    rows = [{"type": 1, "components": keys[start : start + ROW]} for start in range(0, len(keys), ROW)]
    return NO_PINGS | {"content": text(document), "components": rows, "flags": MessageFlags(suppress_embeds=True).value}
