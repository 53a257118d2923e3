"""Turns a download into text for a model."""

import asyncio
import codecs
import math
import re
from contextlib import suppress
from typing import Any

from agent import documents
from agent.web.feeds import parse_feed, plain
from agent.web.fetching import Download
from agent.web.guard import WebError
from skills.format import text_of

MAX_MARKUP_BYTES = 5 << 20  # parsing takes a thread that cannot be stopped
MAX_ARTICLE_ELEMENTS = 20_000  # past this, looking for the main text takes too long
MAX_FEED_ITEMS = 100
_HTML = ("text/html", "application/xhtml+xml")
_FEED = re.compile(rb"<(?:rss|feed|rdf:RDF)[\s>]")
_META_CHARSET = re.compile(rb"""<meta[^<>]+charset=["']?(?!utf-16)([\w-]+)""", re.IGNORECASE)
_BLANK = b" \t\r\n\xef\xbb\xbf\xfe\xff"  # with byte-order marks
# Browsers read each of these names as a wider encoding, and sites rely on that.
_WIDER = {"iso8859-1": "cp1252", "gb2312": "gb18030", "gbk": "gb18030", "shift_jis": "cp932", "euc_kr": "cp949"}
_NOT_TEXT = ("image/", "audio/", "video/", "font/")


async def readable(download: Download) -> str:
    """Raises WebError."""
    kind, start = download.content_type, download.body[:2000].replace(b"\0", b"")
    if start.startswith(b"%PDF-"):
        return await _document(download)
    if kind == "application/octet-stream" and start.lstrip(_BLANK).lower().startswith((b"<!doctype html", b"<html")):
        download = download._replace(content_type=(kind := _HTML[0]))  # its server named no type
    is_markup = "xml" in kind or start.lstrip(_BLANK).startswith(b"<")  # a README or an API may only quote a feed
    is_feed = is_markup and _FEED.search(start) and b"<html" not in start.lower()
    if is_feed or kind in _HTML:
        if len(download.body) > MAX_MARKUP_BYTES:
            raise WebError(f"A page or a feed may have at most {MAX_MARKUP_BYTES >> 20} MB")
        return await asyncio.to_thread(_feed if is_feed else _page, download)
    if kind.startswith(_NOT_TEXT):
        raise WebError(f"This is {kind.partition('/')[0]} data, which cannot be read as text")
    return text if isinstance(text := _as_declared(download), str) else await _document(download)


async def _document(download: Download) -> str:
    try:
        return await documents.to_text(download.body, "download")
    except documents.DocumentError as error:
        raise WebError(str(error)) from None


def _as_declared(download: Download) -> str | bytes:
    """A page with a wrong charset would have been mended, as browsers obey it. Any other file must fit its own."""
    is_page = download.content_type in _HTML
    meta = _META_CHARSET.search(download.body[:2000]) if is_page else None
    with suppress(LookupError, ValueError):
        name = codecs.lookup(download.charset or (meta[1].decode() if meta else "")).name
        return download.body.decode(_WIDER.get(name, name), "replace" if is_page and name != "ascii" else "strict")
    return download.body


def _feed(download: Download) -> str:
    feed = parse_feed(download)
    lines = [f"# {feed.title}"]
    for item in feed.items[:MAX_FEED_ITEMS]:
        date = f"{item.date:%Y-%m-%d %H:%M} UTC" if item.date else ""
        lines.append("\n".join(filter(None, [f"## {item.title}", item.link, date, item.summary])))
    if len(feed.items) > MAX_FEED_ITEMS:
        lines.append(f"({len(feed.items) - MAX_FEED_ITEMS} more items are not shown)")
    return "\n\n".join(lines)


def _weight(element: Any) -> int:
    """A cell of a table is copied into each place that it spans."""
    columns, rows = (str(element.get(span, "")).strip()[:9] for span in ("colspan", "rowspan"))
    return math.prod(max(1, int(span)) for span in (columns, rows) if span.isdecimal())


def _page(download: Download) -> str:
    import trafilatura

    markup = _as_declared(download)
    if (tree := trafilatura.load_html(markup)) is None:  # a fragment, or text under the wrong type
        return plain(markup if isinstance(markup, str) else text_of(markup) or "")
    title = " ".join(tree.findtext(".//title", "").split())
    with suppress(ValueError):  # its <base> is no address
        tree.make_links_absolute(download.url, handle_failures="discard")
    text = None
    if sum(map(_weight, tree.iter())) <= MAX_ARTICLE_ELEMENTS:
        text = trafilatura.extract(tree, output_format="markdown", include_links=True, favor_recall=True, fast=True)
    if not (text := text or trafilatura.html2txt(tree)):
        raise WebError("The page has no text. It may need JavaScript, which is not run")
    return f"Title: {title}\n\n{text}" if title else text
