"""Several real processes on one PostgreSQL database."""

import asyncio
import json
import os
import signal

import asyncpg
import httpx
import pytest

from tests.harness import reply, texts, until
from tests.simulators.model import Answer
from tests.simulators.wecom import WeCom


@pytest.fixture
async def cluster(serve, postgres):
    """`await cluster([platform], "", "turns")` starts one process for each role, in that order."""
    hubs = []

    async def start(platforms, *roles, **config):
        first = await serve(
            *platforms, process=True, start=False, database={"url": postgres.ready_database()}, **config
        )
        hubs.extend(first.peer(*(("--only", role) if role else ())) for role in roles)
        for batch in (hubs[:1], hubs[1:]) if roles[0] != "channels" else (hubs,):
            for hub in batch:
                await hub.start()
            for hub in batch:
                await until(lambda hub=hub: "Hubbub is running" in hub.log)
                await hub.connected()
        return hubs

    yield start
    for hub in hubs:
        await hub.stop()


def api(hub, token):
    return httpx.AsyncClient(
        base_url=f"http://127.0.0.1:{hub.port}/api/v1", headers={"Authorization": f"Bearer {token}"}, timeout=60
    )


async def test_a_turn_streams_stops_and_asks_across_processes(cluster, telegram, slack, model):
    front, worker = await cluster([telegram, slack], "channels", "turns", agent={"tools": {"write_*": "ask"}})
    words = " ".join("éé" for _ in range(700))  # escaped, more than one notification holds
    model.play(Answer(pieces=["Once ", "upon ", words], hold=(hold := asyncio.Event())))
    await slack.say("1", "1", "tell")
    await slack.wait_for("1", f"Once upon {words[:300]}")
    hold.set()
    await front.idle()
    assert texts(slack, "1") == [f"Once upon {words}"]

    model.play(Answer("thinking aloud", hold=asyncio.Event()))
    await telegram.say("1", "1", "go")
    await until(lambda: "thinking aloud" in telegram.drafts["1"])
    assert "Stopped" in await reply(telegram, "1", "/stop")

    model.play(Answer(tool=("write_file", {"path": "a.txt", "content": "paid"})), Answer("written"))
    await reply(telegram, "1", "write")
    await telegram.press("1", "1", "Approve")
    await telegram.wait_for("1", "written")
    assert [file.read_text() for file in front.home.glob("files/threads/*/workspace/*")] == ["paid"]

    await reply(telegram, "2", "/remind in 1s water the plants")
    await telegram.wait_for("2", "⏰ water the plants")
    await reply(telegram, "2", "ref1x")
    assert "⏰ water the plants" in model.calls[-1].text("assistant")
    assert "delivered" not in worker.log


async def test_what_one_process_changes_holds_in_another(cluster, telegram, model):
    front, _ = await cluster([telegram], "channels", "turns", budgets={"user_daily_tokens": 10**6})
    await reply(telegram, "1", "ref1x")
    await reply(telegram, "1", "/memory add my locker code is 4417")
    await reply(telegram, "1", "what is my locker code?")
    assert "4417" in model.calls[-1].text()
    await reply(telegram, "1", "/memory forget 1")
    await reply(telegram, "1", "what is my locker code?")
    assert "4417" not in model.calls[-1].text()

    (folder := front.home / "made" / "haiku").mkdir(parents=True)
    (folder / "SKILL.md").write_text("---\nname: haiku\ndescription: Writes haiku.\n---\nFive, seven, five.\n")
    code, out, err = await front.cli("skills", "install", str(folder))
    assert code == 0, out + err

    async def knows_the_skill():
        await reply(telegram, "1", "hello")
        return "Writes haiku" in model.calls[-1].text("system")

    await until(knows_the_skill)
    front.config["budgets"] = {"user_daily_tokens": 1}
    front.save()
    asked = len(model.calls)
    await reply(telegram, "1", "hello")
    assert len(model.calls) == asked


