"""Slack's Web API, with every failure turned into one of channels.errors."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from typing import Any, NamedTuple

import aiohttp
from slack_sdk.errors import SlackApiError
from slack_sdk.web.async_client import AsyncWebClient
from slack_sdk.web.async_slack_response import AsyncSlackResponse

from channels.errors import BadCredentials, BadMarkup, ChannelError, Rejected, RetryLater, UnknownOutcome, Unreachable
from channels.slack.setup import SlackSettings
from channels.transport import check, http_failure, network

Json = dict[str, Any]

CALL_SECONDS = 30
PAGE_SIZE = 200

# Below this level the SDK prints whole envelopes and socket addresses, which hold secrets.
sdk_log = logging.getLogger("slack_sdk")
sdk_log.setLevel(logging.ERROR)

_BAD_TOKEN = {"invalid_auth", "not_allowed_token_type", "not_authed", "token_expired"}
_REVOKED = {"account_inactive", "token_revoked"}
_BAD_MARKUP = {"invalid_blocks", "invalid_blocks_format", "msg_blocks_too_long", "msg_too_long"}
_PASSING = {"rate_limited", "ratelimited", "request_timeout", "service_unavailable", "team_added_to_org"}
_SHUT_OUT = {"channel_not_found", "is_archived", "not_in_channel"}
_MAY_HAVE_LANDED = {"fatal_error", "internal_error"}


class Bot(NamedTuple):
    team: str
    user: str
    id: str


class Refused(Rejected):
    def __init__(self, method: str, code: str) -> None:
        super().__init__(f"Slack refused {method}: {code}")
        self.code = code


class ShutOut(Refused, Unreachable):
    """The bot cannot write to this chat."""


class Revoked(BadCredentials):
    """The token will never work again."""


class TooMany(Rejected):
    """A list goes on past the pages that were read."""


class Api:
    def __init__(self, settings: SlackSettings, http: aiohttp.ClientSession) -> None:
        self.settings, self.http = settings, http
        self.client = self.client_with(settings.bot_token.get_secret_value())
        self.on_revoked: Callable[[Revoked], object] = lambda _: None

    def client_with(self, token: str | None) -> AsyncWebClient:
        client = AsyncWebClient(
            token=token,
            base_url=f"{self.settings.api_base}/api/",
            session=self.http,
            logger=sdk_log,
            retry_handlers=[],  # the default repeats a call after a cut, which posts twice
        )
        client.proxy = None  # the SDK reads proxy variables, but the session decides
        return client

    async def get(self, method: str, **args: Any) -> AsyncSlackResponse:
        """For the methods that take no JSON."""
        return await self._call(method, params=args)

    async def post(self, method: str, **args: Any) -> AsyncSlackResponse:
        return await self._call(method, json={name: value for name, value in args.items() if value is not None})

    async def pages(self, method: str, field: str, most: int, **args: Any) -> AsyncIterator[list[Json]]:
        cursor = None
        for _ in range(most):
            page = await self.get(method, limit=PAGE_SIZE, cursor=cursor, **args)
            yield page[field]
            if not (cursor := (page["response_metadata"] or {}).get("next_cursor")):
                return
        raise TooMany(f"{method} has more than {most * PAGE_SIZE} entries")

    async def private_chat(self, user: str) -> str:
        return str((await self.get("conversations.open", users=user))["channel"]["id"])

    async def socket_url(self) -> str:
        token = self.settings.app_token.get_secret_value()
        try:
            return str((await self.get("apps.connections.open", token=token))["url"])
        except (BadCredentials, Refused) as error:
            if isinstance(error, Refused) and error.code != "missing_scope":
                raise
            fix = "Slack refused app_token: it must be an app-level token (xapp-…) with the scope connections:write"
            raise BadCredentials(fix) from error

    async def respond(self, response_url: str, body: Json) -> None:
        with network("Slack"):
            async with asyncio.timeout(CALL_SECONDS), self.http.post(response_url, json=body) as response:
                check("Slack's address for replies", response)

    async def _call(self, method: str, **request: Any) -> AsyncSlackResponse:
        try:
            with network("Slack"):
                async with asyncio.timeout(CALL_SECONDS):
                    return await self.client.api_call(method, **request)
        except SlackApiError as error:
            if isinstance(failure := _classify(method, error.response), Revoked):
                self.on_revoked(failure)
            raise failure from None


def _classify(method: str, response: AsyncSlackResponse | aiohttp.ClientResponse) -> ChannelError:
    if isinstance(response, aiohttp.ClientResponse):  # what the SDK gives when the body is broken JSON
        status, code = response.status, None
    else:
        status, code = response.status_code, response.data.get("error") if isinstance(response.data, dict) else None
    if not code and status == 200:
        return UnknownOutcome(f"Slack's answer to {method} could not be read")
    if not code or status == 429 or status >= 500:
        return http_failure(f"Slack's {method}", status, response.headers.get("Retry-After", ""))
    if code in _REVOKED:
        return Revoked(f"the app was uninstalled, or its bot_token revoked ({code}): install it again")
    if code in _BAD_TOKEN:
        return BadCredentials(f"Slack refused bot_token ({code}): it must be the Bot User OAuth Token (xoxb-…)")
    refusal = (ShutOut if code in _SHUT_OUT else Refused)(method, code)
    for codes, kind in ((_BAD_MARKUP, BadMarkup), (_PASSING, RetryLater), (_MAY_HAVE_LANDED, UnknownOutcome)):
        if code in codes:
            return kind(str(refusal))
    return refusal
