"""What a program can ask of Hubbub. Each method is written here, once; `Client` runs the same ones."""

import asyncio
import uuid
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import aclosing
from pathlib import Path
from types import NoneType
from typing import Any, Self, TypedDict, Unpack
from urllib.parse import quote

import aiohttp

from hub.api.types.agents import Agent, Model
from hub.api.types.chat import Delta, End, Event, File, Goal, Message, Run, Stored, Thread, ThreadState, Upload
from hub.api.types.memory import Fact, Whose
from hub.api.types.paging import PAGE_SIZE, Page
from hub.api.types.schedules import Action, Firing, Schedule
from hub.api.types.skills import Skill
from hub.client.connection import Connection, HubbubError, adapter, explained

MOST_UPLOAD_BYTES = 100 << 20  # the service's limit, known here so that a huge file is never read


class Saying(TypedDict, total=False):
    thread: str | None  # without it, a new one
    files: Sequence[str | Path | Upload]
    key: str  # the same key in the same thread returns the first run
    agent: str  # this and the rest last for the thread
    model: str
    mode: str
    think: str


def _path(*steps: object) -> str:
    return "".join("/" + quote(str(step), safe="", errors="replace") for step in steps)


def _read(file: Path) -> bytes:
    with file.open("rb") as opened:
        if len(content := opened.read(MOST_UPLOAD_BYTES + 1)) > MOST_UPLOAD_BYTES:
            raise HubbubError(f"{file} is over {MOST_UPLOAD_BYTES >> 20} MB")
        return content


