"""Moving in from a DeerFlow folder, laid out as its version 2 does it."""

import json
import os
import sqlite3
from contextlib import closing
from hashlib import sha256
from pathlib import Path

import pytest
import yaml

from hub.config.reading import read_env
from hub.home import Home, StartError
from hub.importing import deerflow
from tests.harness import reply
from tests.memory.helpers import GROUP, request, use

WEB_USER = "5f0c2a1e-7d44-4b1a-9c53-0e6f8a2b7c90"
SKILL = "---\nname: rota\ndescription: Plans who waters the plants\n---\nMondays are for the ferns.\n"


@pytest.fixture(autouse=True)
def own_environment(clean_environment):
    """The import exports what it brings over."""
    before = dict(os.environ)
    yield
    os.environ.clear()
    os.environ.update(before)


class DeerFlow:
    def __init__(self, root):
        self.root, self.home = root, Home(root.with_name("hubbub"))
        self.write("config.yaml", {"config_version": 33})

    def write(self, name, content, encoding="utf-8", newline="\n"):
        if isinstance(content, dict):
            content = json.dumps(content, ensure_ascii=False) if ".json" in name else yaml.safe_dump(content)
        (path := self.root / name.replace("~", "backend/.deer-flow")).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content, encoding, newline=newline)

    def fact(self, user, text, agent="__default__", **options):
        front = "id: fact_1\ncategory: context\ntopics:\n- home\ncreatedAt: '2026-03-04T05:06:07Z'\nstatus: active"
        name = f"~/users/{user}/agents/{agent}/facts/ab/fact_{abs(hash(text))}.md"
        self.write(name, f"---\n{front}\n---\n\n# {text[:20]}\n\n{text}\n", **options)

    async def move(self, people=None, share=(), replace=False):
        return await deerflow.run(self.home, self.root, people or {}, share, replace=replace)

    @property
    def config(self):
        return yaml.safe_load(self.home.config.read_text())

    def facts(self):
        with closing(sqlite3.connect(self.home.database)) as db:
            return set(db.execute("SELECT channel || ':' || user_id, text FROM memory_arrivals"))


@pytest.fixture
def old(tmp_path):
    return DeerFlow(tmp_path / "deer flow")


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


def under(report, heading):
    return next((part for part in report.split("\n\n") if part.startswith(heading)), "")


async def test_an_imported_installation_answers_in_telegram_with_its_skill_and_its_memory(serve, telegram, model, old):
    hub = await serve(start=False)
    del hub.config["models"], hub.config["channels"]
    hub.save()
    main = {"name": "main", "display_name": "Main", "use": "deerflow.models.patched_deepseek:PatchedChatDeepSeek"}
    main |= {"model": "scripted", "api_base": model.url, "api_key": "$VOLC_KEY", "request_timeout": 600.0}
    channel = {"enabled": True, "bot_token": "$TG_TOKEN", "allowed_users": [1, 2], "rate_limit": False}
    channel["api_base"] = telegram.settings()["api_base"]
    old.write("config.yaml", {"models": [main], "channels": {"telegram": channel}}, "utf-8-sig", "\r\n")
    old.write(".env", f"VOLC_KEY=sk-fake-1\nexport TG_TOKEN={telegram.settings()['bot_token']}\n", "utf-16", "\r\n")
    old.write("skills/custom/rota/SKILL.md", SKILL, "utf-8-sig", "\r\n")
    summary = {"user": {"workContext": {"summary": "Ada 在苗圃工作", "updatedAt": ""}}}
    old.write("~/users/1/memory.json", summary | {"facts": [{"content": "Ada's cat is Miso"}]}, "utf-8-sig")
    old.fact("1", "Ada grows chillies", newline="\r\n")
    old.fact("1", "Ada sings alto", agent="coach")
    old.fact("2", "Bo keeps bees", newline="\r")
    old.write("~/agents/coach/config.yaml", {"name": "coach", "model": "main"})
    old.write("~/agents/coach/SOUL.md", "你是一位耐心的声乐教练，说话简短而温和。", "gb18030")
    before = snapshot(old.root)

    code, report, errors = await hub.cli("import", "deerflow", str(old.root))
    assert (code, errors) == (0, "") and "memory of telegram:1: 3 facts" in report and "sk-fake-1" not in report
    assert yaml.safe_load((hub.home / "config.yaml").read_text())["models"][0]["api_key"] == "$VOLC_KEY"
    await hub.start()
    await hub.channel_is("telegram", "up")
    sent = await request(telegram, model, "1", "Hello")
    assert all(text in sent for text in ("Miso", "2026-03-04", "chillies", "苗圃", "Plans who waters the plants"))
    assert "bees" not in sent and "alto" not in sent
    assert model.calls[-1].headers["authorization"] == "Bearer sk-fake-1"
    assert "ferns" in await use(telegram, model, "1", "load_skill", name="rota")
    assert "Miso" not in await request(telegram, model, "50", "Whose cat is it?", "1", **GROUP)
    assert "bees" in (sent := await request(telegram, model, "2", "What about the cat?")) and "Miso" not in sent
    await reply(telegram, "2", "/memory clear confirm")
    await reply(telegram, "1", "/agent coach")
    assert "alto" in (sent := await request(telegram, model, "1", "Hello")) and "声乐教练" in sent

    old.home = Home(hub.home)
    with pytest.raises(StartError, match="stop it"):
        await old.move()
    await hub.stop()
    files = {name: (hub.home / name).read_bytes() for name in ("config.yaml", ".env")}
    assert under(await old.move(), "Brought") == "Brought over:\n  nothing new"
    assert files == {name: (hub.home / name).read_bytes() for name in files} and snapshot(old.root) == before
    await hub.start()
    assert "nothing here" in await reply(telegram, "2", "/memory")


