"""Reads config.yaml and .env into settings, or says exactly what is wrong with them."""

import io
import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from dotenv.parser import Binding, parse_stream
from pydantic import ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.constructor import DuplicateKeyError
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from hub.config.schema import Settings
from hub.home import Home, StartError

MOST_BYTES = 1 << 20
MOST_VALUES = 100_000  # YAML aliases can multiply a small file
VARIABLE = re.compile(r"\$(?:(\$)|([A-Za-z_]\w*)|\{([A-Za-z_]\w*)\})")
OPENAI = {"use": "langchain_openai:ChatOpenAI", "model": "gpt-5", "api_key": "$OPENAI_API_KEY"}
ANTHROPIC = {"use": "langchain_anthropic:ChatAnthropic", "model": "claude-sonnet-5", "api_key": "$ANTHROPIC_API_KEY"}
_MISNAMED = {"config.yaml": ("config.yml", "config.yaml.txt", "config.yml.txt"), ".env": (".env.txt",)}
_CURLY = re.compile("[“”‘’„].*[“”‘’]")  # word processors and chat apps put these in, and they would join the value
_STRAIGHTEN = 'this is in curly quotes; write straight ones, as in "value"'
_UNSEEN = {
    r" *\t": "a tab; indent with spaces",
    r"[ -]*(?:\w+:)?[\xa0\u3000\u200b]": "a special space, as web pages and chat apps put in; type it again",
    r"[ -]*[a-z_]+：": "a full-width colon; type a plain one and a space",
}
_PLAIN = {"extra_forbidden": "unknown key", "missing": "this key is missing", "model_type": "expected a block of keys"}
_FORMS = {
    "url": "should be an address like https://example.com, without spaces or a password",
    "use": "should be like package.module:Name",
    "host": "should begin with unix://, tcp://, http:// or https://",
    "allowed_hosts": "should be a name or an IP address, and may end in :port or /bits",
    "currency": "should be a code such as USD",
    "language": "should be a code such as en",
    "cwd": "should begin with /",
    "client_version": "should be like 1.2.3",
    "[key]": "a name may have only letters, digits, - and _",
}
Where = tuple[str | int, ...]


def _text(path: Path) -> str:
    try:
        if path.stat().st_size > MOST_BYTES:
            raise StartError(f"{path} is over {MOST_BYTES >> 20} MB")
        return path.read_text(encoding="utf-8-sig")
    except FileNotFoundError:
        if misnamed := [name for name in _MISNAMED.get(path.name, ()) if path.with_name(name).is_file()]:
            raise StartError(f"{path.with_name(misnamed[0])} is not read: rename it to {path.name}") from None
        if path.is_symlink():
            raise StartError(f"{path} is a link to a file that is not there") from None
        return ""
    except (OSError, UnicodeDecodeError) as error:
        raise StartError(f"{path} cannot be read as UTF-8 text: {error}") from error


def _line_of(binding: Binding) -> int:
    """The parser counts from the empty lines before it."""
    text = binding.original.string
    return binding.original.line + text[: len(text) - len(text.lstrip())].count("\n")


def read_env(home: Home) -> dict[str, str]:
    values = {}
    for line in parse_stream(io.StringIO(_text(home.env))):
        if line.error or (line.key and line.value is None):
            raise StartError(f"{home.env}, line {_line_of(line)}: expected NAME=value")
        if _CURLY.fullmatch(line.value or ""):
            raise StartError(f"{home.env}, line {_line_of(line)}: {_STRAIGHTEN}")
        if line.key:
            values[line.key] = line.value or ""
    return values


def read_document(home: Home) -> dict[str, Any]:
    """config.yaml as written, with its comments and line numbers."""
    try:
        document = YAML().load(_text(home.config))
    except MarkedYAMLError as error:
        # Only the problem, never the snippet or the values: the line may hold a key.
        problem = re.sub(" with value.*", "", error.problem) if isinstance(error, DuplicateKeyError) else error.problem
        raise StartError(f"{home.config}, line {error.problem_mark.line + 1}: {problem}{_hint(home)}") from None
    except (YAMLError, ValueError, RecursionError) as error:
        raise StartError(f"{home.config} is not valid YAML: {error}") from None
    if not isinstance(document, dict | None):
        raise StartError(f"{home.config}, line 1: expected keys such as `models:` and `channels:`")
    return document or {}


