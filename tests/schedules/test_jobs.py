"""What happens when jobs fall due."""

import asyncio
from dataclasses import replace

import pytest

from channels.contract import Rate
from channels.telegram import Telegram as Adapter
from hub.schedules.turn import without_marker
from tests.harness import reply, texts, until
from tests.simulators.dingtalk import DingTalk
from tests.simulators.model import Answer
from tests.simulators.wechat import WeChat

DIGEST = "1. Budget approved\n2. Office move"


def states(hub):
    return [row["state"] for row in hub.rows("SELECT state FROM schedule_runs ORDER BY id")]


async def test_a_reminder_comes_once_without_a_model(hub, telegram, model, clock):
    await reply(telegram, "1", "/remind in 10m stretch")
    await clock.reach(hub, "2027-03-01 08:09")
    assert len(texts(telegram, "1")) == 1
    await clock.reach(hub, "2027-03-01 08:10")
    await clock.reach(hub, "2027-03-02 08:10")
    assert (texts(telegram, "1")[1:], model.calls) == (["⏰ stretch"], [])
    assert "ran, delivered (here)" in await reply(telegram, "1", "/schedule history 1")


async def test_the_real_timer_fires(serve, telegram):
    await serve(telegram)
    await reply(telegram, "1", "/remind in 1s now")
    await telegram.wait_for("1", "⏰ now")


async def test_s2_a_short_outage_gives_one_late_digest_and_a_restart_no_second(hub, telegram, model, clock):
    model.script = lambda _: Answer("The digest")
    await reply(telegram, "1", "/schedule every day at 8:30 write it")
    for back in ("2027-03-01 08:32", "2027-03-01 08:33"):
        await hub.idle()
        await hub.stop()
        clock.set(back)
        await hub.start()
        await clock.reach(hub, back)
    assert (texts(telegram, "1")[1:], states(hub)) == (["The digest"], ["ran"])


async def test_s2_three_days_down_give_no_burst_and_each_job_has_its_limit(hub, telegram, model, clock):
    await reply(telegram, "1", "/schedule every day at 8:30 write it")
    await reply(telegram, "2", "/remind every day at 8:30 pills --late 16h")
    await reply(telegram, "3", "/remind at 8:30 call")
    await hub.idle()
    await hub.stop()
    clock.set("2027-03-03 23:00")
    await hub.start()
    await clock.reach(hub, "2027-03-03 23:00")
    assert (texts(telegram, "1")[1:], model.calls) == ([], [])
    assert (await reply(telegram, "1", "/schedule history 1")).count("missed") == 3
    assert texts(telegram, "2")[1:] == ["⏰ pills\n\n(This was due on Wed 2027-03-03 08:30.)"]
    assert "I missed job 3" in texts(telegram, "3")[1]


async def test_s2_stopped_while_writing_it_gives_one_digest(hub, telegram, model, clock, feeds):
    feeds.items["news"] = ["Comet seen"]
    model.play(Answer("half", hold=asyncio.Event()), Answer("The digest"))
    await reply(telegram, "1", f"/schedule every day at 8:30 write it --feeds {feeds.url}/news")
    await clock.reach(hub, "2027-03-01 08:30", wait=False)
    await until(lambda: model.calls)
    await hub.stop()
    await hub.start()
    await clock.reach(hub, "2027-03-01 08:31")
    await clock.reach(hub, "2027-03-02 08:30")
    assert (texts(telegram, "1")[1:], states(hub)) == (["The digest"], ["ran", "quiet"])
    assert model.calls[1].text().count("Comet seen") == 1


