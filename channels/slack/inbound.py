"""Slack's events, commands and button presses as Inbound messages."""

import logging
import re
import time
from collections.abc import Iterator
from typing import Annotated

from cachetools import LRUCache
from pydantic import BaseModel, Field, StringConstraints, ValidationError, model_validator

from channels.messages import Attachment, Inbound, Quote, Sender
from channels.slack.api import Bot, Json
from channels.teams import Line

log = logging.getLogger(__name__)
Ts = Annotated[str, StringConstraints(pattern=r"^\d+\.\d+$")]

ASIDE = "aside:"  # starts the route of a reply that only its addressee may see

_SPOKEN = {None, "bot_message", "file_share", "me_message", "thread_broadcast"}  # other subtypes are housekeeping
_TOKEN = re.compile(r"<([^<>|]+)(?:\|([^<>]*))?>")


class Wire(BaseModel):
    """Slack writes null for much that it could have left out."""

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, raw: object) -> object:
        return {key: value for key, value in raw.items() if value is not None} if isinstance(raw, dict) else raw


class Profile(Wire):
    display_name: str | None = None
    real_name: str | None = None
    name: str | None = None

    @property
    def shown(self) -> str:
        return self.display_name or self.real_name or self.name or ""


class File(BaseModel):
    id: str
    name: str | None = None
    mimetype: str | None = None
    size: int | None = None
    url_private_download: str | None = None


class Card(Wire):
    """One of a post's `attachments`: a shared message, a link preview or an app's card."""

    is_share: bool = False
    is_msg_unfurl: bool = False
    author_name: str | None = None
    from_url: str | None = None  # set on a link's preview
    pretext: str | None = None
    title: str | None = None
    text: str | None = None
    fields: list[Json] = []
    blocks: list[Json] = []
    files: list[File] = []

    @property
    def shared(self) -> bool:
        return self.is_share or self.is_msg_unfurl

    @property
    def lines(self) -> list[str | None]:
        fields = (f"{field.get('title', '')}: {field.get('value', '')}" for field in self.fields)
        return [self.pretext, self.title, self.text, *fields, *map(_block_text, self.blocks)]


class Stamp(Wire):
    ts: Ts


class Post(Stamp):
    thread_ts: Ts | None = None
    subtype: str | None = None
    text: str | None = None
    user: str | None = None
    user_team: str | None = None
    user_profile: Profile | None = None
    bot_id: str | None = None
    bot_profile: Profile = Field(default_factory=Profile)
    parent_user_id: str | None = None
    edited: Stamp | None = None
    files: list[File] = []
    attachments: list[Card] = []
    blocks: list[Json] = []
    latest_reply: Ts | None = None

    @property
    def parent(self) -> str:
        """The thread that this replies in. A root names itself as its thread once it has replies."""
        return self.thread_ts if self.thread_ts and self.thread_ts != self.ts else ""

    @property
    def written(self) -> str:
        """With what an app lays out in blocks and cards, as alerts do, and with a pasted table."""
        text, laid_out = self.text or "", "\n".join(filter(None, map(_block_text, self.blocks)))
        if self.bot_id and len(laid_out) > len(text):  # then `text` is only what a notification shows
            text = laid_out
        cards = [card for card in self.attachments if not (card.shared or card.from_url)]
        if self.bot_id:
            return "\n".join(filter(None, [text, *(line for card in cards for line in card.lines)]))
        # Any other card on a person's post is an app's preview of a link, and not their words.
        return "\n".join([text, *(_block_text(block) for card in cards for block in card.blocks if "rows" in block)])

    @property
    def mentioned(self) -> set[str]:
        return {target[1:] for target, _ in _TOKEN.findall(self.text or "") if target.startswith("@")}

    @property
    def people(self) -> set[str]:
        return self.mentioned | ({self.user} if self.user else set())


class Event(BaseModel):
    channel: str
    subtype: str | None = None
    message: Post | None = None
    previous_message: Post | None = None


class Command(BaseModel):
    channel_id: str
    user_id: str
    trigger_id: str
    response_url: str
    text: str = ""


class Named(BaseModel):
    id: str
    team_id: str = ""


class Action(BaseModel):
    value: str
    action_ts: Ts


class Press(BaseModel):
    channel: Named
    user: Named
    actions: Annotated[list[Action], Field(min_length=1)]
    response_url: str
    message: Post | None = None  # absent if only the presser can see it


class Stop(BaseModel):
    channel: str
    thread_ts: Ts
    user: str
    event_ts: Ts


def _block_text(node: object) -> str:
    """Goes by field names rather than by types, so that a kind of block added later is still read."""
    match node:
        case {"type": "actions"}:
            return ""
        case {"rows": list(rows)}:
            return "\n".join(" | ".join(map(_block_text, row or ())) for row in rows)
        case dict():
            parts = (_block_text(node.get(field)) for field in ("text", "fields", "elements"))
            return "\n".join(filter(None, parts))
        case list():
            return " ".join(filter(None, map(_block_text, node)))
    return node if isinstance(node, str) else ""


def parsed(page: list[Json]) -> Iterator[Post]:
    for raw in page:
        try:
            yield Post.model_validate(raw)
        except ValidationError:
            log.warning("Skipped a Slack message that could not be parsed")


def is_group(chat: str) -> bool:
    return not chat.startswith("D")


