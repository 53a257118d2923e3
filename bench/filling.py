"""Fills a database with the people, threads and messages of a large installation."""

import json
import sqlite3
import time
from contextlib import closing
from itertools import count

from argon2 import PasswordHasher

from agent.memory.words import terms
from storage import accounts, audit, conversations, logins, memory_index, pairings, people, schedules, scopes, tokens
from storage.database import open_database
from storage.memory_audience import Audience, change_shelf, hold_shelves
from storage.schedules import Job, Place, Rule, Task

# Every person has a thread of 100 messages, and a tenth a job.
USUAL = {"people": 1000, "audit entries": 1000, "facts": 100, "messages in the open thread": 100, "web threads": 20}
USUAL |= {"requests to be let in": 50, "own jobs": 15, "tokens": 10, "skills": 10, "files": 10, "words sent": 60}
TURNS_EACH, FIRST_USER, PASSWORD = 50, 1000, "a long password"
SAID = "Please sum up the quarterly report for the team and list what is still open"
numbers = count(1)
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
  :said, 1, n % 499 > 0, n, 0, 0, '', at + 2, at + 2.1 FROM n;
INSERT INTO memory_passages SELECT t, (n - 1) / :threads + 1, t, 2 * n, 2 * n + 1 FROM n;
INSERT INTO memory_cursors (thread_id, job, last_row, failures) SELECT id, job, 2 * :turns + 1, 0
  FROM threads, (SELECT 'index' AS job UNION SELECT 'learn')
"""


async def fill_database(home, sizes):
    """Of an installation that has been started once, and nothing more."""
    db = await open_database(None, home / "hubbub.db")
    account = await db.write(add_people, sizes)
    await db.close()
    values = {"turns": sizes["people"] * TURNS_EACH, "threads": sizes["people"], "now": time.time()}
    with closing(sqlite3.connect(home / "hubbub.db")) as raw, raw:
        raw.execute("PRAGMA cache_size = -400000")
        for statement in FILL.split(";"):
            raw.execute(statement, values | {"account": account, "said": json.dumps({"text": SAID})})


def add_people(db, sizes):
    """Each with a thread and its index. Returns their account."""
    account = accounts.register(
        db, platform="telegram", bot_id="4242", team="", name="telegram", workspace="", command_prefix="/"
    )
    words, workspace = terms(SAID), account.workspace_id

    def add_job(person_id, here):
        task, rule = Task(SAID, True, (Place(here, "here"),)), Rule("UTC", cron="0 9 1 1 *")
        job = Job(0, workspace, person_id, None, here, False, "paused", None, 0, rule, task)
        schedules.add(db, job, f"bench {next(numbers)}", in_terminal=False)

    for number in range(sizes["people"]):
        user, group = str(FIRST_USER + number), number % 10 == 9
        person = people.pair(db, account, user, f"Person {number}", "member" if number else "admin")
        here = conversations.enter(db, account.id, user, "", user_id=None if group else user, route="", addressed_at=0)
        conversations.name_thread(db, conversations.new_thread(db, here), SAID)
        scope = scopes.chat(account.id, user) if group else scopes.person(person.id)
        [shelf] = hold_shelves(db, Audience((scope,), ""), "past")
        memory_index.add(db, shelf.id, dict.fromkeys(range(1, TURNS_EACH + 1), words))
        change_shelf(db, shelf.id, grown=TURNS_EACH, last_number=TURNS_EACH)
        for _ in range(int(group) if number else sizes["own jobs"]):
            add_job(person.id, here)
    for number in range(sizes["requests to be let in"]):
        pairings.ask(db, account.id, f"stranger{number}", "Stranger", "en", here)
    for _ in range(sizes["audit entries"]):
        audit.add(db, workspace, 2, "person.role", "#3 member")
    for _ in range(sizes["tokens"]):
        tokens.issue(db, "api", 2, "bench")
    logins.set_password_hash(db, PasswordHasher().hash(PASSWORD))
    return account.id
