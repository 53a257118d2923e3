"""The commands that every member may use."""

from dataclasses import replace

from sqlalchemy import Connection

from commands.admin import service_status
from commands.registry import COMMANDS, Context, Reply, command
from commands.voice import LANGUAGES, later, literal
from storage import asks, conversations, inbox, people, turns

NO_MODEL = later(
    "No model is set up yet. Add one in the console's settings or with `hubbub setup`, or set OPENAI_API_KEY or "
    "ANTHROPIC_API_KEY in Hubbub's `.env` file."
)


@command("new", waits=lambda _: True)
async def new(ctx: Context, text: str) -> str:
    """Start a fresh thread"""

    def begin(db: Connection) -> int | None:
        ended = conversations.current_thread(db, ctx.conversation.id)
        conversations.new_thread(db, ctx.conversation.id)
        asks.void(db, ctx.conversation.id)
        inbox.forget_overheard(db, ctx.conversation.id, before=ctx.inbox_id)
        return ended

    if ended := await ctx.db.write(begin):
        for toolset in ctx.hub.toolsets:
            toolset.thread_ended(ended)
    return ctx.voice.say("Started a new thread.")


@command("stop", ignores_text=True)
async def stop(ctx: Context, text: str) -> str | None:
    """Stop the answer in progress"""
    stopped = await ctx.hub.stop(ctx)
    if stopped.turn:
        return None
    if stopped.waiting:
        dropped = ctx.voice.say("Stopped. Waiting messages dropped: {count}.", count=stopped.waiting)
        return f"{dropped} {stopped.paused}".strip()
    if stopped.paused:
        return stopped.paused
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
    thread, profile = await ctx.db.read(conversations.current_thread, here), await ctx.profile()
    totals, used = await ctx.db.read(turns.totals, thread), await ctx.db.read(turns.context_tokens, thread)
    window = next((model.context_window for model in ctx.settings.models if model.name == profile.model), 0)
    lines = [
        say("Working on an answer.") if running else say("Idle."),
        say("Waiting messages: {count}", count=waiting),
        say("Model: {name}", name=profile.model) if window else say(NO_MODEL),
        say("Agent: {name}, mode {mode}, thinking {think}", name=profile.name, mode=profile.mode, think=profile.think),
        say("Turns in this thread: {turns}, with {input_tokens} tokens in and {output_tokens} out", **totals._asdict()),
    ]
    if window and used:
        lines.append(
            say(
                "Context: {used} of {window} tokens ({share})",
                used=f"{used:,}",
                window=f"{window:,}",
                share=f"{used / window:.0%}",
            )
        )
    if title := await ctx.db.read(conversations.title, thread):
        lines.append(say("Title: {title}", title=title))
    if ctx.person.role == "admin" and not ctx.conversation.group:
        lines += ["", *await service_status(ctx)]
    return "\n".join(lines)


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
    usable = [each for each in COMMANDS.values() if each.listed and each.open_to(ctx.person.role, ctx.settings)]
    lines = [say("Write to me, or use a command:"), ""]
    for each in sorted(usable, key=lambda each: (each.admin, each.name not in ("new", "stop"), each.name)):
        arguments = f" {literal(say(each.arguments))}" if each.arguments else ""
        lines.append(f"- {ctx.voice.prefix}{each.name}{arguments}: {say(each.summary)}")
    return "\n".join(lines if ctx.settings.models else [*lines, "", say(NO_MODEL)])
