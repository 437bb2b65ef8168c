"""`nodepools import` on clusters that have node roles of their own, Karpenter or EKS Auto Mode."""

import copy
import json

import pytest

from tests.importer.karpenter_sources import (
    CLASS,
    EKSCTL,
    HELM,
    IAM,
    MODULE,
    NODE_GROUPS,
    NODE_NAME,
    NODE_ROLE,
    POOL,
    SSM,
    kubectl,
    manifest,
    node_class,
    node_pool,
    on_eks,
    rule,
)
from tests.support.terraform_sources import (
    SECRET,
    aks_cluster,
    eks_cluster,
    resource,
    run_import,
    shown,
    state,
)

ADMITTED = {"roles": [{"arn": NODE_ROLE, "type": "linuxNodes"}]}
AWS = "karpenter.k8s.aws/instance-"


def aws_auth(kind="kubernetes_config_map_v1_data", **data):
    listed = {key: json.dumps(value) for key, value in data.items()}
    return resource(kind, metadata=[{"name": "aws-auth", "namespace": "kube-system"}], data=listed)


def mapping(arn, *groups):
    return {"rolearn": arn, "username": NODE_NAME, "groups": [*NODE_GROUPS, *groups]}


def entry(arn, type_):
    return resource("aws_eks_access_entry", type_, cluster_name="shop", principal_arn=arn, type=type_)


def imported(tmp_path, source, flag="--new"):
    result = run_import(tmp_path, source, flag)
    assert result.errors == []
    return result


@pytest.mark.parametrize("flag", ["--new", "--adopt"])
@pytest.mark.parametrize(
    "source",
    [
        EKSCTL,
        EKSCTL + f"accessConfig: {{accessEntries: [{{principalARN: '{NODE_ROLE}', type: EC2_LINUX}}]}}",
        on_eks(entry(NODE_ROLE, "EC2_LINUX"), entry(f"{IAM}groups", "EC2_WINDOWS")),
        on_eks(aws_auth(mapRoles=[mapping(NODE_ROLE), mapping(f"{IAM}groups")])),
        on_eks(entry(NODE_ROLE, "EC2_LINUX"), aws_auth(mapRoles=[mapping(NODE_ROLE)])),
    ],
    ids=["mapping", "eksctl-both", "entry", "aws-auth", "terraform-both"],
)
def test_a_node_role_is_admitted_once_unless_it_is_a_groups(tmp_path, source, flag):
    assert imported(tmp_path, source, flag).raw["shop"]["aws"]["access"] == ADMITTED


def test_all_of_aws_auth_is_written_or_named(tmp_path):
    user = {"userarn": "arn:aws:iam::111122223333:user/a", "username": "a", "groups": ["system:masters"]}
    roles = [mapping(NODE_ROLE, "eks:kube-proxy-windows", "more")]
    source = on_eks(
        aws_auth("kubernetes_config_map", mapRoles=roles, mapUsers=[user], mapAccounts=["0" * 12])
    )
    result = imported(tmp_path, source)
    assert result.raw["shop"]["aws"]["access"] == {
        "roles": [{"arn": NODE_ROLE, "type": "windowsNodes"}],
        "users": [{"arn": user["userarn"], "username": "a", "groups": ["system:masters"]}],
        "accounts": ["0" * 12],
    }
    assert "data.mapRoles: a node role takes no further groups: more" in result.notes


def test_a_live_cluster_with_no_access_entries_is_given_none(tmp_path):
    source = on_eks(aws_auth(mapRoles=[mapping(NODE_ROLE)]))
    source["resources"][0] = eks_cluster(access_config=[{"authentication_mode": "CONFIG_MAP"}])
    assert "aws" not in imported(tmp_path, source, "--adopt").raw["shop"]


@pytest.mark.parametrize(
    "source", [on_eks(*MODULE, HELM, manifest(POOL), manifest(CLASS)), EKSCTL + "karpenter: {version: 1.8.0}"]
)
def test_a_live_clusters_karpenter_is_left_alone(tmp_path, source):
    result = imported(tmp_path, source, "--adopt")
    assert result.raw["shop"]["aws"]["access"] == ADMITTED
    assert (
        "provisioner" not in str(result.raw) and "this Karpenter and its nodes are left alone" in result.notes
    )


def as_shown(body):
    return resource("kubernetes_manifest", body["kind"], manifest=body)


