"""`nodepools import` on Terraform's states and plans."""

import gzip

import pytest

from tests.support.terraform_sources import (
    SECRET,
    SUBNET,
    SUBNETS,
    SYSTEM_TAINT,
    aks_cluster,
    aks_pool,
    doks_cluster,
    doks_pool,
    eks_cluster,
    encoded,
    node_group,
    resource,
    run_import,
    shown,
    state,
)

BOTH_MODES = pytest.mark.parametrize("flags", [(), ("--new",)], ids=["adopt", "new"])
SPOT_KEY = "kubernetes.azure.com/scalesetpriority"
LINKED = [{"id": "lt-1", "version": "3"}]


def taints(pool):
    return [str(taint) for taint in pool.spec.taints]


def template(**values):
    return resource("aws_launch_template", **{"id": "lt-1", "name": "nodes", "latest_version": 3} | values)


@pytest.mark.parametrize(
    "flags",
    [
        {"enable_auto_scaling": True, "enable_host_encryption": True, "enable_node_public_ip": True},
        {"auto_scaling_enabled": True, "host_encryption_enabled": True, "node_public_ip_enabled": True},
    ],
    ids=["azurerm3", "azurerm4"],
)
def test_an_aks_state_adopts_with_every_fixed_setting(tmp_path, flags):
    fixed = {"max_pods": 250, "os_disk_size_gb": 64, "os_disk_type": "Managed", "vnet_subnet_id": SUBNET}
    batch = aks_pool(
        "batch",
        **flags,
        **fixed,
        min_count=0,
        max_count=9,
        node_count=4,
        zones=["2", "1"],
        priority="Spot",
        spot_max_price=0.2,
        eviction_policy="Deallocate",
        os_sku="AzureLinux",
        orchestrator_version="1.34",
        node_taints=[f"{SPOT_KEY}=spot:NoSchedule", "batch=yes:NoExecute"],
        node_labels={SPOT_KEY: "spot", "tier": "012"},
        kubelet_config=[{"cpu_manager_policy": "static", "pod_max_pid": 0}],
        linux_os_config=[{"swap_file_size_mb": 10}],
    )
    result = run_import(tmp_path, state(aks_cluster(fixed | {"orchestrator_version": "1.35"}), batch))
    cluster = result.cluster
    assert result.errors == []
    assert (cluster.name, cluster.spec.existing, cluster.spec.azure.resource_group) == (
        "shop",
        True,
        "shop-rg",
    )
    default, batch = cluster.pools["default"], cluster.pools["batch"]
    assert (default.spec.adopt, default.spec.role, default.count) == ("default", "system", 3)
    assert (taints(default), default.spec.version) == ([SYSTEM_TAINT], None)
    assert batch.fixed_settings == {
        "adopt": "batch",
        "size": ["standard_d4s_v5"],
        "os": "azurelinux",
        "zones": ["1", "2"],
        "spot": True,
        "diskGb": 64,
        "maxPods": 250,
        "azure.diskType": "managed",
        "azure.subnetId": SUBNET.lower(),
        "azure.spotMaxPrice": 0.2,
        "azure.evictionPolicy": "deallocate",
        "azure.hostEncryption": True,
        "azure.publicIp": True,
        "azure.kubelet": {"cpuManagerPolicy": "static"},
    }
    assert (batch.min, batch.max, batch.spec.version) == (0, 9, "1.34")
    assert (taints(batch), batch.spec.labels) == (["batch=yes:NoExecute"], {"tier": "012"})
    assert result.raw["shop"]["defaults"] == {
        "size": "Standard_D4s_v5",
        "diskGb": 64,
        "maxPods": 250,
        "azure": {"diskType": "managed", "subnetId": SUBNET},
    }
    assert "node_pool.batch: has no setting here" in result.notes and "linux_os_config" in result.notes
    assert "terraform state rm azurerm_kubernetes_cluster_node_pool.batch" in result.notes
    assert "ignore_changes = [default_node_pool]" in result.notes


def test_a_fresh_aks_copy_shares_no_name_with_the_original(tmp_path):
    access = {"api_server_access_profile": [{"authorized_ip_ranges": ["203.0.113.0/24"]}]}
    source = aks_cluster(sku_tier="Standard", service_principal=[{"client_secret": SECRET}], **access)
    result = run_import(tmp_path, state(source, aks_pool("apps")), "--new")
    spec = result.cluster.spec
    assert result.errors == []
    assert (spec.name, spec.existing, spec.azure.resource_group, spec.version) == (None, False, None, "1.35")
    assert (spec.azure.tier, spec.azure.authorized_ip_ranges) == ("standard", ("203.0.113.0/24",))
    assert {key: pool.adopt for key, pool in spec.pools.items()} == {"system": None, "apps": None}
    assert (
        "not carried over: resource_group_name, service_principal" in result.notes
        and "state rm" not in result.notes
    )


