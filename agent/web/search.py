"""The search providers."""

import asyncio
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import aiohttp
import orjson
from tenacity import retry, retry_if_exception_type, stop_after_attempt, wait_random
from yarl import URL

from agent import network
from agent.web.feeds import plain
from agent.web.fetching import body_of, bounded
from agent.web.guard import WebError
from agent.web.settings import WebSettings

MAX_SNIPPET = 600
Rows = Iterable[dict[str, Any]]
_USED_UP = (402, 432, 433)  # the last two are Tavily's


class _Busy(WebError):
    pass


class Hit(NamedTuple):
    title: str
    url: str
    snippet: str


class Api(NamedTuple):
    root: str
    path: str
    request: Callable[[str, int, str], dict[str, Any]]  # from the query, the count and the key
    rows: Callable[[Any], Rows]
    snippet: str  # its field in a row
    refusal: str = "Check web.search.api_key"


def _post(key: str, **body: object) -> dict[str, Any]:
    return {"method": "POST", "headers": {"Authorization": f"Bearer {key}"}, "json": body}


def _get(headers: dict[str, str], **params: object) -> dict[str, Any]:
    return {"method": "GET", "headers": {"Accept": "application/json", **headers}, "params": params}


def _searxng_rows(answer: Any) -> Rows:
    if not answer["results"] and answer.get("unresponsive_engines"):
        raise WebError("The engines that searxng asks are down, or are limiting it")
    return list(answer["results"])


def _infoquest_rows(answer: Any) -> Rows:
    for part in answer["search_result"]["results"]:
        found = part["content"]["results"]
        yield from found.get("organic") or ()
        yield from (found.get("top_stories") or {}).get("items", ())


APIS = {
    "tavily": Api(
        "https://api.tavily.com",
        "/search",
        lambda query, count, key: _post(key, query=query, max_results=count),
        lambda answer: answer["results"],
        "content",
    ),
    "brave": Api(
        "https://api.search.brave.com",
        "/res/v1/web/search",
        lambda query, count, key: _get({"X-Subscription-Token": key}, q=query, count=count),
        lambda answer: (answer.get("web") or {}).get("results", ()),
        "description",
        "Check web.search.api_key, and use at most 50 words",
    ),
    "searxng": Api(
        "",
        "/search",
        lambda query, count, key: _get({}, q=query, format="json"),
        _searxng_rows,
        "content",
        "Add json to search.formats in SearXNG's settings.yml",
    ),
    "infoquest": Api(
        "https://search.infoquest.bytepluses.com",
        "/",
        lambda query, count, key: _post(key, query=query, format="JSON"),
        _infoquest_rows,
        "desc",
    ),
}


async def search(query: str, settings: WebSettings, http: aiohttp.ClientSession) -> list[Hit]:
    """Raises WebError."""
    count = settings.search.max_results
    async with bounded(settings):
        if api := APIS.get(settings.search.provider):
            hits = await _ask(api, query, settings, http)
        else:
            hits = await asyncio.to_thread(_scrape, query, count)
    return list({hit.url: hit for hit in hits}.values())[:count]


def _hits(rows: Rows, url: str, snippet: str) -> list[Hit]:
    return [
        Hit(plain(row.get("title") or ""), row[url], plain(row.get(snippet) or "")[:MAX_SNIPPET])
        for row in rows
        if row.get(url)
    ]


# Brave's smallest plan takes one request a second, and a model makes several searches at once.
@retry(retry=retry_if_exception_type(_Busy), stop=stop_after_attempt(5), wait=wait_random(1, 3), reraise=True)
async def _ask(api: Api, query: str, settings: WebSettings, http: aiohttp.ClientSession) -> list[Hit]:
    chosen = settings.search
    url = (chosen.base_url or api.root).rstrip("/").removesuffix(api.path) + api.path
    request = api.request(query, chosen.max_results, chosen.api_key.get_secret_value().strip())
    async with http.request(url=url, allow_redirects=False, **request) as response:  # a redirect would get the key
        if (status := response.status) != 200:
            hint = f". {api.refusal}" if status in (401, 403, 422) else ". Its plan is used up" * (status in _USED_UP)
            raise (_Busy if status in (429, 502, 503) else WebError)(f"{chosen.provider} answered HTTP {status}{hint}")
        body = await body_of(response, settings)
    try:
        return _hits(api.rows(orjson.loads(body)), "url", api.snippet)
    except ValueError, LookupError, TypeError, AttributeError:
        raise WebError(f"The answer from {chosen.provider} holds no search results") from None


def _scrape(query: str, count: int) -> list[Hit]:
    from ddgs import DDGS
    from ddgs.exceptions import DDGSException

    proxy = network.routes()(URL("https://duckduckgo.com"))
    engines = DDGS(str(proxy) if proxy else None, verify=network.ca_bundle() or True)
    try:
        return _hits(engines.text(query, max_results=count), "href", "body")
    except DDGSException:  # it raises the same for no results as for being blocked
        raise WebError(
            "Nothing was found, or the search engines cannot be reached or are limiting us. "
            "If that goes on, an admin can choose another web.search.provider"
        ) from None
