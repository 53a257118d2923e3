"""The Telegram Bot API, as far as a long-polling chat bot uses it."""

from __future__ import annotations

import asyncio
import html
import itertools
import json
import re
import time
from contextlib import suppress
from xml.etree import ElementTree

from aiohttp import web

from tests.simulators.base import Bubble, Platform, serve

TOKEN = "4242:simulated-token-AAAAAAAAAAAAAAAAAAAA"
BOT = {"id": 4242, "is_bot": True, "first_name": "Bot", "username": "rig_bot"}
TAGS = set("b strong i em u ins s strike del span tg-spoiler tg-emoji a code pre blockquote".split())
JSON_FIELDS = {"rich_message", "reply_markup", "reply_parameters", "entities"}


class Refusal(Exception):
    pass


def visible(params: dict) -> str:
    """The text that a person would read, or the refusal that Telegram would give."""
    if "rich_message" in params:
        return params["rich_message"].get("markdown") or params["rich_message"].get("html", "")
    text, mode = params.get("text", ""), (params.get("parse_mode") or "").lower()
    if mode == "html":
        try:
            root = ElementTree.fromstring(f"<b>{text.replace(' expandable>', '>')}</b>")
        except ElementTree.ParseError as error:
            raise Refusal(f"can't parse entities: {error}") from None
        if unknown := {node.tag for node in root.iter()} - TAGS:
            raise Refusal(f"can't parse entities: unsupported start tag {unknown.pop()}")
        text = html.unescape(re.sub(r"<[^>]*>", "", text))
    elif mode == "markdownv2":
        text = re.sub(r"\\(.)", r"\1", text)
    if not text.strip():
        raise Refusal("message text is empty")
    if len(text.encode("utf-16-le")) > 2 * 4096:
        raise Refusal("message is too long")
    return text


