"""Spellings of times, and when rules fall due."""

from datetime import UTC, datetime
from itertools import islice
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from commands.rules import next_after, rule_in_words, times_after
from commands.timezone import find_zone
from commands.voice import Refusal, Voice
from commands.when import read_when, read_when_first_or_last
from storage.schedules import Rule

BERLIN, NEW_YORK = "Europe/Berlin", "America/New_York"


def at(text, zone=BERLIN):
    return datetime.fromisoformat(text).replace(tzinfo=ZoneInfo(zone)).timestamp()


NOW = at("2027-03-03 15:00")  # a Wednesday


@pytest.mark.parametrize(
    ("spellings", "local"),
    [
        (
            "in 10m|10m|in 10 minutes|me in 10 mins to|in ten minutes|in 600s|10分钟后|十分钟后提醒我|ｉｎ １０ｍ"
            "|10分鐘後",
            "03-03 15:10",
        ),
        ("in 1h30m|in 1 hour and 30 minutes|in 1.5h|一个半小时后|in 90 min|in an hour and a half", "03-03 16:30"),
        ("in half an hour|半小时后|at 15:30|3:30pm|at 3.30 p.m.|下午三点半|today 15:30|今天15:30", "03-03 15:30"),
        (
            "9am|at 09:00|9:00|at 9 AM|tomorrow at 9|9am tomorrow|明天九点|明早9点|明天上午九点整|in 1 day at 9am",
            "03-04 09:00",
        ),
        (
            "tomorrow 18:30|at tomorrow 18:30|Thu 6:30pm|明晚六点半|明天 18：30|周四晚上6点30分|4 March 18:30",
            "03-04 18:30",
        ),
        (
            "at 2027-03-05 09:00|2027-03-05T09:00|March 5th, 9am|on Friday at 9|3月5日九点|后天早上9点|2027/3/5 9:00",
            "03-05 09:00",
        ),
        ("2027-03-05T08:00:00Z|2027-03-05 10:00+02:00|Friday 3am America/New_York|北京时间周五16点", "03-05 09:00"),
        ("25/12 9am|12/25/2027 9am|25.12.2027 09:00|at 25 Dec 9am|十二月二十五号九点", "12-25 09:00"),
        ("tonight at 9|今晚九点|at 9 in the evening|21:00", "03-03 21:00"),
        ("midnight|晚上十二点|12am|at 0:00", "03-04 00:00"),
        ("noon|中午十二点|12pm|明天上午12点|tomorrow 12 noon", "03-04 12:00"),
        (
            "Friday, March 12 at 9am|at 9am Friday March 12|Fri 12 March 9am|下週五9點|2027-03-12T03:00-05:00",
            "03-12 09:00",
        ),
        ("请在明天9点提醒我|明天提醒我9点|明天的9点|明天9点的时候提醒我|明天9点。|tomorrow 9am -", "03-04 09:00"),
        ("下周一九点一刻|monday 9:15|星期一9点15", "03-08 09:15"),
        ("Wednesday 9am|in 1w at 9am", "03-10 09:00"),
    ],
)
def test_ordinary_spellings_of_one_time(spellings, local):
    for spelling in spellings.split("|"):
        rule, rest = read_when(f"{spelling} 3 Things\nto do", BERLIN, NOW)
        assert (spelling, rule.at, rule.every, rule.cron, rest) == (
            spelling,
            at(f"2027-{local}"),
            0,
            "",
            "3 Things\nto do",
        )


