"""Kills and redelivers at random points. Every message is answered in order, and once unless that is recorded."""

import asyncio
import random
import re

import pytest

from tests.harness import until


@pytest.mark.parametrize("seed", [1, 2])
async def test_order_and_one_answer_each(serve, telegram, slack, model, seed):
    chance = random.Random(seed)
    slack.retry_delays, slack.rate_limits, model.words = (0, 1, 2, 4), False, 3
    hub = await serve(telegram, slack, process=True)
    sent = {(platform, chat): [] for platform in (telegram, slack) for chat in "123"}
    events = []

    async def speak():
        platform, chat = chance.choice(list(sent))
        sent[platform, chat].append(number := len(events))
        events.append((platform, await platform.say(chat, chat, f"ref{number}x")))

    for _ in range(5):
        model.think = chance.choice([0, 0, 0.03])
        for _ in range(chance.randrange(8, 25)):
            await speak()
            if chance.random() < 0.25:
                platform, event = chance.choice(events)
                await platform.redeliver(event)
            if chance.random() < 0.05:
                telegram.lose_response.add("sendmessage")
                slack.lose_response.add("chat.postMessage")
            await asyncio.sleep(chance.expovariate(150))
        await hub.kill()
        await speak()
        await hub.start()
        await hub.connected()
        # A turn in flight at three crashes is set aside, which has a test of its own.
        await until(lambda: not hub.rows("SELECT 1 FROM turns WHERE state = 'running' AND attempts > 1"))

    for (platform, chat), numbers in sent.items():
        await platform.wait_for(chat, f"ack{numbers[-1]}x")
    await hub.idle()
    doubtful = " ".join(row["body"] for row in hub.rows("SELECT body FROM outbox WHERE maybe_doubled"))
    for (platform, chat), numbers in sent.items():
        answered = [int(number) for number in re.findall(r"ack(\d+)x", platform.transcript(chat))]
        assert list(dict.fromkeys(answered)) == numbers
        doubled = [number for number in numbers if answered.count(number) > 1]
        assert [n for n in doubled if platform is slack or f"ack{n}x" not in doubtful] == []
