"""The client for code that is not async: the same methods, run on an event loop in a thread of their own."""

import asyncio
import threading
import weakref
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from concurrent.futures import CancelledError
from functools import wraps
from pathlib import Path
from typing import Concatenate, Self

from hub.client.calls import AsyncClient
from hub.client.connection import HubbubError


def _blocking[**P, T](
    method: Callable[Concatenate[AsyncClient, P], Awaitable[T]],
) -> Callable[Concatenate[Client, P], T]:
    @wraps(method)
    def call(client: Client, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return client._wait(lambda: method(client._async, *args, **kwargs))

    return call


def _iterating[**P, T](
    method: Callable[Concatenate[AsyncClient, P], AsyncGenerator[T]],
) -> Callable[Concatenate[Client, P], Iterator[T]]:
    @wraps(method)
    def call(client: Client, /, *args: P.args, **kwargs: P.kwargs) -> Iterator[T]:
        items = method(client._async, *args, **kwargs)  # its loop closes it, if it is dropped halfway
        while (item := client._wait(lambda: anext(items, None))) is not None:
            yield item

    return call


async def _live(client: AsyncClient, ending: asyncio.Event) -> None:
    await ending.wait()
    await client.close()


class Client:
    """Uses the service that runs on `home`, or else starts one in a thread. With `url` and `token`, a remote one."""

    def __init__(self, home: str | Path | None = None, *, url: str | None = None, token: str | None = None) -> None:
        self._async = client = AsyncClient(home, url=url, token=token)
        self._loop = loop = asyncio.new_event_loop()
        ending = asyncio.Event()

        def run() -> None:
            with asyncio.Runner(loop_factory=lambda: loop) as runner:
                runner.run(_live(client, ending))

        self._thread = threading.Thread(target=run, name="hubbub-client", daemon=True)
        self._thread.start()
        self._end = weakref.finalize(self, loop.call_soon_threadsafe, ending.set)
        self._end.atexit = False  # by then no thread can be started, and an abrupt end loses nothing

    def __enter__(self) -> Self:
        try:
            self._wait(self._async.__aenter__)
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._end()
        self._thread.join()

    def _wait[T](self, work: Callable[[], Awaitable[T]]) -> T:
        async def run() -> T:
            return await work()

        if not self._end.alive:
            raise HubbubError("the client is closed")
        future = asyncio.run_coroutine_threadsafe(run(), self._loop)
        try:
            return future.result()
        except CancelledError:
            raise HubbubError("the client is closed") from None
        finally:
            future.cancel()  # after Ctrl-C

    stream = _iterating(AsyncClient.stream)
    follow = _iterating(AsyncClient.follow)
    chat = _blocking(AsyncClient.chat)
    send = _blocking(AsyncClient.send)
    run = _blocking(AsyncClient.run)
    stop = _blocking(AsyncClient.stop)
    create_thread = _blocking(AsyncClient.create_thread)
    threads = _blocking(AsyncClient.threads)
    thread = _blocking(AsyncClient.thread)
    rename_thread = _blocking(AsyncClient.rename_thread)
    delete_thread = _blocking(AsyncClient.delete_thread)
    state = _blocking(AsyncClient.state)
    history = _blocking(AsyncClient.history)
    upload = _blocking(AsyncClient.upload)
    files = _blocking(AsyncClient.files)
    download = _blocking(AsyncClient.download)
    set_goal = _blocking(AsyncClient.set_goal)
    goal = _blocking(AsyncClient.goal)
    clear_goal = _blocking(AsyncClient.clear_goal)
    models = _blocking(AsyncClient.models)
    agents = _blocking(AsyncClient.agents)
    skills = _blocking(AsyncClient.skills)
    switch_skill = _blocking(AsyncClient.switch_skill)
    memory = _blocking(AsyncClient.memory)
    remember = _blocking(AsyncClient.remember)
    forget = _blocking(AsyncClient.forget)
    schedules = _blocking(AsyncClient.schedules)
    schedule = _blocking(AsyncClient.schedule)
    change_schedule = _blocking(AsyncClient.change_schedule)
    delete_schedule = _blocking(AsyncClient.delete_schedule)
    schedule_runs = _blocking(AsyncClient.schedule_runs)
