"""From Markdown to a Document."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import TYPE_CHECKING
from urllib.parse import quote

from channels.markdown.document import (
    BULLET,
    QUOTE,
    Block,
    Code,
    Container,
    Document,
    Prose,
    Row,
    Rule,
    Span,
    Spans,
    Table,
    is_blank,
)

if TYPE_CHECKING:
    from markdown_it.token import Token

_UNSENDABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
_SEPARATORS = {0x2028: " ", 0x2029: " "}  # spaces to Python, but not to a parser that looks for the end of emphasis
_INLINE_MARKUP = re.compile(r"[\\`*_~\[<&|]|\$\$")
_LINE_MARKUP = re.compile(r"\n(?:[#>+=-]|\d+[.)]|[^\S\n]|(?<=[^\S\n]\n))")
_LINK = re.compile(r"https?://[^\s/]|mailto:\S", re.IGNORECASE)
_LANGUAGE = re.compile(r"[\w+#.-]{1,32}(?!\S)")


def parse(text: str) -> Document:
    clean = _sendable(text.replace("\r\n", "\n").replace("\r", "\n"))
    prose = "\n" + clean.rstrip()
    blocks: Iterable[Block]
    if _INLINE_MARKUP.search(prose) or _LINE_MARKUP.search(prose):
        from channels.markdown.tokens import tokenize  # plain prose never pays for the import

        blocks = _blocks(tokenize(clean + "\n" * (not clean.endswith("\n"))))
    else:
        blocks = (Block(Prose((Span(lines.strip("\n")),))) for lines in prose.split("\n\n"))
    return Document(tuple(block for block in blocks if not is_blank(block.content)), text)


def _sendable(text: str) -> str:
    return _UNSENDABLE.sub("\ufffd", text)


def _blocks(tokens: list[Token]) -> Iterator[Block]:
    inside: tuple[Container, ...] = ()
    numbers: dict[int, tuple[str, int]] = {}  # by depth: the last item's number as written and as shown
    stream = enumerate(tokens)
    for index, token in stream:
        match token.type:
            case "inline":
                opener = tokens[index - 1]
                heading = int(opener.tag[1]) if opener.type == "heading_open" else 0
                yield Block(Prose(_spans(token), heading), inside)
            case "fence" | "code_block":
                info = token.info.strip()
                language = found[0] if token.content.strip() and (found := _LANGUAGE.match(info)) else ""
                yield Block(Prose((Span(info.removeprefix(language).strip()),)), inside)
                yield Block(Code(token.content, language), inside)
            case "hr":
                yield Block(Rule(), inside)
            case "table_open":
                yield Block(_table(token for _, token in stream), inside)
            case "blockquote_open":
                inside += (Container(QUOTE, index),)
            case "ordered_list_open":
                numbers[len(inside)] = ("", 0)
            case "list_item_open":
                marker = BULLET
                if token.info:
                    written, shown = numbers[len(inside)]
                    shown = shown + 1 if token.info == written else int(token.info)
                    numbers[len(inside)] = (token.info, shown)
                    marker = f"{shown}."
                if tokens[index + 1].type == "list_item_close":  # an answer such as "42." is not an empty list
                    yield Block(Prose((Span(token.info + token.markup),)), inside)
                inside += (Container(marker, index),)
            case "blockquote_close" | "list_item_close":
                if tokens[index - 1].type == "blockquote_open":
                    yield Block(Prose((Span(QUOTE),)), inside[:-1])
                inside = inside[:-1]


def _table(tokens: Iterator[Token]) -> Table:
    rows: list[Row] = []
    cells: list[Spans] = []
    aligns: list[str] = []
    while (token := next(tokens)).type != "table_close":
        if token.type == "th_open":
            aligns.append(str(token.attrs.get("style", "")).removeprefix("text-align:"))
        elif token.type == "inline":
            cells.append(_spans(token))
        elif token.type == "tr_close":
            rows.append(tuple(cells))
            cells = []
    return Table(tuple(rows), tuple(aligns))


def _spans(inline: Token) -> Spans:
    runs = groupby((span for span in _styled(iter(inline.children or ()), Counter()) if span.text), lambda s: s[1:])
    texts = (("".join(span.text for span in run), style) for style, run in runs)
    return tuple(Span(_sendable(text).translate(_SEPARATORS), *style) for text, style in texts)


def _styled(tokens: Iterator[Token], depth: Counter[str]) -> Iterator[Span]:
    """Reads up to the end of the link that the tokens are in, if any. `depth` counts the open tags."""
    for token in tokens:
        if token.type == "link_close":
            return
        if token.tag in ("strong", "em", "s"):
            depth[token.tag] += token.nesting
            continue
        style = Span("", depth["strong"] > 0, depth["em"] > 0, depth["s"] > 0, token.type == "code_inline")
        if token.type == "link_open":
            yield from _link(token, list(_styled(tokens, depth)), style)
        elif token.type == "image":
            yield from _link(token, list(_styled(iter(token.children or ()), depth)), style)
        else:
            yield Span("\n" if token.tag == "br" else token.content, *style[1:])


def _link(token: Token, label: list[Span], style: Span) -> Iterator[Span]:
    target = str(token.attrs.get("href") or token.attrs.get("src") or "")
    shown = "".join(span.text for span in label).strip()
    if _LINK.match(target):
        url = quote(target, safe="%/:?#[]@!$&'()*+,;=")
        for span in label if shown else [style._replace(text=target)]:
            yield span if span.url else span._replace(url=url)
        if shown and all(span.url for span in label):  # a linked picture has two targets
            yield from (style._replace(text=" "), style._replace(text=target, url=url))
    elif token.markup == "autolink":
        yield style._replace(text=f"<{shown}>")
    else:
        yield from label
        if target not in ("", shown):
            yield style._replace(text=f" ({target})" if shown else target)
    if title := token.attrs.get("title"):
        yield style._replace(text=f" ({title})")
