"""Chromium, and one thread's pages in it."""

import asyncio
import os
import re
import shutil
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress

import structlog
from playwright.async_api import Browser, BrowserContext, Dialog, Error, Locator, Page, Request, async_playwright
from playwright.async_api import TimeoutError as Late

from agent.browser.proxy import GuardedProxy
from agent.browser.settings import BrowserSettings
from agent.tools.base import ToolError
from agent.web.fetching import web_url
from agent.web.settings import WebSettings

log = structlog.get_logger()
WIDTH, HEIGHT, TALLEST = 1280, 800, 8000
MOST_TABS = 5
MOST_CHARACTERS = 1_000_000
ACTION_MS, SETTLE_MS, CLOSE_SECONDS = 5000, 3000, 5
_NAMES = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable")
# Chromium's own requests go to a proxy that has no address, and UDP, which no proxy carries, is off.
_NO_OTHER_WAY_OUT = (
    "--proxy-server=http://nowhere.invalid",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--disable-background-networking",
    "--autofill-server-url=https://nowhere.invalid:1",  # a port that it refuses; else Google is told of each form
    "--disable-quic",
    "--webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--force-webrtc-ip-handling-policy=disable_non_proxied_udp",  # its name in the headless shell
)
_QUIET = """() => new Promise(done => {
  let timer = setTimeout(done, 150);
  new MutationObserver(() => { clearTimeout(timer); timer = setTimeout(done, 150) })
    .observe(document, {childList: true, subtree: true});
  setTimeout(done, 1000);
})"""


@asynccontextmanager
async def chromium(settings: BrowserSettings) -> AsyncIterator[Browser]:
    """Playwright's driver ends it when our pipe closes, so it does not outlive Hubbub."""
    address = settings.cdp_url.get_secret_value()
    found = filter(None, map(shutil.which, [settings.executable] if settings.executable else _NAMES))
    if not (program := await asyncio.to_thread(next, found, "")) and not address:
        raise ToolError("Chromium was not found. An admin can install it, or give its path in browser.executable")
    async with async_playwright() as playwright:
        try:
            browser = await (
                playwright.chromium.connect_over_cdp(address, no_defaults=True)
                if address
                else playwright.chromium.launch(
                    executable_path=program,
                    args=_NO_OTHER_WAY_OUT,
                    chromium_sandbox=settings.sandbox,
                    env={name: os.environ[name] for name in ("PATH", "HOME", "LANG", "TMPDIR") if name in os.environ},
                    handle_sigint=False,
                )
            )
        except Error as error:
            log.warning("the browser did not start", reason=error.message.partition("Call log:")[0][-2000:])
            if address:
                raise ToolError("The Chrome at browser.cdp_url cannot be reached") from None
            if "sandboxing failed" in error.message:
                raise ToolError(
                    "Chromium's sandbox does not work here, as under root. An admin can set browser.sandbox to false"
                ) from None
            raise ToolError("Chromium did not start. Hubbub's log has the reason") from None
        yield browser


@asynccontextmanager
async def opened(
    running: AbstractAsyncContextManager[Browser], settings: Callable[[], WebSettings]
) -> AsyncIterator[Session]:
    proxy = GuardedProxy(settings)
    async with running as browser, proxy.serving(), AsyncExitStack() as stack:
        context = await browser.new_context(
            proxy={"server": proxy.url, "bypass": "<-loopback>"},  # or loopback would be reached directly
            viewport={"width": WIDTH, "height": HEIGHT},
            accept_downloads=False,
        )
        stack.push_async_callback(_close, context)
        session = Session(context, proxy)
        await context.new_page()
        yield session


async def _close(context: BrowserContext) -> None:
    with suppress(Error, TimeoutError):
        await asyncio.wait_for(context.close(), CLOSE_SECONDS)


