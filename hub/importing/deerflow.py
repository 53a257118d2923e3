"""`hubbub import deerflow`: each part in turn."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path

from filelock import FileLock, Timeout
from sqlalchemy import Connection

from agent.memory.words import WORDS
from hub import logs
from hub.home import Home, StartError
from hub.importing import channels, library, memory, models, sections
from hub.importing.source import STATE, Source, block, filled_in
from hub.importing.target import BROUGHT, LEFT, Target
from hub.network import open_session
from skills.format import SkillError
from storage import memory_arrivals
from storage.database import StorageError, Unavailable, open_database
from storage.memory import Draft
from storage.memory_arrivals import Address

# DeerFlow's own, those that would change how Hubbub starts or where its models are, and its installer's examples.
_UNWANTED_NAME = re.compile(
    r"(DEER_?FLOW|HUBBUB|GATEWAY|BETTER_AUTH|AUTH_JWT|NEXT_PUBLIC|UV)_.*|PATH|HOME|PORT|"
    + "|".join((*models.OPENAI_ADDRESSES, *models.ANTHROPIC_ADDRESSES))
)
_EXAMPLE = re.compile(r"your-[a-z-]+")


async def run(
    home: Home, folder: Path, people: Mapping[str, list[memory.Account]], share: Collection[str], *, replace: bool
) -> str:
    """Returns the report."""
    source = Source(folder)
    if home.root.resolve().is_relative_to(source.root):
        raise StartError(f"Hubbub's home is inside {source.root}, which must not change: set HUBBUB_HOME elsewhere")
    home.make()
    try:
        with FileLock(home.lock, blocking=False):
            target = Target(home, replace=replace)
            arrivals = await _bring(source, target, people, share)
            target.save()
            if arrivals:
                await _store(target, arrivals)
    except Timeout:
        raise StartError(f"Hubbub is running in {home.root}: stop it, and import again") from None
    except (StorageError, Unavailable, SkillError, OSError) as error:
        raise StartError(f"{logs.reason(error)}. Importing again goes on from there") from None
    return target.report()


async def _bring(
    source: Source, target: Target, people: Mapping[str, list[memory.Account]], share: Collection[str]
) -> dict[Address, list[Draft]]:
    named = set(re.findall(r"\$\{?(\w+)", str([source.config, source.extensions])))
    unwanted = {
        name for name, value in source.env.items() if _UNWANTED_NAME.fullmatch(name) or _EXAMPLE.fullmatch(value)
    }
    target.variables({name: value for name, value in source.env.items() if name in named or name not in unwanted})
    target.left_over(".env", dict.fromkeys([*sorted(unwanted - named), *(f"line {n}" for n in source.bad_lines)], True))
    if not source.states:
        target.note(LEFT, f"memory and agents: there is no {STATE} folder here. Copy DeerFlow's home to that name")
    async with open_session() as http:
        models.bring(source, target, http)
    shared = library.shared_folders(source, target, share)
    library.bring_skills(source, target, shared)
    library.bring_servers(source, target)
    allowed = channels.bring(source, target, library.bring_agents(source, target, shared))
    arrivals = memory.gather(source, target, allowed, people)
    sections.bring(source, target)
    if any(any(state.glob("integrations/skills/lark*")) for state in source.states):
        target.note(LEFT, "the Lark CLI and people's authorisations for it: see docs/lark.md")
    target.left_over("config.yaml", source.config)
    target.left_over("extensions_config.json", source.extensions)
    return arrivals


async def _store(target: Target, arrivals: Mapping[Address, list[Draft]]) -> None:
    def add(db: Connection) -> dict[Address, int]:
        new = {address: memory_arrivals.add(db, address, drafts, WORDS) for address, drafts in arrivals.items()}
        for audience, waiting in memory_arrivals.waiting_for(db, None).items():
            memory_arrivals.admit(db, audience, waiting, WORDS)
        return new

    url = filled_in(block(target.document.get("database")).get("url"), target.env)
    db = await open_database(url, target.home.database)
    try:
        added = await db.write(add)
    finally:
        await db.close()
    for (channel, user, agent), count in added.items():
        if count:
            target.note(BROUGHT, f"memory of {channel}:{user}{agent and f' with the agent {agent}'}: {count} facts")
