"""Reads mcp.json, or says exactly what is wrong with it; and adds servers for the console and the API."""

import json
import os
import re
import shlex
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from agent.mcp.servers import PERSONAL, Server
from agent.mcp.settings import McpSettings

FILE = "mcp.json"
ADDED = "mcp-added.json"  # apart, so that the admin's own file and its comments are never rewritten
MOST_BYTES = 1 << 20
SHORTEST_SECRET = 8
_SECTIONS = ("mcpServers", "mcp_servers", "servers")
_VARIABLE = re.compile(r"\$(?:(\$)|([A-Za-z_]\w*)|\{(?:env:)?([A-Za-z_]\w*)(?::-([^}]*))?\}|\{(input:[^}]*)\})")
_SECRET_NAME = re.compile(r"(key|token|secret|password|_pat|authorization|credentials?|cookie)$", re.IGNORECASE)
_SECRET_IN_URL = re.compile(r"://[^/\s:@]*:([^/\s@]+)@|(?:key|token|secret)=([^&\s]+)", re.IGNORECASE)
_SECRET_IN_ARGUMENTS = re.compile(r"(?:^-[\w-]*(?:key|token|secret|password)[\n=]|Bearer )(\S+)", re.I | re.MULTILINE)
# Other variables, such as PATH or NODE_OPTIONS, can make an allowed command run anything.
_CREDENTIAL = re.compile(r"([A-Z0-9_]+_)?(KEY|TOKEN|SECRET|PASSWORD|PAT|ID|USER|USERNAME)")


class ConfigError(Exception):
    """The message names the line or the key, and never a value."""


def read_servers(home: Path, env: Mapping[str, str]) -> dict[str, Server]:
    """Those that are switched on. Blocks."""
    files = {name: (file, block) for file in (ADDED, FILE) for name, block in _blocks(home / file).items()}
    return {name: _server(f"{file}: {name}", block, env) for name, (file, block) in files.items() if _is_on(block)}


def add_server(home: Path, settings: McpSettings, name: str, block: dict[str, Any]) -> None:
    """Add or replace a server for someone who may not run programs here or read the environment. Blocks."""
    if not re.fullmatch(r"[\w .-]{1,64}", name) or name in _blocks(home / FILE):
        raise ConfigError(f"a name has 1 to 64 letters or digits, and must not be one that is in {FILE}")
    server = _server(name, block, env={})
    if server.type == "stdio":
        line = [server.command, *server.args]
        if not any(start and line[: len(start)] == start for start in map(shlex.split, settings.allowed_commands)):
            raise ConfigError(f"{name}.command: it does not begin like any line of mcp.allowed_commands")
        if others := [key for key in server.env if not _CREDENTIAL.fullmatch(key)] + ["cwd"] * bool(server.cwd):
            raise ConfigError(f"{name}: {others[0]} can be set only in {FILE}")
    # A variable with a default has passed so far, and would be filled in when the file is read.
    if "$" in PERSONAL.sub("", json.dumps(block)).replace("$$", ""):
        raise ConfigError(f"{name}: variables can be used only in {FILE} (write $$ for a dollar)")
    document = {"mcpServers": _blocks(home / ADDED) | {name: block}}
    with tempfile.NamedTemporaryFile("w", dir=home, delete=False) as draft:
        json.dump(document, draft, indent=2)
        draft.flush()
        os.fsync(draft.fileno())
    Path(draft.name).replace(home / ADDED)


def _blocks(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > MOST_BYTES:
            raise ConfigError(f"{path.name} is over {MOST_BYTES >> 20} MB")
        data = path.read_bytes()
        import json5

        document = json5.loads(data.decode(json.detect_encoding(data)), allow_duplicate_keys=False)
    except FileNotFoundError:
        return {}
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{path.name}, line {line}: save the file as UTF-8") from None
    except (OSError, ValueError, RecursionError) as error:
        raise ConfigError(path.name + re.sub(r"^(?:<string>:(\d+) )?", _place, str(error))) from None
    section = next((document[key] for key in _SECTIONS if key in document), None) if type(document) is dict else None
    if not isinstance(section, dict) and document != {}:
        raise ConfigError(f'{path.name}: expected {{"mcpServers": {{"name": {{...}}}}}}')
    return section or {}


def _place(match: re.Match[str]) -> str:
    return f", line {match[1]}: " if match[1] else ": "


def _is_on(block: Any) -> bool:
    if not isinstance(block, dict):
        return True  # it is refused later, by name
    disabled, enabled = (str(block.get(key)).lower() for key in ("disabled", "enabled"))
    return disabled not in ("true", "1") and enabled not in ("false", "0")


def _server(where: str, block: Any, env: Mapping[str, str]) -> Server:
    hidden: set[str] = set()

    def fill(value: Any, path: str) -> Any:
        def look_up(match: re.Match[str]) -> str:
            name = match[2] or match[3] or match[5]
            if (found := match[1] or env.get(name) or match[4]) is None:
                raise ConfigError(f"{path}: ${name} is not set in the environment or in .env (write $$ for a dollar)")
            if name and _SECRET_NAME.search(name):
                hidden.add(found)
            return found

        if isinstance(value, dict):
            return {key: item if key == "description" else fill(item, f"{path}.{key}") for key, item in value.items()}
        if isinstance(value, list):
            items = [fill(item, path) for item in value]
            hidden.update(_SECRET_IN_ARGUMENTS.findall("\n".join(map(str, items))))
            return items
        if isinstance(value, str):
            value = _VARIABLE.sub(look_up, value)
            hidden.update(password or key for password, key in _SECRET_IN_URL.findall(value))
            if _SECRET_NAME.search(path):
                hidden.add(re.sub(r"^(Bearer|Basic|Token) ", "", value))
        return value

    if not isinstance(block, dict):
        raise ConfigError(f"{where}: expected a block with a `command` or a `url`")
    filled = fill(block if _is_on(block.get("oauth")) else block | {"oauth": None}, where)
    hidden = {each for each in hidden if len(each) >= SHORTEST_SECRET and not PERSONAL.search(each)}
    try:
        return Server.model_validate(filled | {"hidden": hidden})
    except ValidationError as invalid:
        fault = invalid.errors()[0]
        key = ".".join([where, *map(str, fault["loc"])])
        raise ConfigError(f"{key}: {fault['msg'].removeprefix('Value error, ')}") from None
