"""Commands in real bubblewrap: what they can see, and what ends them."""

import asyncio
import io
import os
import re
import sys
import uuid

import psutil
import pytest
from PIL import Image

from agent import prompt
from agent.folders import Folders
from agent.sandbox import mounts
from agent.sandbox.bubblewrap import Bubblewrap
from agent.sandbox.settings import SandboxSettings
from agent.sandbox.toolset import Shell
from tests.harness import reply, until
from tests.programs import program
from tests.sandboxes import Sleeper, search
from tests.simulators.model import Answer

CHART = """python - <<'END'
import matplotlib.pyplot as plt, pandas
sales = pandas.read_csv("../uploads/sales.csv")
plt.bar(sales.city, sales.sold, color="#ff0000")
plt.savefig("/mnt/user-data/outputs/chart.png")
print(sales.sold.sum())
END"""


@pytest.fixture(autouse=True)
def bubblewrap():
    program("bwrap")


@pytest.fixture
def run(tmp_path):
    async def command(text, skills=None, **settings):
        done = await Bubblewrap(tmp_path).run(text, Folders(tmp_path / "thread", skills), SandboxSettings(**settings))
        return done._replace(output=done.output.decode())

    return command


@pytest.fixture
def bash(telegram, model):
    """Has the model run a command, and returns the result that it reads."""

    async def ask(command, chat="1", **more):
        model.play(Answer(tool=("bash", {"command": command})), Answer(done := uuid.uuid4().hex))
        await telegram.say(chat, chat, "go", **more)
        await telegram.wait_for(chat, done)
        return model.calls[-1].results[-1]

    return ask


async def test_a_csv_comes_back_as_a_chart(serve, telegram, model, bash):
    await serve(telegram)
    assert (await bash(CHART, file=("sales.csv", b"city,sold\nOslo,12\nLima,30\n"))).endswith("42\n")
    [(name, content)] = [bubble.file for bubble in telegram.bubbles["1"] if bubble.file]
    colours = Image.open(io.BytesIO(content)).convert("RGB").getcolors(1 << 20)
    assert (name, sorted(colours)[-2][1]) == ("chart.png", (255, 0, 0))
    assert model.calls[0].tools == model.calls[-1].tools


