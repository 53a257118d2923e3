"""A document in the part of Markdown that DingTalk shows."""

from collections.abc import Sequence
from urllib.parse import quote

import orjson

from channels.markdown import Block, Content, Document, Prose, Span, Table, to_markdown, to_text
from channels.markdown.document import BULLET, Row
from channels.markdown.text import assemble
from channels.messages import Button

MAX_TEXT = 12_000  # of the 15,000 bytes that a group takes
BUTTON_BYTES = 2_500


def size(document: Document) -> int:
    """Bytes, as a JSON string."""
    return len(orjson.dumps(markdown(document)))


def markdown(document: Document, *, tables: bool = False) -> str:
    def write(content: Content) -> str:
        if isinstance(content, Table) and not tables:
            header, *rows = content.rows
            items = [_labelled(header, row) for row in rows] or [_labelled(((),) * len(header), header)]
            return "\n".join(f"{BULLET} {_block(item)}" for item in items if item.spans)
        text = _block(content)
        return text.replace("\n", "  \n") if isinstance(content, Prose) else text  # a bare newline may be dropped

    return assemble(document, write, BULLET) or "…"


def title(document: Document) -> str:
    """What the chat list and notifications show."""
    return " ".join(to_text(Document(document.blocks[:1])).split())[:40] or "…"


def choices(buttons: Sequence[Button]) -> str:
    """Links that make the reader send a command. Real buttons would need a card template."""
    links = " | ".join(
        f"[{_block(Prose((Span(label),)))}](dtmd://dingtalkclient/sendMessage?content={quote(command, safe='')})"
        for label, command in ((b.label.replace("[", "(").replace("]", ")"), b.command) for b in buttons)
    )
    return f"\n\n{links}" if 0 < len(orjson.dumps(links)) - 2 <= BUTTON_BYTES else ""


def _block(content: Content) -> str:
    return to_markdown(Document((Block(content),)))


def _labelled(header: Row, row: Row) -> Prose:
    spans: list[Span] = []
    for name, cell in zip(header, row, strict=True):
        if cell:
            label = [*(span._replace(bold=True) for span in name), Span(": ")] if name else []
            spans += [Span("; "), *label, *cell]
    return Prose(tuple(spans[1:]))
