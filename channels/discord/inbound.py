"""From Discord's messages and interactions to Inbound messages. A thread is a channel, so it is a chat of its own."""

import re
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime

from discord.utils import snowflake_time

from channels.discord.api import Json
from channels.messages import Attachment, Inbound, Quote, Sender

SPOKEN = (0, 19)  # a message and a reply; other types are system notices or command output
THREAD_STARTER = 21  # opens a thread, and only points to the message that the thread is about
COMMAND, PRESS = 2, 3
_UNREADABLE = {"poll": "poll", "sticker_items": "sticker"}


class Reader:
    def __init__(self, me: str) -> None:
        self._me = me
        self._names = {me}  # with the bot's roles, which share its name, so people pick them by mistake

    def note_role(self, role: Json) -> None:
        if (role.get("tags") or {}).get("bot_id") == self._me:
            self._names.add(role["id"])

    def message(self, raw: Json, group: bool) -> Inbound | None:
        if raw["type"] not in (*SPOKEN, THREAD_STARTER) or raw["author"]["id"] == self._me:
            return None
        replied = raw.get("referenced_message")
        answers_us = bool(replied and replied["author"]["id"] == self._me and raw["type"] in SPOKEN)
        mentioned = {user["id"] for user in raw["mentions"]} | {*raw["mention_roles"]}
        addressed = not group or answers_us or bool(mentioned & self._names)
        quote, files = None, _attachments(raw)
        if forwarded := _forwarded(raw):  # someone else's words: neither a command nor a mention
            quote, files = Quote(self._text(forwarded)), files + _attachments(forwarded)
        elif replied:
            original = _forwarded(replied)
            quote = Quote(self._text(original or replied), "" if original else _sender(replied["author"]).name)
            if addressed and not answers_us:  # "what is this?" about a picture
                files += _attachments(original or replied)
        return Inbound(
            id=raw["id"],
            chat=raw["channel_id"],
            group=group,
            sender=replace(_sender(raw["author"]), is_bot=bool(raw["author"].get("bot") or raw.get("webhook_id"))),
            sent_at=_time(raw["id"]),
            text=self._text(raw),
            addressed=addressed,
            quote=quote,
            attachments=files,
            unsupported=next((kind for field, kind in _UNREADABLE.items() if raw.get(field)), ""),
            route=raw["id"],
        )

    def edit(self, raw: Json, group: bool, since: float) -> Inbound | None:
        """A link preview or a pin is reported as an update too, with no time of editing or an old one."""
        if not (stamp := raw.get("edited_timestamp")) or not (message := self.message(raw, group)):
            return None
        edited_at = datetime.fromisoformat(stamp).timestamp()
        edited = replace(message, id=f"{message.id}:{edited_at}", edit_of=message.id, sent_at=edited_at)
        return edited if edited_at > since else None

    def _text(self, raw: Json) -> str:
        people = {user["id"]: f"@{_sender(user).name}" for user in raw.get("mentions", ())}
        text = re.sub(
            r"<@[!&]?(\d+)>( ?)",
            lambda found: "" if found[1] in self._names else people.get(found[1], found[0].rstrip()) + found[2],
            "\n".join(filter(None, [raw.get("content"), *_embedded(raw), *_displayed(raw)])),
        )
        return text.strip()


def interaction(raw: Json) -> Inbound | None:
    if raw["type"] not in (COMMAND, PRESS):
        return None
    data = raw["data"]
    if raw["type"] == PRESS:
        text = data["custom_id"].partition(":")[2]
    else:
        text = " ".join([f"/{data['name']}", *(str(option["value"]) for option in data.get("options", ()))])
    return Inbound(
        id=raw["id"],
        chat=raw["channel_id"],
        group="guild_id" in raw,
        sender=replace(_sender(raw.get("member", raw)["user"]), locale=raw.get("locale", "")),
        sent_at=_time(raw["id"]),
        text=text,
    )


def _forwarded(raw: Json) -> Json | None:
    return next((snapshot["message"] for snapshot in raw.get("message_snapshots") or ()), None)


def _displayed(holder: Json) -> Iterator[str | None]:
    """A message that is laid out in components has no other text."""
    for component in holder.get("components", ()):
        yield component.get("content")
        yield from _displayed(component)


def _embedded(raw: Json) -> Iterator[str | None]:
    """Where alerts and other bots put all that they say. What a person's message embeds is only a link's preview."""
    author = raw.get("author", {"bot": True})  # a forwarded message names none
    for embed in raw.get("embeds", ()) if author.get("bot") else ():
        yield from map(embed.get, ("title", "url", "description"))
        yield from (f"{field['name']}: {field['value']}" for field in embed.get("fields", ()))


def _time(snowflake: str) -> float:
    return snowflake_time(int(snowflake)).timestamp()


def _sender(user: Json) -> Sender:
    return Sender(user["id"], user.get("global_name") or user["username"])


def _attachments(raw: Json) -> tuple[Attachment, ...]:
    return tuple(
        Attachment(file["url"], file["filename"], file.get("content_type") or "", file["size"])
        for file in raw.get("attachments", ())
    )
