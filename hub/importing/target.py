"""Hubbub's home as the import changes it, and the account of what was done."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

from pydantic import ValidationError

from hub import logs
from hub.config.reading import environment, expand, implied_by, plainly, read_document, read_env
from hub.config.saving import save
from hub.config.schema import Settings
from hub.home import Home, StartError
from hub.importing.source import Block, filled_in
from skills.format import SkillError
from skills.scanner import visible

BROUGHT, KEPT, LEFT, TO_DO = HEADINGS = (
    "Brought over",
    "Kept as Hubbub has it (--replace takes DeerFlow's)",
    "Not brought over",
    "Check before you start",
)


class Target:
    def __init__(self, home: Home, *, replace: bool) -> None:
        self.home, self._replace = home, replace
        self.env, self.document = environment(home), read_document(home)
        # Writing a section would otherwise switch off what the environment had set up.
        for section, implied in implied_by(self.env).items():
            if implied and self.document.get(section) is None:
                self.document[section] = implied
        self._before = deepcopy(self.document)
        self.other_companies: set[str] = set()  # channels on which an id is not the person that it was in DeerFlow
        self._secrets: dict[str, str] = {}
        self._clashing: set[str] = set()
        self._notes: dict[str, list[str]] = defaultdict(list)

    def note(self, heading: str, text: str) -> None:
        self._notes[heading].append(visible(logs.redact(text)))

    def left_over(self, where: str, keys: Mapping[str, Any]) -> None:
        """Names the keys that nothing took, unless they were empty or off."""
        used = {key: value for key, value in keys.items() if value not in (None, "", [], {}, False)}
        if names := [key for key, value in used.items() if not isinstance(value, dict) or value.get("enabled", True)]:
            self.note(LEFT, f"{where}: {', '.join(names)}")

    @contextmanager
    def attempt(self, what: str) -> Iterator[None]:
        """One thing that cannot be brought over does not hold up the rest."""
        try:
            yield
        except ValidationError as invalid:
            faults = (": ".join([*map(str, fault["loc"][-1:]), plainly(fault)]) for fault in invalid.errors())
            self.note(LEFT, f"{what}: {'; '.join(faults)}")
        except (StartError, SkillError, ValueError, OSError) as error:
            self.note(LEFT, f"{what}: {error}")

    def may_set(self, old: object) -> bool:
        return old is None or self._replace

    def takes(self, what: str, old: object, new: object) -> bool:
        """Whether to write it."""
        if old == new:
            return False
        self.note(BROUGHT if self.may_set(old) else KEPT, what)
        return self.may_set(old)

    def variables(self, values: Mapping[str, str]) -> None:
        saved = self.env | read_env(self.home)
        logs.hide_secrets_in(dict(values))
        for name, value in values.items():
            if self.takes(f"${name}", saved.get(name), value):
                self._secrets[name] = self.env[name] = value
            elif saved[name] != value:
                self._clashing.add(name)
        os.environ.update(self.env)  # model classes read it themselves

    def filled(self, what: str, value: Any) -> Any:
        """With its references filled in, or None if one is not set."""
        named: list[str] = []
        expand([value], {}, lambda _, problem: named.append(problem.split()[0].removeprefix("$")))
        if clashing := self._clashing.intersection(named):  # Hubbub's own key would go to DeerFlow's server
            raise ValueError(f"it uses ${min(clashing)}, which has another value here. Rename one, or add --replace")
        if unset := [f"${name}" for name in dict.fromkeys(named) if not self.env.get(name)]:
            self.note(TO_DO, f"{what} needs {', '.join(unset)}: set it in {self.home.env}")
            return None
        return filled_in(value, self.env)

    def put(self, path: str, value: Any) -> None:
        """Set a key such as `web.search`, if Hubbub would accept it."""
        *parents, key = path.split(".", 1 if path.startswith(("agents.", "channels.")) else -1)
        with self.attempt(path):
            holder, alone = self.document, {key: value}
            for parent, inner in zip(parents, reversed(parents), strict=True):
                holder, alone = holder.get(parent) or {}, {inner: alone}
            if self.may_set(old := holder.get(key)):
                self.check(path, alone)
            if self.takes(path, old, value):
                holder = self.document
                for parent in parents:
                    holder[parent] = holder.get(parent) or {}
                    holder = holder[parent]
                holder[key] = value

    def check(self, what: str, sections: Block, further: Callable[[Settings], object] = lambda _: None) -> None:
        if (filled := self.filled(what, sections)) is not None:
            further(Settings.model_validate({"models": [{"name": name} for name in self.model_names], **filled}))

    @property
    def model_names(self) -> list[str]:
        return [model["name"] for model in self.document.get("models") or ()]

    def save(self) -> None:
        for section, implied in implied_by(self.env).items():  # a token that DeerFlow did not use must start nothing
            if implied and self.document.get(section) is None:
                self.document[section] = type(implied)()
        if self._secrets or self.document != self._before:
            save(self.home, self.document, self._secrets)

    def report(self) -> str:
        notes = {**self._notes, BROUGHT: self._notes[BROUGHT] or ["nothing new"]}
        listed = [(heading, dict.fromkeys(notes.get(heading, ()))) for heading in HEADINGS]
        return "\n\n".join("\n  ".join([f"{heading}:", *lines]) for heading, lines in listed if lines)
