"""Calls to DingTalk's two hosts, and what each failure means."""

import re
import time
from collections.abc import AsyncIterator
from io import BytesIO
from typing import Any

import aiohttp
import orjson
from yarl import URL

from channels.errors import (
    BadCredentials,
    ChannelError,
    Rejected,
    RetryLater,
    TooLarge,
    UnknownOutcome,
    Unreachable,
    recast,
)
from channels.transport import exchange, fetch

Json = dict[str, Any]

CALL_SECONDS = 30
FILE_SECONDS = 600
TOO_FAST_SECONDS = 2


class _StaleToken(RetryLater):
    pass


class Expired(Rejected):
    """The reply address no longer works, which can happen before the time that it names."""


_TOO_FAST = re.compile(r"QpsLimit|too\.?fast|too\.many|^(130101|410100|90018)$", re.IGNORECASE)
_KINDS: dict[str, type[ChannelError]] = {
    r"InvalidAuthentication|40014|42001": _StaleToken,
    r"system\.busy|-1": RetryLater,
    r"invalid\.openConversationId|staffId\.notExisted|robot\.oto\.notExist": Unreachable,
    r"chatbotId\.notAllow\.sendOTO|bot\.forbidden\.sendMessage": Unreachable,
    r"40006": TooLarge,
    r"300001": Expired,
}


def _failure(status: int, answer: Json) -> ChannelError:
    code = str(answer.get("code") or answer.get("errcode"))
    reason = f"DingTalk says {code}: {answer.get('message') or answer.get('errmsg')}"
    if code in ("invalidClientIdOrSecret", "authFailed"):
        return BadCredentials(f"{reason}. Check client_id and client_secret")
    if status == 429 or _TOO_FAST.search(code):
        return RetryLater(reason, TOO_FAST_SECONDS)
    unlisted = _StaleToken if status == 401 else UnknownOutcome if status >= 500 else Rejected
    return next((kind for pattern, kind in _KINDS.items() if re.fullmatch(pattern, code)), unlisted)(reason)


class Api:
    # Not the SDK's helpers: they block, swallow errors and log addresses that hold credentials.

    def __init__(self, http: aiohttp.ClientSession, base: str | None, client_id: str, secret: str) -> None:
        self.http, self.client_id, self._secret = http, client_id, secret
        self._root = f"{base or 'https://api.dingtalk.com'}/v1.0"
        self._old_root = base or "https://oapi.dingtalk.com"
        self._token, self._expires = "", 0.0

    async def token(self) -> str:
        if self._expires - time.time() < 300:
            granted = await self._sign("/oauth2/accessToken", {"appKey": self.client_id, "appSecret": self._secret})
            self._token, self._expires = granted["accessToken"], time.time() + granted["expireIn"]
        return self._token

    async def socket_url(self, topic: str) -> URL:
        credentials = {"clientId": self.client_id, "clientSecret": self._secret}
        wanted = {"subscriptions": [{"type": "CALLBACK", "topic": topic}], "ua": "hubbub"}
        opened = await self._sign("/gateway/connections/open", credentials | wanted)
        return URL(opened["endpoint"]).update_query(ticket=opened["ticket"])

    async def call(self, method: str, path: str, body: Json) -> Json:
        headers = {"x-acs-dingtalk-access-token": await self.token()}
        return await self._exchange(method, self._root + path, body, headers=headers)

    async def robot(self, path: str, body: Json) -> Json:
        return await self.call("POST", f"/robot/{path}", body | {"robotCode": self.client_id})

    async def reply(self, webhook: str, body: Json) -> None:
        await self._exchange("POST", webhook, body)

    async def upload(self, kind: str, name: str, data: bytes) -> str:
        form = aiohttp.FormData()
        form.add_field("media", BytesIO(data), filename=name, content_type="application/octet-stream")
        query = {"access_token": await self.token(), "type": kind}
        with recast(UnknownOutcome, into=RetryLater):  # nobody sees an upload, so repeating it doubles nothing
            return str((await self._exchange("POST", f"{self._old_root}/media/upload", form, params=query))["media_id"])

    async def download(self, code: str) -> AsyncIterator[bytes]:
        found = await self.robot("messageFiles/download", {"downloadCode": code})
        async for chunk in fetch(self.http, "DingTalk's file store", URL(found["downloadUrl"], encoded=True)):
            yield chunk

    async def _sign(self, path: str, body: Json) -> Json:
        with recast(Rejected, UnknownOutcome, into=RetryLater):  # the message that is waiting has not left
            return await self._exchange("POST", self._root + path, body)

    async def _exchange(self, method: str, url: str, body: Json | aiohttp.FormData, **options: Any) -> Json:
        seconds = CALL_SECONDS if isinstance(body, dict) else FILE_SECONDS
        async with exchange(self.http, "DingTalk", method, url, body, seconds, **options) as response:
            raw = await response.read()
        try:
            answer: Json = {**orjson.loads(raw)}
        except ValueError, TypeError:
            raise UnknownOutcome(f"HTTP {response.status} came from something other than DingTalk") from None
        if response.status == 200 and not answer.get("errcode"):  # the old host fails with HTTP 200
            return answer
        if isinstance(failure := _failure(response.status, answer), _StaleToken):
            self._expires = 0
        raise failure
