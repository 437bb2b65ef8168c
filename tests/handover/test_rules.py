"""The drain's pure rules: settings, workloads, protected pods, restarts and the health record."""

import math

import pytest
from pydantic import ValidationError

from nodepools.handover.drain import protection, record
from nodepools.handover.drain.record import Health
from nodepools.kube.workloads import WorkloadIndex
from nodepools.spec import Drain

IGNORE_DISRUPTIONS = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}


def thing(name, owner=None, spec=None, status=None, namespace="ns", **metadata):
    """`owner` is a kind and a name."""
    owners = [{"kind": owner[0], "name": owner[1], "uid": owner[1], "controller": True}] if owner else []
    metadata |= {"name": name, "uid": name, "namespace": namespace, "ownerReferences": owners}
    return {"metadata": metadata, "spec": spec or {}, "status": status or {}}


def on_exit(action, operator, *values):
    return {"action": action, "onExitCodes": {"operator": operator, "values": list(values)}}


def policy(*rules):
    return {"podFailurePolicy": {"rules": list(rules)}}


@pytest.mark.parametrize(
    ("value", "of_ten"), [(3, 3), ("3", 3), ("1%", 1), ("25%", 3), ("100%", 10), (None, 5)]
)
def test_max_nodes_is_a_count_or_a_percentage_rounded_up(value, of_ten):
    assert Drain.model_validate({"maxNodes": value}).nodes_at_once(10) == of_ten


@pytest.mark.parametrize("value", [0, -1, "0%", "101%", 1.5, "2.5%", True, "all", "", [1], "3\n"])
def test_any_other_max_nodes_is_refused_with_an_example(value):
    with pytest.raises(ValidationError, match="such as 25%"):
        Drain.model_validate({"maxNodes": value})


def test_a_pod_is_named_by_its_top_controller_and_counted_by_the_one_with_replicas():
    controllers = {
        "Deployment": [thing("web", spec={"replicas": 3})],
        "ReplicaSet": [
            thing("web-1", ("Deployment", "web"), {"replicas": 1}),
            thing("web-2", ("Deployment", "web"), {"replicas": 2}),
            thing("shop-1", ("Rollout", "shop"), {"replicas": 4}),
        ],
        "Job": [thing("nightly-1", ("CronJob", "nightly"))],
    }
    owners = [
        ("ReplicaSet", "web-1"),
        ("ReplicaSet", "web-2"),
        ("ReplicaSet", "shop-1"),
        ("Job", "nightly-1"),
    ]
    pods = [thing(f"p{n}", owner) for n, owner in enumerate([*owners, ("Database", "pg"), None])]
    index = WorkloadIndex(pods, controllers, [])
    assert [
        (str(each), each.replicas, len(each.pods), each.long_running) for each in map(index.of, pods)
    ] == [
        ("Deployment ns/web", 3, 2, True),
        ("Deployment ns/web", 3, 2, True),
        ("Rollout ns/shop", 4, 1, True),
        ("CronJob ns/nightly", None, 1, False),
        ("Database ns/pg", None, 1, True),
        ("Pod ns/p5", None, 1, False),
    ]


def test_budgets_select_within_their_namespace():
    selectors = {
        "empty": {},
        "missing": None,
        "labels": {"matchLabels": {"app": "web", "tier": "a"}},
        "partly": {"matchLabels": {"app": "web", "tier": "b"}},
        "expression": {"matchExpressions": [{"key": "app", "operator": "Exists"}]},
    }
    budgets = [thing(name, spec={"selector": selector}) for name, selector in selectors.items()]
    budgets.append(thing("elsewhere", spec={"selector": {}}, namespace="other"))
    found = WorkloadIndex([], {}, budgets).budgets(thing("pod", labels={"tier": "a", "app": "web"}))
    assert sorted(each["metadata"]["name"] for each in found) == ["empty", "expression", "labels"]


