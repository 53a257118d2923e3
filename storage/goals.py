"""Each thread's goal."""

from typing import NamedTuple

from sqlalchemy import Connection, bindparam, delete, insert, select, update

from storage.tables.agent import goals


class Goal(NamedTuple):
    thread_id: int
    person_id: int
    text: str
    state: str = "active"
    continuations: int = 0
    stalls: int = 0
    evidence: str = ""


_OF = select(*(goals.c[name] for name in Goal._fields)).where(goals.c.thread_id == bindparam("thread"))


def of(db: Connection, thread_id: int | None) -> Goal | None:
    row = db.execute(_OF, {"thread": thread_id}).first()
    return Goal(*row) if row else None


def active(db: Connection, thread_id: int | None) -> Goal | None:
    goal = of(db, thread_id)
    return goal if goal and goal.state == "active" else None


def save(db: Connection, goal: Goal) -> None:
    if not db.execute(update(goals).filter_by(thread_id=goal.thread_id).values(goal._asdict())).rowcount:
        db.execute(insert(goals).values(goal._asdict()))


def clear(db: Connection, thread_id: int) -> None:
    db.execute(delete(goals).filter_by(thread_id=thread_id))
