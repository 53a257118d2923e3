"""The Telegram adapter."""

import asyncio
import logging
import re
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import suppress
from zlib import crc32

import aiohttp
from pydantic import SecretStr
from telegram import InputFile

from channels.contract import Advice, Capabilities, Channel, Identity, Inbox, MenuItem, Rate, Streaming
from channels.errors import BadCredentials, Rejected, RetryLater, UnknownOutcome, recast
from channels.markdown import Document
from channels.messages import Address, Attachment, Part, Preview, Upload
from channels.settings import ChannelSettings, Url
from channels.telegram import render
from channels.telegram.api import FILE_SECONDS, BotApi, Json, NotFound, NotModified
from channels.telegram.polling import Poller

MAX_PHOTO = 10_000_000
MAX_COMMANDS = 100

log = logging.getLogger(__name__)


class TelegramSettings(ChannelSettings):
    bot_token: SecretStr
    api_base: Url = "https://api.telegram.org"
    rich_messages: bool = False


class Telegram(Channel[TelegramSettings]):
    title = "Telegram"
    settings_model = TelegramSettings
    setup_steps = (
        "1. Open [@BotFather](https://t.me/BotFather) in Telegram, send `/newbot` and choose a name.\n"
        "2. For groups, send `/setprivacy` and choose **Disable**. Otherwise the bot misses @mentions.\n"
        "3. Copy the token, which looks like `123456:ABC-DEF…`."
    )
    capabilities = Capabilities(
        max_text=render.MAX_TEXT,
        max_upload=50 << 20,
        max_download=20 << 20,
        buttons=True,
        chat_rate=Rate(3, 3),
        group_rate=Rate(20, 60),
        account_rate=Rate(30, 1),
        preview_rate=Rate(20, 1),
        group_preview_seconds=4,
        typing_seconds=4.5,
    )

    def __init__(self, settings: TelegramSettings, http: aiohttp.ClientSession) -> None:
        super().__init__(settings, http)
        self._api = BotApi(http, settings.api_base, settings.bot_token.get_secret_value())
        self._me: Json = {}

    async def identify(self) -> Identity:
        try:
            self._me = await self._api.call("getMe")
        except NotFound:
            raise BadCredentials("Telegram knows no such bot: check bot_token and api_base") from None
        return Identity(str(self._me["id"]), f"@{self._me['username']}")

    async def listen(self, inbox: Inbox) -> None:
        await Poller(self._api, self._me, inbox).run()

    def measure(self, document: Document) -> int:
        return render.size(document)

    async def send(self, to: Address, part: Part) -> str:
        keyboard = [[{"text": button.label, "callback_data": button.command}] for button in part.buttons]
        buttons = {"reply_markup": {"inline_keyboard": keyboard}} if keyboard else {}
        if self.settings.rich_messages and not part.plain and render.needs_rich(part.document):
            try:
                return await self._show(to, render.rich(part.document) | buttons, part.replaces)
            except Rejected as refusal:
                log.info("Telegram refused a rich message, so it goes as a classic one: %s", refusal)
        content = render.bare(part.document) if part.plain else render.formatted(part.document)
        return await self._show(to, content | buttons, part.replaces)

    def streaming(self, to: Address) -> Streaming:
        return Streaming.MESSAGE if to.group else Streaming.DRAFT

    async def preview(self, to: Address, preview: Preview) -> str:
        content = render.formatted(preview.document)
        if to.group:
            return await self._show(to, content, preview.handle)
        draft = {"draft_id": crc32(preview.key.encode()) >> 1 or 1, "can_stop": True}
        await self._api.call("sendMessageDraft", _place(to) | content | draft)
        return ""  # a draft leaves nothing to replace

    async def _show(self, to: Address, content: Json, message_id: str) -> str:
        """Sends a message, or overwrites the one with this id."""
        method = "sendRichMessage"
        if "text" in content:
            method, content = "sendMessage", content | {"link_preview_options": {"is_disabled": True}}
        if not message_id:
            return await self._post(method, to, content)
        with recast(UnknownOutcome, into=RetryLater), suppress(NotModified):  # a repeated edit cannot show twice
            message = {"chat_id": _place(to)["chat_id"], "message_id": int(message_id)}
            await self._api.call("editMessageText", message | content)
        return message_id

    async def _post(self, method: str, to: Address, content: Json, seconds: float | None = None) -> str:
        params = _place(to) | content
        if to.group and to.route:
            params["reply_parameters"] = {"message_id": int(to.route), "allow_sending_without_reply": True}
        return str((await self._api.call(method, params, seconds))["message_id"])

    async def send_file(self, to: Address, upload: Upload) -> str:
        if upload.size <= MAX_PHOTO and upload.name.lower().endswith((".jpg", ".jpeg", ".png", ".webp")):
            with suppress(Rejected):  # Telegram is strict about a photo's format and shape
                return await self._upload("photo", to, upload)
        return await self._upload("document", to, upload)

    async def _upload(self, kind: str, to: Address, upload: Upload) -> str:
        name = "".join(c if c.isprintable() and c not in '"\\' else "_" for c in upload.name)  # it goes in a header
        with await asyncio.to_thread(upload.path.open, "rb") as stream:
            # The first guess of a file's type reads the system's table from disk.
            file = await asyncio.to_thread(InputFile, stream, name, read_file_handle=False)
            return await self._post(f"send{kind.title()}", to, {kind: file}, FILE_SECONDS)

    def download(self, attachment: Attachment) -> AsyncIterator[bytes]:
        return self._api.download(attachment.ref)

    async def typing(self, to: Address) -> None:
        if "/" not in to.chat:  # a channel's direct messages have no such signal
            await self._api.call("sendChatAction", _place(to) | {"action": "typing"})

    async def publish_menu(self, menus: Mapping[str, Sequence[MenuItem]]) -> None:
        for index, (language, items) in enumerate(menus.items()):
            commands = [
                {"command": item.name, "description": item.description[:256] or item.name}
                for item in items
                if re.fullmatch("[a-z0-9_]{1,32}", item.name)  # one other name would fail the whole menu
            ]
            menu = {"commands": commands[:MAX_COMMANDS], "language_code": language[:2] if index else None}
            await self._api.call("setMyCommands", menu)

    async def diagnose(self) -> list[Advice]:
        advice = []
        if not self._me.get("can_read_all_group_messages"):
            problem = "Privacy mode is on, so in groups the bot misses @mentions unless it is an admin there."
            fix = "Send /setprivacy to @BotFather, choose Disable, then remove the bot from each group and add it back."
            advice.append(Advice(problem, fix))
        if (await self._api.call("getWebhookInfo"))["url"]:
            problem = "A webhook sends this bot's messages to another program. Hubbub removes it when it connects."
            advice.append(Advice(problem, "If that program is still in use, give Hubbub a bot of its own."))
        return advice


def _place(to: Address) -> Json:
    chat, _, writer = to.chat.partition("/")
    if writer:
        return {"chat_id": int(chat), "direct_messages_topic_id": int(writer)}
    return {"chat_id": int(chat), "message_thread_id": int(to.topic) if to.topic else None}
