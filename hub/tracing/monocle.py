"""Monocle's exporters and its names for things. Its own instrumentation, which patches libraries, stays off."""

from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from pkgutil import resolve_name

from monocle_apptrace.exporters.monocle_exporters import monocle_exporters  # type: ignore[import-untyped]
from monocle_apptrace.instrumentation.common.utils import setup_readablespan_patch  # type: ignore[import-untyped]
from opentelemetry.sdk.trace.export import SpanExporter

from agent.contract import Outcome
from agent.hooks import Proceed, TurnCall
from hub import logs
from hub.home import StartError
from hub.tracing.settings import MonocleSettings
from hub.tracing.tracer import Step, Tracer

_COMMON = {"monocle_apptrace.version": version("monocle-apptrace"), "monocle_apptrace.language": "python"}
_SCOPES = {"thread": "scope.agentic.session", "turn": "scope.agentic.turn"}
# The span's type and its first entity's.
_TYPES = {
    "workflow": ("workflow", "workflow.generic"),
    "turn": ("agentic.turn", "agent.langgraph"),
    "model": ("inference", "inference.generic"),
    "tool": ("agentic.tool.invocation", "tool.langgraph"),
}


class Monocle(Tracer[MonocleSettings]):
    @classmethod
    def exporters(cls, home: Path, settings: MonocleSettings) -> Sequence[SpanExporter]:
        """Not by `get_monocle_exporter`, which prints the spans when an exporter lacks its key."""
        setup_readablespan_patch()  # its readers expect ids without 0x
        made = []
        for name in settings.exporters:
            try:
                kind = resolve_name("{module}:{class}".format_map(monocle_exporters[name]))
                made.append(kind(out_path=str(home / "traces")) if name == "file" else kind())
            except Exception as error:  # noqa: BLE001  each has its own error for a missing key or package
                raise StartError(f"tracing.monocle: the {name} exporter: {logs.reason(error)}") from None
        return made

    async def around_turn(self, call: TurnCall, proceed: Proceed[TurnCall, Outcome]) -> Outcome:
        with self._step("workflow", "hubbub", call.turn):  # the root of every Monocle trace
            return await super().around_turn(call, proceed)

    @classmethod
    def translate(cls, step: Step) -> None:
        span, (kind, entity) = step.span, _TYPES[step.kind]
        span.set_attributes({**_COMMON, "workflow.name": "hubbub", "span.type": kind})
        span.set_attributes({"entity.1.type": entity, "entity.1.name": step.name})
        span.set_attributes({f"scope.{name}": value for name, value in step.ids.items()})
        span.set_attributes({_SCOPES[name]: value for name, value in step.ids.items() if name in _SCOPES})
        if step.kind == "model":
            span.set_attributes({"entity.2.type": f"model.llm.{step.name}", "entity.2.name": step.name})
        for which, text in step.texts.items():
            span.add_event(f"data.{which}", {"input" if which == "input" else "response": text})
        if step.tokens:
            counts = {"prompt_tokens": step.tokens["input"], "completion_tokens": step.tokens["output"]}
            span.add_event("metadata", {**counts, "total_tokens": sum(counts.values())})
