"""What `status`, `drift` and `outdated` found in a stack, beside what they could not look at."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from nodepools.record import Record
from nodepools.run.report import ClusterReport, PoolStatus
from nodepools.spec import UserError
from nodepools.spec.catalog import SizeCatalog
from nodepools_cli.api.cost import live_cost, pool_cost

T = TypeVar("T")


class ClusterStatus(Record):
    name: str
    cloud: str
    cloud_name: str
    version: str
    pools: list[PoolStatus]
    """Those in config come first, and among them the system pools."""

    @classmethod
    def from_report(cls, report: ClusterReport, catalog: SizeCatalog | None = None) -> "ClusterStatus":
        pools = sorted(report.pools, key=lambda pool: (not pool.in_config, pool.role != "system", pool.name))
        for pool in pools:
            if own := pool.karpenter:
                own.monthly_usd, _ = pool_cost(report.cloud, pool.settings, report.region, catalog)
                own.monthly_usd_now = live_cost(report.cloud, pool, report.region, catalog)
        return cls(
            name=report.key,
            cloud=report.cloud,
            cloud_name=report.name,
            version=report.version or "",
            pools=pools,
        )


class Survey(list[T]):
    """The findings. `not_deployed` has the keys of the clusters that the stack has yet to deploy."""

    def __init__(self, found: Iterable[T], reports: Sequence[ClusterReport]) -> None:
        super().__init__(found)
        self.not_deployed = [report.key for report in reports if report.never_deployed]

    def unless(self, reasons: Iterable[str]) -> "Survey[T]":
        """Itself, if there is no reason to think that it lacks something."""
        if distinct := list(dict.fromkeys(reasons)):
            raise IncompleteError(distinct, self)
        return self


class IncompleteError(UserError):
    """Something could not be looked at, for the `reasons` given. `found` has what the rest showed."""

    def __init__(self, reasons: list[str], found: Survey[Any]) -> None:
        super().__init__("\n  - ".join(["not everything could be looked at:", *reasons]))
        self.reasons, self.found = reasons, found


def missing_clusters(reports: Sequence[ClusterReport], deployed: Mapping[str, Any]) -> Iterator[str]:
    """Why a deployed cluster was not seen. `deployed` has the inputs of the components in state, by key."""
    for report in reports:
        if report.gone:
            yield (
                f"cluster {report.key} was deployed as {report.name}, and the cloud does not have it; check "
                "the credentials' account. If it was deleted, `nodepools up --refresh` makes a new one"
            )
    seen = {report.owner for report in reports if report.id or report.gone or report.never_deployed}
    for key, inputs in deployed.items():
        if inputs["owner"] not in seen:
            yield (
                f"cluster {key} is deployed, and was not read; if its entry has left the config, put it back "
                "or run `nodepools up`"
            )
