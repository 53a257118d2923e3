"""The commands that every member may use."""

from dataclasses import replace

from sqlalchemy import Connection

from commands.admin import service_status
from commands.registry import COMMANDS, Context, Reply, command
from commands.voice import LANGUAGES, later, literal
from storage import asks, conversations, inbox, people, turns

NO_MODEL = later(
    "No model is set up yet. On the server, run `hubbub setup`, or set OPENAI_API_KEY or ANTHROPIC_API_KEY "
    "in Hubbub's `.env` file."
)


@command("new", waits=lambda _: True)
async def new(ctx: Context, text: str) -> str:
    """Start a fresh thread"""

    def begin(db: Connection) -> None:
        conversations.new_thread(db, ctx.conversation.id)
        asks.void(db, ctx.conversation.id)
        inbox.forget_overheard(db, ctx.conversation.id, before=ctx.inbox_id)

    await ctx.db.write(begin)
    return ctx.voice.say("Started a new thread.")


@command("stop", ignores_text=True)
async def stop(ctx: Context, text: str) -> str | None:
    """Stop the answer in progress"""
    stopped = await ctx.hub.stop(ctx)
    if stopped.turn:
        return None
    if stopped.waiting:
        return ctx.voice.say("Stopped. Waiting messages dropped: {count}.", count=stopped.waiting)
    if stopped.voided:
        return ctx.voice.say("Cancelled what was waiting for an answer.")
    if stopped.refused:
        return ctx.voice.say("Only the person who asked, or an admin, can stop this answer.")
    return ctx.voice.say("Nothing is running.")


@command("status")
async def status(ctx: Context, text: str) -> str:
    """Show what is happening here"""
    say, here = ctx.voice.say, ctx.conversation.id
    running, waiting = await ctx.db.read(turns.running, here), await ctx.db.read(inbox.count_waiting, here)
    totals = await ctx.db.read(turns.totals, await ctx.db.read(conversations.current_thread, here))
    lines = [
        say("Working on an answer.") if running else say("Idle."),
        say("Waiting messages: {count}", count=waiting),
        say("Model: {name}", name=name) if (name := _current_model(ctx)) else say(NO_MODEL),
        say("This thread: {turns} turns, {input_tokens} tokens in, {output_tokens} out", **totals._asdict()),
    ]
    if ctx.person.role == "admin" and not ctx.conversation.group:
        lines += ["", *await service_status(ctx)]
    return "\n".join(lines)


@command("models")
async def models(ctx: Context, text: str) -> Reply:
    """List the models"""
    if not (names := ctx.hub.model_names()):
        return Reply(ctx.voice.say(NO_MODEL))
    current = _current_model(ctx)
    lines = [f"{number}. {literal(name)}{' ✓' * (name == current)}" for number, name in enumerate(names, 1)]
    hint = ctx.voice.say("Switch with {p}model and a name or number.")
    return Reply("\n".join([*lines, "", hint]), [(name, f"/model {name}") for name in names if name != current])


@command("model", later("[name]"), waits=bool)
async def model(ctx: Context, text: str) -> str | Reply:
    """Show or choose this conversation's model"""
    if not (names := ctx.hub.model_names()):
        return ctx.voice.say(NO_MODEL)
    if not text:
        return ctx.voice.say("Model: {name}", name=_current_model(ctx))
    choices = {str(number): name for number, name in enumerate(names, 1)} | {name.lower(): name for name in names}
    if not (name := text if text in names else choices.get(text.lower())):
        return Reply(ctx.voice.say("There is no model {name}. {p}models lists them.", name=text[:80]), failed=True)
    await ctx.db.write(conversations.set_model, ctx.conversation.id, name)
    return ctx.voice.say("This conversation now uses {name}.", name=name)


@command("language", "[en|zh|auto]")
async def language(ctx: Context, text: str) -> str | Reply:
    """Choose the language of my own messages"""
    spellings = {"auto": "", "chinese": "zh", "cn": "zh", "英文": "en", "自动": ""}
    spellings |= {spelling.lower(): code for code, name in LANGUAGES.items() for spelling in (code, name)}
    if (code := spellings.get(text.lower().replace("_", "-").partition("-")[0])) is None:
        hint = ctx.voice.say("Send {p}language en, {p}language zh, or {p}language auto to follow your app.")
        return Reply(hint, [(name, f"/language {code}") for code, name in LANGUAGES.items()], failed=bool(text))
    await ctx.db.write(people.set_language, ctx.person.id, code)
    if not code:
        return ctx.voice.say("I will follow your app's language.")
    return replace(ctx.voice, language=code).say("I will write to you in English.")


@command("start", ignores_text=True, listed=False)  # Telegram sends it when a chat is opened
@command("help", ignores_text=True)
async def help_(ctx: Context, text: str) -> str:
    """List the commands"""
    say = ctx.voice.say
    usable = [each for each in COMMANDS.values() if each.listed and (ctx.person.role == "admin" or not each.admin)]
    lines = [say("Write to me, or use a command:"), ""]
    for each in sorted(usable, key=lambda each: each.admin):
        arguments = f" {literal(say(each.arguments))}" if each.arguments else ""
        lines.append(f"- {ctx.voice.prefix}{each.name}{arguments}: {say(each.summary)}")
    return "\n".join(lines if ctx.hub.model_names() else [*lines, "", say(NO_MODEL)])


def _current_model(ctx: Context) -> str:
    names = ctx.hub.model_names()
    return ctx.conversation.model if ctx.conversation.model in names else next(iter(names), "")
