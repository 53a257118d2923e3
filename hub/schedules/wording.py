"""Jobs and their history, in words."""

from collections.abc import Sequence
from itertools import islice

from sqlalchemy import Connection

from commands.rules import length_in_words, moment_in_words, rule_in_words, times_after
from commands.schedules import Actor
from commands.timezone import zone_in_words
from commands.voice import Voice, later, literal
from hub import records
from hub.config.schema import Settings
from hub.schedules import clock
from hub.schedules.sources import feed_name
from storage import conversations, inbox, people
from storage import schedules_runs as runs
from storage.schedules import Job, Place

SHOWN_RUNS = 15
_STATES = {
    "open": later("running"),
    "ran": later("ran"),
    "quiet": later("quiet: nothing new"),
    "missed": later("missed"),
    "skipped": later("skipped: the run before it was not finished"),
    "stopped": later("stopped"),
    "failed": later("failed"),
}


def _place(place: Place, actor: Actor) -> str:
    return actor.voice.say("here") if place.conversation_id == actor.here.id else place.name


def _standing(job: Job, voice: Voice, further: int = 0) -> str:
    if job.next_at is None:
        return voice.say("Paused.") if job.state == "paused" else voice.say("It has no further runs.")
    times = (job.next_at, *islice(times_after(job.rule, job.next_at), further))
    return voice.say("Next: {times}", times="; ".join(moment_in_words(each, job.rule.zone, voice) for each in times))


def _headline(job: Job, voice: Voice) -> str:
    kind = voice.say(later("Reminder {number}") if job.task.reminder else later("Job {number}"), number=job.id)
    return f"**{kind}**: {rule_in_words(job.rule, voice)} ({literal(zone_in_words(job.rule.zone))})"


def described(job: Job, actor: Actor, settings: Settings) -> str:
    say, voice, task, rule = actor.voice.say, actor.voice, job.task, job.rule
    lines = [literal(task.text), _standing(job, voice, further=2)]
    lines.append(say("Posts to: {names}", names=", ".join(_place(place, actor) for place in task.to)))
    asking = [name for name, policy in settings.agent.tools.items() if policy == "ask" and name not in task.tools]
    for message, values in (
        (later("Reads: {names}"), [*(name for _, name in task.chats), *map(feed_name, task.feeds)]),
        (later("Language: {names}"), [task.language] if task.language else []),
        (later("Skips: {names}"), rule.skip),
        (later("May use without asking: {names}"), task.tools),
        (later("Cannot use, unless named with `--tools`: {names}"), [] if task.reminder else asking),
    ):
        lines += [say(message, names=", ".join(values))] if values else []
    lines += [say("It sees this thread.")] if task.same_thread else []
    lines += [say("It belongs to the workspace.")] if job.shared else []
    lines.append(
        say("May be late by: {length}", length=length_in_words(clock.lateness(job, settings.schedules), voice))
    )
    return "\n".join([_headline(job, voice), *(f"- {line}" for line in lines)])


def listed(db: Connection, jobs: Sequence[Job], actor: Actor) -> str:
    voice, lines = actor.voice, []
    for job in jobs:
        text = job.task.text if len(job.task.text) <= 60 else f"{job.task.text[:59]}…"
        line = f"- {_headline(job, voice)} {literal(text)} · {_standing(job, voice)}"
        if job.shared or job.person_id != actor.person.id:
            line += f" · {voice.say('the workspace') if job.shared else literal(people.get(db, job.person_id).name)}"
        if job.offered_to == actor.person.id:
            line += f" · {voice.say('Offered to you: {p}schedule take {number}', number=job.id)}"
        lines.append(line)
    return "\n".join(lines) or voice.say("There are no jobs.")


def history(db: Connection, job: Job, actor: Actor, *, owns: bool) -> str:
    """Its owner also gets the newest text that was not delivered, unless that was for other eyes."""
    say, lines, kept = actor.voice.say, [], ""
    for run in runs.newest(db, job.id, SHOWN_RUNS):
        posts = runs.posts_of(db, run.id)
        parts = [say(_STATES[run.state])]
        for place in dict.fromkeys(post.conversation_id for post in posts):
            theirs = [post for post in posts if post.conversation_id == place]
            channel = conversations.get(db, place).account.name
            name = next((_place(each, actor) for each in job.task.to if each.conversation_id == place), channel)
            unsent = [post for post in theirs if post.delivery != "sent"]
            if stuck := [
                post for post in unsent if post.delivery in ("dead", "dropped", "parked") or post.state == "held"
            ]:
                parts.append(say("written, not delivered ({name}) {reason}", name=name, reason=stuck[0].error).strip())
                written_for = inbox.get(db, stuck[-1].inbox_id).person_id
                if owns and written_for == job.person_id and (place == actor.here.id or actor.private):
                    kept = kept or records.outgoing(stuck[-1].body).text
            elif not unsent:
                parts.append(say("delivered ({name})", name=name))
            else:
                parts.append(say("on its way ({name})", name=name))
        when = moment_in_words(run.due_at, job.rule.zone, actor.voice)
        lines.append(f"- {when}: {', '.join(parts)}{f'. {run.detail}' if run.detail else ''}")
    told = "\n".join([_headline(job, actor.voice), *lines]) if lines else say("It has not run yet.")
    return f"{told}\n\n{say('The newest text that was not delivered:')}\n\n{kept}" if kept else told
