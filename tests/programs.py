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

EMPTY = """DO $$ DECLARE each record; BEGIN
    PERFORM pg_terminate_backend(pid, 5000) FROM pg_stat_activity
        WHERE datname = current_database() AND backend_type = 'client backend' AND pid <> pg_backend_pid();
    DELETE FROM dbos.workflow_status;
    SET session_replication_role = replica;  -- so that foreign keys do not dictate an order
    FOR each IN SELECT tablename FROM pg_tables WHERE schemaname = 'public' AND tablename <> 'alembic_version' LOOP
        EXECUTE format('DELETE FROM %I', each.tablename);
    END LOOP;
    PERFORM setval(quote_ident(sequencename), 1, false) FROM pg_sequences WHERE schemaname = 'public';
END $$"""


def missing(reason):
    """Skip the test, or fail it where everything is meant to be installed."""
    (pytest.fail if os.environ.get("REQUIRE_PROGRAMS") else pytest.skip)(reason)


def program(name, *folders):
    return shutil.which(name, path=os.pathsep.join([*map(str, folders), os.environ["PATH"]])) or missing(
        f"{name} is not installed"
    )


class Postgres:
    def __init__(self, folder, synced):
        self._synced, self._spare, self._lent = synced, [], []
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
        """With its tables made and empty. Making a database takes ten times as long as emptying a used one."""
        import psycopg

        if self._spare:
            with psycopg.connect(url := self._spare.pop(), autocommit=True) as db:
                db.execute(EMPTY)
                db.execute("UPDATE alembic_version SET version_num = %s", [self._revision])
        else:
            url = self.new_database(self._template)
        self._lent.append(url)
        return url

    def take_back(self):
        self._spare, self._lent = self._spare + self._lent, []

    @cached_property
    def _template(self):
        from dbos import run_dbos_database_migrations
        from sqlalchemy import NullPool, create_engine

        from storage.migrate import migrate

        run_dbos_database_migrations(url := self.new_database())
        with create_engine(url.replace("postgresql", "postgresql+psycopg"), poolclass=NullPool).begin() as db:
            migrate(db)
            self._revision = db.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()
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
