"""Sends messages through real processes while everything around them fails. `make chaos` runs it at full size."""

import argparse
import asyncio
import random
import re
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import AsyncExitStack, suppress
from pathlib import Path

from tests.benchmark.measure import REFS, UncheckedTelegram
from tests.harness import Process
from tests.programs import running_postgres
from tests.simulators.model import Answer, Model
from tests.simulators.slack import Slack

FAULTS = (
    *("lost", "out of order", "two turns at once", "doubled", "left unfinished"),
    *("died by itself", "set aside too readily", "errors", "violations"),
)
ERRORS = "skipped a message|turn failed|background work failed|could not deliver"
EXCUSED = "doubled after an unknown outcome, on Telegram"
STALL_SECONDS = 120


class WatchfulModel(Model):
    """Notes each request that comes while another for the same thread is open."""

    def __init__(self):
        super().__init__()
        self.open, self.overlaps, self.words, self.script = Counter(), [], 3, self._answer

    def _answer(self, call):
        """A fifth of the threads get a tool call, and a fifth an answer slow enough for previews."""
        kind, answer = int(re.search(r"thread(\d+)x", call.text())[1]) // 2 % 5, self.acknowledge(call)
        self.think, self.talk = 0.1, 0.1
        if kind == 0 and call.body["messages"][-1]["role"] == "user":
            return Answer(tool=("write_file", {"path": "note.txt", "content": "plum"}))
        if kind == 1:  # the acknowledgements come last and together, so that no preview passes for an answer
            self.talk, answer.pieces = 1.2, [*"thinking ", answer.text]
        return answer

    async def _complete(self, request):
        thread = re.search(r"thread\d+x", await request.text())[0]
        if self.open[thread]:
            self.overlaps.append(time.monotonic())
            print(f"{thread} had two requests open at {time.strftime('%X')}")
        self.open[thread] += 1
        try:
            return await super()._complete(request)
        finally:
            self.open[thread] -= 1
            self.calls.clear()


