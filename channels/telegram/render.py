"""A document as text and entities, which unlike Telegram's markup modes cannot fail to parse."""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby

from channels.markdown import Code, Content, Document, Prose, Span, Table, to_markdown, to_text, utf16_length
from channels.markdown.document import QUOTE
from channels.markdown.text import content_text, lay_out, unlinked
from channels.telegram.api import Json

MAX_TEXT = 4096
MAX_ENTITIES = 100

_STYLES = {"bold": "bold", "italic": "italic", "strike": "strikethrough", "code": "code"}
_WEB_ADDRESS = re.compile(r"https?://(?:[a-z0-9-]+\.)+[a-z]{2,}(?::\d{1,4})?(?=[/?#]|$)", re.IGNORECASE)
# Telegram finds handles by itself and notifies their owners, except in code and in the path of an address.
_HANDLE = re.compile(r"\bhttps?://(?:[a-z0-9-]+\.)+[a-z]{2,6}/[\w/@.-]*|(?P<handle>\B@\w{2,})", re.ASCII)


def size(document: Document) -> int:
    """The largest share of any limit, scaled to MAX_TEXT.

    The bare text has to fit too, in case the entities are refused. It spells out the link targets,
    which keeps the request far below Telegram's limit on raw size.
    """
    message = formatted(document)
    entity_share = -(-len(message["entities"]) * MAX_TEXT // MAX_ENTITIES)
    return max(utf16_length(message["text"]), utf16_length(to_text(document)), entity_share)


def bare(document: Document) -> Json:
    return {"text": _HANDLE.sub(lambda m: "＠" + m[0][1:] if m["handle"] else m[0], to_text(document))}


def needs_rich(document: Document) -> bool:
    """Old apps cannot show rich messages, so they are kept for what entities can only imitate."""
    return any(
        inside or isinstance(content, Table) or (isinstance(content, Prose) and content.heading)
        for content, inside in document.blocks
    )


def rich(document: Document) -> Json:
    return {"rich_message": {"markdown": to_markdown(document, escape="$<=|"), "skip_entity_detection": True}}


def formatted(document: Document) -> Json:
    writer = _Writer()
    # Quotations cannot nest, so only the outermost one shows.
    for quote, run in groupby(
        lay_out(document, bullet="•", quote=""), lambda p: next((c for c in p.block.inside if c.marker == QUOTE), None)
    ):
        start = None
        for block, gap, first, rest in run:
            writer.write(gap)
            start = writer.offset if start is None else start
            writer.write(first)
            writer.content(block.content, rest)
        if quote and start is not None:
            writer.mark("blockquote", start)
    return {"text": "".join(writer.parts), "entities": sorted(writer.entities, key=_outermost_first)}


def _outermost_first(entity: Json) -> tuple[int, int, bool]:
    return entity["offset"], -entity["length"], entity["type"] != "blockquote"


class _Writer:
    def __init__(self) -> None:
        self.parts: list[str] = []
        self.entities: list[Json] = []
        self.offset = 0

    def write(self, text: str) -> None:
        self.parts.append(text)
        self.offset += utf16_length(text)

    def mark(self, kind: str, start: int, **details: str) -> None:
        self.entities.append({"type": kind, "offset": start, "length": self.offset - start, **details})

    def content(self, content: Content, indent: str) -> None:
        start = self.offset
        if isinstance(content, Prose):
            for span in _without_pings(unlinked(content.spans, _can_link)):
                self._span(span._replace(bold=False) if content.heading else span, indent)
            if content.heading:
                self.mark("bold", start)
            return
        self.write(content_text(content))
        if isinstance(content, Code) and content.language:
            self.mark("pre", start, language=content.language)
        elif isinstance(content, Code | Table):
            self.mark("pre", start)

    def _span(self, span: Span, indent: str) -> None:
        start = self.offset
        self.write(span.text.replace("\n", "\n" + indent))
        if span.url:
            self.mark("text_link", start, url=span.url)
            span = span._replace(code=False)  # Telegram keeps only one of the two
        for style, kind in _STYLES.items():
            if getattr(span, style):
                self.mark(kind, start)


def _can_link(label: str, url: str) -> bool:
    """Telegram takes only public web addresses, and a handle in a link that it drops would ping."""
    return bool(_WEB_ADDRESS.match(url)) and not any(found["handle"] for found in _HANDLE.finditer(label))


def _without_pings(spans: Iterable[Span]) -> Iterator[Span]:
    """Turns handles into code, even one that changes style halfway."""
    for is_prose, run in groupby(spans, lambda span: not (span.code or span.url)):
        parts = list(run)
        text = "".join(span.text for span in parts)
        if not is_prose or "@" not in text:
            yield from parts
            continue
        handles = {index for found in _HANDLE.finditer(text) for index in range(*found.span("handle"))}
        offset = 0
        for span in parts:
            for code, indexes in groupby(range(offset, offset + len(span.text)), handles.__contains__):
                yield span._replace(text="".join(text[index] for index in indexes), code=code)
            offset += len(span.text)
