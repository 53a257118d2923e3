"""The file tools, as a model calls them, and the folders that confine them."""

import base64
import io
import os
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from agent import images
from agent.folders import Folders
from tests.simulators.model import Answer


@pytest.fixture
def use(thread, model):
    async def run(*calls):
        model.play(Answer(tools=list(calls)))
        assert (await thread.ask("go")).ending == "answered"
        return model.calls[-1].results[-len(calls) :]

    return run


@pytest.fixture
def workspace(thread):
    (path := thread.folder / "workspace").mkdir(parents=True)
    return path


async def test_calls_in_one_step_see_the_writes_before_them(use):
    results = await use(
        ("write_file", {"path": "src/a.py", "content": "one\r\ntwo\r\n三\r\n"}),
        ("str_replace", {"path": "src/a.py", "old_str": "one\ntwo", "new_str": "1\n2"}),
        ("str_replace", {"path": "src/a.py", "old_str": "2", "new_str": "two"}),
        ("read_file", {"path": "/mnt/user-data/workspace/src/a.py", "start_line": 2}),
        ("ls", {}),
        ("glob", {"pattern": "src/**/*.py"}),
        ("glob", {"pattern": "*.txt"}),
        ("grep", {"pattern": "(?i)^TWO$|三"}),
        ("grep", {"pattern": "1", "path": "src/a.py"}),
        ("str_replace", {"path": "src/a.py", "old_str": "\n", "new_str": ""}),
    )
    path = "/mnt/user-data/workspace/src/a.py"
    found = [path, "Nothing found.", f"{path}:2: two\n{path}:3: 三", f"{path}:1: 1"]
    assert results[3:-1] == ["two\r\n三\r\n", "src/", *found]
    assert "occurs 3 times" in results[-1]


async def test_files_from_windows_are_found_and_still_open_after_an_edit(use, workspace):
    (sales := workspace / "SALES.CSV").write_bytes("a\r\n北京\r\n".encode("utf-8-sig"))
    found, braces, _, _, refused = await use(
        ("glob", {"pattern": "*.csv"}),
        ("glob", {"pattern": "*.{csv,xlsx}"}),
        ("str_replace", {"path": "SALES.CSV", "old_str": "北京", "new_str": "北京\n上海"}),
        ("write_file", {"path": "../outputs/new.csv", "content": "北京"}),
        ("write_file", {"path": "terms.docx", "content": "Rent"}),
    )
    assert found.endswith("SALES.CSV") and "each on its own" in braces and "would not open" in refused
    assert sales.read_bytes() == "a\r\n北京\r\n上海\r\n".encode("utf-8-sig")
    assert (workspace.parent / "outputs/new.csv").read_bytes() == "北京".encode("utf-8-sig")


async def test_a_long_file_is_read_page_by_page(use, workspace):
    (workspace / "long.txt").write_text(text := "汉 word " * 6000)
    read, offset = "", "0"
    while offset:
        [result] = await use(("read_file", {"path": "long.txt", "offset": int(offset)}))
        page, _, note = result.partition("\n[")
        read, offset = read + page, note.rpartition("=")[2].rstrip("]")
    assert read == text


@pytest.mark.parametrize(
    "path",
    ["../../../secret.txt", "{outside}/secret.txt", "link.txt", "door/secret.txt", "pipe", "../secret.txt", "a\0"],
)
async def test_nothing_outside_the_folders_is_read_written_or_sent(use, thread, workspace, tmp_path, path):
    (secret := tmp_path / "secret.txt").write_text("4417")
    (workspace / "link.txt").symlink_to(secret)
    (workspace / "door").symlink_to(tmp_path)
    os.mkfifo(workspace / "pipe")
    path = path.format(outside=tmp_path)
    *refused, everywhere = await use(
        ("read_file", {"path": path}),
        ("grep", {"pattern": "4", "path": path}),
        ("ls", {"path": path}),
        ("present_files", {"paths": [path]}),
        ("write_file", {"path": path, "content": "x"}),
        ("str_replace", {"path": path, "old_str": "4417", "new_str": "x"}),
        ("grep", {"pattern": "4"}),
    )
    assert all(result.startswith("Error:") and "tool failed" not in result for result in refused), refused
    assert (everywhere, secret.read_text(), thread.sent) == ("Nothing found.", "4417", [])


