import os
import subprocess
import time

import pytest
from sqlalchemy import update

from hub.keeping import retention
from hub.keeping.settings import RetentionSettings
from storage import conversations, files, schedules_runs, turns, watching
from storage.retention import sweeps
from storage.tables import metadata
from tests.harness import reply, until
from tests.memory.helpers import read_by, request, use
from tests.operating.test_person import client_of, holding
from tests.simulators.model import Answer

DAY = 86400


@pytest.fixture(autouse=True)
def small_windows(monkeypatch):
    monkeypatch.setattr("storage.windows.ROWS", 3)


async def pass_days(hub, days, **settings):
    """Make everything that much older, and tidy up."""

    def age(db):
        for table in metadata.sorted_tables:
            times = [each for each in table.c if each.name.endswith("at") and each.name not in ("chat", "next_at")]
            if times and table.name != "processes":
                db.execute(update(table).values({each: each - days * DAY for each in times}))

    await hub.idle()
    await hub.service.db.write(age)
    for path in (hub.home / "files").rglob("*"):
        os.utime(path, (0, path.stat().st_mtime - days * DAY))
    await retention.tidy(hub.service._shop, RetentionSettings(**settings))


def counts(hub, *tables):
    return [hub.rows(f"SELECT count(*) AS n FROM {table}")[0]["n"] for table in tables]


async def web_chat(client, *texts):
    thread = f"/threads/{(await client.post('/threads', json={})).json()['id']}"
    for text in texts:
        (await client.post(f"{thread}/messages", params={"wait": True}, json={"text": text})).raise_for_status()
    return thread


def test_deleting_a_row_never_reads_a_whole_table():
    swept = {change.table for change in sweeps(0, 0)}
    for table in metadata.sorted_tables:
        indexes = [*table.indexes, *(each for each in table.constraints if "Unique" in type(each).__name__)]
        leading = {index.columns[0] for index in indexes}
        assert [
            key.parent for key in table.foreign_keys if key.column.table in swept and key.parent not in leading
        ] == []


async def test_finished_rows_and_files_go_and_conversations_stay(serve, telegram, model, database_url):
    hub = await serve(telegram, database={"url": database_url})
    await reply(telegram, "1", "ref1x", file=("notes.txt", b"my notes"))
    await use(telegram, model, "1", "write_file", path="/mnt/user-data/outputs/o.txt", content="made")
    await hub.idle()
    await reply(telegram, "1", "/schedule every day at 8:30 write it")
    await reply(telegram, "1", "/schedule every day at 9:30 keep it")
    await reply(telegram, "1", "/schedule run 1")
    await until(lambda: hub.rows("SELECT 1 FROM schedule_posts WHERE state = 'settled'"))
    await reply(telegram, "1", "/schedule delete 1")
    command = await telegram.say("1", "1", "/status")
    await telegram.say("50", "1", "chatter", group=True, mention=False)
    await until(lambda: hub.rows("SELECT 1 FROM inbox WHERE state = 'overheard'"))
    async with client_of(hub, 1) as client:
        kept, deleted = await web_chat(client, "hello", "/status"), await web_chat(client, "bye")
        await client.post(f"{kept}/uploads", params={"name": "s.txt"}, content=b"staged")
        await client.delete(deleted)
        shown = [message["text"] for message in (await client.get(f"{kept}/messages")).json()["items"]]
        for name in ("scratch/left", "incoming/999.0"):
            (hub.home / "files" / name).touch()
        await hub.idle()
        received, sent, said = counts(hub, "inbox", "outbox", "transcript")

        await pass_days(hub, 11)
        await telegram.redeliver(command)
        await reply(telegram, "1", "/help")
        assert counts(hub, "inbox", "outbox") == [received - 1 + 1, sent + 1]  # the chatter went, and /help came
        assert {path.parent.name for path in hub.home.glob("files/*/*")} == {"threads", "sent"}

        await pass_days(hub, 400)
        assert counts(hub, "inbox", "outbox", "turns", "schedules", "audit", "transcript") == [5, 2, 5, 1, 0, said]
        assert counts(hub, "schedule_runs", "schedule_posts") == [0, 0]
        assert {path.parent.name for path in hub.home.glob("files/*/*")} == {"threads"}
        assert [message["text"] for message in (await client.get(f"{kept}/messages")).json()["items"]] == shown
        [first, *_] = hub.rows("SELECT trace FROM inbox ORDER BY id")
        assert (await client.get(f"/messages/{first['trace']}")).json()["entries"][0]["text"] == "ref1x"
    assert "ref1x" in await request(telegram, model, "1", "ref2x")
    assert [path.read_bytes() for path in hub.home.glob("files/threads/*/uploads/*")] == [b"my notes"]


