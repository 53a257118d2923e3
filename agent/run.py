"""The two things that a turn does, ask the model and run its calls, and how each can end the turn."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import takewhile
from pathlib import Path

from agent import changes, progress, prompt
from agent.asking import Asker
from agent.budgets import OverBudget
from agent.contract import Ask, Ending, Entry, Outcome, SharedFile, Turn
from agent.folders import Folders
from agent.history import History
from agent.models import ModelError, Models
from agent.models.reply import Reply
from agent.profile import Profile
from agent.settings import Sections
from agent.tools.base import Approval, Context, Question, Result, ShownImage
from agent.tools.toolbox import Toolbox, toolbox
from agent.toolset import Scope, Toolset
from agent.transcript import UNTRUSTED, Call, Row, assistant_entry, calls_in, marks_in, tool_entry, void_entry

WARN_AT_REPEATS = 3
STOP_AT_REPEATS = 5
MIN_RESULT_TOKENS, MAX_RESULT_TOKENS = 200, 12_000
_LONGEST_CALL_ID = 40  # OpenAI's limit


class Run:
    """Each step returns the turn's outcome, or None to go on."""

    def __init__(
        self,
        turn: Turn,
        history: History,
        models: Models,
        toolsets: Sequence[Toolset],
        settings: Sections,
        home: Path,
        delegate: Callable[[Run, str], Awaitable[Result]],
        parent: Scope | None = None,
    ) -> None:
        """Only a sub-agent has a `parent`."""
        self.turn, self.models, self.settings, self._home = turn, models, settings, home
        self._role = turn.requester.role
        self._profile = Profile.of(home, settings, turn.choices, self._role)
        self.rows: list[Row] = []  # this turn's, with those written since the last read
        self.subagents = asyncio.Semaphore(settings.agent.max_subagents)
        self._history, self._toolsets, self._delegate, self._parent = history, toolsets, delegate, parent
        self._asker = Asker(turn, models.chain(self._profile.model), self._profile.think, self._profile.sampling)
        self._tools = Toolbox((), {})
        self._folders = Folders(turn.folder)

    def branch(self, turn: Turn) -> Run:
        return Run(turn, History(), self.models, self._toolsets, self.settings, self._home, self._delegate, self.scope)

    async def resume(self) -> Outcome | None:
        """Settle whatever this turn left open when the process died."""
        if not self.turn.resumed:
            return None
        await self._read()
        if self.rows and self.rows[-1].role != "user":
            await self._equip()
        return await self.act(resumed=True)

    async def think(self) -> Outcome | None:
        await self.turn.take_messages()
        await self._read()
        if not self.rows:
            return Outcome("empty", detail="The turn has no message")
        await self._equip()
        await self._asker.compact(self._history)  # first, or notes would skip what is about to be folded away
        await self._brief()
        if approved := self._approved():
            await self._record([assistant_entry("", approved)])
            return None
        notes = [prompt.REPEATING] if progress.repeats(self.rows) >= WARN_AT_REPEATS else []
        try:
            reply, usage = await self._asker.ask(self._history, notes)
        except OverBudget as limit:
            return Outcome("over_budget", progress.account(self.rows), detail=str(limit))
        except ModelError as error:
            entries = [void_entry(self._suspects(error))] if error.ending in ("refused", "too_long") else []
            return Outcome(error.ending, entries=entries, detail=str(error))
        entry = self._entry(reply)
        if not reply.calls:
            return Outcome("cut_short" if reply.cut_short else "answered", reply.text, [entry], usage)
        await self.turn.record([entry], usage=usage, text=reply.text)
        self.rows.append(entry)
        return None

    async def act(self, *, resumed: bool = False) -> Outcome | None:
        if calls := [call for call, result in calls_in(self.rows) if result is None]:
            results, changed = await self._run(calls, resumed=resumed)
            entries = [_result_entry(call, result) for call, result in zip(calls, results, strict=True)]
            if changed:
                entries[-1].body["changed"] = changed
            files = [effect for result in results for effect in result.effects if isinstance(effect, SharedFile)]
            if files:
                entries[-1].body["sent"] = [changes.version(file) for file in files]
            if ask := self._ask(calls, results, entries):
                self.rows += entries
                return Outcome("waiting", entries=entries, files=files, ask=ask)
            await self._record(entries, files)
        # Decided before more messages are taken, so that those get a turn of their own.
        if progress.repeats(self.rows) >= STOP_AT_REPEATS:
            return self._give_up("looping", "I kept repeating the same calls")
        if progress.steps_in(self.rows) >= self.settings.agent.max_steps:
            return self._give_up("step_limit", "I reached the limit of steps for one turn")
        return None

    async def finish(self, outcome: Outcome) -> Outcome:
        """Add what the turn changed, and the outputs that the model did not present itself."""
        if not (changed := changes.changed_in(self.rows)):
            return outcome
        if not any(path.startswith(changes.OUTPUTS) for path in changed):
            return replace(outcome, changed=changed)
        files, left_out = await asyncio.to_thread(changes.unsent, self._folders, self.rows)
        return replace(outcome, changed=changed, files=[*outcome.files, *files], left_out=left_out)

    @property
    def scope(self) -> Scope:
        earlier, _ = self._history.split(self.turn.id)
        return Scope(self.turn, self.settings, self._profile, self.rows, earlier, self._parent)

    async def _read(self) -> None:
        self._history.revise([await toolset.revision(self.turn) for toolset in self._toolsets])
        rows = await self.turn.read(self._history.last_id)
        for toolset in self._toolsets if rows else ():
            rows = await toolset.resolve(self.turn, rows)
        self._history.add(rows)
        self.rows = list(self._history.split(self.turn.id)[1])

    async def _record(self, entries: Sequence[Entry], files: Sequence[SharedFile] = ()) -> None:
        await self.turn.record(entries, files=files)
        self.rows += entries

    async def _brief(self) -> None:
        if self.rows[-1].role == "user" and "note" not in self.rows[-1].body:
            scope = self.scope
            if notes := [note for toolset in self._toolsets for note in await toolset.brief(scope)]:
                await self.turn.record(notes)
                await self._read()
                await self._equip()

    async def _equip(self) -> None:
        scope = self.scope
        offers = [await toolset.offer(scope) for toolset in self._toolsets]
        limits = [self._profile.allows_tool, *(offer.only for offer in offers if offer.only)]
        tools = tuple(tool for offer in offers for tool in offer.tools if all(only(tool.name) for only in limits))
        self._tools = toolbox(tools, tuple(self.settings.agent.tools.items()))
        skills: dict[str, Path] = {}
        for offer in offers:
            skills.update(offer.skills)
        self._folders = Folders(self.turn.folder, skills)
        role = [prompt.SUBAGENT] if self._parent else []
        goal = prompt.GOAL.format(goal=self.turn.goal) if self.turn.goal and not self._parent else ""
        parts = [*role, self.settings.agent.instructions.strip(), self._profile.prompt]
        parts += [*(offer.prompt for offer in offers), goal]
        self._asker.equip(self._tools, self._folders, "\n\n".join(filter(None, parts)))

    def _approved(self) -> list[Call]:
        """The stored calls that this turn is to run. Once they are recorded they are never begun again."""
        waiting = () if progress.steps_in(self.rows) else self.rows
        calls: list[Call] = [call for row in waiting for call in row.body.get("approved", ())]
        return [Call(id=_new_id(), name=call["name"], args=call["args"], approved=True) for call in calls]

    async def _run(self, calls: Sequence[Call], *, resumed: bool) -> tuple[list[Result], list[str]]:
        """The results, and the files that changed."""
        if self.turn.requester.role != self._role:  # rights are checked again when a tool runs
            self._role = self.turn.requester.role
            self._profile = Profile.of(self._home, self.settings, self.turn.choices, self._role)
            await self._equip()
        self.turn.working([call["name"] for call in calls])
        room = min(max(self._asker.budget // 3, MIN_RESULT_TOKENS), MAX_RESULT_TOKENS)
        context = Context(self._folders, room, self.scope, partial(self._delegate, self), self.models.hooks.tool)
        if self._parent or not any(map(self._tools.may_write, calls)):
            return await self._tools.run(calls, context, resumed=resumed), []
        before = await asyncio.to_thread(changes.snapshot, self._folders)
        results = await self._tools.run(calls, context, resumed=resumed)
        return results, changes.between(before, await asyncio.to_thread(changes.snapshot, self._folders))

    def _ask(self, calls: Sequence[Call], results: Sequence[Result], entries: Sequence[Entry]) -> Ask | None:
        effects = [(call, effect) for call, result in zip(calls, results, strict=True) for effect in result.effects]
        held = [
            {"name": call["name"], "args": call["args"]} for call, effect in effects if isinstance(effect, Approval)
        ]
        questions = [effect for _, effect in effects if isinstance(effect, Question)]
        if not (held or questions):
            return None
        options = questions[0].options if len(questions) == 1 and not held else ()
        listed = (
            question.text if options else "\n- ".join([question.text, *question.options]) for question in questions
        )
        return Ask("\n\n".join(listed), list(options), held, marks_in([*self.rows, *entries]))

    def _entry(self, reply: Reply) -> Entry:
        native, seen = dict(reply.native), set()
        for call in reply.calls:
            taken = call["id"] in seen or self._history.has_call(call["id"])
            if (unusable := taken or not 0 < len(call["id"]) <= _LONGEST_CALL_ID) or "unparsable" in call:
                native.pop("content", None)  # its blocks hold the call as it came
            if unusable:
                call["id"] = _new_id()
            seen.add(call["id"])
        return assistant_entry(reply.text, reply.calls, native and {**native, "origin": self._asker.model.origin})

    def _suspects(self, error: ModelError) -> list[int]:
        """The unanswered turns just before this one. No provider has accepted them, so they may be the cause."""
        if error.ending != "refused" or progress.steps_in(self.rows):
            return []
        earlier, _ = self._history.split(self.turn.id)
        return [past.turn_id for past in takewhile(lambda past: not past.answered, reversed(earlier))]

    def _give_up(self, ending: Ending, reason: str) -> Outcome:
        entries = [assistant_entry(f"(I was stopped: {reason}.)")]
        return Outcome(ending, progress.account(self.rows), entries, detail=reason)


def _new_id() -> str:
    return f"call_{secrets.token_hex(8)}"


def _result_entry(call: Call, result: Result) -> Entry:
    shown = [effect.path for effect in result.effects if isinstance(effect, ShownImage)]
    marks = {**result.marks, UNTRUSTED: [call["name"]]} if result.untrusted else result.marks
    waits = any(isinstance(effect, Approval | Question) for effect in result.effects)
    return tool_entry(call, result.text, failed=result.failed, images=shown, marks=marks, waits=waits)
