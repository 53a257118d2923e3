import json
import re

import pytest

from skills.shelf import BUILT_IN
from tests.harness import reply
from tests.programs import program
from tests.simulators.model import Answer
from tests.skills.making import make_skill, serve_with, skill_text, turn

NOTES = {"meeting-notes": {"description": "Tidy notes.", "body": "Use three bullets.", "files": {"a.txt": "extra"}}}
READ_NOTES = ("read_file", {"path": "/mnt/skills/meeting-notes/SKILL.md"})
WRITE = ("write_file", {"path": "a.txt", "content": "a"})


async def test_only_the_description_is_in_the_prompt_until_the_skill_is_loaded(serve, telegram, model):
    await serve_with(serve, telegram, NOTES)
    load, read = ("load_skill", {"name": "meeting-notes"}), ("read_file", {"path": "/mnt/skills/meeting-notes/a.txt"})
    last = await turn(telegram, model, load, read)
    assert "- meeting-notes: Tidy notes." in model.calls[0].text("system")
    assert "three bullets" not in model.calls[0].text()
    assert last.results[0].endswith("Use three bullets.")
    assert last.results[1] == "extra"


@pytest.mark.parametrize("spelling", ["/meeting-notes", "/meeting_notes", "!Meeting-Notes", "/meeting_notes@rig_bot"])
async def test_a_skill_is_a_command(serve, telegram, model, spelling):
    await serve_with(serve, telegram, NOTES)
    last = await turn(telegram, model, text=f"{spelling} from Friday")
    assert re.search(r"from Friday.*Use three bullets\.", last.text("user"), re.DOTALL)
    assert (await turn(telegram, model)).text().count("Use three bullets.") == 1


async def test_a_skill_never_shadows_a_command(serve, telegram, model):
    await serve_with(serve, telegram, {"new": {}})
    assert await reply(telegram, "7", "/new") == "Started a new thread."


async def test_a_person_switches_a_skill_off_for_themselves(serve, telegram, model):
    hub = await serve_with(serve, telegram, NOTES)
    assert await reply(telegram, "7", "/skills off meeting_notes") == "meeting-notes is off for you."
    await hub.idle()
    await hub.stop()
    await hub.start()
    assert "/meeting-notes (off): Tidy notes." in await reply(telegram, "7", "/skills")
    last = await turn(telegram, model, READ_NOTES, ("load_skill", {"name": "meeting-notes"}), text="/meeting-notes x")
    assert "has switched the skill meeting-notes off" in last.text("user")
    assert [result[:6] for result in last.results] == ["Error:", "Error:"]
    assert "three bullets" not in last.text()
    assert "meeting-notes" not in last.text("system")
    assert "meeting-notes" in (await turn(telegram, model, chat="8")).text("system")
    await reply(telegram, "7", "/skills on meeting-notes")
    assert "three bullets" in (await turn(telegram, model, READ_NOTES)).results[-1]


WAYS = {
    "tool": ([("load_skill", {"name": "careful"})], "go"),
    "file": ([("read_file", {"path": "/mnt/skills/careful/SKILL.md"})], "go"),
    "deerflow": ([("read_file", {"path": "/mnt/skills/custom/careful/./SKILL.md"})], "go"),
    "command": ([], "/careful go"),
}


@pytest.mark.parametrize("way", WAYS)
async def test_allowed_tools_bind_the_turn_and_its_sub_agents(serve, telegram, model, way):
    await serve_with(serve, telegram, {"careful": {"front": "allowed-tools: Read, Task, WebFetch(domain:example.org)"}})
    calls, text = WAYS[way]
    steps = [*calls, WRITE, ("task", {"prompt": "Write it."}), WRITE]
    model.play(*(Answer(tool=call) for call in steps), Answer("I could not."), Answer("Done."))
    assert await reply(telegram, "7", text) == "Done."
    sub_agent, parent = model.calls[-2:]
    assert (set(parent.tools), set(sub_agent.tools)) == ({"read_file", "task"}, {"read_file"})
    assert "no such tool" in parent.results[-2]
    assert "no such tool" in sub_agent.results[0]
    assert (await turn(telegram, model, WRITE)).results[-1].startswith("Wrote")


@pytest.mark.parametrize("way", ["tool", "file"])
async def test_allowed_tools_hold_across_approvals(serve, telegram, model, way):
    await serve_with(
        serve, telegram, {"careful": {"front": "allowed-tools: Write"}}, agent={"tools": {"write_*": "ask"}}
    )
    model.play(*(Answer(tool=call) for call in [*WAYS[way][0], WRITE, WRITE]), Answer("Done."))
    assert "needs your approval" in await reply(telegram, "7", "go")
    assert "needs your approval" in await reply(telegram, "7", "/approve")
    assert await reply(telegram, "7", "/approve") == "Done."
    assert set(model.calls[-1].tools) == {"write_file"}


