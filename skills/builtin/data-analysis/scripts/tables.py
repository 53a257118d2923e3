"""Finds the table in a grid: its header, its records and the type of each column."""

import itertools
import math
import re
from argparse import Namespace
from collections.abc import Iterator, Mapping, Sequence
from statistics import multimode
from typing import NamedTuple

import values
from grids import MAX_CELLS, BadInput, Grid, listed
from values import Cell

Rows = dict[int, list[Cell]]
_TOTAL_WORD = (
    r"((sub-?|sous-|grand )?tota(l|ls|le|al)|sum|(zwischen|gesamt)?summe|gesamt(ergebnis)?|итого|всего|[합소총]계"
    r"|[合总總小共] *[计計]|汇总) ?([(（].*)?[:：]?"
)
_ONLY_TOTAL = re.compile(_TOTAL_WORD, re.I)
_TOTAL = re.compile(rf"(.*( |(?=[\u4e00-\u9fff])))?{_TOTAL_WORD}( .*)?", re.I)
_AVERAGE = re.compile(r"(average|avg|mean|durchschnitt|mittelwert|moyenne|平均.?)[:：]?", re.I)
_MEASURE = re.compile(r"[-+]?\d[\d.,:'\s]*\D{0,6}")
_SHORT_DATE = re.compile(r"\d\d([-/])\d\d?\1\d\d\b")
_PERIOD = re.compile(r"(19|20)\d\d(\.0)?")
_SAMPLE = 200


class Column(NamedTuple):
    name: str
    kind: str  # number, date or text
    cells: list[Cell | None]


class Table(NamedTuple):
    name: str
    columns: list[Column]
    notes: list[str]  # what was left out or assumed


def plain(cell: object) -> str:
    return "" if cell is None else f"{cell:.15g}" if isinstance(cell, float) else str(cell)


def unique(names: Sequence[str]) -> list[str]:
    """SQL ignores case, so these differ in more than that."""
    taken: dict[str, str] = {}
    for name in names:
        attempts = itertools.chain([name], (f"{name}_{n}" for n in itertools.count(2)))
        free = next(attempt for attempt in attempts if attempt.lower() not in taken)
        taken[free.lower()] = free
    return list(taken.values())


def _filled(row: Sequence[Cell]) -> list[Cell]:
    return [cell for cell in row if cell != ""]


def _carried(above: Cell, cell: Cell) -> Cell:
    return above if cell == "" else cell


def _header_row(rows: Rows) -> int:
    sample = dict(itertools.islice(rows.items(), _SAMPLE))
    widths = [len(_filled(row)) for row in sample.values()]
    usual = max(multimode([width for width in widths if width > 1] or [1]))
    # A header may leave a cell or two empty, as above an index, but a title does not reach so far to the right.
    reach = min(len(row) for row in sample.values() if len(_filled(row)) == usual)
    number, row = next(
        (n, row) for n, row in sample.items() if len(row) >= reach and 2 * len(_filled(row)) >= usual + (row[0] != "")
    )
    if data := [cell for cell in row if values.is_value(cell) and not _PERIOD.fullmatch(str(cell))]:
        raise BadInput(
            f"Row {number} should be the header but holds {plain(data[0])!r}. Give the header's row with "
            "--header-row N, or --header-row 0 if there is none. For a single column, add --delimiter none."
        )
    for later, rival in sample.items():  # as after a block such as "Company, Acme"
        if later > number and later - 1 not in rows and rival != row and _heads(rival, rows.get(later + 1, []), usual):
            raise BadInput(f"Rows {number} and {later} could each be the header. Choose, as in --header-row {later}.")
    return number


def _heads(row: Sequence[Cell], below: Sequence[Cell], width: int) -> bool:
    words = [cell for cell in row if str(cell).lower() not in values.MISSING and not values.is_value(cell)]
    return len(words) >= max(2, width) and any(map(values.is_value, below))


def _footnotes(rows: Rows) -> list[int]:
    """Lone remarks at the end, set off by a gap, a total or a mark as in "Source: ..."."""
    tail = list(itertools.takewhile(lambda n: len(rows[n]) == 1 and not values.is_value(rows[n][0]), reversed(rows)))
    if len(tail) == len(rows):
        return []

    def is_record(n: int) -> bool:
        return n - 1 in rows and not _says_total(rows[n - 1]) and not re.search("[:：#*]", str(rows[n][0]))

    return list(itertools.dropwhile(is_record, reversed(tail)))


