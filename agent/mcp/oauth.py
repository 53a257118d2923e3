"""Access tokens, by the grants that need no browser."""

import asyncio
import hashlib
import time
from base64 import b64encode
from collections import deque
from typing import Any
from urllib.parse import quote_plus

import aiohttp

from agent.mcp.servers import OAuth
from storage.secrets import Vault

OWNER = "mcp-oauth"
_TIMEOUT = aiohttp.ClientTimeout(total=30)
_ERRORS = ("invalid_request", "invalid_client", "invalid_grant", "unauthorized_client", "invalid_scope")


class Tokens:
    def __init__(self, oauth: OAuth, http: aiohttp.ClientSession, vault: Vault | None) -> None:
        """Only the refresh_token grant needs the vault."""
        self.oauth, self._http, self._vault = oauth, http, vault
        self.issued: deque[str] = deque(maxlen=8)  # for redaction
        self._header, self._good_until = "", 0.0
        self._renewal: asyncio.Task[None] | None = None
        self._rotated = ""
        # By the configured token, so that a new one in the file starts afresh.
        origin = f"{oauth.token_url} {oauth.client_id} {oauth.refresh_token.get_secret_value()}"
        self._name = hashlib.sha256(origin.encode()).hexdigest()

    async def header(self, refused: str = "") -> str:
        """The value for Authorization: a new one if the server has just `refused` the one in hand."""
        if self._header == refused or time.monotonic() >= self._good_until:
            if not self._renewal or self._renewal.done():
                self._renewal = asyncio.create_task(self._renew())
            # Shielded, because a rotated refresh token that is not saved is lost for good.
            await asyncio.shield(self._renewal)
        return self._header

    async def _renew(self) -> None:
        oauth, vault = self.oauth, self._vault if self.oauth.grant_type == "refresh_token" else None
        form = oauth.extra_token_params | oauth.model_dump(include={"grant_type", "client_id", "scope", "audience"})
        form["client_secret"] = oauth.client_secret.get_secret_value()
        if vault:
            rotated = self._rotated or await vault.get(OWNER, self._name)
            form["refresh_token"] = rotated or oauth.refresh_token.get_secret_value()
        given = {key: value for key, value in form.items() if value}
        status, answer = await self._post(given, {})
        if "client_secret" in given and (status == 401 or answer.get("error") == "invalid_client"):
            # Basic is the only way that every server must take.
            pair = f"{quote_plus(oauth.client_id)}:{quote_plus(given.pop('client_secret'))}"
            status, answer = await self._post(given, {"Authorization": f"Basic {b64encode(pair.encode()).decode()}"})
        if not (token := answer.get(oauth.token_field)):
            cause = f", {answer['error']}" if answer.get("error") in _ERRORS else ""
            raise ConnectionError(f"the OAuth server gave no token (HTTP {status}{cause})")
        self.issued.append(token)
        if vault and (rotated := answer.get("refresh_token")):
            self._rotated = rotated
            self.issued.append(rotated)
            await vault.put(OWNER, self._name, rotated)
        kind = answer.get(oauth.token_type_field) or oauth.default_token_type
        lifetime = float(answer.get(oauth.expires_in_field) or 3600)
        self._header = f"{'Bearer' if kind.lower() == 'bearer' else kind} {token}"
        self._good_until = time.monotonic() + max(lifetime - oauth.refresh_skew_seconds, lifetime / 2)

    async def _post(self, form: dict[str, str], headers: dict[str, str]) -> tuple[int, dict[str, Any]]:
        url, headers = self.oauth.token_url, {"Accept": "application/json", **headers}
        async with self._http.post(
            url, data=form, headers=headers, allow_redirects=False, timeout=_TIMEOUT
        ) as response:
            return response.status, await response.json() if response.content_type == "application/json" else {}
