"""Whatever a sandbox sends back, only its thread's workspace and outputs change."""

import base64
import tempfile
from contextlib import suppress
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from agent.folders import Folders
from agent.sandbox import process
from agent.sandbox.mirror import Mirror, NotKept
from agent.sandbox.settings import SandboxSettings

AREAS = st.sampled_from(["/mnt/user-data/workspace", "/mnt/user-data/uploads", "/mnt/skills/s", "/mnt/user-data", ""])
NAMES = st.lists(st.sampled_from(["key", "link", "..", "uploads", "", "\0", "x" * 300]), max_size=3)
PATHS = st.builds(lambda area, names: "/".join([area, *names]), AREAS, NAMES)
NUMBERS = st.sampled_from([3, 0, -1, 1 << 80])
VERSIONS = st.lists(NUMBERS, min_size=3, max_size=3)
MESSAGES = st.one_of(
    st.tuples(st.sampled_from(["gone", "folder"]), PATHS),
    st.tuples(st.just("file"), PATHS, VERSIONS, NUMBERS, st.sampled_from([base64.b64encode(b"bad").decode(), "é"])),
    st.sampled_from([["done"], None, ["file"]]),
)


@given(st.lists(MESSAGES, max_size=30))
def test_nothing_else_changes(messages):
    with tempfile.TemporaryDirectory() as scratch:
        process.make_folders(thread := Path(scratch, "thread"))
        (skill := Path(scratch, "skill")).mkdir()
        (thread / "workspace/link").symlink_to(skill)
        for path in (kept := [skill / "key", thread / "uploads/key"]):
            path.write_text("kept")
        mirror = Mirror(Folders(thread, {"s": skill}), SandboxSettings(), mounted=False)
        for message in messages:
            with suppress(NotKept):
                mirror.apply(message)
        mirror.close()
        outside = [path for path in Path(scratch).rglob("*") if path.is_file() and "workspace" not in path.parts]
        assert {path: path.read_text() for path in outside} == dict.fromkeys(kept, "kept")
