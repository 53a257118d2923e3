import asyncio
import json
import re
from datetime import date, timedelta

import pytest

from tests.harness import reply, texts, until
from tests.simulators.model import Answer


def costing(tokens, message=None):
    usage = {"prompt_tokens": tokens - 1000, "completion_tokens": 1000}
    return Answer(
        raw=[
            json.dumps(
                {"choices": [{"message": message or {"content": "A long enough answer."}}], "usage": usage}
            ).encode()
        ]
    )


async def test_k1_an_idle_hubbub_asks_no_model(serve, telegram, slack, model):
    await serve(telegram, slack)
    await until(lambda: telegram.calls("setMyCommands"))
    for command in ("/new", "/status", "/usage", "/goal", "/compact"):
        await reply(telegram, "1", command)
    assert model.calls == []


async def test_k1_no_fourth_request_even_after_a_restart(serve, telegram, model, database_url, monkeypatch):
    model.script = lambda call: costing(4000)
    limits = {"user_daily_tokens": 10_000}
    hub = await serve(telegram, budgets=limits, timezone="Asia/Shanghai", database={"url": database_url})
    for text in ("one", "two", "/compact"):  # the summary counts too
        await reply(telegram, "1", text)
    await hub.stop(drain=10)
    await hub.start()
    notice = await reply(telegram, "1", "four")
    assert re.fullmatch(r"You: today's allowance is used up. It returns at \S+ 00:00 \(Asia/Shanghai\).", notice)
    assert (len(model.calls), len(texts(telegram, "1"))) == (3, 4)
    assert await reply(telegram, "1", "/usage") == "You: 12,000 / 10,000 tokens today, and 12,000 tokens in 30 days."
    assert "answer" in await reply(telegram, "2", "hello")
    monkeypatch.setattr("agent.budgets.today", lambda _: str(date.today() + timedelta(days=2)))
    assert "answer" in await reply(telegram, "1", "again")


@pytest.mark.parametrize(
    ("limit", "whose"), [("chat", "This chat"), ("workspace", "This workspace"), ("installation", "This installation")]
)
async def test_a_shared_limit_counts_everyone(serve, telegram, model, limit, whose):
    model.script = lambda call: costing(4000)
    await serve(telegram, budgets={f"{limit}_daily_tokens": 8000})
    answers = [await reply(telegram, "9", "hi", user=user, group=True) for user in "123"]
    assert [answer.startswith(whose) for answer in answers] == [False, False, True]


async def test_the_cap_for_a_turn_covers_its_subagents(serve, telegram, model):
    def script(call):
        name, arguments = (
            ("task", {"prompt": "go"}) if "task" in call.tools else ("ls", {"path": str(len(model.calls))})
        )
        function = {"name": name, "arguments": json.dumps(arguments)}
        return costing(4000, {"tool_calls": [{"id": f"c{len(model.calls)}", "function": function}]})

    model.script = script
    await serve(telegram, budgets={"turn_tokens": 10_000})
    assert "budget for one answer" in await reply(telegram, "1", "go")
    assert len(model.calls) == 3


async def test_prices_come_from_the_library_or_the_settings_and_currencies_stay_apart(serve, telegram, model):
    model.script = lambda call: costing(101_000)
    hub = await serve(telegram, start=False, budgets={"user_daily_cost": {"usd": 1, "cny": 1}})
    [main] = hub.config["models"]
    main["model"] = "gpt-4o"
    hub.config["models"].append(main | {"name": "own", "price": {"input": 8, "output": 200, "currency": "CNY"}})
    hub.save()
    await hub.start()
    for text in ("dollars", "/model own", "yuan"):
        await reply(telegram, "1", text)
    assert "1.00 / 1 CNY, 0.2600 / 1 USD today" in await reply(telegram, "1", "/usage")
    assert "used up" in await reply(telegram, "1", "more")


async def test_a_stopped_request_is_counted(serve, telegram, model):
    model.play(Answer("half", hold=asyncio.Event()))
    hub = await serve(telegram)
    await telegram.say("1", "1", "go")
    await until(lambda: model.calls)
    await reply(telegram, "1", "/stop")
    [spent] = await until(lambda: hub.rows("SELECT tokens FROM spending WHERE scope = 'installation'"))
    assert spent["tokens"] > 500


async def test_a_group_sees_only_its_own_usage(serve, telegram):
    await serve(telegram)
    await reply(telegram, "1", "private")
    assert (await reply(telegram, "9", "/usage", user="1", group=True)).startswith("This chat: 0 / 50,000,000 tokens")


@pytest.mark.usefixtures("short_waits")
@pytest.mark.parametrize("finish", ["content_filter", "error"])
async def test_an_answer_that_ends_badly_is_counted(serve, telegram, model, finish):
    await serve(telegram, budgets={"user_daily_tokens": 1000})
    model.script = lambda call: Answer("word " * 500, finish=finish)
    for _ in range(3):
        await reply(telegram, "1", "hello")
    assert len(model.calls) == 1


async def test_no_transcription_is_bought_past_the_budget(serve, telegram, model, running):
    from tests.agent.test_speech import Listener, speak

    listener = await running(Listener())
    await serve(telegram, speech=listener.settings, budgets={"installation_daily_tokens": 0})
    await speak(telegram)
    await telegram.wait_for("1", "allowance is used up")
    assert len(listener.requests) == 0
