"""Lets the owner take part in an adapter's sign-in, such as a QR login, from the console."""

import asyncio
import secrets
import threading
from collections.abc import Mapping
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

from channels.contract import Channel
from channels.errors import ChannelError
from commands.voice import later
from hub import logs
from hub.api.types.settings import Connection
from hub.config.drafting import sign_in
from hub.home import StartError
from hub.links import NETWORK_FAILURES
from hub.services.core import Problem
from hub.services.settings import FAILED
from hub.tasks import cancel
from storage.news import News

ASK_SECONDS = 3
NOT_WAITING = later("Nothing is waiting for an answer. Connect the channel again.")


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

    def step(self, answer: str | None) -> Connection:
        if self.task.cancelled():
            raise Problem(404, NOT_WAITING)
        if failure := self.problem or (self.task.done() and self.task.exception()):
            raise failure
        if answer is not None:
            if not self.shown.question:
                raise Problem(409, NOT_WAITING)
            self.shown.question = ""
            self.answers.put(answer)
        return self.shown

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


class Attempts:
    """The latest attempt for each channel. In a cluster the browser's next request may reach another process."""

    def __init__(self, news: News, *, shared: bool) -> None:
        self._news, self._shared = news, shared
        self._own: dict[str, Attempt] = {}
        self._asked: dict[str, asyncio.Future[Connection]] = {}
        self.end = news.everywhere("attempt over", self._end_here)
        news.on("attempt asked", self._report)
        news.on("attempt told", self._hear)

    def begin(self, name: str) -> Attempt:
        self.end(name)
        return self._own.setdefault(name, Attempt(name))

    def _end_here(self, name: str) -> None:
        if attempt := self._own.pop(name, None):
            attempt.task.cancel()

    async def follow(self, name: str, answer: str | None = None) -> Connection:
        """How it stands, once its question has been given that answer. Raises what ended it, if it failed."""
        if name in self._own:
            return self._own[name].step(answer)
        if self._shared:
            self._asked[key := secrets.token_hex(8)] = told = asyncio.Future[Connection]()
            self._news.tell("attempt asked", key, name, answer)
            try:
                with suppress(TimeoutError):
                    return await asyncio.wait_for(told, ASK_SECONDS)
            finally:
                del self._asked[key]
        raise Problem(404, NOT_WAITING)

    def _report(self, key: str, name: str, answer: str | None) -> None:
        if name in self._own:
            try:
                self._news.tell("attempt told", key, 200, self._own[name].step(answer).model_dump())
            except Problem as problem:
                self._news.tell("attempt told", key, problem.status, {"why": str(problem)})

    def _hear(self, key: str, status: int, body: dict[str, Any]) -> None:
        if (told := self._asked.get(key)) and not told.done():
            if status == 200:
                told.set_result(Connection(**body))
            else:
                told.set_exception(Problem(status, "{why}", why=body["why"]))
