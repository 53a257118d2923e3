"""The tool with which our model hands a task to an outside agent."""

import hashlib
import json
import secrets
from collections.abc import Iterable
from typing import Any

from agent.contract import Entry
from agent.kept import key_for
from agent.outside.notices import Declined
from agent.outside.sessions import MARK, TOOL, Sessions, is_steered
from agent.prompt import AWAITING_APPROVAL
from agent.tools.base import Approval, Arguments, Context, Question, Result, ToolError, tool
from agent.toolset import Offer, Scope
from agent.transcript import UNTRUSTED, note_entry


def _may_be_steered(context: Context, arguments: Arguments) -> bool:
    """Text from outside, anywhere in the thread, or another person in a group could have written the task."""
    return context.scope.turn.group or is_steered(context.scope.thread_marks(UNTRUSTED))


def _settled() -> dict[str, list[str]]:
    return {MARK: [secrets.token_hex(8)]}


def _exactly(action: dict[str, Any]) -> str:
    """As a code block, with nothing that could hide from the reader or end it."""
    shown = json.dumps(action, ensure_ascii=False, indent=1)
    shown = "".join(c if c == "\n" or (c.isprintable() and c != "`") else f"\\u{ord(c):04x}" for c in shown)
    return f"```json\n{shown}\n```"


class Delegating:
    """A request for permission holds the call for approval. When that runs again, it answers the request."""

    def __init__(self, sessions: Sessions) -> None:
        self.sessions = sessions
        self._tools = (tool(read_only=False, guard=_may_be_steered)(self.outside_agent),)

    async def offer(self, scope: Scope) -> Offer:
        agents = scope.settings.outside
        if scope.subagent or not (names := await self.sessions.open_to(scope.turn.requester, agents)):
            return Offer()
        listed = "\n".join(f"- {name}: {agents.agents[name].description}".rstrip(": ") for name in names)
        return Offer(self._tools, f"Outside agents:\n{listed}" if scope.profile.allows_tool(TOOL) else "")

    async def brief(self, scope: Scope) -> Iterable[Entry]:
        """A denial runs no call, so the agent hears of it here."""
        answers = [row.body for row in scope.rows if MARK in row.body.get("marks", ())]
        if len(answers) != 1 or "approved" in answers[0] or " " not in (last := answers[0]["marks"][MARK][-1]):
            return ()
        token, name, _ = last.split(" ")
        key = key_for(scope.turn, name)
        if request := self.sessions.waiting(scope.turn, name, scope.settings.outside, token):
            request.allowed.set_result(False)
            if (session := self.sessions.kept.get(key)) and not await session.cancel():
                self.sessions.kept.drop(*key)
        return [note_entry("", _settled())]

    async def outside_agent(self, context: Context, agent: str, task: str) -> Result:
        """Have an outside agent do a task and report back. It sees only the task, its earlier ones, and the files."""
        scope, turn, settings = context.scope, context.scope.turn, context.scope.settings.outside
        if agent not in (names := await self.sessions.open_to(turn.requester, settings)) or not task.strip():
            raise ToolError(f"Give a task, and one of these agents: {', '.join(names)}")
        call = f"{agent} {hashlib.sha256(task.encode()).hexdigest()[:16]}"
        token, _, held = ["", *scope.marks(MARK)][-1].partition(" ")
        approved = scope.rows[-1].body["calls"][0].get("approved")
        if not approved and turn.can_ask and await self.sessions.was_steered(turn):  # the guard sees past no summary
            return Result(AWAITING_APPROVAL, [Approval()])
        token = token if held == call and approved else ""
        try:
            async with self.sessions.use(turn, agent, settings, token=token, allowed=True) as session:
                if not token:
                    await session.begin(task)
                text = await session.follow(turn, settings.silence_minutes * 60)
        except ToolError as error:
            if isinstance(error, Declined):
                await turn.record([], text=error.told(turn))
                error = ToolError(f"{error} The person has been told. Do not start again unasked")
            return Result(f"Error: {error}", failed=True, marks=_settled())
        if request := session.request:
            question = Question(_exactly({"agent": agent, **request.action}), ())
            text = f"{text}\n\n[{agent} waits for the person's permission, and goes on if they approve.]".strip()
            return Result(text, [question, Approval()], untrusted=True, marks={MARK: [f"{request.token} {call}"]})
        failed = session.stop_reason != "end_turn"
        text += f"\n\n[{agent} did not finish: {session.stop_reason}]" * failed
        return Result(text, failed=failed, untrusted=True, marks=_settled())
