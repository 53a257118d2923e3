"""Anthropic and the Responses API through their real SDKs, and classes of one's own."""

import json
from dataclasses import replace

import pytest
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from PIL import Image

from agent.contract import Usage
from agent.models import Models
from agent.settings import ModelSettings
from tests.simulators.model import Answer
from tests.simulators.providers import Anthropic, Responses

WRITE = ("write_file", {"path": "a.txt", "content": "plum"})


@pytest.fixture(params=[Anthropic, Responses])
async def provider(request, running, thread):
    server = await running(request.param())
    thread.configure(server.settings())
    return server


async def test_p2_sealed_reasoning_goes_back_after_a_restart(thread, provider):
    provider.answers = [Answer("Writing.", WRITE), Answer("Done.")]
    outcome = await thread.ask("write it")
    assert (outcome.text, replace(outcome.usage, cost=0, currency=""), thread.sent) == (
        "Done.",
        Usage("main", 100, 7, 90),
        ["Writing."],
    )
    assert (thread.folder / "workspace/a.txt").read_text() == "plum"

    thread.restart()
    assert (await thread.ask("thanks")).text == "Fine."
    assert json.dumps(provider.requests[-1]).count('"sealed"') == 2
    assert not any("check" in preview for preview in thread.previews)


async def test_p2_a_thread_moves_between_three_kinds_of_provider(thread, running, model):
    claude, gpt = await running(Anthropic()), await running(Responses())
    thread.configure({}, {"name": "claude", **claude.settings()}, {"name": "gpt", **gpt.settings()})
    model.play(Answer(tool=WRITE, extra={"reasoning_content": "my own"}))
    claude.answers, gpt.answers = [Answer(tool=WRITE)], [Answer(tool=WRITE)]
    for thread.model in ["main", "claude", "gpt"] * 2:
        outcome = await thread.ask("go on")
        assert (outcome.ending, outcome.usage.model) == ("answered", thread.model), outcome.detail
    assert "sealed" not in json.dumps(model.calls[-1].body)
    assert "my own" not in json.dumps([claude.requests, gpt.requests])
    assert claude.requests[-1]["cache_control"] == {"type": "ephemeral"}


@pytest.mark.parametrize(
    ("answer", "ending", "requests"),
    [
        (Answer("Half", finish="cut"), "model_down", 3),
        (Answer("Half", finish="length"), "cut_short", 1),
        (Answer(finish="length"), "empty", 2),
        (Answer("bad key sk-fake-999", status=401), "bad_key", 1),
        (Answer("overloaded", status=529), "model_down", 3),
        (Answer("prompt is too long", status=400), "too_long", 1),
    ],
)
async def test_failures_mean_the_same_everywhere(thread, provider, answer, ending, requests):
    provider.answers = [answer] * requests
    outcome = await thread.ask("hello")
    assert (outcome.ending, len(provider.requests)) == (ending, requests)
    assert "sk-fake-999" not in outcome.detail
    assert (await thread.ask("again")).text == "Fine."


async def test_a_picture_opened_by_a_tool_reaches_the_model(thread, provider):
    (thread.folder / "workspace").mkdir(parents=True)
    Image.new("RGB", (8, 8)).save(thread.folder / "workspace/a.png")
    provider.answers = [Answer(tool=("read_file", {"path": "a.png"}))]
    assert (await thread.ask("look")).text == "Fine."
    assert len(provider.requests) == 2
    assert "image/jpeg" in json.dumps(provider.requests[1])


async def test_writing_to_anthropics_cache_costs_more_than_plain_input(thread, running):
    thread.configure((claude := await running(Anthropic())).settings())
    claude.cached = "cache_creation_input_tokens"
    assert (await thread.ask("hello")).usage.cost == pytest.approx((10 * 3 + 90 * 3.75 + 7 * 15) / 1e6)


class Parrot(BaseChatModel):
    """Neither streams nor takes tools."""

    greeting: str

    @property
    def _llm_type(self):
        return "parrot"

    def _generate(self, messages, stop=None, run_manager=None, **kwargs):
        text = f"{self.greeting} {messages[-1].text.splitlines()[-1]}"
        return ChatResult(generations=[ChatGeneration(message=AIMessage(text))])


async def test_any_langchain_chat_class_can_answer(thread):

    thread.models = Models([ModelSettings(name="own", use=f"{__name__}:Parrot", greeting="You said")], thread.http)
    outcome = await thread.ask("plum")
    assert outcome.text == "You said plum", outcome.detail
