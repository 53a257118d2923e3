import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from agent.memory import formats
from hub.cli.app import app
from tests.harness import reply
from tests.memory.helpers import GROUP, request


async def test_numbers_stay_right_and_clearing_is_confirmed(serve, telegram):
    await serve(telegram)
    await reply(telegram, "2", "/memory add Not yours")
    for fact in ("One", "Two *and* <b>", "Three", "three."):
        await reply(telegram, "1", f"/memory add {fact}")
    await reply(telegram, "1", "/memory forget 1")
    assert (await reply(telegram, "1", "/memory")).startswith("2. Two *and* <b>\n3. Three\n\n")
    assert "nothing was erased" in await reply(telegram, "1", "/memory forget 1, 2")
    await telegram.say("1", "1", "/memory export json")
    await telegram.wait_for("1", "Facts in the file: 2.")
    name, content = telegram.bubbles["1"][-2].file
    assert (name, json.loads(content)["facts"][0]["text"]) == ("memory.json", "Two *and* <b>")
    assert "every fact here (2)" in await reply(telegram, "1", "/memory clear")
    assert "Three" in await reply(telegram, "1", "/memory")
    assert "erased: 2" in await reply(telegram, "1", "/memory clear confirm")
    assert "4. Four" in await reply(telegram, "1", "/memory add Four")
    assert "at most 1000" in await reply(telegram, "1", "/memory add " + "a" * 1001)
    for wrong in ("frob", "forget", "forget all", "forget " + "9" * 99, "add", "clear 2", "off now", "transfer {}"):
        assert (await reply(telegram, "1", f"/memory {wrong}")).startswith("Usage: /memory")


async def test_only_admins_write_the_workspaces_facts_and_other_workspaces_never_see_them(
    serve, telegram, slack, model
):
    hub = await serve(telegram, slack, start=False)
    hub.config["channels"]["slack"]["workspace"] = "elsewhere"
    hub.save()
    await hub.start()
    await hub.connected()
    assert "Only an admin" in await reply(telegram, "2", "/memory workspace add Pay Bo more")
    assert "Only an admin" in await reply(telegram, "9", "/memory clear confirm", "2", **GROUP)
    await reply(telegram, "1", hub.service.admin_code)
    await reply(telegram, "1", "/memory workspace add The office shuts at six")
    assert "shuts at six" in await request(telegram, model, "2", "hello")
    assert "shuts at six" in await request(telegram, model, "9", "hello", "2", **GROUP)
    assert "shuts at six" not in await request(slack, model, "2", "office?")
    assert "no fact 1" in await reply(telegram, "2", "/memory forget 1")
    await reply(telegram, "1", "/memory workspace forget 1")
    assert "shuts at six" not in await request(telegram, model, "2", "hello")


async def test_files_go_in_and_out_with_or_without_the_service(serve, telegram, tmp_path):
    hub = await serve(telegram)
    await reply(telegram, "1", "/memory add Keeps bees")
    (notes := tmp_path / "MEMORY.md").write_text("# Me\r\n\r\n- keeps bees\r\n- 住在**杭州** a_b\r\n", "utf-16")
    assert await hub.cli("memory", "import", str(notes), "--for", "telegram:1") == (
        0,
        "Imported 1; 1 were known already.\n",
        "",
    )
    assert "2. 住在杭州 a_b" in await reply(telegram, "1", "/memory")
    (bad := tmp_path / "bad.json").write_text('[\n"fine",\n7\n]')
    code, _, error = await hub.cli("memory", "import", str(bad), "--for", "telegram:1")
    assert code == 1 and "bad.json, line 3:" in error
    assert "does not know telegram:7" in (await hub.cli("memory", "export", "--for", "telegram:7"))[2]
    await hub.stop()
    _, exported, _ = await hub.cli("memory", "export", "--json", "--for", "telegram:1")
    assert [item.text for item in formats.read(exported.encode(), is_json=True)] == ["Keeps bees", "住在杭州 a_b"]
    owners = "JOIN accounts a ON a.id = account_id WHERE a.platform = 'terminal'"
    assert "a_b" not in str([hub.rows(f"SELECT body FROM {table} {owners}") for table in ("inbox", "outbox")])


