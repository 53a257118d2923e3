"""The rows of a transcript.

user       the fields of `Said` that are set, and the requester's `zone`; or a `note`, which Hubbub wrote
assistant  text, calls, and `native`: what only the model that wrote it (`origin`) may be sent again
tool       the id of its call, text, failed, images (paths, never bytes), changed (paths), sent (files), waits
summary    text, which stands for every row `through` that id
void       leaves its turn, and those in `also`, out of later requests

A user or tool row may have `marks`: lists of strings by name, which toolsets keep their state in.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, NotRequired, TypedDict
from zoneinfo import ZoneInfo

from agent.contract import Entry, Said, Stored

Row = Entry | Stored
Marks = Mapping[str, Sequence[str]]
UNTRUSTED = "untrusted"
APPROVED_TOOLS = "approved_tools"  # by a scheduled job's owner, when it was made


class Call(TypedDict):
    id: str
    name: str
    args: dict[str, Any]
    unparsable: NotRequired[bool]
    approved: NotRequired[bool]


def _entry(role: str, **fields: object) -> Entry:
    return Entry(role, {key: value for key, value in fields.items() if value})


def zone_of(choices: Mapping[str, str], installation: str) -> str:
    """A person's time zone: their own choice, else what their platform says, else the installation's."""
    given = (choices.get("timezone"), choices.get("platform_timezone"))
    return next((name for name in given if name and _is_zone(name)), installation)


@lru_cache(1024)
def _is_zone(name: str) -> bool:
    """A platform may name one that is newer than our database."""
    try:
        ZoneInfo(name)
    except KeyError, ValueError, OSError:
        return False
    return True


def user_entry(said: Said, zone: str = "UTC") -> Entry:
    fields = {name: getattr(said, name) for name in said.__dataclass_fields__ if name != "extra"} | said.extra
    fields["zone"] = "" if zone in ("UTC", "Etc/UTC") or said.overheard else zone
    return _entry("user", **fields | {"files": list(said.files), "missing": list(said.missing)})


def note_entry(text: str, marks: Marks | None = None) -> Entry:
    """Hubbub's own words, which the model reads as part of the message before them."""
    return _entry("user", note=True, text=text, marks=_kept(marks))


def _kept(marks: Marks | None) -> dict[str, list[str]]:
    return {name: list(values) for name, values in (marks or {}).items() if values}


def marks_in(rows: Sequence[Row], only: str = "") -> dict[str, list[str]]:
    found: dict[str, dict[str, None]] = {}
    for row in rows:
        for name, values in row.body.get("marks", {}).items():
            if only in ("", name):
                found.setdefault(name, {}).update(dict.fromkeys(values))
    return {name: list(values) for name, values in found.items()}


def assistant_entry(text: str, calls: Sequence[Call] = (), native: dict[str, Any] | None = None) -> Entry:
    return _entry("assistant", text=text, calls=list(calls), native=native)


def tool_entry(
    call: Call,
    text: str,
    *,
    failed: bool = False,
    images: Sequence[str] = (),
    marks: Marks | None = None,
    waits: bool = False,
) -> Entry:
    return _entry("tool", id=call["id"], text=text, failed=failed, images=list(images), marks=_kept(marks), waits=waits)


def void_entry(also: Sequence[int] = ()) -> Entry:
    """Leaves the turn that it is stored under out of later requests."""
    return _entry("void", also=list(also))


def calls_in(rows: Sequence[Row]) -> Iterator[tuple[Call, Row | None]]:
    """Each call with its result, if it has one."""
    results = {row.body["id"]: row for row in rows if row.role == "tool"}
    for row in rows:
        for call in row.body.get("calls", ()):
            yield call, results.get(call["id"])
