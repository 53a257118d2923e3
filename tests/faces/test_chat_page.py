import asyncio

from playwright.async_api import expect

from tests.faces.test_chat import ASK, write
from tests.harness import PATIENCE
from tests.simulators.model import Answer

HTML = '<img src=x onerror="document.title=1"><script>document.title=1</script>'
expect.set_options(timeout=PATIENCE * 1000)


async def send(page, text):
    await page.fill("#text", text)
    await page.press("#text", "Enter")


async def test_a_conversation_with_an_upload_and_an_approval(serve, browser_for, model):
    model.play(write(), Answer(pieces=["It is **ready**", "."], hold=(end := asyncio.Event())))
    page = await browser_for(await serve(agent=ASK))
    await page.goto("/chat")
    await page.fill("#text", "Sum this up")
    await page.dispatch_event("#text", "keydown", {"key": "Enter", "isComposing": True})
    await page.reload()
    await expect(page.locator("#text")).to_have_value("Sum this up")
    await page.set_input_files("#picker", {"name": "notes.txt", "mimeType": "text/plain", "buffer": b"facts"})
    await page.press("#text", "Enter")
    await page.get_by_role("button", name="Approve").press("Enter")
    await expect(page.locator("#text")).to_be_focused()
    await expect(page.locator("#draft strong")).to_have_text("ready")
    end.set()
    await page.locator(".message.file").get_by_role("button", name="Preview").click()
    await expect(page.locator("#panel h1")).to_have_text("Paid")
    await page.locator("#panel summary").click()
    await page.fill("#source", "# Unpaid")
    await page.get_by_role("button", name="Save").click()
    async with page.expect_download() as download:
        await page.get_by_role("link", name="report.md").click()
    assert (await (await download.value).path()).read_text() == "# Unpaid"
    assert "uploads/notes.txt" in model.calls[0].text("user")
    for start, whole in (("/sta", "/status "), ("/deep", "/deep-research ")):
        await page.fill("#text", start)
        await page.press("#text", "Tab")
        await expect(page.locator("#text")).to_have_value(whole)


async def test_a_message_full_of_html_stays_text(serve, browser_for, model):
    task = Answer(tool=("task", {"prompt": HTML}), extra={"reasoning_content": HTML})
    model.play(task, Answer(HTML), Answer(f"{HTML} ![chart]({model.url}/a.png)"), Answer("Second try"))
    page = await browser_for(await serve())
    await page.goto("/chat")
    await send(page, HTML)
    await expect(page.locator("#log .assistant > .prose")).to_have_text(f"{HTML} chart")
    await expect(page.locator(".said")).to_have_text(HTML)
    await page.get_by_text("Sub-agent", exact=True).click()
    await page.get_by_role("button", name="Show its steps").click()
    await expect(page.locator("#panel .prose")).to_have_text(HTML)
    assert await page.locator("main :is(img, script)").count() == 0
    await page.keyboard.press("Escape")
    await page.get_by_role("button", name="Edit").click()
    await send(page, "Again")
    await expect(page.locator("#log .assistant > .prose")).to_have_text("Second try")


async def test_dictation_adds_to_the_draft(serve, browser_for):
    page = await browser_for(await serve())
    # Chromium's own recogniser would send the sound to Google.
    await page.add_init_script(
        "window.SpeechRecognition = class { start() { window.ear = this } stop() { ear.onend() } }"
    )
    await page.goto("/chat")
    await page.fill("#text", "Please")
    await (button := page.get_by_role("button", name="Dictate")).click()
    results = [[{"transcript": words}] for words in ("say", " hello", "你好", "世界")]
    await page.evaluate("(results) => ear.onresult({ results: results.slice(0, 1), resultIndex: 0 })", results)
    await page.evaluate("(results) => ear.onresult({ results, resultIndex: 1 })", results)
    await expect(page.locator("#text")).to_have_value("Please say hello 你好世界")
    await button.click()
    await expect(button).to_have_attribute("aria-pressed", "false")