async def test_s3_it_goes_to_its_own_topic_and_nowhere_else_even_if_that_fails(hub, telegram, model, clock):
    model.script = lambda _: Answer("The digest")
    await reply(telegram, "1", "/status")
    topic = {"group": True, "message_thread_id": 43, "is_topic_message": True}
    await reply(telegram, "9", "/schedule every day at 9 write it", "1", **topic)
    await reply(telegram, "2", "/status")
    await clock.reach(hub, "2027-03-01 09:00")

    async def topic_is_gone(method, params):
        return (400, "Bad Request: message thread not found") if params.get("message_thread_id") else None

    telegram.intercept = topic_is_gone
    await clock.reach(hub, "2027-03-02 09:00")
    await telegram.wait_for("1", "written, but not delivered")
    posted = [each for each in telegram.messages.values() if "The digest" in str(each)]
    assert [(str(each["chat_id"]), int(each["message_thread_id"])) for each in posted] == [("-9", 43)]
    history = await reply(telegram, "1", "/schedule history 1")
    assert "written, not delivered" in history
    assert history.endswith("The digest")


async def test_s3_a_push_that_wechat_refuses_is_kept_and_its_owner_told(serve, running, clock, monkeypatch):
    monkeypatch.setattr("channels.wechat.window.THROTTLE_SECONDS", (0.01, 0.01))
    wechat = await running(WeChat())
    hub = await serve(wechat, timezone="UTC")
    await reply(wechat, "1", "/remind tomorrow 9am water the plants")
    await hub.idle()
    wechat.refusals += [{"ret": -2}] * 9
    await clock.reach(hub, "2027-03-02 09:00", wait=False)
    await until(lambda: hub.rows("SELECT 1 FROM schedule_posts WHERE state = 'held'"))
    assert len(wechat.bubbles["1"]) == 1
    wechat.refusals.clear()
    await wechat.say("1", "1", "hello")
    await wechat.wait_for("1", "written, but not delivered")
    assert wechat.transcript("1").count("⏰ water the plants") == 1


async def test_s3_dingtalk_is_reached_after_its_reply_address_has_expired(serve, running, clock):
    dingtalk = await running(DingTalk())
    hub = await serve(dingtalk, timezone="UTC")
    await reply(dingtalk, "9", "/remind tomorrow 9am stand-up", "1", group=True)
    await hub.idle()
    dingtalk.expire_webhooks()
    await clock.reach(hub, "2027-03-02 09:00")
    assert texts(dingtalk, "9")[1:] == ["⏰ stand-up"]


async def test_s4_a_follow_up_sees_the_digest_and_none_of_its_steps(hub, telegram, model, clock):
    write = ("write_file", {"path": "/mnt/user-data/outputs/full.txt", "content": "scratch notes"})
    model.play(Answer("Let me look.", tool=write), Answer(DIGEST))
    await reply(telegram, "1", "/schedule at 9am gather the gossip")
    await clock.reach(hub, "2027-03-01 09:00")
    assert [bubble.file for bubble in telegram.bubbles["1"][1:]] == [("full.txt", b"scratch notes"), None]
    assert not telegram.drafts
    await reply(telegram, "1", "more on the second one")
    assert model.calls[-1].text("assistant") == f"(file: full.txt)\n\n{DIGEST}"
    assert not any(step in str(model.calls[-1].body["messages"]) for step in ("scratch", "Let me look", "gossip"))


async def test_s4_in_the_slack_thread_under_the_digest(serve, slack, model, clock):
    hub = await serve(slack, timezone="UTC")
    model.play(Answer(DIGEST))
    slack.room("9", "eng", ["1", "2"])
    await slack.slash("9", "1", "/hubbub", "schedule at 9am write it", group=True)
    await until(lambda: hub.rows("SELECT 1 FROM schedules"))
    await clock.reach(hub, "2027-03-01 09:00")
    await slack.say("9", "2", "more on the second one ref1x", group=True, thread=slack.posts("9")[-1]["ts"])
    await slack.wait_for("9", "ack1x")
    assert model.calls[-1].text("assistant") == DIGEST


