"""Documents into text. PDF and Office files are read in a process of their own, which a bad one can only use up."""

import asyncio
import hashlib
from weakref import WeakKeyDictionary

from cachetools import TTLCache

from agent.documents.limits import MAX_BYTES, MAX_CHARACTERS, MEMORY_BYTES, SECONDS, DocumentError
from agent.sandbox import apart
from skills.format import text_of

__all__ = ["MAX_BYTES", "SUFFIXES", "DocumentError", "to_text"]

READERS_AT_ONCE = 4
_SIGNATURES = (b"%PDF-", b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
SUFFIXES = (".pdf", ".docx", ".docm", ".pptx", ".xlsx", ".xlsm")

_slots: WeakKeyDictionary[asyncio.AbstractEventLoop, asyncio.Semaphore] = WeakKeyDictionary()
_recent: TTLCache[bytes, str] = TTLCache(MAX_CHARACTERS, ttl=600, getsizeof=len)  # so that paging reads a file once


async def to_text(data: bytes, name: str) -> str:
    """The text of a PDF, Word, PowerPoint, Excel or plain file. Raises DocumentError."""
    if len(data) > MAX_BYTES:
        raise DocumentError(f"The file has {len(data):,} bytes, and the limit is {MAX_BYTES:,}")
    if not data.startswith(_SIGNATURES) and not name.lower().endswith(SUFFIXES):
        if (text := await asyncio.to_thread(text_of, data)) is None:
            raise DocumentError("This is not a PDF or Office file, nor text in an encoding that can be read")
        return text
    key = (await asyncio.to_thread(hashlib.sha256, data)).digest()
    if (text := _recent.get(key)) is None:
        async with _slots.setdefault(asyncio.get_running_loop(), asyncio.Semaphore(READERS_AT_ONCE)):
            _recent[key] = text = await _read_apart(data)
    return text


async def _read_apart(data: bytes) -> str:
    try:
        return await apart.ask("agent.documents.reader", data, SECONDS)
    except TimeoutError:
        raise DocumentError(f"Reading the document took more than {SECONDS:g} s; split it") from None
    except ChildProcessError:
        raise DocumentError(f"The document is damaged, or needs over {MEMORY_BYTES >> 20} MB to read") from None