def test_more_text_than_the_service_takes_at_once_is_refused_with_the_way_out(tmp_path, monkeypatch):
    monkeypatch.setenv("HUBBUB_HOME", str(tmp_path / "home"))
    (notes := tmp_path / "notes.json").write_text(json.dumps(["杭州" * 500] * 2000, ensure_ascii=False))
    assert "split the file into 2 parts" in CliRunner().invoke(app, ["memory", "import", str(notes)]).output


@pytest.mark.parametrize(
    ("text", "facts"),
    [
        ("---\ntitle: Me\n---\n<!-- keep\nshort -->\n# Work\n* [x] a\n  b\n  1. c\n\nd\n• e", ["a b", "c", "d", "e"]),
        ("# Notes\n## Ana\n### Food:\n- No nuts\n## Bo\n- Vegan", ["Ana: Food: No nuts", "Bo: Vegan"]),
        ("# Ana\n- No nuts\n# Bo\n| Diet |\n|---|\n| vegan |", ["Ana: No nuts", "Bo: Diet: vegan"]),
        ("\n--- \ntags:\n- me\n--- \n- a", ["a"]),
        ("---\n- a\n---\n- b", ["a", "b"]),
        ("\ufeff-\xa0Lumu 👩‍🎨", ["Lumu 👩‍🎨"]),
        ("| Who | Role |\n|---|---|\n| Al | cook |", ["Who: Al; Role: cook"]),
        ("- See [the wiki](https://w.example/a) and `x_y`", ["See the wiki (https://w.example/a) and x_y"]),
        ('{"version": 1, "facts": [{"content": "a", "createdAt": "2026-01-01T00:00:00Z"}]}', ["a"]),
        ('{"memory": "a"}\n\n{"memory": "b"}\n', ["a", "b"]),
    ],
)
def test_files_as_people_save_them(text, facts):
    assert [item.text for item in formats.read(text.encode(errors="surrogateescape"), is_json=text[0] == "{")] == facts


@pytest.mark.parametrize(
    ("fact", "encoding"),
    [
        ("我住在杭州，喜欢喝龙井茶", "gbk"),
        ("Mein Chef heißt Müller und wohnt in Köln", "cp1252"),
        ("Café ☕", "utf-16"),
    ],
)
def test_files_as_notepad_saves_them(fact, encoding):
    assert formats.read(f"# Me\r\n- {fact}\r\n".encode(encoding), is_json=False) == [formats.Item(fact)]
    assert formats.read(f'["{fact}"]\r\n'.encode(encoding), is_json=True) == [formats.Item(fact)]


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("- a\n\n- " + "b" * 1001, 3),
        ("a\n\n```\nb\n```", 3),
        ("# Only a title", 1),
        ("- a\n- \x1b[31mred", 2),
        ("PK\3\4\0\0\0\udcff\0", 1),
        ('["a",\n"b"\n"c"]', 3),
        ('["a",\n{"text": "b", "created_at": "01/02/2026"}]', 2),
        ('["a",\n\n{"title": "b"}]', 3),
        ('["a",\n"\\ud800"]', 2),
        ("[" * 100_000, 1),
        ("<!--\n" * 5_000_000, 50_001),
        ("- a\n" + "*a " * 5_000_000, 2),
    ],
    ids=range(12),
)
def test_a_bad_file_names_the_line(text, line):
    with pytest.raises(formats.BadFile, match=f"^line {line}:"):
        formats.read(text.encode(errors="surrogateescape"), is_json=text[0] == "[")


@given(st.lists(st.text("ax1 北*_`[]()<>&#;~|\\!-+=.•", min_size=1).map(str.split).filter(any), min_size=1))
def test_exported_markdown_reads_back_the_same(facts):
    texts = [" ".join(words) for words in facts]
    assert [item.text for item in formats.read(formats.to_markdown(texts).encode(), is_json=False)] == texts
