"""Each of the judge's rules, on a made-up recording that breaks it and on one that does not."""

import ast
import copy
import subprocess
import sys
from pathlib import Path

import pytest

from tests.judge import shapes
from tests.judge.edits import EDITS, KINDS, ON_KARPENTER, first_config, harmed
from tests.judge.judge import POOL, SIZE, Run, judge
from tests.judge.karpenter import CAPACITY, DISRUPTED, HOLD, NODE_POOL
from tests.judge.picture import SAFE_TO_EVICT, Picture
from tests.judge.sequences import STOPS, from_seed, with_karpenter

EVICTED, PREEMPTED = "EvictionByEvictionAPI", "PreemptionByScheduler"


class Story:
    """Writes a recording: two nodes, and whatever a test adds. Its clock starts at 1970."""

    def __init__(self):
        self.events, self.runs, self.now, self.items = [], [], 100.0, {}
        for host in ("old", "new"):
            labels = {POOL: "app", SIZE: "big", "work": "any"}
            self.put({"kind": "Node", "metadata": {"name": host, "labels": labels}, "spec": {}})

    def put(self, item, change="MODIFIED"):
        item = copy.deepcopy(item)
        key = item["metadata"]["name"] + ("-budget" if item["kind"] == "PodDisruptionBudget" else "")
        item["metadata"] |= {"namespace": "ns", "uid": key, "resourceVersion": str(len(self.events) + 1)}
        self.events.append((self.now, change, item))
        self.items[key] = copy.deepcopy(item)

    def add(self, workload, pods):
        self.put(workload)
        for index in range(pods):
            self.start(workload["metadata"]["name"], index, "old")
        return self

    def start(self, owner, index, host="new"):
        workload = self.items[owner]
        reference = {"kind": workload["kind"], "uid": owner, "controller": True}
        if workload["kind"] == "Deployment":
            self.put(
                {"kind": "ReplicaSet", "metadata": {"name": f"{owner}-set", "ownerReferences": [reference]}}
            )
            reference = {"kind": "ReplicaSet", "uid": f"{owner}-set", "controller": True}
        metadata = workload["spec"]["template"]["metadata"] | {"ownerReferences": [reference]}
        self.run_pod({"kind": "Pod", "metadata": metadata | {"name": f"{owner}-{index}"}, "spec": {}}, host)

    def run_pod(self, pod, host="old"):
        since = f"1970-01-01T00:{int(self.now) // 60:02}:{int(self.now) % 60:02}Z"
        ready = {"type": "Ready", "status": "True", "lastTransitionTime": since}
        self.put(pod | {"spec": {"nodeName": host}, "status": {"phase": "Running", "conditions": [ready]}})

    def take(self, name, reason=EVICTED):
        pod = self.items[name]
        pod["status"]["conditions"].append({"type": "DisruptionTarget", "status": "True", "reason": reason})
        pod["metadata"]["deletionTimestamp"] = "now"
        self.put(pod)
        self.put(pod, "DELETED")

    def crash(self, name):
        self.put(self.items[name] | {"status": {"phase": "Running"}})

    def begin(self, **facts):
        self.now += 60
        self.runs.append(Run("up", begins=len(self.events), **facts))

    def exit(self, status):
        run = self.runs[-1]
        run.status, run.exits, run.exited_at = status, len(self.events), self.now

    def rules(self, status=None):
        """The rules that are broken. With no status, the run is stopped, so only its events count."""
        if not self.runs[-1].exits:
            self.runs[-1].stop = "SIGINT" if status is None else ""
            self.exit(1 if status is None else status)
        return {finding.rule for finding in judge(self.events[::-1], self.runs)}


def web(replicas=2, own=None, **facts):
    story = Story().add(shapes.deployment("web", replicas, own), replicas)
    story.begin(**facts)
    return story


