"""Commands that choose who answers, and how."""

from collections.abc import Sequence

from agent.profile import MODES, THINKING, agent_names, models_for
from commands.general import NO_MODEL
from commands.registry import Context, Reply, command
from commands.voice import later, literal
from storage import choices, scopes

_WHERE = later("[name [chat | me]]")


@command("models")
async def models(ctx: Context, text: str) -> str | Reply | None:
    """List the models"""
    return await model(ctx, "")


@command("model", _WHERE, waits=bool)
async def model(ctx: Context, text: str) -> str | Reply:
    """Show or choose the model"""
    if not (names := models_for(ctx.settings, ctx.person.role)):
        return ctx.voice.say(NO_MODEL)
    return await _choose(ctx, "model", names, (await ctx.profile()).model, text)


@command("agent", _WHERE, waits=bool)
async def agent(ctx: Context, text: str) -> str | Reply:
    """Show or choose the agent"""
    return await _choose(
        ctx, "agent", agent_names(ctx.hub.resources.home, ctx.settings), (await ctx.profile()).name, text
    )


@command("think", "[auto|off|low|medium|high]", waits=bool)
async def think(ctx: Context, text: str) -> str | Reply:
    """Set how hard the model thinks"""
    return await _choose(
        ctx, "think", THINKING, (await ctx.profile()).think, "medium" if text.lower() == "on" else text
    )


@command("mode", "[flash|standard|pro|ultra]", waits=bool)
async def mode(ctx: Context, text: str) -> str | Reply:
    """Choose quick answers, planning first, or sub-agents"""
    return await _choose(ctx, "mode", [*MODES], (await ctx.profile()).mode, text)


async def _choose(ctx: Context, key: str, names: Sequence[str], current: str, text: str) -> str | Reply:
    say, here = ctx.voice.say, ctx.conversation
    listed = "\n".join(f"{number}. {literal(name)}{' ✓' * (name == current)}" for number, name in enumerate(names, 1))
    hint = say(
        "Choose with {p}{key} and a name or number, or `reset`. "
        "Add `chat` for every thread of this chat, or `me` for your own default.",
        key=key,
    )
    buttons = [(name, f"/{key} {name}") for name in names if name != current]
    if not text:
        return Reply(f"{listed}\n\n{hint}", buttons)
    wanted, _, where = text.rpartition(" ")
    if (where := where.lower()) not in ("chat", "me") or not wanted:
        wanted, where = text, ""
    spellings = (
        {"reset": ""} | {str(n): name for n, name in enumerate(names, 1)} | {name.lower(): name for name in names}
    )
    if (name := wanted if wanted in names else spellings.get(wanted.strip().lower())) is None:
        return Reply(f"{say('There is no {name}.', name=wanted[:80])}\n\n{listed}\n\n{hint}", buttons, failed=True)
    fixed = "" if where else await ctx.db.read(choices.get, scopes.chat(here.account.id, here.chat), key)
    if (where == "chat" or fixed) and here.group and ctx.person.role != "admin":
        return Reply(say("Only an admin can choose for a whole group."), failed=True)
    scope = {"chat": scopes.chat(here.account.id, here.chat), "me": scopes.person(ctx.person.id)}
    await ctx.db.write(choices.choose, scope.get(where) or scopes.conversation(here.id), key, name)
    if where == "chat" and here.group:
        await ctx.db.write(ctx.note, f"chat.{key}", f"{name or 'reset'} in {here.account.name}:{here.chat}")
    if not name:
        return say("That choice is taken back.")
    chosen = say("thinking: {level}", level=name) if key == "think" else name
    if where == "me":
        return say("Your own default is now {name}.", name=chosen)
    if where == "chat":
        return say("This chat now uses {name}.", name=chosen)
    return say("This conversation now uses {name}.", name=chosen)
