"""The objects that the check reads from the cluster, and its pods in the scheduling model's terms."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

from nodepools.discovery.live import LivePool
from nodepools.handover.drain import fences
from nodepools.handover.drain.health import START_SECONDS, is_starting, start_seconds
from nodepools.handover.drain.quota_room import QuotaRoom
from nodepools.handover.drain.surge import SurgeRules
from nodepools.handover.preflight import rights
from nodepools.karpenter.client import NODE_POOLS
from nodepools.kube import deadline, objects, operators
from nodepools.kube.cache import QUOTAS
from nodepools.kube.client import Kube, Object
from nodepools.kube.deadline import Transient
from nodepools.kube.refusals import Denied
from nodepools.kube.workloads import BUDGETS, CONTROLLERS, Workload, WorkloadIndex
from nodepools.scheduling.nodes import selector_terms
from nodepools.scheduling.pods import Pod
from nodepools.spec import Drain, UserError

PATHS = {
    "Node": "nodes",
    "Pod": "pods",
    "Namespace": "namespaces",
    "PersistentVolume": "persistentvolumes",
    "PersistentVolumeClaim": "persistentvolumeclaims",
    "PodDisruptionBudget": BUDGETS,
    "DaemonSet": "/apis/apps/v1/daemonsets",
    "CronJob": "/apis/batch/v1/cronjobs",
    **CONTROLLERS,
}
OPTIONAL = {
    "CronJob": "one may be left with no node",
    "DaemonSet": "one may be left with no node, and new nodes may have less room than was counted",
    "Setting": "Longhorn may be set to let a volume's last replica go",
}
"""The kinds without which the rest is still checked, and what the check then misses."""
LONGHORN_SETTINGS = "/apis/longhorn.io/v1beta2/settings"
_REVISION = "deployment.kubernetes.io/revision"


@dataclass
class Snapshot:
    """The cluster at one moment. `items` has each kind in `PATHS`, and any that were read of operators."""

    items: Mapping[str, list[Object]]
    now: float = field(default_factory=deadline.now)
    unread: Mapping[str, str] = field(default_factory=dict)
    """The `OPTIONAL` kinds that could not be listed, each with the error."""
    denied: Collection[rights.Right] = ()
    """Of the rights to fence a node and to start a new pod first, those that the deployer lacks."""
    refused: Mapping[rights.Write, Denied] = field(default_factory=dict)
    """The writes by which pods move that a dry run has shown to fail."""
    start_seconds: float = START_SECONDS
    """How long a pod that is not ready counts as starting."""
    _models: dict[str, Pod] = field(default_factory=dict, init=False, repr=False)
    _surge_rules: SurgeRules | None = field(default=None, init=False, repr=False)

    @classmethod
    async def read(cls, kube: Kube) -> "Snapshot":
        paths = PATHS | {"NodePool": NODE_POOLS, "ResourceQuota": QUOTAS}
        results = await asyncio.gather(*map(kube.list, paths.values()), return_exceptions=True)
        items, unread = {}, {}
        for kind, result in zip(paths, results, strict=True):
            if isinstance(result, UserError) and kind == "NodePool":
                continue  # Without Karpenter there is no such path.
            if isinstance(result, Denied) and kind == "ResourceQuota":
                continue  # `denied` has that right.
            if isinstance(result, UserError) and kind in OPTIONAL:
                unread[kind] = str(result)
            elif isinstance(result, BaseException):
                raise result
            else:
                items[kind] = result
        if any(operators.group(pod) == "longhorn.io" for pod in items["Pod"]):
            with suppress(UserError):  # Its older versions have no such path.
                try:
                    items["Setting"] = await kube.list(LONGHORN_SETTINGS)
                except (Denied, Transient) as error:
                    unread["Setting"] = str(error)
        return cls(items, unread=unread, denied=await _denied(kube, items))

    def all(self, kind: str) -> list[Object]:
        return self.items.get(kind, [])

    def nodes_of(self, pool: LivePool | None) -> list[Object]:
        """The pool's nodes, in order of name."""
        found = objects.labelled(self.all("Node"), [pool.node_labels]) if pool else []
        return sorted(found, key=objects.name)

    @cached_property
    def workloads(self) -> WorkloadIndex:
        controllers = {kind: self.all(kind) for kind in CONTROLLERS}
        return WorkloadIndex(
            self.all("Pod"), controllers, self.all("PodDisruptionBudget"), self.all("Namespace")
        )

    @cached_property
    def pods(self) -> list[Object]:
        """The pods that have not finished, in order of name, without the fences that an earlier run left."""
        found = (
            pod
            for pod in self.all("Pod")
            if not (objects.finished(pod) or fences.LABEL in objects.labels(pod))
        )
        return sorted(found, key=objects.name)

    @cached_property
    def pods_by_node(self) -> dict[str, list[Object]]:
        """Those of `pods` that are not about to end. The Pending ones are under the empty name."""
        found: dict[str, list[Object]] = {}
        for pod in self.pods:
            if not (objects.terminating(pod) or self.workloads.of(pod) in self.unwanted):
                found.setdefault(objects.node_name(pod), []).append(pod)
        return found

    def pods_to_move(self, node_name: str) -> list[Object]:
        return list(filter(self.workloads.must_move, self.pods_by_node.get(node_name, ())))

    def with_their_pods(self, nodes: Iterable[Object]) -> list[tuple[Object, list[Pod]]]:
        return [(node, list(map(self.running, self.pods_to_move(objects.name(node))))) for node in nodes]

    def with_start_time(self, drain: Drain) -> "Snapshot":
        """The same objects, with pods given as long to start as that drain gives them."""
        return replace(self, start_seconds=start_seconds(drain.timeout_minutes))

    def is_starting(self, node: Object) -> bool:
        """Whether the node has a start-up taint that it may be about to lose."""
        return objects.is_being_set_up(node, self.now, self.start_seconds)

    def is_well(self, pod: Object) -> bool:
        """Whether the pod is ready, or may be about to be."""
        return objects.uid(pod) in self._well

    @cached_property
    def _well(self) -> set[str]:
        return set(map(objects.uid, filter(self._is_ready_or_starting, self.pods)))

    def _is_ready_or_starting(self, pod: Object) -> bool:
        if objects.ready(pod) or is_starting(pod, self.now, self.start_seconds):
            return True
        # It may have been Pending for long, and only just have got a node.
        since = objects.condition(pod, "PodScheduled").get("lastTransitionTime")
        return bool(
            objects.node_name(pod) and since and self.now - objects.timestamp(since) < self.start_seconds
        )

    def is_being_deleted(self, item: Object) -> bool:
        """Whether the object, its namespace or the Deployment that owned it is being deleted, or is gone."""
        owner = objects.controller(item) or {}
        orphaned = owner.get("kind") == "Deployment" and owner["uid"] not in self._deployments
        return (
            objects.terminating(item) or orphaned or item["metadata"]["namespace"] in self._ending_namespaces
        )

    @cached_property
    def unwanted(self) -> set[Workload]:
        """The workloads whose pods are about to be deleted, whatever the edit does."""
        return set(filter(self._has_no_future, self.workloads))

    def _has_no_future(self, workload: Workload) -> bool:
        if workload.controller:
            return workload.replicas == 0 or self.is_being_deleted(workload.controller)
        controller_is_gone = workload.key.partition("/")[0] in CONTROLLERS
        return controller_is_gone or workload.name.partition("/")[0] in self._ending_namespaces

    @cached_property
    def pods_under_budget(self) -> dict[str, list[Object]]:
        """The pods that each PodDisruptionBudget selects, by its `namespace/name`."""
        found: dict[str, list[Object]] = defaultdict(list)
        for pods in self.pods_by_node.values():
            for pod in pods:
                for budget in self.workloads.budgets(pod):
                    found[objects.name(budget)].append(pod)
        return found

    @cached_property
    def finished_under_budget(self) -> Counter[str]:
        """How many finished pods each PodDisruptionBudget selects, by its `namespace/name`."""
        finished = filter(objects.finished, self.all("Pod"))
        return Counter(objects.name(budget) for pod in finished for budget in self.workloads.budgets(pod))

    @cached_property
    def daemon_sets(self) -> dict[str, Pod]:
        """A pod of each DaemonSet. Where one is running, its requests include what admission plugins add."""
        live = {
            owner["uid"]: pod
            for pod in self.pods
            if (owner := objects.controller(pod)) and owner["kind"] == "DaemonSet"
        }
        found = {}
        for item in self.all("DaemonSet"):
            if self.is_being_deleted(item):
                continue
            template = item["spec"]["template"]
            example = live.get(objects.uid(item), template)["spec"]
            admitted = {key: example[key] for key in ("containers", "overhead") if key in example}
            template = {**template, "spec": template["spec"] | admitted}
            found[objects.name(item)] = self.template(template, item)
        return found

    @property
    def daemons(self) -> Collection[Pod]:
        return self.daemon_sets.values()

    def surge_rules(self, settings: Drain) -> SurgeRules:
        if self._surge_rules is None or self._surge_rules.settings != settings:
            quotas = QuotaRoom(self.all("ResourceQuota"))
            self._surge_rules = SurgeRules(settings, self.workloads, self.claims, quotas, self.is_well)
        return self._surge_rules

    @cached_property
    def claims(self) -> dict[str, Object]:
        return {objects.name(claim): claim for claim in self.all("PersistentVolumeClaim")}

    @cached_property
    def volumes(self) -> dict[str, Object]:
        """The PersistentVolumes that a claim holds, by the claim's `namespace/name`.

        Until Kubernetes has bound the two, only one of them may name the other.
        """
        claim_of = {claim["spec"].get("volumeName"): name for name, claim in self.claims.items()}
        found = {}
        for volume in self.all("PersistentVolume"):
            reference = volume["spec"].get("claimRef")
            claim = objects.name({"metadata": reference}) if reference else claim_of.get(objects.name(volume))
            if claim and volume.get("status", {}).get("phase") not in ("Released", "Failed"):
                found[claim] = volume
        return found

    def running(self, pod: Object) -> Pod:
        """The pod as it is."""
        if (uid := objects.uid(pod)) not in self._models:
            self._models[uid] = self.template(pod, pod)
        return self._models[uid]

    def rolled_out(self, pod: Object, workload: Workload) -> Pod | None:
        """What an unfinished rollout will put in this pod's place. None if the pod is up to date."""
        if not (workload.controller and self._outdated(pod, workload.controller, workload)):
            return None
        template = workload.controller["spec"]["template"]
        kept = {key: pod["spec"][key] for key in ("volumes", "priority") if key in pod["spec"]}
        return self.template({**template, "spec": template["spec"] | kept}, pod)

    def template(self, template: Object, owner: Object) -> Pod:
        """A pod that is made from the template, in the namespace of `owner`."""
        namespace = owner["metadata"]["namespace"]
        affinity = {
            claim: required
            for claim in objects.lasting_claims(template["spec"], namespace)
            if (required := node_affinity(self.volumes.get(claim)))
        }
        labels = template.get("metadata", {}).get("labels") or {}
        return Pod(template["spec"], namespace, labels, self._namespace_labels.get(namespace, {}), affinity)

    def _outdated(self, pod: Object, controller: Object, workload: Workload) -> bool:
        if workload.is_a("StatefulSet"):
            newest = controller.get("status", {}).get("updateRevision")
            return bool(objects.labels(pod).get("controller-revision-hash", newest) != newest)
        own = self._revisions.get((objects.maker(pod) or {}).get("uid", ""))
        return workload.is_a("Deployment") and own != objects.annotation(controller, _REVISION)

    @cached_property
    def _revisions(self) -> dict[str, str | None]:
        return {objects.uid(item): objects.annotation(item, _REVISION) for item in self.all("ReplicaSet")}

    @cached_property
    def _deployments(self) -> set[str]:
        return set(map(objects.uid, self.all("Deployment")))

    @cached_property
    def _ending_namespaces(self) -> set[str]:
        return set(map(objects.name, filter(objects.terminating, self.all("Namespace"))))

    @cached_property
    def _namespace_labels(self) -> dict[str, dict[str, str]]:
        return {objects.name(item): objects.labels(item) for item in self.all("Namespace")}


