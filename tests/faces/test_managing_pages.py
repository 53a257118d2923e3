import re
from zipfile import ZipFile

import pytest
from playwright.async_api import expect

from tests.faces.managing import person_id, team
from tests.harness import PATIENCE, reply, until
from tests.hub.test_delivery import refusing
from tests.schedules.conftest import Feeds
from tests.simulators.model import Answer

HTML = '<img src=x onerror="document.title=1"><script>document.title=1</script></div><b id="loud">hi</b>'


async def test_approving_a_pairing_in_the_browser(serve, telegram, browser_for):
    page = await browser_for(await serve(telegram, channel={"allowed_users": []}))
    code = (await reply(telegram, "2", "hello")).split()[-1]
    await page.goto("/people")
    await page.get_by_role("listitem").filter(has_text=code).get_by_role("button", name="Approve").click()
    await telegram.wait_for("2", "You have been let in")
    assert "ack1x" in await reply(telegram, "2", "ref1x")
    await page.get_by_text("telegram 2").wait_for()


async def test_making_a_digest_in_the_browser(serve, running, telegram, model, browser_for):
    feeds = await running(Feeds())
    feeds.items["news"] = ["Comet seen"]
    page = await browser_for(await serve(telegram, web=feeds.allowed))
    await reply(telegram, "9", "ref1x", "2", group=True)
    model.script = lambda call: Answer(f"Comet: {'Comet seen' in call.text()}")
    await page.goto("/schedules")
    typed = {"What to do": "Sum up", "When": "every day at 9am", "Post to": "telegram:-9", "Feeds": f"{feeds.url}/gone"}
    for label, text in typed.items():
        await page.get_by_label(label).fill(text)
    await page.get_by_role("button", name="Schedule it").click()
    await page.locator("[name=feeds][aria-invalid=true]").fill(f"{feeds.url}/news")
    await page.get_by_role("button", name="Schedule it").click()
    await page.get_by_role("link", name="Sum up").click()
    await page.get_by_role("button", name="Run now").click()
    await telegram.wait_for("9", "Comet: True")
    await page.get_by_text("delivered", exact=True).wait_for()


async def test_retrying_a_dead_letter_in_the_browser(serve, telegram, browser_for):
    hub = await serve(telegram)
    page = await browser_for(hub)
    telegram.intercept, _ = refusing("ack1x", 403, "Forbidden: bot was blocked by the user")
    await telegram.say("2", "2", "ref1x")
    await until(lambda: hub.rows("SELECT 1 FROM outbox WHERE state = 'dead'"))
    telegram.intercept = None
    await page.goto("/")
    await page.get_by_role("link", name="Dead letters").click()
    await page.get_by_role("button", name="Retry").click()
    await telegram.wait_for("2", "ack1x")
    await page.get_by_text("There are no dead letters.").wait_for()


async def test_a_message_full_of_html_stays_text_in_the_conversation_page(serve, telegram, model, browser_for):
    page = await browser_for(await serve(telegram))
    model.play(Answer(tool=("read_file", {"path": HTML})), Answer(HTML))
    await reply(telegram, "9", HTML, "2", group=True)
    await page.goto("/conversations")
    await page.get_by_role("link", name="<img src=x").click()
    await page.get_by_text(HTML, exact=True).nth(1).wait_for()
    assert await page.locator("main img, main script, #loud").count() == 0


@pytest.mark.parametrize("language", ["en", "zh"])
async def test_each_page_opens_for_those_who_may_see_it(serve, telegram, client_for, visitor_for, language):
    hub = await serve(telegram)
    owner, *_ = await team(hub, telegram, client_for)
    await reply(telegram, "2", "ref1x")
    ana = await person_id(owner, "2")
    visitors = [await visitor_for(hub, each) for each in (None, await person_id(owner, "1"), ana)]
    open_to_all = ["/", "/conversations", "/conversations/1", f"/people/{ana}", "/schedules", "/memory", "/skills"]
    expected = {path: [200] * 3 for path in (*open_to_all, "/agents", "/agents/default")}
    expected |= {"/people": [200, 200, 403], "/dead-letters": [200, 200, 403], "/mcp": [200, 403, 403]}
    for path, statuses in expected.items():
        found = [(await each.get(path, headers={"Accept-Language": language})).status_code for each in visitors]
        assert found == statuses, path


@pytest.mark.parametrize(
    ("path", "good", "field", "bad", "then"),
    [
        ("/agents", {"name": "pirate", "soul": "Arr"}, "name", "default", "Arr"),
        ("/agents/default", {"soul": "Be brief"}, "soul", "x" * 40_000, "Be brief"),
        ("/memory?whose=workspace", {"text": "We meet on Mondays"}, "text", "x" * 9000, "We meet on Mondays"),
        ("/people/1/budget", {"tokens": "1234", "cost": "", "currency": "eur"}, "tokens", "-5", "1,234 tokens"),
        ("/mcp", {"name": "x", "server": '{"command": "x", "enabled": false}'}, "server", "{oops", "allowed_commands"),
    ],
    ids=lambda value: str(value)[:12],
)
async def test_a_refused_form_keeps_what_was_typed_and_marks_the_field(
    serve, visitor_for, path, good, field, bad, then
):
    visitor = await visitor_for(await serve(mcp={"allowed_commands": ["x"]}))
    refused = await visitor.post(path, data=good | {field: bad})
    assert refused.is_client_error
    assert f'name="{field}" aria-invalid="true"' in refused.text
    assert bad in refused.text
    saved = await visitor.post(path, data=good)
    assert (saved.status_code, then in saved.text) == (200, True)


async def test_a_refusal_is_in_plain_words_and_the_readers_language(serve, visitor_for):
    visitor = await visitor_for(await serve())
    for path, typed, words in (
        ("/tokens", {"name": "  "}, "请填写此项"),
        ("/agents", {"name": "two words"}, "格式不正确"),
        ("/people/1/budget", {"tokens": "-5"}, "不能小于 0"),
        ("/settings/models/new", {}, "ollama"),  # about a field that the form does not have
    ):
        refused = (await visitor.post(path, data=typed, headers={"Accept-Language": "zh"})).text
        assert [words in each for each in re.findall(r'role="alert">([^<]+)', refused)] == [True]


async def test_a_refused_skill_stays_chosen_for_another_try(serve, browser_for, tmp_path):
    with ZipFile(archive := tmp_path / "hi.zip", "w") as packed:
        packed.writestr("hi/SKILL.md", "---\nname: hi\ndescription: Greets\n---\nSay hi.")
    page = await browser_for(await serve())
    await page.goto("/skills")
    for outcome in ("Installed.", "a skill named hi already"):
        await page.set_input_files("[name=archive]", archive)
        await page.get_by_role("button", name="Scan and install").click()
        await expect(page.get_by_text(outcome)).to_be_in_viewport(timeout=PATIENCE * 1000)
    await page.get_by_role("checkbox").check()
    await page.get_by_role("button", name="Scan and install").click()
    await page.get_by_text("Installed.").wait_for()
