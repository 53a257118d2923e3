"""DeerFlow's skills, agents and MCP servers."""

import json
import re
import tempfile
from collections.abc import Collection
from pathlib import Path

from agent.mcp import config as mcp
from agent.settings import DEFAULT_AGENT
from hub.importing.source import Block, Source, block, entries, read_block, read_text
from hub.importing.target import LEFT, TO_DO, Target
from skills.bundle import Bundle, by_skill, gather, members_in, read_folder
from skills.format import spelled
from skills.scanner import require_safe, scan
from skills.shelf import Shelf

NOBODY = "default"  # DeerFlow's user while nobody signs in
# DeerFlow's tool groups left these alone.
_UNGROUPED = ("present_files", "ask_clarification", "task", "write_todos", "load_skill")
_UNGROUPED_MEMORY = ("search_memory", "remember", "forget")
_OFF = {"enabled": False}


def shared_folders(source: Source, target: Target, share: Collection[str]) -> list[Path]:
    """Here skills and agents are everyone's, so one person's come over only if asked for, or if there is no other."""
    people, shared = source.people(), list(source.states)
    for folder in people:
        if folder.name in (NOBODY, *share) or len({each.name for each in people}) == 1:
            shared.append(folder)
        elif any(folder.glob("skills/custom/*/")) or any(folder.glob("agents/*/config.yaml")):
            target.note(LEFT, f"the skills and agents of {folder.name}: add --share {folder.name} if all may use them")
    return shared


def bring_skills(source: Source, target: Target, shared: list[Path]) -> None:
    given = block(source.config.pop("skills", None))
    roots = source.folders(given.get("path"), source.env.get("DEER_FLOW_SKILLS_PATH"), "skills")
    if given.get("path") and not source.folders(given["path"]):
        target.note(LEFT, "skills.path: there is no such folder here. `hubbub skills install` takes it from anywhere")
    shelf, found = Shelf(target.home.root), dict[str, Bundle]()
    for custom in filter(Path.is_dir, [root / "custom" for root in (*roots, *(each / "skills" for each in shared))]):
        for folder, members in by_skill(each for each in members_in(custom) if each.path[0] != ".").items():
            with target.attempt(f"the skill in {custom / folder}"):
                require_safe(scan(bundle := gather(members, spelled(folder.rpartition("/")[2]))))
                if found.setdefault(bundle.card.name, bundle).digest != bundle.digest:
                    raise ValueError("another has the same name")
    present = shelf.load().skills
    old = {path.name: "broken" for path in shelf.installed.glob("*")}
    old |= {name: read_folder(present[name].folder).digest for name in found.keys() & present.keys()}
    if new := [each for name, each in found.items() if target.takes(f"skill {name}", old.get(name), each.digest)]:
        shelf.install(new, replace=True)

    switches = block(source.extensions.pop("skills", None))
    for each in shared:
        with target.attempt("which skills are off"):
            switches |= read_block(each / "skills/_skill_states.json")
    off = {spelled(name) for name, state in switches.items() if block(state).get("enabled") is False}
    if off := off & {*found, *present}:
        target.put("skills.disabled", sorted(off))
    stock = {main.parent.name for root in roots for main in root.glob("public/*/SKILL.md")}
    if missing := sorted(stock - {*found, *present}):
        target.note(LEFT, f"DeerFlow's own skills, which `hubbub skills install` takes: {', '.join(missing)}")


def bring_agents(source: Source, target: Target, shared: list[Path]) -> list[str]:
    """Returns their names."""
    found: dict[str, Path] = {}
    for state in source.states:
        _soul(target, state, target.home.root, "SOUL.md")
    for folder in (each for root in reversed(shared) for each in sorted(root.glob("agents/*/"))):
        if not any((folder / name).is_file() for name in ("config.yaml", "SOUL.md")):
            continue  # it holds only memory
        with target.attempt(f"the agent in {folder}"):
            if not re.fullmatch(r"[a-z0-9-]+", name := folder.name.lower()) or name in (DEFAULT_AGENT, *found):
                raise ValueError("its name is taken, or is not made of letters, digits and hyphens")
            given = source.settings_in(folder / "config.yaml")
            target.put(f"agents.{name}", _agent(source, target, name, given))
            if name in block(target.document.get("agents")):
                found[name] = folder
                _soul(target, folder, target.home.root / "agents" / name, f"agents/{name}/SOUL.md")
                target.left_over(f"agents.{name}", given)
    return list(found)


def _agent(source: Source, target: Target, name: str, given: Block) -> Block:
    agent: Block = {"own_memory": True}
    given.pop("name", None)
    if given.get("model") in target.model_names:
        agent["model"] = given.pop("model")
    if (skills := given.pop("skills", None)) is not None:
        agent["skills"] = [spelled(str(each)) for each in entries(skills)]
    if (groups := given.pop("tool_groups", None)) is not None:
        tools = map(block, entries(source.config.get("tools")))
        grouped = [str(each.get("name")) for each in tools if each.get("group") in entries(groups)]
        agent["tools"] = [*grouped, *_UNGROUPED, *_UNGROUPED_MEMORY]
        target.note(TO_DO, f"agents.{name}.tools lists its tool groups' tools: add any MCP tools that it should have")
    return agent


def _soul(target: Target, theirs: Path, ours: Path, what: str) -> None:
    old, new = (folder / "SOUL.md" for folder in (ours, theirs))
    with target.attempt(what):
        if new.is_file() and target.takes(what, read_text(old) if old.is_file() else None, text := read_text(new)):
            ours.mkdir(parents=True, exist_ok=True)
            old.write_text(text, encoding="utf-8")


def bring_servers(source: Source, target: Target) -> None:
    given, file = block(source.extensions.pop("mcpServers", None)), target.home.root / mcp.FILE
    if not given:
        return
    try:
        document = json.loads(file.read_bytes()) if file.exists() else {"mcpServers": {}}
        servers = dict(document["mcpServers"])
    except ValueError, LookupError, TypeError:
        target.note(LEFT, f"mcpServers: {file} has comments or another layout. Paste them there, as they are")
        return
    for name, server in given.items():
        with target.attempt(what := f"MCP server {name}"):
            if (target.may_set(old := servers.get(name)) or old == block(server) | _OFF) and block(server).get(
                "enabled", True
            ):
                server = _checked(target, what, block(server))
            if target.takes(what, old, server):
                servers[name] = server
    if servers != document["mcpServers"]:
        (draft := file.with_suffix(".new")).touch(0o600)
        draft.write_text(json.dumps(document | {"mcpServers": servers}, indent=2, ensure_ascii=False) + "\n", "utf-8")
        draft.replace(file.resolve())


def _checked(target: Target, what: str, server: Block) -> Block:
    """One bad server would make Hubbub ignore the whole file."""
    if target.filled(f"{what}, which is switched off in {mcp.FILE},", server) is None:
        return server | _OFF
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, mcp.FILE).write_text(json.dumps({"mcpServers": {"server": server}}))
        try:
            mcp.read_servers(Path(folder), target.env)
        except mcp.ConfigError as error:
            raise ValueError(str(error).removeprefix(f"{mcp.FILE}: server").lstrip(".: ")) from None
    return server