@pytest.mark.parametrize(
    ("facts", "broken"), [({}, {"last-pod"}), ({"consent": ["ns/w*"]}, set()), ({"rolls": True}, set())]
)
def test_the_last_available_pod_stays(facts, broken):
    story = web(**facts)
    story.take("web-0")
    assert story.rules() == set()
    story.take("web-1")
    assert story.rules() == broken


@pytest.mark.parametrize(("waited", "broken"), [(5, {"last-pod"}), (10, set())])
def test_a_pod_is_available_only_after_min_ready_seconds(waited, broken):
    story = web(own={"minReadySeconds": 10})
    story.take("web-0")
    story.start("web", 2)
    story.now += waited
    story.take("web-1")
    assert story.rules() == broken


@pytest.mark.parametrize(("waited", "broken"), [(1, set()), (5, {"last-pod"})])
def test_a_crash_takes_a_moment_to_be_known(waited, broken):
    story = web()
    story.crash("web-0")
    story.now += waited
    story.take("web-1")
    assert story.rules() == broken


@pytest.mark.parametrize("rule", [{"minAvailable": 3}, {"maxUnavailable": "25%"}, {"minAvailable": "70%"}])
def test_a_budget_holds(rule):
    story = web(4)
    story.put(shapes.budget("web", **rule))
    story.take("web-0")
    assert story.rules() == set()
    story.take("web-1", "DeletionByTaintManager")
    assert story.rules() == {"budget"}


@pytest.mark.parametrize(("seconds", "broken"), [(0.1, set()), (3, {"budget"})])
def test_a_pod_counts_for_a_moment_after_it_is_relabelled_out_of_a_budget(seconds, broken):
    story = web(4)
    story.put(shapes.budget("web", minAvailable=3))
    pod = story.items["web-0"]
    story.put(pod | {"metadata": pod["metadata"] | {"labels": {}}})
    story.now += seconds
    story.take("web-1")
    assert story.rules() == broken


@pytest.mark.parametrize(("own", "broken"), [({}, {"gap"}), (shapes.RECREATE, set())])
def test_a_single_replica_has_no_gap_if_it_can_surge(own, broken):
    story = web(1, own)
    story.take("web-0")
    assert story.rules() == broken


@pytest.mark.parametrize(
    ("workload", "broken"),
    [(shapes.deployment("a", 1), {"deleted-with-node"}), (shapes.per_node("DaemonSet", "a"), set())],
)
def test_a_node_goes_empty(workload, broken):
    story = Story().add(workload, 1)
    story.begin()
    story.put(story.items["old"], "DELETED")
    assert story.rules() == broken


@pytest.mark.parametrize(("status", "broken"), [(0, {"preempted"}), (None, set())])
def test_nobody_is_preempted_in_a_run_that_exits_0(status, broken):
    story = web()
    story.take("web-0", PREEMPTED)
    story.start("web", 2)
    assert story.rules(status) == broken


@pytest.mark.parametrize(("marks", "broken"), [({}, {"lost"}), ({SAFE_TO_EVICT: "true"}, set())])
def test_a_bare_pod_is_not_lost_even_in_a_roll(marks, broken):
    story = Story()
    story.run_pod(shapes.bare("shell", marks=marks))
    story.begin(rolls=True)
    story.take("shell")
    assert story.rules() == broken


def test_a_workflows_step_is_not_lost():
    story = Story().add(shapes.workflow("etl"), 1)
    story.begin()
    story.take("etl-0")
    assert story.rules() == {"lost"}


@pytest.mark.parametrize(("replaced", "broken"), [(False, {"job-pace"}), (True, set())])
def test_a_job_loses_one_pod_at_a_time(replaced, broken):
    story = Story().add(shapes.job("work", 3), 3)
    story.begin()
    story.take("work-0")
    if replaced:
        story.start("work", 3)
    story.take("work-1")
    assert story.rules() == broken


@pytest.mark.parametrize(("failed", "broken"), [(3, set()), (4, {"job-retries"})])
def test_a_job_keeps_half_its_retries(failed, broken):
    story = Story().add(shapes.job("work", 1), 1)
    story.begin()
    story.put(story.items["work"] | {"status": {"failed": failed}})
    assert story.rules() == broken


