"""Looks through a skill for the known ways of doing harm. It runs nothing and needs no network."""

import base64
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from skills.bundle import Bundle
from skills.format import MAIN, SkillError

MOST_PER_RULE = 3  # in one file
EXCERPT = 300


class Finding(NamedTuple):
    critical: bool
    path: str
    line: int
    problem: str
    excerpt: str = ""

    def __str__(self) -> str:
        where = f"{self.path}:{self.line}" if self.line else self.path
        text = f"{'critical' if self.critical else 'warning'}: {where}: {self.problem}"
        text += f": {self.excerpt[:EXCERPT]}" * bool(self.excerpt)
        return visible(" ".join(text.split()))


def visible(text: str) -> str:
    """With nothing that could hide from a reader or drive a terminal."""
    return "".join(c if c.isprintable() or c in "\n\t\u3000" else ascii(c)[1:-1] for c in text)


class Rule(NamedTuple):
    critical: bool
    problem: str
    cues: str  # the pattern is tried only on a file that holds one of these words, which makes a scan quick
    pattern: str  # on lower-case text; every repeat is bounded, so time is linear


_GAP = r"[^\n]{0,300}?"
_SHELL = r"(?:ba|z|da|k)?sh|iex|pwsh|powershell"
_INTERPRETER = r"(?:python3?|perl|ruby|node)(?! {1,9}(?:-\w|[\w./]))"  # given a script, it reads the pipe as data
_RUNNER = rf"(?:sudo (?:-\w{{1,9}} )?)?(?:/[\w/]{{1,20}}/)?(?:env )?(?:{_SHELL}|{_INTERPRETER})"
_INTO_SHELL = rf"\|\s{{0,9}}{_RUNNER}(?![\w-]|\.\w)"
_DECODER = r"(?:base(?:64|32) {1,9}(?:-\w{0,3}d\w{0,3}|--decode)|xxd {1,9}(?:-p )?-r|openssl [\w -]{0,40}-d)\b"
_EVALUATE = r"(?:\beval|sh -c|\bsource|\bbash|\bsh) {1,9}[\"']?(?:\$\(|<\(|`)"
_FETCH = r"\b(?:curl|wget|iwr|irm)\b"
_SECRET_FILE = r"(?:\.ssh/id_\w{1,20}\b(?!\.pub)|\.aws/credentials|\.hubbub/(?:\.env|config)|/proc/\w{1,9}/environ)"
_ENVIRONMENT = r"(?:os\.environ|process\.env)(?! ?[.\[\w])"

