"""Which skills a turn has loaded, as its transcript shows."""

import re
from collections.abc import Sequence

from agent.folders import SKILL_CATEGORIES, SKILLS, absolute
from agent.toolset import Scope
from agent.transcript import Marks, Row, calls_in

LOADED = "skills"  # a mark: these limit the turn
SEEN = "skills-seen"  # a mark: these were read in the turn before
_BODY = re.compile(rf"{SKILLS}/+(?:(?:{'|'.join(SKILL_CATEGORIES)})/+)?([\w-]+)/+skill\.md", re.IGNORECASE)
_PATH_ARGUMENTS = {"read_file": "path", "grep": "path", "bash": "command"}


def read_in(rows: Sequence[Row]) -> list[str]:
    """The skills whose SKILL.md was opened as a file, which leaves no mark."""
    names = []
    for call, result in calls_in(rows):
        if (key := _PATH_ARGUMENTS.get(call["name"])) and result and not {"failed", "waits"} & result.body.keys():
            value = str(call["args"].get(key, ""))
            names += _BODY.findall(absolute(value) if key == "path" else value)
    return names


def carried_over(scope: Scope) -> Marks:
    """Marks for what the turn before read as a file. After an approval it goes on limiting, as a mark would."""
    if any("note" in row.body or row.role != "user" for row in scope.rows) or not scope.earlier:
        return {}
    marks = {SEEN: read_in(scope.earlier[-1].rows)}
    if any("approved" in row.body for row in scope.rows):
        asked = (past for past in reversed(scope.earlier) if any("waits" in row.body for row in past.rows))
        marks[LOADED] = next((read_in(past.rows) for past in asked), [])
    return {mark: names for mark, names in marks.items() if names}
