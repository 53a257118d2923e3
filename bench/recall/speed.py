"""What memory adds to a turn, and how quick past conversations are to search: `python -m bench.recall.speed`."""

import asyncio
import random
import statistics
import time
from itertools import accumulate

from sqlalchemy import text

from agent.contract import Stored
from agent.memory import past
from agent.memory.words import terms
from agent.toolset import Scope
from bench.recall.quality import pairs
from bench.recall.stage import stage
from storage import conversations, inbox, memory_past, turns
from storage.memory import Draft
from storage.memory_past import PastTurn

PAIRS = pairs("en") + pairs("zh")
WORDS = [f"word{rank}" for rank in range(30_000)]
ZIPF = list(accumulate(1 / (rank + 50) for rank in range(len(WORDS))))  # the 50 commonest words are not indexed
chance = random.Random(5)


def prose(words):
    return " ".join(chance.choices(WORDS, cum_weights=ZIPF, k=words))


async def report(name, work, inputs):
    times = []
    for each in inputs:
        began = time.perf_counter()
        await work(each)
        times.append(1000 * (time.perf_counter() - began))
    print(f"{name}: median {statistics.median(times):.3f} ms, 95% {statistics.quantiles(times, n=20)[-1]:.3f} ms")


async def recall():
    async with stage() as (memory, turn, audience):

        async def one_turn(question):
            """The calls that a thread's first turn makes, which also brings the profile."""
            rows = [Stored(1, 1, "user", {"text": question})]
            await memory.revision(turn)
            await memory.resolve(turn, rows)
            await memory.revision(turn)
            scope = Scope(turn, memory.resources.settings(), None, rows, [], None)
            for note in await memory.brief(scope):
                await memory.revision(turn)
                await memory.resolve(turn, [Stored(2, 1, *note)])
            await memory.offer(scope)

        questions = [question for _, question in PAIRS]
        await report("no facts", one_turn, questions)
        for owner in [audience, *(audience._replace(own=(f"person:{other}",)) for other in range(2, 101))]:
            drafts = [Draft(f"{PAIRS[n % len(PAIRS)][0]} {n} {prose(3)}", "import") for n in range(1000)]
            await memory.store.add(owner, drafts, turn.meter)
        await report("100,000 facts, 1,000 of them this person's", one_turn, questions)


def store_turns(db, who, audience, thread, count):
    """Each is two messages, with 40 words that count. They share one row of `turns`, which no search reads."""
    turn, found = turns.running(db, who.conversation_id), []
    last = db.scalar(text("SELECT coalesce(max(id), 0) FROM transcript"))
    said = [(prose(8), prose(32)) for _ in range(count)]
    turns.append(
        db, turn, [row for ask, say in said for row in (("user", {"text": ask}), ("assistant", {"text": say}))]
    )
    for first, both in zip(range(last + 1, last + 2 * count, 2), said, strict=True):
        found.append((PastTurn(turn.id, 0, 0, 0, False, [(first,), (first + 1,)]), terms(" ".join(both))))
    memory_past.index(db, audience, thread, found)


async def search(messages=1_000_000):
    async with stage() as (memory, turn, audience):
        db, who = memory.resources.db, turn.requester
        thread = await db.write(conversations.new_thread, who.conversation_id)
        key, here = (who.account_id, "1", "1"), who.conversation_id
        row = await db.write(inbox.add, key, here, who.person_id, "message", {}, state="done", express=False, delay=0)
        await db.write(turns.start, here, thread, who.person_id, row.id)
        for _ in range(messages // 2 // 500):
            await db.write(store_turns, who, audience, thread, 500)
        forgotten = await memory.store.forgotten(audience)
        queries = [prose(4) for _ in range(100)]
        await report(
            f"{messages:,} messages in one chat", lambda q: past.search(db, audience, forgotten, q, 4), queries
        )
        pages = text("SELECT sum(pgsize) FROM dbstat WHERE name IN ('memory_postings', 'memory_passages')")
        print(f"the index takes {2 * await db.read(lambda db: db.scalar(pages)) / messages:.0f} bytes a turn")


if __name__ == "__main__":
    asyncio.run(recall())
    asyncio.run(search())
