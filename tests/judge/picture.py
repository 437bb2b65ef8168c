"""What a cluster holds at one moment, and what Kubernetes' own rules make of it."""

import math
from collections import defaultdict
from datetime import datetime

POOL = "nodepools/pool"
ZONE = "topology.kubernetes.io/zone"
SIZE = "node.kubernetes.io/instance-type"
SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
CONTROLLERS = ("Deployment", "StatefulSet", "ReplicaSet", "ReplicationController", "Job", "CronJob")
# The custom resources of the shapes' operators. See operators.py.
CUSTOM = ("PodSet", "Database", "Workflow", "NodeAgent", "CephStore", "ReplicaStore")
# The kinds whose pods all belong to their nodes.
PER_NODE = ("NodeAgent", "ReplicaStore")
# A label on a Deployment that an operator makes for one node, and on its pod.
FOR_NODE = "shapes.example.com/for-node"
# An annotation on a pod that its operator is to delete, whatever its budget.
TO_ROLL = "shapes.example.com/to-roll"


def uid(item):
    return item["metadata"]["uid"]


def name(item):
    return f"{item['metadata']['namespace']}/{item['metadata']['name']}"


def labels(item):
    return item["metadata"].get("labels", {})


def annotations(item):
    return item["metadata"].get("annotations", {})


def condition(item, kind):
    """The item's condition of this type, if it holds."""
    conditions = item.get("status", {}).get("conditions") or ()
    return next((each for each in conditions if (each["type"], each["status"]) == (kind, "True")), None)


def controller(item):
    return next(
        (each for each in item["metadata"].get("ownerReferences", ()) if each.get("controller")), None
    )


def finished(pod):
    return pod.get("status", {}).get("phase") in ("Succeeded", "Failed")


def going(pod):
    return "deletionTimestamp" in pod["metadata"]


def ready(pod):
    return bool(condition(pod, "Ready")) and not going(pod) and not finished(pod)


def is_unreachable(node):
    conditions = node.get("status", {}).get("conditions") or ()
    return any((each["type"], each["status"]) == ("Ready", "Unknown") for each in conditions)


def belongs_to_node(pod):
    kinds = {each["kind"] for each in pod["metadata"].get("ownerReferences", ())}
    return bool(kinds & {"DaemonSet", "Node", *PER_NODE}) or FOR_NODE in labels(pod)


def tolerates(spec, taint):
    return any(
        each.get("effect") in (None, taint["effect"])
        and each.get("key") in (None, taint["key"])
        and (each.get("operator") == "Exists" or each.get("value", "") == taint.get("value", ""))
        for each in spec.get("tolerations", ())
    )


def accepts(node, spec):
    """Whether the node's labels and taints let a pod with this spec be scheduled there."""
    taints = [each for each in node["spec"].get("taints", ()) if each["effect"] != "PreferNoSchedule"]
    selected = spec.get("nodeSelector", {}).items() <= labels(node).items()
    return selected and all(tolerates(spec, taint) for taint in taints)


def pod_spec(workload):
    spec = workload["spec"]
    return spec.get("jobTemplate", workload)["spec"].get("template", workload)["spec"]


def wants(workload):
    return workload["spec"].get("replicas", workload["spec"].get("parallelism", 1))


class Picture:
    def __init__(self):
        self.objects = defaultdict(dict)

    def see(self, change, item):
        if change == "DELETED":
            self.objects[item["kind"]].pop(uid(item), None)
        else:
            self.objects[item["kind"]][uid(item)] = item

    def all(self, kind):
        return list(self.objects[kind].values())

    def workload_of(self, item):
        """The pod's top controller, or the pod itself. A Job stands alone, as does a node's Deployment."""
        while item["kind"] != "Job" and (owner := controller(item)):
            if item["kind"] == "Deployment" and belongs_to_node(item):
                break
            if not (found := self.objects[owner["kind"]].get(owner["uid"])):
                break
            item = found
        return item

    def workloads(self):
        """Every controller and bare pod that has no controller itself, but those that belong to nodes."""
        every = [item for kind in (*CONTROLLERS, *CUSTOM, "Pod") for item in self.all(kind)]
        own = [item for item in every if not controller(item) or item["kind"] == "Job"]
        return [item for item in own if item["kind"] not in PER_NODE and not belongs_to_node(item)]

    def pods_of(self, workload):
        return [pod for pod in self.all("Pod") if uid(self.workload_of(pod)) == uid(workload)]

    def is_available(self, pod, now):
        """Ready for its workload's minReadySeconds."""
        if not ready(pod):
            return False
        needed = self.workload_of(pod)["spec"].get("minReadySeconds", 0)
        since = datetime.fromisoformat(condition(pod, "Ready")["lastTransitionTime"]).timestamp()
        return not needed or since + needed <= now

    def available(self, workload, now):
        return [pod for pod in self.pods_of(workload) if self.is_available(pod, now)]

    def covered(self, budget):
        selector, namespace = budget["spec"]["selector"]["matchLabels"], budget["metadata"]["namespace"]
        pods = [pod for pod in self.all("Pod") if pod["metadata"]["namespace"] == namespace]
        return [pod for pod in pods if selector.items() <= labels(pod).items()]

    def floor(self, budget):
        """The fewest ready pods that a budget allows."""
        workloads = {uid(each): each for each in map(self.workload_of, self.covered(budget))}
        expected = sum(map(wants, workloads.values()))

        def amount(value):
            return value if isinstance(value, int) else math.ceil(int(value[:-1]) * expected / 100)

        if "minAvailable" in budget["spec"]:
            return amount(budget["spec"]["minAvailable"])
        return expected - amount(budget["spec"]["maxUnavailable"])

    def can_surge(self, workload):
        """Whether a Deployment's strategy, volumes and quota let a new pod start before an old one goes."""
        strategy, namespace = workload["spec"].get("strategy", {}), workload["metadata"]["namespace"]
        surges = strategy.get("rollingUpdate", {}).get("maxSurge") not in (0, "0%")
        claims = any("persistentVolumeClaim" in each for each in pod_spec(workload).get("volumes", ()))
        wanted = sum(
            wants(each) for each in self.all("Deployment") if each["metadata"]["namespace"] == namespace
        )
        quotas = [each for each in self.all("ResourceQuota") if each["metadata"]["namespace"] == namespace]
        is_full = any(int(each["spec"]["hard"]["pods"]) <= wanted for each in quotas)
        is_rolling = workload["kind"] == "Deployment" and strategy.get("type") != "Recreate"
        return is_rolling and surges and not (claims or is_full)

    def services_of(self, pod):
        beside = (
            each
            for each in self.all("Service")
            if each["metadata"]["namespace"] == pod["metadata"]["namespace"]
        )
        return [
            each
            for each in beside
            if "selector" in each["spec"] and each["spec"]["selector"].items() <= labels(pod).items()
        ]
