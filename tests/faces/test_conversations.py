import asyncio
import time

import pytest

from hub.services import conversations
from tests.faces.managing import API, actions, items, ok, team
from tests.harness import reply, until
from tests.hub.test_delivery import refusing
from tests.simulators.model import Answer


async def delivered(client, conversation):
    async def last():
        exchange = (await items(client, f"/conversations/{conversation}"))[-1]
        return exchange if exchange["timeline"][-1]["kind"] == "sent" else None

    return await until(last)


async def test_a_messages_timeline_shows_each_step_and_its_cost(serve, telegram, model, client_for, database_url):
    hub = await serve(telegram, start=False, database={"url": database_url})
    hub.config["models"][0]["price"] = {"input": 1, "output": 2}
    hub.save()
    await hub.start()
    owner = await client_for(hub)
    await reply(telegram, "2", "ref1x")
    model.play(Answer(tool=("write_file", {"path": "a.txt", "content": "hi"})), Answer("Done."))
    await reply(telegram, "2", "write it down")
    [found] = await items(owner, "/conversations")
    exchange = await delivered(owner, found["id"])
    steps = [step["kind"] for step in exchange["timeline"]]
    assert steps == ["received", "started", "model", "tool", "model", "written", "sent"]
    spoken = [(entry["role"], entry["name"]) for entry in exchange["entries"] if entry["role"] != "note"]
    assert spoken == [("user", ""), ("call", "write_file"), ("tool", "write_file"), ("assistant", "")]
    assert exchange["changed_files"][0].endswith("a.txt")
    assert exchange["cost"]["USD"] > 0
    assert await ok(owner.get(f"{API}/messages/{exchange['reference']}")) == exchange

    async def counted():
        now = await ok(owner.get(f"{API}/overview"))
        return None if now["counting"] else now

    now = await until(counted)
    assert now["channels"] == [{"name": "telegram", "state": "up", "reason": ""}]
    assert [day["messages"] for day in now["days"]] == [0] * 13 + [2]
    assert now["days"][-1]["wait"] > 0
    assert now["days"][-1]["spent"]["cost"]["USD"] > exchange["cost"]["USD"]


async def test_private_words_are_found_only_by_their_owner_and_reading_them_is_logged(
    serve, telegram, slack, client_for, monkeypatch, database_url
):
    monkeypatch.setattr("agent.memory.past.INDEX_SECONDS", 0)
    hub = await serve(telegram, slack, start=False, database={"url": database_url})
    hub.config["channels"]["slack"]["workspace"] = "other"
    hub.save()
    await hub.start()
    owner, admin, ana, bo = await team(hub, telegram, client_for)
    for text in ("my diary ref1x", "the walruses swim ref2x"):
        await reply(telegram, "2", text)
    for text in ("hello all ref3x", "海象 and walruses ref4x"):
        await reply(telegram, "9", text, "3", group=True)
    await reply(slack, "5", "ref5x")

    [mine] = await until(lambda: items(ana, "/conversations", q="walrus"))
    [group] = await until(lambda: items(admin, "/conversations", q="海象"))
    assert await items(admin, "/conversations", q="walrus") == [group]
    assert await items(admin, "/conversations", q="diary") == await items(bo, "/conversations") == []
    assert [each["title"] for each in await items(admin, "/conversations")] == ["hello all ref3x", None]
    assert [each["id"] for each in await items(admin, "/conversations", q=mine["person"])] == [mine["id"]]

    reference = (await items(ana, f"/conversations/{mine['id']}"))[0]["reference"]
    asked = (await items(admin, f"/conversations/{group['id']}"))[0]["reference"]
    assert [(await who.get(f"{API}/messages/{asked}")).status_code for who in (bo, ana)] == [200, 404]
    assert await actions(owner) == []
    for path in (f"/conversations/{mine['id']}", f"/messages/{reference}"):
        assert (await bo.get(API + path)).status_code == 404
        assert "my diary" in (await admin.get(API + path)).text
    assert await actions(owner) == ["message.read", "conversation.read"]
    [elsewhere] = await items(owner, "/conversations", q="slack")
    assert (await admin.get(f"{API}/conversations/{elsewhere['id']}")).status_code == 404


