"""The DingTalk adapter."""

import asyncio
import logging
from collections.abc import AsyncIterator
from dataclasses import replace
from pathlib import PurePath

import aiohttp
import orjson
from pydantic import Field, SecretStr

from channels.contract import Advice, Capabilities, Channel, Identity, Inbox, Rate, Streaming
from channels.dingtalk import connection, render
from channels.dingtalk.api import TOO_FAST_SECONDS, Api, Expired, Json
from channels.dingtalk.cards import MAX_CARD, Cards
from channels.dingtalk.routes import Routes
from channels.errors import Parked, PreviewGone, Rejected, RetryLater, UnknownOutcome, Unreachable, recast
from channels.markdown import Document
from channels.messages import Address, Attachment, Part, Preview, Upload
from channels.settings import ChannelSettings, Url

SEE_BELOW = "↓"

log = logging.getLogger(__name__)


class DingTalkSettings(ChannelSettings):
    client_id: str = Field(min_length=1)
    client_secret: SecretStr
    card_template_id: str = ""
    card_variable: str = Field("msgContent", min_length=1)
    api_base: Url | None = None


class DingTalk(Channel[DingTalkSettings]):
    title = "DingTalk"
    settings_model = DingTalkSettings
    setup_steps = (
        "1. Create an internal app at [open-dev.dingtalk.com](https://open-dev.dingtalk.com), add a **Robot** to it "
        "and choose **Stream mode**.\n"
        "2. Grant `qyapi_robot_sendmsg`, which files, reminders and late answers need.\n"
        "3. Publish the app, then copy its Client ID and Client Secret."
    )
    capabilities = Capabilities(
        max_text=render.MAX_TEXT,
        max_upload=20 << 20,
        buttons=True,
        push=False,  # to someone outside the organisation, in private
        group_rate=Rate(10, 60),  # a full burst and a minute's refill stay within the 20 that group robots get
        account_rate=Rate(10, 1),
        preview_rate=Rate(5, 1),
        preview_seconds=2,
    )

    def __init__(self, settings: DingTalkSettings, http: aiohttp.ClientSession) -> None:
        super().__init__(settings, http)
        secret = settings.client_secret.get_secret_value()
        self._api = Api(http, settings.api_base, settings.client_id, secret)
        self._routes = Routes(secret)
        self._cards = Cards(self._api, settings.card_template_id, settings.card_variable)
        self.capabilities = replace(self.capabilities, reads_back=bool(settings.card_template_id))

    async def identify(self) -> Identity:
        await self._api.token()
        return Identity(self.settings.client_id, self.settings.client_id, team=self.settings.client_id)

    async def listen(self, inbox: Inbox) -> None:
        await connection.listen(self._api, self._routes, inbox)

    def measure(self, document: Document) -> int:
        return render.size(document)

    async def send(self, to: Address, part: Part) -> str:
        if part.replaces:
            return await self._finish(part)
        text = render.markdown(part.document) + render.choices(part.buttons)
        content, route = {"title": render.title(part.document), "text": text}, self._routes.read(to)
        if route.webhook:
            try:
                await self._api.reply(route.webhook, {"msgtype": "markdown", "markdown": content})
                return ""
            except Rejected as refusal:
                if not (isinstance(refusal, Expired) or self._can_push(to)):
                    raise  # parked, it would hold up all that follows for ever
                log.info("A DingTalk reply address failed, so the robot API takes over: %s", refusal)
        if not self._can_push(to):
            raise Parked("the reply address has expired, and DingTalk gave no staff id to push to")
        return await self._push(to, "sampleMarkdown", content)

    async def _push(self, to: Address, kind: str, content: Json) -> str:
        message = {"msgKey": kind, "msgParam": orjson.dumps(content).decode()}
        if to.group:
            answer = await self._api.robot("groupMessages/send", message | {"openConversationId": to.chat})
        else:
            people = {"userIds": [self._routes.read(to).staff_id]}
            answer = await self._api.robot("oToMessages/batchSend", message | people)
        if answer.get("invalidStaffIdList"):
            raise Unreachable("DingTalk no longer knows this person")
        if answer.get("flowControlledStaffIdList"):
            raise RetryLater("DingTalk is limiting messages to this person", TOO_FAST_SECONDS)
        return str(answer.get("processQueryKey", ""))

    def _can_push(self, to: Address) -> bool:
        return to.group or bool(self._routes.read(to).staff_id)

    async def send_file(self, to: Address, upload: Upload) -> str:
        if not self._can_push(to):
            raise Rejected("DingTalk takes files only for people in the robot's own organisation")
        if not upload.size:
            raise Rejected("DingTalk takes no empty files")
        data = await asyncio.to_thread(upload.path.read_bytes)
        suffix = PurePath(upload.name).suffix[1:].lower()
        if suffix in ("jpg", "jpeg", "png", "gif"):
            picture = await self._api.upload("image", upload.name, data)
            return await self._push(to, "sampleImageMsg", {"photoURL": picture})
        file = await self._api.upload("file", upload.name, data)
        return await self._push(
            to, "sampleFile", {"mediaId": file, "fileName": upload.name, "fileType": suffix or "bin"}
        )

    def download(self, attachment: Attachment) -> AsyncIterator[bytes]:
        return self._api.download(attachment.ref)

    def streaming(self, to: Address) -> Streaming:
        return Streaming.MESSAGE if self.settings.card_template_id and self._can_push(to) else Streaming.NONE

    async def preview(self, to: Address, preview: Preview) -> str:
        if len(text := render.markdown(preview.document, tables=True)) > MAX_CARD:
            raise Rejected("the answer has outgrown its card")
        if preview.handle:
            await self._cards.stream(preview.handle, text)
        else:
            await self._cards.open(preview.key, to, self._routes.read(to).staff_id, text)
        return preview.key

    async def find_sent(self, to: Address, key: str, since: float) -> None:
        """Ends a card whose receipt was lost. It may exist undelivered, so it is not trusted with the answer.

        DingTalk refuses any other key, which rightly tells the hub that it cannot know.
        """
        await self._cards.finish(key, SEE_BELOW)

    async def _finish(self, part: Part) -> str:
        text = render.markdown(part.document, tables=True) + render.choices(part.buttons)
        fits = len(text) <= MAX_CARD
        # A repeated update cannot show twice.
        with recast(UnknownOutcome, into=RetryLater), recast(Rejected, into=PreviewGone):
            await self._cards.finish(part.replaces, text if fits else SEE_BELOW)
        if not fits:
            raise PreviewGone("the answer is too long for a card")
        return part.replaces

    async def diagnose(self) -> list[Advice]:
        if not self.settings.card_template_id:
            return []
        try:
            await self._cards.check()
        except Rejected as refusal:
            fix = "Check card_template_id, and grant Card.Instance.Write and Card.Streaming.Write."
            return [Advice(f"Answers cannot stream. {refusal}", fix)]
        problem = "A streamed answer takes many API calls, and the free edition has a few thousand a month."
        return [Advice(problem, "On the free edition, remove card_template_id.")]