@pytest.mark.parametrize("state", ["parked", "dead"])
async def test_what_was_not_delivered_is_kept_however_old(serve, telegram, model, state):
    hub = await serve(telegram)
    await use(telegram, model, "1", "write_file", path="/mnt/user-data/outputs/o.txt", content="made")
    await hub.idle()
    unsent = update(metadata.tables["outbox"]).values(state=state, parts_sent=0)
    await hub.service.db.write(lambda db: db.execute(unsent))
    before = counts(hub, "inbox", "outbox")
    await pass_days(hub, 1000, conversation_days=1)
    assert counts(hub, "inbox", "outbox") == before
    assert [path.read_text() for path in hub.home.glob("files/sent/*")] == ["made"]
    if state == "dead":
        async with client_of(hub, 1) as owner:
            answer, file = (await owner.get("/dead-letters")).json()["items"]
            (await owner.post(f"/dead-letters/{file['id']}/retry")).raise_for_status()
            (await owner.delete(f"/dead-letters/{answer['id']}")).raise_for_status()
        await pass_days(hub, 31)
        assert (len(telegram.bubbles["1"]), counts(hub, "outbox")) == (3, [0])


async def test_the_counters_never_fall_and_the_leases_of_sandboxes_stay(serve, telegram):
    hub = await serve(telegram)
    (lease := hub.home / "cache/sandboxes/e2b/1-a").parent.mkdir(parents=True)
    lease.touch()
    os.utime(lease, (0, 0))
    await reply(telegram, "1", "ref1x")
    await hub.idle()
    before = await hub.service.db.read(watching.spent)
    await hub.service.db.write(lambda db: db.execute(update(metadata.tables["spending"]).values(day="2001-01-01")))
    await pass_days(hub, 1000, conversation_days=1)
    assert before[0][1] and await hub.service.db.read(watching.spent) == before
    assert counts(hub, "spending") == [1] and lease.exists()


async def test_a_sub_agents_steps_stay_as_long_as_their_thread(serve, telegram, model):
    hub = await serve(telegram)
    await reply(telegram, "1", "ref1x")
    await hub.idle()

    def branch(db):
        apart = turns.Turn(1, conversations.new_thread(db, 1, parent_turn_id=1), 0, 0, 0)
        turns.append(db, apart, [("user", {"text": "a zebra"})])

    await hub.service.db.write(branch)
    await pass_days(hub, 80)
    await reply(telegram, "1", "still here")
    await pass_days(hub, 80, conversation_days=90)
    assert holding(hub, ["zebra"])
    await pass_days(hub, 20, conversation_days=90)
    assert counts(hub, "transcript") == [0]


