"""`web_capture`, and the tools that work in a thread's session."""

import asyncio
import secrets
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from types import ModuleType
from typing import TYPE_CHECKING

from agent.browser.leaks import may_leak_in_field, may_leak_in_url
from agent.contract import SharedFile
from agent.extras import imported
from agent.folders import MOUNT
from agent.kept import Kept, key_for
from agent.tools.base import Context, Result, ShownImage, ToolError, tool
from agent.toolset import Offer, Resources
from agent.web import seen
from agent.web.fetching import web_url
from storage.accounts import DIRECT

if TYPE_CHECKING:
    from playwright.async_api import Browser

    from agent.browser.session import Session

LIVE = f"{MOUNT}/workspace/.browser.jpg"  # the console shows it
CAPTURES_AT_ONCE = 2
CHROMIUM_IDLE_SECONDS = 60


async def load() -> ModuleType:
    return await imported("agent.browser.session", "The browser", "browser", ToolError)


class Tools:
    def __init__(self, resources: Resources, sessions: Kept[Session], chromiums: Kept[Browser]) -> None:
        self._settings, self._sessions, self._chromiums = resources.settings, sessions, chromiums
        self._captures = asyncio.Semaphore(CAPTURES_AT_ONCE)
        acting: list[Callable[..., object]] = [self.browser_click, self.browser_back, self.browser_close]
        looking: list[Callable[..., object]] = [self.browser_snapshot, self.browser_text, self.browser_screenshot]
        self.offer = Offer(
            (
                tool(read_only=True, guard=may_leak_in_url)(self.web_capture),
                tool(read_only=False, guard=may_leak_in_url)(self.browser_navigate),
                tool(read_only=False, guard=may_leak_in_field)(self.browser_type),
                *(tool(read_only=False)(each) for each in acting),
                *(tool(read_only=True)(each) for each in looking),
            )
        )

    @asynccontextmanager
    async def _open(self) -> AsyncIterator[Session]:
        module, settings = await load(), self._settings().browser
        running = self._chromiums.use(  # after an edit of the settings, the old one lasts as long as its sessions
            (settings,), lambda: module.chromium(settings), sys.maxsize, CHROMIUM_IDLE_SECONDS
        )
        async with module.opened(running, lambda: self._settings().web) as session:
            yield session

    @asynccontextmanager
    async def _session(self, context: Context, *, start: bool = False) -> AsyncIterator[Session]:
        settings, key = context.scope.settings, key_for(context.scope.turn)
        if not (start or self._sessions.get(key)):
            raise ToolError("No page is open, or its session has ended. Begin with browser_navigate")
        limits = settings.browser.max_sessions, settings.browser.idle_minutes * 60
        async with self._sessions.use(key, self._open, *limits) as session, session.acting(settings.web.timeout):
            yield session

    async def web_capture(self, context: Context, url: str, whole_page: bool = False) -> Result:
        """Send the chat a picture of a web page, and see it yourself."""
        address = _address(url)
        async with self._captures, self._open() as session, session.acting(context.scope.settings.web.timeout):
            await session.navigate(address)
            return await _shared(context, session, whole_page)

    async def browser_navigate(self, context: Context, url: str) -> Result:
        """Open a URL in this thread's browser, for pages that need scripts, clicks or forms. Gives a snapshot."""
        address = _address(url)
        async with self._session(context, start=True) as session:
            await session.navigate(address)
            return await _outline(context, session)

    async def browser_snapshot(self, context: Context) -> Result:
        """The open page's elements, each with a ref such as e12."""
        async with self._session(context) as session:
            return await _outline(context, session)

    async def browser_click(self, context: Context, ref: str, confirm: bool = False) -> Result:
        """Click an element of the latest snapshot. confirm: accept a dialog that the click opens."""
        async with self._session(context) as session:
            await session.click(ref, confirm=confirm)
            return await _outline(context, session)

    async def browser_type(self, context: Context, site: str, ref: str, text: str, submit: bool = False) -> Result:
        """Replace a field's text, or choose an option. site: the page's host name. submit: press Enter. Fill all of a form's fields in one step."""  # noqa: E501
        async with self._session(context) as session:
            await session.type(ref, text, site, submit=submit)
            return await _outline(context, session)

    async def browser_text(self, context: Context) -> Result:
        """The open page's visible text."""
        async with self._session(context) as session:
            return await _from_page(session, await session.text())

    async def browser_back(self, context: Context) -> Result:
        """Go back a page."""
        async with self._session(context) as session:
            await session.back()
            return await _outline(context, session)

    async def browser_screenshot(self, context: Context, whole_page: bool = False) -> Result:
        """Send the chat a picture of the open page, and see it yourself."""
        async with self._session(context) as session:
            return await _shared(context, session, whole_page)

    async def browser_close(self, context: Context) -> str:
        """Close this thread's browser, and forget its cookies."""
        self._sessions.drop(*key_for(context.scope.turn))
        return "Closed."


def _address(url: str) -> str:
    return "".join([str(web_url(url)), *url.strip().partition("#")[1:]])


async def _from_page(session: Session, text: str, *effects: SharedFile | ShownImage) -> Result:
    url = session.url
    links = await asyncio.to_thread(lambda: seen.digests([url, *seen.urls_in(text)]))
    return Result(f"{await session.heading()}\n{text}", effects, untrusted=True, marks={seen.MARK: links})


async def _outline(context: Context, session: Session) -> Result:
    if any(each.account.platform == DIRECT for each in context.scope.turn.destinations):
        await asyncio.to_thread(context.folders.write, LIVE, await session.picture())
    return await _from_page(session, await session.snapshot())


async def _shared(context: Context, session: Session, whole_page: bool) -> Result:
    picture, name = await session.picture(whole=whole_page), f"page-{secrets.token_hex(3)}.jpg"
    await asyncio.to_thread(context.folders.write, path := f"{MOUNT}/outputs/{name}", picture)
    file = SharedFile(name, await asyncio.to_thread(context.folders.open, path, len(picture)))
    return await _from_page(session, f"Sent {path}", file, ShownImage(path))
