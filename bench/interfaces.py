"""Times every chat command, page, API call and CLI verb, at a usual size and at ten times that.

    python -m bench.interfaces [PATTERN]

It finds them in the product itself. Each is tried with what the tables below give it, or else with nothing, and those
that are refused are named at the end. PATTERN picks some by name. The exit code is 1 if one is over its limit.
"""

import asyncio
import io
import json
import math
import re
import statistics
import sys
import tempfile
import time
import zipfile
from contextlib import AsyncExitStack
from itertools import count
from pathlib import Path

import httpx
import typer
from fastapi.routing import iter_route_contexts

from bench.filling import FIRST_USER, PASSWORD, SAID, USUAL, fill_database, numbers
from commands import dispatch
from hub.api.app import build
from hub.cli.app import app as verbs
from storage import tokens
from storage.database import open_database
from tests.harness import Process, reply, until
from tests.simulators.model import Answer, Model
from tests.simulators.telegram import Telegram
from tests.skills.making import make_skill, skill_text

REPEATS = 3
LIMITS_MS = {"/": 100, "GET": 100, "hubbub --help": 200}  # by how a name starts
ADMIN, GROUP = str(FIRST_USER), "9"

# A <word> stands for what `Stage.value` gives, afresh for each call.
COMMANDS = ["/goal pause", "/memory add <n> is my number", "/memory search quarterly report", "/memory export"]
COMMANDS += ["/remind in 5d <text>", "/schedule every weekday at 9am <text>", "/schedule all", "/schedule history 1"]
COMMANDS += ["/timezone berlin", "/model main", "/pair <pairings>", "/role Person 77", "/role <spare_people> guest"]
COMMANDS += ["/unpair <spare_people>", "/trace <messages>", "/skills review", "/language en"]
IN_A_GROUP = {"/replies", "/history", "/share"}
LAST = ("/compact", "/new", "/memory/clear", "DELETE /api/v1/memory", "/connection")
LAST += ("/off", "DELETE /api/v1/settings/channels/{name}")  # they take away what others work on
VERBS = {
    "chat": "--print <text>",
    "trace": "<messages>",
    "skills enable": "<skills>",
    "skills disable": "<spare_skills>",
    "skills install": "<skill_folder>",
    "skills remove": "<spare_skills>",
    "skills approve": "<drafts>",
    "skills reject": "<drafts>",
    "memory import": "<facts_file>",
    "schedule add": "in 5d <text>",
    "schedule remind": "in 5d <text>",
    "schedule edit": "<schedules> in 6d",
    "schedule hand": "<schedules> 1001",
    **{f"schedule {verb}": "<schedules>" for verb in ("show", "pause", "resume", "run", "preview", "history", "take")},
    "schedule delete": "<spare_schedules>",
    "token revoke": "<tokens>",
    "backup": "<new_file>",
    "person export": "3 <new_file>",
    "person erase": "<spare_people> --yes",
    "support-bundle": "<new_file>",
}
APART = ("tui", "serve", "restore")  # the last two are timed around the rest
SLOW = ("/export", "DELETE /api/v1/people/{person_id}")
ONCE = ("backup", "person", "doctor", "support-bundle", "setup")
RUN = {"assistant_id": "<assistants>", "input": {"messages": [{"role": "user", "content": "<text>"}]}}
MODEL = {"provider": "other", "base_url": "<model_url>", "api_key": "sk-fake-999"}
# By the end of a route's name. A page gets it as a form, and the API as JSON.
BODIES = {
    r"/agents(/\{name\})?": {"soul": "<text>"},
    "POST /agents": {"name": "agent<n>"},
    "/events": {"thread": "<spare_threads>", "text": "<text>", "key": "<n>"},
    "PUT .*/goal|POST .*/(memory|polish)": {"text": "<n> is my number"},
    "/messages|v1.*/stream|/files/.*": {"text": "<text>"},
    "/switch|PUT .*/skills/.*": {"on": True},
    "/role|PUT .*/pairings/.*|/approve": {"role": "member"},
    "/budget": {"tokens": 10**9},
    "/schedules": {"when": "in 5d", "text": "<text>"},
    "/settings(/general)?": {"language": "en", "timezone": "UTC"},
    r"/settings/models/\{name\}": MODEL,
    "/tokens": {"name": "bench"},
    "/verdict|/skill-drafts/.*": {"approve": True},
    "/rerun": {"message": "<message>"},
    "/mcp-servers": {"name": "off", "server": {"url": "<model_url>", "enabled": False}},
    "/mcp": {"name": "off", "server": '{"url": "<model_url>", "enabled": false}'},
    "langgraph.*/runs(/wait|/stream)?": RUN,
    "/state/checkpoint": {"checkpoint": {"checkpoint_id": "<state>"}},
    "/completions": {"model": "main", "messages": RUN["input"]["messages"]},
    "/login": {"password": PASSWORD},
    "/password": {"password": PASSWORD, "again": PASSWORD},
    "/login/link": {"code": "<link>"},
}
FORMS = {"suggestions": ["Go on"], "text": SAID}  # what the model fills in
QUERIES = {
    "GET .*/conversations": ["", "q=quarterly+report+team", "q=Person+77"],
    "GET .*/(people|memory)": ["", "q=report"],
    "GET /login/link": ["code=<link>"],
    "POST .*/messages": ["wait=true"],
    "POST .*/uploads": ["name=notes.txt"],
}
USES_UP = r"DELETE (?!.*/goal).*|.*/(delete|remove|unpair|off|goal.*)"


