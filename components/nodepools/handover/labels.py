"""Takes a label off a pool's nodes, where the cloud takes it only off the pool."""

import pulumi

from nodepools.discovery import names
from nodepools.discovery.changes import Changes
from nodepools.discovery.client import CloudClient
from nodepools.discovery.log import ClusterLog
from nodepools.discovery.secrets import Secrets
from nodepools.handover.pools import Pools
from nodepools.kube import objects, tasks
from nodepools.kube.client import Kube
from nodepools.kube.deadline import Deadline


class LabelRemoval:
    """Making one records the labels in state, so make it before any pool is registered."""

    def __init__(
        self,
        changes: Changes,
        client: CloudClient,
        parent: pulumi.Resource,
        secrets: Secrets,
        log: ClusterLog,
    ) -> None:
        self._changes, self._client, self._log = changes, client, log
        self._due = {
            change.pool.cloud_name: change.removed_labels
            for change in changes.pools.values()
            if change.removed_labels
        }
        record = changes.removed_labels
        self._serial = record.serial + 1 if self._due else record.serial
        # Both stay in state for good, as dropping them would be a change in the next run.
        if self._due or record.in_state:
            opts = pulumi.ResourceOptions(parent=parent)
            pulumi.ComponentResource(names.REMOVED_LABELS, record.due_name, {}, opts).register_outputs(
                {"serial": self._serial, "pools": secrets.seal(self._due)}
            )
            self._done = pulumi.ComponentResource(names.REMOVED_LABELS, record.done_name, {}, opts)

    @property
    def keys(self) -> list[str]:
        return sorted({key for labels in self._due.values() for key in labels})

    async def remove(self, kubeconfig: str) -> None:
        """From the nodes of the pools that have been updated. A node that has another value keeps it."""
        deadline = Deadline(self._changes.cluster.spec.drain.timeout_minutes, self._log.status)
        live = (await Pools(self._changes, self._client, deadline).live()).pools
        with await Kube.open(kubeconfig, deadline) as kube:
            nodes = await kube.list("nodes")
            for pool in (live[name] for name in self._due if name in live):
                gone = {(key, value) for key, value in self._due[pool.name].items() if key not in pool.labels}
                stale = {
                    objects.name(node): {key: None for key, _ in gone & objects.labels(node).items()}
                    for node in objects.labelled(nodes, [pool.node_labels])
                }
                if keys := sorted({key for labels in stale.values() for key in labels}):
                    self._log.say(f"removing the label {', '.join(keys)} from the nodes of {pool.name}")
                await tasks.gather(
                    kube.patch(f"nodes/{name}", {"metadata": {"labels": labels}})
                    for name, labels in stale.items()
                    if labels
                )

    def finish(self) -> None:
        self._done.register_outputs({"serial": self._serial})