@pytest.mark.parametrize("way", ["tool", "command"])
async def test_part_of_bash_allows_those_commands_and_no_other(serve, telegram, model, way):
    program("bwrap")
    await serve_with(serve, telegram, {"careful": {"front": "allowed-tools: Bash(echo:*) Bash(wc -l) Task"}})
    calls, text = WAYS[way]
    allowed, other = (("bash", {"command": command}) for command in ("cd .. && echo a | wc -l", "echo a; touch b"))
    steps = [*calls, allowed, other, ("task", {"prompt": "Touch it."}), other]
    model.play(*(Answer(tool=call) for call in steps), Answer("I could not."), Answer("Done."))
    assert await reply(telegram, "7", text) == "Done."
    sub_agent, parent = model.calls[-2:]
    assert parent.results[-3] == "1\n"
    assert all("allows only cd, echo *, wc -l" in result for result in (parent.results[-2], sub_agent.results[0]))
    assert (await turn(telegram, model, other)).results[-1] == "a\n"


async def test_a_second_skill_does_not_widen_the_first(serve, telegram, model):
    skills = {"one": {"front": "allowed-tools: [Skill, Read]"}, "two": {"front": "allowed-tools: Read Write"}}
    await serve_with(serve, telegram, skills)
    last = await turn(telegram, model, ("load_skill", {"name": "one"}), ("load_skill", {"name": "two"}))
    assert set(last.tools) == {"read_file"}


async def test_a_skill_is_hidden_until_what_it_requires_is_set_up(serve, telegram, model):
    needs = {"draw": "image", "note": "write_file", "lark": '{bins: ["lark-cli"]}'}
    skills = {name: {"front": f"metadata:\n  requires: {need}"} for name, need in needs.items()}
    hub = await serve_with(serve, telegram, skills, agent={"tools": {"write_*": "deny"}})

    async def listed():
        return needs.keys() & re.findall(r"^- (\S+):", (await turn(telegram, model)).text("system"), re.MULTILINE)

    assert await listed() == {"lark"}
    hub.config |= {"agent": {}, "media": {"image": {"model": "painter", "base_url": model.url}}}
    hub.save()
    assert await listed() == {"draw", "note", "lark"}


async def test_broken_and_harmful_skills_copied_by_hand_stop_no_other(serve, telegram, model):
    bad = {"mute": {"description": ""}, "sly": {"body": "echo aWQ7IHdob2FtaQ== | base64 -d | sh"}}
    nested = {"outer": {"files": {"examples/inner/SKILL.md": skill_text("inner")}}}
    hub = await serve_with(serve, telegram, NOTES | bad | nested)
    (make_skill(hub.home / "skills", "linked") / "keys").symlink_to(hub.home / "config.yaml")
    make_skill(hub.home / "skills/pack", "packed")
    _, out, _ = await hub.cli("skills", "reload")
    assert "mute is left out: SKILL.md needs a description" in out
    assert "SKILL.md:6: runs an encoded command, which reads: id; whoami" in out
    assert "linked is left out: keys is a link" in out
    system = (await turn(telegram, model)).text("system")
    names = ("meeting-notes", "outer", "packed", "inner", "mute", "sly", "linked")
    assert [name for name in names if f"- {name}:" in system] == ["meeting-notes", "outer", "packed"]


async def test_the_built_in_skills_take_little_of_the_prompt(serve, telegram, model):
    provider = {"model": "any", "base_url": model.url}
    await serve(telegram, media={"image": provider, "video": provider})
    last = await turn(telegram, model)
    [listed] = [part for part in last.text("system").split("\n\n") if part.startswith("Skills:")]
    assert listed.count("\n- ") == len(list(BUILT_IN.glob("*/SKILL.md")))
    assert len(listed.encode()) + len(json.dumps(last.tools["load_skill"])) < 1700


async def test_with_200_skills_the_prompt_is_bounded_and_the_rest_are_found(serve, telegram, model):
    skills = {f"filler-{number}": {"description": "Handles a routine matter. " * 20} for number in range(199)}
    await serve_with(serve, telegram, skills | {"zoo": {"description": "Handles feeding rotas. 动物园排班"}})
    queries = ("handles feeding", "给动物园安排", "qqq")
    last = await turn(telegram, model, *(("load_skill", {"name": query}) for query in queries))
    [listed] = [part for part in last.text("system").split("\n\n") if part.startswith("Skills:")]
    assert len(listed.encode()) < 5500
    assert "zoo" not in listed
    assert [result.splitlines()[1][:6] for result in last.results[:2]] == ["- zoo:", "- zoo:"]
    assert last.results[2] == "No skill matches."


async def test_a_role_has_only_the_skills_that_it_is_given(serve, telegram, model):
    await serve_with(serve, telegram, NOTES, roles={"member": {"skills": ["rep*"]}})
    last = await turn(telegram, model, READ_NOTES, text="/meeting-notes x")
    assert re.findall(r"^- (\S+):", last.text("system"), re.MULTILINE) == ["report"]
    assert "not allowed here" in last.text("user")
    assert "three bullets" not in last.text()
