"""`nodepools import` on eksctl's ClusterConfig."""

from tests.importer.eksctl_sources import CONFIG, HEAD
from tests.support.terraform_sources import SUBNETS, SYSTEM_TAINT, run_import


def test_a_cluster_config_gives_a_valid_copy(tmp_path):
    result = run_import(tmp_path, CONFIG)
    spec, (core, apps, batch, default) = result.cluster.spec, result.cluster.pools.values()
    assert result.errors == [] and default.is_karpenter
    assert (spec.region, spec.version, spec.existing, spec.tags) == (
        "eu-west-1",
        "1.30",
        False,
        {"team": "a"},
    )
    assert spec.aws.network.private_subnet_ids == tuple(SUBNETS)
    assert (spec.aws.access.accounts, spec.aws.access.roles[0].groups) == (
        ("012345678901",),
        ("system:masters",),
    )
    assert spec.aws.fargate["jobs"].selectors[0].labels == {"run": "serverless"}
    assert (core.spec.role, core.min, core.max, [*map(str, core.taints)]) == ("system", 3, 3, [SYSTEM_TAINT])
    assert (apps.sizes, apps.spec.spot, apps.min, apps.count, apps.max) == (
        ("c6i.large", "c5.large"),
        True,
        1,
        3,
        8,
    )
    assert (apps.spec.role, apps.taints, apps.spec.aws.subnets) == ("user", (), (SUBNETS[1],))
    assert (batch.kind, batch.sizes, batch.spec.spot) == ("eks_self", ("m5.large", "m5a.large"), True)
    assert [*map(str, batch.taints)] == ["bare:NoExecute", "batch=yes:NoSchedule", "more=1:NoSchedule"]
    assert batch.spec.labels == {"site": "dublin", "tier": "batch"}
    assert (batch.spec.os, batch.spec.aws.pre_script) == ("al2", "echo one\necho two\n")


def test_what_all_pools_share_goes_under_defaults(tmp_path):
    assert run_import(tmp_path, CONFIG.partition("karpenter:")[0]).raw["shop"]["defaults"] == {
        "labels": {"site": "dublin"},
        "diskGb": 80,
        "aws": {"imdsHopLimit": 2},
    }


def test_what_is_not_carried_over_is_named_with_its_line(tmp_path):
    notes = run_import(tmp_path, CONFIG).notes
    assert "line 30, managedNodeGroups[1].ebsOptimized: not carried over" in notes
    assert "line 37, nodeGroups[0].instancesDistribution: mixes on-demand and spot" in notes
    assert "line 44, nodeGroups[0].overrideBootstrapCommand: only its literal labels" in notes
    assert "line 50, karpenter.version: not carried over" in notes


def test_adopting_takes_the_managed_groups_only(tmp_path):
    result = run_import(tmp_path, CONFIG, "--adopt")
    assert (result.errors, result.cluster.name, result.cluster.spec.existing) == ([], "shop", True)
    pools = result.cluster.spec.pools
    assert {key: pool.adopt for key, pool in pools.items()} == {"core": "core", "apps": "apps", "batch": None}
    assert pools["core"].labels["alpha.eksctl.io/nodegroup-name"] == "core"
    assert "nodeGroups[0]: an unmanaged group cannot be adopted" in result.notes


def test_eksctls_defaults_are_written_out(tmp_path):
    result = run_import(tmp_path, HEAD + "managedNodeGroups: [{name: system}]")
    assert result.raw["a"]["pools"] == {
        "system": {
            "size": "m5.large",
            "count": 2,
            "diskGb": 80,
            "aws": {"subnets": "public", "imdsHopLimit": 2},
        }
    }
    assert "this looks like a system pool" in result.notes
    assert "version: the source gives none" in result.notes


def test_a_placeholder_is_named_and_left_to_the_user(tmp_path):
    result = run_import(
        tmp_path, HEAD + "nodeGroups:\n- {name: a, volumeSize: $DISK, instanceSelector: {vCPUs: 2}}"
    )
    assert "line 5, nodeGroups[0].volumeSize: is not a whole number" in result.notes
    assert "clusters.a.pools.a.size: you must decide" in result.notes


def test_access_to_a_namespace_never_widens_to_the_cluster(tmp_path):
    policy = "{policyARN: arn/AmazonEKSAdminPolicy, accessScope: {type: namespace, namespaces: [dev]}}"
    wide = "{policyARN: arn/AmazonEKSViewPolicy, accessScope: {type: cluster}}"
    entry = f"{{principalARN: 'arn:aws:iam::111122223333:user/dev', accessPolicies: [{wide}, {policy}]}}"
    result = run_import(tmp_path, HEAD + f"accessConfig: {{accessEntries: [{entry}]}}")
    assert result.cluster.spec.aws.access.users[0].policies == ("AmazonEKSViewPolicy",)
    assert "accessPolicies[1].policyARN: is not carried over" in result.notes


def test_a_no_break_space_after_a_key_gets_its_cause(tmp_path):
    result = run_import(tmp_path, "apiVersion:\xa0eksctl.io/v1alpha5\nkind: ClusterConfig\n")
    assert "replace the no-break space" in result.notes
