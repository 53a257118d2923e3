import asyncio
import sqlite3
import time

from channels.telegram import polling
from hub import tasks
from hub.delivery import failures
from tests.harness import reply, texts, until
from tests.simulators.model import Answer

TWO_PARTS = "alpha " * 600 + "\n\n" + "omega " * 600


def refusing(word, status, description, times=10**9):
    refused = []

    async def intercept(method, params):
        if method == "sendmessage" and word in params["text"] and len(refused) < times:
            refused.append(params)
            return status, description, None
        return None

    return intercept, refused


async def test_d3_parts_keep_their_order(serve, telegram, model):
    async def slow_first(method, params):
        if method == "sendmessage" and params["text"] == "part 1":
            await until(lambda: len(model.calls) == 3)

    telegram.intercept = slow_first
    model.play(
        Answer("part 1", tool=("write_file", {"path": "/mnt/user-data/outputs/a.txt", "content": "a"})),
        Answer(tool=("present_files", {"paths": ["/mnt/user-data/outputs/a.txt"]})),
        Answer("done"),
    )
    await serve(telegram)
    await telegram.say("1", "1", "go")
    await telegram.wait_for("1", "done")
    assert [bubble.file or bubble.text for bubble in telegram.bubbles["1"]] == ["part 1", ("a.txt", b"a"), "done"]


async def test_d3_the_conclusion_comes_after_the_file_where_a_preview_was_showing(serve, telegram, model):
    showing = asyncio.Event()
    model.play(
        Answer(tool=("write_file", {"path": "/mnt/user-data/outputs/a.txt", "content": "a"})),
        Answer(tool=("present_files", {"paths": ["/mnt/user-data/outputs/a.txt"]}), hold=showing),
        Answer("done"),
    )
    hub = await serve(telegram)
    await telegram.say("9", "1", "go", group=True)
    await telegram.wait_for("9", "Using write_file…")
    showing.set()
    await telegram.wait_for("9", "done")
    await hub.idle()
    assert [bubble.file or bubble.text for bubble in telegram.bubbles["9"]] == ["📎 a.txt", ("a.txt", b"a"), "done"]


async def test_d4_a_rate_limit_silences_one_chat_and_leaves_no_half_answer(serve, telegram, model):
    limited = asyncio.Event()

    async def limit_an_edit(method, params):
        if method == "editmessagetext" and not limited.is_set():
            limited.set()
            limited.at = time.perf_counter()
            return 429, "Too Many Requests: retry after 2", {"retry_after": 2}
        return None

    telegram.intercept, model.talk = limit_an_edit, 3.6
    hub = await serve(telegram)
    await telegram.say("9", "1", "ref1x", group=True)
    await limited.wait()
    model.talk = 0
    assert "ack2x" in await reply(telegram, "2", "ref2x")
    await hub.idle()
    assert texts(telegram, "9") == [model.acknowledge(model.calls[0]).text]
    later = [at for at, _, params in telegram.requests if at > limited.at and str(params.get("chat_id")) == "-9"]
    assert min(later) >= limited.at + 2


async def test_d5_a_lasting_failure_is_a_dead_letter_and_nothing_is_repeated(serve, telegram, model):
    telegram.intercept, refused = refusing("omega", 403, "Forbidden: bot was blocked by the user")
    model.play(Answer(TWO_PARTS))
    hub = await serve(telegram)
    await reply(telegram, "1", "go")
    for _ in range(3):
        await hub.idle()
        await hub.stop()
        await hub.start()
    assert (len(texts(telegram, "1")), len(refused)) == (1, 1)
    assert "bot was blocked by the user" in (await hub.cli("chat", "--print", "/status"))[1]


async def test_d5_a_passing_failure_repeats_only_its_own_part(serve, telegram, model):
    telegram.intercept, refused = refusing("omega", 502, "Bad Gateway", times=2)
    model.play(Answer(TWO_PARTS))
    hub = await serve(telegram)
    await reply(telegram, "1", "go")
    await hub.idle()
    assert [text[:5] for text in texts(telegram, "1")] == ["alpha", "omega"]
    assert len(refused) == 2


async def test_a_refused_answer_gets_one_notice_that_an_admin_can_trace(serve, telegram, model):
    telegram.intercept, _ = refusing("omega", 400, "Bad Request: something odd")
    model.play(Answer("omega"))
    hub = await serve(telegram)
    notice = await reply(telegram, "1", "go")
    assert notice.startswith("My answer could not be delivered")
    code, out, _ = await hub.cli("trace", notice.split()[-1])
    assert code == 0
    assert "Turn: answered, main" in out
    assert "dead Bad Request: something odd" in out


async def test_retries_end_after_a_day_and_the_chat_moves_on(serve, telegram, model, monkeypatch):
    assert (failures.RETRY_FOR_SECONDS, tasks.back_off(10**6)) == (24 * 3600, 15)
    monkeypatch.setattr(failures, "RETRY_FOR_SECONDS", 0.1)
    telegram.intercept, _ = refusing("ack1x", 502, "Bad Gateway")
    hub = await serve(telegram)
    await telegram.say("1", "1", "ref1x")
    await until(lambda: model.calls)
    assert "ack2x" in await reply(telegram, "1", "ref2x")
    assert hub.rows("SELECT error FROM outbox WHERE state = 'dead'") == [{"error": "Bad Gateway"}]


