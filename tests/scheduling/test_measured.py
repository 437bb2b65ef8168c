"""Predicted nodes, and the sandbox's, against what real ones have reported.

The catalog's `kernel_mib` is from other sources, and Azure's formula was fitted to `CAPACITY` alone.
"""

import pytest

from nodepools.scheduling.nodes import Node
from nodepools.scheduling.resources import amounts
from nodepools_sandbox.kube.nodes import node_object
from tests.scheduling.pools import make_pool, predict
from tests.support.sandbox_nodes import sandbox_node

OWN_GROUP = {"aws": {"selfManaged": True}}
# `status.allocatable`: the pool, then cpu, memory, pods and ephemeral-storage where the source has them.
ALLOCATABLE = [
    # aws/karpenter-provider-aws, pkg/providers/instancetype/suite_test.go
    ("aws", "t4g.small", {}, "1930m 1408312Ki"),
    ("aws", "t4g.medium", {}, "1930m 3377496Ki"),
    ("aws", "t4g.xlarge", {}, "3920m 15136012Ki"),
    ("aws", "m5.large", {}, "1930m 7220184Ki"),
    # `kubectl describe node` in public repositories, of Amazon Linux 2 and 2023. Where a description has
    # no size, it is the usual one with that many CPUs, GPUs and pods and that much memory.
    ("aws", "t3.medium", {}, "1930m 3376720Ki 17 18181869946"),
    ("aws", "t3.large", {"diskGb": 50}, "1930m 7248300Ki 35 47172899146"),
    ("aws", "g4dn.xlarge", {}, "3920m 15474676Ki 29 18181869946"),
    ("aws", "g6.xlarge", {"diskGb": 100}, "3920m 14719096Ki 58 95491281146"),
    ("aws", "trn1.2xlarge", {"diskGb": 100}, "7910m 31315412Ki 58 95491281146"),
    ("aws", "m5.4xlarge", {}, "15890m 61334028Ki 110 18242267924"),
    ("aws", "p4d.24xlarge", {"diskGb": 300, **OWN_GROUP}, "95690m 1167634920Ki 737 288764809146"),
    # The same, of Ubuntu on AKS since 1.29.
    ("azure", "Standard_D2s_v3", {"maxPods": 110}, "1900m 5930384Ki 110 119703055367"),
    ("azure", "Standard_D8s_v3", {"maxPods": 110, "diskGb": 128}, "7820m 30453516Ki 110 119703055367"),
    # The same, of DOKS 1.34 and 1.36.
    ("digitalocean", "gpu-mi325x8-2048gb", {}, "159500m 1287435600Ki 110 1945966499486"),
    ("digitalocean", "gpu-mi350x8-2304gb-spot", {}, "191420m 2064043328Ki 110 1945966499486"),
    ("digitalocean", "gpu-b300x8-2304gb-spot", {}, "223340m 3617268336Ki 110 1945966499486"),
]
# The same, of DOKS 1.28 and 1.24, which kept less back than it does now.
OLDER_DOKS = [
    ("digitalocean", "s-2vcpu-4gb", {}, "1900m 3110Mi 110 75935176579"),
    ("digitalocean", "s-4vcpu-8gb", {}, "3900m 6694Mi 110 152146206469"),
]
# Linux's MemTotal in MiB, which is a node's capacity. Measured on Ubuntu by Spare Cores
# (SpareCores/sc-inspector-data, CC BY-SA 4.0).
CAPACITY = {
    "aws": {
        "t3.micro": 914, "t3a.small": 1916, "t2.medium": 3912, "c5.large": 3794, "c7g.large": 3807,
        "m6i.large": 7780, "m7a.large": 7736, "m8g.large": 7763, "m8i.large": 7781, "r5.large": 15788,
        "g5.xlarge": 15788, "g6.2xlarge": 30882, "inf2.xlarge": 15620, "m6i.8xlarge": 126756,
        "r6a.12xlarge": 378650, "c7g.metal": 128534, "m5.metal": 386562, "i4i.32xlarge": 1015774,
        "x2idn.32xlarge": 2047964,
    },
    "azure": {
        "Standard_B2s": 3912, "Standard_D2pls_v6": 3893, "Standard_D2s_v5": 7937, "Standard_D2as_v6": 7938,
        "Standard_D4s_v5": 15988, "Standard_D4ps_v5": 15953, "Standard_D8ds_v6": 32091,
        "Standard_E16s_v5": 128808, "Standard_E32ps_v6": 257211, "Standard_D96s_v5": 386920,
        "Standard_NC24ads_A100_v4": 221446, "Standard_E96ps_v6": 675879, "Standard_M128ms": 3922970,
    },
}  # fmt: skip
# A reservation of one MiB replaces the image's own, and leaves nearly all of the capacity.
BARE = {"aws": {"kubeletArgs": "--kube-reserved=memory=1Mi --eviction-hard=memory.available<1Mi"}}


