"""Returns moved pods to the nodes that they came from."""

from collections.abc import Callable

from nodepools.handover import marks
from nodepools.handover.drain import record
from nodepools.handover.drain.settling import PodsFailed
from nodepools.handover.removal import NodeRemoval
from nodepools.kube import objects, tasks
from nodepools.kube.client import Object
from nodepools.kube.objects import NodeFilter
from nodepools.kube.workloads import Workload, Workloads
from nodepools.scheduling.nodes import INSTANCE_TYPE
from nodepools.spec import UserError
from nodepools.spec.resolved import GENERATION_LABEL, POOL_LABEL


async def move_back(
    removal: NodeRemoval,
    *,
    origin: NodeFilter,
    away: NodeFilter,
    failed: NodeFilter,
    has_moved: Callable[[Object], bool],
) -> None:
    """Opens the `origin` nodes again, and evicts the moved pods from those that `away` picks.

    The `failed` nodes are among those, and stay cordoned afterwards.
    """
    kube, owner = removal.kube, removal.owner
    await marks.patch_all(kube, owner, failed, marks.Patch.close)
    await removal.unmark(keep=away)
    recorded = record.read(filter(origin, await kube.list("nodes")), owner)

    def goes_back(pod: Object, workload: Workload) -> bool:
        """A pod that never ran on the old nodes may not suit them, so it stays while it works."""
        return (
            workload.long_running and has_moved(pod) and (workload.key in recorded or not objects.ready(pod))
        )

    await removal.drainer(away, origin, only_pods=goes_back, going_back=True).move()


async def after_failure(
    removal: NodeRemoval,
    failure: PodsFailed,
    origin: NodeFilter,
    *,
    new: NodeFilter = lambda node: False,
    going: NodeFilter = lambda node: False,
) -> UserError:
    """Moves the pods back after a drain with no stages. Returns the error to end the run with.

    They leave the `new` nodes, which stay cordoned, and the nodes that are like those where pods failed. The
    `going` nodes are drained and about to be deleted.
    """
    found = await removal.kube.list("nodes")
    if not any(origin(node) and objects.ready(node) for node in found):
        return failure
    kinds = {_kind(node) for node in found if objects.name(node) in failure.nodes}

    def failed(node: Object) -> bool:
        return new(node) and not origin(node)

    def away(node: Object) -> bool:
        return failed(node) or going(node) or (_kind(node) in kinds and not origin(node))

    try:
        await move_back(removal, origin=origin, away=away, failed=failed, has_moved=failure.has_moved)
    except UserError as error:
        return UserError(f"{failure}\nMoving the pods back stopped: {error}")
    return UserError(f"{failure}\nThe pods were moved back.")


async def after_revert(removal: NodeRemoval, *, going: NodeFilter) -> None:
    """Brings back the pods that a run which was stopped left failing on nodes that stay.

    They return to the nodes that it was emptying, which are those with a record that are not `going`.
    """
    kube, owner = removal.kube, removal.owner

    def origin(node: Object) -> bool:
        return record.present(node, owner) and not going(node)

    found, pods = await tasks.gather(map(kube.list, ("nodes", "pods")))
    recorded, workloads = record.read(filter(origin, found), owner), await Workloads.read(kube, pods)
    failing = {
        objects.uid(pod): objects.node_name(pod)
        for pod in pods
        if workloads.of(pod).key in recorded and not objects.ready(pod)
    }
    if elsewhere := {objects.name(node) for node in found if not origin(node)} & set(failing.values()):
        failure = PodsFailed("", elsewhere, lambda pod: objects.uid(pod) in failing)
        await after_failure(removal, failure, origin, going=going)


def _kind(node: Object) -> tuple[str | None, ...]:
    return tuple(map(objects.labels(node).get, (POOL_LABEL, GENERATION_LABEL, INSTANCE_TYPE)))
