"""A channel for PollChat, a made-up platform with three calls: who am I, what is new, and post."""

from typing import Any

import aiohttp
from pydantic import SecretStr

from channels.contract import Capabilities, Channel, Identity, Inbox
from channels.errors import BadCredentials
from channels.markdown import Document, to_text
from channels.messages import Address, Inbound, Part, Sender
from channels.settings import ChannelSettings, Url
from channels.transport import check, network


class PollChatSettings(ChannelSettings):
    api_base: Url
    bot_token: SecretStr


class PollChat(Channel[PollChatSettings]):
    title = "PollChat"
    settings_model = PollChatSettings
    setup_steps = "Make a bot in PollChat's settings, and copy its token."
    capabilities = Capabilities(max_text=2000, idempotent_seconds=24 * 3600)

    async def identify(self) -> Identity:
        me = await self._call("me")
        return Identity(me["id"], me["name"])

    async def listen(self, inbox: Inbox) -> None:
        cursor, wait = (await inbox.state()).get("cursor", "0"), 0
        while True:
            news = await self._call("news", after=cursor, wait=wait)
            inbox.connected()
            cursor, wait = news["cursor"], 30
            # The cursor moves in the same commit as the messages, so a crash loses none.
            await inbox.accept(*map(_inbound, news["messages"]), state={"cursor": cursor})

    def measure(self, document: Document) -> int:
        return len(to_text(document))

    async def send(self, to: Address, part: Part) -> str:
        return str((await self._call("post", room=to.chat, text=to_text(part.document), key=part.key))["id"])

    async def _call(self, method: str, **body: object) -> Any:
        url, timeout = f"{self.settings.api_base}/{method}", aiohttp.ClientTimeout(total=45, connect=10)
        headers = {"Authorization": f"Bearer {self.settings.bot_token.get_secret_value()}"}
        with network("PollChat"):
            async with self.http.post(url, json=body, headers=headers, timeout=timeout) as response:
                if response.status == 401:
                    raise BadCredentials("PollChat refuses bot_token")
                check("PollChat", response)
                return await response.json()


def _inbound(message: dict[str, Any]) -> Inbound:
    return Inbound(
        id=message["id"],
        chat=message["room"],
        group=message["group"],
        sender=Sender(message["user"], message["name"]),
        sent_at=message["time"],
        text=message["text"],
        addressed=message["mentions_bot"] or not message["group"],
    )
