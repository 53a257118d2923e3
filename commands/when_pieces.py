"""The pieces that a time is spelt with, in English and Chinese: lengths, clock times, dates and repeating days."""

import re
import unicodedata
from datetime import date, timedelta
from typing import NamedTuple

from commands.rules import DAY
from commands.voice import Refusal, later

_DIGITS = dict(zip("零〇一二两三四五六七八九", (0, 0, 1, 2, 2, 3, 4, 5, 6, 7, 8, 9), strict=True))
_WORDS = ("one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve")
_SIMPLIFIED = str.maketrans("點時鐘後週個兩號過禮這裡", "点时钟后周个两号过礼这里")
_N = r"(?:\d{1,2}|[一二三四五]?十[一二三四五六七八九]?|[零〇]?[零〇一二两三四五六七八九])"
_END = r"(?![a-z0-9'’])"
_AMOUNT = rf"\d{{1,9}}(?:\.\d{{1,3}})?|{_N}|half an? |an? |other |(?:{'|'.join(_WORDS)}) "
_NAMED = {"a": 1, "an": 1, "other": 2, "half a": 0.5, "half an": 0.5} | {word: n for n, word in enumerate(_WORDS, 1)}
_UNITS = {
    7 * DAY: "weeks?|w|周|星期|礼拜",
    DAY: "days?|d|天",
    3600: "hours?|hrs?|h|小时|钟头",
    60: "minutes?|mins?|m|分钟|分",
    1: "seconds?|secs?|s|秒钟|秒",
}
_WEEKDAYS = ("sun", "mon", "tue", "wed", "thu", "fri", "sat")
_WEEKDAY = r"(?:sun|mon|tues?|wed(?:nes)?|thu(?:rs?)?|fri|sat(?:ur)?)(?:days?)?(?![a-z'’])"
_WEEK = "(?:周|星期|礼拜)"
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?"
    r"|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)(?![a-z])\.?"
)
_NTH = "(?:st|nd|rd|th)"
_AHEAD = {"today|今天|今日": 0, "(?:the )?day after tomorrow|后天": 2, "tomorrow|tmrw?|明天|明日": 1, "大后天": 3}
_AHEAD |= {"(?=tonight|this (?:morning|afternoon|evening))(?:this )?|今(?=[早晚])": 0, "明(?=[早晚])": 1}
_PERIODS = {
    "am": r"a\.?m\.?(?![a-z])|(?:in the )?morning|凌晨|清晨|早上|早晨|上午|早",
    "pm": r"p\.?m\.?(?![a-z])|(?:in the )?afternoon|中午|下午|傍晚",
    "night": "(?:in the )?evening|tonight|(?:at )?night|晚上|夜里|晚",
}
_PERIOD = "|".join(_PERIODS.values())
NO_SUCH = later("There is no such date or time as {text}. Write one such as 2027-03-05 18:30.")
TWO_WAYS = later("{text} could be read in two ways. Write the time like `9:30am` or `19:30`.")
AMBIGUOUS_DATE = later("{text} could mean two dates. Write the date in full, such as 2027-03-05 or March 5.")


class Scanner:
    """Reads from the start of a text, whatever its case or the width of its digits."""

    def __init__(self, text: str) -> None:
        self._text, self.at = text, 0
        folded = ((unicodedata.normalize("NFKC", char).lower(), char) for char in text[:300])
        self._plain = re.sub(r"\s", " ", "".join(new if len(new) == 1 else old for new, old in folded))
        self._plain = self._plain.translate(_SIMPLIFIED)

    def take(self, pattern: str) -> re.Match[str] | None:
        if found := re.compile(rf" *(?:{pattern})").match(self._plain, self.at):
            self.at = found.end()
        return found

    @property
    def rest(self) -> str:
        return self._text[self.at :]


class Clock(NamedTuple):
    hour: int  # 24 and over for the small hours that end an evening
    minute: int
    bare: bool  # nothing says whether it is before or after noon


class Day(NamedTuple):
    date: date
    period: str = ""  # "week" or "year", if it was named only within that and so can mean the next one


def number(text: str) -> int:
    if text.isdecimal():
        return int(text)
    tens, ten, ones = text.rpartition("十")
    return (10 * _DIGITS.get(tens, 1) if ten else 0) + _DIGITS.get(ones[-1:], 0)