async def test_s4_a_post_does_not_break_a_turn_that_is_running_there(hub, telegram, model, clock):
    await reply(telegram, "9", "/status", "1", group=True)
    await reply(telegram, "1", "/remind at 9am stand-up --to telegram:-9")
    model.play(Answer(tool=("ls", {}), hold=(held := asyncio.Event())))
    await telegram.say("9", "2", "ref1x", group=True)
    await until(lambda: model.calls)
    await clock.reach(hub, "2027-03-01 09:00", wait=False)
    await telegram.wait_for("9", "stand-up")
    held.set()
    await telegram.wait_for("9", "ack1x")
    assert "stand-up" not in model.calls[-1].text()
    await telegram.say("9", "2", "ref2x", group=True)
    await telegram.wait_for("9", "ack2x")
    assert model.calls[-1].text("assistant").count("⏰ stand-up") == 1


async def test_s5_a_job_cannot_breed_and_stays_deleted(hub, telegram, model, clock):
    again = ("schedule", {"action": "remind", "when": "every hour", "text": "drink water"})
    model.play(Answer(tool=again), Answer("Drink water."), Answer("Too late", hold=(held := asyncio.Event())))
    await reply(telegram, "1", "/schedule every hour remind me every hour to drink water")
    await clock.reach(hub, "2027-03-01 09:00")
    assert not {"schedule", "ask_clarification"} & set(model.calls[0].tools)
    assert "no such tool" in model.calls[1].results[0]
    await clock.reach(hub, "2027-03-01 10:00", wait=False)
    await until(lambda: len(model.calls) == 3)
    await reply(telegram, "1", "/schedule delete 1")
    held.set()
    await clock.reach(hub, "2027-03-01 11:00")
    assert texts(telegram, "1")[1:] == ["Drink water.", "Job 1 is deleted."]
    assert hub.rows("SELECT state FROM schedules") == [{"state": "deleted"}]


async def test_s5_a_check_that_finds_nothing_posts_nothing(hub, telegram, model, clock):
    model.play(Answer("The price is 40."), Answer("NOTHING_TO_REPORT"), Answer("No change. **NOTHING_TO_REPORT**."))
    await reply(telegram, "1", "/schedule every 10m check the price --language German")
    for minute in (10, 20, 30):
        await clock.reach(hub, f"2027-03-01 08:{minute}")
    assert (texts(telegram, "1")[1:], states(hub)) == (["The price is 40."], ["ran", "quiet", "quiet"])
    assert all(known in model.calls[2].text() for known in ("The price is 40.", "2027-03-01 08:20", "German"))


async def test_a_digest_reports_each_item_once_and_names_a_source_that_failed(
    hub, telegram, model, clock, feeds, short_waits
):
    feeds.items = {"news": ["Comet seen"], "blog": []}
    model.play(Answer("No", status=401), Answer("A comet."), Answer("Rain."))
    await reply(telegram, "1", f"/schedule every hour sum up --feeds {feeds.url}/news,{feeds.url}/blog?key=hush")
    for hour in ("09", "10", "11"):
        await clock.reach(hub, f"2027-03-01 {hour}:00")
    assert ["Comet seen" in call.text() for call in model.calls] == [True, True]
    del feeds.items["blog"]
    await clock.reach(hub, "2027-03-01 12:00")
    feeds.items["news"].append("Rain due")
    await clock.reach(hub, "2027-03-01 13:00")
    assert ("Rain due" in model.calls[2].text(), "Comet seen" in model.calls[2].text()) == (True, False)
    failed = "⚠ I could not read 127.0.0.1/blog: The server answered HTTP 503"
    assert texts(telegram, "1")[2:] == ["A comet.", failed, f"Rain.\n\n{failed}"]
    assert states(hub) == ["failed", "ran", "quiet", "failed", "ran"]


async def test_a_run_that_would_overlap_is_skipped_and_stop_ends_one(hub, telegram, model, clock):
    model.play(Answer("slow", hold=asyncio.Event()), Answer("quick"))
    await reply(telegram, "1", "/schedule every 1m work")
    await clock.reach(hub, "2027-03-01 08:01", wait=False)
    await until(lambda: model.calls)
    await clock.reach(hub, "2027-03-01 08:02", wait=False)
    assert await reply(telegram, "1", "/stop") == "Stopped."
    await clock.reach(hub, "2027-03-01 08:03")
    history = (await reply(telegram, "1", "/schedule history 1")).splitlines()[-3:]
    assert [line.split(": ")[1] for line in history] == ["ran, delivered (here)", "skipped", "stopped"]


