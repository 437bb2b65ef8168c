"""How far a staged replacement has come, kept in an annotation on the nodes of its pools."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Literal

from pydantic import ValidationError

from nodepools.handover import marks
from nodepools.kube import objects
from nodepools.kube.client import Kube, Object
from nodepools.record import Record

ANNOTATION = "drain.nodepools/rollout"

Stage = Literal["canary", "rest", "passed", "rolling-back", "rolled-back"]
UNFINISHED: tuple[Stage, ...] = ("canary", "rest", "rolling-back")


class RolloutState(Record):
    """Where a staged replacement stands. Pools go by their cloud names."""

    owner: str
    origin: str
    """The pool that ran the pods before the edit, and to which a rollback returns them."""
    target: str
    stage: Stage
    serial: int
    """Rises with each write. A run may die after it has written to only some nodes, so the highest counts."""
    since: float
    """When the newest pod was made before the first one moved, by the API server's clock."""
    canary: list[str]
    """The names of the nodes that are emptied first."""
    reason: str = ""
    """Why a stage failed."""


def read(among: Iterable[Object], owner: str) -> RolloutState | None:
    """The latest on these nodes. An annotation that is another owner's, or garbled, records nothing."""
    found = []
    for text in filter(None, {objects.annotation(node, ANNOTATION) for node in among}):
        with suppress(ValidationError):
            found.append(RolloutState.model_validate_json(text))
    return max((item for item in found if item.owner == owner), key=lambda item: item.serial, default=None)


async def write(kube: Kube, to: Iterable[Object], state: RolloutState) -> None:
    text = state.model_dump_json()
    await marks.send_all(kube, (marks.Patch(node, state.owner).annotate(ANNOTATION, text) for node in to))


async def clear(kube: Kube, owner: str, keep: Callable[[Object], bool]) -> None:
    """Once a change is over, takes the annotation and a rollback's cordon off all nodes but those to keep."""
    patches = [marks.Patch(node, owner).reopen() for node in await kube.list("nodes") if not keep(node)]
    for patch in patches:
        if read([patch.node], owner):
            patch.annotate(ANNOTATION, None)
    await marks.send_all(kube, patches)
