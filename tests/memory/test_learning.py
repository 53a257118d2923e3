import asyncio
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from tests.harness import reply, until
from tests.memory.helpers import GROUP, extracts, passes, read_by, use
from tests.simulators.model import Answer

pytestmark = pytest.mark.usefixtures("prompt_background")


def finding(text, **more):
    return lambda _: {"facts": [{"text": text, "message": 1, **more}]}


async def end_thread(hub, telegram, chat="1", **options):
    await reply(telegram, chat, "/new", "1", **options)
    await read_by(hub, "learn")


async def test_facts_are_learnt_once_a_thread_ends_then_merged_and_replaced(serve, telegram, model):
    hub = await serve(telegram)
    extracts(model, finding("Lives in Berlin"))
    for text in ("I live in Berlin", "nice day", "isn't it"):
        await reply(telegram, "1", text)
    assert not passes(model)
    await end_thread(hub, telegram)
    await end_thread(hub, telegram)
    assert len(passes(model)) == 1
    assert hub.rows("SELECT source, person_id, turn_id FROM memory_facts") == [
        {"source": "learnt", "person_id": hub.rows("SELECT person_id FROM turns")[0]["person_id"], "turn_id": 1}
    ]
    spent = hub.rows("SELECT tokens FROM spending WHERE scope LIKE 'person:%'")[0]["tokens"]
    assert spent > hub.rows("SELECT sum(input_tokens + output_tokens) AS n FROM turns")[0]["n"]

    extracts(model, finding("lives in  berlin."))
    await reply(telegram, "1", "Berlin is home")
    await end_thread(hub, telegram)
    assert 'id 1: "Lives in Berlin"' in passes(model)[-1]
    extracts(model, finding("Lives in Paris", replaces=[1]))
    await reply(telegram, "1", "I moved to Paris")
    await end_thread(hub, telegram)
    assert (await reply(telegram, "1", "/memory")).startswith("2. Lives in Paris\n\n")


async def test_an_idle_thread_is_learnt_from_after_a_restart(serve, telegram, model, database_url):
    hub = await serve(telegram, **({"database": {"url": database_url}} if database_url else {}))
    extracts(model, finding("Keeps bees"))
    await reply(telegram, "1", "I keep bees")
    await hub.stop(5)
    hub.config["memory"] = {"idle_minutes": 0.001}
    hub.save()
    await hub.start()
    await until(lambda: passes(model))
    while "Keeps bees" not in await reply(telegram, "1", "/memory"):
        assert len(telegram.bubbles["1"]) < 50


async def test_only_what_people_said_to_the_bot_is_read(serve, telegram, model):
    hub = await serve(telegram)
    await reply(telegram, "9", "/memory off", "3", **GROUP)
    await telegram.say("9", "2", "overheard words", group=True, mention=False)
    model.play(Answer(tool=("task", {"prompt": "delegated words"})), Answer("reported words"), Answer("answered words"))
    await reply(telegram, "9", "my own words", "1", **GROUP)
    await reply(telegram, "9", "opted-out words", "3", **GROUP)
    await reply(telegram, "9", "/memory on", "3", **GROUP)
    await end_thread(hub, telegram, "9", **GROUP)
    [material] = passes(model)
    assert material.count("words") == 1 and "my own words" in material


@pytest.mark.parametrize(
    "nonsense", [{"facts": "yes"}, {"fact": 1}, finding("Hums", message=7)(""), finding("Hums", replaces=[1])("")]
)
async def test_nonsense_changes_nothing_and_is_given_up(serve, telegram, model, nonsense):
    hub = await serve(telegram, memory={"idle_minutes": 0.0002})
    await reply(telegram, "2", "/memory add Someone else's")
    extracts(model, lambda _: nonsense)
    await reply(telegram, "1", "I hum")
    await read_by(hub, "learn")
    assert 3 <= len(passes(model)) <= 9
    assert hub.rows("SELECT text, state FROM memory_facts") == [{"text": "Someone else's", "state": "current"}]


async def test_a_forgotten_fact_is_not_learnt_again(serve, telegram, model):
    hub = await serve(telegram)
    extracts(model, finding("Their locker code is 4417"))
    await reply(telegram, "1", "My locker code is 4417. I like tea.")
    await reply(telegram, "1", "/memory add The locker code is 4417")
    await reply(telegram, "1", "/memory forget 1")
    await end_thread(hub, telegram)
    assert "4417" not in passes(model)[0] and "I like tea" in passes(model)[0]
    assert "I remember nothing" in await reply(telegram, "1", "/memory")
    assert "2. The locker code is 4417" in await reply(telegram, "1", "/memory add The locker code is 4417")


async def test_clearing_while_the_model_works_leaves_nothing(serve, telegram, model):
    hub = await serve(telegram)
    await reply(telegram, "1", "I keep bees")
    model.play(Answer(tool=("report", finding("Keeps bees")("")), hold=(held := asyncio.Event())))
    await reply(telegram, "1", "/new")
    await until(lambda: passes(model))
    await reply(telegram, "1", "/memory clear confirm")
    held.set()
    await read_by(hub, "learn")
    assert not hub.rows("SELECT 1 FROM memory_facts")


@pytest.mark.parametrize(
    "facts",
    [[{"text": "Keeps bees", "message": 1, "replaces": None, "core": None}], '[{"text": "Keeps bees", "message": 1}]'],
)
async def test_a_form_with_nulls_or_a_list_in_a_string_is_read(serve, telegram, model, facts):
    hub = await serve(telegram)
    extracts(model, lambda _: {"facts": facts})
    await reply(telegram, "1", "I keep bees")
    await end_thread(hub, telegram)
    assert "Keeps bees" in await reply(telegram, "1", "/memory")


async def test_tomorrow_is_counted_from_the_persons_own_day_wherever_it_is_read(serve, telegram, model):
    hub = await serve(telegram, timezone="America/Los_Angeles")
    evening = int(datetime(2026, 3, 6, 18, 30, tzinfo=ZoneInfo("America/Los_Angeles")).timestamp())
    await reply(telegram, "1", "My exam is tomorrow", date=evening)
    await reply(telegram, "1", "wish me luck")
    model.play(Answer("They have an exam."))
    await reply(telegram, "1", "/compact")
    await end_thread(hub, telegram)
    await read_by(hub, "index")
    summarised, learnt = passes(model)
    assert "Fri 2026-03-06 18:30" in summarised
    assert '1. Fri 2026-03-06: "My exam is tomorrow"' in learnt
    assert "Conversation of 2026-03-06" in await use(telegram, model, "1", "search_memory", query="exam")