async def test_an_api_stream_follows_a_turn_in_another_process(cluster, model):
    front, worker = await cluster([], "channels", "turns")
    token = (await front.cli("token", "create"))[1].strip()
    model.play(Answer(pieces=["Hello ", "there"], hold=(hold := asyncio.Event())))
    async with api(front, token) as here, api(worker, token) as there:
        thread = (await there.post("/threads", json={})).json()["id"]
        run = (await there.post(f"/threads/{thread}/messages", json={"text": "hi"})).json()["id"]
        shown, last = "", None
        async with here.stream("GET", f"/threads/{thread}/runs/{run}/events", timeout=60) as stream:
            async for line in stream.aiter_lines():
                if line.startswith("data:") and (last := json.loads(line[5:]))["type"] == "delta":
                    shown += last["text"]
                if shown == "Hello there":
                    hold.set()
    assert (last["run"]["state"], last["run"]["text"]) == ("done", "Hello there")


@pytest.mark.parametrize("harm", [signal.SIGKILL, signal.SIGSTOP])
async def test_the_channel_and_the_turn_are_taken_over(cluster, telegram, model, harm):
    first, second = await cluster([telegram], "", "channels")
    model.play(Answer("from the first", hold=(hold := asyncio.Event())))
    await telegram.say("1", "1", "ref1x")
    await until(lambda: model.calls)
    first.process.send_signal(harm)
    await telegram.say("2", "2", "ref2x")

    async def nobody_runs_turns():
        return "turns" in await second.health()

    await until(nobody_runs_turns)
    await (third := first.peer("--only", "turns")).start()
    try:
        await telegram.wait_for("1", "ack1x")
        await telegram.wait_for("2", "ack2x")
        if harm == signal.SIGSTOP:
            hold.set()
            first.process.send_signal(signal.SIGCONT)
            await until(lambda: first.log.count("Hubbub is running") == 2)  # it starts afresh, as one of them
        await second.idle()
    finally:
        await third.stop()
    assert (len(texts(telegram, "1")), len(texts(telegram, "2"))) == (1, 1)
    assert "from the first" not in str(second.rows("SELECT body FROM transcript"))


async def test_a_rolling_restart_loses_nothing(cluster, telegram, model):
    hubs, model.think, model.words, sent = await cluster([telegram], "", ""), 0.2, 1, []

    async def talk():
        while True:
            sent.append(len(sent))
            await telegram.say(chat := str(sent[-1] % 3 + 1), chat, f"ref{sent[-1]}x")
            await asyncio.sleep(0.2)

    talking = asyncio.create_task(talk())
    for hub in hubs:
        await until(lambda: len(sent) > 3)
        assert await hub.signal(signal.SIGTERM) == 0
        await hub.start()
        await hub.connected()
    talking.cancel()
    for number in sent:
        await telegram.wait_for(str(number % 3 + 1), f"ack{number}x")
    await hubs[0].idle()
    assert sum(telegram.transcript(chat).count("ack") for chat in "123") == len(sent)
    assert not any("silent" in hub.log or "Traceback" in hub.log for hub in hubs)
    await until(lambda: not hubs[0].rows("SELECT 1 FROM dbos.workflow_status"))


async def test_work_that_a_dead_process_never_announced_is_found(cluster, telegram, model):
    first, second = await cluster([telegram], "", "turns")
    await reply(telegram, "1", "ref1x")
    await first.idle()
    await until(lambda: not first.rows("SELECT 1 FROM dbos.workflow_status WHERE status = 'PENDING'"))
    first.rows("UPDATE outbox SET state = 'pending', parts_sent = 0")  # as if committed, with no news of it yet
    await second.signal(signal.SIGKILL)
    await until(lambda: len(texts(telegram, "1")) == 2)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can freeze one of the server's sessions")