async def _denied(kube: Kube, items: Mapping[str, list[Object]]) -> list[rights.Right]:
    """The rights to fence and to surge that we lack. A mere reader plans for someone who has them."""
    namespaces = set(map(objects.namespace, items["Deployment"]))
    wanted = rights.SET_ASIDE.within(namespaces)
    if namespaces and "ResourceQuota" not in items:
        wanted.append(rights.LIST_QUOTAS)
    if any(
        objects.tolerates_cordon(pod) and not (objects.is_daemon(pod) or objects.finished(pod))
        for pod in items["Pod"]
    ):
        wanted += rights.FENCE
    denied = await rights.denied(kube, wanted)
    return [] if denied and await rights.only_reads(kube, namespaces) else denied


def ends_by_itself(pod: Object) -> bool:
    return operators.runs_to_completion(pod) or "activeDeadlineSeconds" in pod["spec"]


def node_affinity(volume: Object | None) -> Object | None:
    return (volume["spec"].get("nodeAffinity") or {}).get("required") if volume else None


def volume_zones(volume: Object) -> list[str]:
    rules = (rule for term in selector_terms(node_affinity(volume)) for rule in term)
    zones = {zone for rule in rules if rule["key"].endswith("/zone") for zone in rule.get("values") or ()}
    return sorted(zones)