async def test_pages_lose_and_repeat_nothing(serve, telegram, client_for, monkeypatch):
    monkeypatch.setattr(conversations, "PAGE_ROWS", 5)
    owner = await client_for(await serve(telegram))
    for number, chat in enumerate("23411111"):
        await reply(telegram, chat, f"ref{number}x")

    async def pages(path, cursor=0):
        page = await ok(owner.get(API + path, params={"cursor": cursor, "limit": 3}))
        return [page["items"], *(await pages(path, page["next"]) if page["next"] else ())]

    listed = await pages("/conversations")
    assert [[each["chat"] for each in page] for page in listed] == [["1", "4", "3"], ["2"]]
    read = await pages(f"/conversations/{listed[0][0]['id']}")
    assert [each["entries"][0]["text"] for page in read[::-1] for each in page] == [f"ref{n}x" for n in range(3, 8)]


async def test_the_overview_shows_the_queue_and_a_notices_reference_leads_to_the_cause(
    serve, telegram, model, client_for, visitor_for
):
    hub = await serve(telegram)
    owner, hold = await client_for(hub), asyncio.Event()
    model.play(Answer(status=401), Answer("Late.", hold=hold))
    reference = (await reply(telegram, "2", "hello")).split()[-1]
    await telegram.say("2", "2", "again")
    await until(lambda: len(model.calls) == 2)
    await telegram.say("2", "2", "and this")
    await until(lambda: hub.rows("SELECT 1 FROM inbox WHERE state = 'waiting'"))
    now = await ok(owner.get(f"{API}/overview"))
    assert (now["queue"]["waiting"], now["queue"]["running"]) == (1, 1)
    assert [(each["reference"], each["state"]) for each in now["failures"]] == [(reference, "bad_key")]
    assert [each["state"] for each in await items(owner, "/conversations/1")] == ["bad_key", "running", "waiting"]
    shown = await (await visitor_for(hub)).get("/conversations", params={"q": f" `{reference.upper()}`."})
    assert "key refused" in shown.text


async def test_older_messages_count_on_their_own_day(serve, telegram, client_for, monkeypatch):
    hub = await serve(telegram, timezone="Asia/Kathmandu")
    for number, days in enumerate((20, 13, 13, 0)):
        with monkeypatch.context() as patch:
            patch.setattr("storage.inbox.time", type("Clock", (), {"time": lambda ago=days: time.time() - ago * 86400}))
            await reply(telegram, "2", f"ref{number}x")
    monkeypatch.setattr("hub.services.overview.PATIENCE_SECONDS", 60)
    monkeypatch.setattr("storage.activity.BATCH", 2)
    owner = await client_for(hub)
    for _ in range(2):
        assert [day["messages"] for day in (await ok(owner.get(f"{API}/overview")))["days"]] == [2, *[0] * 12, 1]


async def test_a_commands_words_and_reply_are_not_shown(serve, telegram, client_for):
    hub = await serve(telegram)
    await reply(telegram, "2", "/memory add I collect walruses")
    shown = await (await client_for(hub)).get(f"{API}/messages/{hub.rows('SELECT trace FROM inbox')[0]['trace']}")
    assert shown.json()["entries"][0]["text"] == "/memory"
    assert "walrus" not in shown.text


