"""Plans and statuses for a terminal."""

from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

from nodepools.spec.hints import printable
from nodepools_cli.api import ClusterPlan, ClusterStatus, Plan
from nodepools_cli.api.cost import LEFT_OUT
from nodepools_cli.render import formatting, headline
from nodepools_cli.render.tables import console, hanging, show_table, text

__all__ = ["console", "show_plans", "show_status"]

_STYLES = {
    **dict.fromkeys(
        ("blocker", "error", "policy", "disruption", "workload", "evicts pods", "may lose"), "bold red"
    ),
    **dict.fromkeys(("irreversible", "moves pods", "new access", "unchecked", "allowed"), "bold yellow"),
    **dict.fromkeys(("update", "roll", "drift", "advisory", "warning"), "yellow"),
    "cost": "bold",
    "create": "green",
    "replace": "magenta",
    "delete": "red",
}
_ACTION_WIDTH = len("  unchanged ")


def _label(word: str, kind: str, width: int) -> Text:
    return Text.assemble((word, _STYLES.get(kind, "")), " " * (width - len(word)))


def _show_items(out: Console, items: Sequence[headline.Item]) -> None:
    width = max((len(item.kind) for item in items), default=0) + 2
    for item in items:
        hanging(out, _label(f"{item.kind}:", item.kind, width), item.text)


def _a_month(cost: str) -> str:
    return "cost unknown" if cost == "unknown" else f"{cost} a month"


def _show_cluster(out: Console, cluster: ClusterPlan) -> None:
    title = f"Cluster {cluster.name} ({cluster.cloud})"
    if not cluster.changes:
        pools, cost = formatting.counted(len(cluster.pools), "pool"), formatting.money(cluster.monthly_usd)
        hanging(out, Text(), f"{title}: unchanged, {pools}, {_a_month(cost)}", "dim")
        return
    out.print(text(title, "bold"))
    unchanged = []
    for row in formatting.rows(cluster):
        name = ", ".join(row.pools) or formatting.base_label(cluster)
        if row.action == "none":
            unchanged.append(name)
            continue
        nodes = f"{formatting.counted(row.nodes, 'node')}, " * bool(row.nodes)
        label = _label(f"  {row.action}", row.action, _ACTION_WIDTH)
        hanging(out, label, printable(f"{name}: {nodes}{_a_month(row.cost)}"), "bold")
        for reason in row.why:
            hanging(out, Text(" " * (_ACTION_WIDTH + 2)), printable(str(reason)), indent="  ")
    for line in formatting.peak(cluster):
        hanging(out, _label("  peak", "", _ACTION_WIDTH), line)
    if unchanged:
        hanging(out, Text("  unchanged ", "dim"), printable(", ".join(unchanged)), "dim")


def show_plans(out: Console, plans: Sequence[Plan]) -> None:
    """Each headline comes last, where it is still on the screen when `up` asks."""
    for plan in plans:
        clusters = plan.clusters if plan.preview_ok else []
        if len(plans) > 1:
            out.rule(text(plan.stack, "bold"), align="left", style="dim")
        for cluster in sorted(clusters, key=lambda cluster: cluster.changes):
            if cluster.changes:
                out.print()
            _show_cluster(out, cluster)
        others = [
            headline.Item("also", step) for step in formatting.steps(plan.steps if plan.preview_ok else [])
        ]
        if items := [*others, *headline.warnings(plan)]:
            out.print()
            _show_items(out, items)
        out.print()
        left_out = [LEFT_OUT] * (
            bool(clusters) and plan is next(p for p in plans if p.preview_ok and p.clusters)
        )
        if notes := [*formatting.footnotes(plan), *left_out]:
            hanging(out, Text(), "\n".join(map(printable, notes)), "dim")
            out.print()
        hanging(out, Text(), printable(f"Stack {plan.stack}: {headline.verdict(plan)}"), "bold")
        _show_items(out, headline.headline(plan))
        out.print()


def show_status(out: Console, stack: str, clusters: Sequence[ClusterStatus]) -> None:
    for cluster in clusters:
        out.print(text(f"Stack {stack}, cluster {cluster.name} ({cluster.cloud}, {cluster.version})", "bold"))
        show_table(
            out,
            ("Pool", "Cloud name", "Role", "Size", "Nodes", "Bounds", "Version", "Image", "Taints", "Labels"),
            (
                (
                    pool.name + ("" if pool.in_config else " (not in config)"),
                    pool.cloud_name,
                    pool.role,
                    ", ".join(pool.sizes),
                    str(pool.nodes),
                    "fixed" if pool.min == pool.max else f"{pool.min}-{pool.max}",
                    pool.version or "unknown",
                    pool.image or "unknown",
                    pool.taints,
                    [
                        f"{key}={value}"
                        for key, value in pool.labels.items()
                        if not key.startswith("nodepools/")
                    ],
                )
                for pool in cluster.pools
            ),
            below=("Image", "Taints", "Labels"),
        )
        out.print()
