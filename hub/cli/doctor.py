"""`hubbub doctor`."""

import asyncio
import shutil
from collections.abc import Iterator

from hub import logs, tracing
from hub.cli.checks import Finding, channel_states, check_channel, check_model, is_held, show
from hub.config.live import Config
from hub.config.schema import Settings
from hub.home import Home, StartError
from hub.listening import bind
from hub.network import open_session
from hub.plugins.loading import load
from hub.plugins.settings import PluginEntry
from hub.toolsets import TOOLSETS
from hub.tracing.settings import TracerSettings
from storage import outbox, people
from storage.database import StorageError, Unavailable, open_database
from storage.migrate import is_current

LOW_DISK_BYTES = 500 << 20


def run(home: Home) -> int:
    """Print each finding, and return the exit code."""
    logs.configure("error", "text")
    try:
        findings = asyncio.run(_examine(home, Config(home).settings))
    except StartError as error:
        findings = [Finding("settings", False, str(error), "Correct that, and run `hubbub doctor` again.")]
    for finding in findings:
        show(finding)
    return 0 if all(finding.ok for finding in findings) else 1


async def _examine(home: Home, settings: Settings) -> list[Finding]:
    if service := home.connect():
        service.close()
    models = asyncio.gather(*(check_model(settings.models, model.name) for model in settings.models))
    states = await channel_states(settings) if service else None
    free = {name: each for name, each in settings.channels.items() if not is_held(name, each, states)}
    channels = asyncio.gather(*(check_channel(name, channel) for name, channel in free.items()))
    return [
        *_installation(home, settings),
        *(_service(settings, states) if service else _port(settings)),
        *await _database(home, settings),
        *await models,
        *await _toolsets(home, settings),
        *map(_plugin, settings.plugins),
        *[await _tracer(home, name, block) for name, block in settings.tracing if block],
        *(finding for each in await channels for finding in each),
    ]


def _installation(home: Home, settings: Settings) -> Iterator[Finding]:
    yield Finding("settings", True, str(home.config) if home.config.exists() else "from the environment")
    if not settings.models:
        yield Finding("models", False, "none is set up", "Run `hubbub setup`, or set OPENAI_API_KEY.")
    if not settings.channels:
        yield Finding("channels", True, "none is set up, so only `hubbub chat` works", "Run `hubbub setup`.")
    if home.env.exists() and home.env.stat().st_mode & 0o077:
        yield Finding("secrets", False, f"other users can read {home.env}", f"chmod 600 {home.env}")
    if home.root.exists() and (free := shutil.disk_usage(home.root).free) < LOW_DISK_BYTES:
        yield Finding("disk", False, f"only {free >> 20} MB is free", "Free some space, or move HUBBUB_HOME.")
    for name, channel in settings.channels.items():
        if "*" in channel.allowed_users:
            fix = "Unless that is meant, remove * from allowed_users and pair people instead."
            yield Finding(f"channel {name}", True, "anyone can use the bot, at your cost", fix)


async def _toolsets(home: Home, settings: Settings) -> list[Finding]:
    async with open_session() as http:
        found = await asyncio.gather(*(kind.diagnose(home.root, settings, http) for kind in TOOLSETS))
    return [
        Finding(kind.__name__.lower(), each.ok, logs.redact(each.text), each.fix)
        for kind, diagnoses in zip(TOOLSETS, found, strict=True)
        for each in diagnoses
    ]


def _plugin(entry: PluginEntry) -> Finding:
    try:
        load(entry)
    except StartError as error:
        return Finding("plugins", False, str(error), "Correct its entry in config.yaml, or install what it needs.")
    return Finding("plugins", True, f"{entry.use} can be imported, and takes its settings")


async def _tracer(home: Home, name: str, block: TracerSettings) -> Finding:
    subject, fix = f"tracing {name}", "Check its endpoint and keys in config.yaml."
    try:
        if await asyncio.to_thread(tracing.named(name).is_heard, home.root, block):
            return Finding(subject, True, f"took a test span; message text is {'' if block.text else 'not '}sent")
    except (StartError, OSError) as error:
        return Finding(subject, False, logs.reason(error), fix)
    return Finding(subject, False, "did not take a test span", fix)


def _port(settings: Settings) -> list[Finding]:
    try:
        bind(settings.server).close()
    except StartError as error:
        return [Finding("service", False, str(error), "Choose a free server.port in config.yaml.")]
    return [Finding("service", True, "not running", "Start it with `hubbub serve`.")]


def _service(settings: Settings, states: dict[str, str] | None) -> list[Finding]:
    if states is None:
        return [Finding("service", True, "`hubbub chat` holds the data", "Leave it, then run `hubbub serve`.")]
    fix = "`hubbub chat --print /status` has the reason."
    broken = [name for name in settings.channels if states.get(name) != "up"]
    return [
        Finding("service", True, "running"),
        *(Finding(f"channel {name}", False, f"is {states.get(name, 'not started')}", fix) for name in broken),
    ]


async def _database(home: Home, settings: Settings) -> list[Finding]:
    if not (settings.database.url or home.database.exists()):
        return [Finding("database", True, "will be made at the first start")]
    try:
        db = await open_database(settings.database.url, home.database, only_read=True)
    except StorageError as error:
        fix = "Check database.url and the server." if settings.database.url else "Restore the file from a backup."
        return [Finding("database", False, logs.reason(error), fix)]
    findings = [Finding("database", True, "opens")]
    try:
        if not await db.read(is_current):
            return [Finding("database", True, "will be set up at the next start")]
        if settings.channels and not await db.read(people.has_chat_admin):
            fix = "Send the bot the code that `hubbub serve` prints, or run `hubbub pair CODE admin`."
            findings.append(Finding("admin", True, "nobody is an admin in chat yet", fix))
        if dead := await db.read(outbox.count_dead, None):
            fix = "`hubbub chat --print /status` lists the reasons."
            findings.append(Finding("delivery", True, f"{dead} messages could not be delivered", fix))
        if parked := await db.read(outbox.parked, None):
            (channel, chat, reason, _), count = parked[0], sum(row[-1] for row in parked)
            text = f"messages parked: {count}, the oldest for {channel} {chat} ({reason})"
            findings.append(Finding("delivery", True, text, "They go out when someone writes in that chat again."))
    except (StorageError, Unavailable) as error:
        findings = [Finding("database", False, logs.reason(error), "Upgrade Hubbub, or restore a backup.")]
    finally:
        await db.close()
    return findings
