"""Which pool in config takes over from which of those that go, and whether it does so in waves."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from nodepools.discovery import names
from nodepools.discovery.live import LivePool
from nodepools.discovery.state import State
from nodepools.discovery.waves import waves_to
from nodepools.spec import Cluster

if TYPE_CHECKING:
    from nodepools.discovery.changes import PoolChange

WAVES_FROM = "wavesFrom"
"""The output of a pool's component that has `PoolChange.waves_from` for the next run."""


def waves_from(state: State, cloud_name: str, owner: str) -> Sequence[str]:
    component = state.get(names.POOL_COMPONENT, names.logical(cloud_name, owner))
    return list((component or {}).get(WAVES_FROM, ()))


class Successors:
    """`pools` are those in config, by key."""

    def __init__(
        self, cluster: Cluster, state: State, pools: Mapping[str, "PoolChange"], to_delete: Sequence[LivePool]
    ) -> None:
        self._cluster, self._pools, self._to_delete = cluster, pools, to_delete
        every_name = (
            *(change.pool.cloud_name for change in pools.values()),
            *(old.name for old in to_delete),
        )
        self._waves_from = {name: waves_from(state, name, cluster.owner) for name in every_name}

    def assign(self) -> None:
        """Gives each pool its `predecessor`, all that it `replaces`, and its `waves`."""
        self._pair_with_predecessors()
        for change in self._pools.values():
            change.replaces = old = self._replaced_by(change)
            resumes = bool(change.live and self._in_waves_with(change.pool.cloud_name))
            # A pool that has run pods of its own takes over from one with another key as it is.
            is_fresh = resumes or change.is_new or all(pool.had_key(change.pool.key) for pool in old)
            if old and is_fresh and self._cluster.spec.drain.enabled:
                change.waves = waves_to(change.pool, change.live, old, resumes=resumes)

    def _pair_with_predecessors(self) -> None:
        """A successor has the old pool's key or has begun waves with it.

        Or else it has its labels and taints, or is the only new pool.
        """
        pools, unpaired = self._pools, sorted(self._to_delete, key=lambda old: -old.nodes)
        for key, change in pools.items():
            begun = self._in_waves_with(change.pool.cloud_name)
            change.predecessor = next(
                (old for old in unpaired if old.had_key(key) or old.name in begun), None
            )
        paired = {old.name for change in pools.values() for old in self._replaced_by(change)}
        unpaired = [old for old in unpaired if not (old.name in paired or any(map(old.had_key, pools)))]
        for old in list(unpaired):  # The pools of one replacement in waves count as one.
            if old in unpaired:
                others = self._in_waves_with(old.name)
                unpaired = [each for each in unpaired if each.name not in others]
        for old in unpaired:
            free = [change for change in pools.values() if change.predecessor is None]
            new = [change for change in free if change.is_new]
            placement = _placement(old.labels, old.settings["taints"])
            alike = [
                change
                for change in (*new, *free)
                if _placement(change.pool.labels, change.settings["taints"]) == placement
            ]
            if alike:
                alike[0].predecessor = old
            elif len(new) == len(unpaired) == 1:
                new[0].predecessor = old

    def _replaced_by(self, change: "PoolChange") -> list[LivePool]:
        key = change.pool.key
        found = {old.name for old in self._to_delete if old is change.predecessor or old.had_key(key)}
        found.update(*map(self._in_waves_with, [change.pool.cloud_name, *found]))
        return [old for old in self._to_delete if old.name in found and not old.deleting]

    def _in_waves_with(self, cloud_name: str) -> set[str]:
        """The pools to delete that an earlier run's waves were taking this one's pods from, or to."""
        return {
            old.name
            for old in self._to_delete
            if old.name in self._waves_from[cloud_name] or cloud_name in self._waves_from[old.name]
        }


def _placement(labels: dict[str, str], taints: list[str]) -> tuple[dict[str, str], list[str]]:
    return {key: value for key, value in labels.items() if not key.startswith("nodepools/")}, taints
