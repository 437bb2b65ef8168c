"""Live clusters, pools and drift, from the reports that the program writes during a preview."""

from dataclasses import dataclass
from typing import Any

from nodepools.run.report import ClusterReport, PoolDrift
from nodepools_cli.api.serialize import camel_case, to_json


@camel_case
@dataclass(frozen=True)
class PoolStatus:
    """A live pool. `name` is its config key, or for a pool that is not ours its cloud name."""

    name: str
    cloud_name: str
    role: str
    sizes: list[str]
    nodes: int
    taints: list[str]
    labels: dict[str, str]
    in_config: bool
    status: str
    version: str | None = None
    image: str | None = None
    """It and `version` are None if the cloud does not say, as for an Auto Scaling group that is not ours."""
    min: int = 0
    max: int = 0
    """The two are equal in a pool of fixed size."""

    def to_json(self) -> dict[str, Any]:
        return to_json(self, {"sizes"}) | {"size": ",".join(self.sizes)}


@camel_case
@dataclass(frozen=True)
class ClusterStatus:
    name: str
    cloud: str
    cloud_name: str
    version: str
    pools: list[PoolStatus]

    @classmethod
    def from_report(cls, report: ClusterReport | dict[str, Any]) -> "ClusterStatus":
        report = ClusterReport.model_validate(report)
        pools = [
            PoolStatus(
                pool.name,
                pool.cloud_name,
                pool.role,
                pool.settings.get("size", []),
                pool.nodes,
                pool.settings["taints"],
                pool.settings["labels"],
                pool.in_config,
                pool.status,
                pool.version or None,
                pool.image or None,
                pool.settings.get("min", pool.nodes),
                pool.settings.get("max", pool.nodes),
            )
            for pool in report.pools
        ]
        pools.sort(key=lambda pool: (not pool.in_config, pool.role != "system", pool.name))
        return cls(report.key, report.cloud, report.name, report.version or "", pools)

    def to_json(self) -> dict[str, Any]:
        return to_json(self, {"pools"}) | {"pools": [pool.to_json() for pool in self.pools]}


@camel_case
@dataclass(frozen=True)
class Drift:
    """`kind` is `changed`, `added`, `deleted`, `leftover` (AKS's `default`) or `unfinished` (a handover).

    `pool` is empty where the cluster's own settings were changed.
    """

    cluster: str
    pool: str
    cloud_name: str
    kind: str
    differences: list[str]

    @classmethod
    def from_report(cls, report: ClusterReport | dict[str, Any]) -> list["Drift"]:
        fields = dict(report)
        found = map(PoolDrift.model_validate, fields["drift"])
        return [cls(fields["key"], item.pool, item.cloud_name, item.kind, item.differences) for item in found]

    def to_json(self) -> dict[str, Any]:
        return to_json(self)

    def __str__(self) -> str:
        what = {
            "leftover": "was not deleted after the first deployment; run `nodepools up`",
            "unfinished": "is part-way through a handover, and may be cordoned; run `nodepools up`",
        }.get(self.kind, f"was {self.kind} by hand")
        where = f"{self.cluster}/{self.pool}" if self.pool else self.cluster
        return f"{where} {what}" + "".join(f"; {item}" for item in self.differences)
