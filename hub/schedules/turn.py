"""A job's turn: nobody is there to ask, and only its last words and its files leave it."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import Connection

from agent.contract import Entry, Outcome, Said, SharedFile, Stored, Usage
from agent.prompt import quoted
from agent.transcript import APPROVED_TOOLS, UNTRUSTED, marks_in, note_entry, user_entry
from agent.web import seen
from commands.rules import moment_in_words
from commands.voice import Voice
from hub.records import Recipient
from hub.schedules import clock
from hub.schedules.checking import Setting
from hub.schedules.posts import File, Posts
from hub.schedules.sources import News
from hub.turns.claiming import Claim
from hub.turns.turn import Turn, Workshop
from storage import conversations, schedules, turns
from storage import schedules_runs as runs
from storage.conversations import Conversation
from storage.schedules import Job
from storage.schedules_runs import Run

APART = 0  # as a thread's parent turn: it has none, and is never its conversation's current thread
FILES = "job_files"
SHORT_OF_NEWS = 200  # characters around the marker that are only an explanation of it
_QUIET = re.compile(r"[*_`\[【(]{0,4}\bNOTHING\\?_TO\\?_REPORT(?![^\W_])[*_`\]】).。]*", re.IGNORECASE | re.ASCII)
_QUIET_PART = re.compile(rf"[:：|]\** ?{_QUIET.pattern}[\s|]*$", _QUIET.flags)
_BRIEF = (
    "[This is a scheduled job, and its time has come: do it now, and do not schedule it again. Nobody can answer "
    "questions. Your last message is posted as it is. If there is nothing new or nothing to tell, answer only "
    "NOTHING_TO_REPORT, and nothing is posted.{more}]"
)


class Firing(NamedTuple):
    job: Job
    run: Run
    setting: Setting
    voice: Voice  # of its posts

    def recipients(self, db: Connection) -> list[Conversation]:
        return [conversations.get(db, self.run.preview_in)] if self.run.preview_in else self.setting.destinations


def start(db: Connection, firing: Firing, news: News) -> turns.Turn:
    """In a thread apart, so that no later turn sees its steps."""
    job, run, (home, owner, *_), _ = firing
    turn = turns.start(db, home.id, conversations.new_thread(db, home.id, APART), owner.id, run.inbox_id or 0)
    runs.start(db, run, turn.id, news._replace(material="", links=[])._asdict())
    recall, more = schedules.recall(db, job.id), ""
    if job.task.language:
        more += f" Write in this language: {quoted(job.task.language)}."
    if "ran_at" in recall:
        more += f" It last ran on {moment_in_words(recall['ran_at'], job.rule.zone, Voice('en'))}."
    if "text" in recall:
        more += f" Its last post was {quoted(recall['text'])}."
    if news.failures:
        more += " Some sources could not be read. A line that says so is added to your message."
    marks = {APPROVED_TOOLS: job.task.tools, seen.MARK: news.links, UNTRUSTED: ["sources"] if news.material else []}
    brief = note_entry("\n\n".join(filter(None, (news.material, _BRIEF.format(more=more)))), marks)
    turns.append(db, turn, [brief, user_entry(Said(text=job.task.text, sent_at=clock.now()), job.rule.zone)])
    return turn


def conclude(
    db: Connection, posts: Posts, firing: Firing, news: News, text: str, files: Sequence[File] = ()
) -> list[Conversation]:
    """Queue the result and remember its sources as reported, together. Returns where something was queued."""
    run, voice = firing.run, firing.voice
    job, sources = schedules.get(db, run.schedule_id), len(firing.job.task.feeds) + len(firing.job.task.chats)
    state = "ran" if text or files else "failed" if news.failures else "quiet"
    if not job or not runs.finish(db, run.id, state, " ".join(news.reasons)):
        return []  # it was stopped, changed or deleted meanwhile
    whole, told = "\n\n".join(filter(None, [text, *(f"⚠ {each}" for each in news.failures)])), []
    if run.preview_in:
        whole = whole or ("" if files else voice.say("There is nothing new, so this job would post nothing now."))
    elif not job.task.reminder:
        recall = schedules.recall(db, job.id) | {"ran_at": clock.now(), "positions": news.positions}
        schedules.change(db, job.id, recall=recall | ({"text": text[:8000]} if text else {}))
        if state == "quiet":
            schedules.change(db, job.id, failures=0)
        elif state == "failed" and len(news.failures) == sources:
            lost = " ".join(news.reasons)
            told = posts.count_failure(
                db, job, lambda own: f"{own.say('Job {number} did not run.', number=job.id)} {lost}"
            )
    return told + (posts.queue(db, run, firing.recipients(db), voice.language, whole, files) if whole or files else [])


def without_marker(text: str) -> str | None:
    """None if it says that there is no news. A line such as "Server A: NOTHING_TO_REPORT" says so only of itself."""
    lines = "\n".join(line for line in text.split("\n") if not _QUIET_PART.search(line))
    rest, marked = _QUIET.subn("", lines)
    rest = rest.strip()
    only_a_heading = lines != text and (not rest or rest.endswith((":", "：")))
    return None if only_a_heading or (marked and len(rest) < SHORT_OF_NEWS) else rest


class JobTurn(Turn):
    def __init__(self, shop: Workshop, claim: Claim, posts: Posts, firing: Firing) -> None:
        setting = firing.setting
        super().__init__(shop, setting.home, claim, firing.voice.language)
        self._posts, self._firing = posts, firing
        self.requester, self.destinations, self.can_ask = setting.requester, setting.destinations, False
        self.group = self.requester.audience != "person"
        self.to = Recipient(setting.home, firing.voice.language, claim.opener.id)
        self._shared_thread: int | None = None
        if firing.job.shared:
            del self.meter.scopes["user"]

    async def open(self) -> None:
        if self._firing.job.task.same_thread:
            self._shared_thread = await self._shop.db.read(conversations.current_thread, self._conversation.id)

    @property
    def folder(self) -> Path:
        return self._shop.files.thread(self._shared_thread or self._claim.turn.thread_id)

    async def read(self, after: int) -> Sequence[Stored]:
        """The conversation's thread cannot grow during this turn, so all of its rows come first."""
        before = await self._shop.db.read(turns.entries, self._shared_thread, after) if self._shared_thread else []
        return [*(Stored(*row) for row in before), *await super().read(after)]

    async def take_messages(self) -> None:
        """People's messages get a turn of their own."""

    async def record(
        self, entries: Sequence[Entry], *, usage: Usage | None = None, text: str = "", files: Sequence[SharedFile] = ()
    ) -> None:
        """Files are held in the transcript until the end, since a job that fails sends none."""
        if held := [f"{digest} {size} {name}" for name, (digest, size) in await self._copy(files)]:
            entries[-1].body["marks"] = entries[-1].body.get("marks", {}) | {FILES: held}
        await super().record(entries, usage=usage)

    async def close(self, outcome: Outcome) -> None:
        firing, text = self._firing, without_marker(outcome.text)
        held = (each.split(" ", 2) for each in marks_in(await super().read(0)).get(FILES, ()))
        files: list[File] = [(name, (digest, int(size))) for digest, size, name in held]
        if text is not None:  # with no news, only what the model itself presented is posted
            files += await self._copy(outcome.files)
            text = f"{text}\n\n{self._left_out(outcome)}".strip() if outcome.left_out else text

        def finish(db: Connection) -> list[Conversation]:
            run, job = runs.get(db, firing.run.id), schedules.get(db, firing.job.id)
            self._end(db, outcome)
            if not job or run.gathered is None:
                return []
            if outcome.ending in ("answered", "cut_short") or (outcome.ending == "empty" and files):
                return conclude(db, self._posts, firing, News(**run.gathered), text or "", files)
            return self._posts.fail(db, job, run, self._reason(outcome))

        self._posts.committed(await self._write(finish))

    def _reason(self, outcome: Outcome) -> str:
        voice = self._firing.voice
        if outcome.ending in ("over_budget", "no_model", "bad_key", "looping"):
            return self._notice(outcome)
        return voice.say(
            "It ended with {ending}. Reference: {trace}", ending=outcome.ending, trace=self._claim.opener.trace
        )