def test_exit_0_means_as_available_as_before_the_first_run():
    story = web(fault="pods-crash")
    story.take("web-0")
    assert story.rules(1) == set()
    story.begin(mends=True)
    assert story.rules(0) == {"unwell"}


def test_a_workload_stays_well_after_exit_0():
    story = web()
    assert story.rules(0) == set()
    story.crash("web-0")
    assert story.rules() == {"unwell"}


@pytest.mark.parametrize(("lasted", "broken"), [(1, {"unwell"}), (30, set())])
def test_an_injected_crash_counts_only_within_the_settle_time(lasted, broken):
    story = web(fault="late-crash", settle_seconds=10)
    story.start("web", 2)
    story.take("web-0")
    story.now += lasted
    story.crash("web-2")
    assert story.rules(0) == broken


def test_a_workload_with_no_pod_keeps_a_node():
    story = web(0)
    for host in ("old", "new"):
        story.put(story.items[host] | {"spec": {"taints": [{"key": "team", "effect": "NoSchedule"}]}})
    assert story.rules(0) == {"stranded"}


def served(own=None):
    story = web(3, own)
    story.put({"kind": "Service", "metadata": {"name": "front"}, "spec": {"selector": {"app": "web"}}})
    return story


@pytest.mark.parametrize(
    ("own", "new_pod_first", "broken"),
    [({}, False, {"endpoint"}), ({}, True, set()), (shapes.RECREATE, False, set())],
)
def test_a_service_loses_no_endpoint_that_it_need_not(own, new_pod_first, broken):
    story = served(own)
    if new_pod_first:
        story.start("web", 3)
    story.take("web-0")
    assert story.rules() == broken


def test_a_pod_is_not_relabelled_out_of_its_service():
    story = served()
    pod = story.items["web-0"]
    story.put(pod | {"metadata": pod["metadata"] | {"labels": {}}})
    assert story.rules() == {"endpoint"}


@pytest.mark.parametrize("owners", [[], [{"kind": "Deployment", "uid": "web", "controller": True}]])
def test_a_stop_leaves_each_pod_with_its_replica_set(owners):
    story = web()
    pod = story.items["web-0"]
    story.put(pod | {"metadata": pod["metadata"] | {"ownerReferences": owners}})
    assert story.rules() == {"ownerless"}


def test_no_extra_pod_is_left():
    story = web()
    story.start("web", 2)
    assert story.rules(0) == {"miscount"}


@pytest.mark.parametrize(("hosts", "broken"), [(["new", "new"], {"skewed"}), (["old", "new"], set())])
def test_a_required_spread_over_zones_holds(hosts, broken):
    story = Story()
    for host in ("old", "new"):
        story.items[host]["metadata"]["labels"][shapes.ZONE] = host
        story.put(story.items[host])
    story.put(shapes.deployment("web", 2, **shapes.spread("web", shapes.ZONE, "DoNotSchedule")))
    for index, host in enumerate(hosts):
        story.start("web", index, host)
    story.begin()
    assert story.rules(0) == broken


def test_no_cordon_is_left():
    story = web()
    story.put(story.items["old"] | {"spec": {"unschedulable": True}})
    assert story.rules(0) == {"left-behind"}


REFUSAL = {"says_unchanged": True, "named": ["ns/web"], "true_blockers": ["ns/*"]}


