"""A live cluster in memory, for the check before a handover. Its nodes come from the sandbox's own model."""

import itertools
import json
from collections import defaultdict
from unittest import mock

from nodepools.discovery import names
from nodepools.discovery.changes import Changes
from nodepools.discovery.live import LiveCluster, LivePool
from nodepools.discovery.settings import pool_settings
from nodepools.discovery.state import State
from nodepools.handover import verdict
from nodepools.handover.preflight.evaluation import evaluate
from nodepools.handover.preflight.snapshot import PATHS, Snapshot
from nodepools.kube.client import Kube
from nodepools.spec import Cluster, ClusterSpec, UserError
from nodepools_sandbox.kube.nodes import node_object
from tests.support.sandbox_nodes import sandbox_node

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
HOST, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"
SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
APP = {"tier": "app"}
NO_SURGE = {"drain": {"surge": False}}
# Each size has 2 CPUs, of which about 1.9 are for pods. Each large one has 8.
CLOUDS = {
    "azure": {"region": "westeurope", "size": "Standard_D2s_v5", "large": "Standard_D8s_v5"},
    "aws": {"region": "us-east-1", "size": "m5.large", "large": "m5.2xlarge"},
    "digitalocean": {"region": "fra1", "size": "s-2vcpu-4gb", "large": "s-8vcpu-16gb"},
}
ZONES = {"azure": ["1", "2", "3"], "aws": ["us-east-1a", "us-east-1b", "us-east-1c"]}


def pod_spec(cpu=None, container=None, **spec):
    resources = {"requests": {"cpu": cpu}} if cpu else {}
    containers = [{"name": "main", "resources": resources, **(container or {})}]
    return {"containers": containers, "restartPolicy": "Always", "nodeSelector": APP, **spec}


