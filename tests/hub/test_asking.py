import asyncio
import json
import re

import pytest

from tests.harness import reply, texts, until
from tests.simulators.model import Answer

ASK = {"tools": {"write_*": "ask", "grep": "deny"}}


def write(path="a.txt", content="paid"):
    return Answer(tool=("write_file", {"path": path, "content": content}))


def written(hub):
    return sorted(file.name for file in hub.home.glob("files/threads/*/*/*"))


async def test_an_approval_survives_a_kill_and_runs_the_stored_call_once(serve, telegram, model):
    model.play(write(), Answer("written"))
    hub = await serve(telegram, process=True, agent=ASK)
    assert '"content": "paid"' in await reply(telegram, "1", "go")
    await hub.idle()
    assert (written(hub), len(model.calls)) == ([], 1)
    await hub.kill()
    await hub.start()
    await telegram.press("1", "1", "Approve")
    await telegram.wait_for("1", "written")
    assert written(hub) == ["a.txt"]
    assert [result[:7] for result in model.calls[1].results] == ["Not run", "Wrote 4"]
    assert "Nothing like that is waiting" in await reply(telegram, "1", "/approve 1")


async def test_the_prompt_hides_nothing(serve, telegram, model):
    content = "```\n**safe**\u202e\u200b 汉"
    model.play(write(content=content))
    await serve(telegram, agent=ASK)
    shown = await reply(telegram, "1", "go")
    assert not {"\u202e", "\u200b"} & set(shown)
    assert json.loads(re.search(r"\{.*\}", shown, re.DOTALL)[0]) == {"path": "a.txt", "content": content}


@pytest.mark.parametrize("command", ["/deny", "/stop", "/new"])
async def test_a_denied_or_voided_call_never_runs(serve, telegram, model, command, database_url):
    model.play(write())
    hub = await serve(telegram, agent=ASK, database={"url": database_url})
    await reply(telegram, "1", "go")
    await reply(telegram, "1", command)
    assert "Nothing like that is waiting" in await reply(telegram, "1", "/approve")
    assert written(hub) == []


async def test_only_the_requester_or_an_admin_approves(serve, telegram, model):
    model.play(write(), Answer("written"))
    hub = await serve(telegram, agent=ASK)
    await reply(telegram, "3", hub.service.admin_code)
    await reply(telegram, "9", "go", user="1", group=True)
    assert "Only the person who asked" in await reply(telegram, "9", "!approve", user="2", group=True, mention=False)
    assert await reply(telegram, "9", "/approve", user="3", group=True) == "written"
    assert len({row["person_id"] for row in hub.rows("SELECT person_id FROM turns")}) == 1


async def test_nothing_is_approved_unseen_or_by_guesswork(serve, telegram, model):
    first = write("a.txt")
    first.hold = asyncio.Event()
    model.play(first, write("b.txt"), Answer("written"))
    hub = await serve(telegram, agent=ASK)
    await telegram.say("1", "1", "go")
    await telegram.say("1", "1", "/approve")
    await until(lambda: len(hub.rows("SELECT 1 FROM inbox")) == 2)
    first.hold.set()
    await telegram.wait_for("1", "Nothing like that is waiting")
    await reply(telegram, "1", "another")
    assert await reply(telegram, "1", "/approve") == "Several are waiting. Add the number: 1, 2"
    await reply(telegram, "1", "/approve 2")
    assert written(hub) == ["b.txt"]


async def test_rights_are_checked_again_at_the_approval(serve, telegram, model):
    model.play(write(), Answer(tool=("grep", {"pattern": "x"})))
    hub = await serve(telegram, agent=ASK)
    await reply(telegram, "1", "go")
    hub.config["agent"] = {"tools": {"write_file": "deny", "grep": "deny"}}
    hub.save()
    await reply(telegram, "1", "/approve")
    assert written(hub) == []
    assert {"grep", "write_file"}.isdisjoint(model.calls[-1].tools)
    assert all("no such tool" in result for result in model.calls[-1].results[1:])


async def test_a_question_is_answered_by_button_once(serve, telegram, model):
    model.play(Answer(tool=("ask_clarification", {"question": "Which?", "options": ["red", "/new " + "绿" * 40]})))
    await serve(telegram)
    assert (await reply(telegram, "1", "paint it")).startswith("Which?\n\n1. red\n2. /new")
    await telegram.press("1", "1", "/new " + "绿" * 35)
    await until(lambda: len(texts(telegram, "1")) == 2)
    assert re.search("paint it.*绿{40}$", model.calls[1].text("user"), re.DOTALL)
    assert "Nothing like that" in await reply(telegram, "1", "/answer 1 1")


async def test_a_prompt_that_has_not_arrived_cannot_be_approved(serve, telegram, model):
    model.play(write())
    hub = await serve(telegram, agent=ASK)
    telegram.sends_fail_until = float("inf")
    await telegram.say("1", "1", "go")
    await until(lambda: hub.rows("SELECT 1 FROM outbox WHERE failures > 0 AND state = 'pending'"))
    await telegram.say("1", "1", "/approve")
    await until(lambda: len(hub.rows("SELECT 1 FROM outbox")) == 2)
    assert written(hub) == []


async def test_a_question_answered_in_words_is_closed(serve, telegram, model):
    model.play(Answer(tool=("ask_clarification", {"question": "Which?", "options": ["red"]})))
    await serve(telegram)
    await reply(telegram, "1", "paint it")
    await reply(telegram, "1", "blue")
    assert await reply(telegram, "1", "/stop") == "Nothing is running."


async def test_a_write_after_a_held_call_waits_with_it(serve, telegram, model):
    calls = [
        ("write_file", {"path": "a.txt", "content": "old"}),
        ("str_replace", {"path": "a.txt", "old_str": "old", "new_str": "new"}),
    ]
    model.play(Answer(tools=calls))
    hub = await serve(telegram, agent=ASK)
    assert "str_replace" in await reply(telegram, "1", "go")
    await reply(telegram, "1", "/approve")
    assert [file.read_text() for file in hub.home.rglob("a.txt")] == ["new"]