async def test_repeated_failure_pauses_a_job_and_tells_its_owner(serve, telegram, model, clock):
    hub = await serve(telegram, timezone="UTC", budgets={"user_daily_tokens": 0}, schedules={"pause_after_failures": 3})
    await reply(telegram, "1", "/schedule every 1m work")
    for minute in range(1, 6):
        await clock.reach(hub, f"2027-03-01 08:0{minute}")
    first, last = texts(telegram, "1")[1:]
    assert ("did not run" in first, "It is paused" in last, states(hub), model.calls) == (
        True,
        True,
        ["failed"] * 3,
        [],
    )
    assert "Next: Mon 2027-03-01 08:06" in await reply(telegram, "1", "/schedule resume 1")


async def test_a_job_whose_owner_lost_access_does_not_run_and_says_so(hub, telegram, model, clock):
    await reply(telegram, "9", "/schedule every day at 9 work", "1", group=True)
    hub.config["channels"]["telegram"]["allowed_users"] = ["2"]
    hub.save()
    await clock.reach(hub, "2027-03-01 09:00")
    assert ("no longer has access" in texts(telegram, "9")[1], model.calls) == (True, [])


async def test_only_tools_that_were_named_run_without_approval(serve, telegram, model, clock):
    hub = await serve(telegram, timezone="UTC", agent={"tools": {"ls": "ask", "glob": "ask"}})
    confirmation = await reply(telegram, "1", "/schedule at 9am look --tools ls")
    assert ("without asking: ls" in confirmation, "--tools: glob" in confirmation) == (True, True)
    model.play(Answer(tools=[("ls", {}), ("glob", {"pattern": "*"})]))
    await clock.reach(hub, "2027-03-01 09:00")
    assert ["needs a person's approval" in result for result in model.calls[1].results] == [False, True]


async def test_a_job_sees_its_thread_only_if_asked_and_private_memory_only_in_private(hub, telegram, model, clock):
    await reply(telegram, "9", "/status", "1", group=True)
    await reply(telegram, "1", "/memory add My salary is 90k")
    await reply(telegram, "1", "the codeword is plum")
    await reply(telegram, "1", "/schedule at 9am about my salary --thread same")
    await reply(telegram, "1", "/schedule at 10am about my salary")
    await reply(telegram, "1", "/schedule at 11am about my salary --to here, telegram:-9")
    seen = []
    for hour in ("09", "10", "11"):
        await clock.reach(hub, f"2027-03-01 {hour}:00")
        last = [call for call in model.calls if call.is_turn][-1]
        seen.append(("plum" in last.text(), "90k" in last.text()))
    assert seen == [(True, True), (False, True), (False, False)]


async def test_a_person_goes_before_a_job_that_is_waiting_for_its_turn(serve, telegram, model, clock):
    hub = await serve(telegram, timezone="UTC", schedules={"max_running": 1})
    model.play(Answer("slow", hold=(held := asyncio.Event())))
    for chat in "123":
        await reply(telegram, chat, "/schedule at 9am ref7x")
    await reply(telegram, "4", "/remind at 9am tea")
    await clock.reach(hub, "2027-03-01 09:00", wait=False)
    await telegram.wait_for("4", "⏰ tea")
    await until(lambda: model.calls)
    [busy] = hub.rows("SELECT chat FROM turns JOIN conversations c ON c.id = conversation_id WHERE state = 'running'")
    waiting = max({*"123"} - {busy["chat"]})  # on PostgreSQL any of them may get the slot
    assert "ack1x" in await reply(telegram, waiting, "ref1x")
    assert len(model.calls) == 2
    held.set()
    await telegram.wait_for(waiting, "ack7x")
    await hub.idle()
    assert states(hub) == ["ran"] * 4


