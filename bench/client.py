"""A turn through the Python client beside one through Telegram. Run it as `python -m bench.client`."""

import asyncio
import random
import statistics
import time
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from bench.channels import QUIET_SECONDS, ROUNDS, WARM_UP
from hub import AsyncClient
from tests.harness import Process
from tests.simulators.model import Model
from tests.simulators.telegram import Telegram


async def by_telegram(telegram, number):
    await telegram.say("1", "1", f"ref{number}x")
    said = time.perf_counter()
    return await telegram.wait_for("1", f"ack{number}x") - said


async def by_chat(client, thread, number):
    said = time.perf_counter()
    await client.chat(f"ref{number}x", thread=thread.id)
    return time.perf_counter() - said


async def by_stream(client, thread, number):
    said = time.perf_counter()
    async for _ in client.stream(f"ref{number}x", thread=thread.id):
        pass
    return time.perf_counter() - said


async def main():
    async with AsyncExitStack() as stack:
        for server in (model := Model(), telegram := Telegram()):
            await server.start()
            stack.push_async_callback(server.stop)
        hub = Process(Path(stack.enter_context(TemporaryDirectory())), model, [telegram])
        await hub.start()
        stack.push_async_callback(hub.stop)
        await hub.connected()
        client = await stack.enter_async_context(AsyncClient(hub.home))
        times = {partial(way, client, await client.create_thread()): [] for way in (by_chat, by_stream)}
        times[partial(by_telegram, telegram)], shuffled = [], random.Random(1)
        for number in range(WARM_UP + ROUNDS):
            for way in shuffled.sample([*times], len(times)):
                times[way].append(1000 * await way(number))
                await asyncio.sleep(QUIET_SECONDS)
    for way, each in times.items():
        print(f"{way.func.__name__:12} median {statistics.median(each[WARM_UP:]):5.1f} ms")


if __name__ == "__main__":
    asyncio.run(main())
