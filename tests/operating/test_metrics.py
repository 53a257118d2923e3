"""/metrics, /readyz and X-Trace-Id."""

import asyncio
import logging
import re
import shutil

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from hub.home import StartError
from storage import people, tokens, watching
from storage.tables.core import turns
from tests.harness import PATIENCE, reply, until
from tests.simulators.model import Answer

TOKEN = "a-token-for-prometheus"


def client(hub, token=TOKEN):
    url = f"http://127.0.0.1:{hub.config['server']['port']}"
    return httpx.AsyncClient(base_url=url, headers={"Authorization": f"Bearer {token}"}, timeout=PATIENCE)


async def get(hub, path, token=TOKEN):
    async with client(hub, token) as http:
        return await http.get(path)


async def scrape(hub):
    families = text_string_to_metric_families((await get(hub, "/metrics")).raise_for_status().text)
    return {
        " ".join([sample.name.removeprefix("hubbub_"), *sample.labels.values()]): sample.value
        for family in families
        for sample in family.samples
    }


async def token_of(hub, person_id=None):
    db = hub.service.db
    return await db.write(tokens.issue, "api", person_id or await db.read(people.owner_id))


async def unready_for(hub, *reasons):
    async def reached():
        response = await get(hub, "/readyz")
        return (response.status_code, response.json().get("because", [])) == (503 if reasons else 200, [*reasons])

    await until(reached)
    assert (await get(hub, "/healthz")).status_code == 200


async def test_metrics_follow_the_queue_and_outlive_a_restart(serve, telegram, model, database_url):
    hub = await serve(telegram, metrics={"token": TOKEN}, database={"url": database_url}, queue={"max_turns": 1})
    model.play(Answer("first", hold=(release := asyncio.Event())))
    await telegram.say("1", "1", "ref1x")
    await until(lambda: model.calls)
    await telegram.say("2", "2", "ref2x")

    async def one_waits():
        return (now := await scrape(hub))["queue_depth waiting"] == 1 and now

    busy = await until(one_waits)
    assert (busy["queue_depth running"], busy["ready"], busy["tokens_total"]) == (1, 1, 0)
    assert busy["queue_age_seconds running"] > 0 and busy["queue_age_seconds waiting"] > 0
    assert (busy["channel_state telegram up"], busy["channel_state telegram down"]) == (1, 0)

    async def blocked(method, params):
        return (403, "Forbidden: bot was blocked by the user") if str(params.get("chat_id")) == "2" else None

    async def one_died():
        return (now := await scrape(hub))["queue_depth dead"] and not now["queue_depth unsent"]

    telegram.intercept = blocked
    release.set()
    await until(one_died)
    await hub.stop()
    await hub.start()
    done = await scrape(hub)
    assert [done[f"queue_depth {name}"] for name in ("waiting", "running", "unsent", "parked")] == [0, 0, 0, 0]
    assert done["turns_per_second answered"] == pytest.approx(2 / 300, rel=0.1)
    for outcome in ("sent", "dead"):
        assert done[f"deliveries_per_second telegram {outcome}"] == pytest.approx(1 / 300, rel=0.1)
    assert done["wait_seconds 1.0"] >= busy["queue_age_seconds waiting"]
    assert done["tokens_total"] > 0 and done["turn_seconds 0.5"] > 0 and done["delivery_seconds 0.5"] > 0


async def test_a_busy_service_measures_its_rates_over_the_rows_that_it_reads(serve, telegram, monkeypatch):
    monkeypatch.setattr(watching, "NEWEST_ROWS", 2)
    hub = await serve(telegram, metrics={"token": TOKEN})
    for number in "123":
        await reply(telegram, number, f"ref{number}x")
    assert (await scrape(hub))["turns_per_second answered"] > 2 / PATIENCE


async def test_no_query_of_a_scrape_or_a_look_reads_a_whole_growing_table(serve):
    hub = await serve(database={})

    def plans(db):
        asked = []
        db.driver.set_trace_callback(asked.append)
        watching.backlogs(db), watching.spent(db), watching.covered_since(db, turns.c.started_at, 0)
        for query in (watching.ended_turns, watching.ended_deliveries, watching.refused_keys, watching.dead_since):
            query(db, 0)
        db.driver.set_trace_callback(None)
        return {row[-1] for sql in asked for row in db.driver.execute(f"EXPLAIN QUERY PLAN {sql}")}

    steps = {step.replace("COVERING ", "") for step in await hub.service.db.read(plans)}
    assert {step for step in steps if step.startswith("SCAN") and "anon" not in step} <= {
        "SCAN turns USING INDEX one_running_turn",
        "SCAN outbox USING INDEX unsent",
        "SCAN outbox USING INDEX dead_letters",
    }