async def test_a_burst_of_reminders_leaves_room_in_the_send_rate_for_a_live_chat(serve, telegram, clock, monkeypatch):
    async def restart(*, paced):
        await until(lambda: not hub.rows("SELECT id FROM outbox WHERE finished_at IS NULL"))  # or it may double
        await hub.stop()
        hub.config["channels"]["telegram"]["rate_limit"] = paced
        hub.save()
        await hub.start()
        await hub.connected()

    # Eight sends, and no more while the test lasts.
    monkeypatch.setattr(Adapter, "capabilities", replace(Adapter.capabilities, account_rate=Rate(8, 36000)))
    hub = await serve(telegram, timezone="UTC", channel={"rate_limit": False})
    chats = [str(chat) for chat in range(10, 19)]
    await asyncio.gather(*(reply(telegram, chat, "/remind at 9am tea") for chat in chats))
    await restart(paced=True)
    await clock.reach(hub, "2027-03-01 09:00", wait=False)
    await until(lambda: states(hub).count("ran") >= 2)
    assert "ack1x" in await reply(telegram, "1", "ref1x")
    assert sorted(states(hub)) == ["open"] * 7 + ["ran"] * 2
    await restart(paced=False)
    await until(lambda: {*states(hub)} == {"ran"})
    await hub.idle()
    assert [texts(telegram, chat)[1:] for chat in chats] == [["⏰ tea"]] * len(chats)


async def test_a_job_runs_and_takes_a_follow_up_on_each_database(serve, telegram, model, clock, database_url):
    hub = await serve(telegram, timezone="UTC", database={"url": database_url})
    model.play(Answer(DIGEST))
    await reply(telegram, "1", "/schedule every day at 9am write it")
    await reply(telegram, "1", "/schedule edit 1 --late 1h")
    await reply(telegram, "1", "/schedule run 1")
    await telegram.wait_for("1", "Office move")
    await until(lambda: not hub.service._queue.jobs.posting)
    await reply(telegram, "1", "more on the second one")
    assert model.calls[-1].text("assistant") == DIGEST
    assert "ran, delivered" in await reply(telegram, "1", "/schedule history 1")
    assert "write it" in await reply(telegram, "1", "/schedule")


async def test_a_groups_memory_keeps_nothing_of_a_job_that_reported_in_private(
    hub, telegram, model, clock, monkeypatch
):
    monkeypatch.setattr("agent.memory.past.INDEX_SECONDS", 0)
    await reply(telegram, "1", "/status")
    model.play(Answer("Your salary is 90k"))
    await reply(telegram, "9", "/schedule at 9am check my pay --to me", "1", group=True)
    await clock.reach(hub, "2027-03-01 09:00")
    await telegram.wait_for("1", "90k")
    await reply(telegram, "9", "hello", "2", group=True)
    kept = "SELECT parent_turn_id FROM threads WHERE id IN (SELECT thread_id FROM memory_passages)"
    assert await until(lambda: hub.rows(kept)) == [{"parent_turn_id": None}]


async def test_a_reminder_does_not_wait_for_a_long_turn_in_its_own_chat(hub, telegram, model, clock):
    await reply(telegram, "1", "/remind at 9am take the cake out")
    model.play(Answer(tool=("ls", {}), hold=(held := asyncio.Event())))
    await telegram.say("1", "1", "ref1x")
    await until(lambda: model.calls)
    await clock.reach(hub, "2027-03-01 09:00", wait=False)
    await telegram.wait_for("1", "⏰ take the cake out")
    held.set()
    await telegram.wait_for("1", "ack1x")
    await telegram.say("1", "1", "ref2x")
    await telegram.wait_for("1", "ack2x")
    assert model.calls[-1].text("assistant").count("⏰ take the cake out") == 1


