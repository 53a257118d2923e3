"""What all tracers share: the spans, what may go into them, and a queue that no turn waits for."""

import asyncio
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import orjson
import structlog
from langchain_core.messages import BaseMessage
from opentelemetry.context import Context
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult
from opentelemetry.sdk.trace.sampling import ALWAYS_ON, Sampler
from opentelemetry.trace import Span, StatusCode, set_span_in_context
from sqlalchemy import Connection
from structlog.contextvars import get_contextvars

from agent import prompt
from agent.contract import Entry, Outcome, Turn
from agent.hooks import ModelCall, Proceed, ToolCall, TurnCall
from agent.models import ModelError
from agent.models.reply import Reply
from agent.tools.base import Result
from agent.toolset import Resources, Scope
from hub import logs
from hub.plugins.contract import Plugin
from hub.tracing.settings import TracerSettings
from storage import conversations, inbox
from storage.database import Unavailable

log = structlog.get_logger()
Kind = Literal["workflow", "turn", "model", "tool"]
FLUSH_SECONDS = 5.0
MOST_CHARACTERS = 16_000  # of a span's input, and of its output
SPANS_AT_ONCE = 128
# By OpenTelemetry's conventions for generative AI: the operation, and the attribute for the step's name.
_OPERATIONS = {
    "workflow": ("invoke_workflow", "gen_ai.workflow.name"),
    "turn": ("invoke_agent", "gen_ai.agent.name"),
    "model": ("chat", "gen_ai.request.model"),
    "tool": ("execute_tool", "gen_ai.tool.name"),
}
_ROLES = {"human": "user", "ai": "assistant"}


@dataclass
class Step:
    kind: Kind
    name: str
    span: Span
    ids: dict[str, str]  # thread, person, trace and the like
    tokens: dict[str, int] = field(default_factory=dict)  # input and output
    texts: dict[str, str] = field(default_factory=dict)  # input and output, each a JSON object; empty without `text`
    failure: str = ""  # its kind alone, since an error's own words may quote a message
    ended: bool = False


class Tracer[S: TracerSettings](Plugin[S]):
    """Each has a provider of its own and sets no global one, so no other library's spans go with ours."""

    def __init__(self, resources: Resources, settings: S) -> None:
        super().__init__(resources, settings)
        self._provider = _provider()
        for exporter in self.exporters(resources.home, settings):
            self._provider.add_span_processor(BatchSpanProcessor(exporter, max_export_batch_size=SPANS_AT_ONCE))
        self._tracer = self._provider.get_tracer("hubbub")
        self._current: ContextVar[Step | None] = ContextVar("step", default=None)

    @classmethod
    def exporters(cls, home: Path, settings: S) -> Sequence[SpanExporter]:
        raise NotImplementedError

    @classmethod
    def translate(cls, step: Step) -> None:
        """Add to a finished step's span what this tracer reads beyond OpenTelemetry's own names."""
        raise NotImplementedError

    @classmethod
    def is_heard(cls, home: Path, settings: S) -> bool:
        """Send one span and wait for the answer."""
        with _provider(ALWAYS_ON).get_tracer("hubbub").start_span("hubbub doctor") as span:
            cls.translate(Step("turn", "hubbub doctor", span, {}))
        heard = True
        for exporter in cls.exporters(home, settings):
            heard &= isinstance(span, ReadableSpan) and exporter.export([span]) is SpanExportResult.SUCCESS
            exporter.shutdown()
        return heard

    async def run(self) -> None:
        """It is cancelled after the turns are, and then sends what is left."""
        try:
            await asyncio.Future()
        finally:
            # A daemon, so that a collector that is down cannot hold up the exit.
            (flushing := threading.Thread(target=self._provider.shutdown, daemon=True)).start()
            await asyncio.to_thread(flushing.join, FLUSH_SECONDS)
            if flushing.is_alive():
                log.warning("the last spans were not sent", tracer=type(self).__name__)

    async def around_turn(self, call: TurnCall, proceed: Proceed[TurnCall, Outcome]) -> Outcome:
        with self._step("turn", "hubbub", call.turn) as step:
            outcome = await proceed(call)
            step.ids["ending"] = outcome.ending
            step.failure = "" if outcome.ending in ("answered", "waiting", "cut_short") else outcome.ending
            self._keep(step, "output", {"text": outcome.text})
            return outcome

    async def brief(self, scope: Scope) -> Iterable[Entry]:
        """This is when a turn has read its messages."""
        if self.settings.text and not scope.subagent and (step := self._current.get()):
            said = [row.body for row in scope.rows if row.role == "user" and not {"note", "overheard"} & {*row.body}]
            self._keep(step, "input", {"text": "\n".join(map(prompt.user_text, said))})
        return ()

    async def around_model(self, call: ModelCall, proceed: Proceed[ModelCall, Reply]) -> Reply:
        name = str((call.model.model_extra or {}).get("model") or call.model.name)
        with self._step("model", name, call.turn) as step:
            if "trace" in step.ids and "thread" not in step.ids:
                with suppress(Unavailable):
                    step.ids |= await self.resources.db.read(_of_message, step.ids["trace"])
            if self.settings.text:
                self._keep(step, "input", {"messages": _latest(call.messages)})
            reply = await proceed(call)
            if reply.usage:
                step.tokens = {"input": reply.usage["input_tokens"], "output": reply.usage["output_tokens"]}
            self._keep(step, "output", {"messages": [_message("assistant", reply.text, reply.calls)]})
            return reply

    async def around_tool(self, call: ToolCall, proceed: Proceed[ToolCall, Result]) -> Result:
        with self._step("tool", call.name, call.context.scope.turn) as step:
            self._keep(step, "input", call.arguments)
            result = await proceed(call)
            step.failure = "failed" if result.failed else ""
            self._keep(step, "output", {"text": result.text})
            return result

    @contextmanager
    def _step(self, kind: Kind, name: str, turn: Turn | None) -> Iterator[Step]:
        if (parent := self._current.get()) and parent.ended:  # background work that a turn began
            parent = None
        ids = dict(parent.ids) if parent else _ids(turn)
        within = set_span_in_context(parent.span, Context()) if parent else Context()
        span = self._tracer.start_span(f"{_OPERATIONS[kind][0]} {name}", within)
        token = self._current.set(step := Step(kind, name, span, ids))
        try:
            yield step
        except BaseException as error:
            step.failure = error.ending if isinstance(error, ModelError) else type(error).__name__
            raise
        finally:
            self._current.reset(token)
            step.ended = True
            _describe(step)
            self.translate(step)
            span.end()

    def _keep(self, step: Step, which: str, value: dict[str, Any]) -> None:
        if self.settings.text:
            step.texts[which] = _as_json(value)


