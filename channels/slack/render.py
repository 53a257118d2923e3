"""Documents as Slack message content that notifies nobody."""

import html
import re
from itertools import batched

from channels.markdown import Document, Prose, to_markdown, to_text
from channels.messages import Button
from channels.slack.api import Json

MAX_BYTES = 9_000  # Slack says 12,000 characters, but is reported to fail near 11,000 bytes
MAX_BLOCKS = 48  # of 50, leaving room for buttons
BUTTONS_PER_BLOCK = 25
NOTIFICATION_LENGTH = 300
NO_UNFURLING = {"unfurl_links": False, "unfurl_media": False}

_MAY_PING = re.compile(r"<(?=[!@])|@(?=(?:channel|everyone|here)\b)")
_PINGS = re.compile(r"<(?=!(?:channel|everyone|group|here|subteam)\b|@[UW][A-Z0-9]+[|>])")
_BREAK = "\\g<0>\u200b"


def _defuse(text: str) -> str:
    return _MAY_PING.sub(_BREAK, text)


def markdown(document: Document) -> str:
    """Code stays exact but for real mention tokens, because Slack does not promise to ignore those in code."""
    return _PINGS.sub(_BREAK, to_markdown(document, tables=False, defuse=_defuse))


def streamed(text: str) -> str:
    """Looks at one character at a time, so no cut between appends can assemble a mention."""
    return re.sub("[<@]", _BREAK, text)


def size(document: Document) -> int:
    """Bytes, or the same share of the limit on blocks if that is greater."""
    blocks, in_text = 0, False
    for content, _ in document.blocks:
        # Slack makes a block of each heading, rule and piece of code, and of the text between them.
        text = isinstance(content, Prose) and not content.heading
        blocks += not (text and in_text)
        in_text = text
    return max(len(markdown(document).encode(errors="replace")), blocks * MAX_BYTES // MAX_BLOCKS)


def content(document: Document, buttons: tuple[Button, ...] = (), plain: bool = False) -> Json:
    text = _defuse(to_text(document))
    if plain:
        section = {"type": "rich_text_section", "elements": [{"type": "text", "text": text}]}
        blocks: list[Json] = [{"type": "rich_text", "elements": [section]}]
    else:
        blocks = [{"type": "markdown", "text": markdown(document)}]
    for row in batched(enumerate(buttons), BUTTONS_PER_BLOCK):
        blocks.append({"type": "actions", "elements": [_button(number, button) for number, button in row]})
    return {"text": html.escape(text[:NOTIFICATION_LENGTH], quote=False), "blocks": blocks, **NO_UNFURLING}


def bare(document: Document) -> Json:
    """No blocks at all, for when Slack has refused them. Only a new post can hold this much `text`."""
    return {"text": html.escape(to_text(document), quote=False), "mrkdwn": False, **NO_UNFURLING}


def _button(number: int, button: Button) -> Json:
    label = {"type": "plain_text", "text": _defuse(button.label)}
    return {"type": "button", "action_id": f"hubbub-{number}", "text": label, "value": button.command}


def metadata(key: str) -> Json:
    return {"event_type": "hubbub_reply", "event_payload": {"id": key}}


def marker(key: str) -> Json:
    """Streams and files take no metadata, so a thin line carries their key."""
    return {"type": "divider", "block_id": key}


def carries(message: Json, key: str) -> bool:
    return message.get("metadata") == metadata(key) or marker(key) in message.get("blocks", ())
