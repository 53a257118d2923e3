"""What people are told about an outside agent. No model stands between, so it is said in their language."""

from agent.contract import Turn
from agent.tools.base import ToolError


def later(message: str) -> str:
    """Marks a message for the catalogues, as in `commands.voice`."""
    return message


class Trouble(ToolError):
    def __init__(self, message: str, **values: object) -> None:
        super().__init__(message.format(**values))
        self._message, self._values = message, values

    def told(self, turn: Turn) -> str:
        return turn.say(self._message, **self._values)


class Declined(Trouble):
    """Nothing went wrong, and nothing was done."""
