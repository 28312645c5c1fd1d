"""Runs what the chart renders, with this file in the part of the kubelet."""

import base64
import json
import signal
import ssl
import subprocess
import sys
from contextlib import ExitStack, closing
from http.client import HTTPSConnection

import pytest
from click.testing import CliRunner

from app.cli import main
from tests.operations.support import LOOKUP, ROWS, create
from tests.suites.chart.rendered import of_kind, server_pods, values
from tests.support.hosts import free_port_pair
from tests.support.postgres import Postgres
from tests.support.server import FRESH, Server, wait_until


class Kubelet:
    def __init__(self, documents, folder, **secrets):
        self.documents, self.folder, self.secrets = documents, folder, secrets
        for secret in of_kind(documents, "Secret"):
            data = {name: base64.b64decode(text).decode() for name, text in secret["data"].items()}
            self.secrets[secret["metadata"]["name"]] = data
        self.headers = {"authorization": f"Bearer {secrets['embed-tpu-embed-keys']['admin']}"}
        self._coordinator = f"127.0.0.1:{free_port_pair()}"

    def environment(self, container, index=0):
        def value(source):
            if "fieldRef" in source:
                assert "leaderworkerset.sigs.k8s.io/worker-index" in source["fieldRef"]["fieldPath"]
                return str(index)
            return self.secrets[source["secretKeyRef"]["name"]][source["secretKeyRef"]["key"]]

        return {entry["name"]: value(entry["valueFrom"]) for entry in container["env"]}

    def server(self, pod, index=0, **volumes):
        """Volumes become folders, addresses become loopback, and nothing else changes."""
        (container,) = pod["spec"]["containers"]
        places = {
            "0.0.0.0": "127.0.0.1",
            "8080": "0",
            "$(LWS_LEADER_ADDRESS):8476": self._coordinator,
        }
        for mount in container["volumeMounts"]:
            own = self.folder / f"{mount['name']}-{index}"
            places[mount["mountPath"]] = volumes.get(mount["name"], own)
        command, *arguments = container["args"]
        assert command == "serve"
        flags = [
            next((one.replace(f"={a}", f"={b}") for a, b in places.items() if f"={a}" in one), one)
            for one in arguments
        ]
        env = self.environment(container, index)
        return Server(places["/data"], *flags, env=env, command=FRESH)

    def probe(self, pod, server):
        container = pod["spec"]["containers"][0]
        for kind in ("startupProbe", "livenessProbe", "readinessProbe"):
            request = container[kind]["httpGet"]
            url = f"{request['scheme'].lower()}://127.0.0.1:{server.port}{request['path']}"
            unkeyed = {"authorization": ""}
            wait_until(lambda: server.http.get(url, headers=unkeyed).is_success, kind)  # noqa: B023

    def helm_test(self, server, platform="cpu"):
        (container,) = of_kind(self.documents, "Pod")[0]["spec"]["containers"]
        url = container["args"][0].replace("embed-tpu-embed:8080", f"127.0.0.1:{server.port}")
        command = [sys.executable, *container["command"][1:], url, platform]
        return subprocess.run(command, env=self.environment(container)).returncode


@pytest.fixture
def running():
    with ExitStack() as stack:
        yield stack


def spawn(running, server):
    running.callback(server.spawn().kill)
    return server


def look_up(server):
    return server.call("POST", "/v1/engines/e/lookup", LOOKUP)["features"]["t"]["values"]


def test_the_statefulset_with_tls(cluster, tmp_path, running):
    documents = cluster.render(*values("cpu"), "--set=tls.existingSecret=tls,drainSeconds=1")
    kubelet, (pod,) = Kubelet(documents, tmp_path), server_pods(documents)
    server = spawn(running, kubelet.server(pod, tls=cluster.folder))
    trust = ssl.create_default_context(cafile=cluster.folder / "tls.crt")
    kubelet.probe(pod, server.wait_listening(headers=kubelet.headers, verify=trust))
    assert server.url.startswith("https://")
    create(server, "e")
    assert look_up(server) == [ROWS[1]]
    server.call("GET", "/v1/engines", status=401, headers={"authorization": ""})
    assert kubelet.helm_test(server) == 0
    assert kubelet.helm_test(server, platform="tpu") == 1
    server.stop()


