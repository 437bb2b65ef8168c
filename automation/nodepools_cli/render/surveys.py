"""The layouts of `status` and `drift`, and what all surveys say of clusters that are not there."""

from collections.abc import Iterator, Sequence
from typing import Any

from nodepools_cli.api import ClusterStatus, Drift, Outcome, PoolStatus, Survey
from nodepools_cli.render import document as doc

_HEADINGS = ("Pool", "Cloud name", "Role", "Size", "Nodes", "Bounds", "Version", "Image", "Taints", "Labels")


def _not_deployed(outcome: Outcome[Survey[Any]]) -> list[str]:
    keys = [] if outcome.value is None else outcome.value.not_deployed
    return [f"cluster {key} has not been deployed" for key in keys]


def absences(outcome: Outcome[Survey[Any]]) -> Iterator[doc.Block]:
    """For a survey whose findings are clusters: those that it had no need to look at."""
    if not (outcome.value or outcome.error):
        yield doc.Paragraph(f"Stack {outcome.stack} has no cluster in any cloud.", wrap=False)
    for line in _not_deployed(outcome):
        yield doc.Paragraph(f"In stack {outcome.stack}, {line}.", wrap=False)


def drift(outcomes: Sequence[Outcome[Survey[Drift]]]) -> Iterator[doc.Block]:
    for outcome in outcomes:
        lines = [*map(str, outcome.value or ()), *_not_deployed(outcome)]
        if not (lines or outcome.error):
            lines = ["no drift"]
        yield doc.Paragraph([f"{outcome.stack}: {line}" for line in lines], wrap=False)


def status(outcomes: Sequence[Outcome[Survey[ClusterStatus]]]) -> Iterator[doc.Block]:
    for outcome in outcomes:
        yield from absences(outcome)
        for cluster in outcome.value or ():
            yield from cluster_status(outcome.stack, cluster)


def cluster_status(stack: str, cluster: ClusterStatus) -> Iterator[doc.Block]:
    yield doc.Heading(f"Stack {stack}, cluster {cluster.name} ({cluster.cloud}, {cluster.version})")
    yield doc.Table(_HEADINGS, list(map(_row, cluster.pools)), below=("Image", "Taints", "Labels"))
    yield doc.Gap()


def _row(pool: PoolStatus) -> list[doc.Cell]:
    return [
        pool.name if pool.in_config else f"{pool.name} (not in config)",
        pool.cloud_name,
        pool.role,
        ", ".join(pool.sizes),
        str(pool.nodes),
        "fixed" if pool.min == pool.max else f"{pool.min}-{pool.max}",
        pool.version or "unknown",
        pool.image or "unknown",
        pool.taints,
        [f"{key}={value}" for key, value in pool.labels.items() if not key.startswith("nodepools/")],
    ]
