import asyncio
import json
import re
import sqlite3
import time
import uuid

from sqlalchemy import update

from storage import tables
from storage.tables.schedules import schedules
from tests.harness import reply, texts, until
from tests.simulators.model import Answer

THREADS = "/api/v1/threads"
ASK = {"tools": {"write_*": "ask"}}


def write(name="report.md", content="# Paid"):
    return Answer(tool=("write_file", {"path": f"/mnt/user-data/outputs/{name}", "content": content}))


async def new_thread(client, **given):
    return f"{THREADS}/{(await client.post(THREADS, json=given)).raise_for_status().json()['id']}"


async def say(client, thread, text, wait=True, **more):
    response = await client.post(f"{thread}/messages", params={"wait": wait}, json={"text": text, **more})
    return response.raise_for_status().json()


async def history(client, thread, **params):
    return (await client.get(f"{thread}/messages", params=params)).raise_for_status().json()["items"]


async def events(client, thread, run, after=""):
    async with client.stream("GET", f"{thread}/runs/{run['id']}/events", headers={"Last-Event-ID": after}) as stream:
        async for line in stream.aiter_lines():
            if line.startswith("data:"):
                yield json.loads(line[5:])


async def upload(client, thread, name, content):
    return (await client.post(f"{thread}/uploads", params={"name": name}, content=content)).json()["id"]


async def member(hub, telegram, user="7"):
    await reply(telegram, user, "/status")
    return hub.rows("SELECT person_id FROM identities WHERE user_id = ?", user)[0]["person_id"]


async def test_a_thread_from_start_to_end(serve, client_for, model, database_url):
    model.play(write(), Answer("Done.", extra={"reasoning_content": "Hm."}))
    client = await client_for(await serve(database={"url": database_url}))
    thread = await new_thread(client, metadata={"a": 1})
    run = await say(client, thread, "Write it", files=[await upload(client, thread, "报告 1.txt", b"facts")], key="k")
    assert (run["state"], run["text"]) == ("done", "Done.")
    assert (await say(client, thread, "Write it", key="k"))["id"] == run["id"]
    assert "main" in (await say(client, thread, "/model"))["text"]
    told = await history(client, thread)
    assert [each["role"] for each in told] == ["user", "assistant", "tool", "assistant", "file", "user", "notice"]
    assert (told[0]["files"][0]["name"], told[2]["name"], told[3]["reasoning"]) == ("报告 1.txt", "write_file", "Hm.")
    assert (await client.get(f"{thread}/files{told[4]['files'][0]['path']}")).text == "# Paid"
    assert (await client.get(f"{thread}/state")).json()["context_tokens"] > 0
    changed = (await client.patch(thread, json={"metadata": {"b": 2}})).json()
    assert (changed["title"], changed["metadata"], len(model.calls)) == ("Write it", {"a": 1, "b": 2}, 2)
    await client.patch(thread, json={"title": "Mine"})
    await new_thread(client, title="Newer")
    first = (await client.get(THREADS, params={"limit": 1})).json()
    second = (await client.get(THREADS, params={"cursor": first["next"]})).json()
    assert [each["title"] for each in first["items"] + second["items"]] == ["Newer", "Mine"]
    assert (await client.delete(thread)).status_code == 204
    assert (await client.get(thread)).status_code == 404


async def test_a_run_is_followed_live_late_and_after_a_restart(serve, client_for, model):
    model.play(
        Answer("Looking.", tool=("ls", {"path": "."})), Answer(pieces=["One ", "two"], hold=(end := asyncio.Event()))
    )
    client = await client_for(hub := await serve())
    run, live = await say(client, thread := await new_thread(client), "Count", wait=False), []
    async for event in events(client, thread, run):
        live.append(event)
        if event["type"] == "delta" and "One" in event["text"]:
            end.set()
    stored = [event for event in live if event["type"] == "message"]
    for message in (event["message"] for event in stored if event["message"]["role"] == "assistant"):
        assert "".join(each["text"] for each in live if each.get("message_id") == message["id"]) == message["text"]
    assert live[-1]["run"]["text"] == "One two"
    await hub.stop()
    await hub.start()
    rest = [event async for event in events(client, thread, run, stored[1]["cursor"]) if event["type"] != "delta"]
    assert rest == [*stored[2:], live[-1]]


