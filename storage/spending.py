"""Daily sums of tokens and money. Each currency has its own."""

from collections.abc import Iterable, Sequence
from functools import cache
from typing import NamedTuple

from sqlalchemy import Column, ColumnElement, Connection, Executable, bindparam, insert, update

from storage.tables.agent import spending


class Spent(NamedTuple):
    scope: str
    day: str
    currency: str
    tokens: int
    cost: float


_C, _ADD = spending.c, insert(spending)


def among(column: Column[str], count: int) -> ColumnElement[bool]:
    """With `numbered`. SQLAlchemy's own list parameter renders the statement anew for each call."""
    return column.in_([bindparam(f"s{index}") for index in range(count)])


def numbered(scopes: Iterable[str]) -> dict[str, str]:
    return {f"s{index}": scope for index, scope in enumerate(scopes)}


@cache
def _adding(count: int) -> Executable:
    today = (among(_C.scope, count), _C.day == bindparam("today"), _C.currency == bindparam("money"))
    more = {"tokens": _C.tokens + bindparam("more_tokens"), "cost": _C.cost + bindparam("more_cost")}
    return update(spending).where(*today).values(more).returning(_C.scope)


def add(db: Connection, scopes: Sequence[str], day: str, currency: str, tokens: int, cost: float) -> None:
    more = {"today": day, "money": currency, "more_tokens": tokens, "more_cost": cost}
    if missing := {*scopes} - {*db.scalars(_adding(len(scopes)), {**more, **numbered(scopes)})}:
        if db.dialect.name == "postgresql":  # another transaction may be making the same rows
            from sqlalchemy.dialects.postgresql import insert as upsert

            zeros = [Spent(scope, day, currency, 0, 0)._asdict() for scope in missing]
            db.execute(upsert(spending).on_conflict_do_nothing(), zeros)
            db.execute(_adding(len(missing)), {**more, **numbered(missing)})
        else:
            db.execute(_ADD, [Spent(scope, day, currency, tokens, cost)._asdict() for scope in missing])
