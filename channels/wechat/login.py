"""The QR login, which is the only way to get a token."""

import asyncio
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import aiohttp
from yarl import URL

from channels.contract import Operator
from channels.errors import Rejected, UnknownOutcome
from channels.wechat.api import API_BASE, CLIENT_VERSION, Api, Json

CODES = 3
CODE_SECONDS = 300.0
POLL_SECONDS = 40.0
PAUSE_SECONDS = 1.0


async def sign_in(given: Mapping[str, Any], http: aiohttp.ClientSession, operator: Operator) -> Json:
    base, held = str(given.get("api_base") or API_BASE).rstrip("/"), given.get("bot_token")
    for _ in range(CODES):
        api = Api(http, base, str(given.get("client_version") or CLIENT_VERSION))
        code = await api.call("get_bot_qrcode?bot_type=3", {"local_token_list": [held] if held else []})
        if not (code.get("qrcode") and code.get("qrcode_img_content")):
            raise Rejected("WeChat gave no QR code: check api_base")
        operator.show_qr(code["qrcode_img_content"])
        operator.tell(f"Scan this with WeChat, or open {code['qrcode_img_content']}")
        match outcome := await _outcome(api, code["qrcode"], operator):
            case {"status": "confirmed", "bot_token": str()}:
                return _settings(outcome, given)
            case {"status": "binded_redirect"} if held:
                operator.tell("This account is connected already, so its token is kept.")
                return {"bot_token": held}
            case {"status": "confirmed" | "binded_redirect"}:
                raise Rejected("WeChat gave no token: remove the bot in WeChat, then scan again")
        operator.tell("That code is no longer valid.")
    raise Rejected(f"none of {CODES} QR codes was confirmed")


async def _outcome(api: Api, code: str, operator: Operator) -> Json:
    """Follows one code to its last status."""
    query, deadline = {"qrcode": code}, time.monotonic() + CODE_SECONDS
    while time.monotonic() < deadline:
        answer: Json = {}
        with suppress(UnknownOutcome):  # the request is held until something happens, or until it times out
            answer = await api.get("get_qrcode_status", query, POLL_SECONDS)
        match answer:
            case {"status": "confirmed" | "binded_redirect" | "expired" | "verify_code_blocked"}:
                return answer
            case {"status": str(status)} if "need_verifycode" in status:
                query["verify_code"] = operator.ask("The digits that your phone shows")
            case {"status": "scaned_but_redirect", "redirect_host": str(host)}:
                api.base = f"{URL(api.base).scheme}://{host}"
            case {"status": "scaned"}:
                query.pop("verify_code", None)
        await asyncio.sleep(PAUSE_SECONDS)
    return {"status": "expired"}


def _settings(account: Json, given: Mapping[str, Any]) -> Json:
    settings = {"bot_token": account["bot_token"]}
    if (base := str(account.get("baseurl") or API_BASE).rstrip("/")) not in (API_BASE, given.get("api_base")):
        settings["api_base"] = base
    if account.get("ilink_user_id") and not given.get("allowed_users"):
        settings["allowed_users"] = [account["ilink_user_id"]]  # whoever scanned owns the bot
    return settings
