"""Lets the owner take part in an adapter's sign-in, such as a QR login, from the console."""

import asyncio
import threading
from collections.abc import Mapping
from queue import SimpleQueue
from typing import Any

from channels.contract import Channel
from channels.errors import ChannelError
from hub import logs
from hub.api.types.settings import Connection
from hub.config.drafting import sign_in
from hub.home import StartError
from hub.links import NETWORK_FAILURES
from hub.services.core import Problem
from hub.services.settings import FAILED
from hub.tasks import cancel


class Attempt:
    """One go at connecting a channel, and the Operator of its adapter's sign-in.

    An Operator's `ask` blocks, so the sign-in gets a thread and a loop of its own.
    """

    task: asyncio.Task[None]
    problem: Problem | None = None

    def __init__(self, name: str) -> None:
        self.shown = Connection(name=name, state="waiting", said=[], qr="", question="")
        self.answers: SimpleQueue[str | None] = SimpleQueue()
        self.attention = asyncio.Event()  # it has ended, or needs the person
        self._loop = asyncio.get_running_loop()

    def tell(self, text: str) -> None:
        self.shown.said.append(text)

    def show_qr(self, content: str) -> None:
        self.shown.qr = content
        self._loop.call_soon_threadsafe(self.attention.set)

    def ask(self, question: str) -> str:
        self.shown.question = question
        self._loop.call_soon_threadsafe(self.attention.set)
        if (answer := self.answers.get()) is None:
            raise asyncio.CancelledError
        return answer

    async def sign_in(self, kind: type[Channel[Any]], given: Mapping[str, Any]) -> dict[str, Any]:
        loop = asyncio.new_event_loop()

        def run() -> None:
            loop.run_forever()
            loop.run_until_complete(cancel(asyncio.all_tasks(loop)))
            loop.close()

        threading.Thread(target=run, name="sign-in", daemon=True).start()
        outcome = asyncio.run_coroutine_threadsafe(sign_in(kind, given, self), loop)
        try:
            return await asyncio.wrap_future(outcome)
        except (StartError, ValueError, ChannelError, *NETWORK_FAILURES) as error:
            raise Problem(422, FAILED, why=logs.reason(error)) from None
        finally:
            self.answers.put(None)
            self.shown.qr = ""
            loop.call_soon_threadsafe(loop.stop)
