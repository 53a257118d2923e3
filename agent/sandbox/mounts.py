"""What a sandbox sees of this machine, as bubblewrap's arguments. All of it blocks."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path

from agent.folders import MOUNT

HOME = "/home/agent"
NETWORK_FILES = ("resolv.conf", "hosts", "ssl/certs", "ssl/cert.pem", "pki/tls/certs", "pki/ca-trust/extracted")
PYTHON_LINKS = "/run/python"
_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib64", "/var/cache/fontconfig")
_ETC = ("alternatives", "fonts", "ld.so.cache", "localtime", "matplotlibrc", "libreoffice")
_SOURCE = Path(__file__).parents[2]


def system(home: Path) -> list[str]:
    """Programs, fonts and Hubbub's Python, read-only, with anything private that lies among them covered up."""
    links = [path for path in map(Path, _SYSTEM) if path.is_symlink()]
    wanted = {*map(Path, _SYSTEM), *(Path("/etc", name) for name in _ETC), *python_folders()}
    shown = {path for path in wanted if path.exists()}.difference(links)
    covered = {
        folder / secret.relative_to(real)
        for folder, real in ((path, path.resolve()) for path in shown)
        for secret in private(home)
        if real in secret.parents and secret.is_dir()
    }
    arguments = [part for link in links for part in ("--symlink", str(link.readlink()), str(link))]
    for path in sorted(shown | covered):  # outer ones first: a virtual environment may lie in a covered folder
        if path in covered:
            arguments += ["--tmpfs", str(path)]
        elif next((outer for outer in path.parents if outer in shown | covered), None) not in shown:
            arguments += ["--ro-bind", str(path), str(path)]
    for link in _python_links():
        if not {*shown, *links}.intersection(link.parents):
            arguments += ["--symlink", str(link.resolve()), str(link)]
    if sys.prefix == sys.base_prefix:  # only a virtual environment is sure to have both names
        for name in ("python", "python3"):
            arguments += ["--symlink", sys.executable, f"{PYTHON_LINKS}/{name}"]
    if _SOURCE in private(home):  # empty; Python 3.15 complains at each start if an editable install is missing
        arguments += ["--dir", str(_SOURCE)]
    return arguments + [part for path in covered for part in ("--remount-ro", str(path))]


def private(home: Path) -> list[Path]:
    folders = [home, Path(os.path.expanduser("~"))]  # noqa: PTH111  Path.home() raises for a user without one
    if (_SOURCE / "pyproject.toml").exists():  # a checkout, and not site-packages
        folders.append(_SOURCE)
    return [folder.resolve() for folder in folders]


def python_folders() -> set[Path]:
    """Never a whole prefix, which may also be a project's folder or a home."""
    prefixes = {Path(sys.prefix), Path(sys.base_prefix), Path(sys.base_prefix).resolve()}
    return {prefix / name for prefix in prefixes for name in ("bin", "lib", "lib64", "pyvenv.cfg")}


def _python_links() -> Iterator[Path]:
    """The links that lead to the interpreter, which may pass through any folder."""
    path = Path(sys.executable)
    while path != path.resolve():
        yield path
        path = Path(os.path.normpath(path.parent / path.readlink())) if path.is_symlink() else path.resolve()


def thread(root: Path) -> list[str]:
    # Uploads are hard links to stored files, so a write would change those too.
    arguments = ["--ro-bind", f"{root}/uploads", f"{MOUNT}/uploads", "--bind", f"{root}/home", HOME]
    for area in ("workspace", "outputs"):
        arguments += ["--bind", f"{root}/{area}", f"{MOUNT}/{area}"]
    return arguments
