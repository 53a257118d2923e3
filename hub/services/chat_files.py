"""Files that go into a thread, and the ones that its agent made."""

import asyncio
import secrets
import sys
import time
from collections.abc import AsyncIterable, Iterator
from contextlib import closing, contextmanager, suppress
from itertools import chain, islice
from typing import BinaryIO

from agent.folders import MOUNT, Folders, absolute
from commands.voice import later
from hub.api.types.chat import File, Upload
from hub.direct import MOST_UPLOAD_BYTES
from hub.services.chat import Id, own_chat
from hub.services.chat_erasing import remove
from hub.services.core import Actor, Hub, Problem
from storage import direct
from storage.files import settle

STAGED_SECONDS = 86400
MOST_STAGED_BYTES = 5 << 30  # for each person
MOST_TEXT_BYTES = 1 << 20
MOST_LISTED = 1000


async def upload(hub: Hub, actor: Actor, thread_id: Id, name: str, content: AsyncIterable[bytes]) -> Upload:
    """Stage a file, for `send` to attach."""
    chat, folder = await own_chat(hub, actor, thread_id), hub.shop.files.staged
    if not 0 < len(name) <= 255:
        raise Problem(422, later("A file needs a name of at most 255 characters."), "name")
    old = await hub.db.write(direct.unstage, time.time() - STAGED_SECONDS)
    await asyncio.to_thread(remove, [folder / ref for ref in old])
    if await hub.db.read(direct.staged_bytes, chat.own_id) > MOST_STAGED_BYTES:
        raise Problem(413, later("You have uploaded {limit} GB within a day."), limit=MOST_STAGED_BYTES >> 30)
    ref, size = secrets.token_hex(16), 0
    await asyncio.to_thread(folder.mkdir, exist_ok=True)
    with closing(await asyncio.to_thread(hub.shop.files.temporary)) as file:
        async for chunk in content:
            if (size := size + len(chunk)) > MOST_UPLOAD_BYTES:
                raise Problem(413, later("A file may have at most {limit} MB."), limit=MOST_UPLOAD_BYTES >> 20)
            await asyncio.to_thread(file.write, chunk)
        await hub.db.write(direct.stage, chat, direct.Staged(ref, name, size))  # first, so that no file goes unlisted
        await asyncio.to_thread(settle, file, folder / ref)
    return Upload(id=ref, name=name, size=size)


async def chunks(file: BinaryIO) -> AsyncIterable[bytes]:
    """An open file, as `upload` takes it."""
    while chunk := await asyncio.to_thread(file.read, 1 << 20):
        yield chunk


async def _folders(hub: Hub, actor: Actor, thread_id: Id) -> Folders:
    return Folders(hub.shop.files.thread((await own_chat(hub, actor, thread_id)).thread_id))


def _full(path: str) -> str:
    """Takes outputs/a.md as well as /mnt/user-data/outputs/a.md."""
    return absolute(f"{MOUNT}/{path.lstrip('/').removeprefix(MOUNT[1:])}")


@contextmanager
def _found() -> Iterator[None]:
    try:
        yield
    except OSError, UnicodeEncodeError:
        raise Problem(404, later("There is no such file.")) from None


async def list_files(hub: Hub, actor: Actor, thread_id: Id) -> list[File]:
    """The first thousand outputs and uploads."""
    folders = await _folders(hub, actor, thread_id)
    paths = chain(folders.walk(f"{MOUNT}/outputs"), folders.walk(f"{MOUNT}/uploads"))
    with _found():
        found = await asyncio.to_thread(lambda: [*islice(paths, MOST_LISTED)])
    return [File(path=path, name=path.split("/", 4)[4]) for path in found if path.isprintable()]


async def open_file(hub: Hub, actor: Actor, thread_id: Id, path: str) -> BinaryIO:
    """The caller closes it."""
    folders = await _folders(hub, actor, thread_id)
    with _found():
        return await asyncio.to_thread(folders.open, _full(path), sys.maxsize)


async def read_text(hub: Hub, actor: Actor, thread_id: Id, path: str) -> str:
    with await open_file(hub, actor, thread_id, path) as file:
        data = await asyncio.to_thread(file.read, MOST_TEXT_BYTES + 1)
    if len(data) <= MOST_TEXT_BYTES and b"\0" not in data:
        with suppress(UnicodeDecodeError):
            return data.decode()
    raise Problem(415, later("Only UTF-8 text of up to 1 MB can be shown here. Download it instead."))


async def write_text(hub: Hub, actor: Actor, thread_id: Id, path: str, text: str) -> None:
    """Change a text file in outputs."""
    await read_text(hub, actor, thread_id, path)
    if not _full(path).startswith(f"{MOUNT}/outputs/"):
        raise Problem(403, later("Only outputs can be edited."))
    folders = await _folders(hub, actor, thread_id)
    with _found():
        await asyncio.to_thread(folders.write, _full(path), text.encode())
