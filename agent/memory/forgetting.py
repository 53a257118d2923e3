"""Takes forgotten facts out of what was said before they were forgotten. The transcript itself is not changed."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from agent.contract import Stored
from agent.memory.words import sentences, terms
from storage.memory import Tombstone

GONE = "(forgotten)"
ALIKE = 0.7  # a sentence that has this share of a fact's terms repeats it
_TOOLS = ("remember", "search_memory")


class Forgotten:
    def __init__(self, tombstones: Sequence[Tombstone], clearings: int = 0) -> None:
        self.count = len(tombstones)
        self.clearings = clearings  # grows with each, as one can take passages away without forgetting a fact
        self.through = max((each.through for each in tombstones), default=0)  # later turns are left alone
        self._sources = {each.turn_id for each in tombstones}
        self._traces = [(len(trace), each.through) for each in tombstones for trace in each.traces]
        self._holders: dict[int, list[int]] = defaultdict(list)
        for index, trace in enumerate(trace for each in tombstones for trace in each.traces):
            for term in trace:
                self._holders[term].append(index)

    def repeated_in(self, text: str, turn_id: int = 0) -> bool:
        shared = Counter(index for term in terms(text) for index in self._holders.get(term, ()))
        matches = ((count, *self._traces[index]) for index, count in shared.items())
        return any(count >= ALIKE * size and turn_id <= through for count, size, through in matches)

    def scrub(self, rows: Sequence[Stored], running_turn: int = 0) -> list[Stored]:
        """The request that is being answered stays whole until its turn is over."""
        return [
            row
            if row.turn_id > self.through or (row.turn_id == running_turn and row.role == "user")
            else row._replace(body=self._body(row, running_turn))
            for row in rows
        ]

    def _text(self, text: str, row: Stored, *, is_source: bool) -> str:
        if is_source and row.turn_id in self._sources:
            return GONE
        return "".join(
            GONE + part[len(part.rstrip()) :] if self.repeated_in(part, row.turn_id) else part
            for part in sentences(text)
        )

    def _body(self, row: Stored, running_turn: int) -> dict[str, Any]:
        said = row.role in ("user", "assistant") and "overheard" not in row.body
        body: dict[str, Any] = row.body | {
            key: self._text(row.body[key], row, is_source=said)
            for key in ("text", "quote", "selected")
            if key in row.body
        }
        if "calls" in body:
            body["calls"] = [
                call | {"args": self._value(call["args"], row, is_source=call["name"] in _TOOLS)}
                for call in body["calls"]
            ]
        if body != row.body or row.turn_id != running_turn:
            body.pop("native", None)  # it has the same words, and the model's thinking
        return body

    def _value(self, value: Any, row: Stored, *, is_source: bool) -> Any:
        if isinstance(value, dict):
            return {key: self._value(item, row, is_source=is_source) for key, item in value.items()}
        if isinstance(value, list):
            return [self._value(item, row, is_source=is_source) for item in value]
        return self._text(value, row, is_source=is_source) if isinstance(value, str) else value
