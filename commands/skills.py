"""/skills: what a person has, their drafts, and an admin's review of those."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from functools import partial

from agent.tools.skills import Skills
from agent.tools.skills.catalogue import Catalogue, View
from agent.tools.skills.listing import summary
from agent.tools.skills.opinion import second_opinion
from commands.registry import Context, Reply, command
from commands.voice import Voice, later, literal
from skills.bundle import Bundle, read_folder
from skills.format import MAIN, SkillError, spelled, text_of
from skills.scanner import scan, visible
from storage import people
from storage import skills as stored
from storage.skills import Version

MOST_DESCRIBED = 30
MOST_LISTED = 30
MOST_SHOWN_CHARACTERS = 20_000
_USAGE = later(
    "Use a skill with {p}its-name and your request. {p}skills off NAME and {p}skills on NAME switch one for you. "
    "{p}skills history lists your drafts, and {p}skills restore NUMBER goes back to a version."
)
_ADMIN_USAGE = later("{p}skills review lists the drafts that wait for you. Skills are installed with `hubbub skills`.")
_NO_VERSION = later("There is no version with that number here.")
_STATES = {"draft": later("not approved yet"), "approved": later("approved"), "rejected": later("rejected")}


@command("skills", later("[on name | off name | history | restore number]"))
async def skills(ctx: Context, text: str) -> str | Reply:
    """List your skills, or switch one off or on"""
    verb, *words = text.lower().split() or ["list"]
    if verb not in _VERBS:
        return Reply(_usage(ctx), failed=True)
    if verb in ("review", "approve", "reject", "reload") and ctx.person.role != "admin":
        return Reply(ctx.voice.say("Only an admin can use {p}{name}.", name=f"skills {verb}"), failed=True)
    if verb in ("history", "restore", "review", "approve", "reject"):
        ctx.require_private()
    return await _VERBS[verb](ctx, words)


def _usage(ctx: Context) -> str:
    return " ".join([ctx.voice.say(_USAGE), *[ctx.voice.say(_ADMIN_USAGE)] * (ctx.person.role == "admin")])


def _catalogue(ctx: Context) -> Catalogue:
    return ctx.hub.toolset(Skills).catalogue


async def _view(ctx: Context) -> View:
    return await _catalogue(ctx).view(ctx.requester, ctx.settings, await ctx.profile())


async def _version(ctx: Context, words: list[str]) -> Version | None:
    """The one with the number that was given, if it is in reach."""
    number = words and re.fullmatch(r"#?([0-9]{1,9})", words[0])
    version = await ctx.db.read(stored.get, int(number[1])) if number else None
    return version if version and ctx.scope in (None, version.workspace_id) else None


async def _list(ctx: Context, words: list[str]) -> str:
    say, view = ctx.voice.say, await _view(ctx)
    if not view.offered:
        return say("You have no skills.")
    brief, lines = len(view.offered) > MOST_DESCRIBED, []
    for name, skill in sorted(view.offered.items()):
        notes = [say("(yours)")] * (skill.origin == "own") + [say("(off)")] * (name in view.off)
        line = " ".join([ctx.voice.prefix + name, *notes])
        lines.append(line if brief else f"- {line}: {literal(summary(skill, 120))}")
    return (", " if brief else "\n").join(lines) + f"\n\n{_usage(ctx)}"


async def _switch(ctx: Context, words: list[str], *, on: bool) -> str | Reply:
    say, name = ctx.voice.say, spelled(" ".join(words).lstrip("/!"))
    if name not in (await _view(ctx)).offered:
        return Reply(say("You have no skill of that name. {p}skills lists them."), failed=True)
    await _catalogue(ctx).change(stored.switch, ctx.person.id, name, on=on)
    return say("{name} is on for you.", name=name) if on else say("{name} is off for you.", name=name)


def _line(voice: Voice, version: Version) -> str:
    when = datetime.fromtimestamp(version.created_at, UTC).strftime("%Y-%m-%d %H:%M UTC")
    notes = [voice.say("in use")] * version.for_owner + [voice.say("shared with the workspace")] * version.for_workspace
    about = [version.name, literal(version.author), when, voice.say(_STATES[version.state]), *notes]
    return f"{voice.say('Version {number}', number=version.id)}: {', '.join(filter(None, about))}"


def _lines(voice: Voice, versions: list[Version]) -> str:
    return "\n".join(f"- {_line(voice, version)}" for version in versions)


async def _history(ctx: Context, words: list[str]) -> str:
    versions = await ctx.db.read(stored.history, ctx.person.id)
    versions = [version for version in versions if spelled(" ".join(words)) in ("", version.name)]
    none = ctx.voice.say("There are no drafts. Write one with {p}skill-creator.")
    return _lines(ctx.voice, versions[-MOST_LISTED:]) or none


async def _restore(ctx: Context, words: list[str]) -> str | Reply:
    say = ctx.voice.say
    if not (old := await _version(ctx, words)) or old.person_id != ctx.person.id:
        return Reply(say(_NO_VERSION), failed=True)
    if old.state == "approved":
        await _catalogue(ctx).change(stored.use, old)
        return say("You are using version {number} of {name}.", number=old.id, name=old.name)
    new = await ctx.db.write(stored.add, old.workspace_id, old.person_id, ctx.conversation.id, old.name, old.digest)
    return _line(ctx.voice, new)


async def _review(ctx: Context, words: list[str]) -> str | Reply:
    say, catalogue = ctx.voice.say, _catalogue(ctx)
    if not words:
        waiting = await ctx.db.read(stored.waiting, ctx.scope)
        hint = say("Drafts waiting: {count}. Read one with {p}skills review NUMBER.", count=len(waiting))
        live = [each for each in await ctx.db.read(stored.live) if ctx.scope in (None, each.workspace_id)]
        return f"{hint}\n\n{_lines(ctx.voice, waiting[:MOST_LISTED] + live[-MOST_LISTED:])}"
    if not (version := await _version(ctx, words)):
        return Reply(say(_NO_VERSION), failed=True)
    try:
        bundle = await asyncio.to_thread(read_folder, catalogue.shelf.version(version.digest))
        findings = await asyncio.to_thread(scan, bundle)
        if ctx.settings.skills.second_opinion:
            findings += await second_opinion(bundle, ctx.hub.resources.models(), ctx.meter())
    except (SkillError, OSError) as error:
        return Reply(say("It could not be reviewed: {cause}", cause=error), failed=True)
    parts = [_line(ctx.voice, version), _fenced("\n".join(map(str, findings))) if findings else say("No findings.")]
    if version.name in catalogue.stock.skills:
        parts.append(say("It would take the place of the present skill {name}.", name=version.name))
    parts += await asyncio.to_thread(_contents, ctx, bundle, version)
    decide = say(
        "{p}skills approve {number} lets its author use it, {p}skills approve {number} workspace lets everyone, "
        "and {p}skills reject {number} turns it down.",
        number=version.id,
    )
    return "\n\n".join([*parts, decide])


def _fenced(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}\n{text}\n{fence}"


def _contents(ctx: Context, bundle: Bundle, version: Version) -> list[str]:
    """Each file whole, or named as not shown. The terminal has room for all."""
    parts, hidden, room = [], [], MOST_SHOWN_CHARACTERS
    for path in sorted(bundle.files, key=lambda path: path != MAIN):
        text = text_of(bundle.files[path].data)
        if text is None or not (ctx.owner or len(text) + len(path) <= room):
            hidden.append(path)
            continue
        room -= len(text) + len(path)
        parts.append(f"**{literal(path)}**\n" + _fenced(visible(text.replace("\r\n", "\n").rstrip())))
    if hidden:
        unshown = ctx.voice.say(
            "Not shown, as too long or not text ({count}): {paths}. `hubbub skills review {number}` shows all text.",
            count=len(hidden),
            paths=", ".join(hidden[:MOST_LISTED]),
            number=version.id,
        )
        parts.append(unshown)
    return parts


async def _approve(ctx: Context, words: list[str]) -> str | Reply:
    if words[1:] not in ([], ["workspace"]):
        return Reply(ctx.voice.say("After the number, only the word workspace may follow."), failed=True)
    if not (version := await _version(ctx, words)):
        return Reply(ctx.voice.say(_NO_VERSION), failed=True)
    await _catalogue(ctx).change(stored.approve, version, ctx.person.id, for_workspace=bool(words[1:]))
    await ctx.db.write(ctx.note, "skill.approve", " ".join([version.name, *words]), version.workspace_id)
    return await _announce(ctx, version)


async def _reject(ctx: Context, words: list[str]) -> str | Reply:
    if not (version := await _version(ctx, words)):
        return Reply(ctx.voice.say(_NO_VERSION), failed=True)
    await _catalogue(ctx).change(stored.reject, version, ctx.person.id)
    await ctx.db.write(ctx.note, "skill.reject", " ".join([version.name, *words]), version.workspace_id)
    return await _announce(ctx, version)


async def _announce(ctx: Context, before: Version) -> str:
    """Tell the author what the admin decided."""
    now = await ctx.db.read(stored.get, before.id) or before
    if now != before and now.person_id != ctx.person.id:
        author = await ctx.db.read(people.get, now.person_id)
        locale = author.language or author.locale
        await ctx.hub.tell(now.conversation_id, locale, lambda voice: Reply(_line(voice, now)), lambda _: None)
    return _line(ctx.voice, now)


async def _reload(ctx: Context, words: list[str]) -> str:
    await (catalogue := _catalogue(ctx)).reload()
    counts = {"count": len(catalogue.stock.skills), "broken": len(catalogue.stock.broken)}
    return ctx.voice.say("Skills loaded: {count}. Left out: {broken}. `hubbub skills list` has the details.", **counts)


_VERBS: dict[str, Callable[[Context, list[str]], Awaitable[str | Reply]]] = {
    "list": _list,
    "on": partial(_switch, on=True),
    "off": partial(_switch, on=False),
    "history": _history,
    "restore": _restore,
    "review": _review,
    "approve": _approve,
    "reject": _reject,
    "reload": _reload,
}