@pytest.mark.parametrize(
    ("spellings", "words"),
    [
        (
            "every weekday at 9|weekdays 09:00|Mon-Fri 9am|every Monday to Friday at 9am|9am every weekday"
            "|cron 0 9 * * 1-5"
            '|cron "0 9 * * 1-5"|0 9 * * 1-5|工作日早上九点'
            "|每周一到周五9点|每个工作日 9:00",
            "every Mon-Fri at 09:00",
        ),
        ("every day at 9|daily 9am|每天九点|every morning at 9|at 9 every day", "every day at 09:00"),
        ("every day at 9am and 5pm|每天9点和17点|daily 9am, and 5pm|daily 9am & 5pm", "every day at 09:00, 17:00"),
        ("every Mon, Wed and Fri 18:30|每周一三五晚上六点半|每周一、周三、周五18:30", "every Mon, Wed, Fri at 18:30"),
        ("every Monday 9am|Mondays at 9|每周一九点|every week on Monday at 9", "every Mon at 09:00"),
        ("every month on the 1st at 9am|每月1号九点", "on day 1 of every month at 09:00"),
        ("every month on the 31st at 9am", "on day 31 of every month that has one, at 09:00"),
        ("every month on the last day at 9am|每月最后一天九点", "on the last day of every month at 09:00"),
        ("every hour|hourly|every 60m|每小时|每隔一个小时", "every 1 h"),
        ("every 2 weeks on Friday at 9am|every other week|每两周", "every 14 d"),
        (
            "cron */15 9-17 * * Mon-Fri",
            "Every 15th minute from 09:00 through 17:59 on Monday through Friday (`*/15 9-17 * * MON-FRI`)",
        ),
    ],
)
def test_ordinary_spellings_of_a_repeat(spellings, words):
    for spelling in spellings.split("|"):
        rule, rest = (
            read_when(f"{spelling}, daily standup", BERLIN, NOW)
            if "*" not in spelling
            else read_when(f"{spelling} daily standup", BERLIN, NOW)
        )
        assert (spelling, rule_in_words(rule, Voice("en")), rest) == (spelling, words, "daily standup")


@pytest.mark.parametrize(
    ("text", "rest"),
    [
        ("明天九点一起吃饭", "一起吃饭"),
        ("明天九点开会", "开会"),
        ("10分钟后喝水", "喝水"),
        ("at 18:00 today's report", "today's report"),
        ("at 18:00 tea time", "tea time"),
        ("at 18:00 休息时间", "休息时间"),
        ("tomorrow 9am weekly sync", "weekly sync"),
        ("every day at 7am morning run", "morning run"),
        ("at 9am evening report", "evening report"),
        ("at 19:30 evening walk", "evening walk"),
        ("tomorrow 9:00 20 push-ups", "20 push-ups"),
        ("at 9 25 Dec presents", "presents"),
        ("in 10m 5 minute break", "5 minute break"),
        ("in 1 hour a second coffee", "a second coffee"),
        ("at 9am on Sat swim", "swim"),
        ("明天下午3点到4点开会", "到4点开会"),
        ("明天九点前台取件", "前台取件"),
        ("in 2h before I forget", "before I forget"),
        ("in 10m -5% on shoes", "-5% on shoes"),
        ("every day at 9am list bugs except closed ones", "list bugs except closed ones"),
        ("at 9am finish the slides by Friday", "finish the slides by Friday"),
        ("at 9am Sat and Sun swim", "swim"),
    ],
)
def test_the_text_loses_none_of_its_words_to_the_time(text, rest):
    assert read_when(text, BERLIN, NOW)[1] == rest


