"""/memory."""

import json
import re
import unicodedata
from datetime import UTC, datetime

from agent.memory.audiences import keeper
from agent.memory.formats import MOST_CHARACTERS, Item, to_markdown
from agent.memory.toolset import Memory
from commands.registry import Context, Reply, command
from commands.voice import later, literal
from storage import memory_audience
from storage.memory import Draft, Fact
from storage.memory_audience import Audience

PAGE = 30
FOUND = 10
_ARGUMENTS = later("[add text | forget n | search text | clear | export | on | off | workspace …]")


@command("memory", _ARGUMENTS, personal=True)
async def memory(ctx: Context, text: str) -> str | Reply:
    """Show or change what I remember"""
    say, toolset = ctx.voice.say, ctx.hub.toolset(Memory)
    who, agent = ctx.requester, keeper(await ctx.profile())
    verb, rest = _split(text)
    if verb in ("on", "off") and not rest:
        await toolset.switch(ctx.person.id, off=verb == "off")
        if verb == "on":
            return say("Your memory is on.")
        return say("Your memory is off: I neither use nor add to it. {p}memory clear in private erases it.")
    if verb == "transfer" and ctx.owner and rest.startswith("{"):
        answer = await _transfer(ctx, json.loads(rest))
        await ctx.db.write(ctx.blank, "/memory transfer …")  # or the facts would stay where forgetting does not look
        return answer
    if verb != "workspace":
        return await _Facts(ctx, await toolset.audience(who, agent), "memory").do(verb, rest)
    verb, rest = _split(rest)
    if verb in ("add", "forget", "clear"):
        if ctx.person.role != "admin":
            return Reply(say("Only an admin can change the workspace's facts."), failed=True)
        await ctx.db.write(ctx.note, f"memory.{verb}", "workspace")
    return await _Facts(ctx, Audience.of_workspace(who.workspace_id, agent), "memory workspace").do(verb, rest)


def _split(text: str) -> tuple[str, str]:
    verb, rest = [*text.split(None, 1), "", ""][:2]
    return unicodedata.normalize("NFKC", verb).lower(), rest


def _listed(facts: list[Fact]) -> str:
    # Not a Markdown list, which would be numbered afresh.
    return "\n".join(f"{fact.number}\\. {literal(fact.text)}" for fact in facts)


def _exported(facts: list[Fact], form: str) -> str:
    if form != "json":
        return to_markdown([fact.text for fact in facts])
    records = [
        {"text": fact.text, "core": fact.core, "source": fact.source}
        | {"created_at": datetime.fromtimestamp(fact.created_at, UTC).isoformat(timespec="seconds")}
        for fact in facts
    ]
    return json.dumps({"facts": records}, ensure_ascii=False, indent=1).replace("`", "\\u0060") + "\n"


