"""The predicted node against the sandbox's, which comes from a separate model of each cloud."""

import random

import pytest

from nodepools.scheduling.nodes import HOSTNAME, OS, Node
from nodepools.scheduling.prediction import DISK
from nodepools.scheduling.resources import MIB
from nodepools.spec import catalog, stackfile
from nodepools_cli.fit.nodes import node_groups
from nodepools_sandbox.kube.nodes import node_object
from tests.scheduling.pools import REGIONS, make_pool, predict
from tests.support.sandbox_nodes import sandbox_node

VARIANTS = {
    "azure": [
        {},
        {"zones": ["2"], "spot": True},
        {"os": "windows", "maxPods": 30},
        {"role": "system", "diskGb": 64},
    ],
    "aws": [
        {},
        {"zones": ["us-east-1b"], "spot": True, "maxPods": 20},
        {"os": "windows"},
        {"aws": {"selfManaged": True}},
    ],
    "digitalocean": [{}],
}
# The cloud makes these values up.
GENERATED = (HOSTNAME, "/cluster", "/node-id", "/node-pool-id")


@pytest.mark.parametrize("cloud", REGIONS)
def test_the_prediction_agrees_with_the_sandbox(cloud):
    dice = random.Random(1)
    known = [
        machine
        for machine in catalog.SizeCatalog().machines(cloud).values()
        if machine.arch and machine.memory_gib >= 2
    ]
    gpus = [machine for machine in known if machine.gpus and machine.gpu_vendor]
    for machine in (*dice.sample(known, 40), *dice.sample(gpus, 8)):
        variant = dice.choice(VARIANTS[cloud])
        pool = make_pool(cloud, size=machine.size, labels={"a": "b"}, taints=["c:NoSchedule"], **variant)
        predicted, actual = predict(pool), Node.from_object(node_object(sandbox_node(pool, 0)))
        for key in {*predicted.labels, *predicted.possible_labels, *actual.labels}:
            values = predicted.values(key)
            assert key.endswith(GENERATED) or values is None or actual.labels.get(key) in values, (pool, key)
        assert sorted(predicted.taints, key=str) == sorted(actual.taints, key=str), pool
        assert {name for name, amount in predicted.allocatable.items() if amount} <= set(actual.allocatable)
        for name, amount in actual.allocatable.items():
            least = {"memory": 0.95 * amount - 160 * MIB, "cpu": amount - 10}.get(name, amount)
            if name == DISK:  # AKS may choose an ephemeral disk, which is smaller than the sandbox's.
                least = 0.99 * amount if cloud != "azure" or pool.spec.disk_gb else 0
            if name == "pods" and pool.is_windows and cloud == "aws" and not machine.interface_addresses:
                continue
            assert least <= predicted.allocatable[name] <= amount, (machine.size, variant, name)


def test_a_windows_image_makes_a_windows_node_without_os():
    pool = make_pool("aws", size="m5.large", aws={"amiType": "WINDOWS_CORE_2022_x86_64"})
    assert predict(pool).labels[OS] == "windows"


def test_a_cluster_keeps_its_projects_own_sizes_in_any_folder(tmp_path, monkeypatch):
    (project := tmp_path / "project").mkdir()
    (project / "Pulumi.yaml").write_text("name: shop\nruntime: python\n")
    (project / catalog.OWN_FILE).write_text("aws: {m99.big: {vcpus: 64, memoryGib: 256, maxPods: 737}}")
    cluster = "{cloud: aws, region: us-east-1, version: '1.35', pools: {app: {size: m99.big}}}"
    (project / "Pulumi.dev.yaml").write_text(f"config:\n  nodepools:clusters:\n    main: {cluster}\n")
    monkeypatch.chdir(tmp_path)
    (group,) = node_groups(stackfile.load(project / "Pulumi.dev.yaml").clusters["main"])
    assert group.sample.allocatable["cpu"] == 63770