@pytest.mark.parametrize(
    ("spellings", "reason"),
    [
        ("3/4 9am|03.04.2027 9am|next Friday 9am", "could mean two dates"),
        ("at 3|tomorrow at 5|明天三点|at 9|every day at 4|at 10 tomorrow evening", "morning or afternoon"),
        ("today 9am|2026-01-01 09:00|March 1 9am|in 0m|0001-01-01 09:00", "has passed"),
        ("every 30s|every second|每10秒|every 0m", "once a minute"),
        ("Feb 30 9am|25:00|at 9:75|13am|每月32号九点", "no such date"),
        ("cron 61 9 * * *|cron 0 9 * *|cron * * * * * *|cron 0 9 31 2 *|cron 0 0 9 * * 1-5", "cron line is wrong"),
        ("tomorrow|every Monday|明天", "what time of day"),
        ("soon|later|3 things|in a while", "cannot tell when"),
        ("9am PST|9am Europe/Atlantis", "do not know the time zone"),
        ("in 999999999d|9999-01-01 09:00|every 99999d", "ten years"),
        ("every 10m from 9 to 5|every day at 9 except Sunday|every 2h until Friday|每天9点到18点", "use a cron line"),
        ("tomorrow at 9 30|every day at 18 45|7:30 evening|Friday at 8 night", "two ways"),
        ("every Friday at midnight", "which day"),
        ("every day at 5:30|tomorrow 3:30|at 11:30 tomorrow night|at 9:30 every evening", "morning or afternoon"),
        ("每天晚上8点和10点|every evening at 7 and 9|at 8 tomorrow at night", "morning or afternoon"),
        ("at 9am on the 15th|at 9am next week|Friday 9am next week|at 9am in 3 days", "part of"),
        ("at 9am, every day|at 9am every 2 weeks|at 9am every other Monday|March 5 9am every year", "part of"),
        ("every day at 9am on weekdays|every Monday at 9am and Friday at 5pm|每天早上9点晚上9点", "part of"),
        ("in 2 days, at 9am|every 2 weeks Friday 9am|每两周周五9点|every hour at :30|every 10m for 1 hour", "part of"),
        ("at 9am sun cream|9am SAT practice|at 18:00 sun-dried tomatoes", "part of"),
        ("tomorrow 9:00-10:00|tomorrow 7:30 - 8:30pm|tomorrow 7:30 to 9pm|2027-03-05 09:00-10:00", "part of"),
        ("明天九点差十分|明天9点过5分|in a day or two", "part of"),
        ("10 minutes before 5pm|1 hour before the|3 days ago|10分钟前|2周后的周五9点|下午4点 周五的报告", "part of"),
        ("every hour on the hour|every 10m 3 times|every day at 9am this week|every day at 9am till Friday", "part of"),
        ("every day at 9am (except weekends)|every day at 9am, skip weekends|每天9点打卡，周末除外", "part of"),
        ("in 1h30|in 2 hours 30|明天10点301会议室|明天上午10点15楼|明天10点20人聚餐", "two ways"),
        ("tomorrow at 10 to 5|tomorrow at 20 past 9|tomorrow at 7 to 9pm", "two ways"),
        ("每隔一天9点|每隔两天", "how many days"),
        ("Friday March 11 9am", "no such date"),
        ("tomorrow 9am London time|9am Pacific time|明天9点北京时间|9am (UTC)|9am AEST", "part of"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_refused_with_the_reason(spellings, reason):
    for spelling in spellings.split("|"):
        with pytest.raises(Refusal, match=reason):
            pytest.fail(f"{spelling}: {read_when(f'{spelling} call', BERLIN, NOW)}")


PIECES = "in at every cron on and the of day 0 1 9 12 24 31 60 2027 - / : . , * m h d am pm mon fri march"
PIECES += " 每 周 一 十 半 点 月 号 后 明 晚 刻 零 ٣ ² utc +"


@given(st.lists(st.sampled_from([*PIECES.split(), " ", " ", " "]), max_size=12).map("".join) | st.text())
def test_any_text_gives_a_rule_for_the_future_or_a_refusal(text):
    try:
        rule, rest = read_when(text, BERLIN, NOW)
    except Refusal:
        return
    assert next_after(rule, NOW) > NOW
    assert text.strip().endswith(rest)


@pytest.mark.parametrize(
    ("spelling", "zone", "after", "expected"),
    [
        ("cron 0 9 * * 1-5", BERLIN, "2027-03-26 09:00", ["03-29 07:00"]),
        ("cron 0 9 * * 1-5", BERLIN, "2027-10-29 09:00", ["11-01 08:00"]),
        ("cron 30 2 * * *", NEW_YORK, "2027-03-13 02:30", ["03-14 07:00", "03-15 06:30"]),
        ("cron 30 1 * * *", NEW_YORK, "2027-11-06 01:30", ["11-07 05:30", "11-08 06:30"]),
        ("in 2 hours", NEW_YORK, "2027-03-14 01:00", ["03-14 08:00"]),
        ("every 1d", NEW_YORK, "2027-03-12 09:00", ["03-13 14:00", "03-14 13:00"]),
        ("cron 0 9 13 * 5", "UTC", "2027-04-08 00:00", ["04-09 09:00", "04-13 09:00"]),
    ],
)
def test_s1_time_zones_and_clock_changes(spelling, zone, after, expected):
    rule, _ = read_when(spelling, zone, at(after, zone))
    times = islice(times_after(rule, at(after, zone)), len(expected))
    assert [f"{datetime.fromtimestamp(each, UTC):%m-%d %H:%M}" for each in times] == expected


def test_s1_a_restart_in_the_repeated_hour_does_not_fire_again():
    assert next_after(Rule(NEW_YORK, cron="30 1 * * *"), at("2027-11-07 06:10", "UTC")) == at("2027-11-08 06:30", "UTC")


def test_skipped_dates_are_local_and_a_long_span_is_jumped():
    rule = Rule(BERLIN, cron="* * * * *", skip=("2027-03-03", "2027-03-04..2100-01-01"))
    assert next_after(rule, NOW) == at("2100-01-02 00:00")


def test_zones_by_name_city_or_offset():
    names = ("europe/berlin", "New York", "北京时间", "UTC+8", "utc")
    assert [find_zone(name) for name in names] == [BERLIN, NEW_YORK, "Asia/Shanghai", "Etc/GMT-8", "UTC"]


@pytest.mark.parametrize(
    "text",
    [
        *("at 6pm call mum tomorrow", "at 9am take pills every day", "明天 9:00 下午 开会", "9点 每月1号和15号 交租"),
        *("at 9am call Bo on March 12", "at 9am call Bo this Friday", "at 9am call Bo in 3 days"),
        *("at 9am pay rent on the 15th", "every day at 9am take pills until Friday"),
    ],
)
def test_a_time_that_goes_on_after_its_text_is_refused(text):
    with pytest.raises(ValueError, match="looks like part of the time"):
        read_when(text, "UTC", 1_800_000_000)


@pytest.mark.parametrize("text", ["at 6pm write the agenda for tomorrow", "in 10m check the weather tomorrow"])
def test_a_text_may_end_in_a_day(text):
    assert read_when(text, "UTC", 1_800_000_000)[1].endswith("tomorrow")


@pytest.mark.parametrize("task", ["call mum", "take out the bins", "Buy 3 eggs for Bo"])
@pytest.mark.parametrize(
    "when", ["at 5pm", "in 10m", "tomorrow at 9am", "at 9am tomorrow", "every weekday at 9am", "on March 12 at 18:30"]
)
def test_the_time_may_come_last(task, when):
    assert read_when_first_or_last(f"me to {task} {when}.", BERLIN, NOW) == (read_when(when, BERLIN, NOW)[0], task)


@pytest.mark.parametrize(
    "text",
    [
        *("call mum at 5", "call mum next Friday at 5pm", "call mum at 5pm or at 6pm", "call mum at 5pm about it"),
        *("tell Bo tomorrow that we meet at 5pm", "pay rent on the 1st at 9am", "clean up this weekend at 9am"),
        *("move the meeting to 5pm", "book a room for tomorrow 9am", "run 5m", "call mum in March at 9am"),
        *("call mum every other Friday at 5pm", "call mum on 3/4 at 5pm", "call mum 1 hour before the talk at 5pm"),
        *("take pills every day at 9am until Friday", "call mum next week at 5pm", "word " * 9000 + "at 5pm"),
    ],
    ids=lambda text: text[:50],
)
def test_a_time_that_comes_last_must_be_the_only_one_and_certain(text):
    with pytest.raises(Refusal):
        read_when_first_or_last(text, BERLIN, NOW)
