"""Files, which travel encrypted through Tencent's CDN."""

import asyncio
import base64
import hashlib
import json
import secrets
from collections.abc import AsyncIterator
from pathlib import Path
from typing import BinaryIO

import aiohttp
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.padding import PKCS7
from yarl import URL

from channels.errors import Rejected, RetryLater, UnknownOutcome, recast
from channels.messages import Attachment, Upload
from channels.transport import check, fetch, network
from channels.wechat.api import Api, Json

MAX_FILE = 100 << 20
MAX_IMAGE = 10 << 20
CHUNK = 256 << 10

_SERVER = "WeChat's file server"
_KINDS = {
    "image_item": ("image.jpg", "image/jpeg"),
    "voice_item": ("voice.silk", "audio/silk"),
    "video_item": ("video.mp4", "video/mp4"),
    "file_item": ("file", ""),
}


def attachment(item: Json) -> Attachment | None:
    for kind, (name, mime) in _KINDS.items():
        if (content := item.get(kind)) and (media := content.get("media")):
            ref = json.dumps(media | {"aeskey": content.get("aeskey")})
            return Attachment(ref, str(content.get("file_name") or name), mime, int(content.get("len") or 0))
    return None


def _key(media: Json) -> bytes:
    if media["aeskey"]:
        return bytes.fromhex(media["aeskey"])
    key = base64.b64decode(media.get("aes_key") or "")
    return bytes.fromhex(key.decode()) if len(key) == 32 else key


def _address(full: str | None, fallback: str, **query: str) -> URL:
    return URL(full, encoded=True) if full else URL(fallback).with_query(query)


async def download(http: aiohttp.ClientSession, cdn: str, file: Attachment) -> AsyncIterator[bytes]:
    media = json.loads(file.ref)
    try:
        url = _address(
            media.get("full_url"), f"{cdn}/download", encrypted_query_param=media.get("encrypt_query_param", "")
        )
        key, padding = _key(media), PKCS7(128).unpadder()
        cipher = Cipher(algorithms.AES128(key), modes.ECB()).decryptor() if key else None  # some images have no key
        async for chunk in fetch(http, _SERVER, url):
            yield padding.update(cipher.update(chunk)) if cipher else chunk
        if cipher:
            yield cipher.finalize() + padding.finalize()
    except ValueError, TypeError:
        raise Rejected("WeChat sent a damaged file, link or key") from None


async def upload(api: Api, cdn: str, user: str, file: Upload) -> Json:
    """Returns the item that shows the file."""
    is_image = file.size <= MAX_IMAGE and file.name.lower().endswith((".jpg", ".jpeg", ".png", ".gif"))
    key, filekey, padded = secrets.token_bytes(16), secrets.token_hex(16), file.size // 16 * 16 + 16
    plan = {
        "filekey": filekey,
        "media_type": 1 if is_image else 3,
        "to_user_id": user,
        "rawsize": file.size,
        "rawfilemd5": await asyncio.to_thread(_md5, file.path),
        "filesize": padded,
        "no_need_thumb": True,
        "aeskey": key.hex(),
    }
    headers = {"Content-Type": "application/octet-stream", "Content-Length": str(padded)}
    with recast(UnknownOutcome, into=RetryLater):  # an upload alone shows nothing
        slot = await api.call("getuploadurl", plan)
        query = {"encrypted_query_param": slot.get("upload_param", ""), "filekey": filekey}
        url = _address(slot.get("upload_full_url"), f"{cdn}/upload", **query)
        with await asyncio.to_thread(file.path.open, "rb") as stream, network(_SERVER):
            async with api.http.post(url, data=_encrypted(stream, key), headers=headers) as response:
                check(f"{_SERVER} {response.headers.get('x-error-message', '')}".strip(), response)
    if not (stored := response.headers.get("x-encrypted-param")):
        raise RetryLater("WeChat's file server did not say where it put the file")
    media = {"encrypt_query_param": stored, "aes_key": base64.b64encode(key.hex().encode()).decode(), "encrypt_type": 1}
    if is_image:
        return {"type": 2, "image_item": {"media": media, "mid_size": padded}}
    return {"type": 4, "file_item": {"media": media, "file_name": file.name, "len": str(file.size)}}


def _md5(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()


async def _encrypted(stream: BinaryIO, key: bytes) -> AsyncIterator[bytes]:
    cipher, padding = Cipher(algorithms.AES128(key), modes.ECB()).encryptor(), PKCS7(128).padder()
    while chunk := await asyncio.to_thread(stream.read, CHUNK):
        yield cipher.update(padding.update(chunk))
    yield cipher.update(padding.finalize())
