"""Who may use Hubbub: people who are paired, listed, in the team, or linked with an account that is."""

from sqlalchemy import Connection

from channels.messages import Sender
from channels.settings import ChannelSettings
from hub.config.live import Config
from storage import accounts, people
from storage.conversations import Conversation
from storage.people import Known


def admits(db: Connection, config: Config, access: ChannelSettings, sender: Sender, known: Known | None) -> bool:
    if sender.anonymous:
        return False
    if sender.is_bot:
        return bool({"*", sender.id} & {*access.allowed_bots})
    if known and (known.paired or known.standing == "gone"):
        return known.paired
    if {"*", sender.id} & {*access.allowed_users} or (access.allow_team and sender.colleague):
        return True
    # A channel that is open to everyone vouches for nobody on another.
    return known is not None and is_admitted(db, config, known.person.id, by_wildcard=False)


def is_admitted(db: Connection, config: Config, person_id: int, *, by_wildcard: bool = True) -> bool:
    """Whether any of the person's accounts is admitted now."""
    for known in people.identities_of(db, person_id):
        if known.paired:
            return True
        for account in accounts.in_workspace(db, known.workspace_id) if known.standing != "gone" else ():
            if account.realm == known.realm and (access := config.channel(account.name)):
                listed = known.user_id in access.allowed_users or (by_wildcard and "*" in access.allowed_users)
                if listed or (access.allow_team and known.standing == "member"):
                    return True
    return False


def may_go_on(db: Connection, config: Config, here: Conversation, person_id: int) -> bool:
    """For a turn that they have not just asked for: whether they are admitted, and the chat is still theirs."""
    speaker = None if here.group else people.find(db, here.account, here.user_id)
    return (not speaker or speaker.person.id == person_id) and is_admitted(db, config, person_id)


def unpair(db: Connection, config: Config, person_id: int) -> None:
    people.unpair(db, person_id)
    drop_work_if_shut_out(db, config, person_id)


def drop_work_if_shut_out(db: Connection, config: Config, person_id: int) -> None:
    if not is_admitted(db, config, person_id):
        people.drop_work(db, person_id)
