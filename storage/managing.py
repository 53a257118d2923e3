"""Lists of people and jobs, a page at a time."""

from sqlalchemy import Connection, exists, or_, select

from storage import schedules as jobs
from storage.people import is_named
from storage.schedules import Job
from storage.tables.core import identities, people
from storage.tables.schedules import schedules


def own_ids(db: Connection, person_id: int) -> list[int]:
    """Who each of the person's accounts was before any linking."""
    return list(db.scalars(select(identities.c.own_person_id).filter_by(person_id=person_id).order_by(identities.c.id)))


def people_after(db: Connection, workspace_id: int | None, sought: str, after: int, most: int) -> list[int]:
    theirs = identities.c.person_id == people.c.id
    query = select(people.c.id).where(people.c.id > after, exists().where(theirs))
    if workspace_id:
        query = query.where(people.c.workspace_id == workspace_id)
    if sought:
        by_id = exists().where(theirs, identities.c.user_id == sought)
        query = query.where(or_(is_named(sought), by_id))
    return list(db.scalars(query.order_by(people.c.id).limit(most)))


def jobs_before(
    db: Connection, workspace_id: int | None, person_id: int | None, before: int | None, most: int
) -> list[Job]:
    query = jobs.ALL.where(schedules.c.state != "deleted")
    if workspace_id:
        query = query.where(schedules.c.workspace_id == workspace_id)
    if person_id:
        query = query.where(jobs.owned_by(person_id), ~schedules.c.shared)
    if before:
        query = query.where(schedules.c.id < before)
    return [jobs.job_of(row) for row in db.execute(query.order_by(schedules.c.id.desc()).limit(most))]


def job_made_by(db: Connection, occasion: str) -> int:
    return int(db.execute(select(schedules.c.id).filter_by(made_by=occasion)).scalar_one())
