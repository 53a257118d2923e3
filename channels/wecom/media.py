"""Files: encrypted downloads over HTTP, and uploads over the socket."""

import asyncio
import base64
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from urllib.parse import unquote

import aiohttp
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.padding import PKCS7
from yarl import URL

from channels.errors import Rejected, RetryLater, UnknownOutcome, recast
from channels.messages import Attachment, Upload
from channels.transport import check, network
from channels.wecom.connection import Connection, Json

MAX_FILE = 20 << 20
MAX_IMAGE = 10 << 20
CHUNK = 512 << 10

_KINDS = {"image": ("image.jpg", "image/jpeg"), "video": ("video.mp4", "video/mp4"), "file": ("", "")}


def attachment(kind: str, link: Json) -> Attachment:
    return Attachment(f"{link['aeskey']} {link['url']}", *_KINDS[kind])


@asynccontextmanager
async def _fetch(http: aiohttp.ClientSession, file: Attachment) -> AsyncIterator[aiohttp.ClientResponse]:
    try:
        with network("WeCom's file server"):
            async with http.get(URL(file.ref.partition(" ")[2], encoded=True)) as response:  # the address is signed
                check("WeCom's file server, which keeps a file for five minutes,", response)
                yield response
    except ValueError:
        raise Rejected("WeCom sent a damaged file, link or key") from None


async def named(http: aiohttp.ClientSession, file: Attachment) -> Attachment:
    """Only the download's headers tell a file's name."""
    if not file.name:
        async with _fetch(http, file) as response:
            if (disposition := response.content_disposition) and (name := disposition.filename):
                return replace(file, name=name if "filename*" in disposition.parameters else unquote(name))
    return file


async def download(http: aiohttp.ClientSession, file: Attachment) -> AsyncIterator[bytes]:
    async with _fetch(http, file) as response:
        key = base64.b64decode(file.ref.partition(" ")[0] + "==")
        cipher = Cipher(algorithms.AES256(key), modes.CBC(key[:16])).decryptor()
        padding = PKCS7(256).unpadder()  # WeCom pads to twice AES's block
        async for encrypted in response.content.iter_any():
            yield padding.update(cipher.update(encrypted))
        yield cipher.finalize() + padding.finalize()


async def upload(connection: Connection, file: Upload) -> Json:
    """Returns the message that shows the file."""
    kind = "image" if file.size <= MAX_IMAGE and file.name.lower().endswith((".jpg", ".jpeg", ".png")) else "file"
    chunks = -(-file.size // CHUNK)
    plan = {"type": kind, "filename": file.name, "total_size": file.size, "total_chunks": chunks}
    with recast(UnknownOutcome, into=RetryLater):  # nothing shows until the message is sent
        ticket = {"upload_id": (await connection.request("aibot_upload_media_init", plan))["upload_id"]}
        with await asyncio.to_thread(file.path.open, "rb") as stream:
            for index in range(chunks):
                data = base64.b64encode(await asyncio.to_thread(stream.read, CHUNK)).decode()
                chunk = {"chunk_index": index, "base64_data": data}
                await connection.request("aibot_upload_media_chunk", ticket | chunk)
        stored = await connection.request("aibot_upload_media_finish", ticket)
    return {"msgtype": kind, kind: {"media_id": stored["media_id"]}}
