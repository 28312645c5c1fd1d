import json
import subprocess
from contextlib import ExitStack

import pytest
import yaml

from tests.support.relay import free_port
from tests.support.server import ROOT, wait_until


class Cluster:
    """A real API server with no nodes, and a namespace under the restricted profile."""

    def __init__(self, folder):
        self.folder, self._kubeconfig = folder, folder / "kubeconfig"

    def run(self, program, *arguments, documents=None, check=True):
        done = subprocess.run(
            [program, "--kubeconfig", self._kubeconfig, *arguments],
            input=None if documents is None else yaml.safe_dump_all(documents),
            capture_output=True,
            text=True,
            cwd=self.folder,
        )
        assert not check or done.returncode == 0, done.stderr
        return done

    def render(self, *options, release="embed"):
        text = self.run("helm", "template", release, ROOT / "helm", *options).stdout
        return [document for document in yaml.safe_load_all(text) if document]

    def apply(self, documents, *options, check=True):
        strictly = "--validate=strict", "--warnings-as-errors"
        arguments = "apply", *strictly, *options, "-f", "-"
        return self.run("kubectl", *arguments, documents=documents, check=check)

    def get(self, *what):
        return json.loads(self.run("kubectl", "get", *what, "-o", "json").stdout)

    def start(self, processes):
        port = free_port()
        etcd, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        certify = (
            "openssl req -x509 -newkey rsa:2048 -nodes -keyout tls.key -out tls.crt -days 2 "
            "-subj /CN=test -addext subjectAltName=IP:127.0.0.1"
        )
        subprocess.run(certify.split(), cwd=self.folder, check=True, capture_output=True)
        (self.folder / "tokens").write_text("token,admin,admin,system:masters\n")
        for command in (
            f"etcd --unsafe-no-fsync --listen-client-urls={etcd} --advertise-client-urls={etcd} "
            f"--listen-peer-urls={peer}",
            f"kube-apiserver --etcd-servers={etcd} --bind-address=127.0.0.1 --secure-port={port} "
            "--advertise-address=127.0.0.1 --endpoint-reconciler-type=none "
            "--tls-cert-file=tls.crt --tls-private-key-file=tls.key --token-auth-file=tokens "
            "--service-account-key-file=tls.key --service-account-signing-key-file=tls.key "
            "--service-account-issuer=test --service-cluster-ip-range=10.0.0.0/24 "
            # A dry run makes no ServiceAccount for its pods to name.
            "--disable-admission-plugins=ServiceAccount",
        ):
            with (self.folder / "log").open("a") as log:
                process = subprocess.Popen(command.split(), cwd=self.folder, stderr=log)
            processes.enter_context(process)
            processes.callback(process.kill)
        server = {"server": f"https://127.0.0.1:{port}", "certificate-authority": "tls.crt"}
        context = {"cluster": "test", "user": "test", "namespace": "restricted"}
        configuration = {
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "test", "user": {"token": "token"}}],
            "contexts": [{"name": "test", "context": context}],
            "current-context": "test",
        }
        self._kubeconfig.touch(0o600)
        self._kubeconfig.write_text(json.dumps(configuration))

        def ready():
            assert process.poll() is None, (self.folder / "log").read_text()
            return not self.run("kubectl", "get", "--raw", "/readyz", check=False).returncode

        wait_until(ready, "the API server", 240)
        labels = {
            f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")
        }
        metadata = {"name": "restricted", "labels": labels}
        self.apply([{"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}])


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    with ExitStack() as processes:
        started = Cluster(tmp_path_factory.mktemp("cluster"))
        started.start(processes)
        yield started
