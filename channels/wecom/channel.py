"""The WeCom adapter."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

import aiohttp
from pydantic import SecretStr

from channels.contract import Advice, Capabilities, Channel, Identity, Inbox, Rate, Streaming
from channels.errors import ChannelError, PreviewGone, RetryLater, UnknownOutcome
from channels.markdown import Document, to_markdown, to_text
from channels.messages import Address, Attachment, Inbound, Part, Preview, Upload
from channels.settings import ChannelSettings, Url
from channels.transport import CLOSE_SECONDS
from channels.wecom import media
from channels.wecom.connection import AlreadyFinished, Connection, Expired, Json, NoGroupPush
from channels.wecom.inbound import Receiver

PING_SECONDS = 30.0
CONNECTING_SECONDS = 5.0  # how long a send waits for a socket
STREAM_SECONDS = 300.0  # WeCom freezes a stream after 360, and ours are finished at the next ping
BUTTONS_PER_CARD = 6
CARD_TITLE = 26

log = logging.getLogger(__name__)


class WeComSettings(ChannelSettings):
    bot_id: str
    bot_secret: SecretStr
    bot_name: str = ""
    api_base: Url = "wss://openws.work.weixin.qq.com"


class WeCom(Channel[WeComSettings]):
    title = "WeCom"
    settings_model = WeComSettings
    exclusive = True
    setup_steps = (
        "1. In WeCom, open **Workspace → AI Bot** (工作台 → 智能机器人) and create a bot in **API mode**.\n"
        "2. Choose **long connection** (使用长连接), and copy the BotID and the Secret shown there.\n"
        "3. Stop any other program that uses this bot: a bot has one connection, and the check takes it."
    )
    # A burst and its refill together stay within WeCom's 30 a minute and 1,000 an hour.
    capabilities = Capabilities(
        max_text=20480, max_upload=media.MAX_FILE, buttons=True, chat_rate=Rate(15, 60), free_updates=True
    )

    def __init__(self, settings: WeComSettings, http: aiohttp.ClientSession) -> None:
        super().__init__(settings, http)
        self._receiver = Receiver(settings.bot_name)
        self._connection: Connection | None = None
        self._subscribed = asyncio.Event()
        self._open_streams: dict[str, str] = {}  # the route of each preview's handle

    async def identify(self) -> Identity:
        """Only subscribing checks the secret. Messages can arrive from then on, so `listen` takes this socket over."""
        await self._connect()
        bot = self.settings.bot_id
        return Identity(bot, self.settings.bot_name or bot, team=bot)  # another company has the same user ids

    async def diagnose(self) -> list[Advice]:
        await self._disconnect()  # nobody will listen on the socket that `identify` opened
        return []

    async def listen(self, inbox: Inbox) -> None:
        connection = await self._connect()
        try:
            connection.forward_to(partial(self._receiver.hear, inbox, connection))
            inbox.connected()
            while True:
                await asyncio.wait([connection.lost], timeout=PING_SECONDS)
                if connection.lost.done():
                    raise connection.lost.result()
                with suppress(ChannelError):  # a failure that matters ends the connection
                    await connection.request("ping")
                    await self._finish_old_streams()
        finally:
            await self._disconnect()
            if self._receiver.storing:
                await asyncio.wait(self._receiver.storing, timeout=CLOSE_SECONDS)

    async def _connect(self) -> Connection:
        if not self._connection:
            url, secret = self.settings.api_base, self.settings.bot_secret.get_secret_value()
            self._connection = await Connection.open(self.http, url, self.settings.bot_id, secret)
            self._subscribed.set()
        return self._connection

    async def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        self._subscribed.clear()
        if connection:
            await connection.close()

    async def _socket(self) -> Connection:
        with suppress(TimeoutError):
            async with asyncio.timeout(CONNECTING_SECONDS):
                await self._subscribed.wait()
        if not self._connection:
            raise RetryLater("there is no connection to WeCom")
        return self._connection

    def measure(self, document: Document) -> int:
        return len(_markdown(document).encode())

    async def send(self, to: Address, part: Part) -> str:
        text = _markdown(part.document)
        if part.replaces:
            await self._update(to.route, part.replaces, text, finish=True)
        else:
            # A reply is a stream of one frame, because repeating that shows it only once.
            push = {"msgtype": "markdown", "markdown": {"content": text}}
            await self._deliver(to, push, reply=_stream(part.key, text, finish=True))
        try:
            for card in _cards(part):
                await self._deliver(to, card, reply=card)
        except ChannelError as error:  # trying again could double the text, and typing does the same as pressing
            log.warning("A WeCom message went without its buttons: %s", error)
        return ""

    async def send_file(self, to: Address, upload: Upload) -> str:
        message = await media.upload(await self._socket(), upload)
        await self._deliver(to, message, reply=message)
        return ""

    def download(self, attachment: Attachment) -> AsyncIterator[bytes]:
        return media.download(self.http, attachment)

    async def complete(self, message: Inbound) -> Inbound:
        return replace(message, attachments=tuple([await media.named(self.http, each) for each in message.attachments]))

    async def _deliver(self, to: Address, push: Json, *, reply: Json) -> None:
        if to.route:
            with suppress(Expired):
                return await self._reply(to.route, reply)
        try:
            place = {"chatid": to.chat, "chat_type": 2 if to.group else 1}
            await (await self._socket()).request("aibot_send_msg", place | push)
        except NoGroupPush:
            if to.latest_route in ("", to.route):
                raise
            await self._reply(to.latest_route, reply)

    async def _reply(self, route: str, message: Json) -> None:
        with suppress(AlreadyFinished):  # by an earlier attempt, whose answer was lost
            await (await self._socket()).request("aibot_respond_msg", message, route)

    def streaming(self, to: Address) -> Streaming:
        return Streaming.MESSAGE if to.route else Streaming.NONE

    async def preview(self, to: Address, preview: Preview) -> str:
        if not (handle := preview.handle) or _is_old(handle):
            handle = f"{preview.key}-{time.time():.3f}"  # the stream's id, which tells its age
        try:
            await self._update(to.route, handle, _markdown(preview.document), finish=False)
        except UnknownOutcome:
            self._open_streams[handle] = to.route  # the hub never learns of it, so it would spin for ever
            raise
        self._open_streams[handle] = to.route
        return handle

    async def _update(self, route: str, handle: str, text: str, *, finish: bool) -> None:
        if _is_old(handle):
            raise PreviewGone("the stream is too old")
        try:
            await self._reply(route, _stream(handle, text, finish=finish))
        except Expired as error:
            self._open_streams.pop(handle, None)
            raise PreviewGone(str(error)) from None
        if finish:
            self._open_streams.pop(handle, None)

    async def _finish_old_streams(self) -> None:
        """Or half an answer would stay frozen above the whole one."""
        while handle := next(filter(_is_old, self._open_streams), None):
            with suppress(Expired):
                await self._reply(self._open_streams.pop(handle), _stream(handle, "…", finish=True))


def _markdown(document: Document) -> str:
    return to_markdown(document, defuse=lambda text: text.replace("<@", "<\u200b@"))  # <@id> would notify someone


def _is_old(handle: str) -> bool:
    return time.time() - float(handle.rpartition("-")[2]) > STREAM_SECONDS


def _stream(stream_id: str, text: str, *, finish: bool) -> Json:
    return {"msgtype": "stream", "stream": {"id": stream_id, "content": text, "finish": finish}}


def _cards(part: Part) -> list[Json]:
    buttons = [{"text": button.label, "style": 1, "key": button.command} for button in part.buttons]
    return [
        {
            "msgtype": "template_card",
            "template_card": {
                "card_type": "button_interaction",
                "task_id": f"{part.key}_{start}",
                "main_title": {"title": _title(part.document)},
                "button_list": buttons[start : start + BUTTONS_PER_CARD],
            },
        }
        for start in range(0, len(buttons), BUTTONS_PER_CARD)
    ]


def _title(document: Document) -> str:
    text = " ".join(to_text(document).split())
    return text if len(text) <= CARD_TITLE else f"{text[: CARD_TITLE - 1]}…"
