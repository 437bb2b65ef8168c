"""A cluster's live pods as workloads. Pods, unlike their owners, have what webhooks and autoscalers added."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from nodepools.handover.preflight.snapshot import volume_zones
from nodepools.kube import objects as kube_objects
from nodepools.scheduling.nodes import OS, ZONE, Node
from nodepools.scheduling.pods import Pod
from nodepools.spec import Cluster
from nodepools_cli.fit import pod_spec, zones
from nodepools_cli.fit.documents import Key, Manifest, Object
from nodepools_cli.fit.inventory import is_finished, workloads_in
from nodepools_cli.fit.nodes import node_groups
from nodepools_cli.fit.report import Unchecked
from nodepools_cli.fit.workloads import Workloads, WorkloadSpec
from nodepools_cli.rightsize.candidates import with_pools

RESOURCES = {
    "Pod": "pods",
    "Node": "nodes",
    "Namespace": "namespaces",
    "PersistentVolume": "persistentvolumes",
    "PersistentVolumeClaim": "persistentvolumeclaims",
    "RuntimeClass": "/apis/node.k8s.io/v1/runtimeclasses",
    "LimitRange": "limitranges",
    "PriorityClass": "/apis/scheduling.k8s.io/v1/priorityclasses",
    "StorageClass": "/apis/storage.k8s.io/v1/storageclasses",
    "CSIDriver": "/apis/storage.k8s.io/v1/csidrivers",
    "HorizontalPodAutoscaler": "/apis/autoscaling/v2/horizontalpodautoscalers",
    "CronJob": "/apis/batch/v1/cronjobs",
    "Job": "/apis/batch/v1/jobs",
    "Deployment": "/apis/apps/v1/deployments",
    "StatefulSet": "/apis/apps/v1/statefulsets",
}
_CONTROLLERS = ("CronJob", "Job", "Deployment", "StatefulSet")
_PLATFORM = (OS, "kubernetes.io/arch")
_PER_POD_LABELS = (
    "statefulset.kubernetes.io/pod-name",
    "apps.kubernetes.io/pod-index",
    "batch.kubernetes.io/job-completion-index",
)

Owners = Mapping[tuple[str, str], Key]
"""Each pod's owner, by the pod's namespace and name."""
PoolOf = Callable[[Object], str | None]
"""Gives the key of a node's pool, or None for a node that is not the stack's."""


def live_workloads(
    cluster: Cluster,
    objects: Mapping[str, Sequence[Object]],
    pool_of: PoolOf,
    network: zones.Zones | None = None,
) -> Workloads:
    """The pods on the cluster's own pools, and those still to come that the pools could take.

    `objects` has the items of each kind in RESOURCES. `network` has the zones that the state gives.
    """
    known = network or node_zones(cluster, objects["Node"], pool_of, objects["PersistentVolume"])
    places = _Places(replace(cluster, found_zones=known), objects["Node"], pool_of)
    context = [
        each
        for kind in RESOURCES
        if kind not in ("Pod", "Node", *_CONTROLLERS)
        for each in _documents(objects, kind)
    ]
    owners = {(pod["metadata"]["namespace"], pod["metadata"]["name"]): _owner(pod) for pod in objects["Pod"]}
    pods, running, stuck = [], set(), {}
    for pod in _documents(objects, "Pod"):
        kind, _, name = owner = owners[pod.namespace, pod.name]
        if spec := places.spec_of(pod.data):
            pods.append(replace(pod, data=pod.data | {"spec": spec}))
            if pod.get("status.phase", "") == "Running":
                running.add(owner)
        elif kind != "DaemonSet" and places.is_stuck(pod):
            stuck[owner] = Unchecked(name=f"{pod.namespace}/{name}", kind=kind, source="live", stuck=True)
    found = workloads_in([*context, *pods])
    items = [replace(each, running=each.key in running) for each in _merged(found.items, owners)]
    idle = workloads_in([*context, *_idle(objects, owners)]).items
    found = replace(
        found,
        items=[*items, *filter(places.would_take, idle)],
        unchecked=list(stuck.values()),
        live_on=cluster.owner,
    )
    return zones.knowing(found, cluster, known)


def node_zones(
    cluster: Cluster, nodes: Iterable[Object], pool_of: PoolOf, volumes: Iterable[Object] = ()
) -> zones.Zones:
    by_pool = defaultdict(list)
    for node in nodes:
        if zone := kube_objects.labels(node).get(ZONE):
            by_pool[pool_of(node) or ""].append(zone)
    others = [zone for own in (*by_pool.values(), *map(volume_zones, volumes)) for zone in own]
    return zones.of_nodes(cluster, by_pool, others)


def _documents(objects: Mapping[str, Sequence[Object]], kind: str) -> Iterator[Manifest]:
    return (Manifest({**item, "kind": kind}, "live") for item in objects[kind])


def _idle(objects: Mapping[str, Sequence[Object]], owners: Owners) -> Iterator[Manifest]:
    """The controllers that have no pod to go by just now, such as a CronJob between runs."""
    busy = {owners[pod.namespace, pod.name] for pod in _documents(objects, "Pod") if not is_finished(pod)}
    for job in _documents(objects, "Job"):
        if job.key in busy:
            busy.add(_owner(job.data))
    for kind in _CONTROLLERS:
        for each in _documents(objects, kind):
            if each.key not in busy and not each.get("metadata.deletionTimestamp", ""):
                yield each


class _Places:
    """The nodes that the pools make, and the live nodes."""

    def __init__(self, cluster: Cluster, nodes: Sequence[Object], pool_of: PoolOf) -> None:
        many = {"count": 99, "autoscale": None}
        specs = {key: pool.spec.model_copy(update=many) for key, pool in cluster.pools.items()}
        self._samples: dict[str, list[Node]] = defaultdict(list)
        groups = node_groups(with_pools(cluster, specs))
        self._pools = {group.pool.key: group.pool for group in groups}
        for group in groups:
            self._samples[group.pool.key].append(group.sample)
        self._all = [node for own in self._samples.values() for node in own]
        self._keys = {node["metadata"]["name"]: pool_of(node) for node in nodes}
        self._live = {
            node["metadata"]["name"]: Node.from_object({"spec": {}, "status": {}, **node}) for node in nodes
        }
        self._others = [node for name, node in self._live.items() if self._keys[name] is None]
        self._cluster = cluster

    def spec_of(self, pod: Object) -> Object | None:
        """None for a pod on a node that is not the stack's, and for one that no pool would take."""
        spec: Object = pod["spec"]
        key = self._keys.get(spec.get("nodeName"))
        if key is None and spec.get("nodeName"):
            return None
        if key not in self._pools:  # It is Pending, or on a pool that has left config.
            return spec if any(map(Pod(spec).allows, self._all)) else None
        samples, per_node = self._samples[key], _owner(pod)[0] == "DaemonSet"
        if per_node:
            spec = pod_spec.off_its_node(Manifest(spec, ""))
        if not any(map(Pod(spec).selects, samples)):  # It may select a device plugin's label, say.
            return pod_spec.with_node_terms(spec, []) | {"nodeSelector": self._pools[key].node_selector}
        # Its image is known to run on this platform alone.
        own = {} if per_node else self._platform(key)
        return spec | {"nodeSelector": own | (spec.get("nodeSelector") or {})} if own else spec

    def _platform(self, key: str) -> dict[str, str]:
        own = self._samples[key][0].labels
        return {
            label: own[label] for label in _PLATFORM if any(n.labels[label] != own[label] for n in self._all)
        }

    def is_stuck(self, pod: Manifest) -> bool:
        if pod.get("spec.nodeName", "") or is_finished(pod):
            return False
        labels = pod.get("metadata.labels", Object())
        if self._cluster.cloud.node_model().serverless_target(self._cluster, pod.namespace, labels):
            return False
        return not any(map(Pod(pod.data["spec"]).allows, self._live.values()))

    def would_take(self, workload: WorkloadSpec) -> bool:
        """Whether an idle workload is the pools' to run, and not for larger nodes of another's."""
        pods = [Pod(each.spec) for each in workload.replicas]

        def fits(nodes: Sequence[Node]) -> bool:
            return any(
                pod.allows(node) and not pod.lacking(node.allocatable) for pod in pods for node in nodes
            )

        allowed = all(any(map(pod.allows, self._all)) for pod in pods)
        return allowed and (fits(self._all) or not fits(self._others))


