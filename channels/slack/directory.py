"""A workspace's people and channels, and what was said in them."""

import re
from collections.abc import Collection
from contextlib import suppress

from cachetools import TLRUCache

from channels.slack.api import Api, Json, Refused, TooMany
from channels.slack.inbound import Post, Profile, Reader, parsed
from channels.teams import Line, Room, Standing

STANDING_SECONDS = 3600  # Slack also tells us of changes
UNTOLD_SECONDS = 30  # in a process that does not listen, and so is not told
ONE_BY_ONE = 20  # for more people than this, reading the whole list takes fewer calls
MOST_PAGES = 50
MOST_THREADS = 20
_ID = re.compile(r"[CG][A-Z0-9]+")


class Directory:
    def __init__(self, api: Api, reader: Reader) -> None:
        self._api, self._reader = api, reader
        self.keep_seconds = UNTOLD_SECONDS
        self._standings: TLRUCache[str, Standing] = TLRUCache(50_000, lambda _, __, now: now + self.keep_seconds)

    def note(self, user: Json) -> Standing:
        """Remember what Slack says of someone."""
        team = self._reader.bot.team
        ours = team in (user.get("team_id"), *(user.get("enterprise_user") or {}).get("teams", ()))
        limited = user.get("is_restricted") or user.get("is_ultra_restricted") or user.get("is_stranger")
        standing: Standing = "gone" if user.get("deleted") else "member" if ours and not limited else "outsider"
        self._standings[user["id"]] = standing
        self._reader.names[user["id"]] = Profile.model_validate(user.get("profile") or {}).shown or user.get("name", "")
        return standing

    async def standings(self, users: Collection[str]) -> dict[str, Standing]:
        if sum(user not in self._standings for user in users) > ONE_BY_ONE:
            with suppress(TooMany):
                async for page in self._api.pages("users.list", "members", MOST_PAGES):
                    for listed in page:
                        self.note(listed)
        return {user: self._standings.get(user) or await self._standing(user) for user in users}

    async def _standing(self, user: str) -> Standing:
        try:
            return self.note((await self._api.get("users.info", user=user))["user"])
        except Refused as refusal:
            if refusal.code not in ("user_not_found", "user_not_visible"):
                raise
        self._standings[user] = "outsider"
        return "outsider"

    async def room(self, name_or_id: str) -> Room | None:
        """Never cached: a channel can be made private or public at any moment."""
        wanted = name_or_id.removeprefix("#")
        if _ID.fullmatch(wanted):
            try:
                found = (await self._api.get("conversations.info", channel=wanted))["channel"]
                return _room(found) if found.get("is_member", found.get("is_mpim")) else None
            except Refused as refusal:
                if refusal.code not in ("channel_not_found", "not_in_channel"):
                    raise
        kinds = "public_channel,private_channel"
        async for page in self._api.pages("users.conversations", "channels", MOST_PAGES, types=kinds):
            for chat in page:
                if chat["name"] == wanted.lower():
                    return _room(chat)
        return None

    async def members(self, chat: str) -> set[str]:
        pages = self._api.pages("conversations.members", "members", MOST_PAGES, channel=chat)
        return {str(user) async for page in pages for user in page}

    async def history(self, chat: str, topic: str, since: float, most: int) -> list[Line]:
        oldest = f"{max(since, 0):.6f}"
        if topic:
            posts = await self._posts("conversations.replies", 1000, channel=chat, ts=topic, oldest=oldest)
        else:
            # The last page runs on past `since`, and so shows older threads with new replies.
            posts = await self._posts("conversations.history", most, since, channel=chat)
            for root in [post.ts for post in posts if float(post.latest_reply or 0) > since][:MOST_THREADS]:
                posts += await self._posts("conversations.replies", most, channel=chat, ts=root, oldest=oldest)
        by_time = {post.ts: post for post in sorted(posts, key=lambda post: float(post.ts)) if float(post.ts) > since}
        newest = list(by_time.values())[-most:]
        await self.standings({user for post in newest for user in post.people if user not in self._reader.names})
        return [line for post in newest if (line := self._reader.line(post))]

    async def _posts(self, method: str, enough: int, back_to: float = 0, **where: str) -> list[Post]:
        posts: list[Post] = []
        async for page in self._api.pages(method, "messages", MOST_PAGES, **where):
            posts += parsed(page)
            if len(posts) >= enough or (posts and float(posts[-1].ts) <= back_to):
                break
        return posts


def _room(chat: Json) -> Room:
    return Room(chat["id"], chat.get("name") or chat["id"], public=not chat.get("is_private", True))
