"""Keeps Node objects equal to what the pools hold, leaving alone what clients wrote on them."""

import json
import re
import time
from collections.abc import Callable, Collection, Sequence
from datetime import UTC, datetime

from nodepools_sandbox.control_plane.api import Api, Object, ignoring, pod_path
from nodepools_sandbox.machines import Node, Taint

NODES = "/api/v1/nodes"
# What the cloud last gave the node. Only a difference from this is an edit of the pool.
_GIVEN = "sandbox.nodepools/given"
# On a Node whose machine is gone: when the cloud's node controller deletes it.
DELETE_AT = "sandbox.nodepools/delete-at"
_UNREACHABLE = Taint("node.kubernetes.io/unreachable", "", "NoSchedule")
_CORDONED = Taint("node.kubernetes.io/unschedulable", "", "NoSchedule")
_PER_NODE = ("DaemonSet", "Node")
_NOT_READY = Taint("node.kubernetes.io/not-ready", "", "NoSchedule")
KARPENTER_MARK = "karpenter.sh/do-not-sync-taints"  # the label of a kubelet that brings its own taints
_UNREGISTERED = Taint("karpenter.sh/unregistered", "", "NoExecute")  # Karpenter lifts it


def now() -> str:
    return f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"


def has_ended(pod: Object) -> bool:
    return pod["status"]["phase"] in ("Succeeded", "Failed")


def is_ready(node: Object) -> bool:
    conditions = node["status"].get("conditions", ())
    return any(each["type"] == "Ready" and each["status"] == "True" for each in conditions)


def full_name(pod: Object) -> str:
    return f"{pod['metadata']['namespace']}/{pod['metadata']['name']}"


def condition(item: Object, name: str, status: str) -> Object:
    """A condition for a pod or node. Its time moves only if its status does."""
    times = {
        (old["type"], old["status"]): old.get("lastTransitionTime")
        for old in item["status"].get("conditions", ())
    }
    since = times.get((name, status)) or now()
    return {"type": name, "status": status, "lastTransitionTime": since}


def node_object(node: Node) -> Object:
    """The Node that this machine's kubelet would register."""
    every = [*node.startup_taints, *node.taints, *([] if node.ready else [_NOT_READY])]
    taints = list({(taint.key, taint.effect): taint for taint in every}.values())
    fault = {"podFault": node.pod_fault} if node.pod_fault else {}
    boot = {"boot": node.boot_id} if node.boot_id else {}
    given = json.dumps(
        {"labels": dict(node.labels), "taints": taints, "version": node.version} | fault | boot
    )
    if _is_karpenters(node.labels):
        taints.append(_UNREGISTERED)
    ready = {"type": "Ready", "status": str(node.ready), "lastTransitionTime": now()}
    return {
        "metadata": {"name": node.name, "labels": dict(node.labels), "annotations": {_GIVEN: given}},
        "spec": {"providerID": node.provider_id, "taints": [taint._asdict() for taint in taints]},
        "status": {
            "capacity": dict(node.capacity),
            "allocatable": dict(node.allocatable),
            "conditions": [ready | {"reason": "KubeletReady" if node.ready else "KubeletNotReady"}],
            "nodeInfo": {
                "kubeletVersion": "v" + re.sub(r"^(\d+\.\d+)$", r"\1.0", node.version.partition("-")[0]),
                "osImage": node.os_image,
                "operatingSystem": node.labels.get("kubernetes.io/os", ""),
                "architecture": node.labels.get("kubernetes.io/arch", ""),
            },
        },
    }


def _is_karpenters(labels: Collection[str]) -> bool:
    return KARPENTER_MARK in labels


def departed(api: Api, nodes: Sequence[Node]) -> dict[str, float | None]:
    """The registered nodes whose machines are gone or reimaged. Those that `linger` have their last time."""
    boots, found = {node.name: node.boot_id for node in nodes}, {}
    for item in api.items(NODES):
        metadata, ours = item["metadata"], _given(item)
        if ours and ours.get("boot", "") != boots.get(metadata["name"]):
            delete_at = metadata["annotations"].get(DELETE_AT)
            found[metadata["name"]] = float(delete_at) if delete_at else None
    return found


def linger(api: Api, name: str, seconds: float) -> float:
    """Leave a Node without its machine: it is not ready, and nor are its pods. Returns when to `kill` it."""
    path, delete_at = f"{NODES}/{name}", time.time() + seconds
    unknown = {
        "type": "Ready",
        "status": "Unknown",
        "reason": "NodeStatusUnknown",
        "lastTransitionTime": now(),
    }

    def edit(live: Object) -> Object:
        taints = [each for each in live["spec"].get("taints", ()) if each["key"] != _UNREACHABLE.key]
        return {
            "metadata": {"annotations": {DELETE_AT: str(delete_at)}},
            "spec": {"taints": [*taints, _UNREACHABLE._asdict()]},
        }

    with ignoring(404):
        api.patch(f"{path}/status", {"status": {"conditions": [unknown]}})
        _patch(api, path, edit)
    _report_pods(api, name, ready=False)
    return delete_at