async def test_searches_are_bounded(use, workspace, monkeypatch):
    monkeypatch.setattr("agent.tools.search.GREP_SECONDS", 0.2)
    (workspace / "a.txt").write_text("a" * 60 + "!\n" + "line\n" * 1000)
    slow, huge, broken = await use(*(("grep", {"pattern": p}) for p in ("(a|aa)+$", "(a{9999}){9999}", "(")))
    assert ("too long" in slow, "too large" in huge, "not valid" in broken) == (True, True, True)
    monkeypatch.setattr("agent.tools.search.GREP_SECONDS", 60)
    [many] = await use(("grep", {"pattern": "line"}))
    assert len(many.splitlines()) == 201


async def test_a_name_that_is_not_unicode_can_be_listed(use, workspace):
    (workspace / os.fsdecode(b"\xff.txt")).touch()
    assert await use(("ls", {})) == ["?.txt (0 bytes)"]


async def test_b2_uploads_keep_their_names_and_their_originals(use, thread, tmp_path):
    for name in "ab":
        (tmp_path / name).write_text(name)
    paths = [Folders(thread.folder).add_upload(tmp_path / name, "报告 1.pdf") for name in "abab"]
    assert paths == ["/mnt/user-data/uploads/报告 1.pdf", "/mnt/user-data/uploads/报告 1-2.pdf"] * 2
    await use(("write_file", {"path": paths[0], "content": "changed"}))
    assert (tmp_path / "a").read_text() == "a"


@given(name=st.text(st.characters() | st.sampled_from("./\\ "), max_size=300))
def test_an_upload_of_any_name_can_be_read_at_its_path(tmp_path_factory, name):
    root = tmp_path_factory.mktemp("upload")
    (root / "source").write_text("x")
    path = Folders(root / "thread").add_upload(root / "source", name)
    assert path.rpartition("/")[0] == "/mnt/user-data/uploads"
    assert Folders(root / "thread").read(path, 1) == b"x"


async def test_a_picture_is_downscaled_and_a_bad_one_explained(use, model, workspace, monkeypatch):
    monkeypatch.setattr("agent.images.MAX_PIXELS", 4_000_000)
    Image.new("RGBA", (3136, 1000)).save(workspace / "wide.png")
    Image.new("1", (3000, 3000)).save(workspace / "huge.png")
    (workspace / "broken.jpg").write_text("not a picture")
    await use(*(("read_file", {"path": name}) for name in ("wide.png", "huge.png", "broken.jpg")))
    [url] = model.calls[-1].images
    sent = Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2])))
    assert (sent.size, sent.getpixel((0, 0))) == ((1568, 500), (255, 255, 255))
    assert "4,000,000 pixels" in model.calls[-1].text()
    assert "damaged" in model.calls[-1].text()


async def test_read_only_calls_run_side_by_side(use, monkeypatch):
    both = threading.Barrier(2, timeout=30)
    monkeypatch.setattr(Folders, "read", lambda *_: b"%d" % both.wait())
    assert sorted(await use(("read_file", {"path": "a"}), ("read_file", {"path": "b"}))) == ["0", "1"]


async def test_grep_says_which_files_it_could_not_search(use, workspace):
    (workspace / "terms.pdf").write_bytes(b"%PDF-1.7\0\x80\x81")
    [found] = await use(("grep", {"pattern": "rent", "path": None}))
    assert found.startswith("Nothing found.\n[Not searched") and "terms.pdf" in found


@pytest.mark.parametrize(("mode", "name"), [("I;16", "scan.png"), ("P", "shot.png"), ("1", "fax.png"), ("L", "a.avif")])
def test_a_picture_keeps_its_shades_however_it_was_saved(tmp_path, mode, name):
    stripes = Image.frombytes("L", (3136, 8), b"\0\xff" * 1568 * 8)
    (tmp_path / "workspace").mkdir()
    (Image.new(mode, stripes.size, 1 << 15) if mode == "I;16" else stripes.convert(mode)).save(
        tmp_path / "workspace" / name
    )
    sent = Image.open(io.BytesIO(base64.b64decode(images.data_url(Folders(tmp_path), name).partition(",")[2])))
    assert 110 < sent.getpixel((700, 2))[0] < 145


def test_a_long_screenshot_is_shown_in_columns_wide_enough_to_read(tmp_path):
    (tmp_path / "workspace").mkdir()
    (strip := Image.new("RGB", (500, 4500), "white")).paste("black", (0, 3000, 500, 4500))
    strip.save(tmp_path / "workspace/chat.png")
    sent = Image.open(io.BytesIO(base64.b64decode(images.data_url(Folders(tmp_path), "chat.png").partition(",")[2])))
    assert (sent.size, [sent.getpixel((x, 700))[0] for x in (250, 770, 1300)]) == ((1548, 1564), [255, 255, 0])
