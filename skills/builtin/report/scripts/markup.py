"""Markdown as blocks of styled text, for documents and slides. HTML in it stays text."""

import io
import re
import sys
import unicodedata
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline
from markdown_it.tree import SyntaxTreeNode as Node
from PIL import Image, ImageOps

MAX_BYTES = 2 << 20
INK, MUTED, NAVY, ACCENT, TINT = "1F2937", "6B7280", "1F3A5F", "2563A8", "EEF3F9"
_LONGEST_SIDE = 2400
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_STRONG = re.compile(r"\*\*[^*\s](?:[^*\n]*[^*\s])?\*\*")
_SCRIPTS = {"ja-JP": "[\u3040-\u30ff]", "ko-KR": "[\uac00-\ud7af]", "zh-CN": "[\u4e00-\u9fff]"}
FONTS = {"ja-JP": "Yu Gothic", "ko-KR": "Malgun Gothic", "zh-CN": "Microsoft YaHei"}


class BadInput(Exception):
    """Its text names the cause."""


class Span(NamedTuple):
    text: str
    styles: frozenset[str] = frozenset()  # strong, em, s, code_inline or citation
    link: str = ""


class Picture(NamedTuple):
    data: bytes
    media_type: str
    width: int
    height: int


def _strong_in_cjk(state: StateInline, silent: bool) -> bool:
    """CommonMark does not close **要点：** unless a space follows, and Chinese has none."""
    match = _STRONG.match(state.src, state.pos, state.posMax)
    if silent or not match or not east_asian(state.src[state.pos : match.end() + 1]):
        return False
    end, state.pos, state.posMax = state.posMax, match.start() + 2, match.end() - 2
    state.push("strong_open", "strong", 1)
    state.md.inline.tokenize(state)
    state.push("strong_close", "strong", -1)
    state.pos, state.posMax = match.end(), end
    return True


def _times(state: StateInline, silent: bool) -> bool:
    """As emphasis, 2*3*4 would read 234."""
    if found := bool(re.fullmatch(r"\d\*\d", state.src[state.pos - 1 : state.pos + 2])):
        state.pending += "" if silent else "*"
        state.pos += 1
    return found


class Markdown(MarkdownIt):
    def __init__(self) -> None:
        super().__init__("js-default")
        self.inline.ruler.before("emphasis", "strong_in_cjk", _strong_in_cjk)
        self.inline.ruler.before("emphasis", "times", _times)

    def validateLink(self, url: str) -> bool:
        return bool(re.match("https?:|mailto:|[^:]*$", url, re.IGNORECASE))


def read(path: Path) -> str:
    if path.stat().st_size > MAX_BYTES:
        raise BadInput(f"{path} is larger than {MAX_BYTES >> 20} MB.")
    return _NOT_IN_XML.sub("", path.read_text("utf-8-sig"))


def east_asian(text: str) -> str:
    """The language, which decides the shapes of Han characters, or nothing."""
    return next((language for language, script in _SCRIPTS.items() if re.search(script, text)), "")


def ems(text: str) -> float:
    """A generous estimate of the width in a sans-serif font."""

    def width(character: str) -> float:
        if unicodedata.east_asian_width(character) in "WF" or character in "MWmw@%—…":
            return 1.0
        return 0.32 if character in " .,:;'!|ijlftI" else 0.76 if character.isupper() else 0.58

    return sum(map(width, text))


def spans(node: Node, styles: frozenset[str] = frozenset(), link: str = "") -> Iterator[Span]:
    for child in node.children:
        if child.type in ("text", "code_inline", "citation"):
            yield Span(child.content, styles | {child.type}, link)
        elif child.type in ("softbreak", "hardbreak"):
            yield Span("\n")
        elif child.type == "link":
            yield from spans(child, styles, str(child.attrs["href"]))
        elif child.type != "image":
            yield from spans(child, styles | {child.type}, link)


def text_of(node: Node) -> str:
    return "".join(span.text for span in spans(node))


def images(node: Node) -> list[Node]:
    return [inner for inner in node.walk() if inner.type == "image"]


def cells(table: Node) -> list[list[Node]]:
    return [row.children for part in table.children for row in part.children]


def is_figures(table: Node, index: int) -> bool:
    """Whether a column belongs on the right."""
    head, *body = (row[index] for row in cells(table))
    if style := head.attrs.get("style"):
        return "right" in str(style)
    return index > 0 and all(re.fullmatch(r"[-+−–$€£¥(]*[\d.,\s]*[%)kKMB€元万亿]*", text_of(cell)) for cell in body)


def shares(table: Node) -> list[float]:
    """Each column's part of the width: room for its longest word, and more for much text."""
    columns = [[text_of(cell) for cell in column] for column in zip(*cells(table), strict=True)]
    words = [max(map(ems, " ".join(texts).split()), default=0) for texts in columns]
    needs = [2 + min(12, word) + min(40, max(map(ems, texts))) / 3 for word, texts in zip(words, columns, strict=True)]
    return [need / sum(needs) for need in needs]


def picture(image: Node, folder: Path) -> Picture:
    source = unquote(str(image.attrs["src"]))
    if "://" in source:
        raise BadInput(f"The picture {source} is on the web. Use a file, or link to it.")
    try:
        with Image.open(folder / source) as opened:
            kind = "JPEG" if opened.format in ("JPEG", "MPO") else "PNG"
            opened.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
            upright = ImageOps.exif_transpose(opened).convert("RGB" if kind == "JPEG" else "RGBA")
    except (OSError, Image.DecompressionBombError) as error:
        raise BadInput(f"The picture {source} cannot be used: {error}") from None
    upright.save(out := io.BytesIO(), kind, quality=90)
    return Picture(out.getvalue(), f"image/{kind.lower()}", *upright.size)


def run(main: Callable[[], None]) -> None:
    try:
        main()
    except (BadInput, OSError, UnicodeDecodeError) as error:
        sys.exit(f"Nothing was written. {error}")
