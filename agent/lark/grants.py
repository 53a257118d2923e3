"""People's authorisations, by OAuth's device flow as Lark's CLI speaks it. They are kept encrypted."""

import asyncio
import time
from collections import defaultdict
from contextlib import suppress
from typing import Annotated

import aiohttp
from pydantic import BaseModel, Field, ValidationError

from agent.lark.settings import LarkSettings
from agent.toolset import Resources
from storage import secrets
from storage.secrets import Unreadable, Vault

REQUEST_SECONDS = 20
SLOW_DOWN_SECONDS = 5
MARGIN_SECONDS = 60  # a token must outlast its command by this


class LarkError(Exception):
    """Its message holds no secret."""


class Refused(LarkError):
    """Lark said no, with this OAuth error or number."""


class Link(BaseModel):
    device_code: str
    verification_uri_complete: Annotated[str, Field(pattern=r"^https?://[^\s<>]+$")]
    expires_in: float = 240
    interval: float = Field(default=5, gt=0)


class Grant(BaseModel):
    access_token: str = Field(pattern=r"^\S+$")
    refresh_token: str = ""
    scope: str = ""
    expires_in: float = 7200
    given_at: float = Field(default_factory=time.time)


class _Status(BaseModel):
    error: str = Field(default="", pattern=r"^[A-Za-z0-9_ ]{0,60}$")
    code: int = 0


class Grants:
    """An owner is one chat account's own person, so that unlinking accounts separates these too."""

    def __init__(self, resources: Resources) -> None:
        self._resources, self._vault = resources, Vault(resources.db, resources.home)
        self._locks: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)  # a refresh token works only once

    @property
    def _settings(self) -> LarkSettings:
        return self._resources.settings().lark

    @property
    def _name(self) -> str:
        return f"lark:{self._settings.app_id}"

    async def _post[M: BaseModel](self, path: str, answer: type[M], *, basic: bool = False, **form: str) -> M:
        app, secret = self._settings.app_id, self._settings.app_secret.get_secret_value()
        headers = {"Authorization": aiohttp.encode_basic_auth(app, secret)} if basic else {}
        form |= {"client_id": app} if basic else {"client_id": app, "client_secret": secret}
        post = self._resources.http.post(
            self._settings.accounts + path, data=form, headers=headers, allow_redirects=False
        )
        try:
            async with asyncio.timeout(REQUEST_SECONDS), post as response:
                if response.status >= 500 or response.status == 429:
                    raise LarkError(f"status {response.status}")
                body = await response.read() or b"{}"
            if (status := _Status.model_validate_json(body)).error or status.code or not response.ok:
                raise Refused(status.error or str(status.code or response.status))
            return answer.model_validate_json(body)
        except (aiohttp.ClientError, TimeoutError, ValidationError) as error:
            raise LarkError("a strange answer" if isinstance(error, ValidationError) else "no answer") from None

    async def begin(self, scopes: list[str]) -> Link:
        scope = " ".join(dict.fromkeys([*self._settings.scopes, *scopes, "offline_access"]))
        return await self._post("/oauth/v1/device_authorization", Link, basic=True, scope=scope)

    async def wait(self, owner: str, link: Link) -> bool:
        """Until the person has answered in their browser. Returns whether they agreed."""
        interval, until = link.interval, time.monotonic() + link.expires_in
        form = {"grant_type": "urn:ietf:params:oauth:grant-type:device_code", "device_code": link.device_code}
        while time.monotonic() < until:
            await asyncio.sleep(interval)
            try:
                grant = await self._post("/oauth/v3/token", Grant, basic=False, **form)
            except LarkError as error:
                if isinstance(error, Refused) and str(error) not in ("authorization_pending", "slow_down"):
                    return False
                interval += SLOW_DOWN_SECONDS * (str(error) == "slow_down")
            else:
                async with self._locks[owner]:
                    await self._vault.put(owner, self._name, grant.model_dump_json())
                return True
        return False

    async def held(self, owner: str) -> Grant | None:
        with suppress(Unreadable):  # the key was lost, so they authorise again
            if stored := await self._vault.get(owner, self._name):
                return Grant.model_validate_json(stored)
        return None

    async def token(self, owner: str) -> str | None:
        """One that outlasts a command. A stopped turn must not lose the new refresh token, as the old one is spent."""
        return await asyncio.shield(self._fresh(owner))

    async def _fresh(self, owner: str) -> str | None:
        async with self._locks[owner]:
            if not (grant := await self.held(owner)):
                return None
            if time.time() + self._settings.timeout + MARGIN_SECONDS < grant.given_at + grant.expires_in:
                return grant.access_token
            try:
                new = await self._post(
                    "/oauth/v3/token", Grant, grant_type="refresh_token", refresh_token=grant.refresh_token
                )
            except Refused:
                now = await self.held(owner)  # another process may have been quicker
                return now.access_token if now and now != grant else None
            new.refresh_token, new.scope = new.refresh_token or grant.refresh_token, new.scope or grant.scope
            await self._vault.put(owner, self._name, new.model_dump_json())
            return new.access_token

    async def revoke(self, owner: str) -> None:
        """It is forgotten here even if Lark cannot be told."""
        async with self._locks[owner]:
            grant = await self.held(owner)
            await self._resources.db.write(secrets.forget, owner, self._name)
        if grant:
            await self._post("/oauth/v1/revoke", _Status, token=grant.refresh_token or grant.access_token)