class Session:
    """Its own cookies, storage and connections. The newest tab is the one in use."""

    def __init__(self, context: BrowserContext, proxy: GuardedProxy) -> None:
        self._context, self._proxy = context, proxy
        self._lock, self._broken = asyncio.Lock(), False
        self._confirming, self._dialog = False, ""
        self._bound_for = ""  # a tab's latest address, after any redirects
        context.set_default_timeout(ACTION_MS)
        context.set_default_navigation_timeout(0)  # `acting` limits it
        context.on("page", self._on_page)
        context.on("dialog", self._on_dialog)
        context.on("request", self._on_request)

    def alive(self) -> bool:
        return bool(self._context.pages) and not self._broken

    @property
    def _page(self) -> Page:
        if not self._context.pages:
            raise ToolError("The page has closed")
        return self._context.pages[-1]

    @property
    def url(self) -> str:
        return self._page.url

    async def _on_page(self, page: Page) -> None:
        page.on("crash", lambda _: setattr(self, "_broken", True))
        if len(self._context.pages) > MOST_TABS:
            with suppress(Error):
                await page.close()

    def _on_request(self, request: Request) -> None:
        with suppress(Error):  # a new tab's first request has no frame yet
            if not request.is_navigation_request() or request.frame.parent_frame:
                return
        self._bound_for = request.url

    async def _on_dialog(self, dialog: Dialog) -> None:
        accept = self._confirming or dialog.type in ("alert", "beforeunload")
        self._dialog = f"A dialog was {'accepted' if accept else 'cancelled'}: {dialog.message[:500]}"
        with suppress(Error):
            await (dialog.accept() if accept else dialog.dismiss())

    @asynccontextmanager
    async def acting(self, seconds: float) -> AsyncIterator[None]:
        """Gives each failure as a ToolError. Playwright's own texts are left out, since they quote the page."""
        async with self._lock:
            self._confirming = False
            try:
                async with asyncio.timeout(seconds):
                    yield
            except TimeoutError:
                self._broken = True
                raise ToolError(f"The page did not answer within {seconds:g} seconds, and was closed") from None
            except Late:
                raise ToolError("That element is hidden, covered or disabled, or the page is busy") from None
            except Error as error:
                if code := re.match(r"[\w.]+: (net::ERR_\w+|Download is starting)", error.message):
                    reason = self._proxy.failure(self._bound_for)
                    raise ToolError(reason or f"The page cannot be shown: {code[1]}") from None
                raise ToolError("The page or the element does not allow that. Take a new snapshot") from None

    async def _settle(self) -> None:
        """Give the page a moment to react and to load, and go on with whatever is there by then."""
        with suppress(Error):  # it navigated meanwhile
            await self._page.evaluate(_QUIET)
        with suppress(Late):
            await self._page.wait_for_load_state(timeout=SETTLE_MS)
        if self.url.startswith("chrome-error:"):
            raise ToolError(self._proxy.failure(self._bound_for) or "The page that this leads to cannot be shown")

    async def navigate(self, address: str) -> None:
        await self._page.goto(address, wait_until="domcontentloaded")
        await self._settle()

    async def _element(self, ref: str) -> Locator:
        if re.fullmatch(r"(f\d+)?e\d+", ref) and await (element := self._page.locator(f"aria-ref={ref}")).count():
            return element
        raise ToolError("No element has that ref now. Take a new snapshot")

    async def click(self, ref: str, *, confirm: bool) -> None:
        self._confirming = confirm
        await (await self._element(ref)).click()
        await self._settle()

    async def type(self, ref: str, text: str, site: str, *, submit: bool) -> None:
        # A handle, unlike a locator, stays with the document whose site was checked.
        element = await (await self._element(ref)).element_handle()
        frame = await element.owner_frame()
        while frame and frame.url.startswith("about:"):  # as an editor's is
            frame = frame.parent_frame
        if not frame or web_url(frame.url).host != web_url(site).host:
            raise ToolError("Nothing was typed: that field is on another site, or in a frame from one")
        await (element.select_option(text) if await element.evaluate("e => !!e.options") else element.fill(text))
        if submit:
            await element.press("Enter")
        await self._settle()

    async def back(self) -> None:
        page = self._page
        if len(self._context.pages) > 1 and await page.evaluate("history.length") == 1:
            await page.close()
        else:
            await page.go_back(wait_until="domcontentloaded")
        await self._settle()

    async def heading(self) -> str:
        dialog, self._dialog = self._dialog, ""
        return "\n".join(
            filter(None, (f"URL: {self.url[:2000]}", f"Title: {(await self._page.title())[:300]}", dialog))
        )

    async def snapshot(self) -> str:
        return (await self._page.aria_snapshot(mode="ai", timeout=0))[:MOST_CHARACTERS]

    async def text(self) -> str:
        return str(await self._page.evaluate(f"(document.body?.innerText ?? '').slice(0, {MOST_CHARACTERS})"))

    async def picture(self, *, whole: bool = False) -> bytes:
        """A JPEG."""
        return await self._page.screenshot(
            type="jpeg", full_page=whole, clip={"x": 0, "y": 0, "width": WIDTH, "height": TALLEST}, timeout=0
        )