def _provider(sampler: Sampler | None = None) -> TracerProvider:
    return TracerProvider(sampler, Resource.create({"service.name": "hubbub"}), shutdown_on_exit=False)


def _ids(turn: Turn | None) -> dict[str, str]:
    ids = {name: get_contextvars().get(name) for name in ("trace", "thread", "person", "workspace")}
    if turn:
        who = turn.requester
        ids |= {"thread": turn.thread_id, "person": who.person_id, "workspace": who.workspace_id, "turn": turn.id}
    return {name: str(value) for name, value in ids.items() if value}


def _of_message(db: Connection, trace: str) -> dict[str, str]:
    """For a request that a command or a goal's check makes."""
    if not (row := inbox.by_trace(db, trace)) or not (thread := conversations.current_thread(db, row.conversation_id)):
        return {}
    workspace = conversations.get(db, row.conversation_id).account.workspace_id
    return {"thread": str(thread), "person": str(row.person_id), "workspace": str(workspace)}


def _describe(step: Step) -> None:
    operation, named = _OPERATIONS[step.kind]
    step.span.set_attributes({"gen_ai.operation.name": operation, named: step.name})
    step.span.set_attributes({f"hubbub.{name}": value for name, value in step.ids.items()})
    step.span.set_attributes({f"gen_ai.usage.{which}_tokens": count for which, count in step.tokens.items()})
    if "thread" in step.ids:
        step.span.set_attributes({"gen_ai.conversation.id": step.ids["thread"], "user.id": step.ids["person"]})
    step.span.set_status(StatusCode.ERROR if step.failure else StatusCode.OK, step.failure or None)


def _message(role: str, text: str, calls: Sequence[Any]) -> dict[str, Any]:
    made = [{"name": call["name"], "args": call["args"]} for call in calls]
    return {"role": role, "content": text} | ({"tool_calls": made} if made else {})


def _latest(messages: Sequence[BaseMessage]) -> list[dict[str, Any]]:
    """Each request repeats the thread, so a span holds only its end. Pictures are left out."""
    kept, room = list[dict[str, Any]](), MOST_CHARACTERS
    for each in reversed(messages):
        message = _message(_ROLES.get(each.type, each.type), each.text, getattr(each, "tool_calls", ()))
        if (room := room - len(str(message))) < 0 and kept:
            break
        kept.append(message)
    return kept[::-1]


def _as_json(value: dict[str, Any]) -> str:
    """Secrets go first, since escaping or cutting one would hide it from `redact`."""

    def clean(part: Any) -> Any:
        if isinstance(part, dict):
            return {clean(str(key)): clean(item) for key, item in part.items()}
        if isinstance(part, list):
            return [clean(item) for item in part]
        return logs.redact(part).encode(errors="replace").decode() if isinstance(part, str) else part

    whole = orjson.dumps(clean(value), default=str).decode()
    return whole if len(whole) <= MOST_CHARACTERS else orjson.dumps({"beginning": whole[:MOST_CHARACTERS]}).decode()
