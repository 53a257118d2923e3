"""The sandbox of macOS. Apple does not document it, so it is used only once it is seen to confine."""

import os
import shlex
import socket
import sys
import tempfile
from pathlib import Path

from agent.folders import Folders
from agent.sandbox import mounts, process
from agent.sandbox.contract import Unavailable
from agent.sandbox.host import Host
from agent.sandbox.settings import SandboxSettings

PROGRAM = "/usr/bin/sandbox-exec"
CHECK_SECONDS = 20
_SYSTEM = (
    *("/bin", "/sbin", "/usr/bin", "/usr/sbin", "/usr/lib", "/usr/libexec", "/usr/share"),
    *("/System/Library", "/System/Volumes/Preboot/Cryptexes", "/Library/Apple", "/Library/Fonts"),
    *("/Library/Frameworks", "/Library/Developer/CommandLineTools", "/private/etc/ssl", "/private/var/db/timezone"),
    *(
        f"{brew}/{name}"
        for brew in ("/opt/homebrew", "/usr/local")
        for name in ("bin", "Cellar", "lib", "opt", "share")
    ),
)
# Not every sysctl: some give the arguments and environment of the user's other processes.
_RULES = """(version 1) (deny default)
(allow process-exec process-fork file-read-metadata ipc-posix-sem)
(allow signal process-info* (target same-sandbox))
(allow sysctl-read (sysctl-name-prefix "hw.") (sysctl-name-prefix "machdep.cpu.") (sysctl-name-prefix "kern.os")
  (sysctl-name "kern.argmax" "kern.hostname" "kern.maxfilesperproc" "kern.ngroups" "kern.usrstack64" "kern.version"))
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo"))
(allow file-read* (literal "/" "/dev/random" "/dev/urandom" "/dev/zero"))
(allow file-read* file-write-data (literal "/dev/null") (subpath "/dev/fd"))
"""
_READ = "file-read* file-read-data file-map-executable"  # a wildcard does not undo the denial of one operation
_NETWORK = """(allow system-socket) (allow network-bind network-inbound (local ip))
(allow network-outbound (remote ip) (literal "/private/var/run/mDNSResponder"))
(allow mach-lookup (global-name "com.apple.SystemConfiguration.configd" "com.apple.trustd.agent"))
"""


class Seatbelt(Host):
    def __init__(self, home: Path) -> None:
        self._home = home

    async def check(self) -> None:
        if not Path(PROGRAM).exists():
            raise Unavailable("sandbox-exec is not installed. It is part of macOS")
        with tempfile.TemporaryDirectory() as scratch, socket.create_server(("127.0.0.1", 0)) as listener:
            process.make_folders(thread := Path(scratch, "thread"))
            for path in (Path(scratch, "secret"), thread / "uploads/sent"):
                path.touch()
            forbidden = {
                "read other files": "cat ../../secret",
                "write other files": "echo > ../../planted",
                "change uploads": "echo >> ../uploads/sent || { ln ../uploads/sent link && echo >> link; }",
                "use the network": f"echo > /dev/tcp/127.0.0.1/{listener.getsockname()[1]}",
                "signal other processes": f"kill -0 {os.getpid()}",
            }
            tries = "".join(f"({attempt}) &>/dev/null && echo {what}; " for what, attempt in forbidden.items())
            command = (
                f"{tries}echo works > ../outputs/made && {shlex.quote(sys.executable)} -c '' && cat ../outputs/made"
            )
            done = await self.run(command, Folders(thread), SandboxSettings(timeout=CHECK_SECONDS))
        said = done.output.decode(errors="replace").splitlines()
        if allowed := [what for what in forbidden if what in said]:
            raise Unavailable(f"sandbox-exec does not confine here: a command could {', '.join(allowed)}")
        if said[-1:] != ["works"]:
            raise Unavailable(f"sandbox-exec does not work here: {done.stopped or ' '.join(said) or done.status}")

    def _confine(self, folders: Folders, env: dict[str, str], settings: SandboxSettings) -> list[str]:
        env["TMPDIR"] = env["HOME"]
        root = folders.root.resolve()  # a command cannot swap this one for a link, as it might the folders in it
        shown = [*map(Path, _SYSTEM), *mounts.python_folders(), Path(sys.base_prefix, "Resources"), Path(env["SKILLS"])]
        shown += [Path(sys.base_prefix, "Python"), *folders.skills.values(), root / "uploads"]
        own = [root / name for name in ("workspace", "outputs", "home")]
        rules = [
            *((path.resolve(), f"allow {_READ} (subpath {{}})") for path in shown),
            *((path, "deny file-read-data (subpath {})") for path in mounts.private(self._home)),
            *((path, f"allow {_READ} file-write* (subpath {{}})") for path in own),
            *((path, "deny file-write-unlink (literal {})") for path in own),
        ]
        # The last rule that matches decides, so outer folders go first. Paths are parameters, and need no quoting.
        rules.sort(key=lambda rule: rule[0])
        arguments, profile = [PROGRAM], _RULES + (_NETWORK if settings.network else "")
        for number, (path, rule) in enumerate(rules):
            arguments += ["-D", f"P{number}={path}"]
            profile += "({})\n".format(rule.format(f'(param "P{number}")'))
        return [*arguments, "-p", profile]
