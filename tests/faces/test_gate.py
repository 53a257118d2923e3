import re
from html.parser import HTMLParser

import pytest
from fastapi.routing import iter_route_contexts
from hypothesis import given
from hypothesis import strategies as st

from hub.api import bodies
from hub.console.rendering import markdown
from tests.harness import reply

SIGNED_OUT, ANA, BO = 0, 2, 3
PUBLIC = {"/login", "/login/link", "/api/openapi.json"}
PRIVATE = "寄存柜密码"


def routes(hub):
    found = [each for each in iter_route_contexts(hub.service._faces().routes) if each.path != "/static"]
    assert len(found) > 50
    return [(method, each.path) for each in found for method in sorted(each.methods) if each.path not in PUBLIC]


async def test_u2_signed_out_every_route_is_refused(serve, visitor_for):
    hub = await serve()
    assert hub.service.config.settings.server.host == "127.0.0.1"
    stranger = await visitor_for(hub, SIGNED_OUT)
    stranger.cookies.set("hubbub_session", hub.service.first_link)  # a live token, of another kind
    for method, path in routes(hub):
        url = re.sub(r"{.*?}", "1", path)
        for headers in ({"Accept": "*/*"}, {"Accept": "*/*", "Authorization": f"Bearer {hub.service.first_link}"}):
            assert (await stranger.request(method, url, headers=headers)).status_code == 401, (method, path)
    assert (await stranger.get("/tokens")).url.path == "/login"
    assert (await stranger.get("/tokens", headers={"HX-Request": "true"})).headers["hx-redirect"] == "/login"


async def test_u2_on_no_route_does_a_member_see_or_change_what_is_anothers(serve, telegram, model, client_for):
    hub = await serve(telegram)
    for text in (f"ref1x {PRIVATE}", f"/remind in 1h {PRIVATE}"):
        await reply(telegram, "1", text)
    await reply(telegram, "2", "/status")
    ana = await client_for(hub, ANA)
    await ana.post("/api/v1/tokens", json={"name": PRIVATE})
    bo = await client_for(hub, BO)
    (await ana.post("/api/v1/memory", json={"text": PRIVATE})).raise_for_status()
    thread = (await ana.post("/api/v1/threads", json={})).json()["id"]
    (await ana.post(f"/api/v1/threads/{thread}/messages", json={"text": PRIVATE})).raise_for_status()
    await hub.idle()
    mine = [f"/api/v1/{path}" for path in ("tokens", f"threads/{thread}/messages", "schedules", "memory")]
    before = [(await ana.get(path)).json() for path in mine[1:]]
    assert [PRIVATE in str(each) for each in before] == [True] * 3

    for method, path in routes(hub):
        for value in ("1", "2", str(10**30), thread) if "{" in path else [""]:
            url = re.sub(r"{.*?}", value, path)
            async with bo.stream(method, url, json=None if method == "GET" else {}) as response:
                is_endless = response.headers.get("content-type", "").startswith("text/event-stream")
                text = "" if is_endless else (await response.aread()).decode(errors="replace")
            assert response.status_code < 500 and response.status_code != 401 and not is_endless, (method, url)
            assert not re.search(f"{PRIVATE}|sk-fake|{telegram.token}", text), (method, url)
            if re.match(r"(/api/v1)?/(settings|audit)", path):
                assert response.status_code == 403, (method, url)
    assert [(await ana.get(path)).json() for path in mine[1:]] == before
    assert PRIVATE in (await ana.get(mine[0])).text


async def test_u2_no_page_or_list_shows_the_owner_a_stored_secret(serve, telegram, client_for):
    hub = await serve(telegram)
    owner = await client_for(hub)
    for path in {path for method, path in routes(hub) if method == "GET"}:
        for name in ("main", "telegram"):
            response = await owner.get(re.sub(r"{.*?}", name, path))
            assert response.status_code < 500, path
            assert not re.search(f"sk-fake|{telegram.token}|{owner.token}", response.text), path


async def test_a_cookie_changes_nothing_for_another_site(serve, visitor_for):
    hub = await serve()
    owner = await visitor_for(hub)
    del owner.headers["Origin"]
    for method, path in [*routes(hub), ("POST", "/login"), ("POST", "/login/link")]:
        for origin in (
            ({}, {"Origin": "null"}, {"Origin": "http://127.0.0.1:1"}) if method not in ("GET", "HEAD") else ()
        ):
            response = await owner.request(method, re.sub(r"{.*?}", "1", path), headers=origin)
            assert response.status_code == 403 and "own pages" in response.text, (method, path)