@pytest.mark.parametrize("dropped", [False, True])
async def test_a_dead_letter_is_retried_or_dropped_once(serve, telegram, client_for, dropped, database_url):
    hub = await serve(telegram, database={"url": database_url})
    owner, admin, ana, _ = await team(hub, telegram, client_for)
    telegram.intercept, _ = refusing("ack1x", 403, "Forbidden: bot was blocked by the user")
    await telegram.say("2", "2", "ref1x")
    [letter] = await until(lambda: items(admin, "/dead-letters"))
    telegram.intercept, path = None, f"{API}/dead-letters/{letter['id']}"
    request = ("DELETE", path) if dropped else ("POST", f"{path}/retry")
    assert [(await who.request(*request)).status_code for who in (ana, admin, admin)] == [403, 204, 404]
    await telegram.say("2", "2", "ref2x")
    await telegram.wait_for("2", "ack2x")
    assert telegram.transcript("2").count("ack1x") == (not dropped)
    assert (await ok(owner.get(f"{API}/overview")))["queue"]["dead"] == 0
    assert await actions(owner) == ["letter.drop" if dropped else "letter.retry"]


async def test_an_admin_deletes_a_conversation_of_their_own_workspace(serve, telegram, slack, client_for, visitor_for):
    hub = await serve(telegram, slack, start=False)
    hub.config["channels"]["slack"]["workspace"] = "other"
    hub.save()
    await hub.start()
    owner, admin, ana, bo = await team(hub, telegram, client_for)
    await reply(telegram, "2", "zebra ref1x")
    await reply(slack, "5", "ref2x")
    far, near = [f"/conversations/{each['id']}" for each in await items(owner, "/conversations")]
    reference = (await items(ana, near))[0]["reference"]
    tries = ((bo, near), (ana, near), (admin, far), (admin, near))
    assert [(await who.delete(API + path)).status_code for who, path in tries] == [404, 403, 404, 204]
    assert await items(admin, "/conversations") == await items(ana, near) == []
    browser = await visitor_for(hub)
    traced = (await browser.get(f"/conversations/messages/{reference}")).raise_for_status()
    assert "zebra" not in traced.text
    assert f'action="{far}/delete"' in (await browser.get(far)).text
    assert "No conversations yet" in (await browser.post(f"{far}/delete")).text
    assert (await actions(owner)).count("conversation.delete") == 2


async def test_a_deleted_thread_leaves_the_pages_and_a_copy_is_not_charted(serve, model, client_for, monkeypatch):
    monkeypatch.setattr("hub.services.overview.PATIENCE_SECONDS", 60)
    owner = await client_for(await serve())
    model.play(Answer(status=401))
    thread = f"{API}/threads/{(await ok(owner.post(f'{API}/threads', json={})))['id']}"
    run = await ok(owner.post(f"{thread}/messages?wait=true", json={"text": "zebra"}))
    [listed], before = await items(owner, "/conversations"), await ok(owner.get(f"{API}/overview"))
    await ok(owner.post(f"{API}/threads", json={"messages": [{"role": "user", "text": "Earlier"}]}))
    await ok(owner.delete(thread))
    now = await ok(owner.get(f"{API}/overview"))
    assert (now["days"], len(before["failures"]), now["failures"]) == (before["days"], 1, [])
    assert listed["id"] not in [each["id"] for each in await items(owner, "/conversations")]
    for path in (f"/conversations/{listed['id']}", f"/messages/{run['trace']}"):
        assert (await owner.get(API + path)).status_code == 404


async def test_the_list_is_the_same_whether_or_not_the_latest_rows_fill_a_page(
    serve, telegram, client_for, monkeypatch
):
    hub = await serve(telegram)
    for chat in "1234215":
        await reply(telegram, chat, "hello")
    await hub.idle()
    owner = await client_for(hub)
    for rows in (1, 8, 1000):
        monkeypatch.setattr("storage.inspecting.LATEST_ROWS", [rows])
        chats, cursor = "", "0"
        while cursor:
            page = await ok(owner.get(f"{API}/conversations", params={"limit": 1, "cursor": cursor}))
            chats, cursor = chats + page["items"][0]["chat"], page["next"]
        assert chats == "51243"