def _hint(home: Home) -> str:
    """Of a mistake that nobody can see, and that YAML trips over only further on."""
    for number, line in enumerate(_text(home.config).split("\n"), 1):
        for pattern, cause in _UNSEEN.items():
            if re.match(pattern, line):
                return f"\nLine {number} has {cause}."
    return ""


def implied_by(env: Mapping[str, str]) -> dict[str, Any]:
    """What well-known variables set up, for the sections that config.yaml leaves out."""
    models = [
        {"name": name, **defaults, "model": env.get(f"{name.upper()}_MODEL") or defaults["model"]}
        for name, defaults in (("openai", OPENAI), ("anthropic", ANTHROPIC))
        if env.get(f"{name.upper()}_API_KEY")
    ]
    channels = {}
    if env.get("TELEGRAM_BOT_TOKEN"):
        channels["telegram"] = {"bot_token": "$TELEGRAM_BOT_TOKEN"}
    if env.get("SLACK_BOT_TOKEN") or env.get("SLACK_APP_TOKEN"):
        channels["slack"] = {"bot_token": "$SLACK_BOT_TOKEN", "app_token": "$SLACK_APP_TOKEN"}
    for name, block in channels.items():
        block |= {key: f"${var}" for key in ("api_base", "allowed_users") if env.get(var := f"{name}_{key}".upper())}
    return {"models": models, "channels": channels}


def expand(document: Any, env: Mapping[str, str], missing: Callable[[Where, str], None]) -> Any:
    """Plain values with each $NAME filled in."""
    budget = iter(range(MOST_VALUES))

    def walk(value: Any, where: Where) -> Any:
        def look_up(match: re.Match[str]) -> str:
            if not (found := match[1] or env.get(name := match[2] or match[3])):
                missing(where, f"${name} is not set in the environment or in .env (write $$ for a dollar)")
            return found or ""

        if next(budget, None) is None or len(where) > 50:
            raise StartError(f"config.yaml holds over {MOST_VALUES} values, or nests them over 50 deep")
        if isinstance(value, Mapping):
            return {key: walk(item, (*where, key)) for key, item in value.items() if _in_force(where, item)}
        if isinstance(value, list):
            return [walk(item, (*where, index)) for index, item in enumerate(value)]
        if isinstance(value, str) and _CURLY.fullmatch(value):
            missing(where, _STRAIGHTEN)
        return VARIABLE.sub(look_up, value) if isinstance(value, str) else value

    return walk(document, ())


def read_settings(home: Home, env: Mapping[str, str], document: Mapping[str, Any]) -> Settings:
    problems: list[tuple[Where, str]] = []
    written = {section: value for section, value in document.items() if value is not None}
    given = expand(implied_by(env) | written, env, lambda *problem: problems.append(problem))
    if given.get("plugins") and (folder := str(home.root / "plugins")) not in sys.path:
        sys.path.append(folder)  # last, so that nothing in it hides an installed package
    if not problems:
        try:
            return Settings.model_validate(given)
        except ValidationError as invalid:
            problems += [(error["loc"], plainly(error)) for error in invalid.errors()]
    raise StartError(
        "\n".join(f"{_place(home, document, where)}: {problem}" for where, problem in problems) + _hint(home)
    )


def _in_force(parent: Where, value: Any) -> bool:
    """A channel that is off needs no secrets and no import."""
    if parent == ("channels",) and isinstance(value, Mapping):
        return str(value.get("enabled")).lower() not in ("false", "no", "off")
    return True


def plainly(error: Mapping[str, Any]) -> str:
    """One of pydantic's errors, for someone who reads no regular expressions."""
    if error["type"] == "string_pattern_mismatch":
        key = next((step for step in reversed(error["loc"]) if isinstance(step, str)), "")
        return _FORMS.get("url" if key.endswith("_url") else key, "has a character that is not allowed here")
    return _PLAIN.get(error["type"]) or str(error["msg"]).removeprefix("Value error, ")


def _place(home: Home, document: Any, where: Where) -> str:
    lines = list(_lines(document, where))
    file = f"{home.config}, line {lines[-1]}" if lines else str(home.config)
    return f"{file}: {'.'.join(map(str, where))}" if where else file


def _lines(node: Any, where: Where) -> Iterator[int]:
    with suppress(AttributeError, LookupError, TypeError):  # the path ends where the key is missing
        for step in where:
            yield node.lc.data[step][0] + 1
            node = node[step]


def environment(home: Home) -> dict[str, str]:
    """.env under the real environment."""
    return read_env(home) | {name: value for name, value in os.environ.items() if value}
