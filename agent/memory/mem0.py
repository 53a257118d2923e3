"""mem0's platform and its own server, over HTTP: its client would bring telemetry, gRPC and a vector database."""

import asyncio
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

import aiohttp
from pydantic import BaseModel, TypeAdapter, ValidationError

from agent.memory.remote import ServiceError
from agent.memory.settings import ServiceSettings

FACT = "hubbub_fact"  # in a copy's metadata


class _Memory(BaseModel):
    id: str
    score: float | None = None
    metadata: dict[str, Any] | None = None

    @property
    def fact(self) -> int:
        """Zero for what something else put there."""
        found = str((self.metadata or {}).get(FACT))
        return int(found) if found.isdecimal() and len(found) < 19 else 0


class _Answer(BaseModel):
    results: list[_Memory]


_ANSWER = TypeAdapter[_Answer | list[_Memory]](_Answer | list[_Memory])


class Mem0:
    def __init__(self, settings: ServiceSettings, http: aiohttp.ClientSession) -> None:
        self._settings, self._http, self._hosted = settings, http, settings.kind == "mem0"
        key = settings.api_key.get_secret_value()
        self._headers = {"Authorization": f"Token {key}"} if self._hosted else {"X-API-Key": key} if key else {}

    def _user(self, shelf: int) -> str:
        return f"{self._settings.namespace}-{shelf}"

    async def _request(self, method: str, path: str, body: object = None) -> bytes:
        url, headers = self._settings.url + path, self._headers
        try:
            async with self._http.request(method, url, json=body, headers=headers, allow_redirects=False) as response:
                if response.status >= 300 and (method, response.status) != ("DELETE", 404):
                    raise ServiceError(f"mem0 answered with status {response.status}")
                return await response.read()
        except (aiohttp.ClientError, ValueError) as error:
            raise ServiceError(f"mem0 did not answer ({type(error).__name__})") from None

    async def _memories(self, path: str, body: object) -> list[_Memory]:
        try:
            answer = _ANSWER.validate_json(await self._request("POST", path, body))
        except ValidationError:
            raise ServiceError("mem0's answer is not a list of memories") from None
        return answer if isinstance(answer, list) else answer.results

    async def put(self, shelf: int, fact: int, text: str) -> str:
        # Without `infer` it keeps the words as they are, and answers at once with the copy's id.
        body = {"messages": [{"role": "user", "content": text}], "infer": False, "metadata": {FACT: str(fact)}}
        path = "/v3/memories/add/" if self._hosted else "/memories"
        if not (added := await self._memories(path, body | {"user_id": self._user(shelf)})):
            raise ServiceError("mem0 did not keep a fact")
        return added[0].id

    async def remove(self, shelf: int, fact: int, name: str) -> None:
        for each in [name] if name else [copy.id for copy in await self._copies(shelf, fact) if copy.fact == fact]:
            path = f"/memories/{quote(each, safe='')}"
            await self._request("DELETE", f"/v1{path}/" if self._hosted else path)

    async def _copies(self, shelf: int, fact: int) -> list[_Memory]:
        whose, which = {"user_id": self._user(shelf)}, {FACT: str(fact)}
        if self._hosted:
            return await self._memories("/v3/memories/", {"filters": {"AND": [whose, {"metadata": which}]}})
        return await self._memories("/search", {"query": "fact", "filters": whose | which, "threshold": 0})

    async def search(self, shelves: Sequence[int], query: str, most: int) -> dict[int, float]:
        path, body = "/v3/memories/search/" if self._hosted else "/search", {"query": query, "top_k": most}
        asked = (self._memories(path, body | {"filters": {"user_id": self._user(shelf)}}) for shelf in shelves)
        return {each.fact: each.score or 0 for found in await asyncio.gather(*asked) for each in found}

    async def close(self) -> None:
        """The session is the service's."""
