"""Slack behind the channel contract."""

from collections.abc import AsyncIterator, Collection, Mapping
from dataclasses import replace

import aiohttp
from pydantic import SecretStr

from channels.contract import Advice, Capabilities, Channel, Identity, Inbox, Rate, Streaming
from channels.errors import BadCredentials
from channels.markdown import Block, Document, Prose, Span
from channels.messages import Address, Attachment, Part, Preview, Sender, Upload
from channels.slack import connection, files, install, render
from channels.slack.api import Api, Bot
from channels.slack.directory import STANDING_SECONDS, Directory
from channels.slack.inbound import ASIDE, Reader, is_response_url
from channels.slack.outbound import Writer
from channels.slack.setup import SCOPES, STEPS, SlackSettings
from channels.slack.teamwork import News, show_status
from channels.teams import Host, Installed, Line, Room, Standing

AGENT_SCOPE = "assistant:write"  # an app gets it by being declared an agent
STATUS_SECONDS = 1800  # the status lapses after an hour


class Slack(Channel[SlackSettings]):
    title = "Slack"
    settings_model = SlackSettings
    setup_steps = STEPS
    capabilities = Capabilities(
        max_text=render.MAX_BYTES,
        max_upload=1 << 30,
        buttons=True,
        reads_back=True,
        command_prefix="!",
        chat_rate=Rate(5, 5),
        # A preview costs at most one chat.update, now or when it is finished, and Tier 3 allows 50 a minute.
        preview_rate=Rate(18, 36),
        group_preview_seconds=1.5,
    )

    def __init__(self, settings: SlackSettings, http: aiohttp.ClientSession) -> None:
        super().__init__(settings, http)
        self._api = Api(settings, http)

    async def identify(self) -> Identity:
        me = await self._api.get("auth.test")
        if not me["bot_id"]:
            raise BadCredentials("bot_token is a person's token: it must be the Bot User OAuth Token (xoxb-…)")
        await self._api.socket_url()
        bot = Bot(me["team_id"], me["user_id"], me["bot_id"])
        self._reader, self._writer = Reader(bot), Writer(self._api, bot)
        self._directory = Directory(self._api, self._reader)
        self._news = News(self._api, self._directory)
        if AGENT_SCOPE in me.headers.get("X-OAuth-Scopes", ""):
            self.capabilities = replace(self.capabilities, typing_seconds=STATUS_SECONDS)
        return Identity(f"{bot.team}:{bot.user}", me["user"], bot.team)

    def attend(self, host: Host) -> None:
        self._news.host, self._directory.keep_seconds = host, STANDING_SECONDS

    async def listen(self, inbox: Inbox) -> None:
        await connection.listen(self._api, self._reader, inbox, self._news)

    def measure(self, document: Document) -> int:
        return render.size(document)

    async def send(self, to: Address, part: Part) -> str:
        sent = await self._writer.send(to, part)
        if part.ending and self.capabilities.typing_seconds and not to.route.startswith(ASIDE):
            await show_status(self._api, to, "active")
        return sent

    def aside(self, route: str) -> str:
        return ASIDE + route

    async def typing(self, to: Address) -> None:
        await show_status(self._api, to, "processing")

    async def send_file(self, to: Address, upload: Upload) -> str:
        if upload.size:
            return await files.upload(self._api, to, upload)
        note = Document((Block(Prose((Span(f"{upload.name} (0 B)"),))),))  # Slack takes no empty file
        return await self.send(to, Part(key=upload.key, created_at=upload.created_at, document=note))

    def download(self, attachment: Attachment) -> AsyncIterator[bytes]:
        return files.download(self._api, attachment)

    async def find_sent(self, to: Address, key: str, since: float) -> str | None:
        return await self._writer.find(to, key, since)

    def streaming(self, to: Address) -> Streaming:
        """A slash command may come from a chat where the bot cannot post."""
        return Streaming.NONE if is_response_url(to.route) else Streaming.MESSAGE

    async def preview(self, to: Address, preview: Preview) -> str:
        if self.capabilities.typing_seconds and not preview.handle:
            await self.typing(to)
        return await self._writer.preview(to, preview)

    async def look_up(self, sender: Sender) -> Sender:
        if sender.id.startswith("B"):  # a webhook, which is no user
            return sender
        user = (await self._api.get("users.info", user=sender.id, include_locale=True))["user"]
        self._directory.note(user)
        return replace(
            sender, name=self._reader.names[user["id"]], locale=user.get("locale", ""), timezone=user.get("tz") or ""
        )

    async def standings(self, users: Collection[str]) -> dict[str, Standing]:
        return await self._directory.standings(users)

    async def room(self, name_or_id: str) -> Room | None:
        return await self._directory.room(name_or_id)

    async def members(self, chat: str) -> set[str]:
        return await self._directory.members(chat)

    async def private_chat(self, user: str) -> str:
        return await self._api.private_chat(user)

    async def history(self, chat: str, topic: str, since: float, most: int) -> list[Line]:
        return await self._directory.history(chat, topic, since, most)

    @staticmethod
    def credentials(given: Mapping[str, str]) -> dict[str, object]:
        return {key: SecretStr(token) for key in ("bot_token", "app_token") if (token := given.get(key, "").strip())}

    def invitation(self, state: str, back_to: str) -> str:
        return install.invitation(self._api, state, back_to)

    async def install(self, code: str, back_to: str) -> Installed:
        return await install.install(self._api, code, back_to)

    async def diagnose(self) -> list[Advice]:
        granted = (await self._api.get("auth.test")).headers.get("X-OAuth-Scopes")
        if granted is None:
            return []
        return [
            Advice(
                f"Without the scope {scope}, the bot cannot {purpose}.",
                "Add it under OAuth & Permissions, then reinstall the app.",
            )
            for scope, purpose in SCOPES.items()
            if scope not in granted.replace(",", " ").split()
        ]
