import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent.models.thinking import visible

prose = st.text("ab \n.*你", max_size=20)


@given(prose, st.text("XY `<\n", max_size=20), prose, st.booleans())
def test_p3_no_prefix_of_a_reply_shows_its_reasoning(before, thought, after, opened):
    raw = f"X{thought}</think>{after}" if opened else f"{before}<think>X{thought}</think>{after}"
    for end in range(len(raw) + 1):
        assert not set(visible(raw[:end], opened=opened, whole=False)) & set("XY<>")
    assert visible(raw, opened=opened, whole=True) == (after if opened else before + after).strip()


@pytest.mark.parametrize(
    "answer",
    [
        "```xml\n<think>\nkept\n</think>\n```",
        "Write `<think>` and then `</think>`.",
        "It goes between <think> and </think> tags.",
        "模型先输出<think>标签，然后回答。",
        "a < b, and b <",
    ],
)
def test_p3_tags_in_code_or_talked_about_are_kept(answer):
    assert visible(answer, opened=False, whole=True) == answer
    assert visible(f"<think>plan</think>\n{answer}", opened=False, whole=True) == answer


@pytest.mark.parametrize("name", ["thinking", "thought"])
def test_p3_other_models_tags_are_dropped_too(name):
    raw = f"<{name}>plan</{name}>Hi"
    assert {visible(raw[:end], opened=False, whole=False) for end in range(len(raw) + 1)} == {"", "H", "Hi"}


def test_p3_reasoning_that_never_ends_is_not_an_answer():
    assert visible("\n <think>plan", opened=False, whole=True) == ""
