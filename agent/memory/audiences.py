"""From a requester to the memory that may be used for them."""

from sqlalchemy import Connection

from agent.contract import Requester
from agent.profile import Profile
from storage.memory_audience import Audience, of_private


def keeper(profile: Profile) -> str:
    """The agent whose memory is used. Those without their own share one, which has no name."""
    return profile.name if profile.agent.own_memory else ""


def audience_of(db: Connection, who: Requester, agent: str) -> Audience:
    if who.audience == "person":
        return of_private(db, who.conversation_id, who.person_id, who.workspace_id, agent)
    if who.audience == "group":
        return Audience.of_group(who.workspace_id, who.account_id, who.chat, agent)
    return Audience.of_workspace(who.workspace_id, agent)
