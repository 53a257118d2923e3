"""Files in and out, streamed."""

import asyncio
import json
from collections.abc import AsyncIterator

import aiohttp
from yarl import URL

from channels.errors import Rejected, RetryLater, UnknownOutcome, recast
from channels.messages import Address, Attachment, Upload
from channels.slack.api import Api
from channels.slack.render import marker
from channels.transport import check, network

FILE_HOST = "https://files.slack.com"
TRANSFER = aiohttp.ClientTimeout(total=3600, sock_connect=30, sock_read=60)


async def download(api: Api, attachment: Attachment) -> AsyncIterator[bytes]:
    url = attachment.ref
    if "://" not in url:  # a file from another organisation is announced by its id alone
        url = (await api.get("files.info", file=url))["file"].get("url_private_download", "")
    if not url.startswith((f"{FILE_HOST}/", f"{URL(api.settings.api_base).origin()}/")):
        raise Rejected("the file is kept outside Slack")
    bearer = {"Authorization": f"Bearer {api.client.token}"}  # aiohttp drops it on a redirect to another host
    with network("Slack"):
        async with api.http.get(url, headers=bearer, timeout=TRANSFER) as response:
            check("Slack's file server", response)
            if response.content_type == "text/html" and not response.content_disposition:
                raise Rejected("Slack sent its sign-in page instead of the file: the app needs the scope files:read")
            async for chunk in response.content.iter_any():
                yield chunk


async def upload(api: Api, to: Address, file: Upload) -> str:
    # Not the SDK's files_upload_v2, which reads the whole file on the event loop.
    try:
        source = await asyncio.to_thread(file.path.open, "rb")
    except OSError as error:
        raise Rejected(f"{file.name} cannot be read: {error.strerror}") from None
    with source, recast(UnknownOutcome, into=RetryLater), network("Slack"):  # nobody sees the file before it is shared
        ticket = await api.get("files.getUploadURLExternal", filename=file.name, length=file.size)
        async with api.http.post(ticket["upload_url"], data=source, timeout=TRANSFER) as response:
            check("Slack's file server", response)
    await api.get(
        "files.completeUploadExternal",
        files=json.dumps([{"id": ticket["file_id"], "title": file.name}]),
        channel_id=to.chat,
        thread_ts=to.topic or None,
        blocks=json.dumps([marker(file.key)]),
    )
    return str(ticket["file_id"])
