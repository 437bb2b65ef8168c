"""An add-on's steps, the requests that count against the next minor, and the end of support."""

import asyncio
from dataclasses import replace

import pytest

from nodepools.clouds.aks.releases import AksReleases
from nodepools.clouds.eks.addon_versions import LiveAddon
from nodepools.upgrades.obstacles import removed_apis
from tests.support.preflight_cluster import Live

OFFERED = [
    "v1.10.1-eksbuild.1",
    "v1.10.0-eksbuild.10",
    "v1.10.0-eksbuild.2",
    "v1.9.3-eksbuild.1",
    "v1.9.0-eksbuild.1",
]
DEFAULT = "v1.10.0-eksbuild.10"


@pytest.mark.parametrize(
    ("name", "version", "steps"),
    [
        ("coredns", "v1.8.0-eksbuild.1", [DEFAULT]),
        ("vpc-cni", "v1.8.0-eksbuild.1", ["v1.9.3-eksbuild.1", DEFAULT]),
        ("vpc-cni", "v1.9.0-eksbuild.1", [DEFAULT]),
        ("coredns", "v1.10.0-eksbuild.2", [DEFAULT]),
        ("coredns", DEFAULT, []),
        ("coredns", "v1.10.1-eksbuild.1", []),
        ("coredns", "v1.11.0-eksbuild.1", []),
    ],
)
def test_an_addon_goes_to_the_default_and_never_back(name, version, steps):
    assert LiveAddon(name, version, "ACTIVE", None, None, OFFERED, DEFAULT).steps() == steps


def test_only_apis_that_the_next_minor_lacks_are_blockers():
    def sample(group, resource, release, subresource=""):
        labels = f'removed_release="{release}",resource="{resource}",subresource="{subresource}"'
        return f'apiserver_requested_deprecated_apis{{group="{group}",{labels},version="v1beta3"}} 1\n'

    metrics = "# TYPE apiserver_requested_deprecated_apis gauge\n" + "".join(
        [
            sample("", "endpoints", ""),
            sample("flowcontrol.apiserver.k8s.io", "flowschemas", "1.32"),
            sample("flowcontrol.apiserver.k8s.io", "flowschemas", "1.32", "status"),
            sample("example.k8s.io", "later", "1.100"),
        ]
    )
    assert list(removed_apis(metrics, "1.31")) == []
    assert [item.name for item in removed_apis(metrics, "1.32")] == [
        "flowcontrol.apiserver.k8s.io/v1beta3/flowschemas"
    ]


@pytest.mark.parametrize(
    ("plan", "ends"), [("KubernetesOfficial", "2026-11"), ("AKSLongTermSupport", "2027-11")]
)
def test_aks_support_follows_the_clusters_plan(plan, ends):
    changes = Live("azure").changes()
    changes.live = replace(changes.live, version="1.34.1", raw={"supportPlan": plan})
    assert asyncio.run(AksReleases(None, changes).support()).ends == ends
