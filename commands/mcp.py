"""/mcp and /secret."""

import re

from agent.mcp.link import Link
from agent.mcp.toolset import Mcp
from commands.registry import Context, Reply, command
from commands.voice import Voice, later
from storage import secrets

SHORTEST_SECRET, LONGEST_SECRET = 6, 8000  # a shorter one would be redacted out of ordinary words
_ASSIGNMENT = re.compile(r"(\w*)\s*[=:：]?\s*(.*)", re.DOTALL)
_STATES = {
    "connecting": later("{name}: connecting"),
    "up": later("{name}: connected, {count} tools"),
    "idle": later("{name}: connects when needed, {count} tools"),
    "down": later("{name}: down ({reason})"),
}


@command("mcp", admin=True)
async def mcp(ctx: Context, text: str) -> str:
    """Show the state of each MCP server"""
    say, toolset = ctx.voice.say, ctx.hub.toolset(Mcp)
    await toolset.refresh()
    lines = []
    if toolset.problem:
        lines.append(say("The last edit is ignored: {problem}", problem=toolset.problem))
    for name, server in toolset.servers.items():
        links = [link for link in toolset.links.values() if link.name == name]
        if server.personal:
            failing = sum(link.state == "down" for link in links)
            message = later("{name}: secrets are set by {count} of the team; it is down for {failing} of them")
            lines.append("- " + say(message, name=name, count=len(links), failing=failing))
        else:
            lines += [_described(ctx.voice, link) for link in links]
    return "\n".join(lines) or say("No MCP server is set. Add them to mcp.json in Hubbub's home folder.")


def _described(voice: Voice, link: Link) -> str:
    line = "- " + voice.say(_STATES[link.state], name=link.name, count=len(link.catalogue.tools), reason=link.reason)
    if faults := link.catalogue.faults:
        line += ". " + voice.say("Left out: {tools}", tools="; ".join(faults)[:500])
    return line


# Under both names, or a slip would hand the secret to the model as an ordinary message.
@command("secrets", later("[NAME value | forget NAME]"), listed=False, sealed=True)
@command("secret", later("[NAME value | forget NAME]"), sealed=True)
async def secret(ctx: Context, text: str) -> str | Reply:
    """Keep your own keys for connected services"""
    try:
        return await _keep(ctx, text)
    finally:
        await ctx.db.write(ctx.blank, "/secret")  # run again after a crash, that lists the person's secrets


async def _keep(ctx: Context, text: str) -> str | Reply:
    say, toolset, owner = ctx.voice.say, ctx.hub.toolset(Mcp), secrets.of_person(ctx.person.id)
    if ctx.conversation.group:
        refusal = say("Nothing was saved: use a private chat. If you posted a secret here, delete it and replace it.")
        return Reply(refusal, failed=True)
    await toolset.refresh()
    held = (await ctx.db.read(secrets.names_by_owner)).get(owner, set())
    names = {name.upper(): name for name in held.union(*(server.personal for server in toolset.servers.values()))}
    if not names:
        return Reply(say("Nothing here needs a secret of yours, so none is kept."), failed=bool(text))
    if not text:
        lines = [
            "- " + (say("{name}: set", name=name) if name in held else say("{name}: not set", name=name))
            for name in sorted(names.values())
        ]
        lines += [_described(ctx.voice, link) for link in toolset.links.values() if link.owner == owner]
        return "\n".join([*lines, "", say("Send {p}secret NAME value, or {p}secret forget NAME.")])
    [(word, value), *_] = _ASSIGNMENT.findall(text)
    if word.lower() == "forget" and (name := names.get(value.upper(), "")):
        await toolset.set_secret(ctx.person.id, name, None)
        return say("{name} is forgotten.", name=name)
    if not (name := names.get(word.upper(), "")):  # not repeated, as it may be the secret itself
        known = ", ".join(sorted(names.values()))
        return Reply(say("Nothing was saved. Begin with one of these names: {names}", names=known), failed=True)
    value = re.sub(r"""^([`"'])(.*)\1$""", r"\2", value)
    if not (SHORTEST_SECRET <= len(value) <= LONGEST_SECRET and value.isprintable()):
        message = later("Nothing was saved. A secret is one line of {least} to {most} characters.")
        return Reply(say(message, least=SHORTEST_SECRET, most=LONGEST_SECRET), failed=True)
    await toolset.set_secret(ctx.person.id, name, value)
    return say("{name} is saved, encrypted. Now delete your message from this chat.", name=name)
