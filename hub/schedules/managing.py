"""Makes, shows and changes jobs, for commands and for the agent's tool alike."""

import asyncio
from collections.abc import Callable, Mapping

from sqlalchemy import Connection

from agent.contract import Requester
from agent.transcript import zone_of
from commands.schedules import Actor, Request
from commands.voice import Refusal, later
from hub.config.live import Config
from hub.schedules import checking, clock, drafting, wording
from hub.schedules.posts import private_chats
from hub.teams import sharing
from hub.turns.queue import Queue
from hub.turns.turn import Workshop
from storage import audit, choices, conversations, people, schedules
from storage import schedules_runs as runs
from storage.schedules import Job, Place, Rule, Task

MOST_LISTED = 200
# These use the owner's rights and memory for another's words or eyes, so not even an admin may.
_OWNER_ONLY = ("edit", "preview")


class Manager:
    def __init__(self, shop: Workshop, queue: Queue, config: Config, wake: Callable[[Job], None]) -> None:
        self._shop, self._db, self._queue, self._config, self._wake = shop, shop.db, queue, config, wake

    async def ask(self, actor: Actor, request: Request) -> str:
        action = request.action
        if action in ("add", "remind"):
            return await self._make(actor, request)
        if action in ("list", "all"):
            return await self._db.read(_list, actor, everyones=action == "all")
        job, owns = await self._db.read(_find, actor, request)
        told = await self._act(actor, request, job, owns=owns)
        as_admin = actor.person.role == "admin" and (job.shared or not owns or action == "hand")
        if as_admin and action not in ("show", "history"):
            await self._db.write(audit.add, job.workspace_id, actor.person.id, f"schedule.{action}", str(job.id))
        return told

    async def _act(self, actor: Actor, request: Request, job: Job, *, owns: bool) -> str:
        action, say = request.action, actor.voice.say
        match action:
            case "show":
                return wording.described(job, actor, self._config.settings)
            case "history":
                reads = owns and (not job.shared or job.person_id == actor.person.id)  # not just any admin
                return await self._db.read(wording.history, job, actor, owns=reads)
            case "edit":
                return await self._edit(actor, job, request)
            case "run" | "preview":
                return await self._run(actor, job, preview=action == "preview")
            case "hand":
                return await self._hand(actor, job, request.words.removeprefix("to ").strip())
            case "take":
                return await self._take(actor, job, shared=False)
            case "resume":
                job = job._replace(state="active", next_at=job.next_at or drafting.first_time(job.rule))
                await self._db.write(self._resume, job)
                return wording.described(job, actor, self._config.settings)
            case "pause" if job.state == "done":  # its last run may still be going
                await self._db.write(_halt, job, "done")
                return say("It has no further runs.")
            case "pause":
                await self._db.write(_halt, job, "paused")
                return say("Job {number} is paused. {p}schedule resume {number} starts it again.", number=job.id)
        await self._db.write(_halt, job, "deleted")
        return say("Job {number} is deleted.", number=job.id)

    async def _make(self, actor: Actor, request: Request) -> str:
        here, person = actor.here, actor.person
        zone = zone_of(await self._db.read(choices.in_force, here, person.id), self._config.settings.timezone.key)
        task = Task("", request.action == "remind", (Place(here.id, drafting.address(here)),))
        blank = Job(0, here.account.workspace_id, person.id, None, here.id, False, "active", None, 0, Rule(zone), task)
        job = await self._drafted(actor, blank, request.words, request.options)
        setting = await drafting.check(self._shop, job, ())

        def add(db: Connection) -> Job:
            made = schedules.add(db, job, actor.occasion, in_terminal=setting.in_terminal)
            self._check_count(db, person.id)
            return made

        return wording.described(await self._db.write(add), actor, self._config.settings)

    def _check_count(self, db: Connection, person_id: int) -> None:
        """After the change, which the refusal then undoes."""
        if schedules.count_of(db, person_id) > (most := self._config.settings.schedules.max_per_person):
            raise Refusal(later("One person may have {most} jobs. Delete one first: {p}schedule delete 3"), most=most)

    async def _drafted(self, actor: Actor, job: Job, words: str, options: Mapping[str, str]) -> Job:
        if not checking.may_schedule(actor.person.role, self._config.settings, reminder=job.task.reminder):
            raise Refusal(later("Your role may not use {p}{name}."), name="schedule")
        rule, text = await asyncio.to_thread(drafting.read_rule, job.rule, words, options)
        if rule != job.rule:
            due = drafting.first_time(rule)
            job = job._replace(rule=rule)
            if job.state != "paused":
                job = job._replace(state="active", next_at=due)
        task = await drafting.find_places(self._shop, actor, drafting.read_task(job.task, text, options), options)
        return job._replace(task=task)

    async def _edit(self, actor: Actor, job: Job, request: Request) -> str:
        if not (request.words or request.options):
            message = later("Say what changes: {p}schedule edit {number} every day at 8am, or `--text` and a new text.")
            raise Refusal(message, number=job.id)
        edited = await self._drafted(actor, job._replace(person_id=actor.person.id), request.words, request.options)
        return await self._replace(actor, job, edited._replace(offered_to=None))

    async def _replace(self, actor: Actor, old: Job, new: Job) -> str:
        setting = await drafting.check(self._shop, new, old.task.feeds)

        def save(db: Connection) -> Job:
            now = schedules.get(db, old.id)
            if not now or now._replace(next_at=old.next_at, failures=old.failures) != old:
                raise Refusal(later("That job has just changed. Please try again."))
            # It may have fired while its sources were being tried.
            job = new._replace(failures=0, next_at=now.next_at if new.next_at == old.next_at else new.next_at)
            schedules.save(db, job, in_terminal=setting.in_terminal)
            self._check_count(db, job.person_id)
            runs.stop(db, job.id, only_started=job.conversation_id == old.conversation_id)
            if (job.task.to, job.person_id) != (old.task.to, old.person_id):  # its last post was for other readers
                kept = {key: value for key, value in schedules.recall(db, job.id).items() if key != "text"}
                schedules.change(db, job.id, recall=kept)
            return job

        job = await self._db.write(save)
        self._queue.wake(old.conversation_id)  # a run that is still waiting starts again, as the job now is
        return wording.described(job, actor, self._config.settings)

    def _resume(self, db: Connection, job: Job) -> None:
        if (now := schedules.get(db, job.id)) and now.state == "paused":
            schedules.change(db, job.id, state="active", next_at=job.next_at, failures=0)

    async def _run(self, actor: Actor, job: Job, *, preview: bool) -> str:
        def fire(db: Connection) -> None:
            private = [actor.here.id] if not actor.here.group else private_chats(db, actor.person.id)
            if preview and not private:
                raise Refusal(later("A preview is private. Write to me in private first, and then ask again."))
            if runs.is_running(db, job.id, preview=preview):
                raise Refusal(later("Job {number} is running already."), number=job.id)
            clock.fire(db, job, clock.now(), actor.occasion, private[0] if preview else None)

        if preview and job.shared:  # any admin may ask, but its sources and memory are for its recipients
            setting = await self._db.read(checking.setting_of, job)
            await checking.check_membership(self._shop, job, setting._replace(owner=actor.person))
        await self._db.write(fire)
        self._wake(job)
        if preview:
            return actor.voice.say("A preview of job {number} will reach you in private.", number=job.id)
        return actor.voice.say("Job {number} runs now.", number=job.id)

    async def _hand(self, actor: Actor, job: Job, whom: str) -> str:
        """A job runs with its owner's rights, budget and memory, so it is theirs only once they take it."""
        if whom.lower() in ("workspace", "the workspace", "工作区"):
            if actor.person.role != "admin":
                raise Refusal(later("Only an admin can hand a job to the workspace."))
            return await self._take(actor, job, shared=True)
        found = await self._db.read(schedules.people_named, job.workspace_id, whom.removeprefix("@"))
        if len(found) != 1:
            message = later("Name one person whom I know, by name or user id: {p}schedule hand {number} Ana")
            raise Refusal(message, number=job.id)
        await self._db.write(schedules.change, job.id, offered_to=found[0])
        name = (await self._db.read(people.get, found[0])).name or whom
        message = later("{name} can now take job {number} with {p}schedule take {number}. Until then nothing changes.")
        return actor.voice.say(message, name=name, number=job.id)

    async def _take(self, actor: Actor, job: Job, *, shared: bool) -> str:
        taken = job._replace(person_id=actor.person.id, offered_to=None, shared=shared)
        home, here = await self._db.read(conversations.get, job.conversation_id), actor.here
        shop = self._shop
        to: dict[int, Place] = {}
        for place in job.task.to:  # the last owner's private chats are none of the new one's business
            chat = await self._db.read(conversations.get, place.conversation_id)
            if not chat.group and (chat.id == home.id or not await sharing.may_write(shop, actor.person.id, chat)):
                chat = await sharing.find_chat(shop, Requester.of(here, actor.person), "me") if here.group else here
            to.setdefault(
                chat.id, place if chat.id == place.conversation_id else Place(chat.id, drafting.address(chat))
            )
        task = job.task._replace(to=tuple(to.values()))
        taken = taken._replace(conversation_id=home.id if home.group else here.id, task=task)
        return await self._replace(actor, job, await self._drafted(actor, taken, "", {}))


