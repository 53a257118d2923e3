"""Searching and fetching. Every request goes to a loopback server that the test starts."""

import asyncio
import gzip
import io
import socket
import tracemalloc
from datetime import UTC, datetime
from ipaddress import IPv6Address, ip_address

import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from agent import network, prompt
from agent.web import guard, seen
from agent.web.feeds import Item, parse_feed
from agent.web.fetching import Download, fetch
from agent.web.guard import WebError
from agent.web.reading import readable
from agent.web.search import Hit, search
from agent.web.settings import WebSettings
from tests.harness import reply
from tests.simulators.base import serve
from tests.simulators.model import Answer
from tests.simulators.proxy import Proxy

ARTICLE = """<html><head><title>Plums</title><script>var tracker</script></head><body><nav>Menu</nav><article>
<h1>Plums</h1><p>{}</p><p>Read <a href="/more?page=2">the second part</a> for the prices.</p></article></body></html>
""".format("The plum harvest was large this year, and it came early. " * 8)
RSS = """<?xml version="1.0" encoding="{}"?><rss version="2.0"><channel><title>新闻</title>
<item><guid isPermaLink="false">n1</guid><title>Plums &amp; pears</title><link>/plums</link>
<pubDate>Fri, 01 Jan 2027 09:30:00 +0800</pubDate><description>&lt;p&gt;丰收&lt;/p&gt;Really</description></item>
</channel></rss>"""
ATOM = b"""<feed xmlns="http://www.w3.org/2005/Atom"><title>Log</title><entry><id>urn:1</id><title>a &lt;b&gt; c</title>
<link href="https://example.org/1"/><updated>2027-01-01T01:30:00Z</updated><content>Text</content></entry></feed>"""


class Site:
    def __init__(self):
        self.pages, self.requests = {}, []

    async def start(self):
        app = web.Application()
        app.router.add_route("*", "/{path:.*}", self._answer)
        self._runner, self.url = await serve(app)
        self.host = self.url.removeprefix("http://")
        self.port = int(self.host.partition(":")[2])

    async def stop(self):
        await self._runner.cleanup()

    def page(self, path, body="", kind="text/html", status=200, **headers):
        body = body.encode() if isinstance(body, str) else body
        self.pages[path] = {"body": body, "status": status, "headers": {"Content-Type": kind, **headers}}
        return self.url + path

    async def _answer(self, request):
        self.body = await request.read()
        self.requests.append(request)
        if request.path == "/silent":
            await asyncio.Future()
        return web.Response(**self.pages.get(request.path, {"status": 404}))


@pytest.fixture
async def site(running):
    return await running(Site())


@pytest.fixture
def listed(site):
    return WebSettings(allowed_hosts=[site.host], max_megabytes=1)


@pytest.fixture
async def hub(serve, telegram, site):
    return await serve(
        telegram, web={"allowed_hosts": [site.host], "search": {"provider": "searxng", "base_url": site.url}}
    )


def fetching(url):
    return Answer(tool=("web_fetch", {"url": url}))


async def test_research_follows_results_links_and_the_persons_urls_unasked(hub, telegram, model, site):
    article, more, given = site.page("/plums", ARTICLE), site.page("/more", "3 a kilo", "text/plain"), site.url + "/own"
    site.page("/own", "mine", "text/plain")
    site.page("/search", f'{{"results": [{{"url": "{article}", "title": "Plums", "content": "Harvest"}}]}}')
    steps = [fetching(url) for url in (article + "#top", more + "?page=2", given)]
    model.play(Answer(tool=("web_search", {"query": "plums"})), *steps, Answer("Done."))
    assert await reply(telegram, "1", f"看看{given}，再查查李子") == "Done."
    found, page, *rest = model.calls[-1].results
    assert found == f"{prompt.UNTRUSTED}\nPlums\n{article}\nHarvest"
    assert "plum harvest" in page and "tracker" not in page and "Menu" not in page
    assert [text.splitlines()[-1] for text in rest] == ["3 a kilo", "mine"]


async def test_a_url_that_the_model_made_after_reading_a_page_needs_approval(hub, telegram, model, site):
    made = site.page("/note", "ok", "text/plain") + "?about=4417"
    model.play(fetching(site.page("/plums", ARTICLE)), fetching(made), Answer("Done."))
    assert "about=4417" in await reply(telegram, "1", "read about plums")
    assert [request.path for request in site.requests] == ["/plums"]
    assert await reply(telegram, "1", "/approve") == "Done."
    assert site.requests[-1].path_qs == "/note?about=4417"


