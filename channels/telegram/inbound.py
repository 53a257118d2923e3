"""From Telegram's updates to Inbound messages."""

import time
from dataclasses import replace
from zlib import crc32

from telegram import Message

from channels.messages import Inbound, Quote, Sender
from channels.telegram.api import Json
from channels.telegram.content import Reading, attachments, full_name

UPDATE_KINDS = ["message", "edited_message", "callback_query", "stopped_message_generation"]
SPLIT_PASTE = 3000  # apps cut a long paste at a break shortly before 4,096 characters

_UNREADABLE = ("poll", "dice", "game", "story", "checklist", "invoice", "paid_media", "giveaway", "giveaway_winners")
_KNOWN_FIELDS = {*dir(Message), "from"}


def to_inbound(update: Json, me: Json) -> Inbound | None:
    """None for what nobody said to anyone, such as the note that a member has joined."""
    if message := update.get("message"):
        return _message(message, me)
    if message := update.get("edited_message"):
        return _edit(message, me)
    if (press := update.get("callback_query")) and "message" in press:
        pressed = _envelope(press["message"], _user(press["from"]))
        return replace(pressed, id=f"press:{press['id']}", sent_at=time.time(), text=press["data"])
    if stop := update.get("stopped_message_generation"):
        chat = stop["chat"]  # drafts exist only in private chats, whose id is their person's
        return Inbound(
            id=f"stop:{update['update_id']}",
            chat=str(chat["id"]),
            topic=str(stop.get("message_thread_id", "")),
            sender=Sender(str(chat["id"]), full_name(chat)),
            sent_at=time.time(),
            text="/stop",
        )
    return None


def migration(update: Json) -> tuple[str, str] | None:
    """The old and new id of a group that became a supergroup. Both chats report it, in either order."""
    match update.get("message"):
        case {"chat": {"id": old}, "migrate_to_chat_id": new} | {"chat": {"id": new}, "migrate_from_chat_id": old}:
            return str(old), str(new)
    return None


def _user(user: Json) -> Sender:
    return Sender(str(user["id"]), full_name(user), user.get("language_code", ""), is_bot=user["is_bot"])


def _sender(message: Json) -> Sender:
    if chat := message.get("sender_chat"):
        return Sender(str(chat["id"]), full_name(chat), anonymous=True)
    return _user(message["from"])


def _envelope(message: Json, sender: Sender) -> Inbound:
    chat, number = message["chat"], str(message["message_id"])
    writer = message.get("direct_messages_topic")  # all who write to a channel share one id, but no messages
    return Inbound(
        # A group that becomes a supergroup keeps its conversation, but its messages are numbered afresh.
        id=f"basic:{number}" if chat["type"] == "group" else number,
        chat=f"{chat['id']}/{writer['topic_id']}" if writer else str(chat["id"]),
        topic=str(message["message_thread_id"]) if message.get("is_topic_message") else "",
        group=chat["type"] != "private",
        sender=sender,
        sent_at=float(message["date"]),
        route=number,
    )


def _is_ours(message: Json, me: Json) -> bool:
    return bool(message.get("from", {}).get("id") == me["id"])


def _message(message: Json, me: Json) -> Inbound | None:
    if _is_ours(message, me):
        return None
    inbound, reading = _envelope(message, _sender(message)), Reading(message, me)
    text, files = reading.text, tuple(attachments(message))
    unsupported = "" if text or files or reading.names_us else _unreadable(message, inbound.group)
    if not (text or files or reading.names_us or unsupported):
        return None
    replied = message.get("reply_to_message") or message.get("external_reply") or {}
    if "forum_topic_created" in replied:  # every message of a topic "replies" to its opening
        replied = {}
    addressed = not inbound.group or ((reading.names_us or _is_ours(replied, me)) and not reading.commands_another)
    quote = None
    if origin := message.get("forward_origin"):  # someone else's words: neither a command nor a mention
        quote, text, addressed = Quote(text, _author(origin)), "", not inbound.group
    elif replied:
        author = _author(replied.get("origin") or replied.get("forward_origin") or replied)
        quote = Quote(Reading(replied, me).text, author, message.get("quote", {}).get("text", ""))
        if addressed and not _is_ours(replied, me):  # "what is this?" about a picture
            files += tuple(attachments(replied))
    return replace(
        inbound,
        text=text,
        addressed=addressed,
        quote=quote,
        attachments=files,
        more_coming="media_group_id" in message or len(message.get("text", "")) >= SPLIT_PASTE,
        unsupported=unsupported,
    )


def _edit(message: Json, me: Json) -> Inbound | None:
    # A live location "edits" itself as it moves, and a reaction can be reported as an edit without a date.
    if "location" in message or "edit_date" not in message or not (inbound := _message(message, me)):
        return None
    edited_at = message["edit_date"]
    version = f"{inbound.id}:{edited_at}:{crc32(ascii(inbound.text).encode())}"  # dates are whole seconds
    return replace(inbound, id=version, edit_of=inbound.id, sent_at=float(edited_at), more_coming=False)


def _unreadable(message: Json, group: bool) -> str:
    """In private, a field newer than the SDK is taken for a new kind of content, so that it gets a notice."""
    return next((field for field in message if field in _UNREADABLE or not (group or field in _KNOWN_FIELDS)), "")


def _author(source: Json) -> str:
    """Of a message, or of the origin of a forwarded one."""
    who = source.get("sender_chat") or source.get("sender_user") or source.get("from") or source.get("chat", {})
    return str(source.get("sender_user_name") or full_name(who))
