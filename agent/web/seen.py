"""The URLs that people and pages have given, as digests. The model cannot have hidden data in these."""

import hashlib
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice

from agent.web.fetching import web_url
from agent.web.guard import WebError

MARK = "urls"
MOST_PER_TEXT = 1000
_PART = r"[^\s<>\"`|\[\]()\u3000-\u303f\uff00-\uff65]"  # Chinese punctuation ends a URL too
_REST = rf"(?:{_PART}|\({_PART}{{0,200}}+\))*+"
_BARE_HOST = r"(?<![A-Za-z0-9@./-])(?:[a-z0-9-]{1,63}+\.){1,8}[a-z]{2,24}+"
_URL = re.compile(rf"https?://{_REST}|{_BARE_HOST}(?:[/:?]{_REST})?", re.IGNORECASE)
_ASCII = re.compile(r"[!-~]*")


def digest(address: str) -> str:
    """The same for spellings of one URL. It is too long for a page to find a second URL that has it."""
    url = web_url(address)
    same = f"{url.raw_authority}{url.raw_path.removesuffix('/')}?{url.raw_query_string}"
    return hashlib.blake2b(same.encode(errors="replace"), digest_size=8).hexdigest()


def digests(addresses: Iterable[str]) -> list[str]:
    found = set()
    for address in addresses:
        with suppress(WebError):
            found.add(digest(address))
    return sorted(found)


def urls_in(text: str) -> Iterator[str]:
    """Each reading of each URL, since the sentence's punctuation or its Chinese words may follow without a space."""
    for match in islice(_URL.finditer(text), MOST_PER_TEXT):
        for url in {match[0], *_ASCII.findall(match[0])[:1]}:
            yield from {url, url.rstrip(".,;:!?'*_")}
