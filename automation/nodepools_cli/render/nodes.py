"""The layouts of `nodes` and `nodes replace`."""

from collections.abc import Iterator, Sequence

from nodepools.run.report import ways
from nodepools_cli.api import ClusterNodes, NodeStatus, Replacement
from nodepools_cli.api.plan import describe
from nodepools_cli.render import document as doc
from nodepools_cli.render.formatting import counted, fates, grouped, listed

_HEADINGS = ("Node", "Pool", "Status", "Zone", "Version", "Image", "Age", "CPU", "Memory (GiB)", "Pods")
_GIB = 2**30


def layout(stack: str, cluster: ClusterNodes) -> Iterator[doc.Block]:
    yield doc.Heading(f"Stack {stack}, cluster {cluster.name} ({cluster.cloud})")
    headings: Sequence[str] = (*_HEADINGS, "GPUs") if any(map(_gpus, cluster.nodes)) else _HEADINGS
    rows = [_row(node)[: len(headings)] for node in cluster.nodes]
    if any(node.ours and node.karpenter for node in cluster.nodes):  # Their pool does not tell their size.
        headings = (*headings[:2], "Size", *headings[2:])
        rows = [[*row[:2], node.size or "", *row[2:]] for row, node in zip(rows, cluster.nodes, strict=True)]
    yield doc.Table(headings, rows, unbroken="Node", below=("Version", "Image"))
    yield doc.Footnote(["Resources are requested/allocatable."])
    for pool, nodes in grouped((node for node in cluster.nodes if node.drifted), lambda n: n.pool).items():
        yield from drifted(pool or "", [node.name for node in nodes])
    yield doc.Gap()


def drifted(pool: str, nodes: Sequence[str]) -> Iterator[doc.Block]:
    if nodes:
        text = (
            f"Karpenter finds {listed(nodes, 5)} of pool {pool} out of date, and is kept from replacing "
            "nodes. Run `nodepools nodes replace NODE`, or give the pool a new `revision`."
        )
        yield doc.Items([doc.Item("drifted", text)], {"drifted": "yellow"})


def _row(node: NodeStatus) -> list[doc.Cell]:
    used, room = node.requested, node.allocatable
    return [
        node.name,
        node.pool or "" if node.ours else f"{node.pool or ''} (not ours)".lstrip(),
        _status(node),
        node.zone or "",
        node.version,
        node.image,
        _age(node.age_seconds),
        f"{round(used.cpu, 2):g}/{round(room.cpu, 2):g}",
        f"{used.memory / _GIB:.1f}/{room.memory / _GIB:.1f}",
        f"{used.pods}/{room.pods}",
        _gpus(node),
    ]


def _status(node: NodeStatus) -> doc.Styled:
    troubles = [*node.problems, *["drifted"] * node.drifted, *["cordoned"] * node.cordoned]
    if not node.ready:
        return doc.Styled(", ".join(["NotReady", *troubles]), "red")
    return doc.Styled(", ".join(["Ready", *troubles]), "yellow" if troubles else "")


def _gpus(node: NodeStatus) -> list[str]:
    offered = {name: count for name, count in node.allocatable.other.items() if name.endswith("/gpu")}
    return [f"{node.requested.other.get(name, 0)}/{count}" for name, count in offered.items()]


def _age(seconds: int) -> str:
    """In the largest unit of which there are at least two."""
    units = (("d", 86400), ("h", 3600), ("m", 60))
    return next((f"{seconds // size}{unit}" for unit, size in units if seconds >= 2 * size), f"{seconds}s")


def replacement_layout(replacement: Replacement) -> Iterator[doc.Block]:
    """What `nodes replace` is about to do. The blockers are left to the error that follows."""
    lines = []
    for pool in replacement.pools:
        count, names = counted(len(pool.nodes), "node"), ", ".join(pool.nodes)
        if pool.resumed:
            rest = f"drains and removes {names}" if names else "puts the pool's bounds back"
            lines.append(f"pool {pool.name}: goes on where an earlier run stopped, and {rest}")
        else:
            lines.append(f"pool {pool.name}: adds {count}, then drains and removes {names}")
        if pool.volume_zones:
            lines.append(
                f"  volumes need a new node in {', '.join(pool.volume_zones)}, which may take a few more"
            )
    lines += [f"  {line}" for line in (*fates(replacement.fates), *ways(replacement.moves))]
    yield doc.Heading(f"Stack {replacement.stack}, cluster {replacement.cluster}")
    yield doc.Paragraph(lines, wrap=False)
    problems = {"warning": replacement.warnings, "allowed by `drain.allowDisruption`": replacement.allowed}
    for kind, found in problems.items():
        for item in found:
            yield doc.Remark(doc.Styled(kind, "yellow"), describe(replacement.cluster, item))
