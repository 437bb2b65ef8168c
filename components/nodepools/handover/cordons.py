"""Lifting the marks of a program that ended before it could lift them itself."""

import asyncio
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from nodepools.handover import nodes
from nodepools.kube import objects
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
    kube = Kube(kubeconfig, Deadline(_RETRY_MINUTES, say), _REQUEST_SECONDS)
    release = nodes.release(kube, owner, lambda node: objects.name(node) in removing)
    # In a thread of its own, since the caller's may already have an event loop.
    with closing(kube), ThreadPoolExecutor(1) as thread:
        return [objects.name(node) for node in thread.submit(asyncio.run, release).result()]
