"""Facts as Markdown and JSON files."""

import json
import re
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from itertools import pairwise
from typing import Any, NamedTuple

from skills.format import text_of

MOST_CHARACTERS = 1000  # in one fact
MOST_FACTS = 10_000  # in one import
MOST_LINES, LONGEST_LINE = 50_000, 5000  # in Markdown
_TEXT_KEYS = ("text", "content", "memory", "fact")
_LIST_KEYS = ("facts", "memories", "results")
_FRONT_MATTER = re.compile(r"\A\s*--- *\n[\w-]+:.*\n(?:[\w-]+:.*\n|[ \t].*\n|- .*\n)*--- *\n")
_BULLET = re.compile("^[•·◦▪]")
_DATE_AS_NUMBER = re.compile(r"(?m)^( *[-*+] +\d+|\d{4})\. ")  # "- 3. Mai" begins no numbered list
_TICK_BOX = re.compile(r"^\[[ xX]\] ")


class Item(NamedTuple):
    text: str
    core: bool = False
    created_at: float | None = None


class BadFile(ValueError):
    def __init__(self, line: int, problem: str) -> None:
        super().__init__(f"line {line}: {problem}")


def read(data: bytes, *, is_json: bool) -> list[Item]:
    if (text := text_of(data)) is None:
        raise BadFile(1, "this is not text; save it as UTF-8")
    text = re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff")).replace("\xa0", " ")
    items: list[Item] = []
    for line, item in _from_json(text) if is_json else _from_markdown(text):
        fact = " ".join(item.text.split())
        if not 0 < len(fact) <= MOST_CHARACTERS:
            raise BadFile(line, f"a fact has 1 to {MOST_CHARACTERS} characters, and this one has {len(fact)}")
        if re.search("[\0-\x1f\ud800-\udfff\ufffd]", fact):
            raise BadFile(line, "this holds a control code or a damaged character")
        if len(items) == MOST_FACTS:
            raise BadFile(line, f"one file may hold {MOST_FACTS} facts; split it here")
        items.append(item._replace(text=fact))
    if not items:
        raise BadFile(1, "the file holds no facts")
    return items


def _from_markdown(text: str) -> Iterator[tuple[int, Item]]:
    """Each list item or table row is a fact, and each line of other text. It keeps the headings above it."""
    from markdown_it import MarkdownIt

    for line, content in enumerate(text.split("\n", MOST_LINES), 1):  # first, as the parser is slow
        if line > MOST_LINES or len(content) > LONGEST_LINE:
            raise BadFile(line, f"a file may have {MOST_LINES} lines of {LONGEST_LINE} characters; split it here")
    text = _DATE_AS_NUMBER.sub(r"\1\\. ", _FRONT_MATTER.sub(_blanked, text))
    closed, end, rest = text.rpartition("-->")  # so that no comment is followed to the file's end in vain
    text = re.sub(r"(?ms)^<!--.*?-->", _blanked, closed + end) + rest
    tokens = MarkdownIt("commonmark", {"html": False}).enable("table").disable("code").parse(text)
    has_title = sum(token.type == "heading_open" and token.tag == "h1" for token in tokens) == 1
    heads, cells = list[str](), list[str]()
    leads: dict[int, str] = {}  # by depth: "fish" means little without the "Dislikes:" above it
    subjects: dict[str, str] = {}  # by heading's tag
    for before, token in pairwise([*tokens[:1], *tokens]):
        line = (token.map or before.map or [0])[0] + 1
        words = "".join(_pieces(token))
        if token.type == "fence":
            raise BadFile(line, "a code block is not a fact; take its fence away")
        if before.type == "th_open":
            heads.append(words)
        elif before.type == "td_open":
            if len(cells := [*cells, words]) == len(heads):
                if row := "; ".join(f"{head}: {cell}" for head, cell in zip(heads, cells, strict=True) if cell):
                    yield line, Item(" ".join([*subjects.values(), row]))
                cells = []
        elif token.type == "table_close":
            heads = []
        elif token.type == "inline":
            leads = {depth: lead for depth, lead in leads.items() if depth < before.level}
            if before.type == "heading_open" and before.markup != "-":  # a rule under a line seldom means a heading
                subjects = {tag: subject for tag, subject in subjects.items() if tag < before.tag}
                if words and (before.tag != "h1" or not has_title):
                    subjects[before.tag] = f"{words.rstrip(':：')}:"
                continue
            for offset, part in enumerate([words] if before.level else words.split("\n")):
                if part := (_TICK_BOX if before.level else _BULLET).sub("", part).strip():
                    yield line + offset, Item(" ".join([*subjects.values(), *leads.values(), part]))
            if part.endswith((":", "：")) and len(part) < 100:
                leads[before.level] = part


