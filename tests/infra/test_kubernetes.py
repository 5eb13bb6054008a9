"""The manifests, on a real Kubernetes API server. It has no nodes, so no pod runs."""

import json
import secrets
import shutil
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from flawgate import __version__
from tests.support import free_port, run

pytestmark = pytest.mark.end_to_end

MANIFESTS = Path(__file__).parents[2] / "infra/kubernetes"


@pytest.fixture(scope="module")
def kubectl(tmp_path_factory):
    if missing := [
        name for name in ("etcd", "kube-apiserver", "kubectl", "openssl") if not shutil.which(name)
    ]:
        pytest.skip(f"{missing[0]} is not on PATH")
    directory, token, port = tmp_path_factory.mktemp("kubernetes"), secrets.token_hex(16), free_port()
    etcd, peers = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    (directory / "tokens.csv").write_text(f"{token},admin,1,system:masters\n")
    run("openssl", "genrsa", "-out", directory / "accounts.key", "2048")
    servers = {
        "etcd": {
            "data-dir": "etcd",
            "listen-client-urls": etcd,
            "advertise-client-urls": etcd,
            "listen-peer-urls": peers,
        },
        "kube-apiserver": {
            "etcd-servers": etcd,
            "bind-address": "127.0.0.1",
            "advertise-address": "127.0.0.1",
            "secure-port": port,
            "endpoint-reconciler-type": "none",
            "service-cluster-ip-range": "10.96.0.0/24",
            "cert-dir": "certificates",
            "token-auth-file": "tokens.csv",
            "authorization-mode": "RBAC",
            "service-account-key-file": "accounts.key",
            "service-account-signing-key-file": "accounts.key",
            "service-account-issuer": f"https://127.0.0.1:{port}",
        },
    }

    def run_kubectl(*arguments):
        access = [f"--server=https://127.0.0.1:{port}", f"--token={token}", "--kubeconfig=/dev/null"]
        local = ["--certificate-authority=certificates/apiserver.crt", "--cache-dir=cache"]
        command = ["kubectl", *access, *local, "--warnings-as-errors", *arguments]
        return subprocess.run(command, cwd=directory, capture_output=True, text=True)

    with ExitStack() as stack:
        for program, options in servers.items():
            command = [program, *(f"--{name}={value}" for name, value in options.items())]
            server = stack.enter_context(subprocess.Popen(command, cwd=directory, stderr=subprocess.DEVNULL))
            stack.callback(server.kill)
        deadline = time.monotonic() + 120
        while (ready := run_kubectl("get", "--raw=/readyz")).returncode:
            assert time.monotonic() < deadline, ready.stderr
            time.sleep(0.5)
        # Not a dry run, since the namespace's labels configure pod security admission.
        assert run_kubectl("apply", "--filename", MANIFESTS / "base/namespace.yaml").returncode == 0
        yield run_kubectl


@pytest.mark.parametrize(
    ("overlay", "image", "gpus"), [("cpu", "serving", None), ("gpu", "serving-cuda", "1")]
)
def test_an_overlay_passes_a_server_side_dry_run(kubectl, overlay, image, gpus):
    result = kubectl("apply", "--dry-run=server", "--output=json", "--kustomize", MANIFESTS / overlay)
    assert result.returncode == 0, result.stderr
    items = json.loads(result.stdout)["items"]
    specs, database = (
        {item["kind"]: item.get("spec") for item in items if item["metadata"]["name"] == name}
        for name in ("flawgate", "flawgate-postgres")
    )
    database_labels = database["StatefulSet"]["template"]["metadata"]["labels"]
    assert database["Service"]["selector"] == database_labels != specs["Service"]["selector"]
    (variables,) = (item["data"] for item in items if item["kind"] == "ConfigMap")
    assert variables["FLAWGATE_LOG_URL"] == "postgresql://flawgate@flawgate-postgres/flawgate"
    template = specs["Deployment"]["template"]
    (container,) = template["spec"]["containers"]
    assert container["image"] == f"localhost/flawgate-{image}:{__version__}"
    assert container["resources"]["limits"].get("nvidia.com/gpu") == gpus
    assert specs["Service"]["selector"] == template["metadata"]["labels"]
    assert specs["PodDisruptionBudget"]["selector"]["matchLabels"] == template["metadata"]["labels"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("allowPrivilegeEscalation: false", "allowPrivilegeEscalation: true", "PodSecurity"),
        ("livenessProbe", "livelinessProbe", "unknown field"),
    ],
)
def test_the_dry_run_detects_an_invalid_manifest(kubectl, tmp_path, old, new, message):
    deployment = shutil.copytree(MANIFESTS, tmp_path / "manifests") / "base/deployment.yaml"
    deployment.write_text(deployment.read_text().replace(old, new))
    result = kubectl("apply", "--dry-run=server", "--kustomize", tmp_path / "manifests/cpu")
    assert (result.returncode, message in result.stderr) == (1, True), result.stderr
