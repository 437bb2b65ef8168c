"""The layout of plans."""

from collections.abc import Iterable, Iterator, Sequence

from nodepools_cli.api import ClusterPlan, Plan
from nodepools_cli.api.cost import LEFT_OUT
from nodepools_cli.render import document as doc
from nodepools_cli.render import formatting, headline
from nodepools_cli.render.formatting import counted

_STYLES = {
    **dict.fromkeys(
        ("blocker", "error", "policy", "disruption", "workload", "evicts pods", "may lose"), "bold red"
    ),
    **dict.fromkeys(("irreversible", "moves pods", "new access", "allowed"), "bold yellow"),
    **dict.fromkeys(("update", "roll", "drift", "advisory", "warning"), "yellow"),
    "cost": "bold",
    "create": "green",
    "replace": "magenta",
    "delete": "red",
}
_ACTION_WIDTH = len("  unchanged ")
_HEADLINE, _GRAVE, _UPDATE, _CREATE, _WARNING, _PEAK = range(1, 7)
"""The ranks of a comment's lines. If there is no room for all, the last are left out first."""
_ACTION_RANKS = {"delete": _GRAVE, "replace": _GRAVE, "create": _CREATE}


def layout(plans: Sequence[Plan]) -> Iterator[doc.Block]:
    yield doc.Either(markdown=[doc.Heading("Node pools", 2)])
    priced = [plan for plan in plans if plan.preview_ok and plan.clusters]
    for plan in plans:
        if len(plans) > 1:
            yield doc.Divider(plan.stack)
        verdict: list[doc.Block] = [
            doc.Heading(f"Stack {plan.stack}: {headline.verdict(plan)}"),
            doc.Items(_ranked(headline.headline(plan), _HEADLINE), _STYLES),
        ]
        yield doc.Either(markdown=verdict)
        yield from _details(plan, first_priced=bool(priced) and plan is priced[0])
        yield doc.Either(terminal=[*verdict, doc.Gap()])  # There it is still on the screen when `up` asks.
    if priced:
        yield doc.Either(markdown=[doc.Footnote([LEFT_OUT])])


def _details(plan: Plan, *, first_priced: bool) -> Iterator[doc.Block]:
    """A terminal has too little width for the table of changes, and a comment shows only what changes."""
    clusters, steps = (plan.clusters, plan.steps) if plan.preview_ok else ([], [])
    yield doc.Either(_as_lines(clusters), _as_table([cluster for cluster in clusters if cluster.changes]))
    others = [doc.Item("also", step, rank=_UPDATE) for step in formatting.steps(steps)]
    if items := [*others, *_ranked(headline.warnings(plan), _WARNING)]:
        yield from (doc.Gap(), doc.Items(items, _STYLES))
    yield doc.Gap()
    notes = list(formatting.footnotes(plan))
    unchanged = sum(pool.action == "none" for cluster in clusters for pool in cluster.pools)
    in_comment = (
        [f"Unchanged: {counted(unchanged, 'pool')}.", *notes] if unchanged and plan.changes else notes
    )
    in_terminal = [*notes, LEFT_OUT] if first_priced else notes
    yield doc.Either([doc.Footnote(in_terminal)], [doc.Footnote(in_comment)])
    if in_terminal:
        yield doc.Gap()


def _ranked(items: Iterable[doc.Item], rank: int) -> list[doc.Item]:
    return [item._replace(rank=rank) for item in items]


def _as_table(clusters: Sequence[ClusterPlan]) -> Iterator[doc.Block]:
    rows: list[list[doc.Cell]] = []
    ranks = []
    for cluster in clusters:
        for row in formatting.rows(cluster):
            if row.action != "none":
                pools = ", ".join(row.pools) or doc.Styled(formatting.base_label(cluster), "italic")
                rows.append([cluster.name, pools, row.action, str(row.nodes or ""), row.cost, row.why])
                ranks.append(_ACTION_RANKS.get(row.action, _UPDATE))
    if clusters:
        headings = ("Cluster", "Pools", "Action", "Nodes", "Monthly", "Why")
        yield doc.Table(headings, rows, numbers=("Nodes", "Monthly"), ranks=ranks)
    for cluster in clusters:
        if peak := formatting.peak(cluster):
            yield doc.Items([doc.Item("peak", f"on {cluster.name}, {peak}", rank=_PEAK)])


def _as_lines(clusters: Sequence[ClusterPlan]) -> Iterator[doc.Block]:
    for cluster in sorted(clusters, key=lambda cluster: cluster.changes):
        title = f"Cluster {cluster.name} ({cluster.cloud})"
        if cluster.changes:
            yield from (doc.Gap(), doc.Heading(title))
            yield from _changes(cluster)
        else:
            cost = _a_month([formatting.money(cluster.monthly_usd)])
            yield doc.Paragraph(f"{title}: unchanged, {counted(len(cluster.pools), 'pool')}, {cost}", "dim")


def _changes(cluster: ClusterPlan) -> Iterator[doc.Paragraph]:
    unchanged = []
    for row in formatting.rows(cluster):
        name = ", ".join(row.pools) or formatting.base_label(cluster)
        if row.action == "none":
            unchanged.append(name)
            continue
        nodes = f"{counted(row.nodes, 'node')}, " if row.nodes else ""
        label = doc.Styled(f"  {row.action}", _STYLES.get(row.action, ""))
        yield doc.Paragraph(f"{name}: {nodes}{_a_month(row.cost)}", "bold", label, _ACTION_WIDTH)
        yield doc.Paragraph(list(map(str, row.why)), margin=_ACTION_WIDTH + 2, indent="  ")
    yield doc.Paragraph(formatting.peak(cluster), label=doc.Styled("  peak"), margin=_ACTION_WIDTH)
    yield doc.Paragraph(", ".join(unchanged), "dim", doc.Styled("  unchanged ", "dim"), _ACTION_WIDTH)


def _a_month(cost: list[str]) -> str:
    return "cost unknown" if cost == [formatting.UNKNOWN] else f"{' '.join(cost)} a month"