def affinity(kind, app, key=HOST):
    return {kind: {REQUIRED: [{"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}}]}}


def spread(app, key=HOST, **rule):
    rule = {"topologyKey": key, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule", **rule}
    return [{**rule, "labelSelector": {"matchLabels": {"app": app}}}]


def reasons(problems):
    found = {problem.workload.removeprefix("default/"): problem.reason for problem in problems}
    assert len(found) == len(problems), "a workload is named twice"
    return found


def silent(found):
    return (found.blockers, found.warnings) == ([], [])


def fates(found):
    return [(each.workload.removeprefix("default/"), each.pods, each.fate) for each in found.fates]


class Api:
    """Lists all kinds but the `refused` one, and grants the rights that `allows` returns True for."""

    def __init__(self, items, refused="", allows=lambda right: True):
        paths = PATHS | {"ResourceQuota": "resourcequotas"}
        self._lists = {path: json.dumps(items[kind]) for kind, path in paths.items() if kind != refused}
        self._allows = allows

    async def list(self, path):
        if path not in self._lists:
            raise UserError(f"GET {path} failed")
        return json.loads(self._lists[path])

    async def create(self, path, body):
        return {"status": {"allowed": self._allows(body["spec"]["resourceAttributes"])}}

    def dry_run(self):
        """Admission control lets every write pass."""
        return mock.AsyncMock(Kube)


class Live:
    """By default, one pool `app` of three nodes labelled `tier: app`."""

    def __init__(self, cloud, settings=None, **pools):
        self.cloud, self.large, self.settings = cloud, CLOUDS[cloud]["large"], settings or {}
        self.config = pools or {"app": {"count": 3, "labels": APP}}
        self.items, self.pools, self.nodes = defaultdict(list), {}, {}
        self._state, self._uids = {}, itertools.count()
        self.cluster = self._cluster(self.config)
        for pool in self.cluster.pools.values():
            self.nodes[pool.key] = self.make_pool(pool)

    def _cluster(self, pools, **settings):
        own = CLOUDS[self.cloud]
        spec = {"cloud": self.cloud, "region": own["region"], "version": "1.35", **self.settings, **settings}
        spec["pools"] = {key: {"size": own["size"], **pool} for key, pool in pools.items()}
        return Cluster("main", ClusterSpec.model_validate(spec), "project", "dev")

    def make_pool(self, pool, count=None, *, in_state=True, **outputs):
        """Returns the names of its nodes. `outputs` are further ones of its component."""
        count, settings = pool.count if count is None else count, pool_settings(pool)
        name = pool.cloud_name
        self.pools[name] = LivePool(pool.kind, name, pool.generation, count, "Succeeded", settings, {})
        logical = names.logical(name, pool.cluster.owner)
        recorded = {names.POOL_TYPES[pool.kind]: {}, names.POOL_COMPONENT: {"settings": settings, **outputs}}
        for type_, found in recorded.items() if in_state else ():
            self._state[f"urn::project::{type_}::{logical}"] = {"type": type_, "outputs": found}
        nodes = [node_object(sandbox_node(pool, number)) for number in range(count)]
        for node in nodes:
            node["metadata"]["uid"] = node["metadata"]["name"]
        self.items["Node"] += nodes
        return [node["metadata"]["name"] for node in nodes]

    def foreign_pool(self, **pool):
        """A pool that the cloud lists, but that is not in this stack."""
        return self.make_pool(self._cluster({"theirs": pool}, owner="theirs").pools["theirs"], in_state=False)

    def node(self, name):
        return next(node for node in self.items["Node"] if node["metadata"]["name"] == name)

    def cordon(self, name, by=None):
        self.node(name)["spec"]["unschedulable"] = True
        self.node(name)["metadata"]["annotations"] |= {"nodepools/cordoned-by": by} if by else {}

    def not_ready(self, name):
        self.node(name)["status"]["conditions"] = [{"type": "Ready", "status": "Unknown"}]

    def add(self, kind, name, spec, owner=None, status=None, **metadata):
        metadata = {"name": name, "namespace": "default", "uid": f"uid-{next(self._uids)}", **metadata}
        metadata = {"creationTimestamp": "2020-01-01T00:00:00Z", "resourceVersion": "1"} | metadata
        if owner:
            reference = {key: owner["metadata"][key] for key in ("name", "uid")}
            metadata["ownerReferences"] = [{"kind": owner["kind"], "controller": True, **reference}]
        self.items[kind].append(
            item := {"kind": kind, "metadata": metadata, "spec": spec, "status": status or {}}
        )
        return item

    def pod(self, name, node, spec=None, owner=None, *, ready=True, **metadata):
        """With no node, it is Pending."""
        conditions = [{"type": "Ready", "status": str(bool(ready and node))}]
        status = {"phase": "Running" if node else "Pending", "conditions": conditions}
        spec = (spec or pod_spec()) | ({"nodeName": node} if node else {})
        return self.add("Pod", name, spec, owner, status, **metadata)

    def workload(
        self, name, on=None, *, kind="Deployment", namespace="default",
        annotations=None, ready=True, outer=None, **spec,
    ):  # fmt: skip
        """A controller with a pod on each node in `on`, by default those of `app`."""
        on, spec = self.nodes["app"] if on is None else on, pod_spec(**spec)
        metadata = {"namespace": namespace, "labels": {"app": name}, "annotations": annotations or {}}
        own = {"replicas": len(on), "template": {"metadata": metadata, "spec": spec}, **(outer or {})}
        owner = top = self.add(kind, name, own, namespace=namespace)
        if kind == "Deployment":
            owner = self.add("ReplicaSet", f"{name}-abc", own, top, namespace=namespace)
        for number, node in enumerate(on):
            self.pod(f"{name}-{number}", node, spec, owner, ready=ready, **metadata)
        return top

    def job(self, name, on, **outer):
        return self.workload(name, [on], kind="Job", restartPolicy="Never", outer=outer)

    def budget(self, name, app, status=None, owner=None, **spec):
        spec["selector"] = {"matchLabels": {"app": app}}
        self.add(
            "PodDisruptionBudget",
            name,
            spec,
            owner,
            {"observedGeneration": 1, "disruptionsAllowed": 1, **(status or {})},
        )

    def volume(self, claim, key, value, mode="ReadWriteOnce", **source):
        """A bound claim. Returns the `volumes` of a pod that uses it."""
        term = {"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]}
        spec = {"claimRef": {"namespace": "default", "name": claim}, **source}
        spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [term]}}
        self.add("PersistentVolume", claim, spec, status={"phase": "Bound"}, namespace=None)
        self.add("PersistentVolumeClaim", claim, {"accessModes": [mode]})
        return [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]

    def changes(self, settings=None, **edits):
        """Each edit is laid over its pool's config. None removes the pool."""
        pools = {key: self.config.get(key, {}) | (edits.get(key) or {}) for key in self.config | edits}
        cluster = self._cluster(
            {key: pool for key, pool in pools.items() if edits.get(key, pool) is not None}, **settings or {}
        )
        live = LiveCluster("id", cluster.spec.region, "1.35", {}, dict(self.pools), {})
        return Changes(cluster, State(self._state), live)

    def check(self, settings=None, **edits):
        return self.evaluate(self.changes(settings, **edits))

    def roll(self, settings=None, **edit):
        """The cloud renews the nodes of `app`."""
        changes = self.changes(settings, app=edit)
        changes.pools["app"].rolls = True
        return self.evaluate(changes)

    def evaluate(self, changes):
        assert verdict.needs_cluster(changes)
        return evaluate(Snapshot(self.items), changes)

    def replace(self, settings=None, **edit):
        return self.check(settings, app={"revision": "2", **edit})