def length(scan: Scanner, *, one: bool = False) -> int | None:
    """In seconds. With `one`, a unit alone is one of it, as in "every hour"."""
    total = None
    for size, unit in _UNITS.items():
        joint = "" if total is None else "(?:and |(?! *an? ))"  # "in 1h a second coffee" ends with the hour
        if found := scan.take(rf"{joint}(?:({_AMOUNT}) *个?(半)?|(半)个?) *(?:{unit})(?:(?<![a-z])|(?![a-z]))"):
            word = (found[1] or "0").strip()
            amount = _NAMED.get(word) or (float(word) if word[0].isdecimal() else number(word))
            total = (total or 0) + round(size * (amount + 0.5 * bool(found[2] or found[3])))
        elif one and total is None and scan.take(rf"个?(?:{unit})(?:(?<![a-z])|(?![a-z]))"):
            return size
        if found and scan.take(r"and a half\b"):
            total = (total or 0) + size // 2
    return total


def clock(scan: Scanner, *, expected: bool = False) -> Clock | None:
    """Unless one is `expected`, a number alone is a time only after "at"."""
    start = scan.at
    if named := scan.take(rf"(?:at )?(?:12 ?)?(?:(noon|midday)|midnight){_END}"):
        return Clock(12 if named[1] else 24, 0, False)
    before = scan.take(_PERIOD)
    expected = bool(scan.take("at |@|在")) or expected or bool(before)
    if found := scan.take(rf"({_N}) *[点时]钟?整?(?:(半)|([一三])刻|(\d\d|{_N}(?=分)|(?=.?十|零){_N})分?)?"):
        hour, minute = number(found[1]), 30 if found[2] else 15 * number(found[3] or "0") + number(found[4] or "0")
        bare = expected = True
    elif found := scan.take(
        r"(\d\d?)(?:[:.h](\d\d)(?::00)?| *o['’]clock)?(?![\d:/]|-(?!\d\d:00)|\.\d|(?![ap]\.?m|z\b)[a-z])"
    ):
        hour, minute, bare = int(found[1]), int(found[2] or 0), found[1][0] != "0"
        bare = bare and (not found[2] or hour < 7)  # 9:30 is read as written, but 5:30 is as unsure as 5
        expected = expected or ":" in found[0] or "clock" in found[0]
    else:
        scan.at = start
        return None
    after = scan.take(_PERIODS["am"].partition("|")[0] + r"|p\.?m\.?(?![a-z])|in the (?:morning|afternoon|evening)")
    if not (period := after or scan.take("tonight|at night") or before) and not expected:
        scan.at = start
        return None
    counted = re.search("点[^分半刻钟整]+$", found[0]) and re.match(r"[\d个人位楼层号]", scan.rest)  # 10点15楼
    if counted or (not period and _may_go_on(scan, found[0], hour)):
        raise Refusal(TWO_WAYS, text=f"{found[0].strip()} {scan.rest.split()[0]}"[:60])
    kind = next((name for name, words in _PERIODS.items() if period and re.fullmatch(words, period[0].strip())), "")
    if hour > 24 or minute > 59 or (hour == 24 and minute) or (kind == "am" and hour > 12):
        raise Refusal(NO_SUCH, text=found[0] + (after[0] if after else ""))
    if kind == "night" and (hour == 12 or hour < 5):
        hour = 24 + hour % 12
    elif kind and hour <= 12 and not (period and period[0].strip() in ("上午", "中午") and hour > 9):
        hour = hour % 12 + 12 * (kind != "am")
    return Clock(hour, minute, bare and not kind and 0 < hour < 12)


def _may_go_on(scan: Scanner, written: str, hour: int) -> bool:
    """In "at 9 30", "at 10 to 5" and "7:30 evening", the last word may be the time's or the text's."""
    minutes = rf"\s*[0-5]\d(?![\w/.:-]| (?:of )?(?:{MONTH}))"
    if written.strip().isdecimal() and re.match(rf"{minutes}|\s*(?:to|past) \d", scan.rest, re.IGNORECASE):
        return True
    late = re.match(r"\s*(?:afternoon|evening|night)\b", scan.rest, re.IGNORECASE)
    return bool(late) and hour < 12 and not written.startswith("0")


