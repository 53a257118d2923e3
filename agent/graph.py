"""The agent: a model and its tools in a loop, over the transcript."""

from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import Any, cast

from langgraph.channels import EphemeralValue, LastValue
from langgraph.pregel import NodeBuilder, Pregel
from langgraph.pregel._write import ChannelWriteTupleEntry

from agent.contract import Outcome, Turn
from agent.history import Histories
from agent.hooks import TurnCall, through
from agent.models import Models
from agent.run import Run
from agent.settings import Sections
from agent.tools.base import Result, ToolError
from agent.toolset import Toolset
from agent.transcript import UNTRUSTED, calls_in, marks_in, note_entry

MAX_SUBAGENTS_PER_TURN = 30


def _node(name: str, step: Callable[[Run], Awaitable[Outcome | None]], following: str) -> NodeBuilder:
    """It ends the turn with its outcome, or passes the run on."""

    async def act(run: Run) -> Run | Outcome:
        return await step(run) or run

    def route(result: Run | Outcome) -> list[tuple[str, object]]:
        return [(following if isinstance(result, Run) else "outcome", result)]

    return NodeBuilder().subscribe_only(name).do(act).write_to(cast(Any, ChannelWriteTupleEntry(route)))


def _graph() -> Pregel[Any, Any, Any, Any]:
    """On Pregel itself, since StateGraph adds a step to each turn. No checkpointer: the transcript is the state."""
    return Pregel(
        nodes={"model": _node("model", Run.think, "tools"), "tools": _node("tools", Run.act, "model")},
        channels={"model": EphemeralValue(Run), "tools": EphemeralValue(Run), "outcome": LastValue(Outcome)},
        input_channels="model",
        output_channels="outcome",
    )


class Agent:
    def __init__(self, home: Path, toolsets: Sequence[Toolset]) -> None:
        self._graph = _graph()
        self._home, self.toolsets = home, toolsets
        self._histories = Histories()

    def understands(self, command: str) -> bool:
        return any(toolset.understands(command) for toolset in self.toolsets)

    async def run(self, turn: Turn, models: Models, settings: Sections) -> Outcome:
        """A model's or a tool's failure is an outcome. Only cancellation and the turn's own errors are raised."""
        return await through(models.hooks.turn, TurnCall(turn, settings), lambda call: self._run(*call, models))

    async def _run(self, turn: Turn, settings: Sections, models: Models) -> Outcome:
        for toolset in self.toolsets:
            if outcome := await toolset.stand_in(turn, settings):
                return outcome
        if not models.names:
            await turn.take_messages()
            return Outcome("no_model")
        history = self._histories.of(turn)
        run = Run(turn, history, models, self.toolsets, settings, self._home, self._delegate)
        try:
            return await run.finish(await run.resume() or await self._loop(run))
        finally:
            self._histories.keep(turn, history)
            for toolset in self.toolsets:
                toolset.finished(turn)

    async def _loop(self, run: Run) -> Outcome:
        limit = 2 * run.settings.agent.max_steps + 2
        return cast(Outcome, await self._graph.ainvoke(run, {"recursion_limit": limit}))

    async def _delegate(self, parent: Run, task: str) -> Result:
        """The same graph in a transcript of its own. It inherits the parent's marks, and so its limits."""
        if sum(call["name"] == "task" for call, _ in calls_in(parent.rows)) > MAX_SUBAGENTS_PER_TURN:
            raise ToolError(f"A turn may start at most {MAX_SUBAGENTS_PER_TURN} sub-agents")
        async with parent.subagents:
            turn = await parent.turn.branch()
            await turn.record([note_entry(task, marks_in(parent.rows))])
            run = parent.branch(turn)
            outcome = await self._loop(run)
            await turn.record(outcome.entries, usage=outcome.usage)
        failed = outcome.ending != "answered"
        report = f"The sub-agent did not finish ({outcome.detail or outcome.ending}).\n" * failed + outcome.text
        marks = marks_in(run.rows)
        return Result(report, failed=failed, untrusted=UNTRUSTED in marks, marks={"urls": marks.get("urls", [])})
