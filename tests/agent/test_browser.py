"""The browser, in real Chromium. Every page comes from a loopback server that the test starts."""

import asyncio
import re
import socket
import sys
from contextlib import asynccontextmanager

import aiohttp
import psutil
import pytest

from agent.browser.proxy import GuardedProxy
from agent.web.guard import WebError, checked_addresses
from agent.web.settings import WebSettings
from tests.agent.test_outside import gone
from tests.agent.test_web import Site
from tests.harness import free_port, reply, until
from tests.programs import program
from tests.simulators.model import Answer
from tests.simulators.proxy import Proxy

FORM = """<title>Order</title><form method=post action=/order onsubmit="return confirm('Sure?')">
<label>Name <input name=name></label><label>Fruit <select name=fruit><option>Pear<option>Plum</select></label>
<button>Send</button></form><a href=/terms target=_blank>Terms</a>"""


def browser(**more):
    return {"enabled": True, "executable": program("chromium"), "sandbox": False, **more}


def steps(model, *calls):
    """Has the model make these calls in turn. A `ref` is given as the element's name."""
    left = list(calls)

    def script(request):
        if not left:
            return Answer("Finished.")
        name, arguments = left.pop(0)
        if "ref" in arguments:
            refs = re.findall(rf'"{arguments["ref"]}".*?\[ref=(\w+)', "\n".join(request.results))
            arguments = arguments | {"ref": [arguments["ref"], *refs][-1]}
        return Answer(tool=(name, arguments))

    model.script = lambda request: script(request) if request.is_turn else model.acknowledge(request)


def go(url):
    return "browser_navigate", {"url": url}


def click(name, **more):
    return "browser_click", {"ref": name, **more}


def enter(name, text, site="127.0.0.1"):
    return "browser_type", {"site": site, "ref": name, "text": text}


@pytest.fixture
async def site(running):
    return await running(Site())


@pytest.fixture
def elsewhere(monkeypatch):
    """The hosts other than loopback that Chromium asked for. None is looked up."""
    hosts = set()

    async def checked(url, *rest, **options):
        if url.host not in ("127.0.0.1", "localhost"):
            hosts.add(url.host)
            raise WebError("That host was not found")
        return await checked_addresses(url, *rest, **options)

    monkeypatch.setattr("agent.browser.proxy.checked_addresses", checked)
    return hosts


@pytest.fixture
def start(serve, telegram, site, elsewhere):
    async def make(*, process=False, timeout=30, **settings):
        web = {"allowed_hosts": [site.host], "timeout": timeout}
        return await serve(telegram, process=process, browser=browser(**settings), web=web)

    return make


@pytest.fixture
def play(telegram, model):
    async def run(hub, text, *calls, chat="1"):
        """The results of the calls."""
        steps(model, *calls)
        await reply(telegram, chat, text)
        await hub.idle()
        return [call for call in model.calls if call.is_turn][-1].results[-len(calls) :]

    return run


async def test_a_form_is_filled_in_and_submitted_from_a_chat_message(start, play, site, telegram, model, elsewhere):
    form, _, _ = site.page("/", FORM), site.page("/order", "<h1>Thank you</h1>"), site.page("/terms", "No refunds")
    results = await play(
        await start(),
        f"At {form} order a Plum for Ada Lovelace",
        *(go(form), click("Terms"), ("browser_text", {}), ("browser_back", {})),
        *(enter("Name", "Ada Lovelace"), enter("Fruit", "Plum"), click("Send"), click("Send", confirm=True)),
        *(("browser_screenshot", {}), ("browser_back", {}), ("browser_close", {}), ("browser_snapshot", {})),
    )
    assert [await each.read() for each in site.requests if each.method == "POST"] == [b"name=Ada+Lovelace&fruit=Plum"]
    assert all("untrusted" in result for result in results[:-2])
    assert "No refunds" in results[2] and "A dialog was cancelled: Sure?" in results[6] and "Thank you" in results[7]
    assert "Title: Order" in results[-3] and "No page is open" in results[-1]
    [(_, picture)] = [bubble.file for bubble in telegram.bubbles["1"] if bubble.file]
    assert picture.startswith(b"\xff\xd8") and model.calls[-1].images
    assert elsewhere == set()


