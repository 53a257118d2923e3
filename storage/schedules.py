"""Scheduled jobs. The table is the record: no timer knows anything that is not here."""

from typing import Any, NamedTuple

from sqlalchemy import Connection, Row, bindparam, func, insert, or_, select, update

from storage.tables.core import conversations, identities, people
from storage.tables.schedules import schedules


class Rule(NamedTuple):
    """A `cron` line; or a repeat `every` so many seconds from `at`; or once `at`."""

    zone: str
    at: float = 0
    every: int = 0
    cron: str = ""
    skip: tuple[str, ...] = ()  # local dates, each an ISO date or two joined by ".."


class Place(NamedTuple):
    conversation_id: int
    name: str  # to show


class Task(NamedTuple):
    text: str
    reminder: bool
    to: tuple[Place, ...]
    chats: tuple[tuple[str, str], ...] = ()  # whose history it reads: the address and name of each
    feeds: tuple[str, ...] = ()
    tools: tuple[str, ...] = ()  # approved in advance
    language: str = ""
    late: int = 0  # seconds; 0 is the installation's limit
    same_thread: bool = False


class Job(NamedTuple):
    id: int
    workspace_id: int
    person_id: int
    offered_to: int | None
    conversation_id: int
    shared: bool
    state: str
    next_at: float | None
    failures: int
    rule: Rule
    task: Task


_C = schedules.c
ALL = select(*(_C[name] for name in Job._fields))
_GET = ALL.where(_C.id == bindparam("job"))
_CHANGE = update(schedules).where(_C.id == bindparam("job"))
_LIVE = _C.state.in_(["active", "paused"])
_SERVED = or_(_C.in_terminal, bindparam("all_chats", type_=_C.in_terminal.type))
_DUE = ALL.where(_C.next_at <= bindparam("now"), _SERVED).order_by(_C.next_at).limit(bindparam("most"))
_EARLIEST = select(_C.next_at).where(_C.next_at.is_not(None), _SERVED).order_by(_C.next_at).limit(1)


def job_of(row: Row[*tuple[Any, ...]]) -> Job:
    task = row.task | {key: tuple(row.task[key]) for key in ("feeds", "tools")}
    task["chats"] = tuple(map(tuple, task["chats"]))
    task["to"] = tuple(Place(*place) for place in task["to"])
    return Job._make([*row[:-2], Rule(**row.rule | {"skip": tuple(row.rule["skip"])}), Task(**task)])


def _values(job: Job, in_terminal: bool) -> dict[str, Any]:
    values = job._asdict() | {"rule": job.rule._asdict(), "task": job.task._asdict(), "in_terminal": in_terminal}
    del values["id"]
    return values


def owned_by(person_id: int) -> Any:
    """Also what they made under an identity that has since been linked to this person."""
    before = select(identities.c.own_person_id).where(identities.c.person_id == person_id)
    return or_(_C.person_id == person_id, _C.person_id.in_(before))


def owner_of(db: Connection, job: Job) -> int:
    """Who its owner is now, since accounts can be linked."""
    if db.scalar(select(identities.c.id).where(identities.c.person_id == job.person_id).limit(1)):
        return job.person_id
    return db.scalar(select(identities.c.person_id).filter_by(own_person_id=job.person_id)) or job.person_id


def add(db: Connection, job: Job, made_by: str, *, in_terminal: bool) -> Job:
    """Makes one job for a request, however often that is handled."""
    if made := db.execute(ALL.where(_C.made_by == made_by)).first():
        return job_of(made)
    values = _values(job, in_terminal) | {"made_by": made_by}
    return job._replace(id=db.execute(insert(schedules).returning(_C.id), values).scalar_one())


def save(db: Connection, job: Job, *, in_terminal: bool) -> None:
    db.execute(_CHANGE, {"job": job.id, **_values(job, in_terminal)})


def change(db: Connection, job_id: int, /, **values: object) -> None:
    db.execute(_CHANGE, {"job": job_id, **values})


def get(db: Connection, job_id: int) -> Job | None:
    """In a write, the job then cannot change until the transaction ends."""
    row = db.execute(_GET.with_for_update(), {"job": job_id}).first()
    return job_of(row) if row and row.state != "deleted" else None


def recall(db: Connection, job_id: int) -> dict[str, Any]:
    return db.scalar(select(_C.recall).where(_C.id == job_id)) or {}


def of_person(db: Connection, person_id: int) -> list[Job]:
    """Active and paused jobs, with those that the person has been offered."""
    query = ALL.where(_LIVE, or_(owned_by(person_id), _C.offered_to == person_id))
    return [job_of(row) for row in db.execute(query.order_by(_C.id))]


def count_of(db: Connection, person_id: int) -> int:
    return db.execute(select(func.count()).where(_LIVE, owned_by(person_id))).scalar_one()


def of_workspace(db: Connection, workspace_id: int | None, most: int) -> list[Job]:
    """The newest active and paused jobs in one workspace, or in all."""
    query = ALL.where(_LIVE, _C.workspace_id == workspace_id) if workspace_id else ALL.where(_LIVE)
    return [job_of(row) for row in db.execute(query.order_by(_C.id.desc()).limit(most))][::-1]


def people_named(db: Connection, workspace_id: int, name: str) -> list[int]:
    """Whom a job can be offered to under that name or user id."""
    named = or_(func.lower(people.c.name) == func.lower(name), identities.c.user_id == name)
    query = select(people.c.id).join(identities, identities.c.person_id == people.c.id).distinct()
    return (
        list(db.scalars(query.where(people.c.workspace_id == workspace_id, named).limit(2)))
        if name.isprintable() and name
        else []
    )


def conversations_in(db: Connection, account_id: int, chat: str) -> set[int]:
    return set(db.scalars(select(conversations.c.id).filter_by(account_id=account_id, chat=chat)))


def due(db: Connection, now: float, most: int, *, all_chats: bool) -> list[Job]:
    """Locked until the transaction ends, so that of several processes only one fires each."""
    rows = db.execute(_DUE.with_for_update(skip_locked=True), {"now": now, "most": most, "all_chats": all_chats})
    return [job_of(row) for row in rows]


def earliest(db: Connection, *, all_chats: bool) -> float | None:
    return db.execute(_EARLIEST, {"all_chats": all_chats}).scalar()
