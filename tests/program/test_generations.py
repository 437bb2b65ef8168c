"""A release that changes one of these results replaces users' pools."""

import pytest

from nodepools.spec import parse_clusters
from tests.support.mocks import EXAMPLES, clusters_of
from tests.support.stacks import changed_by

PINNED = {
    "billing": ["l1adhoqe", "systemj2cg", "apiwfjl"],
    "build": ["v40t86d1", "build-dev-general-xwgw", "build-dev-release-kg3n"],
    "ci": ["njsf298m", "gpu-bc33", "runners-ic4j", "services-to71"],
    "lab": ["6z7il7vn", "systemsmzi", "armlkpo", "gpui3rd", "spotg7y1", "wilbz1"],
    "mixed": [
        "48a7nmvk",
        "system-8hhq",
        "gpu-oxug",
        "graviton-67ez",
        "own-image-9ek6",
        "public-jizy",
        "mixed-dev-scratch-7x0l",
        "mixed-dev-spot-9bwx",
        "storage-ry4h",
        "mixed-dev-windows-f5e4",
    ],
    "orders": ["07vfg2nd", "system-84gk", "orders-dev-cache-352j", "simulation-ox1f", "web-df53"],
    "shop": ["ig8jx4eu", "system-gj0d", "app-j4nk", "batch-ehbj"],
    "site": ["rxc5sidd", "system-ce5c", "jobs-2iae", "web-qmpx"],
    "store": ["zedz7xp2", "system6bcq", "app1653sb", "infrakmeq"],
}
# What an example had when its names were pinned, where it has been edited since.
AS_PINNED = {
    "billing": "azure.subnetId: null, pools.api.azure.kubeletDiskType: temporary",
    **dict.fromkeys(("build", "orders", "site"), "version: '1.35'"),
    "mixed": "version: '1.35', pools.public.aws.releaseVersion: 1.35.6-20260714",
}


def names(clusters, stack="dev"):
    parsed, findings = parse_clusters(clusters, "nodepools", stack)
    assert [finding for finding in findings if finding.severity == "error"] == []
    return {
        key: [cluster.owner, *(pool.cloud_name for pool in cluster.pools.values())]
        for key, cluster in parsed.items()
    }


def test_owners_and_names_are_pinned():
    examples = {key: entry for path in EXAMPLES for key, entry in clusters_of(path).items()}
    assert (
        names({key: changed_by(entry, AS_PINNED.get(key, "")) for key, entry in examples.items()}) == PINNED
    )


BASES = {
    "aks": ("azure", "eastus", {"size": "Standard_D4s_v5", "zones": [1, 2]}),
    "eks": ("aws", "us-east-1", {"size": ["m6i.large", "m5.large"]}),
    "asg": (
        "aws",
        "us-east-1",
        {"size": "m6i.large", "aws": {"selfManaged": True}, "taints": ["a:NoSchedule", "b:NoExecute"]},
    ),
    "doks": ("digitalocean", "fra1", {"size": "s-4vcpu-8gb"}),
}


def name(kind, pool=None, key="app", stack="dev", **cluster):
    cloud, region, defaults = BASES[kind]
    system = {"role": "system", "taints": ["CriticalAddonsOnly=true:NoSchedule"]}
    entry = {
        "cloud": cloud,
        "region": region,
        "version": "1.35",
        "defaults": defaults,
        "pools": {"system": system, key: pool},
    }
    return names({"c": entry | cluster}, stack)["c"][-1]


@pytest.mark.parametrize(
    ("kind", "pool"),
    [
        (
            "aks",
            {"size": "STANDARD_d4s_V5", "zones": ["2", "1"], "os": "Linux", "spot": False, "maxPods": 250},
        ),
        (
            "aks",
            {
                "count": 5,
                "labels": {"a": "b"},
                "taints": ["a:NoSchedule"],
                "tags": {"a": "b"},
                "version": "1.34",
            },
        ),
        (
            "eks",
            {
                "diskGb": 99,
                "maxPods": 20,
                "labels": {"a": "b"},
                "aws": {"subnets": "private", "preScript": "true"},
            },
        ),
        (
            "asg",
            {
                "taints": ["b:NO_EXECUTE", "a:NoSchedule"],
                "diskGb": 20,
                "tags": {"a": "b"},
                "count": 4,
                "version": "1.35",
            },
        ),
        ("doks", {"autoscale": {"min": 0, "max": 2}, "labels": {"a": "b"}, "retain": True, "revision": None}),
    ],
)
def test_spellings_defaults_and_edits_in_place_keep_the_generation(kind, pool):
    assert name(kind, pool) == name(kind)


@pytest.mark.parametrize(
    ("kind", "pool"),
    [
        *((kind, {"revision": "2"}) for kind in BASES),
        *(
            ("aks", pool)
            for pool in (
                {"zones": [1]},
                {"diskGb": 64},
                {"maxPods": 60},
                {"spot": True},
                {"azure": {"gpuDriver": False}, "size": "Standard_NC4as_T4_v3"},
            )
        ),
        *(
            ("eks", pool)
            for pool in (
                {"size": ["m5.large", "m6i.large"]},
                {"os": "bottlerocket"},
                {"aws": {"amiId": "ami-00000000000000001"}},
            )
        ),
        *(
            ("asg", pool)
            for pool in (
                {"labels": {"a": "b"}},
                {"version": "1.34"},
                {"aws": {"preScript": "true"}},
                {"aws": {"publicIp": False}},
            )
        ),
    ],
)
def test_what_the_cloud_cannot_change_makes_a_new_generation(kind, pool):
    assert name(kind, pool) != name(kind)


def test_another_owner_has_other_names_and_a_new_custom_image_does_not():
    assert name("doks", stack="prod") != name("doks")
    assert name("doks", stack="prod", owner="team") == name("doks", owner="team")
    assert len({name("eks", {"aws": {"amiId": f"ami-0000000000000000{digit}"}}) for digit in "12"}) == 1


def test_any_key_gives_a_name_that_aks_takes():
    assert name("aks", key="2nd.Pool_with-a-long-name")[:-4] == "p2ndpool"
    assert name("aks", {"os": "windows"}, key="windows")[:-4] == "wi"