class _Facts:
    """One audience's facts. They can be seen and erased while memory is off."""

    def __init__(self, ctx: Context, audience: Audience, name: str) -> None:
        self._ctx, self.say, self._name = ctx, ctx.voice.say, name
        self._off, self._audience = audience.off, audience._replace(off=False)
        self._toolset = ctx.hub.toolset(Memory)
        self._store, self._meter = self._toolset.store, ctx.meter()

    async def do(self, verb: str, rest: str) -> str | Reply:
        plain = unicodedata.normalize("NFKC", rest).lower()
        match verb:
            case "" | "list" if re.fullmatch(r"([1-9][0-9]{0,5})?", plain):
                return await self._list(int(plain or 1))
            case "add" if rest:
                return await self._add(" ".join(rest.split()))
            case "forget" if re.fullmatch(r"(#?[0-9]{1,9}(?:[\s,.、]+|$)){1,500}", plain):
                return await self._forget({int(number) for number in re.findall("[0-9]+", plain)})
            case "search" if rest:
                return await self._search(rest)
            case "clear" if plain in ("", "confirm", "yes"):
                return await self._clear(confirmed=bool(plain))
            case "export" if plain in ("", "markdown", "md", "json"):
                return await self._export(plain)
        return self._ctx.usage("memory")

    async def _list(self, page: int) -> str:
        say, facts = self.say, await self._store.own(self._audience)
        start = min(page - 1, max(0, len(facts) - 1) // PAGE) * PAGE
        if facts:
            parts = [
                _listed(facts[start : start + PAGE]),
                say("{p}{name} forget and a number erases one.", name=self._name),
            ]
        else:
            parts = [say("I remember nothing here. {p}{name} add saves a fact.", name=self._name)]
        if (more := len(facts) - start - PAGE) > 0:
            parts.append(say("{count} more: {p}{name} list {page}", count=more, name=self._name, page=page + 1))
        if self._off:
            parts.append(say("Your memory is off. {p}memory on turns it on."))
        return "\n\n".join(parts)

    async def _export(self, form: str) -> str | Reply:
        if not (facts := await self._store.own(self._audience)):
            return await self._list(1)
        if self._ctx.aside:  # everyone would see a file
            return f"```\n{_exported(facts, form)}```"
        file = "memory.json" if form == "json" else "memory.md", _exported(facts, form).encode()
        return Reply(self.say("Facts in the file: {count}.", count=len(facts)), file=file)

    async def _add(self, text: str) -> str | Reply:
        if not self._ctx.settings.memory.enabled:
            return Reply(self.say("Memory is turned off for this installation."), failed=True)
        if self._off:
            return Reply(self.say("Your memory is off. {p}memory on turns it on."), failed=True)
        if len(text) > MOST_CHARACTERS:
            return Reply(self.say("A fact may have at most {count} characters.", count=MOST_CHARACTERS), failed=True)
        ids = await self._store.add(self._audience, [Draft(text, "command", self._ctx.person.id)], self._meter)
        return f"{self.say('Remembered:')}\n{_listed(await self._store.get(self._audience, ids))}"

    async def _forget(self, numbers: set[int]) -> str | Reply:
        ids = {fact.number: fact.id for fact in await self._store.own(self._audience)}
        if unknown := numbers - ids.keys():
            problem = later("There is no fact {number}, so nothing was erased. {p}{name} lists them.")
            return Reply(self.say(problem, number=min(unknown), name=self._name), failed=True)
        await self._store.forget(self._audience, [ids[number] for number in numbers])
        return self.say("Forgotten: {numbers}", numbers=", ".join(map(str, sorted(numbers))))

    async def _search(self, query: str) -> str:
        if len(self._audience.own) > 1:
            await self._store.own(self._audience)  # settles the numbers
        found = await self._store.search(self._audience, query, FOUND, None if self._off else self._meter)
        shared = "\n".join(f"- {literal(fact.text)}" for fact in found if fact.scope not in self._audience.own)
        own = _listed([fact for fact in found if fact.scope in self._audience.own])
        parts = [own, shared and self.say("From the workspace:"), shared]
        return "\n\n".join(filter(None, parts)) or self.say("I found nothing like that.")

    async def _clear(self, *, confirmed: bool) -> str | Reply:
        say = self.say
        if self._ctx.conversation.group and self._ctx.person.role != "admin":
            return Reply(say("Only an admin can clear a group's memory."), failed=True)
        if confirmed:
            return say("Cleared. Facts erased: {count}.", count=await self._toolset.clear(self._audience))
        question = say(
            "This erases every fact here ({count}) and takes past conversations out of my search. "
            "Send {p}{name} clear confirm to go on.",
            count=len(await self._store.own(self._audience)),
            name=self._name,
        )
        return Reply(question, [(say("Confirm"), f"/{self._name} clear confirm")])


async def _transfer(ctx: Context, order: dict[str, str]) -> str | Reply:
    """What `hubbub memory` sends. Its replies are for that program, and in English like the rest of it."""
    toolset, who, agent, whose = ctx.hub.toolset(Memory), ctx.requester, order["agent"], order["whose"]
    if agent and not (agent in ctx.settings.agents and ctx.settings.agents[agent].own_memory):
        return Reply(f"no agent named {agent} has own_memory", failed=True)
    audience = await (ctx.db.read(memory_audience.named, whose, agent) if whose else toolset.audience(who, agent))
    if not audience:
        return Reply(f"Hubbub does not know {whose}: give workspace, workspace:NAME or CHANNEL:ID", failed=True)
    before = await toolset.store.own(audience)
    if "items" not in order:
        return Reply(f"```\n{_exported(before, order['form'])}```", secret=True)
    items = [Item._make(each) for each in order["items"]]
    drafts = [Draft(item.text, "import", core=item.core, created_at=item.created_at) for item in items]
    ids = await toolset.store.add(audience, drafts, ctx.meter())
    new = len(set(ids) - {fact.id for fact in before})
    return f"Imported {new}; {len(items) - new} were known already."
