"""Rules that only AKS has."""

import re
from decimal import Decimal
from ipaddress import IPv4Network

from nodepools.clouds.aks import limits, profile_rules
from nodepools.clouds.aks.definition import CLOUD, OWN_PREFIX, SPOT_KEY, SPOT_TAINT, has_own_network
from nodepools.clouds.aks.karpenter import rules as karpenter
from nodepools.clouds.aks.profile_rules import resource_id
from nodepools.spec.hints import show
from nodepools.spec.resolved import Cluster, Pool
from nodepools.spec.rules.clusters import check_node_total, check_own_autoscaler
from nodepools.spec.rules.reporter import UUID, Reporter, amount, check_lets_anyone_in, is_private

MAX_POOLS, MAX_POOL_NODES, MAX_NODES, MAX_FREE_NODES = 100, 1000, 5000, 1000
MIN_POOL_PODS = 30
_POD_RANGE = (10, 250)
_KEPT_BY_AKS = ("169.254.0.0/16", "172.30.0.0/16", "172.31.0.0/16", "192.0.2.0/24", "224.0.0.0/4")
_NODES_ONLY = "0.0.0.0/32"
_TAKEN_FROM_CONFIG = (f"{SPOT_KEY}=spot:NoSchedule", f"{OWN_PREFIX}mode=gateway:NoSchedule")
"""The only taints with its own prefix that AKS does not refuse."""
_SUBNET = "Microsoft.Network/virtualNetworks/NAME/subnets/NAME"
_SYSCTLS = r"(kernel\.(shm|msg)|fs\.mqueue\.|net\.)\S*|kernel\.sem"
_MOST_PIDS = 2**22  # Linux's own limit
_MILLISECONDS = {"ns": 1e-6, "us": 1e-3, "ms": 1, "s": 1000, "m": 60_000, "h": 3_600_000}
_PERIOD = rf"(\d+\.?\d*|\.\d+)({'|'.join(_MILLISECONDS)})"


def check_cluster(cluster: Cluster, report: Reporter) -> None:
    azure, block = cluster.spec.azure, report.under("azure")
    what = "a resource group's name; use up to 90 letters, digits, -, _, ., ( and ), with no . at the end"
    block.matches("resourceGroup", azure.resource_group, profile_rules.GROUP_NAME, what, "bad-name")
    block.matches("subscriptionId", azure.subscription_id, UUID, "a subscription's id, a UUID")
    _subnet(cluster, block, azure.subnet_id)
    _one_network(cluster, report)
    check_own_autoscaler(cluster, report)
    if cluster.spec.addons.metrics_server is False:
        report.no_effect("addons.metricsServer", "AKS always runs metrics-server; remove it")
    agent_pools = [pool for pool in cluster.pools.values() if not pool.is_karpenter]
    report.at_most("pools", len(agent_pools), MAX_POOLS, "pools")
    if cluster.spec.existing:
        if azure.resource_group is None:
            message = "an existing cluster is found by its resource group; add azure.resourceGroup"
            block.error("missing-key", "resourceGroup", message)
        check_node_total(cluster, report, MAX_NODES, "AKS takes", "shrink them")
        return
    report = report.depends_on("existing")
    if len(agent_pools) == MAX_POOLS:
        message = f"a new cluster's first pool counts towards AKS's {MAX_POOLS}; add the last pool later"
        report.warning("too-many", "pools", message)
    if not any(pool.is_system for pool in cluster.pools.values()):
        message = "AKS needs a system pool; give one role: system and the CriticalAddonsOnly taint"
        report.error("no-system-pool", "pools", message, "pools.*.role")
    _access(cluster, block)
    check_can_be_reached(cluster, report)
    profile_rules.check_cluster(cluster, report)
    karpenter.check_cluster(cluster, report)
    _node_budget(cluster, report, _ranges(cluster, block))


def check_can_be_reached(cluster: Cluster, report: Reporter) -> None:
    azure, report = cluster.spec.azure, report.under("azure")
    if not azure.private_cluster:
        check_lets_anyone_in(report, "authorizedIpRanges", azure.authorized_ip_ranges, "privateCluster")
    elif not has_own_network(cluster):
        message = (
            "nothing is connected to a network that AKS makes, so add-ons and drains could not reach the API "
            "server; set azure.subnetId to a subnet that the machine that deploys can reach"
        )
        report.warning("locked-out", "privateCluster", message, "subnetId /pools.*.azure.subnetId")


