"""Whatever would have Karpenter drift a node gives the pool a new name, and nothing else does."""

import pytest

from nodepools.spec import Cluster, ClusterSpec
from tests.support.stacks import changed_by, cluster

BASE = cluster(
    "aws",
    "version: '1.35', app: {provisioner: karpenter, size: [m6i.large, 'm7i.*'], autoscale: {min: 0, max: 5}}",
)


def name(changes=""):
    spec = ClusterSpec.model_validate(changed_by(BASE, changes))
    return Cluster("c", spec, "nodepools", "dev").pools["app"].cloud_name


def test_the_name_is_the_one_that_a_release_gave():
    assert name() == "app-ksxs"


@pytest.mark.parametrize(
    "edit",
    [
        "app.labels: {a: b}",
        "app.taints: ['a:NoSchedule']",
        "app.tags: {a: b}",
        "tags: {a: b}",
        "version: '1.36'",
        "app.size: m6i.large",
        "app.spot: true",
        "app.zones: [us-east-1a]",
        "app.diskGb: 50",
        "app.maxPods: 20",
        "app.revision: '2'",
        "app.karpenter.expireAfterDays: 30",
        "app.karpenter.terminationGraceMinutes: 60",
        "app.aws.amiId: ami-01",
        "app.aws.preScript: date",
        "app.aws.imdsHopLimit: 2",
        "aws.prefixDelegation: true",
    ],
)
def test_an_edit_that_would_drift_nodes_makes_a_new_generation(edit):
    assert name(edit) != name()


@pytest.mark.parametrize(
    "edit",
    [
        "app.autoscale.max: 9",
        "app.size: ['M7I.*', m6i.large]",
        "app.diskGb: 20",
        "app.karpenter: {consolidation: whenUnderutilized, consolidateAfterMinutes: 1}",
        "app.karpenter.budgets: [{nodes: 1}]",
        "app.rollout.canaryNodes: 1",
        "app.aws.iamPolicies: ['arn:aws:iam::aws:policy/A']",
    ],
)
def test_any_other_edit_keeps_the_pool(edit):
    assert name(edit) == name()


def test_a_size_that_a_pattern_gains_replaces_nothing(tmp_path, monkeypatch):
    before = name()
    (tmp_path / "nodepools.sizes.yaml").write_text("aws: {m7i.96xlarge: {vcpus: 384, memoryGib: 1536}}")
    monkeypatch.chdir(tmp_path)
    pool = Cluster("c", ClusterSpec.model_validate(BASE), "nodepools", "dev").pools["app"]
    assert "m7i.96xlarge" in pool.sizes and pool.cloud_name == before