async def test_no_kind_of_request_gets_past_the_guard(start, play, site):
    knocks, loop = [], asyncio.get_running_loop()
    server = await asyncio.start_server(lambda _, writer: (knocks.append("tcp"), writer.close()), "127.0.0.1", 0)
    port = server.sockets[0].getsockname()[1]
    with socket.socket(type=socket.SOCK_DGRAM) as udp:
        udp.bind(("127.0.0.1", 0))
        loop.add_reader(udp, lambda: knocks.append(udp.recv(99)))
        closed, datagrams = f"127.0.0.1:{port}", f"127.0.0.1:{udp.getsockname()[1]}"
        moved = site.page("/moved", status=302, Location=f"http://{closed}/")
        site.page("/worker.js", f"fetch('http://{closed}').catch(postMessage.bind(self, 1, []))", "text/javascript")
        page = f"""<link rel=preconnect href=http://{closed}><img src=http://localhost:{port}/a><img src=/moved>
        <iframe src=https://{closed}></iframe><a href=http://{closed}>Onward</a><script>
        const peer = new RTCPeerConnection({{iceServers: [{{urls: "stun:{datagrams}"}},
          {{urls: "turn:{closed}?transport=tcp", username: "a", credential: "b"}}]}});
        peer.createDataChannel("a"); peer.setLocalDescription();
        Promise.allSettled([fetch("http://{closed}"), new WebTransport("https://{datagrams}").ready,
          new Promise(done => new WebSocket("ws://{closed}").onclose = done),
          new Promise(done => new WebSocket("ws://{site.host}/socket").onclose = done),
          new Promise(done => new Worker("/worker.js").onmessage = done),
        ]).then(() => fetch("/tried"))</script>"""
        hub, page = await start(), site.page("/", page)
        await play(hub, page, go(page))
        await until(lambda: {"/tried", "/socket"} <= {each.path for each in site.requests})
        urls = (moved, f"https://{closed}", f"http://0x7f.1:{port}")
        results = await play(hub, " ".join(urls), click("Onward"), *map(go, urls), ("web_capture", {"url": moved}))
        loop.remove_reader(udp)
    server.close()
    assert ["private network" in result for result in results] == [True] * 5
    assert knocks == []
    assert "Only http and https" in (await play(hub, "Look", go(f"file://{hub.home}/config.yaml")))[0]


async def test_a_page_cannot_have_the_agent_hand_it_data(start, play, site, telegram):
    hub, form = await start(), site.page("/", FORM)
    await play(hub, f"My code is 4417. Open {form}", go(form))
    look = ("browser_snapshot", {})
    for call in (enter("Name", "4417"), enter("Name", "da"), enter("Name", "Ada", "localhost"), go(f"{form}#4417")):
        await play(hub, "Sign as Ada", look, call)
        assert "needs your approval" in telegram.bubbles["1"][-1].text
    await play(hub, "Go on", look, ("web_capture", {"url": f"{form}?4417"}))
    assert "needs your approval" in telegram.bubbles["1"][-1].text
    assert "Nothing was typed" in (await play(hub, "Ada, at bank.example", enter("Name", "Ada", "bank.example")))[0]
    await play(hub, "Use my code", enter("Name", "4417"))
    assert "4417" in (await play(hub, "/approve 6", look))[0]


async def test_sessions_are_apart_bounded_and_expire(start, play, site, telegram, monkeypatch):
    monkeypatch.setattr("agent.browser.tools.CHROMIUM_IDLE_SECONDS", 0)
    before = set(psutil.Process().children(recursive=True))
    hub = await start(max_sessions=2)
    page = site.page(
        "/", "<body><script>document.write('had:' + document.cookie + '.'); document.cookie='a=1'</script>"
    )
    seen = [(await play(hub, page, go(page), chat=chat))[0] for chat in "1123"]
    assert ["had:." in seen[0], "had:a=1." in seen[1], "had:." in seen[2], "All 2 browser" in seen[3]] == [True] * 4
    await reply(telegram, "2", "/new")
    await play(hub, page, ("web_capture", {"url": page, "whole_page": True}), chat="3")
    assert telegram.bubbles["3"][-2].file
    hub.config["browser"]["idle_minutes"] = 0.001
    hub.save()
    await play(hub, "Read", ("browser_text", {}))
    await until(lambda: gone(*(each.pid for each in set(psutil.Process().children(recursive=True)) - before)))


