import asyncio
import uuid
from contextlib import aclosing

import httpx
import pytest
from langchain_core.messages import AIMessageChunk, HumanMessage, convert_to_messages
from langgraph_sdk import errors, get_client

from tests.harness import reply, until
from tests.simulators.model import Answer

LEAD = "lead_agent"
MODES = ["values", "messages-tuple", "updates", "custom", "tasks", "checkpoints", "debug"]
LOOK = Answer("Looking.", tools=[("ls", {"path": "."}), ("glob", {"pattern": "*"})])
WRITE = Answer(tool=("write_file", {"path": "/mnt/user-data/outputs/a.md", "content": "paid"}))


def say(text):
    return {"messages": [{"role": "user", "content": text}]}


def contents(values):
    return [message["content"] for message in values["messages"]]


def of(parts, event):
    return [part.data for part in parts if part.event == event]


def written(parts):
    return "".join(chunk["content"] for chunk, _ in of(parts, "messages") if chunk["type"] == "AIMessageChunk")


async def everything(stream):
    return [part async for part in stream]


@pytest.fixture
def connect(client_for, closing):
    async def make(hub, person_id=None):
        """The SDK's client, and a new thread."""
        http = await client_for(hub, person_id)
        sdk = get_client(url=str(http.base_url.join("/api/langgraph")), api_key=http.token)
        await closing.enter_async_context(sdk)
        return sdk, (await sdk.threads.create())["thread_id"]

    return make


async def test_the_values_after_new_are_the_new_threads(serve, connect):
    sdk, thread = await connect(await serve())
    await sdk.runs.wait(thread, LEAD, input=say("ref1x"))
    assert contents(of(await everything(sdk.runs.stream(thread, LEAD, input=say("/new"))), "values")[-1]) == []


async def test_a_run_that_is_refused_interrupts_nothing(serve, model, connect):
    model.play(Answer("Slow", hold=(end := asyncio.Event())))
    sdk, thread = await connect(await serve())
    first = await sdk.runs.create(thread, LEAD, input=say("one"))
    with pytest.raises(errors.UnprocessableEntityError):
        await sdk.runs.create(thread, LEAD, input=say(" "), multitask_strategy="interrupt")
    end.set()
    assert contents(await sdk.runs.join(thread, first["run_id"])) == ["one", "Slow"]


async def test_threads_and_runs_on_each_database(serve, model, connect, database_url):
    sdk, other = await connect(await serve(database={"url": database_url} if database_url else {}))
    thread = str(uuid.uuid4())
    await sdk.threads.create(thread_id=thread, metadata={"team": "red"})
    assert (await sdk.threads.create(thread_id=thread, if_exists="do_nothing"))["metadata"] == {"team": "red"}
    with pytest.raises(errors.ConflictError):
        await sdk.threads.create(thread_id=thread)
    assert (await sdk.threads.update(thread, metadata={"n": 1}))["metadata"] == {"team": "red", "n": 1}
    assert (await sdk.threads.get_state(thread))["values"]["messages"] == []

    model.play(Answer("Paris."), Answer("Rome."), Answer("Oslo."))
    assert contents(await sdk.runs.wait(thread, LEAD, input=say("France?"))) == ["France?", "Paris."]
    run = await sdk.runs.create(thread, LEAD, input={"messages": [HumanMessage("Italy?")]}, metadata={"why": "quiz"})
    assert contents(await sdk.runs.join(thread, run["run_id"])) == ["France?", "Paris.", "Italy?", "Rome."]
    [newest, first] = await sdk.runs.list(thread)
    assert newest == await sdk.runs.get(thread, run["run_id"])
    assert (newest["status"], newest["metadata"]) == ("success", {"why": "quiz"})
    assert await sdk.runs.list(thread, status="success", offset=1) == [first]
    assert contents(await sdk.runs.join(thread, first["run_id"])) == ["France?", "Paris."]
    assert contents(await sdk.runs.wait(None, LEAD, input=say("Norway?"))) == ["Norway?", "Oslo."]

    async def found(**wanted):
        return [each["thread_id"] for each in await sdk.threads.search(**wanted)]

    assert await found() == await found(sort_by="updated_at") == [thread, other]
    assert await found(metadata={"team": "red"}) == await found(sort_order="asc", offset=1) == [thread]
    assert await found(ids=[other]) == await found(status="idle", offset=1, select=["thread_id"]) == [other]
    await sdk.threads.delete(thread)
    with pytest.raises(errors.NotFoundError):
        await sdk.threads.get(thread)


