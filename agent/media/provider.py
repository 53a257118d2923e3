"""OpenAI's images and videos APIs, which many other servers speak too."""

import asyncio
import base64
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Any
from urllib.parse import quote

import aiohttp
from pydantic import BaseModel, Field, ValidationError
from yarl import URL

from agent import network
from agent.media.settings import Provider
from agent.tools.base import ToolError

MAX_IMAGE_BYTES = 50 << 20
MAX_VIDEO_BYTES = 200 << 20
POLL_SECONDS = 5.0
_MAX_ERROR_CHARACTERS = 500
_PATIENT = aiohttp.ClientTimeout(sock_connect=10)  # a picture can take minutes, and `timeout` bounds the whole
Reference = tuple[bytes, str]  # a picture, and whether it is png, jpeg or webp


class Unavailable(ToolError):
    """A failure that may pass."""


class _Image(BaseModel):
    b64_json: str | None = None
    url: str | None = None


class _Images(BaseModel):
    data: list[_Image] = Field(min_length=1)


class _Failure(BaseModel):
    message: str


class _Job(BaseModel):
    id: str
    status: str
    error: _Failure | None = None


def _form(fields: Mapping[str, str], name: str, references: Sequence[Reference]) -> aiohttp.FormData:
    form = aiohttp.FormData(fields, quote_fields=False, default_to_multipart=True)
    for data, kind in references:
        form.add_field(name, aiohttp.BytesPayload(data, content_type=f"image/{kind}"), filename=f"reference.{kind}")
    return form


class Client:
    def __init__(self, http: aiohttp.ClientSession, provider: Provider) -> None:
        self._http, self._provider = http, provider
        self._base = provider.base_url.rstrip("/")
        self._key = provider.api_key.get_secret_value().strip() if provider.api_key else ""
        self.declined = False  # the order was turned down or never arrived, so it costs nothing

    async def image(self, options: Mapping[str, str], references: Sequence[Reference]) -> bytes:
        fields = self._fields(options)
        async with self._in_time():
            if references:
                form = _form(fields, "image[]" if len(references) > 1 else "image", references)
                reply = await self._ask(_Images, "POST", "/images/edits", data=form)
            else:
                reply = await self._ask(_Images, "POST", "/images/generations", json=fields)
            image = reply.data[0]
            if image.url and not image.b64_json:
                return await self._request("GET", image.url, MAX_IMAGE_BYTES)
        try:
            return await asyncio.to_thread(base64.b64decode, image.b64_json or "")
        except ValueError:
            raise ToolError("The provider sent a damaged picture") from None

    async def video(self, options: Mapping[str, str], references: Sequence[Reference]) -> bytes:
        form = _form(self._fields(options), "input_reference", references)
        async with self._in_time():
            job = await self._ask(_Job, "POST", "/videos", data=form)
            path = f"/videos/{quote(job.id, safe='')}"
            while job.status not in ("failed", "cancelled", "expired"):
                try:
                    if job.status == "completed":
                        return await self._request("GET", f"{self._base}{path}/content", MAX_VIDEO_BYTES)
                    await asyncio.sleep(POLL_SECONDS)
                    job = await self._ask(_Job, "GET", path)
                except Unavailable:  # the job is paid for, so a hiccup must not lose it
                    await asyncio.sleep(POLL_SECONDS)
        raise ToolError(f"The provider made no video: {self._quoted(job.error.message if job.error else job.status)}")

    def _fields(self, options: Mapping[str, str]) -> dict[str, str]:
        return {"model": self._provider.model} | {name: value for name, value in options.items() if value}

    @asynccontextmanager
    async def _in_time(self) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(self._provider.timeout):
                yield
        except TimeoutError:
            raise ToolError(f"The provider did not finish within {self._provider.timeout:g} seconds") from None

    async def _ask[Reply: BaseModel](self, shape: type[Reply], method: str, path: str, **body: Any) -> Reply:
        data = await self._request(method, self._base + path, MAX_IMAGE_BYTES, **body)
        try:
            return await asyncio.to_thread(shape.model_validate_json, data)
        except ValidationError:
            raise ToolError(f"The provider's answer is not in OpenAI's format: {self._quoted(data)}") from None

    async def _request(self, method: str, url: str, limit: int, **body: Any) -> bytes:
        chunks, size = [], 0
        try:
            address = network.as_written(url, URL(url))
            # aiohttp in turn drops the header when a redirect leaves the origin.
            own = self._key and address.origin() == URL(self._base).origin()
            headers = {"Authorization": f"Bearer {self._key}"} if own else {}
            async with self._http.request(method, address, headers=headers, timeout=_PATIENT, **body) as response:
                async for chunk in response.content.iter_any():
                    if (size := size + len(chunk)) > limit:
                        raise ToolError(f"The provider sent more than {limit:,} bytes")
                    chunks.append(chunk)
        except ValueError:
            raise ToolError("The provider's address or key is malformed") from None
        except aiohttp.ClientError as error:  # its text could hold a signed URL
            self.declined = method == "POST" and isinstance(error, aiohttp.ClientConnectorError)
            raise Unavailable(f"The provider could not be reached ({type(error).__name__})") from None
        data = await asyncio.to_thread(b"".join, chunks)
        if not response.ok:
            self.declined = method == "POST" and response.status < 500
            kind = Unavailable if response.status == 429 or response.status >= 500 else ToolError
            # A refusal of a key often quotes part of it.
            cause = "it does not accept the key in config.yaml" if response.status == 401 else self._quoted(data)
            raise kind(f"The provider answered {response.status}: {cause}")
        return data

    def _quoted(self, said: str | bytes) -> str:
        start = said[: _MAX_ERROR_CHARACTERS * 8]
        text = start if isinstance(start, str) else start.decode(errors="replace")
        return " ".join((text.replace(self._key, "[key]") if self._key else text).split())[:_MAX_ERROR_CHARACTERS]
