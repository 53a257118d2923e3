"""What a job may do, asked when it is made and again whenever it runs."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Connection

from agent.contract import Requester
from agent.profile import permits
from commands.voice import Refusal, later
from hub.config.schema import Settings
from hub.teams import sharing
from hub.turns.turn import Workshop
from storage import accounts, conversations, people, schedules
from storage.conversations import Conversation
from storage.people import Person
from storage.schedules import Job


class Setting(NamedTuple):
    """A job's people and places, as they are now."""

    home: Conversation
    owner: Person
    destinations: list[Conversation]
    requester: Requester

    @property
    def in_terminal(self) -> bool:
        return all(each.account.platform == accounts.TERMINAL for each in (self.home, *self.destinations))


def setting_of(db: Connection, job: Job) -> Setting:
    home, owner = conversations.get(db, job.conversation_id), people.get(db, schedules.owner_of(db, job))
    if job.shared and owner.role != "admin":  # the workspace's jobs outlast whoever looked after them
        owner = next(iter(people.admins(db, job.workspace_id)), owner)
    destinations = [conversations.get(db, place.conversation_id) for place in job.task.to]
    return Setting(home, owner, destinations, _requester(db, job, home, owner, destinations))


def _requester(db: Connection, job: Job, home: Conversation, owner: Person, to: Sequence[Conversation]) -> Requester:
    """The owner, with only the memory that every recipient may see."""
    if all(each.group for each in to) and len({(each.account.id, each.chat) for each in to}) == 1:
        return Requester.of(to[0], owner)
    readers = [None if each.group else people.find(db, each.account, each.user_id) for each in to]
    if not job.shared and all(reader and reader.person.id == owner.id for reader in readers):
        return Requester.of(to[0], owner)
    return Requester.of(home, owner)._replace(audience="workspace")


def may_schedule(role: str, settings: Settings, *, reminder: bool) -> bool:
    rights = settings.roles.of(role).commands
    return permits(rights, "schedule") or (reminder and permits(rights, "remind"))


def check_channels(shop: Workshop, job: Job, setting: Setting) -> None:
    for place, destination in zip(job.task.to, setting.destinations, strict=True):
        account, links = destination.account, shop.links
        link = links.by_account.get(account.id) or next((each for each in links.all if each.name == account.name), None)
        if not link or link.state == "failed":  # nobody would get what the run costs
            raise Refusal(
                later("The channel of {chat} is switched off, or its credentials are refused."), chat=place.name
            )


async def check_membership(shop: Workshop, job: Job, setting: Setting) -> None:
    for place, destination in zip(job.task.to, setting.destinations, strict=True):
        if not await sharing.may_write(shop, setting.owner.id, destination):
            message = later("{owner} is not in {chat}, so a job of theirs cannot post there. Try `--to me`.")
            raise Refusal(message, owner=setting.owner.name, chat=place.name)