async def test_memory_goes_only_to_whom_it_can_be_traced(old):
    on = {"enabled": True, "bot_token": "1:a"}
    old.write("config.yaml", {"channels": {"telegram": on, "discord": on}})
    talks = {"telegram:7": "7", "telegram:8": "8", "discord:1": "8", "wechat:x": "o9@im.wechat", "wecom:y": "default"}
    old.write("~/channels/store.json.migrated", {key: {"user_id": user} for key, user in talks.items()})
    wechat = "o9-im-wechat-" + sha256(b"o9@im.wechat").hexdigest()[:16]
    for user in ("7", "8", "9", "default", wechat, WEB_USER):
        old.fact(user, f"About {user[:2]}")
    old.write("~/memory.json", {"facts": [{"content": "From before there were users"}]})
    (data := old.root / "backend/.deer-flow/data").mkdir()
    with closing(sqlite3.connect(data / "deerflow.db", isolation_level=None)) as db:  # open, as if it still ran
        db.execute("PRAGMA journal_mode = WAL")
        db.execute("CREATE TABLE channel_connections (owner_user_id, provider, external_account_id, status)")
        rows = [(WEB_USER, "slack", "U1", "connected"), (WEB_USER, "slack", "U2", "revoked")]
        db.executemany("INSERT INTO channel_connections VALUES (?, ?, ?, ?)", rows)
        before = snapshot(old.root)
        report = await old.move()
        assert snapshot(old.root) == before
    traced = {("telegram:7", "About 7"), ("wechat:o9@im.wechat", "About o9"), ("slack:U1", "About 5f")}
    assert old.facts() == traced
    assert all(f"--person {user}=" in under(report, "Not brought") for user in ("8", "9", "default"))
    assert "empty allowed_users meant everyone" in under(report, "Check")
    await old.move({"9": [("discord", "9")]})
    assert old.facts() == traced | {("discord:9", "About 9")}


@pytest.mark.parametrize(("allowed", "owners"), [([7], {"telegram:7"}), ([7, 8], set()), ([], set())])
async def test_memory_with_no_owner_goes_to_the_only_person_or_to_nobody(old, allowed, owners):
    old.write(
        "config.yaml", {"channels": {"telegram": {"enabled": True, "bot_token": "1:a", "allowed_users": allowed}}}
    )
    old.write(".deer-flow/memory.json", {"history": {"recentMonths": {"summary": "word " * 300}}})
    await old.move()
    assert {whose for whose, _ in (old.facts() if old.home.database.exists() else ())} == owners


async def test_your_own_memory_reaches_the_terminal(serve, old):
    hub = await serve(start=False)
    old.write("~/users/default/USER.md", "# Me\n\n- I row on Sundays\n")
    assert (await hub.cli("import", "deerflow", str(old.root), "--person", "default=terminal"))[0] == 0
    await hub.start()
    assert (await hub.cli("memory", "export"))[1] == "- I row on Sundays\n"


async def test_one_persons_skills_and_agents_are_shared_only_when_asked(old):
    old.write(f"~/users/{WEB_USER}/skills/custom/rota/SKILL.md", SKILL)
    old.write(f"~/users/{WEB_USER}/agents/diary/config.yaml", {"tool_groups": ["web"], "skills": []})
    old.write("config.yaml", {"tools": [{"name": "web_fetch", "group": "web"}, {"name": "bash", "group": "bash"}]})
    old.fact("7", "Someone else is here")
    assert f"--share {WEB_USER}" in await old.move()
    assert not (old.home.root / "skills/rota").exists()
    await old.move(share=[WEB_USER])
    assert (old.home.root / "skills/rota/SKILL.md").read_text() == SKILL
    diary = old.config["agents"]["diary"]
    assert diary["skills"] == [] and "web_fetch" in diary["tools"] and "bash" not in diary["tools"]


