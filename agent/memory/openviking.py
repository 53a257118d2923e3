"""OpenViking, through its SDK. Each fact is a file, in a folder for its shelf."""

import re
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress

import httpx
from openviking_sdk import AsyncHTTPClient  # type: ignore[import-untyped]
from openviking_sdk.errors import NotFoundError, OpenVikingError  # type: ignore[import-untyped]

from agent.memory.remote import ServiceError
from agent.memory.settings import ServiceSettings

_FACT = re.compile(r"/fact-([0-9]{1,18})\.md$")


class OpenViking:
    def __init__(self, settings: ServiceSettings) -> None:
        self._root, self._open = f"viking://~/resources/{settings.namespace}", False
        key = settings.api_key.get_secret_value()
        try:
            self._client = AsyncHTTPClient(settings.url, key, account=settings.account, user=settings.user)
        except ValueError:
            raise ServiceError("OpenViking's SDK cannot read its own settings in ovcli.conf") from None

    @asynccontextmanager
    async def _calling(self) -> AsyncIterator[AsyncHTTPClient]:
        try:
            if not self._open:
                await self._client.initialize()
                self._open = True
            yield self._client
        except (OpenVikingError, httpx.HTTPError) as error:
            raise ServiceError(f"OpenViking failed ({type(error).__name__})") from None
        except ValueError, LookupError, TypeError, AttributeError:
            raise ServiceError("OpenViking's answer makes no sense") from None

    def _uri(self, shelf: int, fact: int) -> str:
        return f"{self._root}/{shelf}/fact-{fact}.md"

    async def put(self, shelf: int, fact: int, text: str) -> str:
        async with self._calling() as client:
            # By default each write would also have its model sum up the folders.
            options = {"processing_mode": "vectors_only"}
            written = await client.write(self._uri(shelf, fact), text, wait=True, options=options)  # busy until then
            return str(written["uri"])

    async def remove(self, shelf: int, fact: int, name: str) -> None:
        async with self._calling() as client:
            with suppress(NotFoundError):
                await client.rm(self._uri(shelf, fact))

    async def search(self, shelves: Sequence[int], query: str, most: int) -> dict[int, float]:
        async with self._calling() as client:
            with suppress(NotFoundError):  # nothing has been sent yet
                found = await client.find(query, [f"{self._root}/{shelf}" for shelf in shelves], most)
                return {int(m[1]): float(hit["score"]) for hit in found["resources"] if (m := _FACT.search(hit["uri"]))}
        return {}

    async def close(self) -> None:
        await self._client.close()
