"""Pairing, resuming, the window and the prompt."""

import asyncio
import json
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent import prompt
from agent.contract import Said
from agent.settings import AgentSettings
from agent.tokens import estimate, head
from agent.transcript import user_entry, void_entry
from tests.simulators.model import Answer

WRITE = ("write_file", {"path": "ledger.txt", "content": "paid"})


async def interrupt_before_the_tools_run(thread, error):
    def working(_):
        raise error

    thread.working = working
    with pytest.raises(type(error)):
        await thread.ask("pay")
    del thread.working


async def test_r2_after_a_crash_only_read_only_calls_run_again(thread, model):
    model.play(Answer(tools=[WRITE, ("ls", {})]))
    await interrupt_before_the_tools_run(thread, RuntimeError())
    thread.restart()
    thread.hear("and then?")
    assert (await thread.resume()).ending == "answered"
    assert model.calls[-1].results == [prompt.INTERRUPTED, "Nothing found."]
    assert "and then?" in model.calls[-1].body["messages"][-1]["content"]
    assert not thread.folder.exists()


async def test_the_step_count_survives_a_crash(thread, model):
    thread.settings = AgentSettings(max_steps=2)
    model.script = lambda call: Answer(tool=("read_file", {"path": f"{len(call.results)}.txt"}))
    await interrupt_before_the_tools_run(thread, RuntimeError())
    thread.restart()
    assert ((await thread.resume()).ending, len(model.calls)) == ("step_limit", 2)


async def test_p1_calls_left_open_by_a_stopped_turn_get_results(thread, model):
    model.play(Answer(tools=[("ls", {}), WRITE]))
    await interrupt_before_the_tools_run(thread, RuntimeError())
    assert (await thread.ask("never mind")).ending == "answered"
    assert model.calls[-1].results == [prompt.INTERRUPTED] * 2


async def test_p1_bad_ids_names_and_arguments_never_break_pairing(thread, model):
    cut = '{"path": "a", "content": "hal'
    garbage = '{"path" ' + "x" * 200_000
    calls = [("ls", {}, "c1"), ("ls", "", "c1"), ("ls", {}, ""), ("write_file", cut), ("ls", garbage), ("l s", {})]
    model.play(Answer(tools=calls), Answer(tools=[("read_file", {}, "c1")]))
    assert (await thread.ask("go")).ending == "answered"
    expected = ["Nothing found"] * 3 + ["not a whole JSON"] * 2 + ["no such tool", "path: Field required"]
    assert all(words in result for words, result in zip(expected, model.calls[-1].results, strict=True))
    assert not thread.folder.exists()


@pytest.mark.parametrize("committed", [True, False])
async def test_a_run_cancelled_in_a_write_leaves_the_next_request_true_to_the_transcript(thread, model, committed):
    model.play(Answer(tool=WRITE))
    record, writing = thread.record, asyncio.Event()

    async def slow_record(entries, **more):
        is_call = any("calls" in entry.body for entry in entries)
        if committed or not is_call:
            await record(entries, **more)
        if is_call:
            writing.set()
            await asyncio.Future()

    thread.record = slow_record
    asking = asyncio.create_task(thread.ask("pay"))
    await writing.wait()
    asking.cancel()
    with pytest.raises(asyncio.CancelledError):
        await asking
    await thread.ask("well?")
    assert len(model.calls[-1].results) == committed


async def test_an_error_in_a_preview_is_not_taken_for_the_models(thread, model):
    model.play(Answer("Hello", hold=asyncio.Event()))
    thread.show = lambda _: 1 / 0
    with pytest.raises(ZeroDivisionError):
        await thread.ask("hello")


async def test_a_turn_that_is_set_aside_is_left_out(thread, model):
    await thread.ask("plum")
    await thread.ask("poison")
    await thread.record([void_entry()])
    await thread.ask("next")
    assert ("plum" in model.calls[-1].text(), "poison" in model.calls[-1].text()) == (True, False)


