"""Telegram conversations with the whole service."""

import io

import pytest
from PIL import Image

from tests.harness import reply, until
from tests.simulators.model import Answer
from tests.simulators.telegram import covered, units


@pytest.fixture
def answered(serve, telegram, model):
    """`await answered(text)` has the model say that, and returns the messages that the chat ends up with."""

    async def ask(text):
        model.script = lambda _: Answer(text)
        hub = await serve(telegram)
        await telegram.say("1", "1", "go")
        await until(lambda: telegram.bubbles["1"])
        await hub.idle()
        return list(telegram.messages.values())

    return ask


def styled(message, kind):
    return [covered(message["text"], entity) for entity in message["entities"] if entity["type"] == kind]


def picture(colour):
    Image.new("RGB", (8, 8), colour).save(jpeg := io.BytesIO(), "JPEG")
    return jpeg.getvalue()


@pytest.mark.parametrize(("separator", "cut"), [("\n", "\n"), ("; ", "")])
async def test_f1_long_code_arrives_as_code_and_joins_up_exactly(answered, separator, cut):
    code = separator.join(f"if a < b and c > d & e: f({n})" for n in range(300))
    messages = await answered(f"**Fix**\n```python\n{code}\n```")
    assert styled(messages[0], "bold") == ["Fix"]
    assert cut.join(styled(message, "pre")[0] for message in messages) == code


async def test_f1_a_part_whose_markup_is_refused_goes_as_plain_text(answered, telegram):
    async def refuse_entities(_, params):
        return (400, "Bad Request: can't parse entities", None) if params.get("entities") else None

    telegram.intercept = refuse_entities
    assert [message["text"] for message in await answered("**Fix**\n```\na < b\n```")] == ["Fix\n\na < b"]


async def test_f2_emoji_count_as_two_units(answered):
    first, second = [message["text"] for message in await answered("😀" * 3000)]
    assert units(first) <= 4096
    assert first + second == "😀" * 3000


async def test_f3_markdown_that_telegram_lacks_is_imitated(answered):
    table = "| item | qty |\n|---|---|\n| pens | 2 |"
    [message] = await answered(f"## Plan\n**now** [notes](https://example.com/a_b) my_var_name\n\n{table}")
    assert message["text"].startswith("Plan\n\nnow notes my_var_name\n\nitem")
    assert styled(message, "bold") == ["Plan", "now"]
    assert styled(message, "pre") == ["item  qty\n----  ---\npens  2"]
    assert [entity["url"] for entity in message["entities"] if "url" in entity] == ["https://example.com/a_b"]


async def test_g1_this_refers_to_the_conversation_or_to_the_selected_words(serve, telegram, model):
    hub = await serve(telegram)
    old = await telegram.say("1", "1", "red green blue")
    await telegram.say("1", "1", "my code word is plum ref1x")
    await telegram.wait_for("1", "ack1x")
    await telegram.say("1", "1", "what is it? ref2x")
    await telegram.wait_for("1", "ack2x")
    assert "plum" in model.calls[-1].text("user")

    await telegram.say("1", "1", "/new")
    await until(lambda: not telegram.pending)
    await hub.idle()
    selection = {"text": "green", "position": 4}
    await telegram.say("1", "1", "explain this ref3x", reply_to_message=telegram.message(old), quote=selection)
    await telegram.wait_for("1", "ack3x")
    asked = model.calls[-1].text("user")
    assert "plum" not in asked
    assert "red green blue" in asked
    assert asked.count("green") == 2


@pytest.mark.parametrize("group", [False, True])
async def test_b2_an_album_gets_one_answer_and_files_of_one_name_both_survive(serve, telegram, model, group):
    hub = await serve(telegram)
    for colour, caption in (("red", "compare these ref1x"), ("green", ""), ("blue", "")):
        await telegram.say("1", "1", caption, photo=picture(colour), media_group_id="7", group=group, mention=caption)
    await telegram.wait_for("1", "ack1x")
    await hub.idle()
    [call] = model.calls
    assert "compare these" in call.text("user")
    assert str(call.body["messages"]).count("data:image/jpeg") == 3
    assert len(telegram.bubbles["1"]) == 1

    for number in (2, 3):
        await telegram.say("1", "1", f"ref{number}x", file=("报告 1.pdf", b"%d" % number), group=group)
    await telegram.wait_for("1", "ack3x")
    assert {path.read_bytes() for path in hub.home.rglob("报告 1*.pdf")} == {b"2", b"3"}


