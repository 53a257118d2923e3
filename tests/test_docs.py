"""The manual's examples stay true. Nothing here contacts the hosts that they name."""

import json
import os
import re
import shlex
import sys
from pathlib import Path

import pytest
import typer.main
from typer.testing import CliRunner

from agent.mcp.config import read_servers
from commands.dispatch import COMMANDS
from hub.cli.app import app
from hub.config.reading import read_document, read_settings
from hub.home import Home
from tests.harness import reply
from tests.hub.test_access import link

ROOT = Path(__file__).parents[1]
PAGES = {str(path.relative_to(ROOT)): path.read_text() for path in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]}
FENCE = re.compile(r"^( *)```(\w*)\n(.*?)^\1```", re.MULTILINE | re.DOTALL)
OTHER_PROGRAMS = ("apiVersion:", "scrape_configs:", "display_information:")  # Kubernetes, Prometheus and Slack
NAMED_MODELS = [{"name": name, "model": name} for name in ("main", "claude")]  # which other examples refer to
VERBS = typer.main.get_command(app)


def blocks(page, language):
    return [text for _, kind, text in FENCE.findall(PAGES[page]) if kind == language]


def spans(page):
    return re.findall(r"`([^`]+)`", FENCE.sub("", PAGES[page]))


def variables(text):
    return dict.fromkeys(re.findall(r"\$(\w+)", text), "1" * 64)


@pytest.fixture
def own_environment(monkeypatch, tmp_path):
    """Verbs and plug-ins change these."""
    monkeypatch.setattr(os, "environ", {**os.environ, "HUBBUB_HOME": str(tmp_path)})
    monkeypatch.setattr(sys, "path", [*sys.path])


@pytest.mark.usefixtures("own_environment")
def test_every_yaml_example_loads_as_it_is_pasted(tmp_path):
    home = Home(tmp_path)
    fenced = [(page, text) for page in PAGES for text in blocks(page, "yaml")]
    inline = [(page, text) for page in PAGES for text in spans(page) if re.match(r"[\w.]+: \{", text)]
    assert fenced and inline
    for page, text in fenced + inline:
        if not any(mark in text for mark in OTHER_PROGRAMS):
            home.config.write_text(text.replace("npub1…", "1" * 64))
            document = read_document(home)
            assert document, page
            read_settings(home, variables(text), {"models": NAMED_MODELS, **document})


def test_the_example_of_mcp_json_loads(tmp_path):
    [text] = blocks("docs/mcp.md", "json")
    (tmp_path / "mcp.json").write_text(text)
    assert read_servers(tmp_path, variables(text)).keys() == json.loads(text)["mcpServers"].keys()


def test_the_example_of_an_authorisation_provider_is_a_whole_module():
    exec(blocks("docs/plugins.md", "python")[1], module := {})
    assert module["Directory"].overrides("rights")


def unknown_in(line):
    """The words of a command line that name no verb or option."""
    words, verb = shlex.split(line, comments=True), VERBS
    while words and hasattr(verb, "commands") and words[0].islower() and not words[0].startswith("-"):
        if (name := words.pop(0)) not in verb.commands:
            return [name]
        verb = verb.commands[name]
    options = {"--help", *(option for parameter in verb.params for option in parameter.opts)}
    passes_them_on = verb.context_settings.get("ignore_unknown_options")
    return [word for word in words if word.startswith("-") and word not in options and not passes_them_on]


def test_every_verb_and_option_in_the_manual_exists():
    lines = [line for page in PAGES for line in spans(page) + "".join(blocks(page, "sh")).splitlines()]
    start = re.compile(r"(?:^|\.venv/bin/|\$\(|(?:--rm|exec) \S+ )hubbub\s(?!hubbub)([^)|&;]*)")
    given = {found[1] for line in lines if (found := start.search(line))}
    assert len(given) > 50
    assert {line: wrong for line in given if (wrong := unknown_in(line))} == {}


def test_the_page_of_commands_has_every_command_and_verb():
    named = {span.split()[0] for span in spans("docs/commands.md")}
    assert {f"/{name}" for name, each in COMMANDS.items() if each.listed} | {*VERBS.commands} <= named
    assert {name[1:] for name in named if re.fullmatch(r"/[a-z]+", name)} - {"hubbub"} <= {*COMMANDS}


async def test_pairing_and_linking_as_the_page_on_access_has_them(serve, telegram, slack):
    hub = await serve(telegram, slack, channel={"allowed_users": []})
    await reply(telegram, "1", hub.service.admin_code)
    assert re.findall(r"(?m)^\W+/(\w+)", await reply(telegram, "1", "/help"))[:2] == ["new", "stop"]
    assert "pairing code" in await reply(slack, "5", "Hello")
    await telegram.wait_for("1", "asks to be let in")
    await link(telegram, "1", slack, "5")
    await hub.idle()
    assert await reply(telegram, "1", "/pair") == "Nobody is waiting to be let in."


@pytest.mark.usefixtures("own_environment")
def test_a_backup_to_a_folder_that_is_not_there_makes_no_file_of_that_name(tmp_path):
    done = CliRunner().invoke(app, ["backup", str(tmp_path / "backups")])
    assert (done.exit_code, "there is no folder" in done.stderr) == (1, True)


@pytest.mark.usefixtures("own_environment")
def test_a_current_folder_that_cannot_be_entered_is_named_as_the_cause(tmp_path, monkeypatch):
    (gone := tmp_path / "gone").mkdir()
    monkeypatch.chdir(gone)
    gone.rmdir()
    done = CliRunner().invoke(app, ["doctor"])
    assert (done.exit_code, "current folder" in done.stderr) == (1, True)


async def test_a_backup_signs_in_to_postgresql_with_the_variables_in_env(serve, postgres, tmp_path):
    hub = await serve(start=False, database={"url": postgres.ready_database().replace("hubbub@", "")})
    (hub.home / ".env").write_text("PGUSER=hubbub")
    code, _, errors = await hub.cli("backup", str(tmp_path))
    assert code == 0, errors