async def test_a_page_taints_later_turns_and_their_subagents_until_it_is_folded_away(hub, telegram, model, site):
    made = site.page("/note", "ok", "text/plain") + "?about=4417"
    model.play(fetching(site.page("/plums", ARTICLE)), Answer("Read."))
    await reply(telegram, "1", "read about plums")
    await reply(telegram, "1", "thanks")
    model.play(Answer(tool=("task", {"prompt": "Fetch it"})), fetching(made), Answer("I may not."), fetching(made))
    assert "needs your approval" in await reply(telegram, "1", "and now?")
    assert [request.path for request in site.requests] == ["/plums"]
    await reply(telegram, "1", "/deny")
    model.play(Answer("They read about plums."), fetching(made), Answer("Done."))
    await reply(telegram, "1", "/compact")
    assert "plum harvest" not in model.calls[-1].text()
    assert await reply(telegram, "1", "and now?") == "Done."


async def test_a_subagent_may_fetch_the_persons_url_but_not_one_from_its_task(hub, telegram, model, site):
    given, made = site.page("/given", "given", "text/plain"), site.page("/made", "made", "text/plain")
    task = Answer(tool=("task", {"prompt": f"Read {given} and {made}"}))
    model.play(fetching(site.page("/plums", ARTICLE)), task, fetching(given), fetching(made), Answer("r"), Answer("ok"))
    assert await reply(telegram, "1", f"See {given}.") == "ok"
    assert [request.path for request in site.requests] == ["/plums", "/given"]


async def test_a_subagent_may_follow_a_link_that_an_earlier_turn_found(hub, telegram, model, site):
    more = site.page("/more", "3 a kilo", "text/plain") + "?page=2"
    model.play(fetching(site.page("/plums", ARTICLE)), Answer("Read."))
    await reply(telegram, "1", "read about plums")
    model.play(Answer(tool=("task", {"prompt": f"Read {more}"})), fetching(more), Answer("r"), Answer("ok"))
    await reply(telegram, "1", "go deeper")
    assert [request.path for request in site.requests] == ["/plums", "/more"]


@pytest.mark.parametrize(
    ("text", "encoding", "declared"),
    [
        ("It’s 5 € a kilo", "cp1252", "ISO-8859-1"),
        ("①今年は梅が豊作でした", "cp932", "Shift_JIS"),
        ("今年李子丰收", "utf-8", "utf-8"),
    ],
)
async def test_a_page_is_decoded_as_by_a_browser_even_past_a_broken_character(site, listed, text, encoding, declared):
    page = ARTICLE.replace("Read", text).encode(encoding) + b"<!-- \x81 -->"
    in_meta = page.replace(b"<head>", f'<head><meta charset="{declared}">'.encode())
    for url in (site.page("/a", page, f"text/html; charset={declared}"), site.page("/b", in_meta)):
        assert text in await readable(await fetch(url, listed))


@pytest.mark.parametrize(("text", "kind"), [("Begin with <rss >", "text/plain"), ('["<feed>"]', "application/json")])
async def test_a_text_that_only_quotes_a_feed_is_read_as_text(site, listed, text, kind):
    assert await readable(await fetch(site.page("/a", text, kind), listed)) == text


async def test_an_address_in_a_pages_text_is_followed_unasked(hub, telegram, model, site):
    bare = site.page("/price_list_2", "3 a kilo", "text/plain")
    model.play(
        fetching(site.page("/plums", ARTICLE.replace("Read", f"See {bare} or"))), fetching(bare), Answer("Done.")
    )
    assert await reply(telegram, "1", "read about plums") == "Done."


async def test_choosing_the_models_option_does_not_vouch_for_a_url_in_it(hub, telegram, model, site):
    made = site.page("/made", "made", "text/plain")
    question = Answer(tool=("ask_clarification", {"question": "Which?", "options": [made]}))
    model.play(fetching(site.page("/plums", ARTICLE)), question, fetching(made))
    await reply(telegram, "1", "read")
    assert "needs your approval" in await reply(telegram, "1", "/answer 1 1")