async def test_a_message_is_streamed_in_one_request_that_is_kept_open_and_can_be_repeated(
    serve, client_for, model, monkeypatch
):
    monkeypatch.setattr("hub.api.streams.PING_SECONDS", 0.02)
    model.play(Answer("Slow", hold=(end := asyncio.Event())))
    client = await client_for(await serve())
    path, body, cursor = f"{await new_thread(client)}/stream", {"text": "Go", "key": "k"}, ""
    async with client.stream("POST", path, json=body) as stream:
        async for line in stream.aiter_lines():
            cursor = line[4:] if line.startswith("id: ") else cursor
            if cursor and line == ": ping":
                break
    end.set()
    rest = (await client.post(path, json=body, headers={"Last-Event-ID": cursor})).text
    assert (re.findall(r'"role":"(\w+)"', rest), len(model.calls)) == (["assistant"], 1)
    for wrong in ("x", cursor):  # a new message has none
        assert (await client.post(path, json={"text": "Again"}, headers={"Last-Event-ID": wrong})).status_code == 422
    assert len(await history(client, path.removesuffix("/stream"))) == 2


async def test_an_approval_can_be_given_as_soon_as_it_is_asked_for(serve, client_for, model):
    model.play(write(), Answer("Written."))
    client = await client_for(await serve(agent=ASK))
    thread = await new_thread(client)
    assert (await say(client, thread, "Go"))["state"] == "waiting"
    card = (await history(client, thread))[-1]
    assert (card["role"], card["open"]) == ("approval", True)
    assert (await say(client, thread, card["buttons"][0]["command"]))["text"] == "Written."
    told = await history(client, thread)
    assert not any(each["open"] or each["buttons"] for each in told)
    assert (await client.post(f"{thread}/rerun", json={"message": told[-2]["id"]})).status_code == 409


async def test_stopping_a_waiting_run_leaves_the_running_one(serve, client_for, model):
    model.play(Answer("Slow", hold=(end := asyncio.Event())))
    client = await client_for(await serve())
    running = await say(client, thread := await new_thread(client), "First", wait=False)
    await until(lambda: model.calls)
    waiting = await say(client, thread, "Second", wait=False)
    assert (await client.post(f"{thread}/runs/{waiting['id']}/stop")).json()["state"] == "stopped"
    assert (await client.get(f"{thread}/state")).json()["run"] == running["id"]
    assert (await client.post(f"{thread}/runs/{running['id']}/stop")).json()["state"] == "stopped"
    end.set()


async def test_b1_deleting_a_thread_leaves_no_word_and_no_file(serve, client_for, model):
    model.play(write("zebra.md", "zebra"), Answer("A zebra."), Answer("Slow", hold=(end := asyncio.Event())))
    client = await client_for(hub := await serve())
    thread = await new_thread(client, id=(name := str(uuid.uuid4())))
    await say(client, thread, "zebra", files=[await upload(client, thread, "zebra.txt", b"zebra")], key="k")
    await say(client, thread, "/remind in 10m to feed it")
    await say(client, thread, "/goal zebra", wait=False)
    await until(lambda: len(model.calls) == 3)
    await client.delete(thread)
    end.set()
    assert [table for table in tables.metadata.tables if "zebra" in str(hub.rows(f"SELECT * FROM {table}"))] == []
    assert [path for path in (hub.home / "files").rglob("*") if path.is_file()] == []
    assert hub.rows("SELECT state FROM schedules") == [{"state": "deleted"}]
    await new_thread(client, id=name)
    assert "ack1x" in (await say(client, thread, "ref1x", key="k"))["text"]


async def test_b1_an_admin_deletes_a_chat_on_a_platform(serve, telegram, model, client_for):
    owner = await client_for(await serve(telegram))
    await reply(telegram, "7", "zebra")
    (await owner.delete("/api/v1/conversations/1")).raise_for_status()
    assert "ack1x" in await reply(telegram, "7", "ref1x")
    assert "zebra" not in model.calls[-1].text()


