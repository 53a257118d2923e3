"""Parsed Markdown. Blocks and spans carry their own context, so any run of them renders by itself."""

from dataclasses import dataclass, field
from typing import NamedTuple

QUOTE = ">"
BULLET = "-"


class Span(NamedTuple):
    text: str
    bold: bool = False
    italic: bool = False
    strike: bool = False
    code: bool = False
    url: str = ""  # http, https or mailto


Spans = tuple[Span, ...]
Row = tuple[Spans, ...]


@dataclass(frozen=True, slots=True)
class Prose:
    spans: Spans
    heading: int = 0  # 1 to 6, or 0 for a paragraph


@dataclass(frozen=True, slots=True)
class Code:
    text: str  # with its last newline, unless it was cut inside a line
    language: str = ""


@dataclass(frozen=True, slots=True)
class Table:
    rows: tuple[Row, ...]  # the header first; all have one cell for each column
    aligns: tuple[str, ...]  # left, center, right or empty


@dataclass(frozen=True, slots=True)
class Rule:
    pass


Content = Prose | Code | Table | Rule


class Container(NamedTuple):
    """A quotation or a list item."""

    marker: str  # QUOTE, BULLET, or a number such as "3."
    id: int  # tells it from its neighbours


class Block(NamedTuple):
    content: Content
    inside: tuple[Container, ...] = ()  # outermost first


@dataclass(frozen=True, slots=True)
class Document:
    blocks: tuple[Block, ...] = ()  # none of them is blank
    source: str = field(default="", compare=False)  # the Markdown; empty for a piece of a split document

    def __bool__(self) -> bool:
        return bool(self.blocks)


def is_blank(content: Content) -> bool:
    """Platforms refuse a message that holds only spaces and characters without width."""
    match content:
        case Prose(spans):
            text = "".join(span.text for span in spans)
        case Code(text):
            pass
        case _:
            return False
    return not "".join(text.split()).strip("\u200b\u200c\u200d\u200e\u200f\u2060\ufeff")