async def test_b2_an_album_counts_whole_when_its_mention_comes_in_a_later_poll(serve, telegram, model):
    hub = await serve(telegram)
    await telegram.say("9", "1", "", photo=picture("red"), media_group_id="7", group=True, mention=False)
    await until(lambda: hub.rows("SELECT 1 FROM inbox"))
    await telegram.say("9", "1", "ref1x", photo=picture("blue"), media_group_id="7", group=True)
    await telegram.wait_for("9", "ack1x")
    assert [len(call.images) for call in model.calls] == [2]


async def test_the_drafts_stop_button_ends_the_run(serve, telegram, model):
    model.words, model.talk = 6000, 600
    hub = await serve(telegram)
    await telegram.say("1", "1", "ref1x")
    await until(lambda: telegram.drafts["1"])
    await telegram.stop_draft("1")
    await until(lambda: telegram.bubbles["1"])
    await hub.idle()
    assert "ack1x" not in telegram.transcript("1")


async def test_a_group_is_answered_in_its_topic_as_a_reply(serve, telegram):
    await serve(telegram)
    asked = await telegram.say("5", "1", "ref1x", group=True, message_thread_id=43, is_topic_message=True)
    await telegram.wait_for("5", "ack1x")
    [answer] = telegram.messages.values()
    assert (answer["message_thread_id"], answer["reply_parameters"]["message_id"]) == (43, int(asked))


async def test_a_group_that_becomes_a_supergroup_keeps_its_conversation(serve, telegram, model):
    await serve(telegram)
    await telegram.say("5", "1", "plum ref1x", group=True)
    await telegram.wait_for("5", "ack1x")
    await telegram.say("6", "1", "", group=True, mention=False, migrate_from_chat_id=-5)
    await telegram.say("5", "1", "", group=True, mention=False, migrate_to_chat_id=-6)
    await telegram.say("6", "1", "ref2x", group=True)
    await telegram.wait_for("6", "ack2x")
    assert "plum" in model.calls[-1].text("user")


@pytest.mark.parametrize(
    "text",
    [
        "SELECT count(*), sum(x)/count(*) FROM t",
        "SELECT a.*, b.* FROM a, b",
        r"Edit C:\Users\ada\.ssh\config or ~\.npmrc",
        r"Copy \\files\c$\_new\#1 and \\?\UNC to D:\$tmp\*.txt",
    ],
)
async def test_sql_and_windows_paths_outside_code_arrive_as_written(serve, telegram, model, text):
    model.script = lambda _: Answer(text)
    await serve(telegram)
    assert await reply(telegram, "1", "how?") == text


@pytest.mark.parametrize(("opener", "closer"), [(r"\[", r"\]"), ("$$", "$$")])
async def test_formulas_arrive_whole_as_code(answered, opener, closer):
    short, long = r"\{a\}_{i} \, \sum b^*", "\\frac{a}{b} \\\\\n- c\n=\nd"
    [message] = await answered(f"For \\( x \\), {opener}{short}{closer} is\n{opener}\n{long}\n{closer}\nas shown.")
    assert (styled(message, "code"), styled(message, "pre")) == (["x", short], [long])
    assert message["text"] == f"For x, {short} is\n\n{long}\n\nas shown."


async def test_a_quoted_forward_is_not_put_in_the_mouth_of_whoever_forwarded_it(serve, telegram, model):
    await serve(telegram)
    origin = {"type": "hidden_user", "date": 1, "sender_user_name": "Customer"}
    forward = telegram.message(await telegram.say("5", "2", "I quit", group=True, mention=False, forward_origin=origin))
    await telegram.say("5", "1", "ref1x", group=True, reply_to_message=forward)
    await telegram.wait_for("5", "ack1x")
    assert model.calls[0].text("user").count("Customer") == 2  # overheard, then quoted


async def test_each_person_who_writes_to_a_channel_has_a_chat_of_their_own(serve, telegram, model):
    hub = await serve(telegram)
    for user in (1, 2):
        topic = {"topic_id": user}
        await telegram.say("5", str(user), f"ref{user}x", group=True, direct_messages_topic=topic)
        await telegram.wait_for("5", f"ack{user}x")
        await hub.idle()
    assert "ref1x" not in model.calls[-1].text()
    assert [message.get("direct_messages_topic_id") for message in telegram.messages.values()] == [1, 2]
    assert not telegram.calls("sendChatAction")
