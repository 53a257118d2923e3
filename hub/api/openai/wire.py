"""What both protocols share: strict requests, and messages in OpenAI's form."""

import base64
from collections.abc import AsyncIterator, Sequence
from typing import Annotated, Literal, NamedTuple, Self

import orjson
from fastapi import Response
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainValidator, model_validator

from hub.api.types.chat import MOST_CHARACTERS
from hub.services import chat_files
from hub.services.core import Actor, Hub, Problem

MOST_PARTS = 100
_IMAGES = {f"data:image/{kind};base64": kind for kind in ("png", "jpeg", "gif", "webp")}


class Strict(BaseModel):
    """An option that is not declared is refused, unless it is null and so asks for nothing."""

    model_config = ConfigDict(extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, given: object) -> object:
        return {key: value for key, value in given.items() if value is not None} if isinstance(given, dict) else given


class Text(Strict):
    type: Literal["text"]
    text: str


class Decoded(NamedTuple):
    kind: str
    data: bytes

    async def chunks(self) -> AsyncIterator[bytes]:
        yield self.data


def _decoded(url: object) -> Decoded:
    head, _, data = str(url).partition(",")
    if head not in _IMAGES:
        raise ValueError("an image must be a base64 data: URL of a PNG, JPEG, GIF or WebP; addresses are not fetched")
    return Decoded(_IMAGES[head], base64.b64decode(data, validate=True))


class Picture(Strict):
    url: Annotated[Decoded, PlainValidator(_decoded, json_schema_input_type=str)]
    detail: Literal["auto"] = "auto"


class Image(Strict):
    type: Literal["image_url"]
    image_url: Picture


def _as_parts(content: object) -> object:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


class Said(Strict):
    content: Annotated[
        list[Annotated[Text | Image, Field(discriminator="type")]],
        Field(max_length=MOST_PARTS),
        BeforeValidator(_as_parts),
    ]

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if len(self.text) > MOST_CHARACTERS:
            raise ValueError(f"a message may have at most {MOST_CHARACTERS} characters")
        return self

    @property
    def text(self) -> str:
        return "\n\n".join(part.text for part in self.content if isinstance(part, Text))

    @property
    def images(self) -> list[Decoded]:
        return [part.image_url.url for part in self.content if isinstance(part, Image)]


async def upload_images(hub: Hub, actor: Actor, thread_id: str, messages: Sequence[Said]) -> list[str]:
    """Their names say which message each came with."""
    named = {
        f"message-{place}-image-{number}.{image.kind}": image
        for place, message in enumerate(messages, 1)
        for number, image in enumerate(message.images, 1)
    }
    if len(named) > MOST_PARTS:
        raise Problem(422, "messages: send at most {most} images.", "messages", most=MOST_PARTS)
    return [(await chat_files.upload(hub, actor, thread_id, name, each.chunks())).id for name, each in named.items()]


def as_json(value: object, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(orjson.dumps(value), status, headers, "application/json")
