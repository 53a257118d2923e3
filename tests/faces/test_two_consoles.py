"""Two processes on one PostgreSQL database serve the console, and a browser's requests reach either."""

import asyncio
import re

import httpx
import yaml

from hub.services.logins import TRIES
from tests.faces.managing import API, ok
from tests.harness import until
from tests.simulators.wechat import WeChat

PASSWORD = "a long password"


async def test_signing_in_saving_and_connecting_work_across_processes(serve, postgres, running, closing):
    first = await serve(process=True, start=False, database={"url": postgres.ready_database()})
    second, wechat = first.peer(), await running(WeChat())
    closing.push_async_callback(second.stop)

    async def visit(hub):
        await hub.start()
        await until(lambda: "code=" in hub.log)
        url = f"http://127.0.0.1:{hub.port}"
        return await closing.enter_async_context(httpx.AsyncClient(base_url=url, headers={"Origin": url}, timeout=60))

    one, two = await asyncio.gather(visit(first), visit(second))
    for hub, elsewhere in ((first, two), (second, one)):  # the link that each printed is good
        entered = await elsewhere.post("/login/link", data={"code": re.search(r"code=(\w+)", hub.log)[1]})
        assert entered.status_code == 303
    two.cookies = (await one.post("/settings/password", data={"password": PASSWORD, "again": PASSWORD})).cookies

    skills = [each["name"] for each in (await ok(one.get(f"{API}/skills")))["items"]][:4]
    await asyncio.gather(
        ok(one.put(f"{API}/settings/general", json={"language": "en", "timezone": "Asia/Tokyo"})),
        *(
            ok(client.put(f"{API}/skills/{name}", json={"on": False, "everyone": True}))
            for client, name in zip((one, two, one, two), skills, strict=True)
        ),
    )
    saved = yaml.safe_load((first.home / "config.yaml").read_text())
    assert (saved["timezone"], saved["skills"]["disabled"]) == ("Asia/Tokyo", skills)

    wechat.scans += [{"status": "need_verifycode"}]
    path, values = f"{API}/settings/channels/wechat", {key: wechat.settings()[key] for key in ("api_base", "cdn_base")}

    async def shows(key, value):
        return value in (await ok(two.get(f"{path}/connection")))[key]

    await ok(one.put(path, json={"values": values}))
    await until(lambda: shows("question", "digits"))
    await ok(two.post(f"{path}/connection", json={"text": "4417"}))
    await until(lambda: shows("state", "connected"))
    assert wechat.logins[-1]["verify_code"] == "4417"

    guesses = await asyncio.gather(*(each.post("/login", data={"password": "no"}) for each in [one, two] * TRIES))
    assert [each.status_code for each in guesses].count(403) == TRIES