def test_an_untainted_system_pool_is_imported_as_it_is(tmp_path):
    result = run_import(tmp_path, state(aks_cluster({"only_critical_addons_enabled": False})))
    pool = result.cluster.pools["default"]
    assert (pool.spec.role, taints(pool)) == ("system", [])
    assert "moves to another pool when it is next recreated" in result.notes
    assert "clusters.shop.pools.default.taints: you must decide" in result.notes


def test_pools_whose_cluster_is_managed_elsewhere(tmp_path):
    arn = "arn:aws:eks:eu-west-1:111122223333:nodegroup/shop/a/1"
    result = run_import(tmp_path, state(aks_pool("apps"), node_group("a", arn=arn)))
    assert result.raw["shop"]["azure"] == {"resourceGroup": "shop-rg"}
    assert "clusters.shop.region: you must decide" in result.notes
    assert (result.raw["shop-2"]["name"], result.raw["shop-2"]["region"]) == ("shop", "eu-west-1")


def test_an_adopted_group_keeps_its_template(tmp_path):
    group = node_group(
        "apps-2026",
        node_group_name_prefix="apps-",
        instance_types=[],
        ami_type="BOTTLEROCKET_x86_64",
        capacity_type="SPOT",
        launch_template=LINKED,
        tags={"team": "a"},
        tags_all={"team": "a", "env": "prod"},
        update_config=[{"max_unavailable": 0, "max_unavailable_percentage": 33}],
    )
    result = run_import(
        tmp_path, state(eks_cluster(), group, template(instance_type="m5.large", key_name="ops"))
    )
    assert result.errors == []
    assert result.raw["shop"]["pools"]["apps"] == {
        "adopt": "apps-2026",
        "size": "m5.large",
        "count": 2,
        "tags": {"team": "a", "env": "prod"},
        "os": "bottlerocket",
        "spot": True,
        "upgrade": {"maxUnavailable": "33%"},
        "aws": {"subnets": SUBNETS, "amiType": "BOTTLEROCKET_x86_64"},
    }
    assert "keeps its IAM role and its launch template aws_launch_template.this" in result.notes


def test_a_fresh_group_gets_its_templates_settings(tmp_path):
    def ebs(device, **values):
        return {"device_name": device, "ebs": [{"encrypted": "true", **values}]}

    source = template(
        block_device_mappings=[
            ebs("/dev/xvda", volume_size=80, volume_type="gp3", iops=3000, throughput=250),
            ebs("/dev/xvdf", volume_size=200, volume_type="gp2", iops=600),
        ],
        metadata_options=[{"http_tokens": "required", "http_put_response_hop_limit": 2}],
        monitoring=[{"enabled": True}],
        key_name="ops",
        cpu_options=[{"threads_per_core": 1}],
        tag_specifications=[{"resource_type": "instance", "tags": {"Name": "apps"}}],
    )
    taint = {"key": "CriticalAddonsOnly", "value": "", "effect": "NO_SCHEDULE"}
    groups = node_group("core", taint=[taint], launch_template=LINKED), node_group("apps", disk_size=50)
    result = run_import(tmp_path, state(eks_cluster(), *groups, source), "--new")
    assert result.errors == []
    assert result.cluster.spec.aws.network.private_subnet_ids == tuple(SUBNETS)
    assert result.raw["shop"]["pools"] == {
        "apps": {"count": 2, "diskGb": 50},
        "core": {
            "role": "system",
            "count": 2,
            "taints": ["CriticalAddonsOnly:NoSchedule"],
            "tags": {"Name": "apps"},
            "diskGb": 80,
            "aws": {
                "disk": {"throughput": 250},
                "volumes": [{"device": "/dev/xvdf", "sizeGb": 200, "type": "gp2"}],
                "monitoring": True,
                "ssh": {"keyName": "ops"},
                "imdsHopLimit": 2,
            },
        },
    }
    assert (
        "aws_launch_template.this: not carried over: block_device_mappings[1].ebs.iops, cpu_options"
        in result.notes
    )


NODEADM = f"""apiVersion: node.eks.aws/v1alpha1
spec:
  cluster:
    name: shop
  kubelet:
    config: {{maxPods: 40}}
    flags: ["--node-labels=tier=batch,zone=$ZONE", "--register-with-taints=batch=yes:NoSchedule"]
# --node-labels=old=yes
export TOKEN={SECRET}
"""
BOOTSTRAP = (
    "/etc/eks/bootstrap.sh 'shop' --kubelet-extra-args "
    "'--node-labels tier=batch --register-with-taints=batch=yes:NoSchedule --max-pods=40'"
)
TOML = """[settings.kubernetes]
cluster-name = "shop"
max-pods = 40
node-labels = {tier = "batch"}
node-taints = {batch = ["yes:NoSchedule"]}
"""


