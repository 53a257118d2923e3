import shutil
from contextlib import AsyncExitStack

import httpx
import pytest

from storage import people, tokens
from tests.harness import PATIENCE

SESSION_COOKIE = "hubbub_session"
SIGNED_OUT = 0  # in place of a person's id


def _url(hub):
    return f"http://127.0.0.1:{hub.config['server']['port']}"


async def _issue(hub, kind, person_id):
    db = hub.service.db
    return await db.write(tokens.issue, kind, person_id or await db.read(people.owner_id))


@pytest.fixture
async def closing():
    async with AsyncExitStack() as stack:
        yield stack


@pytest.fixture
def client_for(closing):
    """`await client_for(hub)` calls the API as the owner, and `await client_for(hub, person_id)` as someone else."""

    async def make(hub, person_id=None):
        token = await _issue(hub, "api", person_id)
        client = httpx.AsyncClient(base_url=_url(hub), headers={"Authorization": f"Bearer {token}"}, timeout=60)
        client.token = token
        closing.push_async_callback(client.aclose)
        return client

    return make


@pytest.fixture
def visitor_for(closing):
    """Like `client_for`, but with a browser's cookie and headers: for pages that need no script. 0 is signed out."""

    async def make(hub, person_id=None):
        headers = {"Origin": _url(hub), "Accept": "text/html"}
        client = httpx.AsyncClient(base_url=_url(hub), headers=headers, follow_redirects=True, timeout=60)
        if person_id != SIGNED_OUT:
            client.cookies.set(SESSION_COOKIE, await _issue(hub, "session", person_id), "127.0.0.1")
        closing.push_async_callback(client.aclose)
        return client

    return make


@pytest.fixture
async def browser_for(closing):
    """`await browser_for(hub)` is a signed-in Playwright page in Chromium; keywords go to `new_context`.

    A script's error or a breach of the content policy fails the test.
    """
    from playwright.async_api import async_playwright

    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs Chromium")
    playwright = await closing.enter_async_context(async_playwright())
    browser = await closing.enter_async_context(await playwright.chromium.launch(executable_path=chromium))
    faults = []

    async def make(hub, person_id=None, **options):
        context = await browser.new_context(base_url=_url(hub), **options)
        context.set_default_timeout(PATIENCE * 1000)
        if person_id != SIGNED_OUT:
            session = await _issue(hub, "session", person_id)
            await context.add_cookies([{"name": SESSION_COOKIE, "value": session, "url": _url(hub)}])
        page = await context.new_page()
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        return page

    yield make
    assert faults == []