def _subnet(cluster: Cluster, report: Reporter, id_: str | None) -> None:
    """A virtual network holds only machines of its own subscription."""
    own = cluster.spec.azure.subscription_id or ""
    if resource_id(report, "subnetId", id_, _SUBNET) and re.fullmatch(UUID, own):
        other = str(id_).split("/")[2]
        if other.lower() != own.lower():
            message = f"this is in the subscription {other}; use a subnet in the cluster's, {own}"
            report.error("bad-id", "subnetId", message, "/azure.subscriptionId")


def _access(cluster: Cluster, report: Reporter) -> None:
    azure = cluster.spec.azure
    resource_id(
        report, "identityId", azure.identity_id, "Microsoft.ManagedIdentity/userAssignedIdentities/NAME"
    )
    if azure.private_cluster and azure.authorized_ip_ranges:
        report.no_effect(
            "authorizedIpRanges", "a private cluster has no public address; remove one of the two"
        )
    report.at_most("authorizedIpRanges", len(azure.authorized_ip_ranges), 200, "ranges")
    for at, text in report.distinct("authorizedIpRanges", azure.authorized_ip_ranges):
        if text == _NODES_ONLY and len(azure.authorized_ip_ranges) > 1:
            report.error("bad-cidr", at, f"AKS takes {text} only as the one range; remove it")
        elif (network := report.cidr(at, text if "/" in text else f"{text}/32")) and is_private(network):
            report.warning(
                "bad-cidr", at, f"{text} is private, and callers come from public addresses; use those"
            )
    if entra := azure.entra_id:
        report.all_match("entraId.adminGroupIds", entra.admin_group_ids, UUID, "a group's object id, a UUID")
        if entra.disable_local_accounts and not (entra.admin_group_ids or entra.azure_rbac):
            message = "nobody would be able to sign in; add adminGroupIds, or azureRbac: true"
            report.warning("locked-out", "entraId.disableLocalAccounts", message, "entraId")


def _ranges(cluster: Cluster, report: Reporter) -> IPv4Network | None:
    azure = cluster.spec.azure
    pods = report.cidr("podCidr", azure.pod_cidr, (8, 24))
    services = report.cidr("serviceCidr", azure.service_cidr, (13, 28))
    for key, network in (("podCidr", pods), ("serviceCidr", services)):
        for kept in _KEPT_BY_AKS:
            if network and network.overlaps(IPv4Network(kept)):
                report.error("cidr-overlap", key, f"{network} overlaps {kept}, which AKS keeps; move it")
    if pods and services and pods.overlaps(services):
        at = "serviceCidr" if "service_cidr" in azure.model_fields_set else "podCidr"
        message = f"the Services' {services} overlaps the pods' {pods}; move one"
        report.error("cidr-overlap", at, message, "podCidr serviceCidr")
    return pods


