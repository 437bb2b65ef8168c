"""The marks that a handover puts on nodes.

Each comes with an annotation that names the owner, so that any later run can undo ours and no one else's.
"""

from collections.abc import Callable, Collection, Iterable
from contextlib import suppress

from nodepools.handover.drain import fences, record, set_aside
from nodepools.handover.drain.protection import DO_NOT_DISRUPT
from nodepools.kube import objects, tasks
from nodepools.kube.client import Kube, Object
from nodepools.kube.credential import Credential
from nodepools.kube.deadline import Deadline
from nodepools.kube.objects import NodeFilter
from nodepools.kube.refusals import MissingRight, Rejected
from nodepools.spec import UserError
from nodepools.spec.karpenter import POOL_LABEL

CORDONED_BY = "nodepools/cordoned-by"
HELD_BY = "nodepools/held-by"
EXCLUDED_BY = "nodepools/excluded-by"
FENCED_BY = "nodepools/fenced-by"
ROLLED_BACK_BY = "nodepools/rolled-back-by"
NO_SCALE_DOWN = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
NO_LOAD_BALANCERS = "node.kubernetes.io/exclude-from-external-load-balancers"
STAY_IN_LOAD_BALANCERS = "we may not label nodes, so they stay in the load balancers until they are deleted"
_SPARE_COPIES = 3
"""How many nodes that have no part in a change get a copy of its health record too."""
_LIFT_MINUTES = 0.25
_LIFT_REQUEST_SECONDS = 10


class Patch:
    """Changes to one node, sent as one request. A mark that the node has already is left alone."""

    def __init__(self, node: Object, owner: str) -> None:
        self.node, self._owner = node, owner
        self._annotations: dict[str, str | None] = {}
        self._labels: dict[str, str | None] = {}
        self._spec: Object = {}

    def __bool__(self) -> bool:
        return bool(self._annotations or self._labels)

    def cordon(self) -> "Patch":
        if not objects.cordoned(self.node):
            self._spec["unschedulable"] = True
            self._annotations[CORDONED_BY] = self._owner
        return self

    def uncordon(self) -> "Patch":
        """Lifts the cordon, if it is ours and the node has not failed."""
        is_ours = objects.annotation(self.node, CORDONED_BY) == self._owner
        if is_ours and not rolled_back(self.node, self._owner):
            self._spec["unschedulable"] = None
            self._annotations[CORDONED_BY] = None
        return self

    def close(self) -> "Patch":
        """Cordons a node that failed a staged replacement. `undo` leaves that cordon; `reopen` lifts it."""
        if not rolled_back(self.node, self._owner):
            self._annotations[ROLLED_BACK_BY] = self._owner
        return self.cordon()

    def reopen(self) -> "Patch":
        if rolled_back(self.node, self._owner):
            self._annotations[ROLLED_BACK_BY] = None
            self.undo().remember(None)
        return self

    def annotate(self, key: str, value: str | None) -> "Patch":
        self._annotations[key] = value
        return self

    def hold(self) -> "Patch":
        """Stops the node's autoscaler from removing it, as it would an empty one."""
        if objects.annotation(self.node, self._hold) is None:
            self._annotations |= {self._hold: "true", HELD_BY: self._owner}
        return self

    @property
    def _hold(self) -> str:
        return DO_NOT_DISRUPT if POOL_LABEL in objects.labels(self.node) else NO_SCALE_DOWN

    def fence(self) -> "Patch":
        """Notes that the node is about to get a fence, which `undo` then takes down."""
        if objects.annotation(self.node, FENCED_BY) is None:
            self._annotations[FENCED_BY] = self._owner
        return self

    def exclude(self, *, label: bool = True) -> "Patch":
        """Takes the node out of the cloud's load balancers. With no `label`, notes that its turn came."""
        if not excluded(self.node):
            self._annotations[EXCLUDED_BY] = self._owner
            if label:
                self._labels[NO_LOAD_BALANCERS] = "true"
        return self

    def unlabel(self, keys: Iterable[str]) -> "Patch":
        self._labels |= {key: None for key in keys if key in objects.labels(self.node)}
        return self

    def remember(self, entries: dict[str, record.Health] | None) -> "Patch":
        """Sets the node's health record, or with None removes it."""
        if entries is not None or record.read_with_copies([self.node], self._owner):
            self._annotations[record.ANNOTATION] = (
                None if entries is None else record.text(entries, self._owner)
            )
        return self

    def keep_copy(self, entries: dict[str, record.Health]) -> "Patch":
        """Adds other nodes' entries to the node's health record, unless it has another owner's."""
        present = objects.annotation(self.node, record.ANNOTATION)
        if present is None or record.read_with_copies([self.node], self._owner):
            value = record.text(record.read([self.node], self._owner), self._owner, entries)
            if value != present:
                self._annotations[record.ANNOTATION] = value
        return self

    def undo(self) -> "Patch":
        """Removes our cordon, hold, fence and load balancer label."""
        ours = {
            key: None
            for key in (CORDONED_BY, HELD_BY, EXCLUDED_BY, FENCED_BY)
            if objects.annotation(self.node, key) == self._owner
        }
        if rolled_back(self.node, self._owner) and ROLLED_BACK_BY not in self._annotations:
            ours.pop(CORDONED_BY, None)
        self._annotations |= ours
        if CORDONED_BY in ours:
            self._spec["unschedulable"] = None
        if HELD_BY in ours:
            self._annotations[self._hold] = None
        if EXCLUDED_BY in ours:
            self.unlabel([NO_LOAD_BALANCERS])
        return self

    async def send(self, kube: Kube, *, only_if_unchanged: bool = False) -> Object | None:
        """The patched node, or None if it is gone, or has changed and `only_if_unchanged` is set."""
        if self._takes_fence_down:
            with suppress(MissingRight):  # The check lets no drain that needs a fence begin without it.
                await fences.take_down(kube, self.node)
        metadata: Object = {"annotations": self._annotations, "labels": self._labels}
        if only_if_unchanged:
            metadata["resourceVersion"] = self.node["metadata"]["resourceVersion"]
        return await kube.patch(
            f"nodes/{objects.name(self.node)}", {"metadata": metadata, "spec": self._spec}
        )

    async def send_what_is_admitted(self, kube: Kube) -> Rejected | None:
        """Like `send`, but a fence or a label that must stay keeps no cordon in place. Returns why it must.

        Its annotation stays with it, for a later run to find.
        """
        try:
            await self.send(kube)
        except Rejected as error:
            if self._takes_fence_down:
                del self._annotations[FENCED_BY]
            elif self._labels:
                self._labels = {}
                self._annotations.pop(EXCLUDED_BY, None)
            else:
                return error
            await self.send_what_is_admitted(kube)
            return error
        return None

    @property
    def _takes_fence_down(self) -> bool:
        return FENCED_BY in self._annotations and self._annotations[FENCED_BY] is None