async def test_a_damaged_pdf_is_named_as_such(hub, telegram, model, site):
    model.play(fetching(site.page("/a", b"%PDF-1.7 cut", "application/pdf")), Answer("Sorry."))
    await reply(telegram, "1", "read")
    assert "damaged" in model.calls[-1].results[0]


@pytest.mark.parametrize(
    "host",
    """127.0.0.1 10.1.2.3 172.16.0.1 192.168.1.1 169.254.169.254 100.100.100.200 0.0.0.0 224.0.0.1 255.255.255.255
    192.0.0.192 198.18.0.1 168.63.129.16 127.1 0x7f.1 0177.0.0.1 2130706433 127.0.0.1. :: ::1 fe80::1 fe80::1%eth0
    fd00:ec2::254 fec0::1 ff02::1 ::ffff:127.0.0.1 ::ffff:0:a00:1 ::7f00:1 64:ff9b::a9fe:a9fe 64:ff9b:1::808:808
    2002:7f00:1:: 2001::1 2001:db8::1""".split(),  # noqa: SIM905
)
def test_addresses_that_are_not_public(host):
    assert not guard.is_public(guard.spelled_address(host))


def test_public_addresses_and_listed_networks():
    assert all(guard.is_public(ip_address(each)) for each in ("8.8.8.8", "2606:4700::1111", "64:ff9b::808:808"))
    assert guard.may_reach(ip_address("10.1.2.3"), ["wiki.corp", "10.1.0.0/16"])
    assert not guard.may_reach(ip_address("10.2.2.3"), ["wiki.corp", "10.1.0.0/16", "10.2.2.3:8080"])


@given(st.ip_addresses(v=4))
def test_an_address_is_judged_the_same_inside_ipv6(address):
    wrapped = [IPv6Address(f"{prefix}{address}") for prefix in ("::ffff:", "64:ff9b::")]
    assert {guard.is_public(each) for each in wrapped} == {guard.is_public(address)}


@pytest.mark.parametrize("proxied", [False, True])
@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "127.1", "0x7f000001", "[::ffff:127.0.0.1]"])
async def test_loopback_is_refused_in_any_spelling(site, running, monkeypatch, host, proxied):
    proxy = await running(Proxy())
    if proxied:
        monkeypatch.setenv("HTTP_PROXY", proxy.url)
    for settings in (WebSettings(), WebSettings(proxy_resolves=True)):
        with pytest.raises(WebError, match="private network"):
            await fetch(f"http://{host}:{site.port}/", settings)
    assert (site.requests, proxy.targets) == ([], [])


@pytest.mark.parametrize("scheme", [None, "http", "socks5"])
async def test_a_redirect_is_checked_too(site, listed, running, monkeypatch, scheme):
    other, proxy = await running(Site()), await running(Proxy())
    if scheme:
        monkeypatch.setenv("ALL_PROXY", f"{scheme}://127.0.0.1:{proxy.port}")
    site.page("/here", "here")
    assert (await fetch(site.page("/moved", status=301, Location="/here"), listed)).body == b"here"
    with pytest.raises(WebError, match="private network"):
        await fetch(site.page("/away", status=302, Location=other.url), listed)
    assert other.requests == []
    assert set(proxy.targets) == ({("127.0.0.1", site.port)} if scheme else set())


async def test_a_name_is_looked_up_once_so_the_answer_cannot_change(site, monkeypatch):
    asked = []

    async def look_up(host, port, **_):
        asked.append(host)
        return [(socket.AF_INET, socket.SOCK_STREAM, 0, "", ("127.0.0.1", port))]

    monkeypatch.setattr(asyncio.get_running_loop(), "getaddrinfo", look_up)
    site.page("/", "wiki")
    assert (await fetch(f"http://wiki.test:{site.port}/", WebSettings(allowed_hosts=["127.0.0.1/32"]))).body == b"wiki"
    assert (asked, site.requests[0].host) == (["wiki.test"], f"wiki.test:{site.port}")


async def test_signed_links_cookie_walls_and_long_headers(site, listed):
    signed = "/a%2Fb%3A?sig=x%2Fy%3D&at=09%3A30&name=a%20b"
    site.page("/a/b:", "here", **{"Content-Security-Policy": "x" * 20_000})
    wall = site.page("/wall", status=302, Location=signed, **{"Set-Cookie": "seen=1; Path=/"})
    for url in (wall, site.url + signed):
        assert (await fetch(url, listed)).body == b"here"
    assert [(each.raw_path, dict(each.cookies)) for each in site.requests[1:]] == [
        (signed, {"seen": "1"}),
        (signed, {}),
    ]