async def test_what_hubbub_has_is_kept_unless_asked_and_its_keys_go_to_no_other_server(old):
    old.home.make()
    old.home.config.write_text("# Mine\nmodels:\n  - {name: main, model: mine, api_key: $KEY}\n")
    old.home.env.write_text("KEY=hubbubs-own-key\n")
    (old.home.root / "SOUL.md").write_text("Mine")
    other = {"name": "other", "model": "b", "base_url": "http://127.0.0.1:9/v1", "api_key": "$KEY"}
    old.write("config.yaml", {"models": [{"name": "main", "model": "theirs", "api_key": "none"}, other]})
    old.write(".env", "KEY=deerflows-key\n")
    old.write("~/SOUL.md", "Theirs")
    report = await old.move()
    assert under(report, "Kept").split("\n  ")[1:] == ["$KEY", "model main", "SOUL.md"]
    assert "model other: it uses $KEY" in report and [each["model"] for each in old.config["models"]] == ["mine"]
    await old.move(replace=True)
    assert [each["model"] for each in old.config["models"]] == ["theirs", "b"]
    assert read_env(old.home) == {"KEY": "deerflows-key"} and old.home.config.read_text().startswith("# Mine")


async def test_a_namesake_in_another_company_gets_nothing_and_no_model_moves(old):
    (old.home.root / "skills/rota").mkdir(parents=True)
    old.home.config.write_text("channels:\n  wecom: {bot_id: ours, bot_secret: a-secret}\n")
    wecom = {"enabled": True, "bot_id": "theirs", "bot_secret": "another", "allowed_users": ["zhangsan"]}
    old.write("config.yaml", {"channels": {"wecom": wecom}, "models": [{"name": "main", "model": "m"}]})
    old.write(".env", "OPENAI_BASE_URL=http://127.0.0.1:9/v1\nOPENAI_API_KEY=sk-fake\n")
    old.write("extensions_config.json", "")
    old.write("skills/custom/rota/SKILL.md", SKILL)
    old.fact("zhangsan", "Earns a lot")
    report = await old.move()
    assert "--person zhangsan=" in report and "skill rota" in under(report, "Kept")
    assert old.config["models"][0]["base_url"] == "http://127.0.0.1:9/v1" and "OPENAI_BASE_URL" not in read_env(
        old.home
    )


async def test_someone_already_known_gets_theirs_on_either_database(serve, telegram, model, old, database_url):
    hub = await serve(telegram, database={"url": database_url} if database_url else {})
    await reply(telegram, "1", "Hello")
    await hub.idle()
    await hub.stop()
    old.home = Home(hub.home)
    old.fact("a", "Ada rows")
    old.fact("b", "Bo sails")
    await old.move({"a": [("telegram", "1")], "b": [("telegram", "2")]})
    await hub.start()
    assert (await hub.cli("memory", "export", "--for", "telegram:1"))[1] == "- Ada rows\n"
    assert "Bo sails" in await reply(telegram, "2", "/memory")


EVERYTHING = """
models:
  - {name: local, use: "langchain_ollama:ChatOllama", model: qwen3, base_url: "http://localhost:11434", reasoning: yes}
  - {name: priced, model: m, api_key: pa$word$$, pricing: {currency: CNY, input_per_million: 2, output_per_million: 8}}
  - {name: absent, use: "langchain_nowhere:Chat"}
  - {name: codex, use: "deerflow.models.openai_codex_provider:CodexChatModel"}
tools:
  - {name: web_search, use: "deerflow.community.tavily.tools:web_search_tool", max_results: 3}
  - {name: web_fetch, use: "deerflow.community.jina_ai.tools:web_fetch_tool"}
  - {name: browser_navigate, use: "deerflow.community.browser_automation.tools:x", cdp_url: "http://127.0.0.1:9"}
sandbox: {use: "deerflow.sandbox.local:LocalSandboxProvider"}
sandbox: {use: "deerflow.community.aio_sandbox:AioSandboxProvider", replicas: 3, mounts: [{host_path: 'C:\\data'}]}
acp_agents: {codex: {command: npx, args: [-y, codex-acp], model: null, timeout_seconds: 60}}
memory: {manager_class: mem0, backend_config: {api_key_env: MY_MEM0}}
guardrails:
  enabled: true
  provider: {use: "deerflow.guardrails.builtin:AllowlistProvider", config: {denied_tools: [bash]}}
authorization: {enabled: true}
summarization: {enabled: true}
scheduler: {enabled: false}
channels:
  session: {assistant_id: lead_agent, context: {model_name: priced}}
  slack: {enabled: false, bot_token: $SLACK_BOT_TOKEN}
  discord: {enabled: on, bot_token: $UNSET_TOKEN, allowed_guilds: [5]}
  github: {enabled: true}
"""
ENV = """TAVILY_API_KEY=tvly-fake
JINA_API_KEY=your-jina-api-key
MY_MEM0=m0-fake
SLACK_BOT_TOKEN=xoxb-fake
TOOLS=C:\\new\\tools\\
QUOTED="it's ${MY_MEM0} # all"
LANGSMITH_TRACING=true
LANGSMITH_API_KEY=lsv2-fake
set oops here
"""