async def test_every_mode_tells_the_same_story_as_the_history(serve, model, connect):
    sdk, thread = await connect(await serve())
    model.play(Answer("Hello."), LOOK, Answer("It is empty."))
    await sdk.runs.wait(thread, LEAD, input=say("Hi"))
    parts = await everything(sdk.runs.stream(thread, LEAD, input=say("Look"), stream_mode=MODES))
    now = await sdk.threads.get_state(thread)
    messages = now["values"]["messages"]
    assert [each.type for each in convert_to_messages(messages)] == ["human", "ai", "human", "ai", "tool", "tool", "ai"]
    assert (parts[0].event, parts[-1].event, now["next"]) == ("metadata", "end", [])
    assert of(parts, "values") == [{"messages": messages[:count], "title": "Hi"} for count in (3, 4, 6, 7)]
    steps = [("model", messages[3:4]), ("tools", messages[4:6]), ("model", messages[6:])]
    assert of(parts, "updates") == [{node: {"messages": added}} for node, added in steps]
    assert [(each["name"], "result" in each) for each in of(parts, "tasks")] == [
        (node, done) for node, _ in steps for done in (False, True)
    ]
    assert [each["payload"] for each in of(parts, "debug") if each["type"] != "checkpoint"] == of(parts, "tasks")
    first, *rest = (AIMessageChunk(**chunk) for chunk, _ in of(parts, "messages") if chunk["id"] == messages[3]["id"])
    assert ((first + rest).content, (first + rest).tool_calls) == ("Looking.", messages[3]["tool_calls"])

    history = await sdk.threads.get_history(thread, limit=4)
    assert [
        (each["config"]["configurable"], each["values"], each["next"]) for each in reversed(of(parts, "checkpoints"))
    ] == [(each["checkpoint"], each["values"], each["next"]) for each in history]
    at = history[2]["checkpoint"]
    assert await sdk.threads.get_state(thread, at) == history[2]
    assert await sdk.threads.get_state(thread, checkpoint_id=at["checkpoint_id"]) == history[2]
    assert [len(each["values"]["messages"]) for each in await sdk.threads.get_history(thread, before=at)] == [3, 2, 1]


async def test_a_stream_resumes_after_any_event_even_after_a_restart(serve, model, connect):
    sdk, thread = await connect(hub := await serve())
    model.play(LOOK, WRITE, Answer("Written."))
    run = (await sdk.runs.create(thread, LEAD, input=say("Go"), stream_mode=MODES))["run_id"]
    await sdk.runs.join(thread, run)
    await hub.stop()
    await hub.start()
    parts = await everything(sdk.runs.join_stream(thread, run))
    assert of(parts, "custom") == [{"type": "file", "text": "", "files": ["/mnt/user-data/outputs/a.md"]}]
    ids = [part.id for part in parts]
    for index, part in enumerate(parts, 1):
        assert [each.id async for each in sdk.runs.join_stream(thread, run, last_event_id=part.id)] == ids[index:]
    gap, *rest = await everything(sdk.runs.join_stream(thread, run, last_event_id="nonsense"))
    assert (gap.event, gap.data, [part.id for part in rest]) == ("gap", {"reason": "unknown_id"}, ids)


