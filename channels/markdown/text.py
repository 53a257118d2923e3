"""Bare text, and the layout that all renderers share."""

from collections.abc import Callable, Iterable, Iterator
from itertools import groupby, takewhile
from typing import NamedTuple

from channels.markdown.document import BULLET, QUOTE, Block, Code, Content, Document, Prose, Span, Table

RULE = "──────────"
WIDEST_COLUMN = 60  # a longer cell overflows, rather than padding every other row to match


class Placed(NamedTuple):
    block: Block
    gap: str  # what separates it from the block before
    first: str  # the prefix of its first line
    rest: str  # the prefix of its other lines


def utf16_length(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode("utf-16-le", "surrogatepass")) // 2


def to_text(document: Document) -> str:
    return assemble(document, content_text, bullet="•")


def lay_out(document: Document, bullet: str, quote: str = "> ") -> Iterator[Placed]:
    before: Block | None = None
    for block in document.blocks:
        if not block.inside:
            yield Placed(block, "\n\n" if before else "", "", "")
        else:
            pairs = zip(before.inside if before else (), block.inside, strict=False)
            shared = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
            markers = [container.marker for container in block.inside]
            opening = [quote if m == QUOTE else f"{bullet if m == BULLET else m} " for m in markers]
            going_on = [quote if m == QUOTE else " " * (len(m) + 1) for m in markers]
            indent = "".join(going_on[:shared])
            gap = "" if not before else "\n" if _is_tight(before, block, shared) else f"\n{indent.rstrip()}\n"
            yield Placed(block, gap, indent + "".join(opening[shared:]), "".join(going_on))
        before = block


def _is_tight(before: Block, block: Block, shared: int) -> bool:
    """A list's next item, and a list inside an item, follow without an empty line."""
    if shared == len(block.inside) or (marker := block.inside[shared].marker) == QUOTE:
        return False
    if shared < len(before.inside):
        sibling = before.inside[shared].marker
        return sibling != QUOTE and (sibling == BULLET) == (marker == BULLET)
    return shared > 0 and block.inside[shared - 1].marker != QUOTE and marker in (BULLET, "1.")


def assemble(document: Document, render: Callable[[Content], str], bullet: str) -> str:
    return "".join(
        gap + first + render(block.content).replace("\n", "\n" + rest)
        for block, gap, first, rest in lay_out(document, bullet)
    )


def content_text(content: Content) -> str:
    match content:
        case Prose(spans):
            return _spans_text(spans).strip()
        case Code(text):
            return text.removesuffix("\n")
        case Table():
            return _aligned(content)
        case _:
            return RULE


def unlinked(spans: Iterable[Span], keep: Callable[[str, str], bool] = lambda label, url: False) -> Iterator[Span]:
    """Writes each link's target after its label, unless `keep(label, url)` says that it can stay a link."""
    for url, run in groupby(spans, lambda span: span.url):
        parts = list(run)
        label = "".join(span.text for span in parts)
        if not url or keep(label, url):
            yield from parts
        else:
            yield from (span._replace(url="") for span in parts)
            if label != url and label != (target := url.removeprefix("mailto:")):
                yield Span(f" ({target})")


def _spans_text(spans: Iterable[Span]) -> str:
    return "".join(span.text for span in unlinked(spans))


def _aligned(table: Table) -> str:
    import wcwidth  # its tables are large, and most answers have no use for them

    rows = [[" ".join(_spans_text(cell).split()) for cell in row] for row in table.rows]
    widths = [min(max(1, *map(wcwidth.width, column)), WIDEST_COLUMN) for column in zip(*rows, strict=True)]
    pads = [{"right": wcwidth.rjust, "center": wcwidth.center}.get(align, wcwidth.ljust) for align in table.aligns]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join(
        "  ".join(pad(cell, width) for pad, cell, width in zip(pads, row, widths, strict=True)).rstrip() for row in rows
    )
