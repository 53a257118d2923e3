"""Calls to the Bot API, and what each failure means."""

import re
from collections.abc import AsyncIterator
from typing import Any
from urllib.parse import quote

import aiohttp
import orjson
from telegram import Bot
from telegram.error import TelegramError
from telegram.request import BaseRequest, RequestData

from channels.errors import (
    BadCredentials,
    BadMarkup,
    ChannelError,
    ChatMoved,
    PreviewGone,
    Rejected,
    RetryLater,
    TooLarge,
    UnknownOutcome,
    Unreachable,
    recast,
)
from channels.transport import exchange

Json = dict[str, Any]

CALL_SECONDS = 30.0
FILE_SECONDS = 600.0


class NotFound(Rejected):
    """The server lacks this method, or the token is not even shaped like one."""


class NotModified(Rejected):
    """The message already reads like this."""


class WebhookActive(RetryLater):
    """Updates go to a webhook, so they cannot be polled."""


_REFUSALS: dict[str, type[Rejected]] = {
    "^forbidden|chat not found|thread not found|topic_(closed|deleted)|rights to send text": Unreachable,
    "not modified": NotModified,
    "message to edit not found|message can't be edited|message_id_invalid": PreviewGone,
    "file is too big": TooLarge,
    "entit(y|ies)|url": BadMarkup,
}


def _classify(status: int, body: bytes) -> ChannelError:
    if status == 413:
        return TooLarge("the file is over Telegram's limit")
    passing = UnknownOutcome if status == 504 else RetryLater  # a gateway that gave up waiting did pass the request on
    try:
        answer = orjson.loads(body)
        description, details = str(answer["description"]), answer.get("parameters") or {}
    except ValueError, KeyError, TypeError:
        return passing(f"a proxy or gateway answered HTTP {status} in place of Telegram")
    if "migrate_to_chat_id" in details:
        return ChatMoved(str(details["migrate_to_chat_id"]))
    if status == 401:
        return BadCredentials("Telegram refuses bot_token: copy the current one from @BotFather")
    if status == 404:
        return NotFound(description)
    if status == 409 and "webhook" in description.lower():
        return WebhookActive(description)
    if status == 409:
        return RetryLater("another program is polling with this bot_token: stop it, or give it a bot of its own")
    if status == 429 or "retry_after" in details:
        return RetryLater(description, details.get("retry_after", 0))
    if status >= 500:
        return passing(description)
    kinds = (kind for pattern, kind in _REFUSALS.items() if re.search(pattern, description, re.IGNORECASE))
    return next(kinds, Rejected)(description)


async def _check(response: aiohttp.ClientResponse) -> None:
    if response.status != 200:
        raise _classify(response.status, await response.read())


class _Transport(BaseRequest):
    """Replaces the SDK's own client, which cannot tell a request that never left from one that did."""

    def __init__(self, http: aiohttp.ClientSession, root: str) -> None:
        self._http, self._root = http, root

    @property
    def read_timeout(self) -> float:
        return CALL_SECONDS

    async def initialize(self) -> None:
        """The hub opens the session."""

    async def shutdown(self) -> None:
        """The hub closes the session."""

    async def do_request(
        self, url: str, method: str, request_data: RequestData | None = None, *_: Any, **timeouts: Any
    ) -> tuple[int, bytes]:
        body = _body(request_data or RequestData())
        seconds = timeouts["read_timeout"] or self.read_timeout
        async with exchange(self._http, "Telegram", method, self._root + url, body, seconds) as response:
            await _check(response)
            return response.status, await response.read()


def _body(request: RequestData) -> Json | aiohttp.FormData:
    if not request.contains_files:
        return request.parameters
    form = aiohttp.FormData(request.json_parameters, quote_fields=False)
    for field, (name, content, mime) in request.multipart_data.items():
        form.add_field(field, content, filename=name, content_type=mime)
    return form


class BotApi:
    def __init__(self, http: aiohttp.ClientSession, base: str, token: str) -> None:
        account = f"bot{quote(token, safe=':')}"
        self._http, self._files = http, f"{base}/file/{account}"
        transport = _Transport(http, f"{base}/{account}")
        # The SDK logs its URLs, so only the transport knows the token.
        self._bot = Bot("withheld", base_url=lambda _: "", request=transport, get_updates_request=transport)

    async def call(self, method: str, params: Json | None = None, seconds: float | None = None) -> Any:
        """Returns raw JSON: the SDK's types cost time, and one odd update would fail its whole batch."""
        try:
            # Telegram ignores case, and the SDK warns about each name that it also has a typed method for.
            return await self._bot.do_api_request(method.lower(), params, read_timeout=seconds)
        except (TelegramError, KeyError) as error:
            if isinstance(error.__cause__, ChannelError):  # the SDK wraps whatever the transport raises
                raise error.__cause__ from None
            raise UnknownOutcome("the answer did not come from a Bot API server: check api_base") from None

    async def download(self, file_id: str) -> AsyncIterator[bytes]:
        with recast(UnknownOutcome, into=RetryLater):
            path = (await self.call("getFile", {"file_id": file_id}))["file_path"]
            async with exchange(self._http, "Telegram", "GET", f"{self._files}/{path}", None, FILE_SECONDS) as response:
                await _check(response)
                async for chunk in response.content.iter_any():
                    yield chunk