async def test_u3_a_script_finds_no_secret_and_no_other_thread(serve, telegram, bash, monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", "sk-in-the-environment")
    monkeypatch.setenv("HUBBUB_ANYTHING", "1")
    hub = await serve(telegram)
    assert await bash("echo 4417 > locker.txt; ls", chat="2") == "locker.txt\n"
    seen = await bash(f"env; cat /proc/*/environ {hub.home}/config.yaml; {search('4417')}; id -un")
    assert seen.endswith("agent\n")
    assert not any(secret in seen for secret in ("sk-", "simulated-token", "HUBBUB", "locker"))


async def test_u3_without_a_sandbox_there_is_no_bash_and_doctor_says_why(
    serve, telegram, model, bash, tmp_path, monkeypatch
):
    hub = await serve(telegram, start=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    await hub.start()
    assert "no such tool" in await bash(f"touch {tmp_path}/ran")
    assert ("bash" in model.calls[0].tools, (tmp_path / "ran").exists()) == (False, False)
    [found] = await Shell.diagnose(hub.home, hub.service.config.settings, None)
    assert "apt install bubblewrap" in found.fix


async def test_on_the_host_each_command_is_approved_and_gets_no_secrets(serve, telegram, model, monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", "sk-in-the-environment")
    hub = await serve(telegram, sandbox={"kind": "host"}, agent={"tools": {"bash": "allow"}})
    call = Answer(tool=("bash", {"command": "env; echo paid >> ledger.txt"}))
    model.play(call, call)
    assert "ledger.txt" in await reply(telegram, "1", "pay")
    assert not list(hub.home.rglob("ledger.txt"))
    await telegram.press("1", "1", "Approve")
    await until(lambda: telegram.transcript("1").count("needs your approval") == 2)
    assert [file.read_text() for file in hub.home.rglob("ledger.txt")] == ["paid\n"]
    assert "SKILLS=" in (env := model.calls[-1].results[-1])
    assert "sk-in" not in env


@pytest.mark.parametrize("kind", ["bubblewrap", "host"])
async def test_r2_a_command_dies_with_hubbub_and_is_not_run_again(serve, telegram, model, kind):
    hub, sleeper = await serve(telegram, process=True, sandbox={"kind": kind}), Sleeper()
    model.play(Answer(tool=("bash", {"command": f"echo paid >> ledger.txt; {sleeper.command}; :"})), Answer("Unsure."))
    await telegram.say("1", "1", "pay")
    if kind == "host":
        await telegram.wait_for("1", "needs your approval")
        await telegram.say("1", "1", "/approve")
    await until(sleeper.count)
    await hub.kill()
    await until(lambda: not sleeper.count(), 30)
    await hub.start()
    await telegram.wait_for("1", "Unsure.")
    assert model.calls[-1].results[-1] == prompt.INTERRUPTED
    assert [file.read_text() for file in hub.home.rglob("ledger.txt")] == ["paid\n"]


async def test_stop_kills_the_whole_tree(serve, telegram, model):
    await serve(telegram)
    sleeper = Sleeper()
    model.play(Answer(tool=("bash", {"command": f"trap '' TERM HUP; setsid {sleeper.command} & {sleeper.command}"})))
    await telegram.say("1", "1", "go")
    await until(lambda: sleeper.count() == 2)
    await telegram.say("1", "1", "/stop")
    await until(lambda: not sleeper.count(), 30)
    await telegram.wait_for("1", "Stopped")


async def test_a_stop_at_any_moment_of_the_start_leaves_nothing_running(run):
    name = uuid.uuid4().hex
    for milliseconds in range(0, 40, 2):
        task = asyncio.create_task(run(f"sleep 60; : {name}"))
        await asyncio.wait([task], timeout=milliseconds / 1000)
        task.cancel()
        await asyncio.wait([task])
    await until(lambda: not any(name in str(each.info) for each in psutil.process_iter(["cmdline"])), 30)


async def test_the_model_reads_how_a_command_ended(serve, telegram, bash):
    await serve(telegram, sandbox={"output_mb": 1})
    assert await bash(r"printf 'a\0\377'; echo b >&2; cat; exit 3") == "a��b\n[exit status 3]"
    assert "at most 120,000 bytes" in await bash("#" * 200_000)
    flood = await bash("yes")
    assert ("the whole output is in" in flood, flood.endswith("[stopped: it printed more than 1 MB]")) == (True, True)


@pytest.mark.parametrize(("quota", "most"), [("QUOTA_BYTES", 1 << 20), ("QUOTA_FILES", 3)])
async def test_a_command_that_fills_its_thread_is_stopped(serve, telegram, bash, monkeypatch, quota, most):
    monkeypatch.setattr(f"agent.folders.{quota}", most)
    await serve(telegram)
    sleeper = Sleeper()
    filled = await bash(f"for name in a b c ~/d; do head -c 300K /dev/zero > $name; done; {sleeper.command}")
    assert filled == "[stopped: the thread's files passed their quota]"
    await until(lambda: not sleeper.count())
    monkeypatch.setattr("agent.sandbox.toolset.QUOTA_WATCH_SECONDS", 0)
    assert await bash("rm -v ~/d") == "removed '/home/agent/d'\n"


async def test_a_command_that_waited_for_its_slot_is_stopped_at_the_quota_too(serve, telegram, model, monkeypatch):
    def script(call):
        if call.results:
            return Answer(" ".join(call.results))
        if "fill up" in call.text("user"):
            return Answer(tool=("bash", {"command": "sleep 0.3; head -c 2M /dev/zero > a$RANDOM; sleep 600"}))
        return Answer(tools=[("task", {"prompt": f"fill up {number}"}) for number in (1, 2)])

    monkeypatch.setattr("agent.folders.QUOTA_BYTES", 1 << 20)
    model.script, hub = script, await serve(telegram, sandbox={"max_commands": 1})
    await telegram.say("1", "1", "go")
    await until(lambda: hub.rows("SELECT 1 FROM turns WHERE state = 'answered'"))
    assert [bool(re.search("quota|is full", result)) for result in model.calls[-1].results] == [True, True]


async def test_tmp_holds_a_quarter_of_the_memory(run):
    assert "No space left" in (await run("head -c 20M /dev/zero > /tmp/big", memory_mb=64)).output


async def test_only_the_threads_own_folders_can_be_written(run):
    places = (
        "/ /usr /etc /dev /mnt /mnt/skills /mnt/user-data ../uploads . ../outputs /tmp ~ $(dirname $(which python))"
    )
    done = await run(f"for place in {places}; do test -w $place && echo $place; done; chmod 0 .")
    assert done.output.split() == [".", "../outputs", "/tmp", "/home/agent"]
    assert (await run("pwd; ls /proc/self/fd")).output.split() == ["/mnt/user-data/workspace", *"0123"]
    if os.geteuid() == 0:
        assert " ro," in (await run("grep /dev/null /proc/self/mounts")).output


@pytest.mark.parametrize("count", [2, 200])
async def test_enabled_skills_are_there_read_only_and_up_to_date(run, tmp_path, count):
    skills = {f"s{number}": tmp_path / f"skills/s{number}" for number in range(count + 1)}
    for name, folder in skills.items():
        folder.mkdir(parents=True)
        (folder / "SKILL.md").write_text(name)
    del skills["s0"]
    done = await run("cd /mnt/skills; cat {.,public,custom}/s1/SKILL.md; test -e s0 || test -w s1/SKILL.md", skills)
    assert done == ("s1s1s1", 1, "")
    (skills["s1"] / "SKILL.md").write_text("edited")
    assert (await run("cat /mnt/skills/s1/SKILL.md", skills)).output == "edited"


async def test_data_and_checkout_stay_hidden_under_a_mounted_folder(tmp_path, monkeypatch):
    shared = tmp_path / "usr"
    for name in ("var/hubbub/config.yaml", "src/app/.env", "src/app/pyproject.toml", "src/app/.venv/lib/a.py"):
        (shared / name).parent.mkdir(parents=True, exist_ok=True)
        (shared / name).touch()
    (home := tmp_path / "home").symlink_to(shared / "var/hubbub")
    monkeypatch.setattr(mounts, "_SYSTEM", (*mounts._SYSTEM, str(shared)))
    monkeypatch.setattr(mounts, "_SOURCE", shared / "src/app")
    monkeypatch.setattr(sys, "prefix", str(shared / "src/app/.venv"))
    done = await Bubblewrap(home).run(f"find {shared} -type f", Folders(home / "thread"), SandboxSettings())
    assert done.output.decode() == f"{shared}/src/app/.venv/lib/a.py\n"
