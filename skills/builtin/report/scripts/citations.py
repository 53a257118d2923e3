"""Numbered citations, and the list of sources that they must match."""

import re
from typing import NamedTuple

from markdown_it.rules_inline import StateInline
from markdown_it.tree import SyntaxTreeNode as Node
from markup import BadInput, Markdown

_CITATION = re.compile(r"\[\^?(\d{1,3}(?: ?[-–,，] ?\d{1,3})*)]")
_SOURCE = re.compile(r"(?:[-*] +)?\[\^?(\d{1,3})]:? *(.*)")
_URL = re.compile(r"(?<![<(\[])\bhttps?://[^\s<>]*[^\s<>.,;。，]")


class Report(NamedTuple):
    title: str
    blocks: list[Node]
    sources: dict[int, Node]


def _citation(state: StateInline, silent: bool) -> bool:
    if silent or state.linkLevel or not (match := _CITATION.match(state.src, state.pos, state.posMax)):
        return False
    for part in re.split("[,，]", match[1]):
        ends = [int(end) for end in re.split("[-–]", part)]
        for number in range(min(ends), max(ends) + 1):
            state.push("citation", "", 0).content = str(number)
    state.pos = match.end()
    return True


def _split(text: str) -> tuple[str, dict[int, str]]:
    """The sources are the `[n] ...` lines under a heading, whatever it is called, up to the end."""
    starts = list(re.finditer(r"^#+ .*\n\s*(?=(?:[-*] +)?\[\^?\d{1,3}])", text, re.MULTILINE))
    if not starts or re.search("^#+ ", text[starts[-1].end() :], re.MULTILINE):
        return text, {}
    sources: dict[int, str] = {}
    for line in map(str.strip, text[starts[-1].end() :].splitlines()):
        if not (match := _SOURCE.fullmatch(line)):
            sources[next(reversed(sources))] += f" {line}"
        elif int(match[1]) in sources:
            raise BadInput(f"Source [{match[1]}] is listed twice.")
        else:
            sources[int(match[1])] = match[2]
    return text[: starts[-1].end()], sources


def parse(text: str) -> Report:
    body, sources = _split(text)
    markdown = Markdown().disable("reference")  # which would make a link of [1]
    markdown.inline.ruler.after("link", "citation", _citation)
    tree = Node(markdown.parse(body))
    if not tree.children or tree.children[0].tag != "h1":
        raise BadInput("Start the report with its title: # Title")
    cited = {int(node.content) for node in tree.walk() if node.type == "citation"}
    faults = [f"[{n}] is cited but has no source." for n in sorted(cited) if not sources.get(n, "").strip()]
    faults += [f"Source [{n}] is never cited." for n in sorted(sources.keys() - cited)]
    if faults:
        raise BadInput(
            f"{' '.join(faults)} The last section lists the sources, each on a line such as `[1] Title, date. URL`. "
            r"Write \[1] for brackets that are not a citation."
        )
    parsed = {n: Node(Markdown().parseInline(_URL.sub(r"<\g<0>>", sources[n].strip()))) for n in sorted(sources)}
    title = "".join(node.content for node in tree.children[0].walk() if node.type in ("text", "code_inline"))
    return Report(title, tree.children, parsed)