async def test_only_known_names_and_listed_origins_are_served(serve, client_for):
    hub = await serve()
    client, asking = await client_for(hub), {"Origin": "https://app.test", "Access-Control-Request-Method": "POST"}

    async def statuses():
        hosts = ("localhost:1", "[::1]", "hubbub:2026", "127.0.0.1.rebound.test", "[", "")
        return [(await client.get("/login", headers={"Host": host})).status_code for host in hosts]

    assert await statuses() == [200, 200, 400, 400, 400, 400]
    assert "access-control-allow-origin" not in (await client.options("/v1/models", headers=asking)).headers
    hub.config["server"] |= {"allowed_hosts": ["hubbub"], "cors_origins": ["https://app.test/"]}
    hub.save()
    assert await statuses() == [200, 200, 200, 400, 400, 400]
    allowed = (await client.options("/v1/models", headers=asking)).headers
    assert allowed["access-control-allow-origin"] == "https://app.test"
    assert "access-control-allow-credentials" not in allowed
    other = await client.get("/v1/models", headers={"Origin": "https://other.test"})
    assert "access-control-allow-origin" not in other.headers


async def test_a_bad_body_is_refused_with_its_cause(serve, client_for, visitor_for, monkeypatch):
    monkeypatch.setattr(bodies, "MOST_TEXT_BYTES", 1 << 20)
    hub = await serve()
    client, json = await client_for(hub), {"Content-Type": "application/json"}

    async def without_a_length():
        yield b" " * (1 << 20) + b"{}"

    for body, status, cause in [
        (b"[" * 100 + b"]" * 100, 422, "nested over"),
        (b"[" * 100_000, 422, "not valid JSON"),
        (b'{"name": "\\ud800"}', 422, "not valid JSON"),
        (b'{"name": "a\\u0000"}', 422, "name: "),
        (b'{"name": "a", "days": 1' + b"0" * 30 + b"}", 422, "days: "),
        (b"[" + b"0," * 200_000 + b"0]", 413, "values"),
        (without_a_length(), 413, "bytes"),
    ]:
        response = await client.post("/api/v1/tokens", content=body, headers=json)
        assert (response.status_code, cause in response.json()["detail"]) == (status, True)
    stranger = await visitor_for(hub, SIGNED_OUT)
    assert (await stranger.post("/login", data={"password": "x" * 20_000})).status_code == 413
    thread = (await client.post("/api/v1/threads", json={})).json()["id"]
    as_a_file = await client.post(f"/api/v1/threads/{thread}/uploads?name=a.json", content=b"[" * 100, headers=json)
    assert as_a_file.status_code == 201


async def test_each_kind_of_caller_gets_its_kind_of_error(serve, client_for, visitor_for):
    hub = await serve()
    client, browser = await client_for(hub), await visitor_for(hub)
    assert (await client.get("/api/v1/nothing")).json() == {"detail": "There is nothing at this address."}
    wrong = await client.get("/v1/models", headers={"Authorization": "Bearer wrong"})
    assert wrong.json()["error"]["type"] == "authentication_error"
    page = await browser.get("/nothing", headers={"Accept-Language": "zh-CN,zh;q=0.9"})
    assert (page.status_code, '<html lang="zh">' in page.text, "这个地址" in page.text) == (404, True, True)
    assert "unsafe" not in page.headers["content-security-policy"]
    assert (await browser.get("/nothing", headers={"HX-Request": "true"})).headers["hx-retarget"] == "#trouble"
    described = (await client.get("/api/openapi.json")).json()
    assert described["components"]["securitySchemes"]["token"]["scheme"] == "bearer"
    assert all(each["security"] == [{"token": []}] for path in described["paths"].values() for each in path.values())


class Harmless(HTMLParser):
    def handle_starttag(self, tag, attrs):
        assert re.fullmatch(r"a|p|br|hr|s|em|strong|code|pre|[ou]l|li|h\d|blockquote|table|t(head|body|[rhd])", tag)
        assert dict(attrs).keys() <= {"href", "rel", "target", "class", "start"}
        assert dict(attrs).get("href", "https://").startswith("https://")


PIECES = [
    "<script>",
    "<img src=x>",
    "![",
    "[",
    "](",
    ")",
    "javascript:x",
    "https://a.test",
    '"',
    "<",
    ">",
    "\n",
    " ",
    "`",
]


@pytest.mark.parametrize("whole", ["{}", "[a]({})", "![a]({})", "|a|\n|-:|\n|{}|", "```{}\na"])
@given(st.lists(st.sampled_from(PIECES)).map("".join))
def test_markdown_runs_nothing_and_loads_nothing(whole, text):
    Harmless().feed(markdown(whole.format(text)))
