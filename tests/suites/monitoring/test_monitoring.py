import json
import re
import subprocess

import pytest
import yaml

from tests.operations.support import LOOKUP, create, samples
from tests.support.server import ROOT, Server

ALERTS = ROOT / "helm" / "files" / "alerts.yaml"
RULES = yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]
DASHBOARD = json.loads(ALERTS.with_name("dashboard.json").read_text())
QUERIES = [target["expr"] for panel in DASHBOARD["panels"] for target in panel["targets"]]

LOOKUPS, UPDATES = (f'route="/v1/engines/{{engine}}/{verb}"' for verb in ("lookup", "update"))
# A value each minute: `a+b` starts at a and grows by b.
HEALTHY = {
    "up": "1+0",
    "embed_ready": "1+0",
    'embed_chip_healthy chip="0"': "1+0",
    f'embed_requests_total {LOOKUPS},status="200"': "0+100000",
    f'embed_requests_total {LOOKUPS},status="404"': "0+50000",
    f'embed_requests_total {UPDATES},status="200"': "0+100",
    'embed_requests_total route="/readyz",status="503"': "0+9000",
    f'embed_request_duration_seconds_bucket {LOOKUPS},le="0.05"': "0+100",
    f'embed_request_duration_seconds_bucket {LOOKUPS},le="2.5"': "0+100",
    f'embed_request_duration_seconds_bucket {LOOKUPS},le="+Inf"': "0+100",
    'embed_commit_duration_seconds_bucket le="0.05"': "0+100",
    'embed_commit_duration_seconds_bucket le="2.5"': "0+100",
    'embed_commit_duration_seconds_bucket le="+Inf"': "0+100",
    'embed_chip_memory_used_bytes chip="0"': "50+0",
    'embed_chip_memory_limit_bytes chip="0"': "100+0",
    "embed_host_memory_used_bytes": "50+0",
    "embed_host_memory_limit_bytes": "100+0",
    "embed_snapshot_age_seconds": "90000+60",
    "embed_snapshot_interval_seconds": "3600+0",
    "embed_version": "7+0",
    "embed_snapshot_version": "7+0",
    "embed_lag_seconds": "0+0",
}
FAULTS = [
    ({}, ""),
    ({"embed_ready": "0+0"}, "EmbedDown EmbedServerNotReady"),
    ({"up": "0+0"}, "EmbedServerNotReady"),
    ({'embed_chip_healthy chip="0"': "0+0"}, "EmbedChipUnhealthy"),
    ({f'embed_requests_total {LOOKUPS},status="500"': "0+3000"}, "EmbedErrors"),
    ({f'embed_requests_total {UPDATES},status="507"': "0+20"}, "EmbedWritesFailing"),
    ({f'embed_requests_total {LOOKUPS},status="429"': "0+3000"}, "EmbedOverloaded"),
    ({f'embed_request_duration_seconds_bucket {LOOKUPS},le="0.05"': "0+90"}, "EmbedSlowLookups"),
    ({'embed_commit_duration_seconds_bucket le="0.05"': "0+90"}, "EmbedSlowCommits"),
    ({'embed_chip_memory_used_bytes chip="0"': "90+0"}, "EmbedMemoryNearlyFull"),
    ({"embed_host_memory_used_bytes": "90+0"}, "EmbedMemoryNearlyFull"),
    ({"embed_version": "8+1"}, "EmbedSnapshotOverdue"),
    ({"embed_lag_seconds": "0+60"}, "EmbedReplicaBehind"),
]


def promtool(*arguments, **options):
    done = subprocess.run(["promtool", *arguments], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("monitored") / "data") as running:
        create(running, "e")
        running.call("POST", "/v1/engines/e/lookup", LOOKUP)
        running.call("POST", "/v2/models/e/infer", {"inputs": []})
        yield running


def test_the_metrics_pass_the_linter(server):
    promtool("check", "metrics", input=server.http.get("/metrics").text)


def test_every_query_parses(tmp_path):
    rules = [
        {"record": f"panel:{at}", "expr": query.replace("$__rate_interval", "5m")}
        for at, query in enumerate(QUERIES)
    ]
    (tmp_path / "panels.yaml").write_text(json.dumps({"groups": [{"name": "g", "rules": rules}]}))
    promtool("check", "rules", ALERTS, tmp_path / "panels.yaml")


def test_every_query_names_what_the_server_exports(server):
    exported = samples(server)
    for query in (*QUERIES, *(rule["expr"] for rule in RULES)):
        selectors = re.findall(r"(\w+){(.*?)}", query)
        assert selectors
        for name, matchers in selectors:
            if name == "up":
                continue
            labels = [sample.labels for sample in exported if sample.name == name]
            assert labels, name
            assert set(re.findall(r"(\w+)=", matchers)) <= {"job", "instance", *labels[0]}
            for pattern in re.findall(r'route=~"(.*?)"', matchers):
                assert any(re.fullmatch(pattern, one["route"]) for one in labels), pattern


@pytest.mark.parametrize(("fault", "alerts"), FAULTS)
def test_a_fault_fires_its_alerts_and_no_other(tmp_path, fault, alerts):
    series = [
        {"series": f'{name}{{job="tpu-embed",instance="a",{labels}}}', "values": f"{values}x60"}
        for selector, values in (HEALTHY | fault).items()
        for name, _, labels in [selector.partition(" ")]
    ]
    check = {
        "expr": 'group by (alertname) (ALERTS{alertstate="firing"})',
        "eval_time": "50m",
        "exp_samples": [{"labels": f'{{alertname="{one}"}}', "value": 1} for one in alerts.split()],
    }
    test = {"interval": "1m", "input_series": series, "promql_expr_test": [check]}
    (tmp_path / "test.yaml").write_text(json.dumps({"rule_files": [str(ALERTS)], "tests": [test]}))
    promtool("test", "rules", tmp_path / "test.yaml")


def test_every_alert_is_tested_and_has_its_remedy_in_the_docs():
    names = {rule["alert"] for rule in RULES}
    assert names == {alert for _, alerts in FAULTS for alert in alerts.split()}
    assert names == set(re.findall(r"`(Embed\w+)`", (ROOT / "docs" / "operations.md").read_text()))
