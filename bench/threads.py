"""How a turn's time changes as one thread grows to 5,000 turns. Run it as `python -m bench.threads`."""

import asyncio
import statistics
import time
from contextlib import AsyncExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from hub import AsyncClient
from tests.harness import Process
from tests.simulators.model import Answer, Model

TURNS = 5000
REPORTED = (200, 1000, 2000, 3000, 4000, 5000)
SAMPLE = 50
SUMMARY = Answer("Notes: the report is being put together, and nothing is decided yet.")
# A day's allowance is far below what 5,000 turns take.
UNLIMITED = {f"{scope}_daily_tokens": None for scope in ("user", "chat", "workspace", "installation")}


async def main():
    async with AsyncExitStack() as stack:
        await (model := Model()).start()
        stack.push_async_callback(model.stop)
        model.script = lambda call: model.acknowledge(call) if call.is_turn else SUMMARY
        hub = Process(Path(stack.enter_context(TemporaryDirectory())), model, [], budgets=UNLIMITED)
        await hub.start()
        stack.push_async_callback(hub.stop)
        client = await stack.enter_async_context(AsyncClient(hub.home))
        thread, times = await client.create_thread(), []
        for number in range(1, TURNS + 1):
            model.calls.clear()
            said = time.perf_counter()
            await client.chat(
                f"Please note this for the report, and say what comes next. ref{number}x", thread=thread.id
            )
            times.append(1000 * (time.perf_counter() - said))
            if number in REPORTED:
                size = max(call.size for call in model.calls) / 1024
                print(
                    f"turn {number:5} median {statistics.median(times[-SAMPLE:]):5.1f} ms, request {size:4.0f} KB",
                    flush=True,
                )


if __name__ == "__main__":
    asyncio.run(main())
