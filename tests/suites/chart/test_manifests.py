import tomllib

import pytest
import yaml

from tests.suites.chart.rendered import CHART, of_kind, server_pods, values
from tests.support.server import ROOT

# No package holds their definitions, so the API server cannot check these.
CUSTOM = ("LeaderWorkerSet", "ServiceMonitor", "PrometheusRule")
EVERYTHING = [
    "--set=networkPolicy.enabled=true,tls.existingSecret=tls,importRoot=gs://bucket/in",
    "--set=ingress.enabled=true,ingress.host=embed.example,ingress.tlsSecret=tls",
    "--set=ingress.className=edge,priorityClassName=system-cluster-critical",
    "--set=monitoring.serviceMonitor=true,monitoring.alerts=true,monitoring.dashboard=true",
    "--set=podLabels.team=recs,podAnnotations.note=text,image.pullSecrets[0].name=pull",
    "--set=extraArgs[0]=--max-k=5,env[0].name=TZ,env[0].value=UTC,persistence.storageClass=fast",
]
CASES = {
    "defaults": [],
    **{file.stem: values(file.stem) for file in sorted(CHART.glob("values/*.yaml"))},
    "everything": EVERYTHING,
    "keyless": ["--set=auth.disabled=true"],
    "autoscaled": [*values("gpu", "replicated"), *EVERYTHING, "--set=autoscaling.enabled=true"],
    "replicated slices": [*values("tpu-v5e-4x4", "replicated"), *EVERYTHING],
}


def selects(selector, labels):
    return selector.items() <= labels.items()


@pytest.mark.parametrize("case", CASES)
def test_the_api_server_takes_it_strictly_under_the_restricted_profile(cluster, case):
    documents = cluster.render(
        *CASES[case], release="a-release-with-the-longest-name".ljust(53, "x")
    )
    if of_kind(documents, "LeaderWorkerSet"):
        for at, pod in enumerate(server_pods(documents)):
            metadata = pod["metadata"] | {"name": f"member-{at}"}
            documents.append(pod | {"apiVersion": "v1", "kind": "Pod", "metadata": metadata})
    cluster.apply([one for one in documents if one["kind"] not in CUSTOM], "--dry-run=server")


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("env[0].name=A,env[0].valeu=b", "valeu"),
        ("extraVolumes[0].name=a,extraVolumes[0].hostPath.path=/", "restricted"),
    ],
)
def test_that_check_can_fail(cluster, option, cause):
    refused = cluster.apply(cluster.render("--set", option), "--dry-run=server", check=False)
    assert refused.returncode
    assert cause in refused.stderr


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("replicas=2", "each hold different data"),
        ("replicas=2,hosts=4", "each hold different data"),
        ("autoscaling.enabled=true", "each hold different data"),
        ("journal.existingSecret=url", "must share their snapshots"),
        ("journal.existingSecret=url,snapshots=/data/own", "no volume holds"),
        ("journal.maxLagSeconds=5", "is for replicas"),
        ("auth.disabled=true,ingress.enabled=true", "auth.disabled"),
        ("platform=cuda", "platform"),
        ("replicaCount=2", "replicaCount"),
    ],
)
def test_unsound_values_are_refused(cluster, option, cause):
    refused = cluster.run("helm", "template", CHART, "--set", option, check=False)
    assert refused.returncode
    assert cause in refused.stderr


def test_it_passes_the_linter_and_names_this_release_of_the_server(cluster):
    cluster.run("helm", "lint", "--strict", CHART)
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == project["version"]


def test_an_upgrade_keeps_the_keys(cluster):
    assert "kept-tpu-embed-keys" in cluster.run("helm", "install", "kept", CHART).stdout
    keys = cluster.get("secret", "kept-tpu-embed-keys")["data"]
    assert len(set(keys.values())) == 3
    cluster.run("helm", "upgrade", "kept", CHART, "--set=image.tag=next,drainSeconds=90")
    assert cluster.get("secret", "kept-tpu-embed-keys")["data"] == keys
    pod = cluster.get("statefulset", "kept-tpu-embed")["spec"]["template"]["spec"]
    assert pod["terminationGracePeriodSeconds"] > 90 + 20


