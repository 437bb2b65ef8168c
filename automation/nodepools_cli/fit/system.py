"""Adds to the user's workloads what the cluster itself brings: its pods, and the drivers that it lacks."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from nodepools.problem import Problem
from nodepools.scheduling import selectors
from nodepools.scheduling.nodes import OS
from nodepools.scheduling.system_pods import Storage, SystemWorkload
from nodepools.spec import Cluster
from nodepools.spec.resolved import ROLE_LABEL
from nodepools.spec.taints import SYSTEM_KEY
from nodepools_cli.fit import pod_spec
from nodepools_cli.fit.claims import VolumeNeed
from nodepools_cli.fit.documents import Object
from nodepools_cli.fit.nodes import DISKS
from nodepools_cli.fit.report import ADDON, Doubt, Unchecked
from nodepools_cli.fit.workloads import SYSTEM_PRIORITIES, Replicas, Workloads, WorkloadSpec

# A Deployment's ReplicaSet adds one part to its name, and the pod another.
_GENERATED_PARTS = {"ReplicaSet": 1, "Pod": 2}


def with_system_pods(cluster: Cluster, workloads: Workloads) -> Workloads:
    """`workloads`, and the pods of the cloud and the add-ons that it lacks. A second call adds none."""
    system = cluster.cloud.node_model().system_pods(cluster)
    listed = {
        (each.namespace, each.name.rsplit("-", _GENERATED_PARTS.get(each.kind, 0))[0], each.per_node)
        for each in workloads.items
    }
    added = [
        _workload(cluster, each)
        for each in system.workloads
        if (each.namespace, each.name, each.replicas is None) not in listed
        and (each.pools is None or each.pools)
        and (each.os == "linux" or any(pool.is_windows for pool in cluster.pools.values()))
    ]
    unknown = [] if workloads.live_on == cluster.owner else system.unknown_addons
    addons = [
        Unchecked(name=name, kind=ADDON, source="config")
        for name in unknown
        if not _lists(workloads.items, name)
    ]
    unchecked = list(dict.fromkeys([*workloads.unchecked, *addons]))
    items = [_with_disks(cluster, system.storage, each, workloads) for each in workloads.items]
    return replace(workloads, items=[*items, *added], unchecked=unchecked)


def _with_disks(cluster: Cluster, storage: Storage, workload: WorkloadSpec, among: Workloads) -> WorkloadSpec:
    """Has its pods request their disks of a node, as the scheduler is told nothing else about volumes."""
    disks = sum(_driver(storage, volume) == storage.disk_driver for volume in workload.volumes)
    serverless = cluster.cloud.node_model().serverless_target(cluster, workload.namespace, workload.labels)
    if not disks or serverless or among.accepts(workload.id):
        return workload
    replicas = [
        replace(each, spec=pod_spec.requesting(each.spec, DISKS, disks)) for each in workload.replicas
    ]
    return workload if replicas == workload.replicas else replace(workload, replicas=replicas)


def _driver(storage: Storage, volume: VolumeNeed) -> str | None:
    return volume.driver or storage.classes.get(volume.storage_class or storage.default_class or "")


def _lists(workloads: Sequence[WorkloadSpec], addon: str) -> bool:
    """Whether the input has an add-on's own workloads, going by their names."""
    names = (
        name
        for each in workloads
        if not each.system and each.namespace != "default"
        for name in (
            each.name,
            *(each.labels.get(f"app.kubernetes.io/{key}") for key in ("name", "instance")),
        )
    )
    return any(name in (addon, f"aws-{addon}") for name in names)


def _workload(cluster: Cluster, system: SystemWorkload) -> WorkloadSpec:
    per_node = system.replicas is None
    spec: Object = {
        "containers": [{"name": "main", "image": "unused", "resources": {"requests": system.requests}}],
        "nodeSelector": {OS: system.os},
        "tolerations": [{"operator": "Exists"} | ({} if per_node else {"key": SYSTEM_KEY})],
    }
    if system.prefers_system_pool:
        term = {
            "weight": 100,
            "preference": {"matchExpressions": selectors.equalities({ROLE_LABEL: "system"})},
        }
        spec["affinity"] = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [term]}}
    pools = system.pools
    if not per_node:  # It starts with the cluster, so a pool that begins empty never gets it.
        everywhere = [*cluster.pools.values(), *cluster.cloud.node_model().builtin_pools(cluster)]
        pools = [pool for pool in system.pools or everywhere if pool.count]
        spec["tolerations"] += [taint.toleration for pool in system.pools or () for taint in pool.node_taints]
    if pools:
        terms = [{"matchExpressions": selectors.equalities(pool.node_selector)} for pool in pools]
        spec = pod_spec.with_node_terms(spec, terms)
    return WorkloadSpec(
        "DaemonSet" if per_node else "Deployment",
        system.namespace,
        system.name,
        "system pod",
        dict(system.labels),
        SYSTEM_PRIORITIES["system-node-critical" if per_node else "system-cluster-critical"],
        [Replicas(spec, system.replicas or 1)],
        system=True,
    )


def volume_doubts(cluster: Cluster, workloads: Workloads) -> dict[WorkloadSpec, list[Problem]]:
    """For each workload, why the cluster could not provide its volumes."""
    storage = cluster.cloud.node_model().system_pods(cluster).storage
    brought = {document.name for document in workloads.context if document.kind == "CSIDriver"}
    storage = replace(storage, drivers={*storage.drivers, *brought})
    doubts = {}
    for each in workloads.items:
        target = each.serverless_target(cluster)
        found = [doubt for volume in each.volumes for doubt in _lacking(cluster, storage, volume, target)]
        doubts[each] = list(dict.fromkeys(found))
    return doubts


def _lacking(
    cluster: Cluster, storage: Storage, volume: VolumeNeed, serverless: str | None
) -> Iterator[Problem]:
    name = volume.storage_class or storage.default_class
    driver = _driver(storage, volume)
    if driver and serverless:
        if driver not in storage.serverless_drivers:
            yield Problem(
                Doubt.VOLUME, "", f"{serverless} cannot mount its volume of {driver}", "run it on a pool"
            )
        return
    if volume.shared and driver == storage.disk_driver:
        reason = f"Its claim is ReadWriteMany, and {driver} makes disks, which one node mounts"
        yield Problem(Doubt.VOLUME, "", reason, "name a class of file shares, or use ReadWriteOnce")
    if driver in storage.drivers:
        return
    if driver:
        what, kind, setting = f"the driver {driver}", "CSIDriver", storage.settings.get(driver)
    elif name:
        what, kind, setting = f"the storage class {name}", "StorageClass", None
    else:
        what, kind = "a default storage class", "StorageClass"
        setting = next((storage.settings.get(each) for each in storage.classes.values()), None)
    subject = f"{kind}/{driver or name or 'default'}"
    if cluster.spec.existing:
        fix = f"if the cluster has that, add the {kind} to the input"
        yield Problem(Doubt.VOLUME, subject, f"Its volume needs {what}", fix)
        return
    fix = f"install it, and add the {kind} to the input"
    reason = f"Its pods cannot start until the cluster has {what}, which its volume needs"
    yield Problem(Doubt.VOLUME, subject, reason, f"set {setting}; or {fix}" if setting else fix)
