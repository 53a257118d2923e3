"""Commands about the context window and the budgets."""

from datetime import date, timedelta

from agent import budgets, compaction
from agent.budgets import Meter, OverBudget, Sum
from agent.history import History
from agent.models import ModelError
from agent.settings import Sections
from agent.toolset import scrubbed
from commands.general import NO_MODEL
from commands.registry import Context, Reply, command
from commands.voice import Voice, later
from storage import conversations, turns

_WHOSE = {
    "user": later("You"),
    "chat": later("This chat"),
    "workspace": later("This workspace"),
    "installation": later("This installation"),
}


def over_budget(voice: Voice, settings: Sections, limit: str) -> str:
    if limit == "turn":
        return voice.say("I stopped at the budget for one answer. Say “continue” to go on.")
    when = f"{budgets.renewal(settings):%Y-%m-%d %H:%M} ({settings.timezone.key})"
    return voice.say(
        "{whose}: today's allowance is used up. It returns at {when}.", whose=voice.say(_WHOSE[limit]), when=when
    )


@command("usage", personal=True)
async def usage(ctx: Context, text: str) -> str:
    """Show what has been spent"""
    say, settings, group = ctx.voice.say, ctx.settings, ctx.conversation.group
    meter = Meter(ctx.db, lambda: settings, ctx.requester)
    today = budgets.today(settings)
    day, month = await meter.sums(today), await meter.sums(str(date.fromisoformat(today) - timedelta(days=29)))
    shown = ["user"] * ctx.private + ["chat"] * group
    shown += ["workspace"] * (ctx.private and ctx.person.role == "admin") + ["installation"] * ctx.owner
    lines = [
        say(
            "{whose}: {today} today, and {month} in 30 days.",
            whose=say(_WHOSE[name]),
            today=_spent(ctx.voice, day[name], *meter.limits(name)),
            month=_spent(ctx.voice, month[name], None, {}),
        )
        for name in shown
    ]
    return "\n".join(lines)


def _spent(voice: Voice, spent: Sum, tokens: int | None, money: dict[str, float]) -> str:
    parts = [voice.say("{count} tokens", count=f"{spent.tokens:,}" + (f" / {tokens:,}" if tokens is not None else ""))]
    for currency, cost in sorted(spent.money.items()):
        parts.append(
            f"{cost:.{2 if cost >= 1 else 4}f}{f' / {money[currency]:g}' if currency in money else ''} {currency}"
        )
    return ", ".join(parts)


@command("compact", waits=lambda _: True, asks_model=lambda _: True)
async def compact(ctx: Context, text: str) -> str | Reply:
    """Summarise this thread to free the model's context"""
    say, history = ctx.voice.say, History()
    if not (chain := ctx.hub.resources.models().chain((await ctx.profile()).model)):
        return say(NO_MODEL)
    if thread := await ctx.db.read(conversations.current_thread, ctx.conversation.id):
        history.add(await scrubbed(ctx.hub.toolsets, ctx.requester, await ctx.db.read(turns.entries, thread, 0)))
    if not (thread and (before := len(history.exchanges))):
        return say("There is nothing to summarise yet.")
    try:
        summary = await compaction.compact(history, before, chain[0], ctx.meter(), chain[0].input_tokens)
    except OverBudget as limit:
        return Reply(over_budget(ctx.voice, ctx.settings, str(limit)), failed=True)
    except ModelError:
        return Reply(say("The model gave no usable summary, so nothing was changed."), failed=True)
    await ctx.db.write(turns.add_summary, thread, history.exchanges[-1].turn_id, summary.body)
    count = sum(exchange.rows[-1].id <= summary.body["through"] for exchange in history.exchanges)
    return say("Turns summarised: {count}. The full transcript stays stored.", count=count)