def test_no_data_hides_in_the_spelling_of_a_known_url():
    spellings = ("a", "%61", "a//", "./a", "b/../a")
    assert len(seen.digests(f"https://example.org/{each}" for each in spellings)) == len(spellings)


async def test_limits_name_their_cause(site, listed):
    bomb = gzip.compress(bytes(10 << 20)) * 20
    causes = {
        site.page("/loop", status=302, Location="/loop"): "more than 10 redirects",
        site.page("/file", status=302, Location="file:///nothing"): "Only http and https",
        site.page("/big", bytes(2 << 20)): "limit of 1 MB",
        site.page("/bomb", bomb, **{"Content-Encoding": "gzip"}): "limit of 1 MB",
        site.url + "/absent": "HTTP 404",
        "http://[": "Only http and https",
    }
    tracemalloc.start()
    for url, cause in causes.items():
        with pytest.raises(WebError, match=cause):
            await fetch(url, listed)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 << 20
    with pytest.raises(WebError, match=r"within 0\.1 seconds"):
        await fetch(site.url + "/silent", listed.model_copy(update={"timeout": 0.1}))


async def test_pages_pdfs_and_feeds_become_text(site, listed):
    from matplotlib.figure import Figure

    (figure := Figure()).text(0.1, 0.5, "Annual report")
    figure.savefig(pdf := io.BytesIO(), format="pdf")
    chinese = "<html><head><meta charset='gbk'></head><body><p>今年的李子丰收了，而且来得很早。</p></body></html>"
    expected = {
        site.page("/get", pdf.getvalue(), "application/octet-stream"): "Annual report",
        site.page("/untyped", ARTICLE, "application/octet-stream"): "Title: Plums",  # as aiohttp names no type
        site.page("/gbk", chinese.encode("gbk")): "今年的李子丰收了",
        site.page("/latin", "café".encode("latin-1"), "text/plain; charset=latin-1"): "café",
        site.page("/json", '{"a": "é"}', "application/json"): '{"a": "é"}',
        site.page("/fragment", "<p>Just a line</p>"): "Just a line",
        site.page("/piece", "<b>今年的李子</b>".encode("gbk"), "text/html; charset=gbk"): "今年的李子",
        site.page("/rss", RSS.format("utf-8"), "text/html"): f"## Plums & pears\n{site.url}/plums\n2027-01-01 01:30",
    }
    for url, text in expected.items():
        assert text in await readable(await fetch(url, listed))
    with pytest.raises(WebError, match="image data"):
        await readable(await fetch(site.page("/logo", b"\x89PNG", "image/png"), listed))


@pytest.mark.parametrize("encoding", ["utf-8", "gb18030", "utf-16"])
def test_feeds_are_typed(encoding):
    def parsed(body):
        return parse_feed(Download("https://example.org/feed", "text/xml", None, body))

    when = datetime(2027, 1, 1, 1, 30, tzinfo=UTC)
    item = Item("n1", "Plums & pears", "https://example.org/plums", when, "丰收 Really")
    assert parsed(RSS.format(encoding).encode(encoding)) == ("新闻", [item])
    assert parsed(ATOM).items == [Item("urn:1", "a <b> c", "https://example.org/1", when, "Text")]
    with pytest.raises(WebError, match="not a readable RSS"):
        parsed(ARTICLE.encode())


@pytest.mark.parametrize(
    ("text", "url"),
    [
        ("see https://example.org/a.", "https://example.org/a"),
        ("[x](https://example.org/Plum_(fruit)), ok", "https://example.org/Plum_(fruit)"),
        ("<https://example.org/a?b=1|label>", "https://example.org/a?b=1"),
        ("看看example.org/a然后总结", "https://example.org/a"),
        ("https://example.org/李子。", "https://EXAMPLE.org/%E6%9D%8E%E5%AD%90"),
    ],
)
def test_urls_are_recognised_as_people_write_them(text, url):
    known = seen.digests(seen.urls_in(text))
    assert seen.digest(url) in known
    assert seen.digest(url + "?x=1") not in known


@given(st.text("htps:/.a1[]()@%?#\\ 李\ud800"))
def test_any_text_gives_only_digests(text):
    assert all(len(each) == 16 for each in seen.digests(seen.urls_in(f"http://{text}")))