@pytest.mark.parametrize("form", [manifest, kubectl, as_shown])
def test_a_node_pool_and_its_class_become_a_pool(tmp_path, form):
    source = on_eks(*MODULE, HELM, form(POOL), form(CLASS))
    if form is as_shown:
        root = shown(*(each for each in source["resources"] if each not in MODULE))
        root["child_modules"] = [shown(*MODULE, module="module.nodes")]
        source = {"format_version": "1.0", "values": {"root_module": root}}
    result = imported(tmp_path, source)
    assert result.raw["shop"]["pools"]["apps"] == {
        "provisioner": "karpenter",
        "size": ["m6i.large", "m6i.xlarge", "m7i.large", "m7i.xlarge"],
        "autoscale": {"min": 0, "max": 34},
        "taints": ["a=b:NoSchedule", "node.cilium.io/agent-not-ready:NoExecute"],
        "labels": {"tier": "app", "example.com/team": "shop"},
        "tags": {"team": "a"},
        "os": "bottlerocket",
        "zones": ["us-east-1a", "us-east-1b"],
        "spot": True,
        "diskGb": 100,
        "maxPods": 20,
        "karpenter": {
            "consolidation": "whenUnderutilized",
            "consolidateAfterMinutes": 0.5,
            "budgets": [
                {"nodes": "20%"},
                {"nodes": "0", "schedule": "0 9 * * mon-fri", "durationMinutes": 480},
            ],
            "expireAfterDays": 7,
            "terminationGraceMinutes": 90,
        },
        "aws": {
            "disk": {"iops": 4000},
            "imdsHopLimit": 2,
            "kubelet": {"cpuCfsQuota": False},
            "monitoring": True,
            "iamPolicies": [SSM],
        },
    }
    assert not {"access", "podIdentities"} & result.raw["shop"]["aws"].keys()
    assert "not carried over: spec.weight" in result.notes and "other resources" not in result.notes
    assert "aws_sqs_queue (1)" in result.notes and "helm_release (1)" in result.notes


@pytest.mark.parametrize("source", [on_eks(*MODULE), EKSCTL + "karpenter: {version: 1.8.0}"])
def test_a_karpenter_whose_pools_are_elsewhere_gets_one_to_start_from(tmp_path, source):
    result = imported(tmp_path, source)
    pools = result.cluster.pools
    assert pools["default"].is_karpenter and pools["system"].is_system
    assert "access" not in result.raw["shop"]["aws"] and "its NodePools are not in" in result.notes


def test_a_karpenter_on_fargate_moves_to_a_system_pool(tmp_path):
    selector = [{"namespace": "kube-system"}]
    profile = resource("aws_eks_fargate_profile", "pods", cluster_name="shop", selector=selector)
    result = imported(tmp_path, state(eks_cluster(), profile, HELM))
    assert result.cluster.spec.aws.fargate["pods"].selectors[0].labels == {"k8s-app": "kube-dns"}
    assert list(result.cluster.pools) == ["system", "default"] and "takes only CoreDNS" in result.notes


def sizes_for(tmp_path, *requirements):
    result = imported(tmp_path, on_eks(manifest(node_pool(*requirements)), manifest(node_class())))
    return {key: pool for key, pool in result.cluster.pools.items() if pool.is_karpenter}, result.notes


def test_patterns_match_exactly_the_sizes_that_the_requirements_admit(tmp_path):
    pools, _ = sizes_for(
        tmp_path,
        rule(f"{AWS}category", "In", "c", "m", "r"),
        rule(f"{AWS}generation", "Gt", "5"),
        rule(f"{AWS}cpu", "In", "4", "8"),
        rule("kubernetes.io/arch", "In", "amd64", "arm64"),
    )
    for key, arch in (("apps", "amd64"), ("apps-arm64", "arm64")):
        known = pools[key].cluster.catalog.machines("aws").values()
        wanted = {
            each.size
            for each in known
            if each.size[0] in "cmr" and each.size[1] in "6789" and each.vcpus in (4, 8) and each.arch == arch
        }
        assert set(pools[key].sizes) == wanted and len(pools[key].spec.size) < len(wanted) / 2


@pytest.mark.parametrize(
    ("requirement", "note"),
    [
        (rule("kubernetes.io/os", "In", "linux"), "need another image"),
        (rule(f"{AWS}category", "In", "g", "p"), "need another image"),
        (rule(f"{AWS}network-bandwidth", "Gt", "5000"), "is not carried over, so the pool may get nodes"),
        (rule(f"{AWS}cpu", "Gt", "many"), "is not carried over, so the pool may get nodes"),
        (rule("karpenter.sh/capacity-type", "NotIn", "reserved"), "the pool is all spot"),
    ],
)
def test_what_a_pool_cannot_follow_is_named(tmp_path, requirement, note):
    pools, notes = sizes_for(tmp_path, requirement)
    assert list(pools) == ["apps"] and note in notes