def _blanked(found: re.Match[str]) -> str:
    return "\n" * found[0].count("\n")


def _pieces(token: Any) -> Iterator[str]:
    """An inline token's plain text, with each link's address after its words."""
    address = ""
    for child in token.children or ():
        if child.type == "link_open" and child.markup != "autolink":
            address = f" ({child.attrs['href']})"
        elif child.type == "link_close":
            yield address
            address = ""
        elif child.type.startswith(("em_", "strong_")) and child.markup != "**":  # as in 2*3*4 and __init__
            yield child.markup
        yield "\n" if child.type.endswith("break") else child.content


def _from_json(text: str) -> Iterator[tuple[int, Item]]:
    """A list, an object that holds one, or JSON Lines."""
    decoder, starts = json.JSONDecoder(), dict[int, list[int]]()

    def array(state: tuple[str, int], scan: Any, *hooks: Any) -> tuple[list[Any], int]:
        places = list[int]()

        def element(source: str, at: int) -> Any:
            places.append(at)
            return scan(source, at)

        values, end = json.decoder.JSONArray(state, element, *hooks)  # type: ignore[attr-defined]
        starts[id(values)] = places
        return values, end

    # The pure Python scanner is the only one that can tell where each element begins.
    decoder.parse_array = array  # type: ignore[attr-defined]
    decoder.scan_once = json.scanner.py_make_scanner(decoder)  # type: ignore[attr-defined]
    end, line, counted = 0, 1, 0
    while start := re.compile(r"\S").search(text, end):
        try:
            value, end = decoder.raw_decode(text, start.start())
        except json.JSONDecodeError as error:
            raise BadFile(error.lineno, f"this is not JSON: {error.msg}") from None
        except RecursionError, ValueError:
            raise BadFile(line, "this JSON is nested too deeply, or has too long a number") from None
        if isinstance(value, dict):
            value = next((value[key] for key in _LIST_KEYS if isinstance(value.get(key), list)), value)
        for at, each in (
            zip(starts[id(value)], value, strict=True) if isinstance(value, list) else [(start.start(), value)]
        ):
            line, counted = line + text.count("\n", counted, at), at
            yield line, _item(each, line)


def _item(value: object, line: int) -> Item:
    fields: dict[str, Any] = value if isinstance(value, dict) else {"text": value}
    if not isinstance(text := next((fields[key] for key in _TEXT_KEYS if key in fields), None), str):
        raise BadFile(line, f"a fact is a string, or an object with a string under one of: {', '.join(_TEXT_KEYS)}")
    if not (when := fields.get("created_at") or fields.get("createdAt")):
        return Item(text, fields.get("core") is True)
    try:
        time = datetime.fromisoformat(when) if isinstance(when, str) else datetime.fromtimestamp(when, UTC)
        seconds = time.replace(tzinfo=time.tzinfo or UTC).astimezone(UTC).timestamp()
    except ValueError, TypeError, OverflowError, OSError:
        raise BadFile(line, f"{str(when)[:40]!r} is not a time such as 2026-05-01T09:30:00Z") from None
    return Item(text, fields.get("core") is True, seconds)


def to_markdown(texts: Sequence[str]) -> str:
    def escaped(text: str) -> str:
        text = re.sub(r"[\\`*_\[\]<>&|~]", r"\\\g<0>", text)
        return re.sub(r"^(\d*)([-+#=.)])", r"\1\\\2", text)

    return "".join(f"- {escaped(text)}\n" for text in texts)