class Refused(Exception):
    pass


class Stage:
    """A running service with its data, and a sample of each thing that a call can name."""

    def __init__(self, hub, model, scale):
        self.hub, self.model, [self.telegram] = hub, model, hub.platforms
        self.sizes = {name: size * scale for name, size in USUAL.items()}
        self.scratch, self.spare_people, self.clients = hub.home.parent, count(100), {}
        self.steps, model.script = [], self.answer

    async def fill(self, stack):
        hub, sizes = self.hub, self.sizes
        await hub.start()  # which makes the owner
        await hub.connected()
        await hub.kill()
        await fill_database(hub.home, sizes)
        db = await open_database(None, hub.home / "hubbub.db")
        for person, who in enumerate(("owner", "admin", "member"), 1):
            url, token = f"http://127.0.0.1:{hub.port}", await db.write(tokens.issue, "api", person)
            client = httpx.AsyncClient(base_url=url, headers={"Authorization": f"Bearer {token}", "Origin": url})
            client.timeout, self.clients[who] = 120, await stack.enter_async_context(client)
        await db.close()
        for number in range(sizes["skills"]):
            make_skill(hub.home / "skills", f"skill-{number}")

    async def furnish(self):
        """What is made through the service itself."""
        sizes, words = self.sizes, SAID.split() * self.sizes["words sent"]
        self.text = " ".join(words[: sizes["words sent"]])
        for whose in ((), ("--for", f"telegram:{ADMIN}")):
            await self.verb("memory", "import", await self.value("facts_file"), *whose)
        for _ in range(sizes["web threads"]):
            await self.value("spare_threads")
        self.thread = await self.long_thread()
        paths = [f"/mnt/user-data/outputs/{number}.md" for number in range(sizes["files"])]
        writes = [("write_file", {"path": path, "content": self.text}) for path in paths]
        self.steps += [Answer(tools=writes[start : start + 10]) for start in range(0, len(writes), 10)]
        self.run = await self.api("POST", f"/threads/{self.thread}/messages?wait=true", {"text": "Write the files"})
        assert not self.steps, self.run
        draft = ("write_file", {"path": "standup/SKILL.md", "content": skill_text("standup")})
        self.steps += [Answer(tool=draft), Answer(tool=("save_skill_draft", {"path": "standup"}))]
        await reply(self.telegram, "1001", "/skill-creator go")
        await until(lambda: self.hub.rows("SELECT 1 FROM skill_versions"))
        self.job = await self.value("spare_schedules")
        while (await self.api("GET", "/overview"))["counting"]:
            await asyncio.sleep(0.1)

    def answer(self, call):
        if call.is_turn and self.steps:
            return self.steps.pop(0)
        for name, form in call.tools.items() if not call.is_turn else ():
            if filled := {key: FORMS[key] for key in form["parameters"].get("properties", ()) if key in FORMS}:
                return Answer(tool=(name, filled))
        return self.model.acknowledge(call)

    async def long_thread(self):
        said = [{"role": role, "text": SAID} for role in ("user", "assistant")]
        messages = said * (self.sizes["messages in the open thread"] // 2)
        return (await self.api("POST", "/threads", {"messages": messages}))["id"]

    async def api(self, method, path, body=None, root="/api/v1"):
        return (await self.clients["owner"].request(method, root + path, json=body)).raise_for_status().json()

    async def verb(self, *words):
        code, _, error = await self.hub.cli(*words, stdin="\n\n")
        if code:
            raise Refused(" ".join(error.split())[-90:])

    async def value(self, name):
        """A route's parameter is named by the segment before it, and is a `spare_` one where the call uses it up."""
        match name:
            case "threads" | "chat":
                return self.thread
            case "spare_threads":
                return (await self.api("POST", "/threads", {}))["id"]
            case "spare_people" | "spare_conversations":
                return next(self.spare_people)
            case "spare_schedules":
                return (await self.api("POST", "/schedules", {"when": "every 5d", "text": SAID, "reminder": True}))[
                    "id"
                ]
            case "spare_models":
                body = json.loads(await self.filled(json.dumps(MODEL)))
                await self.clients["owner"].put("/api/v1/settings/models/spare", json=body)
                return "spare"
            case "skill_folder":
                return make_skill(self.scratch, f"new-{next(numbers)}")
            case "spare_skills":
                await self.clients["owner"].post("/api/v1/skill-installs/archive", files=archive(n := next(numbers)))
                return f"new-{n}"
            case "facts_file":
                lines = [f"- Report {next(numbers)} is due in week {n % 52}" for n in range(self.sizes["facts"])]
                (file := self.scratch / "facts.md").write_text("\n".join(lines))
                return file
            case "spare_facts" | "memory":
                return (await self.api("POST", "/memory", {"text": f"Desk {next(numbers)} is free"}))["id"]
            case "tokens" | "spare_tokens":
                return (await self.api("POST", "/tokens", {"name": "bench"}))["id"]
            case "pairings" | "spare_pairings":
                return (await self.api("GET", "/pairings?limit=1"))["items"][0]["code"]
            case "dead-letters" | "spare_dead-letters":
                return (await self.api("GET", "/dead-letters?limit=1"))["items"][0]["id"]
            case "message":
                return (await self.api("GET", f"/threads/{self.thread}/messages?limit=1"))["items"][-1]["id"]
            case "state":
                state = await self.api("GET", f"/threads/{self.thread}/state", root="/api/langgraph")
                return state["checkpoint"]["checkpoint_id"]
            case "assistants" | "agents":
                return (await self.api("GET", "/agents"))["items"][0]["name"]
            case "link":
                return re.search(r"code=(\w+)", await reply(self.telegram, ADMIN, "/login"))[1]
        number = next(numbers)
        known = {
            "n": number,
            "new_file": self.scratch / f"{number}.out",
            "text": self.text,
            "model_url": self.model.url,
        }
        known |= {"runs": self.run["id"], "turns": self.run["turn"], "subagents": self.run["turn"], "people": 3}
        known |= {"conversations": 2, "messages": f"{self.sizes['people'] + 1:012x}", "schedules": self.job}
        known |= {"skills": "skill-0", "drafts": 1, "skill-drafts": 1, "files": "outputs/0.md", "action": "pause"}
        known |= {"models": "main", "channels": "telegram", "spare_channels": "telegram"}
        if name not in known:
            raise Refused(f"there is no sample of {name}")
        return known[name]

    async def filled(self, text):
        for name in set(re.findall(r"<([\w-]+)>", text)):
            text = text.replace(f"<{name}>", str(await self.value(name)))
        return text

    # Each of these prepares one call, and returns the seconds that it then takes.

    async def time_command(self, line):
        text, chat = await self.filled(line), GROUP if line in IN_A_GROUP else ADMIN
        bubbles = self.telegram.bubbles[chat]
        before, began = len(bubbles), time.perf_counter()
        await reply(self.telegram, chat, text, ADMIN, group=chat == GROUP)
        while before < (before := len(bubbles)):  # a long reply comes in parts
            await asyncio.sleep(0.03)
        return bubbles[-1].shown_at - began

    async def time_route(self, name, query, who):
        method, path = name.split()
        spare = "spare_" * bool(re.fullmatch(USES_UP, name))
        path = re.sub(r"([\w-]+)/\{.*?\}", rf"\1/<{spare}\1>", path.replace("{action}", "pause"))
        url, options = await self.filled(f"{path}?{query}"), {}
        if method not in ("GET", "DELETE"):
            found = [body for end, body in BODIES.items() if re.search(f"(?:{end})$", name)]
            body = json.loads(await self.filled(json.dumps({key: each[key] for each in found for key in each})))
            options = {"json" if re.match("/api/|/v1/", path) else "data": body}
        if name.endswith(("POST /skills", "/archive")):
            options = {"files": archive(next(numbers))}
        if name.endswith("/password"):  # which no token may set
            session = (await self.clients[who].post("/login", data={"password": PASSWORD})).cookies["hubbub_session"]
            options["headers"] = {"Authorization": "", "Cookie": f"hubbub_session={session}"}
        began = time.perf_counter()
        response = await self.clients[who].request(method, url.rstrip("?"), **options)
        if response.is_error:
            raise Refused(f"{response.status_code} {' '.join(response.text.split())[:80]}")
        return time.perf_counter() - began

    async def time_verb(self, line):
        words, began = (await self.filled(line)).split(), time.perf_counter()
        await self.verb(*words)
        return time.perf_counter() - began

    async def time_start(self):
        began = time.perf_counter()
        await self.hub.start()
        await self.hub.connected()
        return time.perf_counter() - began


def archive(number):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as file:
        file.writestr(f"new-{number}/SKILL.md", skill_text(f"new-{number}"))
    return {"archive": ("pack.zip", packed.getvalue())}


def verbs_under(command, *path):
    if not hasattr(command, "commands"):
        return [" ".join(path)]
    return [verb for name, each in command.commands.items() for verb in verbs_under(each, *path, name)]


def calls(stage):
    """Each name, how often to time it, and the ways to: a page is read as the owner, an admin and a member."""
    for line in [*(f"/{name}" for name in dispatch.COMMANDS), *COMMANDS]:
        yield line, 1 if line in LAST else REPEATS, [(stage.time_command, line)]
    routes = [each for each in iter_route_contexts(build(None).routes) if each.methods and "{rest:" not in each.path]
    names = [f"{method} {each.path}" for each in routes for method in sorted(each.methods - {"HEAD"})]
    for name in sorted(names, key=lambda name: not name.startswith("GET")):
        for query in next((found for pattern, found in QUERIES.items() if re.fullmatch(pattern, name)), [""]):
            readers = stage.clients if name.startswith("GET") and not name.endswith(SLOW) else ["owner"]
            ways = [(stage.time_route, name, query, who) for who in readers]
            yield f"{name}?{query}".rstrip("?"), 1 if name.endswith((*LAST, *SLOW)) else REPEATS, ways
    for verb in ["--help", *verbs_under(typer.main.get_command(verbs))]:
        if verb not in APART:
            way = (stage.time_verb, f"{verb} {VERBS.get(verb, '')}")
            yield f"hubbub {verb}", 1 if verb.startswith(ONCE) else REPEATS, [way]


async def measure(scale, pattern):
    """For each name, the slowest way's median in milliseconds, or why it was refused."""
    results = {}
    async with AsyncExitStack() as stack:
        model, telegram = Model(), Telegram()
        for simulator in (model, telegram):
            await simulator.start()
            stack.push_async_callback(simulator.stop)
        home = Path(stack.enter_context(tempfile.TemporaryDirectory()), "home")
        hub = Process(home, model, [telegram], logging={"level": "error"})
        stack.push_async_callback(hub.stop)
        await (stage := Stage(hub, model, scale)).fill(stack)
        results["hubbub serve"] = 1000 * await stage.time_start()
        await stage.furnish()
        for name, repeats, ways in sorted(calls(stage), key=lambda call: [call[0].endswith(end) for end in LAST[::-1]]):
            for timer, *arguments in ways if re.search(pattern, name) else ():
                try:
                    median = round(1000 * statistics.median([await timer(*arguments) for _ in range(repeats)]))
                    results[name] = max(median, results.get(name, 0))
                except Refused as why:
                    if name not in results:
                        results[name] = str(why)
                        break
            if name in results:
                print(f"size {scale}: {name}: {results[name]}", file=sys.stderr)
        if re.search(pattern, "hubbub restore"):
            await stage.verb("backup", saved := str(stage.scratch / "saved.tar.gz"))
            await hub.stop()
            results["hubbub restore"] = 1000 * await stage.time_verb(f"restore {saved} --replace")
    return results


async def main(pattern=""):
    print("The usual size:", ", ".join(f"{size:,} {name}" for name, size in USUAL.items()), flush=True)
    usual, large = [await measure(scale, pattern) for scale in (1, 10)]
    refused = {name: why for round_ in (usual, large) for name, why in round_.items() if isinstance(why, str)}
    timed, over = sorted(usual.keys() - refused.keys(), key=large.get), []
    print(f"{'usual':>8}{'tenfold':>9}  milliseconds")
    for name in timed:
        print(f"{usual[name]:8.0f}{large[name]:9.0f}  {name}")
        limit = next((most for start, most in LIMITS_MS.items() if name.startswith(start)), math.inf)
        over += [name] if large[name] > limit and not name.endswith(SLOW) else []
    for name, why in (refused | {"hubbub tui": "it takes over the terminal"}).items():
        print(f"Not timed: {name}: {why}")
    print(f"{len(timed)} timed. Over their limit: {', '.join(over) or 'none'}")
    return not over


if __name__ == "__main__":
    sys.exit(not asyncio.run(main(*sys.argv[1:])))
