"""Whether the DaemonSets that work on the leaving nodes work on the arriving ones too."""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping

from nodepools.handover.drain.health import Wait, why_not_ready
from nodepools.kube import objects
from nodepools.kube.client import Object
from nodepools.spec.resolved import POOL_LABEL


def not_ready(
    pods: Iterable[Object], leaving: Container[str], arriving: Mapping[str, Object]
) -> Iterator[Wait]:
    """Each DaemonSet that has a ready pod on a leaving node, and only unready ones in an arriving pool.

    One ready pod in a pool is enough. Others may lag for reasons of their own, as on a node that an
    autoscaler has just added, and must not stop the drain.
    """
    working: set[str] = set()
    by_pool: dict[tuple[str, str], list[Object]] = defaultdict(list)
    for pod in filter(objects.of_daemon_set, pods):
        if objects.terminating(pod) or not objects.expects_replacement(pod):
            continue
        name = f"{pod['metadata']['namespace']}/{(objects.controller(pod) or {})['name']}"
        node = objects.node_name(pod) or objects.required_node(pod)
        if node in leaving and objects.ready(pod):
            working.add(name)
        elif node in arriving and objects.ready(arriving[node]):
            by_pool[name, objects.labels(arriving[node]).get(POOL_LABEL, "")].append(pod)
    for (name, _), new_pods in sorted(by_pool.items()):
        if name in working and not any(map(objects.ready, new_pods)):
            yield Wait(
                f"DaemonSet {name} is ready on the old nodes and not on the new ones: "
                f"{why_not_ready(new_pods[0]).text}. To go on without it, {objects.EXPECT_NO_REPLACEMENT}"
            )
