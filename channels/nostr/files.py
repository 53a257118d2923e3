"""Files on Blossom servers: linked by `imeta` tags in channels, and encrypted in private messages."""

import asyncio
import base64
import hashlib
import mimetypes
import re
import time
from collections.abc import AsyncIterator, Callable, Collection
from contextlib import nullcontext

import aiohttp
import orjson
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from yarl import URL

from channels.errors import Rejected
from channels.messages import Attachment, Upload
from channels.nostr.events import FILE_AUTH, Event, Signer
from channels.transport import check, fetch, network

Guarded = Callable[[], aiohttp.ClientSession]
MOST_FILES = 20  # in one message
TAG_BYTES = 16
_BLOB = re.compile(r"(?:/media)?/([0-9a-f]{64})(?:\.\w+)?")


def linked(event: Event) -> tuple[Attachment, ...]:
    described = (dict(item.partition(" ")[::2] for item in tag[1:]) for tag in event.tags if tag[0] == "imeta")
    return tuple(
        _attachment([about["url"], about.get("x", ""), "", ""], about.get("filename", ""), about.get("m", ""))
        for about in described
        if "url" in about
    )[:MOST_FILES]


def sealed(rumor: Event) -> Attachment:
    ref = [rumor.content.strip(), *map(rumor.value, ("x", "decryption-key", "decryption-nonce"))]
    return _attachment(ref, rumor.value("filename"), rumor.value("file-type"))


def _attachment(ref: list[str], name: str, mime: str) -> Attachment:
    subtype = re.search(r"/(\w{1,5})(?:;|$)", mime)
    return Attachment(orjson.dumps(ref).decode(), name or f"file.{subtype[1] if subtype else 'bin'}", mime)


class Blossom:
    def __init__(self, http: aiohttp.ClientSession, signer: Signer, own_servers: Collection[URL]) -> None:
        self._http, self._signer, self._own = http, signer, {server.origin() for server in own_servers}

    async def download(self, attachment: Attachment, guarded: Guarded) -> AsyncIterator[bytes]:
        address, sha256, key, nonce = orjson.loads(attachment.ref)
        try:
            chunks = self._fetch(URL(address), sha256, guarded)
            async for chunk in _decrypted(chunks, bytes.fromhex(key), bytes.fromhex(nonce)) if key else chunks:
                yield chunk
        except ValueError, InvalidTag:
            raise Rejected("the file's address or key is wrong") from None

    async def _fetch(self, url: URL, sha256: str, guarded: Guarded) -> AsyncIterator[bytes]:
        blob = _BLOB.fullmatch(url.path) if url.origin() in self._own else None
        headers = self._permit("get", blob[1]) if blob else None  # aiohttp drops it on a redirect to another host
        digest = hashlib.sha256()
        async with nullcontext(self._http) if blob else guarded() as http:
            async for chunk in fetch(http, "the file server", url, headers=headers):
                digest.update(chunk)
                yield chunk
        if sha256 and digest.hexdigest() != sha256.lower():
            raise Rejected("the file is not the one that was sent")

    async def upload(self, endpoint: URL, upload: Upload, key: bytes = b"", nonce: bytes = b"") -> tuple[str, str, str]:
        """Returns the stored file's address, type and hash."""

        def prepare() -> tuple[bytes, str, str]:
            data = upload.path.read_bytes()
            data = AESGCM(key).encrypt(nonce, data, None) if key else data
            return data, hashlib.sha256(data).hexdigest(), mimetypes.guess_type(upload.name)[0] or ""

        data, sha256, mime = await asyncio.to_thread(prepare)
        mime = mime or "application/octet-stream"
        headers = self._permit("upload", sha256) | {"X-SHA-256": sha256}
        body = aiohttp.BytesPayload(data, content_type="application/octet-stream" if key else mime)
        with network("the file server"):
            async with self._http.put(endpoint, data=body, headers=headers) as response:
                check("the file server", response)
                answer = await response.read()
        try:
            return str(orjson.loads(answer)["url"]), mime, sha256
        except ValueError, KeyError, TypeError:
            raise Rejected("the answer did not come from a Blossom server") from None

    def _permit(self, verb: str, sha256: str) -> dict[str, str]:
        tags = [["t", verb], ["x", sha256], ["expiration", str(int(time.time()) + 600)]]
        proof = orjson.dumps(self._signer.sign(FILE_AUTH, tags, f"{verb} a file")._asdict())
        return {"Authorization": f"Nostr {base64.b64encode(proof).decode()}"}


async def _decrypted(chunks: AsyncIterator[bytes], key: bytes, nonce: bytes) -> AsyncIterator[bytes]:
    """The tag comes last. The hub keeps nothing of a download that ends in an error."""
    cipher, held = Cipher(algorithms.AES(key), modes.GCM(nonce)).decryptor(), b""
    async for chunk in chunks:
        held += chunk
        yield cipher.update(held[:-TAG_BYTES])
        held = held[-TAG_BYTES:]
    yield cipher.finalize_with_tag(held)