async def until_text(stream):
    parts = []
    async with aclosing(stream):
        while not written(parts):
            parts.append(await anext(stream))
    return parts


async def test_text_resumes_in_mid_sentence(serve, model, connect):
    sdk, thread = await connect(await serve())
    model.talk = 0.2
    model.play(Answer(text := "一 two three four five six", hold=(hold := asyncio.Event())))
    before = await until_text(sdk.runs.stream(thread, LEAD, input=say("Go"), stream_mode="messages-tuple"))
    hold.set()
    after = await everything(sdk.runs.join_stream(thread, before[0].data["run_id"], last_event_id=before[-1].id))
    assert (written(before) + written(after), of(after, "gap")) == (text, [])


async def test_the_sdk_reconnects_through_a_restart_and_learns_of_the_text_that_is_gone(serve, model, connect):
    sdk, thread = await connect(hub := await serve())
    model.play(Answer("First try", hold=(hold := asyncio.Event())), Answer("Second try"))
    parts = []
    async for part in sdk.runs.stream(thread, LEAD, input=say("Go"), stream_mode="messages-tuple"):
        parts.append(part)
        if len(parts) == 2:
            await hub.stop()
            await hub.start()
    hold.set()
    assert of(parts, "gap") == [{"reason": "expired"}]
    assert (parts[-2].data[0]["type"], parts[-2].data[0]["content"]) == ("ai", "Second try")


@pytest.mark.parametrize("verdict", [True, "deny"])
async def test_an_approval_is_an_interrupt(serve, model, connect, verdict):
    sdk, thread = await connect(hub := await serve(agent={"tools": {"write_*": "ask"}}))
    model.play(WRITE, Answer("So be it."))
    parts = await everything(sdk.runs.stream(thread, LEAD, input=say("Pay"), stream_mode=["values", "updates"]))
    [interrupt] = of(parts, "values")[-1]["__interrupt__"]
    assert interrupt["value"]["calls"] == [{"name": "write_file", "args": WRITE.tool[1]}]
    assert of(parts, "updates")[-1] == {"__interrupt__": (await sdk.threads.get_state(thread))["interrupts"]}
    assert (await sdk.threads.get(thread))["status"] == "interrupted"
    with pytest.raises(errors.UnprocessableEntityError, match="an approval takes"):
        await sdk.runs.create(thread, LEAD, command={"resume": "maybe"})
    assert (
        contents(await sdk.runs.wait(thread, LEAD, command={"resume": {interrupt["id"]: verdict}}))[-1] == "So be it."
    )
    assert any(hub.home.glob("files/threads/*/outputs/a.md")) == (verdict is True)
    with pytest.raises(errors.ConflictError, match="nothing is waiting"):
        await sdk.runs.create(thread, LEAD, command={"resume": True})


@pytest.mark.parametrize("answer", ["Blue", "Neither"])
async def test_a_question_is_an_interrupt(serve, model, connect, answer):
    sdk, thread = await connect(await serve())
    model.play(Answer(tool=("ask_clarification", {"question": "Which?", "options": ["Red", "Blue"]})), Answer("Good."))
    [interrupt] = (await sdk.runs.wait(thread, LEAD, input=say("Paint")))["__interrupt__"]
    assert interrupt["value"] == {"type": "question", "question": "Which?", "options": ["Red", "Blue"]}
    assert contents(await sdk.runs.wait(thread, LEAD, command={"resume": answer}))[-2:] == [answer, "Good."]
    assert (await sdk.threads.get(thread))["status"] == "idle"