def _node_budget(cluster: Cluster, report: Reporter, pods: IPv4Network | None) -> None:
    if any(pool.max > MAX_POOL_NODES and not pool.is_karpenter for pool in cluster.pools.values()):
        return
    if cluster.spec.azure.tier == "free":
        fix = "set azure.tier: standard"
        check_node_total(cluster, report.depends_on("azure.tier"), MAX_FREE_NODES, "the free tier takes", fix)
    else:
        check_node_total(cluster, report, MAX_NODES, "AKS takes", "shrink them")
    if pods:
        reason = f"at a /24 each the pod range {pods} holds"
        fix = "widen azure.podCidr before the cluster is made"
        check_node_total(cluster, report.depends_on("azure.podCidr"), pods.num_addresses // 256, reason, fix)


def _one_network(cluster: Cluster, report: Reporter) -> None:
    own = {key: pool.spec.azure.subnet_id for key, pool in cluster.pools.items() if pool.spec.azure.subnet_id}
    shared = cluster.spec.azure.subnet_id
    first = (shared or next(iter(own.values()), "")).lower().rpartition("/subnets/")[0]
    for key, subnet in own.items():
        at, network = ("pools", key, "azure", "subnetId"), subnet.lower().rpartition("/subnets/")[0]
        if first and network and network != first:
            message = f"{show(subnet)} is in a second virtual network; all pools must share one"
            report.error("network", at, message, "azure.subnetId")
        elif not (shared or cluster.spec.existing) and len(own) < len(cluster.pools):
            message = "the other pools would be in a network that AKS makes; set the cluster's azure.subnetId"
            report.error("network", at, message, "existing azure.subnetId pools.*.azure.subnetId")


def check_pool(pool: Pool, report: Reporter) -> None:
    spec = pool.spec
    if pool.max > MAX_POOL_NODES and not pool.is_karpenter:
        report.within("autoscale.max" if spec.autoscale else "count", pool.max, 0, MAX_POOL_NODES)
    for at, zone in report.distinct("zones", spec.zones):
        report.matches(at, zone, "[123]", "a zone on AKS; use 1, 2 or 3", "bad-zone")
    report.within("diskGb", spec.disk_gb or None, 30, 2048)  # 0 asks for the default.
    report.within("maxPods", spec.max_pods, *_POD_RANGE)
    (karpenter.check_pool if pool.is_karpenter else _agent_pool)(pool, report)
    _taints(pool, report)
    _azure_block(pool, report.under("azure"))
    _kubelet(pool, report.under("azure", "kubelet"))
    limits.check_pool(pool, report)


def _agent_pool(pool: Pool, report: Reporter) -> None:
    spec = pool.spec
    if spec.max_pods and spec.max_pods >= _POD_RANGE[0] and not spec.adopt:
        nodes = pool.count or pool.max
        if 0 < nodes * spec.max_pods < MIN_POOL_PODS:
            message = f"{nodes} x {spec.max_pods} pods is under the {MIN_POOL_PODS} that AKS needs; raise it"
            report.error("out-of-range", "maxPods", message, "count autoscale adopt")
    for machine in filter(None, pool.machines):
        if not pool.is_system and ((machine.vcpus or 2) < 2 or (machine.memory_gib or 2) < 2):
            message = f"AKS may refuse {machine.size}; use 2 vCPUs and 2 GiB or more"
            report.warning("small-size", "size", message, "role")
        elif (
            pool.is_system
            and (machine.vcpus or 4) < 4
            and not (machine.burstable or CLOUD.refuses_system_size(machine))
        ):
            message = f"{machine.size} is small for a system pool; Microsoft asks for 4 vCPUs or more"
            report.warning("system-size", "size", message, "role")
    _upgrade(pool, report)
    _spot(pool, report)


def _upgrade(pool: Pool, report: Reporter) -> None:
    upgrade = pool.spec.upgrade
    surge = amount(report, "upgrade.maxSurge", upgrade.max_surge)
    unavailable = amount(report, "upgrade.maxUnavailable", upgrade.max_unavailable)
    if pool.spec.spot and surge:
        report.no_effect("upgrade.maxSurge", "spot pools upgrade without extra nodes; remove it", "spot")
    elif pool.spec.spot and unavailable:
        message = "AKS takes no maxUnavailable on a spot pool; remove it, or set it to null on this pool"
        report.error("upgrade", "upgrade.maxUnavailable", message, "spot")
    elif unavailable and pool.is_system:
        message = (
            f"a system pool cannot have {upgrade.max_unavailable} of its nodes down; use maxSurge instead"
        )
        report.error("upgrade", "upgrade.maxUnavailable", message, "role")
    elif surge and unavailable:
        message = "AKS takes maxSurge or maxUnavailable above 0, not both; remove one"
        report.error("upgrade", "upgrade.maxUnavailable", message, "upgrade")
    elif surge == 0 and not (unavailable or pool.spec.spot):
        message = "with no extra node and none unavailable, AKS cannot upgrade; raise one of the two"
        report.error("upgrade", "upgrade.maxSurge", message, "upgrade spot")


def _spot(pool: Pool, report: Reporter) -> None:
    azure = pool.spec.azure
    price, why = azure.spot_max_price, "this is not a spot pool; set spot: true, or remove it"
    if price != -1 and (price <= 0 or Decimal(str(price)).scaleb(5) != int(Decimal(str(price)).scaleb(5))):
        message = f"{price:g} is not a price; use -1, or more than 0 with at most 5 decimals"
        report.error("out-of-range", "azure.spotMaxPrice", message)
    elif price != -1 and not pool.spec.spot:
        report.no_effect("azure.spotMaxPrice", why, "spot")
    if azure.eviction_policy != "delete" and not pool.spec.spot:
        report.no_effect("azure.evictionPolicy", why, "spot")


def _taints(pool: Pool, report: Reporter) -> None:
    for at, taint in pool.cloud.written_taints(pool.spec):
        if taint.key.startswith(OWN_PREFIX) and not (pool.is_spot and taint == SPOT_TAINT):
            is_taken = pool.spec.adopt or str(taint) in _TAKEN_FROM_CONFIG
            message = f"{show(str(taint))} has a prefix that AKS keeps for its own taints; use another key"
            report.add("warning" if is_taken else "error", "reserved-taint", at, message, "spot adopt")


def _azure_block(pool: Pool, block: Reporter) -> None:
    azure = pool.spec.azure
    _subnet(pool.cluster, block, azure.subnet_id)
    resource_id(block, "podSubnetId", azure.pod_subnet_id, _SUBNET)
    group = azure.proximity_placement_group_id
    resource_id(block, "proximityPlacementGroupId", group, "Microsoft.Compute/proximityPlacementGroups/NAME")
    reserved = azure.capacity_reservation_group_id
    resource_id(
        block, "capacityReservationGroupId", reserved, "Microsoft.Compute/capacityReservationGroups/NAME"
    )
    block.within("drainTimeoutMinutes", azure.drain_timeout_minutes, 5, 1440)
    block.within("soakMinutes", azure.soak_minutes, 0, 30)
    if azure.pod_subnet_id and not pool.cluster.spec.existing:
        why = "the clusters made here give pods an overlay range; remove it, or see azure.podCidr"
        block.no_effect("podSubnetId", why, "/existing")
    for key, value in (("scaleDownMode", azure.scale_down_mode), ("evictionPolicy", azure.eviction_policy)):
        if value == "deallocate" and azure.disk_type == "ephemeral":
            message = "a node with an ephemeral disk cannot be deallocated; use diskType: managed"
            # Compute refuses such a spot machine. Of the other, AKS only says that it is not supported.
            is_refused = key == "evictionPolicy" and pool.is_spot and not pool.spec.adopt
            block.add("error" if is_refused else "warning", "disk", key, message, "diskType")


def _kubelet(pool: Pool, report: Reporter) -> None:
    kubelet = pool.spec.azure.kubelet
    low, high = kubelet.image_gc_low_threshold, kubelet.image_gc_high_threshold
    low_is_valid = report.within("imageGcLowThreshold", low, 0, 100)
    high_is_valid = report.within("imageGcHighThreshold", high, 0, 100)
    if low_is_valid and high_is_valid:
        at = "imageGcHighThreshold" if low is None else "imageGcLowThreshold"
        low, high = 80 if low is None else low, 85 if high is None else high
        if low >= high:
            message = f"the low threshold, {low}, must be under the high one, {high}; set both"
            report.error("out-of-range", at, message, "imageGcLowThreshold imageGcHighThreshold")
    report.within("containerLogMaxFiles", kubelet.container_log_max_files, 2)
    report.within("containerLogMaxSizeMb", kubelet.container_log_max_size_mb, 1)
    report.within("podMaxPids", kubelet.pod_max_pids, -1, _MOST_PIDS)
    what = "a period; write one such as 100ms"
    period = kubelet.cpu_cfs_quota_period
    if period is not None and report.matches("cpuCfsQuotaPeriod", period, _PERIOD, what, "bad-time"):
        number = period.rstrip("nusmh")
        if not 1 <= float(number) * _MILLISECONDS[period.removeprefix(number)] <= 1000:
            report.error("out-of-range", "cpuCfsQuotaPeriod", f"{period} is out of range; use 1ms to 1s")
    what = "a sysctl that AKS allows; use kernel.shm*, kernel.msg*, kernel.sem, fs.mqueue.* or net.*"
    report.all_match("allowedUnsafeSysctls", kubelet.allowed_unsafe_sysctls or (), _SYSCTLS, what)
