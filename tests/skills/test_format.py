from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from skills.allowed import is_within, read_allowed
from skills.bundle import read_folder
from skills.format import SkillError, decode, parse
from tests.skills.making import skill_text

CHINESE = "整理会议纪要，列出决定和待办事项。"


@pytest.mark.parametrize("file", ["SKILL.md", "skill.md"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "gb18030"])
def test_as_people_save_it(tmp_path, file, newline, encoding):
    (tmp_path / file).write_text(
        text := skill_text("notes", CHINESE, "先读全文，再写三条要点。"), encoding, newline=newline
    )
    bundle = read_folder(tmp_path)
    assert (bundle.card.name, bundle.card.description) == ("notes", CHINESE)
    assert bundle.files["SKILL.md"].data.decode() == text


@pytest.mark.parametrize(
    ("encoding", "description"),
    [("gb18030", "写周报"), ("gb18030", "Feishu 日历"), ("cp1252", "Résumé für Müller – “neu”"), ("utf-8", "é→✓🙂")],
)
def test_a_few_letters_are_enough_to_tell_the_encoding(encoding, description):
    assert parse(decode(skill_text("a", description).encode(encoding)), "a").description == description


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("Use when: asked", "Use when: asked"),
        ("Notes. Triggers:\n  minutes: all of them", "Notes. Triggers: minutes: all of them"),
        (">\n  Folded\n  lines", "Folded lines"),
        ('"Quoted: yes"', "Quoted: yes"),
        ('"Minutes" of a meeting', '"Minutes" of a meeting'),
        ("[beta] Notes", "[beta] Notes"),
        ("Posts to #general", "Posts to #general"),
        ("2024", "2024"),
        ("Pasted\nlicense:\xa0MIT", "Pasted"),
        ("Fine\nargument-hint: [a] [b]\nhooks: {any: [thing]}\nlicense: MIT", "Fine"),
    ],
)
def test_descriptions(written, meant):
    assert parse(skill_text("a", written), "a").description == meant


def test_names():
    assert parse(skill_text("PDF Form_Filler"), "x").name == "pdf-form-filler"
    assert parse("---\ndescription: A\n---", "from-folder").name == "from-folder"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("# Notes", "must begin with front matter"),
        ("---\nname: a\n", "no closing line"),
        ("---\n- a\n---", "key: value"),
        ("---\nname: a\n---", "needs a description"),
        (skill_text("../up"), "the name"),
        (skill_text("a--b"), "the name"),
        (skill_text("a" * 65), "the name"),
        (skill_text("a", front="metadata:\n\tkey: [1"), "line 5 of SKILL.md is not valid YAML"),
        (skill_text("a", front="  allowed-tools: Read"), "line 4 of SKILL.md is not valid YAML"),
        (skill_text("a", front="allowed-tools: {Read: no}"), "allowed-tools"),
        (skill_text("a", front="allowed-tools: Read\nallowed-tools: Bash"), "duplicate key"),
        ("---\n%YAML 1.5\nname: a\n---", "not valid YAML"),
        ('---\n"\\U99999999"\n---', "not valid YAML"),
        (skill_text("a", "x" * 20_000), "over 16,000"),
        (skill_text("a", front="b: " + "[" * 1500), "over 200 opening brackets"),
    ],
)
def test_a_broken_one_names_the_cause(text, cause):
    with pytest.raises(SkillError, match=cause):
        parse(text, "a")


@pytest.mark.parametrize(
    ("front", "tools"),
    [
        ("allowed-tools: Bash(git:*) Bash(jq:*) Read", {"read_file"}),
        ("allowed-tools: Bash(git add: x, Write), Read", {"read_file"}),
        ("allowed-tools: Bash (git status)", set()),
        ("allowed-tools: Bash(echo (a) Write)", set()),
        ("allowed-tools: [Bash(a, Write, b)]", set()),
        ("allowed-tools:\n  - Bash(*)\n  - write_file", {"bash", "write_file"}),
        ("allowed_tools: [web_*, Unheard]", {"web_fetch"}),
        ("allowed-tools: []", set()),
    ],
)
def test_allowed_tools_never_grant_more_than_they_say(front, tools):
    allowed = parse(skill_text("a", front=front), "a").allowed
    assert set(filter(allowed.permits, ["bash", "read_file", "write_file", "web_fetch"])) == tools


@pytest.mark.parametrize(
    "line", ["git", "git log | jq .a 2>&1", "cd a && git add .\ngit commit -m 'a; $(b)'", 'git commit -m "$A; \\"b"']
)
def test_commands_that_a_narrowed_bash_allows(line):
    assert is_within(read_allowed("Bash(git:*, jq *)").commands, line)


@pytest.mark.parametrize(
    "line",
    [
        *(f"git log{between}touch a" for between in (";", "&", "&&", "||", "|", "\n")),
        *("gitk", "A=b git log", "git $(touch a)", 'git "`touch a`"', "git <(touch a)", "git 'open", "git \\>&touch"),
        *("git $'\\''; touch a; git \\'", "git #'\ntouch a\n#'", "git <<E\ngit '\nE\ntouch a\ngit '"),
    ],
)
def test_commands_that_it_does_not(line):
    assert not is_within(read_allowed("Bash(git:*)").commands, line)


PIECES = [
    "name: ",
    "description: ",
    "allowed-tools: ",
    "metadata:",
    "requires: ",
    "a",
    "!!",
    *"\n\n \t:-[]{}'\"&*|>#%?",
]


@given(st.lists(st.sampled_from(PIECES), max_size=30).map("".join))
def test_any_front_matter_gives_a_card_or_a_cause(front):
    with suppress(SkillError):
        card = parse(f"---\ndescription: d\n{front}\n---\n", "a")
        assert card.description.isprintable()
        assert "/" not in card.name