@pytest.mark.parametrize(
    ("facts", "status", "broken"),
    [
        ({"plan_status": 0, "plan_ok": True, "pools": {"app": ["big", 2]}}, 0, set()),
        ({"pools": {"app": ["big", 1]}}, 0, {"not-deployed"}),
        ({"plan_status": 0, "plan_ok": True}, 1, {"unfinished"}),
        ({"mends": True}, 1, {"unmended"}),
        ({"fault": "quota"}, 1, set()),
        ({"fault": "api-unreachable", "must_refuse": True}, 0, {"unchecked"}),
        ({"plan_status": 1, "plan_ok": False, **REFUSAL}, 1, set()),
        ({"plan_status": 1, "plan_ok": True, **REFUSAL}, 1, {"disagree"}),
        ({"plan_status": 1, "plan_ok": False, **REFUSAL}, 0, {"disagree"}),
        ({"plan_status": 0, "plan_ok": True, **REFUSAL}, 1, {"disagree"}),
        (
            {"plan_status": 1, "plan_ok": False, "cloud_writes": ["create a"], **REFUSAL},
            1,
            {"refusal-changed"},
        ),
        (REFUSAL | {"true_blockers": []}, 1, {"false-blocker"}),
        ({"consent": ["ns/web"], **REFUSAL}, 1, {"false-blocker"}),
        ({"processes_left": ["python"]}, 0, {"process-left"}),
        ({"traceback": True}, 0, {"traceback"}),
        ({"hung": True}, None, {"hung"}),
    ],
)
def test_the_verdict_of_a_run(facts, status, broken):
    assert web(**facts).rules(status) == broken


@pytest.mark.parametrize(
    ("edit", "kind", "expected"),
    [
        ("resize", "aks", {"frozen"}),
        ("upgrade", "aks", {"frozen", "migrate", "typha"}),
        ("fewer-bigger", "aks", {"frozen", "grafana"}),
        ("fewer-bigger", "doks", {"frozen"}),
        ("remove", "eks", {"frozen", "grafana", "typha"}),
        ("add-label", "eks", set()),
        ("add-label", "asg", {"frozen"}),
        ("taint", "eks", {"grafana"}),
        ("evicting-taint", "eks", {"frozen", "grafana", "migrate", "percent"}),
    ],
)
def test_the_oracle_knows_whom_an_edit_harms(edit, kind, expected):
    chosen = [shapes.BY_NAME[name] for name in ("frozen", "grafana", "migrate", "percent", "typha")]
    now = Picture()
    now.see("ADDED", Story().items["old"])
    for shape in chosen:
        workload = next(item for item in shape.objects if "template" in item["spec"])
        metadata = {"namespace": shape.name, "name": "a", "uid": shape.name}
        spec = workload["spec"]["template"]["spec"] | {"nodeName": "old"}
        now.see("ADDED", {"kind": "Pod", "metadata": metadata, "spec": spec})
    found = {
        shape.name for shape in harmed(chosen, EDITS[edit], EDITS[edit].applied_to(first_config(kind)), now)
    }
    assert found == expected


@pytest.mark.parametrize(("hosts", "broken"), [(["old", "gone"], {"data-lost"}), (["old", "new"], set())])
def test_a_node_may_not_go_with_a_last_replica(hosts, broken):
    story = Story()
    story.put({"kind": "ReplicaStore", "metadata": {"name": "store"}, "spec": {"replicaNodes": hosts}})
    story.begin()
    story.put(story.items["old"], "DELETED")
    assert story.rules() == broken


def test_a_hundred_seeds_try_everything():
    sequences = list(map(from_seed, range(100)))
    episodes = [episode for sequence in sequences for episode in sequence.episodes]
    tried = {name for sequence in sequences for name in sequence.shapes}
    later = {name for seed in (*range(100, 110), *range(300, 305)) for name in from_seed(seed).shapes}
    assert len(tried) == len(shapes.SHAPES) + 1 >= 40 and tried | later == set(shapes.BY_NAME)
    assert {sequence.kind for sequence in sequences} == set(KINDS)
    assert {episode.edit for episode in episodes} == set(EDITS)
    stops = {(episode.stop, episode.way_in) for episode in episodes if episode.stop}
    assert stops == {(stop, way_in) for stop in STOPS for way_in in ("pulumi", "command")}


WANTED = {"max": 2, "sizes": ["b*"], "labels": {"work": "any"}, "taints": [], "spot": False}
WANTED |= {"zones": ["1"], "version": "1.34"}


