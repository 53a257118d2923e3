import json
import re

import pytest

from tests.harness import reply, until
from tests.memory.helpers import GROUP, link, passes, read_by, request, use
from tests.programs import program
from tests.sandboxes import search
from tests.simulators.model import Answer


@pytest.fixture
async def hub(serve, telegram, slack, database_url):
    return await serve(telegram, slack, **({"database": {"url": database_url}} if database_url else {}))


async def test_m1_one_persons_memory_never_reaches_another(hub, telegram, model, prompt_background):
    program("bwrap")
    sam = {"from": {"id": 1, "is_bot": False, "first_name": "Sam"}}
    model.play(Answer(tool=("remember", {"fact": "Sam's locker code is 4417"})), Answer("I will keep 4417 in mind."))
    await reply(telegram, "1", "remember my locker code is 4417", **sam)
    assert "locker code is 4417" in await request(telegram, model, "1", "and my locker?")

    model.calls.clear()
    await reply(telegram, "2", "what do you know about Sam's locker?", **{"from": sam["from"] | {"id": 2}})
    assert await use(telegram, model, "2", "search_memory", query="locker code") == "Nothing was found."
    assert "No fact" in await use(telegram, model, "2", "forget", ids=[1])
    assert "I remember nothing" in await reply(telegram, "2", "/memory")
    assert "no fact 1" in await reply(telegram, "2", "/memory forget 1")
    own = "mkdir /tmp/lib; echo 44''17 > /tmp/lib/own"  # which shows that the search finds what is there
    assert await use(telegram, model, "2", "bash", command=f"{own}; {search('441[7]')}; true") == "/tmp/lib/own\n"
    await reply(telegram, "2", "/new")
    await until(lambda: passes(model))
    assert not any("4417" in str(call.body["messages"]) for call in model.calls)

    assert "1. Sam's locker code is 4417" in await reply(telegram, "1", "/memory")
    await reply(telegram, "1", "/memory forget 1")
    assert "4417" not in await request(telegram, model, "1", "what is my locker code?")
    await hub.stop()
    await hub.start()
    assert "4417" not in await request(telegram, model, "1", "what is my locker code?")


async def test_m2_private_memory_stays_out_of_groups_and_each_group_has_its_own(hub, telegram, model):
    await use(telegram, model, "1", "remember", fact="Is interviewing elsewhere this week")
    await use(telegram, model, "8", "remember", "1", fact="The retro is each week on Friday", **GROUP)
    seen = await request(telegram, model, "9", "plan my week", "1", **GROUP)
    assert "interviewing" not in seen and "retro" not in seen
    assert "I remember nothing" in await reply(telegram, "9", "/memory", "1", **GROUP)
    assert "retro" not in await request(telegram, model, "1", "what is on Friday?")
    await reply(telegram, "8", "/new", "2", **GROUP)
    assert "on Friday" in await request(telegram, model, "8", "plan the week", "2", **GROUP)


async def test_linking_joins_facts_and_undoing_it_takes_them_out_of_a_running_thread(hub, telegram, slack, model):
    await reply(telegram, "1", "/memory add Keeps bees")
    await reply(slack, "5", "!memory add Rows on Sundays")
    assert "Rows" not in await request(telegram, model, "1", "hello")
    await link(telegram, slack)
    assert "no fact 1" in await reply(slack, "5", "!memory forget 1")  # both had that number
    await reply(slack, "5", "!memory add Speaks Welsh")
    for platform, chat in ((telegram, "1"), (slack, "5")):
        seen = await request(platform, model, chat, "hello")
        assert "Keeps bees" in seen and "Rows on Sundays" in seen and "Speaks Welsh" in seen
    await reply(slack, "5", "!connect undo")
    seen = await request(telegram, model, "1", "hello")
    assert "Keeps bees" in seen and "Rows" not in seen and "Welsh" not in seen
    seen = await request(slack, model, "5", "hello")
    assert "Keeps bees" not in seen and "Rows" in seen and "Welsh" in seen


async def test_search_finds_word_forms_and_two_character_chinese_words(hub, telegram):
    for fact in ("She is studying for marathons", "我下个月要去北京出差", "Likes the Café Müller"):
        await reply(telegram, "1", f"/memory add {fact}")
    assert await reply(telegram, "1", "/memory search studied") == "1. She is studying for marathons"
    assert await reply(telegram, "1", "/memory search 北京") == "2. 我下个月要去北京出差"
    assert await reply(telegram, "1", "/memory search ＣＡＦＥ") == "3. Likes the Café Müller"
    assert "nothing like that" in await reply(telegram, "1", "/memory search \"' OR * NEAR(%")


async def test_past_conversations_are_searched_by_audience_until_cleared(hub, telegram, model):
    model.play(Answer("Filler. " * 300 + "The ferry leaves Oban at nine."))
    await reply(telegram, "1", "我们坐渡轮去吧")
    await reply(telegram, "1", "/new")
    while "Oban at nine" not in (found := await use(telegram, model, "1", "search_memory", query="ferries")):
        assert len(model.calls) < 100
    assert len(found) < 700
    assert "坐渡轮" in await use(telegram, model, "1", "search_memory", query="渡轮")
    assert await use(telegram, model, "2", "search_memory", query="ferry") == "Nothing was found."
    assert await use(telegram, model, "9", "search_memory", "1", query="ferry", **GROUP) == "Nothing was found."
    await reply(telegram, "1", "/memory clear confirm")
    assert await use(telegram, model, "1", "search_memory", query="ferry") == "Nothing was found."
    assert "Oban" not in model.calls[-1].text()


