"""`web_search` and `web_fetch`."""

import asyncio
from collections.abc import Iterable
from itertools import takewhile

from agent.contract import Entry
from agent.tools.base import Arguments, Context, Result, ToolError, tool
from agent.toolset import Offer, Resources, Scope, Toolset
from agent.transcript import note_entry
from agent.web import seen
from agent.web.fetching import fetch
from agent.web.reading import readable
from agent.web.search import search

MAX_QUERY = 400  # Tavily's and Brave's limit


def may_carry_data(context: Context, arguments: Arguments) -> bool:
    """A page could have told the model to put what it knows into a URL."""
    scope = context.scope
    return scope.tainted and seen.digest(str(arguments.get("url"))) not in scope.thread_marks(seen.MARK)


@tool(read_only=True, guard=may_carry_data)
async def web_fetch(context: Context, url: str) -> Result:
    """Read a web page, PDF or feed. Use URLs exactly as given or found."""
    download = await fetch(url, context.scope.settings.web)
    text = await readable(download)
    found = seen.urls_in(text.replace("\\_", "_"))  # Markdown's escape is no part of an address
    links = await asyncio.to_thread(lambda: seen.digests([url, download.url, *found]))
    return Result(f"URL: {download.url}\n{text}", untrusted=True, marks={seen.MARK: links})


class Web(Toolset):
    def __init__(self, resources: Resources) -> None:
        super().__init__(resources)
        self._offer = Offer((tool(read_only=True)(self.web_search), web_fetch))

    async def offer(self, scope: Scope) -> Offer:
        return self._offer

    async def brief(self, scope: Scope) -> Iterable[Entry]:
        new = takewhile(lambda row: row.role == "user" and "note" not in row.body, reversed(scope.rows))
        # A row with marks answers the model's question in one of the model's own options, and a quote may be its too.
        written = "\n".join(row.body.get("text", "") for row in new if "marks" not in row.body)
        given = seen.digests(seen.urls_in(written))
        return [note_entry("", {seen.MARK: given})] if given else []

    async def web_search(self, context: Context, query: str) -> Result | str:
        """Search the web. Cite the URLs that you use."""
        if not 0 < len(query.strip()) <= MAX_QUERY:
            raise ToolError(f"Give a query of 1 to {MAX_QUERY} characters")
        if not (hits := await search(query.strip(), context.scope.settings.web, self.resources.http)):
            return "Nothing was found."
        # Snippets vouch for nothing, because some engines repeat the query in them.
        marks = {seen.MARK: seen.digests(hit.url for hit in hits)}
        return Result("\n\n".join("\n".join(filter(None, hit)) for hit in hits), untrusted=True, marks=marks)