async def test_a_busy_thread_refuses_gives_way_or_stops(serve, model, connect):
    sdk, thread = await connect(await serve())
    model.script = lambda call: Answer("Slowly", hold=hold)
    hold = asyncio.Event()
    first = await sdk.runs.create(thread, LEAD, input=say("one"))
    await until(lambda: model.calls)
    assert (await sdk.threads.get(thread))["status"] == "busy"
    for options in ({"multitask_strategy": "reject"}, {"context": {"mode": "pro"}}):
        with pytest.raises(errors.ConflictError, match="busy"):
            await sdk.runs.create(thread, LEAD, input=say("no"), **options)
    second = await sdk.runs.create(thread, LEAD, input=say("two"), multitask_strategy="interrupt")
    assert (await sdk.runs.get(thread, first["run_id"]))["status"] == "interrupted"
    await sdk.runs.cancel(thread, second["run_id"], wait=True)
    await until_text(
        sdk.runs.stream(thread, LEAD, input=say("three"), stream_mode="messages-tuple", on_disconnect="cancel")
    )

    async def all_stopped():
        return len(await sdk.runs.list(thread, status="interrupted")) == 3

    await until(all_stopped)
    hold.set()


async def test_assistants_and_options(serve, model, connect):
    hub = await serve(start=False, agents={"reader": {"tools": ["ls", "grep", "glob"]}})
    hub.config["models"].append(hub.config["models"][0] | {"name": "big", "model": "larger"})
    hub.save()
    await hub.start()
    sdk, thread = await connect(hub)
    assert [each["assistant_id"] for each in await sdk.assistants.search()] == [LEAD, "reader"]
    assert (await sdk.assistants.get("reader"))["name"] == "reader"
    await sdk.runs.wait(thread, "reader", input=say("a"))
    await sdk.runs.wait(thread, LEAD, input=say("b"), config={"configurable": {"agent_name": "reader"}})
    assert set(model.calls[0].tools) == set(model.calls[1].tools) == {"ls", "grep", "glob"}
    context = {"model_name": "big", "thinking_enabled": True, "is_plan_mode": True, "subagent_enabled": True}
    await sdk.runs.wait(thread, LEAD, input=say("c"), context=context, config={"recursion_limit": 100})
    assert (model.calls[2].body["model"], model.calls[2].body["reasoning_effort"]) == ("larger", "medium")
    assert "plan it with write_todos" in model.calls[2].text("system")
    await sdk.runs.wait(thread, LEAD, input=say("d"), context={"subagent_enabled": False})
    assert "task" not in model.calls[3].tools


async def test_what_is_not_supported_is_refused_by_name(serve, model, connect):
    sdk, thread = await connect(await serve())
    for cause, options in {
        "webhook": {"webhook": "/done"},
        "interrupt_before": {"interrupt_before": "*"},
        "checkpoint_id": {"checkpoint_id": "1"},
        "stream_mode": {"stream_mode": "events"},
        "stream_subgraphs": {"stream_subgraphs": True},
        "multitask_strategy": {"multitask_strategy": "rollback"},
        "context.sandbox": {"context": {"sandbox": "none"}},
        "recursion_limit": {"config": {"recursion_limit": 3}},
        "command.goto": {"command": {"resume": True, "goto": "tools"}},
        "nope as model": {"context": {"model_name": "nope"}},
        "Write something": {"input": say(" ")},
    }.items():
        with pytest.raises(errors.UnprocessableEntityError, match=cause):
            await sdk.runs.create(thread, LEAD, **{"input": say("hi"), **options})
    for cause, call in {
        "ttl": sdk.threads.create(ttl=5),
        "include": sdk.threads.get(thread, include=["ttl"]),
        "state is not supported": sdk.threads.update_state(thread, {}),
    }.items():
        with pytest.raises(errors.UnprocessableEntityError, match=cause):
            await call
    for body in (b'{"metadata": {"a": "\\ud800"}}', b"[" * 100_000, b'{"metadata": {"a": NaN}}', b"\xff"):
        answer = await sdk.http.client.post("/threads", content=body, headers={"Content-Type": "application/json"})
        assert answer.status_code in (400, 422)
    assert model.calls == await sdk.runs.list(thread) == []


