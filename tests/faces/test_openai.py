import asyncio
import base64
import io

import openai
import pytest
from PIL import Image

from storage.database import Unavailable
from tests.harness import reply, until
from tests.memory.helpers import passes, read_by
from tests.simulators.model import Answer


def said(text, role="user"):
    return {"role": role, "content": text}


def picture(url=None):
    Image.new("RGB", (8, 8), "red").save(png := io.BytesIO(), "PNG")
    url = url or f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"
    return said([{"type": "text", "text": "What is this?"}, {"type": "image_url", "image_url": {"url": url}}])


@pytest.fixture
def connect(client_for, closing):
    async def make(hub):
        http = await client_for(hub)
        client = openai.AsyncOpenAI(base_url=str(http.base_url.join("/v1")), api_key=http.token)
        return await closing.enter_async_context(client)

    return make


async def ask(client, *messages, model="hubbub", **options):
    messages = [said(each) if isinstance(each, str) else each for each in messages]
    return await client.chat.completions.create(model=model, messages=messages, **options)


async def tidy(hub):
    await until(lambda: not hub.rows("SELECT 1 FROM direct_chats"))


async def test_a_conversation_with_instructions_is_answered_and_leaves_nothing(serve, model, connect):
    client = await connect(hub := await serve())
    model.play(Answer("Paris."), Answer("Rome."))
    first = await ask(client, said("Be terse.", "system"), "France?")
    answer = await ask(client, said("Be terse.", "system"), "France?", first.choices[0].message, "And", "Italy?", n=1)
    assert (answer.choices[0].message.content, answer.choices[0].finish_reason) == ("Rome.", "stop")
    assert (answer.usage.prompt_tokens, answer.usage.completion_tokens) == (model.calls[1].size // 4, 2)
    sent = [each["content"].rpartition("]\n")[2] for each in model.calls[1].body["messages"][1:]]
    assert sent == ["Be terse.", "Understood.", "France?", "Paris.", "And\n\nItaly?"]
    await tidy(hub)
    assert hub.rows("SELECT 1 FROM transcript UNION SELECT 1 FROM throw_aways UNION SELECT 1 FROM choices") == []


async def test_a_long_history_arrives_whole_and_leaves_few_rows(serve, model, connect):
    client = await connect(hub := await serve())
    history = [said(f"{role} {number}", role) for number in range(500) for role in ("user", "assistant")]
    await ask(client, *history, "And now?")
    sent = model.calls[0].body["messages"][1:-1]
    assert [said(each["content"].rpartition("]\n")[2], each["role"]) for each in sent] == history
    assert len(hub.rows("SELECT 1 FROM turns")) == 5


async def test_a_stream_begins_before_the_end_and_says_the_same(serve, model, connect):
    client, hold = await connect(await serve()), asyncio.Event()
    model.play(*[Answer("Looking.", tool=("ls", {"path": "."})), Answer("It is empty.", hold=hold)] * 2)
    text = ""
    async for chunk in await ask(client, "ls", stream=True, stream_options={"include_usage": True}):
        if "empty" in (text := text + "".join(each.delta.content or "" for each in chunk.choices)):
            hold.set()
    assert chunk.usage.prompt_tokens == sum(call.size // 4 for call in model.calls)
    assert text == (await ask(client, "ls")).choices[0].message.content == "Looking.\n\nIt is empty."


async def test_models_and_agents_are_listed_and_chosen(serve, model, connect):
    hub = await serve(start=False, agents={"reader": {"tools": ["ls", "grep", "glob"]}})
    main = hub.config["models"][0]
    hub.config["models"].append(main | {"name": "eyes", "model": "seeing", "supports_vision": True})
    hub.save()
    await hub.start()
    client = await connect(hub)
    names = [each.id async for each in client.models.list()]
    assert names == ["hubbub", "main", "eyes", "hubbub/default", "hubbub/reader"]
    assert (await client.models.retrieve("hubbub/reader")).id == "hubbub/reader"
    await ask(client, "hello", model="hubbub/reader")
    assert set(model.calls[-1].tools) == {"ls", "grep", "glob"}
    await ask(client, picture(), said("Red.", "assistant"), picture(), model="eyes")
    assert (model.calls[-1].body["model"], len(model.calls[-1].images)) == ("seeing", 2)
    with pytest.raises(openai.NotFoundError, match="gpt-0"):
        await ask(client, "hello", model="gpt-0")
    with pytest.raises(openai.AuthenticationError):
        await client.with_options(api_key="wrong").models.list()


async def test_sampling_options_reach_the_model(serve, model, connect):
    await ask(await connect(await serve()), "hello", temperature=0, max_completion_tokens=500)
    assert (model.calls[0].body["temperature"], model.calls[0].body["max_tokens"]) == (0, 500)


async def test_what_is_not_supported_is_refused_by_name(serve, model, connect):
    client = await connect(hub := await serve())
    tool = {"type": "function", "function": {"name": "f"}}
    options = {"tools": [tool], "n": 2, "response_format": {"type": "json_object"}}
    for name, value in options.items():
        with pytest.raises(openai.UnprocessableEntityError) as refusal:
            await ask(client, "hello", **{name: value})
        assert refusal.value.param == name
    for message, cause in [
        (said("hello", "assistant"), "last one"),
        (said(" "), "Write something"),
        (said("x" * 1_000_001), "at most"),
        (said("42", "tool"), "messages.0.role"),
        (picture("https://example.invalid/a.png"), "not fetched"),
        (picture("data:image/png;base64,é"), "image_url.url"),
    ]:
        with pytest.raises(openai.UnprocessableEntityError, match=cause):
            await ask(client, message)
    assert model.calls == hub.rows("SELECT 1 FROM direct_chats") == []


async def test_a_failed_turn_is_an_error_and_is_not_repeated(serve, model, connect):
    client = await connect(await serve())
    model.script = lambda call: Answer("no", status=401)
    with pytest.raises(openai.InternalServerError, match="refused Hubbub's key"):
        await ask(client, "hello")
    assert len(model.calls) == 1
    with pytest.raises(openai.APIError, match="refused Hubbub's key"):
        [chunk async for chunk in await ask(client, "hello", stream=True)]


async def test_a_cut_answer_a_question_and_a_command(serve, model, connect):
    client = await connect(await serve())
    model.play(Answer("One, two", finish="length"), Answer(tool=("ask_clarification", {"question": "Which?"})))
    [cut] = (await ask(client, "count")).choices
    assert (cut.message.content, cut.finish_reason) == ("One, two", "length")
    assert "Which?" in (await ask(client, "pick")).choices[0].message.content
    assert "/stop" in (await ask(client, "/help")).choices[0].message.content


@pytest.mark.parametrize("stream", [False, True])
async def test_hanging_up_stops_the_turn(serve, model, connect, stream):
    client = await connect(hub := await serve())
    model.play(Answer("Slowly", hold=(hold := asyncio.Event())))
    asking = asyncio.create_task(ask(client, "go", stream=stream))
    await until(lambda: model.calls)
    await (await asking).close() if stream else asking.cancel()
    await tidy(hub)
    assert hub.rows("SELECT state FROM turns") == [{"state": "stopped"}]
    hold.set()


async def test_files_and_approvals_keep_a_thread_for_a_day(serve, model, connect):
    client = await connect(hub := await serve(agent={"tools": {"grep": "ask"}}))
    write = ("write_file", {"path": "/mnt/user-data/outputs/a.md", "content": "hi"})
    model.play(Answer(tool=write), Answer("Done."), Answer(tool=("grep", {"pattern": "x"})))
    assert "a.md is kept for a day" in (await ask(client, "write")).choices[0].message.content
    with pytest.raises(openai.PermissionDeniedError, match="needs approval"):
        await ask(client, "search")
    await ask(client, "hello")
    await until(lambda: len(hub.rows("SELECT 1 FROM direct_chats")) == 2)
    assert len([*hub.home.glob("files/threads/*/outputs/a.md")]) == 1
    await hub.service.db.write(lambda db: db.exec_driver_sql("UPDATE conversations SET addressed_at = 1"))
    await ask(client, "hello")
    await tidy(hub)
    assert [*hub.home.glob("files/threads/*/outputs/a.md")] == []


async def test_memory_is_used_only_when_asked_for(serve, model, connect):
    client = await connect(await serve())
    model.play(Answer(tool=("remember", {"fact": "My cat is called Biscuit"})), Answer("Noted."))
    await ask(client, "Remember that my cat is called Biscuit", extra_body={"memory": True})
    await ask(client, "What is my cat called?")
    assert "Biscuit" not in model.calls[-1].text()
    assert "remember" not in model.calls[-1].tools
    await ask(client, "What is my cat called?", extra_body={"memory": True})
    assert "Biscuit" in model.calls[-1].text()


async def test_a_thread_that_stays_is_never_learnt_or_indexed(serve, telegram, model, connect, monkeypatch):
    monkeypatch.setattr("agent.memory.past.INDEX_SECONDS", 0)
    hub = await serve(telegram, agent={"tools": {"ls": "ask"}}, memory={"idle_minutes": 0.0001})
    model.play(Answer(tool=("ls", {"path": "."})))
    with pytest.raises(openai.PermissionDeniedError):
        await ask(await connect(hub), "I live in Lisbon")
    await hub.stop()
    await hub.start()
    await reply(telegram, "1", "I live in Oslo")
    await read_by(hub, "learn")
    await read_by(hub, "index")
    assert ["Oslo" in each and "Lisbon" not in each for each in passes(model)] == [True]
    assert len(hub.rows("SELECT 1 FROM memory_passages")) == 1


async def test_a_stop_in_mid_answer_is_a_503_that_is_not_repeated_and_no_traceback(serve, model, connect, capfd):
    model.script = lambda _: Answer("Slow", hold=asyncio.Event())
    client = await connect(hub := await serve())
    waiting, stream = asyncio.create_task(ask(client, "one")), await ask(client, "two", stream=True)
    await until(lambda: len(model.calls) == 2)
    await hub.stop()
    with pytest.raises(openai.InternalServerError) as refusal:
        await waiting
    assert refusal.value.status_code == 503 and "Hubbub is stopping" in refusal.value.response.text
    with pytest.raises(openai.APIConnectionError):  # half an answer must not pass for a whole one
        [chunk async for chunk in stream]
    assert "Traceback" not in "".join(capfd.readouterr())


async def test_answers_outlast_an_outage_of_the_database(serve, model, connect, monkeypatch):
    monkeypatch.setattr("hub.services.chat_runs.LOOK_SECONDS", 0.01)
    end, refused = asyncio.Event(), []
    model.script = lambda _: Answer("Slow", hold=end)
    client = await connect(hub := await serve())
    waiting, stream = asyncio.create_task(ask(client, "one")), await ask(client, "two", stream=True)
    await until(lambda: len(model.calls) == 2)

    async def down(query, *_):
        refused.append(query)
        raise Unavailable

    with monkeypatch.context() as outage:
        outage.setattr(hub.service.db, "read", down)
        await until(lambda: len(refused) > 10 or waiting.done())
    end.set()
    assert "".join([chunk.choices[0].delta.content or "" async for chunk in stream]) == "Slow"
    assert ((await waiting).choices[0].message.content, len(model.calls)) == ("Slow", 2)
