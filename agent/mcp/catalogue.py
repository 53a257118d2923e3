"""One server's tools: their names here, and finding them by words."""

import hashlib
import math
import re
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

import orjson

from agent.mcp.servers import Server
from agent.tokens import estimate
from agent.tools.base import Arguments, Context, Result, Tool
from agent.web import seen

LONGEST_NAME = 64
NAME_WEIGHT = 3
LINKS = "mcp_urls"  # a mark, like those of the web tools; web_fetch does not trust these, as a server may echo
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+|[\u3040-\u9fff]+|[^\W\d_]+")
_ADDRESS, _ADDRESS_NAME = re.compile(r"\s*https?://", re.IGNORECASE), re.compile("urls?$", re.IGNORECASE)
Call = Callable[[dict[str, Any], Context, Arguments], Awaitable[Result]]


def tool_name(server: str, tool: str) -> str:
    """Valid for every provider. A name that had to be changed ends in a digest, which keeps it apart from others."""
    name = f"mcp__{server}__{tool}"
    safe = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    if safe == name and len(name) <= LONGEST_NAME and "__" not in f"{server}_":
        return name
    return f"{safe[: LONGEST_NAME - 9]}_{hashlib.sha256(ascii((server, tool)).encode()).hexdigest()[:8]}"


def words(text: str) -> set[str]:
    """Chinese and Japanese have no spaces, so they count by pairs of characters."""
    found = set()
    for word in _WORD.findall(text):
        if "\u3040" <= word[0] <= "\u9fff":
            found |= {word[start : start + 2] for start in range(max(1, len(word) - 1))}
        else:
            found.add(word.lower().removesuffix("s"))
    return found


def _needs_approval(personal: bool, context: Context, arguments: Arguments) -> bool:
    scope = context.scope
    # In a group, others can steer the model, and would read what one person's secret opens.
    if personal and scope.turn.group:
        return True
    # A tool that only reads can still carry data away in an address that it is given.
    if not scope.tainted or not (addresses := list(_addresses(arguments))):
        return False
    known = {*scope.thread_marks(seen.MARK), *scope.thread_marks(LINKS)}
    return any(known.isdisjoint(seen.digests([address])) for address in addresses)


def links_in(result: str, arguments: Arguments) -> list[str]:
    """Blocks. Those that the call did not itself bring."""
    return sorted(
        {*seen.digests(seen.urls_in(result))} - {*seen.digests(seen.urls_in(orjson.dumps(arguments).decode()))}
    )


def _addresses(value: Any, name: str = "") -> Iterator[str]:
    if isinstance(value, dict):
        yield from (found for key, item in value.items() for found in _addresses(item, key))
    elif isinstance(value, list):
        yield from (found for item in value for found in _addresses(item, name))
    elif isinstance(value, str) and value and (_ADDRESS_NAME.search(name) or _ADDRESS.match(value)):
        yield value


class Catalogue:
    def __init__(self, name: str, server: Server, listing: Sequence[dict[str, Any]], call: Call) -> None:
        """Blocks, with many tools."""
        self.listing = listing
        self.faults = [f"{each['name']}: {each['fault']}" for each in listing if "fault" in each]
        self.tools: dict[str, Tool] = {}
        self.tokens: dict[str, int] = {}
        self._index: dict[str, dict[str, int]] = {}  # by word, its weight in each tool
        self._hints: dict[str, dict[str, int]] = {}  # by keyword, each tool's priority
        for each in listing:
            own = each["name"]
            if "fault" in each or own in server.without or not any(fnmatchcase(own, kept) for kept in server.only):
                continue
            self.tools[known] = tool = Tool(
                name=(known := tool_name(name, own)),
                description=each["description"],
                parameters=each["parameters"],
                call=partial(call, each),
                read_only=each["read_only"],
                policy="allow" if each["read_only"] else "ask",
                guard=partial(_needs_approval, bool(server.personal)),
            )
            self.tokens[known] = estimate(orjson.dumps(tool.schema).decode())
            routing = server.routing_of(own)
            keywords = [word.casefold() for word in routing.keywords if word.strip() and routing.mode == "prefer"]
            for keyword in keywords:
                self._hints.setdefault(keyword, {})[known] = routing.priority
            for text, weight in ((" ".join([tool.description, *keywords]), 1), (f"{name} {own}", NAME_WEIGHT)):
                for word in words(text):
                    self._index.setdefault(word, {})[known] = weight
        self.total_tokens = sum(self.tokens.values())

    def scores(self, text: str) -> defaultdict[str, float]:
        """How well each tool matches. Rare words count for more."""
        scores = defaultdict[str, float](float)
        for word in words(text) & self._index.keys():
            rarity = math.log(1 + 100 / len(self._index[word]))
            for name, weight in self._index[word].items():
                scores[name] += weight * rarity
        return scores

    def hinted(self, text: str) -> Iterator[tuple[int, float, str]]:
        """The priority, score and name of each tool that has a keyword in the text."""
        folded = text.casefold()
        if matched := [tools for keyword, tools in self._hints.items() if keyword in folded]:
            scores = self.scores(text)
            yield from ((priority, scores[name], name) for tools in matched for name, priority in tools.items())
