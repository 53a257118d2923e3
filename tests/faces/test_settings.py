import html
import re

import yaml

from hub.config.schema import adapter, platforms
from tests.harness import reply, until
from tests.simulators.model import Answer, Model
from tests.simulators.telegram import Telegram
from tests.simulators.wechat import TOKEN, WeChat

SETTINGS = "/api/v1/settings"
SIGNED_OUT = 0


def written(hub):
    return yaml.safe_load((hub.home / "config.yaml").read_text())


async def test_a_newcomer_goes_from_the_printed_link_to_a_first_answer(serve, model, telegram, browser_for):
    hub = await serve(process=True, start=False)
    hub.config = {"server": hub.config["server"]}
    hub.save()
    await hub.start()
    page = await browser_for(hub, SIGNED_OUT)
    await page.goto((await until(lambda: re.search(r"http\S+code=\w+", hub.log)))[0])
    await page.get_by_role("button", name="Sign in").click()
    for label in ("New password", "Once more"):
        await page.get_by_label(label).fill("correct horse battery")
    await page.keyboard.press("Enter")

    await page.get_by_role("button", name="Another server").click()
    await page.get_by_label("Base URL").fill(f"{model.url}/slip")
    await page.get_by_label("API key").fill("sk-fake-999")
    await page.get_by_role("button", name="Check and save").click()
    await page.get_by_text("The server lists no models").wait_for()
    await page.get_by_label("Base URL").fill(model.url)
    await page.keyboard.press("Enter")

    await page.get_by_role("button", name="Telegram").click()
    await page.get_by_text("More settings").click()
    await page.get_by_label("api_base").fill(telegram.url)
    for token in ("1:wrong", telegram.token):
        await page.get_by_label("bot_token").fill(token)
        await page.get_by_role("button", name="Connect").click()
        if token != telegram.token:
            await page.get_by_text("The check failed").wait_for()
            assert await page.get_by_label("api_base").input_value() == telegram.url
            assert await page.locator("[aria-invalid=true]").input_value() == token
    assert "sk-fake-999" in (hub.home / ".env").read_text()
    assert "now the admin" in await reply(telegram, "1", await page.locator("code.copy").inner_text())
    await page.locator("code.copy").wait_for(state="detached")
    assert "ack1x" in await reply(telegram, "1", "ref1x")

    await page.get_by_role("link", name="Go to the chat").click()
    await page.locator("textarea:visible").first.fill("ref2x")
    await page.keyboard.press("Enter")
    await page.get_by_text("ack2x").first.wait_for()


async def test_wechat_connects_by_its_qr_code(serve, running, browser_for):
    hub, wechat = await serve(), await running(WeChat())
    wechat.scans += [{"status": "wait"}, {"status": "need_verifycode"}]
    page = await browser_for(hub)
    await page.goto("/settings/channels/wechat")
    await page.get_by_text("More settings").click()
    for key in ("api_base", "cdn_base"):
        await page.get_by_label(key).fill(wechat.settings()[key])
    await page.get_by_role("button", name="Connect").click()
    await page.get_by_alt_text("QR code").wait_for()
    assert await page.get_by_label("api_base").input_value() == wechat.url  # for another try, should this one fail
    await page.get_by_label("The digits").fill("4417")
    await page.keyboard.press("Enter")
    await page.get_by_text("Connected").wait_for()
    assert wechat.logins[-1]["verify_code"] == "4417"
    assert TOKEN in (hub.home / ".env").read_text()
    await wechat.say("1", "1", "ref1x")
    await wechat.wait_for("1", "ack1x")


async def test_the_steps_in_chinese_name_what_the_english_ones_do(serve, visitor_for):
    visitor = await visitor_for(await serve())
    for platform in platforms():
        page = (await visitor.get(f"/settings/channels/{platform}", headers={"Accept-Language": "zh"})).text
        steps, english = html.unescape(page.partition('lang="zh" class="steps"')[2]), adapter(platform).setup_steps
        named = re.findall(r"(?<=[ ]`)[^`\n]+(?=`)|https://[\w./]+|(?<=```yaml\n)[^`]+", english)
        assert [each for each in named if each not in steps] == []
        assert steps.count("<li>") == len(re.findall(r"(?m)^\d\. ", english))


async def test_u1_saving_keeps_comments_and_references(serve, telegram, model, client_for):
    hub = await serve(telegram, start=False)
    (hub.home / ".env").write_text(f"KEY=sk-fake-999\nURL={model.url}\nBOT={telegram.token}\n")
    (hub.home / "config.yaml").write_text(f"""\
# mine
models:
  - name: main  # the good one
    model: scripted
    base_url: $URL
    api_key: $KEY
  - name: spare
    model: scripted
    base_url: $URL

# chats
channels:
  telegram:
    bot_token: ${{BOT}}  # from BotFather
    api_base: {telegram.url}

# where it listens
server: {hub.config["server"]}
""")
    await hub.start()
    owner = await client_for(hub)
    for response in (
        await owner.put(f"{SETTINGS}/models/main", json={"base_url": "$URL", "context_window": 9000}),
        await owner.delete(f"{SETTINGS}/models/spare"),
        await owner.put(f"{SETTINGS}/channels/telegram", json={"values": {"bot_token": "", "allowed_users": "7, 8"}}),
        await owner.put(f"{SETTINGS}/general", json={"language": "zh", "timezone": "Asia/Shanghai"}),
    ):
        assert response.is_success, response.text
    saved = (hub.home / "config.yaml").read_text()
    kept = ["# mine\nmodels:", "# the good one", "$URL", "$KEY", "# chats\nchannels:", "${BOT}", "# from BotFather"]
    assert [saved.count(each) for each in [*kept, "# where it listens\nserver:", "# where"]] == [1] * 9
    assert [each["context_window"] for each in written(hub)["models"]] == [9000]
    assert "ack1x" in await reply(telegram, "7", "ref1x")
    assert len((await owner.get("/api/v1/audit")).json()["items"]) == 4


