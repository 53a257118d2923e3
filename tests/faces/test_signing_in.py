import asyncio
import re
from datetime import datetime

import pytest
from argon2 import PasswordHasher

from hub.services import logins
from tests.harness import reply, until

PASSWORD = "correct horse battery"
SIGNED_OUT = 0


@pytest.fixture(autouse=True)
def quick_hashing(monkeypatch):
    monkeypatch.setattr(logins, "_HASHER", PasswordHasher(time_cost=1, memory_cost=64))


def code_in(text):
    return re.search(r"/login/link\?code=(\w+)", text)[1]


async def is_in(visitor):
    return (await visitor.get("/api/v1/tokens")).status_code == 200


async def set_password(visitor, password=PASSWORD):
    return await visitor.post("/settings/password", data={"password": password, "again": password})


async def test_u2_a_fresh_installation_has_no_password_and_prints_a_link_until_it_has(serve, visitor_for):
    hub = await serve(process=True)
    code, owner = code_in(await until(lambda: "code=" in hub.log and hub.log)), await visitor_for(hub, SIGNED_OUT)
    assert "No password is set" in (await owner.get("/settings")).text
    assert (await owner.post("/login", data={"password": ""})).status_code == 403
    assert (await owner.post("/login/link", data={"code": code})).url.path == "/settings/password"
    assert (await set_password(owner, "short")).status_code == 422
    cookie = (await set_password(owner)).history[0].headers["set-cookie"]
    assert "HttpOnly" in cookie and "SameSite=lax" in cookie and "Secure" not in cookie
    assert hub.rows("SELECT hash FROM passwords")[0]["hash"].startswith("$argon2id$")
    await hub.stop()
    await hub.start()
    await until(lambda: "Console: " in hub.log)
    assert hub.log.count("code=") == 1
    assert await is_in(owner)


async def test_a_password_signs_in_and_changing_it_signs_the_others_out(serve, visitor_for, client_for, database_url):
    hub = await serve(database={"url": database_url})
    first, second = await visitor_for(hub), await visitor_for(hub, SIGNED_OUT)
    await set_password(first)
    form = await second.get("/audit?cursor=9")
    assert (await second.post(form.url, data={"password": PASSWORD})).url.raw_path == b"/audit?cursor=9"
    for elsewhere in ("//other.invalid", "/\\other.invalid", "https://other.invalid", "/\t/other.invalid"):
        sent = await second.post(
            "/login", params={"next": elsewhere}, data={"password": PASSWORD}, follow_redirects=False
        )
        assert sent.headers["location"] == "/"
    await set_password(first, "another long password")
    assert (await is_in(first), await is_in(second)) == (True, False)
    assert (await set_password(await client_for(hub))).status_code == 403
    copied = first.cookies["hubbub_session"]
    await first.post("/logout")
    first.cookies.set("hubbub_session", copied)
    assert not await is_in(first)


@pytest.mark.parametrize(("proxied", "elsewhere"), [(True, 303), (False, 429)])
async def test_guessing_is_throttled_by_the_address_that_a_trusted_proxy_gives(
    serve, visitor_for, monkeypatch, proxied, elsewhere
):
    monkeypatch.setattr(logins, "TRIES", 2)
    hub = await serve(start=False)
    hub.config["server"] |= {
        "public_url": "https://hub.test",
        "trusted_proxies": "127.0.0.1" if proxied else "10.0.0.1",
    }
    hub.save()
    await hub.start()
    await set_password(await visitor_for(hub))
    visitor = await visitor_for(hub, SIGNED_OUT)

    async def guess(password, address):
        via = {
            "X-Forwarded-For": address,
            "X-Forwarded-Proto": "https",
            "Host": "hub.test",
            "Origin": "https://hub.test",
        }
        return await visitor.post("/login", data={"password": password}, headers=via, follow_redirects=False)

    tries = await asyncio.gather(*(guess("wrong", "192.0.2.1") for _ in range(4)))
    assert sorted(each.status_code for each in tries) == [403, 403, 429, 429]
    assert (await guess(PASSWORD, "192.0.2.1")).status_code == 429
    other = await guess(PASSWORD, "192.0.2.2")
    assert other.status_code == elsewhere
    assert (
        ("Secure" in other.headers.get("set-cookie", "")) == ("strict-transport-security" in other.headers) == proxied
    )


async def test_a_members_link_survives_a_preview_and_works_once(serve, telegram, visitor_for):
    hub = await serve(telegram)
    assert "private chat" in await reply(telegram, "5", "/login", "2", group=True)
    earlier, code = code_in(await reply(telegram, "2", "/login")), code_in(await reply(telegram, "2", "/login"))
    assert code not in str([hub.rows(f"SELECT * FROM {table}") for table in ("outbox", "tokens")])
    member, late = await visitor_for(hub, SIGNED_OUT), await visitor_for(hub, SIGNED_OUT)
    assert (await member.get("/login/link", params={"code": code})).status_code == 200
    assert not await is_in(member)
    assert (await member.post("/login/link", data={"code": code})).url.path == "/chat"
    assert await is_in(member)
    assert (await member.get("/settings")).status_code == 403
    assert [(await late.post("/login/link", data={"code": each})).status_code for each in (code, earlier)] == [403, 403]


async def test_a_link_expires(serve, telegram, visitor_for, monkeypatch):
    monkeypatch.setattr("commands.login.LINK_MINUTES", -1)
    hub = await serve(telegram)
    code, late = code_in(await reply(telegram, "2", "/login")), await visitor_for(hub, SIGNED_OUT)
    assert "used or expired" in (await late.post("/login/link", data={"code": code})).text


