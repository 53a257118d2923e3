"""Runs one command inside a container, pod or virtual machine. Hubbub sends this source there: see `exchange`.

So it needs only Python 3.10 and its standard library. Hubbub imports the parts that both ends use. All of it blocks.
"""

import base64
import json
import os
import re
import select
import shutil
import signal
import stat
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

WATCH_SECONDS = 0.05
CHUNK = 1 << 18
FOLDER = [0, 0, -1]  # the version of any folder
Version = list[int]  # a file's size, its time and whether it is executable
Limits = Mapping[str, Any]  # from SandboxSettings
_USED = re.compile(rb"^(Threads|RssAnon|RssShmem):\s+(\d+)", re.MULTILINE)
_PRCTL = {36: 1, 38: 1, 4: 0}  # adopt the command's orphans, make sudo powerless, and let nothing trace this process


def disk_low(folder: Path, keep_free_mb: int) -> str:
    disk = next(each for each in (folder, *folder.parents) if each.exists())  # a new home is not there yet
    low = shutil.disk_usage(disk).free < keep_free_mb << 20
    return f"less than {keep_free_mb} MB of the disk is free" if low else ""


def excess(running: Sequence[Path], most: int, memory_mb: int) -> str:
    """The limit that these processes, given as their folders in /proc, have passed together."""
    tasks, kilobytes = len(running), 0
    for path in running if tasks <= most else ():
        with suppress(OSError):
            used = {key: int(value) for key, value in _USED.findall((path / "status").read_bytes())}
            tasks += used.pop(b"Threads", 1) - 1
            kilobytes += sum(used.values())
    if tasks > most:
        return f"it had more than {most} processes and threads"
    return f"it used more than {memory_mb} MB of memory" if kilobytes >> 10 > memory_mb else ""


def version(status: os.stat_result) -> Version:
    return FOLDER if stat.S_ISDIR(status.st_mode) else [status.st_size, status.st_mtime_ns, status.st_mode >> 6 & 1]


def scan(top: str, unlock: bool = False) -> Iterator[tuple[str, os.stat_result]]:
    """The folders and regular files under a folder, outer ones first. No link is followed or listed."""
    for folder, folders, files, descriptor in os.fwalk(top):
        for name in (*folders, *files):
            with suppress(FileNotFoundError):
                status = os.lstat(name, dir_fd=descriptor)
                if (is_folder := stat.S_ISDIR(status.st_mode)) or stat.S_ISREG(status.st_mode):
                    if unlock and ~status.st_mode & (needed := 0o700 if is_folder else 0o400):
                        os.chmod(name, status.st_mode | needed, dir_fd=descriptor)
                    yield f"{folder}/{name}", status


def line(*message: object) -> bytes:
    return json.dumps(message).encode() + b"\n"


def pieces(path: str, file: BinaryIO) -> Iterator[bytes]:
    now = version(os.fstat(file.fileno()))
    for start in range(0, now[0] or 1, CHUNK):
        yield line("file", path, now, start, base64.b64encode(file.read(min(CHUNK, now[0] - start))).decode())


def store(target: Path, now: Version, start: int, text: str, mode: int) -> bool:
    """Write one of the `pieces`, and say whether the file is whole."""
    with target.open("ab" if start else "wb") as file:
        file.write(base64.b64decode(text))
        if (size := file.tell()) > now[0]:
            raise ValueError("a file is longer than it was said to be")
    if size == now[0]:
        target.chmod(mode | (0o111 if now[2] else 0))
        os.utime(target, ns=(now[1], now[1]))
    return size == now[0]


def _say(*message: object) -> None:
    sys.stdout.buffer.write(line(*message))
    sys.stdout.buffer.flush()


def _hear() -> Any:
    return json.loads(sys.stdin.buffer.readline())


