"""DeerFlow's memory, and whose it is. What cannot be traced to one person goes to nobody."""

import re
import sqlite3
import textwrap
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from hashlib import sha256
from pathlib import Path

from agent.memory import formats
from hub.importing.channels import name_of
from hub.importing.library import NOBODY
from hub.importing.source import Block, Source, block, database, entries, parse, read_block, read_text
from hub.importing.target import LEFT, TO_DO, Target
from storage.memory import Draft
from storage.memory_arrivals import Address

Account = tuple[str, str]  # a channel, and a user's id there
_MAIN_AGENT = "__default__"
_FACT_FILE = re.compile(r"\s*--- *\n(.*?)\n--- *\n\s*(?:# [^\n]*\n)?(.*)", re.DOTALL)
_UNREAD_TABLES = {
    "threads_meta": "past conversations and their files",
    "scheduled_tasks": "scheduled tasks: make them again with /schedule",
    "users": "web accounts: people sign in here with /login",
    "agents": "agents that are kept in its database",
    "channel_runtime_configs": "channel keys that were entered in its web pages: run `hubbub setup`",
}


def gather(
    source: Source, target: Target, allowed: dict[str, list[str]], told: Mapping[str, list[Account]]
) -> dict[Address, list[Draft]]:
    given = block(source.config.get("memory"))
    options = given | block(given.get("backend_config"))
    path, name = options.get("storage_path"), str(options.get("manifest_filename") or "memory.json")
    if path and not source.folders(path) and Path(str(path)).name != name:
        target.note(LEFT, "memory's storage_path: there is no such folder here. Copy what it holds into .deer-flow")
    memories: dict[str, dict[str, list[Draft]]] = defaultdict(lambda: defaultdict(list))
    for root in dict.fromkeys([*source.folders(path), *source.states]):
        for user, folder in [(NOBODY, root), *((each.name, each) for each in sorted(root.glob("users/*/")))]:
            for agent, draft in _facts_in(folder, name, target):
                memories[user][agent].append(draft)
    for user in told.keys() - memories.keys():
        target.note(LEFT, f"--person {user}: DeerFlow has no memory under that name")

    owners = _owners(source, target, allowed)
    everyone = {(channel, user) for channel, users in allowed.items() for user in users}
    alone = len(everyone) == 1 and all(allowed.values()) and set().union(*owners.values()) <= everyone
    if (
        NOBODY in memories
        and NOBODY not in told
        and alone
        and {each.name for each in source.people()} <= {NOBODY, *owners}
    ):
        owners[NOBODY] = everyone
        target.note(TO_DO, f"the memory that had no owner goes to {':'.join(*everyone)}, the only person let in")
    found: dict[Address, list[Draft]] = defaultdict(list)
    for user, by_agent in memories.items():
        traced = sorted(each for each in owners.get(user, ()) if each[0] not in target.other_companies)
        if (count := sum(map(len, by_agent.values()))) > formats.MOST_FACTS:
            target.note(LEFT, f"the memory of {user}: it has over {formats.MOST_FACTS:,} facts")
            continue
        if not (accounts := told.get(user) or traced):
            whose = "everyone shared it" if user == NOBODY else "it is not clear whose it is"
            target.note(LEFT, f"the memory of {user} ({count} facts): {whose}. Add --person {user}=CHANNEL:ID")
        for account in accounts:
            for agent, drafts in by_agent.items():
                found[Address(*account, agent)] += drafts
    return found


def _folder_name(user: str) -> str:
    """What DeerFlow calls the folder of a chat user who has no web account."""
    plain = re.sub(r"[^\w-]", "-", user, flags=re.ASCII)
    return user if plain == user else f"{plain}-{sha256(user.encode()).hexdigest()[:16]}"


