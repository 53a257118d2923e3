"""The two things that a turn does, ask the model and run its calls, and how each can end the turn."""

import secrets
from collections.abc import Sequence
from itertools import takewhile

from agent import progress, prompt
from agent.asking import Asker
from agent.contract import Ending, Entry, Outcome, SharedFile, Turn
from agent.folders import Folders
from agent.history import History
from agent.models import Model, ModelError
from agent.models.reply import Reply
from agent.settings import AgentSettings
from agent.tools.base import Context, ShownImage
from agent.tools.toolbox import Toolbox
from agent.transcript import Row, assistant_entry, calls_in, tool_entry, void_entry

WARN_AT_REPEATS = 3
STOP_AT_REPEATS = 5
MIN_RESULT_TOKENS, MAX_RESULT_TOKENS = 200, 12_000
_LONGEST_CALL_ID = 40  # OpenAI's limit


class Run:
    """Each step returns the turn's outcome, or None to go on."""

    def __init__(
        self, turn: Turn, history: History, chain: Sequence[Model], tools: Toolbox, settings: AgentSettings
    ) -> None:
        self._turn, self._history, self._tools, self._settings = turn, history, tools, settings
        self._asker = Asker(turn, chain, tools, settings.instructions)
        self._rows: list[Row] = []  # this turn's, with those written since the last read

    async def resume(self) -> Outcome | None:
        """Settle whatever this turn left open when the process died."""
        await self._read()
        return await self.act(resumed=True)

    async def think(self) -> Outcome | None:
        await self._turn.take_messages()
        await self._read()
        if not self._rows:
            return Outcome("empty", detail="The turn has no message")
        notes = [prompt.REPEATING] if progress.repeats(self._rows) >= WARN_AT_REPEATS else []
        try:
            reply, usage = await self._asker.ask(self._history, notes)
        except ModelError as error:
            entries = [void_entry(self._suspects(error))] if error.ending in ("refused", "too_long") else []
            return Outcome(error.ending, entries=entries, detail=str(error))
        entry = self._entry(reply)
        if not reply.calls:
            return Outcome("cut_short" if reply.cut_short else "answered", reply.text, [entry], usage)
        await self._turn.record([entry], usage=usage, text=reply.text)
        self._rows.append(entry)
        return None

    async def act(self, *, resumed: bool = False) -> Outcome | None:
        if calls := [call for call, result in calls_in(self._rows) if result is None]:
            self._turn.working([call["name"] for call in calls])
            room = min(max(self._asker.budget // 3, MIN_RESULT_TOKENS), MAX_RESULT_TOKENS)
            results = await self._tools.run(calls, Context(Folders(self._turn.folder), room), resumed=resumed)
            entries, files = [], []
            for call, result in zip(calls, results, strict=True):
                shown = [effect.path for effect in result.effects if isinstance(effect, ShownImage)]
                files += [effect for effect in result.effects if isinstance(effect, SharedFile)]
                entries.append(tool_entry(call, result.text, failed=result.failed, images=shown))
            await self._turn.record(entries, files=files)
            self._rows += entries
        # Decided before more messages are taken, so that those get a turn of their own.
        if progress.repeats(self._rows) >= STOP_AT_REPEATS:
            return self._give_up("looping", "I kept repeating the same calls")
        if progress.steps_in(self._rows) >= self._settings.max_steps:
            return self._give_up("step_limit", "I reached the limit of steps for one turn")
        return None

    async def _read(self) -> None:
        self._history.add(await self._turn.read(self._history.last_id))
        self._rows = list(self._history.split(self._turn.id)[1])

    def _entry(self, reply: Reply) -> Entry:
        native, seen = dict(reply.native), set()
        for call in reply.calls:
            taken = call["id"] in seen or self._history.has_call(call["id"])
            if (unusable := taken or not 0 < len(call["id"]) <= _LONGEST_CALL_ID) or "unparsable" in call:
                native.pop("content", None)  # its blocks hold the call as it came
            if unusable:
                call["id"] = f"call_{secrets.token_hex(8)}"
            seen.add(call["id"])
        return assistant_entry(reply.text, reply.calls, native and {**native, "origin": self._asker.model.origin})

    def _suspects(self, error: ModelError) -> list[int]:
        """The unanswered turns just before this one. No provider has accepted them, so they may be the cause."""
        if error.ending != "refused" or progress.steps_in(self._rows):
            return []
        earlier, _ = self._history.split(self._turn.id)
        return [past.turn_id for past in takewhile(lambda past: not past.answered, reversed(earlier))]

    def _give_up(self, ending: Ending, reason: str) -> Outcome:
        return Outcome(
            ending, progress.account(self._rows), [assistant_entry(f"(I was stopped: {reason}.)")], None, reason
        )
