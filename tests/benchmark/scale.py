"""Hubbub alone, past the peers' range: `python -m tests.benchmark.scale [thousand backlog million soak]`."""

import asyncio
import random
import re
import sys
import time
from contextlib import suppress
from statistics import linear_regression, median, quantiles

import aiohttp

from tests.benchmark.bots import METRICS_TOKEN, Hubbub
from tests.benchmark.measure import REFS, VENV, staged
from tests.simulators.model import Answer

SOAK_MINUTES = 30


def forgetful(stage):
    """So that the simulators do not grow and slow down themselves."""
    script = stage.model.script

    def answer(call):
        stage.model.calls.clear()
        stage.platform.requests.clear()
        return script(call)

    stage.model.script = answer


async def thousand(stage):
    """1,000 chats, each with a turn every 60 s that streams for 3 s."""
    await stage.turn(1)
    stage.model.think, stage.model.talk, stage.model.words = 1, 2, 200
    chance, times = random.Random(1), []
    forgetful(stage)

    async def person(chat):
        await asyncio.sleep(chance.uniform(0, 60))
        for left in (2, 1, 0):
            times.append((took := await stage.turn(chat)) - 3000)
            await asyncio.sleep(left and 60 - took / 1000)

    await asyncio.gather(*map(person, range(1000, 2000)))
    return {
        "added wait p50, ms": median(times),
        "added wait p99, ms": quantiles(times, n=100)[98],
        "memory, MB": stage.bot.rss_mb(),
    }


async def backlog(stage, chats=10_000, each=5):
    """50,000 messages are stored while the model hangs. After a kill -9 they drain, while new chats write."""
    stage.model.think, stage.model.words, sent = 3600, 5, {chat: [] for chat in range(10_000, 10_000 + chats)}
    forgetful(stage)
    for chat in [*sent] * each:
        sent[chat].append(await stage.send(chat))
        while len(stage.platform.pending) > 1000:
            await asyncio.sleep(0.01)
    while stage.platform.pending:
        await asyncio.sleep(0.01)
    stored_mb = stage.bot.rss_mb()
    stage.bot.kill()
    await stage.platform.drop_connection()
    stage.model.think, began = 0, time.perf_counter()
    stage.bot.start()
    await stage.platform.connected.wait()
    waits, memory, left = [], [], set(sent)
    while left := {chat for chat in left if f"ack{sent[chat][-1]}x" not in stage.platform.transcript(str(chat))}:
        waits.append(await stage.turn(next(REFS) + 1_000_000))
        memory.append(stage.bot.rss_mb())
        await asyncio.sleep(1)
    answers = {chat: [*map(int, re.findall(r"ack(\d+)x", stage.platform.transcript(str(chat))))] for chat in sent}
    return {
        "drained in, s": time.perf_counter() - began,
        "chats not in order": sum(answers[chat] != sent[chat] for chat in sent),
        "a new chat waits p50, ms": median(waits),
        "a new chat waits at most, ms": max(waits),
        "memory with all waiting, MB": stored_mb,
        **{f"memory {n}/4 through, MB": memory[n * (len(memory) - 1) // 4] for n in range(5)},
    }


async def million(stage):
    """Beside an empty installation, by turns, so that both meet the same machine."""
    from bench.filling import USUAL, fill_database

    async def restart(each):
        each.bot.kill()
        await each.platform.drop_connection()
        began = time.perf_counter()
        each.bot.start()
        await each.platform.connected.wait()
        await each.turn(2)
        return time.perf_counter() - began

    async with staged(Hubbub, VENV) as empty:
        stage.bot.kill()
        await fill_database(stage.bot.home, USUAL | {"people": 10_000})
        starts, turns = ([], []), ([], [])
        for _ in range(7):
            for times, each in zip(starts, (empty, stage), strict=True):
                times.append(await restart(each))
                await asyncio.sleep(1)
        for number in range(100):
            for times, each in zip(turns, (empty, stage), strict=True):
                times.append(await each.turn(100 + number % 10))
                await asyncio.sleep(0.05)
    found = {"start, s": [*map(median, starts)], "turn, ms": [*map(median, turns)]}
    return {f"{what}, {how}": value for what, (none, full) in found.items()
            for how, value in (("with none", none), ("with a million", full), ("ratio", full / none))}  # fmt: skip


async def soak(stage):
    """Five turns a second in 100 chats: long answers, tools, commands and new threads. Then a quiet minute."""
    chance, samples, until = random.Random(1), [], time.monotonic() + 60 * SOAK_MINUTES
    stage.model.talk, stage.model.words = 0.5, 150

    def script(call):
        writes = call.is_turn and call.body["messages"][-1]["role"] == "user" and chance.random() < 0.2
        return Answer(tool=("write_file", {"path": "a", "content": "b"})) if writes else stage.model.acknowledge(call)

    stage.model.script = script
    forgetful(stage)

    async def person(chat):
        while time.monotonic() < until:
            await asyncio.sleep(chance.uniform(0, 40))
            if chance.random() < 0.15:
                await stage.platform.say(str(chat), str(chat), chance.choice(["/new", "/status", "/remind in 30s tea"]))
            await stage.turn(chat)

    async def tasks():
        url, headers = f"http://127.0.0.1:{stage.bot.port}/metrics", {"Authorization": f"Bearer {METRICS_TOKEN}"}
        async with aiohttp.request("GET", url, headers=headers) as response:
            return float(re.search(r"^hubbub_tasks (.*)", await response.text(), re.M)[1])

    people = asyncio.gather(*map(person, range(1000, 1100)))
    while not people.done():
        samples.append((time.monotonic() / 3600, stage.bot.rss_mb(), await tasks(), stage.bot.process.num_fds()))
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.shield(people), 10)
    await asyncio.sleep(45)
    cpu = stage.bot.cpu_ms()
    await asyncio.sleep(60)
    figures, third = {"idle CPU, %": (stage.bot.cpu_ms() - cpu) / 600}, len(samples) // 3
    hours, *columns = zip(*samples, strict=True)
    for name, column in zip(("memory, MB", "tasks", "open files"), columns, strict=True):
        figures |= {f"{name}, third {n + 1}": median(column[n * third : (n + 1) * third]) for n in range(3)}
        figures[f"{name}, an hour by the last third"] = linear_regression(hours[-third:], column[-third:]).slope
    return figures


async def main():
    known = {each.__name__: each for each in (thousand, backlog, million, soak)}
    for name in sys.argv[1:] or known:
        async with staged(Hubbub, VENV) as stage:
            for row, value in (await known[name](stage)).items():
                print(f"{name:9}{row:42}{value:10.2f}", flush=True)


if __name__ == "__main__":
    asyncio.run(main())