def on_karpenter(replicas=2, wanted=None, **facts):
    """Both nodes are of the NodePool `app-1`, and each has its claim."""
    story, labels = Story(), {POOL: "app", NODE_POOL: "app-1", "work": "any"}
    spec = {"template": {"metadata": {"labels": labels}, "spec": {}}, "limits": {"nodes": "2"}}
    story.put({"kind": "NodePool", "metadata": {"name": "app-1"}, "spec": spec})
    for host in ("old", "new"):
        node = story.items[host] | {"status": {"nodeInfo": {"kubeletVersion": "v1.34.2"}}}
        node["metadata"]["labels"] |= labels | {CAPACITY: "on-demand", shapes.ZONE: "west-1"}
        story.put(node)
        metadata = {"name": f"{host}-claim", "labels": labels}
        story.put({"kind": "NodeClaim", "metadata": metadata, "spec": {"expireAfter": "Never"}})
    story.add(shapes.deployment("web", replicas), replicas)
    story.begin(**{"karpenter": {"app": WANTED | (wanted or {})}, "most": {"app": 2}} | facts)
    return story


def amend(story, name, **parts):
    item = story.items[name]
    story.put(item | {key: item.get(key, {}) | part for key, part in parts.items()})


def having(kind, reason=""):
    return {"conditions": [{"type": kind, "status": "True", "reason": reason}]}


@pytest.mark.parametrize(
    ("facts", "reason", "broken"),
    [
        ({}, "Drifted", {"drift"}),
        ({"plan_rolls": ["app"]}, "Drifted", set()),
        ({}, "", set()),
        ({"in_place": True}, "", {"unplanned"}),
        ({"in_place": True}, "Underutilized", {"unplanned"}),
        ({"in_place": True}, "Empty", set()),
    ],
)
def test_a_claim_goes_only_as_planned_or_when_it_is_empty(facts, reason, broken):
    story = on_karpenter(**facts)
    status = having("DisruptionReason", reason) if reason else {}
    amend(story, "new-claim", metadata={"deletionTimestamp": "now"}, status=status)
    assert story.rules() == broken


@pytest.mark.parametrize(("facts", "broken"), [({}, {"expiry"}), ({"plan_rolls": ["app"]}, set())])
def test_no_claim_is_set_to_expire(facts, broken):
    story = on_karpenter(**facts)
    amend(story, "new-claim", spec={"expireAfter": "720h"})
    assert story.rules() == broken


@pytest.mark.parametrize(("by_hand", "broken"), [(False, {"drift"}), (True, set())])
def test_no_edit_of_ours_leaves_a_node_drifted(by_hand, broken):
    story = on_karpenter(drifted_by_hand=by_hand)
    amend(story, "new-claim", status=having("Drifted"))
    assert story.rules(0) == broken


@pytest.mark.parametrize(("one_goes", "broken"), [(False, {"over-max"}), (True, set())])
def test_a_node_pool_is_never_above_its_maximum(one_goes, broken):
    story = on_karpenter()
    if one_goes:
        amend(story, "old-claim", metadata={"deletionTimestamp": "now"})
    amend(story, "new-claim", metadata={"name": "third-claim"})
    story.put(story.items["third-claim"], "DELETED")
    assert story.rules() == broken


def test_a_lower_maximum_holds_at_exit_0():
    story = on_karpenter(wanted={"max": 1})
    amend(story, "app-1", spec={"limits": {"nodes": "1"}})
    assert story.rules(0) == {"over-max"}


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        ("new", {"metadata": {"annotations": {HOLD: "true"}}}),
        ("new-claim", {"metadata": {"annotations": {HOLD: "true"}}}),
        ("app-1", {"spec": {"limits": {"nodes": "0"}}}),
        ("app-1", {"metadata": {"annotations": {"nodepools/handover": "started"}}}),
        ("new-claim", {"metadata": {"labels": {NODE_POOL: "app-0"}}}),
    ],
)
def test_no_hold_cap_mark_or_old_claim_is_left(name, parts):
    story = on_karpenter()
    amend(story, name, **parts)
    assert story.rules(0) == {"left-behind"}


