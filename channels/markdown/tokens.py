"""markdown-it, adjusted so that it drops nothing, leaves sums and names alone, and knows Chinese and Japanese."""

import re
from itertools import takewhile
from unicodedata import east_asian_width

from markdown_it import MarkdownIt
from markdown_it.parser_inline import ParserInline
from markdown_it.rules_block import StateBlock, blockquote, paragraph
from markdown_it.rules_block.table import escapedSplit, getLine, table
from markdown_it.rules_inline.state_inline import Scanned, StateInline
from markdown_it.token import Token
from markdown_it.utils import EnvType

DEEPEST = 16  # a list takes two levels; at 20 markdown-it discards the rest of the text
MAX_COLUMNS = 64  # short rows are filled with empty cells, so width multiplies the work

# CommonMark would turn 2*3*4 into 234, x**2 + y**2 into x2 + y2, and take the underscores out of __init__ and /_a_/.
_OPENS_NOTHING = re.compile(
    r"(?<=[a-zA-Z\d])\*+[a-zA-Z\d(] | (?<=\))\*(?:[a-zA-Z\d(]|\*\d) | (?<=[/=.^])_ | __[a-z][a-z\d_]{0,40}__"
    r"| (?<=\()\*\) | (?<=\w\.)\*,",  # SQL's count(*) and t.*
    re.VERBOSE,
)
_CLOSES_NOTHING = re.compile(r"(?<=\d)\*+\d|(?<=\()\*\)")
# After a drive or a server, and before a hidden folder, a single backslash parts two folders.
_WINDOWS_PATH = re.compile(
    r"(?: (?<=\b[a-zA-Z]:)(?!\\[*\[~]) | \\\\[\w.?$-]+(?=\\[^\W_]) | (?=\\\.[a-zA-Z]) )"
    r"(?:\\[\w.$#%~@*({\[][\w.$-]*)+(?<!_)",
    re.VERBOSE,
)
_FORMULA = re.compile(r"\\\(((?:[^\\`]|\\[^()])+)\\\)|\\\[((?:[^\\`]|\\[^][])+)\\\]|\$\$([^$`]+)\$\$")
_LATEX_COMMAND = re.compile(r"(?<!\\)\\[a-zA-Z]")  # tells a formula from an escaped [1], or from prices
_FORMULA_ENDS = {"\\[": "\\]", "$$": "$$"}
_COMPARISON = re.compile(r">[=\d]")
_LINE_BREAK = re.compile(r"<br ?/?>")


class _WideState(StateInline):
    def scanDelims(self, start: int, canSplitWord: bool) -> Scanned:
        """CommonMark wants a space between punctuation and a word, which these scripts do not write."""
        scanned = super().scanDelims(start, canSplitWord)
        if _OPENS_NOTHING.match(self.src, start):
            return Scanned(False, scanned.can_close and not _CLOSES_NOTHING.match(self.src, start), scanned.length)
        before = self.src[start - 1] if start else " "
        after = self.src[end] if (end := start + scanned.length) < self.posMax else " "
        if canSplitWord and {east_asian_width(before), east_asian_width(after)} & {"W", "F"}:
            opens = scanned.can_open or (before.isalnum() and not after.isspace())
            closes = scanned.can_close or (after.isalnum() and not before.isspace())
            return Scanned(opens, closes, scanned.length)
        return scanned


class _WideInline(ParserInline):
    def parse(self, src: str, md: MarkdownIt, env: EnvType, tokens: list[Token]) -> list[Token]:
        state = _WideState(src, md, env, tokens)
        self.tokenize(state)
        for rule in self.ruler2.getRules(""):
            rule(state)
        return state.tokens


def _windows_path(state: StateInline, silent: bool) -> bool:
    if found := _WINDOWS_PATH.match(state.src, state.pos, state.posMax):
        state.pending += "" if silent else found[0]
        state.pos = found.end()
    return bool(found)


def _formula(state: StateInline, silent: bool) -> bool:
    """No chat draws LaTeX, and only as code does it keep its backslashes and stars."""
    found = _FORMULA.match(state.src, state.pos, state.posMax)
    if not (found and (found[1] or _LATEX_COMMAND.search(found[0]))):
        return False
    if not silent:
        state.push("code_inline", "code", 0).content = " ".join(found[0][2:-2].split())
    state.pos = found.end()
    return True


def _formula_block(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """Its lines may start with a minus or an equals sign, which would make a list or a heading."""
    if not (closer := _FORMULA_ENDS.get(opener := getLine(state, start).strip())):
        return False
    inside = takewhile(lambda line: state.sCount[line] >= state.blkIndent, range(start + 1, end))
    last = next((line for line in inside if getLine(state, line).strip() in (opener, closer, "")), start)
    if last <= start + 1 or getLine(state, last).strip() != closer:
        return False
    if not silent:
        state.push("code_block", "code", 0).content = state.getLines(start + 1, last, state.sCount[start], True)
        state.line = last + 1
    return True


def _too_deep(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    return state.level >= DEEPEST and paragraph(state, start, end, silent)


def _quotation(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """Not ">= 3" or ">50%"."""
    at = state.bMarks[start] + state.tShift[start]
    return not _COMPARISON.match(state.src, at) and blockquote(state, start, end, silent)


def _whole_table(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """Cells beyond the header's width join the last column."""
    first = len(state.tokens)
    if getLine(state, start).count("|") > MAX_COLUMNS + 1 or not table(state, start, end, silent):
        return False
    cells: list[Token] = []
    for token in state.tokens[first:]:
        if token.type == "inline":
            cells.append(token)
            if "`" not in token.content:  # a cell has no other way to break a line
                token.content = _LINE_BREAK.sub(" ", token.content)
        elif token.type == "tr_close" and (lines := cells[0].map):
            written = escapedSplit(getLine(state, lines[0]).strip().removeprefix("|"))
            if "".join(written[len(cells) :]).strip():
                cells[-1].content = "|".join(written[len(cells) - 1 :]).removesuffix("|").strip()
            cells = []
    return True


class _Tokenizer(MarkdownIt):
    """Link targets pass as written; the parser decides which of them become links."""

    def validateLink(self, url: str) -> bool:
        return True

    def normalizeLink(self, url: str) -> str:
        return url

    def normalizeLinkText(self, link: str) -> str:
        return link


_tokenizer = _Tokenizer("commonmark", {"html": False})
_tokenizer.inline = _WideInline()
_tokenizer.inline.ruler.before("escape", "windows_path", _windows_path)
_tokenizer.inline.ruler.before("escape", "formula", _formula)
_tokenizer.block.ruler.before("fence", "formula", _formula_block, {"alt": ["paragraph"]})
_tokenizer.enable("table").disable("reference")  # definitions stay readable as text
_tokenizer.block.ruler.at("table", _whole_table, {"alt": ["paragraph"]})
_tokenizer.block.ruler.at("blockquote", _quotation, {"alt": ["paragraph", "reference", "blockquote", "list"]})
_tokenizer.block.ruler.before("table", "too_deep", _too_deep)
tokenize = _tokenizer.parse
