"""Scheduled jobs. The manager behind /schedule makes every change."""

import asyncio
import secrets

from sqlalchemy import Connection

from channels.markdown import parse, to_text
from commands import schedules as commands
from commands.rules import rule_in_words
from commands.timezone import find_zone
from commands.voice import Voice
from hub.api.types.chat import NewThread
from hub.api.types.paging import PAGE_SIZE, Page, paged
from hub.api.types.schedules import Firing, NewSchedule, Schedule
from hub.schedules import drafting
from hub.schedules.posts import private_chats
from hub.schedules.sources import feed_name
from hub.services import chat
from hub.services.commanding import desk, not_found, refusing, require_command, voice_of
from hub.services.core import Actor, Hub, Problem
from hub.teams.sharing import is_here
from storage import choices, conversations, inbox, managing, people, schedules, schedules_runs, scopes
from storage.conversations import Conversation
from storage.schedules import Job, Rule, Task

WEB_THREAD = "schedules_thread"


def _find(db: Connection, actor: Actor, job_id: int) -> Job:
    job = schedules.get(db, job_id)
    if not job or actor.scope not in (None, job.workspace_id):
        raise not_found()
    if not actor.admin and (job.shared or schedules.owner_of(db, job) != actor.person.id):
        raise not_found()
    return job


def _shown(db: Connection, job: Job, voice: Voice) -> Schedule:
    fields = {
        "when": to_text(parse(rule_in_words(job.rule, voice))),
        "zone": job.rule.zone,
        "owner": people.get(db, job.person_id).name,
        "to": [place.name for place in job.task.to],
        "reads": [*(name for _, name in job.task.chats), *map(feed_name, job.task.feeds)],  # a URL may hold a key
    }
    return Schedule.model_validate(job._asdict() | job.task._asdict() | fields)


async def _web_thread(hub: Hub, actor: Actor) -> Conversation:
    """Where the jobs of someone with no private chat post. It is made again if they delete it."""
    scope = scopes.person(actor.person.id)
    try:
        own = await chat.own_chat(hub, actor, await hub.db.read(choices.get, scope, WEB_THREAD))
    except Problem:
        made = await chat.create_thread(hub, actor, NewThread(title=voice_of(hub, actor).say("Schedules")))
        await hub.db.write(choices.choose, scope, WEB_THREAD, made.id)
        own = await chat.own_chat(hub, actor, made.id)
    return await hub.db.read(conversations.get, own.conversation_id)


async def _ask(hub: Hub, actor: Actor, here: Conversation, request: commands.Request) -> str:
    """Returns the occasion, which a new job is stored under."""
    occasion = f"api:{secrets.token_hex(8)}"
    asker = commands.Actor(actor.person, here, voice_of(hub, actor), occasion, True, actor.owner)
    with refusing():
        await hub.toolset(commands.Scheduler).ask(asker, request)
    return occasion


async def every(hub: Hub, actor: Actor, cursor: int = 0, limit: int = PAGE_SIZE) -> Page[Schedule]:
    """The newest first. An admin gets the whole workspace's."""

    def read(db: Connection) -> list[Schedule]:
        jobs = managing.jobs_before(db, actor.scope, None if actor.admin else actor.person.id, cursor, limit + 1)
        return [_shown(db, job, voice) for job in jobs]

    voice = voice_of(hub, actor)
    return paged(await hub.db.read(read), limit, lambda job: job.id)


async def get(hub: Hub, actor: Actor, job_id: int) -> Schedule:
    return await hub.db.read(_shown, await hub.db.read(_find, actor, job_id), voice_of(hub, actor))


async def make(hub: Hub, actor: Actor, new: NewSchedule) -> Schedule:
    await require_command(hub, actor, "remind" if new.reminder else "schedule")
    given = new.model_dump(exclude={"reminder"})
    options = {name: ", ".join(value) if isinstance(value, list) else value for name, value in given.items() if value}
    private = await hub.db.read(private_chats, actor.person.id)
    if private and not new.to:
        options["to"] = "me"
    # Read once beforehand, only to learn which field is at fault.
    with refusing("zone"):
        zone = await asyncio.to_thread(find_zone, new.zone) if new.zone else hub.config.settings.timezone.key
    with refusing("when"):
        await asyncio.to_thread(drafting.read_rule, Rule(zone), "", {"when": new.when})
    with refusing("text"):
        drafting.read_task(Task("", new.reminder, ()), new.text, {})
    posts_here = not new.to or any(map(is_here, new.to))  # other jobs must not go when that thread is deleted
    here = await (_web_thread if posts_here and not private else desk)(hub, actor)
    try:
        occasion = await _ask(hub, actor, here, commands.Request("remind" if new.reminder else "add", 0, "", options))
    except Problem as problem:
        blamed = (name for name in ("feeds", "to") if f"`--{name}" in problem.message)
        named = (name for name in ("to", "chats") if problem.values.get("name") in given[name])
        problem.field = next(blamed, "") or next(named, "")
        raise
    return await get(hub, actor, await hub.db.read(managing.job_made_by, occasion))


async def change(hub: Hub, actor: Actor, job_id: int, action: str) -> None:
    """Pause, resume, run or delete."""
    job = await hub.db.read(_find, actor, job_id)
    await require_command(hub, actor, "remind" if job.task.reminder else "schedule")
    await _ask(hub, actor, await desk(hub, actor), commands.Request(action, job_id, "", {}))


async def history(hub: Hub, actor: Actor, job_id: int) -> Page[Firing]:
    def read(db: Connection) -> list[Firing]:
        runs = []
        for run in schedules_runs.newest(db, _find(db, actor, job_id).id, schedules_runs.KEPT):
            posts = schedules_runs.posts_of(db, run.id)
            fields = {
                "detail": run.detail or next((post.error for post in posts if post.delivery != "sent"), ""),
                "deliveries": [post.delivery for post in posts],
                "reference": inbox.get(db, run.inbox_id).trace if run.inbox_id else None,
            }
            runs.append(Firing.model_validate(run._asdict() | fields))
        return runs

    return Page(items=await hub.db.read(read))
