"""Who the agent is in one turn, and what it may use: the named agent, the choices made, and the requester's role."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path

from agent.settings import DEFAULT_AGENT, NamedAgent, Patterns, Rights, Sections
from skills.format import text_of

SAMPLING = {"temperature": float, "top_p": float, "max_tokens": int}
THINKING = ("auto", "off", "low", "medium", "high")
MOST_SOUL_CHARACTERS = 32_000
_UNCONFIGURED = NamedAgent()
_PLAN = "Before any work of several steps, plan it with write_todos. Check your result before you answer."
# The thinking that a mode brings, what it adds to the prompt, and the tools that it takes away.
MODES: dict[str, tuple[str, str, tuple[str, ...]]] = {
    "flash": ("off", "Answer at once, in as few steps as you can.", ("task", "write_todos")),
    "standard": ("auto", "", ()),
    "pro": ("medium", _PLAN, ()),
    "ultra": ("high", f"{_PLAN} Give independent parts to sub-agents with task, several at once.", ()),
}


class AllOf(tuple[Patterns, ...]):
    """In place of one list of patterns: several, which must each permit a name."""


def permits(patterns: Sequence[str] | AllOf | None, name: str) -> bool:
    if isinstance(patterns, AllOf):
        return all(permits(each, name) for each in patterns)
    return patterns is None or any(fnmatchcase(name, pattern) for pattern in patterns)


def models_for(settings: Sections, role: str) -> list[str]:
    """The models that a role may use. If its list matches none, that is the default model."""
    names = [model.name for model in settings.models]
    return [name for name in names if permits(settings.roles.of(role).models, name)] or names[:1]


def agent_names(home: Path, settings: Sections) -> list[str]:
    """An agent is a block under `agents`, a folder with a SOUL.md, or both."""
    folders = sorted(file.parent.name for file in home.glob("agents/*/SOUL.md"))
    return list(dict.fromkeys([DEFAULT_AGENT, *settings.agents, *folders]))


@lru_cache(64)
def _read_soul(file: Path, changed_at: int) -> str:
    return (text_of(file.read_bytes()) or "").replace("\r\n", "\n").strip()[:MOST_SOUL_CHARACTERS]


def _soul(home: Path, agent: str) -> str | None:
    file = home / "SOUL.md" if agent == DEFAULT_AGENT else home / "agents" / agent / "SOUL.md"
    try:
        return _read_soul(file, file.stat().st_mtime_ns)
    except OSError:
        return None


@dataclass(frozen=True, slots=True)
class Profile:
    name: str
    agent: NamedAgent
    rights: Rights
    soul: str
    model: str
    mode: str
    think: str
    sampling: dict[str, float]  # what a caller of the API asked for

    @classmethod
    def of(cls, home: Path, settings: Sections, choices: Mapping[str, str], role: str) -> Profile:
        """A choice that no longer exists, or that the role may not make, gives way to the default."""
        name = choices.get("agent") or settings.agent.default
        if (soul := _soul(home, name)) is None and name not in (DEFAULT_AGENT, *settings.agents):
            soul = _soul(home, name := settings.agent.default)
        agent, usable = settings.agents.get(name, _UNCONFIGURED), models_for(settings, role)
        wanted = (choices.get("model"), agent.model, choices.get("channel_model"), *usable[:1])
        mode = choices.get("mode", "standard")
        model = next((each for each in wanted if each and each in usable), "")
        think = choices.get("think") or MODES[mode][0]
        sampling = {key: kind(choices[key]) for key, kind in SAMPLING.items() if key in choices}
        return cls(name, agent, settings.roles.of(role), soul or "", model, mode, think, sampling)

    @property
    def prompt(self) -> str:
        persona = f"Your persona, which replaces your name and manner above:\n{self.soul}" if self.soul else ""
        return "\n\n".join(filter(None, (persona, MODES[self.mode][1])))

    def allows_tool(self, name: str) -> bool:
        return name not in MODES[self.mode][2] and permits(self.agent.tools, name) and permits(self.rights.tools, name)

    def allows_skill(self, name: str) -> bool:
        return permits(self.agent.skills, name) and permits(self.rights.skills, name)