async def test_unlinking_ends_a_session_that_the_linked_account_began(serve, telegram, visitor_for):
    hub = await serve(telegram, channel={"allowed_users": []})
    await reply(telegram, "1", hub.service.admin_code)
    code = re.search(r"connect (\S{14})", await reply(telegram, "1", "/connect"))[1]
    await reply(telegram, "2", f"/connect {code}")
    await reply(telegram, "2", "/connect confirm 1")
    await hub.idle()
    await reply(telegram, "1", "/connect confirm 1")
    await hub.idle()
    linked = await visitor_for(hub, SIGNED_OUT)
    await linked.post("/login/link", data={"code": code_in(await reply(telegram, "2", "/login"))})
    assert (await linked.get("/audit")).url.path == "/audit"
    unused = code_in(await reply(telegram, "2", "/login"))
    await reply(telegram, "1", "/connect undo")
    assert not await is_in(linked)
    assert (await linked.post("/login/link", data={"code": unused})).status_code == 403


async def test_tokens_and_links_come_from_the_command_line_with_or_without_a_service(serve, visitor_for):
    hub = await serve(start=False)
    status, out, err = await hub.cli("token", "create", "[bold]ci")
    assert (status, err) == (0, "") and re.fullmatch(r"hub_\w+\n", out)
    await hub.start()
    program, owner = await visitor_for(hub, SIGNED_OUT), await visitor_for(hub, SIGNED_OUT)
    program.headers["Authorization"] = f"Bearer {out.strip()}"
    assert await is_in(program)
    number = re.search(r"(\d+) +\[bold]ci +Owner", (await hub.cli("token", "list"))[1])[1]
    assert (await hub.cli("token", "revoke", number))[0] == 0
    assert not await is_in(program)
    assert await hub.cli("token", "revoke", number) == (1, "", "hubbub: There is no such token.\n")
    await owner.post("/login/link", data={"code": code_in((await hub.cli("token", "link"))[1])})
    assert await is_in(owner)


async def test_a_token_cannot_make_one_that_outlives_it(serve, telegram, client_for):
    owner = await client_for(await serve(telegram))

    async def made(days, by):
        headers = {"Authorization": f"Bearer {by}"}
        token = (await owner.post("/api/v1/tokens", json={"name": "x", "days": days}, headers=headers)).json()
        return token["token"], token["expires_at"] and datetime.fromisoformat(token["expires_at"]).timestamp()

    assert (await made(None, owner.token))[1] is None
    week, end = await made(7, owner.token)
    ends = [(await made(days, week))[1] - end for days in (None, 30, 1)]
    assert ends == pytest.approx([0, 0, -6 * 86400], abs=60)


async def test_tokens_are_shown_once_and_only_to_those_with_the_right(serve, telegram, client_for, database_url):
    hub = await serve(telegram, database={"url": database_url})
    await reply(telegram, "1", hub.service.admin_code)
    await reply(telegram, "2", "/status")
    owner, admin, member = [await client_for(hub, person) for person in (1, 2, 3)]
    made = (await member.post("/api/v1/tokens", json={"name": "mine", "days": 1})).json()
    seen = [(await each.get("/api/v1/tokens")).json()["items"] for each in (owner, admin, member)]
    assert [len(tokens) for tokens in seen] == [4, 3, 2]
    assert {tokens[0]["id"] for tokens in seen} == {made["id"]}
    assert made["token"] not in str(seen)
    assert (await admin.delete(f"/api/v1/tokens/{seen[0][-1]['id']}")).status_code == 404
    assert (await member.delete(f"/api/v1/tokens/{seen[1][-1]['id']}")).status_code == 404
    assert (await admin.delete(f"/api/v1/tokens/{made['id']}")).status_code == 204
    newest = (await admin.get("/api/v1/audit?limit=1")).json()
    older = (await admin.get("/api/v1/audit", params={"cursor": newest["next"]})).json()
    assert [entry["action"] for entry in newest["items"] + older["items"]] == ["token.revoke", "token.create"]
    assert (older["next"], (await member.get("/api/v1/audit")).status_code) == (None, 403)


async def test_the_token_form_marks_its_field_and_keeps_names_as_text(serve, visitor_for):
    owner = await visitor_for(await serve())
    refused = await owner.post("/tokens", data={"name": "<b>" * 30})
    assert refused.status_code == 422 and 'aria-invalid="true"' in refused.text and "&lt;b&gt;" * 30 in refused.text
    token = re.search(r"hub_\w+", (await owner.post("/tokens", data={"name": "<b>x", "days": ""})).text)[0]
    for path in ("/tokens", "/audit"):
        assert "&lt;b&gt;x" in (shown := (await owner.get(path)).text) and token not in shown


async def test_revoking_a_token_ends_all_that_were_made_through_it(serve, client_for):
    owner = await client_for(await serve())

    def bearing(token):
        return {"Authorization": f"Bearer {token['token']}"}

    chain = [{"token": owner.token}]
    for name in ("kept", "leaked", "child", "grandchild"):
        chain.append((await owner.post("/api/v1/tokens", json={"name": name}, headers=bearing(chain[-1]))).json())
    await owner.delete(f"/api/v1/tokens/{chain[2]['id']}")
    statuses = [(await owner.get("/api/v1/tokens", headers=bearing(each))).status_code for each in chain]
    assert statuses == [200, 200, 401, 401, 401]
