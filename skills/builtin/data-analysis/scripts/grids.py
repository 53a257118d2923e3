"""The cells of a CSV file or a workbook, before anything is made of them."""

import csv
import io
import itertools
import re
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

import chardet
from values import Cell, is_number

MAX_BYTES = 100 << 20
MAX_UNPACKED_BYTES = 500 << 20
MAX_CELLS = 5_000_000
# Among all the code pages there are, a short file is often taken for an exotic one.
_UNICODE = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-32"]
_ENCODINGS = [*_UNICODE, "gb18030", "cp950", "cp932", "cp949", "cp1252", "cp1251"]
# What openpyxl does not tell of a sheet that it streams.
_MERGED = re.compile(rb'<mergeCell ref="([^"]+)"')
_UNSEEN = {
    "counted hidden rows": re.compile(rb'<row r="(\d+)"[^>]* hidden="(?:1|true)"'),
    "read as empty the formulas that Excel has not yet worked out": re.compile(
        rb'<c r="(\w+)"(?![^>]* t="str")[^>]*><f[^<]*(?:</f>)?(?:<v ?/>|<v></v>)?</c>'
    ),
}
csv.field_size_limit(MAX_BYTES)


class BadInput(Exception):
    """Its text names the cause, and the option that settles it."""


class Grid(NamedTuple):
    name: str
    rows: dict[int, list[Cell]]  # by number, without the empty ones
    notes: list[str]
    delimiter: str = ""


def listed(places: Sequence[object]) -> str:
    return ", ".join(map(str, places[:8])) + (f" and {len(places) - 8} more" if len(places) > 8 else "")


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
    notes = [] if str(encoding).lower().startswith(("utf", "asc")) else [f"read as {encoding} (else use --encoding)"]
    return [Grid(path.stem, rows, notes, delimiter)]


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
    hidden = [sheet.title for sheet in sheets if sheet.sheet_state != "visible" and not wanted]
    for sheet in sheets:
        if sheet.title in wanted if wanted else sheet.title not in hidden:
            yield _sheet(sheet, hidden)


def _sheet(sheet: Any, hidden: list[str]) -> Grid:
    from openpyxl.utils import range_boundaries  # type: ignore[import-untyped]

    sheet.reset_dimensions()  # many programs record a wrong size
    rows, xml = _numbered([*map(_shown, row)] for row in sheet.rows), sheet._get_source().read()
    found = {what: [place.decode() for place in pattern.findall(xml)] for what, pattern in _UNSEEN.items()}
    unfilled = []
    for span in map(bytes.decode, _MERGED.findall(xml)):
        column, top, _, bottom = range_boundaries(span)
        label = next(iter(rows.get(top, [])[column - 1 :]), "")
        if bottom > top and is_number(label):  # an amount must count once
            unfilled.append(span)
        elif label != "":
            for row in filter(None, map(rows.get, range(top + 1, bottom + 1))):
                row += [""] * (column - len(row))
                row[column - 1] = label
    found["kept a merged number in its first row only (else use --fill-down)"] = unfilled
    found["left out hidden sheets (else use --sheet)"] = hidden
    return Grid(sheet.title, rows, [f"{what}: {listed(places)}" for what, places in found.items() if places])


def _shown(cell: Any) -> object:
    """Codes that were typed as numbers come out as they would in a CSV file."""
    if cell.data_type != "n" or (value := cell.value) is None:
        return cell.value
    if 1e15 <= value < 1e20:
        return f"{Decimal(str(value)):.0f}"
    style = cell.number_format
    return f"{value:0{len(style)}}" if isinstance(value, int) and style[1:] and not style.strip("0") else value


def _cell(value: object) -> Cell:
    if isinstance(value, int | float) and not isinstance(value, bool):
        return float(value)
    text = "" if value is None else str(value).strip()
    return text[2:-1] if text.startswith('="') and text.count('"') == 2 else text  # as exports keep a code's zeros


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
