"""Settings, retries and fallbacks, and OpenAI-compatible servers with all their habits."""

import asyncio
import json
import sys

import pytest
from structlog.contextvars import get_contextvars

from agent.consult import consult
from agent.contract import Usage
from agent.models import ModelError, Models
from agent.settings import ModelSettings
from tests.harness import free_port, until
from tests.simulators.model import Answer, Model


def event(finish=None, **delta):
    return (
        b"data: %s\n\n"
        % json.dumps({"choices": [{"delta": delta, "finish_reason": finish}]}, ensure_ascii=False).encode()
    )


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ([{}, {}], "'main': name: another"),
        ([{"fallbacks": ["spare"]}], "'main': fallbacks: no model is named 'spare'"),
        ([{"temprature": 1}], r"'main': temprature: unknown key \(did you mean temperature"),
        ([{"context_windows": 1}], "did you mean context_window"),
        ([{"base_url": "sk-fake-999"}], "'main': base_url: .*URL"),
        ([{"use": "langchain_absent:Chat"}], "'main': use: .*install langchain-absent"),
        ([{"use": "json:loads"}], "'main': use: json has no LangChain chat class"),
    ],
)
async def test_u1_a_wrong_model_setting_is_named(thread, entries, message):
    with pytest.raises(ValueError, match=message) as error:
        thread.configure(*entries)
    assert "sk-fake-999" not in str(error.value)


async def test_only_unusual_keys_need_the_openai_extra(thread, monkeypatch):
    monkeypatch.setitem(sys.modules, "langchain_openai", None)
    monkeypatch.setitem(sys.modules, "openai", None)
    thread.configure({"temperature": 0})
    assert (await thread.ask("hello")).ending == "answered"
    with pytest.raises(ValueError, match=r"use_responses_api.*install hubbub\[openai\]"):
        thread.configure({"use_responses_api": True})


async def test_the_usual_keys_and_the_environment_reach_the_server(thread, model, monkeypatch):
    monkeypatch.setenv("OPENAI_ORG_ID", "org-1")
    keys = {"temperature": 0, "max_tokens": 9, "reasoning_effort": "low"}
    thread.configure(
        {**keys, "extra_body": {"top_k": 4}, "model_kwargs": {"user": "u"}, "default_headers": {"X-A": "b"}}
    )
    await thread.ask("hello")
    assert model.calls[0].body.items() >= {**keys, "top_k": 4, "user": "u"}.items()
    expected = {"x-a": "b", "authorization": "Bearer sk-fake-999", "openai-organization": "org-1"}
    assert model.calls[0].headers.items() >= expected.items()


@pytest.mark.parametrize("more", [{}, {"n": 1}], ids=["our client", "the real class"])
async def test_openais_key_is_not_sent_to_another_server_unasked(thread, model, monkeypatch, more):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-for-openai")
    await Models([ModelSettings(name="own", model="m", base_url=model.url, **more)], thread.http).check("own")
    assert "sk-for-openai" not in str(model.calls[0].headers)


async def test_u4_a_check_names_the_cause_without_the_key(thread, model):
    await thread.models.check("main")
    model.play(Answer("bad key sk-fake-999", status=401))
    with pytest.raises(ModelError, match=r"HTTP 401: bad key \[secret\]"):
        await thread.models.check("main")
    thread.configure({"base_url": f"http://127.0.0.1:{free_port()}/v1"})
    with pytest.raises(ModelError, match="Cannot connect"):
        await thread.models.check("main")


WHOLE = event(content="你好") + event("stop") + b"data: [DONE]\n\n"


@pytest.mark.parametrize(
    "packets",
    [
        [bytes([byte]) for byte in WHOLE],
        [b": waiting\r\n\r\n", WHOLE.replace(b"\n", b"\r\n").replace(b"data: ", b"data:")],
        [event("stop", content="你好").strip()],
        [b'data: {"choices": []}\n\n', event(content="你好", tool_calls=None), b"data: [DONE]"],
        [b"\n\n", json.dumps({"choices": [{"message": {"content": "你好"}}]}, indent=1).encode()],
    ],
    ids=["byte by byte", "comments and CRLF", "no DONE", "no finish reason", "ignores stream"],
)
async def test_odd_servers_are_understood_and_their_usage_estimated(thread, model, monkeypatch, packets):
    monkeypatch.setattr("agent.models.wire.GATHER_SECONDS", 0)
    model.play(Answer(raw=packets))
    outcome = await thread.ask("hello")
    assert (outcome.ending, outcome.text, len(model.calls)) == ("answered", "你好", 1)
    assert outcome.usage.input_tokens > outcome.usage.output_tokens > 0