def _owner(pod: Object) -> Key:
    """What makes the pod. For a Deployment's ReplicaSet, that is the Deployment."""
    namespace = pod["metadata"]["namespace"]
    if not (owner := kube_objects.controller(pod)):
        return "Pod", namespace, pod["metadata"]["name"]
    suffix = f"-{kube_objects.labels(pod).get('pod-template-hash')}"
    if owner["kind"] == "ReplicaSet" and owner["name"].endswith(suffix):
        return "Deployment", namespace, owner["name"].removesuffix(suffix)
    return owner["kind"], namespace, owner["name"]


def _merged(pods: Sequence[WorkloadSpec], owners: Owners) -> list[WorkloadSpec]:
    """One workload for the pods of each owner that are alike."""
    merged: dict[object, WorkloadSpec] = {}
    for pod in pods:
        kind, _, name = pod.key if pod.per_node else owners[pod.namespace, pod.name]
        labels = {key: value for key, value in pod.labels.items() if key not in _PER_POD_LABELS}
        (one,) = pod.replicas
        key = (pod.namespace, kind, name, pod.priority, json.dumps([labels, one.spec], sort_keys=True))
        count = one.count + (merged[key].replicas[0].count if key in merged else 0)
        merged[key] = replace(pod, kind=kind, name=name, labels=labels, replicas=[replace(one, count=count)])
    return list(merged.values())
