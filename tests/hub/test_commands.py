import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from commands import dispatch  # noqa: F401 - declares the commands
from commands.registry import COMMANDS, recognise
from tests.harness import reply, texts, until


@pytest.mark.parametrize("text", ["/model big", "!model big", "／model　big", "！ＭＯＤＥＬ big", "  /Model \n big "])
def test_every_spelling_is_one_command(text):
    assert recognise(text) == ("model", "big")


@pytest.mark.parametrize("text", ["/tmp is full", "/etc/hosts", "!important", "!!!", "/", "a /new b", "/new@other_bot"])
def test_ordinary_text_is_no_command(text):
    assert recognise(text) is None


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("/remind明天9点 开会", ("remind", "明天9点 开会")),
        ("／ｇｏａｌ写报告", ("goal", "写报告")),
        ("/remind: in 5m tea", ("remind", "in 5m tea")),
        ("/secret：KEY value", ("secret", "KEY value")),
        ("/stop。", ("stop", "")),
        ("!stop!!", ("stop", "")),
        ("/New. ", ("new", "")),
        ("/status.html", None),
        ("/tmp满了 怎么办", None),
        ("/tmp: full", None),
    ],
)
def test_a_known_command_needs_no_space_before_chinese_or_punctuation(text, meant):
    assert recognise(text) == meant


async def test_a_command_typed_as_phones_do_it_never_reaches_the_model(serve, telegram, model):
    hub = await serve(telegram)
    assert await reply(telegram, "1", "/stop.") == "Nothing is running."
    assert "Reminder 1" in await reply(telegram, "1", "/remind明天9点 开会")
    await reply(telegram, "1", "/secret: KEY hunter2-hunter2")
    assert (model.calls, b"hunter2" in hub.stored_bytes()) == ([], False)


@given(st.sampled_from("/!／！"), st.sampled_from(sorted(COMMANDS)), st.text())
def test_arguments_come_through_whole(prefix, name, text):
    assert recognise(f"{prefix}{name} {text}") == (name, text.strip())


async def test_a_model_is_chosen_for_one_conversation_and_added_without_a_restart(serve, telegram, model):
    hub = await serve(telegram)
    hub.config["models"].append(hub.config["models"][0] | {"name": "big_one", "model": "larger"})
    hub.save()
    assert "1. main ✓\n2. big_one" in await reply(telegram, "1", "/models")
    await telegram.press("1", "1", "big_one")
    await telegram.wait_for("1", "now uses big_one")
    await reply(telegram, "1", "hi")
    await reply(telegram, "2", "hi")
    assert [call.body["model"] for call in model.calls] == ["larger", "scripted"]
    assert "There is no **x**" in await reply(telegram, "1", "/model **x**")


async def test_mistakes_are_explained_and_change_nothing(serve, telegram, model):
    await serve(telegram)
    await reply(telegram, "1", "plum")
    assert await reply(telegram, "1", "/stauts") == "There is no /stauts. Did you mean /status?"
    assert await reply(telegram, "1", "!new idea: fly") == "Nothing was done: send /new by itself."
    await reply(telegram, "1", "/tmp is full")
    assert "plum" in model.calls[1].text()


async def test_in_a_group_only_a_known_command_needs_no_mention(serve, telegram):
    await serve(telegram)
    await telegram.say("9", "1", "/roll", group=True, mention=False)
    assert (await reply(telegram, "9", "!status", user="1", group=True, mention=False)).startswith("Idle.")


async def test_the_language_follows_the_app_until_one_is_chosen(serve, telegram):
    await serve(telegram)
    assert await reply(telegram, "1", "/new", language="zh-hans") == "已开始新对话。"
    assert await reply(telegram, "1", "/language English", language="zh-hans") == "I will write to you in English."
    assert await reply(telegram, "1", "/new", language="zh-hans") == "Started a new thread."
    assert await reply(telegram, "2", "/language 中文") == "我会用中文给你发提示。"


async def test_with_no_model_commands_work_and_say_how_to_add_one(serve, telegram):
    await serve(telegram, models=[])
    assert "hubbub setup" in await reply(telegram, "1", "hello")
    assert "/new: Start a fresh thread" in await reply(telegram, "1", "/help")


async def test_help_has_the_two_everyday_commands_first_and_the_rest_by_name(serve, telegram):
    await serve(telegram)
    names = re.findall(r"(?m)^\W+/(\w+)", await reply(telegram, "1", "/help"))
    assert names == ["new", "stop", "agent", *sorted(names[3:])]


async def test_the_menu_is_published_in_each_language(serve, telegram):
    await serve(telegram)
    await until(lambda: len(telegram.calls("setMyCommands")) >= 2)
    menus = str(telegram.calls("setMyCommands"))
    assert "Start a fresh thread" in menus
    assert "开始新对话" in menus
    assert "unpair" not in menus


async def test_a_word_about_the_goal_never_becomes_the_goal(serve, telegram, model):
    hub = await serve(telegram)
    for word in ("Pause.", "暂停", "clear!", "done", "取消"):
        await reply(telegram, "1", f"/goal {word}")
    assert (hub.rows("SELECT * FROM goals"), model.calls) == ([], [])


ODD = ["a\0b", "²", "9" * 30, "%_\\", "stop ٣", "<#a|" * 20_000]
ODD_JOBS = [
    "hand 1 a\0b",
    "hand 1 " + "%" * 40_000,
    "edit 1 --to a\0:b",
    "edit 1 --chats " + " " * 40_000 + "x",
    "edit 1 --feeds [",
]


async def test_no_command_breaks_on_odd_arguments(serve, telegram):
    hub = await serve(telegram, models=[])
    await reply(telegram, "1", hub.service.admin_code)
    await reply(telegram, "1", "/schedule in 1h work")
    lines = [f"/{name} {odd}" for name, each in COMMANDS.items() if each.arguments for odd in ODD]
    for line in (*lines, *(f"/schedule {odd}" for odd in ODD_JOBS)):
        await telegram.say("1", "1", line)
    await telegram.say("1", "1", "/language en")
    await telegram.wait_for("1", "write to you in English")
    await hub.idle()
    assert [text for text in texts(telegram, "1") if "Something went wrong" in text] == []
