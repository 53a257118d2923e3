"""Changes config.yaml and .env, keeping comments and keeping secrets out of the YAML."""

import errno
import io
import re
from collections.abc import Mapping
from typing import Any

from dotenv import set_key
from ruamel.yaml import YAML

from hub.config.reading import read_document
from hub.home import Home

_HEADING = re.compile(r"^(#.*\n(?:#.*\n|\n)*)(\w+:|\Z)?", re.MULTILINE)


def save(home: Home, document: Mapping[str, Any], secrets: Mapping[str, str]) -> None:
    """Raises PermissionError rather than change `plugins`, which names code to run. A YAML alias could reach it."""
    yaml = YAML()
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.dump(document, text := io.StringIO())
    before = home.config.read_text(encoding="utf-8-sig") if home.config.exists() else ""
    after = _with_headings(text.getvalue(), before)
    if YAML().load(after).get("plugins") != read_document(home).get("plugins"):
        raise PermissionError(errno.EPERM, "`plugins` can be changed only by editing config.yaml")
    home.make()
    if secrets:
        home.env.touch(mode=0o600)
        home.env.chmod(0o600)
    for name, value in secrets.items():
        set_key(home.env, name, value)
    # Replaced whole, so that a running service never reads half of it.
    draft = home.config.with_suffix(".new")
    draft.touch(mode=0o600)
    draft.write_text(after, encoding="utf-8")
    draft.replace(home.config.resolve())


def _with_headings(text: str, before: str) -> str:
    """ruamel ties a comment above a section to the last value of the one before, so it moves or goes with that."""
    for heading in _HEADING.finditer(before.removesuffix("\n") + "\n"):
        comment, key = heading.groups()
        if key is not None and heading[0] not in text:
            text = re.sub(f"^{re.escape(comment)}", "", text, count=1, flags=re.MULTILINE)
            found = key and re.search(f"^{key}", text, re.MULTILINE)
            at = found.start() if found else len(text)
            text = text[:at] + comment + text[at:]
    return text


def disable_skills(home: Home, names: set[str]) -> None:
    document = read_document(home)
    document["skills"] = document.get("skills") or {}
    document["skills"]["disabled"] = sorted(names)
    save(home, document, {})
