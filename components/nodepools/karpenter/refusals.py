"""Edits to Karpenter pools that the live cluster rules out, on any cloud."""

from collections.abc import Iterator

from nodepools.discovery.changes import Changes
from nodepools.discovery.refusals import refuse, refuse_pool
from nodepools.karpenter.client import KarpenterClient
from nodepools.spec import Finding


def against_cluster(changes: Changes, client: KarpenterClient) -> Iterator[Finding]:
    if not changes.run.is_update or changes.run.request.look_only:
        return
    sent = [each for each in changes.pools.values() if each.pool.is_karpenter and each.is_sent]
    if client.unread and (sent or any(old.is_karpenter for old in changes.to_delete)):
        yield refuse(
            changes.cluster,
            "",
            f"Karpenter's pools are kept in the cluster, which cannot be read: {client.unread}. If this edit "
            "opens the way to it, deploy that part first",
        )
    for change in changes.pools.values():
        if change.waves and any(old.is_karpenter for old in change.replaces):
            message = "waves cannot take over from a Karpenter pool; remove this until the pool has moved"
            yield refuse_pool(change.pool, "rollout.maxSurge", message)
    if waits_for := [key for key in changes.updated_after_drain if changes.pools[key].pool.is_system]:
        for change in (each for each in sent if not each.live or each.pool.max > each.live.settings["max"]):
            message = (
                f"it would get nodes only once the system pool {waits_for[0]} has shrunk; deploy the two "
                "edits one after the other"
            )
            yield refuse_pool(change.pool, "", message)