async def test_a_reminder_that_was_on_its_way_outlasts_a_restart(hub, telegram, clock, monkeypatch):
    await reply(telegram, "1", "/remind every day at 9am pills")
    with monkeypatch.context() as patched:
        patched.setattr("hub.schedules.pacing.Shares.wait", lambda *_: asyncio.Event().wait())
        await clock.reach(hub, "2027-03-01 09:00", wait=False)
        await hub.stop()
    await hub.start()
    await hub.idle()
    await clock.reach(hub, "2027-03-02 09:00")
    assert (texts(telegram, "1")[1:], states(hub)) == (["⏰ pills"] * 2, ["ran"] * 2)


@pytest.mark.parametrize("last_words", ["", "NOTHING_TO_REPORT"])
async def test_a_job_that_presents_a_file_and_has_nothing_to_add_posts_the_file(
    hub, telegram, model, clock, last_words
):
    path = "/mnt/user-data/outputs/sales.csv"
    calls = [("write_file", {"path": path, "content": "a,b"}), ("present_files", {"paths": [path]})]
    model.play(*(Answer(tool=call) for call in calls), *[Answer(last_words)] * 5)
    await reply(telegram, "1", "/schedule at 9am send the sales as a file")
    await clock.reach(hub, "2027-03-01 09:00")
    assert ([each.file for each in telegram.bubbles["1"][1:]], states(hub)) == ([("sales.csv", b"a,b")], ["ran"])


@pytest.mark.parametrize(
    ("written", "posted"),
    [
        ("- web: NOTHING_TO_REPORT\n- db: **down** since 08:02", "- db: **down** since 08:02"),
        ("**Web:** NOTHING_TO_REPORT.\nThe disk is full.", "The disk is full."),
        ("Checked:\n- web: NOTHING_TO_REPORT\n- db: NOTHING_TO_REPORT", None),
        ("Status: NOTHING_TO_REPORT", None),
    ],
)
def test_s5_no_news_of_one_thing_does_not_hide_the_news_of_another(written, posted):
    assert without_marker(written) == posted


async def test_admins_hear_when_the_job_of_someone_who_has_left_stops_posting_to_a_group(hub, telegram, clock):
    await reply(telegram, "2", hub.service.admin_code)
    await reply(telegram, "9", "/status", "1", group=True)
    await reply(telegram, "1", "/remind every day at 9 stand-up --to telegram:-9")
    await reply(telegram, "1", "/remind every day at 9 pills")
    hub.config["channels"]["telegram"]["allowed_users"] = []
    hub.save()
    await clock.reach(hub, "2027-03-01 09:00")
    [told] = texts(telegram, "2")[1:]
    assert told.endswith("An admin can send /schedule take 1.")


async def test_a_digest_follows_a_group_that_becomes_a_supergroup(serve, telegram, model):
    hub = await serve(telegram)
    await reply(telegram, "1", hub.service.admin_code)
    await reply(telegram, "5", "/history on", "1", group=True)
    await reply(telegram, "1", "/schedule every day at 9 sum it up --chats telegram:-5")
    await telegram.say("5", "1", "", group=True, mention=False, migrate_to_chat_id=-6)
    await telegram.say("6", "2", "The office moves in May", group=True, mention=False)
    await until(lambda: hub.rows("SELECT 1 FROM chat_lines"))
    await reply(telegram, "1", "/schedule run 1")
    await hub.idle()
    assert "The office moves in May" in model.calls[0].text()


async def test_k1_a_persons_jobs_count_against_their_allowance(serve, telegram, model, clock):
    hub = await serve(telegram, timezone="UTC", budgets={"user_daily_tokens": 1})
    await reply(telegram, "1", "/schedule every 10m ref1x")
    for minute in (10, 20, 30):
        await clock.reach(hub, f"2027-03-01 08:{minute}")
    assert (states(hub), len(model.calls)) == (["ran", "failed", "failed"], 1)
    assert ["It returns at" in text for text in texts(telegram, "1")[1:]] == [False, True]
    assert "ack2x" in await reply(telegram, "2", "ref2x")
