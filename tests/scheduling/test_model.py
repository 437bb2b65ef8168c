"""Requests, and the open facts of predicted nodes. `test_real_scheduler.py` covers the filters."""

import subprocess
import sys

import pytest

from nodepools.scheduling.nodes import HOSTNAME, ZONE, Node
from nodepools.scheduling.pods import REQUIRED, Pod
from nodepools.scheduling.resources import quantity, requests
from nodepools.scheduling.scheduler import Scheduler
from nodepools.scheduling.selectors import selects


def cpu(amount, kind="requests", **fields):
    return {"resources": {kind: {"cpu": amount}}, **fields}


SIDECAR = cpu("1", restartPolicy="Always")


@pytest.mark.parametrize(
    ("spec", "millicpus"),
    [
        ({"containers": [cpu("100m"), cpu("0.2")]}, 300),
        ({"containers": [cpu("2", "limits")]}, 2000),
        ({"containers": [{}], **cpu("4")}, 4000),
        ({"containers": [cpu("1")], **cpu("4", "limits")}, 1000),
        ({"containers": [cpu("1")], "overhead": {"cpu": "250m"}}, 1250),
        ({"containers": [cpu("100m")], "initContainers": [SIDECAR, cpu("2")]}, 3000),
        ({"containers": [cpu("100m")], "initContainers": [cpu("2"), SIDECAR]}, 2000),
        ({"containers": [cpu("1500m")], "initContainers": [cpu("2"), SIDECAR]}, 2500),
    ],
)
def test_what_a_pod_takes_of_a_node(spec, millicpus):
    assert requests(spec) == {"cpu": millicpus, "pods": 1000}


def test_quantities_are_exact_and_round_up():
    assert [quantity(text) for text in ("1.5Gi", "1e3", "100u")] == [3 * 2**29 * 1000, 10**6, 1]


def test_a_missing_selector_matches_nothing_and_an_empty_one_everything():
    assert (selects(None, {"a": "b"}), selects({}, {})) == (False, True)


def node(name, zone, millicpus=1000):
    return Node(name, {HOSTNAME: name, ZONE: zone}, [], {"cpu": millicpus, "pods": 9000})


def pod(**spec):
    return Pod({"containers": [{}], **spec}, labels={"app": "web"})


def test_a_node_that_may_land_in_several_zones_admits_a_pod_for_any_of_them():
    either = Node.any_of([node("n", "a"), node("n", "b", 2000)])
    assert [pod(nodeSelector={ZONE: zone}).allows(either) for zone in "abc"] == [True, True, False]
    assert either.allocatable["cpu"] == node("n", "a").allocatable["cpu"] < 2000
    assert not pod(nodeSelector={ZONE: "a"}).allows(either.as_known())


def test_only_labels_in_the_unknown_domains_are_open():
    predicted = Node("n", {}, [], {}, predicted=True, unknown_labels=("kubernetes.io",))
    keys = ("kubernetes.io/x", "node.kubernetes.io/x", "notkubernetes.io/x", "x")
    assert [pod(nodeSelector={key: "1"}).allows(predicted) for key in keys] == [True, True, False, False]


def test_an_unlisted_resource_is_absent_from_a_live_node_and_unknown_on_a_predicted_one():
    live = node("live", "a")
    scheduler = Scheduler([live, predicted := Node.any_of([live])])
    wants = pod(containers=[{"resources": {"limits": {"example.com/device": "1"}}}])
    assert list(scheduler.feasible(wants)) == [predicted]


def test_anti_affinity_works_in_both_directions():
    scheduler = Scheduler(nodes := [node("1", "a"), node("2", "a"), node("3", "b")])
    term = {"topologyKey": ZONE, "labelSelector": {"matchLabels": {"app": "web"}}}
    scheduler.bind(Pod({"containers": [{}], "affinity": {"podAntiAffinity": {REQUIRED: [term]}}}), nodes[0])
    assert list(scheduler.feasible(pod())) == nodes[2:]


@pytest.mark.slow
def test_the_model_loads_neither_pulumi_nor_the_kubernetes_client():
    code = (
        "import sys, nodepools.scheduling.scheduler, nodepools.clouds.eks.nodes;"
        "nodepools.scheduling.resources.quantity('1Gi'); print(*sys.modules)"
    )
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "nodepools.scheduling.resources" in loaded.split()
    assert not {"pulumi", "kubernetes"} & set(loaded.split())
