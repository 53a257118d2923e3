"""Where one person's data is, outside conversations, and how it is erased."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import Column, Connection, Table, delete, exists, false, null, or_, select, tuple_, update

from storage import accounts as account_queries
from storage import conversations, direct_erasing, scopes
from storage import people as people_queries
from storage.conversations import Conversation
from storage.inspecting import Reader
from storage.memory_audience import Audience
from storage.tables import core
from storage.tables.agent import choices, goals, spending
from storage.tables.allowances import allowances
from storage.tables.core import accounts, asks, identities, inbox, linkings, pairings, people, turns
from storage.tables.direct import direct_chats, staged_files
from storage.tables.logins import audit, passwords, tokens
from storage.tables.mcp import secrets
from storage.tables.memory import arrivals, facts, shelves, switches
from storage.tables.schedules import schedule_runs, schedules
from storage.tables.skills import skill_switches, skill_versions
from storage.tables.teams import chat_lines
from storage.windows import Condition

# A test holds that every column which can name a person is in one of these three.
DELETED: Sequence[Column[Any]] = (  # rows that are theirs alone
    *(table.c.person_id for table in (tokens, passwords, linkings, asks, goals, switches, skill_switches, identities)),
    *(table.c.scope for table in (choices, spending, allowances)),
    secrets.c.owner,
    linkings.c.other_person_id,
    identities.c.own_person_id,
    pairings.c.user_id,
    arrivals.c.user_id,
)
EMPTIED: Sequence[Column[Any]] = (  # or deleted, by the functions here, in direct_erasing and in personal_words
    *(table.c.person_id for table in (schedules, skill_versions, facts, direct_chats, staged_files, inbox, turns)),
    schedules.c.offered_to,
    shelves.c.scope,
    core.conversations.c.user_id,
    identities.c.user_id,
    chat_lines.c.scope,
    chat_lines.c.author,
)
KEPT: Sequence[Column[Any]] = (  # who did what as an admin: a number, for which there is no name any more
    audit.c.person_id,
    asks.c.settled_by,
    skill_versions.c.settled_by,
)
_UNSHOWN = {"digest", "hash", "sealed", "code"}


class Subject(NamedTuple):
    id: int
    workspace_id: int
    ids: list[int]  # with who they were before any linking
    users: list[tuple[int, str]]  # each bot account that knows them, and their user id there
    names: set[str]
    private: list[Conversation]

    @property
    def scopes(self) -> list[str]:
        return [scopes.person(each) for each in self.ids]

    @property
    def on_platforms(self) -> list[Conversation]:
        """The private conversations whose chat's id may be the person's own."""
        return [here for here in self.private if here.account.platform != account_queries.DIRECT]

    def named_by(self, column: Column[Any]) -> Condition:
        if column.table is arrivals:
            theirs = tuple_(accounts.c.id, column).in_(self.users)
            return exists().where(accounts.c.name == arrivals.c.channel, theirs)
        if column.name == "user_id":
            return tuple_(column.table.c.account_id, column).in_(self.users)
        chats = {scopes.chat(here.account.id, here.chat) for here in self.on_platforms}
        return column.in_(self.ids if column.foreign_keys else [*self.scopes, *chats])


def find(db: Connection, person_id: int) -> Subject:
    known = people_queries.identities_of(db, person_id)
    ids = sorted({person_id, *db.scalars(select(identities.c.own_person_id).filter_by(person_id=person_id))})
    bots = account_queries.in_workspace(db, known[0].workspace_id)
    users = [(bot.id, each.user_id) for bot in bots for each in known if each.realm == bot.realm]
    names = {*db.scalars(select(people.c.name).where(people.c.id.in_(ids))), *(each.user_id for each in known)} - {""}
    return Subject(person_id, known[0].workspace_id, ids, users, names, private_of(db, person_id))


def private_of(db: Connection, person_id: int) -> list[Conversation]:
    owned = select(core.conversations.c.id).join(accounts).where(Reader(person_id, None, admin=False).owns)
    return [conversations.get(db, each) for each in db.scalars(owned).all()]


def _theirs(who: Subject, table: Table) -> Condition:
    return or_(false(), *(who.named_by(column) for column in DELETED if column.table is table))


def records(db: Connection, who: Subject) -> dict[str, list[dict[str, Any]]]:
    """Their rows by table, less what would let someone act as them."""
    found = {column.table: _theirs(who, column.table) for column in DELETED} | {people: people.c.id.in_(who.ids)}
    found |= {table: who.named_by(table.c.person_id) for table in (schedules, skill_versions, direct_chats, audit)}
    rows = {}
    for table, theirs in found.items():
        shown = select(*(column for column in table.c if column.name not in _UNSHOWN)).where(theirs)
        rows[str(table.name)] = [row._asdict() for row in db.execute(shown.order_by(*table.primary_key))]
    return rows


def own_memories(db: Connection, who: Subject) -> list[Audience]:
    """One for each agent that keeps any."""
    agents = db.scalars(select(shelves.c.agent).where(who.named_by(shelves.c.scope)))
    return [Audience(tuple(who.scopes), scopes.workspace(who.workspace_id), agent) for agent in sorted({"", *agents})]


def facts_given(db: Connection, who: Subject) -> dict[Audience, list[int]]:
    """What groups and the workspace remember because they said it."""
    query = select(shelves.c.scope, shelves.c.agent, facts.c.id).join_from(facts, shelves)
    query = query.where(who.named_by(facts.c.person_id), ~who.named_by(shelves.c.scope), facts.c.state != "forgotten")
    found: dict[Audience, list[int]] = {}
    for scope, agent, fact_id in db.execute(query):
        found.setdefault(Audience((scope,), scopes.workspace(who.workspace_id), agent), []).append(fact_id)
    return found


def secret_names(db: Connection, who: Subject) -> set[str]:
    return set(db.scalars(select(secrets.c.name).where(_theirs(who, secrets))))


def drafts(db: Connection, who: Subject, *, only_theirs: bool = False) -> set[str]:
    """The digests of their skills. With `only_theirs`, not those that someone else has too, or the workspace uses."""
    theirs, digests = who.named_by(skill_versions.c.person_id), select(skill_versions.c.digest)
    others = db.scalars(digests.where(~theirs | skill_versions.c.for_workspace)).all() if only_theirs else ()
    return set(db.scalars(digests.where(theirs))).difference(others)


def shut_out(db: Connection, who: Subject) -> int:
    """Nothing new starts for them while they are being erased. Returns the newest message's id."""
    db.execute(update(identities).where(_theirs(who, identities)).values(paired=False, standing="gone"))
    db.execute(update(people).where(people.c.id.in_(who.ids)).values(role="guest"))  # from whom memory learns nothing
    db.execute(delete(tokens).where(_theirs(who, tokens)))
    db.execute(update(schedules).where(who.named_by(schedules.c.offered_to)).values(offered_to=None))
    jobs = who.named_by(schedules.c.person_id)
    nothing = {"text": "", "reminder": True, "to": [], "chats": [], "feeds": [], "tools": []}
    db.execute(update(schedules).where(jobs).values(state="deleted", next_at=None, recall=null(), task=nothing))
    runs = update(schedule_runs).where(schedule_runs.c.schedule_id.in_(select(schedules.c.id).where(jobs)))
    db.execute(runs.filter_by(state="open").values(state="stopped"))
    db.execute(runs.values(detail="", gathered=null()))
    waiting = update(inbox).where(inbox.c.state == "waiting", who.named_by(inbox.c.person_id))
    db.execute(waiting.values(state="stopped"))
    return db.scalar(select(inbox.c.id).order_by(inbox.c.id.desc()).limit(1)) or 0