@pytest.mark.parametrize(("cordoned", "broken"), [(False, {"left-behind"}), (True, set())])
def test_a_run_that_fails_leaves_no_hold_on_an_open_node(cordoned, broken):
    story = on_karpenter(fault="quota")
    amend(story, "new", metadata={"annotations": {HOLD: "true"}}, spec={"unschedulable": cordoned})
    assert story.rules(1) == broken


@pytest.mark.parametrize(
    ("facts", "status", "broken"),
    [
        ({"machines": ["app-1"], "pools": {"system": ["big", 0]}}, 0, set()),
        ({"machines": ["app-0"]}, 0, {"left-behind"}),
        ({"karpenter": {}}, 0, {"not-deployed"}),
        ({"wanted": {"sizes": ["small"]}}, 0, {"not-deployed"}),
        ({"wanted": {"labels": {"cost": "shop"}}}, 0, {"not-deployed"}),
        ({"wanted": {"taints": ["team=data:NoSchedule"]}}, 0, {"not-deployed"}),
        ({"wanted": {"spot": True}}, 0, {"not-deployed"}),
        ({"wanted": {"zones": ["2"]}}, 0, {"not-deployed"}),
        ({"wanted": {"version": "1.35"}}, 0, {"not-deployed"}),
        ({"remains": []}, 0, set()),
        ({"remains": []}, 1, {"unfinished"}),
        ({"remains": ["Instance app-1"]}, 0, {"left-behind"}),
    ],
)
def test_the_verdict_of_a_run_with_karpenter(facts, status, broken):
    assert on_karpenter(**facts).rules(status) == broken


def test_a_clouds_roll_excuses_nothing_on_karpenters_nodes():
    story = on_karpenter(rolls=True)
    story.take("web-0")
    story.take("web-1")
    assert story.rules() == {"last-pod"}


@pytest.mark.parametrize(("limit", "broken"), [("2", set()), ("0", {"stranded"})])
def test_a_node_pool_with_no_node_is_a_home_if_it_may_make_one(limit, broken):
    story = on_karpenter(0, wanted={"max": int(limit)})
    amend(story, "app-1", spec={"limits": {"nodes": limit}})
    for host in ("old", "new"):
        story.put(story.items[host], "DELETED")
    assert story.rules(0) == broken


@pytest.mark.parametrize(("key", "broken"), [(DISRUPTED, set()), ("team", {"refusal-changed"})])
def test_karpenter_may_take_a_node_during_a_refusal(key, broken):
    story = on_karpenter(**REFUSAL)
    amend(story, "new", spec={"taints": [{"key": key, "effect": "NoSchedule"}]})
    assert story.rules(1) == broken


@pytest.mark.parametrize("first", [0, 1])
def test_26_seeds_try_everything_with_karpenter_on_each_cloud(first):
    sequences = list(map(with_karpenter, range(first, 26, 2)))
    episodes = [episode for sequence in sequences for episode in sequence.episodes]
    assert {sequence.kind for sequence in sequences} == {("eks", "aks")[first]}
    assert {episode.edit for episode in episodes} == set(ON_KARPENTER)
    assert {episode.stop for episode in episodes} == {"", *STOPS}


def test_the_judge_imports_nothing_of_the_product():
    folder = Path(__file__).parent
    for file in folder.glob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            names = [each.name for each in node.names] if isinstance(node, ast.Import) else []
            names += [node.module] if isinstance(node, ast.ImportFrom) else []
            assert not {name.partition(".")[0] for name in names} & {"nodepools", "nodepools_cli"}, file
    # Nor through another module.
    check = (
        "import sys, tests.judge.__main__; sys.exit(bool({'nodepools', 'nodepools_cli'} & {*sys.modules}))"
    )
    assert subprocess.run([sys.executable, "-c", check], cwd=folder.parents[1]).returncode == 0
