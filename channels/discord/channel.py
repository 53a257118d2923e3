"""The Discord adapter."""

import asyncio
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import aiohttp
import orjson
from discord import ApplicationFlags, Intents, Permissions
from discord.utils import oauth_url
from pydantic import SecretStr

from channels.contract import Advice, Capabilities, Channel, Identity, Inbox, MenuItem, Rate, Streaming
from channels.discord import render
from channels.discord.api import FILE_SECONDS, Api, Json, NoReplies
from channels.discord.listening import Listener
from channels.errors import RetryLater, UnknownOutcome, recast
from channels.markdown import Document
from channels.messages import Address, Attachment, Part, Preview, Upload
from channels.settings import ChannelSettings, Url
from channels.transport import fetch

MAX_COMMANDS = 100
NONCE_LENGTH = 25
WHERE_THE_BOT_IS = (0, 1)  # servers and its own private chats: it cannot answer in other people's
SERVER_INSTALL = 0
LOCALES = {"en": "en-US", "zh": "zh-CN"}
READS_CONTENT = ApplicationFlags(gateway_message_content=True, gateway_message_content_limited=True).value
PERMISSIONS = Permissions(
    view_channel=True, send_messages=True, send_messages_in_threads=True, read_message_history=True, attach_files=True
)


class DiscordSettings(ChannelSettings):
    bot_token: SecretStr
    api_base: Url = "https://discord.com"


class Discord(Channel[DiscordSettings]):
    title = "Discord"
    settings_model = DiscordSettings
    setup_steps = (
        "1. Create an application in the [developer portal](https://discord.com/developers/applications).\n"
        "2. On its **Bot** page, switch on **Message Content Intent**.\n"
        "3. Press **Reset Token** and copy the token. The link that adds the bot to a server is shown next."
    )
    capabilities = Capabilities(
        max_text=render.MAX_TEXT,
        max_upload=10 << 20,
        buttons=True,
        idempotent_seconds=120,  # Discord says "a few minutes"
        chat_rate=Rate(5, 5),
        account_rate=Rate(25, 1),
        preview_rate=Rate(10, 1),
        preview_seconds=1.5,
        group_preview_seconds=1.5,
        typing_seconds=9,
    )

    def __init__(self, settings: DiscordSettings, http: aiohttp.ClientSession) -> None:
        super().__init__(settings, http)
        self._api = Api(http, settings.api_base, settings.bot_token.get_secret_value())

    async def identify(self) -> Identity:
        me = await self._api.call("GET", "/users/@me")
        self._application = await self._api.call("GET", "/applications/@me")
        # Asking for an intent that is switched off would close the socket.
        self._reads_content = bool(self._application.get("flags", 0) & READS_CONTENT)
        intents = Intents(guilds=True, messages=True, message_content=self._reads_content)
        self._listener = Listener(self._api, me["id"], intents)
        return Identity(me["id"], f"@{me['username']}")

    async def listen(self, inbox: Inbox) -> None:
        await self._listener.listen(inbox)

    def measure(self, document: Document) -> int:
        return len(render.text(document))

    async def send(self, to: Address, part: Part) -> str:
        return await self._show(to, part.key, render.message(part.document, part.buttons), part.replaces)

    def streaming(self, to: Address) -> Streaming:
        return Streaming.MESSAGE

    async def preview(self, to: Address, preview: Preview) -> str:
        return await self._show(to, preview.key, render.message(preview.document), preview.handle)

    async def _show(self, to: Address, key: str, content: Json, message_id: str) -> str:
        """Sends a message, or overwrites the one with this id."""
        path = f"/channels/{to.chat}/messages"
        if not message_id:
            return await _post(to, key, lambda envelope: self._api.call("POST", path, content | envelope))
        with recast(UnknownOutcome, into=RetryLater):  # a repeated edit cannot show twice
            await self._api.call("PATCH", f"{path}/{message_id}", content)
        return message_id

    async def send_file(self, to: Address, upload: Upload) -> str:
        name = re.sub(r'[\x00-\x1f\x7f"\\]', "_", upload.name)  # it goes in a header

        async def attempt(envelope: Json) -> Any:
            form = aiohttp.FormData(quote_fields=False)
            form.add_field("payload_json", orjson.dumps(render.NO_PINGS | envelope).decode())
            with await asyncio.to_thread(upload.path.open, "rb") as stream:
                form.add_field("files[0]", stream, filename=name, content_type="application/octet-stream")
                return await self._api.call("POST", f"/channels/{to.chat}/messages", form, FILE_SECONDS)

        return await _post(to, upload.key, attempt)

    def download(self, attachment: Attachment) -> AsyncIterator[bytes]:
        return fetch(self.http, "Discord's file server", attachment.ref)  # it is signed, so it needs no token

    async def typing(self, to: Address) -> None:
        await self._api.call("POST", f"/channels/{to.chat}/typing")

    async def publish_menu(self, menus: Mapping[str, Sequence[MenuItem]]) -> None:
        said = {
            language: {item.name: item.description[:100] or item.name for item in items}
            for language, items in menus.items()
        }
        commands = [
            {
                "name": name,
                "description": description,
                "description_localizations": {LOCALES[each]: said[each][name] for each in said if each in LOCALES},
                "options": [{"type": 3, "name": "text", "description": "…"}],
                "contexts": WHERE_THE_BOT_IS,
                "integration_types": [SERVER_INSTALL],
            }
            for name, description in next(iter(said.values())).items()
            if re.fullmatch("[a-z0-9_-]{1,32}", name)  # one other name would fail the whole menu
        ]
        await self._api.call("PUT", f"/applications/{self._application['id']}/commands", commands[:MAX_COMMANDS])

    async def diagnose(self) -> list[Advice]:
        advice = []
        if not self._reads_content:
            problem = "Message Content Intent is off, so in servers the bot reads only messages that mention it."
            advice.append(Advice(problem, "Switch it on, on the Bot page of the developer portal, and restart."))
        if self._application.get("interactions_endpoint_url"):
            problem = "Slash commands and button presses go to another program."
            advice.append(Advice(problem, "Clear Interactions Endpoint URL in the developer portal."))
        if not await self._api.call("GET", "/users/@me/guilds?limit=1"):
            link = oauth_url(self._application["id"], permissions=PERMISSIONS)
            advice.append(Advice("The bot is in no server, so nobody can write to it.", f"Add it at {link}"))
        return advice


async def _post(to: Address, key: str, attempt: Callable[[Json], Awaitable[Any]]) -> str:
    """In a server it is a reply, where the bot may make one."""
    once: Json = {"nonce": key[-NONCE_LENGTH:], "enforce_nonce": True}
    if to.group and to.route:
        with suppress(NoReplies):
            reference = {"message_id": to.route, "fail_if_not_exists": False}
            return str((await attempt(once | {"message_reference": reference}))["id"])
    return str((await attempt(once))["id"])
