"""Each channel's message-to-answer time beside Telegram's. Run it as `python -m bench.channels`.

One `hubbub serve` holds all eight channels, and the scripted model answers at once. The channels take turns in a
shuffled order, so that other load on the machine falls on all alike.
"""

import asyncio
import random
import statistics
import sys
import time
from contextlib import AsyncExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.harness import Process
from tests.simulators.dingtalk import DingTalk
from tests.simulators.discord import Discord
from tests.simulators.feishu import Feishu
from tests.simulators.model import Model
from tests.simulators.nostr import Nostr
from tests.simulators.slack import Slack
from tests.simulators.telegram import Telegram
from tests.simulators.wechat import WeChat
from tests.simulators.wecom import WeCom

WARM_UP, ROUNDS = 3, 60
ROUND_SECONDS = 1.1  # within every simulator's rate limit
QUIET_SECONDS = 0.05  # for the last answer's bookkeeping
TARGET = 2


async def answer_time(platform, number):
    """From when the platform holds the message, so without the work of the sender's own app."""
    chat = str(71 + number % 3)
    await platform.say(chat, chat, f"ref{number}x")
    said = time.perf_counter()
    return await platform.wait_for(chat, f"ack{number}x") - said


async def measure(platforms):
    times, shuffled = {platform.name: [] for platform in platforms}, random.Random(1)
    for number in range(WARM_UP + ROUNDS):
        next_round = time.perf_counter() + ROUND_SECONDS
        for platform in shuffled.sample(platforms, len(platforms)):
            times[platform.name].append(1000 * await answer_time(platform, number))
            await asyncio.sleep(QUIET_SECONDS)
        await asyncio.sleep(next_round - time.perf_counter())
    return {name: each[WARM_UP:] for name, each in times.items()}


async def main():
    model, platforms = Model(), [Telegram(), Slack(), Discord(), Feishu(), DingTalk(), WeCom(), WeChat(), Nostr()]
    async with AsyncExitStack() as stack:
        for server in (model, *platforms):
            await server.start()
            stack.push_async_callback(server.stop)
        hub = Process(Path(stack.enter_context(TemporaryDirectory())), model, platforms)
        await hub.start()
        stack.push_async_callback(hub.stop)
        await hub.connected()
        times = await measure(platforms)
    ratios = {name: statistics.median(each) / statistics.median(times["telegram"]) for name, each in times.items()}
    print("channel   median ms  p90 ms  times Telegram's")
    for name, each in times.items():
        print(
            f"{name:9} {statistics.median(each):9.1f} {statistics.quantiles(each, n=10)[-1]:7.1f} {ratios[name]:5.2f}"
        )
    violations = [violation for platform in platforms for violation in platform.violations]
    print("violations:", violations)
    return bool(violations) or max(ratios.values()) > TARGET


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
