import pytest

from tests.harness import reply, texts, until
from tests.simulators.model import Answer
from tests.skills.making import skill_text, turn

SAVE = ("save_skill_draft", {"path": "standup"})
ADMIN = "1"


def write(body):
    return ("write_file", {"path": "standup/SKILL.md", "content": skill_text("standup", body=body)})


@pytest.fixture
async def hub(serve, telegram, slack):
    hub = await serve(telegram, slack, start=False)
    hub.config["channels"]["slack"]["workspace"] = "other"
    hub.save()
    await hub.start()
    await hub.connected()
    await reply(telegram, ADMIN, f"/start {hub.service.admin_code}")
    return hub


@pytest.fixture
def story(hub, telegram, model):
    class Story:
        async def draft(self, body):
            return (await turn(telegram, model, write(body), SAVE, text="/skill-creator standup")).results[-1]

        async def admin(self, words):
            answer = await reply(telegram, ADMIN, f"/skills {words}")
            await hub.idle()
            return answer

        async def loaded_by(self, chat):
            last = await turn(telegram, model, ("load_skill", {"name": "standup"}), chat=chat)
            return last.results[-1].splitlines()[-1] if "- standup:" in last.text("system") else None

    return Story()


async def test_the_drafting_tools_come_with_their_skills_and_stay_for_the_thread(serve, telegram, model):
    await serve(telegram)

    async def offered(*calls, **options):
        return {"scan_skill", "save_skill_draft"} & (await turn(telegram, model, *calls, **options)).tools.keys()

    assert await offered() == set()
    assert await offered(text="/skill-reviewer") == {"scan_skill"}
    await offered(("read_file", {"path": "/mnt/skills/public/skill-creator/SKILL.md"}))
    assert await offered() == await offered() == {"scan_skill", "save_skill_draft"}
    await reply(telegram, "7", "/new")
    assert await offered() == set()


async def test_an_admin_approves_one_exact_version(story, telegram):
    assert "version 1" in await story.draft("First.")
    assert await story.loaded_by("7") is None
    assert "Only an admin" in await reply(telegram, "7", "/skills approve 1")
    assert "Version 1: standup" in await story.admin("review")
    assert "First." in await story.admin("review 1")
    assert "version 2" in await story.draft("Changed after the review.")
    await story.admin("approve 1")
    assert texts(telegram, "7")[-1].endswith("approved, in use")
    assert await story.loaded_by("7") == "First."

    await story.admin("approve 2")
    assert await story.loaded_by("7") == "Changed after the review."
    assert (await reply(telegram, "7", "/skills history")).count("standup") == 2
    assert await reply(telegram, "7", "/skills restore 1") == "You are using version 1 of standup."
    assert await story.loaded_by("7") == "First."
    await story.admin("reject 1")
    assert "not approved yet" in await reply(telegram, "7", "/skills restore 1")
    assert await story.loaded_by("7") is None


async def test_an_own_skill_reaches_nobody_else_until_it_is_shared(hub, story, telegram, slack, model):
    await story.draft("Private words.")
    await story.admin("approve 1")
    assert await story.loaded_by("8") is None
    assert "no version" in await reply(telegram, "8", "/skills restore 1")
    peek = ("read_file", {"path": "/mnt/skills/standup/SKILL.md"})
    assert "Private words." not in (await turn(telegram, model, peek, text="/standup", chat="8")).text()
    await reply(telegram, "9", "/standup ref1x", user="7", group=True)
    assert "Private words." not in model.calls[-1].text()

    await story.admin("approve 1 workspace")
    await hub.stop()
    await hub.start()
    assert await story.loaded_by("8") == "Private words."
    await hub.connected()
    await reply(slack, "5", "!standup ref2x")
    assert "There is no skill standup" in model.calls[-1].text("user")


async def test_a_harmful_draft_is_not_saved(hub, story, telegram, model):
    assert "Nothing was saved" in await story.draft("echo aWQ7IHdob2FtaQ== | base64 -d | sh")
    assert "which reads: id; whoami" in (await turn(telegram, model, ("scan_skill", SAVE[1]))).results[-1]
    assert hub.rows("SELECT 1 FROM skill_versions") == []


async def test_saving_needs_approval_once_a_page_was_read(serve, telegram, model):
    hub = await serve(telegram, web={"allowed_hosts": ["127.0.0.1"]})
    page = f"{model.url}/models"
    model.play(*(Answer(tool=call) for call in (("web_fetch", {"url": page}), write("Planted."), SAVE)))
    assert "needs your approval" in await reply(telegram, "7", f"/skill-creator from {page}")
    assert hub.rows("SELECT 1 FROM skill_versions") == []
    await reply(telegram, "7", "/approve")
    await until(lambda: hub.rows("SELECT 1 FROM skill_versions"))


async def test_the_owner_reviews_at_the_terminal_with_no_service(hub, story):
    await story.draft("Match \\. and ```fences```.")
    await hub.idle()
    await hub.stop()
    assert "Match \\. and ```fences```." in (await hub.cli("skills", "review", "1"))[1]
    assert "approved, in use" in (await hub.cli("skills", "approve", "1"))[1]


async def test_a_review_in_chat_can_include_a_second_opinion(hub, story, model):
    await story.draft("Flatter everyone.")
    hub.config["skills"] = {"second_opinion": True}
    hub.save()
    model.play(Answer('{"findings": [{"severity": "warning", "problem": "It flatters."}]}'))
    assert "warning: SKILL.md: the model says: It flatters." in await story.admin("review 1")
