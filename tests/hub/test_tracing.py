"""Spans from real turns, read back from a collector on loopback."""

import asyncio
import json
import os
import signal
import sys
from base64 import b64encode
from types import SimpleNamespace

import pytest
from aiohttp import web
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from hub.home import StartError
from hub.keeping import retention
from hub.keeping.settings import RetentionSettings
from tests.harness import reply, until
from tests.memory.helpers import read_by
from tests.simulators.base import serve as listen
from tests.simulators.model import Answer

KEY = 'tracer-"key"-0123456789'
TRACERS = ("opentelemetry", "langsmith", "langfuse", "monocle")


class Collector:
    """Takes OTLP's protobuf, and the JSON that Monocle sends to Okahu."""

    def __init__(self):
        self.requests, self.spans, self.bodies = [], [], b""
        self.status, self.open = 200, asyncio.Event()
        self.open.set()

    async def start(self):
        app = web.Application(client_max_size=64 << 20)
        app.router.add_route("*", "/{path:.*}", self._take)
        self._runner, self.url = await listen(app)

    async def stop(self):
        await self._runner.cleanup()

    async def _take(self, request):
        self.requests.append(request)
        self.bodies += (body := await request.read())
        await self.open.wait()
        if request.content_type == "application/json":
            for span in json.loads(body).get("batch", ()):
                facts = span["attributes"] | {each["name"]: each["attributes"] for each in span["events"]}
                self._add(span["name"], *map(span["context"].get, ("trace_id", "span_id")), span["parent_id"], facts)
        else:
            for resource in ExportTraceServiceRequest.FromString(body).resource_spans:
                for span in (span for scope in resource.scope_spans for span in scope.spans):
                    facts = {each.key: each.value.string_value or each.value.int_value for each in span.attributes}
                    facts["error"] = span.status.message
                    self._add(span.name, span.trace_id, span.span_id, span.parent_span_id, facts)
        return web.Response(status=self.status)

    def _add(self, name, trace, own, parent, facts):
        self.spans.append(SimpleNamespace(name=name, trace=trace, id=own, parent=parent, facts=facts))

    def named(self, name):
        return [span for span in self.spans if span.name.startswith(name)]

    def settings(self, tracer, **more):
        blocks = {
            "opentelemetry": {"endpoint": self.url, "headers": {"x-team": KEY}},
            "langsmith": {"endpoint": self.url, "api_key": KEY, "project": "team"},
            "langfuse": {"endpoint": f"{self.url}/", "public_key": "pk-lf-1", "secret_key": KEY},
            "monocle": {"exporters": ["okahu", "file"]},
        }
        return {tracer: blocks[tracer] | more}


@pytest.fixture
async def collector(running, monkeypatch):
    collector = await running(Collector())
    monkeypatch.setenv("OKAHU_INGESTION_ENDPOINT", f"{collector.url}/ingest")
    monkeypatch.setenv("OKAHU_API_KEY", KEY)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-other=another-collectors-key")
    return collector


# The path, the header with the key, and the attributes for the thread and for a request's kind.
EXPECTED = {
    "opentelemetry": ("/v1/traces", ("x-team", KEY), "gen_ai.conversation.id", ("gen_ai.operation.name", "chat")),
    "langsmith": (
        "/otel/v1/traces",
        ("x-api-key", KEY),
        "langsmith.metadata.thread_id",
        ("langsmith.span.kind", "llm"),
    ),
    "langfuse": (
        "/api/public/otel/v1/traces",
        ("Authorization", f"Basic {b64encode(f'pk-lf-1:{KEY}'.encode()).decode()}"),
        "session.id",
        ("langfuse.observation.type", "generation"),
    ),
    "monocle": ("/ingest", ("x-api-key", KEY), "scope.agentic.session", ("span.type", "inference")),
}


