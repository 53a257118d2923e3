"""Stand-ins for what runs a sandbox's programs: E2B, as its SDK's source describes it, and a cluster's kubelet.

Neither is a virtual machine or a pod: each program runs in bubblewrap, with folders that last as long as its box.
"""

import asyncio
import base64
import json
import os
import shutil
import signal
import ssl
import struct
import subprocess
import sys
import uuid
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from urllib.parse import parse_qsl

import trustme
from aiohttp import web

from agent.sandbox import mounts
from tests.programs import program
from tests.simulators.base import serve


class Machine:
    def __init__(self, folder, paths, network, labels, env=None):
        self.labels, self._running = labels, set()
        self._env = {"PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin", **(env or {})}
        self._arguments = [program("bwrap"), "--unshare-all", "--unshare-user", "--uid", "1000", "--cap-drop", "ALL"]
        self._arguments += ["--die-with-parent", "--proc", "/proc", "--dev", "/dev", *mounts.system(folder)]
        self._arguments += ["--share-net"] if network else []
        for path in paths:
            (own := folder / path.strip("/")).mkdir(parents=True)
            self._arguments += ["--bind", str(own), path]

    @asynccontextmanager
    async def run(self, command):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        arguments = [*self._arguments, "--remount-ro", "/", "--", *command]
        process = await asyncio.create_subprocess_exec(*arguments, env=self._env, start_new_session=True, **pipes)
        self._running.add(process)
        try:
            yield process
        finally:
            self._kill(process)
            await process.communicate()

    def end(self):
        for process in list(self._running):
            self._kill(process)

    def _kill(self, process):
        self._running.discard(process)
        if process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


class StandIn:
    def __init__(self, folder):
        self.machines, self._folder = {}, folder

    async def stop(self):
        for machine in self.machines.values():
            machine.end()
        await self._runner.cleanup()
        subprocess.run(["chmod", "-Rf", "u+rwX", self._folder], check=False)
        shutil.rmtree(self._folder, ignore_errors=True)


class E2B(StandIn):
    KEY = "e2b_0123456789abcdef"

    async def start(self):
        self.created, self._processes = [], {}
        app = web.Application(middlewares=[self._guard], client_max_size=4 << 20)
        app.router.add_post("/v2/sandboxes", self._create)
        app.router.add_get("/v2/sandboxes", self._list)
        app.router.add_delete("/sandboxes/{id}", self._delete)
        app.router.add_post("/process.Process/Start", self._start)
        app.router.add_post("/process.Process/{verb:SendInput|CloseStdin}", self._input)
        self._runner, self.url = await serve(app)

    @web.middleware
    async def _guard(self, request, handler):
        if not (name := request.headers.get("E2b-Sandbox-Id")):
            if request.headers.get("X-API-KEY") != self.KEY:
                return web.json_response({"code": 401, "message": "Invalid API key"}, status=401)
        elif name not in self.machines or request.headers.get("X-Access-Token") != f"token-{name}":
            return web.json_response({"code": 502, "message": "The sandbox was not found"}, status=502)
        return await handler(request)

    def _describe(self, name):
        times = dict.fromkeys(("startedAt", "endAt"), "2027-01-01T00:00:00Z")
        times |= dict.fromkeys(("pausedRetentionSeconds", "expiresAt"))
        sizes = {"cpuCount": 2, "memoryMB": 512, "diskSizeMB": 1024}
        names = {"sandboxID": name, "templateID": "t", "clientID": "c", "envdAccessToken": f"token-{name}"}
        return {
            **names,
            **times,
            **sizes,
            "envdVersion": "0.6.0",
            "state": "running",
            "metadata": self.machines[name].labels,
        }

    async def _create(self, request):
        self.created.append(body := await request.json())
        paths, name = ("/mnt", "/home/agent", "/tmp"), uuid.uuid4().hex
        self.machines[name] = Machine(self._folder / name, paths, body["allow_internet_access"], body["metadata"])
        return web.json_response(self._describe(name), status=201)

    async def _list(self, request):
        wanted = set(parse_qsl(request.query.get("metadata", "")))
        found = [name for name, machine in self.machines.items() if wanted <= machine.labels.items()]
        return web.json_response([self._describe(name) for name in found])

    async def _delete(self, request):
        if machine := self.machines.pop(request.match_info["id"], None):
            machine.end()
            return web.Response(status=204)
        return web.json_response({"code": 404, "message": "not found"}, status=404)

    async def _start(self, request):
        """A process outlives the connection that started it, as it does at E2B."""
        config = json.loads((await request.read())[5:])["process"]
        if request.headers["Authorization"] == f"Basic {base64.b64encode(b'root:').decode()}":
            config = {"cmd": "true", "args": []}  # there is only one user here
        response = web.StreamResponse(headers={"Content-Type": "application/connect+json"})
        await response.prepare(request)

        async def send(flags, **message):
            with suppress(ConnectionError):
                await response.write(struct.pack(">BI", flags, len(body := json.dumps(message).encode())) + body)

        async def run():
            command = [config["cmd"], *(part for part in config["args"] if part != "-l")]
            async with self.machines[request.headers["E2b-Sandbox-Id"]].run(command) as process:
                self._processes[process.pid] = process
                await send(0, event={"start": {"pid": process.pid}})
                while data := await process.stdout.read(1 << 16):
                    await send(0, event={"data": {"stdout": base64.b64encode(data).decode()}})
                await send(0, event={"end": {"exitCode": await process.wait(), "exited": True}})
                await send(2)

        await asyncio.shield(run())
        return response

    async def _input(self, request):
        body = await request.json()
        if (process := self._processes[body["process"]["pid"]]).returncode is not None:
            return web.json_response({"code": "not_found", "message": "no such process"}, status=404)
        if "input" in body:
            process.stdin.write(base64.b64decode(body["input"]["stdin"]))
            await process.stdin.drain()
        else:
            process.stdin.close()
        return web.json_response({})


