"""Notes that were not written with Markdown in mind."""

import pytest

from agent.memory import formats


@pytest.mark.parametrize(
    ("text", "facts"),
    [
        ("**Room** is 2*3*4 m, see __init__", ["Room is 2*3*4 m, see __init__"]),
        ("Likes tea\nKeeps bees\n---\nRuns", ["Likes tea", "Keeps bees", "Runs"]),
        ("2024. Moved\n\n- 3. Mai: Geburtstag", ["2024. Moved", "3. Mai: Geburtstag"]),
        ("- Dislikes:\n  - fish\n- Runs", ["Dislikes:", "Dislikes: fish", "Runs"]),
        ("过敏：\n- 花生\n# Work\n- Cook", ["过敏：", "过敏： 花生", "Cook"]),
    ],
)
def test_an_import_keeps_what_a_note_says(text, facts):
    assert [item.text for item in formats.read(text.encode(), is_json=False)] == facts
