import asyncio
import json
import stat
import zipfile
from contextlib import asynccontextmanager

import httpx

from agent.mcp.toolset import Mcp
from storage import personal, tokens, turns
from storage.tables import metadata
from tests.harness import reply, until
from tests.memory.helpers import link, request, use
from tests.simulators.model import Answer
from tests.skills.making import skill_text, turn

ADA, BOB, GROUP = "7770001", "2", "50"
WORDS = ["zebra", "Person7770001"]  # all that Ada says has a zebra in it


def person(hub, user):
    return hub.rows("SELECT person_id FROM identities WHERE user_id = ?", user)[0]["person_id"]


@asynccontextmanager
async def client_of(hub, person_id):
    headers = {"Authorization": f"Bearer {await hub.service.db.write(tokens.issue, 'api', person_id)}"}
    async with httpx.AsyncClient(base_url=f"http://127.0.0.1:{hub.port}/api/v1", headers=headers, timeout=60) as client:
        yield client


def holding(hub, words):
    """The tables and files in which any of these words is."""
    places = {name: str(hub.rows(f"SELECT * FROM {name}")) for name in metadata.tables}
    files = [path for folder in ("files", "drafts") for path in (hub.home / folder).rglob("*") if path.is_file()]
    places |= {str(path): path.name + path.read_text() for path in files}
    return {place: word for place, text in places.items() for word in words if word in text}


def test_every_column_that_can_name_a_person_is_handled():
    """Add a new one to storage/personal.py, so that it is exported and erased."""
    naming = {
        column
        for table in metadata.tables.values()
        for column in table.c
        if any(key.column.table.name in ("people", "identities") for key in column.foreign_keys)
        or {"person", "user", "owner", "author", "sender", "scope"} & set(column.name.split("_"))
        if column.type.python_type is not bool
    }
    assert set(map(str, naming)) == set(map(str, [*personal.DELETED, *personal.EMPTIED, *personal.KEPT]))


