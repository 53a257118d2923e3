"""The Feishu and Lark adapter."""

import asyncio
import logging
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from dataclasses import replace
from io import BytesIO
from typing import Any
from urllib.parse import quote

import aiohttp
from pydantic import Field, SecretStr

from channels.contract import Advice, Capabilities, Channel, Identity, Inbox, Operator, Rate, Streaming
from channels.errors import BadMarkup, PreviewGone, Rejected, Unreachable
from channels.feishu import cards, render
from channels.feishu.api import MESSAGES, Api, Json, TargetGone, message_path
from channels.feishu.connection import Connection
from channels.feishu.intake import Intake, fetch_quote
from channels.markdown import Document, parse
from channels.messages import Address, Attachment, Inbound, Part, Preview, Sender, Upload
from channels.settings import ChannelSettings, Url

FEISHU, LARK = "https://open.feishu.cn", "https://open.larksuite.com"
MAX_IMAGE = 10 << 20
ACTIVE = 2  # the bot's activate_status

log = logging.getLogger(__name__)


class FeishuSettings(ChannelSettings):
    app_id: str = Field(min_length=1)
    app_secret: SecretStr
    domain: Url = FEISHU
    stream_seconds: float = Field(1, ge=0)  # between two updates of a card; 0 sends only finished answers