async def test_each_section_is_mapped_or_listed(old):
    old.write("config.yaml", EVERYTHING)
    old.write(".env", ENV)
    servers = {
        "files": {"enabled": True, "type": "stdio", "command": "npx", "env": {"KEY": "$MY_MEM0", "PASS": "a$b"}},
        "unset": {"type": "http", "url": "https://example.com/mcp", "headers": {"X-Key": "$UNSET_KEY"}},
        "broken": {"type": "http"},
    }
    switches = {"deep-research": {"enabled": False}}
    old.write("extensions_config.json", {"mcpServers": servers, "skills": switches, "mcpInterceptors": ["a:b"]})
    old.write("skills/custom/bad/SKILL.md", "No front matter")
    old.write("~/users/7/memory.json", '{"facts": [')
    report = await old.move()
    config = old.config
    local, priced = config.pop("models")
    assert local["base_url"] == "http://localhost:11434/v1" and "use" not in local
    assert (priced["api_key"], priced["price"]) == ("pa$$word$$$$", {"currency": "CNY", "input": 2, "output": 8})
    assert config == {
        "skills": {"disabled": ["deep-research"]},
        "channels": {"discord": {"enabled": True, "bot_token": "$UNSET_TOKEN", "model": "priced"}},
        "agent": {"tools": {"bash": "deny"}},
        "web": {"search": {"provider": "tavily", "api_key": "$TAVILY_API_KEY", "max_results": 3}},
        "browser": {"enabled": True},
        "sandbox": {"kind": "docker", "max_sandboxes": 3},
        "outside": {"agents": {"codex": {"command": "npx", "args": ["-y", "codex-acp"]}}},
        "memory": {"service": {"kind": "mem0", "api_key": "$MY_MEM0"}},
        "tracing": {"langsmith": {"text": True, "api_key": "$LANGSMITH_API_KEY"}},
    }
    env = read_env(old.home)
    assert (env["TOOLS"], env["QUOTED"]) == ("C:\\new\\tools\\", "it's m0-fake # all") and "JINA_API_KEY" not in env
    saved = json.loads((old.home.root / "mcp.json").read_text())["mcpServers"]
    assert saved["files"]["env"] == {"KEY": "$MY_MEM0", "PASS": "a$$b"}
    assert saved.keys() == {"files", "unset"} and saved["unset"]["enabled"] is False
    left = "line 9,reasoning,langchain-nowhere,model codex,jina_ai,mounts,timeout_seconds,summarization,allowed_guilds"
    for name in [*left.split(","), "github", "broken", "mcpInterceptors", "custom/bad", "memory.json, line 1"]:
        assert name in under(report, "Not brought")
    assert all(name in under(report, "Check") for name in ("$UNSET_TOKEN", "$UNSET_KEY", "cdp_url", "authorization"))
    assert "scheduler" not in report and "fake" not in report
    before = snapshot(old.home.root)
    assert "Kept" not in await old.move() and snapshot(old.home.root) == before


async def test_a_token_that_deerflow_did_not_use_starts_no_channel(old):
    old.write(".env", "TELEGRAM_BOT_TOKEN=1:a\n")
    await old.move()
    assert old.config == {"channels": {}}


async def test_a_home_that_stayed_on_another_drive_is_reported(old):
    old.write(".env", "DEER_FLOW_HOME=D:\\deer\\home\n", "utf-8-sig", "\r\n")
    assert "there is no .deer-flow folder" in under(await old.move(), "Not brought")


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("config.yaml", 'models:\n  - api_key: "sk-hidden\n', r"config.yaml, line 3: this cannot be parsed$"),
        ("config.yaml", "- a list", "expected keys"),
        ("config.yaml", "a: &a [*a]", "nests them"),
        ("extensions_config.json", '{\n"mcpServers": {,}}', "extensions_config.json, line 2"),
        ("config.yaml", None, "there is no config.yaml"),
    ],
)
async def test_a_broken_file_names_its_line_and_nothing_is_written(old, name, text, cause):
    old.write(name, text) if text else (old.root / name).unlink()
    with pytest.raises(StartError, match=cause):
        await old.move()
    assert not old.home.root.exists()