def _says_total(row: Sequence[Cell]) -> str:
    """The label. After the first cell the word must stand alone, or any remark that has it would count."""
    for index, cell in enumerate(_filled(row)[:4]):
        if isinstance(cell, str) and len(cell) < 60 and (_ONLY_TOTAL if index else _TOTAL).fullmatch(cell):
            return cell
    return ""


def _totals(rows: Rows, choice: str | None) -> Iterator[int]:
    """Rows that add up those above. A name is not enough, because a customer can be called Total."""
    labelled, last = {n: label for n, row in rows.items() if (label := _says_total(row))}, max(rows, default=0)
    for n in rows.keys() & {last - 1, last}:  # higher up it is a grade
        if _AVERAGE.fullmatch(label := str(_filled(rows[n])[0])) and (n == last or last in labelled):
            labelled[n] = label
    if choice:
        yield from sorted(labelled) if choice == "drop" else ()
        return
    records: list[list[Cell]] = []
    section = 0
    for n, row in rows.items():
        unlabelled = n == last and len(records) > 2 and row[0] == "" and all(map(values.is_value, _filled(row)))
        if n in labelled or (unlabelled and all(record[0] != "" for record in records)):
            bare = n in labelled and len(_filled(row)) == 1  # its formulas have no saved values
            if bare or _adds_up(row, records[section:]) or _adds_up(row, records):
                section = len(records)
                yield n
                continue
            if n in labelled:
                raise BadInput(
                    f"Row {n} says {labelled[n]!r} but is not the sum of the rows above it. "
                    "Use --totals drop to leave such rows out, or --totals keep if they are records."
                )
        records.append(row)


def _adds_up(row: Sequence[Cell], records: Sequence[Sequence[Cell]]) -> bool:
    for (index, cell), mark in itertools.product(enumerate(row), ".,"):
        if total := values.number(cell, mark):
            parts = (values.number(record[index], mark) or 0 for record in records if index < len(record))
            if math.isclose(total, math.fsum(parts), rel_tol=1e-5, abs_tol=0.011):
                return True
    return False


def _text_notes(name: str, texts: Sequence[str]) -> Iterator[str]:
    """Where SQL would give a wrong figure without a word."""
    measures = [text for text in texts if _MEASURE.fullmatch(text) and not text.lstrip("+").isdigit()]
    if measures and 3 * len(measures) > len(texts):
        yield f"{name!r} is text, such as {measures[0]!r}. Convert it before any sum or comparison"
    spellings: dict[str, str] = {}
    if other := next((text for text in texts if spellings.setdefault(text.lower(), text) != text), None):
        yield f"{name!r} has both {spellings[other.lower()]!r} and {other!r}. Use lower() if they are the same"


