"""Runs Lark's CLI with one person's token, confined by a bubblewrap of its own, apart from the sandbox."""

import asyncio
import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from agent.folders import MOUNT
from agent.lark.grants import LarkError
from agent.lark.settings import LarkSettings
from agent.network import ca_bundle
from agent.sandbox import mounts, process
from agent.sandbox.contract import Finished
from agent.sandbox.settings import SandboxSettings

MOST_BYTES = 100_000  # in all the arguments: Linux takes 128 KB in one
# Not auth, config, profile, update, event or apps, which handle credentials, run on, or start other programs.
_DOMAINS = """api approval attendance base calendar contact docs drive im mail markdown minutes note okr schema sheets
slides task vc whiteboard wiki"""
DOMAINS = tuple(_DOMAINS.split())
_ISOLATION = ("--unshare-all", "--share-net", "--unshare-user", "--disable-userns", "--cap-drop", "ALL")
_PROGRAM = "/run/lark/lark-cli"
_TEMPORARY_BYTES = 256 << 20
_WORD = re.compile(r"[+\w][\w.-]*")
_READS = re.compile(r"(.*[+_-])?(agenda|fetch|freebusy|get|info|list|query|read|search)")


def refusal(args: Sequence[str]) -> str:
    if not args or args[0] not in DOMAINS:
        return f"The first argument is one of {', '.join(DOMAINS)}. To authorise, the person sends /lark login"
    if any("\0" in each for each in args) or sum(len(each.encode(errors="replace")) for each in args) > MOST_BYTES:
        return f"Arguments may have {MOST_BYTES:,} bytes in all, and no NUL. Put long content in a file"
    return ""


def is_help(args: Sequence[str]) -> bool:
    return (args[0] == "schema" or args[-1] == "--help") and all(map(_WORD.fullmatch, args[:-1]))


def only_reads(args: Sequence[str]) -> bool:
    """By its verb: `im +chat-list`, `calendar events get` or `api GET`."""
    if is_help(args) or list(args[:2]) == ["api", "GET"]:
        return True
    words = args[: 2 if "".join(args[1:2]).startswith("+") else 3]
    return args[0] != "api" and all(map(_WORD.fullmatch, words)) and bool(_READS.fullmatch(words[-1]))


def programs(settings: LarkSettings) -> tuple[str, Path]:
    """bubblewrap and the CLI. Blocks."""
    if not (bwrap := shutil.which("bwrap")):
        raise LarkError("Lark's CLI runs only under bubblewrap, which is not installed")
    if not (found := shutil.which(settings.program)):
        raise LarkError(f"{settings.program} is not installed: npm install -g @larksuite/cli")
    program = Path(found).resolve()
    return bwrap, program.parents[1] / "bin/lark-cli" if program.name == "run.js" else program  # npm's launcher


def _arguments(home: Path, thread: Path, settings: LarkSettings) -> list[str]:
    """There is no /proc, where an argument could name the token as a file."""
    bwrap, program = programs(settings)
    process.make_folders(thread)
    arguments = [bwrap, *_ISOLATION, "--die-with-parent", "--size", str(_TEMPORARY_BYTES), "--tmpfs", "/tmp"]
    arguments += [*mounts.system(home), "--dev-bind", "/dev/null", "/dev/null", "--ro-bind", str(program), _PROGRAM]
    for path in filter(None, (*(f"/etc/{name}" for name in mounts.NETWORK_FILES), ca_bundle())):
        arguments += ["--ro-bind-try", path, path]
    for mount, area in (("--ro-bind", "uploads"), ("--bind", "workspace"), ("--bind", "outputs")):
        arguments += [mount, f"{thread}/{area}", f"{MOUNT}/{area}"]
    return [*arguments, "--remount-ro", "/", "--chdir", MOUNT, "--", _PROGRAM]


async def run(home: Path, thread: Path, settings: LarkSettings, token: str, args: Sequence[str]) -> Finished:
    """The app's secret is not given, so the CLI can act only as this person."""
    own = {"APP_ID": settings.app_id, "BRAND": settings.brand, "USER_ACCESS_TOKEN": token, "STRICT_MODE": "user"}
    own |= {"NO_UPDATE_NOTIFIER": "1", "NO_SKILLS_NOTIFIER": "1"}
    env = {f"LARKSUITE_CLI_{name}": value for name, value in own.items()}
    env |= {name: value for name, value in os.environ.items() if re.fullmatch(r"(?i)(https?|no)_proxy", name)}
    # A home that the sandbox never sees and an empty PATH: it reads no planted settings, and finds no other program.
    env |= {"HOME": "/tmp", "PATH": "/nonexistent", "LANG": "C.UTF-8", "SSL_CERT_FILE": ca_bundle() or ""}
    arguments = await asyncio.to_thread(_arguments, home, thread, settings)
    return await process.supervise(
        [*arguments, *args], env, Path("/"), thread, SandboxSettings(timeout=settings.timeout)
    )
