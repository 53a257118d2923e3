"""Describe, query and chart CSV and xlsx files."""

import argparse
import re
import sqlite3
import statistics
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import grids
from exports import WRITERS, Records
from grids import BadInput
from tables import Column, Table, plain, table, unique

SHOWN_ROWS = 50


def load(arguments: argparse.Namespace) -> list[Table]:
    found = []
    for path in arguments.files:
        place = path.name
        try:
            sheets = [g for g in grids.read(path, arguments.encoding, arguments.delimiter, arguments.sheet) if g.rows]
            if not sheets:
                raise BadInput("The file is empty.")
            for grid in sheets:
                place = f"{path.name}, sheet {grid.name!r} (choose sheets with --sheet)" if sheets[1:] else path.name
                found.append(table(grid, arguments))
        except BadInput as error:
            raise BadInput(f"{place}: {error}") from None
    if unknown := {*arguments.text, *arguments.fill_down} - {c.name.lower() for one in found for c in one.columns}:
        raise BadInput(f"There is no column {min(unknown)!r}.")
    names = unique([one.name for one in found]) if found[1:] else ["data"]
    return [one._replace(name=name) for one, name in zip(found, names, strict=True)]


def show(names: Sequence[str], rows: Records) -> None:
    for row in [names, *rows[:SHOWN_ROWS]]:
        print(" | ".join(" ".join((f"{c:.14g}" if isinstance(c, float) and c % 1 else plain(c)).split()) for c in row))
    if len(rows) > SHOWN_ROWS:
        print(f"({len(rows)} rows in all; use --out for the rest)")


def summary(column: Column) -> Iterator[str]:
    present = [cell for cell in column.cells if cell is not None]
    yield f"{column.name}: {column.kind}, {len(column.cells) - len(present)} empty"
    if numbers := [cell for cell in present if isinstance(cell, float)]:
        measures = {"sum": sum, "min": min, "median": statistics.median, "mean": statistics.fmean, "max": max}
        yield from (f"{name} {measure(numbers):.14g}" for name, measure in measures.items())  # type: ignore[operator]
    elif column.kind == "date" and present:
        yield f"from {min(present)} to {max(present)}"
    elif counts := Counter(map(str, present)):
        yield f"{len(counts)} distinct"
        yield from (f"{text[:60]!r} x{count}" for text, count in counts.most_common(5))


def describe(one: Table) -> None:
    print(f"Table {quoted(one.name)}: {len(one.columns[0].cells)} rows")
    for column in one.columns:
        print("-", ", ".join(summary(column)))
    show([column.name for column in one.columns], list(zip(*(c.cells[:5] for c in one.columns), strict=True)))


class Statistic:
    """An aggregate that SQLite lacks."""

    def __init__(self, measure: Callable[[list[float]], float], fewest: int) -> None:
        self._measure, self._fewest = measure, fewest
        self._numbers: list[float] = []

    def step(self, number: float | None) -> None:
        if number is not None:
            self._numbers.append(number)

    def finalize(self) -> float | None:
        return self._measure(self._numbers) if len(self._numbers) >= self._fewest else None


def quoted(name: str) -> str:
    return f"`{name.replace('`', '``')}`"


def query(tables: Sequence[Table], sql: str) -> tuple[list[str], Records]:
    db = sqlite3.connect(":memory:")
    for name, measure, fewest in (("median", statistics.median, 1), ("stdev", statistics.stdev, 2)):
        db.create_aggregate(name, 1, partial(Statistic, measure, fewest))  # type: ignore[arg-type]
    # SQLite reads a misspelt "name" as a string, whose sum is 0. In backticks it is an error.
    sql = re.sub(
        r"""'[^']*'|`[^`]*`|\[[^]]*]|"((?:[^"]|"")+)\"""",
        lambda match: quoted(match[1].replace('""', '"')) if match[1] else match[0],
        sql,
    )
    schema = {one.name: ", ".join(quoted(column.name) for column in one.columns) for one in tables}
    try:
        for name, columns, _ in tables:
            typed = (f"{quoted(column.name)} {'REAL' if column.kind == 'number' else 'TEXT'}" for column in columns)
            db.execute(f"CREATE TABLE {quoted(name)} ({', '.join(typed)})")
            records = zip(*(column.cells for column in columns), strict=True)
            db.executemany(f"INSERT INTO {quoted(name)} VALUES ({', '.join('?' * len(columns))})", records)
        cursor = db.execute(sql)
        if not cursor.description:
            raise BadInput("--sql must be a SELECT. The files themselves are never changed.")
        return [column[0] for column in cursor.description], cursor.fetchall()
    except sqlite3.Error as error:
        known = "; ".join(f"{quoted(name)} ({columns})" for name, columns in schema.items())
        raise BadInput(f"SQL: {error}. Text goes in 'single quotes'. The tables are: {known}") from None


def parser() -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(description=__doc__)
    add = made.add_argument
    add("action", choices=["describe", "query", "chart"])
    add("files", nargs="+", type=Path)
    add("--sql", default="SELECT * FROM data", help="SQLite; a lone table is called data")
    add("--out", type=Path, help="query: .csv, .json or .xlsx; chart: .png, .svg or .pdf")
    add("--kind", choices=["bar", "stacked", "line", "scatter", "pie", "histogram"], default="bar")
    add("--title", default="")
    add("--unit", default="", help="the label of the axis of values")
    add("--sheet", action="append", default=[], help="read only this sheet")
    add("--encoding")
    add("--delimiter", choices=[",", ";", "|", "tab", "none"])
    add("--header-row", type=int, help="counted from 1; 0 means that there is none")
    add("--decimal", choices=[".", ","])
    add("--dates", choices=["dmy", "mdy", "ymd"])
    add("--totals", choices=["drop", "keep"])
    add("--text", action="append", type=str.lower, default=[], metavar="COLUMN", help="keep it as it is written")
    add("--missing", action="append", default=[], metavar="WORD", help="count it as empty")
    add("--fill-down", action="append", type=str.lower, default=[], metavar="COLUMN", help="copy into blanks below")
    return made


def main(arguments: argparse.Namespace) -> None:
    out, charting = arguments.out, arguments.action == "chart"
    suffixes = [".png", ".svg", ".pdf"] if charting else list(WRITERS)
    if (out or charting) and (not out or out.suffix not in suffixes):
        raise BadInput(f"Give --out a name that ends in {' or '.join(suffixes)}.")
    tables = load(arguments)
    for one in tables:
        for note in one.notes:
            print(f"Note on {one.name}: {note}", file=sys.stderr)
        if arguments.action == "describe":
            describe(one)
    if arguments.action == "describe":
        return
    names, rows = query(tables, arguments.sql)
    if out:
        out.parent.mkdir(parents=True, exist_ok=True)
        if charting:
            import charts

            charts.draw(out, names, rows, arguments.kind, arguments.title, arguments.unit)
        else:
            WRITERS[out.suffix](out, names, rows)
        print(f"Saved {out} from {len(rows)} rows.")
    if not out or len(rows) <= SHOWN_ROWS:
        show(names, rows)


if __name__ == "__main__":
    try:
        main(parser().parse_args())
    except (BadInput, OSError) as error:
        sys.exit(str(error))
