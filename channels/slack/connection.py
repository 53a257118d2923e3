"""One team's share of a Socket Mode connection, on which nothing is acknowledged before it is stored."""

import asyncio
import logging
import re
from contextlib import suppress
from dataclasses import replace

import aiohttp
from slack_bolt.async_app import AsyncAck, AsyncApp, AsyncBoltContext
from slack_bolt.authorization import AuthorizeResult
from slack_bolt.request.async_request import AsyncBoltRequest

from channels.contract import Inbox
from channels.errors import ChannelError
from channels.messages import Inbound
from channels.slack.api import Api, Json, sdk_log
from channels.slack.catch_up import CatchUp
from channels.slack.inbound import ASIDE, Reader, is_response_url
from channels.slack.render import NO_UNFURLING
from channels.slack.socket import Frame, frames_for
from channels.slack.teamwork import News
from channels.transport import CLOSE_SECONDS, MALFORMED, network, task_group

log = logging.getLogger(__name__)

LOOK_UP_SECONDS = 2  # an envelope is due its acknowledgement in three


async def listen(api: Api, reader: Reader, inbox: Inbox, news: News) -> None:
    with suppress(Moved):
        async with task_group() as tasks:
            await Connection(api, reader, inbox, news, tasks).hold()


class Moved(ChannelError):
    """Slack wants a new connection. Raising this also cancels the work of the old one."""


async def _authorize(team_id: str | None) -> AuthorizeResult:
    """Without this, Bolt calls auth.test inside the first event's three seconds."""
    return AuthorizeResult(enterprise_id=None, team_id=team_id)


class Connection:
    def __init__(self, api: Api, reader: Reader, inbox: Inbox, news: News, tasks: asyncio.TaskGroup) -> None:
        self._api, self._reader, self._inbox, self._news, self._tasks = api, reader, inbox, news, tasks
        self._catch_up = CatchUp(api, reader, inbox, tasks)
        self._answering: set[asyncio.Task[None]] = set()
        self._app = AsyncApp(
            name="slack_bolt",
            client=api.client,
            logger=sdk_log,
            authorize=_authorize,
            process_before_response=True,
            request_verification_enabled=False,  # only HTTP requests are signed
        )
        for register in (self._app.event, self._app.command, self._app.action):
            register(re.compile(""))(self._store)

    async def hold(self) -> None:
        await self._catch_up.prepare()
        with frames_for(self._api, self._reader.bot.team) as frames:
            self._api.on_revoked = frames.put_nowait
            while not isinstance(frame := await frames.get(), Exception):
                await self._on_frame(frame)
        raise frame

    async def _on_frame(self, frame: Frame) -> None:
        if "envelope_id" in frame.content:
            task = self._tasks.create_task(self._answer(*frame))
            self._answering.add(task)
            task.add_done_callback(self._answering.discard)
        elif frame.content["type"] == "hello":
            self._inbox.connected()
            self._tasks.create_task(self._catch_up.run(frame.content.get("num_connections", 1)))
        else:
            if self._answering:  # commands and presses are never sent again
                await asyncio.wait(self._answering, timeout=CLOSE_SECONDS)
            raise Moved

    async def _answer(self, socket: aiohttp.ClientWebSocketResponse, envelope: Json) -> None:
        """Nothing here yields before `make_way` or `accept`, so envelopes are stored as they arrived."""
        request = self._request(envelope)
        if request and (await self._app.async_dispatch(request)).status == 500:
            return  # not stored, so Slack must send it again
        if not request:
            await self._news.hear(envelope, self._tasks)
        with network("Slack"):
            await socket.send_json({"envelope_id": envelope["envelope_id"]})

    def _request(self, envelope: Json) -> AsyncBoltRequest | None:
        try:
            if message := self._reader.envelope(envelope):
                return AsyncBoltRequest(mode="socket_mode", body=envelope["payload"], context={"inbound": message})
        except MALFORMED as error:
            log.warning("Skipped a Slack envelope that could not be parsed (%s)", type(error).__name__)
        return None

    async def _store(self, context: AsyncBoltContext, body: Json, ack: AsyncAck) -> None:
        message: Inbound = context["inbound"]
        if "event" in body:  # only events are sent again, so only they can afford to wait
            await self._catch_up.make_way(message.chat)
        elif is_response_url(message.route) and not message.group:
            message = await self._in_own_chat(message)
        [admitted] = await self._inbox.accept(message, state=self._catch_up.cursor(message))
        await ack()
        if admitted and "actions" in body and body.get("message"):
            self._tasks.create_task(self._remove_buttons(body["response_url"], body["message"]))

    async def _in_own_chat(self, message: Inbound) -> Inbound:
        """A command may be typed in two people's direct chat, where they would share one private thread."""
        chat = message.sender.id  # Slack takes this for their chat with the bot, too
        with suppress(ChannelError, TimeoutError):
            async with asyncio.timeout(LOOK_UP_SECONDS):
                chat = await self._api.private_chat(message.sender.id)
        return message if chat == message.chat else replace(message, chat=chat, route=ASIDE + message.route)

    async def _remove_buttons(self, response_url: str, message: Json) -> None:
        blocks = [block for block in message.get("blocks", ()) if block["type"] != "actions"]
        bare = {"replace_original": True, "text": message.get("text", ""), "blocks": blocks}
        try:
            await self._api.respond(response_url, bare | NO_UNFURLING)
        except ChannelError as error:
            log.info("Could not remove the buttons: %s", error)
