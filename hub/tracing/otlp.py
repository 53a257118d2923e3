"""The tracers that take OTLP over HTTP. LangSmith and Langfuse both do, so neither's SDK is started."""

import os
from base64 import b64encode
from collections.abc import Mapping, Sequence
from pathlib import Path

import orjson
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace.export import SpanExporter
from pydantic import HttpUrl

from hub import logs
from hub.tracing.settings import LangfuseSettings, LangSmithSettings, OpenTelemetrySettings
from hub.tracing.tracer import Step, Tracer

EXPORT_SECONDS = 10
_OTHERS_HEADERS = ("OTEL_EXPORTER_OTLP_HEADERS", "OTEL_EXPORTER_OTLP_TRACES_HEADERS")


def _exporters(root: HttpUrl, path: str, headers: Mapping[str, str]) -> list[SpanExporter]:
    # The exporter would add the environment's headers, and so hand one collector's key to another.
    hidden = {name: os.environ.pop(name) for name in _OTHERS_HEADERS if name in os.environ}
    try:
        url = str(root).rstrip("/").removesuffix(path) + path
        return [OTLPSpanExporter(url, headers=headers, timeout=EXPORT_SECONDS)]
    finally:
        os.environ.update(hidden)


class OpenTelemetry(Tracer[OpenTelemetrySettings]):
    @classmethod
    def exporters(cls, home: Path, settings: OpenTelemetrySettings) -> Sequence[SpanExporter]:
        headers = {name: value.get_secret_value() for name, value in settings.headers.items()}
        return _exporters(settings.endpoint, "/v1/traces", headers)

    @classmethod
    def translate(cls, step: Step) -> None:
        step.span.set_attributes({f"{which}.value": text for which, text in step.texts.items()})


class LangSmith(Tracer[LangSmithSettings]):
    @classmethod
    def exporters(cls, home: Path, settings: LangSmithSettings) -> Sequence[SpanExporter]:
        headers = {"x-api-key": settings.api_key.get_secret_value(), "Langsmith-Project": settings.project}
        return _exporters(settings.endpoint, "/otel/v1/traces", headers)

    @classmethod
    def translate(cls, step: Step) -> None:
        span, fields = step.span, {"input": "gen_ai.prompt", "output": "gen_ai.completion"}
        span.set_attribute("langsmith.span.kind", {"turn": "chain", "model": "llm", "tool": "tool"}[step.kind])
        span.set_attributes({f"langsmith.metadata.{name}": value for name, value in step.ids.items()})
        span.set_attributes({fields[which]: text for which, text in step.texts.items()})
        if "thread" in step.ids:
            span.set_attribute("langsmith.metadata.thread_id", step.ids["thread"])


class Langfuse(Tracer[LangfuseSettings]):
    @classmethod
    def exporters(cls, home: Path, settings: LangfuseSettings) -> Sequence[SpanExporter]:
        pair = f"{settings.public_key.get_secret_value()}:{settings.secret_key.get_secret_value()}"
        logs.hide_secrets_in(basic := b64encode(pair.encode()).decode(), "secret")
        headers = {"Authorization": f"Basic {basic}", "x-langfuse-ingestion-version": "4"}
        return _exporters(settings.endpoint, "/api/public/otel/v1/traces", headers)

    @classmethod
    def translate(cls, step: Step) -> None:
        observation = {"type": {"turn": "agent", "model": "generation", "tool": "tool"}[step.kind], **step.texts}
        observation |= {f"metadata.{name}": value for name, value in step.ids.items()}
        if step.tokens:
            observation |= {"model.name": step.name, "usage_details": orjson.dumps(step.tokens).decode()}
        step.span.set_attributes({f"langfuse.observation.{name}": value for name, value in observation.items()})
        if "thread" in step.ids:
            step.span.set_attribute("session.id", step.ids["thread"])