async def test_failures_name_their_cause_and_the_next_page_works(start, play, site, monkeypatch):
    hub, form = await start(executable="/no/chromium"), site.page("/", FORM)
    assert "Chromium was not found" in (await play(hub, form, go(form)))[0]
    hub.config["browser"] = browser()
    hub.save()
    download = site.page("/a.zip", "PK", "application/zip")
    results = await play(hub, f"{form} {download}", go(download), go(form), click("e999"), enter("Send", ""))
    for result, cause in zip(results, ("Download", "Order", "No element has that ref", "not allow"), strict=True):
        assert cause in result
    hub.config["web"]["timeout"] = 0.5
    hub.save()
    endless = site.page("/endless", "<script>for (;;);</script>")
    assert "did not answer within 0.5 seconds" in (await play(hub, endless, go(endless)))[0]
    hub.config["web"]["timeout"] = 30
    hub.save()
    assert "Title: Order" in (await play(hub, form, go(form)))[0]
    monkeypatch.setitem(sys.modules, "agent.browser.session", None)
    assert "pip install '.[browser]'" in (await play(hub, form, go(form), chat="2"))[0]


async def test_chromium_ends_when_hubbub_is_killed(start, play, site):
    hub, form = await start(process=True), site.page("/", "<title>Order</title>")
    assert "Title: Order" in (await play(hub, form, go(form)))[0]
    children = [each.pid for each in psutil.Process(hub.process.pid).children(recursive=True)]
    await hub.kill()
    await until(lambda: gone(*children))


async def test_an_attached_chrome_is_guarded_too_and_left_running(start, play, site, running):
    from playwright.async_api import async_playwright

    closed, port, form = await running(Site()), free_port(), site.page("/", FORM)
    async with async_playwright() as playwright:
        arguments = [f"--remote-debugging-port={port}", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        chrome = await playwright.chromium.launch(executable_path=program("chromium"), args=arguments)
        hub = await start(cdp_url=f"http://127.0.0.1:{port}", executable="/no/chromium")
        opened, refused = await play(hub, f"{form} {closed.url}", go(form), go(closed.url))
        assert "Title: Order" in opened and "private network" in refused and not closed.requests
        await hub.stop()
        await chrome.new_page()


@asynccontextmanager
async def guarded(*allowed):
    proxy = GuardedProxy(lambda: WebSettings(allowed_hosts=allowed))
    async with proxy.serving(), aiohttp.ClientSession(proxy=proxy.url) as http:
        yield http


async def test_the_address_that_was_checked_is_the_one_connected_to(site, monkeypatch):
    real, asked = socket.getaddrinfo, []

    def once(host, *rest, **options):
        asked.append(host)
        return real("127.0.0.1", *rest, **options)

    monkeypatch.setattr(socket, "getaddrinfo", once)
    site.page("/", "plums")
    async with guarded("127.0.0.1/32") as http, http.get(f"http://shifty.example:{site.port}/") as response:
        assert await response.text() == "plums"
    assert asked.count("shifty.example") == 1


@pytest.mark.parametrize("scheme", ["http", "socks5"])
async def test_the_proxy_settings_are_honoured_behind_the_guard(site, running, monkeypatch, scheme):
    upstream, closed = await running(Proxy()), await running(Site())
    monkeypatch.setenv("ALL_PROXY", f"{scheme}://127.0.0.1:{upstream.port}")
    async with guarded(site.host) as http:
        async with http.get(site.page("/", "plums")) as response:
            assert await response.text() == "plums"
        with pytest.raises(aiohttp.ClientError):
            await http.get(closed.url)
    assert upstream.targets == [("127.0.0.1", site.port)]
