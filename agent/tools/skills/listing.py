"""What the model reads about skills: a bounded list, search results, and a body."""

import re
from collections.abc import Sequence

from agent.folders import SKILLS
from skills.format import decode, split
from skills.shelf import Skill

LIST_BYTES = 5000
DESCRIPTION_BYTES = 250
MOST_FOUND = 8
_FIRST = ("own", "workspace", "built-in", "installed")
_WORD = re.compile(r"(?=([\u3400-\u9fff]{2}))|([^\W_\u3400-\u9fff]{2,})")  # Chinese has no spaces, so it goes by pairs


def summary(skill: Skill, most_bytes: int = DESCRIPTION_BYTES) -> str:
    data = skill.card.description.encode()
    return data[:most_bytes].decode(errors="ignore") + "…" * (len(data) > most_bytes)


def listing(skills: Sequence[Skill]) -> str:
    lines, room = ["Skills: when one fits the task, call load_skill first and follow it."], LIST_BYTES
    for shown, skill in enumerate(sorted(skills, key=lambda skill: _FIRST.index(skill.origin))):
        line = f"- {skill.card.name}: {summary(skill)}"
        if (room := room - len(line.encode()) - 1) < 0:
            lines.append(f"There are {len(skills) - shown} more. Give load_skill keywords to find them.")
            break
        lines.append(line)
    return "\n".join(lines)


def search(skills: Sequence[Skill], query: str) -> list[Skill]:
    """The best matches. A word that few skills have counts for more, and most in a name."""
    texts = [(skill.card.name, skill.card.description.lower()) for skill in skills]
    scores = [0.0] * len(skills)
    for word in {pair or word for pair, word in _WORD.findall(query[:500].lower())}:
        hits = {i: 2 if word in name else 1 for i, (name, about) in enumerate(texts) if word in name or word in about}
        for index, weight in hits.items():
            scores[index] += weight / len(hits)
    ranked = sorted(range(len(skills)), key=lambda index: -scores[index])
    return [skills[index] for index in ranked[:MOST_FOUND] if scores[index]]


def instructions(skill: Skill) -> str:
    """Blocks."""
    card = skill.card
    head = f"Skill {card.name}. Its files are in {SKILLS}/{card.name}."
    if card.allowed:
        head += f" For the rest of this turn it limits your tools to: {', '.join(card.allowed.patterns) or 'none'}."
        if commands := card.allowed.commands.splitlines():
            head += f" You also have bash, for only: {', '.join(commands)}."
        if card.allowed.narrowed:
            head += f" Not available, as part of a tool cannot be allowed: {', '.join(card.allowed.narrowed)}."
    return f"[{head}]\n{split(decode(skill.main.read_bytes()))[1]}"
