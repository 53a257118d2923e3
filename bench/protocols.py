"""A turn through each API and the Python client, beside Telegram. Run it as `python -m bench.protocols`.

The ways take turns in a shuffled order. The APIs are called with aiohttp, as Telegram's simulator is served, so that no
SDK's own time is counted.
"""

import asyncio
import random
import statistics
import time
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import aiohttp

from bench.channels import QUIET_SECONDS, WARM_UP, answer_time
from hub import AsyncClient
from tests.harness import Process
from tests.simulators.model import Model
from tests.simulators.telegram import Telegram

ROUNDS = 150
THINK_SECONDS = (0, 0.05)


async def ways(http, telegram):
    async def timed(path, number, body):
        began, seen = time.perf_counter(), b""
        async with http.post(path, json=body) as response:
            while f"ack{number}x".encode() not in seen:
                assert not response.content.at_eof(), seen
                seen += await response.content.readany()
            took = time.perf_counter() - began
            await response.read()
        return took

    def said(number):
        return {"messages": [{"role": "user", "content": f"ref{number}x"}]}

    async def run(verb, **options):
        # As many threads as Telegram has chats, so that their histories are as long.
        threads = [(await (await http.post("/api/langgraph/threads", json={})).json())["thread_id"] for _ in range(3)]
        body = {"assistant_id": "lead_agent", **options}
        return lambda n: timed(f"/api/langgraph/threads/{threads[n % 3]}/runs/{verb}", n, body | {"input": said(n)})

    def completion(**options):
        return lambda n: timed("/v1/chat/completions", n, {"model": "hubbub", **said(n), **options})

    return {
        "telegram": lambda number: answer_time(telegram, number),
        "runs.wait": await run("wait"),
        "runs.stream": await run("stream", stream_mode=["values", "messages-tuple"]),
        "completion": completion(),
        "streamed completion": completion(stream=True),
    }


async def client_ways(client):
    async def timed(call, threads, number):
        began = time.perf_counter()
        await call(f"ref{number}x", thread=threads[number % 3].id)
        return time.perf_counter() - began

    async def stream(text, thread):
        return [event async for event in client.stream(text, thread=thread)]

    calls = {"Client.chat": client.chat, "Client.stream": stream}
    return {
        name: partial(timed, call, [await client.create_thread() for _ in range(3)]) for name, call in calls.items()
    }


async def measure(think):
    """Each way's median in milliseconds, less the model's `think` seconds."""
    model, telegram, shuffled = Model(), Telegram(), random.Random(1)
    model.think = think
    async with AsyncExitStack() as stack:
        for server in (model, telegram):
            await server.start()
            stack.push_async_callback(server.stop)
        hub = Process(Path(stack.enter_context(TemporaryDirectory())), model, [telegram])
        await hub.start()
        stack.push_async_callback(hub.stop)
        await hub.connected()
        headers = {"Authorization": f"Bearer {(await hub.cli('token', 'create'))[1].strip()}"}
        http = await stack.enter_async_context(aiohttp.ClientSession(f"http://127.0.0.1:{hub.port}", headers=headers))
        asks = await ways(http, telegram) | await client_ways(await stack.enter_async_context(AsyncClient(hub.home)))
        times = {name: [] for name in asks}
        for number in range(WARM_UP + ROUNDS):
            for name in shuffled.sample([*asks], len(asks)):
                times[name].append(1000 * (await asks[name](number) - think))
                await asyncio.sleep(QUIET_SECONDS)
    return {name: statistics.median(each[WARM_UP:]) for name, each in times.items()}


async def main():
    columns = [await measure(think) for think in THINK_SECONDS]
    print(f"{'the model takes':19}", *(f"{1000 * think:11.0f} ms" for think in THINK_SECONDS))
    for name in columns[0]:
        print(f"{name:19}", *(f"{each[name]:5.1f} ms {each[name] / each['telegram']:4.2f}x" for each in columns))


if __name__ == "__main__":
    asyncio.run(main())
