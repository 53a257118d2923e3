"""The WeChat adapter."""

import hashlib
import re
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Annotated, Any

import aiohttp
from cachetools import TTLCache
from pydantic import SecretStr, StringConstraints

from channels.contract import Capabilities, Channel, Identity, Inbox, Operator, Rate
from channels.errors import ChannelError, Rejected
from channels.markdown import Block, Document, Prose, to_markdown, utf16_length
from channels.messages import Address, Attachment, Part, Upload
from channels.settings import ChannelSettings, Url
from channels.wechat import login, media
from channels.wechat.api import API_BASE, CLIENT_VERSION, Api, Json, NotNow, Overdue
from channels.wechat.inbound import FROM_BOT, Reader
from channels.wechat.window import Windows, context_token

HOLD_SECONDS = 35.0  # how long the server holds a poll, unless it says otherwise
GRACE_SECONDS = 15.0  # giving up on a poll sooner could lose an answer that is on its way
FINISHED = 2
TYPING_ON, TYPING_OFF = 1, 2

_CJK = re.compile("[\u2e80-\u9fff\uac00-\ud7af\uf900-\ufaff]")


class WeChatSettings(ChannelSettings):
    bot_token: SecretStr
    api_base: Url = API_BASE
    cdn_base: Url = "https://novac2c.cdn.weixin.qq.com/c2c"
    client_version: Annotated[str, StringConstraints(pattern=r"^\d+\.\d+\.\d+$")] = CLIENT_VERSION


class WeChat(Channel[WeChatSettings]):
    title = "WeChat"
    settings_model = WeChatSettings
    setup_steps = (
        "1. Scan the QR code below with the WeChat account that will talk to the bot.\n"
        "2. Confirm on the phone. The bot then appears among that account's chats."
    )
    capabilities = Capabilities(
        max_text=1800,
        max_parts=8,
        max_upload=media.MAX_FILE,
        push=False,
        chat_rate=Rate(1, 1.5),
        typing_seconds=5,
    )

    def __init__(self, settings: WeChatSettings, http: aiohttp.ClientSession) -> None:
        super().__init__(settings, http)
        self._api = Api(http, settings.api_base, settings.client_version, settings.bot_token.get_secret_value())
        self._reader, self._windows = Reader(), Windows()
        self._tickets: TTLCache[str, str] = TTLCache(10_000, 3600)
        self._typing_to: set[str] = set()
        self._cursor: str | None = None
        self._deaf = False

    @classmethod
    async def sign_in(cls, given: Mapping[str, Any], http: aiohttp.ClientSession, operator: Operator) -> Json:
        return await login.sign_in(given, http, operator)

    async def identify(self) -> Identity:
        await self._announce()
        token = self.settings.bot_token.get_secret_value()
        named = re.match(r"[^:]+@im\.bot(?=:)", token)
        bot = named[0] if named else hashlib.sha256(token.encode()).hexdigest()[:16]
        return Identity(bot, bot)

    async def _announce(self) -> None:
        """Checks the token without polling, which would take messages from a running listener."""
        with suppress(Rejected, NotNow):
            await self._api.call("msg/notifystart", {})

    async def listen(self, inbox: Inbox) -> None:
        if self._cursor is None:
            self._cursor = (await inbox.state()).get("cursor", "")
        hold = HOLD_SECONDS
        await self._announce()
        if not self._deaf:  # a quiet poll looks like a dead one, so after a dead one only an answer counts
            inbox.connected()
        while True:
            try:
                answer = await self._api.call("getupdates", {"get_updates_buf": self._cursor}, hold + GRACE_SECONDS)
            except Overdue:
                self._deaf = True
                raise
            self._deaf = False
            inbox.connected()
            cursor = answer.get("get_updates_buf") or self._cursor
            messages = self._reader.read(answer.get("msgs") or [])
            await inbox.accept(*messages, state={"cursor": cursor} if cursor != self._cursor else None)
            self._cursor = cursor  # the next poll acknowledges them
            hold = (answer.get("longpolling_timeout_ms") or 0) / 1000 or hold

    def measure(self, document: Document) -> int:
        return utf16_length(_markdown(document))

    async def send(self, to: Address, part: Part) -> str:
        text = _markdown(part.document)
        # WeChat silently drops other text under a used id, as after a release that splits differently.
        client_id = hashlib.sha256(f"{part.key}{text}".encode()).hexdigest()[:32]
        with self._windows.spend(to, part.key) as token:
            message_id = await self._post(to, token, client_id, {"type": 1, "text_item": {"text": text}})
        if not part.ending:  # the hub can find only a text's last part by its id
            self._reader.remember(to.chat, message_id, text)
        if part.ending and to.chat in self._typing_to:
            self._typing_to.discard(to.chat)
            with suppress(ChannelError):
                await self._signal(to, TYPING_OFF)
        return message_id

    async def send_file(self, to: Address, upload: Upload) -> str:
        with self._windows.spend(to, upload.key) as token:
            item = await media.upload(self._api, self.settings.cdn_base, to.chat, upload)
            return await self._post(to, token, upload.key, item)

    async def _post(self, to: Address, token: str, client_id: str, item: Json) -> str:
        message = {
            "from_user_id": "",
            "to_user_id": to.chat,
            "client_id": client_id,
            "message_type": FROM_BOT,
            "message_state": FINISHED,
            "context_token": token,
            "item_list": [item],
        }
        return str((await self._api.call("sendmessage", {"msg": message})).get("message_id", ""))

    def download(self, attachment: Attachment) -> AsyncIterator[bytes]:
        return media.download(self.http, self.settings.cdn_base, attachment)

    async def typing(self, to: Address) -> None:
        if to.route:
            self._typing_to.add(to.chat)
            await self._signal(to, TYPING_ON)

    async def _signal(self, to: Address, status: int) -> None:
        user = {"ilink_user_id": to.chat}
        if not (ticket := self._tickets.get(to.chat)):
            config = await self._api.call("getconfig", user | {"context_token": context_token(to.route)})
            ticket = self._tickets[to.chat] = config.get("typing_ticket", "")
        if ticket:
            await self._api.call("sendtyping", {**user, "typing_ticket": ticket, "status": status})


def _markdown(document: Document) -> str:
    return to_markdown(Document(tuple(map(_upright, document.blocks))), headings=4)


def _upright(block: Block) -> Block:
    """WeChat has no italics for Chinese, Japanese or Korean, and would show the stars."""
    if not isinstance(prose := block.content, Prose):
        return block
    spans = (span._replace(italic=False) if span.italic and _CJK.search(span.text) else span for span in prose.spans)
    return block._replace(content=replace(prose, spans=tuple(spans)))