@pytest.mark.parametrize(("claim", "hosts"), [("data-up-tpu-embed-0", 4), ("up-tpu-embed-data", 1)])
def test_a_change_of_hosts_that_would_leave_the_data_behind_is_refused(cluster, claim, hosts):
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    release, claim = f"up{hosts}", claim.replace("up", f"up{hosts}")
    kind = {"apiVersion": "v1", "kind": "PersistentVolumeClaim"}
    cluster.apply([kind | {"metadata": {"name": claim}, "spec": spec}])
    render = "helm", "template", release, CHART, "--dry-run=server"
    refused = cluster.run(*render, f"--set=hosts={hosts}", check=False)
    assert f"The data is on the claim {claim}" in refused.stderr
    unchanged = cluster.run(*render, f"--set=hosts={5 - hosts}", check=False)
    assert "The data is on the claim" not in unchanged.stderr


@pytest.mark.parametrize("before", ["embedded", "shared"])
def test_a_change_of_journal_is_refused_until_the_data_is_said_to_be_moved(cluster, before):
    shared = "--set=journal.existingSecret=url,snapshots=s3://bucket/embed"
    old, new = ("--set=replicas=1", shared)[:: 1 if before == "embedded" else -1]
    cluster.run("helm", "install", before, CHART, old)
    refused = cluster.run("helm", "upgrade", before, CHART, new, check=False)
    assert f"The data is in the {before} journal" in refused.stderr

    cluster.run(*refused.stderr.partition("then run: ")[2].split())
    cluster.run("helm", "upgrade", before, CHART, new)
    assert cluster.run("helm", "upgrade", before, CHART, old, check=False).returncode


def test_the_service_takes_its_own_annotations_or_none(cluster):
    for option, own in (("annotations.team=ads", {"team": "ads"}), ("annotations=null", {})):
        (service,) = of_kind(cluster.render(f"--set=service.{option}"), "Service")
        assert service["metadata"]["annotations"] == own | {"tpu-embed/journal": "embedded"}


def test_everything_selects_the_replicas_and_not_the_test_pod(cluster):
    documents = cluster.render(*CASES["autoscaled"])
    (pod,), (test,) = server_pods(documents), of_kind(documents, "Pod")
    (service,), (monitor,) = of_kind(documents, "Service"), of_kind(documents, "ServiceMonitor")
    for selector in (
        service["spec"]["selector"],
        of_kind(documents, "PodDisruptionBudget")[0]["spec"]["selector"]["matchLabels"],
        pod["spec"]["topologySpreadConstraints"][0]["labelSelector"]["matchLabels"],
    ):
        assert selects(selector, pod["metadata"]["labels"])
        assert not selects(selector, test["metadata"]["labels"])
    assert "replicas" not in of_kind(documents, "Deployment")[0]["spec"]
    assert selects(monitor["spec"]["selector"]["matchLabels"], service["metadata"]["labels"])
    for rule in of_kind(documents, "PrometheusRule")[0]["spec"]["groups"][0]["rules"]:
        assert f'job="{service["metadata"]["name"]}",namespace="restricted"' in rule["expr"]


@pytest.mark.parametrize("policy", [False, True])
def test_only_leaders_serve_and_only_its_group_reaches_a_coordinator(cluster, policy):
    options = (
        *values("tpu-v5e-4x4", "replicated"),
        f"--set-json=networkPolicy.enabled={str(policy).lower()}",
    )
    documents = cluster.render(*options)
    (service,), (slices,) = of_kind(documents, "Service"), of_kind(documents, "LeaderWorkerSet")
    assert service["metadata"]["name"] != slices["metadata"]["name"]

    def member(group, worker):
        return server_pods(documents)[worker]["metadata"]["labels"] | {
            "leaderworkerset.sigs.k8s.io/group-index": str(group),
            "leaderworkerset.sigs.k8s.io/worker-index": str(worker),
        }

    def reaches(source, target, port):
        policies = [one["spec"] for one in of_kind(documents, "NetworkPolicy")]
        guarding = [one for one in policies if selects(one["podSelector"]["matchLabels"], target)]
        return not guarding or any(
            {"port": port} in rule.get("ports", [{"port": port}])
            and any(
                selects(peer["podSelector"].get("matchLabels", {}), source)
                for peer in rule.get("from", [{"podSelector": {}}])
            )
            for one in guarding
            for rule in one["ingress"]
        )

    leader, worker, stranger = member(2, 0), member(2, 1), {"app": "caller"}
    assert [selects(service["spec"]["selector"], pod) for pod in (leader, worker)] == [True, False]
    callers = worker, member(1, 1), stranger
    for port in (8476, 8477):  # JAX's coordinator, and the links beside it
        assert [reaches(caller, leader, port) for caller in callers] == [True, False, False]
    assert reaches(stranger, leader, 8080)