class _Typer:
    """Reads columns, using what the clear ones show about the file's style to settle the others."""

    def __init__(
        self, columns: Mapping[str, list[Cell]], numbers: Sequence[int], grid: Grid, options: Namespace
    ) -> None:
        self.notes: list[str] = []
        self.faults: list[str] = []
        self._row_numbers, self._grid = numbers, grid
        self._missing = values.MISSING | {word.lower() for word in options.missing}
        self._readings: dict[str, tuple[str, Mapping[str, Mapping[Cell, Cell]]]] = {}
        for name, cells in columns.items():
            distinct = [cell for cell in dict.fromkeys(cells) if not self._is_missing(cell)]
            if name.lower() in options.text or any(map(values.is_code, distinct)):
                continue
            sample = distinct[:: len(distinct) // _SAMPLE + 1]
            if 2 * sum(map(values.is_value, sample)) <= len(sample):
                continue
            if 2 * sum(map(values.is_number, sample)) > len(sample):
                self._readings[name] = "number", values.readings(distinct, values.number, options.decimal or ".,")
            else:
                orders = [options.dates] if options.dates else ["dmy", "mdy"]
                self._readings[name] = "date", values.readings(distinct, values.date, orders)
        self._proven = {style for _, found in self._readings.values() if len(found) == 1 for style in found}

    def _is_missing(self, cell: Cell) -> bool:
        return isinstance(cell, str) and cell.lower() in self._missing

    def column(self, name: str, cells: list[Cell]) -> Column:
        if name not in self._readings:
            self.notes += _text_notes(name, [plain(cell) for cell in dict.fromkeys(_filled(cells))])
            return Column(name, "text", [plain(cell) or None for cell in cells])
        kind, found = self._readings[name]
        read = self._settled(name, kind, found, cells)
        if odd := [cell for cell in cells if cell not in read and not self._is_missing(cell)]:
            self.faults.append(
                f"{self._place(name, cells, odd[0])}, unlike the {kind}s around it ({len(odd)} such cells). Use "
                f"--missing {plain(odd[0])!r} to count it as empty, or --text {name!r} to keep the column as text."
            )
        signs = {sign for cell in read for sign in values.CURRENCY.findall(str(cell))}
        units = {"%" if "%" in cell else "plain numbers" for cell in read if isinstance(cell, str) and read[cell]}
        for mixed in (each for each in (signs, units) if len(each) > 1):
            self.faults.append(f"Column {name!r} mixes {' and '.join(sorted(mixed))}. Use --text {name!r}.")
        if kind == "date" and _SHORT_DATE.match(first := str(next(iter(read), ""))):
            self.notes.append(f"read {first} in {name!r} as {str(read[first])[:10]} (else use --dates dmy, mdy or ymd)")
        *above, end = [float(read.get(cell, 0)) for cell in cells] if kind == "number" else [0]
        if end and len(above) > 2 and math.isclose(end, math.fsum(above)):
            self.notes.append(f"counted row {self._row_numbers[-1]}, whose {name!r} is the sum of the rest: a total?")
        if kind == "date" and all(str(moment).endswith(" 00:00:00") for moment in read.values()):
            read = {cell: str(moment)[:10] for cell, moment in read.items()}
        return Column(name, kind, list(map(read.get, cells)))

    def _settled(
        self, name: str, kind: str, found: Mapping[str, Mapping[Cell, Cell]], cells: list[Cell]
    ) -> Mapping[Cell, Cell]:
        first, *others = found.values()
        doubtful = next((cell for other in others for cell in first if first[cell] != other.get(cell)), None)
        if doubtful is None:
            return first
        if len(proven := self._proven & set(found)) == 1:
            return found[proven.pop()]
        if kind == "date":
            fix = "which may have the day or the month first. Use --dates dmy or --dates mdy."
        elif self._grid.delimiter == ",":  # where commas separate fields, decimals are written with a point
            self.notes.append(f"read {doubtful} in {name!r} as {plain(first[doubtful])} (else use --decimal ,)")
            return first
        else:
            fix = "which may be a fraction or thousands. Give the decimal mark: --decimal . or --decimal ,"
        self.faults.append(f"{self._place(name, cells, doubtful)}, {fix}")
        return first

    def _place(self, name: str, cells: list[Cell], cell: Cell) -> str:
        return f"Row {self._row_numbers[cells.index(cell)]} of column {name!r} holds {plain(cell)!r}"


def table(grid: Grid, options: Namespace) -> Table:
    top = _header_row(grid.rows) if options.header_row is None else options.header_row
    if top and top not in grid.rows:
        raise BadInput(f"Row {top} is empty, so it cannot be the header.")
    header = grid.rows.get(top, [])
    rows = {n: row for n, row in grid.rows.items() if n > top}
    notes = list(grid.notes)

    def leave_out(what: str, numbers: Sequence[int]) -> None:
        if numbers:
            notes.append(f"left out {what}: row {listed(numbers)}")
        for number in numbers:
            rows.pop(number, None)

    leave_out("above the header", [n for n in grid.rows if n < top])
    leave_out("repeated headers", [n for n, row in rows.items() if row == header])
    leave_out("footnotes", _footnotes(rows) if len(header) > 1 else [])
    leave_out("totals", list(_totals(rows, options.totals)))
    if grid.delimiter and top and options.header_row is None:
        for number, row in rows.items():
            if len(row) > len(header):
                raise BadInput(
                    f"Row {number} has {len(row)} fields but the header has {len(header)}: a value may hold an "
                    f"unquoted {grid.delimiter!r}. Fix a copy, or use --header-row {top} to read it as it is."
                )
    if (len(rows) + 1) * max(map(len, [header, *rows.values()])) > 2 * MAX_CELLS:
        raise BadInput(f"The table spans more than {2 * MAX_CELLS:,} cells.")
    padded = itertools.zip_longest(header, *rows.values(), fillvalue="")
    used = [(" ".join(plain(name).split()), cells) for name, *cells in padded if name != "" or _filled(cells)]
    names = unique([name or f"column{index}" for index, (name, _) in enumerate(used, 1)])
    columns = {name: cells for name, (_, cells) in zip(names, used, strict=True)}
    for name in (name for name in names if name.lower() in options.fill_down):
        columns[name] = list(itertools.accumulate(columns[name], _carried))
    typer = _Typer(columns, list(rows), grid, options)
    typed = [typer.column(name, cells) for name, cells in columns.items()]
    if typer.faults:
        raise BadInput("\n".join(typer.faults))
    return Table(grid.name, typed, notes + typer.notes)
