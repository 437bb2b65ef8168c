"""The layout of `fit`, which is plain text."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from rich.cells import cell_len, set_cell_size

from nodepools.scheduling.prediction import GPU_RESOURCES
from nodepools.spec.hints import printable
from nodepools_cli.fit.report import FitReport, Placement, PoolUsage, in_lines
from nodepools_cli.render.bars import bar


def fit_text(report: FitReport) -> str:
    shown = [*report.workloads, *(each for each in report.system_pods if not each.fits)]
    paragraphs = [_workloads(shown), _pools(report.pools), *_details(shown), *_unchecked(report)]
    return "\n\n".join("\n".join(map(printable, lines)) for lines in (*paragraphs, _ending(report)) if lines)


def _table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    if not rows:
        return []
    cells = [list(map(printable, row)) for row in (headings, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(set_cell_size, row, widths)).rstrip() for row in cells]


def _workloads(workloads: Sequence[Placement]) -> list[str]:
    rows = []
    for each in workloads:
        others = ", ".join(pool for pool in each.allowed_pools if pool not in each.pools)
        pools = (", ".join(each.pools) or "-") + (f" (also allowed: {others})" if others else "")
        verdict = "yes" if each.fits else "NO" if each.reason else "maybe"
        rows.append((each.name, each.kind, f"{each.placed}/{each.pods}", verdict, pools))
    return _table(("WORKLOAD", "KIND", "PODS", "FITS", "POOLS"), rows)


def _pools(pools: Sequence[PoolUsage]) -> list[str]:
    columns = {"CPU": ["cpu"], "MEMORY": ["memory"], "PODS": ["pods"]}
    if any(pool.allocatable.get(name) for pool in pools for name in GPU_RESOURCES.values()):
        columns["GPUS"] = list(GPU_RESOURCES.values())
    if any(pool.requested.get("ephemeral-storage") for pool in pools):
        columns["DISK"] = ["ephemeral-storage"]

    def cell(pool: PoolUsage, names: list[str]) -> str:
        return bar(*(sum(side.get(name, 0) for name in names) for side in (pool.requested, pool.allocatable)))

    rows = [
        (pool.name, str(pool.nodes), *(cell(pool, names) for names in columns.values())) for pool in pools
    ]
    return _table(("POOL", "MAX NODES", *columns), rows)


def _details(workloads: Sequence[Placement]) -> Iterator[list[str]]:
    """Each workload's reason and notes. A note that several share comes once, under all their names."""
    sharing: dict[tuple[str, ...], list[Placement]] = defaultdict(list)
    for each in workloads:
        for note in each.remarks:
            sharing[in_lines(note)].append(each)
    for each in workloads:
        lines = list(in_lines(each.refusal)) if each.refusal else []
        lines += (line for note in map(in_lines, each.remarks) if len(sharing[note]) == 1 for line in note)
        if lines:
            yield _block(f"{each.name} ({each.source})", lines)
    shared: dict[str, list[str]] = defaultdict(list)
    for text, owners in sharing.items():
        if len(owners) > 1:
            shared[", ".join(each.name for each in owners)] += text
    yield from (_block(f"Each of {names}", notes) for names, notes in shared.items())


def _unchecked(report: FitReport) -> Iterator[list[str]]:
    alike = defaultdict(list)
    for each in report.unchecked:
        alike[in_lines(each.problem)].append(f"{each.kind} {each.name} ({each.source})")
    yield from (_block(", ".join(names), advice) for advice, names in alike.items())


def _block(title: str, lines: Iterable[str]) -> list[str]:
    return [title, *(f"  {part}" for line in lines for part in line.split("\n"))]


def _ending(report: FitReport) -> Iterator[str]:
    yield from report.notes
    if system := sum(each.placed for each in report.system_pods):
        yield f"Counted {system} pods of the cloud and the add-ons; --format json lists them."
    if kinds := ", ".join(f"{count} {kind}" for kind, count in report.skipped.items()):
        yield f"Skipped {sum(report.skipped.values())} other objects: {kinds}."
    if report.accepted:
        yield f"Accepted unchecked: {', '.join(report.accepted)}."
    yield report.summary
