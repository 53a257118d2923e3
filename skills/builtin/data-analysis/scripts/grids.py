"""The cells of a CSV file or a workbook, before anything is made of them."""

import csv
import io
import itertools
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import chardet
from values import Cell

MAX_BYTES = 100 << 20
MAX_UNPACKED_BYTES = 500 << 20
MAX_CELLS = 5_000_000
# Among all the code pages there are, a short file is often taken for an exotic one.
_ENCODINGS = [
    "ascii",
    "utf-8",
    "utf-8-sig",
    "utf-16",
    "utf-32",
    "gb18030",
    "cp950",
    "cp932",
    "cp949",
    "cp1252",
    "cp1251",
]
csv.field_size_limit(MAX_BYTES)


class BadInput(Exception):
    """Its text names the cause, and the option that settles it."""


class Grid(NamedTuple):
    name: str
    rows: dict[int, list[Cell]]  # by number, without the empty ones
    delimiter: str = ""
    encoding: str = ""


def read(path: Path, encoding: str | None, delimiter: str | None, sheets: Sequence[str]) -> list[Grid]:
    if path.stat().st_size > MAX_BYTES:
        raise BadInput(f"The file is larger than {MAX_BYTES >> 20} MB. Read it in chunks with pandas.")
    data = path.read_bytes()
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        raise BadInput("This is an old .xls workbook, or one with a password. Ask for a plain .xlsx or CSV file.")
    if data.startswith(b"PK\x03\x04"):
        try:
            return list(_sheets(data, sheets))
        except BadInput:
            raise
        except Exception as error:  # noqa: BLE001  a parser may raise anything at a damaged file
            raise BadInput(f"This is damaged, or is not an .xlsx workbook ({error}).") from None
    encoding = encoding or chardet.detect(data, max_bytes=len(data) + 1, include_encodings=_ENCODINGS)["encoding"]
    try:
        text = data.decode(encoding or "").lstrip("\ufeff")
    except (LookupError, UnicodeError):
        raise BadInput("This is not CSV text in a known encoding. If it is text, name it with --encoding.") from None
    delimiter = {"tab": "\t", "none": "\0"}.get(delimiter or "", delimiter) or _delimiter(text)
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    rows = _numbered(reader)
    if rows and text.count('"') % 2 and "\n" in str(rows[max(rows)][-1]):
        raise BadInput(f"Row {max(rows)} opens a quotation mark that is never closed. Fix it in a copy of the file.")
    return [Grid(path.stem, rows, delimiter, (encoding or "").lower())]


def _delimiter(text: str) -> str:
    """The one that cuts most rows to one width. csv.Sniffer is misled by titles and decimal commas."""

    def score(mark: str) -> tuple[int, int]:
        rows = csv.reader(io.StringIO(text[:200_000], newline=""), delimiter=mark, skipinitialspace=True)
        widths = list(itertools.dropwhile(lambda width: width == 1, (len(row) for row in rows if row)))
        wide = Counter(width for width in widths if width > 1)
        return max((n, width) for width, n in wide.items()) if 2 * wide.total() > len(widths) else (0, 0)

    return max("\0\t;|,", key=score)


def _sheets(data: bytes, wanted: Sequence[str]) -> Iterator[Grid]:
    from openpyxl import load_workbook  # type: ignore[import-untyped]

    if sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(data)).infolist()) > MAX_UNPACKED_BYTES:
        raise BadInput(f"The workbook unpacks to more than {MAX_UNPACKED_BYTES >> 20} MB.")
    sheets = load_workbook(io.BytesIO(data), read_only=True, data_only=True).worksheets
    if unknown := set(wanted) - {sheet.title for sheet in sheets}:
        raise BadInput(f"There is no sheet {min(unknown)!r}. There are: {', '.join(s.title for s in sheets)}.")
    for sheet in sheets:
        if sheet.title in wanted if wanted else sheet.sheet_state == "visible":
            sheet.reset_dimensions()  # many programs record a wrong size
            yield Grid(sheet.title, _numbered(sheet.iter_rows(values_only=True)))


def _cell(value: object) -> Cell:
    if isinstance(value, int | float) and not isinstance(value, bool):
        return float(value)
    return "" if value is None else str(value).strip()


def _numbered(rows: Iterable[Sequence[object]]) -> dict[int, list[Cell]]:
    found, size = {}, 0
    for number, row in enumerate(rows, 1):
        cells = list(map(_cell, row))
        while cells and cells[-1] == "":
            cells.pop()
        if (size := size + len(cells)) > MAX_CELLS:
            raise BadInput(f"There are more than {MAX_CELLS:,} cells. Read the file in chunks with pandas.")
        if cells:
            found[number] = cells
    return found
