"""/timezone."""

import asyncio
import re
from datetime import datetime
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

from agent.transcript import zone_of
from commands.registry import Context, command
from commands.voice import Refusal, later
from storage import choices, scopes

_ALIASES = {"gmt": "UTC", "z": "UTC", "beijing": "Asia/Shanghai", "北京": "Asia/Shanghai", "上海": "Asia/Shanghai"}


@cache
def _zones() -> dict[str, str]:
    """By full name and by city. Names such as EST are left out: they ignore summer time, which people do not mean."""
    names = sorted(name for name in available_timezones() if "/" in name and not name.startswith("Etc/"))
    cities = {name.rpartition("/")[2].lower(): name for name in reversed(names) if not name.startswith("Canada/")}
    return cities | {name.lower(): name for name in names} | {"utc": "UTC", "etc/utc": "UTC"} | _ALIASES


def find_zone(text: str) -> str:
    """Blocks the first time, while it lists the zones."""
    name = "_".join(text.lower().removesuffix("时间").split())
    if (offset := re.fullmatch(r"(?:utc|gmt)?_?([+-]\d\d?)(?::?00)?", name)) and -12 <= int(offset[1]) <= 14:
        return f"Etc/GMT{-int(offset[1]):+}"  # the database counts westwards
    if name not in _zones():
        raise Refusal(later("I do not know the time zone {name}. Give one such as Europe/Berlin."), name=text[:60])
    return _zones()[name]


def zone_in_words(zone: str) -> str:
    return f"UTC{-int(zone.removeprefix('Etc/GMT')):+}" if re.fullmatch(r"Etc/GMT[+-]\d+", zone) else zone


@command("timezone", later("[zone | auto]"), personal=True)
async def timezone(ctx: Context, text: str) -> str:
    """Show or choose your time zone"""
    if text:
        chosen = "" if text.lower() in ("auto", "reset", "自动") else await asyncio.to_thread(find_zone, text)
        await ctx.db.write(choices.choose, scopes.person(ctx.person.id), "timezone", chosen)
    zone = zone_of(await ctx.db.read(choices.in_force, ctx.conversation, ctx.person.id), ctx.settings.timezone.key)
    return ctx.voice.say(
        "Your time zone is {zone}, where it is {time}. Change it with, say, {p}timezone Europe/Berlin. "
        "Jobs keep the zone that they were made with.",
        zone=zone_in_words(zone),
        time=f"{datetime.now(ZoneInfo(zone)):%H:%M}",
    )