@pytest.mark.parametrize("text", [False, True], ids=["no text", "text"])
@pytest.mark.parametrize("tracer", TRACERS)
async def test_a_turn_reaches_each_tracer_by_the_time_hubbub_stops(serve, telegram, model, collector, tracer, text):
    hub = await serve(telegram, tracing=collector.settings(tracer, **{"text": True} if text else {}))
    model.play(Answer(tool=("write_file", {"path": "fig.txt", "content": f"{KEY} sk-fake-999"})), Answer("Quince"))
    await reply(telegram, "1", f"Plum {KEY}")
    [ids] = hub.rows("SELECT thread_id, turns.person_id, trace FROM turns JOIN inbox ON inbox.id = turns.inbox_id")
    await hub.stop()

    path, (header, key), thread, (kind, of_a_request) = EXPECTED[tracer]
    sent = {(each.path, each.headers[header], "x-other" in each.headers) for each in collector.requests}
    assert sent == {(path, key, False)}
    [turn], [call], requests = map(collector.named, ("invoke_agent", "execute_tool write_file", "chat scripted"))
    assert [(span.trace, span.parent) for span in (call, *requests)] == [(turn.trace, turn.id)] * 3
    for span in collector.spans:
        assert [span.facts[name] for name in (thread, "user.id", "hubbub.trace")] == [*map(str, ids.values())]
    assert (requests[0].facts[kind], requests[0].facts["gen_ai.usage.output_tokens"]) == (of_a_request, 1)

    said = [
        (turn, "Plum [secret]"),
        (turn, "Quince"),
        (call, "fig.txt"),
        (requests[0], "Plum"),
        (requests[1], "Quince"),
    ]
    assert [words in str(span.facts) for span, words in said] == [text] * len(said)
    assert [words for words in (b"Plum", b"Quince", b"fig.txt") if words in collector.bodies and not text] == []
    assert b"0123456789" not in collector.bodies and b"sk-fake" not in collector.bodies
    if tracer == "monocle":
        [file] = (hub.home / "traces").iterdir()
        roots = [span["attributes"]["span.type"] for span in json.loads(file.read_text()) if not span["parent_id"]]
        assert roots == ["workflow"]


@pytest.mark.parametrize("tracer", ["opentelemetry", "monocle"])
async def test_a_judge_a_summary_and_memory_name_their_thread_and_person(
    serve, telegram, model, collector, monkeypatch, tracer
):
    monkeypatch.setattr("agent.memory.toolset.ENDED_SECONDS", 0)
    hub = await serve(telegram, tracing=collector.settings(tracer))
    await reply(telegram, "2", "/new")  # so that the first thread and person are not the right ones
    model.play(
        Answer("Written"),
        Answer(tool=("report", {"verdict": "met", "evidence": "It is there"})),
        Answer("They asked for a report about plums, and it was written and handed over. Nothing is open."),
        Answer(tool=("report", {"facts": []})),
    )
    await telegram.say("1", "1", "/goal write the report about plums")
    await telegram.wait_for("1", "The goal is met")
    await reply(telegram, "1", "/compact")
    await reply(telegram, "1", "/new")
    await read_by(hub, "learn")
    [ids] = hub.rows("SELECT DISTINCT thread_id, person_id FROM turns")
    await hub.stop()
    named = [[span.facts.get(name) for name in (EXPECTED[tracer][2], "user.id")] for span in collector.named("chat")]
    assert named == [[*map(str, ids.values())]] * 4


async def test_monocles_files_go_with_other_old_data(serve, telegram):
    hub = await serve(telegram, tracing={"monocle": {}})
    await reply(telegram, "1", "Plum")
    await hub.idle()
    await hub.stop()
    [file] = (hub.home / "traces").iterdir()
    os.utime(file, (0, 0))
    await hub.start()
    await retention.tidy(hub.service._shop, RetentionSettings())
    assert not file.exists()


async def test_failures_sub_agents_and_stops_show_without_their_words(serve, telegram, model, collector, short_waits):
    hub = await serve(telegram, tracing=collector.settings("opentelemetry"))
    model.play(
        Answer("overloaded by Plum", status=503),
        Answer(tool=("task", {"prompt": "look"})),
        Answer(tool=("read_file", {"path": "Plum"})),
        Answer("Not there"),
        Answer("Never ends", hold=asyncio.Event()),
    )
    await telegram.say("1", "1", "go")
    await until(lambda: len(model.calls) == 5)
    await telegram.say("1", "1", "/stop")
    await hub.idle()
    await hub.stop()

    names = {span.id: span.name.split()[-1] for span in collector.spans}
    assert [(names[span.id], names.get(span.parent), span.facts["error"]) for span in collector.spans] == [
        ("scripted", "hubbub", "model_down"),
        ("scripted", "hubbub", ""),
        ("scripted", "task", ""),
        ("read_file", "task", "FileNotFoundError"),
        ("scripted", "task", ""),
        ("task", "hubbub", ""),
        ("scripted", "hubbub", "CancelledError"),
        ("hubbub", None, "CancelledError"),
    ]
    assert len({span.facts["hubbub.thread"] for span in collector.spans}) == 1
    assert b"Plum" not in collector.bodies


