"""The drain against real Kubernetes, which keeps the in-memory cluster honest."""

import itertools

import pytest

from nodepools.handover.drain.drainer import Drainer
from nodepools.kube import objects
from nodepools.kube.client import Kube
from nodepools.kube.deadline import Deadline
from nodepools.spec import Drain, UserError
from tests.handover.manifests import app, budget
from tests.handover.observer import Observer
from tests.handover.real_cluster import real_cluster
from tests.handover.sequences import failures, run_sequences
from tests.support.waiting import eventually

pytestmark = pytest.mark.engine
QUICK = {"start": 0.3, "stop": 0.1}


def drain(cluster, **settings):
    log = []
    drainer = Drainer(
        Kube(cluster.connect(), Deadline(2, print)),
        "us",
        Drain(settle_seconds=1, **settings),
        leaving=lambda node: objects.labels(node)["pool"] == "old",
        arriving=lambda node: True,
        may_grow=False,
        log=log.append,
        status=print,
    )
    cluster.run(drainer.run())
    return log


def test_budgets_jobs_disks_and_single_replicas(tmp_path):
    with real_cluster(tmp_path) as cluster:
        observer, old = Observer(cluster), cluster.add_nodes("old", 2)
        on_42 = {"action": "FailJob", "onExitCodes": {"operator": "In", "values": [42]}}
        indexed = {"completionMode": "Indexed", "completions": 1, "backoffLimitPerIndex": 0}
        cluster.apply(
            app("web", 6, **QUICK),
            budget("web", 3),
            app("db", 2, "StatefulSet", detach=3, **QUICK),
            app("one", **QUICK),
            app("broken", broken=1, **QUICK),
            app("policy", 1, "Job", backoffLimit=0, podFailurePolicy={"rules": [on_42]}, **QUICK),
            app("indexed", 1, "Job", **indexed, **QUICK),
            app("wide", 3, "Job", backoffLimit=2, **QUICK),
            app("patient", 3, "Job", backoffLimit=6, **QUICK),
        )
        replicas = {"web": 6, "db": 2, "one": 1, "policy": 1, "indexed": 1, "wide": 3, "patient": 3}
        eventually(lambda: all(observer.ready(name) == count for name, count in replicas.items()))
        assert {item["spec"]["nodeName"] for item in cluster.all("volumeattachments")} == set(old)
        cluster.add_nodes("new", 2)

        with pytest.raises(UserError) as caught:
            drain(cluster, timeout_minutes=0.1, single_replicas="restart", max_nodes="100%")
        for job in ("policy", "indexed", "wide"):
            assert f"of Job default/{job} would leave its" in str(caught.value)

        def failed():
            return {job["metadata"]["name"]: failures(job) for job in cluster.all("jobs")}

        eventually(lambda: failed()["patient"] >= 1)  # The Job controller counts them in its own time.
        assert failed() | {"patient": 0} == {"policy": 0, "indexed": 0, "wide": 0, "patient": 0}
        assert failed()["patient"] <= 3

        cluster.finish_jobs()
        drain(cluster, single_replicas="restart")
        assert not {objects.node_name(pod) for pod in cluster.all("pods")} & set(old)
        assert not {item["spec"]["nodeName"] for item in cluster.all("volumeattachments")} & set(old)
        assert observer.fewest["web"] >= 3 and observer.fewest["db"] == 1 and observer.fewest["one"] == 1


@pytest.mark.exhaustive
def test_no_sequence_of_edits_faults_and_kills_drops_a_workload(tmp_path):
    folders = (tmp_path / str(number) for number in itertools.count())
    kinds = ["Deployment", "Deployment", "StatefulSet", "Job"]
    seen = run_sequences(lambda: real_cluster(next(folders)), kinds, count=8, steps=5, random_seed=3)
    print(dict(seen))
    assert all(seen[f"runs that {outcome}"] for outcome in ("succeeded", "failed", "were killed"))
