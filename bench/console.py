"""Times every page and list call over a large database: `python -m bench.console [threads]`.

Each thread has 100 messages, all from the last 13 days. A tenth of the threads are groups.
"""

import asyncio
import json
import sqlite3
import statistics
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import httpx
from sqlalchemy import Connection

from agent.memory.words import terms
from storage import accounts, conversations, memory_index, people, schedules, scopes, tokens
from storage.database import open_database
from storage.memory_audience import Audience, change_shelf, hold_shelves
from storage.schedules import Job, Place, Rule, Task
from tests.harness import Process
from tests.simulators.model import Model
from tests.simulators.telegram import Telegram

TURNS_EACH, FIRST_USER, REPEATS, LIMIT_MS = 50, 1000, 5, 100
SAID = "Please sum up the quarterly report for the team and list what is still open"
# Turn n is in thread n % threads + 1, as if everyone wrote in rotation.
FILL = """
CREATE TEMP TABLE n AS WITH RECURSIVE up(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM up WHERE n < :turns)
  SELECT n, n % :threads + 1 AS t, :now - 13 * 86400.0 * (:turns - n) / :turns AS at FROM up;
INSERT INTO inbox (id, account_id, chat, message_id, conversation_id, person_id, kind, express, state, turn_id, trace,
  received_at, ready_at, body) SELECT n, :account, t, n, t, t + 1, 'message', 0, 'done', n, printf('%012x', n), at, at,
  :said FROM n;
INSERT INTO turns (id, conversation_id, thread_id, person_id, inbox_id, state, attempts, started_at, finished_at, model,
  input_tokens, output_tokens, cached_tokens, context_tokens, error) SELECT n, t, t, t + 1, n,
  iif(n % 499, 'answered', 'model_down'), 1, at + 0.002, at + 2, 'main', 900, 90, 0, 990, '' FROM n;
INSERT INTO transcript (id, thread_id, turn_id, role, body, created_at) SELECT 2 * n + later, t, n,
  iif(later, 'assistant', 'user'), :said, at + 0.003 + later FROM n CROSS JOIN (SELECT 0 AS later UNION SELECT 1);
INSERT INTO outbox (account_id, chat, conversation_id, inbox_id, key, state, body, parts, parts_sent, message_id,
  failures, maybe_doubled, error, created_at, finished_at) SELECT :account, t, t, n, n, iif(n % 499, 'sent', 'dead'),
  :said, 1, 1, n, 0, 0, '', at + 2, at + 2.1 FROM n;
INSERT INTO memory_passages SELECT t, (n - 1) / :threads + 1, t, 2 * n, 2 * n + 1 FROM n;
INSERT INTO memory_cursors (thread_id, job, last_row, failures) SELECT id, job, 2 * :turns + 1, 0
  FROM threads, (SELECT 'index' AS job UNION SELECT 'learn')
"""


def add_people(db: Connection, count: int) -> int:
    """Each with a thread, its index, and for one in ten a job. Returns their account."""
    account = accounts.register(
        db, platform="telegram", bot_id="4242", team="", name="telegram", workspace="", command_prefix="/"
    )
    words = terms(SAID)
    for number in range(count):
        user, group = str(FIRST_USER + number), number % 10 == 9
        person = people.add(db, account, user, f"Person {number}")
        here = conversations.enter(db, account.id, user, "", user_id=None if group else user, route="", addressed_at=0)
        conversations.name_thread(db, conversations.new_thread(db, here), SAID)
        scope = scopes.chat(account.id, user) if group else scopes.person(person.id)
        [shelf] = hold_shelves(db, Audience((scope,), ""), "past")
        memory_index.add(db, shelf.id, dict.fromkeys(range(1, TURNS_EACH + 1), words))
        change_shelf(db, shelf.id, grown=TURNS_EACH, last_number=TURNS_EACH)
        if group:
            task, rule = Task(SAID, False, (Place(here, user),)), Rule("UTC", cron="0 9 1 1 *")
            job = Job(0, account.workspace_id, person.id, None, here, False, "paused", None, 0, rule, task)
            schedules.add(db, job, user, in_terminal=False)
    return account.id