async def test_a_bad_message_sent_during_an_outage_spoils_one_later_turn_at_most(thread, model):
    model.script = lambda _: Answer("down", status=503)
    await thread.ask("poison")
    model.script = lambda call: Answer("flagged", status=403) if "poison" in call.text() else Answer("Hi")
    assert [(await thread.ask("hello")).ending for _ in range(2)] == ["refused", "answered"]


def small_model(model, window):
    def script(call):
        text = json.dumps([call.body["messages"], call.body.get("tools")], ensure_ascii=False)
        if sum(0.28 if character.isascii() else 1 for character in text) > window:
            return Answer("the request exceeds the available context size", status=400)
        if call.is_turn and "read it" in call.body["messages"][-1]["content"]:
            return Answer(tools=[("read_file", {"path": "big.txt"})] * 5)
        return Answer("It is about plums.")

    model.script = script


async def test_p1_a_small_window_moves_rarely_and_between_turns(thread, model):
    thread.configure({"context_window": 4096})
    small_model(model, 4096)
    for number in range(60):
        assert (await thread.ask(f"第{number}条" + "汉" * 60)).ending == "answered"
    requests = [call.body["messages"] for call in model.calls if call.is_turn]
    changed = sum(later[: len(earlier)] != earlier for earlier, later in pairwise(requests))
    assert len(requests) == 60
    assert 0 < changed == len(thread.moves) < 10
    thread.restart()
    await thread.ask("more")
    assert model.calls[-1].body["messages"][1] == requests[-1][1]


@pytest.mark.parametrize("declared", [4096, 128_000])
async def test_a_small_model_reads_a_big_file_and_remembers_what_it_said(thread, model, declared):
    thread.configure({"context_window": declared})
    small_model(model, 4096)
    (thread.folder / "workspace").mkdir(parents=True)
    (thread.folder / "workspace/big.txt").write_text("梅子 plum\n" * 200_000)
    assert (await thread.ask("read it")).ending == "answered"
    assert "were cut" in model.calls[-1].results[0]
    assert (await thread.ask("why?")).ending == "answered"
    assert "It is about plums." in model.calls[-1].text("assistant")


@pytest.mark.parametrize("size", [4000, 400_000])
async def test_a_message_that_cannot_fit_costs_no_history(thread, model, size):
    thread.configure({"context_window": 4096})
    small_model(model, 4096)
    await thread.ask("my word is plum")
    assert (await thread.ask("汉" * size)).ending == "too_long"
    assert (await thread.ask("my word?")).ending == "answered"
    assert "plum" in model.calls[-1].text("user")


async def test_bystanders_cannot_fill_the_window(thread, model):
    thread.configure({"context_window": 4096})
    small_model(model, 4096)
    for _ in range(50):
        thread.hear("汉" * 4000, overheard=True, author="Cy")
    assert (await thread.ask("hello", author="Bo")).ending == "answered"


async def test_g1_the_prompt_is_small_and_shows_time_quote_and_selection(thread, model):
    await thread.ask("explain this", quote="red green blue", selected="green")
    header = '[Fri 2027-01-15 08:00 UTC; replying to "red green blue"; selected part "green"]'
    assert model.calls[0].text("user") == f"{header}\nexplain this"
    assert model.calls[0].size < 4000


@given(st.text(min_size=1), st.text(min_size=1))
def test_g2_nothing_breaks_out_of_an_overheard_line(author, text):
    line = prompt.user_text(user_entry(Said(text=text, author=author, sent_at=0, overheard=True)).body)
    assert len(line.splitlines()) == 1
    read_author, end = json.JSONDecoder().raw_decode(line, line.index('"'))
    assert (read_author, json.loads(line[end:].removeprefix("; text ").removesuffix("]"))) == (author, text)


@given(st.text(), st.integers(1, 30))
def test_the_head_of_a_text_fits(text, tokens):
    assert text.startswith(kept := head(text, tokens))
    assert estimate(kept) <= tokens
