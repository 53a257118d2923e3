import asyncio
import inspect
import json
import socket
import sys

import pytest

from hub import AsyncClient, Client, HubbubError, direct
from hub.client import calls
from tests.harness import until
from tests.simulators.model import Answer


async def program(hub, code, *args):
    """Start a user's script on the hub's home."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), asyncio.subprocess.PIPE)
    return await asyncio.create_subprocess_exec(sys.executable, "-c", code, *args, env=hub.env, **pipes)


def text_of(events):
    text = ""
    for event in events:
        if event.type == "delta":
            text = event.text if event.restart else text + event.text
    return text


async def test_clients_share_a_service_that_ends_with_the_last(serve, model):
    hub = await serve(start=False)
    async with AsyncClient(hub.home) as second:
        async with AsyncClient(hub.home) as first:
            run = await first.chat("ref1x")
        assert (run.state, run.text[-5:]) == ("done", "ack1x")
        events = [event async for event in second.stream("ref2x", thread=run.thread_id)]
        assert text_of(events) == events[-1].run.text
        assert [each.role for each in (await second.history(run.thread_id)).items] == ["user", "assistant"] * 2
    await hub.start()  # the lock is free
    with pytest.raises(HubbubError, match="closed"):
        await second.models()


async def test_the_blocking_client_works_in_a_deep_folder(serve, model, tmp_path):
    hub = await serve(start=False)
    deep = hub.home.rename(tmp_path / ("deep" * 30))

    def use():
        with Client(deep) as client:
            run = client.chat("ref1x")
            assert next(client.follow(run)).message.text == "ref1x"  # and is dropped halfway
            assert text_of(client.stream("ref2x", thread=run.thread_id)).endswith("ack2x")
            assert client.rename_thread(run.thread_id, "Mine").title == "Mine"
            client.delete_thread(run.thread_id)
            assert client.threads().items == []
            assert (deep / "api.sock").stat().st_mode & 0o777 == 0o600
        with pytest.raises(HubbubError, match="closed"):
            client.threads()

    await asyncio.to_thread(use)


def test_both_clients_have_every_method_and_the_services_limit():
    public = [{name for name in vars(kind) if not name.startswith("_")} for kind in (Client, AsyncClient)]
    assert public[0] == public[1]
    assert inspect.signature(Client.chat) == inspect.signature(AsyncClient.chat)
    assert calls.MOST_UPLOAD_BYTES == direct.MOST_UPLOAD_BYTES


HOST = """
import asyncio, json, logging, os, signal, sys, structlog, hub
assert not {"aiohttp", "pydantic", "hub.client"} & sys.modules.keys()
moved = []
sys.addaudithook(lambda event, args: event == "os.chdir" and moved.append(args))
logging.basicConfig(level="ERROR")
structlog.configure(processors=[structlog.processors.JSONRenderer()], logger_factory=structlog.ReturnLoggerFactory())
def host():
    signals = [signal.getsignal(number) for number in signal.valid_signals()]
    return [*logging.root.handlers], logging.root.level, structlog.get_config(), signals, type(asyncio.new_event_loop())
