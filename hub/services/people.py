"""Letting people in, and their roles and budgets."""

from datetime import date, timedelta

from sqlalchemy import Connection

from agent import budgets
from agent.settings import Sections
from hub.api.types.paging import PAGE_SIZE, Page, paged
from hub.api.types.people import Amount, Budget, NewRole, Pairing, Person
from hub.services import commanding
from hub.services.commanding import not_found
from hub.services.core import Actor, Hub, note, require_admin, require_owner
from storage import accounts, allowances, managing, pairings, people, scopes
from storage.allowances import Allowance
from storage.spending import Spent


def amount(rows: list[Spent]) -> Amount:
    total = budgets.Sum.of(row[2:] for row in rows)
    return Amount(tokens=total.tokens, cost=total.money)


def _shown(db: Connection, actor: Actor, settings: Sections, ids: list[int]) -> list[Person]:
    today, shown = budgets.today(settings), []
    for person_id in ids:
        theirs, scope = people.identities_of(db, person_id), scopes.person(person_id)
        if not theirs or actor.scope not in (None, theirs[0].workspace_id):
            raise not_found()
        granted, spent = allowances.with_spending(db, [scope], str(date.fromisoformat(today) - timedelta(days=29)))
        tokens, cost = budgets.limits(settings, "user", own := granted.get(scope))
        person = Person(
            id=person_id,
            name=theirs[0].person.name or theirs[0].user_id,
            role=theirs[0].person.role,
            owner=any(known.realm == accounts.TERMINAL for known in theirs),
            paired=theirs[0].paired,
            workspace=accounts.workspace_name(db, theirs[0].workspace_id),
            accounts=[f"{known.realm} {known.user_id}" for known in theirs],
            today=amount([row for row in spent if row.day == today]),
            month=amount(spent),
            limit=Amount(tokens=tokens, cost=cost),
            budget=Budget(**own._asdict()) if own else Budget(),
        )
        shown.append(person)
    return shown


async def every(hub: Hub, actor: Actor, query: str = "", cursor: int = 0, limit: int = PAGE_SIZE) -> Page[Person]:
    require_admin(actor)
    ids = await hub.db.read(managing.people_after, actor.scope, query, cursor, limit + 1)
    return paged(await hub.db.read(_shown, actor, hub.config.settings, ids), limit, lambda person: person.id)


async def get(hub: Hub, actor: Actor, person_id: int) -> Person:
    if not actor.admin and person_id != actor.person.id:
        raise not_found()
    return (await hub.db.read(_shown, actor, hub.config.settings, [person_id]))[0]


async def _to_change(hub: Hub, actor: Actor, person_id: int) -> Person:
    person = await get(hub, actor, person_id)
    require_admin(actor)
    if person.owner:
        require_owner(actor)
    return person


def _note(db: Connection, actor: Actor, action: str, person: Person, change: str = "") -> None:
    subject = f"#{person.id} {change}".rstrip()
    note(db, actor, action, f"{subject}: {person.name}", people.identities_of(db, person.id)[0].workspace_id)


async def set_role(hub: Hub, actor: Actor, person_id: int, wanted: NewRole) -> Person:
    await _to_change(hub, actor, person_id)
    await commanding.run(hub, actor, "role", f"{person_id} {wanted.role}")
    return await get(hub, actor, person_id)


async def set_budget(hub: Hub, actor: Actor, person_id: int, wanted: Budget) -> Person:
    person = await _to_change(hub, actor, person_id)

    def grant(db: Connection) -> None:
        own = Allowance(wanted.currency.upper(), wanted.tokens, wanted.cost)
        allowances.grant(db, scopes.person(person_id), own)
        _note(db, actor, "person.budget", person, str(wanted))

    await hub.db.write(grant)
    return await get(hub, actor, person_id)


async def unpair(hub: Hub, actor: Actor, person_id: int) -> None:
    person = await _to_change(hub, actor, person_id)

    def change(db: Connection) -> None:
        _note(db, actor, "person.unpair", person)
        hub.queue.desk.unpair(db, person_id)

    await hub.db.write(change)


async def requests(hub: Hub, actor: Actor, cursor: int = 0, limit: int = PAGE_SIZE) -> Page[Pairing]:
    """The newest first. Strangers can make at most a thousand for each channel, so the cursor just counts."""
    require_admin(actor)
    found = (await hub.db.read(pairings.pending, actor.scope))[cursor : cursor + limit + 1]
    names = {each: (await hub.db.read(accounts.get, each)).name for each in {ask.account_id for ask in found}}
    items = [Pairing(code=ask.code, name=ask.name, channel=names[ask.account_id], user_id=ask.user_id) for ask in found]
    return paged(items, limit, lambda _: cursor + limit)


async def answer(hub: Hub, actor: Actor, code: str, granted: NewRole | None) -> None:
    """With None, the stranger is turned away."""
    require_admin(actor)
    if code not in (each.code for each in await hub.db.read(pairings.pending, actor.scope)):
        raise not_found()
    await commanding.run(hub, actor, "pair", f"{code} {granted.role if granted else 'deny'}")