def is_response_url(route: str) -> bool:
    """A route is a command's response_url, or else the team of a sender from another organisation."""
    return "://" in route


class Reader:
    """Raises ValueError for what it cannot parse, and returns None for what is not a message to us."""

    def __init__(self, bot: Bot) -> None:
        self.bot = bot
        self.names: LRUCache[str, str] = LRUCache(10_000)

    def envelope(self, envelope: Json) -> Inbound | None:
        match envelope:
            case {"type": "events_api", "payload": {"event": {"type": "app_mention", "edited": _}}}:
                return None  # the same edit comes as message_changed
            case {"type": "events_api", "payload": {"event": {"type": "message" | "app_mention"} as event}}:
                return self._event(event)
            case {"type": "events_api", "payload": {"event": {"type": "agent_session_stopped"} as event}}:
                return self._stop(Stop.model_validate(event))
            case {"type": "slash_commands", "payload": payload}:
                return self._command(Command.model_validate(payload))
            case {"type": "interactive", "payload": {"type": "block_actions"} as payload}:
                return self._press(Press.model_validate(payload))
        return None

    def post(self, chat: str, post: Post, edit: Stamp | None = None) -> Inbound | None:
        author = post.user or post.bot_id
        if not author or post.subtype not in _SPOKEN or author == self.bot.user or post.bot_id == self.bot.id:
            return None
        if post.user_profile:
            self.names[author] = post.user_profile.shown
        shared = [card for card in post.attachments if card.shared]
        files = [*post.files, *(file for card in shared for file in card.files)]
        group = is_group(chat)
        return Inbound(
            id=f"{post.ts}@{edit.ts}" if edit else post.ts,
            edit_of=post.ts if edit else "",
            chat=chat,
            topic=post.parent or (post.ts if group else ""),
            group=group,
            sender=Sender(author, post.bot_profile.shown, is_bot=bool(post.bot_id) or author == "USLACKBOT"),
            sent_at=float((edit or post).ts),
            text=self._readable(post.written),
            addressed=not group or self._calls_us(post),
            quote=self._quote(shared),
            attachments=tuple(
                Attachment(
                    file.url_private_download or file.id, file.name or file.id, file.mimetype or "", file.size or 0
                )
                for file in files
            ),
            route=post.user_team or "",
        )

    def line(self, post: Post) -> Line | None:
        """A post as history, the bot's own too."""
        texts = [post.written, *(card.text for card in post.attachments if card.shared or card.from_url)]
        text = " ".join([*filter(None, map(self._readable, texts)), *(f"[{file.name}]" for file in post.files)])
        author = post.bot_profile.shown or self.names.get(post.user or "") or post.user or post.bot_id or ""
        return Line(post.ts, author, text, float(post.ts)) if text and post.subtype in _SPOKEN else None

    def _event(self, raw: object) -> Inbound | None:
        event = Event.model_validate(raw)
        if event.subtype != "message_changed":
            return self.post(event.channel, Post.model_validate(raw))
        now, before = event.message, event.previous_message
        if not now or not now.edited or (before and before.text == now.text):
            return None  # a link preview has loaded, or a reply was counted
        return self.post(event.channel, now, now.edited)

    def _command(self, command: Command) -> Inbound:
        return Inbound(
            id=command.trigger_id,
            chat=command.channel_id,
            group=is_group(command.channel_id),
            sender=Sender(command.user_id),
            sent_at=time.time(),
            text="/" + (self._readable(command.text).lstrip("/!") or "help"),
            route=command.response_url,
        )

    def _stop(self, stop: Stop) -> Inbound:
        return Inbound(
            id=f"{stop.user}@{stop.event_ts}",
            chat=stop.channel,
            topic=stop.thread_ts,
            group=is_group(stop.channel),
            sender=Sender(stop.user),
            sent_at=float(stop.event_ts),
            text="/stop",
        )

    def _press(self, press: Press) -> Inbound:
        action = press.actions[0]
        return Inbound(
            id=f"{press.user.id}@{action.action_ts}",
            chat=press.channel.id,
            topic=press.message.parent if press.message else "",
            group=is_group(press.channel.id),
            sender=Sender(press.user.id),
            sent_at=float(action.action_ts),
            text=action.value,
            route=press.user.team_id if press.message else press.response_url,
        )

    def _calls_us(self, post: Post) -> bool:
        """A mention does, and so does a reply under our own post, unless it turns to someone else."""
        mentioned = post.mentioned
        return self.bot.user in mentioned or (post.parent_user_id == self.bot.user and not mentioned)

    def _quote(self, shared: list[Card]) -> Quote | None:
        text = "\n\n".join(self._readable(card.text) for card in shared if card.text)
        authors = dict.fromkeys(card.author_name for card in shared if card.author_name)
        return Quote(text, ", ".join(authors)) if text else None

    def _readable(self, text: str | None) -> str:
        resolved = _TOKEN.sub(lambda token: self._token(token[1], token[2]), text or "")
        return resolved.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&").strip()

    def _token(self, target: str, label: str | None) -> str:
        sign, name = target[0], target[1:]
        if sign == "@":
            return "" if name == self.bot.user else "@" + (self.names.get(name) or label or name)
        if sign == "#":
            return "#" + (label or name)
        if sign == "!":
            return label or "@" + name
        address = target.removeprefix("mailto:").removeprefix("tel:")
        return f"{label} ({address})" if label and label not in (address, address.partition("://")[2]) else address