async def test_a_person_is_exported_and_then_erased_everywhere(serve, telegram, slack, model, database_url, tmp_path):
    hub = await serve(telegram, slack, database={"url": database_url})
    await reply(telegram, BOB, f"/start {hub.service.admin_code}")
    await reply(telegram, BOB, "my own llama")
    await reply(telegram, ADA, "a private zebra", file=("zebra.txt", b"an uploaded zebra"))
    await reply(slack, "5", "a zebra on Slack")
    await link(telegram, slack, ADA, "5")
    await reply(telegram, ADA, "/memory add I ride a zebra")
    await reply(telegram, ADA, "/schedule every day at 8:30 feed the zebra")
    await use(telegram, model, ADA, "write_file", path="/mnt/user-data/outputs/o.txt", content="a drawn zebra")
    await hub.idle()
    draft = ("write_file", {"path": "groom/SKILL.md", "content": skill_text("groom", body="Brush the zebra.")})
    await turn(telegram, model, draft, ("save_skill_draft", {"path": "groom"}), text="/skill-creator groom", chat=ADA)
    await hub.idle()
    ada = person(hub, ADA)
    await next(each for each in hub.service._agent.toolsets if isinstance(each, Mcp)).set_secret(ada, "KEY", "s3cret")

    await reply(telegram, GROUP, "/history on", BOB, group=True)
    await reply(telegram, GROUP, "a zebra for the group", ADA, group=True, file=("g.txt", b"a shared zebra"))
    await use(telegram, model, GROUP, "remember", ADA, group=True, fact="The mascot is a zebra", replaces=[])
    await hub.idle()
    aside = await telegram.say(GROUP, ADA, "an overheard zebra", group=True, mention=False)
    await telegram.say(GROUP, "3", "an overheard alpaca", group=True, mention=False)
    await reply(telegram, GROUP, "a group llama", BOB, group=True, reply_to_message=telegram.message(aside))
    assert "zebra" in await use(telegram, model, GROUP, "chat_history", BOB, group=True)
    await hub.idle()
    [last] = hub.rows("SELECT id, thread_id FROM turns ORDER BY id DESC LIMIT 1")
    summary = {"text": "They spoke of a zebra.", "through": 0}
    await hub.service.db.write(turns.add_summary, last["thread_id"], last["id"], summary)
    assert "zebra" in await request(telegram, model, GROUP, "again", BOB, group=True)

    async with client_of(hub, ada) as hers, client_of(hub, person(hub, BOB)) as admin:
        thread = f"/threads/{(await hers.post('/threads', json={'title': 'a zebra title'})).json()['id']}"
        await hers.post(f"{thread}/messages", params={"wait": True}, json={"text": "a zebra on the web"})
        await hers.post(f"{thread}/uploads", params={"name": "s.txt"}, content=b"a staged zebra")
        (await admin.put(f"/people/{ada}/budget", json={"tokens": 10**6})).raise_for_status()
        await hub.idle()

        code, _, err = await hub.cli("person", "export", str(ada), str(file := tmp_path / "ada.zip"))
        assert code == 0 and stat.S_IMODE(file.stat().st_mode) == 0o600, err
        with zipfile.ZipFile(file) as archive:
            everything = "".join(archive.read(name).decode() for name in archive.namelist())
            assert len(json.loads(archive.read("person.json"))["identities"]) == 2
        for each in ("private", "uploaded", "ride a", "drawn", "shared", "mascot is a", "overheard", "staged"):
            assert f"{each} zebra" in everything
        assert "feed the zebra" in everything and "Brush the zebra" in everything
        assert all(f"zebra {each}" in everything for each in ("on Slack", "for the group", "on the web", "title"))
        assert not [each for each in ("llama", "alpaca", "s3cret", "gAAAA", '"digest"') if each in everything]

        assert (await admin.delete(f"/people/{ada}")).status_code == 204
        assert holding(hub, WORDS) == {}
        assert holding(hub, [ADA]).keys() == {"inbox", "outbox"}  # the chat's id, by which a redelivery is told
        assert (await hers.get("/threads")).status_code == 401
        assert (await admin.get(f"/people/{ada}")).status_code == 404
    assert hub.rows("SELECT 1 FROM secrets UNION SELECT 1 FROM allowances UNION SELECT 1 FROM skill_versions") == []
    audited = hub.rows("SELECT action FROM audit WHERE subject = ? ORDER BY id", f"#{ada}")
    assert audited == [{"action": "person.export"}, {"action": "person.erase"}]
    assert all("transcript" in holding(hub, [each]) for each in ("own llama", "group llama", "overheard alpaca"))

    await telegram.redeliver(aside)
    for chat, user, more in ((GROUP, BOB, {"group": True}), (ADA, ADA, {})):
        assert "zebra" not in await request(telegram, model, chat, "what is the mascot?", user, **more)
    assert "own llama" in await request(telegram, model, BOB, "and me?") and person(hub, ADA) != ada


async def test_erasing_stops_the_turns_that_hold_their_words(serve, telegram, model):
    hub = await serve(telegram)
    await telegram.say(GROUP, ADA, "a zebra, before I was known", group=True, mention=False)
    model.script = lambda call: Answer("About that zebra", hold=asyncio.Event())
    await telegram.say(GROUP, BOB, "what did she say?", group=True)
    await telegram.say(ADA, ADA, "my zebra")
    await until(lambda: len(model.calls) == 2)
    await telegram.say(ADA, ADA, "a waiting zebra", file=("w.txt", b"a fetched zebra"))
    await until(lambda: list(hub.home.glob("files/incoming/*")))

    async with client_of(hub, 1) as owner:
        assert (await owner.delete(f"/people/{person(hub, ADA)}")).status_code == 204
    await telegram.wait_for(GROUP, "Please ask again")
    await hub.idle()
    assert holding(hub, WORDS) == {} and len(model.calls) == 2


async def test_a_turn_that_starts_during_an_erasure_gets_none_of_their_words(serve, telegram, model, database_url):
    hub = await serve(telegram, database={"url": database_url})
    await reply(telegram, ADA, "hello")
    model.play(Answer("never", hold=asyncio.Event()))
    await telegram.say(GROUP, BOB, "ref1x", group=True)
    await until(lambda: len(model.calls) == 2)
    aside = await telegram.say(GROUP, ADA, "an overheard zebra", group=True, mention=False)
    await telegram.say(GROUP, "3", "ref2x", group=True, reply_to_message=telegram.message(aside))
    await until(lambda: hub.rows("SELECT 1 FROM inbox WHERE state = 'waiting'"))
    async with client_of(hub, 1) as owner:
        assert (await owner.delete(f"/people/{person(hub, ADA)}")).status_code == 204
    await telegram.wait_for(GROUP, "ack2x")
    assert holding(hub, WORDS) == {} and "zebra" not in model.calls[-1].text()


