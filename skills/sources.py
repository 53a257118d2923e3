"""Reads the skills in a folder, a zip archive or a git repository. Nothing is unpacked or run. All of it blocks."""

import os
import re
import stat
import subprocess
import tempfile
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from itertools import islice
from pathlib import Path

from skills.bundle import Bundle, Member, by_skill, gather, members_in, require_small
from skills.format import MAIN, SkillError, spelled, text_of

MAX_LISTED = 200_000  # a repository may hold much besides its skills
GIT_SECONDS = 300
_REMOTE = re.compile(r"\w[\w+.-]*:(//|:)|[\w.-]+@[\w.-]+:")
_TRANSPORTS = re.compile(r"(https|ssh|file)://(?!-)|\w[\w.-]*@\w[\w.-]*:")
_UTF8_NAME, _ENCRYPTED = 0x800, 0x1


def read_source(source: str, only: Sequence[str] = ()) -> list[Bundle]:
    """Every skill in it, or those whose folders have these names."""
    if not _REMOTE.match(source):
        path = Path(source).expanduser().resolve()
        source = str(path.parent if path.name.lower() == MAIN.lower() and path.is_file() else path)
    with _opened(source) as members:
        stem = Path(source).stem
        found = {root or stem: files for root, files in by_skill(members).items()}
        if not found:
            raise SkillError(f"there is no {MAIN} in it")
        names = {root: spelled(root.rpartition("/")[2]) for root in found}
        if missing := {*map(spelled, only)} - {*names.values()}:
            raise SkillError(f"it has no {min(missing)}. It has: {', '.join(sorted(names.values()))}")
        found = {root: files for root, files in found.items() if not only or names[root] in map(spelled, only)}
        require_small([member for files in found.values() for member in files])
        bundles: dict[str, Bundle] = {}
        for root, files in found.items():
            try:
                bundle = gather(files, names[root])
            except SkillError as error:
                raise SkillError(f"{root}: {error}") from None
            if bundles.setdefault(bundle.card.name, bundle) != bundle:  # packs often repeat a skill for each agent
                raise SkillError(f"two different skills in it are named {bundle.card.name}")
        return list(bundles.values())


def _opened(source: str) -> AbstractContextManager[list[Member]]:
    if _REMOTE.match(source):
        return _repository(source)
    if not (path := Path(source)).exists():
        raise SkillError(f"{path} does not exist")
    return nullcontext(_listed(members_in(path))) if path.is_dir() else _archive(path)


def _listed(members: Iterator[Member]) -> list[Member]:
    if len(listed := list(islice(members, MAX_LISTED + 1))) > MAX_LISTED:
        raise SkillError(f"it has over {MAX_LISTED:,} files")
    return listed


def _inside(path: str) -> str:
    names = [name for name in path.replace("\\", "/").split("/") if name not in ("", ".")]
    if not names or ".." in names or re.match(r"[/\\]|[A-Za-z]:", path):
        raise SkillError(f"the entry {path!r} leads out of its folder")
    return "/".join(names)


@contextmanager
def _archive(path: Path) -> Iterator[list[Member]]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield _listed(_zipped(archive, entry) for entry in archive.infolist() if entry.filename[-1:] not in "/\\")
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, UnicodeDecodeError, OSError) as error:
        raise SkillError(f"{path.name} is not a sound zip archive: {error}") from None


def _zipped(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> Member:
    if entry.flag_bits & _ENCRYPTED:
        raise SkillError("the archive is encrypted")
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):  # the others expand without a limit
        raise SkillError("the archive uses an unusual compression: make a plain zip")
    name = entry.filename
    if not (entry.flag_bits & _UTF8_NAME or name.isascii()):  # as macOS and Chinese Windows write names
        name = text_of(name.encode("cp437")) or name

    def read() -> bytes:
        with archive.open(entry) as file:
            return file.read(entry.file_size + 1)  # never more than it claims, which is what was checked

    mode = entry.external_attr >> 16
    return Member(_inside(name), entry.file_size, mode if stat.S_IFMT(mode) else mode | stat.S_IFREG, read)


def _git(*arguments: str) -> bytes:
    """The admin's own credentials and proxy apply."""
    env = os.environ | {"GIT_ALLOW_PROTOCOL": "https:ssh:file", "GIT_TERMINAL_PROMPT": "0"}
    command = ["git", "-c", f"core.hooksPath={os.devnull}", *arguments]
    try:
        done = subprocess.run(command, env=env, stdin=subprocess.DEVNULL, capture_output=True, timeout=GIT_SECONDS)
    except FileNotFoundError:
        raise SkillError("git is not installed") from None
    except subprocess.TimeoutExpired:
        raise SkillError(f"git did not finish in {GIT_SECONDS} seconds") from None
    if done.returncode:
        said = re.sub(r"://[^/\s]*@", "://", " ".join(done.stderr.decode(errors="replace").split()))
        raise SkillError(f"git failed: {said[:500]}")
    return done.stdout


@contextmanager
def _repository(source: str) -> Iterator[list[Member]]:
    """Files are read from a bare clone's objects. With no checkout there are no filters, hooks or submodules."""
    url, _, ref = source.partition("#")
    if not _TRANSPORTS.match(url):
        raise SkillError("a git URL must begin with https://, ssh://, file:// or user@host:")
    with tempfile.TemporaryDirectory() as clone:
        _git(
            "clone", "--quiet", "--bare", "--depth=1", "--template=", *[f"--branch={ref}"] * bool(ref), "--", url, clone
        )
        git = partial(_git, f"--git-dir={clone}")

        def member(line: bytes) -> Member:
            about, path = os.fsdecode(line).split("\t", 1)
            mode, _, blob, size = about.split()
            return Member(
                _inside(path), int(size.replace("-", "0")), int(mode, 8), partial(git, "cat-file", "blob", blob)
            )

        yield _listed(map(member, git("ls-tree", "-r", "-l", "-z", "HEAD").split(b"\0")[:-1]))
