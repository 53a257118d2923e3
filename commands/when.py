"""Reads the time that a request starts with. What could mean two things is refused, not guessed."""

import re
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from zoneinfo import ZoneInfo

from commands import when_pieces as pieces
from commands.rules import DAY
from commands.timezone import find_zone
from commands.voice import Refusal, later
from commands.when_pieces import Clock, Day, Scanner
from storage.schedules import Rule

SHORTEST_REPEAT = 60
FURTHEST = 10 * 366 * DAY
MOST_SKIPS = 100
LONGEST_BEFORE_A_TIME = 300  # characters, since each word is tried
NO_TIME = later(
    "I cannot tell when. Start with a time such as `in 10m`, `tomorrow 18:30`, `every 2h`, "
    "`every weekday at 9am` or `cron 0 9 * * 1-5`."
)
PAST = later("That time has passed. Give a later one, such as `tomorrow 9am`.")
_TOO_OFTEN = later("A job can repeat once a minute at most, as with `every 1m`.")
_TOO_FAR = later("That is more than ten years away. Give a nearer time, such as `in 30d`.")
_WHICH_HALF = later("{hour} o'clock could be morning or afternoon. Write {hour}am, {hour}pm or {late}:00.")
_BAD_CRON = later(
    "That cron line is wrong ({reason}). It has five fields: minute, hour, day, month and weekday, "
    "as in `cron 0 9 * * Mon-Fri`."
)
_USE_CRON = later("For such a rule use a cron line, such as `cron */30 9-17 * * Mon-Fri`.")
_LEFT_OVER = later(
    "{rest} looks like part of the time, but I cannot read it there. Write the time like `March 5 9am`, "
    "`every Mon and Fri at 9am Europe/London` or `cron 30 9 1,15 * *`. If it is the text, put `--text` before it."
)
_ALSO_A_WORD = (  # "at 9am sun cream", "下午4点 周五的报告"
    r"\s*(?:(?:sun|sat|wed)[ -]+(?!(?:to |and |through )?(?:sun|mon|tue|wed|thu|fri|sat))[a-z]|(?:[明后]天|周.)的)"
)
_LATE_IN_THE_DAY = r"(?:at |in the )?(?:pm|afternoon|evening|night)\b"
_DATE = rf"{pieces.MONTH} \d\d?\w{{0,2}}|\d\d?\w{{0,2}} {pieces.MONTH}|the \d\d?\w\w"
# As in "at 6pm call mum tomorrow". "The agenda for tomorrow" is only a text.
_TIME_AT_THE_END = re.compile(
    r"(?<!for )(?<!about )(?<!due )(?<!of )(?<!by )\b"
    r"(?:tomorrow|daily|weekly|(?:on|every|each|next) (?!today)(?:\w*day|week|month)|this \w{3,6}day"
    rf"|in \d+ (?:day|week)|on (?:{_DATE}))s?[.!]?\s*$",
    re.IGNORECASE,
)
_LIMIT = re.compile(  # of a repeat, wherever it stands
    rf"\b(?:until|till|except|but not|excluding|skip) (?:on )?(?:(?:week(?:end|day)|\w{{3,6}}day)s?|{_DATE})\b"
    r"|(?:周.|假日)除外",
    re.IGNORECASE,
)
_MORE_TIME = (
    r"(?:(?:weekly|monthly)\s*,|(?:in the )?(?:evening|afternoon)\s*,|during )|[下晚][午上](?![茶会餐])"
    r"|\w{2,4}时间[ ，,]|\d+[号日]|"
    r"(?:every|each) |next (?:week|month|year)\b|(?:the )?\d\d?(?:st|nd|rd|th)\b|at :\d\d|每[个隔周月年]|的?\d+分(?!钟)"
    r"|the (?:first|second|third|fourth|last) \w*day\b|\(?(?:utc|gmt|a[ecw][sd]t|hkt|sgt|kst|[ecmp][sd]t)\b"
    r"|(?:pacific|eastern|central|mountain) time\b"
    r"|(?:ago|or two|on the hour|\d+ times)\b|[差过]\w{1,3}分|之?前(?: |$)"
)
_MAY_BE_PART_OF_THE_TIME = re.compile(  # or make the time part of the text, as in "book a room for tomorrow 9am"
    r"\b(?:for|about|due|of|by|to|from|until|till|before|after|since|not|except|and|or|last|next|other)\s*$"
    rf"|\b(?:(?:week(?:end)?|day|month|year|morning|afternoon|evening|night)s?\b|(?:in|next|this) {pieces.MONTH})"
    r"|[今明后每下][天早晚周个]",
    re.IGNORECASE,
)
_AREAS = "africa|america|antarctica|asia|atlantic|australia|europe|indian|pacific|etc|us"
_ZONE = (
    rf"(?:in )?((?:{_AREAS})/[a-z_/+-]+|(?:utc|gmt)(?:[+-][\d:]+)?|(?<=\d)z|(?<=:\d\d)\+\d\d:\d\d"
    r"|(?:(?<=t\d\d:\d\d)|(?<=t\d\d:\d\d:00))-\d\d:\d\d"  # elsewhere it ends a span, as in 9:00-10:00
    r"|[ecmp][sd]?t|ces?t|bst|ist|jst)(?![a-z0-9])"
)


