"""The skills that people switch off, and the versions of those that they draft."""

import time
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, delete, func, insert, select, update

from storage.tables.core import people
from storage.tables.skills import skill_switches, skill_versions


class Version(NamedTuple):
    id: int
    workspace_id: int
    person_id: int
    conversation_id: int
    name: str
    digest: str
    state: str
    for_owner: bool
    for_workspace: bool
    created_at: float
    author: str


_C = skill_versions.c


def _versions(db: Connection, *conditions: ColumnElement[bool]) -> list[Version]:
    query = select(*(_C[name] for name in Version._fields[:-1]), people.c.name)
    query = query.join(people, people.c.id == _C.person_id).where(*conditions)
    return [Version(*row) for row in db.execute(query.order_by(_C.id))]


def switched_off(db: Connection) -> dict[int, set[str]]:
    """The names that each person has off."""
    off: dict[int, set[str]] = {}
    for person_id, name in db.execute(select(skill_switches.c.person_id, skill_switches.c.name)):
        off.setdefault(person_id, set()).add(name)
    return off


def switch(db: Connection, person_id: int, name: str, *, on: bool) -> None:
    db.execute(delete(skill_switches).filter_by(person_id=person_id, name=name))
    if not on:
        db.execute(insert(skill_switches).values(person_id=person_id, name=name))


def get(db: Connection, version_id: int) -> Version | None:
    return next(iter(_versions(db, _C.id == version_id)), None)


def live(db: Connection) -> list[Version]:
    return _versions(db, _C.for_owner | _C.for_workspace)


def history(db: Connection, person_id: int) -> list[Version]:
    return _versions(db, _C.person_id == person_id)


def waiting(db: Connection, workspace_id: int | None) -> list[Version]:
    """The newest version of each draft, if no admin has answered it. In one workspace, or in all."""
    newest = _C.id.in_(select(func.max(_C.id)).group_by(_C.person_id, _C.name).correlate(None))
    return _versions(db, newest, _C.state == "draft", *([_C.workspace_id == workspace_id] if workspace_id else []))


def add(db: Connection, workspace_id: int, person_id: int, conversation_id: int, name: str, digest: str) -> Version:
    """A new version, unless the newest has the same files."""
    earlier = _versions(db, _C.person_id == person_id, _C.name == name)
    if earlier and earlier[-1].digest == digest:
        return earlier[-1]
    values = {"workspace_id": workspace_id, "person_id": person_id, "conversation_id": conversation_id}
    added = db.scalar(
        insert(skill_versions).values(name=name, digest=digest, created_at=time.time(), **values).returning(_C.id)
    )
    return _versions(db, _C.id == added)[0]


def use(db: Connection, version: Version) -> None:
    """Make it the one that its owner uses, if it is approved."""
    theirs = update(skill_versions).filter_by(person_id=version.person_id, name=version.name)
    db.execute(theirs.values(for_owner=(_C.id == version.id) & (_C.state == "approved")))


def approve(db: Connection, version: Version, by: int, *, for_workspace: bool) -> None:
    db.execute(update(skill_versions).filter_by(id=version.id).values(state="approved", settled_by=by))
    use(db, version)
    if for_workspace:
        namesakes = update(skill_versions).filter_by(workspace_id=version.workspace_id, name=version.name)
        db.execute(namesakes.values(for_workspace=_C.id == version.id))


def reject(db: Connection, version: Version, by: int) -> None:
    """This also takes back an approval."""
    values = {"state": "rejected", "for_owner": False, "for_workspace": False, "settled_by": by}
    db.execute(update(skill_versions).filter_by(id=version.id).values(values))
