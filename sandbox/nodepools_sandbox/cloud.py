"""Reads and edits the sandbox's clouds from outside Pulumi, as a person at a console would."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from nodepools_sandbox import account, credentials, limits
from nodepools_sandbox.errors import CloudError, SandboxError
from nodepools_sandbox.faults import Fault
from nodepools_sandbox.karpenter import inventory
from nodepools_sandbox.kind import Console
from nodepools_sandbox.kube.gateway import Access
from nodepools_sandbox.machines import Node
from nodepools_sandbox.pools import Cluster, Pool, minor
from nodepools_sandbox.props import Props
from nodepools_sandbox.source import CONSOLES, Source, clusters
from nodepools_sandbox.store import Record
from nodepools_sandbox.world import Call, Entry, World

_REGIONS = {"azure": "westeurope", "aws": "us-east-1", "digitalocean": "fra1"}
_RELEASES = {
    "image": ("ami-releases", "aks-images"),
    "patch": ("aks-patches", "doks-patches"),
    "minor": ("minors",),
    "addon": ("addon-patches",),
}
_EDITABLE = ("count", "min", "max", "labels", "taints", "tags", "mode")


class Cloud:
    """A cluster is named by its name in the cloud, its id or its uid; a pool by its name or the start of it.

    Changes obey the cloud's rules, and a refusal is a `SandboxError`. Injected faults do not apply.
    """

    def __init__(self, world: World) -> None:
        self._world = world

    def clusters(self) -> list[Cluster]:
        return [_describe(call, record) for call, record in clusters(self._world, "hand")]

    def cluster(self, name: str) -> Cluster:
        return _describe(*self._one(name))

    def resources(self, type_: str = "") -> list[Record]:
        """All that the clouds hold, or those of one type: a whole token, or its last part."""
        records = self._world.store.find()
        return [record for record in records if type_ in ("", record.type, record.type.rpartition(":")[2])]

    def journal(self, since: int = 0) -> list[Entry]:
        """The entries after the one with id `since`, in the order in which they began."""
        return [Entry(**row) for row in self._world.store.rows("journal") if row["id"] > since]

    def nodes(self, cluster: str) -> list[Node]:
        """The nodes that have joined, as Kubernetes would list them. This starts no control plane."""
        view = Source(self._world).view(self._one(cluster)[1].cluster)
        return list(view.nodes) if view else []

    def admits(self, cluster: str, token: str) -> bool:
        """Whether the cluster's API server would take this bearer token."""
        access = Source(self._world).access(self._one(cluster)[1].cluster, token)
        return access not in (Access.REFUSED, Access.UNREACHABLE)

    def kubeconfig(self, cluster: str) -> Props:
        """An administrator's kubeconfig, for a process that has the sandbox's environment."""
        _, record = self._one(cluster)
        return self._world.kube.kubeconfig(record.cluster, record.name, {"token": credentials.ADMIN_TOKEN})

    def create_cluster(
        self,
        cloud: str,
        name: str,
        pools: Sequence[Pool],
        *,
        region: str = "",
        version: str = "1.35",
        tags: Mapping[str, str] | None = None,
        resource_group: str = "",
    ) -> Cluster:
        """On AKS the first pool is a System pool, and the resource group defaults to the cluster's name."""
        if cloud not in CONSOLES:
            raise SandboxError(f"Unknown cloud {cloud!r}. Choose from: {', '.join(CONSOLES)}.")
        wanted = Cluster(cloud, name, region or _REGIONS[cloud], version, tags or {}, "", "", pools)
        call = Call(self._world, cloud, via="hand", account=credentials.AWS_ACCOUNT, region=wanted.region)
        with _refusals(), call.store.transaction():
            CONSOLES[cloud].create_cluster(call, wanted, resource_group or name)
        return [cluster for cluster in self.clusters() if (cluster.cloud, cluster.name) == (cloud, name)][-1]

    def add_pool(self, cluster: str, pool: Pool) -> None:
        with self._console(cluster) as (console, call, record):
            console.add_pool(call, record, pool)

    def edit_pool(self, cluster: str, pool: str, **changes: Any) -> None:
        """Set any of count, min, max, labels, taints, tags and mode. A map or list replaces the whole."""
        if unknown := sorted(set(changes) - set(_EDITABLE)):
            raise SandboxError(
                f"A pool's {unknown[0]} cannot be edited. Choose from: {', '.join(_EDITABLE)}."
            )
        with self._console(cluster) as (console, call, record):
            console.edit_pool(call, record, replace(console.describe(call, record).pool(pool), **changes))

    def scale(self, cluster: str, pool: str, count: int) -> None:
        """Move a pool's count as an autoscaler would: within its bounds."""
        live = self.cluster(cluster).pool(pool)
        if live.max is None:
            raise SandboxError(f"The pool {live.name} has a fixed size, so no autoscaler moves it.")
        if not (live.min or 0) <= count <= live.max:
            raise SandboxError(
                f"The pool {live.name} scales from {live.min} to {live.max}, not to {count}. "
                "An autoscaler keeps to the bounds that the pool has now."
            )
        self.edit_pool(cluster, pool, count=count)

    def delete_pool(self, cluster: str, pool: str) -> None:
        with self._console(cluster) as (console, call, record):
            console.delete_pool(call, record, console.describe(call, record).pool(pool))

    def take_patch(self, cluster: str) -> None:
        """Move a cluster that takes patches by itself to the newest one, as its maintenance window would."""
        with self._console(cluster) as (console, call, record):
            console.cluster.take_patch(call, record)

    def publish(self, what: str) -> None:
        """Offer a newer `image`, `patch`, `minor` or `addon`, on each cloud that has such a thing."""
        if what not in _RELEASES:
            raise SandboxError(f"Cannot publish {what!r}. Choose from: {', '.join(_RELEASES)}.")
        with self._world.store.transaction():
            for setting in _RELEASES[what]:
                self._world.store.set(setting, self._world.store.setting(setting, 0) + 1)

    def set_account(self, name: str, *, on: bool) -> None:
        """Turn one of Azure's features, by its name, or DigitalOcean's `registry` on or off."""
        if name not in account.AT_FIRST:
            raise SandboxError(f"An account has no {name!r}. Choose from: {', '.join(account.AT_FIRST)}.")
        with self._world.store.transaction():
            account.set_up(self._world.store, name, on)

    def set_limit(self, name: str, nodes: int | None) -> None:
        """Allow at most this many machines of the sizes that match a glob, or in a reservation, by its id.

        None lifts the limit. Machines that are beyond it already keep running.
        """
        if nodes is not None and nodes < 0:
            raise SandboxError("A limit must be 0 or more. Leave it out to lift the limit.")
        with self._world.store.transaction():
            limits.set_limit(self._world.store, name, nodes)

    def set_upgrade_insight(self, cluster: str, name: str, status: str = "ERROR", reason: str = "") -> None:
        """Give an EKS cluster a finding about its next minor: PASSING, WARNING, ERROR or UNKNOWN."""
        with self._world.store.transaction():
            _, record = self._one(cluster)
            insight = {
                "id": name,
                "name": name,
                "category": "UPGRADE_READINESS",
                "kubernetesVersion": f"1.{minor(self.cluster(cluster).version) + 1}",
                "insightStatus": {"status": status, "reason": reason},
            }
            others = [item for item in record.meta.get("insights", []) if item["name"] != name]
            record.meta["insights"] = [*others, insight]
            self._world.store.put(record)

    def expire_doks_tokens(self) -> None:
        """Let the tokens in DOKS clusters' kubeconfigs run out."""
        with self._world.store.transaction():
            for record in self._world.store.find(CONSOLES["digitalocean"].cluster.type):
                record.meta["expires"] = ""
                self._world.store.put(record)

    def add_fault(
        self,
        kind: str,
        *,
        operation: str | None = None,
        resource: str = "*",
        times: int | None = None,
        seconds: float = 0,
        when: str = "before",
    ) -> Fault:
        """Set a fault; `Fault` explains the arguments."""
        return self._world.faults.add(Fault(kind, operation, resource, times, seconds, when))

    def faults(self) -> list[Fault]:
        return self._world.faults.all()

    def clear_faults(self, kind: str | None = None) -> None:
        """Clear all faults, or one kind. Held operations go on, and missing nodes join."""
        for fault in self.faults():
            if kind in (None, fault.kind):
                self._world.store.erase("faults", fault.id)

    def _one(self, name: str) -> tuple[Call, Record]:
        every = list(clusters(self._world, "hand"))
        found = [(call, record) for call, record in every if name in (record.name, record.id, record.cluster)]
        if len(found) != 1:
            names = ", ".join(f"{record.name} ({record.cluster})" for _, record in every) or "none"
            raise SandboxError(f"{len(found)} clusters in the sandbox are called {name!r}. It has: {names}.")
        return found[0]

    @contextmanager
    def _console(self, cluster: str) -> Iterator[tuple[Console, Call, Record]]:
        call, record = self._one(cluster)
        with _refusals():
            yield CONSOLES[call.cloud], call, record


def _describe(call: Call, record: Record) -> Cluster:
    cluster = CONSOLES[call.cloud].describe(call, record)
    return replace(cluster, pools=[*cluster.pools, *inventory.pools(call.world, record.cluster)])


@contextmanager
def _refusals() -> Iterator[None]:
    try:
        yield
    except CloudError as error:
        raise SandboxError(f"The cloud refused: {error}") from error
