"""The rows of a transcript.

user       the fields of `Said` that are set
assistant  text, calls, and `native`: what only the model that wrote it (`origin`) may be sent again
tool       the id of its call, text, failed, images (paths, never bytes)
void       leaves its turn, and those in `also`, out of later requests
"""

from collections.abc import Iterator, Sequence
from typing import Any, NotRequired, TypedDict

from agent.contract import Entry, Said, Stored

Row = Entry | Stored


class Call(TypedDict):
    id: str
    name: str
    args: dict[str, Any]
    unparsable: NotRequired[bool]


def _entry(role: str, **fields: object) -> Entry:
    return Entry(role, {key: value for key, value in fields.items() if value})


def user_entry(said: Said) -> Entry:
    fields = {name: getattr(said, name) for name in said.__dataclass_fields__}
    return _entry("user", **fields | {"files": list(said.files), "missing": list(said.missing)})


def assistant_entry(text: str, calls: Sequence[Call] = (), native: dict[str, Any] | None = None) -> Entry:
    return _entry("assistant", text=text, calls=list(calls), native=native)


def tool_entry(call: Call, text: str, *, failed: bool = False, images: Sequence[str] = ()) -> Entry:
    return _entry("tool", id=call["id"], text=text, failed=failed, images=list(images))


def void_entry(also: Sequence[int] = ()) -> Entry:
    """Leaves the turn that it is stored under out of later requests."""
    return _entry("void", also=list(also))


def calls_in(rows: Sequence[Row]) -> Iterator[tuple[Call, Row | None]]:
    """Each call with its result, if it has one."""
    results = {row.body["id"]: row for row in rows if row.role == "tool"}
    for row in rows:
        for call in row.body.get("calls", ()):
            yield call, results.get(call["id"])
