"""The agent: a model and its tools in a loop, over the transcript."""

from typing import Literal, TypedDict, cast

from langgraph.graph import START, StateGraph
from langgraph.types import Command

from agent.contract import Outcome, Turn
from agent.history import Histories
from agent.models import Models
from agent.run import Run
from agent.settings import AgentSettings
from agent.tools import files, search
from agent.tools.toolbox import Toolbox

TOOLS = (
    search.ls,
    search.glob,
    search.grep,
    files.read_file,
    files.write_file,
    files.str_replace,
    files.present_files,
)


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
    def __init__(self) -> None:
        graph = StateGraph(State).add_node("model", _model).add_node("tools", _tools).add_edge(START, "model")
        self._graph = graph.compile()  # no checkpointer: the transcript is the only state
        self._toolbox = Toolbox(TOOLS)
        self._histories = Histories()

    async def run(self, turn: Turn, models: Models, settings: AgentSettings) -> Outcome:
        """A model's or a tool's failure is an outcome. Only cancellation and the turn's own errors are raised."""
        if not (chain := models.chain(turn.model)):
            await turn.take_messages()
            return Outcome("no_model")
        history = self._histories.of(turn)
        run = Run(turn, history, chain, self._toolbox, settings)
        try:
            if outcome := await run.resume():
                return outcome
            state = await self._graph.ainvoke(
                State(run=run, outcome=None), {"recursion_limit": 2 * settings.max_steps + 2}
            )
        finally:
            self._histories.keep(turn, history)
        return cast(Outcome, state["outcome"])
