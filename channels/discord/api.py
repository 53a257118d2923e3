"""REST calls, and what each failure means.

Not the SDK's client: its address is global to the process, and it retries and sleeps inside a call.
"""

from typing import Any

import aiohttp
import discord
import orjson

from channels.errors import (
    BadCredentials,
    ChannelError,
    PreviewGone,
    Rejected,
    RetryLater,
    TooLarge,
    UnknownOutcome,
    Unreachable,
)
from channels.transport import exchange, http_failure

Json = dict[str, Any]

CALL_SECONDS = 15.0
FILE_SECONDS = 600.0
BAD_TOKEN = "Discord refuses bot_token: reset it on the Bot page of the developer portal"
USER_AGENT = f"DiscordBot (https://github.com/Rapptz/discord.py, {discord.__version__})"


class NoReplies(Rejected):
    """Replying needs the permission Read Message History."""


_REFUSALS: dict[int, type[Rejected]] = {
    10003: Unreachable,  # unknown channel
    10008: PreviewGone,  # unknown message
    50001: Unreachable,  # no access
    50007: Unreachable,  # private messages refused
    50083: PreviewGone,  # archived thread, which a new message reopens
    50278: Unreachable,  # no server in common
    160002: NoReplies,
    160005: Unreachable,  # locked thread
}


def _classify(response: aiohttp.ClientResponse, body: bytes) -> ChannelError:
    status = response.status
    if status == 413:
        return TooLarge("the file is over Discord's limit")
    try:
        answer = orjson.loads(body)
        reason, wait = f"Discord says: {answer['message']}", float(answer.get("retry_after", 0))
    except ValueError, KeyError, TypeError:
        failure = http_failure("a gateway in Discord's place", status, response.headers.get("Retry-After", ""))
        return RetryLater(str(failure)) if isinstance(failure, Rejected) else failure  # no fault of this message
    if status == 401:
        return BadCredentials(BAD_TOKEN)
    if status == 429:
        return RetryLater(reason, wait)
    return UnknownOutcome(reason) if status >= 500 else _REFUSALS.get(answer.get("code"), Rejected)(reason)


class Api:
    def __init__(self, http: aiohttp.ClientSession, base: str, token: str) -> None:
        self.http, self.token, self._root = http, token, f"{base}/api/v10"

    async def call(self, method: str, path: str, body: object = None, seconds: float = CALL_SECONDS) -> Any:
        headers = {"Authorization": f"Bot {self.token}", "User-Agent": USER_AGENT}
        url = self._root + path
        async with exchange(self.http, "Discord", method, url, body, seconds, headers=headers) as response:
            answer = await response.read()
        if response.status >= 300:
            raise _classify(response, answer)
        try:
            return orjson.loads(answer) if response.status != 204 else None
        except ValueError:
            raise UnknownOutcome("the answer did not come from Discord: check api_base") from None
