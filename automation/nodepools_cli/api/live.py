"""A live cluster, from the report that the program writes during a preview."""

from nodepools.record import Record
from nodepools.run.report import ClusterReport, PoolStatus


class ClusterStatus(Record):
    name: str
    cloud: str
    cloud_name: str
    version: str
    pools: list[PoolStatus]
    """Those in config come first, and among them the system pools."""

    @classmethod
    def from_report(cls, report: ClusterReport) -> "ClusterStatus":
        pools = sorted(report.pools, key=lambda pool: (not pool.in_config, pool.role != "system", pool.name))
        return cls(
            name=report.key,
            cloud=report.cloud,
            cloud_name=report.name,
            version=report.version or "",
            pools=pools,
        )