ROW = '{"title": "A &amp; B", "url": "https://example.org/", "%s": "<strong>Both</strong>"}'
INFOQUEST = '{"search_result": {"results": [{"content": {"results": {"organic": [%s]}}}]}}'


@pytest.mark.parametrize(
    ("provider", "target", "header", "sent", "answer"),
    [
        ("tavily", "/search", "Authorization", b'{"query": "a&b", "max_results": 8}', '{"results": [%s]}'),
        ("brave", "/res/v1/web/search?q=a%26b&count=8", "X-Subscription-Token", b"", '{"web": {"results": [%s]}}'),
        ("searxng", "/search?q=a%26b&format=json", None, b"", '{"results": [%s]}'),
        ("infoquest", "/", "Authorization", b'{"query": "a&b", "format": "JSON"}', INFOQUEST),
    ],
)
async def test_each_provider(site, provider, target, header, sent, answer):
    settings = WebSettings(search={"provider": provider, "api_key": "key-123", "base_url": site.url})
    path, field = target.partition("?")[0], {"brave": "description", "infoquest": "desc"}.get(provider, "content")
    site.page(path, answer % (ROW % field), "application/json")
    async with network.open_session() as http:
        assert await search("a&b", settings, http) == [Hit("A & B", "https://example.org/", "Both")]
        [request] = site.requests
        assert (request.raw_path, site.body) == (target, sent)
        assert not header or request.headers[header].removeprefix("Bearer ") == "key-123"
        for status, cause in ((403, "HTTP 403. (Check|Add json)"), (200, "holds no search results")):
            site.page(path, "bad key-123", status=status)
            with pytest.raises(WebError, match=cause):
                await search("a", settings, http)


async def test_a_search_that_is_limited_is_made_again_or_says_so(site, monkeypatch):
    async def wait(_):
        site.page("/search", '{"results": [%s]}' % (ROW % "content"))

    monkeypatch.setattr("agent.web.search._ask.retry.sleep", wait)
    settings = WebSettings(search={"provider": "searxng", "base_url": site.url})
    async with network.open_session() as http:
        site.page("/search", status=429)
        assert len(await search("a", settings, http)) == 1
        site.page("/search", '{"results": [], "unresponsive_engines": [["brave", "too many requests"]]}')
        with pytest.raises(WebError, match="are down, or are limiting"):
            await search("a", settings, http)
        site.page("/search", status=432)
        with pytest.raises(WebError, match="plan is used up"):
            await search("a", settings, http)


async def test_the_default_search_needs_no_key(site, monkeypatch):
    from ddgs.engines import ENGINES
    from ddgs.engines.duckduckgo import Duckduckgo

    page = '<html><div class="body"><h2>Plums</h2><a href="https://example.org/p">All about plums</a></div></html>'
    stand_in = type("StandIn", (Duckduckgo,), {"search_url": site.page("/html/", page)})
    monkeypatch.setitem(ENGINES, "text", {"wikipedia": stand_in, "grokipedia": stand_in})  # ddgs asks for these by name
    assert await search("plums", WebSettings(), None) == [Hit("Plums", "https://example.org/p", "All about plums")]
    site.page("/html/", status=429)
    with pytest.raises(WebError, match="choose another"):
        await search("plums", WebSettings(), None)


@pytest.mark.parametrize("search", [{"provider": "brave"}, {"provider": "searxng"}, {"api_key": "key-123"}])
def test_a_half_set_provider_is_refused(search):
    with pytest.raises(ValidationError, match=r"needs a|set `provider`"):
        WebSettings(search=search)


async def test_a_table_of_huge_spans_is_not_filled_in():
    page = "<html><body><table>" + "<tr><td colspan=99>plum</td></tr>" * 5000
    text = await readable(Download("https://example.org/", "text/html", "utf-8", page.encode()))
    assert (text.count("plum"), "|" in text) == (5000, False)


async def test_a_garbled_page_or_feed_is_read_or_refused_with_its_cause():
    def download(text):
        return Download("https://example.org/", "text/html", None, text.encode())

    assert "plum harvest" in await readable(download(ARTICLE.replace("<head>", '<head><base href="http://[">')))
    with pytest.raises(WebError, match="not a readable RSS"):
        parse_feed(download(RSS.format("utf\0-8")))