class Telegram(Platform):
    name = "telegram"

    def __init__(self) -> None:
        super().__init__()
        self.sends_fail_until = 0.0  # perf_counter time; sends get 502 before it
        self.requests: list[tuple[float, str, dict]] = []
        self._ids = itertools.count(1000)
        self._history: dict[str, dict] = {}
        self._pending: list[dict] = []
        self._arrived = asyncio.Event()
        self._sent: dict[int, Bubble] = {}
        self._files: dict[str, bytes] = {}
        self._polls: set[asyncio.BaseTransport] = set()

    async def start(self) -> None:
        app = web.Application(client_max_size=50 << 20)
        app.router.add_route("*", "/bot{token}/{method}", self._handle)
        app.router.add_get("/file/bot{token}/{file}", self._download)
        self._runner, self.url = await serve(app)

    async def stop(self) -> None:
        await self._runner.cleanup()

    def settings(self) -> dict:
        return {"enabled": True, "bot_token": TOKEN, "api_base": self.url}

    async def say(
        self, chat: str, user: str, text: str, *, group: bool = False, mention: bool = True,
        file: tuple[str, bytes] | None = None, **fields: object,
    ) -> str:  # fmt: skip
        number = next(self._ids)
        entities = []
        if command := re.match(r"/[\w@]+", text):
            entities.append({"type": "bot_command", "offset": 0, "length": command.end()})
        elif group and mention:
            text = f"@rig_bot {text}"
            entities.append({"type": "mention", "offset": 0, "length": 8})
        message: dict = {
            "message_id": number,
            "date": int(time.time()),
            "chat": self._chat(f"-{chat}" if group else chat),
            "from": {"id": int(user), "is_bot": False, "first_name": f"Person{user}"},
            **fields,
        }
        if file:
            self._files[file_id := f"file{number}"] = file[1]
            document = {"file_id": file_id, "file_unique_id": file_id, "file_name": file[0], "file_size": len(file[1])}
            message |= {"document": document, "caption": text, "caption_entities": entities}
        else:
            message |= {"text": text, "entities": entities}
        self._history[str(number)] = {"update_id": number, "message": message}
        await self.redeliver(str(number))
        return str(number)

    async def redeliver(self, event_id: str) -> None:
        self._pending.append(self._history[event_id])
        self._arrived.set()

    async def drop_connection(self) -> None:
        self.connected.clear()
        for transport in list(self._polls):
            transport.close()

    @staticmethod
    def _chat(chat_id: str) -> dict:
        kind = {"type": "supergroup", "title": "Team"} if chat_id.startswith("-") else {"type": "private"}
        return {"id": int(chat_id), **kind}

    async def _download(self, request: web.Request) -> web.Response:
        return web.Response(body=self._files[request.match_info["file"]])

    async def _handle(self, request: web.Request) -> web.Response:
        if request.match_info["token"] != TOKEN:
            return web.json_response({"ok": False, "error_code": 401, "description": "Unauthorized"}, status=401)
        method = request.match_info["method"].lower()
        given = await request.json() if request.content_type == "application/json" else await request.post()
        params = {
            key: json.loads(value) if key in JSON_FIELDS and isinstance(value, str) else value
            for key, value in {**request.query, **given}.items()
        }
        if method == "getupdates":
            return web.json_response({"ok": True, "result": await self._poll(request, params)})
        self.requests.append((time.perf_counter(), method, params))
        if method.startswith(("send", "edit")) and time.perf_counter() < self.sends_fail_until:
            return web.json_response({"ok": False, "error_code": 502, "description": "Bad Gateway"}, status=502)
        try:
            return web.json_response({"ok": True, "result": self._answer(method, params)})
        except Refusal as refusal:
            if "not modified" not in str(refusal):
                self.violations.append(f"{method}: {refusal}")
            body = {"ok": False, "error_code": 400, "description": f"Bad Request: {refusal}"}
            return web.json_response(body, status=400)

    async def _poll(self, request: web.Request, params: dict) -> list[dict]:
        """An update is forgotten only when a later poll's offset passes it."""
        self._pending = [u for u in self._pending if u["update_id"] >= int(params.get("offset") or 0)]
        self.connected.set()
        if not self._pending and request.transport:
            self._arrived.clear()
            self._polls.add(transport := request.transport)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._arrived.wait(), float(params.get("timeout") or 0))
            self._polls.discard(transport)
        return self._pending[: int(params.get("limit") or 100)]

    def _answer(self, method: str, params: dict) -> object:
        chat_id = str(params.get("chat_id", ""))
        chat = chat_id.lstrip("-")
        number = int(params.get("message_id") or next(self._ids))
        match method:
            case "getme":
                return BOT
            case "getwebhookinfo":
                return {"url": "", "has_custom_certificate": False, "pending_update_count": len(self._pending)}
            case "getfile":
                return dict.fromkeys(("file_id", "file_unique_id", "file_path"), params["file_id"])
            case "deletewebhook" if str(params.get("drop_pending_updates")).lower() == "true":
                self._pending.clear()
                return True
            case "sendmessage" | "sendrichmessage":
                self._sent[number] = self.show(chat, visible(params))
            case "senddocument" | "sendphoto":
                upload = next(value for value in params.values() if isinstance(value, web.FileField))
                self._sent[number] = self.show(chat, params.get("caption", ""), (upload.filename, upload.file.read()))
            case "editmessagetext" | "deletemessage" if number not in self._sent:
                raise Refusal("message to edit not found")
            case "editmessagetext":
                if (text := visible(params)) == self._sent[number].text and not params.get("parse_mode"):
                    raise Refusal("message is not modified")
                self.edit(chat, self._sent[number], text)
            case "deletemessage":
                self.edit(chat, self._sent.pop(number), "")
                return True
            case _:  # typing, drafts, reactions, command menus: nothing that stays in the chat
                return True
        message = {"message_id": number, "date": int(time.time()), "chat": self._chat(chat_id), "from": BOT}
        return {**message, "text": self._sent[number].text}