before = host()
client = hub.Client()
print(json.dumps([client.chat("ref1x").text[-5:], host() == before, moved]))
"""


async def test_embedding_leaves_the_host_program_as_it_was_and_needs_no_close(serve):
    out, err = await (await program(await serve(start=False), HOST)).communicate()
    assert (err.decode(), json.loads(out)) == ("", ["ack1x", True, []])


async def test_a_client_takes_over_when_the_program_that_ran_the_service_ends(serve, model):
    hub = await serve(start=False)
    other = await program(hub, "import hub\nwith hub.Client(): print(flush=True); input()")
    await other.stdout.readline()
    model.play(Answer("Half an answer", hold=asyncio.Event()), Answer("Half an answer, and the rest."))
    async with AsyncClient(hub.home) as client:
        events = []
        async for event in client.stream("go"):
            events.append(event)
            if event.type == "delta" and other.returncode is None:
                await other.communicate(b"\n")
    assert text_of(events) == events[-1].run.text == "Half an answer, and the rest."
    assert [event.message.role for event in events if event.type == "message"].count("user") == 1


async def test_programs_that_start_together_are_all_answered(serve):
    hub = await serve(start=False)
    code = "import hub, sys\nwith hub.Client() as client: print(client.chat(sys.argv[1]).text[-5:])"
    started = [await program(hub, code, f"ref{number}x") for number in (1, 2)]
    assert [(await each.communicate())[0] for each in started] == [b"ack1x\n", b"ack2x\n"]


async def test_a_waiting_chat_outlasts_a_restart_and_is_stored_once(serve, model):
    hub = await serve()
    model.play(Answer("lost", hold=asyncio.Event()), Answer("Paris."))
    async with AsyncClient(hub.home) as client:
        asking = asyncio.create_task(client.chat("The capital of France?"))
        await until(lambda: model.calls)
        await hub.stop()
        assert (await asking).text == "Paris."
    assert len(hub.rows("SELECT 1 FROM inbox")) == 1


async def test_files_go_in_and_come_out(serve, model, tmp_path):
    (notes := tmp_path / "a b?#%.txt").write_text("笔记")
    path = "/mnt/user-data/outputs/报告 1%.md"
    model.play(Answer(tool=("write_file", {"path": path, "content": "done"})), Answer("Written."))
    async with AsyncClient((await serve()).home) as client:
        thread = (await client.create_thread()).id
        await client.chat("Read these", thread=thread, files=[notes, await client.upload(thread, b"\0\1", "raw.bin")])
        found = {file.name: await client.download(thread, file) for file in await client.files(thread)}
        assert sorted(found.values()) == [b"\0\1", b"done", "笔记".encode()]
        assert await client.download(thread, "outputs/报告 1%.md") == b"done"


async def test_a_run_is_stopped_and_a_key_is_used_once(serve, model):
    model.play(Answer("Long", hold=asyncio.Event()))
    async with AsyncClient((await serve()).home) as client:
        run = await client.send("go", key="one")
        assert (await client.send("go", key="one", thread=run.thread_id)).id == run.id
        await until(lambda: model.calls)
        await client.stop(run)
        assert (await client.run(run.thread_id, run.id, wait=True)).state == "stopped"


async def test_models_skills_goals_and_schedules(serve, model):
    async with AsyncClient((await serve(start=False)).home) as client:
        assert [each.name for each in await client.models()] == ["main"]
        assert [each.default for each in await client.agents()] == [True]
        skill = next(each for each in await client.skills() if each.on)
        assert not (await client.switch_skill(skill.name, on=False)).on

        job = await client.schedule("every day at 9am", "Stretch", reminder=True)
        assert (await client.change_schedule(job.id, "pause")).state == "paused"
        assert ([each.text for each in await client.schedules()], await client.schedule_runs(job.id)) == (
            ["Stretch"],
            [],
        )
        await client.delete_schedule(job.id)
        assert await client.schedules() == []

        thread = (await client.create_thread()).id
        await client.set_goal(thread, "The report is written")
        assert (await client.goal(thread)).text == "The report is written"
        await client.clear_goal(thread)
        assert await client.goal(thread) is None


async def test_memory_is_listed_past_one_page(serve):
    async with AsyncClient((await serve()).home) as client:
        facts = [await client.remember(f"第{number}号") for number in range(52)]
        await client.forget(facts[0].id)
        assert {fact.id for fact in await client.memory()} == {fact.id for fact in facts[1:]}


async def test_a_remote_service_takes_a_token(serve, client_for):
    hub = await serve()
    url, token = hub.service.config.settings.server.url, (await client_for(hub)).token
    async with AsyncClient(url=url, token=token) as client:
        assert (await client.chat("ref1x")).text.endswith("ack1x")
    async with AsyncClient(url=url, token="wrong") as client:
        with pytest.raises(HubbubError, match="token") as refused:
            await client.threads()
    assert refused.value.status == 401


async def test_whatever_fails_is_one_error_that_names_the_cause(serve, model, tmp_path):
    model.play(Answer("No such key", status=401))
    async with AsyncClient((await serve()).home) as client:
        for cause, attempt in {
            "Write something": lambda: client.chat(" "),
            "cannot choose nope": lambda: client.chat("hi", model="nope"),
            "thread": lambda: client.history("my thread"),
            "missing.txt": lambda: client.chat("hi", files=[tmp_path / "missing.txt"]),
            "not valid JSON": lambda: client.chat("\ud800"),
            "limit": lambda: client.threads(limit=0),
        }.items():
            with pytest.raises(HubbubError, match=cause):
                await attempt()
        with pytest.raises(HubbubError) as failed:
            await client.chat("hi")
        assert failed.value.run.state == "failed"

    (tmp_path / "config.yaml").write_text("modles: []")
    with pytest.raises(HubbubError, match="modles"):
        async with AsyncClient(tmp_path):
            pass
    with pytest.raises(HubbubError, match="token"):
        Client(url="http://127.0.0.1")
    with socket.socket() as deaf, pytest.raises(HubbubError, match="does not answer"):
        deaf.bind(("127.0.0.1", 0))
        async with AsyncClient(url=f"http://127.0.0.1:{deaf.getsockname()[1]}", token="any") as client:
            await client.threads()