def _owners(source: Source, target: Target, allowed: dict[str, list[str]]) -> dict[str, set[Account]]:
    """The accounts behind each user's folder."""
    seen = [(channel, user) for channel, users in allowed.items() for user in users]
    connected: list[tuple[str, ...]] = []
    for file in (file for state in source.states for file in state.glob("channels/store.json*")):
        with target.attempt("who wrote in which channel"):
            seen += [
                (key.partition(":")[0], str(block(each).get("user_id") or "")) for key, each in read_block(file).items()
            ]
    given = block(source.config.pop("database", None))
    if given.get("backend") == "postgres":
        target.note(LEFT, "all in DeerFlow's PostgreSQL database, such as past conversations and connected accounts")
    for folder in source.folders(given.get("sqlite_dir"), *(state / "data" for state in source.states)):
        if (file := folder / "deerflow.db").is_file():
            try:
                with database(file) as db:
                    tables = {name for (name,) in db.execute("SELECT name FROM sqlite_master")}
                    if "channel_thread_bindings" in tables:
                        seen += db.execute("SELECT channel_name, user_id FROM channel_thread_bindings")
                    if "channel_connections" in tables:
                        columns = "owner_user_id, provider, external_account_id"
                        connected += db.execute(f"SELECT {columns} FROM channel_connections WHERE status = 'connected'")
                    for table, what in _UNREAD_TABLES.items():
                        if table in tables and db.execute(f"SELECT 1 FROM {table}").fetchone():
                            target.note(LEFT, what)
            except (sqlite3.Error, OSError) as error:
                target.note(LEFT, f"{file}: {error}")
    by_id: dict[str, set[Account]] = defaultdict(set)
    for channel, user in seen:
        by_id[_folder_name(user)].add((name_of(channel), user))
    # One id on two platforms may be two people, whom DeerFlow gave one folder.
    owners = {name: accounts for name, accounts in by_id.items() if name and len(accounts) == 1}
    for owner, channel, user in connected:
        owners.setdefault(_folder_name(owner), set()).add((name_of(channel), user))
    return {name: accounts for name, accounts in owners.items() if name != NOBODY}


def _facts_in(folder: Path, manifest: str, target: Target) -> Iterator[tuple[str, Draft]]:
    """Each with the agent that keeps it."""
    files = [("", folder / "USER.md"), ("", folder / manifest)]
    for each in sorted(folder.glob("agents/*/")):
        agent = "" if each.name == _MAIN_AGENT else each.name.lower()
        files += [(agent, file) for file in (each / manifest, *sorted(each.glob("facts/**/[!.]*.md")))]
    for agent, file in files:
        with target.attempt("some memory"):
            for draft in _read(file) if file.is_file() else ():
                yield agent, draft


def _read(file: Path) -> Iterator[Draft]:
    if not (text := read_text(file)).strip():
        return
    if file.name == "USER.md":
        try:
            yield from (Draft(item.text, "import", core=True) for item in formats.read(text.encode(), is_json=False))
        except formats.BadFile as error:
            raise ValueError(f"{file}, {error}") from None
    elif file.suffix == ".md":
        if not (parts := _FACT_FILE.fullmatch(text)):
            raise ValueError(f"{file} has no front matter")
        about = parse(file, parts[1])
        if about.get("status", "active") == "active":
            yield from _drafts(about | {"content": parts[2]})
    else:
        document = parse(file, text)
        for section in ("history", "user"):
            for summary in map(block, block(document.get(section)).values()):
                fact = {"content": summary.get("summary"), "createdAt": summary.get("updatedAt")}
                yield from _drafts(fact, core=section == "user")
        for fact in entries(document.get("facts")):
            yield from _drafts(fact if isinstance(fact, dict) else {"content": fact})


def _drafts(fact: Block, *, core: bool = False) -> Iterator[Draft]:
    """A long one becomes several."""
    created_at = None
    with suppress(ValueError, OverflowError):
        time = datetime.fromisoformat(str(fact.get("createdAt")))
        created_at = time.replace(tzinfo=time.tzinfo or UTC).astimezone(UTC).timestamp()
    core = core or fact.get("category") == "correction"
    for part in textwrap.wrap(" ".join(str(fact.get("content") or "").split()), formats.MOST_CHARACTERS):
        yield Draft(part, "import", core=core, created_at=created_at)
