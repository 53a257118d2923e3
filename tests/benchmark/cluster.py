"""Several processes on one PostgreSQL server: `python -m tests.benchmark.cluster [take_over sharing capacity]`."""

import asyncio
import signal
import sys
import tempfile
import time
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

import psutil

from tests.benchmark.measure import REFS, UncheckedTelegram
from tests.harness import Process, until
from tests.programs import running_postgres
from tests.simulators.model import Model


@asynccontextmanager
async def cluster(postgres, *roles, **config):
    """The first process holds the channel."""
    model, telegram = Model(), UncheckedTelegram()
    async with AsyncExitStack() as stack:
        for server in (model, telegram):
            await server.start()
            stack.push_async_callback(server.stop)
        home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        database = {"url": postgres.ready_database()} if postgres else {}
        installation = Process(home, model, [telegram], database=database, **config)
        hubs = [installation.peer(*(("--only", role) if role else ())) for role in roles]
        for hub in hubs:
            await hub.start()
            stack.push_async_callback(hub.stop)
            await hub.connected()
        await asyncio.sleep(2)
        yield model, telegram, hubs


async def turn(telegram, chat):
    """When its answer appeared."""
    await telegram.say(str(chat), str(chat), f"ref{(ref := next(REFS))}x")
    return await telegram.wait_for(str(chat), f"ack{ref}x")


async def busy(telegram, chats, seconds):
    """Turns a second, with each chat writing again as soon as it is answered."""
    began, done = time.perf_counter(), []

    async def person(chat):
        while time.perf_counter() < began + seconds:
            done.append(await turn(telegram, chat))

    await asyncio.gather(*map(person, range(100, 100 + chats)))
    return len(done), sum(began + seconds / 4 < at < began + seconds for at in done) / (0.75 * seconds)


async def take_over(postgres):
    """From the harm to the answers: of the turn that was running, and of a message sent afterwards."""
    figures = {}
    for harm in (signal.SIGKILL, signal.SIGSTOP):
        async with cluster(postgres, "", "") as (model, telegram, hubs):
            model.think, running = 3600, asyncio.create_task(turn(telegram, 1))
            await until(lambda: model.calls)
            model.think, began = 0, time.perf_counter()
            hubs[0].process.send_signal(harm)
            figures[f"{harm.name}: channel, s"] = await turn(telegram, 2) - began
            figures[f"{harm.name}: turn, s"] = await running - began
    return figures


async def sharing(postgres):
    """Ten turns at once in each process, a model that takes 2 s, and 60 chats."""
    rates = []
    for roles in ([""], ["", ""]):
        async with cluster(postgres, *roles, queue={"max_turns": 10}) as (model, telegram, _):
            model.think = 2
            rates.append((await busy(telegram, 60, 40))[1])
    return {"one process, turns/s": rates[0], "two, turns/s": rates[1], "ratio": rates[1] / rates[0]}


def cpu_ms(*processes):
    seconds = 0
    for each in processes:
        with suppress(psutil.NoSuchProcess):  # then its parent's figure has it
            seconds += sum(each.cpu_times()[:4])
    return 1000 * seconds


async def capacity(postgres):
    """100 chats and an instant model. One process holds the channel and another runs the turns; then SQLite."""
    figures, rows = {}, "SELECT pg_database_size(current_database()) AS size, pg_current_wal_lsn() - '0/0' AS log"
    async with cluster(postgres, "channels", "turns") as (_, telegram, hubs):
        front, worker = (psutil.Process(hub.process.pid) for hub in hubs)
        server = psutil.Process(postgres.pid)

        def spent():
            [stored] = hubs[0].rows(rows)
            return {
                "channel process, CPU ms": cpu_ms(front),
                "turn process, CPU ms": cpu_ms(worker),
                "PostgreSQL, CPU ms": cpu_ms(*server.children(), server),
                "stored, KB": stored["size"] / 1024,
                "write-ahead log, KB": float(stored["log"]) / 1024,
            }

        before = spent()
        count, figures["turns/s"] = await busy(telegram, 100, 30)
        figures |= {f"a turn: {what}": (now - before[what]) / count for what, now in spent().items()}
        figures["turn process, MB"] = worker.memory_info().rss / 2**20
    async with cluster(None, "") as (_, telegram, hubs):
        before = cpu_ms(alone := psutil.Process(hubs[0].process.pid))
        count, figures["SQLite: turns/s"] = await busy(telegram, 100, 15)
        figures["SQLite: a turn, CPU ms"] = (cpu_ms(alone) - before) / count
    return figures


def main():
    known = {each.__name__: each for each in (take_over, sharing, capacity)}
    with running_postgres(synced=True) as postgres:
        for name in sys.argv[1:] or known:
            for row, value in asyncio.run(known[name](postgres)).items():
                print(f"{name:10}{row:36}{value:10.2f}", flush=True)


if __name__ == "__main__":
    main()
