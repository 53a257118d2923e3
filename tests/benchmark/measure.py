"""Run the same Telegram workloads against one or more bots and print their figures side by side."""

import argparse
import asyncio
import itertools
import json
import os.path
import pkgutil
import random
import signal
import sys
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from statistics import median, quantiles

from tests.benchmark.bots import Bot
from tests.simulators.base import Platform
from tests.simulators.model import Answer, Call, Model
from tests.simulators.telegram import Telegram

VENV, PEERS = Path(sys.prefix), Path(".peers")
REFS = itertools.count(1)
Figures = dict[str, float]
SENTENCES = (
    "The release moves to Monday, and Ana reviews it.",
    "发布改到周一，由安娜负责评审。",
    "Выпуск переносится на понедельник.",
    "تم تأجيل الإصدار إلى يوم الاثنين.",
    "リリースは月曜日に延期されました 🚀👩‍💻",
)
BLOCKS = (
    "% **%** and [a link](https://example.com/a_b).",
    "## Heading\n\n- % `my_var`\n- *%*\n  1. %",
    "| item | note |\n|---|---|\n| 1 | % |\n| 2 | % |",
    "```python\nif a < b and c > d:\n    print('%')\n```",
    "> %\n> ~~%~~",
)


class UncheckedTelegram(Telegram):
    """Checking each request against aiogram's models would be timed along with the bot."""

    def _check(self, what, model, value):
        pass


class Stage:
    """One running bot between a simulated platform and the scripted model."""

    def __init__(self, bot: Bot) -> None:
        self.bot, self.model, self.platform = bot, bot.model, bot.platforms[0]

    async def send(self, chat: int, text: str = "hello") -> int:
        ref = next(REFS)
        await self.platform.say(str(chat), str(chat), f"{text} ref{ref}x")
        return ref

    async def turn(self, chat: int, text: str = "hello", timeout: float = 120) -> float:
        """Milliseconds from a message to its complete answer."""
        began = time.perf_counter()
        ref = await self.send(chat, text)
        return 1000 * (await self.platform.wait_for(str(chat), f"ack{ref}x", timeout) - began)

    async def tally(self, sent: list[tuple[int, int]], patience: float) -> tuple[int, int]:
        """How many of the (chat, ref) messages got an answer, and how many got more than one."""
        waits = (self.platform.wait_for(str(chat), f"ack{ref}x", patience) for chat, ref in sent)
        await asyncio.gather(*waits, return_exceptions=True)
        await asyncio.sleep(1.5)
        counts = [self.platform.transcript(str(chat)).count(f"ack{ref}x") for chat, ref in sent]
        return sum(n > 0 for n in counts), sum(n > 1 for n in counts)


@asynccontextmanager
async def staged(kind: type[Bot], venv: Path, *platforms: Platform) -> AsyncIterator[Stage]:
    model, platforms = Model(), platforms or (UncheckedTelegram(),)
    for server in (model, *platforms):
        await server.start()
    with tempfile.TemporaryDirectory(prefix="bench-", ignore_cleanup_errors=True) as folder:
        (home := Path(folder, "home")).mkdir()
        bot = kind(venv, home, model, *platforms)
        bot.start()
        try:
            async with asyncio.timeout(60):
                while not all(p.connected.is_set() for p in platforms):
                    if bot.process.poll() is not None:
                        raise RuntimeError(f"{kind.__name__} exited before it connected")
                    await asyncio.sleep(0.01)
            yield Stage(bot)
        except Exception:
            print(bot.log.read_text(errors="replace")[-2000:])
            raise
        finally:
            bot.kill()
            for server in (model, *platforms):
                await server.stop()


async def cold(stage: Stage) -> Figures:
    """A restart, up to the first answer; and what a bare "hello" costs in prompt."""
    await stage.turn(1)
    await asyncio.sleep(1)
    stage.bot.kill()
    await stage.platform.drop_connection()
    began = time.perf_counter()
    stage.bot.start()
    await stage.platform.connected.wait()
    await stage.turn(2)
    ready = time.perf_counter() - began
    first = next(call for call in stage.model.calls if call.is_turn)
    return {"start to first answer, s": ready, "memory, MB": stage.bot.rss_mb(), "hello prompt, KB": first.size / 1024}


async def quiet(stage: Stage) -> Figures:
    """One message at a time and an instant model: all the time is the bot's."""
    await stage.turn(1)
    cpu, times = stage.bot.cpu_ms(), []
    for i in range(40):
        times.append(await stage.turn(100 + i % 10))
        await asyncio.sleep(0.1)
    return {"turn p50, ms": median(times), "CPU per turn, ms": (stage.bot.cpu_ms() - cpu) / len(times)}


