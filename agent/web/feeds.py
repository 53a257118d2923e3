"""RSS and Atom."""

import hashlib
import html
import io
import re
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, NamedTuple

from agent.web.fetching import Download
from agent.web.guard import WebError

MAX_SUMMARY = 1000
_BLOCK_TAG = re.compile(r"</?(?:p|br|div|li|tr|td|h\d)\b[^<>]*>", re.IGNORECASE)
_TAG = re.compile(r"</?[A-Za-z!][^<>]*>")


class Item(NamedTuple):
    id: str  # the same each time that the feed is read
    title: str
    link: str
    date: datetime | None  # in UTC
    summary: str  # plain text


class Feed(NamedTuple):
    title: str
    items: list[Item]


def plain(markup: str) -> str:
    """A snippet of HTML as one line of text."""
    return " ".join(html.unescape(_TAG.sub("", _BLOCK_TAG.sub(" ", markup))).split())


def parse_feed(download: Download) -> Feed:
    """Blocks. Raises WebError if it is no feed."""
    import feedparser  # type: ignore[import-untyped]

    charset = f"; charset={download.charset}" if download.charset else ""
    headers = {"content-location": download.url, "content-type": f"application/xml{charset}"}
    unreadable = WebError("This is not a readable RSS or Atom feed")
    try:
        # As a stream, because feedparser takes anything else for a path or a URL to open.
        parsed = feedparser.parse(
            io.BytesIO(download.body), response_headers=headers, sanitize_html=False, resolve_relative_uris=False
        )
    except ValueError:  # a garbled name of an encoding, or a garbled address
        raise unreadable from None
    if not parsed.get("version") or (parsed.bozo and not parsed.entries):
        raise unreadable
    return Feed(_text(parsed.feed, "title"), [_item(entry) for entry in parsed.entries])


def _text(entry: Any, field: str) -> str:
    text = entry.get(field) or ""
    return " ".join(text.split()) if entry.get(f"{field}_detail", {}).get("type") == "text/plain" else plain(text)


def _item(entry: Any) -> Item:
    title, link, summary = _text(entry, "title"), entry.get("link") or "", _text(entry, "summary")
    date = None
    with suppress(ValueError):  # a year out of range
        if when := entry.get("published_parsed") or dict(entry).get("updated_parsed"):
            date = datetime(*when[:6]).replace(tzinfo=UTC)
    identity = entry.get("id") or link or hashlib.sha256(f"{title}\n{summary}".encode(errors="replace")).hexdigest()
    return Item(identity, title, link if link.startswith(("http://", "https://")) else "", date, summary[:MAX_SUMMARY])