@pytest.mark.parametrize(
    "tail",
    [b"", b'data: {"choi', b'data: {"error": {"message": "overloaded"}}\n\ndata: [DONE]\n\n', event("abort")],
)
async def test_half_an_answer_is_never_passed_off_as_whole(thread, model, tail):
    model.script = lambda _: Answer(raw=[event(content="Half"), tail])
    outcome = await thread.ask("hello")
    assert (outcome.ending, outcome.text, outcome.entries, len(model.calls)) == ("model_down", "", [], 3)


async def test_calls_in_fragments_or_under_one_index_stay_apart(thread, model):
    pieces = [
        {"index": 0, "id": "a", "function": {"name": "write_file", "arguments": '{"path": "a",'}},
        {"index": 0, "function": {"arguments": '"content": "1"}'}, "extra_content": {"signature": "s"}},
        {"index": 0, "id": "b", "function": {"name": "read_file", "arguments": {"path": "a"}}},
    ]
    model.play(Answer(raw=[*(event(tool_calls=[piece]) for piece in pieces), event("stop")]))
    await thread.ask("hello")
    assert model.calls[1].results[1] == "1"
    assert model.calls[1].body["messages"][2]["tool_calls"][0]["extra_content"] == {"signature": "s"}


async def test_a_server_that_refuses_stream_options_is_asked_without(thread, model):
    refusal = Answer("unknown field stream_options", status=422)
    model.script = lambda call: refusal if "stream_options" in call.body else Answer("Hi")
    assert (await thread.ask("hello")).text == "Hi"


