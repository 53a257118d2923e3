"""What every sandbox promises, and then what is particular to those that Hubbub keeps for a thread.

bubblewrap, Podman and the Kubernetes API server are real. The kubelet and E2B are stand-ins.
"""

import asyncio
import os
import shutil
import sys
import uuid

import pytest

from agent.folders import Folders
from agent.sandbox import exchange, toolset
from agent.sandbox.contract import Unavailable
from agent.sandbox.settings import SandboxSettings
from tests.harness import free_port, until
from tests.programs import program
from tests.sandboxes import IMAGE, Cluster, Podman, Sleeper, kubeconfig, listing, started
from tests.simulators.boxes import E2B, Kubelet
from tests.simulators.model import Answer

KINDS = ["bubblewrap", "podman", "kubernetes", "e2b"]
HOLD = "python3 -c 'import time; held = b\"x\" * (40 << 20); time.sleep(60)'"


def on(*places):
    return pytest.mark.parametrize("place", places, indirect=True)


everywhere = on(*KINDS)


@pytest.fixture(scope="session")
def podman():
    with started(Podman) as engine:
        yield engine


@pytest.fixture(scope="session")
def cluster():
    with started(Cluster) as server:
        yield server


class Place:
    """Runs commands with the same sandbox for as long as the settings stay the same."""

    def __init__(self, home, settings, far_end):
        self.home, self.settings, self.far_end, self._sandboxes = home, settings, far_end, {}
        self.thread = home / "1"

    def sandbox(self, home=None, **more):
        key = settings, home = SandboxSettings(**self.settings | more), home or self.home
        if key not in self._sandboxes:
            self._sandboxes[key] = toolset._make(settings.kind, settings, home)
        return self._sandboxes[key]

    async def run(self, command, thread="1", skills=None, home=None, **more):
        folders, settings = Folders((home or self.home) / thread, skills), SandboxSettings(**self.settings | more)
        done = await self.sandbox(home, **more).run(command, folders, settings)
        return done._replace(output=done.output.decode())

    async def boxes(self):
        if isinstance(self.far_end, Podman):
            return {each["Id"] for each in (await self.far_end.ask("GET", "/containers/json?all=1")).json()}
        return set(self.far_end.machines)

    async def has(self, count):
        async def reached():
            return len(await self.boxes()) == count

        await until(reached)

    async def close(self):
        await asyncio.gather(*(sandbox.close() for sandbox in self._sandboxes.values()))


@pytest.fixture
async def place(request, tmp_path, monkeypatch, running):
    settings, far_end = {"kind": request.param}, None
    if request.param.startswith("podman"):
        far_end = request.getfixturevalue("podman")
        monkeypatch.setenv("DOCKER_HOST", far_end.address)
        settings = {"kind": "docker", "image": IMAGE, "docker": {"mount": request.param == "podman"}}
    elif request.param == "kubernetes":
        cluster = request.getfixturevalue("cluster")
        cluster.ask("DELETE", cluster.PODS)
        far_end = await running(Kubelet(tmp_path / "node", cluster))
        settings["kubernetes"] = {"kubeconfig": str(cluster.kubeconfig)}
    elif request.param == "e2b":
        far_end = await running(E2B(tmp_path / "e2b"))
        for name in ("E2B_API_URL", "E2B_SANDBOX_URL"):
            monkeypatch.setenv(name, far_end.url)
        settings["e2b"] = {"api_key": E2B.KEY}
    else:
        program("bwrap")
    yield (made := Place(tmp_path / "home", settings, far_end))
    await made.close()


@pytest.fixture
def bash(telegram, model):
    async def ask(command, **more):
        model.play(Answer(tool=("bash", {"command": command})), Answer(done := uuid.uuid4().hex))
        await telegram.say("1", "1", "go", **more)
        await telegram.wait_for("1", done)
        return model.calls[-1].results[-1]

    return ask


@everywhere
async def test_an_upload_comes_back_as_a_result(place, serve, telegram, bash):
    hub = await serve(telegram, sandbox=place.settings)
    command = "grep Lima /mnt/user-data/uploads/sales.csv > ../outputs/lima.csv; pwd; echo b >&2; cat; exit 3"
    said = await bash(command, file=("sales.csv", b"Oslo,12\nLima,30\n"))
    assert said.endswith("/mnt/user-data/workspace\nb\n[exit status 3]")
    assert [bubble.file for bubble in telegram.bubbles["1"] if bubble.file] == [("lima.csv", b"Lima,30\n")]
    await hub.stop()
    if place.far_end:
        await place.has(0)


