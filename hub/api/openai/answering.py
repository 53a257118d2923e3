"""Turns a run's events into the text of one answer."""

from collections.abc import AsyncIterator
from typing import Any

from hub.api.openai.attending import Attended
from hub.api.types.chat import Delta, End, Run, Stored
from hub.services.core import Problem

_STATUS = {"over_budget": 429, "too_long": 400, "refused": 400, "stopped": 409, "denied": 403, "no_model": 503, "": 400}


class Answer:
    """All that the agent says, a paragraph apart, since what was streamed cannot be taken back."""

    run: Run  # once the pieces have ended

    def __init__(self, attended: Attended) -> None:
        self._attended = attended

    async def pieces(self) -> AsyncIterator[str]:
        """Raises a Problem if the turn does not end in an answer or a question."""
        writing, thread = "", self._attended.chat.uuid
        async for event in await self._attended.events():
            if isinstance(event, End):
                self.run = event.run
            elif isinstance(event, Delta):
                yield "\n\n" * bool(writing and (event.restart or writing != event.message_id)) + event.text
                writing = event.message_id
            elif isinstance(event, Stored):
                message, text = event.message, ""
                if message.role == "approval":
                    raise Problem(403, "A tool needs approval. Give it in the console, in thread {id}.", id=thread)
                if message.role == "file":
                    text = f"[{message.files[0].name} is kept for a day, in thread {thread}.]"
                elif message.role == "question" or (message.role == "notice" and not (message.turn or message.failed)):
                    text = message.text
                if text:
                    yield "\n\n" * bool(writing) + text
                    writing = message.id
        if self.run.state in ("failed", "stopped"):
            raise Problem(_STATUS.get(self.run.ending, 502), "{text}", text=self.run.text or self.run.state)

    @property
    def finish_reason(self) -> str:
        return "length" if self.run.ending == "cut_short" else "stop"

    @property
    def usage(self) -> dict[str, Any]:
        read, written = self.run.input_tokens, self.run.output_tokens
        return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
