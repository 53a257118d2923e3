"""Search by meaning, through an OpenAI-compatible /embeddings endpoint. If it fails, words alone are used."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from importlib.util import find_spec
from itertools import batched

import aiohttp
import orjson
import structlog

from agent.budgets import Meter, OverBudget
from agent.contract import Usage
from agent.extras import needs_extra
from agent.memory.settings import EmbeddingSettings
from agent.models.prices import Prices
from agent.settings import Price
from agent.tokens import estimate
from agent.toolset import Resources
from storage import memory
from storage.memory_audience import Audience

log = structlog.get_logger()
MOST_VECTORS = 5000  # older facts are found by their words
BATCH = 10  # the most that every provider takes
BATCH_SECONDS = 60.0
PAUSE_SECONDS = 60.0  # after a failure, so that only one turn waits for it


class EmbeddingError(Exception):
    """Its message holds nothing that was sent or received."""


def _packed(vectors: list[list[float]]) -> list[bytes]:
    """A byte for each dimension."""
    import numpy as np

    matrix = np.array(vectors, np.float32)
    if matrix.ndim != 2 or not np.isfinite(matrix).all() or not (peaks := np.abs(matrix).max(1, keepdims=True)).all():
        raise ValueError("not vectors")
    return [row.tobytes() for row in np.rint(matrix / peaks * 127).astype(np.int8)]


def _cosines(query: bytes, vectors: dict[int, bytes], least: float) -> dict[int, float]:
    import numpy as np

    matrix = np.frombuffer(b"".join([query, *vectors.values()]), np.int8).reshape(-1, len(query)).astype(np.float32)
    matrix /= np.linalg.norm(matrix, axis=1, keepdims=True)
    cosines = zip(vectors, np.einsum("ij,j->i", matrix[1:], matrix[0]).tolist(), strict=True)
    return {fact: cosine - least for fact, cosine in cosines}


async def embed(
    http: aiohttp.ClientSession, settings: EmbeddingSettings, texts: Sequence[str], seconds: float
) -> tuple[list[bytes], int]:
    """The vectors, and the tokens that they cost."""
    if not find_spec("numpy"):
        raise EmbeddingError(needs_extra("memory.embeddings", "embeddings"))
    headers = {"Authorization": f"Bearer {settings.api_key.get_secret_value()}"} if settings.api_key else {}
    url, body = f"{settings.base_url.rstrip('/')}/embeddings", {"model": settings.model, "input": list(texts)}
    try:
        async with asyncio.timeout(seconds), http.post(url, json=body, headers=headers) as response:
            if response.status != 200:
                raise EmbeddingError(f"the embedding server answered with status {response.status}")
            answer = orjson.loads(await response.read())
        ordered = sorted(answer["data"], key=lambda item: item.get("index", 0))
        vectors = await asyncio.to_thread(_packed, [item["embedding"] for item, _ in zip(ordered, texts, strict=True)])
        return vectors, int((answer.get("usage") or {}).get("prompt_tokens") or estimate("".join(texts)))
    except (aiohttp.ClientError, TimeoutError) as error:
        raise EmbeddingError(f"the embedding server did not answer ({type(error).__name__})") from None
    except ValueError, KeyError, TypeError, AttributeError:
        raise EmbeddingError("the embedding server's answer is not a vector for each text") from None


@lru_cache(1)
def _prices(settings: EmbeddingSettings) -> Prices:
    own = None if settings.price is None else Price(input=settings.price, output=0, currency=settings.currency)
    return Prices(settings.model, settings.base_url, own)


class Meaning:
    def __init__(self, resources: Resources) -> None:
        self._resources, self._paused_until = resources, 0.0
        self._behind: dict[Audience, Meter] = {}
        self._wake = asyncio.Event()

    @property
    def _settings(self) -> EmbeddingSettings | None:
        return self._resources.settings().memory.embeddings if time.monotonic() >= self._paused_until else None

    async def similar(self, audience: Audience, query: str, meter: Meter) -> dict[int, float]:
        """By fact id, how far its similarity is above the least that counts."""
        if not (settings := self._settings):
            return {}
        stored = await self._resources.db.read(memory.vectors_of, audience, settings.model, MOST_VECTORS)
        if None in stored.values():
            self.catch_up(audience, meter)
        if not any(stored.values()) or not (asked := await self._embed(settings, [query], settings.timeout, meter)):
            return {}
        usable = {fact: vector for fact, vector in stored.items() if vector and len(vector) == len(asked[0])}
        return await asyncio.to_thread(_cosines, asked[0], usable, settings.min_similarity)

    def catch_up(self, audience: Audience, meter: Meter) -> None:
        """Have the audience's facts that lack a vector embedded in the background."""
        if self._settings:
            self._behind[audience] = meter
            self._wake.set()

    async def run(self) -> None:
        while await self._wake.wait():
            self._wake.clear()
            while self._behind:
                try:
                    await self._fill(*self._behind.popitem())
                except Exception:
                    log.exception("facts were not embedded")

    async def _fill(self, audience: Audience, meter: Meter) -> None:
        if not (settings := self._settings):
            return
        db = self._resources.db
        stored = await db.read(memory.vectors_of, audience, settings.model, MOST_VECTORS)
        lacking = [fact for fact, vector in stored.items() if not vector]
        for some in batched(lacking, BATCH):
            if facts := await db.read(memory.get, audience, some):
                if not (vectors := await self._embed(settings, [fact.text for fact in facts], BATCH_SECONDS, meter)):
                    return
                by_id = {fact.id: vector for fact, vector in zip(facts, vectors, strict=True)}
                await db.write(memory.save_vectors, settings.model, by_id)

    async def _embed(self, settings: EmbeddingSettings, texts: list[str], seconds: float, meter: Meter) -> list[bytes]:
        with suppress(OverBudget):
            await meter.check()
            try:
                vectors, tokens = await embed(self._resources.http, settings, texts, seconds)
            except EmbeddingError as error:
                log.warning("memory is searched by words alone for a while", reason=str(error))
                self._paused_until = time.monotonic() + PAUSE_SECONDS
                return []
            await meter.charge(await _prices(settings).priced(Usage(settings.model, tokens)))
            return vectors
        return []
