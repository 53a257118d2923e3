"""Finds chats by the names that people give them, and decides who may write to one or have one read out.

A chat is named `here`, `#eng`, by Slack's own token or id for it, or as `channel:id`, such as `telegram:-100123`.
`me` and `me on feishu` are the requester's private chats. Nothing outside the requester's workspace is ever found.
"""

import asyncio
import re
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from functools import cache
from typing import TYPE_CHECKING, NamedTuple, cast

from agent.contract import Requester
from channels.errors import ChannelError, Rejected, RetryLater
from channels.teams import Directory, Line
from commands.voice import Refusal, later
from hub import logs
from hub.links import NETWORK_FAILURES, Link
from storage import accounts, conversations, people, scopes, teams
from storage.accounts import Account
from storage.conversations import Conversation

if TYPE_CHECKING:
    from hub.turns.turn import Workshop

LONGEST_NAME = 500
ASK_SECONDS = 60
STARTING_SECONDS = 10
_ME = re.compile(r"(?:me|我)(?:\s+on\s+(\S+))?", re.IGNORECASE)
_TOKEN = re.compile(r"<#(\w+)(?:\|[^>]*)?>")
# The same words for a chat that does not exist and for one that the asker may not know of.
_UNKNOWN = later(
    "I know no chat {name} that you are in. I must be in it too. Name it like #eng, telegram:-100123 or me on feishu."
)


class Source(NamedTuple):
    account: Account
    chat: str
    name: str  # to show
    group: bool = True
    public: bool = False  # false too where the platform does not tell

    @property
    def address(self) -> str:
        """A name that finds it again from anywhere in the workspace, even once it is renamed."""
        return f"{self.account.name}:{self.chat}"

    @property
    def scope(self) -> str:
        return scopes.chat(self.account.id, self.chat)


async def find_chat(shop: Workshop, requester: Requester, name_or_id: str) -> Conversation:
    """A chat that the requester is in. Raises a Refusal, which is a ValueError."""
    if is_here(name_or_id):
        return await shop.db.read(conversations.get, requester.conversation_id)
    async with asking():
        if me := _ME.fullmatch(name_or_id.strip()):
            return await _private_chat(shop, requester, (me[1] or "").lower())
        place = await resolve(shop, requester, name_or_id)
    found = await _main_conversation(shop, place.account, place.chat, None if place.group else "")
    if not await may_write(shop, requester.person_id, found):
        raise Refusal(_UNKNOWN, name=name_or_id[:80])
    return found


async def may_write(shop: Workshop, person_id: int, destination: Conversation) -> bool:
    """Whether the person is in that chat, as far as the platform, or else what Hubbub saw there, can tell."""
    account, identities = destination.account, await shop.db.read(people.identities_of, person_id)
    if not any(known.workspace_id == account.workspace_id for known in identities):
        return False
    if any(known.realm == accounts.TERMINAL for known in identities):
        return True
    if account.platform == accounts.DIRECT:
        reader = await shop.db.read(people.find, account, destination.user_id)
        return reader is not None and reader.person.id == person_id
    users = {known.user_id for known in identities if known.realm == account.realm}
    if not (users and destination.group):
        return destination.user_id in users
    await _started(shop, account.workspace_id)
    if directory := directory_of(shop, account):
        with suppress(ChannelError, *NETWORK_FAILURES):
            try:
                return bool(users & await directory.members(destination.chat))
            except Rejected:
                return False
    return await shop.db.read(teams.has_written, person_id, account.id, destination.chat)


async def may_share(
    shop: Workshop, requester: Requester, source_name_or_id: str, destinations: Sequence[Conversation]
) -> Source:
    """The source, if its history may be read into all of those chats. Else a Refusal, which is a ValueError."""
    async with asking():
        source = await resolve(shop, requester, source_name_or_id)
        others = [each for each in destinations if teams.scope_of(each) != source.scope]
        unshared = [e for e in others if source.scope not in await shop.db.read(teams.shared_with, teams.scope_of(e))]
        if (unshared or not destinations) and not await _may_read(shop, requester.person_id, source):
            raise Refusal(_UNKNOWN, name=source_name_or_id[:80])
        for destination in others:
            await _keep_private(shop, source, destination)
        for destination in unshared:
            if not await _all_may_read(shop, source, destination):
                message = later(
                    "Not everyone in {destination} may read {name}. An admin can allow it there with {p}share {source}"
                )
                where = f"{destination.account.name}:{destination.chat}"
                raise Refusal(message, destination=where, name=source.name, source=source.address)
    if not directory_of(shop, source.account) and teams.HISTORY not in await shop.db.read(teams.rules, source.scope):
        message = later("I keep no history of {name}. An admin can start it there with {p}history on")
        raise Refusal(message, name=source.name)
    return source


async def read(shop: Workshop, source: Source, since: float, most: int) -> list[Line]:
    """The newest lines of what `may_share` returned, oldest first."""
    if directory := directory_of(shop, source.account):
        async with asking():
            return await directory.history(source.chat, "", since, most)
    return [Line(*row) for row in await shop.db.read(teams.lines, source.scope, since, most)]


async def shareable(shop: Workshop, admin: Requester, name_or_id: str, destination: Conversation) -> Source:
    """A source that this admin may share with that chat: a group that they may read themselves."""
    async with asking():
        source = await resolve(shop, admin, name_or_id)
        if not (source.group and await _may_read(shop, admin.person_id, source)):
            raise Refusal(_UNKNOWN, name=name_or_id[:80])
        await _keep_private(shop, source, destination)
    return source


