"""`hubbub support-bundle`."""

import json

from tests.harness import reply
from tests.simulators.model import Answer
from tests.simulators.telegram import Telegram


async def bundle(hub, path):
    code, out, err = await hub.cli("support-bundle", str(path))
    assert (code, out) == (0, f"{path}\n"), err
    text = path.read_text()
    assert "canary" not in text.lower() and str(hub.home) not in text
    return json.loads(text)


async def test_a_bundle_has_the_facts_and_nothing_that_anyone_wrote(serve, running, model, database_url, tmp_path):
    telegram = await running(Telegram("123456:CANARY-TOKEN", "canary-channel"))
    hub = await serve(
        telegram,
        start=False,
        channel={"allowed_users": ["5550001", "canary"]},
        database={"url": database_url},
        agent={"instructions": "canary", "max_steps": 7, "tools": {"canary_*": "deny"}},
        agents={"canary": {"tools": ["canary"]}},
        logging={"level": "warning"},
        metrics={"token": "$SCRAPING"},
    )
    hub.config["models"][0] |= {"name": "canary", "default_headers": {"X-Canary": "canary"}, "seed": 5550001}
    hub.save()
    (hub.home / ".env").write_text("SCRAPING=canary-canary-canary\n")
    await hub.start()
    await hub.connected()
    model.play(Answer(tool=("write_file", {"path": "canary.txt", "content": "canary"})), Answer("canary"))
    await reply(telegram, "5550001", "my canary")
    model.play(Answer("cannot take 'my canary'", status=401))
    notice = await reply(telegram, "5550001", "my canary")

    found = await bundle(hub, tmp_path / "bundle.json")
    assert "5550001" not in str(found) and "127.0.0.1" not in str(found)
    assert found["channels"] == [{"platform": "telegram", "state": "up"}]
    assert found["settings"]["agent"] == {"max_steps": 7, "instructions": "set", "tools": "1 entries"}
    assert found["settings"]["logging"] == {"level": "warning"}
    assert found["database"]["recent_turns"] == {"answered": 1, "bad_key": 1}
    assert found["database"]["recent_failures"][0]["reference"] in notice
    assert any(each.startswith("langgraph ") for each in found["packages"])


async def test_a_broken_installation_still_gives_a_bundle(serve, tmp_path):
    hub = await serve(start=False, database={})
    (hub.home / "hubbub.db").write_text("canary" * 1000)
    assert (await bundle(hub, tmp_path / "first.json"))["database"] == "cannot be read"
    (hub.home / "config.yaml").write_text("canary: 1")
    assert (await bundle(hub, tmp_path / "second.json"))["settings"] == "invalid"
    code, _, err = await hub.cli("support-bundle", str(hub.home / "config.yaml"))
    assert code == 1 and "File exists" in err and (hub.home / "config.yaml").read_text() == "canary: 1"
