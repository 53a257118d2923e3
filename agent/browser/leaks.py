"""Whether a call could hand a page something that the person did not mean it to have."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress

from agent.tools.base import Arguments, Context
from agent.transcript import Row
from agent.web import seen
from agent.web.fetching import web_url
from agent.web.guard import WebError
from agent.web.toolset import may_carry_data


def _written(rows: Sequence[Row]) -> str:
    """A row with marks holds an approval or one of the model's own options."""
    own = (row for row in rows if row.role == "user" and not row.body.keys() & {"note", "overheard", "marks"})
    return "\n".join(row.body.get("text", "") for row in own)


def _requests(context: Context) -> list[str]:
    scope = context.scope
    return [*filter(None, map(_written, [*(past.rows for past in scope.earlier), scope.rows]))]


def may_leak_in_url(context: Context, arguments: Arguments) -> bool:
    """As for a fetch, but a page's script can also read the part after #."""
    url = str(arguments.get("url"))
    unasked = "#" in url and context.scope.tainted and not any(url in request for request in _requests(context))
    return unasked or may_carry_data(context, arguments)


def _sites(addresses: Iterable[str]) -> set[str]:
    found = set()
    for address in addresses:
        with suppress(WebError):
            found.add((web_url(address).host or "").removeprefix("www."))
    return found


def may_leak_in_field(context: Context, arguments: Arguments) -> bool:
    """False only for whole words from the latest request, typed into a site that a person has named."""
    text, requests = str(arguments.get("text")), _requests(context)
    named = _sites(url for request in requests for url in seen.urls_in(request))
    if not named & _sites([str(arguments.get("site"))]):
        return True
    return bool(text) and not re.search(rf"(?<![A-Za-z0-9]){re.escape(text)}(?![A-Za-z0-9])", requests[-1])
