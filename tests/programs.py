"""Outside programs that some tests need."""

import os
import shutil
import subprocess
import tempfile
import uuid
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.harness import free_port


def missing(reason):
    """Skip the test, or fail it where everything is meant to be installed."""
    (pytest.fail if os.environ.get("REQUIRE_PROGRAMS") else pytest.skip)(reason)


def program(name, *folders):
    return shutil.which(name, path=os.pathsep.join([*map(str, folders), os.environ["PATH"]])) or missing(
        f"{name} is not installed"
    )


class Postgres:
    def __init__(self, folder):
        self._bin = Path(program("initdb", *sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True))).parent
        self._folder, self._port = folder, free_port()
        self._user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
        if self._user:
            shutil.chown(folder, self._user)
        self._run("initdb", "-D", "data", "-U", "hubbub", "-A", "trust", "-E", "UTF8", "--locale=C", "--no-sync")

    def _run(self, name, *args):
        subprocess.run([self._bin / name, *args], cwd=self._folder, user=self._user, check=True, capture_output=True)

    def control(self, verb):
        options = f"-p {self._port} -k '' -h 127.0.0.1"
        self._run("pg_ctl", verb, "-D", "data", "-l", "log", "-m", "fast", "-w", "-o", options)

    def new_database(self):
        self._run("createdb", "-h", "127.0.0.1", "-p", str(self._port), "-U", "hubbub", name := f"t{uuid.uuid4().hex}")
        return f"postgresql://hubbub@127.0.0.1:{self._port}/{name}"


@contextmanager
def running_postgres():
    with tempfile.TemporaryDirectory() as folder:
        server = Postgres(folder)
        server.control("start")
        try:
            yield server
        finally:
            server.control("stop")