def _remove(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    with suppress(OSError):
        path.unlink()


def _survey(tops: Sequence[str]) -> dict[str, os.stat_result]:
    for top in map(Path, tops):
        with suppress(OSError):  # it may be a mount, or the last command may have locked it
            top.parent.chmod(0o755)
        top.mkdir(parents=True, exist_ok=True)
        with suppress(OSError):
            top.chmod(0o755)
    return {path: status for top in tops for path, status in scan(top, unlock=True)}


def _copy_in(job: Mapping[str, Any]) -> None:
    """Make the files here equal to Hubbub's."""
    theirs, fixed = job["files"], tuple(job["fixed"])
    mine = {path: version(status) for path, status in _survey([*fixed, *job["writable"]]).items()}
    wanted = [path for path in theirs if mine.get(path) != theirs[path]]
    for path in (*(mine.keys() - theirs.keys()), *wanted):
        _remove(Path(path))
    for path in wanted:
        if theirs[path] == FOLDER:
            Path(path).mkdir()
    _say("want", [path for path in wanted if theirs[path] != FOLDER])
    for _, path, now, start, text in iter(_hear, ["run"]):
        store(Path(path), now, start, text, 0o444 if path.startswith(fixed) else 0o644)
    for alias in job["aliases"]:
        with suppress(FileExistsError):
            Path(alias).symlink_to(".")
    inner = [path for path in theirs if theirs[path] == FOLDER and path.startswith(fixed)]
    for path in (*fixed, *inner, Path(job["cwd"]).parent):
        with suppress(OSError):
            Path(path).chmod(0o555)


def _copy_out(tops: Sequence[str], before: Mapping[str, os.stat_result]) -> None:
    """What is gone comes first and small files next, so that the most is kept if there is too much."""
    after = _survey(tops)
    for path in reversed(list(before)):
        if path not in after or stat.S_IFMT(after[path].st_mode) != stat.S_IFMT(before[path].st_mode):
            _say("gone", path)
    for path, status in sorted(after.items(), key=lambda entry: version(entry[1])[0]):
        old = before.get(path)
        if version(status) == FOLDER:
            if not old or version(old) != FOLDER:
                _say("folder", path)
        elif not old or (version(old), old.st_ctime_ns, old.st_ino) != (
            version(status),
            status.st_ctime_ns,
            status.st_ino,
        ):
            with Path(path).open("rb") as file:
                sys.stdout.buffer.writelines(pieces(path, file))


def _descendants() -> list[Path]:
    children: dict[str, list[Path]] = {}
    for path in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, IndexError):
            children.setdefault((path / "stat").read_bytes().rpartition(b")")[2].split()[1].decode(), []).append(path)
    found = children.pop(str(os.getpid()), [])
    for path in found:
        found += children.pop(path.name, [])
    return found


def _reap() -> dict[int, int]:
    ended = {}
    with suppress(ChildProcessError):
        while (child := os.waitpid(-1, os.WNOHANG))[0]:
            code = os.waitstatus_to_exitcode(child[1])
            ended[child[0]] = code if code >= 0 else 128 - code
    return ended


def _run(job: Mapping[str, Any], limits: Limits) -> tuple[bytes, int, str]:
    wake, woken = os.pipe()
    os.set_blocking(woken, False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.set_wakeup_fd(woken, warn_on_full_buffer=False)
    reading, writing = os.pipe()
    env = {**job["env"], "PATH": os.environ["PATH"]}
    shell = subprocess.Popen(
        job["shell"],
        stdin=subprocess.PIPE,
        stdout=writing,
        stderr=writing,
        env=env,
        cwd=job["cwd"],
        start_new_session=True,
    )
    output, most, stopped = bytearray(), limits["output_mb"] << 20, ""
    ended: dict[int, int] = {}
    began = heard = watched = time.monotonic()
    try:
        while not stopped and len(output) <= most and shell.pid not in (ended := _reap()):
            ready, now = select.select([0, reading, wake], [], [], WATCH_SECONDS)[0], time.monotonic()
            got = {descriptor: os.read(descriptor, CHUNK) for descriptor in ready}
            output += got.get(reading, b"")
            heard = now if 0 in got else heard
            if got.get(0) == b"" or now - heard > job["silence"]:
                sys.exit()  # Hubbub has hung up, or is dead
            if now - began > limits["timeout"]:
                stopped = f"it ran for more than {limits['timeout']:g} s"
            elif now - watched > WATCH_SECONDS:
                watched, stopped = now, disk_low(Path(job["cwd"]).parent / "uploads", limits["keep_free_mb"])
                stopped = stopped or excess(_descendants(), limits["processes"], limits["memory_mb"])
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
        while running := _descendants():
            for path in running:
                with suppress(ProcessLookupError):
                    os.kill(int(path.name), signal.SIGKILL)
            _reap()
    os.close(writing)
    output += os.read(reading, 1 << 20)  # all that a pipe can hold
    if len(output) > most:
        stopped = f"it printed more than {limits['output_mb']} MB"
    return bytes(output[:most]), ended.get(shell.pid, 137), stopped


def _serve() -> None:
    import ctypes

    for option, value in _PRCTL.items():
        ctypes.CDLL(None).prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))
    [job] = _hear()
    for folder in ("/tmp", "/dev/shm"):
        for path in Path(folder).glob("*"):
            _remove(path)
    _copy_in(job)
    before = _survey(job["writable"])
    _say("started")
    output, status, stopped = _run(job, job["limits"])
    _say("ended", status, stopped, base64.b64encode(output).decode())
    _copy_out(job["writable"], before)
    _say("done")
    while select.select([0], [], [], job["silence"])[0] and os.read(0, CHUNK):
        pass  # an engine may drop what is still on its way when a process ends


def main() -> None:
    try:
        _serve()
    except OSError as error:
        sys.exit(str(error))  # on one line, which is what Hubbub reports
