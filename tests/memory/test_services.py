"""mem0 and OpenViking, as simulators."""

import asyncio
import re
import sys
from contextlib import AsyncExitStack

import aiohttp
import pytest

from agent.memory.store import Store
from agent.memory.toolset import Memory
from agent.settings import Sections
from agent.toolset import Resources
from hub.tasks import cancel
from storage.database import open_database
from storage.memory import Draft
from storage.memory_audience import Audience
from tests.harness import reply, until
from tests.memory.helpers import GROUP, request
from tests.simulators.memory_services import Mem0, Mem0Server, OpenViking

DOG, TEA = "Ada has a dog called Rex", "Bo takes green tea"


@pytest.fixture(params=[Mem0, Mem0Server, OpenViking])
async def service(request, running, monkeypatch):
    monkeypatch.setattr("agent.memory.mirror.RETRY_SECONDS", 0.02)
    monkeypatch.setattr("agent.memory.mirror.HOLD_SECONDS", 0.05)
    return await running(request.param())


def memory(service, timeout=30):
    return {"profile_tokens": 0, "service": service.settings() | {"timeout": timeout}}


async def test_a_fact_is_found_by_meaning_but_only_by_its_audience(serve, telegram, model, service):
    hub = await serve(telegram)
    await reply(telegram, "1", f"/memory add {DOG}")  # before there was a service
    hub.config["memory"] = memory(service)
    hub.save()
    await reply(telegram, "2", f"/memory add {TEA}")
    await reply(telegram, "50", "/memory add We meet on Fridays", "1", **GROUP)
    await until(lambda: len(service.texts) == 3)
    assert len({whose for whose, _, _ in service.kept.values()}) == 3

    assert DOG not in await request(telegram, model, "1", "Good morning")
    service.careless = True
    assert DOG in (sent := await request(telegram, model, "1", "Which pet and which drink?"))
    assert TEA not in sent and "Planted" not in sent
    assert DOG not in await request(telegram, model, "2", "Which pet?")
    assert DOG not in await request(telegram, model, "50", "Which pet?", "1", **GROUP)

    await reply(telegram, "1", "/memory forget 1")
    await reply(telegram, "2", "/memory clear confirm")
    await until(lambda: service.texts == ["We meet on Fridays"])

    for text in (hub.service.admin_code, "/memory workspace add The office shuts at six", "/memory off"):
        await reply(telegram, "1", text)
    searches = service.searches
    assert "shuts at six" in await request(telegram, model, "1", "When does the office shut?")
    assert service.searches == searches


async def test_writes_and_forgets_outlast_an_outage_and_a_restart(serve, telegram, model, service):
    hub = await serve(telegram, memory=memory(service))
    await reply(telegram, "1", f"/memory add {DOG}")
    await until(lambda: hub.rows("SELECT 1 FROM memory_copies WHERE remote != ''"))
    service.fault = "down"
    assert "Remembered" in await reply(telegram, "1", f"/memory add {TEA}")
    assert "Forgotten" in await reply(telegram, "1", "/memory forget 1")
    await hub.idle()
    await hub.stop()
    assert service.texts == [DOG]
    service.fault = None
    await hub.start()
    await until(lambda: service.texts == [TEA])


async def test_a_write_whose_answer_was_lost_leaves_no_double_and_can_be_forgotten(serve, telegram, service):
    hub = await serve(telegram, memory=memory(service))
    service.fault = "forgetful"
    await reply(telegram, "1", f"/memory add {DOG}")
    await until(lambda: service.texts)
    await reply(telegram, "1", f"/memory add {TEA}")
    await reply(telegram, "1", "/memory forget 1")
    service.fault = None
    await until(lambda: [bool(row["remote"]) for row in hub.rows("SELECT remote FROM memory_copies")] == [True])
    assert service.texts == [TEA]


@pytest.mark.parametrize("fault", ["silent", "garbled"])
async def test_a_turn_goes_on_without_the_service_and_only_one_waits(serve, telegram, model, service, fault):
    hub = await serve(telegram, memory=memory(service, timeout=0.3))
    await reply(telegram, "1", f"/memory add {DOG}")
    await until(lambda: hub.rows("SELECT 1 FROM memory_copies WHERE remote != ''"))
    service.fault = fault
    assert DOG in await request(telegram, model, "1", "How is Rex?")
    await request(telegram, model, "1", "And now?")
    assert service.searches == 1


async def diagnosis(tmp_path, settings):
    async with aiohttp.ClientSession() as http:
        [found] = await Memory.diagnose(tmp_path, Sections(memory={"service": settings}), http)
    return found


async def test_doctor_tries_the_key(service, tmp_path):
    assert (await diagnosis(tmp_path, service.settings())).ok
    found = await diagnosis(tmp_path, service.settings() | {"api_key": "a-wrong-key"})
    assert not found.ok and re.search("401|Unauthenticated", found.text) and "a-wrong-key" not in found.text


async def test_a_missing_extra_names_its_install_command(tmp_path, monkeypatch):
    monkeypatch.delitem(sys.modules, "agent.memory.openviking", raising=False)
    monkeypatch.setitem(sys.modules, "openviking_sdk", None)
    found = await diagnosis(tmp_path, {"kind": "openviking", "base_url": "http://127.0.0.1:1"})
    assert "pip install '.[openviking]'" in found.text


async def test_processes_that_share_a_database_see_each_others_changes_and_copy_once(postgres, running, tmp_path):
    service, audience = await running(Mem0()), Audience(("person:1",), "workspace:1")
    settings, url = Sections(memory=memory(service)), postgres.new_database()
    async with AsyncExitStack() as stack:
        http, stores = await stack.enter_async_context(aiohttp.ClientSession()), []
        for _ in range(2):
            stack.push_async_callback((db := await open_database(url, tmp_path, shared=True)).close)
            stores.append(Store(Resources(tmp_path, db, http, lambda: settings, None)))
        first, second = stores
        assert not await second.profile(audience, 5)
        ids = await first.add(audience, [Draft(f"Fact {n}", "command") for n in range(20)], None)
        assert await second.profile(audience, 5)
        stack.push_async_callback(cancel, [asyncio.create_task(store.run()) for store in stores])
        await until(lambda: len(set(service.texts)) == 20)
        await first.forget(audience, ids[:1])
        assert (await second.forgotten(audience)).count == 1
        await until(lambda: len(service.texts) == 19)
