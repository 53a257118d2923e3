"""Making and changing jobs, by command, in plain words and from the terminal."""

import json

import pytest

from commands.schedules import read_request
from storage import people
from tests.harness import reply, texts, until
from tests.simulators.model import Answer


def make_admin(hub, user):
    account = hub.service.links.chats[0].account
    return hub.service.db.write(people.pair, account, user, f"Person{user}", "admin")


async def test_s1_the_confirmation_has_the_rule_the_zone_and_three_times(hub, telegram):
    assert "do not know the time zone" in await reply(telegram, "1", "/timezone Mars/Olympus")
    assert "Europe/Berlin" in await reply(telegram, "1", "/timezone berlin")
    told = await reply(telegram, "1", "/schedule Mon-Fri 9am run git log --oneline —skip 2027-03-03..2027-03-04")
    assert "every Mon-Fri at 09:00 (Europe/Berlin)" in told
    assert "run git log --oneline\n" in told
    assert "Next: Tue 2027-03-02 09:00; Fri 2027-03-05 09:00; Mon 2027-03-08 09:00" in told
    told = await reply(telegram, "2", "/remind 每天早上九点提醒我喝水 --zone 北京", language="zh")
    assert ("每天 09:00" in told, "周二 2027-03-02 09:00" in told) == (True, True)


REFUSED = [
    ("/schedule in 10m", "say what to do"),
    ("/remind in 1m " + "x" * 8001, "up to 8000"),
    ("/schedule in 1m x --zone Narnia", "Europe/Berlin"),
    ("/schedule in 1m x --to telegram:2", "know no chat"),
    ("/schedule in 1m x --to #nowhere", "know no chat"),
    ("/schedule in 1m x --feeds FEEDS/gone", "HTTP 503"),
    ("/schedule in 1m x --skip christmas", "dates to skip"),
    ("/schedule in 1m x --skip 2027-03-01", "never run"),
    ("/schedule in 1m x --late soon", "length of time"),
    ("/remind in 1m x --feeds FEEDS/news", "only posts its text"),
    ("/schedule in 1m x" + " --to me" * 7000, "at most 50000"),
    ("/remind in 1h lunch —text Bo first", "given twice"),
    ("/schedule pause", "Add its number"),
    ("/remind take out the bins", "cannot tell when"),
    ("/remind tomorrow 9:00-10:00 meeting", "part of the time"),
    ("/schedule in 1m x --tools github_*", "full name"),
    ("/schedule delete 1 2", "Nothing was done"),
    ("/schedule delete 1", "no job 1"),
    ("/schedule all", "Only an admin"),
]


async def test_bad_input_is_refused_with_the_reason(hub, telegram, feeds):
    await reply(telegram, "2", "/remind in 1h theirs")
    for text, reason in REFUSED:
        assert reason in await reply(telegram, "1", text.replace("FEEDS", feeds.url)), text[:60]
    assert hub.rows("SELECT state FROM schedules") == [{"state": "active"}]


async def test_too_many_jobs(serve, telegram):
    hub = await serve(telegram, schedules={"max_per_person": 1})
    await reply(telegram, "1", "/remind in 1h one")
    assert "may have 1 jobs" in await reply(telegram, "1", "/remind in 1h two")
    assert len(hub.rows("SELECT 1 FROM schedules")) == 1


async def test_edit_pause_resume_and_run_now(hub, telegram, clock):
    await reply(telegram, "1", "/remind every day at 9 tea")
    assert "every day at 10:00" in await reply(telegram, "1", "/schedule edit 1 every day at 10am --text coffee")
    assert "(Asia/Tokyo)" in await reply(telegram, "1", "/schedule edit 1 --zone Tokyo")
    await reply(telegram, "1", "/schedule pause 1")
    await clock.reach(hub, "2027-03-02 01:00")
    assert "coffee · Paused" in await reply(telegram, "1", "/schedule")
    assert "Next: Wed 2027-03-03 10:00" in await reply(telegram, "1", "/schedule resume 1")
    await reply(telegram, "1", "/schedule run 1")
    await hub.idle()
    await clock.reach(hub, "2027-03-03 01:00")
    assert texts(telegram, "1").count("⏰ coffee") == 2


async def test_a_private_job_is_not_shown_in_a_group(hub, telegram):
    await reply(telegram, "1", "/remind in 1h see the doctor")
    for text in ("/schedule", "/schedule show 1", "/schedule history 1"):
        assert "doctor" not in await reply(telegram, "9", text, "1", group=True)


