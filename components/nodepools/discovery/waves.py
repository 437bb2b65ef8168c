"""The arithmetic of a replacement in waves, and the mark by which it outlasts a kill."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from nodepools.discovery.live import LivePool
from nodepools.spec import Pool
from nodepools.spec.resolved import HANDOVER_TAG

_TAG = re.compile(r"waves-(\d+)-(\d+)-(\d+)")


class WaveMark(NamedTuple):
    """In the handover tag of the pool that ran the pods, from before it loses its first node."""

    nodes: int
    """How many it had. A rollback or a revert brings it back to that."""
    full: int
    """The greater of that and its successor's size."""
    surge: int

    @classmethod
    def of(cls, pool: LivePool) -> "WaveMark | None":
        found = _TAG.fullmatch(pool.tags.get(HANDOVER_TAG, ""))
        return cls(*map(int, found.groups())) if found else None

    @property
    def tag(self) -> str:
        return f"waves-{self.nodes}-{self.full}-{self.surge}"


@dataclass(frozen=True)
class Waves:
    """One pool's way to its full size, with the room that others give up. Pools go by their cloud names."""

    pool: str
    size: int
    old: Sequence[LivePool]
    origin: str
    """The pool that ran the pods before the edit. On the way back, that is the one which grows."""
    mark: WaveMark
    most: int = 0
    """For a pool that autoscales, its maximum."""

    @property
    def surge(self) -> int:
        return self.mark.surge

    @property
    def goes_back(self) -> bool:
        return self.pool == self.origin

    @property
    def may_leave_pending(self) -> bool:
        """Whether a node goes although its pods have no place until the next one joins."""
        return self.goes_back or not self.surge

    @property
    def old_nodes(self) -> int:
        return sum(pool.nodes for pool in self.old)

    @property
    def ceiling(self) -> int:
        """The most nodes that the pools have together."""
        return max(self.mark.full + self.surge, self.size + sum(pool.fewest_nodes for pool in self.old))

    @property
    def removed_nodes(self) -> int:
        """How many old nodes the waves have yet to take."""
        return max(0, self.old_nodes + self.size - self.ceiling)

    def room(self, old_nodes: int) -> int:
        """How many nodes the pool may have beside this many old ones."""
        return max(0, min(self.size, self.ceiling - old_nodes))

    def to_remove(self, old_nodes: int) -> int:
        """How many of this many old nodes the next wave takes. The last ones go with their pool."""
        return max(0, min(max(self.surge, 1), old_nodes + self.size - self.ceiling))

    def maximum(self, nodes: int, old_nodes: int) -> int:
        """The upper bound at this size. An autoscaler keeps the headroom that it has in config."""
        return max(nodes, 1, min(self.most, self.most + self.surge - old_nodes)) if self.most else nodes

    def __str__(self) -> str:
        if not self.surge:
            return "in waves, each of which removes a node before it adds one"
        return f"in waves of {self.surge} node{'s' if self.surge > 1 else ''}"


def waves_to(pool: Pool, live: LivePool | None, old: Sequence[LivePool], *, resumes: bool) -> Waves | None:
    """How a pool in config takes over from the `old` ones. None if it gets all its nodes at once.

    Waves that have begun go on, or back, at their own pace unless config gives one. With `resumes`, the
    pool may have only its first wave, although no old node has gone yet.
    """
    origin = next((each for each in (live, *old) if each and WaveMark.of(each)), None)
    begun, amount = origin and WaveMark.of(origin), pool.spec.rollout.max_surge
    origin = origin or max(old, key=lambda each: each.nodes)
    before = begun or WaveMark(0, 0, origin.nodes)
    had, has = max(before.nodes, origin.nodes), live.nodes if live else 0
    size = pool.clamp(max(had, has))
    surge = before.surge if amount is None else _nodes(amount, had)
    mark = WaveMark(had, max(before.full, had, size), surge)
    waves = Waves(pool.cloud_name, size, old, origin.name, mark, pool.max if pool.autoscales else 0)
    is_due = begun or resumes or (amount is not None and waves.room(waves.old_nodes) < size)
    return waves if is_due and has < size else None


def waves_back(pools: Sequence[LivePool]) -> Waves | None:
    """How the one of a replacement's pools that has lost nodes in waves gets them back."""
    for pool in pools:
        if (mark := WaveMark.of(pool)) and pool.nodes < mark.nodes:
            return Waves(pool.name, mark.nodes, [each for each in pools if each is not pool], pool.name, mark)
    return None


def _nodes(amount: str, of: int) -> int:
    return math.ceil(of * int(amount[:-1]) / 100) if amount.endswith("%") else int(amount)
