"""DingTalk's messages, as Inbound."""

import logging
from collections.abc import Iterator
from typing import Any

import orjson
from dingtalk_stream import ChatbotMessage  # type: ignore[import-untyped]

from channels.dingtalk.api import Json
from channels.dingtalk.routes import Route, Routes
from channels.messages import Attachment, Inbound, Quote, Sender
from channels.transport import MALFORMED

log = logging.getLogger(__name__)

GROUP = "2"

# For each kind of media, the name and type to use when the message gives none.
_MEDIA = {
    "picture": ("picture.jpg", "image/jpeg"),
    "file": ("file", ""),
    "audio": ("voice.amr", "audio/amr"),
    "video": ("video.mp4", "video/mp4"),
}


def to_inbound(data: Json, routes: Routes) -> Inbound:
    # The SDK reads only the envelope: it leaves most bodies unparsed, and fails on a missing one.
    message = ChatbotMessage.from_dict({key: value for key, value in data.items() if key != "msgtype"})
    # A staff id is unique only in its own organisation.
    colleague = message.sender_corp_id in (None, message.chatbot_corp_id)
    staff_id = (colleague and message.sender_staff_id) or ""
    group, kind = message.conversation_type == GROUP, data.get("msgtype") or "unknown"
    if "errorCode" in data:
        log.error("DingTalk withheld a message's content: %s %s", data["errorCode"], data.get("errorMessage"))
        kind = "withheld by DingTalk"
    body = data.get("text") or data.get("content") or {}
    pieces = _read(kind, body, mentioned=group and len(message.at_users) == 1)
    quote, quoted_files = _quoted(body)
    expires = (message.session_webhook_expired_time or 0) / 1000
    return Inbound(
        id=data["msgId"],
        chat=data["conversationId"],
        group=group,
        sender=Sender(staff_id or data["senderId"], message.sender_nick or "", colleague=bool(staff_id)),
        sent_at=int(message.create_at) / 1000,
        text=_text(pieces),
        quote=quote,
        attachments=(*_files(pieces), *quoted_files),
        unsupported="" if pieces else kind,
        route=routes.write(Route(staff_id, message.session_webhook or ""), expires),
    )


def _quoted(body: Any) -> tuple[Quote | None, list[Attachment]]:
    if not isinstance(body, dict) or not isinstance(replied := body.get("repliedMsg"), dict):
        return None, []
    kind = replied.get("msgType") or "text"
    pieces = _read(kind, replied.get("content"))
    return Quote(_text(pieces) or f"[{kind}]", replied.get("senderNick") or ""), _files(pieces)


def _read(kind: str, body: Any, *, mentioned: bool = False) -> list[str | Attachment]:
    """Empty if the body cannot be read."""
    try:
        return list(_pieces(kind, orjson.loads(body) if isinstance(body, str) else body, mentioned))
    except MALFORMED:
        return []


def _pieces(kind: str, body: Json, mentioned: bool) -> Iterator[str | Attachment]:
    if kind == "audio" and body.get("recognition"):
        yield str(body["recognition"])
    elif kind in _MEDIA:
        name, mime = _MEDIA[kind]
        yield Attachment(str(body["downloadCode"]), body.get("fileName") or name, mime)
    elif kind == "richText":
        items = body["richText"]
        if mentioned and items[0].get("text", "").startswith("@"):  # unlike in plain text, our own name is left in
            items = [{"text": items[0]["text"].partition(" ")[2]}, *items[1:]]
        for item in items:
            yield from _pieces(item.get("type") or item.get("msgType") or "text", item, False)
    elif isinstance(text := body.get("text", body.get("content")), str):
        yield text


def _text(pieces: list[str | Attachment]) -> str:
    return "".join(piece for piece in pieces if isinstance(piece, str)).strip()


def _files(pieces: list[str | Attachment]) -> list[Attachment]:
    return [piece for piece in pieces if isinstance(piece, Attachment)]