@pytest.mark.parametrize(
    ("spec", "status", "risk"),
    [
        ({}, {"failed": 2}, None),
        ({}, {"failed": 3}, "backoffLimit"),
        ({}, {"succeeded": 1}, "would not be replaced"),
        ({"completions": 4}, {"succeeded": 1}, None),
        ({"backoffLimit": 4}, {"failed": 1, "uncountedTerminatedPods": {"failed": ["x"]}}, "backoffLimit"),
        ({"backoffLimit": 0, **policy(on_exit("FailJob", "In", 42))}, {}, "backoffLimit"),
        ({"backoffLimit": 2, **policy(on_exit("FailJob", "In", 42))}, {}, None),
        (policy(on_exit("FailJob", "In", 143)), {}, "podFailurePolicy"),
        (policy(on_exit("FailJob", "NotIn", 42)), {}, "podFailurePolicy"),
        (policy(IGNORE_DISRUPTIONS | {"action": "FailIndex"}), {}, "podFailurePolicy"),
        (policy(on_exit("FailJob", "NotIn", 42), IGNORE_DISRUPTIONS), {}, "podFailurePolicy"),
        ({"backoffLimit": 0, **policy(IGNORE_DISRUPTIONS, on_exit("FailJob", "NotIn", 42))}, {}, None),
        ({"backoffLimit": 0, **policy(on_exit("Ignore", "In", 137))}, {}, "backoffLimit"),
        ({"backoffLimitPerIndex": 3}, {}, "backoffLimitPerIndex"),
        ({"backoffLimitPerIndex": 4}, {"failed": 9}, None),
        ({"activeDeadlineSeconds": 60}, {}, "activeDeadlineSeconds"),
    ],
)
def test_a_pod_whose_eviction_could_fail_its_job_is_waited_for(spec, status, risk):
    failed_once = {"batch.kubernetes.io/job-index-failure-count": "1"}
    pod = thing("pod", ("Job", "job"), {"restartPolicy": "Never"}, annotations=failed_once)
    workload = WorkloadIndex([pod], {"Job": [thing("job", None, spec, status)]}, []).of(pod)
    wait = protection.why_wait(pod, workload, 0)
    assert risk in wait.reason if risk else wait is None
    pod["metadata"]["annotations"] = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "true"}
    assert protection.why_wait(pod, workload, 0) is None


def test_a_terminating_pod_counts_against_its_job_before_the_controller_counts_it():
    going = thing("going", deletionTimestamp="", finalizers=["batch.kubernetes.io/job-tracking"])
    job = thing("job", spec={"backoffLimit": 2})
    assert protection.job_risk(thing("pod"), job, []) is None
    assert "half of its retries" in protection.job_risk(thing("pod"), job, [going])


@pytest.mark.parametrize(
    ("value", "until"),
    [
        ("true", math.inf),
        ("30m", 1860),
        ("1h30m", 5460),
        ("1.5s", 61.5),
        ("500ms", 60.5),
        ("false", 0),
        ("9", 0),
    ],
)
def test_do_not_disrupt_is_true_or_a_duration_from_the_pods_start(value, until):
    started = {"startTime": "1970-01-01T00:01:00Z"}
    pod = thing("pod", status=started, annotations={protection.DO_NOT_DISRUPT: value})
    assert protection.do_not_disrupt_until(pod, 100) == until


def test_the_record_fits_in_a_nodes_annotations_whatever_it_holds():
    entries = {f"{'K' * 63}/{'n' * 63}/{n:0253}": Health(10_000, 10_000) for n in range(5000)}
    assert len(record.text(entries, "owner")) < 250 * 1024


@pytest.mark.parametrize(
    "text", ["", "{", "[]", '{"owner": "us"}', '{"owner": "us", "workloads": {"a": [1e999, 1]}}']
)
def test_a_garbled_record_is_empty(text):
    assert record.read([thing("node", annotations={record.ANNOTATION: text})], "us") == {}
