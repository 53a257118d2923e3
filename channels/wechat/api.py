"""Calls to iLink, and what each failure means."""

import base64
import json
import secrets
from importlib.metadata import version
from typing import Any

import aiohttp

from channels.errors import BadCredentials, ChannelError, Rejected, RetryLater, UnknownOutcome
from channels.transport import CONNECT_SECONDS, http_failure, network

Json = dict[str, Any]

API_BASE = "https://ilinkai.weixin.qq.com"
CLIENT_VERSION = "2.4.9"  # of Tencent's own client: the server has a minimum
CALL_SECONDS = 15.0
_AGENT = f"Hubbub/{version('hubbub')}"


class NotNow(RetryLater):
    """WeChat gives one answer for a throttled burst, a spent quota and a closed reply window."""


class Overdue(UnknownOutcome):
    """The request was not answered in time."""


def _classify(code: object, text: object) -> ChannelError:
    reason = f"WeChat answered {code}: {text or 'no reason given'}"
    if code == -14:
        return BadCredentials("WeChat refuses bot_token: scan a new QR code in the console or `hubbub setup`")
    if code == -2 and "invalid argument" not in reason:
        return NotNow(reason)
    return RetryLater(reason) if code == -1 else Rejected(reason)


class Api:
    def __init__(self, http: aiohttp.ClientSession, base: str, client_version: str, token: str = "") -> None:
        self.http, self.base, self._version, self._token = http, base, client_version, token
        major, minor, patch = map(int, client_version.split("."))
        self._app = {"iLink-App-Id": "bot", "iLink-App-ClientVersion": str(major << 16 | minor << 8 | patch)}

    async def call(self, name: str, body: Json, seconds: float = CALL_SECONDS) -> Json:
        uin = base64.b64encode(str(secrets.randbits(32)).encode()).decode()
        headers = self._app | {"AuthorizationType": "ilink_bot_token", "X-WECHAT-UIN": uin}
        if self._token:
            headers["Authorization"] = f"Bearer {self._token}"
            body = body | {"base_info": {"channel_version": self._version, "bot_agent": _AGENT}}
        return await self._exchange("POST", name, seconds, json=body, headers=headers)

    async def get(self, name: str, query: dict[str, str], seconds: float) -> Json:
        return await self._exchange("GET", name, seconds, params=query, headers=self._app)

    async def _exchange(self, method: str, name: str, seconds: float, **request: Any) -> Json:
        url, timeout = f"{self.base}/ilink/bot/{name}", aiohttp.ClientTimeout(total=seconds, connect=CONNECT_SECONDS)
        with network("WeChat"):
            try:
                async with self.http.request(method, url, timeout=timeout, allow_redirects=False, **request) as reply:
                    if reply.status != 200:
                        failure = http_failure("WeChat, or a proxy in its place,", reply.status)
                        raise RetryLater(str(failure)) if isinstance(failure, Rejected) else failure
                    answer = json.loads(await reply.read())  # it is labelled as binary
            except aiohttp.ConnectionTimeoutError:
                raise
            except TimeoutError:
                raise Overdue("WeChat stopped answering") from None
            except json.JSONDecodeError, UnicodeDecodeError, RecursionError:
                answer = None
        if not isinstance(answer, dict):
            raise UnknownOutcome("the answer did not come from an iLink server: check api_base")
        codes = [code for code in (answer.get("ret"), answer.get("errcode")) if code]
        if codes:
            raise _classify(-14 if -14 in codes else codes[0], answer.get("errmsg"))
        return answer