async def _keep_private(shop: Workshop, source: Source, destination: Conversation) -> None:
    """Refuse what not even an admin can allow."""
    account = destination.account
    if source.public or not destination.group:
        return
    if not any(link.name == account.name and has_directory(type(link.channel)) for link in shop.links.all):
        return  # nothing tells whether it is public, so that is for an admin to judge
    if not (directory := directory_of(shop, account)):
        raise RetryLater(f"{account.name} is not connected")
    if not (room := await directory.room(destination.chat)) or room.public:
        raise Refusal(later("{name} is private, so it is never shared with a public channel."), name=source.name)


async def _may_read(shop: Workshop, person_id: int, source: Source) -> bool:
    identities = await shop.db.read(people.identities_of, person_id)
    users = {known.user_id for known in identities if known.realm == source.account.realm}
    if directory := source.group and directory_of(shop, source.account):
        if any(known.realm == accounts.TERMINAL for known in identities):
            return True
        if users & await directory.members(source.chat):
            return True
        return source.public and "member" in (await directory.standings(users)).values()
    there = await shop.db.read(teams.conversation_in, source.account.id, source.chat)
    return bool(there and await may_write(shop, person_id, await shop.db.read(conversations.get, there)))


async def _all_may_read(shop: Workshop, source: Source, destination: Conversation) -> bool:
    if destination.account.workspace_id != source.account.workspace_id:
        return False
    if not destination.group:
        known = await shop.db.read(people.find, destination.account, destination.user_id)
        return known is not None and await _may_read(shop, known.person.id, source)
    here, there = directory_of(shop, source.account), directory_of(shop, destination.account)
    if not (source.group and here and there and source.account.realm == destination.account.realm):
        return False
    others = await there.members(destination.chat) - await here.members(source.chat)
    return not others or (source.public and "outsider" not in (await here.standings(others)).values())


async def resolve(shop: Workshop, requester: Requester, name_or_id: str) -> Source:
    """The chat of that name in the requester's workspace, whoever may read it."""
    name = _TOKEN.sub(r"\1", name_or_id.strip()[:LONGEST_NAME])
    links = await _links(shop, requester)
    channel, _, rest = name.partition(":")
    if is_here(name):
        links, name = [link for link in links if link.account.id == requester.account_id], requester.chat
    elif named := [link for link in links if rest and link.name.lower() == channel.lower()]:
        links, name = named, rest.strip()
    for link in links if name.isprintable() else ():
        if isinstance(link.channel, Directory) and (room := await link.channel.room(name)):
            return Source(link.account, room.chat, f"#{room.name}", public=room.public)
        chat = await shop.db.read(teams.chat_now, link.account.id, name)
        if seen := await shop.db.read(teams.conversation_in, link.account.id, chat):
            group = (await shop.db.read(conversations.get, seen)).group
            if not (group and isinstance(link.channel, Directory)):  # or the bot has left it
                return Source(link.account, chat, f"{link.name}:{chat}", group)
    raise Refusal(_UNKNOWN, name=name_or_id[:80])


def directory_of(shop: Workshop, account: Account) -> Directory | None:
    link = shop.links.by_account.get(account.id)
    return cast(Directory, link.channel) if link and has_directory(type(link.channel)) else None


@cache
def has_directory(adapter: type) -> bool:
    return issubclass(adapter, Directory)


@asynccontextmanager
async def asking() -> AsyncIterator[None]:
    """A platform that cannot be asked allows nothing."""
    try:
        async with asyncio.timeout(ASK_SECONDS):
            yield
    except (ChannelError, *NETWORK_FAILURES) as error:
        raise Refusal(later("The platform could not be asked: {reason}"), reason=logs.reason(error)) from None


def is_here(name: str) -> bool:
    return name.strip().lower() in ("", "here", "这里")


async def _started(shop: Workshop, workspace_id: int) -> None:
    """Just after a start, some channels are still saying who they are."""
    known = await shop.db.read(accounts.workspaces_by_name)
    with suppress(TimeoutError):
        async with asyncio.timeout(STARTING_SECONDS):
            for link in list(shop.links.all):
                if link.state == "starting" and known.get(link.name) == workspace_id:
                    await link.settled.wait()


async def _links(shop: Workshop, requester: Requester) -> list[Link]:
    """The workspace's channels, the requester's own first."""
    await _started(shop, requester.workspace_id)
    ours = [link for link in shop.links.by_account.values() if link.account.workspace_id == requester.workspace_id]
    return sorted(ours, key=lambda link: link.account.id != requester.account_id)


async def _private_chat(shop: Workshop, requester: Requester, channel: str) -> Conversation:
    identities = await shop.db.read(people.identities_of, requester.person_id)
    for link in await _links(shop, requester):
        if channel not in ("", link.name.lower(), link.account.platform):
            continue
        for known in (each for each in identities if each.realm == link.account.realm):
            if isinstance(link.channel, Directory):
                chat = await link.channel.private_chat(known.user_id)
                return await _main_conversation(shop, link.account, chat, known.user_id)
            if found := await shop.db.read(conversations.private_with, known):
                return await shop.db.read(conversations.get, found)
    raise Refusal(later("I have no private chat with you there. Write to me there, and link it with {p}connect."))


async def _main_conversation(shop: Workshop, account: Account, chat: str, user: str | None) -> Conversation:
    """`user` is None in a group, and empty in a private chat that is known already."""
    if user == "":
        found = await shop.db.read(teams.conversation_in, account.id, chat) or 0
    else:
        found = await shop.db.write(conversations.enter, account.id, chat, "", user_id=user, route="", addressed_at=0)
    return await shop.db.read(conversations.get, found)
