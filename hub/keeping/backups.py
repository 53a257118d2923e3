"""Backing an installation up, restoring it, and moving its database to PostgreSQL."""

import os
import shutil
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from fnmatch import fnmatchcase
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

from filelock import FileLock, Timeout
from rich.console import Console
from rich.progress import Progress

from hub.config.reading import environment, read_document, read_env, read_settings
from hub.home import Home, StartError
from hub.keeping import archive
from storage import copying, files
from storage.copying import Server

WORKING = ".hubbub-"
ASIDE = "before-restore-"
# Neither saved nor set aside. The cache says which sandboxes on this machine's account are still to be removed.
STRAYS = (f"{WORKING}*", f"{ASIDE}*", "*.tar.gz", "*.lock", "*.sock", ".cluster", "lost+found", "cache")
NOT_BACKED_UP = ("hubbub.db*", ".cache", "traces")
# It stands in for config.yaml while files are moved, so that nothing can start on half of them.
INTERRUPTED = "A restore was interrupted. Run it again with --replace: true\n"


@contextmanager
def _working() -> Iterator[tuple[ExitStack, Progress]]:
    try:
        with Progress(console=Console(stderr=True)) as progress, ExitStack() as stack:
            yield stack, progress
    except copying.FAILURES as error:
        raise StartError(str(getattr(error, "orig", error))) from None


def _bar(progress: Progress, title: str) -> copying.Report:
    task = progress.add_task(title, total=None)
    return lambda done, total: progress.update(task, completed=done, total=total)


def _database_url(home: Home) -> str | None:
    """Whatever is wrong with the rest of the settings."""
    document = {key: value for key, value in read_document(home).items() if key == "database"}
    return read_settings(home, environment(home), {"models": [], "channels": {}} | document).database.url


def _connect(url: str, home: Home, stack: ExitStack) -> Server:
    """The driver reads PGPASSWORD and the like from the environment, so it gets those in that home's .env."""
    with ExitStack() as lent:
        for name, value in read_env(home).items():
            if name.startswith("PG") and not os.environ.get(name):
                os.environ[name] = value
                lent.callback(os.environ.pop, name)
        return Server(url, stack)


def _entries(folder: Path, *but: str) -> list[Path]:
    return [path for path in folder.iterdir() if not any(fnmatchcase(path.name, each) for each in (*STRAYS, *but))]


def back_up(home: Home, target: Path) -> list[str]:
    """Returns what had to be left out of threads' folders. The file appears only when it is whole."""
    left_out: list[str] = []

    def failed(name: str, error: OSError) -> None:
        if not name.startswith("files/threads/"):  # there, a command can lock its own files away
            raise StartError(f"{home.root / name} cannot be read: {error.strerror}")
        left_out.append(f"{name!r}: {error.strerror}")

    if target.exists():
        raise StartError(f"{target} exists already")
    if not target.parent.is_dir():
        raise StartError(f"there is no folder {target.parent}")
    if not os.access(target.parent, os.W_OK):
        raise StartError(f"you may not write in {target.parent.absolute()}: name another folder")
    if (inside := target.resolve()).is_relative_to(root := home.root.resolve()) and not (
        inside.parent == root and target.name.endswith(".tar.gz")
    ):
        raise StartError("later backups would include it: put it outside the home folder")
    if not (url := _database_url(home)) and not home.database.exists():
        raise StartError(f"there is no installation in {home.root}")
    with _working() as (stack, progress):
        folder = Path(stack.enter_context(TemporaryDirectory(prefix=WORKING, dir=target.parent)))
        database, draft = folder / home.database.name, folder / "draft"
        # The database first, so that every file that it names is there to be found.
        if url:
            _connect(url, home, stack).snapshot(database, _bar(progress, "Database"))
        else:
            copying.snapshot(home.database, database, _bar(progress, "Database"))
        paths = [database, *_entries(home.root, *NOT_BACKED_UP)]
        size = sum(each.status.st_size for path in paths for each in _contents(path, lambda *_: None) if each.is_file)
        packing = progress.add_task("Packing", total=size)
        draft.touch(mode=0o600)
        with draft.open("wb") as file, archive.writing(file, lambda done: progress.advance(packing, done)) as writer:
            for each in (each for path in paths for each in _contents(path, failed)):
                _pack(writer, each, failed)
        progress.update(packing, completed=size)
        files.sync(draft)
        files.sync(draft.rename(target).parent)
    return left_out


