"""A DeerFlow installation on disk. Nothing here writes to it."""

import io
import json
import re
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import yaml  # type: ignore[import-untyped]  # DeerFlow's own parser: `yes` is true, and the last of two keys wins
from dotenv import dotenv_values
from dotenv.parser import parse_stream

from hub.config.reading import VARIABLE, expand
from hub.home import StartError
from skills.format import text_of

MOST_BYTES = 20 << 20
STATE = ".deer-flow"
Block = dict[str, Any]


def read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MOST_BYTES:
            raise StartError(f"{path} is over {MOST_BYTES >> 20} MB")
        if (text := text_of(path.read_bytes())) is None:
            raise StartError(f"{path} is not text")
    except OSError as error:
        raise StartError(f"{path}: {error.strerror}") from None
    return re.sub(r"\r\n?", "\n", text)


def parse(path: Path, text: str) -> Block:
    """Errors name the line but never quote it, as it may hold a key."""
    try:
        found = json.loads(text or "{}") if ".json" in path.suffixes else yaml.safe_load(text)
    except json.JSONDecodeError as error:
        raise StartError(f"{path}, line {error.lineno}: {error.msg}") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        raise StartError(f"{path}{f', line {mark.line + 1}' if mark else ''}: this cannot be parsed") from None
    if not isinstance(found, dict | None):
        raise StartError(f"{path}: expected keys with values")
    return found or {}


def read_block(path: Path) -> Block:
    return parse(path, read_text(path)) if path.is_file() else {}


def block(value: object) -> Block:
    """A section whose lines are all commented out is null."""
    return value if isinstance(value, dict) else {}


def entries(value: object) -> list[Any]:
    return value if isinstance(value, list) else [] if value in (None, "") else [value]


def filled_in(value: Any, env: Mapping[str, str]) -> Any:
    """With its references replaced. One that is not set is empty."""
    return expand([value], env, lambda *_: None)[0]


class Source:
    def __init__(self, root: Path) -> None:
        self.root = root = root.resolve()
        self.env = self._read_env(self._find(".env"))
        if not (main := self._find("config.yaml", self.env.get("DEER_FLOW_CONFIG_PATH"))).is_file():
            raise StartError(f"there is no config.yaml in {root}: name DeerFlow's own folder")
        self.config = self.settings_in(main)
        self.extensions = self.settings_in(
            self._find("extensions_config.json", self.env.get("DEER_FLOW_EXTENSIONS_CONFIG_PATH"), "mcp_config.json")
        )
        self.states = self.folders(self.env.get("DEER_FLOW_HOME"), STATE)

    def _places(self, *names: object) -> list[Path]:
        """DeerFlow is started from its own folder or from backend/."""
        relative = [Path(str(name).replace("\\", "/")) for name in names if name]
        return list(dict.fromkeys(base / name for name in relative for base in (self.root, self.root / "backend")))

    def _find(self, usual: str, chosen: str | None = None, older: str | None = None) -> Path:
        return next(filter(Path.is_file, self._places(chosen, usual, older)), self.root / usual)

    def folders(self, *names: object) -> list[Path]:
        places = self._places(*filled_in(list(names), self.env))
        return list(dict.fromkeys(path.resolve() for path in places if path.is_dir()))

    def _read_env(self, path: Path) -> dict[str, str]:
        text = read_text(path) if path.is_file() else ""
        lines = list(parse_stream(io.StringIO(text)))
        self.bad_lines = [line.original.line for line in lines if line.error]
        sound = "".join(line.original.string for line in lines if not line.error)
        return {name: value for name, value in dotenv_values(stream=io.StringIO(sound)).items() if value}

    def settings_in(self, path: Path) -> Block:
        """With each dollar doubled that is not a reference, as Hubbub reads references within a value too."""

        def respelled(value: Any) -> Any:
            if isinstance(value, dict):
                return {str(key): respelled(item) for key, item in value.items()}
            if isinstance(value, list):
                return [respelled(item) for item in value]
            if not isinstance(value, str) or (value != "$$" and VARIABLE.fullmatch(value)):
                return value
            return VARIABLE.sub(lambda m: m[0] if (m[2] or m[3]) in self.env else m[0].replace("$", "$$"), value)

        filled_in(document := read_block(path), {})  # refuses aliases that multiply without end
        return block(respelled(document))

    def people(self) -> list[Path]:
        """Each user's folder."""
        return [path for state in self.states for path in sorted(state.glob("users/*/"))]


@contextmanager
def database(path: Path) -> Iterator[sqlite3.Connection]:
    """Even reading makes files beside a database, unless it is called immutable, and then its log is not read."""
    with tempfile.TemporaryDirectory() as folder:
        uri = f"{path.as_uri()}?immutable=1"
        if (log := path.with_name(f"{path.name}-wal")).exists():
            shutil.copyfile(log, Path(folder, log.name))
            uri = shutil.copyfile(path, Path(folder, path.name)).as_uri()
        with closing(sqlite3.connect(uri, uri=True)) as connection:
            yield connection