async def test_what_is_typed_is_never_a_variable_and_replaces_no_other_secret(serve, model, client_for, monkeypatch):
    monkeypatch.setenv("OTHER_API_KEY", "from-the-environment")
    owner = await client_for(hub := await serve())
    keys = {"a": "$OTHER_API_KEY", "b": "it's ${HOME} \\n \\\\ \"#\\"}
    for name, key in keys.items():
        change = {"provider": "other", "base_url": model.url, "model": "$OTHER_API_KEY", "api_key": key}
        assert (await owner.put(f"{SETTINGS}/models/{name}", json=change)).status_code == 204
    assert {call.body["model"] for call in model.calls} == {"$OTHER_API_KEY"}
    assert {each.name: each.api_key for each in hub.service.config.settings.models[1:]} == keys
    assert [each["api_key"] for each in written(hub)["models"][1:]] == ["$OTHER_API_KEY_2", "$OTHER_API_KEY_3"]


async def test_a_stored_secret_goes_to_a_new_address_only_when_asked(serve, telegram, running, client_for):
    owner = await client_for(await serve(telegram))
    other_model, other_telegram = await running(Model()), await running(Telegram())
    changes = {
        "models/main": {"base_url": other_model.url},
        "channels/telegram": {"values": {"api_base": other_telegram.url}},
    }
    for path, change in changes.items():
        assert "address has changed" in (await owner.put(f"{SETTINGS}/{path}", json=change)).json()["detail"]
    assert other_model.calls == []
    for path, change in changes.items():
        assert (await owner.put(f"{SETTINGS}/{path}", json=change | {"reuse_secrets": True})).is_success
    assert "ack1x" in await reply(other_telegram, "1", "ref1x")
    assert other_model.calls[-1].is_turn


async def test_what_fails_its_check_or_would_stop_a_start_is_not_saved(serve, telegram, model, client_for):
    hub = await serve(telegram, channel={"model": "main"})
    owner, before = await client_for(hub), (hub.home / "config.yaml").read_text()
    model.play(*[Answer("bad key hunter2hunter2", status=401)] * 2)
    tokens = {"bot_token": "xoxb-1", "app_token": "xapp-1"}
    for response, cause in [
        (await owner.put(f"{SETTINGS}/models/main", json={"api_key": "hunter2hunter2"}), "bad key [secret]"),
        (await owner.put(f"{SETTINGS}/models/main", json={"api_key": "hunter2hunter2"}), '"field":"api_key"'),
        (await owner.put(f"{SETTINGS}/channels/slack", json={"values": {"api_base": "x", **tokens}}), "like https://"),
        (await owner.put(f"{SETTINGS}/models/new", json={}), "Choose one of"),
        (await owner.delete(f"{SETTINGS}/models/main"), "channels.telegram.model"),
        (await owner.put(f"{SETTINGS}/channels/telegram", json={"values": {"bot_token": "1:wrong"}}), "check failed"),
        (await owner.put(f"{SETTINGS}/channels/telegram", json={"values": {"allowed_users": "@ana"}}), "handle"),
        (await owner.put(f"{SETTINGS}/channels/telegram", json={"values": {"proxy": "none"}}), "Choose one of"),
        (await owner.put(f"{SETTINGS}/channels/pigeon", json={}), "not a platform"),
        (await owner.put(f"{SETTINGS}/general", json={"language": "en", "timezone": "../x"}), "time zone"),
    ]:
        assert (response.status_code, cause in response.text) == (422, True), response.text
    assert (hub.home / "config.yaml").read_text() == before and not (hub.home / ".env").exists()
    assert "ack1x" in await reply(telegram, "1", "ref1x")


async def test_channels_start_and_stop_without_a_restart(serve, telegram, slack, client_for, monkeypatch):
    monkeypatch.setattr("hub.roster.LOOK_SECONDS", 0.02)
    hub = await serve(telegram)
    owner = await client_for(hub)
    await owner.delete(f"{SETTINGS}/channels/telegram")
    assert (await hub.health())["channels"] == {}
    await telegram.say("1", "1", "ref1x")
    assert (await owner.put(f"{SETTINGS}/channels/telegram", json={})).json()["state"] == "connected"
    await telegram.wait_for("1", "ack1x")

    hub.config["channels"] = {"slack": slack.settings() | {"allowed_users": ["*"]}}
    hub.save()
    await hub.channel_is("slack", "up")
    assert (await hub.health())["channels"] == {"slack": "up"}
    assert "ack2x" in await reply(slack, "1", "ref2x")