async def test_going_back_copies_into_a_new_thread(serve, client_for, model):
    client = await client_for(await serve())
    earlier = [{"role": "user", "text": "I am Ada"}, {"role": "assistant", "text": "Hello"}]
    thread = await new_thread(client, messages=earlier)
    await say(client, thread, "ref1x", files=[await upload(client, thread, "a.txt", b"a")])
    await say(client, thread, "ref2x")
    told = await history(client, thread)
    page = (await client.get(f"{thread}/messages", params={"limit": 2})).json()
    assert await history(client, thread, cursor=page["next"]) + page["items"] == told
    run = (await client.post(f"{thread}/rerun", json={"message": told[2]["id"], "text": "ref3x"})).json()
    edited = f"{THREADS}/{run['thread_id']}"
    await client.get(f"{edited}/runs/{run['id']}", params={"wait": True})
    asked = model.calls[-1].text()
    assert [word in asked for word in ("I am Ada", "ref3x", "uploads/a.txt", "ref1x")] == [True, True, True, False]
    branch = f"{THREADS}/{(await client.post(f'{thread}/branch', json={'through': told[3]['id']})).json()['id']}"
    assert [each["text"] for each in await history(client, branch)] == [each["text"] for each in told[:4]]
    assert await history(client, thread) == told
    await client.delete(thread)
    assert (await client.get(f"{branch}/files/uploads/a.txt")).text == "a"


async def test_artifacts_come_in_ranges_and_never_as_pages(serve, client_for, model, tmp_path):
    model.play(write("page.html", "<b>0123456789</b>"), Answer("Made."))
    client = await client_for(hub := await serve())
    await say(client, thread := await new_thread(client), "Make it")
    part = await client.get(url := f"{thread}/files/outputs/page.html", headers={"Range": "bytes=3-6"})
    assert (part.status_code, part.text, part.headers["content-type"]) == (206, "0123", "application/octet-stream")
    assert part.headers["content-disposition"].startswith("attachment")
    await client.put(url, json={"text": "mine"})
    assert (await client.get(url)).text == "mine"
    (tmp_path / "outside").write_text("outside")
    next(hub.home.glob("files/threads/*/outputs")).joinpath("link").symlink_to(tmp_path / "outside")
    for path in ("outputs/link", "outputs", "%2e%2e/%2e%2e/outside"):
        assert (await client.get(f"{thread}/files/{path}")).status_code == 404


async def test_a_thread_is_its_persons_alone(serve, client_for, telegram):
    hub = await serve(telegram)
    owner, other = await client_for(hub), await client_for(hub, await member(hub, telegram))
    thread, theirs = await new_thread(owner), await new_thread(other)
    run, staged = await say(owner, thread, "Private"), await upload(owner, thread, "a", b"a")
    for path in ("", "/messages", "/state", "/files", f"/runs/{run['id']}/events"):
        assert (await other.get(thread + path)).status_code == 404
    assert (await other.post(THREADS, json={"id": run["thread_id"]})).status_code == 409
    assert (await other.post(f"{theirs}/messages", json={"files": [staged]})).status_code == 422
    assert len((await other.get(THREADS)).json()["items"]) == 1


async def test_bad_input_is_refused_with_its_cause(serve, client_for, monkeypatch):
    monkeypatch.setattr("hub.services.chat_files.MOST_UPLOAD_BYTES", 10)
    client = await client_for(await serve())
    thread = await new_thread(client)
    for body, cause in (({"text": " "}, "Write something"), ({"text": "a", "choices": {"model": "x"}}, "choose x")):
        assert cause in (await client.post(f"{thread}/messages", json=body)).json()["detail"]
    assert (await client.post(f"{thread}/uploads?name=a", content=b"a" * 11)).status_code == 413
    for metadata in ({"a": 2**70}, {"a": "a" * 20_000}, {"a": json.loads("[" * 30 + "]" * 30)}):
        assert (await client.post(THREADS, json={"metadata": metadata})).status_code == 422
    for url in (THREADS, f"{thread}/messages"):
        assert (await client.get(url, params={"cursor": "²"})).status_code == 422
    for odd in (rb'{"text": "\ud800"}', rb'{"text": "a", "key": "\ud800"}', rb'{"files": ["\u0000"]}'):
        sent = await client.post(f"{thread}/messages", content=odd, headers={"Content-Type": "application/json"})
        assert sent.is_client_error
    assert (await say(client, thread, "a\0b"))["state"] == "done"


async def test_an_event_is_answered_once_and_is_untrusted(serve, client_for, model):
    client = await client_for(hub := await serve())
    thread = await new_thread(client)
    event = {"thread": thread.rpartition("/")[2], "text": "/new", "source": "CI", "key": "build-1"}
    first, again = [(await client.post("/api/v1/events", json=event)).json() for _ in range(2)]
    await hub.idle()
    assert (first["trace"], len(model.calls)) == (again["trace"], 1)
    assert '"untrusted":["event"]' in hub.rows("SELECT body FROM transcript")[0]["body"]
    shown, answer = await history(client, thread)
    assert (shown["role"], shown["name"], shown["text"], answer["role"]) == ("event", "CI", "/new", "assistant")


