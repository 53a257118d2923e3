"""An outline's slides, and the fitting of their text. Lengths are in points."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

import markup
from markdown_it.tree import SyntaxTreeNode as Node
from markup import BadInput, Span

LINE, GAP, INDENT = 1.25, 0.55, 36  # the first two are multiples of the font's size
Item = TypeVar("Item")


class Line(NamedTuple):
    spans: list[Span]
    level: int = 0
    marker: str = ""  # a bullet, or the item's number


@dataclass
class Slide:
    title: str
    cover: bool
    lines: list[Line] = field(default_factory=list)
    figures: list[Node] = field(default_factory=list)  # pictures and tables
    notes: list[str] = field(default_factory=list)


def _add(slide: Slide, node: Node, level: int = -1, marker: str = "") -> None:
    match node.type:
        case "table":
            slide.figures.append(node)
        case "fence" | "code_block":
            slide.lines.append(Line([Span(node.content.rstrip("\n"), frozenset({"code_inline"}))]))
        case "paragraph" | "heading":
            slide.figures += markup.images(node)
            if markup.text_of(node).strip():
                styles = frozenset({"strong"} if node.type == "heading" else ())
                slide.lines.append(Line(list(markup.spans(node, styles)), min(3, max(0, level)), marker))
        case "bullet_list" | "ordered_list":
            for number, item in enumerate(node.children, int(node.attrs.get("start", 1))):
                own = str(number) if node.type == "ordered_list" else "•"
                for index, child in enumerate(item.children):
                    _add(slide, child, level + 1, "" if index else own)
        case "blockquote":
            slide.notes += [markup.text_of(inner) for inner in node.walk() if inner.type == "inline"]


def parse(text: str) -> list[Slide]:
    slides: list[Slide] = []
    for node in Node(markup.Markdown().disable("lheading").parse(text)).children:  # --- only separates
        if node.tag in ("h1", "h2"):
            slides.append(Slide(markup.text_of(node), node.tag == "h1"))
        elif slides:
            _add(slides[-1], node)
        else:
            break
    if not slides:
        raise BadInput("Start the outline with the deck's title: # Title")
    return slides


def height(spans: Iterable[Span], size: float, width: float) -> float:
    """How tall the text is once it is wrapped."""
    room, lines, used = max(1, width / size), 1, 0.0
    for text, styles, _ in spans:
        for word in re.findall(r"[^\s\u2e80-\uffff]+ *|\s|.", text):
            wide = markup.ems(word) * (1.08 if "strong" in styles else 1)
            wide = max(wide, 0.62 * len(word)) if "code_inline" in styles else wide
            if word == "\n" or (used and used + wide > room):
                lines, used = lines + 1, 0
            more, used = divmod(used + wide, room + 0.001)
            lines += int(more)
    return lines * size * LINE


def line_size(line: Line, size: int) -> int:
    is_code = all("code_inline" in span.styles for span in line.spans)
    return size - 4 if line.level or is_code else size


def line_height(line: Line, size: int, width: float) -> float:
    own = line_size(line, size)
    return height(line.spans, own, width - INDENT * (line.level + bool(line.marker))) + GAP * own


def pages(
    items: Sequence[Item], measure: Callable[[Item, int], float], room: Callable[[int], float], sizes: Sequence[int]
) -> tuple[int, list[list[Item]]]:
    """The largest size at which the fewest slides are needed, and what goes on each."""

    def cut(size: int) -> Iterator[list[Item]]:
        page: list[Item] = []
        left = room(size)
        for item in items:
            if (need := measure(item, size)) > left:
                yield page
                page, left = [], room(size)
            page.append(item)
            left -= need
        yield page

    possible = [size for size in sizes if all(measure(item, size) <= room(size) for item in items)]
    if not possible:
        raise BadInput("one paragraph or row is too long for a slide. Shorten it, or move it to the notes.")
    return min(((size, list(cut(size))) for size in possible), key=lambda choice: len(choice[1]))
