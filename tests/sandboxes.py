"""A real Podman and a real Kubernetes API server, each with its own address and storage."""

import asyncio
import json
import os
import re
import secrets
import shlex
import shutil
import ssl
import subprocess
import sys
import tarfile
import tempfile
import time
import uuid
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx
import psutil
import trustme
import yaml

from agent.sandbox import guest, mounts
from tests.harness import PATIENCE, free_port
from tests.programs import missing, program

IMAGE = "localhost/hubbub-test"
_TOOLS = "bash cat chmod env grep head ln ls mkdir mkfifo mv nice rm setsid sleep touch yes"
_FILES_IN_USE = """import ctypes, site
for module in list(sys.modules.values()):
    for name in list(vars(module)):
        with suppress(Exception):
            getattr(module, name)  # which carries out a lazy import
for module in list(sys.modules.values()):
    print(getattr(module, "__file__", ""), getattr(getattr(module, "__spec__", ""), "cached", ""), sep="\\n")
"""
_LIST = """import json, os, sys
skipped, pending = json.loads(sys.argv[1]), sys.argv[2:]
for folder in pending:
    for entry in os.scandir(folder):
        if entry.path not in skipped["whole"]:
            if entry.path not in skipped["itself"]:
                print(entry.path)
            if entry.is_dir(follow_symlinks=False):
                pending.append(entry.path)
"""
_ENGINE = """[containers]
default_ulimits = ["nofile=1024:1024", "nproc=4096:4096"]
[engine]
events_logger = "none"
exit_command_delay = 1
cgroup_manager = "cgroupfs"
lock_type = "file"
tmp_dir = "{folder}/tmp"
[network]
network_config_dir = "{folder}/networks"
"""


def listing(*folders):
    """A command that prints all that is under these folders, but for Hubbub's Python, which may lie anywhere."""
    python = {*mounts.python_folders(), *mounts._python_links()}
    skipped = {"whole": [*map(str, python)], "itself": [str(parent) for path in python for parent in path.parents]}
    return shlex.join(["python3", "-c", _LIST, json.dumps(skipped), *folders])


def search(pattern):
    """A command that names each file which holds the pattern, wherever people's data could be."""
    return f"{listing('/mnt', '/home', '/tmp')} | xargs -d '\\n' grep -ls {shlex.quote(pattern)}"


class Sleeper:
    """A command that sleeps under a name of its own, by which the test finds it."""

    def __init__(self):
        self._name = uuid.uuid4().hex
        self.command = f"bash -c 'exec -a {self._name} sleep 60'"

    def count(self):
        return sum((each.info["cmdline"] or [""])[0] == self._name for each in psutil.process_iter(["cmdline"]))


def _serve(stack, folder, *command, env=None):
    log = stack.enter_context((folder / "log").open("ab"))
    server = subprocess.Popen(command, stdout=log, stderr=log, cwd=folder, env=env)
    stack.callback(server.wait)
    stack.callback(server.kill)


def _wait(folder, ready):
    deadline = time.monotonic() + PATIENCE
    while True:
        with suppress(httpx.HTTPError):
            return ready().raise_for_status()
        assert time.monotonic() < deadline, (folder / "log").read_text()[-2000:]
        time.sleep(0.05)


def _write_image(target):
    """As much of this machine's Python as the guest imports, and a few programs, so that no registry is needed."""
    python = str(Path(sys.executable).resolve())
    used = subprocess.run([python, "-ISc", f"{Path(guest.__file__).read_text()}\n{_FILES_IN_USE}"], capture_output=True)
    files = {path: path for path in (python, *used.stdout.decode().splitlines()) if Path(path).is_file()}
    files |= {f"/bin/{name}": shutil.which(name) for name in _TOOLS.split()}
    linked = subprocess.run(["ldd", *(path for path in files.values() if ".py" not in path[-4:])], capture_output=True)
    files |= {path: path for path in re.findall(r"(/\S+) \(0x", linked.stdout.decode())}
    with tarfile.open(target, "w", dereference=True) as image:
        for inside, path in files.items():
            image.add(path, inside)
        for name in ("python", "python3"):
            link = tarfile.TarInfo(f"bin/{name}")
            link.type, link.linkname = tarfile.SYMTYPE, python
            image.addfile(link)