async def test_text_shows_before_the_answer_ends(thread, model):
    model.play(Answer("one two three", hold=(end := asyncio.Event())))
    asking = asyncio.create_task(thread.ask("hello"))
    await until(lambda: thread.previews[-1:] == ["one two three"])
    end.set()
    assert (await asking).usage == Usage("main", model.calls[0].size // 4, 4)


async def test_a_silent_model_times_out_and_is_asked_again(thread, model):
    thread.configure({"timeout": 0.3, "max_retries": 10})
    model.play(Answer("Hal", hold=asyncio.Event()))
    assert (await thread.ask("ref1x")).text.endswith("ack1x")
    assert len(model.calls) > 1


async def test_retry_after_is_waited_for_unless_it_is_too_long(thread, model, monkeypatch):
    waits, sleep = [], asyncio.sleep
    monkeypatch.setattr(asyncio, "sleep", lambda seconds: waits.append(seconds) or sleep(0))
    model.play(*(Answer("slow down", status=429, headers={"Retry-After": after}) for after in ("7", "3600")))
    assert (await thread.ask("hello")).ending == "model_down"
    assert (max(waits), len(model.calls)) == (7, 2)


@pytest.mark.parametrize(
    ("message", "headers"),
    [
        ("slow down", {"retry-after-ms": "7500", "Retry-After": "8"}),
        ("Quota exceeded.\nPlease retry in 7.5s.", {}),
        ("Rate limit reached. Please try again in 7.5s.", {}),
    ],
    ids=["Azure", "Gemini", "OpenAI"],
)
async def test_a_turn_and_a_summary_both_wait_as_long_as_they_are_asked(thread, model, monkeypatch, message, headers):
    waits, sleep = [], asyncio.sleep
    monkeypatch.setattr(asyncio, "sleep", lambda seconds: waits.append(seconds) or sleep(0))
    model.play(*[Answer(message, status=429, headers=headers), Answer("Hi")] * 2)
    assert (await thread.ask("hello")).text == "Hi"
    assert await consult(thread.models.chain("")[0], thread.meter, "Sum up", "this", lambda reply: reply.text) == "Hi"
    assert waits.count(7.5) == 2


@pytest.mark.parametrize(
    ("answer", "ending"),
    [
        (Answer("Request too large for gpt-4o on tokens per min (TPM): Limit 30000", status=429), "too_long"),
        (Answer("This model's maximum prompt length is 131072", status=400), "too_long"),
        (Answer("API key expired. Please renew the API key.", status=400), "bad_key"),
        (Answer("You have reached your specified API usage limits.", status=400), "bad_key"),
        (Answer("Access denied", status=400, extra={"code": "Arrearage"}), "bad_key"),
        (Answer("余额不足或无可用资源包,请充值。", status=429), "bad_key"),
        (Answer("Failed to call a function.", status=400, extra={"code": "tool_use_failed"}), "answered"),
        (Answer("Let me look.", finish="function_call_filter: MALFORMED_FUNCTION_CALL"), "answered"),
        (Answer("It was the best of", finish="content_filter: RECITATION"), "refused"),
    ],
)
async def test_each_providers_own_words_are_understood(thread, model, answer, ending):
    model.play(answer, Answer("Hi"))
    outcome = await thread.ask("hello")
    assert (outcome.ending, outcome.text) == (ending, "Hi" * (ending == "answered"))


async def test_a_fallback_finishes_the_turn_and_the_next_turn_tries_the_first_again(thread, model, running):
    spare = await running(Model())
    thread.configure({"fallbacks": ["spare"], "max_retries": 1}, {"name": "spare", "base_url": spare.url})
    model.play(*[Answer("down", status=503)] * 2)
    spare.play(Answer(tool=("ls", {})))
    await thread.ask("one")
    await thread.ask("two")
    assert [usage.model for usage in thread.usage] == ["spare", "spare", "main"]


@pytest.mark.parametrize("thought", ["check first", ""])
async def test_p2_reasoning_goes_back_only_to_its_provider(thread, model, running, thought):
    other = await running(Model())
    thread.configure({}, {"name": "other", "base_url": other.url})
    model.play(Answer(tool=("ls", {}), extra={"reasoning_content": thought}))
    await thread.ask("one")
    thread.restart()
    await thread.ask("two")
    assert [call.body["messages"][2]["reasoning_content"] for call in model.calls[1:]] == [thought, thought]
    thread.model = "other"
    await thread.ask("three")
    assert "reasoning" not in json.dumps(other.calls[0].body)


async def test_p2_a_provider_that_demands_reasoning_takes_over_another_models_calls(thread, model):
    model.play(Answer(tool=("ls", {})))
    await thread.ask("one")
    demand = Answer("Missing `reasoning_content` field in the assistant message", status=400)
    model.script = lambda call: Answer("Hi") if "reasoning_content" in call.body["messages"][2] else demand
    assert (await thread.ask("two")).text == "Hi"


async def test_p2_a_provider_that_refuses_its_own_reasoning_is_spared_it(thread, model):
    refusal = Answer("property 'reasoning' is unsupported", status=400)
    model.script = lambda call: refusal if "hmm" in json.dumps(call.body) else Answer("Hi", extra={"reasoning": "hmm"})
    assert [(await thread.ask(text)).text for text in ("one", "two")] == ["Hi", "Hi"]


async def test_p3_a_template_that_opens_the_tag_is_learnt_or_declared(thread, model):
    model.talk = 0.2
    model.script = lambda _: Answer(pieces=["private ", "plan</thi", "nk>Hello"])
    assert (await thread.ask("one")).text == "Hello"
    thread.previews.clear()
    await thread.ask("two")
    thread.configure({"starts_thinking": True})
    await thread.ask("three")
    assert set(thread.previews) <= {"Hello"}


async def test_a_request_outside_a_turn_names_whose_it_is_to_logs_and_spans(thread):
    named = []

    async def hook(call, proceed):
        named.append(get_contextvars())
        return await proceed(call)

    thread.models.hooks.model.append(hook)
    await consult(thread.models.chain("")[0], thread.meter, "Review", "this", str)
    assert [(each["person"], each["workspace"]) for each in named] == [(1, 1)]
