"""Admins are told what needs them: once, and only of their own workspace."""

import asyncio

import pytest

from hub.watching import alerts
from tests.harness import reply, texts, until
from tests.simulators.model import Answer
from tests.simulators.telegram import Telegram


@pytest.fixture(autouse=True)
def looked(monkeypatch):
    """Hubbub looks often, and `await looked()` waits until it has done so afresh."""
    looks, look = [], alerts._Watch.look

    async def counted(watch):
        await look(watch)
        looks.append(1)

    async def again():
        looks.clear()
        await until(lambda: len(looks) >= 2)

    monkeypatch.setattr(alerts, "LOOK_SECONDS", 0.02)
    monkeypatch.setattr(alerts._Watch, "look", counted)
    return again


@pytest.fixture
async def second(running):
    return await running(Telegram("777777:SECOND-TOKEN", "second"))


def warnings(platform, chat):
    return [text for text in texts(platform, chat) if text.startswith("⚠")]


def queued(hub):
    return len(hub.rows("SELECT 1 FROM outbox WHERE inbox_id IS NULL"))


def refusing(platform, fault, *chats):
    """Sends to those chats fail, or with none the polls."""

    async def intercept(method, params):
        return fault if (str(params.get("chat_id")) in chats if chats else method == "getupdates") else None

    platform.intercept = intercept


async def with_admin(serve, telegram, *others, **config):
    hub = await serve(telegram, *others, **config)
    await reply(telegram, "1", hub.service.admin_code)
    return hub


async def test_a_refused_key_is_told_once_even_across_a_restart(serve, telegram, model, looked, database_url):
    hub = await with_admin(serve, telegram, database={"url": database_url})
    model.script = lambda _: Answer("bad key sk-fake-999", status=401)
    await reply(telegram, "2", "hello")
    await telegram.wait_for("1", "refuses Hubbub's key")
    await looked()
    await hub.stop(drain=5)
    await hub.start()
    await reply(telegram, "2", "hello again")
    await looked()
    assert (len(warnings(telegram, "1")), warnings(telegram, "2")) == (1, [])

    hub.config["alerts"] = {"repeat_hours": 1e-9}
    hub.save()
    await until(lambda: len(warnings(telegram, "1")) == 2)
    await looked()
    assert len(warnings(telegram, "1")) == 2  # nothing has been refused since
    assert "sk-fake" not in telegram.transcript("1")


async def test_a_channel_that_stays_down_is_told_through_one_that_works(serve, telegram, second, looked):
    hub = await with_admin(serve, telegram, second)
    await reply(second, "1", "/language zh")
    refusing(second, (502, "Bad Gateway"))
    await second.drop_connection()
    await hub.channel_is("second", "down")
    await looked()
    assert queued(hub) == 0  # it may still reconnect

    hub.config["alerts"] = {"down_seconds": 0}
    hub.save()
    await telegram.wait_for("1", "渠道 second 已断开")
    await looked()
    assert queued(hub) == 1


async def test_alerts_do_not_pile_up_behind_the_only_channel(serve, telegram, looked, monkeypatch):
    monkeypatch.setattr(alerts, "STUCK_SECONDS", 0)
    hub = await with_admin(serve, telegram, alerts={"down_seconds": 0, "repeat_hours": 1e-9})
    await hub.idle()
    telegram.sends_fail_until = float("inf")
    refusing(telegram, (502, "Bad Gateway"))
    await telegram.drop_connection()
    await until(lambda: queued(hub))
    await looked()
    assert queued(hub) == 1
    telegram.sends_fail_until = 0
    await telegram.wait_for("1", "The channel telegram went down")


async def test_each_workspace_hears_only_of_its_own(serve, telegram, second, running, looked):
    hub = await serve(telegram, second, start=False, alerts={"dead_letters": 2})
    hub.config["channels"]["second"]["workspace"] = "guests"
    hub.save()
    await hub.start()
    await hub.connected()
    await reply(telegram, "1", hub.service.admin_code)
    await reply(second, "7", "hello")
    await reply(second, "1", "hello")  # the first workspace's admin is only a member here
    guest = hub.rows("SELECT person_id FROM identities WHERE user_id = '7'")[0]["person_id"]
    assert (await hub.cli("role", str(guest), "admin"))[0] == 0

    never = {**(await running(Telegram("888888:THIRD", "third"))).settings(), "bot_token": "888888:WRONG-TOKEN"}
    hub.config["channels"] |= {"third": never | {"workspace": "guests"}, "fourth": never | {"workspace": "nobody"}}
    hub.save()
    refusing(telegram, (403, "Forbidden: bot was blocked by the user"), "2", "3")
    await asyncio.gather(telegram.say("2", "2", "hello"), telegram.say("3", "3", "hello"))
    await telegram.wait_for("1", "could not be delivered in the last day: 2")
    await second.wait_for("7", "The channel third has stopped")
    await looked()
    assert queued(hub) == 2 and "WRONG-TOKEN" not in second.transcript("7")


async def test_an_alert_that_dies_causes_no_further_one(serve, telegram, looked):
    hub = await with_admin(serve, telegram, alerts={"enabled": False})
    refusing(telegram, (403, "Forbidden: bot was blocked by the user"), "1", "2")
    await telegram.say("2", "2", "hello")
    await until(lambda: hub.rows("SELECT 1 FROM outbox WHERE state = 'dead'"))
    hub.config["alerts"] = {"dead_letters": 1, "repeat_hours": 1e-9}
    hub.save()
    await until(lambda: len(hub.rows("SELECT 1 FROM outbox WHERE state = 'dead'")) >= 2)
    await looked()
    assert queued(hub) == 1


async def test_alerts_can_be_turned_off(serve, telegram, model):
    hub = await with_admin(serve, telegram, alerts={"enabled": False})
    model.play(Answer("bad key", status=401))
    await reply(telegram, "2", "hello")
    await asyncio.sleep(5 * alerts.LOOK_SECONDS)
    assert queued(hub) == 0