async def test_a_preview_is_private_and_uses_nothing_up(hub, telegram, model, clock, feeds):
    feeds.items["news"] = ["Comet seen"]
    model.play(Answer("Draft"), Answer("Final"))
    await reply(telegram, "9", f"/schedule at 9am sum up --feeds {feeds.url}/news", "1", group=True)
    assert "in private first" in await reply(telegram, "9", "/schedule preview 1", "1", group=True)
    await reply(telegram, "1", "/status")
    await reply(telegram, "9", "/schedule preview 1", "1", group=True)
    await telegram.wait_for("1", "Draft")
    await clock.reach(hub, "2027-03-01 09:00")
    assert (texts(telegram, "9")[3:], "Comet seen" in model.calls[1].text()) == (["Final"], True)


async def test_a_job_changes_hands_only_when_it_is_taken(hub, telegram, clock):
    await reply(telegram, "2", "/status")
    await reply(telegram, "1", "/remind every day at 9 water the plants")
    assert "no job 1" in await reply(telegram, "2", "/schedule take 1")
    assert "can now take" in await reply(telegram, "1", "/schedule hand 1 to person2")
    await clock.reach(hub, "2027-03-01 09:00")
    assert "Offered to you" in await reply(telegram, "2", "/schedule list")
    await reply(telegram, "2", "/schedule take 1")
    await clock.reach(hub, "2027-03-02 09:00")
    assert [telegram.transcript(chat).count("⏰") for chat in "12"] == [1, 1]
    assert "no job 1" in await reply(telegram, "1", "/schedule delete 1")


async def test_the_workspaces_job_outlasts_its_maker_and_spends_no_ones_allowance(serve, telegram, model, clock):
    hub = await serve(telegram, timezone="UTC", budgets={"user_daily_tokens": 0})
    await make_admin(hub, "2")
    await reply(telegram, "9", "/schedule every day at 9 ref1x", "1", group=True)
    assert "Only an admin" in await reply(telegram, "9", "/schedule hand 1 workspace", "1", group=True)
    assert "Only its owner" in await reply(telegram, "9", "/schedule edit 1 --text other", "2", group=True)
    assert "belongs to the workspace" in await reply(telegram, "9", "/schedule hand 1 workspace", "2", group=True)
    hub.config["channels"]["telegram"]["allowed_users"] = []
    hub.save()
    await clock.reach(hub, "2027-03-01 09:00")
    assert "ack1x" in texts(telegram, "9")[-1]


async def test_in_plain_words_with_the_local_time_outside_the_cached_prefix(hub, telegram, model, clock):
    await reply(telegram, "1", "hello")
    await reply(telegram, "1", "/timezone Asia/Tokyo")
    call = ("schedule", {"action": "remind", "when": "every weekday at 9am", "text": "stand-up", "to": "", "job": 0})
    model.play(Answer(tool=call), Answer("Set."))
    assert "every Mon-Fri at 09:00 (Asia/Tokyo)" in await reply(telegram, "1", "remind me of the stand-up")
    await hub.idle()
    before, after = model.calls[:2]
    assert after.body["messages"][:2] == before.body["messages"]
    assert "Asia/Tokyo" in after.body["messages"][-1]["content"]
    assert len(json.dumps({"type": "function", "function": after.tools["schedule"]}, separators=(",", ":"))) <= 1100
    await clock.reach(hub, "2027-03-02 00:00")
    assert texts(telegram, "1")[-1] == "⏰ stand-up"


@pytest.mark.parametrize("why", ["tainted", "tools"])
async def test_the_model_needs_approval_after_reading_the_web_or_to_approve_tools(hub, telegram, model, feeds, why):
    add = {"action": "add", "when": "in 1h", "text": "work"} | ({"tools": "bash"} if why == "tools" else {})
    fetch = [Answer(tool=("web_fetch", {"url": f"{feeds.url}/news"}))] * (why == "tainted")
    model.play(*fetch, Answer(tool=("schedule", add)))
    assert "needs your approval" in await reply(telegram, "1", "go")
    await hub.idle()
    assert not hub.rows("SELECT 1 FROM schedules")
    await telegram.say("1", "1", "/approve")
    await until(lambda: hub.rows("SELECT 1 FROM schedules"))


async def test_the_terminal_manages_jobs_and_alone_fires_none_of_a_chats(serve, telegram, clock):
    hub = await serve(telegram, timezone="UTC")
    clock.set("2020-01-01 08:00")
    await reply(telegram, "1", "/remind every 1m overdue")
    code, out, _ = await hub.cli("schedule", "remind", "in", "1m", "from", "the", "shell", "--to", "telegram:1")
    assert (code, "Posts to: telegram:1" in out) == (0, True)
    await hub.stop()
    code, out, _ = await hub.cli("schedule", "list")
    assert (code, "overdue" in out, "from the shell" in out) == (0, True, True)
    assert not hub.rows("SELECT 1 FROM schedule_runs")


