"""The built-in skills as a whole, and the means to run their scripts in the sandbox."""

import io
import re
import zipfile
from pathlib import Path
from typing import NamedTuple

import pytest
from PIL import Image

from tests.harness import until
from tests.programs import program
from tests.simulators.model import Answer

BUILTIN = Path(__file__).parents[2] / "skills" / "builtin"
NAMES = sorted(path.parent.name for path in BUILTIN.glob("*/SKILL.md"))
MEDIA = {kind: {"model": "m", "base_url": "http://127.0.0.1/never-called"} for kind in ("image", "video")}


class Ran(NamedTuple):
    output: str
    sent: dict[str, bytes]


class Chat:
    def __init__(self, hub, telegram, model):
        self.hub, self.telegram, self.model = hub, telegram, model

    async def calls(self, *calls, **more):
        """A turn in which the model makes these calls. Gives the last result, and the files that reach the chat."""
        self.model.play(*(Answer(tool=call) for call in calls), Answer("Done."))
        bubbles = self.telegram.bubbles["1"]
        seen = len(bubbles)
        await self.telegram.say("1", "1", "go", **more)
        await until(lambda: any(bubble.text == "Done." for bubble in bubbles[seen:]))
        await self.hub.idle()
        results = self.model.calls[-1].results
        return Ran(results[-1] if calls else "", dict(bubble.file for bubble in bubbles[seen:] if bubble.file))

    async def bash(self, command, files):
        """Upload the files, unpack them in the workspace and run the command there."""
        program("bwrap")
        with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
            for name, content in files.items():
                archive.writestr(name, content)
        name = f"{len(self.model.calls)}.zip"
        call = "bash", {"command": f"python -m zipfile -e ../uploads/{name} .\n{command}"}
        return await self.calls(call, file=(name, packed.getvalue()))


def examples(skill, language):
    """The code blocks of a skill's instructions."""
    blocks = re.findall(rf"(?ms)^   ```{language}\n(.*?)^   ```", (BUILTIN / skill / "SKILL.md").read_text())
    return [re.sub("(?m)^   ", "", block) for block in blocks]


def png(width=400, height=200):
    Image.new("RGB", (width, height), "teal").save(out := io.BytesIO(), "PNG")
    return out.getvalue()


@pytest.mark.parametrize(("media", "hidden"), [({}, {"image-generation", "video-generation"}), (MEDIA, set())])
async def test_each_skill_takes_one_short_line_of_the_prompt(serve, telegram, model, media, hidden):
    await Chat(await serve(telegram, media=media), telegram, model).calls()
    listed = dict(re.findall(r"(?m)^- ([a-z-]+): (.*)$", model.calls[0].text("system")))
    assert len(NAMES) == 10
    assert set(NAMES) - set(listed) == hidden
    assert all(len(listed[name]) <= 90 for name in set(NAMES) - hidden)


async def test_the_skills_pass_the_scanner_and_name_only_tools_and_files_that_exist(serve, telegram, model):
    program("bwrap")
    chat = Chat(await serve(telegram, media=MEDIA), telegram, model)
    scans = [("scan_skill", {"path": f"/mnt/skills/{name}"}) for name in NAMES]
    await chat.calls(("load_skill", {"name": "skill-creator"}), *scans)
    assert [result.splitlines()[1:] for result in model.calls[-1].results[1:]] == [["No findings."]] * len(NAMES)
    text = "".join((BUILTIN / name / "SKILL.md").read_text() for name in NAMES)
    assert set(re.findall(r"`([a-z]+(?:_[a-z]+)+)`", text)) <= set(model.calls[-1].tools)
    assert all((BUILTIN / path).is_file() for path in re.findall(r"/mnt/skills/([a-z][\w/.-]+)", text))


async def test_the_skill_creators_example_can_be_saved(serve, telegram, model):
    ran = await Chat(await serve(telegram), telegram, model).calls(
        ("load_skill", {"name": "skill-creator"}),
        ("write_file", {"path": "weekly-update/SKILL.md", "content": examples("skill-creator", "markdown")[0]}),
        ("save_skill_draft", {"path": "weekly-update"}),
    )
    assert ran.output.startswith("Saved weekly-update")