@on(*KINDS, "podman, copying")
async def test_files_last_and_follow_changes_made_on_either_side(place, tmp_path):
    (skill := tmp_path / "skill").mkdir()
    (skill / "SKILL.md").write_text("first ")
    work, noise = place.thread / "workspace", os.urandom(700_000)
    (work / "old/deep").mkdir(parents=True)
    for name in ("old/deep/a", "swapped", "kept"):
        (work / name).write_bytes(noise)
    command = r"""cat /mnt/skills/{.,public}/s/SKILL.md; mv old new; rm swapped; mkdir -p swapped/empty
        echo echo ran > run; chmod +x run; touch $'\377 \n'; echo 1 > /tmp/gone; echo cached > ~/cache"""
    assert await place.run(command, skills={"s": skill}) == ("first first ", 0, "")
    assert sorted(path.name for path in work.iterdir()) == ["kept", "new", "run", "swapped", "\udcff \n"]
    assert ((work / "new/deep/a").read_bytes(), (work / "swapped/empty").is_dir()) == (noise, True)
    assert os.access(work / "run", os.X_OK)

    shutil.rmtree(work / "new")
    (work / "kept").write_text("edited ")
    (skill / "SKILL.md").write_text("second ")
    done = await place.run(
        f"cat kept /mnt/skills/t/SKILL.md ~/cache; ./run; {listing('/tmp')}; ls new || ls /mnt/skills/s",
        skills={"t": skill},
    )
    assert done.output.startswith("edited second cached\nran\nls:")
    assert done.output.count("No such file") == 2


@on(*KINDS, "podman, copying")
async def test_a_command_is_confined(place, tmp_path, monkeypatch, model):
    monkeypatch.setenv("SOME_API_KEY", "secret")
    (skill := tmp_path / "skill").mkdir()
    for path in (skill / "SKILL.md", place.thread / "uploads/sent", place.home / "2/workspace/locker"):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("4417")
    places = "/bin /etc /mnt/skills /mnt/skills/s{,/SKILL.md} ../uploads{,/sent} . ../outputs /tmp ~"
    done = await place.run(f"for it in {places}; do test -w $it && echo $it; done; chmod 0 .", skills={"s": skill})
    assert done.output.split() == [".", "../outputs", "/tmp", "/home/agent"]
    await place.run("chmod -R u+w ../uploads; echo changed > ../uploads/sent; touch ../uploads/new")
    done = await place.run(f"cat ../uploads/*; env; cat /proc/[0-9]*/environ {place.home}/2/workspace/locker")
    assert (done.output[:4], done.output.count("4417"), "secret" in done.output) == ("4417", 1, False)
    assert [path.read_text() for path in (place.thread / "uploads").iterdir()] == ["4417"]
    assert "refused" in (await place.run(f"echo > /dev/tcp/{model.url.split('/')[2].replace(':', '/')}")).output


@on("bubblewrap", "kubernetes", "e2b")  # Podman's bridge would change this machine's firewall
async def test_the_network_can_be_allowed(place, model):
    command = f"echo > /dev/tcp/{model.url.split('/')[2].replace(':', '/')}"
    assert await place.run(command, network=True) == ("", 0, "")


@everywhere
async def test_limits(place):
    limits = {"processes": 16, "memory_mb": 64, "file_mb": 1, "output_mb": 1}
    for command, ending in [
        ("for n in {1..20}; do sleep 60 & done; wait", "it had more than 16 processes and threads"),
        (f"{HOLD} & {HOLD}", "it used more than 64 MB of memory"),
        ("python3 -c 'bytearray(100 << 20)'", "MemoryError"),
        ("head -c 2M /dev/zero > big; :", "File size limit exceeded"),
        ("yes", "it printed more than 1 MB"),
    ]:
        done = await place.run(command, **limits)
        assert ending in done.output + done.stopped
    for more, ending in [({"keep_free_mb": 1 << 40}, "of the disk is free"), ({"timeout": 0.1}, "more than 0.1 s")]:
        done = await place.sandbox(**limits).run("sleep 60", Folders(place.thread), SandboxSettings(**more))
        assert ending in done.stopped


@everywhere
async def test_no_process_outlives_its_command_or_a_stop(place):
    sleeper = Sleeper()
    assert await place.run(f"setsid {sleeper.command} & echo started") == ("started\n", 0, "")
    await until(lambda: not sleeper.count(), 30)
    task = asyncio.create_task(place.run(f"trap '' TERM HUP; setsid {sleeper.command} & {sleeper.command}"))
    await until(lambda: sleeper.count() == 2)
    task.cancel()
    await until(lambda: task.done() and not sleeper.count(), 30)
    assert task.cancelled()


