"""Cuts a document into pieces that each fit a platform's limit and render by themselves."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import accumulate, groupby
from typing import NamedTuple

from channels.markdown.document import Block, Code, Content, Document, Prose, Row, Span, Spans, Table, is_blank
from channels.markdown.text import RULE, unlinked

_BREAKS = [re.compile(pattern) for pattern in (r"\n", r"[.!?…][\"'”’)]*\s+|[。！？][”’」』）]*", r"\s+|[，、；]")]


def split(document: Document, measure: Callable[[Document], int], limit: int) -> list[Document]:
    if not document:
        return []
    if measure(document) <= limit:
        return [document]
    tape = _Tape([_divisible(block, measure, limit) for block in document.blocks], lambda d: measure(d) <= limit)
    pieces: list[Document] = []
    start, guess = 0, limit
    while start < len(tape.text):
        found = tape.piece(start, guess, bare=False) or tape.piece(start, guess, bare=True)
        if not found:
            raise ValueError(f"a limit of {limit} leaves no room for one character")
        piece, end = found
        start, guess = end, end - start
        if piece:
            pieces.append(piece)
    return pieces


def _divisible(block: Block, measure: Callable[[Document], int], limit: int) -> Block:
    """Every piece repeats its link's target and its table's header, so long ones become ordinary text."""
    content = block.content
    if isinstance(content, Table) and measure(Document((Block(replace(content, rows=content.rows[:1])),))) > limit / 2:
        content = Prose(tuple(_row_spans(content.rows)))
    if isinstance(content, Prose):
        content = Prose(tuple(unlinked(content.spans, lambda _, url: len(url) <= limit // 2)), content.heading)
    return Block(content, block.inside)


def _row_spans(rows: Iterable[Row]) -> Iterator[Span]:
    for row in rows:
        for column, cell in enumerate(row):
            if column:
                yield Span(" | ")
            yield from unlinked(cell)
        yield Span("\n")


class _Unit(NamedTuple):
    block: int
    span: Span
    rows: tuple[Row, ...] = ()  # what the span stands for, as long as it is not cut


def _units(index: int, content: Content) -> Iterator[_Unit]:
    match content:
        case Prose(spans):
            yield from (_Unit(index, span) for span in spans)
        case Table(rows):
            for group in (rows[:2], *((row,) for row in rows[2:])):  # the header never stands alone
                yield _Unit(index, Span("".join(span.text for span in _row_spans(group))), group)
        case _:
            yield _Unit(index, Span(content.text if isinstance(content, Code) else RULE[0]))


class _Tape:
    """The document as one string, any stretch of which can be turned back into a document."""

    def __init__(self, blocks: list[Block], fits: Callable[[Document], bool]) -> None:
        self.blocks, self.fits = blocks, fits
        self.units = [unit for index, block in enumerate(blocks) for unit in _units(index, block.content)]
        self.text = "".join(unit.span.text for unit in self.units)
        self.starts = list(accumulate((len(unit.span.text) for unit in self.units), initial=0))
        # A heading belongs with what follows it.
        ends = {unit.block: end for unit, end in zip(self.units, self.starts[1:], strict=True)}
        self.block_ends = [0, *(end for index, end in ends.items() if not _is_heading(blocks[index].content))]

    def piece(self, start: int, guess: int, bare: bool) -> tuple[Document, int] | None:
        """The next piece and its end. `bare` gives up formatting, for when that alone is over the limit."""
        ceiling = len(self.text)
        while (reach := self._reach(start, guess, ceiling, bare)) > start:
            end = self._boundary(start, reach)
            piece = self._cut(start, end, bare)
            if not piece or self.fits(piece):  # a shorter stretch can be larger once rendered
                return piece, end
            ceiling = end - 1
        return None

    def _reach(self, start: int, guess: int, ceiling: int, bare: bool) -> int:
        """How far a piece can go, to within a few percent: each try costs a rendering."""
        low, high = start, ceiling + 1
        end, step = min(start + guess, ceiling), guess // 32 + 1
        while high - low > 1 + (low - start) // 32 or (high > ceiling and low < ceiling):
            if self.fits(self._cut(start, end, bare)):
                low = end
            else:
                high = end
            end = min(low + step, ceiling) if high > ceiling else max(high - step, (low + high) // 2)
            step *= 4
        return low

    def _boundary(self, start: int, reach: int) -> int:
        """The best place to stop that leaves the piece at least half full."""
        if reach == len(self.text):
            return reach
        half = (start + reach) // 2
        if (block_end := self.block_ends[bisect_right(self.block_ends, reach) - 1]) > half:
            return block_end
        index = bisect_right(self.starts, reach) - 1
        if self.units[index].rows and self.starts[index] > start:
            return self.starts[index]
        for pattern in _BREAKS:
            if ends := [found.end() for found in pattern.finditer(self.text, half, reach)]:
                return ends[-1]
        import regex  # only text without any spaces gets this far

        graphemes = regex.findall(r"\X", self.text[start : reach + 1])
        return reach + 1 - len(graphemes[-1]) if len(graphemes) > 1 else reach

    def _cut(self, start: int, end: int, bare: bool) -> Document:
        blocks = [Block(Prose((Span(self.text[start:end]),)))] if bare else self._blocks(start, end)
        return Document(tuple(block for block in blocks if not is_blank(block.content)))

    def _blocks(self, start: int, end: int) -> Iterator[Block]:
        first, last = bisect_right(self.starts, start) - 1, bisect_left(self.starts, end)
        units = self.units[first:last]
        for index in {first, last - 1}:
            unit, offset = self.units[index], self.starts[index]
            text = unit.span.text[max(start - offset, 0) : end - offset]
            if len(text) < len(unit.span.text):
                units[index - first] = _Unit(unit.block, unit.span._replace(text=text))
        for (index, whole_rows), run in groupby(units, lambda unit: (unit.block, bool(unit.rows))):
            content, inside = self.blocks[index]
            if isinstance(content, Table) and whole_rows:
                rows = tuple(row for unit in run for row in unit.rows)
                content = replace(content, rows=rows if rows[0] is content.rows[0] else (content.rows[0], *rows))
            elif isinstance(content, Code):
                content = Code(next(run).span.text, content.language)
            elif isinstance(content, Prose | Table):
                heading = content.heading if isinstance(content, Prose) else 0
                content = Prose(_trimmed([unit.span for unit in run]), heading)
            yield Block(content, inside)


def _is_heading(content: Content) -> bool:
    return isinstance(content, Prose) and content.heading > 0


def _trimmed(spans: list[Span]) -> Spans:
    shown = [index for index, span in enumerate(spans) if not span.text.isspace()]
    if not shown:
        return ()
    spans = spans[shown[0] : shown[-1] + 1]
    spans[0] = spans[0]._replace(text=spans[0].text.lstrip())
    spans[-1] = spans[-1]._replace(text=spans[-1].text.rstrip())
    return tuple(spans)
