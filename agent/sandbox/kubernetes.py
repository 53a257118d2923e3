"""Pods in a Kubernetes cluster."""

import asyncio
import json
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import kr8s.asyncio
import yaml  # type: ignore[import-untyped, unused-ignore]

from agent.sandbox.contract import Box, Pipe, Unavailable
from agent.sandbox.mounts import HOME
from agent.sandbox.settings import SandboxSettings

POLL_SECONDS = 0.2
POLICY_SECONDS = 10  # that a cluster may take to apply a policy to a new pod
_NETWORK = "hubbub-network"
_HOPELESS = ("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "CreateContainerConfigError")
# A cluster accepts a policy even if nothing in it enforces one. Without one, any pod can reach the API server.
_IS_CUT_OFF = """import os, socket, sys, time
address = os.environ["KUBERNETES_SERVICE_HOST"], int(os.environ["KUBERNETES_SERVICE_PORT"])
try:
    for _ in range(int(sys.argv[1]) * 5 + 1):
        socket.create_connection(address, 1).close()
        time.sleep(0.2)
except OSError:
    sys.stdout.write("yes")
"""


class Boxes:
    def __init__(self, settings: SandboxSettings) -> None:
        self._settings, self._cluster = settings, settings.kubernetes
        self._api: kr8s.asyncio.Api | None = None

    async def check(self) -> None:
        await self._call("GET", "pods", params={"limit": 1})

    async def create(self, name: str, labels: Mapping[str, str], thread: Path, seconds: int) -> Box:
        network = {_NETWORK: "on" if self._settings.network else "off"}
        await self._apply_policy(network)
        metadata = {"name": name, "labels": {**labels, **network}}
        pod = await self._call("POST", "pods", json={"metadata": metadata, "spec": self._spec(seconds)})
        while (status := pod["status"])["phase"] != "Running":
            for container in status.get("containerStatuses", ()):
                if (waiting := container["state"].get("waiting", {})).get("reason") in _HOPELESS:
                    raise Unavailable(f"the pod cannot start: {waiting['reason']}: {waiting.get('message', '')}")
            if status["phase"] != "Pending":
                raise Unavailable(f"the pod ended at once: {status.get('message') or 'its image may lack `sleep`'}")
            await asyncio.sleep(POLL_SECONDS)
            pod = await self._call("GET", f"pods/{name}")
        box = Box(lambda program: self._exec(name, program))
        if not self._settings.network:
            async with box.start(["python3", "-ISc", _IS_CUT_OFF, str(POLICY_SECONDS)]) as pipe:
                if (said := await pipe.read()) != b"yes":
                    cause = said.decode(errors="replace") or "this cluster does not enforce NetworkPolicy"
                    raise Unavailable(f"the pod is not cut off from the network: {cause}")
        return box

    async def remove(self, label: str, value: str) -> None:
        await self._call("DELETE", "pods", params={"labelSelector": f"{label}={value}"})

    async def close(self) -> None:
        if self._api and self._api._session:  # the client has no method for it
            await self._api._session.aclose()

    async def _client(self) -> kr8s.asyncio.Api:
        if not self._api:
            path = self._cluster.kubeconfig  # if one is named, nothing else is tried
            try:
                self._api = await kr8s.asyncio.api(
                    kubeconfig=path, context=self._cluster.context, serviceaccount="" if path else None
                )
            except yaml.YAMLError:  # its message quotes the line, which may be a token
                raise Unavailable("the kubeconfig is not valid YAML") from None
        return self._api

    async def _call(self, method: str, url: str, **options: Any) -> Any:
        api = await self._client()
        async with api.call_api(method, namespace=self._cluster.namespace, url=url, timeout=30, **options) as response:
            return response.json()

    async def _apply_policy(self, network: Mapping[str, str]) -> None:
        """Nothing may connect to a pod, and it may connect out only if the network is on."""
        name, version = f"{_NETWORK}-{network[_NETWORK]}", "networking.k8s.io/v1"
        closed = ["Ingress"] if self._settings.network else ["Ingress", "Egress"]
        spec = {"podSelector": {"matchLabels": network}, "policyTypes": closed}
        await self._call(
            "PATCH",
            f"networkpolicies/{name}",
            version=version,
            params={"fieldManager": "hubbub", "force": "true"},
            headers={"Content-Type": "application/apply-patch+yaml"},
            json={"apiVersion": version, "kind": "NetworkPolicy", "metadata": {"name": name}, "spec": spec},
        )

    def _spec(self, seconds: int) -> dict[str, Any]:
        settings = self._settings
        on_disk = {"sizeLimit": f"{2 * settings.sync_mb}Mi"}
        in_memory = {"sizeLimit": f"{settings.memory_mb // 4}Mi", "medium": "Memory"}
        volumes = list(enumerate({"/mnt": on_disk, HOME: on_disk, "/tmp": in_memory, "/dev/shm": in_memory}.items()))
        container = {
            "name": "sandbox",
            "image": settings.image,
            "command": ["sleep", str(seconds)],
            "volumeMounts": [{"name": f"v{number}", "mountPath": path} for number, (path, _) in volumes],
            "resources": {
                "requests": {"cpu": "100m", "memory": "128Mi"},
                "limits": {"memory": f"{2 * settings.memory_mb + 128}Mi"},  # a backstop: the guest says why it stops
            },
            "securityContext": {
                "allowPrivilegeEscalation": False,
                "readOnlyRootFilesystem": True,
                "capabilities": {"drop": ["ALL"]},
            },
        }
        return {
            "containers": [container],
            "volumes": [{"name": f"v{number}", "emptyDir": folder} for number, (_, folder) in volumes],
            "hostname": "sandbox",
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 0,
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "runtimeClassName": self._cluster.runtime_class,
            "securityContext": {
                **dict.fromkeys(("runAsUser", "runAsGroup", "fsGroup"), 1000),
                "runAsNonRoot": True,
                "seccompProfile": {"type": "RuntimeDefault"},
            },
        }

    @asynccontextmanager
    async def _exec(self, name: str, program: Sequence[str]) -> AsyncIterator[Pipe]:
        """Not `Pod.exec`, which cannot keep the input open. A frame's first byte is its stream."""
        async with (await self._client()).open_websocket(
            namespace=self._cluster.namespace,
            url=f"pods/{name}/exec",
            max_message_size_bytes=1 << 20,
            queue_size=16,
            subprotocols=["v4.channel.k8s.io"],
            params={"command": list(program), "container": "sandbox", "stdin": True, "stdout": True, "stderr": True},
        ) as socket:

            async def read() -> bytes:
                while len(frame := await socket.receive_bytes()) < 2:
                    pass
                return frame[1:] if frame[0] < 3 else json.loads(frame[1:]).get("message", "").encode()

            async def write(data: bytes) -> None:
                await socket.send_bytes(b"\0" + data)

            yield Pipe(write, read)