def read_when(text: str, zone: str, now: float) -> tuple[Rule, str]:
    """The rule, and the text that follows it. Blocks, as it may list the time zones."""
    scan = Scanner(text)
    scan.take("(?:remind )?me |请?(?:提醒我)?在?")
    zone = "Asia/Shanghai" if scan.take("北京时间") else zone
    rule = _cron(scan, zone) or _spoken(scan, zone, now)
    if rule.at > now + FURTHEST or rule.every > FURTHEST:
        raise Refusal(_TOO_FAR)
    if not (repeats := rule.cron or rule.every) and rule.at <= now:
        raise Refusal(PAST)
    if repeats and scan.take(r",? *(?:(?:except|until|starting|excluding)\b|除了|直到|[到至-] *\d)"):
        raise Refusal(_USE_CRON)  # or the limit would silently become part of the text
    if _goes_on(Scanner(scan.rest), datetime.fromtimestamp(now, ZoneInfo(zone)).date()):
        raise Refusal(_LEFT_OVER, rest=scan.rest.strip(" ,")[:60])
    if repeats:
        stray = re.match(r"\s*(?:this week(?!['’])|through \w+day)\b", scan.rest, re.IGNORECASE) or _LIMIT.search(
            scan.rest
        )
    else:
        counted = re.match(r"\s*(?:(?:remind )?me )?in ", text, re.IGNORECASE)
        stray = None if counted else _TIME_AT_THE_END.search(scan.rest[-80:])
    if stray:
        raise Refusal(_LEFT_OVER, rest=stray[0].strip(" ,"))
    scan.take("(?:的时候)?(?:[,:。]|[-–—] )? *(?:to |提醒我|叫我)?")
    return rule, scan.rest.strip()


def read_when_first_or_last(text: str, zone: str, now: float) -> tuple[Rule, str]:
    """Also "me to call mum at 5pm", if the first words that look like a time are one, and end the text."""
    try:
        return read_when(text, zone, now)
    except Refusal as refusal:
        if refusal.message != NO_TIME or len(text) > LONGEST_BEFORE_A_TIME:
            raise
    today = datetime.fromtimestamp(now, ZoneInfo(zone)).date()
    for word in re.finditer(r"(?<=\s)\S", text):
        task, when = text[: word.start()], text[word.start() :].rstrip(".!。 ")
        try:
            rule, rest = read_when(when, zone, now)
        except Refusal as refusal:
            if refusal.message == NO_TIME and not _goes_on(Scanner(when), today):
                continue
            break
        if rest or when[0].isdecimal() or _MAY_BE_PART_OF_THE_TIME.search(task):
            break
        return rule, re.sub(r"^(?:remind )?(?:me )?(?:to )?", "", task, flags=re.IGNORECASE).rstrip(" ,")
    raise Refusal(NO_TIME)


def _goes_on(scan: Scanner, today: date) -> bool:
    """Whether the text starts with more of the time, without which the job would run at another."""
    scan.take(",? *(?:and |to (?=\\d+[:ap])|[-–~&、和]|的(?=周))? *(?:on (?!the hour)|from )?")
    if scan.take(r"daily\b|tonight\b|today\b|今[天日]"):  # these begin ordinary texts
        return False
    if scan.take(_MORE_TIME) or pieces.repeating_days(scan) or pieces.day(scan, today) or pieces.clock(scan):
        return True
    if place := scan.take(r"([a-z]+(?: [a-z]+)?) time\b|(\w\w)时间"):
        with suppress(Refusal):
            return bool(find_zone(place[1] or place[2]))
    return bool(scan.take("in |for ") and pieces.length(scan))