@on("podman, copying", "e2b")
async def test_a_box_is_reused_until_it_is_idle_or_its_room_is_needed(place):
    limits, sleeper = {"max_sandboxes": 1}, Sleeper()
    await place.run("echo mine > note", **limits)
    first, busy = await place.boxes(), asyncio.create_task(place.run(sleeper.command, **limits))
    await until(sleeper.count)
    waiting = asyncio.create_task(place.run("ls", "2", **limits))
    assert not (await asyncio.wait([waiting], timeout=0.2))[0]
    assert await place.boxes() == first
    busy.cancel()
    assert await waiting == ("", 0, "")
    assert (await place.run("cat note", **limits)).output == "mine\n"
    await place.has(1)
    await place.run("true", idle_seconds=0)
    await place.has(1)


@on("e2b")
async def test_a_crowd_shares_few_boxes_and_each_gets_its_own_files(place):
    commands = [place.run(f"echo {n} > {n}; cat {n}", str(n % 4), max_sandboxes=3) for n in range(8)]
    most, running = 0, asyncio.gather(*commands)
    while not (await asyncio.wait([running], timeout=0.005))[0]:
        most = max(most, len(await place.boxes()))
    assert ([done.output for done in running.result()], most) == ([f"{n}\n" for n in range(8)], 3)
    assert sorted(path.name for path in place.thread.glob("workspace/*")) == ["1", "5"]


@on("podman, copying", "kubernetes", "e2b")
async def test_only_the_boxes_of_this_installations_dead_processes_are_cleaned_up(place, tmp_path):
    await place.run("true", idle_seconds=601)
    dead, [lease] = await place.boxes(), place.home.glob("cache/sandboxes/*/*")
    await asyncio.gather(place.run("true"), place.run("true", home=tmp_path / "other"))
    others = await place.boxes() - dead
    shutil.copytree(place.home, tmp_path / "restored")
    for path in (lease, *tmp_path.glob("[or]*/cache/sandboxes/*/*")):
        os.utime(path, (0, 0))
    keepers = [place.sandbox(home, idle_seconds=602).keep() for home in (tmp_path / "restored", place.home)]
    keeping = [asyncio.create_task(keeper) for keeper in keepers]
    await until(lambda: not lease.exists())
    for task in keeping:
        task.cancel()
    await asyncio.wait(keeping)
    await place.has(2)
    assert await place.boxes() == others


@on("podman, copying", "kubernetes", "e2b")
async def test_a_lost_box_is_replaced_but_a_command_is_never_run_twice(place):
    await place.run("echo kept > note")
    await place.sandbox()._provider.remove("hubbub-owner", place.sandbox()._leases.mine)
    assert (await place.run("cat note")).output == "kept\n"
    with pytest.raises(Unavailable, match="The command may have run"):
        await place.run("kill -9 $PPID; sleep 60")
    await place.has(0)


@on("podman", "e2b")
async def test_r2_a_command_dies_with_hubbub(place, serve, telegram, model):
    hub, sleeper = await serve(telegram, process=True, start=False, sandbox=place.settings), Sleeper()
    hub.env |= {name: value for name, value in os.environ.items() if name.startswith(("E2B_", "DOCKER_"))}
    if isinstance(place.far_end, E2B):  # where only its silence tells
        (hub.home / "sitecustomize.py").write_text(f"import {exchange.__name__} as it; it.SILENCE_SECONDS = 1")
        hub.env["PYTHONPATH"] = str(hub.home)
    await hub.start()
    model.play(Answer(tool=("bash", {"command": sleeper.command})))
    await telegram.say("1", "1", "go")
    await until(sleeper.count)
    await hub.kill()
    await until(lambda: not sleeper.count(), 25)
    [lease] = hub.home.glob("cache/sandboxes/*/*-*")
    os.utime(lease, (0, 0))
    keeping = asyncio.create_task(place.sandbox(hub.home).keep())
    await place.has(0)
    keeping.cancel()
    await asyncio.wait([keeping])


@on("e2b")
async def test_links_are_never_copied_or_followed(place, tmp_path):
    (private := tmp_path / "private").mkdir()
    (private / "key").write_text("4417")
    (work := place.thread / "workspace").mkdir(parents=True)
    (work / "folder").symlink_to(private)
    (work / "file").symlink_to(private / "key")
    done = await place.run(f"ls; echo new > file; ln -s {private}/key ../outputs/link; mkfifo pipe")
    assert (done, (work / "file").read_text()) == (("", 0, ""), "new\n")
    assert "not all of its files were kept" in (await place.run("mkdir folder; echo new > folder/key")).stopped
    assert (list((place.thread / "outputs").iterdir()), (private / "key").read_text()) == ([], "4417")


