"""Sends spans for turns, model requests and tool calls to the tracers that config.yaml names, and to nobody else."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from agent.extras import needs_extra
from hub.home import StartError

if TYPE_CHECKING:
    from hub.tracing.tracer import Tracer

_CLASSES = {
    "opentelemetry": "otlp:OpenTelemetry",
    "langsmith": "otlp:LangSmith",
    "langfuse": "otlp:Langfuse",
    "monocle": "monocle:Monocle",
}


def named(name: str) -> type[Tracer[Any]]:
    try:
        found: type[Tracer[Any]] = resolve_name(f"hub.tracing.{_CLASSES[name]}")
    except ImportError:
        raise StartError(needs_extra(f"tracing.{name}", name)) from None
    return found