@BOTH_MODES
@pytest.mark.parametrize(
    ("user_data", "os"),
    [(NODEADM, "linux"), (gzip.compress(BOOTSTRAP.encode()), "al2"), (TOML, "bottlerocket")],
)
def test_a_group_that_joined_the_cluster_is_read_from_its_user_data(tmp_path, flags, user_data, os):
    mixed = {
        "instances_distribution": [{"on_demand_percentage_above_base_capacity": 0}],
        "launch_template": [
            {
                "launch_template_specification": [{"launch_template_id": "lt-1"}],
                "override": [{"instance_type": "m5.large"}, {"instance_type": "m6i.large"}],
            }
        ],
    }
    group = resource(
        "aws_autoscaling_group", name="batch", min_size=0, max_size=5, mixed_instances_policy=[mixed]
    )
    bastion = resource("aws_autoscaling_group", "bastion", name="bastion", min_size=1, max_size=1)
    source = state(eks_cluster(version="1.32"), group, bastion, template(user_data=encoded(user_data)))
    result = run_import(tmp_path, source, *flags)
    [pool] = result.cluster.pools.values()
    # A copy whose only pool is tainted has nowhere to run CoreDNS.
    assert [found.code for found in result.errors] == ["unschedulable-addon"] * len(flags)
    assert (pool.kind, pool.spec.adopt, pool.spec.os, pool.spec.spot) == ("eks_self", None, os, True)
    assert (pool.sizes, pool.min, pool.max, pool.spec.max_pods) == (("m5.large", "m6i.large"), 0, 5, 40)
    assert (pool.spec.labels, taints(pool)) == ({"tier": "batch"}, ["batch=yes:NoSchedule"])
    assert ("cannot be adopted" in result.notes) == (not flags)
    assert ("could not be read" in result.notes) == (user_data == NODEADM)
    assert "aws_autoscaling_group.bastion: left out" in result.notes
    assert SECRET not in result.stack + result.stderr


def test_a_group_is_also_known_by_its_tags(tmp_path):
    hint = "k8s.io/cluster-autoscaler/node-template"
    tags = {
        "kubernetes.io/cluster/shop": "owned",
        f"{hint}/label/a": "b",
        f"{hint}/taint/c": "d:NoExecute",
        "e": "f",
    }
    tag = [{"key": key, "value": value, "propagate_at_launch": True} for key, value in tags.items()]
    group = resource(
        "aws_autoscaling_group", name="old", min_size=3, max_size=3, tag=tag, launch_configuration="lc"
    )
    launch = resource(
        "aws_launch_configuration",
        name="lc",
        instance_type="m5.large",
        root_block_device=[{"volume_size": 99}],
    )
    pool = run_import(tmp_path, state(eks_cluster(), group, launch)).cluster.pools["old"]
    assert (pool.sizes, pool.count, pool.spec.disk_gb) == (("m5.large",), 3, 99)
    assert (pool.spec.labels, taints(pool), pool.spec.tags) == ({"a": "b"}, ["c=d:NoExecute"], {"e": "f"})


@BOTH_MODES
def test_fargate_profiles(tmp_path, flags):
    selector = {"namespace": "kube-system", "labels": {"k8s-app": "kube-dns"}}
    profile = resource(
        "aws_eks_fargate_profile", cluster_name="shop", fargate_profile_name="jobs", selector=[selector]
    )
    result = run_import(tmp_path, state(eks_cluster(), profile), *flags)
    assert (result.errors, result.raw["shop"]["aws"]["fargate"]) == ([], {"jobs": {"selectors": [selector]}})
    assert ("cannot be adopted" in result.notes) == (not flags)


@BOTH_MODES
def test_doks(tmp_path, flags):
    runners = doks_pool(
        "runners",
        auto_scale=True,
        min_nodes=0,
        max_nodes=6,
        taint=[{"key": "ci", "value": "", "effect": "NoSchedule"}],
        tags=["team:ci", "blue", "k8s:worker"],
    )
    result = run_import(tmp_path, state(doks_cluster(), runners), *flags)
    first, runners = result.cluster.pools.values()
    assert result.errors == []
    assert (first.spec.adopt, first.count, runners.spec.adopt) == (None, 2, None if flags else "runners")
    assert (runners.min, runners.max, taints(runners)) == (0, 6, ["ci:NoSchedule"])
    assert runners.spec.tags == {"team": "ci", "blue": ""}
    assert result.cluster.spec.version == ("1.35" if flags else None)
    assert ("default-node-pool cannot be adopted" in result.notes) == (not flags)
    assert SECRET not in result.stack + result.stderr