def _contents(path: Path, failed: Callable[[str, OSError], object]) -> Iterator[files.Found]:
    """An entry of the home folder and all below it. Only the entry itself, which is the owner's, may be a link."""
    with suppress(FileNotFoundError):
        yield files.Found(path.name, path.stat(), None, str(path.resolve()))
    for each in files.walk(path, lambda name, error: failed(f"{path.name}/{name}", error)) if path.is_dir() else ():
        if not (name := f"{path.name}/{each.path}").startswith("files/scratch/"):
            yield each._replace(path=name)


def _pack(writer: archive.Writer, found: files.Found, failed: Callable[[str, OSError], object]) -> None:
    try:
        link = os.readlink(found.name, dir_fd=found.folder) if stat.S_ISLNK(found.status.st_mode) else ""
        file = found.open() if found.is_file else None
    except FileNotFoundError:
        return
    except OSError as error:
        failed(found.path, error)
        return
    if file:
        with file:
            writer.add(found.path, found.status, file)
    elif link or stat.S_ISDIR(found.status.st_mode):
        writer.add(found.path, found.status, link=link)


def _hold(home: Home, stack: ExitStack) -> None:
    try:
        stack.enter_context(FileLock(home.lock, blocking=False))
    except Timeout:
        raise StartError(f"Hubbub is running in {home.root}: stop it first") from None


def restore(home: Home, source: Path, *, replace: bool, keep_config: bool) -> Path | None:
    """Nothing changes until the whole backup is unpacked and checked. Returns where the earlier contents went."""
    with _working() as (stack, progress):
        home.root.mkdir(0o700, parents=True, exist_ok=True)
        _hold(home, stack)
        servers: dict[str, Server] = {}
        with suppress(StartError):  # broken settings may be the reason for the restore
            if url := _database_url(home):
                servers[url] = _connect(url, home, stack)
                servers[url].hold()
        kept = [path for path in (home.config, home.env) if keep_config]
        if not replace and (present := [path.name for path in _entries(home.root) if path not in kept]):
            raise StartError(f"{home.root} is not empty (it has {min(present)}): --replace sets its contents aside")

        new = Home(Path(stack.enter_context(TemporaryDirectory(prefix=WORKING, dir=home.root))))
        with progress.open(source, "rb", description="Unpacking") as file:
            archive.unpack(file, new.root)
        if not new.database.is_file():
            raise StartError("the backup is damaged: it has no database")
        for path in kept:
            (new.root / path.name).unlink(missing_ok=True)
            with suppress(FileNotFoundError):
                shutil.copy(path, new.root)
        new.config.touch(mode=0o600)
        with copying.sqlite_file(new.database):  # which migrates it, or refuses a newer schema
            pass
        if url := _database_url(new):
            (server := servers.get(url) or _connect(url, new, stack)).hold()
            server.fill(new.database, _bar(progress, "Database"))
            new.database.unlink()
        os.sync()
        return _move_in(new, home)


def _move_in(new: Home, home: Home) -> Path | None:
    """Renames, which are undone if one fails. The folder itself stays, since it may be a mounted volume."""
    old, arriving = _entries(home.root), _entries(new.root, new.config.name)
    (stand_in := new.root / f"{WORKING}stand-in").write_text(INTERRUPTED)
    with ExitStack() as undo:
        aside = Path(mkdtemp(prefix=time.strftime(f"{ASIDE}%Y%m%d-%H%M%S-"), dir=home.root))
        undo.callback(aside.rmdir)
        moves = [(home.config, aside / home.config.name)] * (home.config in old) + [(stand_in, home.config)]
        moves += [(path, aside / path.name) for path in old if path != home.config]
        for source, target in moves + [(path, home.root / path.name) for path in arriving]:
            undo.callback(source.rename(target).rename, source)
        new.config.replace(home.config)
        undo.pop_all()
    files.sync(home.root)
    if not old:
        aside.rmdir()
    return aside if old else None


def copy_database(home: Home, url: str) -> int:
    """Returns the number of rows."""
    if not home.database.exists():
        raise StartError(f"there is no {home.database} to copy")
    with _working() as (stack, progress):
        _hold(home, stack)  # or what arrives meanwhile would be left behind
        (server := _connect(url, home, stack)).hold()
        return server.fill(home.database, _bar(progress, "Copying"))
