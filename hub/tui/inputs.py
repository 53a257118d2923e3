"""Where a person types a message, or picks from a list."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import BindingType
from textual.containers import VerticalGroup
from textual.events import Key
from textual.message import Message
from textual.screen import ModalScreen
from textual.widgets import Input, OptionList, TextArea
from textual.widgets.option_list import Option

from hub.tui.transcript import plain


class Prompt(TextArea):
    BINDINGS: ClassVar[list[BindingType]] = [("ctrl+j", "new_line", "New line")]

    @dataclass
    class Sent(Message):
        text: str

    def __init__(self) -> None:
        super().__init__(placeholder="Write a message, or /help", highlight_cursor_line=False)
        self._past: list[str] = []
        self._back, self._draft = 0, ""

    def remember(self, text: str) -> None:
        self._past, self._back = [*(each for each in self._past if each != text), text], 0

    def put(self, text: str) -> None:
        self.text = plain(text).plain
        self.move_cursor(self.document.end)

    def on_key(self, event: Key) -> None:
        """A binding would run out of order with letters that were typed just before or after it."""
        actions = {"enter": self.action_send, "ctrl+j": self.action_new_line, "shift+enter": self.action_new_line}
        if action := actions.get(event.key):
            event.stop().prevent_default()
            action()

    def action_send(self) -> None:
        if self.text.strip():
            self.remember(self.text)
            self.post_message(self.Sent(self.text))
            self.clear()

    def action_new_line(self) -> None:
        self.insert("\n")

    def action_cursor_up(self, select: bool = False) -> None:
        if select or not self.navigator.is_first_wrapped_line(self.cursor_location):
            super().action_cursor_up(select)
        elif self._back < len(self._past):
            self._recall(self._back + 1)

    def action_cursor_down(self, select: bool = False) -> None:
        if select or not self.navigator.is_last_wrapped_line(self.cursor_location):
            super().action_cursor_down(select)
        elif self._back:
            self._recall(self._back - 1)

    def _recall(self, back: int) -> None:
        self._draft, self._back = self._draft if self._back else self.text, back
        self.put(self._past[-back] if back else self._draft)


class Picker(ModalScreen[str]):
    """Typing narrows the list. Textual's own palette would read a thread's title as markup."""

    BINDINGS: ClassVar[list[BindingType]] = [
        ("escape", "dismiss", "Close"),
        ("up", "move('cursor_up')"),
        ("down", "move('cursor_down')"),
    ]

    def __init__(self, hint: str, labels: Mapping[str, str]) -> None:
        super().__init__()
        self._hint, self._labels, self._list = hint, labels, OptionList()
        self._list.can_focus = False
        self._narrow("")

    def compose(self) -> ComposeResult:
        yield VerticalGroup(Input(placeholder=self._hint), self._list)

    def _narrow(self, words: str) -> None:
        found = [Option(plain(label), key) for key, label in self._labels.items() if words.lower() in label.lower()]
        self._list.set_options(found or [Option("Nothing found", disabled=True)]).action_first()

    async def action_move(self, action: str) -> None:
        await self._list.run_action(action)

    def on_input_changed(self, event: Input.Changed) -> None:
        self._narrow(event.value)

    def on_input_submitted(self) -> None:
        self._list.action_select()

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        self.dismiss(event.option_id)