def measured(figures):
    return amounts(dict(zip(("cpu", "memory", "pods", "ephemeral-storage"), figures.split(), strict=False)))


def mib(node):
    return node.allocatable["memory"] / 1000 / 2**20


@pytest.mark.parametrize(("cloud", "size", "pool", "figures"), ALLOCATABLE + OLDER_DOKS)
def test_a_prediction_is_never_above_a_real_node_and_is_close_to_it(cloud, size, pool, figures):
    predicted = predict(make_pool(cloud, size=size, **pool)).allocatable
    least = 0.95 if (cloud, size, pool, figures) in OLDER_DOKS else 0.975
    for name, real in measured(figures).items():
        assert least * real <= predicted[name] <= real, name


@pytest.mark.parametrize(("cloud", "size", "pool", "figures"), ALLOCATABLE)
def test_the_sandbox_reports_what_a_real_node_does(cloud, size, pool, figures):
    node = Node.from_object(node_object(sandbox_node(make_pool(cloud, size=size, **pool), 0)))
    for name, real in measured(figures).items():
        assert node.allocatable[name] == pytest.approx(real, rel=0.015), name


@pytest.mark.parametrize(("size", "capacity"), CAPACITY["aws"].items())
def test_the_share_of_the_kernel_and_the_hypervisor_on_aws(size, capacity):
    assert 0.965 * capacity <= mib(predict(make_pool("aws", size=size, **BARE))) + 2 <= capacity


@pytest.mark.parametrize(("size", "capacity"), CAPACITY["azure"].items())
def test_the_share_of_the_kernel_on_azure(size, capacity):
    reserved = 20 * 30 + 50 + 100  # AKS's documented figure for 30 pods
    assert 0.985 * capacity <= mib(predict(make_pool("azure", size=size, maxPods=30))) + reserved <= capacity


@pytest.mark.parametrize(
    ("size", "gib"),
    [("s-1vcpu-2gb", 1), ("s-8vcpu-16gb", 13), ("g-8vcpu-32gb", 28), ("m-16vcpu-128gb", 119.5)],
)
def test_doks_leaves_no_more_than_its_table_does_beside_its_own_pods(size, gib):
    """The table is net of them: the two older nodes above each have 550 MiB more than it says."""
    assert 0.86 <= mib(predict(make_pool("digitalocean", size=size))) / (gib * 1024 + 550) <= 1


def test_windows_on_aks_has_nearly_all_of_its_memory_and_reserves_2_gib_more():
    """A Standard_DS2_v2 has a capacity of 7339572Ki, in MicrosoftDocs/azure-docs#56773."""
    real = 7339572 / 1024 - 650 - 100 - 2048
    pool = make_pool("azure", size="Standard_DS2_v2", os="windows", maxPods=30)
    assert real - 32 <= mib(predict(pool)) <= real