@pytest.mark.parametrize("in_console", [False, True])
async def test_a_run_that_has_left_its_jobs_history_goes_and_its_post_stays(
    serve, telegram, model, database_url, monkeypatch, in_console
):
    monkeypatch.setattr(schedules_runs, "_OLDEST_KEPT", schedules_runs._OLDEST_KEPT.offset(0))  # a history of one run
    hub = await serve(telegram, database={"url": database_url})
    async with client_of(hub, 1) as client:
        chat = await web_chat(client)

        async def command(text):
            if in_console:
                await client.post(f"{chat}/messages", params={"wait": True}, json={"text": text})
            else:
                await reply(telegram, "1", text)
            await hub.idle()
            await until(lambda: not hub.rows("SELECT 1 FROM schedule_posts WHERE state != 'settled'"))

        await command("/schedule every 400d look")
        for animal, post in (("zebra", "First post"), ("llama", "NOTHING_TO_REPORT"), ("okapi", "Last post")):
            write = Answer(tool=("write_file", {"path": "notes", "content": animal}))
            model.play(Answer(tool=("task", {"prompt": animal})), write, Answer(animal), Answer(post))
            await command("/schedule run 1")
        await pass_days(hub, 29)
        assert holding(hub, ["zebra"])
        await pass_days(hub, 2)
        assert holding(hub, ["zebra", "llama"]) == {} and holding(hub, ["okapi"])
        assert len(hub.rows("SELECT 1 FROM inbox WHERE kind = 'job'")) == 2  # those that posted
        assert not in_console or "First post" in (await client.get(f"{chat}/messages")).text
        await command("and now?")
    assert "First post" in model.calls[-1].text()


async def test_no_folder_that_a_command_made_holds_up_the_rest(serve, telegram, monkeypatch):
    hub = await serve(telegram)
    for chat in "123":
        await reply(telegram, chat, "ref1x", file=("notes.txt", b"my notes"))
    stuck, deep, _ = (hub.home / f"files/threads/{number}" for number in "123")
    await hub.idle()
    await pass_days(hub, 100)
    subprocess.run(["mkdir", "-p", deep / ("a/" * 1500)], check=True)
    (deep / "a/link").symlink_to(stuck)
    (deep / "a/a").chmod(0)

    def refusing(folder, remove=files.remove_folder):
        if folder == stuck:
            raise OSError("it is another user's")
        remove(folder)

    monkeypatch.setattr(files, "remove_folder", refusing)
    await retention.tidy(hub.service._shop, RetentionSettings(conversation_days=90))
    assert [*stuck.parent.iterdir()] == [stuck] and (stuck / "uploads/notes.txt").exists()
    assert hub.rows("SELECT DISTINCT thread_id FROM transcript") == [{"thread_id": 1}]  # so it is tried again


async def test_idle_threads_go_when_the_admin_says_so(serve, telegram, model, database_url, monkeypatch):
    monkeypatch.setattr("agent.memory.past.INDEX_SECONDS", 0)
    hub = await serve(telegram, database={"url": database_url})
    await reply(telegram, "1", "a zebra", file=("notes.txt", b"a zebra"))
    await use(telegram, model, "1", "remember", fact="Likes tea", replaces=[])
    await reply(telegram, "2", "a llama")
    async with client_of(hub, 1) as client:
        idle = await web_chat(client, "a zebra", "/status")
        await read_by(hub, "index")
        await pass_days(hub, 80, conversation_days=90)
        await reply(telegram, "2", "still here")
        assert holding(hub, ["zebra"])
        await pass_days(hub, 20, conversation_days=90)
        assert holding(hub, ["zebra"]) == {} and (await client.get(idle)).status_code == 404
    assert counts(hub, "turns") == [2]
    searchable = (
        "SELECT DISTINCT s.scope FROM memory_postings JOIN memory_shelves s ON s.id = shelf_id AND kind = 'past'"
    )
    assert len(hub.rows(searchable)) == 1
    sent = await request(telegram, model, "1", "do I like tea?")
    assert "zebra" not in sent and "Likes tea" in sent
    assert "a llama" in await request(telegram, model, "2", "and me?")


async def test_the_service_tidies_up_by_itself(serve, monkeypatch):
    monkeypatch.setattr(retention, "FIRST_SECONDS", 0)
    monkeypatch.setattr(retention, "EVERY_SECONDS", 0.05)
    hub = await serve()
    (left := hub.home / "files/scratch/left").touch()
    (in_use := hub.home / "files/scratch/in use").touch()
    os.utime(left, (0, time.time() - DAY))
    await until(lambda: not left.exists())
    assert in_use.exists()
