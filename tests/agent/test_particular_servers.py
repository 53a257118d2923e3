"""What Gemini, Mistral, OpenRouter and local servers insist on."""

import json
import re
from itertools import pairwise

import pytest

from tests.agent.test_models import event
from tests.simulators.model import Answer


async def test_gemini_takes_calls_that_it_did_not_make(thread, model):
    """Such as an approved call, or another model's."""

    def script(call):
        calls = [each for message in call.body["messages"] for each in message.get("tool_calls", ())]
        if any("extra_content" not in each for each in calls):
            return Answer("Function call is missing a thought_signature in functionCall parts.", status=400)
        return Answer("Hi") if calls else Answer(tool=("ls", {}))

    model.script = script
    assert (await thread.ask("go")).text == "Hi"


async def test_mistral_takes_any_call_id_and_a_message_that_came_during_a_call(thread, model):
    def script(call):
        if not call.results:
            return Answer(tool=("ls", {}))
        if ("tool", "user") in pairwise(message["role"] for message in call.body["messages"]):
            return Answer("Unexpected role 'user' after role 'tool'", status=400)
        if not re.search(r'"tool_call_id": "[A-Za-z0-9]{9}"', json.dumps(call.body)):
            return Answer("Tool call id was x but must be a-z, A-Z, 0-9, with a length of 9.", status=400)
        return Answer("Hi")

    model.script, thread.working = script, lambda _: thread.hear("and this")
    assert (await thread.ask("go")).text == "Hi"


async def test_p2_openrouters_signed_reasoning_goes_back_whole(thread, model):
    block = {"type": "reasoning.text", "index": 0}
    pieces = [block | {"text": "check "}, block | {"text": "first"}, block | {"signature": "s"}]
    call = {"id": "a", "function": {"name": "ls"}}
    model.play(Answer(raw=[*(event(reasoning_details=[each]) for each in pieces), event("stop", tool_calls=[call])]))
    await thread.ask("go")
    assert model.calls[1].body["messages"][2]["reasoning_details"] == [
        block | {"text": "check first", "signature": "s"}
    ]


async def test_thinking_that_is_only_in_the_total_is_counted(thread, model):
    usage = {"prompt_tokens": 100, "completion_tokens": 5, "total_tokens": 1105}
    model.play(Answer(raw=[json.dumps({"choices": [{"message": {"content": "Hi"}}], "usage": usage}).encode()]))
    assert (await thread.ask("go")).usage.output_tokens == 1005


@pytest.mark.parametrize(
    ("status", "complaint"),
    [
        (400, "registry.ollama.ai/library/gemma3:4b does not support tools"),
        (400, '"auto" tool choice requires --enable-auto-tool-choice and --tool-call-parser to be set'),
        (404, "No endpoints found that support tool use."),
        (500, "tools param requires --jinja flag"),
    ],
)
async def test_a_model_that_takes_no_tools_answers_without_them(thread, model, status, complaint):
    model.script = lambda call: Answer(complaint, status=status) if call.tools else Answer("Hi")
    assert [(await thread.ask(text)).text for text in ("one", "two")] == ["Hi", "Hi"]
    assert [bool(call.tools) for call in model.calls] == [True, False, False]
    assert "present_files" not in model.calls[-1].text("system")


async def test_a_list_that_is_written_as_a_string_is_read_and_a_text_that_looks_like_one_is_kept(thread, model):
    write = ("write_file", {"path": "a.json", "content": '["plum"]'})
    model.play(Answer(tools=[write, ("present_files", {"paths": '["a.json"]'})]))
    await thread.ask("go")
    assert thread.sent == [("a.json", b'["plum"]')]
