"""Numbers and dates, however a column spells them."""

import re
import unicodedata
from collections.abc import Callable, Collection
from datetime import datetime
from typing import TypeVar

Cell = str | float  # a workbook's numbers need no reading
Value = TypeVar("Value")

MISSING = {"", "-", "--", "–", "—", "n/a", "na", "nan", "null", "none", "#n/a", "#div/0!", "#value!", "#ref!"}
CURRENCY = re.compile(r"(?:US|HK|[RAC])?\$|[€£¥₹₩₽元]|\b(?:USD|EUR|GBP|CNY|RMB|JPY|CHF)\b")
_NUMBERS = {
    decimal: re.compile(
        rf"[-+]?(?=[{decimal}]?\d)(?:[1-9]\d{{0,2}}(?:[{group}]\d\d){{0,4}}(?:[{group}]\d{{3}})+|\d*)"
        rf"(?:[{decimal}]\d+)?(?:[eE][-+]?\d\d?)?"
    )
    for decimal, group in {".": ", '’", ",": ". '’"}.items()
}
_CODE = re.compile(r"0\d+|\d{16,}|\+\d{10,}")  # postcodes, card and phone numbers would lose something
_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {name[:end]: number for number, name in enumerate(_MONTHS.split(), 1) for end in (3, 4, None)}
_DATE = re.compile(
    r"(?:[a-z]{3,9},? )??(\d{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?([-/.年 ]) ?(\d\d?|[a-z]{3,9})(?:st|nd|rd|th)?"
    r"[-/.月, ] ?(\d{1,4})日?(?:(?:t|,? )(\d\d?):(\d\d)(?::(\d\d)(\.\d+)?)? ?([ap]m)? ?(z|utc|[-+]\d\d:?\d\d)?)?"
)


def is_code(cell: Cell) -> bool:
    return isinstance(cell, str) and bool(_CODE.fullmatch(cell))


def number(cell: Cell, decimal: str) -> float | None:
    if isinstance(cell, float):
        return cell
    text = CURRENCY.sub("", unicodedata.normalize("NFKC", cell)).replace("−", "-").strip()
    if text.startswith("(") and text.endswith(")"):
        text = f"-{text[1:-1].strip()}"
    elif text.endswith("-"):
        text = f"-{text[:-1]}"
    digits = text.removesuffix("%").rstrip()
    if not _NUMBERS[decimal].fullmatch(digits):
        return None
    value = float(re.sub(rf"[^-+\deE{decimal}]", "", digits).replace(",", "."))
    return value if digits == text else round(value / 100, 14)


def date(cell: Cell, order: str) -> str | None:
    """In ISO form, which sorts and which SQLite understands. `order` matters only where the text leaves it open."""
    if isinstance(cell, float) or not (match := _DATE.fullmatch(unicodedata.normalize("NFKC", cell).lower())):
        return None
    first, mark, second, third, hour, minute, seconds, fraction, half, zone = match.groups("")
    if first.isdigit() and (len(first) == 4 or order == "ymd"):
        year, month, day = first, second, third
    elif second.isalpha() or (first.isdigit() and (order == "dmy" or mark == ".")):
        day, month, year = first, second, third
    else:
        month, day, year = first, second, third
    if len(year) not in (2, 4) or (len(year) == 2 and mark == "." and len(day + month) < 4):
        return None  # 1.2.10 is a version
    try:
        moment = datetime(
            int(year) if len(year) == 4 else datetime.strptime(year, "%y").year,
            _MONTH_NUMBERS.get(month) or int(month),
            int(day),
            int(hour) % 12 + 12 * (half == "pm") if half else int(hour or 0),
            int(minute or 0),
            int(seconds or 0),
        )
    except ValueError:
        return None
    offset = "Z" if zone.isalpha() else zone and f"{zone[:3]}:{zone[-2:]}"
    return f"{moment}{fraction}{offset}"


def is_number(cell: Cell) -> bool:
    return any(number(cell, mark) is not None for mark in ".,")


def is_value(cell: Cell) -> bool:
    return is_number(cell) or any(date(cell, o) for o in ("dmy", "mdy"))


def readings(
    cells: Collection[Cell], read: Callable[[Cell, str], Value | None], styles: Collection[str]
) -> dict[str, dict[Cell, Value]]:
    """For each of the styles that can read the most cells, what it reads."""
    found = {style: {cell: value for cell in cells if (value := read(cell, style)) is not None} for style in styles}
    most = max(map(len, found.values()))
    return {style: values for style, values in found.items() if len(values) == most}
