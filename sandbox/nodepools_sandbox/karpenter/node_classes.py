"""What a provider's own controller does for node classes: their status, and their finalizer."""

from nodepools_sandbox.control_plane.api import Api, Object, ignoring
from nodepools_sandbox.karpenter.inventory import FLAVORS
from nodepools_sandbox.kube.nodes import condition
from nodepools_sandbox.store import Record
from nodepools_sandbox.world import Call


def reconcile(call: Call, cluster: Record, api: Api, claims: list[Object]) -> None:
    flavor = FLAVORS[call.cloud]
    finalizer = f"{flavor.group}/termination"
    used = {claim["spec"]["nodeClassRef"]["name"] for claim in claims}
    for item in api.items(flavor.classes):
        metadata = item["metadata"]
        path, held = f"{flavor.classes}/{metadata['name']}", metadata.get("finalizers", [])
        unchanged = {"resourceVersion": metadata["resourceVersion"]}
        with ignoring(404, 409):
            if "deletionTimestamp" in metadata:
                if finalizer in held and metadata["name"] not in used:
                    rest = [each for each in held if each != finalizer]
                    api.patch(path, {"metadata": unchanged | {"finalizers": rest}})
            elif finalizer not in held:
                api.patch(path, {"metadata": unchanged | {"finalizers": [*held, finalizer]}})
            elif (status := _status(call, cluster, item)) != item.get("status"):
                api.patch(f"{path}/status", {"metadata": unchanged, "status": status})


def _status(call: Call, cluster: Record, item: Object) -> Object:
    selection = FLAVORS[call.cloud].select(call, cluster, item["spec"])
    failing = ", ".join(f"{name}=False" for name, reason in selection.conditions.items() if reason)
    reasons = {**selection.conditions, "Ready": "UnhealthyDependents" if failing else ""}
    conditions = [
        condition({"status": {}} | item, name, str(not reason))
        | {"reason": reason or name, "message": failing if reason else ""}
        | {"observedGeneration": item["metadata"]["generation"]}
        for name, reason in reasons.items()
    ]
    return selection.status | {"conditions": conditions}