async def fill(hub: Process, threads: int) -> dict[str, str]:
    """Returns a token for the owner, an admin and a member."""
    db = await open_database(None, hub.home / "hubbub.db")
    account = await db.write(add_people, threads)
    await db.write(people.set_role, await db.read(people.by_own_id, 2), "admin")
    issued = {who: await db.write(tokens.issue, "api", n) for n, who in enumerate(("owner", "admin", "member"), 1)}
    await db.close()
    values = {"turns": threads * TURNS_EACH, "threads": threads, "now": time.time(), "account": account}
    with closing(sqlite3.connect(hub.home / "hubbub.db")) as raw, raw:
        raw.execute("PRAGMA cache_size = -400000")
        for statement in FILL.split(";"):
            raw.execute(statement, values | {"said": json.dumps({"text": SAID})})
    return issued


def paths(threads: int) -> list[str]:
    reference = f"{threads + 1:012x}"  # an early message of the member's
    both = ["/conversations", f"/conversations?cursor={threads * 99}", "/conversations?q=quarterly+report+team"]
    both += ["/conversations?q=Person+77", "/conversations?q=nothing", "/conversations/2", "/conversations/10"]
    both += ["/dead-letters", "/people", "/people?q=nobody", "/people/3", "/schedules", "/schedules/1", "/memory"]
    both += ["/agents", "/skills", "/tokens", "/audit"]
    pages = ["/", "/chat", "/mcp", "/settings", f"/conversations/messages/{reference}"]
    calls = ["/overview", "/pairings", "/models", "/skill-drafts", "/mcp-servers", "/threads", f"/messages/{reference}"]
    return [*pages, *both, *(f"/api/v1{path}" for path in (*calls, *both))]


async def timed(client: httpx.AsyncClient, path: str) -> list[float]:
    """Milliseconds for each call; none if this person may not see it."""
    times = []
    for _ in range(1 + REPEATS):
        began = time.perf_counter()
        response = await client.get(path)
        if response.status_code in (303, 403, 404):
            return []
        response.raise_for_status()
        times.append(1000 * (time.perf_counter() - began))
    return times


async def measure(url: str, issued: dict[str, str], threads: int) -> float:
    """Returns the slowest median."""
    slowest = 0.0
    for who, token in issued.items():
        async with httpx.AsyncClient(base_url=url, headers={"Authorization": f"Bearer {token}"}, timeout=60) as client:
            await client.get("/api/v1/models")  # the first request of all loads the API
            began = time.perf_counter()
            while (await client.get("/api/v1/overview")).json().get("counting"):
                await asyncio.sleep(0.2)
            print(f"{who}: the charts were complete after {time.perf_counter() - began:.1f} s")
            for path in paths(threads):
                if times := await timed(client, path):
                    slowest = max(slowest, median := statistics.median(times[1:]))
                    print(f"{who:7}{path:52}{median:7.1f} ms (first {times[0]:.0f})")
    return slowest


async def main(threads: int) -> bool:
    model, telegram = Model(), Telegram()
    await model.start()
    await telegram.start()
    with tempfile.TemporaryDirectory() as folder:
        hub = Process(Path(folder, "home"), model, [telegram])
        try:
            await hub.start()  # which makes the owner
            await hub.connected()
            await hub.kill()
            issued = await fill(hub, threads)
            await hub.start()
            await hub.connected()
            slowest = await measure(f"http://127.0.0.1:{hub.config['server']['port']}", issued, threads)
        finally:
            await hub.stop()
            await telegram.stop()
            await model.stop()
    print(f"{2 * TURNS_EACH * threads:,} messages in {threads:,} threads: the slowest median is {slowest:.1f} ms")
    return slowest < LIMIT_MS


if __name__ == "__main__":
    sys.exit(not asyncio.run(main(int(sys.argv[1]) if sys.argv[1:] else 10_000)))
