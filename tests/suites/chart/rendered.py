"""Ways into what the chart renders."""

from tests.support.server import ROOT

CHART = ROOT / "helm"


def values(*names):
    return [f"--values={CHART / 'values' / name}.yaml" for name in names]


def of_kind(documents, kind):
    return [document for document in documents if document["kind"] == kind]


def server_pods(documents):
    """The pod templates. A leader's comes before its workers'."""
    for document in documents:
        if document["kind"] in ("StatefulSet", "Deployment"):
            return [document["spec"]["template"]]
        if document["kind"] == "LeaderWorkerSet":
            group = document["spec"]["leaderWorkerTemplate"]
            return [group["leaderTemplate"], group["workerTemplate"]]
    raise AssertionError("the chart rendered no workload")
