"""Remembers the installed skills that passed the scan, so that a start reads only those that changed. It blocks."""

import hashlib
from contextlib import suppress
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from skills.bundle import gather, members_in
from skills.format import Card
from skills.scanner import require_safe, scan


class Scans:
    def __init__(self, file: Path) -> None:
        self._file, self._json = file, TypeAdapter(dict[str, Card])
        self._before: dict[str, Card] = {}
        self._now: dict[str, Card] = {}
        # Another release may have other rules.
        self._release = sorted(module.stat().st_ctime_ns for module in Path(__file__).parent.glob("*.py"))
        with suppress(OSError, ValidationError):
            self._before = self._json.validate_json(file.read_bytes())

    def passed(self, folder: Path) -> Card:
        """Raises SkillError if the skill is broken or blocked."""
        members = list(members_in(folder))
        state = self._release, folder.name, [(each.path, each.size, each.changed_at) for each in members]
        if not (card := self._before.get(stamp := hashlib.sha256(ascii(state).encode()).hexdigest())):
            require_safe(scan(bundle := gather(members, folder.name)))
            card = bundle.card
        self._now[stamp] = card
        return card

    def save(self) -> None:
        if self._now != self._before:
            with suppress(OSError):  # it only saves time
                self._file.parent.mkdir(exist_ok=True)
                self._file.write_bytes(self._json.dump_json(self._now))
