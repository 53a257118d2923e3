"""A thread's window of the transcript, kept converted so that a step costs the same in a long thread."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from cachetools import LRUCache
from langchain_core.messages import AIMessage, BaseMessage

from agent.contract import Stored, Turn
from agent.messages import to_messages, tokens_in
from agent.prompt import ALREADY_RAN, LEFT_OUT, UNANSWERED, WAITED
from agent.transcript import assistant_entry, calls_in, note_entry

CACHED_TOKENS = 4_000_000  # over all threads; about 25 MB
_TURN_WEIGHT = 400  # the objects of a turn take as much memory as this many tokens
_WORTH_KEEPING = 4 * _TURN_WEIGHT  # a shorter thread is quick to read again


@dataclass(slots=True)
class Exchange:
    """The rows of one turn."""

    turn_id: int
    rows: list[Stored] = field(default_factory=list)
    tokens: int = 0
    call_ids: set[str] = field(default_factory=set)
    marks: dict[str, list[str]] = field(default_factory=dict)
    _converted: tuple[str, list[BaseMessage]] | None = None

    @property
    def answered(self) -> bool:
        return self._waits or (self.rows[-1].role == "assistant" and "calls" not in self.rows[-1].body)

    @property
    def _waits(self) -> bool:
        return any("waits" in row.body for row in self.rows)

    def add(self, row: Stored) -> None:
        self.rows.append(row)
        self.tokens += tokens_in(row)
        self.call_ids.update(call["id"] for call in row.body.get("calls", ()))
        for name, values in row.body.get("marks", {}).items():
            self.marks.setdefault(name, []).extend(values)
        self._converted = None

    def brief(self) -> Exchange:
        """The request and its answer, without the steps between them."""
        brief = Exchange(self.turn_id)
        for row in self.rows:
            if row.role != "tool" and "calls" not in row.body:
                brief.add(row)
        return brief

    def remains(self) -> Exchange:
        """Of a void turn, only the names of the tools that ran, or "try again" would have them run twice."""
        remains = Exchange(self.turn_id)
        done = [call for call, result in calls_in(self.rows) if result and not {"failed", "waits"} & {*result.body}]
        if done:
            ran = ALREADY_RAN.format(tools=", ".join(dict.fromkeys(call["name"] for call in done)))
            remains.add(Stored(self.rows[0].id, self.turn_id, *note_entry(LEFT_OUT)))
            remains.add(Stored(self.rows[-1].id, self.turn_id, *assistant_entry(ran)))
        return remains

    def messages(self, origin: str) -> list[BaseMessage]:
        """The turn as later turns see it."""
        if self._converted is None or self._converted[0] != origin:
            closing = [AIMessage(WAITED)] if self._waits else [] if self.answered else [AIMessage(UNANSWERED)]
            self._converted = origin, [*to_messages(self.rows, origin), *closing]
        return self._converted[1]


class History:
    """Holds only what was read back from the transcript, so a write that was cancelled cannot mislead it."""

    def __init__(self) -> None:
        self.exchanges: list[Exchange] = []
        self.last_id = 0
        self.summary = ""
        self.scale = 1.0  # the provider's count of tokens, over our estimate
        self.compact_from = 0  # the number of turns at which a failed summary is tried again
        self.revision: object = None  # of what the toolsets put into its rows

    def revise(self, revision: object) -> None:
        """Start again if the rows would now read differently, as when a fact is forgotten."""
        if revision != self.revision:
            self.exchanges, self.last_id, self.revision = [], 0, revision

    def add(self, rows: Sequence[Stored]) -> None:
        for row in rows:
            if row.id <= self.last_id:
                continue
            self.last_id = row.id
            if row.role == "summary":
                self.summary, self.compact_from = row.body["text"], 0
                self.exchanges = [each for each in self.exchanges if each.rows[-1].id > row.body["through"]]
                continue
            if row.role == "void":
                void = {row.turn_id, *row.body.get("also", ())}
                left = (each.remains() if each.turn_id in void else each for each in self.exchanges)
                self.exchanges = [each for each in left if each.rows]
                continue
            if not self.exchanges or self.exchanges[-1].turn_id != row.turn_id:
                self.exchanges.append(Exchange(row.turn_id))
            self.exchanges[-1].add(row)

    def split(self, turn_id: int) -> tuple[list[Exchange], list[Stored]]:
        """The earlier turns, and the rows of this one."""
        if self.exchanges and self.exchanges[-1].turn_id == turn_id:
            return self.exchanges[:-1], self.exchanges[-1].rows
        return self.exchanges, []

    def has_call(self, call_id: str) -> bool:
        return any(call_id in exchange.call_ids for exchange in self.exchanges)

    def weight(self) -> int:
        tokens = sum(exchange.tokens for exchange in self.exchanges)
        return min(CACHED_TOKENS, tokens + _TURN_WEIGHT * (len(self.exchanges) + 1))


class Histories:
    """Each conversation's latest thread, so that one that has ended gives its memory back."""

    def __init__(self) -> None:
        self._latest: LRUCache[int, tuple[int, History]] = LRUCache(CACHED_TOKENS, lambda kept: kept[1].weight())

    def of(self, turn: Turn) -> History:
        kept = self._latest.get(turn.requester.conversation_id)
        return kept[1] if kept and kept[0] == turn.thread_id else History()

    def keep(self, turn: Turn, history: History) -> None:
        if not turn.can_ask:  # a job's thread is not continued
            return
        self._latest.pop(turn.requester.conversation_id, None)
        if history.weight() >= _WORTH_KEEPING:
            self._latest[turn.requester.conversation_id] = turn.thread_id, history
