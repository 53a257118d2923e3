"""Bolt's OAuth flow, less its own state and stores: the hub checks the invitation and keeps the token."""

import asyncio

from slack_bolt.oauth.async_oauth_flow import AsyncOAuthFlow
from slack_bolt.oauth.async_oauth_settings import AsyncOAuthSettings

from channels.errors import Rejected
from channels.slack.api import CALL_SECONDS, Api, sdk_log
from channels.slack.setup import SCOPES
from channels.teams import Installed
from channels.transport import network


def _flow(api: Api, back_to: str) -> AsyncOAuthFlow:
    settings = api.settings
    if not (settings.client_id and settings.client_secret):
        raise Rejected("Slack's client_id and client_secret are not set")
    oauth = AsyncOAuthSettings(
        client_id=settings.client_id,
        client_secret=settings.client_secret.get_secret_value(),
        scopes=list(SCOPES),
        user_scopes=[],
        redirect_uri=back_to,
        authorization_url=f"{settings.api_base}/oauth/v2/authorize",
    )
    return AsyncOAuthFlow(client=api.client_with(None), logger=sdk_log, settings=oauth)


def invitation(api: Api, state: str, back_to: str) -> str:
    return _flow(api, back_to).settings.authorize_url_generator.generate(state)


async def install(api: Api, code: str, back_to: str) -> Installed:
    with network("Slack"):
        async with asyncio.timeout(CALL_SECONDS):
            done = await _flow(api, back_to).run_installation(code)
    if not (done and done.bot_token):
        raise Rejected("Slack did not confirm the installation")
    if done.is_enterprise_install or done.bot_refresh_token:
        raise Rejected("the app must be installed in one workspace, with token rotation off")
    return Installed({"bot_token": done.bot_token}, done.user_id)