def read_length(text: str) -> int:
    scan = Scanner(text)
    if not (seconds := pieces.length(scan)) or scan.rest.strip():
        raise Refusal(later("{text} is not a length of time. Write one such as 30m or 2h."), text=text[:60])
    return seconds


def read_skips(spans: list[str]) -> tuple[str, ...]:
    try:
        days = [[date.fromisoformat(day) for day in span.split("..", 1)] for span in spans]
    except ValueError:
        days = [[]]
    if len(days) > MOST_SKIPS or not all(span and span[0] <= span[-1] < date(2200, 1, 1) for span in days):
        message = later("Give up to {most} dates to skip, such as `--skip 2027-05-01,2027-12-24..2027-12-31`.")
        raise Refusal(message, most=MOST_SKIPS)
    return tuple("..".join(day.isoformat() for day in span) for span in days)


def _zone(scan: Scanner, otherwise: str) -> str:
    return find_zone(found[1]) if (found := scan.take(_ZONE)) else otherwise


def _cron(scan: Scanner, zone: str) -> Rule | None:
    from cronsim import CronSim, CronSimError

    if not scan.take(r"cron\b|(?=[\"'`“]?(?:[\d*,/-]+ +){2}[\dl*?,/-]+ +\S+ +\S)"):
        return None
    found = scan.take(r"[\"'`“]([^\"'`”]*)[\"'`”]|((?:\S+ *){0,5})")
    line = " ".join((found[1] or found[2] or "").upper().replace("?", "*").split()) if found else ""
    if len(line.split()) != 5 or scan.take(r"(?:[*?]|[0-7]-[0-7]|mon-fri)(?: |$)"):
        raise Refusal(_BAD_CRON, reason="Wrong number of fields")
    try:
        next(CronSim(line, datetime.now()))
    except (CronSimError, StopIteration) as error:
        raise Refusal(_BAD_CRON, reason=str(error) or "It never matches") from None
    return Rule(_zone(scan, zone), cron=line)


def _spoken(scan: Scanner, zone: str, now: float) -> Rule:
    today = datetime.fromtimestamp(now, ZoneInfo(zone)).date()
    scan.take(r"at (?=[a-z]|\d{4}|\d\d?(?:/|[.-]\d\d?[.-]|(?:st|nd|rd|th)? (?:of|[adfjmnos][a-z]{2,8} (?:at )?\d)))")
    if rule := _counted(scan, zone, now):
        return rule
    clocks = _clocks(scan)
    zone = _zone(scan, zone) if clocks else zone
    start = scan.at
    if clocks and re.match(_ALSO_A_WORD, scan.rest, re.IGNORECASE):
        raise Refusal(_LEFT_OVER, rest=scan.rest.strip()[:60])
    days = pieces.repeating_days(scan)
    day = None if days else pieces.day(scan, today)
    if clocks and 0 < clocks[0].hour < 12 and (day or days) and scan.take(_LATE_IN_THE_DAY):
        raise Refusal(_WHICH_HALF, hour=clocks[0].hour, late=clocks[0].hour + 12)
    if not clocks:
        scan.take(",|的|提醒我")
        clocks = _clocks(scan)
        if not (clocks or days or day):
            raise Refusal(NO_TIME)
        if not clocks:
            raise Refusal(later("At what time of day? Add one, as in `tomorrow 9am` or `every Monday at 09:00`."))
    zone = _zone(scan, zone)
    if (there := datetime.fromtimestamp(now, ZoneInfo(zone)).date()) != today and day:
        end, scan.at = scan.at, start  # "tomorrow" is the named zone's
        day, scan.at = pieces.day(scan, there), end
    if len({clock.minute for clock in clocks} if days else clocks) > 1:
        raise Refusal(later("Make one job for each of those times, such as `every day at 9:30`."))
    return _on_days(days, clocks, zone) if days else Rule(zone, _once(day, clocks[0], ZoneInfo(zone), now))


