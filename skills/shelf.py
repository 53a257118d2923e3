"""The skills on disk: built in, installed, and the versions of people's drafts. All of it blocks."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Literal, NamedTuple

from skills.bundle import LITTER, MAX_DEPTH, Bundle
from skills.format import MAIN, Card, SkillError, parse
from skills.scans import Scans

BUILT_IN = Path(__file__).with_name("builtin")
Origin = Literal["built-in", "installed", "workspace", "own"]


class Skill(NamedTuple):
    card: Card
    main: Path  # its SKILL.md, however that is spelt
    origin: Origin

    @property
    def folder(self) -> Path:
        return self.main.parent


class Stock(NamedTuple):
    skills: dict[str, Skill]
    broken: dict[Path, str]  # folders that are left out, with the cause


def trusted(folder: Path, origin: Origin, name: str) -> Skill:
    """A skill that Hubbub wrote, and so needs no scan."""
    return Skill(parse((folder / MAIN).read_text("utf-8"), name), folder / MAIN, origin)


def _main(folder: Path) -> Path | None:
    return next((path for path in folder.iterdir() if path.name.lower() == MAIN.lower()), None)


class Shelf:
    def __init__(self, home: Path) -> None:
        self.installed = home / "skills"
        self._drafts = home / "drafts"
        self._scans = home / "cache/skill-scans.json"

    def likely_names(self) -> set[str]:
        """The folders' names, which are known long before `load` is done."""
        return {path.name for root in (BUILT_IN, self.installed) for path in root.glob("*")}

    def load(self) -> Stock:
        """An installed skill takes the place of a built-in one of its name."""
        built_in = [trusted(main.parent, "built-in", main.parent.name) for main in sorted(BUILT_IN.glob(f"*/{MAIN}"))]
        stock = Stock({skill.card.name: skill for skill in built_in}, {})
        if self.installed.exists():
            self._load_under(self.installed, stock, scans := Scans(self._scans), 0)
            scans.save()
        return stock

    def _load_under(self, folder: Path, stock: Stock, scans: Scans, depth: int) -> None:
        try:
            if depth and folder.is_symlink():
                raise SkillError("it is a link: copy the folder, or install it")
            if depth and (main := _main(folder)):
                card = scans.passed(folder)
                if (twin := stock.skills.get(card.name)) and twin.origin == "installed":
                    raise SkillError(f"the skill in {twin.folder.name} has the same name")
                stock.skills[card.name] = Skill(card, main, "installed")
                return
            before = len(stock.broken), dict(stock.skills)
            for inner in sorted(folder.iterdir()) if depth < MAX_DEPTH else ():
                if inner.is_dir() and not inner.name.startswith(".") and inner.name not in LITTER:
                    self._load_under(inner, stock, scans, depth + 1)
            if depth == 1 and before == (len(stock.broken), stock.skills):
                raise SkillError(f"there is no {MAIN} in it")
        except (SkillError, OSError) as error:
            stock.broken[folder] = str(error)

    def install(self, bundles: Sequence[Bundle], *, replace: bool) -> None:
        """All of them, or none."""
        present = self.load().skills
        with self._staging(self.installed) as staging, ExitStack() as undo:
            moves = []
            for bundle in bundles:
                name = bundle.card.name
                old = present.get(name)
                target = old.folder if old and old.origin == "installed" else self.installed / name
                if (old or target.exists()) and not replace:
                    raise SkillError(f"there is a skill named {name} already: choose to replace it (--replace)")
                if any(s.folder.is_relative_to(target) for s in present.values() if s is not old):
                    raise SkillError(f"the folder {target} holds another skill: rename it first")
                bundle.write(staging / name)
                moves += [(target, staging / f".{name}")] * target.exists() + [(staging / name, target)]
            for source, target in moves:
                source.rename(target)
                undo.callback(target.rename, source)
            undo.pop_all()

    def remove(self, name: str) -> None:
        """By its name, or by its folder's if it is broken."""
        stock = self.load()
        skill = stock.skills.get(name)
        broken = next((folder for folder in stock.broken if folder.name == name and folder != self.installed), None)
        if not (folder := skill.folder if skill and skill.origin == "installed" else broken):
            raise SkillError(f"{name} is built in: disable it instead" if skill else f"no skill is named {name}")
        with self._staging(self.installed) as staging:
            folder.rename(staging / "removed")

    def version(self, digest: str) -> Path:
        return self._drafts / digest

    def keep(self, bundle: Bundle) -> str:
        """Store a draft under its digest, where it never changes."""
        with self._staging(self._drafts) as staging:
            bundle.write(staging / "new")
            if not self.version(digest := bundle.digest).exists():
                (staging / "new").rename(self.version(digest))
        return digest

    @contextmanager
    def _staging(self, root: Path) -> Iterator[Path]:
        root.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=root) as staging:
            yield Path(staging)
