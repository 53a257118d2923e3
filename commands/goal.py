"""/goal."""

from sqlalchemy import Connection

from agent import prompt
from commands.registry import Context, Reply, command
from commands.voice import later, literal
from storage import conversations, goals, inbox
from storage.goals import Goal

MOST_CONTINUATIONS = 8
MOST_CHARACTERS = 4000
_NONE = later("No goal is set. Send {p}goal and what should be true in the end.")
_IN_CHINESE = {"清除": "clear", "暂停": "pause", "继续": "resume", "恢复": "resume"}
_SURELY_NO_GOAL = {"stop", "cancel", "status", "show", "help", "off", "delete", "list", "done", "reset", "remove", "?"}
_SURELY_NO_GOAL |= {"停止", "取消", "删除", "状态", "查看", "帮助"}
_STATES = {"active": later("Working on it"), "paused": later("Paused"), "met": later("Met")}


def _verb(text: str) -> str:
    verb = text.lower().rstrip(".!。！")  # as phones end a line
    return _IN_CHINESE.get(verb, verb)


@command(
    "goal",
    later("[text | clear | pause | resume]"),
    waits=bool,
    asks_model=lambda text: _verb(text) not in ("clear", "pause"),
)
async def goal(ctx: Context, text: str) -> str | Reply | None:
    """Set or manage what this thread works towards"""
    say, here, verb = ctx.voice.say, ctx.conversation.id, _verb(text)
    if len(text) > MOST_CHARACTERS:
        return Reply(say("A goal may have at most {count} characters.", count=MOST_CHARACTERS), failed=True)
    if not text:
        if not (now := await ctx.db.read(goals.of, await ctx.db.read(conversations.current_thread, here))):
            return say(_NONE)
        state = f"{say(_STATES[now.state])} ({now.continuations}/{MOST_CONTINUATIONS})"
        return f"{state}: {literal(now.text)}\n{literal(now.evidence)}".strip()
    if verb in _SURELY_NO_GOAL:
        return ctx.usage("goal")

    def change(db: Connection) -> str | Reply | None:
        thread = conversations.current_thread(db, here) or conversations.new_thread(db, here)
        now = goals.of(db, thread)
        if now and now.state != "met" and not ctx.has_say_over(now.person_id):
            return Reply(say("Only the person who set the goal, or an admin, can change it."), failed=True)
        if (not now and verb == "clear") or ((not now or now.state == "met") and verb in ("pause", "resume")):
            return Reply(say(_NONE), failed=True)
        inbox.stop_goal_checks(db, here)
        if verb == "clear":
            goals.clear(db, thread)
            return say("The goal is cleared.")
        if now and verb == "pause":
            goals.save(db, now._replace(state="paused"))
            return say("The goal is paused. {p}goal resume goes on.")
        resumed = now and verb == "resume"
        goals.save(db, Goal(thread, ctx.person.id, now.text if now and resumed else text))
        request = prompt.RESUME_GOAL if resumed else prompt.START_GOAL.format(goal=text)
        inbox.hand_to_agent(db, inbox.get(db, ctx.inbox_id), ctx.person.id, text=request)
        return None

    return await ctx.db.write(change)