async def test_only_the_metrics_token_and_the_owners_open_metrics(serve, telegram):
    hub = await serve(telegram)
    await reply(telegram, "1", hub.service.admin_code)
    admin = await token_of(hub, hub.rows("SELECT person_id FROM identities WHERE user_id = '1'")[0]["person_id"])
    assert (await get(hub, "/metrics", await token_of(hub))).status_code == 200
    async with client(hub) as http:
        del http.headers["Authorization"]
        for header in (None, b"Bearer", b"Bearer None", b"Bearer \xff\xfe", f"Bearer {admin}", f"Bearer {TOKEN}"):
            refused = await http.get("/metrics", headers={"Authorization": header} if header else {})
            assert refused.status_code == 401 and "hubbub_" not in refused.text
    hub.config["metrics"] = {"token": TOKEN}
    hub.save()
    assert (await get(hub, "/metrics")).status_code == 200
    assert (await get(hub, "/metrics", TOKEN[:-1])).status_code == 401
    assert (await get(hub, "/api/v1/overview")).status_code == 401


async def test_a_short_metrics_token_is_refused(serve):
    with pytest.raises(StartError, match=r"metrics\.token.*16"):
        await serve(metrics={"token": "short"})


async def test_unready_while_the_database_is_down(serve, telegram, postgres):
    hub = await serve(telegram, database={"url": postgres.new_database()}, metrics={"token": TOKEN})
    await unready_for(hub)
    owners = await token_of(hub)
    await asyncio.to_thread(postgres.control, "stop")
    try:
        await unready_for(hub, "database")
        now = await scrape(hub)
        assert now["ready"] == 0 and "queue_depth waiting" not in now
        assert (await get(hub, "/metrics", owners)).status_code == 503
    finally:
        await asyncio.to_thread(postgres.control, "start")
    await unready_for(hub)


async def test_unready_while_the_database_hangs_or_the_disk_is_full(serve, monkeypatch):
    hub, asked, thawed = await serve(), [], asyncio.Event()

    async def frozen(_):
        asked.append(1)
        return await thawed.wait()

    with monkeypatch.context() as patch:
        patch.setattr("hub.watching.readiness.LEAST_FREE_BYTES", shutil.disk_usage(hub.home).total + 1)
        await unready_for(hub, "disk")
    await unready_for(hub)
    with monkeypatch.context() as patch:
        patch.setattr("hub.watching.readiness.PATIENCE_SECONDS", 0.05)
        patch.setattr("hub.watching.readiness.Readiness._database_works", frozen)
        await unready_for(hub, "database")
        await unready_for(hub, "database")
    assert len(asked) == 1
    thawed.set()
    await unready_for(hub)


async def test_unready_while_draining(serve, telegram, model):
    hub = await serve(telegram)
    model.play(Answer("done", hold=(release := asyncio.Event())))
    await telegram.say("1", "1", "hello")
    await until(lambda: model.calls)
    stopping = asyncio.create_task(hub.stop(drain=PATIENCE))
    await unready_for(hub, "draining")
    release.set()
    await stopping


async def test_every_response_has_a_trace_id_that_its_log_lines_share(serve, monkeypatch, capsys):
    hub = await serve()
    logging.getLogger("hub").setLevel("DEBUG")

    async def crash(*_):
        raise RuntimeError("a fault")

    monkeypatch.setattr("hub.services.overview._days", crash)
    question = {"model": "hubbub", "stream": True, "messages": [{"role": "user", "content": "ref1x"}]}
    async with client(hub, await token_of(hub)) as http:
        paths = ("/healthz", "/readyz", "/metrics", "/static/icon.svg", "/nowhere", "/api/v1/overview")
        responses = [await http.post("/v1/chat/completions", json=question), await http.post("/")]
        responses += [await http.get(path) for path in paths]
    responses.append(await get(hub, "/api/v1/overview"))
    assert [each.status_code for each in responses] == [200, 405, 200, 200, 200, 200, 404, 500, 401]
    assert "text/event-stream" in responses[0].headers["content-type"]
    ids, log = [each.headers["X-Trace-Id"] for each in responses], re.sub(r"\x1b\[\d+m", "", capsys.readouterr().err)
    assert len({*ids}) == len(ids) and all(f"request={each}" in log for each in ids)
    assert re.search(rf"Exception in ASGI application\s+request={ids[-2]}", log)
    assert re.search(rf"received .*request={ids[0]} trace=\w+", log)