def _counted(scan: Scanner, zone: str, now: float) -> Rule | None:
    """`in 10m` or `every 2h`. After whole days a time of day may follow."""
    start = scan.at
    if pieces.repeating_days(scan):
        scan.at = start
        return None
    if scan.take("每隔[一两二三1-3]天"):  # some count the days between, and some the days from one to the next
        raise Refusal(later("I cannot tell how many days apart that is. Write it like `每2天`."))
    repeats = scan.take("every |each |每隔?|(?=hourly)")
    ahead = scan.take("in |after |过")
    if (seconds := 3600 if scan.take(r"hourly\b") else pieces.length(scan, one=bool(repeats))) is None:
        scan.at = start
        return None
    if seconds % DAY and not seconds % 3600 and (minutes := re.match(r"\s*[0-5]\d\b", scan.rest)):
        raise Refusal(
            later("{text} could be read in two ways. If it is minutes, write it like `1h30m`."), text=minutes[0]
        )
    scan.take("from now|later|[之以]?后|一次")
    if not (repeats or ahead) and re.match(r"\s*(?:before|after)\b", scan.rest, re.IGNORECASE):
        raise Refusal(_LEFT_OVER, rest=scan.rest.strip()[:60])  # "1 hour before the meeting"
    if repeats and seconds < SHORTEST_REPEAT:
        raise Refusal(_TOO_OFTEN)
    if seconds > FURTHEST:
        raise Refusal(_TOO_FAR)
    local = datetime.fromtimestamp(now, ZoneInfo(zone))
    whole_days = seconds and not seconds % DAY
    first = pieces.day(scan, local.date()) if repeats and whole_days and scan.take("(?=on )") else None
    if whole_days and (clock := pieces.clock(scan)):
        zone = _zone(scan, zone)
        day = first if repeats else Day(local.date() + timedelta(seconds=seconds))
        at = _once(day, _certain(clock)._replace(bare=False), ZoneInfo(zone), now)
    elif first or (repeats and scan.take(r"(?:at|from|between) \d|on (?:week|mon|tue|wed|thu|fri|sat|sun)")):
        raise Refusal(_USE_CRON)
    else:
        at = (local + timedelta(seconds=seconds)).timestamp() if whole_days else now + seconds
    return Rule(zone, at, seconds if repeats else 0)


def _clocks(scan: Scanner) -> list[Clock]:
    clocks = [first] if (first := pieces.clock(scan)) else []
    while clocks:
        start = scan.at
        if not (joint := scan.take("(?:, *)?and |[,&、和]")) or not (
            more := pieces.clock(scan, expected="and" in joint[0])
        ):
            scan.at = start
            break
        if more.bare and more.hour < clocks[-1].hour:  # as in "every evening at 7 and 9"
            raise Refusal(_WHICH_HALF, hour=more.hour, late=more.hour + 12)
        clocks.append(more)
    return [_certain(clock) for clock in clocks]


def _certain(clock: Clock) -> Clock:
    """Nobody who says "at 9" for a daily job means the evening, but "at 3" could be either."""
    if clock.bare and clock.hour < 7:
        raise Refusal(_WHICH_HALF, hour=clock.hour, late=clock.hour + 12)
    return clock


def _on_days(days: str, clocks: list[Clock], zone: str) -> Rule:
    if days != "* * *" and any(clock.hour >= 24 for clock in clocks):
        raise Refusal(later("Around midnight I cannot tell which day is meant. Write 00:00 or 23:59."))
    if (of_month := re.match(r"\d+", days)) and not 1 <= int(of_month[0]) <= 31:
        raise Refusal(pieces.NO_SUCH, text=of_month[0])
    hours = ",".join(map(str, sorted({clock.hour % 24 for clock in clocks})))
    return Rule(zone, cron=f"{clocks[0].minute} {hours} {days}")


def _once(day: Day | None, clock: Clock, zone: ZoneInfo, now: float) -> float:
    def on(which: date, hours_later: int = 0) -> float:
        offset = timedelta(hours=clock.hour + hours_later, minutes=clock.minute)
        return (datetime.combine(which, time(), zone) + offset).timestamp()

    today = datetime.fromtimestamp(now, zone).date()
    which = day.date if day else today
    if abs(which.year - today.year) > 11:
        raise Refusal(PAST if which < today else _TOO_FAR)
    if on(which) > now:
        return on(which)
    if clock.bare and on(which, 12) > now:
        raise Refusal(_WHICH_HALF, hour=clock.hour, late=clock.hour + 12)
    if not day or day.period == "week":
        return on(which + timedelta(7 if day else 1))
    # A date that has only just gone by is more likely a slip than a plan for next year.
    if day.period == "year" and (today - which).days > 31 and (which.month, which.day) != (2, 29):
        return on(which.replace(year=which.year + 1))
    raise Refusal(PAST)