class AsyncClient:
    """Uses the service that runs on `home`, or else starts one in a thread. With `url` and `token`, a remote one."""

    def __init__(self, home: str | Path | None = None, *, url: str | None = None, token: str | None = None) -> None:
        self._connection = Connection(home, url, token)
        self._call = self._connection.call

    async def __aenter__(self) -> Self:
        await self._connection.open()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._connection.close()

    async def chat(self, text: str, **options: Unpack[Saying]) -> Run:
        """Say something, and wait for the answer. A run that fails raises."""
        run = await self._send(text, options, wait=True)
        if run.state == "failed":
            raise HubbubError(run.text, run=run)
        return run

    async def send(self, text: str, **options: Unpack[Saying]) -> Run:
        """Returns as soon as the message is stored."""
        return await self._send(text, options, wait=False)

    async def _send(self, text: str, options: Saying, *, wait: bool) -> Run:
        thread, body = await self._message(text, options)
        path, query = _path("threads", thread, "messages"), {"wait": int(wait)}
        return await self._call(Run, "POST", path, params=query, json=body, repeatable=True)

    async def _message(self, text: str, options: Saying) -> tuple[str, dict[str, Any]]:
        """Its thread, and its body, whose key makes it safe to repeat."""
        if unknown := options.keys() - Saying.__annotations__.keys():
            raise TypeError(f"unexpected keyword argument {unknown.pop()!r}")
        if isinstance(files := options.pop("files", ()), str | Path):
            files = [files]
        thread = options.pop("thread", None) or (await self.create_thread()).id
        uploads = [(file if isinstance(file, Upload) else await self.upload(thread, file)).id for file in files]
        key = options.pop("key", "") or uuid.uuid4().hex
        return thread, {"text": text, "files": uploads, "key": key, "choices": options}

    async def stream(self, text: str, **options: Unpack[Saying]) -> AsyncGenerator[Event]:
        """Say something, and get what happens, up to an `End`."""
        thread, body = await self._message(text, options)
        async with aclosing(self._events("POST", _path("threads", thread, "stream"), body)) as events:
            async for event in events:
                yield event

    def follow(self, run: Run) -> AsyncGenerator[Event]:
        """A run's events from its start, whenever that was."""
        return self._events("GET", _path("threads", run.thread_id, "runs", run.id, "events"))

    def _events(self, method: str, path: str, body: object = None) -> AsyncGenerator[Event]:
        resume: dict[str, str] = {}
        writing = False

        async def read(response: aiohttp.ClientResponse) -> AsyncIterator[Event]:
            nonlocal writing
            again, ended = writing, False  # each connection sends the unfinished message from its start
            async for line in response.content:
                if line.startswith(b"data:") and line.endswith(b"\n"):
                    match event := adapter(Event).validate_json(line[5:]):
                        case Delta():
                            event.restart, again, writing = event.restart or again, False, True
                        case Stored():
                            resume["Last-Event-ID"], writing = event.cursor, False
                    yield event
                    ended = isinstance(event, End)
            if not ended:
                raise aiohttp.ServerDisconnectedError

        return self._connection.exchange(read, method, path, json=body, headers=resume, repeatable=True)

    async def run(self, thread: str, run: str, *, wait: bool = False) -> Run:
        return await self._call(Run, "GET", _path("threads", thread, "runs", run), params={"wait": int(wait)})

    async def stop(self, run: Run) -> Run:
        return await self._call(Run, "POST", _path("threads", run.thread_id, "runs", run.id, "stop"), repeatable=True)

    async def create_thread(self, title: str = "", metadata: dict[str, Any] | None = None) -> Thread:
        return await self._call(Thread, "POST", "/threads", json={"title": title, "metadata": metadata or {}})

    async def threads(self, cursor: str | None = None, limit: int = PAGE_SIZE) -> Page[Thread]:
        """The last used first."""
        return await self._call(Page[Thread], "GET", "/threads", params={"cursor": cursor or "", "limit": limit})

    async def thread(self, thread: str) -> Thread:
        return await self._call(Thread, "GET", _path("threads", thread))

    async def rename_thread(self, thread: str, title: str) -> Thread:
        return await self._call(Thread, "PATCH", _path("threads", thread), json={"title": title}, repeatable=True)

    async def delete_thread(self, thread: str) -> None:
        await self._call(NoneType, "DELETE", _path("threads", thread))

    async def state(self, thread: str) -> ThreadState:
        return await self._call(ThreadState, "GET", _path("threads", thread, "state"))

    async def history(self, thread: str, cursor: str | None = None, limit: int = PAGE_SIZE) -> Page[Message]:
        """The messages of the latest `limit` turns, oldest first. The cursor leads to earlier ones."""
        query = {"cursor": cursor or "", "limit": limit}
        return await self._call(Page[Message], "GET", _path("threads", thread, "messages"), params=query)

    async def upload(self, thread: str, file: str | Path | bytes, name: str = "") -> Upload:
        """A path, or bytes and their name. Attach the result to a message with `files`."""
        if not isinstance(file, bytes):
            with explained():
                name, file = name or Path(file).name, await asyncio.to_thread(_read, Path(file))
        path = _path("threads", thread, "uploads")
        return await self._call(Upload, "POST", path, params={"name": name}, data=file, repeatable=True)

    async def files(self, thread: str) -> list[File]:
        return await self._call(list[File], "GET", _path("threads", thread, "files"))

    async def download(self, thread: str, file: File | str) -> bytes:
        """One of `files`, or a path such as outputs/report.md."""

        async def read(response: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
            yield await response.read()

        path = _path("threads", thread, "files", file.path if isinstance(file, File) else file)
        return b"".join([each async for each in self._connection.exchange(read, "GET", path)])

    async def set_goal(self, thread: str, text: str) -> Run:
        """Returns after the first turn. The agent goes on until `goal` says that it is met or paused."""
        if not text.strip():
            raise HubbubError("a goal needs some text")
        return await self.chat(f"/goal {text}", thread=thread)

    async def goal(self, thread: str) -> Goal | None:
        return (await self.state(thread)).goal

    async def clear_goal(self, thread: str) -> None:
        await self.chat("/goal clear", thread=thread)

    async def _every[T](self, kind: type[Page[T]], path: str, **query: str) -> list[T]:
        page = await self._call(kind, "GET", path, params=query)
        found = page.items
        while page.next:
            page = await self._call(kind, "GET", path, params=query | {"cursor": page.next})
            found += page.items
        return found

    async def models(self) -> list[Model]:
        return await self._every(Page[Model], "/models")

    async def agents(self) -> list[Agent]:
        return await self._every(Page[Agent], "/agents")

    async def skills(self) -> list[Skill]:
        return await self._every(Page[Skill], "/skills")

    async def switch_skill(self, name: str, *, on: bool, everyone: bool = False) -> Skill:
        return await self._call(Skill, "PUT", _path("skills", name), json={"on": on, "everyone": everyone})

    async def memory(self, search: str = "", *, whose: Whose = "me") -> list[Fact]:
        return await self._every(Page[Fact], "/memory", q=search, whose=whose)

    async def remember(self, text: str, *, whose: Whose = "me") -> Fact:
        return await self._call(Fact, "POST", "/memory", params={"whose": whose}, json={"text": text})

    async def forget(self, fact: int, *, whose: Whose = "me") -> None:
        await self._call(NoneType, "DELETE", _path("memory", "facts", fact), params={"whose": whose})

    async def schedules(self) -> list[Schedule]:
        return await self._every(Page[Schedule], "/schedules")

    async def schedule(self, /, when: str, text: str, **options: bool | str | list[str]) -> Schedule:
        """`options` are the further fields of NewSchedule, such as `reminder`, `to` and `feeds`."""
        return await self._call(Schedule, "POST", "/schedules", json={"when": when, "text": text, **options})

    async def change_schedule(self, schedule: int, action: Action) -> Schedule:
        return await self._call(Schedule, "POST", _path("schedules", schedule, action))

    async def delete_schedule(self, schedule: int) -> None:
        await self._call(NoneType, "DELETE", _path("schedules", schedule))

    async def schedule_runs(self, schedule: int) -> list[Firing]:
        return await self._every(Page[Firing], _path("schedules", schedule, "runs"))
