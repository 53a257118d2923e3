"""mcp.json as people save it, the names and schemas of tools, and the vault."""

import json
import re

import pytest
from cryptography.fernet import Fernet
from hypothesis import given
from hypothesis import strategies as st

from agent.mcp.catalogue import tool_name
from agent.mcp.config import ConfigError, add_server, read_servers
from agent.mcp.schemas import listed
from agent.mcp.settings import McpSettings
from storage import mcp
from storage.secrets import Unreadable, Vault

SAVED = """{
  // copied from another program
  "mcpServers": {
    "files": {"command": "npx", "args": ["-y", "files", "${DIR}/文档",], "env": {"DEBUG": true}, "autoApprove": []},
    "wiki": {"transport": "streamable_http", "url": "https://example.org/mcp", "timeout": 30000,
             "headers": {"Authorization": "Bearer $WIKI", "X-Price": "$$5", "X-Zone": "${ZONE:-eu}"}},
    "old": {"serverUrl": "https://example.org/sse", "command": null, "tool_call_timeout": 5,
            "oauth": {"enabled": false}, "description": "costs $HOURLY"},
    "off": {"disabled": true, "command": "$UNSET"},
    "off too": {"enabled": false, "type": "stdio"},
  },
  "mcpInterceptors": [], "skills": {},
}"""


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_the_file_as_people_save_it(tmp_path, encoding, newline):
    (tmp_path / "mcp.json").write_text(SAVED, encoding, newline=newline)
    files, wiki, old = read_servers(tmp_path, {"DIR": "/srv/share", "WIKI": "wiki-12345"}).values()
    assert (files.type, files.args[-1], files.env, files.hidden) == (
        "stdio",
        "/srv/share/文档",
        {"DEBUG": "true"},
        set(),
    )
    assert (wiki.type, wiki.timeout, wiki.hidden) == ("http", 30, {"wiki-12345"})
    assert list(wiki.headers.values()) == ["Bearer wiki-12345", "$5", "eu"]
    assert (old.type, old.timeout, old.oauth) == ("sse", 5, None)


@pytest.mark.parametrize(
    ("block", "named"),
    [
        ('{"command": "x"\n"args": []}', "mcp.json, line 2"),
        ('{"command": "x", "command": "y"}', 'Duplicate key "command"'),
        ('{"command": "x", "args": "hunter2"}', "shop.args: Input should be a valid list"),
        ('{"command": "x", "env": {"A": "$UNSET"}}', "shop.env.A: $UNSET is not set"),
        ('{"command": "x", "args": ["${secret:A}"]}', "only in `headers` and `env`"),
        ('{"comand": "x"}', "did you mean `command`"),
        ('{"url": "https://example.org", "header": {"A": "hunter2"}}', "did you mean `headers`"),
        ('{"command": "x", "disable": true}', "did you mean `disabled`"),
        ('{"type": "websocket", "url": "https://example.org"}', "shop.type"),
        ('{"url": "example.org/hunter2"}', "shop.url"),
        ('{"url": "https://example.org", "oauth": {"token_url": "https://example.org"}}', "needs client_id"),
        ("{}", "shop: needs a `command`"),
        ('"x"', "shop: expected a block"),
    ],
)
def test_a_wrong_file_names_the_line_or_key(tmp_path, block, named):
    (tmp_path / "mcp.json").write_text(f'{{"mcpServers": {{"shop": {block}}}}}')
    with pytest.raises(ConfigError, match=re.escape(named)) as refusal:
        read_servers(tmp_path, {})
    assert "hunter2" not in str(refusal.value)


def test_only_allowed_commands_can_be_added(tmp_path):
    settings, good = (
        McpSettings(allowed_commands=["npx -y files", ""]),
        {"command": "npx", "args": ["-y", "files", "a"]},
    )
    refused = [
        {"command": "sh"},
        {"command": "npx", "args": ["-y", "files-other"]},
        good | {"env": {"NODE_OPTIONS": "x"}},
        good | {"cwd": "/"},
        {"url": "https://example.org/${OPENAI_API_KEY:-x}"},
    ]
    for block in refused:
        with pytest.raises(ConfigError, match=r"allowed_commands|only in mcp\.json"):
            add_server(tmp_path, settings, "files", block)
    assert list(tmp_path.iterdir()) == []
    add_server(tmp_path, settings, "files", good | {"env": {"API_KEY": "${secret:FILES}"}})
    add_server(tmp_path, settings, "wiki", {"url": "https://example.org/mcp"})
    assert {name: each.personal for name, each in read_servers(tmp_path, {}).items()} == {
        "files": {"FILES"},
        "wiki": set(),
    }


NAMES = st.text("a_.李", min_size=1, max_size=4) | st.text(min_size=50)


@given(st.sets(st.tuples(NAMES, NAMES), max_size=30))
def test_names_suit_every_provider_and_never_clash(pairs):
    names = {tool_name(*pair) for pair in pairs}
    assert len(names) == len(pairs)
    assert all(re.fullmatch(r"[a-z][A-Za-z0-9_-]{0,63}", name) for name in names)


def test_a_schema_that_providers_refuse_is_mended_or_left_out():
    either = {"anyOf": [{"properties": {"ids": {"type": "array"}}}]}
    mended = {"type": "object", "properties": {"ids": {"type": "array", "items": {}}}}
    assert listed({"name": "a", "inputSchema": either})["parameters"] == mended
    assert listed({"name": "a", "inputSchema": {"properties": {"id": {"type": "int"}}}})["fault"]


def test_a_schema_from_go_javascript_or_an_old_draft_keeps_its_tool():
    written = {
        "name": {"type": "string", "pattern": r"^\p{L}+$", "required": True},
        "required": {"type": "number", "minimum": 0, "exclusiveMinimum": True, "default": None},
    }
    kept = {"name": {"type": "string"}, "required": {"type": "number", "minimum": 0, "default": None}}
    assert listed({"name": "a", "inputSchema": {"properties": written, "required": None}})["parameters"] == {
        "type": "object",
        "properties": kept,
    }


def test_secrets_among_a_programs_arguments_are_hidden(tmp_path):
    line = [
        "npx",
        "--api-key",
        "key-12345",
        "--token=tok-12345",
        "--header",
        "Authorization: Bearer bea-12345",
        "a-folder",
    ]
    (tmp_path / "mcp.json").write_text(json.dumps({"servers": {"shop": {"command": line}}}))
    shop = read_servers(tmp_path, {})["shop"]
    assert ([shop.command, *shop.args], shop.hidden) == (line, {"key-12345", "tok-12345", "bea-12345"})


async def test_the_vault_opens_old_secrets_after_a_new_key_is_added(db, tmp_path):
    await Vault(db, tmp_path).put("person:1", "KEY", "first")
    await Vault(db, tmp_path).put("person:1", "KEY", "second")
    keys, new = tmp_path / "secrets.key", Fernet.generate_key()
    keys.write_bytes(new + b"\n" + keys.read_bytes())
    assert [await Vault(db, tmp_path).get(owner, "KEY") for owner in ("person:1", "person:2")] == ["second", None]
    keys.write_bytes(new)
    with pytest.raises(Unreadable, match="restore the file"):
        await Vault(db, tmp_path).get("person:1", "KEY")


async def test_a_listing_is_replaced_and_forgotten(db):
    for tools in ([], [{"name": "a\0"}]):
        await db.write(mcp.save_listing, "shop", tools)
    assert await db.read(mcp.listings, ["shop", "other"]) == {"shop": tools}
    await db.write(mcp.forget_listings, ["shop"])
    assert await db.read(mcp.listings, ["shop"]) == {}