async def test_a_backlog_shares_its_day_of_retries(serve, telegram, monkeypatch):
    monkeypatch.setattr(tasks, "LONGEST_PAUSE", 0.02)
    telegram.intercept, _ = refusing("Started", 502, "Bad Gateway")
    hub = await serve(telegram)
    for _ in range(3):
        await telegram.say("1", "1", "/new")
    await until(lambda: len(hub.rows("SELECT 1 FROM outbox")) == 3)
    monkeypatch.setattr(failures, "RETRY_FOR_SECONDS", 0.01)
    await hub.idle()
    assert hub.rows("SELECT state, failures FROM outbox ORDER BY id")[1:] == [{"state": "dead", "failures": 1}] * 2


async def test_a_database_failure_after_a_send_doubles_nothing(serve, telegram):
    hub = await serve(telegram)
    other = sqlite3.connect(hub.home / "hubbub.db", isolation_level=None)

    async def lock(method, params):
        if method == "sendmessage":
            telegram.intercept = None
            other.execute("BEGIN IMMEDIATE")
            asyncio.get_running_loop().call_later(0.2, other.close)

    telegram.intercept = lock
    await reply(telegram, "1", "ref1x")
    await hub.idle()
    assert len(texts(telegram, "1")) == 1


async def test_a_double_after_a_deleted_preview_is_recorded(serve, telegram, model):
    async def gone(method, params):
        return (400, "Bad Request: message to edit not found", None) if method == "editmessagetext" else None

    model.play(Answer("the answer", hold=(rest := asyncio.Event())))
    hub = await serve(telegram)
    await telegram.say("9", "1", "go", group=True)
    await until(lambda: hub.rows("SELECT 1 FROM outbox WHERE message_id != ''"))
    telegram.intercept, telegram.lose_response = gone, {"sendmessage"}
    rest.set()
    await hub.idle()
    assert texts(telegram, "9")[1:] == ["the answer"] * 2
    assert hub.rows("SELECT state, maybe_doubled FROM outbox") == [{"state": "sent", "maybe_doubled": 1}]


async def test_a_look_up_that_raises_blocks_no_chat(serve, slack):
    async def odd(sender):
        raise KeyError("profile")

    hub = await serve(slack)
    hub.service.links.chats[0].channel.look_up = odd
    await slack.say("1", "1", "ref1x")
    await slack.wait_for("1", "ack1x")
    assert "Nothing is running" in await reply(slack, "2", "!stop")


async def test_an_unknown_outcome_is_sent_again_and_recorded(serve, telegram):
    hub = await serve(telegram)
    telegram.lose_response.add("sendmessage")
    await reply(telegram, "1", "ref1x")
    await hub.idle()
    assert len(texts(telegram, "1")) == 2
    assert hub.rows("SELECT state, maybe_doubled FROM outbox") == [{"state": "sent", "maybe_doubled": 1}]


async def test_a_preview_is_finished_after_a_kill(serve, telegram, model):
    model.play(Answer("half", hold=asyncio.Event()))
    hub = await serve(telegram, process=True)
    await telegram.say("9", "1", "ref1x", group=True)
    await telegram.wait_for("9", "half")
    await until(lambda: hub.rows("SELECT 1 FROM outbox WHERE message_id != ''"))
    await hub.kill()
    await hub.start()
    await telegram.wait_for("9", "ack1x")
    assert len(texts(telegram, "9")) == 1


async def test_a_stuck_draft_never_delays_the_answer(serve, telegram, model):
    stuck = asyncio.Event()

    async def hang(method, params):
        if method == "sendmessagedraft":
            stuck.set()
            await asyncio.Event().wait()

    telegram.intercept = hang
    model.play(Answer("whole", hold=stuck))
    await serve(telegram)
    await telegram.say("1", "1", "go")
    assert await until(lambda: texts(telegram, "1")) == ["whole"]


async def test_r3_a_deaf_telegram_shows_as_down_and_comes_back(serve, telegram, monkeypatch):
    monkeypatch.setattr(polling, "POLL_SECONDS", 0)
    monkeypatch.setattr(polling, "GRACE_SECONDS", 0.5)
    monkeypatch.setattr(tasks, "LONGEST_PAUSE", 0.05)
    hub = await serve(telegram)
    telegram.deaf = True
    await hub.channel_is("telegram", "down")
    assert (await hub.health())["status"] == "degraded"
    failed = []

    async def fail_five(method, params):
        if method == "getupdates" and len(failed) < 5:
            failed.append(method)
            return 502, "Bad Gateway", None
        return None

    monkeypatch.setattr(polling, "GRACE_SECONDS", 15)
    telegram.intercept, telegram.deaf = fail_five, False
    await reply(telegram, "1", "ref1x")
    await hub.idle()
    assert len(failed) == 5
    assert len(texts(telegram, "1")) == 1
    await hub.channel_is("telegram", "up")
    assert (await hub.health())["status"] == "ok"


async def test_b2_two_files_with_one_name_are_both_kept(serve, telegram, model):
    hub = await serve(telegram)
    await reply(telegram, "1", "one", file=("报告 1.pdf", b"first"))
    await reply(telegram, "1", "two", file=("报告 1.pdf", b"second"))
    kept = {file.read_bytes(): file.name for file in hub.home.glob("files/threads/*/uploads/*")}
    assert kept[b"first"] == "报告 1.pdf"
    assert kept[b"second"] in model.calls[-1].text("user")


async def test_a_file_too_big_to_fetch_is_explained_and_its_caption_answered(serve, telegram):
    await serve(telegram)
    document = {"file_id": "big", "file_unique_id": "big", "file_name": "big.zip", "file_size": 25 << 20}
    await telegram.say("1", "1", "ref1x", file=("big.zip", b""), document=document)
    await telegram.wait_for("1", "ack1x")
    assert texts(telegram, "1")[0] == "big.zip is over the 20 MB that I can fetch here."
