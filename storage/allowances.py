"""Daily budgets that take the place of config.yaml's for one person."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from sqlalchemy import Connection, Executable, bindparam, delete, insert, literal, select

from storage.spending import Spent, among, numbered
from storage.tables.agent import spending
from storage.tables.allowances import allowances


class Allowance(NamedTuple):
    currency: str = ""
    tokens: int | None = None
    cost: float | None = None


_C = allowances.c


@lru_cache(16)
def _with_spending(count: int) -> Executable:
    spent = select(*(spending.c[name] for name in Spent._fields)).where(spending.c.day >= bindparam("since"))
    granted = select(_C.scope, literal(""), _C.currency, _C.tokens, _C.cost)
    return spent.where(among(spending.c.scope, count)).union_all(granted.where(among(_C.scope, count)))


def with_spending(db: Connection, scopes: Sequence[str], since: str) -> tuple[dict[str, Allowance], list[Spent]]:
    """In one query, since it runs before every request to a model."""
    rows = db.execute(_with_spending(len(scopes)), {**numbered(scopes), "since": since}).all()
    return {row[0]: Allowance(*row[2:]) for row in rows if not row[1]}, [Spent(*row) for row in rows if row[1]]


def grant(db: Connection, scope: str, allowance: Allowance) -> None:
    db.execute(delete(allowances).filter_by(scope=scope))
    if allowance.tokens is not None or allowance.cost is not None:
        db.execute(insert(allowances).values(scope=scope, **allowance._asdict()))
