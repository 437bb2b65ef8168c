"""What the plan says of starting the new pod first."""

import pytest

from nodepools.run.report import ways
from tests.support.preflight_cluster import NO_SURGE, ZONE, Live, affinity, reasons, silent

USED_UP = {"disruptionsAllowed": 0, "currentHealthy": 3, "desiredHealthy": 3, "expectedPods": 3}


@pytest.fixture
def live():
    return Live("azure", app={"count": 3, "zones": ["1", "2", "3"], "labels": {"tier": "app"}})


def test_the_plan_says_how_each_workload_moves(live):
    one = live.nodes["app"][:1]
    live.workload("web")
    live.workload("wide", outer={"strategy": {"rollingUpdate": {"maxSurge": "100%"}}})
    live.workload("db", kind="StatefulSet")
    live.workload("once", outer={"strategy": {"type": "Recreate"}})
    live.workload("disk", one, volumes=live.volume("data", ZONE, "westeurope-1"))
    live.workload("apart", affinity=affinity("podAntiAffinity", "apart", ZONE))
    live.workload("capped", namespace="tenant")
    live.add("ResourceQuota", "pods", {"hard": {"pods": "3"}}, namespace="tenant")
    found = live.replace()
    assert {move.workload: move.extra_pods for move in found.moves if move.extra_pods} == {
        "default/web": 1,
        "default/wide": 3,
    }
    assert list(ways(found.moves)) == [
        "new pod first: default/web, default/wide",
        "evicted first, as its anti-affinity leaves no place for another pod: default/apart",
        "evicted first, as its strategy allows no extra pod: default/once",
        "evicted first, as its volume takes one node at a time: default/disk",
        "evicted first, as only a Deployment can have extra pods: default/db",
        "evicted first, as the ResourceQuota tenant/pods has no room for another pod: tenant/capped",
    ]


def test_a_budget_of_all_replicas_blocks_only_where_no_new_pod_can_start_first(live):
    live.workload("web")
    live.budget("web", "web", USED_UP, minAvailable=3)
    assert silent(live.replace())
    assert "set `drain.surge: true`" in reasons(live.replace(NO_SURGE).blockers)["web"]
    assert "can never allow an eviction" in reasons(live.roll().blockers)["web"]
    live.add("ResourceQuota", "pods", {"hard": {"pods": "3"}})
    assert "raise the ResourceQuota default/pods" in reasons(live.replace().blockers)["web"]


@pytest.mark.parametrize("rule", [{"maxUnavailable": 0}, {"minAvailable": "100%"}, {"minAvailable": 4}])
def test_a_budget_that_asks_for_no_eviction_still_blocks(live, rule):
    live.workload("web")
    live.budget("web", "web", USED_UP, **rule)
    assert "can never allow an eviction" in reasons(live.replace().blockers)["web"]


CLAIM = {
    "volumeClaimTemplate": {
        "spec": {"storageClassName": "ssd", "resources": {"requests": {"storage": "1Gi"}}}
    }
}


@pytest.mark.parametrize(
    ("key", "hard", "used", "extra_pods"),
    [
        ("persistentvolumeclaims", "5", "5", 0),
        ("persistentvolumeclaims", "6", "5", 1),
        ("count/persistentvolumeclaims", "3", "3", 0),
        ("requests.storage", "3500Mi", "3Gi", 0),
        ("ssd.storageclass.storage.k8s.io/requests.storage", "3Gi", "3Gi", 0),
        ("hdd.storageclass.storage.k8s.io/persistentvolumeclaims", "0", "0", 1),
        ("count/resourceclaims.resource.k8s.io", "3", "3", 0),
        ("services", "1", "1", 1),
    ],
)
def test_a_quota_counts_the_claims_that_are_made_for_each_pod(live, key, hard, used, extra_pods):
    device = [{"name": "gpu", "resourceClaimTemplateName": "gpu"}]
    live.workload("web", volumes=[{"name": "tmp", "ephemeral": CLAIM}], resourceClaims=device)
    live.add("ResourceQuota", "claims", {"hard": {key: hard}}, status={"used": {key: used}})
    assert [move.extra_pods for move in live.replace().moves] == [extra_pods]


def test_a_single_replica_that_must_be_beside_its_own_pods_is_evicted_first(live):
    live.workload("web", live.nodes["app"][:1], affinity=affinity("podAffinity", "web"))
    found = live.replace()
    assert not found.blockers and "down while that moves" in reasons(found.warnings)["web"]
