import asyncio
import re
import shutil
from pathlib import Path

import pytest

from tests.simulators.model import Answer

SKILL = Path(__file__).parents[2] / "integrations/coding-agent/SKILL.md"


@pytest.mark.skipif(not (shutil.which("curl") and shutil.which("jq")), reason="needs curl and jq")
async def test_the_coding_agents_commands_work_as_written(serve, model, client_for, tmp_path):
    http = await client_for(hub := await serve(agent={"tools": {"write_*": "ask"}}))
    notes = {"path": "/mnt/user-data/outputs/notes.md", "content": "All is faster."}
    model.play(Answer(tool=("write_file", notes)), Answer("The notes are written."))
    script = "\n".join(re.findall(r"```bash\n(.*?)```", SKILL.read_text(), re.DOTALL))
    env = hub.env | {"HUBBUB_URL": str(http.base_url).rstrip("/"), "HUBBUB_TOKEN": http.token}
    shell = await asyncio.create_subprocess_exec(
        "bash", "-euo", "pipefail", "-c", script, env=env, cwd=tmp_path, stdout=asyncio.subprocess.PIPE
    )
    shown = (await shell.communicate())[0].decode()
    assert shell.returncode == 0, shown
    assert shown.startswith("lead_agent\n")
    assert shown.count('"type": "approval"') == 2
    assert '"answer": "The notes are written."' in shown
    assert 'week\'s "release notes"' in model.calls[0].text("user")
    assert (tmp_path / "notes.md").read_text() == notes["content"]