def finish(db: Connection, who: Subject, newest: int) -> bool:
    """The last step, after which they cannot be found. False if they have written since that message."""
    if db.scalar(select(exists().where(inbox.c.id > newest, who.named_by(inbox.c.person_id)))):
        return False
    for table in dict.fromkeys(column.table for column in DELETED):
        db.execute(delete(table).where(_theirs(who, table)))
    db.execute(delete(skill_versions).where(who.named_by(skill_versions.c.person_id), ~skill_versions.c.for_workspace))
    own_shelves = select(shelves.c.id).where(who.named_by(shelves.c.scope))
    db.execute(update(facts).where(facts.c.shelf_id.in_(own_shelves)).values(traces=[]))
    for here in who.private:
        direct_erasing.disown(db, here)
    db.execute(update(people).where(people.c.id.in_(who.ids)).values(name="", language="", locale=""))
    _unname_in_audit(db, who)
    return True


def _unname_in_audit(db: Connection, who: Subject) -> None:
    action, subject = audit.c.action, audit.c.subject
    starts = [("person.", f"#{each}{end}") for each in who.ids for end in ": "]
    starts += [("pairing.", f"{user} ") for _, user in who.users]
    about = [action.startswith(kind) & subject.startswith(start, autoescape=True) for kind, start in starts]
    ends = [f":{here.chat}" for here in who.on_platforms]
    ends += [end for name in who.names for end in (f": {name}", f" ({name})")]
    erased = update(audit).filter_by(workspace_id=who.workspace_id).values(subject="(erased)")
    db.execute(erased.where(or_(*about)))
    for end in set(ends):
        db.execute(erased.where(~action.startswith("person."), subject.endswith(end, autoescape=True)))
