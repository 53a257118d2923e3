"""The Telegram Bot API, as far as a long-polling chat bot uses it.

Requests, replies and updates are checked against aiogram's models, which are generated from the official reference.
"""

import asyncio
import itertools
import json
import re
import time
from collections import defaultdict
from contextlib import suppress
from functools import cache

from aiohttp import web
from pydantic import BaseModel, TypeAdapter, ValidationError

from tests.simulators.base import Bubble, Platform, serve

TOKEN = "4242:simulated-token-AAAAAAAAAAAAAAAAAAAA"
BOT = {"id": 4242, "is_bot": True, "first_name": "Bot", "username": "rig_bot"}
JSON_FIELDS = {"commands", "rich_message", "reply_markup", "reply_parameters", "entities"}
HARMLESS = ("not modified", "too big", "Conflict")  # a correct bot meets these too
SWITCHED_OFF = (
    *("supports_guest_queries", "supports_inline_queries", "needs_inline_query_location", "can_connect_to_business"),
    *("has_main_web_app", "has_topics_enabled", "allows_users_to_create_topics", "has_topic_sidebar"),
    *("can_manage_bots", "supports_join_request_queries"),
)


class Refusal(Exception):
    def __init__(self, description: str, status: int = 400) -> None:
        super().__init__(f"Bad Request: {description}" if status == 400 else description)
        self.status = status


@cache
def schema(method: str) -> tuple[TypeAdapter, TypeAdapter]:
    """The types of a method's parameters and of its result."""
    from aiogram import methods  # takes seconds, which only the tests that use Telegram should pay

    for name in methods.__all__:
        if name.lower() == method:
            return TypeAdapter(model := getattr(methods, name)), TypeAdapter(model.__returning__)
    raise Refusal("Not Found", 404)


def unknown_fields(value: object) -> list[str]:
    if isinstance(value, BaseModel):
        return [*(value.model_extra or ()), *unknown_fields([getattr(value, f) for f in value.model_fields_set])]
    return [name for item in value for name in unknown_fields(item)] if isinstance(value, list) else []


def units(text: str) -> int:
    return len(text.encode("utf-16-le")) // 2


def covered(text: str, entity: dict) -> str:
    return text.encode("utf-16-le")[2 * entity["offset"] :][: 2 * entity["length"]].decode("utf-16-le")


def visible(params: dict) -> str:
    """The text that a person would read, or the refusal that Telegram would give."""
    if any(not 1 <= len(button["callback_data"].encode()) <= 64 for button in buttons(params)):
        raise Refusal("BUTTON_DATA_INVALID")
    if "rich_message" in params:
        return params["rich_message"]["markdown"]
    text, entities = params.get("text", ""), params.get("entities", [])
    if not text.strip():
        raise Refusal("message text is empty")
    if units(text) > 4096:
        raise Refusal("message is too long")
    if len(entities) > 100 or len(text.encode()) + sum(len(e.get("url", "")) for e in entities) > 32768:
        raise Refusal("ENTITIES_TOO_LONG")
    if any(not e["length"] or units(covered(text, e)) != e["length"] for e in entities):
        raise Refusal("can't parse entities: an entity ends after the end of the text")
    return text


def buttons(params: dict) -> list[dict]:
    return [button for row in params.get("reply_markup", {}).get("inline_keyboard", []) for button in row]


def failure(status: int, description: str, parameters: dict | None = None) -> web.Response:
    body = {"ok": False, "error_code": status, "description": description}
    return web.json_response(body | ({"parameters": parameters} if parameters else {}), status=status)