async def test_a_text_is_posted_once_and_only_where_the_caller_is(serve, client_for, telegram):
    hub = await serve(telegram)
    await member(hub, telegram, "8")
    client = await client_for(hub, await member(hub, telegram, "7"))
    for chat, status in (("telegram:7", 202), ("me", 202), ("telegram:8", 404), ("here", 422)):
        posted = await client.post("/api/v1/events", json={"chat": chat, "text": "Deployed", "key": "1"})
        assert posted.status_code == status
    await hub.idle()
    assert (texts(telegram, "7")[1:], texts(telegram, "8")[1:]) == (["Deployed"], [])


async def test_suggestions_and_polishing_are_budgeted(serve, client_for, model):
    hub = await serve()
    client = await client_for(hub)
    thread = await new_thread(client, messages=[{"role": "user", "text": "Tides"}])
    model.play(Answer(tool=("report", {"suggestions": ["Why?"]})), Answer(tool=("report", {"text": "Explain tides."})))
    assert (await client.post(f"{thread}/suggestions")).json() == ["Why?"]
    assert (await client.post(f"{thread}/polish", json={"text": "tides??"})).json() == {"text": "Explain tides."}
    await hub.stop()
    hub.config["budgets"] = {"user_daily_tokens": 1}
    hub.save()
    await hub.start()
    assert (await client.post(f"{thread}/suggestions")).status_code == 429


async def test_an_answer_is_regenerated(serve, client_for, model):
    model.play(Answer("First"), Answer("Second"))
    client = await client_for(await serve())
    await say(client, thread := await new_thread(client), "See https://example.com")
    run = (await client.post(f"{thread}/rerun", json={"message": (await history(client, thread))[-1]["id"]})).json()
    again = f"{THREADS}/{run['thread_id']}"
    await client.get(f"{again}/runs/{run['id']}", params={"wait": True})
    assert [each["text"] for each in await history(client, again)] == ["See https://example.com", "Second"]


async def test_what_hubbub_says_unasked_is_in_the_history(serve, client_for, model):
    verdict = {"verdict": "met", "evidence": "It is there.", "progress": True}
    model.play(Answer("Done"), Answer(tool=("report", verdict)))
    client = await client_for(hub := await serve())
    await say(client, thread := await new_thread(client), "/goal a haiku")
    await hub.idle()
    assert (await history(client, thread))[-1]["text"] == "The goal is met. It is there."
    assert (await client.get(f"{thread}/state")).json()["goal"]["state"] == "met"


async def test_a_caller_gets_no_receipt_before_its_message_is_on_the_disk(serve, client_for, model):
    hub, statements, model.think = await serve(database={}), [], 600
    thread = await new_thread(client := await client_for(hub))
    await hub.service.db.write(lambda db: db.driver.set_trace_callback(statements.append))
    await say(client, thread, "hello", wait=False)
    since = " ".join(statements).partition("INSERT INTO inbox")[2]
    assert re.search("synchronous=FULL(?:(?!synchronous=NORMAL).)* PRAGMA user_version=0 RELEASE job COMMIT", since)


async def test_a_caller_whose_turn_has_begun_waits_out_a_full_disk(serve, client_for, monkeypatch):
    def full_at_first(db):
        if not refused:
            refused.append(True)
            raise sqlite3.OperationalError("database or disk is full")

    refused, client = [], await client_for(await serve(database={}))
    monkeypatch.setattr("hub.direct.sync", full_at_first)
    assert "ack1x" in (await say(client, await new_thread(client), "ref1x"))["text"]
    assert refused


async def test_a_file_that_a_job_posts_can_be_downloaded_for_as_long_as_the_thread_lasts(serve, client_for, model):
    async def posted():
        return [file for message in await history(client, thread) for file in message["files"]]

    thread = await new_thread(client := await client_for(hub := await serve()))
    await say(client, thread, "/schedule in 2h write the report")
    model.play(write(), Answer("Here it is"))
    await hub.service.db.write(lambda db: db.execute(update(schedules).values(next_at=time.time() - 1)))
    await hub.stop()
    await hub.start()
    [file] = await until(posted)
    for copy in [*(hub.home / "files/sent").iterdir(), *hub.home.glob("files/threads/*/outputs/*")]:
        copy.unlink()  # as retention will
    assert (await client.get(f"{thread}/files{file['path']}")).text == "# Paid"
