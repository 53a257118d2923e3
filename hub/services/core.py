"""Who is asking, what they may ask of, and how a request is refused."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from sqlalchemy import Connection

from agent.toolset import Toolset
from commands.voice import later
from hub.access import is_admitted
from hub.config.live import Config
from hub.home import Home
from hub.links import Link
from hub.turns.queue import Queue
from hub.turns.turn import Workshop
from storage import accounts, audit, people
from storage.database import Database
from storage.people import Person

if TYPE_CHECKING:
    from hub.service import Service
    from hub.services.attempt import Attempts


class Problem(Exception):
    """A request that is refused. The message is for the person; mark it with `later` so that it is translated."""

    def __init__(self, status: int, message: str, field: str = "", **values: object) -> None:
        super().__init__(message.format(**values))
        self.status, self.message, self.field, self.values = status, message, field, values


class Actor(NamedTuple):
    person: Person
    own_id: int  # who they were before any linking, which is what tokens and their direct chats belong to
    workspace_id: int
    owner: bool  # of the installation: sees every workspace, and may change its settings

    @property
    def admin(self) -> bool:
        return self.person.role == "admin"

    @property
    def scope(self) -> int | None:
        """The workspace that an admin may see; None is all."""
        return None if self.owner else self.workspace_id


def actor_of(db: Connection, config: Config, own_id: int) -> Actor | None:
    """None once they are no longer admitted anywhere."""
    known = people.by_own_id(db, own_id)
    if not known or not (known.paired or is_admitted(db, config, known.person.id)):
        return None
    owner = known.realm == accounts.TERMINAL or people.is_owner(db, known.person.id)
    return Actor(known.person, own_id, known.workspace_id, owner)


def require_admin(actor: Actor) -> None:
    if not actor.admin:
        raise Problem(403, later("Only an admin can do that."))


def require_owner(actor: Actor) -> None:
    if not actor.owner:
        raise Problem(403, later("Only the owner of this installation can do that."))


def note(db: Connection, actor: Actor, action: str, subject: object = "", workspace_id: int | None = None) -> None:
    """Add to the audit log, in the transaction of the change itself. Never pass a secret.

    The owner acts in every workspace, so name the subject's: its admins are the ones who read the entry.
    """
    audit.add(db, workspace_id or actor.workspace_id, actor.person.id, action, str(subject))


@dataclass(frozen=True)
class Hub:
    """The running service."""

    service: Service
    home: Home
    config: Config
    shop: Workshop
    queue: Queue
    toolsets: tuple[Toolset, ...]
    direct: Callable[[int], Awaitable[Link]]  # a workspace's Direct channel, listening

    @cached_property
    def attempts(self) -> Attempts:
        from hub.services.attempt import Attempts

        return Attempts(self.db.news, shared=self.shop.links.shared)

    @property
    def db(self) -> Database:
        return self.shop.db

    def toolset[T: Toolset](self, kind: type[T]) -> T:
        return next(each for each in self.toolsets if isinstance(each, kind))
