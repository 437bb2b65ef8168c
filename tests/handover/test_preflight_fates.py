"""Each pod's fate: what hides none, who is preempted, who is stuck, and what consent and rights change."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from nodepools.handover import verdict
from nodepools.handover.preflight.trials import WriteTrials
from nodepools.run.kind import Run
from nodepools.spec.resolved import CLOSED_TAINT
from tests.support.preflight_cluster import (
    APP,
    HOST,
    NO_SURGE,
    SAFE_TO_EVICT,
    ZONE,
    ZONES,
    Api,
    Live,
    affinity,
    fates,
    pod_spec,
    reasons,
    silent,
)

EVERYTHING = [{"operator": "Exists"}]
USED_UP = {"disruptionsAllowed": 0, "currentHealthy": 2, "desiredHealthy": 2}


@pytest.fixture
def live():
    return Live("digitalocean")


@pytest.fixture
def two():
    """The pools `app` and `other`, which the same pods may use."""
    return Live("digitalocean", app={"count": 2, "labels": APP}, other={"count": 1, "labels": APP})


def consent(*names):
    return {"drain": {"allowDisruption": [f"default/{name}" for name in names]}}


def break_pod(live, name, since=None):
    pod = next(pod for pod in live.items["Pod"] if pod["metadata"]["name"] == name)
    pod["status"]["conditions"] = [{"type": "Ready", "status": "False", "lastTransitionTime": since}]


def test_each_running_pod_has_one_fate(live):
    node = live.nodes["app"][0]
    live.workload("web")
    live.workload("agent", kind="DaemonSet")
    live.job("last-try", node, backoffLimit=0)
    live.pod("spare", node, annotations={SAFE_TO_EVICT: "true"})
    live.pod("ending", node, deletionTimestamp=datetime.now(UTC).isoformat())
    live.pod("done", node)["status"]["phase"] = "Succeeded"
    live.pod("fence", node, namespace="kube-system", labels={"nodepools/fence": "owner"})
    assert fates(live.replace()) == [
        ("agent", 3, "goes with its node"),
        ("ending", 1, "finishes"),
        ("last-try", 1, "finishes"),
        ("spare", 1, "may be lost"),
        ("web", 3, "moves"),
    ]


@pytest.mark.parametrize("namespace", ["default", "kube-system"])
def test_no_toleration_or_annotation_hides_a_pod(live, namespace):
    live.workload("ingress", namespace=namespace, tolerations=EVERYTHING, annotations={SAFE_TO_EVICT: "true"})
    assert silent(live.replace())
    assert "tier=app" in live.check(app=None, other={}).blockers[0].reason
    live.budget("ingress", "ingress", maxUnavailable=0)
    live.items["PodDisruptionBudget"][0]["metadata"]["namespace"] = namespace
    assert "can never allow" in live.replace().blockers[0].reason


def test_a_job_moves_only_if_all_its_leaving_pods_fit_in_half_its_retries(live):
    live.workload("few", kind="Job", restartPolicy="Never")
    live.workload("many", live.nodes["app"] * 2, kind="Job", restartPolicy="Never")
    found = live.replace()
    assert fates(found) == [("few", 3, "moves"), ("many", 6, "finishes")]
    assert "`drain.timeoutMinutes` (30)" in reasons(found.warnings)["many"]


@pytest.mark.parametrize("how", ["terminating", "gone", "ReplicaSet gone", "namespace"])
def test_a_workload_that_is_being_deleted_blocks_nothing(live, how):
    web = live.workload("web", annotations={SAFE_TO_EVICT: "false"})
    assert live.check(app=None).blockers
    if how == "terminating":
        web["metadata"]["deletionTimestamp"] = "2020-01-01T00:00:00Z"
    elif how == "namespace":
        live.add("Namespace", "default", {}, namespace=None, deletionTimestamp="2020-01-01T00:00:00Z")
    else:
        live.items["Deployment"].clear()
    if how == "ReplicaSet gone":
        live.items["ReplicaSet"].clear()
    found = live.check(app=None)
    assert silent(found) and [each.fate for each in found.fates] == ["finishes"]


@pytest.fixture
def crowded(two):
    """`other` is full, and the pods on `app` outrank those on it."""
    two.workload("shop", two.nodes["other"] * 2, cpu="500m")
    two.pod("notebook", two.nodes["other"][0], pod_spec(cpu="500m"))
    two.workload("api", cpu="800m", priority=1000)
    return two


def test_room_made_by_preemption_is_no_room(crowded):
    blocked = reasons(crowded.check(app=None).blockers)
    assert "preempting default/notebook, default/shop" in blocked["api"]
    assert "preempted to make room for default/api" in blocked["shop"] and "notebook" in blocked
    assert not any(each.overridable for each in crowded.check(app={"count": 0}).blockers)


def test_only_the_victims_consent_allows_preemption(crowded):
    assert list(reasons(crowded.check(consent("api"), app=None).blockers)) == ["notebook", "shop"]
    assert list(reasons(crowded.check(consent("notebook"), app=None).blockers)) == ["api", "shop"]
    found = crowded.check(consent("shop", "notebook"), app=None)
    assert silent(found) and list(reasons(found.allowed)) == ["notebook", "shop"]


def test_a_pod_of_high_priority_does_not_wait_for_an_autoscaler(crowded):
    more = {"labels": APP, "autoscale": {"min": 0, "max": 3}}
    crowded.foreign_pool(**more)
    assert "preempting" in reasons(crowded.check(app=None).blockers)["api"]
    for pod in crowded.items["Pod"]:
        pod["spec"]["preemptionPolicy"] = "Never"
    found = crowded.check(app=None)
    assert not found.blockers and "adds a node" in reasons(found.warnings)["api"]


def test_a_placeholder_is_no_room_for_a_pod_that_never_preempts(two):
    two.workload("placeholder", two.nodes["other"], cpu="1800m", priority=-10)
    two.workload("polite", cpu="500m", preemptionPolicy="Never")
    two.workload("web", cpu="400m")
    assert list(reasons(two.check(app=None).blockers)) == ["polite"]


def test_consent_lifts_one_workloads_problems_and_it_gets_room_last(live):
    live.workload("a-spare", cpu="1200m", volumes=[{"name": "scratch", "emptyDir": {}}])
    live.workload("web", cpu="1100m")
    live.workload("single", live.nodes["app"][:1], kind="StatefulSet")
    live.volume("data", HOST, live.nodes["app"][0], local={"path": "/mnt"})
    assert all("drain.allowDisruption" in each.reason for each in live.replace().blockers)
    found = live.replace(consent("a-*", "single", "data"))
    assert silent(found) and list(reasons(found.allowed)) == ["a-spare", "data", "single"]
    assert fates(found) == [("a-spare", 3, "may be lost"), ("single", 1, "moves"), ("web", 3, "moves")]
    assert list(reasons(live.replace(consent("a-*", "data"), count=2).blockers)) == ["web"]


def test_the_last_ready_pod_stays_while_the_other_is_stuck_elsewhere(two):
    two.workload("api", [two.nodes["app"][0], *two.nodes["other"]])
    break_pod(two, "api-1", (datetime.now(UTC) - timedelta(seconds=60)).isoformat())
    assert silent(two.replace()), "it may be starting"
    found = two.replace({"drain": {"timeoutMinutes": 1}})
    assert "last ready pod, as api-1 is not ready" in reasons(found.blockers)["api"]


def test_a_pending_pod_gets_its_chance_on_a_new_node(two):
    two.workload("waiting", [two.nodes["app"][0], None])
    two.workload("gated", [two.nodes["app"][0], None], schedulingGates=[{"name": "quota"}])
    assert list(reasons(two.replace().blockers)) == ["gated"]


@pytest.mark.parametrize("sign", [None, "the node is down", "its neighbour is stuck too"])
def test_a_stuck_pod_gets_its_chance_only_if_its_node_may_be_at_fault(two, sign):
    two.workload("api")
    break_pod(two, "api-1")
    node = two.nodes["app"][1]
    if sign == "the node is down":
        two.node(node)["status"]["conditions"] = [{"type": "Ready", "status": "Unknown"}]
    elif sign:
        two.workload("neighbour", [node])
        break_pod(two, "neighbour-0")
    found = two.replace()
    if sign:
        assert not found.blockers and "has one ready pod" in reasons(found.warnings)["api"]
    else:
        assert "would lose its last ready pod" in reasons(found.blockers)["api"]


def test_an_operators_pod_goes_with_its_node_unless_it_has_data_there_or_a_budget_holds_it(two):
    owner = {"apiVersion": "example.com/v1", "kind": "Agent", "controller": True}
    made_for_it = [{"fieldsV1": {"f:spec": {"f:nodeName": {}}}}]
    mounts = {"volumeMounts": [{"name": "data", "mountPath": "/data"}]}
    data = {"container": mounts, "volumes": [{"name": "data", "hostPath": {"path": "/var/lib/data"}}]}
    for name, spec in (("agent", {}), ("held", {}), ("store", data)):
        two.pod(name, two.nodes["app"][0], pod_spec(**spec))
        metadata = two.items["Pod"][-1]["metadata"]
        metadata |= {"ownerReferences": [owner | {"name": name, "uid": name}], "managedFields": made_for_it}
        metadata["labels"] = {"app": name}
    two.budget("held", "held", maxUnavailable=0)
    found = two.replace()
    assert list(reasons(found.blockers)) == ["held", "store"]
    assert ("agent", 1, "goes with its node") in fates(found)


def test_a_budget_that_stuck_pods_use_up_blocks(two):
    two.workload("web", [*two.nodes["app"], *two.nodes["other"]])
    two.budget("web", "web", USED_UP, minAvailable=2)
    break_pod(two, "web-2", datetime.now(UTC).isoformat())
    assert not two.replace().blockers
    break_pod(two, "web-2")
    assert "allows no eviction while web-2 is not ready" in reasons(two.replace().blockers)["web"]
    assert not two.check(app={"revision": "2"}, other={"revision": "2"}).blockers


def test_an_ordered_stateful_set_keeps_its_pods_while_a_lower_one_is_stuck(two):
    for name, policy in (("ordered", "OrderedReady"), ("parallel", "Parallel")):
        nodes = [*two.nodes["other"], *two.nodes["app"]]
        two.workload(name, nodes, kind="StatefulSet", outer={"podManagementPolicy": policy})
        break_pod(two, f"{name}-0")
    assert list(blocked := reasons(two.replace().blockers)) == ["ordered"]
    assert "while ordered-0 is not ready" in blocked["ordered"]


@pytest.mark.parametrize("spared", range(2))
def test_a_shrink_waits_to_see_a_starting_pod_on_which_its_choice_hangs(two, spared):
    kept, taken = two.nodes["app"][spared], two.nodes["app"][1 - spared]
    two.workload("db", [*two.nodes["other"], kept], kind="StatefulSet")
    two.workload("web", [taken] * 3)
    # It counts as starting for half of the timeout, which is over by the second look.
    break_pod(two, "db-0", since=datetime.now(UTC).isoformat())
    changes = two.changes({"drain": {"timeoutMinutes": 0.05}}, app={"count": 1})
    found = asyncio.run(verdict.check(Api(two.items), changes))
    assert not found.blockers and found.nodes_to_remove == {"app": [taken]}


@pytest.mark.parametrize("phase", ["Succeeded", "Failed"])
def test_a_finished_pod_hides_no_budget_that_can_never_allow_an_eviction(live, phase):
    live.workload("web", live.nodes["app"][:2])
    live.pod("ended", live.nodes["app"][0], ready=False, labels={"app": "web"})["status"]["phase"] = phase
    live.budget("web", "web", USED_UP | {"expectedPods": 3}, minAvailable=2)
    assert "minAvailable is 2, of 2 pods" in reasons(live.replace(NO_SURGE).blockers)["web"]


def test_a_pod_that_is_stuck_terminating_blocks_unless_its_node_is_dead(live):
    node = live.nodes["app"][0]
    live.pod("stuck", node, deletionTimestamp="2020-01-01T00:00:00Z", finalizers=["example.com/hold"])
    assert "example.com/hold" in reasons(live.replace().blockers)["stuck"]
    assert not live.replace(consent("stuck")).blockers
    live.not_ready(node)
    assert not live.replace().blockers


def test_replicas_that_share_a_disk_block(live):
    node, mount = live.nodes["app"][0], [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    live.volume("data", "tier", "app")
    live.workload("web", [node], volumes=mount)
    live.workload("cron", [node], volumes=mount)
    assert not (found := live.replace()).blockers and "one node at a time" in reasons(found.warnings)["cron"]
    live.workload("pair", [node, node], volumes=mount)
    assert list(reasons(live.replace().blockers)) == ["pair"]
    live.items["PersistentVolumeClaim"][0]["spec"]["accessModes"] = ["ReadWriteMany"]
    assert not live.replace().blockers


def test_a_revert_is_not_blocked_by_the_harm_that_it_undoes(live):
    new = live.make_pool(live.changes(app={"revision": "2"}).pools["app"].pool)
    live.workload("crashing", new, ready=False, cpu="600m")
    live.budget("crashing", "crashing", USED_UP | {"currentHealthy": 0}, minAvailable=2)
    live.workload("half", [live.nodes["app"][0], new[0], None], cpu="1100m")
    break_pod(live, "half-1")
    for name in live.nodes["app"]:
        live.cordon(name, by=live.cluster.owner)
        live.node(name)["spec"]["taints"] = [{"key": CLOSED_TAINT, "effect": "NoSchedule"}]
    live.workload("moved", new)
    assert not live.check().blockers


def test_a_budget_that_holds_its_own_broken_pods_blocks(live):
    live.workload("crashing", ready=False)
    live.budget("crashing", "crashing", USED_UP | {"currentHealthy": 0}, minAvailable=2)
    assert "AlwaysAllow" in reasons(live.replace().blockers)["crashing"]
    live.items["PodDisruptionBudget"][0]["spec"]["unhealthyPodEvictionPolicy"] = "AlwaysAllow"
    assert silent(live.replace())


def test_pods_that_must_run_beside_each_other_cannot_move_one_at_a_time():
    live = Live("aws", app={"count": 3, "labels": APP, "zones": ZONES["aws"]})
    twice = live.nodes["app"][:1] * 2
    live.workload("by-host", twice, affinity=affinity("podAffinity", "by-host"))
    live.workload("by-zone", twice, affinity=affinity("podAffinity", "by-zone", ZONE))
    assert list(reasons(live.replace().blockers)) == ["by-host"]
    assert list(reasons(live.replace(zones=ZONES["aws"][1:], count=2).blockers)) == ["by-host", "by-zone"]


def idle(live, kind, **spec):
    template = {"spec": pod_spec(**spec)}
    if kind == "CronJob":
        live.add(kind, "idle", {"jobTemplate": {"spec": {"template": template}}})
    elif kind == "Job":
        live.add(kind, "idle", {"suspend": True, "template": template})
    elif kind == "rollout":
        deployment = live.workload("idle")
        deployment["metadata"]["annotations"] = {"deployment.kubernetes.io/revision": "2"}
        deployment["spec"] = deployment["spec"] | {"template": template}
    else:
        live.workload("idle", [], kind=kind, **spec)


@pytest.mark.parametrize("kind", ["CronJob", "Job", "Deployment", "StatefulSet", "rollout"])
def test_a_workload_with_no_pod_blocks_if_it_would_fit_no_node(kind):
    live = Live("aws", app={"count": 3, "labels": APP, "size": "m5.2xlarge"})
    idle(live, kind, cpu="3")
    assert silent(live.replace(size="m5.xlarge"))
    assert "large enough for its requests (cpu 3)" in reasons(live.replace(size="m5.large").blockers)["idle"]
    live.workload("agent", kind="DaemonSet", cpu="1")
    assert list(reasons(live.replace(size="m5.xlarge").blockers)) == ["idle"]


def test_what_fits_no_node_today_or_has_finished_is_not_the_edits_doing(live):
    idle(live, "CronJob", cpu="3")
    conditions = [{"type": "Complete", "status": "True"}]
    live.add("Job", "done", {"template": {"spec": pod_spec()}}, status={"conditions": conditions})
    assert silent(live.check(app=None, other={}))


def test_a_stateful_set_at_zero_needs_the_zones_of_its_claims():
    live = Live("aws", app={"count": 3, "labels": APP, "zones": ZONES["aws"]})
    live.workload("db", [], kind="StatefulSet", outer={"volumeClaimTemplates": [{"metadata": {"name": "d"}}]})
    live.volume("d-db-0", ZONE, ZONES["aws"][2])
    assert silent(live.replace())
    assert "2 nodes for 3 zones" in reasons(live.replace(count=2).blockers)["db"]
    assert "default/d-db-0" in reasons(live.replace(zones=ZONES["aws"][:2]).blockers)["db"]
    assert silent(live.check(app={"count": 1})), "a shrink keeps the node in that zone"


def test_a_daemon_set_with_no_room_on_the_new_nodes_blocks():
    live = Live("aws", app={"count": 3, "labels": APP, "size": "m5.2xlarge"})
    live.workload("agent", kind="DaemonSet", cpu="3")
    assert "no room on the new nodes" in reasons(live.replace(size="m5.large").blockers)["agent"]


def test_each_blocker_names_the_workloads_own_claim():
    live = Live("aws", app={"count": 3, "labels": APP, "zones": ZONES["aws"]})
    for name in "ab":
        live.workload(name, live.nodes["app"][2:], volumes=live.volume(f"of-{name}", ZONE, ZONES["aws"][2]))
    blocked = reasons(live.replace(zones=ZONES["aws"][:2]).blockers)
    assert "default/of-a" in blocked["a"] and "default/of-b" in blocked["b"]


@pytest.mark.parametrize("taints", [[], ["CriticalAddonsOnly=true:NoSchedule"]])
def test_a_move_to_arm_names_the_architecture(taints):
    live = Live("aws", a={"taints": taints}, app={"count": 3, "labels": APP})
    live.workload("legacy", nodeSelector=APP | {"kubernetes.io/arch": "amd64"})
    live.workload("unsaid")
    idle(live, "CronJob")
    found = live.replace(size="m6g.large")
    assert "(kubernetes.io/arch=amd64)" in reasons(found.blockers)["legacy"]
    assert list(reasons(found.warnings)) == ["idle", "unsaid"]
    assert "from amd64 to arm64" in reasons(found.warnings)["unsaid"]


def test_a_kind_that_cannot_be_listed_blocks(live):
    for edit, overridable in (({"revision": "2"}, False), ({"count": 2}, True)):
        found = asyncio.run(verdict.check(Api(live.items, refused="CronJob"), live.changes(app=edit)))
        assert [(each.workload, each.overridable) for each in found.blockers] == [
            ("cluster/main", overridable)
        ]


def with_rights(live, changes, lacks, *, deploying=False):
    """The blockers by workload, for an identity that has every right but those for which `lacks` is true."""
    api = Api(live.items, allows=lambda right: right["verb"] != "*" and not lacks(right))
    changes.run = Run(is_preview=not deploying)
    trials = WriteTrials(api, changes)
    found = asyncio.run(verdict.check(api, changes, trials))
    asyncio.run(trials.report(found))
    return reasons(found.blockers)


@pytest.mark.parametrize(
    ("lacking", "blocked", "words"),
    [
        ({"resource": "pods", "verb": "patch"}, "single", "patch pods in default"),
        ({"resource": "pods", "verb": "create", "subresource": ""}, "anywhere", "create pods in kube-system"),
        ({"resource": "nodes", "verb": "patch"}, "cluster/main", "patch nodes"),
        ({"subresource": "eviction"}, "cluster/main", "create pods/eviction in default"),
    ],
)
def test_a_missing_right_blocks_a_plan_too(live, lacking, blocked, words):
    live.workload("single", live.nodes["app"][:1])
    live.budget("single", "single", minAvailable=1)
    live.workload("anywhere", tolerations=EVERYTHING)
    changes = live.changes(app={"revision": "2"})
    found = with_rights(live, changes, lambda right: lacking.items() <= right.items())
    assert list(found) == [blocked] and words in found[blocked]

    def writes(right):
        return right["verb"] not in ("get", "list")

    assert not with_rights(live, changes, writes), "a reviewer gets a plan"
    assert list(with_rights(live, changes, writes, deploying=True)) == ["cluster/main"]


def test_a_roll_needs_no_eviction_and_consent_needs_deletion(live):
    live.workload("web")
    live.budget("web", "web", maxUnavailable=0)
    changes = live.changes(consent("web"))
    changes.pools["app"].rolls = True
    assert not with_rights(live, changes, lambda right: right["subresource"] == "eviction")
    for verb, words in (("delete", "delete pods in default"), ("watch", "watch pods")):
        assert (
            words
            in with_rights(live, changes, lambda right, verb=verb: right["verb"] == verb)["cluster/main"]
        )
