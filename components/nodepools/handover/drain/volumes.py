"""The volumes that have yet to detach from emptied nodes."""

from collections.abc import Iterator, Mapping

from nodepools.handover.drain.health import Wait
from nodepools.kube import objects
from nodepools.kube.cache import Cache
from nodepools.kube.client import Object


def still_attached(
    cache: Cache, leaving: Mapping[str, Object], claims: Mapping[str, Object]
) -> Iterator[Wait]:
    """The disks to wait for: one whose node is deleted before it detaches can be out of use for minutes.

    A dead node cannot unmount its volumes, and a pod that stays, such as a DaemonSet's, keeps its own.
    """
    alive = {name for name, node in leaving.items() if objects.ready(node)}
    in_use = {
        (objects.node_name(pod), claims[claim]["spec"].get("volumeName"))
        for pod in cache["Pod"]
        if objects.node_name(pod) in alive and not objects.finished(pod)
        for claim in objects.claims(pod)
        if claim in claims
    }
    for item in cache["VolumeAttachment"]:
        node, volume = item["spec"]["nodeName"], item["spec"]["source"].get("persistentVolumeName")
        if node in alive and volume and (node, volume) not in in_use:
            error = item.get("status", {}).get("detachError", {}).get("message")
            yield Wait(
                f"volume {volume} is still attached to {node}{f' ({error})' if error else ''}; see its CSI "
                f"driver, and `kubectl describe volumeattachment {objects.name(item)}`"
            )