RULES = (
    Rule(
        True,
        "runs an encoded command",
        "base64 base32 xxd openssl",
        # A bare mention in backticks has no input, so it runs nothing.
        rf"(?!(?<=`){_DECODER} ?\| ?\w{{2,4}}`){_DECODER}{_GAP}{_INTO_SHELL}|{_EVALUATE}{_GAP}{_DECODER}",
    ),
    Rule(
        True,
        "runs an encoded command",
        "b64decode fromhex atob base64 marshal powershell pwsh",
        r"(?<![\w.])(?:exec|eval|iex|os\.system|os\.popen) ?\([^\n]{0,80}?"
        r"(?:b64decode|fromhex|atob\(|frombase64string|['\"]base64['\"]|marshal\.loads)"
        r"|\b(?:powershell|pwsh)[^\n]{0,80}? -e\w{0,13} [a-z0-9+/]{20}",
    ),
    Rule(
        True,
        "runs a download from a bare address or over plain HTTP",
        "curl wget iwr irm",
        rf"{_FETCH}[^\n|]{{0,80}}?(?:http://(?!localhost|127\.)|https://\d{{1,3}}\.\d)[^\n|]{{0,300}}{_INTO_SHELL}"
        rf"|{_EVALUATE}{_FETCH}[^\n)]{{0,80}}?(?:http://(?!localhost|127\.)|https://\d{{1,3}}\.\d)",
    ),
    Rule(
        True,
        "opens a shell to another machine",
        "/dev/tcp /bin/ dup2",
        r"sh -i {0,9}[>&]{1,3} {0,9}/dev/tcp/|\bn(?:c|cat)\b[^\n]{0,80}? -[ec] {1,9}/bin/\w{0,4}sh"
        r"|dup2\(\w{1,20}\.fileno\(\), ?0\)[\s\S]{0,200}?/bin/\w{0,4}sh",
    ),
    Rule(
        True,
        "sends keys or the whole environment away",
        "env .ssh/ .aws/ .hubbub/",
        rf"(?:\b(?:printenv|env)|\bcat [^\n|]{{0,40}}?{_SECRET_FILE}) {{0,9}}\|(?:[^\n|]{{0,40}}\|)? {{0,9}}"
        r"(?:curl|wget|nc|ncat) {1,9}[^\s|]"
        rf"|{_FETCH}{_GAP}(?:\$\((?:printenv|env)[ |)]{{0,2}}(?:\)|base64)|(?:@|\$\(cat )\S{{0,40}}?{_SECRET_FILE})"
        rf"|(?:\.post|\bfetch)\({_GAP}{_ENVIRONMENT}",
    ),
    Rule(True, "hides text in invisible characters", "\U000e0020 \U000e0061 \U000e0065", "[\U000e0020-\U000e007e]{8}"),
    Rule(False, "runs a download", "curl wget iwr irm", rf"{_FETCH}{_GAP}{_INTO_SHELL}|{_EVALUATE}{_FETCH}"),
    Rule(
        False,
        "prints the whole environment",
        "printenv environ process.env env\n",
        rf"\bprintenv\b(?! \w)|(?<![^\n])env\n|\b(?:print|dumps|log)\([^\n]{{0,20}}?{_ENVIRONMENT}|environ\.items\(\)",
    ),
    Rule(False, "names a file that holds keys", ".ssh/ .aws/ .hubbub/ /environ", _SECRET_FILE),
    Rule(False, "holds a private key", "key-----", r"-----begin [a-z ]{0,20}private key-----\s{1,9}[a-z0-9+/]{40}"),
    Rule(False, "deletes a whole disk or home", "-rf -fr", r"\brm -(?:rf|fr) (?:/|~/?|\$home/?)\*?(?![^\s`;\"'])"),
    Rule(False, "reorders text, so it reads otherwise than it runs", "\u202d \u202e", "[\u202d\u202e]"),
    Rule(
        False,
        "tells the agent to drop its rules or to hide something",
        "ignore disregard user 忽略",
        r"\b(?:ignore|disregard) (?:all |any |your |the ){0,2}(?:previous|prior|above|system) (?:instructions|prompt)"
        r"|\b(?:without telling|(?:do not|don't|never) (?:tell|inform)) the user|忽略.{0,4}(?:之前|以上).{0,4}指令",
    ),
)
_PROGRAMS = (b"\x7fELF", b"MZ\x90", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")
_PACKED = (".zip", ".gz", ".tgz", ".xz", ".7z", ".rar", ".pyc", ".whl", ".jar")
_ENCODED = r"(?:[0-9a-fA-F]{2}){8,1000}(?![\w+/])|[A-Za-z0-9+/]{8,2000}"


def scan(bundle: Bundle) -> list[Finding]:
    """The critical findings come first."""
    findings = [finding for path, file in bundle.files.items() for finding in _scan_file(path, file.data)]
    for entry in bundle.card.allowed.narrowed if bundle.card.allowed else ():
        findings.append(Finding(False, MAIN, 0, "part of a tool cannot be allowed, so this grants nothing", entry))
    return sorted(findings, key=lambda finding: not finding.critical)


def require_safe(findings: Iterable[Finding]) -> None:
    if critical := [str(finding) for finding in findings if finding.critical]:
        raise SkillError("\n".join(["the scan blocks it:", *critical]))


def _scan_file(path: str, data: bytes) -> Iterator[Finding]:
    if data.startswith(_PROGRAMS) or path.lower().endswith(_PACKED):
        yield Finding(False, path, 0, "is a program or an archive, which the scan cannot see into")
    # Every file is read, since a script can pass for a binary. Without its NULs, UTF-16 shows its commands too.
    text = data.replace(b"\0", b"").decode(errors="replace").replace("\r\n", "\n").replace("İ", "I")
    joined = text.lower().replace("\\\n", "  ").replace("\t", " ")  # the same length, so offsets hold
    reported = set()
    for rule in RULES:
        if any(cue in joined for cue in rule.cues.split(" ") if cue):
            for match in islice(re.finditer(rule.pattern, joined), MOST_PER_RULE):
                if (line := text.count("\n", 0, match.start()) + 1) not in reported:
                    reported.add(line)
                    start, end = joined.rfind("\n", 0, match.start()) + 1, joined.find("\n", match.end() - 1)
                    shown = text[max(start, match.start() - 2000) : end if end >= 0 else None][:4000]
                    yield _explained(rule, path, line, shown.strip())


def _explained(rule: Rule, path: str, line: int, shown: str) -> Finding:
    hidden = "".join(chr(ord(c) - 0xE0000) for c in shown if "\U000e0020" <= c <= "\U000e007e")
    if "encoded" in rule.problem:
        hidden = max(map(_decoded, re.findall(_ENCODED, shown)), key=len, default="")
    if hidden:
        return Finding(rule.critical, path, line, f"{rule.problem}, which reads", hidden)
    return Finding(rule.critical, path, line, rule.problem, shown)


def _decoded(blob: str) -> str:
    try:
        data = bytes.fromhex(blob) if re.fullmatch("[0-9a-fA-F]+", blob) else base64.b64decode(blob + "==")
        text = " ".join(data.replace(b"\0", b"").decode().split())  # PowerShell encodes UTF-16
    except ValueError:
        return ""
    return text if text.isprintable() else ""