class Feishu(Channel[FeishuSettings]):
    title = "Feishu / Lark"
    settings_model = FeishuSettings
    setup_steps = (
        "1. Create a custom app at [open.feishu.cn/app](https://open.feishu.cn/app), or for Lark at "
        "[open.larksuite.com/app](https://open.larksuite.com/app), and add the **Bot** feature.\n"
        "2. Grant `im:message.p2p_msg:readonly`, `im:message.group_at_msg:readonly`, `im:message.group_msg`, "
        "`im:message:send_as_bot`, `im:message:readonly`, `im:resource`, `cardkit:card:write`, "
        "`contact:contact.base:readonly` and `contact:user.base:readonly`.\n"
        "3. Copy the App ID and App Secret.\n"
        "4. Once `hubbub serve` runs, choose the **long connection** under Events and Callbacks, add the event "
        "`im.message.receive_v1` and the callback `card.action.trigger`, and publish a version."
    )
    capabilities = Capabilities(
        max_text=render.MAX_TEXT,
        max_upload=30 << 20,
        buttons=True,
        idempotent_seconds=3600,
        chat_rate=Rate(3, 1.5),  # a full burst and a second's refill stay within Feishu's five
        account_rate=Rate(30, 2),
        preview_rate=Rate(15, 1),
    )

    def __init__(self, settings: FeishuSettings, http: aiohttp.ClientSession) -> None:
        super().__init__(settings, http)
        pace = settings.stream_seconds
        self.capabilities = replace(self.capabilities, preview_seconds=pace, group_preview_seconds=pace)
        self._api = Api(http, settings.domain, settings.app_id, settings.app_secret.get_secret_value())
        self._me: Json = {}

    @classmethod
    async def sign_in(cls, given: Mapping[str, Any], http: aiohttp.ClientSession, operator: Operator) -> Json:
        if "domain" in given:
            return {}
        return {"domain": LARK if "lark" in operator.ask("Is the app on Feishu or on Lark?").lower() else FEISHU}

    async def identify(self) -> Identity:
        self._me = (await self._api.call("GET", "/bot/v3/info"))["bot"]
        return Identity(self._me["open_id"], self._me["app_name"])

    async def listen(self, inbox: Inbox) -> None:
        intake = Intake(self._api, inbox, self._me["open_id"], self.settings.app_id)
        await Connection(self._api, intake, inbox).hold()

    def measure(self, document: Document) -> int:
        return render.size(document)

    async def send(self, to: Address, part: Part) -> str:
        card = render.card(part.document, render.buttons(to, part.buttons), plain=part.plain)
        if part.replaces:
            return await self._finish(cards.Handle.read(part.replaces), card, plain=part.plain)
        if part.plain:
            return await self._post(to, part.key, "text", render.text(part.document))
        try:
            return await self._post(to, part.key, "interactive", card)
        except BadMarkup as refusal:
            log.info("Feishu refused a card, so it goes as a post: %s", refusal)
            return await self._post(to, part.key, "post", render.post(part.document))

    async def _finish(self, handle: cards.Handle, card: Json, *, plain: bool) -> str:
        try:
            await cards.finish(self._api, handle, card)
        except Rejected as refusal:
            if isinstance(refusal, BadMarkup) and not plain:
                raise
            raise PreviewGone(str(refusal)) from None
        return handle.message_id

    def streaming(self, to: Address) -> Streaming:
        return Streaming.MESSAGE if self.settings.stream_seconds else Streaming.NONE

    async def preview(self, to: Address, preview: Preview) -> str:
        if preview.handle:
            return str(await cards.stream(self._api, cards.Handle.read(preview.handle), preview.document))
        card_id = await cards.create(self._api, preview.document)
        message_id = await self._post(to, preview.key, "interactive", {"type": "card", "data": {"card_id": card_id}})
        if preview.repeated:  # the message may be the earlier one, which shows another card
            card_id = await cards.shown_in(self._api, message_id)
        return str(cards.Handle(message_id, card_id))

    async def _post(self, to: Address, key: str, kind: str, content: Json) -> str:
        message = {"msg_type": kind, "content": render.dumps(content), "uuid": key}
        targets = f"{to.route} {to.latest_route}" if to.topic else to.route if to.group else ""
        for target in dict.fromkeys(targets.split()):
            with suppress(TargetGone):
                reply = message | {"reply_in_thread": bool(to.topic)}
                return str((await self._api.call("POST", f"{message_path(target)}/reply", reply))["message_id"])
        if to.topic:
            raise Unreachable("the messages that lead into this topic have been recalled")
        sent = await self._api.call("POST", MESSAGES, message | {"receive_id": to.chat}, {"receive_id_type": "chat_id"})
        return str(sent["message_id"])

    async def send_file(self, to: Address, upload: Upload) -> str:
        if not upload.size:
            raise Rejected("Feishu takes no empty files")
        data = await asyncio.to_thread(upload.path.read_bytes)
        if upload.size <= MAX_IMAGE and upload.name.lower().endswith((".jpg", ".jpeg", ".png", ".gif", ".webp")):
            with suppress(Rejected):  # Feishu limits a picture's format and dimensions
                return await self._post(
                    to, upload.key, "image", await self._upload("image", data, image_type="message")
                )
        file = await self._upload("file", data, file_type="stream", file_name=upload.name)
        return await self._post(to, upload.key, "file", file)

    async def _upload(self, kind: str, data: bytes, **fields: str) -> Json:
        form = aiohttp.FormData(fields)
        form.add_field(kind, BytesIO(data), filename=kind, content_type="application/octet-stream")
        return {f"{kind}_key": (await self._api.call("POST", f"/im/v1/{kind}s", form))[f"{kind}_key"]}

    def download(self, attachment: Attachment) -> AsyncIterator[bytes]:
        return self._api.download(*attachment.ref.split())

    async def look_up(self, sender: Sender) -> Sender:
        try:
            found = await self._api.call("GET", f"/contact/v3/users/{quote(sender.id, safe='')}")
        except Rejected:  # names need a scope of their own, and an answer does not need a name
            return sender
        return replace(sender, name=found.get("user", {}).get("name", ""))

    async def complete(self, message: Inbound) -> Inbound:
        return await fetch_quote(self._api, message, self._me["open_id"], self.settings.app_id)

    async def diagnose(self) -> list[Advice]:
        advice = []
        if self._me.get("activate_status") != ACTIVE:
            problem = "The app is not active in your organisation, so nobody can write to it."
            advice.append(Advice(problem, "Publish a version, and have an admin approve it."))
        if self.settings.stream_seconds:
            try:
                await cards.create(self._api, parse("Hubbub"))  # never sent, so nobody sees it
            except Rejected as refusal:
                fix = "Grant cardkit:card:write and publish a version, or set stream_seconds to 0."
                advice.append(Advice(f"Answers cannot stream. {refusal}", fix))
        return advice
