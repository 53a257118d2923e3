"""What passes between a platform's adapter and the hub."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from channels.markdown import Document


@dataclass(frozen=True, slots=True)
class Sender:
    id: str
    name: str = ""  # empty if the platform needs a look-up: see Channel.look_up
    locale: str = ""
    is_bot: bool = False
    timezone: str = field(default="", kw_only=True)
    anonymous: bool = False  # a stand-in that many people share, so never admitted
    colleague: bool | None = None  # a full member of the bot's organisation; None if this message does not tell


@dataclass(frozen=True, slots=True)
class Quote:
    """The message that was replied to or forwarded."""

    text: str
    author: str = ""
    selected: str = ""
    id: str = ""  # set if the platform sent only this, so that `text` is a stand-in: see Channel.complete


@dataclass(frozen=True, slots=True)
class Attachment:
    ref: str  # what Channel.download needs; stored, so it holds none of the bot's credentials
    name: str  # empty if it must be fetched: see Channel.complete
    mime: str = ""
    size: int = 0  # 0 if unknown


@dataclass(frozen=True, slots=True, kw_only=True)
class Inbound:
    """A message, an edit, a slash command or a button press. The bot's own posts are never one."""

    id: str  # unique in its chat, and the same on redelivery
    chat: str
    topic: str = ""  # a thread or forum topic
    group: bool = False
    sender: Sender
    sent_at: float  # Unix time
    text: str = ""  # without the bot's mention; a button press carries the button's command
    addressed: bool = True  # false for a group's line that neither mentions nor answers the bot
    quote: Quote | None = None
    attachments: tuple[Attachment, ...] = ()
    edit_of: str = ""  # the id of the message that this one corrects
    more_coming: bool = False  # part of an album or of a split paste
    unsupported: str = ""  # the kind of content that cannot be read, such as "poll"
    route: str = ""  # the adapter's own note on how to reply; handed back in Address


@dataclass(frozen=True, slots=True, kw_only=True)
class Address:
    chat: str
    topic: str = ""
    group: bool = False
    user: str = ""  # who is being answered; empty for a push
    reply_to: str = ""  # the Inbound.id that is being answered
    route: str = ""  # that message's route
    latest_route: str = ""  # the route of the conversation's newest message


@dataclass(frozen=True, slots=True)
class Button:
    label: str  # at most 40 characters
    command: str  # at most 64 bytes; typing it does the same as pressing


@dataclass(frozen=True, slots=True, kw_only=True)
class Part:
    """One message that fits the platform's limit."""

    key: str  # 32 hex digits, the same on every attempt: an idempotency key
    created_at: float  # Unix time, the same on every attempt
    index: int = 0  # its place among the parts of one text
    document: Document
    buttons: tuple[Button, ...] = ()
    replaces: str = ""  # the handle of the preview that this part must overwrite and finish
    plain: bool = False  # the platform refused the markup, so send bare text
    ending: Literal["", "answer", "notice"] = ""  # set on the last thing that a message gets


@dataclass(frozen=True, slots=True, kw_only=True)
class Upload:
    key: str
    created_at: float
    name: str
    path: Path
    size: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Preview:
    """An answer so far. It has text, a status or both, and fits one message."""

    key: str  # the same for every preview of one answer
    text: str  # Markdown as the model wrote it; it starts with `shown` unless the model began again
    document: Document  # the text, parsed, then the status
    status: str = ""  # Markdown: what the agent is doing, such as "Using grep…"
    shown: str = ""  # the text of the last preview that was accepted
    handle: str = ""  # what that preview returned
    repeated: bool = False  # a first preview with this key may have landed: return that one's handle