def register(api: Api, nodes: Sequence[Node], fault_changed: Callable[[Api, Object], None]) -> None:
    """Create and update Node objects.

    `fault_changed` is called with each node whose pods have begun or ceased to fail.
    """
    live = {item["metadata"]["name"]: item for item in api.items(NODES)}
    for node in nodes:
        wanted = node_object(node)
        if node.name not in live:
            api.create(NODES, wanted)
        elif _given(live[node.name]) != _given(wanted):
            _update(api, wanted)
            if pod_fault(live[node.name]) != node.pod_fault:
                fault_changed(api, wanted)
            if node.ready != is_ready(live[node.name]):
                _report_pods(api, node.name, ready=node.ready)


def follow_cordon(api: Api, node: Object) -> None:
    """The node controller taints a node while it is cordoned. A topology spread can go by that."""
    taints = node["spec"].get("taints", [])
    others = [each for each in taints if (each["key"], each["effect"]) != (_CORDONED.key, _CORDONED.effect)]
    wanted = [*others, _CORDONED._asdict()] if node["spec"].get("unschedulable") else others
    if len(wanted) != len(taints):
        unchanged = {"resourceVersion": node["metadata"]["resourceVersion"]}
        api.patch(f"{NODES}/{node['metadata']['name']}", {"metadata": unchanged, "spec": {"taints": wanted}})


def pod_fault(node: Object) -> str:
    return str(_given(node).get("podFault", ""))


def victims(api: Api, names: Collection[str]) -> dict[str, list[str]]:
    """The unfinished pods on these nodes, but for those that belong to a DaemonSet or to the node."""
    return {
        name: sorted(
            full_name(pod)
            for pod in pods_on(api, name)
            if not has_ended(pod)
            and all(owner["kind"] not in _PER_NODE for owner in pod["metadata"].get("ownerReferences", ()))
        )
        for name in names
    }


def kill(api: Api, names: Collection[str]) -> None:
    """Lose these nodes and their pods at once, as when the machines are switched off."""
    for name in names:  # all nodes first, so that no replacement pod lands on one of them
        api.delete(f"{NODES}/{name}")
    for name in names:
        for pod in pods_on(api, name):
            kill_pod(api, pod)


def kill_pod(api: Api, pod: Object) -> None:
    """End a pod now. A StatefulSet's next pod has the same name, hence the precondition."""
    same = {"uid": pod["metadata"]["uid"]}
    api.delete(pod_path(pod), gracePeriodSeconds=0, preconditions=same)


def _report_pods(api: Api, name: str, *, ready: bool) -> None:
    """The node controller marks a lost node's pods as not ready. Its kubelet undoes that on return."""
    for pod in pods_on(api, name):
        held = {each["type"]: each["status"] for each in pod["status"].get("conditions", ())}
        status = held.get("ContainersReady") if ready else "False"
        if status and held.get("Ready", status) != status:
            conditions = [{"type": "Ready", "status": status, "lastTransitionTime": now()}]
            with ignoring(404):
                api.patch(
                    f"{pod_path(pod)}/status", {"status": {"conditions": conditions}}, "strategic-merge"
                )


def pods_on(api: Api, name: str) -> list[Object]:
    return api.items(f"/api/v1/pods?fieldSelector=spec.nodeName%3D{name}")


def _given(item: Object) -> Object:
    return dict(json.loads(item["metadata"].get("annotations", {}).get(_GIVEN, "{}")))


def _update(api: Api, wanted: Object) -> None:
    path = f"{NODES}/{wanted['metadata']['name']}"
    (ready,) = wanted["status"]["conditions"]
    conditions = [ready | condition(api.get(path), "Ready", ready["status"])]
    api.patch(f"{path}/status", {"status": wanted["status"] | {"conditions": conditions}})
    _patch(api, path, lambda live: _edit(live, wanted))


def _edit(live: Object, wanted: Object) -> Object:
    """The patch that gives a Node the labels and taints that its pool has now."""
    before, after, provider = _given(live), _given(wanted), wanted["spec"]["providerID"]
    # EKS and Karpenter do not put back a taint that someone has taken off a node. AKS and DOKS do.
    unchanged = [each for each in before.get("taints", ()) if each in after["taints"]]
    left_alone = unchanged if provider.startswith("aws:") or _is_karpenters(after["labels"]) else []
    added = [each for each in after["taints"] if each not in left_alone]
    ours = {(each[0], each[2]) for each in (*before.get("taints", ()), *added) if each not in left_alone}
    theirs = [each for each in live["spec"].get("taints", ()) if (each["key"], each["effect"]) not in ours]
    # DOKS leaves a label that a pool has lost on its nodes, and does not put it back once it is off.
    lost = () if provider.startswith("digitalocean:") else before.get("labels", ())
    return {
        "metadata": {
            "labels": dict.fromkeys(lost) | after["labels"],
            "annotations": wanted["metadata"]["annotations"],
        },
        "spec": {"taints": [*theirs, *(Taint(*each)._asdict() for each in added)]},
    }


def _patch(api: Api, path: str, edit: Callable[[Object], Object]) -> None:
    """Patch an object by what it holds, again if a client gets there first."""
    while True:
        live = api.get(path)
        patch = edit(live)
        patch["metadata"]["resourceVersion"] = live["metadata"]["resourceVersion"]
        with ignoring(409):
            api.patch(path, patch)
            return