def day(scan: Scanner, today: date) -> Day | None:
    for words, ahead in _AHEAD.items():
        if scan.take(rf"(?:{words})(?!['’])"):
            return Day(today + timedelta(ahead))
    if found := scan.take(rf"next {_WEEKDAY}"):
        raise Refusal(AMBIGUOUS_DATE, text=found[0])
    if found := scan.take(rf"(下{{1,2}}|本|这)个?{_WEEK}([一二三四五六日天])"):
        ahead = 7 * found[1].count("下") + (_weekday(found[2]) or 7) - today.isoweekday()
        return Day(today + timedelta(ahead))
    if found := scan.take(rf"(?:on |this )?({_WEEKDAY})|{_WEEK}([一二三四五六日天])"):
        weekday, start = _weekday(found[1] or found[2]), scan.at
        if scan.take(rf",? *(?={MONTH} \d|\d\d?{_NTH}? {MONTH})") and (dated := day(scan, today)):
            if dated.date.isoweekday() % 7 != weekday:
                raise Refusal(NO_SUCH, text=f"{found[0].strip()} {dated.date}")
            return dated
        scan.at = start
        return Day(today + timedelta((weekday - today.isoweekday()) % 7), "week")
    year = r"(?:,? (?P<y>20\d\d)(?![\d:]))?"
    for pattern in (
        r"(?P<y>\d{4})[-/.](?P<m>\d\d?)[-/.](?P<d>\d\d?)(?:t(?=\d))?",
        rf"(?:(?P<y>\d{{4}}) *年)? *(?P<m>{_N}) *月 *(?P<d>{_N}) *[日号]",
        rf"(?P<m>{MONTH}) (?P<d>\d\d?){_NTH}?(?![\d:a-z]){year}",
        rf"(?:the )?(?P<d>\d\d?){_NTH}? (?:of )?(?P<m>{MONTH}){year}",
        r"(?P<d>\d\d?)(?:/|[.-](?=\d\d?[.-]))(?P<m>\d\d?)(?:[/.-](?P<y>\d{4}|\d\d)|\.)?(?![\d:])(?P<either>)",
    ):
        if found := scan.take(f"(?:on )?{pattern}"):
            return _calendar_day(found, today)
    return None


def _calendar_day(found: re.Match[str], today: date) -> Day:
    month = _MONTHS.index(found["m"][:3]) + 1 if found["m"][:3] in _MONTHS else number(found["m"])
    of_month, year = number(found["d"]), int(found["y"] or today.year)
    if "either" in found.groupdict():
        if month != of_month and max(month, of_month) <= 12:
            raise Refusal(AMBIGUOUS_DATE, text=found[0])
        month, of_month = sorted((month, of_month))
    try:
        return Day(date(year + 2000 * (year < 100), month, of_month), "" if found["y"] else "year")
    except ValueError:
        raise Refusal(NO_SUCH, text=found[0]) from None


def _weekday(name: str) -> int:
    """Numbered as in cron."""
    return _WEEKDAYS.index(name[:3]) if name.isascii() else "日一二三四五六".find(name.replace("天", "日"))


def repeating_days(scan: Scanner) -> str | None:
    """The last three fields of a cron line."""
    if scan.take(
        rf"(?:every|each) *day{_END}|daily{_END}|每[天日]|天天|(?:every|每) *(?=morning|evening|night|[早晚])"
    ):
        return "* * *"
    if scan.take(rf"(?:every |each |on )?(?:week|work|working |business )days?{_END}|每?个?工作日"):
        return "* * 1-5"
    if scan.take(rf"(?:every |each )weekend{_END}|(?:on )?weekends{_END}|每个?周末"):
        return "* * 6,0"
    monthly = (
        rf"(?:every month|monthly) on (?:the |day )?(\d\d?|last){_NTH}?(?: day)?|每个?月的?(?:({_N})[日号]|最后一天)"
    )
    if found := scan.take(monthly):
        named = found[1] or found[2] or "last"
        return f"{'L' if named == 'last' else number(named)} * *"
    through, joined = r" *(?:-|–|~|to |through |到|至) *", r" *(?:,? and |[,&/、和]) *"
    english = rf"(every week on |weekly on |every |each |on )?({_WEEKDAY}(?:(?:{through}|{joined}){_WEEKDAY})*)"
    one = "[一二三四五六日天](?![点时十])"
    chinese = rf"(每个?)?{_WEEK}([一二三四五六日天](?:(?:{through}|{joined})?{_WEEK}?{one})*)"
    start = scan.at
    if not (found := scan.take(english) or scan.take(chinese)):
        return None
    days: list[int] = []
    for span, name in re.findall(rf"({through})?{_WEEK}?({_WEEKDAY}|[一二三四五六日天])", found[2]):
        steps = (_weekday(name) - days[-1]) % 7 if span else 0
        days += [(days[-1] + step) % 7 for step in range(1, steps + 1)] if span else [_weekday(name)]
    if len(days) == 1 and found[1] in (None, "on ") and not found[2].endswith("days"):
        scan.at = start  # "Friday" is one day
        return None
    return "* * " + ",".join(map(str, sorted(set(days)))).replace("1,2,3,4,5", "1-5")
