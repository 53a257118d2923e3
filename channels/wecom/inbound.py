"""From WeCom's callbacks to the inbox."""

import asyncio
import logging
import re
import time
from contextlib import suppress
from dataclasses import replace
from typing import Any

from channels.contract import Inbox
from channels.errors import ChannelError
from channels.messages import Attachment, Inbound, Quote, Sender
from channels.transport import MALFORMED
from channels.wecom import media
from channels.wecom.connection import Connection, Json

# WeCom refuses a card that has neither buttons nor a link.
_SPENT_CARD = {"card_type": "text_notice", "card_action": {"type": 1, "url": "https://work.weixin.qq.com"}}

log = logging.getLogger(__name__)


class Receiver:
    """WeCom never sends a message again, so each is stored by a task that outlives its connection."""

    def __init__(self, bot_name: str) -> None:
        # Callbacks do not say which words are the mention, nor what the bot is called.
        self._mention = re.compile(rf"@{re.escape(bot_name)}(?!\S)\s?" if bot_name else r"^@\S+|(?<=\s)@\S+$")
        self.storing: set[asyncio.Task[None]] = set()

    def hear(self, inbox: Inbox, connection: Connection, frame: Json) -> None:
        try:
            message = self._translate(frame["body"], frame["headers"]["req_id"])
        except MALFORMED as error:
            log.warning("Skipped a WeCom message that cannot be read (%s)", type(error).__name__)
            return
        if message:
            self.storing.add(task := asyncio.create_task(_store(inbox, connection, frame, message)))
            task.add_done_callback(self.storing.discard)

    def _translate(self, body: Json, req_id: str) -> Inbound | None:
        kind = body["msgtype"]
        if kind == "event" and body["event"]["eventtype"] != "template_card_event":
            return None
        user, group = str(body["from"]["userid"]), body.get("chattype") == "group"
        envelope = Inbound(
            id=str(body["msgid"]),
            chat=str(body["chatid"]) if group else user,
            group=group,
            sender=Sender(user, colleague="corpid" not in body["from"]),  # only another company is named
            sent_at=float(body.get("create_time") or time.time()),
        )
        if kind == "event":  # its req_id cannot carry a reply, so it has no route
            return replace(envelope, text=_press(body)["event_key"].strip())
        text, files = _content(body)
        quoted, quoted_files = _content(body.get("quote"))
        if body.get("quote") and not (quoted or quoted_files):
            quoted = "[a message that could not be read]"
        return replace(
            envelope,
            text=(self._mention.sub("", text, count=1).strip() or text) if group else text,
            quote=Quote(quoted) if quoted else None,
            attachments=(*files, *quoted_files),
            unsupported="" if text or files else str(kind),
            route=str(req_id),
        )


def _press(body: Json) -> Any:
    return body["event"].get("template_card_event") or body["event"]


async def _store(inbox: Inbox, connection: Connection, frame: Json, message: Inbound) -> None:
    """A card can be replaced only in answer to a press, within five seconds. Failing at that costs only looks."""
    if await inbox.accept(message) == [True] and frame["body"]["msgtype"] == "event":
        card = _SPENT_CARD | {"task_id": _press(frame["body"]).get("task_id"), "main_title": {"title": message.text}}
        update = {"response_type": "update_template_card", "template_card": card}
        try:
            await connection.request("aibot_respond_update_msg", update, frame["headers"]["req_id"])
        except ChannelError as error:
            log.info("Could not remove the buttons of a WeCom card: %s", error)


def _content(item: Any) -> tuple[str, list[Attachment]]:
    """Empty if it cannot be read, which must not cost the rest of the message."""
    with suppress(*MALFORMED):
        match kind := item["msgtype"]:
            case "text" | "voice":  # a voice note comes as its transcript
                return item[kind]["content"].strip(), []
            case "image" | "file" | "video":
                return "", [media.attachment(kind, item[kind])]
            case "mixed":
                pieces = [_content(piece) for piece in item[kind]["msg_item"]]
                return "\n".join(text for text, _ in pieces if text), [file for _, files in pieces for file in files]
    return "", []