class Kubelet(StandIn):
    """Also the scheduler and the network plug-in. The real API server passes `exec` on to it."""

    enforces_policies = True
    pulls_images = True

    def __init__(self, folder, cluster):
        super().__init__(folder)
        self._cluster, self._node = cluster, uuid.uuid4().hex

    async def start(self):
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        trustme.CA().issue_cert("127.0.0.1").configure_cert(tls)
        app = web.Application(handler_args={"max_line_size": 1 << 16})
        app.router.add_route("*", "/exec/{namespace}/{pod}/sandbox", self._exec)
        self._runner = web.AppRunner(app, shutdown_timeout=1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, ssl_context=tls).start()
        status = {
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": self._runner.addresses[0][1]}},
        }
        await self._ask("POST", "/api/v1/nodes", {"metadata": {"name": self._node}, "status": status})
        self._watching = asyncio.create_task(self._watch())

    async def stop(self):
        self._watching.cancel()
        await super().stop()

    async def _ask(self, *request):
        return await asyncio.to_thread(self._cluster.ask, *request)

    async def _watch(self):
        while True:
            pods = {pod["metadata"]["name"]: pod for pod in (await self._ask("GET", self._cluster.PODS))["items"]}
            for name in self.machines.keys() - pods.keys():
                self.machines.pop(name).end()
            for name in pods.keys() - self.machines.keys():
                await self._admit(name, pods[name])
            await asyncio.sleep(0.05)

    async def _admit(self, name, pod):
        labels, [container] = pod["metadata"]["labels"], pod["spec"]["containers"]
        policies = [policy["spec"] for policy in (await self._ask("GET", self._cluster.POLICIES))["items"]]
        closed = self.enforces_policies and any(
            "Egress" in policy["policyTypes"] and policy["podSelector"]["matchLabels"].items() <= labels.items()
            for policy in policies
        )
        env = {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": str(self._cluster.port)}
        paths = [mount["mountPath"] for mount in container["volumeMounts"]]
        self.machines[name] = Machine(self._folder / name, paths, not closed, labels, env)
        binding = {"metadata": {"name": name}, "target": {"name": self._node}}
        waiting = {"name": "sandbox", "state": {"waiting": {"reason": "ErrImagePull", "message": "no such image"}}}
        status = {"phase": "Running"} if self.pulls_images else {"containerStatuses": [waiting]}
        await self._ask("POST", f"{self._cluster.PODS}/{name}/binding", binding)
        await self._ask("PATCH", f"{self._cluster.PODS}/{name}/status", {"status": status})

    async def _exec(self, request):
        socket = web.WebSocketResponse(protocols=["v4.channel.k8s.io"], max_msg_size=32 << 20)
        await socket.prepare(request)
        async with self.machines[request.match_info["pod"]].run(request.query.getall("command")) as process:

            async def answer():
                with suppress(ConnectionError):
                    await socket.send_bytes(b"\1")
                    while data := await process.stdout.read(1 << 16):
                        await socket.send_bytes(b"\1" + data)
                    failure = {"status": "Failure", "message": "command terminated with non-zero exit code"}
                    status = failure if await process.wait() else {"status": "Success"}
                    await socket.send_bytes(b"\3" + json.dumps(status).encode())
                    await socket.close()

            answering = asyncio.create_task(answer())
            with suppress(ConnectionError):
                async for message in socket:
                    process.stdin.write(message.data[1:])
                    await process.stdin.drain()
            process.stdin.close()
            await answering
        return socket
