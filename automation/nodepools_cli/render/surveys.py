"""The layouts of `status`, `drift` and `outdated`."""

from collections.abc import Iterator, Sequence
from typing import Any

from nodepools.run.upgrade_report import Outdated
from nodepools_cli.api import ClusterStatus, Drift, Outcome, PoolStatus, Survey
from nodepools_cli.render import document as doc
from nodepools_cli.render.formatting import counted, listed, money
from nodepools_cli.render.nodes import drifted

_HEADINGS = ("Pool", "Cloud name", "Role", "Size", "Nodes", "Bounds", "Version", "Image", "Taints", "Labels")


def _not_deployed(outcome: Outcome[Survey[Any]]) -> list[str]:
    keys = [] if outcome.value is None else outcome.value.not_deployed
    return [f"cluster {key} has not been deployed" for key in keys]


def _absences(outcome: Outcome[Survey[Any]]) -> Iterator[doc.Block]:
    """For a survey whose findings are clusters: those that it had no need to look at."""
    if not (outcome.value or outcome.error):
        yield doc.Paragraph(f"Stack {outcome.stack} has no cluster in any cloud.", wrap=False)
    for line in _not_deployed(outcome):
        yield doc.Paragraph(f"In stack {outcome.stack}, {line}.", wrap=False)


def _title(stack: str, cluster: ClusterStatus | Outdated) -> doc.Heading:
    return doc.Heading(f"Stack {stack}, cluster {cluster.name} ({cluster.cloud}, {cluster.version})")


def drift(outcomes: Sequence[Outcome[Survey[Drift]]]) -> Iterator[doc.Block]:
    for outcome in outcomes:
        lines = [*map(str, outcome.value or ()), *_not_deployed(outcome)]
        if not (lines or outcome.error):
            lines = ["no drift"]
        yield doc.Paragraph([f"{outcome.stack}: {line}" for line in lines], wrap=False)


def status(outcomes: Sequence[Outcome[Survey[ClusterStatus]]]) -> Iterator[doc.Block]:
    for outcome in outcomes:
        yield from _absences(outcome)
        for cluster in outcome.value or ():
            yield _title(outcome.stack, cluster)
            yield doc.Table(_HEADINGS, list(map(_row, cluster.pools)), below=("Image", "Taints", "Labels"))
            for pool in cluster.pools:
                yield from _karpenter(pool)
            yield doc.Gap()


def _karpenter(pool: PoolStatus) -> Iterator[doc.Block]:
    if not (own := pool.karpenter):
        return
    nodes = listed(f"{count} {size}" for size, count in own.nodes_by_size.items())
    line = f"Karpenter has {nodes or 'no node'} in {pool.cloud_name}"
    if nodes and own.monthly_usd_now and own.monthly_usd_now.min is not None:
        line += f", at {money(own.monthly_usd_now)} a month"
    if own.monthly_usd and own.monthly_usd.max:
        line += f". Within its bounds, it can cost {money(own.monthly_usd)} a month"
    yield doc.Paragraph(f"{line}.")
    yield from drifted(pool.name, own.drifted)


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


def outdated(outcomes: Sequence[Outcome[Survey[Outdated]]]) -> Iterator[doc.Block]:
    yield doc.Either(markdown=[doc.Heading("Outdated", 2)])
    for outcome in outcomes:
        if outcome.error:  # A terminal has it from standard error.
            error = doc.Paragraph(outcome.error.splitlines(), label=doc.Styled("error"))
            yield doc.Either(markdown=[doc.Heading(f"Stack {outcome.stack}"), error])
        yield from _absences(outcome)
        for cluster in outcome.value or ():
            support, summary = _support(cluster), _summary(cluster, failed=bool(outcome.error))
            yield _title(outcome.stack, cluster)
            yield doc.Either(
                terminal=[doc.Paragraph(support), doc.Gap(), *_tables(cluster), *_findings(cluster)],
                markdown=[doc.Paragraph(f"{support} {summary}"), *_findings(cluster), *_tables(cluster)],
            )
            yield doc.Either(terminal=[doc.Paragraph(summary, "bold", wrap=False), doc.Gap()])


def _support(cluster: Outdated) -> str:
    if not (support := cluster.support):
        return "End of support: not known."
    extended = f"; extended, {support.extended_ends}" if support.extended_ends else ""
    return f"End of {support.source} support: {support.ends}{extended}."


def _tables(cluster: Outdated) -> Iterator[doc.Block]:
    def beside(have: str | None, newest: str | None) -> tuple[str, str]:
        return have or "unknown", "the same" if newest and newest == have else newest or "unknown"

    pools, addons = [], []
    for pool in cluster.pools:
        version = pool.version or "unknown"
        version += " (held)" if pool.held else ""
        pools.append((pool.name, version, *beside(pool.image, pool.newest_image)))
    for addon in cluster.addons:
        name = f"{addon.name} (pinned)" if addon.pinned else addon.name
        addons.append((name, *beside(addon.version, addon.default_version)))
    if pools:
        yield from (doc.Table(("Pool", "Version", "Image", "Newest image"), pools), doc.Gap())
    if addons:
        yield from (doc.Table(("Add-on", "Version", "Default version"), addons), doc.Gap())


def _findings(cluster: Outdated) -> Iterator[doc.Remark]:
    for update in cluster.updates:
        move = " -> ".join(filter(None, (update.current, update.available)))
        note = f" ({update.note})" if update.note else ""
        kind = doc.Styled(update.kind, "red" if update.kind == "support" else "yellow")
        yield doc.Remark(kind, f"{update.name or 'control plane'} {move}{note}", update.edits)
    for blocker in cluster.blockers:
        text = f"{blocker.name} would stop {cluster.next_minor}: {blocker.reason}"
        yield doc.Remark(doc.Styled("blocker", "red"), text, blocker.edits)
    yield from (doc.Remark(doc.Styled("unchecked", "yellow"), reason) for reason in cluster.unchecked)


def _summary(cluster: Outdated, *, failed: bool) -> str:
    found = {"update": len(cluster.updates), "blocker": len(cluster.blockers)}
    counts = ", ".join(counted(number, noun) for noun, number in found.items() if number)
    sentences = [f"{counts}."] if counts else []
    if failed:
        sentences.append("Not everything could be looked at.")
    elif not counts:
        sentences.append("Nothing newer was found." if cluster.unchecked else "Up to date.")
    if any(item.edits for item in _findings(cluster)):
        sentences.append(f"Make the edits in the entry {cluster.name} of nodepools:clusters, one item a run.")
    return " ".join(sentences)
