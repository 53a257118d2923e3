"""What a Telegram message holds, as text and attachments."""

from collections.abc import Iterator
from typing import Any

from channels.messages import Attachment
from channels.telegram.api import Json

# For each kind of media, the name and type to use when the message gives none.
_MEDIA = {
    "photo": ("photo.jpg", "image/jpeg"),
    "animation": ("animation.mp4", "video/mp4"),
    "document": ("file", ""),
    "voice": ("voice.ogg", "audio/ogg"),
    "voice_note": ("voice.ogg", "audio/ogg"),
    "audio": ("audio.mp3", "audio/mpeg"),
    "video": ("video.mp4", "video/mp4"),
    "video_note": ("video.mp4", "video/mp4"),
    "sticker": ("sticker.webp", "image/webp"),
}
_RICH_PARTS = ("label", "summary", "text", "expression", "alternative_text", "button", "blocks", "items", "buttons")


def full_name(who: Json) -> str:
    """Of a user or a chat."""
    return who.get("title") or f"{who.get('first_name', '')} {who.get('last_name', '')}".strip()


def attachments(holder: Json) -> Iterator[Attachment]:
    """Of a message or a rich block."""
    if kind := next((kind for kind in _MEDIA if kind in holder), None):  # an animation is a document too
        media = max(holder[kind], key=lambda size: size["width"]) if kind == "photo" else holder[kind]
        name, mime = _MEDIA[kind]
        if media.get("is_video"):
            name, mime = "sticker.webm", "video/webm"
        elif media.get("is_animated"):
            name, mime = "sticker.tgs", "application/x-tgsticker"
        name, mime = media.get("file_name") or name, media.get("mime_type") or mime
        yield Attachment(media["file_id"], name, mime, int(media.get("file_size", 0)))
    for block in (*holder.get("rich_message", holder).get("blocks", ()), *holder.get("items", ())):
        yield from attachments(block)


class Reading:
    """A message's text, without the bot's name and with the targets of hidden links."""

    def __init__(self, message: Json, me: Json) -> None:
        self._id, self._handle = me["id"], f"@{me['username']}".lower()
        self.names_us = False
        self.commands_another = False
        if "rich_message" in message:
            text = self._rich(message["rich_message"])
        elif written := message.get("text") or message.get("caption"):
            text = self._classic(written, message.get("entities") or message.get("caption_entities") or [])
        else:
            text = _described(message)
        self.text = text.strip()

    def _classic(self, text: str, entities: list[Json]) -> str:
        units = text.encode("utf-16-le", "replace")  # what offsets count
        changes: list[tuple[int, int, str]] = []
        for entity in entities:
            start, end = 2 * entity["offset"], 2 * (entity["offset"] + entity["length"])
            covered = units[start:end].decode("utf-16-le", "replace").lower()
            match entity["type"]:
                case "mention" | "text_mention" if self._is_us(covered, entity):
                    self.names_us = True
                    changes.append((start, end + 2 * (units[end : end + 2] == b" \0"), ""))
                case "bot_command" if covered.endswith(self._handle):
                    self.names_us = True
                    changes.append((end - 2 * len(self._handle), end, ""))
                case "bot_command" if "@" in covered and start == 0:
                    self.commands_another = True
                case "text_link":
                    changes.append((end, end, f" ({entity['url']})"))
        parts, position = [], 0
        for start, end, replacement in [*sorted(changes), (len(units), len(units), "")]:
            parts += [units[position:start].decode("utf-16-le", "replace"), replacement]
            position = max(position, end)
        return "".join(parts)

    def _is_us(self, handle: str, mention: Json) -> bool:
        return handle.lower() == self._handle or mention.get("user", {}).get("id") == self._id

    def _rich(self, node: Any) -> str:
        """Goes by field names rather than by types, so that a kind of block added later is still read."""
        if not isinstance(node, dict):
            return "".join(map(self._rich, node)) if isinstance(node, list) else str(node)
        if self._is_us(f"@{node.get('username', '').lstrip('@')}", node):
            self.names_us = True
            return ""
        lines: list[str] = []
        for field in (*_RICH_PARTS, "caption", "credit"):
            if value := node.get(field):
                lines += map(self._rich, value if field in ("blocks", "items", "buttons") else [value])
        lines += (" | ".join(map(self._rich, row)) for row in node.get("cells", ()))
        text = (" " if "label" in node else "\n").join(filter(None, [*lines, _described(node)]))
        return f"{text} ({node['url']})" if node.get("url", text) != text else text


def _described(holder: Json) -> str:
    if place := holder.get("location"):
        venue = holder.get("venue", {})
        facts = [venue.get("title"), venue.get("address"), f"{place['latitude']}, {place['longitude']}"]
        return f"📍 {', '.join(filter(None, facts))}"
    if contact := holder.get("contact"):
        return f"👤 {full_name(contact)}, {contact['phone_number']}"
    return str(holder.get("sticker", {}).get("emoji", ""))
