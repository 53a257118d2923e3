"""Recall at 5: `python -m bench.recall.quality [EMBEDDINGS_URL]`.

Each line of en.txt and zh.txt is `fact | question`. A language model wrote and paired them. Odd lines may be used
for tuning, and even lines are held out.
"""

import asyncio
import sys
from pathlib import Path

from agent.memory.meaning import MOST_VECTORS
from bench.recall.stage import stage
from storage.memory import Draft, vectors_of


def pairs(language):
    return [line.split(" | ") for line in Path(__file__).with_name(f"{language}.txt").read_text("utf-8").splitlines()]


async def hits(language, embeddings):
    async with stage(embeddings=embeddings) as (memory, turn, audience):
        ids = await memory.store.add(audience, [Draft(fact, "import") for fact, _ in pairs(language)], turn.meter)
        async with asyncio.timeout(120):
            read = memory.resources.db.read
            while embeddings and None in (await read(vectors_of, audience, "bench", MOST_VECTORS)).values():
                await asyncio.sleep(0.1)
        found = [await memory.store.search(audience, question, 5, turn.meter) for _, question in pairs(language)]
        return [wanted in [fact.id for fact in facts] for wanted, facts in zip(ids, found, strict=True)]


async def main(url=None):
    for language in ("en", "zh"):
        found = await hits(language, url and {"model": "bench", "base_url": url, "timeout": 30})
        halves = {"tuning": found[::2], "held out": found[1::2]}
        print(language, *(f"{name}: {sum(half)}/{len(half)}" for name, half in halves.items()), sep="  ")


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
