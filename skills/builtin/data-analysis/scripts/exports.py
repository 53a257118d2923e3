"""Writes a query's result as CSV, JSON or a workbook. Text never becomes a formula."""

import csv
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from grids import BadInput
from tables import plain, unique

Records = Sequence[Sequence[Any]]
_MAX_SHEET_ROWS = 1_048_575
_MAX_CELL_CHARACTERS = 32_767


def _csv(path: Path, names: Sequence[str], rows: Records) -> None:
    def inert(cell: object) -> str:
        return f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else plain(cell)

    with path.open("w", encoding="utf-8-sig", newline="") as file:  # Excel needs the mark to see UTF-8
        csv.writer(file).writerows(map(inert, row) for row in [names, *rows])


def _json(path: Path, names: Sequence[str], rows: Records) -> None:
    keys = unique(names)
    path.write_text(json.dumps([dict(zip(keys, row, strict=True)) for row in rows], ensure_ascii=False), "utf-8")


def _workbook(path: Path, names: Sequence[str], rows: Records) -> None:
    from openpyxl import Workbook  # type: ignore[import-untyped]
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, Cell, WriteOnlyCell  # type: ignore[import-untyped]
    from openpyxl.styles import Font, PatternFill  # type: ignore[import-untyped]
    from openpyxl.utils import get_column_letter  # type: ignore[import-untyped]

    if len(rows) > _MAX_SHEET_ROWS or any(len(str(cell)) > _MAX_CELL_CHARACTERS for row in rows for cell in row):
        raise BadInput("There are more rows, or longer texts, than a sheet holds. Write a .csv file.")
    book = Workbook(write_only=True)
    sheet = book.create_sheet("Data")

    def text(value: str) -> Cell:
        cell = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub(" ", value))
        cell.data_type = "s"
        return cell

    def typed(value: object) -> object:
        if not isinstance(value, str):
            return value
        if re.fullmatch(r"(19|2\d)\d\d-\d\d-\d\d( \d\d:\d\d:\d\d)?", value):
            with suppress(ValueError):
                moment = datetime.fromisoformat(value)
                return moment if " " in value else moment.date()
        return text(value)

    for index, column in enumerate(zip(names, *rows[:200], strict=True), 1):
        width = max(len(plain(cell).encode("gb18030")) for cell in column)  # two bytes for each wide character
        sheet.column_dimensions[get_column_letter(index)].width = min(60, width + 4)
    sheet.freeze_panes = "A2"
    sheet.auto_filter.ref = f"A1:{get_column_letter(len(names))}{len(rows) + 1}"
    header = list(map(text, names))
    for cell in header:
        cell.font, cell.fill = Font(name="Calibri", bold=True, color="FFFFFF"), PatternFill("solid", fgColor="1F3A5F")
    sheet.append(header)
    for row in rows:
        sheet.append(list(map(typed, row)))
    book.save(path)


WRITERS = {".csv": _csv, ".json": _json, ".xlsx": _workbook}
