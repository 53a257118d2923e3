"""The agent: a model and its tools in a loop, over the transcript."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal, TypedDict, cast

from langgraph.graph import START, StateGraph
from langgraph.types import Command

from agent.contract import Outcome, Turn
from agent.history import Histories, History
from agent.hooks import TurnCall, through
from agent.models import Models
from agent.run import Run
from agent.settings import Sections
from agent.tools.base import Result, ToolError
from agent.toolset import Toolset
from agent.transcript import UNTRUSTED, calls_in, marks_in, note_entry

MAX_SUBAGENTS_PER_TURN = 30


class State(TypedDict):
    run: Run
    outcome: Outcome | None


async def _model(state: State) -> Command[Literal["tools"]]:
    outcome = await state["run"].think()
    return Command(update={"outcome": outcome}) if outcome else Command(goto="tools")


async def _tools(state: State) -> Command[Literal["model"]]:
    outcome = await state["run"].act()
    return Command(update={"outcome": outcome}) if outcome else Command(goto="model")


class Agent:
    def __init__(self, home: Path, toolsets: Sequence[Toolset]) -> None:
        graph = StateGraph(State).add_node("model", _model).add_node("tools", _tools).add_edge(START, "model")
        self._graph = graph.compile()  # no checkpointer: the transcript is the only state
        self._home, self.toolsets = home, toolsets
        self._histories = Histories()

    def understands(self, command: str) -> bool:
        return any(toolset.understands(command) for toolset in self.toolsets)

    async def run(self, turn: Turn, models: Models, settings: Sections) -> Outcome:
        """A model's or a tool's failure is an outcome. Only cancellation and the turn's own errors are raised."""
        if not (hooks := models.hooks.turn):
            return await self._run(turn, settings, models)
        return await through(hooks, TurnCall(turn, settings), lambda call: self._run(*call, models))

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
        state = await self._graph.ainvoke(State(run=run, outcome=None), {"recursion_limit": limit})
        return cast(Outcome, state["outcome"])

    async def _delegate(self, parent: Run, task: str) -> Result:
        """The same graph in a transcript of its own. It inherits the parent's marks, and so its limits."""
        if sum(call["name"] == "task" for call, _ in calls_in(parent.rows)) > MAX_SUBAGENTS_PER_TURN:
            raise ToolError(f"A turn may start at most {MAX_SUBAGENTS_PER_TURN} sub-agents")
        async with parent.subagents:
            turn = await parent.turn.branch()
            await turn.record([note_entry(task, marks_in(parent.rows))])
            run = Run(turn, History(), parent.models, self.toolsets, parent.settings, self._home, None)
            outcome = await self._loop(run)
            await turn.record(outcome.entries, usage=outcome.usage)
        failed = outcome.ending != "answered"
        report = f"The sub-agent did not finish ({outcome.detail or outcome.ending}).\n" * failed + outcome.text
        marks = marks_in(run.rows)
        return Result(report, failed=failed, untrusted=UNTRUSTED in marks, marks={"urls": marks.get("urls", [])})
