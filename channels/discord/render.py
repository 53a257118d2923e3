"""Documents and buttons as Discord's message payloads."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import batched

from discord import AllowedMentions, MessageFlags

from channels.discord.api import Json
from channels.markdown import Code, Content, Document, Prose, Rule, Span, to_markdown
from channels.markdown.text import RULE, unlinked
from channels.messages import Button

MAX_TEXT = 2000
ROW = 5  # buttons in a row, and rows in a message
NO_PINGS: Json = {"allowed_mentions": AllowedMentions.none().to_dict()}  # an edit is parsed afresh, so it needs it too


def text(document: Document) -> str:
    showable = Document(tuple(block._replace(content=_showable(block.content)) for block in document.blocks))
    return to_markdown(showable, tables=False, headings=3, escape="|", defuse=_no_small_print)


def _no_small_print(text: str) -> str:
    return text.replace("-# ", "-\u200b# ")


def _showable(content: Content) -> Content:
    match content:
        case Code(code) if "```" in code:  # Discord has no longer fence: any three backticks end the code
            return replace(content, text=code.replace("``", "`\u200b`\u200b"))
        case Prose(spans):
            return replace(content, spans=tuple(unlinked(spans, _can_mask)))
        case Rule():  # Discord has none, and would underline all between two
            return Prose((Span(RULE),))
    return content


def _can_mask(label: str, url: str) -> bool:
    """Discord shows the brackets of any other link."""
    return "://" not in label and not url.startswith("mailto:")


def message(document: Document, buttons: Sequence[Button] = ()) -> Json:
    keys = [
        {"type": 2, "style": 2, "label": button.label, "custom_id": f"{index}:{button.command}"}  # ids must differ
        for index, button in enumerate(buttons[: ROW * ROW])
    ]
    rows = [{"type": 1, "components": row} for row in batched(keys, ROW)]
    return NO_PINGS | {"content": text(document), "components": rows, "flags": MessageFlags(suppress_embeds=True).value}