async def test_facts_are_recalled_once_within_the_budget_and_keep_the_prefix(serve, telegram, model):
    hub = await serve(telegram, memory={"profile_tokens": 30, "recall_tokens": 32})
    for fact in ("Owns a red kayak", "The kayak is in the shed", "The kayak leaks", "Has a tuba", "Is called Ada"):
        await reply(telegram, "1", f"/memory add {fact}")
    assert re.findall(r"id (\d), ", await request(telegram, model, "1", "hello")) == ["5", "4"]
    assert re.findall(r"id (\d), ", await request(telegram, model, "1", "is my red kayak dry?")) == [*"5413"]
    await use(telegram, model, "1", "remember", fact="Sold the tuba", replaces=[4])
    await reply(telegram, "1", "tuba, Ada")
    assert re.findall(r"id (\d), ", model.calls[-1].text()) == [*"54136"]
    for before, after in zip(model.calls, model.calls[1:], strict=False):
        assert after.body["messages"][: len(before.body["messages"])] == before.body["messages"]
    assert not hub.rows("SELECT 1 FROM transcript WHERE CAST(body AS TEXT) LIKE '%leaks%'")
    assert len(hub.rows("SELECT 1 FROM transcript WHERE CAST(body AS TEXT) LIKE '%\"note\"%'")) == 2
    mine = [tool for name, tool in model.calls[-1].tools.items() if name in ("remember", "forget", "search_memory")]
    assert len(json.dumps([{"type": "function", "function": each} for each in mine], separators=",:")) <= 1100

    await reply(telegram, "1", "/memory forget 6")
    assert "Has a tuba" not in await request(telegram, model, "1", "hi")  # what it replaced goes with it


async def test_a_forgotten_fact_leaves_echoes_summaries_and_past_conversations(serve, telegram, model):
    hub = await serve(telegram)
    await use(telegram, model, "1", "remember", saying="note 4417 for the locker", fact="The locker code is 4417")
    model.play(Answer("Good morning! Your locker code is 4417. Bring a towel."))
    await reply(telegram, "1", "gym today")
    model.play(Answer("They go to a gym. Their locker code is 4417."))
    await reply(telegram, "1", "/compact")
    assert "locker code is 4417" in await request(telegram, model, "1", "hello")
    await use(telegram, model, "1", "forget", ids=[1])
    assert "4417" not in str(model.calls[-1].body["messages"]) and "They go to a gym." in model.calls[-1].text()
    await reply(telegram, "1", "/new")
    await read_by(hub, "index")
    found = await use(telegram, model, "1", "search_memory", query="locker towel")
    assert "Bring a towel" in found and "4417" not in found
    assert not hub.rows("SELECT 1 FROM memory_facts WHERE text != '' OR digest != ''")


async def test_memory_can_be_turned_off_and_an_agent_can_keep_its_own(serve, telegram, model):
    hub = await serve(telegram, agents={"coach": {"own_memory": True}})
    await reply(telegram, "1", "/memory add Keeps bees")
    assert "Keeps bees" in await request(telegram, model, "1", "hello")
    await reply(telegram, "1", "/memory off")
    assert "Keeps bees" not in await request(telegram, model, "1", "bees?")
    assert "turned memory off" in await use(telegram, model, "1", "remember", fact="Hums")
    assert "turned memory off" in await use(telegram, model, "9", "remember", "1", fact="Hums", **GROUP)
    assert "Keeps bees" in await reply(telegram, "1", "/memory")
    await reply(telegram, "1", "/memory on")
    await reply(telegram, "1", "/agent coach")
    await reply(telegram, "1", "/memory add Lifts weights")
    seen = await request(telegram, model, "1", "squats hurt")
    assert "Lifts weights" in seen and "Keeps bees" not in seen
    await reply(telegram, "1", "/agent default")
    await reply(telegram, "1", "/new")
    await reply(telegram, "9", "/new", "1", **GROUP)
    await read_by(hub, "index")
    assert "Conversation" not in await use(telegram, model, "1", "search_memory", query="squats weights bees")
    assert "Lifts" not in model.calls[-1].text() and "Keeps bees" in model.calls[-1].text()
    await reply(telegram, "1", "/agent coach")
    assert "squats hurt" in await use(telegram, model, "1", "search_memory", query="squats")


async def test_a_sub_agent_may_only_search(serve, telegram, model):
    await serve(telegram)
    await reply(telegram, "1", "/memory add Keeps bees")
    model.play(Answer(tool=("task", {"prompt": "look"})), Answer(tool=("search_memory", {"query": "bee"})))
    await reply(telegram, "1", "hello")
    assert not {"remember", "forget"} & set(model.calls[2].tools)
    assert model.calls[2].text("user") == "look" and "Keeps bees" in model.calls[2].results[0]
