"""Outside programs that some tests need."""

import os
import shutil
import subprocess
import tempfile
import uuid
from contextlib import contextmanager
from functools import cached_property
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
    def __init__(self, folder, synced):
        self._synced = synced
        self._bin = Path(program("initdb", *sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True))).parent
        self._folder, self._port = folder, free_port()
        self._user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
        if self._user:
            shutil.chown(folder, self._user)
        self._run("initdb", "-D", "data", "-U", "hubbub", "-A", "trust", "-E", "UTF8", "--locale=C", "--no-sync")

    def _run(self, name, *args):
        subprocess.run([self._bin / name, *args], cwd=self._folder, user=self._user, check=True, capture_output=True)

    @property
    def pid(self):
        return int(Path(self._folder, "data/postmaster.pid").read_text().split()[0])

    def control(self, verb, mode="fast"):
        options = f"-p {self._port} -k '' -h 127.0.0.1 -c fsync={self._synced}"
        self._run("pg_ctl", verb, "-D", "data", "-l", "log", "-m", mode, "-w", "-o", options)

    def new_database(self, template="template1"):
        server, name = ("-h", "127.0.0.1", "-p", str(self._port), "-U", "hubbub"), f"t{uuid.uuid4().hex}"
        self._run("createdb", *server, "-T", template, name)
        return f"postgresql://hubbub@127.0.0.1:{self._port}/{name}"

    def ready_database(self):
        """With its tables made, which saves each test a second."""
        return self.new_database(self._template)

    @cached_property
    def _template(self):
        from dbos import run_dbos_database_migrations
        from sqlalchemy import NullPool, create_engine

        from storage.migrate import migrate

        run_dbos_database_migrations(url := self.new_database())
        with create_engine(url.replace("postgresql", "postgresql+psycopg"), poolclass=NullPool).begin() as db:
            migrate(db)
        return url.rpartition("/")[2]


@contextmanager
def running_postgres(*, synced=False):
    with tempfile.TemporaryDirectory() as folder:
        server = Postgres(folder, synced)
        server.control("start")
        try:
            yield server
        finally:
            server.control("stop")
