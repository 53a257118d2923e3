"""The workbench: one thread at a time, a prompt, and a line that says what is going on."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from textual.app import App, ComposeResult, SystemCommand
from textual.binding import Binding, BindingType
from textual.screen import Screen
from textual.widget import Widget
from textual.widgets import Button, Footer, Static, Tooltip

from hub.api.types.chat import Delta, File, Run, Status, Stored
from hub.client.calls import AsyncClient
from hub.client.connection import HubbubError, explained
from hub.tui.inputs import Picker, Prompt
from hub.tui.transcript import Reply, Save, Transcript, plain

LOOK_SECONDS = 3  # for what comes unasked, such as a reminder
SHOWN_TURNS, LISTED_THREADS = 30, 200
SENT_FROM_PALETTE = {
    "/help": "List every chat command",
    "/approve": "Let the waiting tool call run",
    "/deny": "Refuse the waiting tool call",
    "/status": "Show what is running",
    "/usage": "Show what was spent",
    "/memory": "Show what is remembered",
    "/compact": "Summarise this thread's history",
}


class Workbench(App[None]):
    TITLE = "Hubbub"
    CSS_PATH = "app.tcss"
    AUTO_FOCUS = "Prompt, Input"
    BINDINGS: ClassVar[list[BindingType]] = [
        ("escape", "stop", "Stop"),
        ("ctrl+n", "new", "New"),
        ("ctrl+t", "threads", "Threads"),
        ("ctrl+o", "models", "Model"),
        Binding("ctrl+q", "quit", "Quit", priority=True),
        Binding("pageup", "page(-1)", show=False, priority=True),
        Binding("pagedown", "page(1)", show=False, priority=True),
    ]

    def __init__(self, client: AsyncClient, thread: str = "", *, choose: bool = False) -> None:
        super().__init__()
        self._client, self.thread, self._choose = client, thread, choose
        self._transcript, self._prompt = Transcript(), Prompt()
        self._heading, self._status = Static(id="heading"), Static(id="status")
        self._runs: dict[str, Run] = {}  # those being followed
        self._sent = ""  # last, from here
        self._model = ""  # picked, and not yet sent with a message
        self._in_order = asyncio.Lock()

    def compose(self) -> ComposeResult:
        yield from (self._heading, self._transcript, self._status, self._prompt, Footer())

    def on_mount(self) -> None:
        self.query(Tooltip).remove()  # it would read a table's cells as markup
        self._next(self._open, self.thread)
        self.set_interval(LOOK_SECONDS, self._look)
        if self._choose:
            self.action_threads()

    def get_system_commands(self, screen: Screen[Any]) -> Iterable[SystemCommand]:
        yield SystemCommand("New thread", "Start afresh", self.action_new)
        yield SystemCommand("Threads", "Open an earlier thread", self.action_threads)
        yield SystemCommand("Model", "Choose this thread's model", self.action_models)
        yield SystemCommand("Stop", "End the answer in progress", self.action_stop)
        for command, summary in SENT_FROM_PALETTE.items():
            yield SystemCommand(command, summary, partial(self._next, self._send, command))
        yield from super().get_system_commands(screen)

    async def _attempt(self, work: Callable[..., Awaitable[object]], *args: object) -> None:
        try:
            await work(*args)
        except HubbubError as error:
            self._tell(str(error), failed=True)

    def _next(self, work: Callable[..., Awaitable[object]], *args: object) -> None:
        """What a person does takes effect in the order that they did it, without holding up the screen."""

        async def in_turn() -> None:
            async with self._in_order:
                await self._attempt(work, *args)

        self.run_worker(in_turn())

    def _tell(self, text: str, *, failed: bool = False) -> None:
        self.notify(plain(text).plain, severity="error" if failed else "information", markup=False)

    async def _open(self, thread: str) -> None:
        page = await self._client.history(thread, limit=SHOWN_TURNS) if thread else None
        self.workers.cancel_group(self, "following")
        self.thread, self._runs, self._model = thread, {}, ""
        await self._transcript.remove()
        self._transcript = Transcript()
        await self.mount(self._transcript, after=self._heading)
        if not page or page.next:
            hint = "Earlier messages are in the console." if page else "A new thread. An AI writes the answers."
            self._transcript.mount(Static(hint, classes="hint"))
        for message in page.items if page else ():
            self._transcript.add(message)
            if message.role == "user":
                self._prompt.remember(message.text)
        await self._refresh()

    async def _refresh(self) -> None:
        """Say where things stand, and follow a run that began elsewhere, as a goal's do."""
        if not self._runs:
            self._status.update("")
        if not self.thread:
            default = next((each.name for each in await self._client.models() if each.default), "no model yet")
            self._heading.update(plain(f"Hubbub · {self._model or default}"))
            return
        state, thread = await self._client.state(self.thread), await self._client.thread(self.thread)
        used = f"{state.context_tokens / state.context_window:.0%} of context" if state.context_window else ""
        goal = f"goal {state.goal.state}" if state.goal else ""
        facts = ["Hubbub", self._model or state.model, used, goal, thread.title]
        self._heading.update(plain(" · ".join(filter(None, facts))))
        if state.run and not self._runs and not (run := await self._client.run(thread.id, state.run)).over:
            self._start_following(run)

    def _look(self) -> None:
        if self.thread and not (self._runs or self._in_order.locked()):
            self._next(self._catch_up)

    async def _catch_up(self) -> None:
        with suppress(HubbubError):  # nobody asked, and the next message will tell
            for message in (await self._client.history(self.thread, limit=2)).items:
                if message.role != "user" or message.turn:  # a command that was sent from here is on show already
                    self._transcript.add(message)
            await self._refresh()

    def on_prompt_sent(self, sent: Prompt.Sent) -> None:
        self._next(self._send, sent.text)

    async def _send(self, text: str, label: str = "") -> None:
        self._sent = text
        try:
            self.thread = self.thread or (await self._client.create_thread()).id
            run = await self._client.send(text, thread=self.thread, model=self._model)
        except HubbubError:
            self._prompt.put(self._prompt.text or text)
            raise
        finally:
            self._model = ""
        self._transcript.say(label or text)
        self._start_following(run, own=True)

    def _start_following(self, run: Run, *, own: bool = False) -> None:
        self._runs[run.id] = run
        self._status.update("Working…")
        self.run_worker(self._attempt(self._follow, run, own), group="following")

    async def _follow(self, run: Run, own: bool) -> None:
        runs, transcript, written = self._runs, self._transcript, dict[str, str]()
        try:
            async for event in self._client.follow(run):
                match event:
                    case Delta(message_id=key):
                        written[key] = ("" if event.restart else written.get(key, "")) + event.text
                        transcript.write(key, written[key])
                    case Status():
                        self._status.update(plain(event.text.strip().rpartition("\n")[2] or "Working…"))
                    case Stored(message=said) if said.role == "user" and (own or said.text == self._sent):
                        transcript.seen.add(said.id)  # it was shown when it was sent
                    case Stored():
                        transcript.add(event.message)
        finally:
            del runs[run.id]
        self._next(self._refresh)

    def on_button_pressed(self, event: Button.Pressed) -> None:
        if isinstance(button := event.button, Reply):
            button.query_ancestor(".buttons", Widget).disabled = True
            self._next(self._send, button.command, str(button.label))
        elif isinstance(button, Save):
            self._next(self._save, button.file)
        self._prompt.focus()

    async def _save(self, file: File) -> None:
        content, target = await self._client.download(self.thread, file), Path.cwd() / Path(file.name).name
        with explained(), target.open("xb") as saved:
            await asyncio.to_thread(saved.write, content)
        self._tell(f"Saved {target}")

    def action_stop(self) -> None:
        self._next(self._stop)

    async def _stop(self) -> None:
        for run in reversed([*self._runs.values()]):  # or a waiting message would start as the running one ends
            await self._client.stop(run)

    def action_new(self) -> None:
        self._next(self._open, "")

    def action_page(self, pages: int) -> None:
        self._transcript.scroll_relative(y=pages * self._transcript.size.height, animate=False)

    def action_threads(self) -> None:
        self._next(self._pick_thread)

    async def _pick_thread(self) -> None:
        threads = (await self._client.threads(limit=LISTED_THREADS)).items
        labels = {t.id: f"{datetime.fromtimestamp(t.updated_at):%b %d %H:%M}  {t.title or 'Untitled'}" for t in threads}
        if picked := await self.push_screen_wait(Picker("Find a thread", labels)):
            await self._open(picked)

    def action_models(self) -> None:
        self._next(self._pick_model)

    async def _pick_model(self) -> None:
        labels = {model.name: model.name for model in await self._client.models()}
        if picked := await self.push_screen_wait(Picker("Find a model", labels)):
            self._model = picked
            await self._refresh()
