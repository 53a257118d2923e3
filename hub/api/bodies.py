"""Limits on what a request may carry."""

from typing import Any

import orjson
from fastapi import Request
from starlette.exceptions import HTTPException  # FastAPI turns any other error in reading a body into a bare 400
from starlette.types import Message, Receive

from hub.direct import MOST_UPLOAD_BYTES

MOST_SIGNED_OUT_BYTES = 16 << 10
MOST_TEXT_BYTES = 32 << 20  # what is held in memory
MOST_FILE_BYTES = MOST_UPLOAD_BYTES + (1 << 20)  # with the form around it
DEEPEST = 64
MOST_VALUES = 200_000


def limited(request: Request) -> Receive:
    """The request's body, which raises once it passes a limit. It is read after its route has been chosen."""
    kind = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    declared, seen, held = int(request.headers.get("content-length", 0)), 0, bytearray()

    async def receive() -> Message:
        nonlocal seen
        # A route that declares no body streams it as a file, whatever its type.
        parsed = getattr(request.scope.get("route"), "body_field", None) and kind != "multipart/form-data"
        most = MOST_SIGNED_OUT_BYTES if not request.state.actor else MOST_TEXT_BYTES if parsed else MOST_FILE_BYTES
        if declared <= most:
            message = await request.receive()
            seen += len(chunk := message.get("body", b""))
        if max(declared, seen) > most:
            raise HTTPException(413, f"The request is over {most:,} bytes.")
        if parsed and kind.endswith(("/json", "+json")) and message["type"] == "http.request":
            held.extend(chunk)
            if held and not message.get("more_body"):
                _check_json(held)
                held.clear()
        return message

    return receive


def _check_json(body: bytearray) -> None:
    try:
        level: list[Any] = [orjson.loads(body)]  # which also refuses NaN and halves of surrogate pairs
    except orjson.JSONDecodeError as error:
        raise HTTPException(422, f"The body is not valid JSON: {error}") from None
    room = MOST_VALUES
    for _ in range(DEEPEST):
        inner = [each.values() if isinstance(each, dict) else each for each in level if isinstance(each, dict | list)]
        if (room := room - sum(map(len, inner))) < 0:
            raise HTTPException(413, f"The JSON holds over {MOST_VALUES:,} values.")
        if not (level := [value for each in inner for value in each]):
            return
    raise HTTPException(422, f"The JSON is nested over {DEEPEST} deep.")