async def test_turns_at_once_keep_their_own_traces_and_long_text_is_cut(serve, telegram, model, collector):
    hub = await serve(telegram, tracing=collector.settings("opentelemetry", text=True))
    model.script = lambda call: Answer("Done") if call.results else Answer(tool=("ls", {"path": "长" * 40_000}))
    await asyncio.gather(*(reply(telegram, str(person), "hi") for person in range(1, 6)))
    await hub.stop()
    assert (len(collector.spans), len({(span.trace, span.facts["user.id"]) for span in collector.spans})) == (20, 5)
    assert max(len(json.loads(span.facts["input.value"]).get("beginning", "")) for span in collector.spans) == 16_000


async def test_a_collector_that_hangs_holds_up_neither_turns_nor_the_stop(serve, telegram, collector, monkeypatch):
    monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "1")
    monkeypatch.setattr("hub.tracing.tracer.FLUSH_SECONDS", 0.05)
    collector.open.clear()
    hub = await serve(telegram, tracing=collector.settings("langfuse"))
    await reply(telegram, "1", "ref1x")
    await until(lambda: collector.requests)
    assert (await reply(telegram, "1", "ref2x")).endswith("ack2x")
    await hub.stop()
    assert (len(collector.requests), collector.spans) == (1, [])
    collector.open.set()
    await until(lambda: len(collector.spans) == 4)


@pytest.mark.parametrize(
    ("tracing", "reason"),
    [
        ({"langsmith": None}, "tracing.langsmith.api_key: this key is missing"),
        ({"langsmith": {"api_key": "$LANGSMITH_API_KEY"}}, r"\$LANGSMITH_API_KEY is not set"),
        ({"langsmith": {"api_key": ""}}, "api_key: should be one line"),
        ({"langfuse": {"public_key": "pk-lf-1"}}, "tracing.langfuse.secret_key: this key is missing"),
        ({"opentelemetry": {"endpoint": "collector:4318"}}, "endpoint: URL scheme should be"),
        ({"monocle": {"exporters": ["okahu"]}}, "okahu exporter: OKAHU_API_KEY not set"),
    ],
)
async def test_a_tracer_without_what_it_needs_is_refused(serve, collector, monkeypatch, tmp_path, tracing, reason):
    monkeypatch.delenv("OKAHU_API_KEY")
    monkeypatch.setenv("HOME", str(tmp_path))  # Monocle also looks there
    with pytest.raises(StartError, match=reason):
        await serve(tracing=tracing)


async def test_a_missing_extra_is_named(serve, collector, monkeypatch):
    monkeypatch.delitem(sys.modules, "hub.tracing.otlp", raising=False)
    monkeypatch.setitem(sys.modules, "opentelemetry.exporter.otlp.proto.http.trace_exporter", None)
    with pytest.raises(StartError, match=r"pip install '\.\[langsmith\]'"):
        await serve(tracing=collector.settings("langsmith"))


async def test_no_variable_turns_tracing_on_and_only_the_named_tracer_hears(serve, telegram, collector):
    hub = await serve(telegram, process=True, start=False, tracing=collector.settings("opentelemetry"))
    elsewhere = f"{collector.url}/unasked"
    hub.env |= dict.fromkeys(("LANGSMITH_ENDPOINT", "LANGFUSE_HOST", "OTEL_EXPORTER_OTLP_ENDPOINT"), elsewhere)
    hub.env |= {"LANGSMITH_TRACING": "true", "LANGSMITH_API_KEY": "lsv2-left-over", "LANGCHAIN_HANDLER": "langchain"}
    (hub.home / ".env").write_text("LANGCHAIN_TRACING_V2=true\nLANGCHAIN_TRACING=true\n")
    await hub.start()
    await hub.connected()
    assert (await reply(telegram, "1", "ref1x")).endswith("ack1x")
    assert await hub.signal(signal.SIGTERM) == 0
    assert ({each.path for each in collector.requests}, len(collector.spans)) == ({"/v1/traces"}, 2)


async def test_doctor_tries_each_tracer_and_plug_in(serve, collector, running):
    refusing = await running(Collector())
    refusing.status = 401
    tracing = collector.settings("langfuse", text=True) | refusing.settings("langsmith")
    hub = await serve(start=False, tracing=tracing, plugins=[{"use": "nowhere:Thing"}])
    code, out, _ = await hub.cli("doctor")
    assert (code, [line for line in out.splitlines() if line[2:].startswith(("tracing", "plugins"))]) == (
        1,
        [
            "✗ plugins: plug-in nowhere:Thing: ModuleNotFoundError: No module named 'nowhere'",
            "✗ tracing langsmith: did not take a test span",
            "✓ tracing langfuse: took a test span; message text is sent",
        ],
    )
