"""Feishu's messages and button presses, as Inbound."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import orjson

from channels.feishu.api import Json
from channels.messages import Attachment, Inbound, Quote, Sender
from channels.transport import MALFORMED

BUNDLE = "merge_forward"  # forwarded messages, which are fetched like a quote

# For each kind of media: the field with its key, and the name and type to use when the message gives none.
_MEDIA = {
    "image": ("image_key", "image.jpg", "image/jpeg"),
    "img": ("image_key", "image.jpg", "image/jpeg"),
    "file": ("file_key", "file", ""),
    "audio": ("file_key", "voice.ogg", "audio/ogg"),
    "media": ("file_key", "video.mp4", "video/mp4"),
}
_PLACEHOLDER = re.compile(r"@_(?:user_\d+|all)( ?)")


def from_event(event: Json, me: str, tenant: str | None) -> Inbound | None:
    sender, message = event["sender"], event["message"]
    if sender["sender_type"] != "user":
        return None
    body = _Body(message["message_id"], me, {m["key"]: (m["id"]["open_id"], m["name"]) for m in _mentions(message)})
    body.read(message["message_type"], message["content"])
    who = Sender(sender["sender_id"]["open_id"], colleague=bool(tenant) and sender.get("tenant_key") == tenant)
    return _heard(message, body, who, group=message["chat_type"] != "p2p")


def from_history(item: Json, me: str, app_id: str, *, group: bool) -> Inbound | None:
    if item["sender"]["sender_type"] != "user" or item.get("deleted"):
        return None
    return _heard(item, _stored_body(item, me, app_id), Sender(item["sender"]["id"]), group=group)


def with_quote(message: Inbound, found: list[Json], me: str, app_id: str) -> Inbound:
    """Answering the bot addresses it, and quoting a person's file hands it over. A bundle's files cannot be fetched."""
    parent, *bundled = found
    body, ours = _stored_body(parent, me, app_id), parent["sender"]["id"] in (app_id, me)
    lines = [_stored_body(item, me, app_id).text or f"[{item['msg_type']}]" for item in bundled or [parent]]
    if bundled:  # it gives no names, but who said what still matters
        speakers = {who: n for n, who in enumerate(dict.fromkeys(item["sender"]["id"] for item in bundled), 1)}
        lines = [f"Speaker {speakers[item['sender']['id']]}: {line}" for item, line in zip(bundled, lines, strict=True)]
    return replace(
        message,
        quote=Quote("\n".join(lines)),
        addressed=message.addressed or ours,
        attachments=message.attachments + (() if ours else tuple(body.attachments)),
    )


def from_press(header: Json, event: Json) -> Inbound | None:
    value, context = event["action"]["value"], event["context"]
    if value["chat"] != context["open_chat_id"]:  # a forwarded card, whose audience is not the one it names
        return None
    return Inbound(
        id=header["event_id"],
        chat=value["chat"],
        topic=value["topic"],
        group=value["group"],
        sender=Sender(event["operator"]["open_id"]),
        sent_at=float(f"{header['create_time'][:10]}.{header['create_time'][10:]}"),  # milli- or microseconds
        text=value["command"],
        route=context["open_message_id"],
    )


def _heard(message: Json, body: _Body, sender: Sender, *, group: bool) -> Inbound:
    topic = message.get("thread_id") or ""
    bundle = body.unsupported == BUNDLE
    parent = message["message_id"] if bundle else message.get("parent_id")
    return Inbound(
        id=message["message_id"],
        chat=message["chat_id"],
        topic=topic,
        group=group,
        sender=sender,
        sent_at=int(message["create_time"]) / 1000,
        text=body.text,
        addressed=not group or any(who == body.me for who, _ in body.mentions.values()),
        quote=Quote("[a message that could not be read]", id=parent) if parent else None,
        attachments=tuple(body.attachments),
        unsupported="" if bundle else body.unsupported,
        # A topic is reached only by replying inside it, so its root stands by in case this message is recalled.
        route=f"{message['message_id']} {(topic and message.get('root_id')) or ''}".strip(),
    )


def _mentions(message: Json) -> list[Json]:
    return message.get("mentions") or []


def _stored_body(item: Json, me: str, app_id: str) -> _Body:
    """Unlike an event, it may name the bot by its app."""
    mentions = {m["key"]: (me if m["id"] == app_id else m["id"], m["name"]) for m in _mentions(item)}
    body = _Body(item["message_id"], me, mentions)
    body.read(item["msg_type"], item["body"]["content"])
    return body


@dataclass
class _Body:
    message_id: str
    me: str
    mentions: dict[str, tuple[str, str]]  # each placeholder's id and name
    text: str = ""
    unsupported: str = ""
    attachments: list[Attachment] = field(default_factory=list)

    def read(self, kind: str, raw: str) -> None:
        try:
            self.text = _PLACEHOLDER.sub(self._named, self._text(kind, orjson.loads(raw))).strip()
        except MALFORMED:
            self.unsupported = kind

    def _text(self, kind: str, content: Json) -> str:
        if kind == "text":
            return str(content["text"])
        if kind == "post":
            return self._post(content)
        if kind == "location":
            return f"{content['name']} ({content['latitude']}, {content['longitude']})"
        if kind == "interactive" and (text := "\n".join(_card_texts(content))):
            return text
        if kind in _MEDIA:
            self._attach(kind, content)
        else:
            self.unsupported = kind
        return ""

    def _post(self, content: Json) -> str:
        post = content if {"content", "content_v2"} & content.keys() else next(iter(content.values()), {})  # by locale
        lines = ["".join(map(self._node, row)) for row in post.get("content_v2") or post["content"]]
        for file in content.get("files") or ():
            self._attach("file", file)
        return "\n".join([post.get("title") or "", *lines])

    def _node(self, node: Json) -> str:
        match node["tag"]:
            case "a":
                return str(node["href"]) if node["text"] == node["href"] else f"[{node['text']}]({node['href']})"
            case "at" if (who := node["user_id"]) in self.mentions:
                return str(who)
            case "at":
                return "" if node["user_id"] == self.me else f"@{node.get('user_name') or 'all'}"
            case "code_block":
                return f"```{node.get('language', '').lower()}\n{node['text'].rstrip()}\n```"
            case "emotion":
                return f":{node['emoji_type']}:"
            case "hr":
                return "---"
            case kind if kind in _MEDIA:
                self._attach(kind, node)
        return str(node.get("text", ""))

    def _attach(self, kind: str, holder: Json) -> None:
        key, name, mime = _MEDIA[kind]
        ref = f"{self.message_id} {holder[key]} {key.removesuffix('_key')}"
        self.attachments.append(Attachment(ref, holder.get("file_name") or name, mime))

    def _named(self, found: re.Match[str]) -> str:
        placeholder = found[0].rstrip()
        who, name = self.mentions.get(placeholder, ("", placeholder[2:]))
        return "" if who == self.me else f"@{name}{found[1]}"


def _card_texts(tree: Any) -> Iterator[str]:
    if isinstance(tree, list):
        for child in tree:
            yield from _card_texts(child)
    elif isinstance(tree, dict) and tree.get("tag") != "button":
        for key, child in tree.items():
            if key in ("title", "text", "content") and isinstance(child, str):
                yield child
            elif key != "config":
                yield from _card_texts(child)