@BOTH_MODES
def test_a_state_and_its_show_json_agree(tmp_path, flags):
    resources = (
        aks_cluster(),
        aks_pool("apps"),
        eks_cluster(),
        node_group("a"),
        doks_cluster(),
        doks_pool("b"),
    )
    show = {"format_version": "1.0", "values": {"root_module": shown(*resources)}}
    assert run_import(tmp_path, show, *flags).stack == run_import(tmp_path, state(*resources), *flags).stack


def test_release_commands_quote_the_address_and_pass_over_deposed_objects(tmp_path):
    group = node_group("apps") | {"module": 'module.eks["a b"]'}
    [live] = group["instances"]
    group["instances"] = [live | {"index_key": "x"}, live | {"index_key": "x", "deposed": "1a"}]
    result = run_import(tmp_path, state(eks_cluster(), group))
    assert list(result.cluster.pools) == ["apps"]
    assert """terraform state rm 'module.eks["a b"].aws_eks_node_group.apps["x"]'""" in result.notes


def plan(*modules, **rest):
    return {
        "format_version": "1.2",
        "planned_values": {"root_module": {"child_modules": list(modules)}},
        **rest,
    }


def test_a_plan_links_resources_by_module_and_names_what_it_does_not_know(tmp_path):
    def module(name, region, size):
        cluster = aks_cluster(id=None, name=name, location=region)
        return shown(
            cluster, aks_pool("apps", kubernetes_cluster_id=None, vm_size=size), module=f"module.{name}"
        )

    address = "azurerm_kubernetes_cluster_node_pool.apps"
    unknown = {
        "address": f"module.a.{address}",
        "change": {"after_unknown": {"vnet_subnet_id": True, "max_pods": True}},
    }
    code = {
        "resources": [{"address": address, "expressions": {"vnet_subnet_id": {"references": ["var.subnet"]}}}]
    }
    source = plan(
        module("a", "westeurope", "Standard_E4s_v5"),
        module("b", "eastus", "Standard_F4s_v2"),
        resource_changes=[unknown],
        configuration={"root_module": {"module_calls": {"a": {"module": code}}}},
    )
    result = run_import(tmp_path, source)
    assert {key: entry["pools"]["apps"]["size"] for key, entry in result.raw.items()} == {
        "a": "Standard_E4s_v5",
        "b": "Standard_F4s_v2",
    }
    assert (result.errors, "existing" in result.stack) == ([], False)
    assert f"module.a.{address}.vnet_subnet_id: is not known until apply" in result.notes
    assert "max_pods" not in result.notes


def test_a_plan_adopts_what_is_live_and_copies_what_is_planned(tmp_path):
    before = {"values": {"root_module": shown(eks_cluster(), node_group("a"))}}
    source = plan(shown(eks_cluster(), node_group("a", instance_types=["c6i.large"])), prior_state=before)
    assert run_import(tmp_path, source).cluster.pools["a"].sizes == ("m6i.large",)
    assert run_import(tmp_path, source, "--new").cluster.pools["a"].sizes == ("c6i.large",)


@BOTH_MODES
@pytest.mark.parametrize("form", ["state", "show"])
def test_a_sensitive_value_is_named_and_not_copied(tmp_path, flags, form):
    tags = {"token": SECRET, "team": "a"}
    group = node_group("a", labels={"key": SECRET}, tags=tags, tags_all=tags)
    source = state(eks_cluster(), group)
    if form == "state":
        index = {"type": "index", "value": {"value": "token", "type": "string"}}
        paths = [[{"type": "get_attr", "value": "labels"}], [{"type": "get_attr", "value": "tags"}, index]]
        group["instances"][0]["sensitive_attributes"] = paths
    else:
        source = {"format_version": "1.0", "values": {"root_module": shown(eks_cluster(), group)}}
        source["values"]["root_module"]["resources"][1]["sensitive_values"] = {
            "labels": True,
            "tags": {"token": True},
        }
    result = run_import(tmp_path, source, *flags)
    assert SECRET not in result.stack + result.stderr
    assert result.cluster.pools["a"].spec.tags == {"team": "a"}
    assert "aws_eks_node_group.a.labels: is marked sensitive" in result.notes
    assert "aws_eks_node_group.a.tags.token: is marked sensitive" in result.notes


def test_text_stays_text(tmp_path):
    tags = {
        "a": "012345678901",
        "b": "1e3",
        "c": "yes",
        "g": "a\u2028b\n c",
        "d": "null",
        "e": "Zürich # 1",
        "f": "2026-1-2",
        "0o7": "",
    }
    pool = aks_pool("apps", tags=tags, **{"odd\nconfig: {}\u2028x": 1})
    result = run_import(tmp_path, state(aks_cluster(), pool))
    assert result.cluster.pools["apps"].spec.tags == tags
    assert [line for line in result.stack.splitlines() if line.startswith("#")] == [
        f"# {line}" for line in result.stderr.splitlines()
    ]
