from playwright.async_api import expect

from tests.agent.test_browser import FORM, browser, enter, go, steps
from tests.agent.test_web import Site
from tests.faces.test_chat_page import send


async def test_the_console_shows_the_agents_browser_as_it_goes(serve, browser_for, model, running):
    form = (site := await running(Site())).page("/", FORM)
    steps(model, go(form), enter("Name", "Grace"), ("browser_screenshot", {}))
    page = await browser_for(await serve(browser=browser(), web={"allowed_hosts": [site.host]}))
    await page.goto("/chat")
    await send(page, f"Sign {form}")
    await expect(live := page.locator("#live img")).to_have_js_property("naturalWidth", 1280)
    first = await live.get_attribute("src")
    await page.get_by_role("button", name="Approve").click()
    await expect(page.locator(".message.file img")).to_have_js_property("naturalWidth", 1280)
    assert await live.get_attribute("src") != first
    await send(page, "Thanks")
    await expect(live).to_have_count(0)