def _belongs_here(job: Job, here: set[int]) -> bool:
    return bool(here & {job.conversation_id, *(place.conversation_id for place in job.task.to)})


def _list(db: Connection, actor: Actor, *, everyones: bool) -> str:
    """Where others read along, only the jobs of that chat: the others may be private."""
    here = actor.here
    if everyones and actor.person.role != "admin":
        raise Refusal(later("Only an admin can list everyone's jobs."))
    workspace = None if actor.everywhere else here.account.workspace_id
    jobs = schedules.of_workspace(db, workspace, MOST_LISTED) if everyones else schedules.of_person(db, actor.person.id)
    cut = actor.voice.say("Only the newest {most} are listed. The console has them all.", most=MOST_LISTED)
    more = [cut] if everyones and len(jobs) == MOST_LISTED else []
    if not actor.private:
        chat = schedules.conversations_in(db, here.account.id, here.chat)
        jobs = [job for job in jobs if _belongs_here(job, chat)]
    return "\n\n".join([wording.listed(db, jobs, actor), *more])


def _find(db: Connection, actor: Actor, request: Request) -> tuple[Job, bool]:
    """The job, if this person may do that with it here, and whether it is theirs."""
    job, here, admin = schedules.get(db, request.number), actor.here, actor.person.role == "admin"
    missing = Refusal(later("You have no job {number} here. {p}schedule lists yours."), number=request.number)
    if not job or (job.workspace_id != here.account.workspace_id and not actor.everywhere):
        raise missing
    owns = admin if job.shared else schedules.owner_of(db, job) == actor.person.id
    offered = job.offered_to == actor.person.id and request.action in ("show", "take")
    if not (owns or admin or offered):
        raise missing
    in_public = here.group if request.action == "take" else not actor.private  # taking can move a job here
    if in_public and not _belongs_here(job, schedules.conversations_in(db, here.account.id, here.chat)):
        raise missing
    if request.action in _OWNER_ONLY and not owns:
        raise Refusal(later("Only its owner can do that. Take it first: {p}schedule take {number}"), number=job.id)
    return job, owns


def _halt(db: Connection, job: Job, state: str) -> None:
    if schedules.get(db, job.id):
        schedules.change(db, job.id, state=state, next_at=None, **({"recall": None} if state == "deleted" else {}))
        runs.stop(db, job.id, only_started=False)
