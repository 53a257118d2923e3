"""Runs a recognised command."""

from dataclasses import replace
from difflib import get_close_matches
from importlib import import_module

from agent.toolset import narrowed
from commands.registry import COMMANDS, Context, Invocation, Reply
from commands.voice import Refusal

# Importing a module declares its commands.
_EVERYDAY = ("general", "goal", "memory", "schedules", "timezone", "choosing", "limits", "skills", "asking")
for module in (*_EVERYDAY, "connect", "login", "mcp", "lark", "admin", "teams"):
    import_module(f"commands.{module}")


async def run(ctx: Context, invocation: Invocation) -> Reply | None:
    say, command = ctx.voice.say, invocation.command
    if not command:
        if near := get_close_matches(invocation.name, COMMANDS, n=1):
            text = say("There is no {p}{name}. Did you mean {p}{near}?", name=invocation.name, near=near[0])
        else:
            text = say("There is no {p}{name}. {p}help lists the commands.", name=invocation.name)
        return Reply(text, failed=True)
    if command.admin and ctx.person.role != "admin":
        return Reply(say("Only an admin can use {p}{name}.", name=command.name), failed=True)
    if command.name != "stop":  # a provider that is down must not keep a turn running
        given = ctx.settings
        if (settings := await narrowed(ctx.hub.toolsets, ctx.requester, given)) is not given:
            ctx = replace(ctx, narrowed=settings)
    if not command.open_to(ctx.person.role, ctx.settings):
        return Reply(say("Your role may not use {p}{name}.", name=command.name), failed=True)
    if invocation.text and not (command.arguments or command.ignores_text):
        return Reply(say("Nothing was done: send {p}{name} by itself.", name=command.name), failed=True)
    try:
        reply = await command.run(ctx, invocation.text)
    except Refusal as refusal:
        return Reply(refusal.told(ctx.voice), failed=True)
    return Reply(reply) if isinstance(reply, str) else reply