class Podman:
    def __init__(self, stack, folder):
        if os.geteuid():
            missing("these tests start Podman as root")
        self.address = f"unix://{folder}/podman.sock"
        (folder / "containers.conf").write_text(_ENGINE.format(folder=folder))
        env = {"CONTAINERS_CONF": str(folder / "containers.conf"), "PATH": "/usr/sbin:/usr/bin:/sbin:/bin"}
        env |= {"HOME": str(folder), "https_proxy": "http://user:secret@127.0.0.1:9"}
        command = [program("podman"), "--root", folder / "root", "--runroot", folder / "run"]
        command += ["--runtime", program("runc", "/usr/sbin")]  # crun refuses a machine with both versions of cgroups

        def podman(*arguments):
            subprocess.run([*command, *arguments], env=env, check=True, stdout=subprocess.DEVNULL)

        _write_image(folder / "image.tar")
        podman("import", "--quiet", "--change", "ENV PATH=/bin", folder / "image.tar", IMAGE)
        stack.callback(podman, "rmi", "--all", "--force")
        stack.callback(podman, "rm", "--all", "--force", "--time", "0")
        _serve(stack, folder, *command, "system", "service", "--time", "0", self.address, env=env)
        transport = httpx.HTTPTransport(uds=str(folder / "podman.sock"))
        self._client = stack.enter_context(
            httpx.Client(transport=transport, base_url="http://podman", timeout=PATIENCE)
        )
        _wait(folder, lambda: self._client.get("/_ping"))

    async def ask(self, method, path):
        return await asyncio.to_thread(self._client.request, method, path)


class Cluster:
    """Hubbub gets the namespace and the role that docs/sandbox.md gives, and no more."""

    PODS = "/api/v1/namespaces/hubbub-sandboxes/pods"
    POLICIES = "/apis/networking.k8s.io/v1/namespaces/hubbub-sandboxes/networkpolicies"

    def __init__(self, stack, folder):
        etcd, server = program("etcd"), program("kube-apiserver")
        self.port, store, peer = free_port(), f"http://127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}"
        url, admin, hubbub = f"https://127.0.0.1:{self.port}", secrets.token_hex(), secrets.token_hex()
        certificate = (authority := trustme.CA()).issue_cert("127.0.0.1")
        authority.cert_pem.write_to_path(folder / "ca.pem")
        certificate.private_key_pem.write_to_path(folder / "key.pem")
        certificate.cert_chain_pems[0].write_to_path(folder / "cert.pem")
        (folder / "tokens").write_text(
            f"{admin},admin,1,system:masters\n{hubbub},system:serviceaccount:hubbub:hubbub,2\n"
        )
        stores = (f"--{role}-client-urls={store}" for role in ("listen", "advertise"))
        _serve(stack, folder, etcd, "--unsafe-no-fsync", f"--listen-peer-urls={peer}", *stores, env={})
        options = f"""etcd-servers={store} secure-port={self.port} bind-address=127.0.0.1 advertise-address=127.0.0.1
            endpoint-reconciler-type=none tls-cert-file=cert.pem tls-private-key-file=key.pem token-auth-file=tokens
            authorization-mode=RBAC service-account-issuer={url} service-account-key-file=key.pem
            service-account-signing-key-file=key.pem disable-admission-plugins=ServiceAccount"""
        _serve(stack, folder, server, *(f"--{option}" for option in options.split()), env={})
        authority.configure_trust(tls := ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
        client = httpx.Client(
            base_url=url, verify=tls, headers={"Authorization": f"Bearer {admin}"}, trust_env=False, timeout=60
        )
        self._client = stack.enter_context(client)
        _wait(folder, lambda: client.get("/readyz"))
        page = (Path(__file__).parents[1] / "docs/sandbox.md").read_text()
        for part in yaml.safe_load_all(re.search(r"```yaml\n(apiVersion.*?)```", page, re.DOTALL)[1]):
            base = (
                "/api/v1" if part["kind"] == "Namespace" else f"/apis/{part['apiVersion']}/namespaces/hubbub-sandboxes"
            )
            client.post(f"{base}/{part['kind'].lower()}s", json=part).raise_for_status()
        self.kubeconfig = folder / "kubeconfig"
        self.kubeconfig.write_text(kubeconfig(url, hubbub, **{"certificate-authority": str(folder / "ca.pem")}))

    def ask(self, method, path, body=None):
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        return self._client.request(method, path, json=body, headers={"Content-Type": kind}, timeout=PATIENCE).json()


def kubeconfig(url, token, **cluster):
    parts = {"cluster": {"server": url, **cluster}, "user": {"token": token}, "context": {"cluster": "a", "user": "a"}}
    return json.dumps({"current-context": "a"} | {f"{key}s": [{"name": "a", key: part}] for key, part in parts.items()})


@contextmanager
def started(kind):
    # Not under tmp_path: the path of a socket has to be short.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, ExitStack() as stack:
        yield kind(stack, Path(folder))
