"""The status that a kubelet would report for a pod. What has not changed keeps its time."""

from collections.abc import Callable

from nodepools_sandbox.control_plane.api import Object
from nodepools_sandbox.kube.nodes import condition, now


def running(pod: Object, *, ready: bool) -> Object:
    def container(spec: Object, old: Object) -> Object:
        return {"ready": ready, "started": True, "state": {"running": {"startedAt": _started_at(old)}}}

    return _status(pod, "Running", container, ready=ready)


def crashing(pod: Object) -> Object:
    """Each container is OOMKilled, and waits to be restarted."""

    def container(spec: Object, old: Object) -> Object:
        waiting = {"state": {"waiting": {"reason": "CrashLoopBackOff"}}}
        if old.get("state") == waiting["state"]:
            return waiting
        last = _terminated(old, 137, "OOMKilled")
        return waiting | {"restartCount": old.get("restartCount", 0) + 1, "lastState": last}

    return _status(pod, "Running", container)


def ended(pod: Object, exit_code: int) -> Object:
    phase, reason = ("Failed", "Error") if exit_code else ("Succeeded", "Completed")
    return _status(pod, phase, lambda spec, old: {"state": _terminated(old, exit_code, reason)})


def lacks_image(pod: Object) -> bool:
    return any(map(_never_pulls, pod["spec"]["containers"]))


def without_image(pod: Object) -> Object:
    def container(spec: Object, old: Object) -> Object:
        reason = "ErrImageNeverPull" if _never_pulls(spec) else "ContainerCreating"
        return {"state": {"waiting": {"reason": reason}}}

    return _status(pod, "Pending", container)


def _never_pulls(container: Object) -> bool:
    return container.get("imagePullPolicy") == "Never"


def _started_at(old: Object) -> str:
    return str(old.get("state", {}).get("running", {}).get("startedAt") or now())


def _terminated(old: Object, exit_code: int, reason: str) -> Object:
    times = {"startedAt": _started_at(old), "finishedAt": now()}
    return {"terminated": {"exitCode": exit_code, "reason": reason, **times}}


def _status(
    pod: Object, phase: str, container: Callable[[Object, Object], Object], *, ready: bool = False
) -> Object:
    """`container` gives what is new in a container's status, from its spec and its old status."""
    olds = {each["name"]: each for each in pod["status"].get("containerStatuses", ())}
    containers = []
    for spec in pod["spec"]["containers"]:
        old = olds.get(spec["name"], {})
        history = {"restartCount": old.get("restartCount", 0), "lastState": old.get("lastState", {})}
        idle = {"name": spec["name"], "image": spec["image"], "ready": False, "started": False}
        containers.append(idle | history | container(spec, old))
    holds = {"Initialized": True, "ContainersReady": ready, "Ready": ready}
    return {
        "phase": phase,
        "startTime": pod["status"].get("startTime", now()),
        "conditions": [condition(pod, name, str(status)) for name, status in holds.items()],
        "containerStatuses": containers,
    }
