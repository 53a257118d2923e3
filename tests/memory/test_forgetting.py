import pytest

from tests.harness import reply, until
from tests.memory.helpers import extracts, passes, read_by, request
from tests.simulators.model import Answer


@pytest.mark.parametrize(
    ("fact", "answer", "word"),
    [
        ("Alice lives in Berlin", "You live in Berlin.", "Berlin"),
        ("用户住在柏林", "你住在柏林。", "柏林"),
        ("My phone number is 555-0134", "Your phone number:\n555-0134", "0134"),
    ],
    ids=["en", "zh", "two lines"],
)
async def test_a_forgotten_fact_leaves_the_answer_that_gave_it(serve, telegram, model, fact, answer, word):
    await serve(telegram)
    await reply(telegram, "1", f"/memory add {fact}")
    model.play(Answer(answer))
    await reply(telegram, "1", "where is my home?")
    await reply(telegram, "1", "/memory forget 1")
    assert word not in await request(telegram, model, "1", "hello")


async def test_a_forgotten_fact_leaves_a_sub_agents_task_and_report(serve, telegram, model):
    await serve(telegram)
    fact = "Allergic to peanuts"
    await reply(telegram, "1", f"/memory add {fact}")
    model.play(
        Answer(tool=("task", {"prompt": f"Plan a dinner. {fact}."})), Answer(f"{fact}. So: soup."), Answer("Soup.")
    )
    await reply(telegram, "1", "plan dinner")
    await reply(telegram, "1", "/memory forget 1")
    assert (await request(telegram, model, "1", "hello")).count("peanuts") == 0


async def test_a_fact_stays_forgotten_in_a_question_that_was_asked(serve, telegram, model):
    await serve(telegram)
    await reply(telegram, "1", "/memory add Allergic to peanuts")
    model.play(Answer(tool=("ask_clarification", {"question": "Still allergic to peanuts?"})))
    await reply(telegram, "1", "plan dinner")
    await reply(telegram, "1", "/memory forget 1")
    assert (await request(telegram, model, "1", "hello")).count("peanuts") == 0


async def test_forgetting_keeps_the_request_that_is_being_answered(serve, telegram, model):
    await serve(telegram)
    await reply(telegram, "1", "/memory add Lives in Berlin")
    model.play(Answer(tool=("forget", {"ids": [1]})), Answer("Done."))
    await reply(telegram, "1", "Forget that I live in Berlin, and draft a letter to my landlord in Paris")
    assert "landlord" in model.calls[-1].text("user")


async def test_a_correction_after_forgetting_is_learnt(serve, telegram, model, monkeypatch):
    monkeypatch.setattr("agent.memory.toolset.ENDED_SECONDS", 0)
    hub = await serve(telegram)
    await reply(telegram, "1", "/memory add Favourite programming language is Python")
    await reply(telegram, "1", "/memory forget 1")
    extracts(model, lambda _: {"facts": [{"text": "Favourite programming language is Rust", "message": 1}]})
    await reply(telegram, "1", "My favourite programming language is Rust")
    await reply(telegram, "1", "/new")
    await read_by(hub, "learn")
    assert passes(model)
    assert "Rust" in await reply(telegram, "1", "/memory")


async def test_a_member_cannot_clear_a_slack_channels_memory(serve, slack, model):
    hub = await serve(slack)
    await slack.say("9", "1", "!memory add Releases are on Friday", group=True)
    await until(lambda: hub.rows("SELECT 1 FROM memory_facts"))
    await hub.idle()
    await slack.say("9", "2", "!memory clear confirm", group=True)
    await until(lambda: len(slack.whispers) == 2)
    assert hub.rows("SELECT state FROM memory_facts") == [{"state": "current"}]


@pytest.mark.usefixtures("short_waits")
@pytest.mark.parametrize("command", ["/compact", "/goal plan dinner"])
async def test_a_forgotten_fact_reaches_no_summariser_or_judge(serve, telegram, model, command):
    await serve(telegram)
    await reply(telegram, "1", "I am allergic to peanuts.")
    await reply(telegram, "1", "/memory add Allergic to peanuts")
    await reply(telegram, "1", "/memory forget 1")
    await reply(telegram, "1", command)
    assert "peanuts" not in (await until(lambda: passes(model)))[0]
