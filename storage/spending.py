"""Daily sums of tokens and money. Each currency has its own."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, insert, select, update

from storage.tables.agent import spending


class Spent(NamedTuple):
    scope: str
    day: str
    currency: str
    tokens: int
    cost: float


_C = spending.c
_OF = _C.scope.in_(bindparam("scopes", expanding=True))
SINCE = select(*(_C[name] for name in Spent._fields)).where(_OF, _C.day >= bindparam("since"))
_ADD = (
    update(spending)
    .where(_OF, _C.day == bindparam("today"), _C.currency == bindparam("money"))
    .values(tokens=_C.tokens + bindparam("more_tokens"), cost=_C.cost + bindparam("more_cost"))
    .returning(_C.scope)
)


def since(db: Connection, scopes: Sequence[str], day: str) -> list[Spent]:
    return [Spent(*row) for row in db.execute(SINCE, {"scopes": scopes, "since": day})]


def add(db: Connection, scopes: Sequence[str], day: str, currency: str, tokens: int, cost: float) -> None:
    more = {"scopes": scopes, "today": day, "money": currency, "more_tokens": tokens, "more_cost": cost}
    if missing := {*scopes} - {*db.scalars(_ADD, more)}:
        if db.dialect.name == "postgresql":  # another transaction may be making the same rows
            from sqlalchemy.dialects.postgresql import insert as upsert

            zeros = [Spent(scope, day, currency, 0, 0)._asdict() for scope in missing]
            db.execute(upsert(spending).on_conflict_do_nothing(), zeros)
            db.execute(_ADD, more | {"scopes": [*missing]})
        else:
            db.execute(insert(spending), [Spent(scope, day, currency, tokens, cost)._asdict() for scope in missing])
