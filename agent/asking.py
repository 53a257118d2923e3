"""Gets one step's reply out of a turn's models, whatever they object to."""

import asyncio
from collections.abc import Sequence

import structlog
from langchain_core.messages import BaseMessage, SystemMessage

from agent import images, prompt
from agent.contract import Turn, Usage
from agent.folders import Folders
from agent.history import History
from agent.messages import add_extras, to_messages
from agent.models import Model, ModelError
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

    def __init__(self, turn: Turn, chain: Sequence[Model]) -> None:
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
        earlier, rows = history.split(self._turn.id)
        while True:
            pictures, unseen = await self._pictures(rows)
            videos = sum(map(images.is_video, pictures))
            reserved = IMAGE_TOKENS * (len(pictures) - videos) + min(VIDEO_TOKENS * videos, self.budget // 2)
            window = fit(earlier, rows, self.budget - reserved)
            # The estimate is high, so in a close case the provider decides.
            if window.tokens > 1.5 * self.model.settings.context_window:
                raise ModelError("too_long", f"The request has about {window.tokens} tokens")
            try:
                messages = self._messages(window, pictures, [*unseen, *notes])
                reply = await self.model.ask(messages, self._tools, self._turn.show)
                break
            except ModelError as error:
                smaller = window.tokens * 2 // 3
                if error.ending == "too_long" and fit(earlier, rows, smaller).tokens < window.tokens:
                    self.budget = smaller + reserved
                elif error.ending in ("refused", "too_long") and videos:
                    self._watches = False
                elif error.ending in ("refused", "too_long") and pictures:
                    self._sees = False
                else:
                    raise
        # Only now, so that neither a request that fails nor a small fallback costs the thread its history.
        if (dropped := len(earlier) - len(window.earlier)) and self.model is self._first:
            await self._turn.move_window(history.exchanges[dropped].rows[0].id)
            del history.exchanges[:dropped]
        return reply, self._usage(reply, self._fixed_tokens + reserved + window.tokens)

    def _messages(self, window: Window, pictures: dict[str, str], notes: Sequence[str]) -> list[BaseMessage]:
        messages: list[BaseMessage] = [SystemMessage(self._system)]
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

    def _usage(self, reply: Reply, estimated_input: int) -> Usage:
        name = self.model.settings.name
        if not (usage := reply.usage):
            return Usage(name, estimated_input, estimate(f"{reply.text}{reply.calls or ''}{reply.native or ''}"))
        cached = usage.get("input_token_details", {}).get("cache_read") or 0
        return Usage(name, usage["input_tokens"], usage["output_tokens"], cached)
