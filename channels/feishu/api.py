"""Calls to the open platform, and what each failure means."""

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any
from urllib.parse import quote

import aiohttp
import orjson

from channels.errors import (
    BadCredentials,
    BadMarkup,
    ChannelError,
    Rejected,
    RetryLater,
    TooLarge,
    UnknownOutcome,
    Unreachable,
    recast,
)
from channels.transport import exchange

Json = dict[str, Any]

CALL_SECONDS = 30
FILE_SECONDS = 600
MESSAGES = "/im/v1/messages"


class TargetGone(Rejected):
    """The message that was to be answered has been recalled."""


class StreamClosed(Rejected):
    """A card stops streaming by itself after ten minutes."""


class Overtaken(Rejected):
    """The card has already taken an update with this sequence number, or a later one."""


class _StaleToken(RetryLater):
    pass


_TOO_FAST = (230020, 99991400)
_WRONG_APP = (10003, 10012, 10014, 10015, 1000040344, 1000040345)
_KINDS: dict[type[ChannelError], tuple[int, ...]] = {
    _StaleToken: (99991661, 99991663),
    RetryLater: (1, 200810, 230049, 99991403, 1000040343),  # busy, mid-click, mid-send, out of quota
    Unreachable: (230002, 230013, 230035, 230053, 232009),
    BadMarkup: (200220, 200860, 230001, 230025, 230099),
    TooLarge: (234006, 234037),
    TargetGone: (230011, 231003),
    StreamClosed: (200850, 300309),
    Overtaken: (300317,),
}


def message_path(message_id: str) -> str:
    return f"{MESSAGES}/{quote(message_id, safe='')}"


async def _answer(response: aiohttp.ClientResponse) -> Json:
    """The body's code decides, whatever the HTTP status."""
    try:
        answer: Json = orjson.loads(await response.read())
        code = int(answer["code"])
    except ValueError, KeyError, TypeError:
        raise UnknownOutcome(f"HTTP {response.status} came from something other than Feishu: check domain") from None
    if not code:
        return answer
    reason = f"Feishu says {code}: {answer.get('msg')}"
    if code in _WRONG_APP:
        raise BadCredentials(f"{reason}. Check app_id and app_secret, and that domain is the app's own")
    if code in _TOO_FAST or response.status == 429:
        wait = response.headers.get("x-ogw-ratelimit-reset", "")
        raise RetryLater(reason, int(wait) if wait.isdecimal() else 1)
    unlisted = RetryLater if response.status >= 500 else Rejected
    raise next((kind for kind, codes in _KINDS.items() if code in codes), unlisted)(reason)


class Api:
    # Not the SDK's client: it fetches tokens with blocking calls, keeps revoked ones and bypasses the hub's session.

    def __init__(self, http: aiohttp.ClientSession, domain: str, app_id: str, secret: str) -> None:
        self.http, self._domain, self._app_id, self._secret = http, domain, app_id, secret
        self._token, self._renew_at = "", 0.0

    async def call(
        self, method: str, path: str, body: Json | aiohttp.FormData | None = None, query: Json | None = None
    ) -> Json:
        seconds = FILE_SECONDS if isinstance(body, aiohttp.FormData) else CALL_SECONDS
        async with self._open(method, f"/open-apis{path}", body, query, seconds, await self._bearer()) as response:
            answer = await _answer(response)
        return answer.get("data") or answer

    async def download(self, message_id: str, key: str, kind: str) -> AsyncIterator[bytes]:
        path = f"/open-apis{message_path(message_id)}/resources/{quote(key, safe='')}"
        async with self._open("GET", path, None, {"type": kind}, FILE_SECONDS, await self._bearer()) as response:
            if response.status != 200:
                await _answer(response)
            async for chunk in response.content.iter_any():
                yield chunk

    async def endpoint(self) -> Json:
        """The address of one new socket, and how often to ping it."""
        answer = await self._sign("/callback/ws/endpoint", {"AppID": self._app_id, "AppSecret": self._secret})
        return dict(answer["data"])

    async def _bearer(self) -> Json:
        if time.time() >= self._renew_at:
            credentials = {"app_id": self._app_id, "app_secret": self._secret}
            answer = await self._sign("/open-apis/auth/v3/tenant_access_token/internal", credentials)
            self._token, self._renew_at = answer["tenant_access_token"], time.time() + answer["expire"] - 300
        return {"Authorization": f"Bearer {self._token}"}

    async def _sign(self, path: str, credentials: Json) -> Json:
        with recast(Rejected, UnknownOutcome, into=RetryLater):  # no fault of the message that is waiting
            async with self._open("POST", path, credentials, None, CALL_SECONDS, {}) as response:
                return await _answer(response)

    @asynccontextmanager
    async def _open(
        self, method: str, path: str, body: object, query: Json | None, seconds: float, headers: Json
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        url = self._domain + path
        try:
            async with exchange(self.http, "Feishu", method, url, body, seconds, params=query, headers=headers) as got:
                yield got
        except _StaleToken:
            self._renew_at = 0
            raise
