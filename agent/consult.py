"""Requests that are not turns: judges, summaries, memory. Each is budgeted, and its answer is checked."""

import asyncio
from collections.abc import Callable, Sequence
from functools import cache
from typing import NoReturn

import orjson
from langchain_core.messages import HumanMessage, SystemMessage
from pydantic import BaseModel
from structlog.contextvars import bound_contextvars

from agent import prompt
from agent.budgets import Meter
from agent.models import Bill, Model, ModelError
from agent.models.model import is_passing
from agent.models.reply import Reply
from agent.tokens import clip, estimate
from agent.tools.base import Tool, as_meant
from agent.tools.toolbox import Toolbox
from agent.transcript import Row

ATTEMPTS = 3
PAUSE_SECONDS = 1.0


async def consult[T](
    model: Model,
    meter: Meter | None,
    instructions: str,
    material: str,
    read: Callable[[Reply], T],
    form: Toolbox | None = None,
) -> T:
    """`read` raises ValueError for nonsense. Raises OverBudget, or ModelError once the attempts are used up."""
    messages = [SystemMessage(instructions), HumanMessage(material)]
    bill = Bill(meter, estimate(instructions + material)) if meter else None
    whose = {"person": meter.who.person_id, "workspace": meter.who.workspace_id} if meter else {}  # for logs and spans
    for attempt in range(1, ATTEMPTS + 1):
        try:
            with bound_contextvars(**whose):
                reply = await model.ask(messages, form, bill)
            if bill:
                await bill.meter.charge(await model.usage(reply, bill.estimated_input))
            return read(reply)
        except ValueError:
            failure = ModelError("empty", "The answer made no sense")
        except ModelError as error:
            if not is_passing(failure := error) or attempt == ATTEMPTS:
                break
            await asyncio.sleep(max(PAUSE_SECONDS * attempt, error.retry_after))
    raise failure


async def fill_in[Form: BaseModel](
    model: Model, meter: Meter | None, instructions: str, material: str, form: type[Form]
) -> Form:
    """Have the model fill in a form, as a call of the one tool that it is offered or as JSON in its text."""

    def read(reply: Reply) -> Form:
        written = reply.text[reply.text.find("{") : reply.text.rfind("}") + 1]
        fields = reply.calls[0]["args"] if reply.calls else orjson.loads(written)
        return form.model_validate(_without_nulls(as_meant(form.model_json_schema(), fields)))

    how = "Answer by calling `report`."
    if not model.takes_tools:
        how = f"Answer with only a JSON object of this schema: {orjson.dumps(form.model_json_schema()).decode()}"
    return await consult(model, meter, f"{instructions}\n{how}", material, read, _as_tool(form))


def _without_nulls(value: object) -> object:
    """Models write null where they mean the default."""
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value


@cache
def _as_tool(form: type[BaseModel]) -> Toolbox:
    def never_run(*_: object) -> NoReturn:
        raise AssertionError("a form is read, not run")

    schema = form.model_json_schema()
    return Toolbox(
        [Tool(name="report", description="Give your answer.", parameters=schema, call=never_run, read_only=True)], {}
    )


def recount(rows: Sequence[Row], said_tokens: int, step_tokens: int) -> list[str]:
    """A line for each row, as another model reads it. Hubbub's notes and recalled facts are left out."""
    lines = []
    for role, body in ((row.role, row.body) for row in rows):
        if "note" in body or (role == "tool" and "facts" in body.get("marks", ())):
            continue
        if role == "user":
            lines.append(f"person: {clip(prompt.user_text(body), said_tokens)}")
        elif role == "tool":
            lines.append(f"{'failed ' * ('failed' in body)}result: {prompt.quoted(clip(body['text'], step_tokens))}")
        elif role == "assistant":
            calls = [f"{call['name']} {orjson.dumps(call['args']).decode()}" for call in body.get("calls", ())]
            lines += [f"assistant: {clip(body['text'], said_tokens)}"] if "text" in body else []
            lines += [f"call: {clip(call, step_tokens)}" for call in calls]
    return lines
