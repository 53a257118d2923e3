"""Markdown again, in the form that most platforms read alike."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import groupby
from unicodedata import category

from channels.markdown.document import BULLET, Code, Content, Document, Prose, Span, Spans, Table
from channels.markdown.text import assemble, content_text

_NO_WIDTH = "\u200b"
_MARKUP = re.compile(
    r"""\\(?![^\W_]|[ ]\S) | ` | (?<![ ])\* | \*(?![ ]\S) | (?<![^\W_])_ | _(?![^\W_])
    | (?<![^~])~ | ~(?![^~]) | (?<=\])[(:] | <(?![\s=]|\d+\s) | &(?=\#?\w+;)""",
    re.VERBOSE,
)
_BRACKETED = r"\([\w.,%-]*\)"  # as in Wikipedia's addresses
_BARE_URL = re.compile(rf"(https?://(?:[\w./~%#?=&+:@,!-]|{_BRACKETED})*(?:[\w/]|{_BRACKETED}))")
_LINE_MARKUP = re.compile(r"^(\d{1,9}(?=[.)](?:\s|$))|(?=>|(?:#{1,6}|[+*-])(?:\s|$)|[-=|:][-=|: \t]*$))", re.MULTILINE)
_ALIGNS = {"": "---", "left": ":--", "center": ":-:", "right": "--:"}


def to_markdown(
    document: Document,
    *,
    tables: bool = True,
    headings: int = 6,
    defuse: Callable[[str], str] = str,
    escape: str = "",
) -> str:
    """Without `tables` they become aligned code. Headings deeper than `headings` become bold lines.

    `defuse` rewrites the text outside code, and what it returns is shown literally. `escape` lists
    further punctuation that this platform reads as markup, such as "$".
    """
    return assemble(document, _Writer(tables, headings, defuse, escape).content, BULLET)


@dataclass(frozen=True, slots=True)
class _Writer:
    tables: bool
    headings: int
    defuse: Callable[[str], str]
    escape: str

    def content(self, content: Content) -> str:
        match content:
            case Prose(spans, heading) if 0 < heading <= self.headings:
                title = self._spans(spans).replace("\n", " ")
                return f"{'#' * heading} " + re.sub(r"(?<!\S)(?=#+\s*$)", r"\\", title)
            case Prose(spans, heading):
                text = self._spans(tuple(span._replace(bold=True) for span in spans) if heading else spans)
                return _LINE_MARKUP.sub(r"\1\\", "\n".join(filter(None, map(str.strip, text.split("\n")))))
            case Table(rows, aligns) if self.tables:
                cells = [[self._spans(cell).replace("|", r"\|").replace("\n", " ") for cell in row] for row in rows]
                cells.insert(1, [_ALIGNS[align] for align in aligns])
                return "\n".join(f"| {' | '.join(row)} |" for row in cells)
            case Code() | Table():
                fence = _backticks(text := content_text(content), 3)
                return f"{fence}{content.language if isinstance(content, Code) else ''}\n{text}\n{fence}"
            case _:
                return "___"  # dashes or stars would merge with a list's marker

    def _spans(self, spans: Spans) -> str:
        runs = [(marks, self._links(tuple(run))) for marks, run in groupby(spans, _marks)]
        out: list[str] = []
        for index, (marks, text) in enumerate(runs):
            if not marks or text.isspace():
                out.append(text)
                continue
            marked_before, before = runs[index - 1] if index else ((), " ")
            marked_after, after = runs[index + 1] if index + 1 < len(runs) else ((), " ")
            lead, core, trail = text[: -len(text.lstrip())], text.strip(), text[len(text.rstrip()) :]
            tight_before = not lead and _touches(before[-1], marked_before)
            tight_after = not trail and _touches(after[0], marked_after)
            for mark in marks:
                # A marker between a word and punctuation is read as literal, unless something parts them.
                left = _NO_WIDTH * (tight_before and _is_punctuation(core[0]))
                right = _NO_WIDTH * (tight_after and _is_punctuation(core[-1]))
                core = f"{mark}{left}{core}{right}{mark}"
            out.append(lead + _NO_WIDTH * (tight_before and bool(marked_before)) + core + trail)
        return "".join(out)

    def _links(self, spans: Spans) -> str:
        out: list[str] = []
        for url, run in groupby(spans, lambda span: span.url):
            text = ""
            for code, parts in groupby(run, lambda span: span.code):
                literal = "".join(span.text for span in parts)
                text += _code(literal) if code else self._literal(literal, in_link=bool(url))
            if url:
                if out and out[-1].endswith("!") and "!" not in self.escape:  # it would make the link a picture
                    out[-1] = out[-1][:-1] + r"\!"
                text = f"[{text}]({url.replace('(', '%28').replace(')', '%29')})"
            out.append(text)
        return "".join(out)

    def _literal(self, text: str, in_link: bool) -> str:
        text = self.defuse(text)
        if in_link:
            return _escaped(text, self.escape + "[]")
        # A backslash in a bare address would become part of it, so such an address goes in brackets.
        parts = _BARE_URL.split(text)
        parts[::2] = [_escaped(part, self.escape) for part in parts[::2]]
        parts[1::2] = [f"<{url}>" if _MARKUP.search(url) else url for url in parts[1::2]]
        return "".join(parts)


def _escaped(text: str, extra: str) -> str:
    pattern = re.compile(f"{_MARKUP.pattern}|[{re.escape(extra)}]", re.VERBOSE) if extra else _MARKUP
    return pattern.sub(r"\\\g<0>", text)


def _marks(span: Span) -> tuple[str, ...]:
    """Innermost first."""
    stars = "*" * (2 * span.bold + span.italic)
    return ("~~",) * span.strike + (stars,) * bool(stars)


def _touches(neighbour: str, marks: tuple[str, ...]) -> bool:
    return not neighbour.isspace() and (bool(marks) or category(neighbour)[0] != "P")


def _is_punctuation(character: str) -> bool:
    return category(character)[0] in "PS"


def _backticks(text: str, at_least: int) -> str:
    return "`" * max(at_least, 1 + max(map(len, re.findall("`+", text)), default=0))


def _code(text: str) -> str:
    padded = "`" in (text[0], text[-1]) or (text[0] == text[-1] == " " and not text.isspace())
    ticks, pad = _backticks(text, 1), " " * padded
    return f"{ticks}{pad}{text}{pad}{ticks}"
