"""Which of very many tools a step is offered."""

from collections import ChainMap
from collections.abc import Iterator, Sequence
from itertools import chain, islice

from agent.mcp.catalogue import Catalogue
from agent.tools.base import Result, Tool
from agent.tools.toolbox import Toolbox
from agent.toolset import Scope
from agent.transcript import Row

MARK = "tools"
MOST_TOKENS = 12_000  # of schemas in one request
MOST_LOADED = 20
MOST_REMEMBERED = 100  # searches' finds and calls, from earlier turns
MOST_FOUND = 5
HINT_TEXT = 2000  # characters of a message that are matched against keywords


def too_many(catalogues: Sequence[Catalogue], limit: int) -> bool:
    count, tokens = sum(len(each.tools) for each in catalogues), sum(each.total_tokens for each in catalogues)
    return count > limit or tokens > MOST_TOKENS


def chosen(catalogues: Sequence[Catalogue], scope: Scope) -> list[Tool]:
    """The approved, then the most lately loaded and the hinted, as far as there is room. In a steady order."""
    tools, tokens = ChainMap(*(each.tools for each in catalogues)), ChainMap(*(each.tokens for each in catalogues))
    approved = [call["name"] for row in scope.rows for call in row.body.get("approved", ())]
    picked = {name for name in approved if name in tools}
    before = (name for past in reversed(scope.earlier) if MARK in past.marks for name in _loaded(past.rows))
    room = MOST_TOKENS
    for name in chain(_loaded(scope.rows), _hinted(catalogues, scope), islice(before, MOST_REMEMBERED)):
        if len(picked) >= MOST_LOADED:
            break
        if name in tools and name not in picked and tokens[name] <= room:
            picked.add(name)
            room -= tokens[name]
    return [tools[name] for name in sorted(picked)]


def _loaded(rows: Sequence[Row]) -> Iterator[str]:
    """The latest first."""
    return (name for row in reversed(rows) for name in row.body.get("marks", {}).get(MARK, ()))


def _hinted(catalogues: Sequence[Catalogue], scope: Scope) -> Iterator[str]:
    text = " ".join(
        row.body.get("text", "") for row in scope.rows if row.role == "user" and "overheard" not in row.body
    )
    ranked = sorted({hint for each in catalogues for hint in each.hinted(text[:HINT_TEXT])}, reverse=True)
    return (name for *_, name in ranked[:MOST_FOUND])


def find(catalogues: Sequence[Catalogue], scope: Scope, query: str) -> Result:
    """Blocks."""
    tools = {name: tool for each in catalogues for name, tool in each.tools.items()}
    scores = {name: score for each in catalogues for name, score in each.scores(query[:HINT_TEXT]).items()}
    named = [name for name in query.replace(",", " ").split() if name in tools]
    ranked = [tools[name] for name in named or sorted(scores, key=lambda name: (-scores[name], name))]
    allowed = [schema["function"] for schema in Toolbox(ranked, scope.settings.agent.tools).schemas]
    if not (found := allowed[:MOST_FOUND]):
        return Result("No tool matches. Try other words, or a server's name.")
    lines = ["You can now call:", *(f"{each['name']}: {' '.join(each['description'].split())[:150]}" for each in found)]
    if others := [each["name"] for each in allowed[MOST_FOUND : 5 * MOST_FOUND]]:
        lines.append(f"Search by name to load: {', '.join(others)}")
    return Result("\n".join(lines), marks={MARK: [each["name"] for each in found]})
