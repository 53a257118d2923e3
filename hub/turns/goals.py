"""Carries a goal on from turn to turn. Each check is an inbox row, so a goal survives restarts."""

from collections.abc import Sequence
from typing import Any

import structlog
from sqlalchemy import Connection

from agent import prompt
from agent.budgets import Meter, OverBudget
from agent.contract import Requester, Stored
from agent.judge import Verdict, judge
from agent.models import ModelError
from agent.toolset import Resources, Toolset, scrubbed
from agent.transcript import marks_in
from commands.goal import MOST_CONTINUATIONS
from commands.voice import Voice, later, literal
from hub import access, logs, records
from hub.config.live import Config
from hub.records import Recipient
from storage import asks, conversations, goals, inbox, people, turns
from storage.conversations import Conversation
from storage.goals import Goal
from storage.inbox import Message

log = structlog.get_logger()
MOST_STALLS = 2
JUDGED_ROWS = 80
PAUSED = later("The goal is paused. {p}goal resume goes on.")
_HELD_UP = later("The goal waits for {p}approve {number} or {p}deny {number}.")
_ENDINGS = {
    "met": later("The goal is met."),
    "needs_user_input": later("The goal needs your answer before I can go on."),
    "external_wait": later("I have to wait for something outside this chat."),
    "run_failed": later("Errors keep me from going on."),
    "missing_evidence": later("I cannot tell from here whether the goal is met."),
    "stalled": later("Two turns in a row brought no progress."),
    "exhausted": later("I have continued {count} times, which is the limit."),
    "over_budget": later("The budget is used up."),
    "shut_out": later("Whoever set the goal no longer has access here."),
    "unjudged": later("The check of the goal keeps failing."),
}


def after_turn(db: Connection, here: Conversation, turn: turns.Turn, ending: str, voice: Voice) -> str:
    """In the transaction that closes a turn: queue the goal's check, or say why the goal stands still."""
    goal = goals.active(db, turn.thread_id)
    if not goal or goal.person_id != turn.person_id:
        return ""
    inbox.stop_goal_checks(db, here.id)
    if ask := next((ask for ask in asks.open_in(db, here.id) if ask.person_id == goal.person_id), None):
        return voice.say(_HELD_UP, number=ask.id) if ask.body["calls"] else ""  # the turn after their answer is judged
    if ending in ("answered", "cut_short", "step_limit"):
        body = {key: value for key, value in inbox.get(db, turn.inbox_id).body.items() if key in records.ADDRESSING}
        inbox.add(db, (here.account.id, here.chat, f"goal:{turn.id}"), here.id, goal.person_id, "goal", body)
    elif ending != "waiting":
        goals.save(db, goal._replace(state="paused"))
        return voice.say(PAUSED)
    return ""


async def check(
    resources: Resources, toolsets: Sequence[Toolset], here: Conversation, row: Message, config: Config
) -> None:
    """Judge the goal, then make the row its continuation or close it with one message."""
    db, message = resources.db, records.inbound(row)
    thread = await db.read(conversations.current_thread, here.id)
    if not (thread and (goal := await db.read(goals.active, thread))):
        await db.write(inbox.close, row.id)
        return
    owner = await db.read(people.get, goal.person_id)
    to = Recipient.answering(
        message, here, row.id, owner.language, message.sender.locale, owner.locale, config.settings.language
    )
    who = Requester.of(here, owner)
    rows = await scrubbed(toolsets, who, await db.read(turns.last_entries, thread, JUDGED_ROWS))
    meter = Meter(db, resources.settings, who)
    try:
        if not await db.read(access.may_go_on, config, here, owner.id):
            ending, after = "shut_out", goal._replace(evidence="")
        elif chain := resources.models().chain(await db.read(turns.last_model, thread)):
            verdict = await judge(chain[0], meter, goal.text, goal.evidence, rows)
            ending, after = _advance(goal, verdict, _repeats_itself(rows))
        else:
            raise ModelError("no_model", "no model is set up")
    except (OverBudget, ModelError) as error:
        log.warning("the goal could not be judged", reason=logs.reason(error))
        ending, after = "over_budget" if isinstance(error, OverBudget) else "unjudged", goal._replace(evidence="")

    def conclude(db: Connection) -> None:
        if goals.active(db, thread) != goal or inbox.get(db, row.id).state != "waiting":
            return  # it was stopped meanwhile
        say, evidence = to.voice.say, literal(after.evidence)
        if not ending:
            if inbox.head(db, here.id)[0].id == row.id:  # else someone has written, and goes first
                goals.save(db, after)
                inbox.hand_to_agent(db, row, goal.person_id, **_continuation(after, rows))
                step = say("Not there yet ({count} of {most}).", count=after.continuations, most=MOST_CONTINUATIONS)
                to.queue(db, f"{step} {evidence}")
            return
        state = {"met": "met", "needs_user_input": "active"}.get(ending, "paused")
        goals.save(db, after._replace(state=state, continuations=goal.continuations))
        inbox.close(db, row.id)
        parts = (say(_ENDINGS[ending], count=MOST_CONTINUATIONS), evidence, say(PAUSED) * (state == "paused"))
        to.queue(db, " ".join(filter(None, parts)), "notice")

    await db.write(conclude)


def _advance(goal: Goal, verdict: Verdict, repeated: bool) -> tuple[str, Goal]:
    """How the goal ends, or "" to continue, and the goal as it then stands."""
    stalled = goal.continuations and (repeated or not verdict.progress)
    goal = goal._replace(evidence=verdict.evidence[:300], stalls=goal.stalls + 1 if stalled else 0)
    if verdict.verdict != "goal_not_met_yet":
        return verdict.verdict, goal
    if goal.stalls >= MOST_STALLS:
        return "stalled", goal
    if goal.continuations >= MOST_CONTINUATIONS:
        return "exhausted", goal
    return "", goal._replace(continuations=goal.continuations + 1)


def _repeats_itself(rows: Sequence[Stored]) -> bool:
    """Whether the last turn said and did just what the one before it did, whatever the judge thinks."""
    doings: dict[int, list[object]] = {}
    for row in (row for row in rows if row.role == "assistant"):
        calls = [(call["name"], call["args"]) for call in row.body.get("calls", ())]
        doings.setdefault(row.turn_id, []).append((row.body.get("text"), calls))
    latest = list(doings.values())[-2:]
    return len(latest) == 2 and latest[0] == latest[1]


def _continuation(goal: Goal, rows: Sequence[Stored]) -> dict[str, Any]:
    # No person has spoken since, so what limited or tainted the last turn still does.
    marks = marks_in([row for row in rows if row.turn_id == rows[-1].turn_id])
    return {
        "text": prompt.CONTINUE.format(evidence=prompt.quoted(goal.evidence)),
        "extra": {"note": True, "marks": marks},
    }
