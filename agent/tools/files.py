"""The tools that read, write and hand over files."""

import asyncio
import posixpath
from contextlib import ExitStack

from agent import documents, images
from agent.contract import SharedFile
from agent.folders import absolute
from agent.tokens import head
from agent.tools.base import Context, Result, ShownImage, ToolError, tool
from agent.tools.toolbox import describe

MAX_TEXT_BYTES = 32 << 20
MAX_SHARED_BYTES = 200 << 20
MAX_SHARED_FILES = 20
_NOTE_TOKENS = 40


def _write_text(context: Context, path: str, text: str) -> str:
    if path.lower().endswith(documents.SUFFIXES):
        raise ToolError("A PDF or Office file is not text, and would not open. Use a skill or bash")
    if len(data := text.encode()) > MAX_TEXT_BYTES:
        raise ToolError(f"A file may have at most {MAX_TEXT_BYTES:,} bytes")
    context.folders.write(path, data)
    return f"Wrote {len(data)} bytes to {absolute(path)}"


@tool(read_only=True)
async def read_file(context: Context, path: str, start_line: int = 1, offset: int = 0) -> Result | str:
    """Read a text, PDF or Office file from start_line on, skipping offset characters, or look at an image."""
    if images.is_image(path) or images.is_video(path):
        (await asyncio.to_thread(context.folders.open, path, images.MAX_BYTES)).close()
        return Result(f"This is {'an image' if images.is_image(path) else 'a video'}.", [ShownImage(absolute(path))])
    try:
        text = await documents.to_text(await asyncio.to_thread(context.folders.read, path, documents.MAX_BYTES), path)
    except documents.DocumentError as error:
        raise ToolError(str(error)) from None
    return await asyncio.to_thread(_page, text, start_line, offset, context.output_tokens)


def _page(text: str, start_line: int, offset: int, tokens: int) -> str:
    skipped = max(0, start_line - 1)
    if skipped > (breaks := text.count("\n")):
        raise ToolError(f"The file ends at line {breaks + 1}")
    rest = text.split("\n", skipped)[-1][max(0, offset) :]
    page = head(rest, tokens - _NOTE_TOKENS)
    if left := len(rest) - len(page):
        return f"{page}\n[{left} more characters; go on with start_line=1, offset={len(text) - left}]"
    return page


@tool(read_only=False)
def write_file(context: Context, path: str, content: str) -> str:
    """Create or replace a text file, and any folders that it needs."""
    if path.lower().endswith(".csv") and not content.isascii() and "/workspace/" not in absolute(path):
        content = "\ufeff" + content.removeprefix("\ufeff")  # it is for people, and Excel garbles it without the mark
    return _write_text(context, path, content)


@tool(read_only=False)
def str_replace(context: Context, path: str, old_str: str, new_str: str, replace_all: bool = False) -> str:
    """Replace exact text in a file. old_str must occur once, unless replace_all is set."""
    try:
        text = context.folders.read(path, MAX_TEXT_BYTES).decode()
    except UnicodeDecodeError:
        raise ToolError("This is not a UTF-8 text file") from None
    # Models write \n whatever they have read.
    if "\r\n" in text and (old_str not in text or ("\r" not in old_str and text.count("\n") == text.count("\r\n"))):
        old_str, new_str = (part.replace("\r\n", "\n").replace("\n", "\r\n") for part in (old_str, new_str))
    if not old_str or not (count := text.count(old_str)):
        raise ToolError("old_str is not in the file")
    if count > 1 and not replace_all:
        raise ToolError(f"old_str occurs {count} times; include more of the text around it, or set replace_all")
    if count * (len(new_str) - len(old_str)) > MAX_TEXT_BYTES:
        raise ToolError(f"The file would grow past {MAX_TEXT_BYTES:,} bytes")
    return _write_text(context, path, text.replace(old_str, new_str))


# Safe to run again, because the files are queued in the same commit as the result.
@tool(read_only=True)
def present_files(context: Context, paths: list[str]) -> Result:
    """Send files to the chat."""
    if not 0 < len(paths) <= MAX_SHARED_FILES:
        raise ToolError(f"Give 1 to {MAX_SHARED_FILES} paths")
    files = []
    with ExitStack() as opened:
        for path in dict.fromkeys(map(absolute, paths)):
            try:
                content = opened.enter_context(context.folders.open(path, MAX_SHARED_BYTES))
            except OSError as error:
                raise ToolError(f"Nothing was sent. {path}: {describe(error)}") from None
            if not content.read(1):
                raise ToolError(f"Nothing was sent. {path} is empty, and chats refuse empty files")
            content.seek(0)
            files.append(SharedFile(posixpath.basename(path), content))
        opened.pop_all()
    return Result(
        f"Queued for the chat: {', '.join(file.name for file in files)}",
        files,
        marks={"presented": list(map(absolute, paths))},
    )
