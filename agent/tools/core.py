"""The tools that every turn has: files, questions, plans and sub-agents."""

from collections.abc import Iterable
from typing import Annotated

from pydantic import Field

from agent.contract import Entry
from agent.tools import files, search
from agent.tools.base import Context, Question, Result, ToolError, tool
from agent.toolset import Offer, Scope, Toolset
from agent.transcript import UNTRUSTED, note_entry

MAX_OPTIONS = 10
MAX_TODOS = 20
_CARRIED = "carried"  # a mark: the row only repeats the taint of an earlier one


@tool(read_only=True)
async def ask_clarification(
    context: Context, question: str, options: Annotated[list[str], Field(default_factory=list)]
) -> Result:
    """Ask the person something that you need to know, with any choices, and end your turn."""
    if not question.strip() or len(options) > MAX_OPTIONS:
        raise ToolError(f"Give a question, and at most {MAX_OPTIONS} options")
    return Result(
        "Asked. The answer will be the next message.", [Question(question, [o for o in options if o.strip()])]
    )


@tool(read_only=True)
async def write_todos(context: Context, todos: list[str], done: int = 0) -> str:
    """For long work: show the person your steps, and how many are done. Call it again as you go."""
    if len(todos) > MAX_TODOS:
        raise ToolError(f"Give at most {MAX_TODOS} steps")
    context.scope.turn.plan(todos, done)
    return f"{min(done, len(todos))} of {len(todos)} done."


@tool(read_only=False, parallel=True)
async def task(context: Context, prompt: str) -> Result:
    """Have a sub-agent do a large, separate piece of work and report back. It shares your files and tools but sees only this prompt. Calls in one step run in parallel."""  # noqa: E501
    return await context.delegate(prompt)


_FILES = (search.ls, search.glob, search.grep, files.read_file, files.write_file, files.str_replace)
_FOR_SUBAGENT = Offer(_FILES)
_UNATTENDED = Offer((*_FILES, files.present_files, task))
_FOR_PERSON = Offer((*_UNATTENDED.tools, ask_clarification, write_todos))


class Core(Toolset):
    async def offer(self, scope: Scope) -> Offer:
        return _FOR_SUBAGENT if scope.subagent else _FOR_PERSON if scope.turn.can_ask else _UNATTENDED

    async def brief(self, scope: Scope) -> Iterable[Entry]:
        """Text from outside taints every turn in which the model still sees it. As a mark, that reaches sub-agents."""
        marked = (row.body.get("marks", {}) for past in scope.earlier if UNTRUSTED in past.marks for row in past.rows)
        sources = {source for marks in marked if _CARRIED not in marks for source in marks.get(UNTRUSTED, ())}
        return [note_entry("", {UNTRUSTED: sorted(sources), _CARRIED: [UNTRUSTED]})] if sources else []
