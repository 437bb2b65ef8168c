"""Follows a handover pool by pool, for the command's view of its progress."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from nodepools.discovery.changes import Changes
from nodepools.discovery.live import LivePool
from nodepools.discovery.log import ClusterLog
from nodepools.kube import deadline, objects
from nodepools.kube.client import Object
from nodepools.run.progress import Progress, Stage
from nodepools.spec.resolved import POOL_LABEL

_CAUSE_SECONDS = 1
"""A drain's cause can change many times a second, which nobody could read."""


class Tracker:
    """Tells the command what has changed in each pool, if it has asked. Pools are given by their keys."""

    def __init__(self, changes: Changes, log: ClusterLog) -> None:
        self._changes, self._log = changes, log
        self._sent: dict[str, dict[str, object]] = defaultdict(dict)
        self._pods: dict[str, set[str]] = defaultdict(set)
        """For each pool, the uid of every pod that has had to move."""
        self._next_cause = 0.0
        self._keys: dict[str, str] = {}
        """By the name of a node."""

    def key(self, pool: LivePool) -> str:
        """A pool that is being replaced goes by the key that it shares with the new one."""
        for key, change in self._changes.pools.items():
            if change.pool.cloud_name == pool.name or pool.had_key(key):
                return key
        return pool.labels.get(POOL_LABEL, pool.name)

    def stage(self, pools: Iterable[str], stage: Stage, waiting: str = "") -> None:
        for pool in pools:
            if stage == "rolling back":
                self._pods.pop(pool, None)
                self._tell(pool, stage=stage, waiting=waiting, pods=(0, 0))
            else:
                self._tell(pool, stage=stage, waiting=waiting)

    def nodes(self, pool: str, ready: int, wanted: int) -> None:
        if ready < wanted:
            waiting = f"{wanted - ready} more to join the cluster and become Ready"
            self._tell(pool, stage="waiting for nodes", nodes=(ready, wanted), waiting=waiting)
        else:
            self._tell(pool, stage="nodes ready", nodes=(wanted, wanted), waiting="")

    def pods(self, leaving: Mapping[str, Object], pods: Mapping[str, list[Object]]) -> None:
        """`pods` has, for each leaving node, the pods that have yet to move."""
        if not self._log.request.send_progress:
            return
        left: dict[str, set[str]] = defaultdict(set)
        for name, node in leaving.items():
            left[self._key_of(node)].update(map(objects.uid, pods[name]))
        for pool, uids in left.items():
            self._pods[pool] |= uids
            self._tell(pool, pods=(len(self._pods[pool] - uids), len(self._pods[pool])))

    def waiting(self, cause: str) -> None:
        """The pools of one drain share its cause, since a workload may span them."""
        if deadline.monotonic() < self._next_cause:
            return
        self._next_cause = deadline.monotonic() + _CAUSE_SECONDS
        for pool, sent in self._sent.items():
            if sent.get("stage") in ("draining", "draining canary", "rolling back"):
                self._tell(pool, waiting=cause)

    def _key_of(self, node: Object) -> str:
        if (name := objects.name(node)) not in self._keys:
            live = self._changes.live.pools.values() if self._changes.live else ()
            pool = next((pool for pool in live if objects.labelled([node], [pool.node_labels])), None)
            self._keys[name] = self.key(pool) if pool else objects.labels(node).get(POOL_LABEL, "")
        return self._keys[name]

    def _tell(self, pool: str, **now: object) -> None:
        sent = self._sent[pool]
        if news := {name: value for name, value in now.items() if sent.get(name) != value}:
            sent.update(news)
            self._log.send(Progress.model_validate({"cluster": self._log.key, "pool": pool, **news}))
