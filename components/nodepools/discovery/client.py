"""What a run needs of a cloud, beside Pulumi's resources."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

from nodepools.discovery.live import LiveCluster, LivePool
from nodepools.kube.deadline import Deadline


class CloudClient(ABC):
    """One cluster's cloud. A call raises `Transient` if it is worth repeating, and UserError if not."""

    @abstractmethod
    async def get_cluster(self) -> LiveCluster | None:
        """The cluster as it is now; None only if the cloud says that there is none."""

    @abstractmethod
    async def tag(self, pool: LivePool, tags: dict[str, str | None]) -> None:
        """Set tags on a pool, or with None remove them, and change nothing else."""

    async def remove_nodes(self, pool: LivePool, nodes: Sequence[Mapping[str, Any]]) -> None:
        """Delete exactly these drained Kubernetes nodes, and lower the pool's size by as many.

        The pool's minimum is lowered first where it is in the way. It returns once the cloud reports the
        lower size. Repeating it is safe: a node that is gone, or going, is not counted again.
        """
        raise NotImplementedError

    async def set_bounds(self, pool: LivePool, minimum: int, maximum: int) -> bool:
        """Set the pool's bounds, and grow it to the minimum. For a pool of fixed size the two are equal.

        It never takes a node away: if the pool has more than `maximum`, it changes nothing and returns False.
        """
        raise NotImplementedError

    async def cap(self, pool: LivePool) -> None:
        """Keep an autoscaler from growing the pool, by lowering its maximum to the size that it has now.

        It takes no node away, and leaves alone a pool that is of fixed size, has failed or is gone. Where the
        cloud takes no maximum of 0, an empty pool gets 1. `set_bounds` undoes it.
        """
        raise NotImplementedError

    async def empty(self, pool: LivePool) -> None:
        """Take all of a pool's machines away, undrained. It is for one whose nodes never joined."""
        raise NotImplementedError

    async def set_closed(self, pool: LivePool, closed: bool) -> None:
        """Add or remove the pool's `CLOSED_TAINT`, which keeps pods off any node that joins later.

        It renews no node, and does nothing where the cloud takes no such taint, or has it so already. A pool
        that has failed is not closed.
        """
        raise NotImplementedError

    async def delete_pool(self, pool: LivePool) -> None:
        """Delete a drained pool that is not in state. It may return before the pool has gone."""
        raise NotImplementedError

    def bootstrap_pool(self, live: LiveCluster | None) -> LivePool | None:
        """The inline pool that we made the cluster with, if it is still there."""
        return None

    async def finish(self, live: LiveCluster | None, deadline: Deadline) -> None:  # noqa: B027
        """The cloud's own last step. `live` is the cluster as it was before this run."""


def retagged(tags: dict[str, str], edits: dict[str, str | None]) -> dict[str, str]:
    return {key: value for key, value in (tags | edits).items() if value is not None}