async def test_a_failed_turn_is_an_error(serve, model, connect):
    sdk, thread = await connect(await serve())
    model.script = lambda call: Answer("no", status=401)
    with pytest.raises(Exception, match="bad_key: The model's provider refused"):
        await sdk.runs.wait(thread, LEAD, input=say("hi"))
    last = (await everything(sdk.runs.stream(thread, LEAD, input=say("hi"))))[-1]
    assert (last.event, last.data["error"], (await sdk.threads.get(thread))["status"]) == ("error", "bad_key", "error")


async def test_a_message_with_an_id_is_sent_once_and_a_command_is_answered(serve, model, connect):
    sdk, thread = await connect(await serve())
    message = {"messages": [{"type": "human", "id": "m1", "content": [{"type": "text", "text": "hi"}]}]}
    assert await sdk.runs.wait(thread, LEAD, input=message) == await sdk.runs.wait(thread, LEAD, input=message)
    assert len(model.calls) == 1
    assert "/stop" in (await sdk.runs.wait(thread, LEAD, input=say("/help")))["notice"]
    assert "/stop" in of(await everything(sdk.runs.stream(thread, LEAD, input=say("/help"))), "values")[-1]["notice"]


async def test_stateless_runs_leave_no_thread_unless_asked_to(serve, model, connect):
    sdk, thread = await connect(hub := await serve())
    model.script = lambda call: Answer("Yes.")
    assert contents(of(await everything(sdk.runs.stream(None, LEAD, input=say("a"))), "values")[-1]) == ["a", "Yes."]
    await until(lambda: hub.rows("SELECT uuid FROM direct_chats") == [{"uuid": thread}])
    assert hub.rows("SELECT 1 FROM langgraph_runs") == []
    run = await sdk.runs.create(None, LEAD, input=say("b"))
    assert contents(await sdk.runs.join(run["thread_id"], run["run_id"])) == ["b", "Yes."]
    await sdk.runs.wait(None, LEAD, input=say("c"), on_completion="keep")
    await sdk.runs.wait(str(uuid.uuid4()), LEAD, input=say("d"), if_not_exists="create")
    assert [each["values"]["title"] for each in await sdk.threads.search()] == ["d", "c", ""]


async def test_a_member_sees_nothing_of_anothers(serve, telegram, connect):
    hub = await serve(telegram)
    await reply(telegram, "1", "hello")
    owner, thread = await connect(hub)
    run = (await owner.runs.create(thread, LEAD, input=say("secret")))["run_id"]
    sdk, own = await connect(hub, hub.rows("SELECT person_id FROM identities WHERE user_id = '1'")[-1]["person_id"])
    assert [each["thread_id"] for each in await sdk.threads.search(ids=[thread, own])] == [own]
    for call in (
        sdk.threads.get(thread),
        sdk.threads.get_history(thread),
        sdk.threads.delete(thread),
        sdk.runs.create(thread, LEAD, input=say("hi")),
        sdk.runs.join(thread, run),
        sdk.runs.get(own, run),
        sdk.runs.cancel(thread, run),
        everything(sdk.runs.join_stream(thread, run)),
    ):
        with pytest.raises(httpx.HTTPStatusError) as refusal:
            await call
        assert refusal.value.response.status_code == 404
    with pytest.raises(errors.ConflictError):
        await sdk.threads.create(thread_id=thread, if_exists="do_nothing")


async def test_a_run_that_waits_its_turn_is_stopped_when_its_thread_is_deleted(serve, model, connect):
    model.play(Answer("Slow", hold=asyncio.Event()))
    sdk, thread = await connect(await serve())
    await sdk.runs.create(thread, LEAD, input=say("one"))
    await until(lambda: model.calls)
    await anext(stream := sdk.runs.stream(thread, LEAD, input=say("two")))
    await sdk.threads.delete(thread)
    assert of(await everything(stream), "error") == [{"error": "stopped", "message": "stopped"}]
