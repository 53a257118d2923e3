"""A document as a card, a post or bare text, none of which can ping anyone."""

import re
from collections.abc import Sequence
from itertools import count

import orjson

from channels.feishu.api import Json
from channels.markdown import Block, Content, Document, Prose, Table, to_markdown, to_text
from channels.markdown.document import BULLET
from channels.markdown.text import assemble
from channels.messages import Address, Button

MAX_TEXT = 20_000  # of 30 KB; the rest is for buttons, and for markup that grows on the server
MOST_TABLES = 3  # a card with more is refused
ELEMENT = "answer"

_MENTION = re.compile(r"<(?=at\s)", re.IGNORECASE)
_LESS_THAN = "\0"  # stands in while Markdown is escaped; no parsed document holds one


def dumps(value: object) -> str:
    return orjson.dumps(value).decode()


def size(document: Document) -> int:
    """Bytes of the request, in which the content is JSON inside a JSON string."""
    return max(len(orjson.dumps(dumps(text))) for text in (markdown(document), _bare(document)))


def markdown(document: Document) -> str:
    tables = count(1)

    def write(content: Content) -> str:
        native = isinstance(content, Table) and next(tables) <= MOST_TABLES
        text = to_markdown(Document((Block(content),)), tables=native, defuse=lambda t: t.replace("<", _LESS_THAN))
        return text.replace("\n", "  \n") if isinstance(content, Prose) else text

    return _silenced(assemble(document, write, BULLET).replace(_LESS_THAN, "&#60;"))


def card(document: Document, buttons: Sequence[Json] = (), *, plain: bool = False, streaming: bool = False) -> Json:
    text = _bare(document)
    body: Json = {"tag": "markdown", "element_id": ELEMENT, "content": markdown(document)}
    if plain:
        body = {"tag": "div", "text": {"tag": "plain_text", "content": text}}
    summary = {"content": " ".join(text[:80].split())}  # shown in the chat list and in notifications
    config = {"update_multi": True, "streaming_mode": streaming, "summary": summary}
    return {"schema": "2.0", "config": config, "body": {"elements": [body, *buttons]}}


def buttons(to: Address, offered: Sequence[Button]) -> list[Json]:
    """A press says nothing of its conversation but the chat, so each button carries the rest."""
    place = {"chat": to.chat, "topic": to.topic, "group": to.group}
    return [
        {
            "tag": "button",
            "text": {"tag": "plain_text", "content": button.label},
            "behaviors": [{"type": "callback", "value": place | {"command": button.command}}],
        }
        for button in offered
    ]


def post(document: Document) -> Json:
    return {"zh_cn": {"content": [[{"tag": "md", "text": markdown(document)}]]}}


def text(document: Document) -> Json:
    return {"text": _bare(document)}


def _bare(document: Document) -> str:
    return _silenced(to_text(document))


def _silenced(text: str) -> str:
    """In code too, in case Feishu sees the code end sooner than we do."""
    return _MENTION.sub("<\u200b", text)