def test_bottlerocket_reserves_for_the_pods_that_it_is_told_to_take():
    """In bottlerocket-os/bottlerocket#4472, a t4g.small has 1437 MB on AL2023 and 288 MB on Bottlerocket."""
    for system, megabytes in (("linux", 1437), ("bottlerocket", 288)):
        real = megabytes * 10**6 / 2**20
        assert real - 32 <= mib(predict(make_pool("aws", size="t4g.small", os=system, maxPods=110))) <= real


@pytest.mark.parametrize(("size", "pods"), [("m5.large", 9), ("g4dn.xlarge", 9), ("m5.16xlarge", 49)])
def test_windows_on_eks_takes_a_pod_for_each_further_address_of_one_interface(size, pods):
    assert predict(make_pool("aws", size=size, os="windows")).allocatable["pods"] == pods * 1000


@pytest.mark.parametrize(
    ("aws", "os", "change"),
    [
        (
            {"kubeletArgs": "--system-reserved=cpu=500m,memory=1Gi"},
            "linux",
            {"cpu": "-500m", "memory": "-1Gi"},
        ),
        (
            {"kubeletArgs": "--kube_reserved memory=2Gi"},
            "linux",
            {"cpu": "70m", "memory": "-1474Mi", "ephemeral-storage": "1Gi"},
        ),
        (
            {"kubeletArgs": "--eviction-hard=memory.available<600Mi,nodefs.available<10%"},
            "linux",
            {"memory": "-500Mi"},
        ),
        ({"kubeletArgs": "--reserved-cpus=0"}, "linux", {"cpu": "-930m"}),
        ({"kubeletArgs": "--max-pods=12"}, "linux", {"pods": "-17"}),
        ({"kubeletArgs": "--pods-per-core=5"}, "linux", {"pods": "-19"}),
        ({"kubeletArgs": "--system-reserved=memory=lots"}, "linux", {}),
        (
            {"bottlerocket": {"kubernetes": {"kube-reserved": {"memory": "1574Mi"}}}},
            "bottlerocket",
            {"memory": "-1000Mi"},
        ),
        (
            {"bottlerocket": {"kubernetes": {"max-pods": 39}}},
            "bottlerocket",
            {"memory": "-110Mi", "pods": "10"},
        ),
        ({"bottlerocket": {"kubernetes": "nonsense"}}, "bottlerocket", {}),
    ],
)
def test_what_config_tells_the_kubelet_to_keep_back(aws, os, change):
    usual = predict(make_pool("aws", size="m5.large", os=os)).allocatable
    room = predict(make_pool("aws", size="m5.large", os=os, aws=aws)).allocatable
    assert {name: room[name] - usual[name] for name in room if room[name] != usual[name]} == amounts(change)


def test_a_threshold_in_percent_is_of_the_capacity():
    pool = make_pool("aws", size="m5.large", aws={"kubeletArgs": "--eviction-hard=memory.available<10%"})
    capacity = mib(predict(make_pool("aws", size="m5.large", **BARE))) + 2
    assert mib(predict(pool)) == pytest.approx(0.9 * capacity - 574, abs=1)


def test_pods_store_on_the_local_disks_once_they_are_joined():
    room = predict(make_pool("aws", size="m5d.2xlarge", aws={"localDisks": "raid0"})).allocatable
    assert 0.85 * 300e9 < room["ephemeral-storage"] / 1000 < 0.9 * 300e9


@pytest.mark.parametrize("cloud", ["aws", "azure", "digitalocean"])
def test_a_size_that_the_catalog_lacks_gets_no_figures(cloud):
    node = predict(make_pool(cloud, size="unheard.of"))
    assert {"cpu", "memory"}.isdisjoint(node.allocatable)
    assert node.values("kubernetes.azure.com/sku-cpu") != ("2",)


def test_an_ephemeral_disk_is_no_larger_than_its_size_has_room_for():
    pool = make_pool("azure", size="Standard_D2ds_v5", azure={"diskType": "ephemeral"})
    assert predict(pool).allocatable["ephemeral-storage"] < amounts({"disk": "75Gi"})["disk"]