@on("e2b")
async def test_too_much_is_not_copied(place):
    done = await place.run("echo done; echo a > small; truncate -s 900M huge", sync_mb=2)
    assert (done.output, "at most 2 MB" in done.stopped) == ("done\n", True)
    assert (await place.run("ls", sync_mb=2)).output == "small\n"
    await place.run("mv small moved; mkdir -p $(yes a/ | head -40 | tr -d '\n')", sync_mb=2)
    assert (place.thread / "workspace/small").read_text() == "a\n"  # since its new self was not kept
    (place.thread / "uploads/big").write_bytes(bytes(3 << 20))
    with pytest.raises(Unavailable, match=r"was not run.* at most 2 MB"):
        await place.run("true", sync_mb=2)
    assert not list(place.thread.glob(".*"))


@on("podman")
async def test_without_bubblewrap_a_running_engine_is_the_default(place, serve, telegram, bash, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    hub = await serve(telegram, sandbox={"image": IMAGE})
    assert await bash("ln -s elsewhere link; echo $PATH") == "/bin\n"
    assert [path.is_symlink() for path in hub.home.rglob("link*")] == [True]  # so it was mounted, and not copied
    [found] = await toolset.Shell.diagnose(hub.home, hub.service.config.settings, None)
    assert found.text == "commands run in docker, without network"


@on("kubernetes")
async def test_a_cluster_that_cannot_confine_or_start_a_pod_says_so(place, monkeypatch):
    monkeypatch.setattr("agent.sandbox.kubernetes.POLICY_SECONDS", 0)
    place.far_end.enforces_policies = False
    with pytest.raises(Unavailable, match="does not enforce NetworkPolicy"):
        await place.run("true")
    place.far_end.pulls_images = False
    with pytest.raises(Unavailable, match="ErrImagePull: no such image"):
        await place.run("true")
    (broken := place.home / "kubeconfig").write_text("token: secret: x")
    with pytest.raises(Unavailable, match=r"^the kubeconfig is not valid YAML$"):
        await place.run("true", kubernetes={"kubeconfig": str(broken)})
    with pytest.raises(Unavailable, match="forbidden"):
        await place.run("true", kubernetes=place.settings["kubernetes"] | {"namespace": "default"})
    await place.has(0)


@on("e2b")
async def test_a_wrong_key_is_named_but_not_shown(place):
    for key, cause in [("e2b_wrong", "Invalid API key"), ("e2b_wrong\nline", "header value")]:
        with pytest.raises(Unavailable, match=cause) as caught:
            await place.run("true", e2b={"api_key": key})
        assert "e2b_wrong" not in str(caught.value)


@pytest.mark.parametrize("kind", ["docker", "kubernetes", "e2b"])
async def test_u3_an_unreachable_provider_fails_the_call(kind, serve, telegram, bash, tmp_path, monkeypatch):
    nobody = f"http://127.0.0.1:{free_port()}"
    (tmp_path / "kubeconfig").write_text(kubeconfig(nobody, "token"))
    monkeypatch.setenv("E2B_API_URL", nobody)
    own = {"docker": {"host": nobody}, "kubernetes": {"kubeconfig": f"{tmp_path}/kubeconfig"}, "e2b": {"api_key": "k"}}
    await serve(telegram, sandbox={"kind": kind, **own})
    said = await bash(f"touch {tmp_path}/ran")
    assert (f"the {kind} sandbox failed" in said, "connect" in said.lower()) == (True, True)
    assert not (tmp_path / "ran").exists()


async def test_a_missing_extra_names_its_install_command(serve, telegram, bash, monkeypatch):
    monkeypatch.setitem(sys.modules, "e2b", None)
    monkeypatch.delitem(sys.modules, "agent.sandbox.e2b", raising=False)
    await serve(telegram, sandbox={"kind": "e2b"})
    assert "pip install '.[e2b]'" in await bash("true")


@on("kubernetes", "e2b")
async def test_a_stop_at_any_moment_is_obeyed(place):
    await place.run("true")
    for step in range(40):
        work = place.run("sleep 60") if step % 4 == 0 else place.sandbox().check()
        await asyncio.wait([task := asyncio.create_task(work)], timeout=step * (0.003 if step % 4 == 0 else 0.0001))
        if task.cancel():
            await asyncio.wait([task], timeout=20)
            assert task.cancelled()