@pytest.mark.parametrize(
    ("body", "note"),
    [
        (node_pool(rule("kubernetes.io/os", "In", "windows")), "Windows is not offered"),
        (node_pool(rule(f"{AWS}family", "In", "zz9")), "no size in the catalog"),
        (node_pool(kind="NodeClass", group="eks.amazonaws.com"), "EKS Auto Mode is not offered yet"),
    ],
)
def test_a_node_pool_that_has_no_counterpart_is_left_out(tmp_path, body, note):
    result = imported(tmp_path, on_eks(manifest(body)))
    assert list(result.cluster.pools) == ["system"] and note in result.notes


def test_karpenters_defaults_are_written_out_and_never_means_never(tmp_path):
    pools, notes = sizes_for(tmp_path, rule(f"{AWS}family", "In", "m6i"))
    own = pools["apps"].spec.karpenter
    assert pools["apps"].spec.size == ("m6i.*",)
    assert (own.consolidation, own.consolidate_after_minutes, own.expire_after_days) == (
        "whenUnderutilized",
        0,
        30,
    )
    assert "terminationGraceMinutes" in notes
    body = node_pool(template={"expireAfter": "Never"}, disruption={"consolidateAfter": "Never"})
    assert imported(tmp_path, on_eks(manifest(body))).raw["shop"]["pools"]["apps"]["karpenter"] == {
        "budgets": [{"nodes": "0"}]
    }


def test_secrets_in_a_manifest_are_not_copied(tmp_path):
    marked = manifest(node_class(userData=SECRET, tags={"a": SECRET}))
    steps = [{"type": "get_attr", "value": key} for key in ("manifest", "spec", "tags", "a")]
    marked["instances"][0]["sensitive_attributes"] = [steps]
    result = imported(tmp_path, on_eks(manifest(POOL), marked))
    assert SECRET not in result.stack + result.stderr
    assert "tags.a: is marked sensitive" in result.notes and "userData" in result.notes


def places(value, path=()):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield (*path, key)
        if isinstance(item, dict | list):
            yield from places(item, (*path, key))


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.parametrize("wrong", [[[]], {"a": 1}, "9" * 400])
def test_a_malformed_manifest_ends_in_notes(tmp_path, wrong):
    for *parents, last in places(bodies := [POOL, CLASS]):
        place = spoilt = copy.deepcopy(bodies)
        for key in parents:
            place = place[key]
        place[last] = wrong
        forms = (resource("kubernetes_manifest", f"m{n}", manifest=body) for n, body in enumerate(spoilt))
        assert run_import(tmp_path, on_eks(*forms), "--new").status == 0


@pytest.mark.parametrize(("built_in", "keys"), [("None", {"apps"}), ("Auto", {"apps", "main"})])
def test_node_auto_provisioning_becomes_karpenter_pools(tmp_path, built_in, keys):
    body = node_pool(
        rule("karpenter.azure.com/sku-family", "In", "D"),
        rule("karpenter.sh/capacity-type", "In", "spot"),
        rule("topology.kubernetes.io/zone", "In", "westeurope-1", "westeurope-2"),
        kind="AKSNodeClass",
        group="karpenter.azure.com",
    )
    own = node_class("AKSNodeClass", "karpenter.azure.com/v1beta1", imageFamily="AzureLinux", osDiskSizeGB=64)
    profile = [{"mode": "Auto", "default_node_pools": built_in}]
    source = state(aks_cluster(node_provisioning_profile=profile), kubectl(body), kubectl(own))
    pools = imported(tmp_path, source).cluster.pools
    assert {key for key, pool in pools.items() if pool.is_karpenter} == keys
    apps = pools["apps"]
    assert (apps.spec.os, apps.spec.disk_gb, apps.spec.zones) == ("azurelinux", 64, ("1", "2"))
    assert "Standard_D4s_v5" in apps.sizes and all(size.startswith("Standard_D") for size in apps.sizes)
    assert not {"Standard_D1_v2", "Standard_DC4as_v5"} & set(apps.sizes)
    kept = imported(tmp_path, source, "--adopt")
    assert "provisioner" not in str(kept.raw) and "left alone" in kept.notes


@pytest.mark.parametrize("flag", ["--new", "--adopt"])
@pytest.mark.parametrize(
    "source",
    [
        EKSCTL + "autoModeConfig: {enabled: true}",
        state(eks_cluster(compute_config=[{"enabled": True, "node_pools": ["system"]}])),
    ],
)
def test_auto_mode_is_said_not_to_be_offered(tmp_path, source, flag):
    assert "EKS Auto Mode is not offered yet" in run_import(tmp_path, source, flag).notes