def test_a_command_explains_an_untrusted_certificate(cluster, tmp_path, running):
    certificate = cluster.folder / "tls.crt"
    flags = "--tls-cert", certificate, "--tls-key", cluster.folder / "tls.key"
    server = spawn(running, Server(tmp_path / "data", *flags))
    server.wait_listening(verify=ssl.create_default_context(cafile=certificate)).wait_ready()
    line = ["ls", "--url", server.url]
    untrusted = CliRunner().invoke(main, line)
    assert untrusted.exit_code == 1 and "SSL_CERT_FILE" in untrusted.stderr
    assert "tpu-embed serve" not in untrusted.stderr
    assert CliRunner(env={"SSL_CERT_FILE": str(certificate)}).invoke(main, line).exit_code == 0


def test_a_stop_with_tls_waits_for_an_unread_reply_and_not_for_an_idle_caller(
    cluster, tmp_path, running
):
    certificate = cluster.folder / "tls.crt"
    flags = "--tls-cert", certificate, "--tls-key", cluster.folder / "tls.key"
    server = spawn(running, Server(tmp_path / "data", *flags))
    trust = ssl.create_default_context(cafile=certificate)
    server.wait_listening(verify=trust).wait_ready()
    server.call("PUT", "/v1/engines/e", {"tables": {"t": {"dim": 64, "key": "index", "rows": 1}}})
    with closing(HTTPSConnection("127.0.0.1", server.port, context=trust)) as slow:
        lookup = json.dumps({"features": {"t": {"keys": [0] * 4000}}})
        slow.request("POST", "/v1/engines/e/lookup", lookup)
        reply = slow.getresponse()
        server.process.send_signal(signal.SIGTERM)
        wait_until(lambda: "Shutting down" in server.log, "the stop to begin")
        assert len(json.load(reply)["features"]["t"]["values"]) == 4000
        assert server.wait_exit() == 0
    assert "graceful shutdown exceeded" not in server.log


def test_the_deployment(cluster, tmp_path, running):
    documents = cluster.render(
        *values("replicated"),
        "--set=journal.maxLagSeconds=60,snapshots=/shared/embed",
        "--set=extraVolumeMounts[0].name=shared,extraVolumeMounts[0].mountPath=/shared",
    )
    journal = {"embed-journal": {"url": running.enter_context(Postgres()).url()}}
    kubelet, (pod,) = Kubelet(documents, tmp_path, **journal), server_pods(documents)
    replicas = [spawn(running, kubelet.server(pod, at, shared=tmp_path)) for at in range(2)]
    for replica in replicas:
        kubelet.probe(pod, replica.wait_listening(headers=kubelet.headers))
    version = create(replicas[0], "e")
    wait_until(lambda: replicas[1].call("GET", "/v1/node")["version"] == version, "the write")
    assert look_up(replicas[1]) == [ROWS[1]]


def test_the_leaderworkerset(cluster, tmp_path, running):
    documents = cluster.render("--set=hosts=2,drainSeconds=1")
    kubelet, pods = Kubelet(documents, tmp_path), server_pods(documents)
    group = [spawn(running, kubelet.server(pod, at)) for at, pod in enumerate(pods)]
    for pod, member in zip(pods, group, strict=True):
        kubelet.probe(pod, member.wait_listening(headers=kubelet.headers))
    leader, worker = group
    assert len(leader.call("GET", "/v1/node")["devices"]) == 2
    create(leader, "e", "device")
    assert look_up(leader) == [ROWS[1]]
    leader.stop()
    assert worker.wait_exit() == 0
