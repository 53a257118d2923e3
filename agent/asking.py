"""Gets one step's reply out of a turn's models, whatever they object to."""

import asyncio
import sys
from collections.abc import Mapping, Sequence

import structlog
from langchain_core.messages import BaseMessage, SystemMessage

from agent import compaction, images, prompt
from agent.budgets import OverBudget
from agent.contract import Turn, Usage
from agent.folders import Folders
from agent.history import History
from agent.messages import add_extras, to_messages, tokens_in
from agent.models import Bill, Model, ModelError
from agent.models.model import retrying
from agent.models.reply import Reply
from agent.tokens import estimate
from agent.tools.toolbox import Toolbox, describe
from agent.transcript import Row
from agent.window import Window, fit

MAX_IMAGES = 10
IMAGE_TOKENS = 1600
VIDEO_TOKENS = 16_000
EMPTY_TRIES = 2

log = structlog.get_logger()


class Asker:
    """Lives for one turn, and remembers for that long which models failed and what the present one cannot take."""

    def __init__(self, turn: Turn, chain: Sequence[Model], think: str, sampling: Mapping[str, float]) -> None:
        self._think, self._sampling = think, sampling
        self._turn, self._tools, self._instructions = turn, Toolbox((), {}), ""
        self._folders = Folders(turn.folder)
        self._first, *self._fallbacks = chain
        self._loaded: dict[tuple[int, str], str | OSError] = {}
        self._use(self._first)

    def equip(self, tools: Toolbox, folders: Folders, instructions: str) -> None:
        self._folders = folders
        if (tools, instructions) != (self._tools, self._instructions):
            self._tools, self._instructions = tools, instructions
            self._measure()

    def _use(self, model: Model) -> None:
        self.model, self._sees = model, model.settings.supports_vision
        self._watches = model.settings.supports_video
        self._ceiling = sys.maxsize  # lowered when the provider finds a request too long
        self._measure()

    def _measure(self) -> None:
        model = self.model
        self._system = prompt.system_prompt(self._instructions, group=self._turn.group, tools=model.takes_tools)
        self._fixed_tokens = estimate(self._system) + self._tools.tokens * model.takes_tools
        self.budget = model.input_tokens - self._fixed_tokens

    async def ask(self, history: History, notes: Sequence[str]) -> tuple[Reply, Usage]:
        """If every model fails, raises the ModelError of the first."""
        failures = []
        while True:
            try:
                return await self._ask_until_heard(history, notes)
            except ModelError as error:
                failures.append(ModelError(error.ending, f"{self.model.settings.name}: {error}"))
                if not self._fallbacks:
                    raise ModelError(failures[0].ending, "; ".join(map(str, failures))) from None
                log.warning("model failed, using a fallback", cause=str(failures[-1]))
                self._use(self._fallbacks.pop(0))

    async def _ask_until_heard(self, history: History, notes: Sequence[str]) -> tuple[Reply, Usage]:
        for attempt in range(EMPTY_TRIES):
            reply, usage = await self._ask_what_fits(history, [*notes, prompt.WAS_EMPTY] if attempt else notes)
            if reply.text or reply.calls:
                return reply, usage
            await self._turn.record([], usage=usage)
        raise ModelError("empty", "The model answered with nothing")

    async def _ask_what_fits(self, history: History, notes: Sequence[str]) -> tuple[Reply, Usage]:
        while True:
            earlier, rows = history.split(self._turn.id)
            pictures, unseen = await self._pictures(rows)
            videos = sum(map(images.is_video, pictures))
            reserved = IMAGE_TOKENS * (len(pictures) - videos) + min(VIDEO_TOKENS * videos, self.budget // 2)
            window = fit(earlier, rows, self._room(history) - reserved)
            # The estimate is high, so in a close case the provider decides.
            if window.tokens > 1.5 * self.model.settings.context_window:
                raise ModelError("too_long", f"The request has about {window.tokens} tokens")
            had_tools = self.model.takes_tools
            try:
                messages = self._messages(history.summary, window, pictures, [*unseen, *notes])
                estimated = self._fixed_tokens + reserved + window.tokens + estimate(history.summary)
                bill = Bill(self._turn.meter, estimated, self._turn)
                keys = self.model.thinking_keys(self._think) | dict(self._sampling)
                attempts = retrying(self.model.settings.max_retries, self.model.settings.name)
                reply: Reply = await attempts(self.model.ask, messages, self._tools, bill, self._turn.show, keys)
                break
            except ModelError as error:
                smaller = window.tokens * 2 // 3
                if error.ending == "too_long" and fit(earlier, rows, smaller).tokens < window.tokens:
                    self._ceiling = smaller + reserved
                    await self.compact(history)
                elif had_tools and not self.model.takes_tools:
                    self._measure()
                elif error.ending == "refused" and self._think != "auto":  # not every model takes an effort
                    self._think = "auto"
                elif error.ending in ("refused", "too_long") and videos:
                    self._watches = False
                elif error.ending in ("refused", "too_long") and pictures:
                    self._sees = False
                else:
                    raise
        if reply.usage and not pictures and estimated > self.budget // 4:  # small requests say little
            history.scale = min(2, max(0.5, reply.usage["input_tokens"] / estimated))
        return reply, await self.model.usage(reply, estimated)

    def _room(self, history: History) -> int:
        """For the transcript, in estimated tokens."""
        whole = int(self.model.input_tokens / history.scale) - self._fixed_tokens - estimate(history.summary)
        return min(whole, self._ceiling)

    async def compact(self, history: History) -> None:
        """If it fails nothing is stored, and this request alone leaves out what does not fit."""
        earlier, rows = history.split(self._turn.id)
        room, own = self._room(history), sum(map(tokens_in, rows))
        # Neither a small fallback nor one huge message may cost the thread its detail.
        if self.model is not self._first or own > room or not (count := compaction.due(history, earlier, room - own)):
            return
        try:
            most = min(self.model.input_tokens, self._ceiling + self._fixed_tokens)
            await self._turn.summarise(await compaction.compact(history, count, self.model, self._turn.meter, most))
            history.add(await self._turn.read(history.last_id))
        except (ModelError, OverBudget) as error:
            log.warning("the thread could not be summarised", cause=str(error))
            history.compact_from = len(earlier) + max(1, len(earlier) // 10)

    def _messages(
        self, summary: str, window: Window, pictures: dict[str, str], notes: Sequence[str]
    ) -> list[BaseMessage]:
        messages: list[BaseMessage] = [
            SystemMessage(f"{self._system}\n\n{prompt.SUMMARY.format(summary=summary)}" if summary else self._system)
        ]
        for exchange in window.earlier:
            messages += exchange.messages(self.model.origin)
        messages += to_messages(window.rows, self.model.origin)
        add_extras(messages, pictures, notes)
        return messages

    async def _pictures(self, rows: Sequence[Row]) -> tuple[dict[str, str], list[str]]:
        """This turn's latest pictures and video by path, and a note for each that the model will not see."""
        brought = {
            path: index
            for index, row in enumerate(rows)
            if "overheard" not in row.body
            for path in row.body.get("files") or row.body.get("images", ())
            if images.is_image(path) or images.is_video(path)
        }
        latest = sorted(brought, key=brought.__getitem__)[-MAX_IMAGES:]
        videos = list(filter(images.is_video, latest))
        pictures, notes = {}, []
        for path in latest:
            if path in videos and not self._watches:
                notes.append(f"{prompt.quoted(path)}: You cannot watch this video. Say so if it matters.")
            elif path in videos[:-1]:
                notes.append(f"{prompt.quoted(path)}: Only the latest video is shown. read_file shows any other.")
            elif path not in videos and not self._sees:
                notes.append(f"{prompt.quoted(path)}: {prompt.NO_VISION}")
            elif isinstance(picture := await self._load(brought[path], path), str):
                pictures[path] = picture
            else:
                notes.append(f"{prompt.quoted(path)} cannot be shown: {describe(picture)}")
        if len(brought) > MAX_IMAGES:
            notes.append(f"Only the latest {MAX_IMAGES} images are shown. read_file shows any other.")
        return pictures, notes

    async def _load(self, row: int, path: str) -> str | OSError:
        if (row, path) not in self._loaded:
            try:
                self._loaded[row, path] = await asyncio.to_thread(images.data_url, self._folders, path)
            except OSError as error:
                self._loaded[row, path] = error
        return self._loaded[row, path]
