"""Daily budgets that take the place of config.yaml's for one person."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, delete, insert, literal, select

from storage import spending
from storage.spending import Spent
from storage.tables.allowances import allowances


class Allowance(NamedTuple):
    currency: str = ""
    tokens: int | None = None
    cost: float | None = None


_C = allowances.c
_NO_DAY = select(_C.scope, literal(""), _C.currency, _C.tokens, _C.cost)
_WITH_SPENDING = spending.SINCE.union_all(_NO_DAY.where(_C.scope.in_(bindparam("scopes", expanding=True))))


def with_spending(db: Connection, scopes: Sequence[str], since: str) -> tuple[dict[str, Allowance], list[Spent]]:
    """In one query, since it runs before every request to a model."""
    rows = db.execute(_WITH_SPENDING, {"scopes": scopes, "since": since}).all()
    return {row[0]: Allowance(*row[2:]) for row in rows if not row[1]}, [Spent(*row) for row in rows if row[1]]


def grant(db: Connection, scope: str, allowance: Allowance) -> None:
    db.execute(delete(allowances).filter_by(scope=scope))
    if allowance.tokens is not None or allowance.cost is not None:
        db.execute(insert(allowances).values(scope=scope, **allowance._asdict()))
