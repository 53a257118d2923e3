"""Generated requests to every route of the OpenAPI description."""

import asyncio
import os
import socket
from collections import Counter
from contextlib import suppress
from urllib.parse import urlsplit

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from hypothesis.errors import Unsatisfiable
from schemathesis import GenerationMode

from tests.faces.managing import API, ok
from tests.harness import reply

EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", 6))  # for each route, valid and invalid
BOUNDED = settings(max_examples=EXAMPLES, phases=[Phase.generate], suppress_health_check=list(HealthCheck))


@pytest.fixture
async def fence(monkeypatch, tmp_path):
    """Some routes fetch or run what a request names. Here they find no program, and only the ports in this set."""
    assert isinstance(asyncio.get_running_loop(), asyncio.SelectorEventLoop)  # uvloop would not use these sockets
    ports, connect, look_up = set(), socket.socket.connect, socket.getaddrinfo

    def fenced_connect(self, address):
        if not (isinstance(address, tuple) and address[0] == "127.0.0.1" and address[1] in ports):
            raise ConnectionRefusedError("outside the test")
        connect(self, address)

    def fenced_look_up(host, *rest, **options):
        if host != "127.0.0.1":
            raise socket.gaierror(socket.EAI_NONAME, "outside the test")
        return look_up(host, *rest, **options)

    monkeypatch.setattr(socket.socket, "connect", fenced_connect)
    monkeypatch.setattr(socket, "getaddrinfo", fenced_look_up)
    monkeypatch.setenv("PATH", str(tmp_path / "nothing"))
    return ports


def faults_of(operation, mode, known, token, url, statuses):
    faults = []

    @BOUNDED
    @given(operation.as_strategy(generation_mode=mode), st.booleans())
    def attempt(case, as_generated):
        if not as_generated:  # made-up ids would never get past a 404
            case.path_parameters |= {name: known[name] for name in case.path_parameters.keys() & known}
        response = case.call(base_url=url, headers={"Authorization": f"Bearer {token}"}, timeout=60)
        statuses[response.status_code] += 1
        if response.status_code == 500:
            faults.append(f"{operation.label} {case.path_parameters} {case.query} {case.body!r:.300}")

    with suppress(Unsatisfiable):  # a route without input cannot be given an invalid one
        attempt()
    return faults[:1]


@pytest.mark.timeout(600)
async def test_no_request_gets_a_500(serve, telegram, model, client_for, fence, short_waits):
    hub = await serve(telegram, start=False)
    fence |= {hub.port, *(urlsplit(url).port for url in (model.url, telegram.url, hub.database_url) if url)}
    await hub.start()
    await reply(telegram, "2", "ref1x")
    owner = await client_for(hub)
    job = await ok(owner.post(f"{API}/schedules", json={"when": "in 2d", "text": "Stretch", "reminder": True}))
    thread = await ok(owner.post(f"{API}/threads", json={}))
    known = {"thread_id": thread["id"], "job_id": job["id"], "conversation_id": 1, "person_id": 2, "name": "digest"}
    schema = schemathesis.openapi.from_dict(await ok(owner.get("/api/openapi.json")))
    schema.config.generation.update(with_security_parameters=False)  # or many requests would go without the token
    operations = sorted(
        (each.ok() for each in schema.get_all_operations()), key=lambda op: op.method.lower() == "delete"
    )
    assert len(operations) > 50
    faults, statuses = [], Counter()
    for operation in operations:
        client = await client_for(hub)  # an earlier request may have revoked the last token
        for mode in GenerationMode:
            url = str(client.base_url)
            faults += await asyncio.to_thread(faults_of, operation, mode, known, client.token, url, statuses)
    print(len(operations), "routes:", statuses)
    assert faults == []
    assert min(statuses[200], statuses[422]) > len(operations) > statuses[401]  # the requests reached the routes
