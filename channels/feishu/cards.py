"""A card that streams an answer. Each change to it must carry a higher sequence number than the last."""

from contextlib import suppress
from typing import NamedTuple

from channels.feishu import render
from channels.feishu.api import Api, Json, Overtaken, StreamClosed
from channels.markdown import Document

CARDS = "/cardkit/v1/cards"
# The ending takes the highest numbers, so it needs no count after a restart and no late preview can undo it.
LAST = 2**31 - 1


class Handle(NamedTuple):
    message_id: str
    card_id: str
    sequence: int = 0

    def __str__(self) -> str:
        return f"{self.message_id} {self.card_id} {self.sequence}"

    @classmethod
    def read(cls, text: str) -> Handle:
        message_id, card_id, sequence = text.split()
        return cls(message_id, card_id, int(sequence))


async def create(api: Api, document: Document) -> str:
    return str((await api.call("POST", CARDS, _entity(render.card(document, streaming=True))))["card_id"])


async def shown_in(api: Api, message_id: str) -> str:
    return str((await api.call("POST", f"{CARDS}/id_convert", {"message_id": message_id}))["card_id"])


async def stream(api: Api, handle: Handle, document: Document) -> Handle:
    path, content = f"{CARDS}/{handle.card_id}/elements/{render.ELEMENT}/content", render.markdown(document)
    try:
        await api.call("PUT", path, {"content": content, "sequence": handle.sequence + 1})
    except StreamClosed:
        await _set_streaming(api, handle, True, handle.sequence + 2)
        await api.call("PUT", path, {"content": content, "sequence": handle.sequence + 3})
    return handle._replace(sequence=handle.sequence + 3)


async def finish(api: Api, handle: Handle, card: Json) -> None:
    """Safe to repeat: a step that is overtaken has been done."""
    with suppress(Overtaken):
        await _set_streaming(api, handle, False, LAST - 1)
    with suppress(Overtaken):
        await api.call("PUT", f"{CARDS}/{handle.card_id}", {"card": _entity(card), "sequence": LAST})


async def _set_streaming(api: Api, handle: Handle, on: bool, sequence: int) -> None:
    settings = render.dumps({"config": {"streaming_mode": on}})
    await api.call("PATCH", f"{CARDS}/{handle.card_id}/settings", {"settings": settings, "sequence": sequence})


def _entity(card: Json) -> Json:
    return {"type": "card_json", "data": render.dumps(card)}
