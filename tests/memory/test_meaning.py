import asyncio

import pytest
from aiohttp import web

from tests.harness import reply, until
from tests.memory.helpers import request
from tests.simulators.base import serve as serve_app


class Embedder:
    """Knows one meaning: pets."""

    fault = None

    async def start(self):
        app, self.inputs = web.Application(), []
        app.router.add_post("/embeddings", self._embed)
        self._runner, self.url = await serve_app(app)

    async def stop(self):
        await self._runner.cleanup()

    async def _embed(self, request):
        self.inputs.append(texts := (await request.json())["input"])
        if self.fault:
            return await self.fault()
        data = [{"embedding": [1, 0] if "dog" in text or "collie" in text else [0, 1]} for text in texts]
        return web.json_response({"data": data, "usage": {"prompt_tokens": 1_000_000}})


@pytest.fixture
async def embedder(running):
    return await running(Embedder())


@pytest.fixture
async def hub(serve, telegram, embedder):
    embeddings = {"model": "small", "base_url": embedder.url, "price": 2, "currency": "cny", "timeout": 0.5}
    hub = await serve(telegram, memory={"profile_tokens": 0, "embeddings": embeddings})
    await reply(telegram, "1", "/memory add Has a collie")
    await reply(telegram, "1", "/memory add Plays the tuba")
    await until(lambda: len(hub.rows("SELECT 1 FROM memory_vectors")) == 2)
    return hub


async def test_meaning_finds_what_words_miss_and_is_paid_for(hub, telegram, model, embedder):
    seen = await request(telegram, model, "1", "what about my dog?")
    assert "collie" in seen and "tuba" not in seen
    assert "collie" not in await request(telegram, model, "2", "what about my dog?")
    [spent] = hub.rows("SELECT cost FROM spending WHERE scope = 'installation' AND currency = 'CNY'")
    assert spent["cost"] == 2 * len(embedder.inputs)


async def hangs():
    await asyncio.sleep(0.8)
    return web.Response()


async def refuses():
    return web.Response(status=500)


async def babbles():
    return web.json_response({"data": [{"embedding": [None, "a"]}]})


@pytest.mark.parametrize("fault", [hangs, refuses, babbles])
async def test_a_failing_server_costs_one_attempt_and_words_still_work(hub, telegram, model, embedder, fault):
    embedder.fault, embedder.inputs = fault, []
    assert "Plays the tuba" in await request(telegram, model, "1", "tubas?")
    assert "Has a collie" in await request(telegram, model, "1", "collies?")
    assert len(embedder.inputs) == 1
