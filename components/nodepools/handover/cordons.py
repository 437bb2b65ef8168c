"""Lifting the marks of a program that ended before it could lift them itself."""

from collections.abc import Callable, Collection

from nodepools.handover import marks
from nodepools.kube import objects, tasks
from nodepools.kube.client import Kube
from nodepools.kube.deadline import Deadline

_RETRY_MINUTES = 0.25
_REQUEST_SECONDS = 10


def lift(
    kubeconfig: str, owner: str, removing: Collection[str], say: Callable[[str], None] = lambda _: None
) -> list[str]:
    """Undo the owner's marks on all nodes but those that the cloud is `removing`.

    Returns the nodes that stay cordoned because they failed a staged replacement.
    """
    with Kube(kubeconfig, Deadline(_RETRY_MINUTES, say), _REQUEST_SECONDS) as kube:
        closed = tasks.run(marks.release(kube, owner, lambda node: objects.name(node) in removing))
    return [objects.name(node) for node in closed]
