"""Everything said carries a secret that names its place, and no request may hold one from elsewhere."""

import random
import re

import pytest

from tests.harness import reply, until
from tests.memory.helpers import extracts, link, use

SECRET = re.compile(r"secret(\w+?)x\d+")
SAID = re.compile(r"(?m)^\d+\. .*(topic secret\w+)")
ENDED_BUT_UNREAD = """SELECT 1 FROM transcript t
    WHERE thread_id NOT IN (SELECT max(id) FROM threads GROUP BY conversation_id)
    AND 2 > (SELECT count(*) FROM memory_cursors c WHERE c.thread_id = t.thread_id AND last_row >= t.id)"""


@pytest.mark.parametrize("seed", range(3))
async def test_no_fact_or_past_message_reaches_a_request_outside_its_audience(
    serve, telegram, slack, model, prompt_background, seed
):
    hub = await serve(telegram, slack)
    extracts(model, lambda text: {"facts": [{"text": f"said {m[1]}", "message": 1} for m in SAID.finditer(text)]})
    # Slack's user 1 is not Telegram's.
    places = {
        "ana": (telegram, "1", "1", False),
        "bo": (telegram, "2", "2", False),
        "twin": (slack, "1", "1", False),
        "team": (telegram, "8", "1", True),
        "club": (telegram, "9", "2", True),
    }
    chance, linked, recalled = random.Random(seed), False, set()
    for step in range(60):
        if step in (20, 40):
            await (reply(slack, "1", "!connect undo") if linked else link(telegram, slack, "1", "1"))
            linked = not linked
        platform, chat, user, group = places[name := chance.choice([*places])]
        words, verb = f"topic secret{name}x{step}", "!" if platform is slack else "/"
        model.calls.clear()
        shown = ""
        match chance.choice(["say", "add", "remember", "search", "list"]):
            case "say":
                await reply(platform, chat, words, user, group=group)
            case "add":
                await reply(platform, chat, f"{verb}memory add {words}", user, group=group)
            case "remember":
                await use(platform, model, chat, "remember", user, group=group, fact=words, replaces=[step // 3])
            case "search":
                await use(platform, model, chat, "search_memory", user, group=group, query="topic")
            case "list":
                shown = await reply(platform, chat, f"{verb}memory search topic", user, group=group)
        if chance.random() < 0.4:
            await reply(platform, chat, f"{verb}new", user, group=group)
            await until(lambda: not hub.rows(ENDED_BUT_UNREAD))
        allowed = {"ana", "twin"} if linked and name in ("ana", "twin") else {name}
        sent = str([call.body["messages"] for call in model.calls])
        assert set(SECRET.findall(sent + shown)) <= allowed, f"step {step}"
        recalled |= {kind for kind in ("From your memory", "Conversation of", "said topic") if kind in sent}
    assert len(recalled) == 3
