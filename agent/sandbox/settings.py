"""The `sandbox` section of config.yaml."""

from typing import Literal

from pydantic import Field, SecretStr

from agent.section import Section


class DockerSettings(Section):
    host: str | None = Field(default=None, pattern=r"^(unix|tcp|https?)://")  # else DOCKER_HOST, else the usual sockets
    mount: bool = True  # the thread's folders, if the engine can see them


class KubernetesSettings(Section):
    namespace: str = Field(default="hubbub-sandboxes", pattern=r"^[a-z0-9-]{1,63}$")
    kubeconfig: str | None = None  # else KUBECONFIG, else ~/.kube/config, else the pod's service account
    context: str | None = None
    runtime_class: str | None = None


class E2BSettings(Section):
    api_key: SecretStr | None = None  # else E2B_API_KEY
    template: str = "code-interpreter-v1"
    domain: str | None = None


class SandboxSettings(Section):
    kind: Literal["auto", "bubblewrap", "docker", "kubernetes", "e2b", "sandbox-exec", "host", "none"] = "auto"
    network: bool = False
    max_commands: int = Field(default=8, ge=1)  # at once; further ones wait
    timeout: float = Field(default=300, gt=0)  # seconds; this and the other limits are for one command
    memory_mb: int = Field(default=2048, ge=64)
    processes: int = Field(default=256, ge=16)  # threads count too
    file_mb: int = Field(default=1024, ge=1)
    keep_free_mb: int = Field(default=512, ge=0)  # of the disk, so that messages can still be stored
    output_mb: int = Field(default=8, ge=1, le=32)
    # The rest is for docker, kubernetes and e2b.
    image: str = Field(default="docker.io/library/python:3.15-slim", min_length=1)
    max_sandboxes: int = Field(default=8, ge=1)  # in each Hubbub process; further commands wait
    idle_seconds: float = Field(default=600, ge=0)
    sync_mb: int = Field(default=1024, ge=1)  # all of a thread's files, where they are copied
    docker: DockerSettings = DockerSettings()
    kubernetes: KubernetesSettings = KubernetesSettings()
    e2b: E2BSettings = E2BSettings()
