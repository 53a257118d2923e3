"""Chooses what fits into a request."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from agent.contract import Entry
from agent.history import Exchange
from agent.messages import tokens_in
from agent.tokens import clip
from agent.transcript import Row

_STUB_TOKENS = 50


class Window(NamedTuple):
    earlier: Sequence[Exchange]
    rows: Sequence[Row]
    tokens: int


def fit(earlier: Sequence[Exchange], rows: Sequence[Row], budget: int) -> Window:
    """The latest whole turns and this one. What the requester wrote is never cut, so it may still be over budget."""
    own = sum(map(tokens_in, rows))
    past = sum(exchange.tokens for exchange in earlier)
    if own + past <= budget:
        return Window(earlier, rows, own + past)
    start = 0
    while start < len(earlier) - 1 and past > budget - own:
        past -= earlier[start].tokens
        start += 1
    kept = earlier[start:]
    if kept and own + past > budget:  # the turn that this one most likely refers to is the last to go
        brief = kept[-1].brief()
        kept, past = ([brief], brief.tokens) if brief.rows and own + brief.tokens <= budget else ([], 0)
    if own > budget:
        rows, own = _shorten(rows, own, budget)
    return Window(kept, rows, own + past)


def _shorten(rows: Sequence[Row], tokens: int, budget: int) -> tuple[list[Row], int]:
    """Give up what matters least first, and the oldest of each kind first."""
    kept: list[Row | None] = list(rows)
    cuts: tuple[Callable[[Row, int], Row | None], ...] = (_drop_overheard, _cut_step)
    for cut in cuts:
        for index, row in enumerate(kept):
            if row is not None and tokens > budget and (shorter := cut(row, tokens - budget)) is not row:
                tokens += (tokens_in(shorter) if shorter else 0) - tokens_in(row)
                kept[index] = shorter
    return [row for row in kept if row], tokens


def _drop_overheard(row: Row, excess: int) -> Row | None:
    return None if "overheard" in row.body else row


def _cut_step(row: Row, excess: int) -> Row:
    if row.role == "tool":
        room = max(_STUB_TOKENS, tokens_in(row) - excess - _STUB_TOKENS)
        return Entry(row.role, row.body | {"text": clip(row.body["text"], room)})
    if "calls" in row.body:
        calls = [
            call | {"args": {key: _stub(value) for key, value in call["args"].items()}} for call in row.body["calls"]
        ]
        return Entry(row.role, row.body | {"calls": calls})
    return row


def _stub(value: Any) -> Any:
    return clip(value, _STUB_TOKENS) if isinstance(value, str) else value