async def test_others_keep_their_lines_but_no_approval_of_the_old_thread(serve, telegram, model, database_url):
    hub = await serve(telegram, database={"url": database_url}, agent={"tools": {"write_*": "ask"}})
    await reply(telegram, BOB, f"/start {hub.service.admin_code}")
    await reply(telegram, GROUP, "/history on", BOB, group=True)
    await reply(telegram, GROUP, "a zebra", ADA, group=True)
    model.play(Answer(tool=("write_file", {"path": "a.txt", "content": "a"})))
    namesake = {"from": {"id": 3, "is_bot": False, "first_name": WORDS[1]}}
    await reply(telegram, GROUP, "a llama", "3", group=True, **namesake)
    async with client_of(hub, 1) as owner:
        assert (await owner.delete(f"/people/{person(hub, ADA)}")).status_code == 204
    assert hub.rows("SELECT author, text FROM chat_lines") == [{"author": WORDS[1], "text": "a llama"}]
    assert hub.rows("SELECT state FROM asks") == [{"state": "void"}]


async def test_deleting_a_groups_history_leaves_nobody_without_an_answer(serve, telegram, model):
    hub = await serve(telegram)
    model.play(Answer("never", hold=asyncio.Event()))
    await telegram.say(GROUP, ADA, "a zebra", group=True)
    await until(lambda: model.calls)
    await telegram.say(GROUP, BOB, "ref2x", group=True, file=("w.txt", b"a llama"))
    await until(lambda: hub.rows("SELECT 1 FROM inbox WHERE state = 'waiting'"))
    async with client_of(hub, 1) as owner:
        assert (await owner.delete("/conversations/1")).status_code == 204
    await telegram.wait_for(GROUP, "Please ask again")
    await telegram.wait_for(GROUP, "ack2x")
    assert holding(hub, ["zebra"]) == {}
    assert [path.read_text() for path in hub.home.glob("files/threads/*/uploads/*")] == ["a llama"]


async def test_who_may_export_and_erase_whom(serve, telegram, slack, tmp_path):
    hub = await serve(telegram, slack, start=False)
    hub.config["channels"]["slack"]["workspace"] = "other"
    hub.save()
    await hub.start()
    await hub.connected()
    await reply(telegram, BOB, f"/start {hub.service.admin_code}")
    await reply(telegram, ADA, "a zebra")
    await reply(slack, "5", "hello")
    ada, bob = person(hub, ADA), person(hub, BOB)
    [stranger] = [row["person_id"] for row in hub.rows("SELECT person_id FROM identities WHERE realm LIKE 'slack%'")]
    for actor, whom, *statuses in [
        (ada, ada, 403, 403),
        (ada, bob, 403, 403),
        (bob, stranger, 404, 404),
        (bob, 999, 404, 404),
        (bob, 1, 403, 409),
    ]:
        async with client_of(hub, actor) as client:
            answers = [await client.get(f"/people/{whom}/export"), await client.delete(f"/people/{whom}")]
        assert [answer.status_code for answer in answers] == statuses

    code, _, err = await hub.cli("person", "export", "999", str(file := tmp_path / "x.zip"))
    assert code == 1 and "does not exist" in err and not file.exists()
    code, out, _ = await hub.cli("person", "erase", str(ada), stdin="n\n")
    assert code == 1 and f"telegram {ADA}" in out and holding(hub, WORDS)
    assert (await hub.cli("person", "erase", str(ada), "--yes"))[0] == 0 and not holding(hub, WORDS)


async def test_an_erasure_that_was_cut_short_can_be_done_again(serve, telegram, monkeypatch):
    hub = await serve(telegram)
    await reply(telegram, ADA, "a zebra")
    await reply(telegram, GROUP, "a zebra", ADA, group=True)
    await hub.idle()
    async with client_of(hub, 1) as owner:
        with monkeypatch.context() as broken:
            broken.setattr("storage.direct_erasing.erase_traces_of_turns", None)
            assert (await owner.delete(f"/people/{person(hub, ADA)}")).status_code == 500
    assert "I do not know you" in await reply(telegram, ADA, "another zebra")
    async with client_of(hub, 1) as owner:
        assert (await owner.delete(f"/people/{person(hub, ADA)}")).status_code == 204
    assert holding(hub, WORDS) == {}
