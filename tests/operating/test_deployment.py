"""The files that deploy Hubbub, as far as they can be checked without a container engine."""

import asyncio
import json
import os
import plistlib
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import yaml

from hub.config.reading import read_document, read_settings
from hub.config.schema import Server
from hub.home import Home
from tests.harness import HUBBUB, NO_ENGINE, until
from tests.programs import program

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"


@pytest.fixture
def services(tmp_path):
    """As Compose itself reads them, in a folder that has no .env of the developer's."""
    compose = program("docker-compose")
    shutil.copy(ROOT / "compose.yaml", tmp_path)

    def read(*options):
        env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "DOCKER_HOST": NO_ENGINE}
        command = [compose, "-f", "compose.yaml", *options, "config", "--format", "json"]
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, "")
        return json.loads(done.stdout)["services"]

    return read


def test_compose_runs_one_process_on_sqlite_unless_the_cluster_is_chosen(services, tmp_path):
    alone, cluster = services(), services("--profile", "cluster")
    assert ([*alone], sorted(cluster)) == (["hubbub"], ["postgres", "worker-1", "worker-2"])
    assert not alone["hubbub"].get("environment") and not cluster["postgres"]["environment"]["POSTGRES_PASSWORD"]
    assert cluster["worker-1"]["volumes"] == cluster["worker-2"]["volumes"] == alone["hubbub"]["volumes"]
    for service in (alone | cluster).values():
        assert service["healthcheck"]["test"] and service["volumes"][0]["type"] == "volume"
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", ()))
        assert not service.get("privileged") and "unconfined" not in str(service)
    assert int(alone["hubbub"]["stop_grace_period"].removesuffix("s")) > Server().drain_seconds

    (tmp_path / ".env").write_text("POSTGRES_PASSWORD=p@ss/word\nOPENAI_API_KEY=sk-fake\n")
    cluster = services("--profile", "cluster", "-f", DEPLOY / "compose.bash.yaml")
    worker = cluster["worker-2"]
    assert worker["environment"]["PGPASSWORD"] == cluster["postgres"]["environment"]["POSTGRES_PASSWORD"] == "p@ss/word"
    assert worker["environment"]["OPENAI_API_KEY"] and worker["cap_drop"] == ["ALL"]
    assert {"seccomp=unconfined", "no-new-privileges:true"} <= {*worker["security_opt"]}


def test_the_image_is_given_every_package_and_names_real_extras():
    project, dockerfile = tomllib.loads((ROOT / "pyproject.toml").read_text()), (ROOT / "Dockerfile").read_text()
    let_in = {line[1:] for line in (ROOT / ".dockerignore").read_text().splitlines() if line.startswith("!")}
    assert {*project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"], project["project"]["readme"]} <= let_in
    assert f"python:{(ROOT / '.python-version').read_text().strip()}-slim" in dockerfile
    extras = re.search(r'ARG EXTRAS="(.*)"', dockerfile)[1]
    assert {*extras.split()} <= {*project["project"]["optional-dependencies"]}
    assert f"EXTRAS: {extras} " in (ROOT / "compose.yaml").read_text() and "\nUSER 1000:1000\n" in dockerfile


@pytest.mark.parametrize("before", ["", "language: zh", "server: {host: '::'}\n"])
def test_workers_that_start_together_add_only_what_config_yaml_lacks(tmp_path, before):
    program("flock")
    home, url = Home(tmp_path), "postgresql://hubbub@postgres/hubbub"
    if before:
        home.config.write_text(before)
    env = {"PATH": os.environ["PATH"], "HUBBUB_HOME": str(tmp_path), "HUBBUB_DATABASE_URL": url}
    workers = [subprocess.Popen([DEPLOY / "entrypoint", "true", "serve"], env=env) for _ in range(4)]
    assert [worker.wait() for worker in workers] == [0] * 4
    settings = read_settings(home, env, read_document(home))
    assert (settings.server.host, settings.database.url) == ("::" if "server" in before else "0.0.0.0", url)
    assert (yaml.safe_load(before) or {}).items() <= yaml.safe_load(home.config.read_text()).items()


def test_systemd_accepts_the_unit(tmp_path):
    unit = tmp_path / "hubbub.service"
    unit.write_text((DEPLOY / unit.name).read_text().replace("/opt/hubbub/bin/hubbub", HUBBUB))
    done = subprocess.run([program("systemd-analyze"), "verify", unit], capture_output=True, text=True)
    assert done.returncode == 0 and unit.name not in done.stderr, done.stderr


async def test_the_launchd_command_serves_until_it_is_stopped_and_the_health_check_tells(serve):
    job = plistlib.loads((DEPLOY / "hubbub.plist").read_bytes())
    hub = await serve(start=False)
    for folder in ("hubbub/.venv/bin", "Library/Logs"):
        (hub.home / folder).mkdir(parents=True)
    (hub.home / "hubbub/.venv/bin/hubbub").symlink_to(HUBBUB)

    async def ready():
        port, quiet = str(hub.config["server"]["port"]), {"stderr": subprocess.DEVNULL}
        check = await asyncio.create_subprocess_exec(sys.executable, DEPLOY / "ready", port, **quiet)
        return await check.wait() == 0

    assert not await ready()
    log = hub.home / "Library/Logs/hubbub.log"
    service = await asyncio.create_subprocess_exec(*job["ProgramArguments"], env=hub.env)
    try:
        await until(lambda: log.exists() and "Hubbub is running" in log.read_text())
        assert await ready()
    finally:
        service.terminate()
    assert await service.wait() == 0 and job["ExitTimeOut"] > Server().drain_seconds
