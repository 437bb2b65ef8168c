"""Taints and tolerations."""

from nodepools.scheduling import Object

CORDON: Object = {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}
"""The taint that Kubernetes gives a cordoned node."""


def tolerates(pod_spec: Object, taint: Object) -> bool:
    return _toleration(pod_spec, taint) is not None


def evicts(taint: Object, pod_spec: Object) -> bool:
    """Whether the taint takes a running pod off its node, at once or after its `tolerationSeconds`."""
    toleration = _toleration(pod_spec, taint)
    return taint["effect"] == "NoExecute" and (
        toleration is None or toleration.get("tolerationSeconds") is not None
    )


def _toleration(pod_spec: Object, taint: Object) -> Object | None:
    """The first that matches, which is the one that Kubernetes goes by."""
    tolerations: list[Object] = pod_spec.get("tolerations") or []
    for toleration in tolerations:
        if (
            toleration.get("effect", "") in ("", taint["effect"])
            and toleration.get("key", "") in ("", taint["key"])
            and (
                toleration.get("operator") == "Exists"
                or toleration.get("value", "") == taint.get("value", "")
            )
        ):
            return toleration
    return None
