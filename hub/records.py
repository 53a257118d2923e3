"""How messages are written into the inbox and the outbox, and read back."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import TypeAdapter
from sqlalchemy import Connection

from channels.messages import Button, Inbound
from commands.voice import Voice, language_of
from storage import outbox
from storage.conversations import Conversation
from storage.inbox import Message

Ending = Literal["", "answer", "notice"]
ADDRESSING = ("id", "chat", "topic", "group", "sender", "sent_at", "route")  # what a reply needs of a message


@dataclass(frozen=True, slots=True, kw_only=True)
class Outgoing:
    """An outbox row's body: a text, or a stored file."""

    text: str = ""
    sealed: str = ""  # an encrypted text, for which `text` stands in
    buttons: tuple[Button, ...] = ()
    file: str = ""  # its digest; `text` is then its name
    size: int = 0
    ending: Ending = ""
    language: str = "en"
    user: str = ""
    reply_to: str = ""
    route: str = ""


_INBOUND, _OUTGOING = TypeAdapter(Inbound), TypeAdapter(Outgoing)


def inbound_body(message: Inbound) -> dict[str, Any]:
    """Raises for one that could not be read back, which would block its conversation."""
    _INBOUND.validate_python(body := dict(_INBOUND.dump_python(message, exclude_defaults=True, warnings=False)))
    return body


def inbound(row: Message) -> Inbound:
    return _INBOUND.validate_python(row.body)


def outgoing(body: dict[str, Any]) -> Outgoing:
    return _OUTGOING.validate_python(body)


@dataclass(frozen=True, slots=True)
class Recipient:
    """Where replies to one message go, and in which language."""

    conversation: Conversation
    language: str
    inbox_id: int | None = None
    user: str = ""
    reply_to: str = ""
    route: str = ""

    @classmethod
    def answering(cls, message: Inbound, conversation: Conversation, inbox_id: int, *locales: str) -> Recipient:
        reply_to = message.edit_of or message.id
        return cls(conversation, language_of(*locales), inbox_id, message.sender.id, reply_to, message.route)

    @property
    def voice(self) -> Voice:
        return Voice(self.language, self.conversation.account.command_prefix)

    def queue(
        self,
        db: Connection,
        text: str,
        ending: Ending = "",
        buttons: Sequence[tuple[str, str]] = (),
        file: tuple[str, int] = ("", 0),
        sealed: str = "",
    ) -> int:
        """Add to the outbox in the caller's transaction. Wake the courier once that has committed."""
        fitting = tuple(Button(label[:40], command) for label, command in buttons if len(command.encode()) <= 64)
        letter = Outgoing(
            text=text,
            sealed=sealed,
            buttons=fitting[:20],
            file=file[0],
            size=file[1],
            ending=ending,
            language=self.language,
            user=self.user,
            reply_to=self.reply_to,
            route=self.route,
        )
        return outbox.add(db, self.conversation, self.inbox_id, _OUTGOING.dump_python(letter, exclude_defaults=True))