def excluded(node: Object) -> bool:
    return NO_LOAD_BALANCERS in objects.labels(node) or objects.annotation(node, EXCLUDED_BY) is not None


def rolled_back(node: Object, owner: str) -> bool:
    return objects.annotation(node, ROLLED_BACK_BY) == owner


def marked(node: Object, owner: str) -> bool:
    """Whether the node has this owner's cordon, hold or load balancer label."""
    return bool(Patch(node, owner).undo())


async def send_all(kube: Kube, patches: Iterable[Patch]) -> None:
    """Sends those that change anything, side by side."""
    refusals = await tasks.gather(patch.send_what_is_admitted(kube) for patch in patches if patch)
    if first := next(filter(None, refusals), None):
        raise first


async def patch_all(kube: Kube, owner: str, on: NodeFilter, change: Callable[[Patch], Patch]) -> None:
    """Makes one change to each node that `on` picks."""
    await send_all(kube, [change(Patch(node, owner)) for node in await kube.list("nodes") if on(node)])


async def release(
    kube: Kube, owner: str, keep: NodeFilter = lambda _: False, forget: bool = False
) -> list[Object]:
    """Undoes the owner's marks on every node but those to `keep`. Returns those that a rollback has closed.

    The pods that were set aside on them go back to their ReplicaSets. The health record stays for the next
    run. `forget` removes it, which is only for a handover that went well.
    """
    found = await kube.list("nodes")
    patches = [Patch(node, owner).undo() for node in found if not keep(node)]
    refusal = None
    if any(patch or record.present(patch.node, owner) for patch in patches):
        try:
            await set_aside.give_back_all(kube, owner, but_on=set(map(objects.name, filter(keep, found))))
        except UserError as error:  # The cordons are lifted all the same.
            refusal, forget = error, False
    if forget:
        for patch in patches:
            patch.remember(None)
    elif any(patch and record.present(patch.node, owner) for patch in patches):
        with suppress(UserError):  # Lifting the cordons matters more.
            await _spread_record(kube, owner, found)
    await send_all(kube, patches)
    if refusal:
        raise refusal
    return [patch.node for patch in patches if rolled_back(patch.node, owner)]


def lift(
    credential: Credential, owner: str, keep: Collection[str], say: Callable[[str], None] = lambda _: None
) -> list[str]:
    """`release`, on behalf of a program that ended before it could do that itself. Nodes go by name."""
    with Kube(credential, Deadline(_LIFT_MINUTES, say), _LIFT_REQUEST_SECONDS) as kube:
        closed = tasks.run(release(kube, owner, lambda node: objects.name(node) in keep))
    return [objects.name(node) for node in closed]


async def copy_record(kube: Kube, owner: str, found: list[Object], entries: dict[str, record.Health]) -> None:
    """Keeps the entries on the newest nodes, which a roll renews last if at all."""
    newest = sorted(found, key=objects.created)[-_SPARE_COPIES:]
    await send_all(kube, (Patch(node, owner).keep_copy(entries) for node in newest if entries))


async def _spread_record(kube: Kube, owner: str, found: list[Object]) -> None:
    """Copies the record to more nodes: without our holds, an autoscaler may delete the emptied ones."""
    entries = record.read_with_copies(found, owner)
    others = [node for node in found if not marked(node, owner)]
    others.sort(key=lambda node: node["metadata"]["creationTimestamp"])
    holders = [*(node for node in found if marked(node, owner)), *others[:_SPARE_COPIES]]
    await send_all(kube, (Patch(node, owner).keep_copy(entries) for node in holders))
