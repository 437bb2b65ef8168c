"""Kubernetes' controllers, scheduler and kubelets for the in-memory API server. It needs virtual time."""

import asyncio
import itertools
import json
from collections import Counter, defaultdict

from tests.handover.manifests import BROKEN, NEVER_READY
from tests.handover.memory_api import MemoryApi, is_live, is_ready

CONTROLLER_LAG = 0.05
JOB_FINALIZER = "batch.kubernetes.io/job-tracking"
CUSTOM = "Database"
"""A custom kind. Its controller waits until a pod is gone, and two seconds more, before it makes another."""


def _seconds(pod, name):
    return float(pod["metadata"].get("annotations", {}).get(f"sandbox.nodepools/{name}-seconds", 0))


def _reference(item):
    version = "example.com/v1" if item["kind"] == CUSTOM else "apps/v1"
    named = {key: item["metadata"][key] for key in ("name", "uid")}
    return [{"apiVersion": version, "kind": item["kind"], "controller": True, **named}]


class MemoryCluster:
    second = 1
    """The length of a second in the scenarios that also run on real Kubernetes."""

    def __init__(self, loop):
        self.loop, self.api = loop, MemoryApi(loop)
        self._quota_full = False
        self._serial = itertools.count()
        self._due = False
        self._lost_pod_at = {}
        self._owned, self._owner_of = defaultdict(dict), {}
        self._to_count = set()
        self.api.listeners.append(self._see)

    def connect(self):
        return self.api

    def run(self, call):
        return self.loop.run_until_complete(call)

    def wait(self, seconds):
        self.run(asyncio.sleep(seconds))

    def all(self, plural):
        return self.api.all(plural)

    def on_pod(self, see):
        self.api.listeners.append(lambda plural, change, item: plural == "pods" and see(change, item))

    def add_nodes(self, pool, count, *, pods_start=True):
        labels = {"pool": pool} | ({} if pods_start else {NEVER_READY: "true"})
        names = [f"{pool}-{next(self._serial)}" for _ in range(count)]
        for name in names:
            status = {"conditions": [{"type": "Ready", "status": "True"}]}
            self.api.create("nodes", {"metadata": {"name": name, "labels": dict(labels)}, "status": status})
        return names

    def delete_nodes(self, names):
        for name in names:
            self.api.delete("nodes", self.api.objects["nodes"][name])
        for pod in self.all("pods"):
            if pod["spec"].get("nodeName") in names:
                self.api.delete("pods", pod)

    def apply(self, *manifests):
        for manifest in json.loads(json.dumps(manifests)):
            self.api.create(f"{manifest['kind'].lower()}s", manifest)

    def edit(self, plural, name, patch):
        self.api.update(plural, self.api.objects[plural][name], patch)

    def refuse_new_pods(self, refuse):
        self._quota_full = refuse
        self._reconcile()

    def finish_jobs(self):
        for job in self.all("jobs"):
            self.api.update("jobs", job, {"status": {"completionTime": self.api.stamp()}})
            for pod in filter(is_live, self._pods_of(job)):
                self.api.update("pods", pod, {"status": {"phase": "Succeeded", "conditions": []}})

    def _see(self, plural, change, item):
        uid = item["metadata"]["uid"]
        self._owned[plural, self._owner_of.pop(uid, None)].pop(uid, None)
        for owner in item["metadata"].get("ownerReferences", ()) if change != "DELETED" else ():
            if owner.get("controller"):
                self._owner_of[uid] = owner["uid"]
                self._owned[plural, owner["uid"]][uid] = item
        # Kubernetes looks at the budgets that select a pod now, and not at one that it left.
        if plural == "pods":
            self._to_count |= {each["metadata"]["uid"] for each in self.api.budgets_of(item)}
        elif plural == "poddisruptionbudgets":
            self._to_count.add(item["metadata"]["uid"])
        if not self._due:
            self._due = True
            self.loop.call_later(CONTROLLER_LAG, self._reconcile)
        if plural != "pods":
            return
        if change == "DELETED":
            self._lost_pod_at[item["metadata"]["labels"].get("app")] = self.loop.time()
            self.loop.call_later(2.01, self._reconcile)
            self.loop.call_later(_seconds(item, "detach"), self._detach, item)
        elif "deletionTimestamp" in item["metadata"]:
            self.loop.call_later(_seconds(item, "stop"), self._stop, item)

    def _reconcile(self):
        self._due = False
        for deployment in self.all("deployments"):
            self._roll_out(deployment)
        for plural in ("replicasets", "statefulsets", f"{CUSTOM.lower()}s"):
            for controller in self.all(plural):
                self._keep_replicas(plural, controller)
        for job in self.all("jobs"):
            self._run_job(job)
        self._schedule()
        due, self._to_count = self._to_count, set()
        for budget in self.all("poddisruptionbudgets"):
            if budget["metadata"]["uid"] in due:
                self._count_budget(budget)

    def _pods_of(self, controller, plural="pods"):
        return list(self._owned[plural, controller["metadata"]["uid"]].values())

    def _roll_out(self, deployment):
        spec, sets = deployment["spec"], self._pods_of(deployment, "replicasets")
        new = next((each for each in sets if each["spec"]["template"] == spec["template"]), None)
        if new is None:
            metadata = {
                "name": f"{deployment['metadata']['name']}-{len(sets)}",
                "namespace": deployment["metadata"]["namespace"],
                "ownerReferences": _reference(deployment),
            }
            self.apply({"kind": "ReplicaSet", "metadata": metadata, "spec": spec})
            return
        self.api.update("replicasets", new, {"spec": {"replicas": spec["replicas"]}})
        counts = {id(each): sum(map(is_live, self._pods_of(each))) for each in sets}
        status = {"replicas": sum(counts.values()), "updatedReplicas": counts[id(new)]}
        status["conditions"] = new["status"].get("conditions")
        self.api.update("deployments", deployment, {"status": status})
        if sum(is_live(pod) and is_ready(pod) for pod in self._pods_of(new)) >= spec["replicas"]:
            for old in sets:
                if old is not new:
                    self.api.update("replicasets", old, {"spec": {"replicas": 0}})

    def _keep_replicas(self, plural, controller):
        name, wanted, pods = (
            controller["metadata"]["name"],
            controller["spec"]["replicas"],
            self._pods_of(controller),
        )
        live = sorted(
            filter(is_live, pods), key=lambda pod: (not is_ready(pod), pod["metadata"]["creationTimestamp"])
        )
        for pod in live[wanted:]:
            self.api.terminate(pod)
        if plural == "replicasets":
            names = [f"{name}-{next(self._serial)}" for _ in range(wanted - len(live))]
        else:
            names = [each for n in range(wanted) if (each := f"{name}-{n}") not in self.api.objects["pods"]]
        if controller["kind"] == CUSTOM and self.loop.time() < self._lost_pod_at.get(name, -2) + 2:
            return
        refused = bool(names) and self._quota_full and plural != "statefulsets"
        failure = [{"type": "ReplicaFailure", "status": "True", "message": "exceeded quota"}]
        self.api.update(plural, controller, {"status": {"conditions": failure if refused else None}})
        for each in () if refused else names:
            self._make_pod(controller, each)

    def _make_pod(self, controller, name):
        pod = json.loads(json.dumps(controller["spec"]["template"]))
        namespace, annotations = controller["metadata"]["namespace"], pod["metadata"]["annotations"]
        pod["metadata"] |= {"name": name, "namespace": namespace, "ownerReferences": _reference(controller)}
        broken = sum(
            NEVER_READY in each["metadata"]["annotations"]
            for each in filter(is_live, self._pods_of(controller))
        )
        if broken < int(annotations.get(BROKEN, 0)):
            annotations[NEVER_READY] = "true"
        if controller["kind"] == "Job":
            pod["metadata"]["finalizers"] = [JOB_FINALIZER]
        if "volumeClaimTemplates" in controller["spec"]:
            pod["spec"]["volumes"] = [
                {"name": "data", "persistentVolumeClaim": {"claimName": f"data-{name}"}}
            ]
            claim = {"accessModes": ["ReadWriteOnce"], "volumeName": f"disk-{name}"}
            if f"data-{name}" not in self.api.objects["persistentvolumeclaims"]:
                metadata = {"name": f"data-{name}", "namespace": namespace}
                self.api.create("persistentvolumeclaims", {"metadata": metadata, "spec": claim})
        self.api.create("pods", pod | {"status": {"phase": "Pending"}})

    def _run_job(self, job):
        if not {"completionTime", "conditions"} & job["status"].keys():
            for _ in range(job["spec"]["parallelism"] - sum(map(is_live, self._pods_of(job)))):
                self._make_pod(job, f"{job['metadata']['name']}-{next(self._serial)}")

    def _count_failure(self, pod):
        job = self.api.objects["jobs"][pod["metadata"]["ownerReferences"][0]["name"]]
        failed = job["status"].get("failed", 0) + 1
        over = failed > job["spec"].get("backoffLimit", 6)
        status = {"failed": failed, "conditions": [{"type": "Failed", "status": "True"}] if over else None}
        self.api.update("jobs", job, {"status": status})

    def _schedule(self):
        load = Counter(pod["spec"].get("nodeName") for pod in self.all("pods"))
        # Any anti-affinity is taken to be against all pods.
        shunned = {
            pod["spec"].get("nodeName")
            for pod in self.all("pods")
            if "podAntiAffinity" in pod["spec"].get("affinity", ())
        }
        for pod in self.all("pods"):
            if "nodeName" in pod["spec"] or not is_live(pod):
                continue
            places = [
                node["metadata"]["name"]
                for node in self.all("nodes")
                if is_ready(node)
                and node["metadata"]["name"] not in shunned
                and (not node["spec"].get("unschedulable") or pod["spec"].get("tolerations"))
                and pod["spec"].get("nodeSelector", {}).items() <= node["metadata"]["labels"].items()
            ]
            if not places:
                reason = {"type": "PodScheduled", "status": "False", "message": "0 nodes are available"}
                self.api.update("pods", pod, {"status": {"conditions": [reason]}})
                continue
            load[name := min(places, key=load.__getitem__)] += 1
            self.api.update("pods", pod, {"spec": {"nodeName": name}, "status": {"conditions": []}})
            self.loop.call_later(_seconds(pod, "start"), self._start, pod)

    def _start(self, pod):
        node = self.api.objects["nodes"].get(pod["spec"]["nodeName"])
        if not (node and is_live(pod) and self.api.exists("pods", pod)):
            return
        if f"data-{pod['metadata']['name']}" in self.api.objects["persistentvolumeclaims"]:
            source = {"persistentVolumeName": f"disk-{pod['metadata']['name']}"}
            spec = {"nodeName": pod["spec"]["nodeName"], "source": source}
            self.api.create("volumeattachments", {"metadata": {"name": pod["metadata"]["uid"]}, "spec": spec})
        never = NEVER_READY in pod["metadata"].get("annotations", {}) | node["metadata"]["labels"]
        ready = {"type": "Ready", "status": str(not never), "lastTransitionTime": self.api.stamp()}
        status = {"phase": "Running", "startTime": self.api.stamp(), "conditions": [ready]}
        self.api.update("pods", pod, {"status": status})

    def _stop(self, pod):
        node = self.api.objects["nodes"].get(pod["spec"].get("nodeName"))
        if self.api.exists("pods", pod) and (node is None or is_ready(node)):
            if (
                JOB_FINALIZER in pod["metadata"].get("finalizers", ())
                and pod["status"]["phase"] != "Succeeded"
            ):
                self._count_failure(pod)
            self.api.delete("pods", pod)

    def _detach(self, pod):
        if attachment := self.api.objects["volumeattachments"].get(pod["metadata"]["uid"]):
            self.api.delete("volumeattachments", attachment)

    def _count_budget(self, budget):
        labels = budget["spec"]["selector"]["matchLabels"].items()
        pods = [pod for pod in self.all("pods") if labels <= pod["metadata"]["labels"].items()]
        healthy = sum(is_live(pod) and is_ready(pod) for pod in pods)
        wanted = sum(
            each["spec"]["replicas"]
            for plural in ("deployments", "statefulsets", f"{CUSTOM.lower()}s")
            for each in self.all(plural)
            if labels <= each["spec"]["template"]["metadata"]["labels"].items()
        )
        if "minAvailable" in budget["spec"]:
            wanted, desired = len(pods), budget["spec"]["minAvailable"]
        else:
            desired = max(0, wanted - budget["spec"]["maxUnavailable"])
        status = {
            "expectedPods": wanted,
            "currentHealthy": healthy,
            "desiredHealthy": desired,
            "disruptionsAllowed": max(0, healthy - desired),
            "disruptedPods": None,
        }
        self.api.update("poddisruptionbudgets", budget, {"status": status})