async def varied(stage: Stage) -> Figures:
    """As `quiet`, with messages of up to 3,000 characters and Markdown answers of up to 9,000, in five scripts."""
    await stage.turn(1)
    chance, times, cpu = random.Random(1), [], stage.bot.cpu_ms()

    def prose(length: int) -> str:
        sentence = chance.choice(SENTENCES)
        return " ".join([sentence] * (1 + length // len(sentence)))

    def script(call: Call) -> Answer:
        if not call.is_turn:
            return stage.model.acknowledge(call)
        blocks = [chance.choice(BLOCKS).replace("%", prose(60)) for _ in range(chance.choice([1, 3, 8, 25]))]
        text = "\n\n".join([*blocks, *(f"ack{ref}x" for ref in call.open_refs)])
        return Answer(text, pieces=[text[start : start + 12] for start in range(0, len(text), 12)])

    stage.model.script = script
    for i in range(40):
        with suppress(TimeoutError):
            times.append(await stage.turn(100 + i % 10, prose(chance.choice([10, 100, 500, 3000])), timeout=3))
        await asyncio.sleep(0.1)
    return {
        "answered of 40": len(times),
        "turn p50, ms": median(times),
        "turn p90, ms": quantiles(times, n=10)[8],
        "CPU per turn, ms": (stage.bot.cpu_ms() - cpu) / len(times),
    }


async def tools(stage: Stage) -> Figures:
    """Five tool calls and an answer."""

    def script(call: Call) -> Answer:
        done = sum(message["role"] == "tool" for message in call.body["messages"])
        if not call.is_turn or done >= 5:
            return stage.model.acknowledge(call)
        required = call.tools["write_file"]["parameters"]["required"]
        folder = "/mnt/user-data/workspace/" if "/mnt/user-data" in call.text("system") else ""
        return Answer(tool=("write_file", dict.fromkeys(required, f"{folder}note{next(REFS)}.txt")))

    stage.model.script = script
    return {"5-tool turn p50, ms": median([await stage.turn(200 + i) for i in range(11)][1:])}


async def crowd(stage: Stage) -> Figures:
    """100 chats at once, three turns each; the model takes 3 s to stream 200 chunks."""
    await stage.turn(1)
    stage.model.think, stage.model.talk, stage.model.words = 1, 2, 200
    times: list[float] = []

    async def person(chat: int) -> None:
        with suppress(TimeoutError):
            for _ in range(3):
                times.append(await stage.turn(chat, timeout=180) - 3000)
                await asyncio.sleep(0.5)

    cpu = stage.bot.cpu_ms()
    await asyncio.gather(*map(person, range(1000, 1100)))
    return {
        "answered of 300": len(times),
        "added wait p50, ms": median(times),
        "added wait p99, ms": quantiles(times, n=100)[98],
        "CPU per turn, ms": (stage.bot.cpu_ms() - cpu) / len(times),
        "memory, MB": stage.bot.rss_mb(),
    }


async def long(stage: Stage) -> Figures:
    """150 turns in one chat: how time, disk and the cacheable prompt prefix grow."""
    await stage.turn(1)
    disk, times = stage.bot.disk_kb(), []
    for _ in range(150):
        times.append(await stage.turn(300))
        await asyncio.sleep(0.1)
    turns = [call.body for call in stage.model.calls if call.is_turn][1:]
    prompts = [json.dumps([body["tools"], body["messages"]])[:-2] for body in turns]
    kept = [len(os.path.commonprefix(pair)) / len(pair[0]) for pair in itertools.pairwise(prompts)]  # noqa: RUF071
    return {
        "turns 141-150 p50, ms": median(times[-10:]),
        "disk per turn, KB": (stage.bot.disk_kb() - disk) / len(times),
        "prompt prefix kept, %": 100 * sum(kept) / len(kept),
        "model calls per turn": (len(stage.model.calls) - 1) / len(times),
    }


async def burst(stage: Stage) -> Figures:
    """Ten messages into one chat while the model is busy."""
    await stage.turn(1)
    stage.model.think, sent = 1, []
    for _ in range(10):
        sent.append((400, await stage.send(400)))
        await asyncio.sleep(0.35)
    return dict(zip(("answered of 10", "doubled"), await stage.tally(sent, 25), strict=True))


async def crash(stage: Stage) -> Figures:
    """kill -9 with 20 runs in flight, 20 more messages while the bot is down, then a restart."""
    await stage.turn(1)
    stage.model.think = 30
    sent = [(chat, await stage.send(chat)) for chat in range(500, 520)]
    await asyncio.sleep(6)
    stage.bot.kill()
    await stage.platform.drop_connection()
    sent += [(chat, await stage.send(chat)) for chat in range(520, 540)]
    stage.model.think = 0
    stage.bot.start()
    return dict(zip(("answered of 40", "doubled"), await stage.tally(sent, 45), strict=True))


async def outage(stage: Stage) -> Figures:
    """The platform refuses every send for 20 s while ten answers are due."""
    await stage.turn(1)
    assert isinstance(stage.platform, Telegram)
    stage.platform.sends_fail_until = time.perf_counter() + 20
    sent = [(chat, await stage.send(chat)) for chat in range(600, 610)]
    return dict(zip(("answered of 10", "doubled"), await stage.tally(sent, 50), strict=True))


WORKLOADS = {w.__name__: w for w in (cold, quiet, varied, tools, crowd, long, burst, crash, outage)}


async def measure(bot: str, workload: str) -> Figures:
    """`bot` is NAME=VENV, where NAME is a class in tests.benchmark.bots or `module:Class`."""
    name, venv = bot.split("=")
    kind = pkgutil.resolve_name(name if ":" in name else f"tests.benchmark.bots:{name.title()}")
    async with staged(kind, Path(venv).absolute()) as stage:
        return await WORKLOADS[workload](stage)


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bots", nargs="*", metavar="NAME=VENV", help="by default Hubbub, and each peer in .peers")
    parser.add_argument("--only", default=",".join(WORKLOADS), help="comma-separated workloads")
    args = parser.parse_args()
    args.bots = args.bots or [f"hubbub={VENV}", *(f"{venv.name}={venv}" for venv in sorted(PEERS.glob("*"))[::-1])]
    print(f"{'':36}" + "".join(f"{bot.split('=')[0][-11:]:>12}" for bot in args.bots))
    for workload in args.only.split(","):
        columns = [await measure(bot, workload) for bot in args.bots]
        for row in columns[0]:
            print(f"{workload:7}{row:29}" + "".join(f"{column[row]:12.1f}" for column in columns), flush=True)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))  # stop the bot on the way out
    asyncio.run(main())
