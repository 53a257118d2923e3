import ast
from pathlib import Path
from string import Formatter

from babel.messages.pofile import read_po
from hypothesis import given
from hypothesis import strategies as st
from jinja2 import Environment, nodes

from channels.markdown import parse, to_text
from commands import dispatch  # noqa: F401 - declares the commands
from commands.registry import COMMANDS
from commands.voice import LOCALES, Voice

ROOT = Path(__file__).parents[2]


def in_templates():
    files = ROOT.glob("hub/console/templates/**/*.html")
    calls = [call for file in files for call in Environment().parse(file.read_text()).find_all(nodes.Call)]
    marked = [call.args[0] for call in calls if getattr(call.node, "name", "") == "t"]
    return {each.value for each in marked if isinstance(each, nodes.Const)}


def said():
    files = [*ROOT.glob("hub/**/*.py"), *ROOT.glob("commands/**/*.py"), *ROOT.glob("agent/outside/*.py")]
    calls = [node for file in files for node in ast.walk(ast.parse(file.read_text())) if isinstance(node, ast.Call)]
    marked = [call.args[0] for call in calls if ast.unparse(call.func).rpartition(".")[2] in ("say", "later")]
    return {each.value for each in marked if isinstance(each, ast.Constant)} | {c.summary for c in COMMANDS.values()}


def fields(message):
    return {name for _, name, _, _ in Formatter().parse(message) if name}


def test_the_chinese_catalogue_is_complete_and_has_nothing_stale():
    chinese = {}
    for file in LOCALES.glob("zh/*.po"):
        with file.open("rb") as opened:
            chinese |= {message.id: message.string for message in read_po(opened) if message.id}
    assert set(chinese) == said() | in_templates()
    assert [source for source, text in chinese.items() if not text or fields(text) != fields(source)] == []


@given(st.text("ab _*`[]()<>&#;~|\\!{}\n:/"))
def test_a_name_stays_text(name):
    shown = to_text(parse(Voice("en").say("Model: {name}.", name=name)))
    assert shown == f"Model: {' '.join(name.split())}."
