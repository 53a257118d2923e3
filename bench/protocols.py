"""A turn through the LangGraph and OpenAI APIs beside Telegram. Run it as `python -m bench.protocols`.

The scripted model answers at once, and the ways take turns in a shuffled order. The APIs are called with aiohttp, as
Telegram's simulator is served, so that no SDK's own time is counted.
"""

import asyncio
import random
import statistics
import time
from contextlib import AsyncExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import aiohttp

from bench.channels import QUIET_SECONDS, ROUND_SECONDS, WARM_UP, answer_time
from tests.harness import Process
from tests.simulators.model import Model
from tests.simulators.telegram import Telegram

ROUNDS = 40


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


async def main():
    model, telegram, shuffled = Model(), Telegram(), random.Random(1)
    async with AsyncExitStack() as stack:
        for server in (model, telegram):
            await server.start()
            stack.push_async_callback(server.stop)
        hub = Process(Path(stack.enter_context(TemporaryDirectory())), model, [telegram])
        await hub.start()
        stack.push_async_callback(hub.stop)
        await hub.connected()
        headers = {"Authorization": f"Bearer {(await hub.cli('token', 'create'))[1].strip()}"}
        url = f"http://127.0.0.1:{hub.config['server']['port']}"
        asks = await ways(await stack.enter_async_context(aiohttp.ClientSession(url, headers=headers)), telegram)
        times = {name: [] for name in asks}
        for number in range(WARM_UP + ROUNDS):
            next_round = time.perf_counter() + ROUND_SECONDS
            for name in shuffled.sample([*asks], len(asks)):
                times[name].append(1000 * await asks[name](number))
                await asyncio.sleep(QUIET_SECONDS)
            await asyncio.sleep(next_round - time.perf_counter())
    print("way                 median ms  p90 ms")
    for name, each in ((name, each[WARM_UP:]) for name, each in times.items()):
        print(f"{name:19} {statistics.median(each):9.1f} {statistics.quantiles(each, n=10)[-1]:7.1f}")


if __name__ == "__main__":
    asyncio.run(main())
