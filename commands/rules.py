"""When a rule falls due, and how it is put in words."""

import re
from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import count
from zoneinfo import ZoneInfo

from commands.voice import Voice, later, literal
from storage.schedules import Rule

DAY = 86400
UNITS = {"d": DAY, "h": 3600, "m": 60, "s": 1}
_UNIT_NAMES = {"d": later("{count} d"), "h": later("{count} h"), "m": later("{count} min"), "s": later("{count} s")}


def times_after(rule: Rule, moment: float) -> Iterator[float]:
    """Each due time after that moment, in order."""
    zone, spans = ZoneInfo(rule.zone), [(span[:10], span[-10:]) for span in rule.skip]

    def skipped_until(due: float) -> str:
        day = datetime.fromtimestamp(due, zone).date().isoformat() if spans else ""
        return max((last for first, last in spans if first <= day <= last), default="")

    candidates = _candidates(rule, moment, zone)
    while (due := next(candidates, None)) is not None:
        if due <= moment:  # as around a change of the clocks
            continue
        if last := skipped_until(due):
            moment = max(due, (datetime.fromisoformat(last).replace(tzinfo=zone) + timedelta(1)).timestamp() - 1)
            candidates = _candidates(rule, moment, zone)
        else:
            yield (moment := due)


def next_after(rule: Rule, moment: float) -> float | None:
    return next(times_after(rule, moment), None)


def _candidates(rule: Rule, moment: float, zone: ZoneInfo) -> Iterator[float]:
    if rule.cron:
        from cronsim import CronSim

        return (due.timestamp() for due in CronSim(rule.cron, datetime.fromtimestamp(moment, zone)))
    if not rule.every:
        return iter([rule.at])
    steps = count(max(0, int((moment - rule.at) // rule.every) - 1))
    if rule.every % DAY:
        return (rule.at + step * rule.every for step in steps)
    first = datetime.fromtimestamp(rule.at, zone)  # whole days keep their time on the wall clock
    return ((first + timedelta(seconds=step * rule.every)).timestamp() for step in steps)


def moment_in_words(moment: float, zone: str, voice: Voice) -> str:
    local = datetime.fromtimestamp(moment, ZoneInfo(zone))
    return f"{_day_name(local.isoweekday(), voice)} {local:%Y-%m-%d %H:%M}"


def length_in_words(seconds: int, voice: Voice) -> str:
    parts = []
    for unit, size in UNITS.items():
        amount, seconds = divmod(seconds, size)
        parts += [voice.say(_UNIT_NAMES[unit], count=amount)] if amount else []
    return " ".join(parts)


def rule_in_words(rule: Rule, voice: Voice) -> str:
    if rule.every:
        return voice.say("every {length}", length=length_in_words(rule.every, voice))
    if not rule.cron:
        return voice.say("once")
    if usual := re.fullmatch(r"(\d+) ([\d,]+) (?:\* \* (\*|[\d,-]+)|(\d+|L) \* \*)", rule.cron):
        minute, hours, weekdays, day = usual.groups()
        times = ", ".join(f"{int(hour):02}:{int(minute):02}" for hour in hours.split(","))
        if day == "L":
            return voice.say("on the last day of every month at {times}", times=times)
        if day:
            if int(day) > 28:
                return voice.say("on day {day} of every month that has one, at {times}", day=day, times=times)
            return voice.say("on day {day} of every month at {times}", day=day, times=times)
        if weekdays == "*":
            return voice.say("every day at {times}", times=times)
        names = re.sub(r"\d+", lambda number: _day_name(int(number[0]), voice), weekdays).replace(",", ", ")
        return voice.say("every {days} at {times}", days=names, times=times)
    from cronsim import CronSim

    return f"{literal(CronSim(rule.cron, datetime.now()).explain())} (`{rule.cron}`)"


def _day_name(number: int, voice: Voice) -> str:
    """Numbered as in cron."""
    return voice.say("Sun Mon Tue Wed Thu Fri Sat").split()[number % 7]