class Telegram(Platform):
    def __init__(self, token: str = TOKEN, name: str = "telegram") -> None:
        """The bot's id is the number that `token` starts with. `name` is the channel's key in config.yaml."""
        super().__init__()
        self.token, self.name = token, name
        self.bot = {**BOT, "id": int(token.partition(":")[0])}
        self.intercept = None  # async (method in lower case, params) -> None | (status, description, parameters)
        self.lose_response: set[str] = set()  # the next call of each method here lands, but gets no answer
        self.deaf = False  # polls hang
        self.sends_fail_until = 0.0  # perf_counter time; sends get 502 before it
        self.privacy_mode = False
        self.webhook = ""
        self.requests: list[tuple[float, str, dict]] = []  # all but the polls
        self.drafts: dict[str, list[str]] = defaultdict(list)  # by chat
        self.messages: dict[int, dict] = {}  # by id: the parameters that each of the bot's messages has now
        self.pending: list[dict] = []  # updates that the bot has not acknowledged
        self._served: set[int] = set()
        self._ids = itertools.count(1000)
        self._history: dict[str, dict] = {}
        self._sent: dict[int, Bubble] = {}
        self._files: dict[str, bytes] = {}
        self._polls: set[asyncio.BaseTransport] = set()
        self._wake = asyncio.Event()  # belongs to the newest poll

    async def start(self) -> None:
        schema("getupdates")
        app = web.Application(client_max_size=50 << 20)
        app.router.add_route("*", "/bot{token}/{method}", self._handle)
        app.router.add_get("/file/bot{token}/{file}", self._download)
        self._runner, self.url = await serve(app)

    def settings(self) -> dict:
        platform = {} if self.name == "telegram" else {"platform": "telegram"}
        return {"enabled": True, "bot_token": self.token, "api_base": self.url, **platform}

    def calls(self, method: str) -> list[dict]:
        return [params for _, name, params in self.requests if name == method.lower()]

    async def say(
        self, chat: str, user: str, text: str, *, group: bool = False, mention: bool = True,
        file: tuple[str, bytes] | None = None, photo: bytes | None = None, is_bot: bool = False,
        language: str = "", **fields: object,
    ) -> str:  # fmt: skip
        """`fields` are further fields of the Message, and win over the usual ones."""
        number = next(self._ids)
        if group and mention and not text.startswith("/"):
            text = f"@rig_bot {text}".strip()
        message = {"message_id": number, "date": int(time.time()), "chat": self._chat(f"-{chat}" if group else chat)}
        message["from"] = self._person(user) | {"is_bot": is_bot} | ({"language_code": language} if language else {})
        if file:
            message["document"] = {**self.file(file[1]), "file_name": file[0]}
        if photo:
            sizes = ((b"thumbnail", 90), (photo, 1280))
            message["photo"] = [{**self.file(data), "width": side, "height": side} for data, side in sizes]
        return self.push({"update_id": number, "message": message | self._written(message | fields, text) | fields})

    async def edit_message(self, event_id: str, text: str) -> str:
        """The person corrects what they said. `text` is the whole new text, with any mention."""
        message = self.message(event_id)
        return self.push({"edited_message": message | self._written(message, text) | {"edit_date": int(time.time())}})

    async def press(self, chat: str, user: str, label: str) -> str:
        """Press the newest button with this label that the chat still shows."""
        number, params, data = next(
            (number, params, button["callback_data"])
            for number, params in reversed(self.messages.items())
            for button in buttons(params)
            if button["text"] == label and str(params["chat_id"]).lstrip("-") == chat
        )
        query = {"id": str(next(self._ids)), "from": self._person(user), "chat_instance": chat, "data": data}
        return self.push({"callback_query": {**query, "message": self._own_message(number, params)}})

    async def stop_draft(self, chat: str) -> str:
        """Press the Stop button of the chat's newest draft."""
        draft = [p for p in self.calls("sendMessageDraft") if str(p["chat_id"]) == chat and p.get("can_stop")][-1]
        return self.push({"stopped_message_generation": {"chat": self._chat(chat), "draft_id": draft["draft_id"]}})

    def message(self, event_id: str) -> dict:
        """What a person said, as `reply_to_message` takes it."""
        return self._history[event_id]["message"]

    def file(self, data: bytes) -> dict:
        """The fields that all kinds of media share."""
        self._files[file_id := f"file{len(self._files)}"] = data
        return {"file_id": file_id, "file_unique_id": file_id, "file_size": len(data)}

    def push(self, update: dict, *, valid: bool = True) -> str:
        """Queue any update. One that is malformed on purpose needs `valid=False`."""
        update = {"update_id": next(self._ids), **update}
        if valid:
            self._check("update", schema("getupdates")[1], [update])
        self._history[event_id := str(update["update_id"])] = update
        self._queue(update)
        return event_id

    async def redeliver(self, event_id: str) -> None:
        self._queue(self._history[event_id])

    async def drop_connection(self) -> None:
        self.connected.clear()
        for transport in list(self._polls):
            transport.close()

    def _queue(self, update: dict) -> None:
        self._served.discard(update["update_id"])
        self.pending.append(update)
        self._wake.set()

    @staticmethod
    def _person(user: str) -> dict:
        return {"id": int(user), "is_bot": False, "first_name": f"Person{user}"}

    @staticmethod
    def _chat(chat_id: str) -> dict:
        private = {"type": "private", "first_name": f"Person{chat_id}"}
        return {"id": int(chat_id), **({"type": "supergroup", "title": "Team"} if chat_id[0] == "-" else private)}

    @staticmethod
    def _written(message: dict, text: str) -> dict:
        entities = [
            {"type": found.lastgroup, "offset": units(text[: found.start()]), "length": len(found[0])}
            for found in re.finditer(r"(?P<bot_command>^/[\w@]+)|(?P<mention>\B@\w+)", text, re.ASCII)
        ]
        if message.keys() & {"document", "photo", "voice", "audio", "video"}:
            return {"caption": text, "caption_entities": entities} if text else {}
        return {"text": text, "entities": entities} if text else {}

    def _own_message(self, number: int, params: dict) -> dict:
        message = {"message_id": number, "date": int(time.time()), "chat": self._chat(str(params["chat_id"]))}
        if topic := params.get("message_thread_id"):
            message |= {"message_thread_id": int(topic), "is_topic_message": True}
        return {**message, "from": self.bot, "text": self._sent[number].text}

    def _check(self, what: str, model: TypeAdapter, value: object) -> None:
        try:
            if unknown := unknown_fields(model.validate_python(value)):
                self.violations.append(f"{what}: unknown fields {unknown}")
        except ValidationError as error:
            self.violations.append(f"{what}: {error}")

    async def _download(self, request: web.Request) -> web.Response:
        if request.match_info["token"] != self.token:
            return failure(401, "Unauthorized")
        if self.intercept and (fault := await self.intercept("download", {"file_path": request.match_info["file"]})):
            return failure(*fault)
        return web.Response(body=self._files[request.match_info["file"]])

    async def _handle(self, request: web.Request) -> web.Response:
        if request.match_info["token"] != self.token:
            return failure(401, "Unauthorized")
        method = request.match_info["method"].lower()
        given = await request.json() if request.content_type == "application/json" else await request.post()
        params = {
            key: json.loads(value) if key in JSON_FIELDS and isinstance(value, str) else value
            for key, value in {**request.query, **given}.items()
        }
        if method != "getupdates":
            self.requests.append((time.perf_counter(), method, params))
        if self.intercept and (fault := await self.intercept(method, params)):
            return failure(*fault)
        if method.startswith(("send", "edit")) and time.perf_counter() < self.sends_fail_until:
            return failure(502, "Bad Gateway")
        try:
            takes, gives = schema(method)
            self._check(method, takes, {k: "file" if isinstance(v, web.FileField) else v for k, v in params.items()})
            if method == "getupdates":
                result = await self._poll(request, params)
            else:
                self._check(f"reply to {method}", gives, result := self._answer(method, params))
        except Refusal as refusal:
            if not any(reason in str(refusal) for reason in HARMLESS):
                self.violations.append(f"{method}: {refusal}")
            return failure(refusal.status, str(refusal))
        if (lost := {name for name in self.lose_response if name.lower() == method}) and request.transport:
            self.lose_response -= lost
            request.transport.abort()
        return web.json_response({"ok": True, "result": result})

    async def _poll(self, request: web.Request, params: dict) -> list[dict]:
        """An update is forgotten only when a later poll's offset passes it."""
        if self.webhook:
            raise Refusal("Conflict: can't use getUpdates method while webhook is active; use deleteWebhook", 409)
        passed = {number for number in self._served if number < int(params.get("offset") or 0)}
        self._served -= passed
        self.pending = [update for update in self.pending if update["update_id"] not in passed]
        if not (transport := request.transport):
            return []
        self.connected.set()
        self._wake.set()
        self._wake = wake = asyncio.Event()
        self._polls.add(transport)
        if not self.pending and (seconds := float(params.get("timeout") or 0)):
            with suppress(TimeoutError):
                await asyncio.wait_for(wake.wait(), seconds)
        if self.deaf:
            await asyncio.Event().wait()
        self._polls.discard(transport)
        if wake is not self._wake:
            raise Refusal("Conflict: terminated by other getUpdates request", 409)
        batch = self.pending[: int(params.get("limit") or 100)]
        self._served.update(update["update_id"] for update in batch)
        return batch

    def _answer(self, method: str, params: dict) -> object:
        chat_id = str(params.get("chat_id", ""))
        chat = chat_id.lstrip("-")
        number = int(params.get("message_id") or next(self._ids))
        match method:
            case "getme":
                in_groups = {"can_join_groups": True, "can_read_all_group_messages": not self.privacy_mode}
                return dict.fromkeys(SWITCHED_OFF, False) | self.bot | in_groups
            case "getwebhookinfo":
                return {"url": self.webhook, "has_custom_certificate": False, "pending_update_count": len(self.pending)}
            case "getfile":
                if len(self._files[params["file_id"]]) > 20 << 20:
                    raise Refusal("file is too big")
                return dict.fromkeys(("file_id", "file_unique_id", "file_path"), params["file_id"])
            case "deletewebhook":
                self.webhook = ""
                if str(params.get("drop_pending_updates")).lower() == "true":
                    self.pending.clear()
                return True
            case "setmycommands":
                if not all(re.fullmatch("[a-z0-9_]{1,32}", item["command"]) for item in params["commands"]):
                    raise Refusal("BOT_COMMAND_INVALID")
                return True
            case "sendmessagedraft":
                if chat != chat_id or not params["draft_id"]:
                    raise Refusal("TEXTDRAFT_PEER_INVALID")
                self.drafts[chat].append(visible(params) if params.get("text") else "")
                return True
            case "sendmessage" | "sendrichmessage":
                self._sent[number] = self.show(chat, visible(params))
            case "senddocument" | "sendphoto":
                upload = next(value for value in params.values() if isinstance(value, web.FileField))
                self._sent[number] = self.show(chat, params.get("caption", ""), (upload.filename, upload.file.read()))
            case "editmessagetext" | "editmessagereplymarkup" | "deletemessage" if number not in self._sent:
                raise Refusal("message to edit not found")
            case "editmessagetext":
                shown = ("text", "entities", "rich_message", "reply_markup")
                if all(params.get(field) == self.messages[number].get(field) for field in shown):
                    raise Refusal("message is not modified")
                self.edit(chat, self._sent[number], visible(params))
                params = {key: value for key, value in self.messages[number].items() if key not in shown} | params
            case "editmessagereplymarkup":
                params = self.messages[number] | {"reply_markup": params.get("reply_markup", {})}
            case "deletemessage":
                self.edit(chat, self._sent.pop(number), "")
                del self.messages[number]
                return True
            case _:  # typing, reactions, answers to presses: nothing that stays in the chat
                return True
        self.messages[number] = params
        return self._own_message(number, params)