class Chaos:
    def __init__(self, chance, hubs, postgres, telegram, slack, model):
        self.chance, self.hubs, self.postgres = chance, hubs, postgres
        self.telegram, self.slack, self.model = telegram, slack, model
        self.sent, self.done, self.thawed_at = {}, Counter(), []
        self.free, self.restarting = list(hubs), asyncio.Lock()

    async def talk(self, messages, threads, rate):
        places, began = [((self.telegram, self.slack)[n % 2], str(n)) for n in range(1, threads + 1)], time.monotonic()
        for number in range(messages):
            platform, chat = places[number] if number < threads else self.chance.choice(places)
            self.sent.setdefault((platform, chat), []).append(ref := next(REFS))
            await platform.say(chat, chat, f"thread{chat}x ref{ref}x")
            await asyncio.sleep(began + number / rate - time.monotonic())

    async def disturb(self, talking, pause):
        """Each kind of fault in turn, in a shuffled order, and overlapping."""
        kinds = [self.kill, self.freeze, self.drop_sockets, self.too_many_requests, self.bad_gateway, self.lose_replies]
        kinds += [self.restart_database, self.drop_sessions, self.terminate] if self.postgres else [self.kill]
        async with asyncio.TaskGroup() as running:
            while not talking.done():
                for fault in self.chance.sample(kinds, len(kinds)):
                    await asyncio.sleep(self.chance.uniform(0, 2 * pause))
                    running.create_task(fault())

    async def _to_a_process(self, name, harm):
        while not self.free:
            await asyncio.sleep(0.1)
        hub = self.free.pop(self.chance.randrange(len(self.free)))
        self.done[name] += 1
        self.done["died by itself"] += hub.process.returncode is not None
        await harm(hub)
        while (await hub.health())["status"] == "absent":
            if hub.process.returncode is not None:  # as a supervisor would, also if the database was down
                await hub.start()
            await asyncio.sleep(0.2)
        self.free.append(hub)

    async def kill(self):
        await self._to_a_process("kill -9", lambda hub: hub.signal(signal.SIGKILL))

    async def terminate(self):
        await self._to_a_process("SIGTERM", lambda hub: hub.signal(signal.SIGTERM))

    async def freeze(self):
        seconds = (8, 1, 12, 4)[self.done["SIGSTOP"] % 4] if self.postgres else 1

        async def harm(hub):
            with suppress(ProcessLookupError):
                hub.process.send_signal(signal.SIGSTOP)
                await asyncio.sleep(seconds)
                self.thawed_at.append(time.monotonic())
                hub.process.send_signal(signal.SIGCONT)
            await asyncio.sleep(2)

        await self._to_a_process("SIGSTOP", harm)

    async def restart_database(self):
        self.done["database restarts"] += 1
        async with self.restarting:
            await asyncio.to_thread(self.postgres.control, "restart", "immediate")

    async def drop_sessions(self):
        self.done["dropped sockets"] += 1
        some = "application_name LIKE 'hubbub-%' AND datname = current_database() AND random() < 0.5"
        with suppress(Exception):  # it may be restarting
            await asyncio.to_thread(
                self.hubs[0].rows, f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE {some}"
            )

    async def drop_sockets(self):
        self.done["dropped sockets"] += 1
        await self.telegram.drop_connection()
        await self.slack.drop_connection()

    async def too_many_requests(self):
        async def refuse(method, params):
            return (429, "Too Many Requests", {"retry_after": 1}) if method == "sendmessage" else None

        self.done["spells of 429"] += 1
        self.slack.fail["chat.postMessage"] += [429] * 3
        self.telegram.intercept = refuse
        await asyncio.sleep(1)
        self.telegram.intercept = None

    async def bad_gateway(self):
        self.done["spells of 502"] += 1
        self.slack.fail["chat.postMessage"] += [502] * 3
        self.telegram.sends_fail_until = time.perf_counter() + 1

    async def lose_replies(self):
        self.done["lost replies"] += 2
        self.telegram.lose_response.add("sendmessage")
        self.slack.lose_response.add("chat.postMessage")

    def answers(self, platform, chat):
        return [int(number) for number in re.findall(r"ack(\d+)x", platform.transcript(chat))]

    def numbers(self, sql):
        return {int(n) for row in self.hubs[0].rows(sql) for n in re.findall(r"(?:ref|ack)(\d+)x", row["body"])}

    def missing(self):
        aside = self.numbers("SELECT body FROM inbox JOIN turns ON turns.id = turn_id WHERE turns.state = 'set_aside'")
        return {n for place, sent in self.sent.items() for n in {*sent} - {*self.answers(*place)}} - aside, aside

    async def settle(self):
        left, moved_at = None, time.monotonic()
        while left != 0 and time.monotonic() - moved_at < STALL_SECONDS:
            if left != (left := len(self.missing()[0])):
                moved_at = time.monotonic()
            await asyncio.sleep(0.5)
        with suppress(TimeoutError):
            await self.hubs[0].idle()

    def verdict(self):
        lost, aside = self.missing()
        unknown = self.numbers("SELECT body FROM outbox WHERE maybe_doubled")
        found = Counter(dict.fromkeys([*FAULTS, EXCUSED], 0))
        found.update({"lost": len(lost), "set aside after three crashes, and told": len(aside)})
        for (platform, chat), sent in self.sent.items():
            answers = self.answers(platform, chat)
            if [*dict.fromkeys(answers)] != [n for n in sent if n in answers]:
                found["out of order"] += 1
                print(f"{platform.name} {chat} was sent {sent}, and answered {answers}")
            for number in (number for number, times in Counter(answers).items() if times > 1):
                excused = platform is self.telegram and number in unknown
                found[EXCUSED if excused else "doubled"] += 1
        rows, logs = self.hubs[0].rows, "".join(hub.log for hub in self.hubs)
        told = sum(platform.transcript(chat).count("set it aside") for platform, chat in self.sent)
        turns_aside = len(rows("SELECT 1 FROM turns WHERE state = 'set_aside'"))
        found["lost"] += max(0, turns_aside - told)
        for line in re.findall(f".*(?:{ERRORS}).*", logs):
            found["errors"] += 1
            print(line)
        found["left unfinished"] += len(rows("SELECT 1 FROM turns WHERE state NOT IN ('answered', 'set_aside')"))
        found["left unfinished"] += len(rows("SELECT 1 FROM outbox WHERE state <> 'sent'"))
        found["violations"] += len(self.telegram.violations + self.slack.violations)
        found["take-overs from a frozen process"] = logs.count('"frozen": true')
        found["take-overs from a dead one"] = logs.count('"frozen": false')
        # A turn is set aside only if it ran alone, so each crash from the third on accounts for at most one.
        crashes = self.done["kill -9"] + logs.count('"frozen": ')
        found["set aside too readily"] += max(0, turns_aside - max(0, crashes - 2))
        # A thawed process may still send the request that it had ready. It can store nothing of the answer.
        found["two turns at once"] += sum(
            not any(0 <= at - t < 1 for t in self.thawed_at) for at in self.model.overlaps
        )
        found.update(self.done)
        return dict(found)


async def run(home, postgres, *, messages, threads, rate, pause, seed):
    """On three processes, or on one with SQLite if there is no `postgres`. Returns the counts."""
    servers = telegram, slack, model = UncheckedTelegram(), Slack(rate_limits=False), WatchfulModel()
    async with AsyncExitStack() as stack:
        for server in servers:
            await server.start()
            stack.push_async_callback(server.stop)
        database = {"url": postgres.ready_database()} if postgres else {}
        first = Process(home, model, (telegram, slack), database=database, memory={"learn": False})
        hubs = [first, first.peer(), first.peer()] if postgres else [first]
        for hub in hubs:
            await hub.start()
            stack.push_async_callback(hub.stop)
        for hub in hubs:
            await hub.connected()
        chaos = Chaos(random.Random(seed), hubs, postgres, telegram, slack, model)
        talking = asyncio.create_task(chaos.talk(messages, threads, rate))
        await chaos.disturb(talking, pause)
        await talking
        await chaos.settle()
        await chaos.talk(threads, threads, 10 * rate)  # with no later fault or message to wake what is stuck
        await chaos.settle()
        return chaos.verdict()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"messages": 10_000, "threads": 500, "rate": 20, "pause": 4, "seed": 1}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--keep", type=Path, help="a new folder to use as the home, so that the logs stay")
    options = vars(parser.parse_args())
    with running_postgres(synced=True) as postgres, tempfile.TemporaryDirectory() as folder:
        found = asyncio.run(run(options.pop("keep") or Path(folder, "home"), postgres, **options))
    print(*(f"{count:6} {what}" for what, count in found.items()), sep="\n")
    sys.exit(any(found[each] for each in FAULTS))


if __name__ == "__main__":
    main()
