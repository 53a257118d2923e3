"""A tool's result as the model reads it, with its pictures and files put in the workspace."""

import base64
import json
import mimetypes
import posixpath
import re
import secrets
from typing import Any

from agent import images
from agent.folders import MOUNT, Folders
from agent.mcp.redaction import redacted
from agent.tools.base import Result, ShownImage

MOST_FILES = 20
MOST_FILE_BYTES = 50 << 20


def to_result(answer: dict[str, Any], folders: Folders, hidden: list[str]) -> Result:
    """Blocks."""
    parts, saved = [], list[str]()
    for block in answer.get("content", ()):
        item = block.get("resource", block)
        if "text" in item:
            parts.append(item["text"])
        elif (encoded := item.get("data", item.get("blob"))) is None:
            parts.append(" ".join(filter(None, map(item.get, ("name", "uri", "description")))))
        elif len(saved) >= MOST_FILES or len(encoded) * 3 // 4 > MOST_FILE_BYTES:
            parts.append(f"[A file was left out: the limit is {MOST_FILES} of {MOST_FILE_BYTES >> 20} MB each]")
        else:
            path = f"{MOUNT}/workspace/mcp/{secrets.token_hex(3)}-{_name(item, hidden)}"
            try:
                folders.write(path, redacted(base64.b64decode(encoded), hidden))
            except ValueError, OSError:  # the call has run, so the rest of its result must still be given
                parts.append("[A file was damaged, or could not be saved]")
                continue
            saved.append(path)
            parts.append(f"[Saved as {path}]")
    if "structuredContent" in answer and len(parts) == len(saved):
        parts.append(json.dumps(answer["structuredContent"], ensure_ascii=False))
    shown = [ShownImage(path) for path in saved if images.is_image(path)]
    return Result(redacted("\n".join(parts), hidden), shown, failed=answer.get("isError", False), untrusted=True)


def _name(item: dict[str, Any], hidden: list[str]) -> str:
    name = re.sub(r"[^\w.-]", "_", posixpath.basename(redacted(item.get("uri", ""), hidden)))[-60:] or "file"
    return name if "." in name else name + (mimetypes.guess_extension(item.get("mimeType", "")) or "")