async def test_a_stop_arrives_although_the_workers_listener_has_gone_silent(cluster, telegram, model):
    front, _ = await cluster([telegram], "channels", "turns")
    model.play(Answer("slow", hold=asyncio.Event()))
    await telegram.say("1", "1", "go")
    await until(lambda: model.calls)
    listener = "SELECT pid FROM pg_stat_activity JOIN processes ON name = application_name WHERE works AND query LIKE ?"
    [session] = await until(lambda: front.rows(listener, "SELECT pg_notify%"))
    os.kill(session["pid"], signal.SIGSTOP)
    try:
        assert "Stopped" in await reply(telegram, "1", "/stop")
        assert "ack1x" in await reply(telegram, "1", "ref1x")
    finally:
        os.kill(session["pid"], signal.SIGCONT)


async def test_a_message_survives_a_rival_that_makes_the_same_person(serve, postgres, telegram):
    hub = await serve(telegram, database={"url": postgres.ready_database()})
    rival = await asyncpg.connect(hub.database_url)
    async with rival.transaction():
        await rival.execute("""
            WITH made AS (INSERT INTO people (workspace_id, name, role, language, locale)
                VALUES (1, 'Ana', 'member', '', '') RETURNING id)
            INSERT INTO identities (workspace_id, realm, user_id, person_id, own_person_id, paired, standing)
                SELECT 1, 'telegram', '1', id, id, false, '' FROM made""")
        await telegram.say("1", "1", "ref1x")
        await until(lambda: hub.rows("SELECT 1 FROM pg_locks WHERE NOT granted"))
    await rival.close()
    await telegram.wait_for("1", "ack1x")


async def test_a_platform_with_one_connection_is_not_fought_over(cluster, running, model):
    wecom = await running(WeCom())
    front, worker = await cluster([wecom], "channels", "turns")
    await wecom.say("1", "1", "", file=("notes.txt", b"plum"))
    await wecom.wait_for("1", "quick brown fox")
    assert [file.read_text() for file in front.home.glob("files/threads/*/uploads/*")] == ["plum"]
    assert "channel is down" not in front.log + worker.log


async def test_one_busy_chat_leaves_slots_to_the_others(serve, postgres, slack, model):
    limits, hold = {"max_turns": 3, "max_turns_per_chat": 2}, asyncio.Event()
    await serve(slack, queue=limits, database={"url": postgres.ready_database()})
    model.script = lambda call: Answer(model.acknowledge(call).text, hold=None if "9" in call.open_refs else hold)
    for number in range(6):
        await slack.say("7", "1", f"ref{number}x", group=True)
    await until(lambda: len(model.calls) == 2)
    await slack.say("2", "2", "ref9x")
    await slack.wait_for("2", "ack9x")
    hold.set()
    for number in range(6):
        await slack.wait_for("7", f"ack{number}x")


async def test_a_conversation_with_much_to_do_gives_its_slot_up(serve, postgres, telegram, model):
    await serve(telegram, queue={"max_turns": 1}, database={"url": postgres.ready_database()})
    model.play(Answer("first", hold=(hold := asyncio.Event())))
    for number in range(30):
        await telegram.say("7", str(1 + number % 2), f"ref{number}x", group=True)
    await until(lambda: model.calls)
    await telegram.say("2", "2", "ref99x")
    await until(lambda: not telegram.pending)
    hold.set()
    assert await telegram.wait_for("2", "ack99x") < await telegram.wait_for("7", "ack29x")


async def test_a_second_process_needs_no_port_of_its_own_but_the_same_home(serve, postgres):
    first = await serve(process=True, database={"url": (url := postgres.new_database())})
    await until(lambda: "Hubbub is running" in first.log)
    code, _, err = await (await serve(start=False, database={"url": url})).cli("serve")
    assert (code, "mount one folder for all" in err) == (1, True)
    second = first.peer()
    second.arguments, second.own_port = (), None
    await second.start()
    try:
        await until(lambda: "Other processes on this database: 1" in second.log)
        await first.signal(signal.SIGTERM)

        async def answers():
            return (await second.health())["status"] == "ok"

        await until(answers)
        assert (await second.cli("chat", "--print", "/status"))[0] == 0
    finally:
        await second.stop()


async def test_a_role_needs_a_cluster(serve):
    code, _, err = await (await serve(start=False, database={})).cli("serve", "--only", "turns")
    assert (code, "database.url" in err) == (1, True)