async def test_an_admin_cannot_preview_the_workspaces_job_of_a_chat_that_they_are_not_in(serve, slack, model):
    slack.room("8", "board", ["1"], private=True)
    hub = await serve(slack)
    for user in ("U1", "U2"):
        await make_admin(hub, user)
    await slack.say("8", "1", "We are selling the company", group=True, mention=False)
    await reply(slack, "1", "!schedule every 1d sum up --chats #board --to #board")
    await reply(slack, "1", "!schedule hand 1 workspace")
    told = await reply(slack, "2", "!schedule preview 1")
    await hub.idle()
    assert ("is not in #board" in told, model.calls) == (True, [])
    await reply(slack, "1", "!schedule preview 1")
    await until(lambda: model.calls)


async def test_undelivered_text_of_the_workspaces_job_is_not_for_every_admin(hub, telegram, model, clock):
    for user in "12":
        await make_admin(hub, user)
    model.play(Answer("We are selling"))
    await reply(telegram, "9", "/schedule every day at 9 sum up", "1", group=True)
    await reply(telegram, "9", "/schedule hand 1 workspace", "1", group=True)

    async def refuse(method, params):
        return (400, "Bad Request: chat not found") if str(params.get("chat_id")) == "-9" else None

    await reply(telegram, "1", "/status")
    telegram.intercept = refuse
    await clock.reach(hub, "2027-03-01 09:00")
    await telegram.wait_for("1", "not delivered")
    assert ["selling" in await reply(telegram, user, "/schedule history 1") for user in "12"] == [True, False]


async def test_the_workspaces_job_spends_nothing_on_a_channel_that_is_off(serve, slack, telegram, model, clock):
    hub = await serve(telegram, slack, timezone="UTC")
    account = next(link.account for link in hub.service.links.chats if link.name == "telegram")
    await hub.service.db.write(people.pair, account, "1", "Person1", "admin")
    await reply(telegram, "9", "/schedule every day at 9 work", "1", group=True)
    assert "belongs to the workspace" in await reply(telegram, "9", "/schedule hand 1 workspace", "1", group=True)
    await hub.idle()
    await hub.stop()
    del hub.config["channels"]["telegram"]
    hub.save()
    await hub.start()
    await clock.reach(hub, "2027-03-01 09:00", wait=False)
    ended = await until(lambda: hub.rows("SELECT state FROM schedule_runs WHERE state != 'open'"))
    assert (ended, model.calls) == ([{"state": "failed"}], [])


async def test_a_job_taken_in_a_chat_that_it_posts_to_posts_there_once(serve, slack, clock):
    slack.room("9", "eng", ["1", "2"])
    hub = await serve(slack, timezone="UTC")
    await reply(slack, "2", "!status")
    await reply(slack, "1", "!remind every day at 9 stand-up --to here, #eng")
    await reply(slack, "1", "!schedule hand 1 U2")
    await slack.slash("9", "2", "/hubbub", "schedule take 1", group=True)
    await until(lambda: hub.rows("SELECT 1 FROM schedules WHERE offered_to IS NULL"))
    await clock.reach(hub, "2027-03-01 09:00")
    assert [slack.transcript(chat).count("⏰") for chat in "192"] == [0, 1, 1]


async def test_a_job_made_in_a_group_for_its_owner_alone_can_be_taken(hub, telegram, clock):
    for user in "12":
        await reply(telegram, user, "/status")
    await reply(telegram, "9", "/remind every day at 9 stand-up --to me", "1", group=True)
    await reply(telegram, "1", "/schedule hand 1 person2")
    assert "Posts to: here" in await reply(telegram, "2", "/schedule take 1")
    await clock.reach(hub, "2027-03-01 09:00")
    assert [telegram.transcript(chat).count("⏰") for chat in "192"] == [0, 0, 1]


@pytest.mark.parametrize(
    ("given", "kept"), [('"say hi"', "say hi"), ('say "hi"', 'say "hi"'), ("“a” or “b”", "“a” or “b”")]
)
def test_only_quotes_around_a_whole_option_are_dropped(given, kept):
    assert read_request(f"in 1h --text {given}", "remind").options == {"text": kept}


async def test_taking_a_job_that_was_made_in_a_group_makes_nobody_a_member_of_it(hub, telegram):
    await reply(telegram, "2", "/status")
    await reply(telegram, "1", "/status")
    await reply(telegram, "9", "/remind every day at 9 stretch --to me", "1", group=True)
    await reply(telegram, "1", "/schedule hand 1 2")
    await reply(telegram, "2", "/schedule take 1")
    await reply(telegram, "2", "/schedule run 1")
    await telegram.wait_for("2", "⏰ stretch")
    await hub.idle()
    assert "know no chat" in await reply(telegram, "2", "/remind in 1h hello --to telegram:-9")


async def test_a_reminder_is_taken_with_its_time_last(hub, telegram, clock):
    assert "17:00" in await reply(telegram, "1", "/remind me to call mum at 5pm")
    await clock.reach(hub, "2027-03-01 17:00")
    assert telegram.transcript("1").endswith("⏰ call mum")
    assert await reply(telegram, "1", "/schedule pause 1") == "It has no further runs."
