"""The tools that make pictures and videos, each offered only when its provider is configured."""

import asyncio
import re
import secrets
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import cached_property
from itertools import compress
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from agent.budgets import OverBudget
from agent.contract import Usage
from agent.folders import MOUNT, Folders
from agent.media.settings import Provider
from agent.tools.base import Context, Tool, ToolError, tool
from agent.tools.toolbox import describe
from agent.toolset import Offer, Scope, Toolset

if TYPE_CHECKING:
    from agent.media.provider import Client, Reference

IMAGE_DOLLARS, VIDEO_DOLLARS = 0.2, 2.0  # guesses, where no price is set
MAX_REFERENCES = 16
MAX_REFERENCE_BYTES = 50 << 20  # for all of a call's together
_PICTURES = {"png": rb"\x89PNG", "jpeg": rb"\xff\xd8\xff", "webp": rb"RIFF....WEBP"}
_VIDEOS = {"mp4": rb"....ftyp", "webm": rb"\x1a\x45\xdf\xa3"}


def _format(data: bytes, signatures: Mapping[str, bytes], what: str) -> str:
    for name, signature in signatures.items():
        if re.match(signature, data, re.DOTALL):
            return name
    raise ToolError(f"{what} is not a {' or '.join(signatures)} file")


def _references(folders: Folders, paths: Sequence[str]) -> list[Reference]:
    found, room = [], MAX_REFERENCE_BYTES
    for path in paths:
        try:
            data = folders.read(path, room)
        except OSError as error:
            raise ToolError(f"{path}: {describe(error)}") from None
        found.append((data, _format(data, _PICTURES, path)))
        room -= len(data)
    return found


async def _save(folders: Folders, name: str, data: bytes, signatures: Mapping[str, bytes]) -> str:
    stem = "-".join(re.findall(r"\w+", re.sub(r"\.\w+$", "", name)))[:50] or "result"
    # The random part keeps a second attempt from replacing the first.
    path = f"{MOUNT}/outputs/{stem}-{secrets.token_hex(3)}.{_format(data, signatures, 'What the provider sent')}"
    await asyncio.to_thread(folders.write, path, data)
    return f"Saved {path}"


class Media(Toolset):
    async def offer(self, scope: Scope) -> Offer:
        providers = scope.settings.media.image, scope.settings.media.video
        return Offer(list(compress(self._tools, providers))) if any(providers) else Offer()

    @cached_property
    def _tools(self) -> tuple[Tool, Tool]:
        return tool(read_only=False, parallel=True)(self.generate_image), tool(read_only=False)(self.generate_video)

    @asynccontextmanager
    async def _client(self, context: Context, provider: Provider | None, usual_price: float) -> AsyncIterator[Client]:
        """Charges first, since a result that is abandoned is billed all the same."""
        from agent.media.provider import Client

        if provider is None:
            raise ToolError("This provider is no longer configured")
        await asyncio.to_thread(context.folders.require_room)  # or a result that was paid for could not be kept
        meter, price = context.scope.turn.meter, provider.price
        try:
            await meter.check()
        except OverBudget as limit:
            raise ToolError(f"The {limit} budget is used up") from None
        cost, currency = (usual_price, "USD") if price is None else (price, provider.currency)
        await meter.charge(Usage(cost=cost, currency=currency))
        client = Client(self.resources.http, provider)
        try:
            yield client
        finally:
            if client.declined:
                await meter.charge(Usage(cost=-cost, currency=currency))

    async def generate_image(
        self,
        context: Context,
        prompt: str,
        references: Annotated[list[str], Field(default_factory=list, max_length=MAX_REFERENCES)],
        size: str = "",
        name: str = "image",
    ) -> str:
        """Make a picture in outputs. references: paths of pictures to edit or draw on. size: like 1536x1024."""
        pictures = await asyncio.to_thread(_references, context.folders, references)
        async with self._client(context, context.scope.settings.media.image, IMAGE_DOLLARS) as client:
            data = await client.image({"prompt": prompt, "size": size}, pictures)
        return await _save(context.folders, name, data, _PICTURES)

    async def generate_video(
        self, context: Context, prompt: str, reference: str = "", seconds: str = "", size: str = "", name: str = "video"
    ) -> str:
        """Make a short video in outputs, which takes minutes. reference: path of a picture to start from."""
        pictures = await asyncio.to_thread(_references, context.folders, [reference] if reference else [])
        options = {"prompt": prompt, "seconds": seconds, "size": size}
        async with self._client(context, context.scope.settings.media.video, VIDEO_DOLLARS) as client:
            data = await client.video(options, pictures)
        return await _save(context.folders, name, data, _VIDEOS)
