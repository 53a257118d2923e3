"""A thread's messages as widgets. What people and models wrote is never read as markup or escape sequences."""

import asyncio
import json

from markdown_it import MarkdownIt
from markdown_it.rules_core import StateCore
from textual.containers import HorizontalGroup, VerticalGroup, VerticalScroll
from textual.content import Content
from textual.widget import Widget
from textual.widgets import Button, Collapsible, Markdown, Static

from hub.api.types.chat import File, Message, ToolCall
from hub.cli.chat import CONTROL

MOST_IN_CARD = 4000


def plain(text: str) -> Content:
    return Content(CONTROL.sub("", text).expandtabs(4))


def _keep_lines(state: StateCore) -> None:
    for token in (child for block in state.tokens for child in block.children or ()):
        if token.type == "softbreak":
            token.type = "hardbreak"


def _parser() -> MarkdownIt:
    """Links stay as they were written: the address can be seen, and no %1B in one is decoded."""
    parser = MarkdownIt("js-default").disable(["link", "image", "autolink", "reference"])
    parser.core.ruler.push("keep_lines", _keep_lines)
    return parser


class Prose(Markdown):
    def __init__(self, classes: str = "") -> None:
        super().__init__(parser_factory=_parser, open_links=False, classes=classes)
        self._wanted, self._changed = "", asyncio.Event()
        self.whole = False

    def on_mount(self) -> None:
        self.run_worker(self._draw())

    def show(self, text: str, *, whole: bool = True) -> None:
        if whole or not self.whole:
            self._wanted, self.whole = CONTROL.sub("", text), whole
            self._changed.set()

    async def _draw(self) -> None:
        """Only the latest text is drawn, so a fast model never builds up a backlog."""
        while await self._changed.wait():
            self._changed.clear()
            if self.source and self._wanted.startswith(self.source):
                await self.append(self._wanted[len(self.source) :])
            else:
                await self.update(self._wanted)


def _clipped(text: str) -> Content:
    left = len(text) - MOST_IN_CARD
    return plain(text if left <= 0 else f"{text[:MOST_IN_CARD]}\n… and {left:,} more characters")


class Fold(Collapsible):
    def __init__(self, title: str, *texts: str) -> None:
        self.parts = [Static(_clipped(text)) for text in texts]
        super().__init__(*self.parts)
        self.name_as(title)

    def name_as(self, title: str) -> None:
        self._title.label = plain(title)


class ToolCard(Fold):
    def __init__(self, call: ToolCall) -> None:
        first = " ".join(str(next(iter(call.args.values()), ""))[:200].split())
        self._call = f"{call.name}  {first}"
        super().__init__(f"… {self._call}", json.dumps(call.args, ensure_ascii=False, indent=2), "")

    def finish(self, result: Message) -> None:
        mark = "?" if result.held else "✗" if result.failed else "✓"
        self.name_as(f"{mark} {self._call}")
        self.set_class(result.failed, "failed")
        self.parts[1].update(_clipped(result.text))


class Reply(Button):
    def __init__(self, label: str, command: str) -> None:
        super().__init__(plain(label), compact=True)
        self.command = command


class Save(Button):
    def __init__(self, file: File) -> None:
        super().__init__(plain(f"Save {file.name}"), compact=True)
        self.file = file


class Transcript(VerticalScroll, can_focus=False):
    def __init__(self) -> None:
        super().__init__()
        self.seen: set[str] = set()
        self._prose: dict[str, Prose] = {}
        self._cards: dict[str, ToolCard] = {}

    def write(self, message_id: str, text: str) -> None:
        """The text so far of a message that is being written."""
        self._prose_of(message_id).show(text, whole=False)

    def _prose_of(self, message_id: str) -> Prose:
        if message_id not in self._prose:
            self.mount(self._prose.setdefault(message_id, Prose()))
        return self._prose[message_id]

    def say(self, text: str) -> None:
        self.mount(Static(plain(text), classes="user"))
        self.anchor()

    def add(self, message: Message) -> None:
        if message.id in self.seen:
            return
        self.seen.add(message.id)
        match message.role:
            case "user" | "event":
                self.say("\n".join([message.text, *(f"+ {file.name}" for file in message.files)]).strip())
            case "assistant":
                if message.reasoning:
                    self.mount(Fold("Reasoning", message.reasoning), before=self._prose.get(message.id))
                if message.text or message.id in self._prose:
                    self._prose_of(message.id).show(message.text)
                self._cards |= {call.id: ToolCard(call) for call in message.calls}
                self.mount_all(self._cards[call.id] for call in message.calls)
            case "tool" if message.call_id in self._cards:
                self._cards.pop(message.call_id).finish(message)
            case "file":
                self.mount(HorizontalGroup(*map(Save, message.files), classes="buttons"))
            case _:
                (prose := Prose()).show(message.text)
                parts: list[Widget] = [prose]
                if buttons := [Reply(each.label, each.command) for each in message.buttons]:
                    parts.append(VerticalGroup(*buttons, classes="buttons"))
                self.mount(VerticalGroup(*parts, classes=f"card {message.role} {'failed' * message.failed}"))
