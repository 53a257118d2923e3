"""From iLink's messages to Hubbub's."""

import hashlib
import json
import logging
import time

from cachetools import LRUCache

from channels.messages import Attachment, Inbound, Quote, Sender
from channels.transport import MALFORMED
from channels.wechat import media, window
from channels.wechat.api import Json

FROM_BOT = 2
REMEMBERED_CHARACTERS = 1_000_000
UNKNOWN_QUOTE = "[an earlier message, whose text WeChat did not pass on]"

log = logging.getLogger(__name__)


class Reader:
    def __init__(self) -> None:
        self._texts: LRUCache[tuple[str, str], str] = LRUCache(REMEMBERED_CHARACTERS, lambda text: len(text) + 100)

    def remember(self, chat: str, message_id: str, text: str) -> None:
        """Newer phones quote a message by its id alone."""
        self._texts[chat, message_id] = text

    def read(self, batch: list[Json]) -> list[Inbound]:
        messages = []
        for raw in batch:
            try:
                if raw.get("message_type") != FROM_BOT and not raw.get("group_id"):
                    messages.append(self._translate(raw))
            except MALFORMED as error:
                log.warning("Skipped a WeChat message that cannot be read (%s)", type(error).__name__)
        return messages

    def _translate(self, raw: Json) -> Inbound:
        user, items = raw["from_user_id"].strip(), raw["item_list"]
        sent_at = float(raw.get("create_time_ms") or 0) / 1000 or time.time()
        text, files = "\n".join(filter(None, map(_text, items))), _files(items)
        reference: Json = next((item["ref_msg"] for item in items if item.get("ref_msg")), {})
        quoted = reference.get("message_item") or {}
        quoted_files = _files([quoted])
        quoted_id, quote = str(reference.get("svr_id") or ""), None
        if known := _text(quoted) or self._texts.get((user, quoted_id)):
            quote = Quote(known)
        elif reference.get("title") or (reference and not quoted_files):
            quote = Quote(str(reference.get("title") or UNKNOWN_QUOTE), id=quoted_id)
        return Inbound(
            id=str(raw.get("message_id") or _fingerprint(raw)),
            chat=user,
            sender=Sender(user),
            sent_at=sent_at,
            text=text,
            quote=quote,
            attachments=(*files, *quoted_files),
            unsupported="" if text or files else f"type {items[0].get('type')}",
            route=window.route(sent_at, raw["context_token"]) if raw.get("context_token") else "",
        )


def _text(item: Json) -> str:
    return str((item.get("text_item") or item.get("voice_item") or {}).get("text") or "")


def _files(items: list[Json]) -> list[Attachment]:
    """A voice note that has a transcript is text."""
    return [file for item in items if not _text(item) and (file := media.attachment(item))]


def _fingerprint(raw: Json) -> str:
    """Without the context token, which changes when a message is repeated."""
    stable = [raw.get(key) for key in ("create_time_ms", "seq", "item_list")]
    return hashlib.sha256(json.dumps(stable, sort_keys=True).encode()).hexdigest()
