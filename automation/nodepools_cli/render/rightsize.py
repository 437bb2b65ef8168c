"""The layout of `rightsize`."""

from collections.abc import Iterator, Sequence

import yaml

from nodepools.scheduling.prediction import GPU_RESOURCES
from nodepools.scheduling.resources import MIB, UNIT
from nodepools_cli.render import document as doc
from nodepools_cli.render.bars import bar
from nodepools_cli.rightsize.report import PoolAdvice, RightsizeReport, Sizing, WithoutRequests

_KEY = "nodepools:clusters"
_HEADINGS = ("Pool", "Now", "A month", "Advised", "A month", "Saving")
_RESOURCES = {
    "cpu": ("CPU", UNIT, ""),
    "memory": ("Memory", 1024 * MIB, " GiB"),
    "pods": ("Pods", UNIT, ""),
    **dict.fromkeys(GPU_RESOURCES.values(), ("GPUs", UNIT, "")),
}


def _usd(amount: float | None) -> str:
    if amount is None:
        return "unknown"
    return f"-${-amount:,.2f}" if amount < 0 else f"${abs(amount):,.2f}"


def _nodes(sizing: Sizing) -> str:
    most = "" if sizing.max_nodes is None else f" (max {sizing.max_nodes})"
    return f"{sizing.nodes} x {', '.join(sizing.sizes)}{most}"


def _rows(report: RightsizeReport) -> Iterator[Sequence[str]]:
    for pool in report.pools:
        old, new = pool.before.monthly_usd, pool.after.monthly_usd
        saving = None if old is None or new is None else round(old - new, 2)
        advised = _nodes(pool.after) if pool.edit else "the same"
        yield pool.name, _nodes(pool.before), _usd(old), advised, _usd(new), _usd(saving)


def _headline(report: RightsizeReport) -> str:
    unpriced = ", ".join(pool.name for pool in report.pools if pool not in report.priced_pools)
    if not any(pool.edit for pool in report.pools):
        unjudged = report.without_requests or report.left_alone
        result = "No edit is advised." if unjudged else "Every pool is right as it is."
    elif (saving := report.monthly_saving_usd) is None:
        result = f"The edit's saving is unknown, as no price is known for {unpriced}."
    else:
        before = report.monthly_usd_before
        share = f" ({abs(saving) / before:.0%})" if before else ""
        change = f"saves {_usd(saving)}{share}" if saving >= 0 else f"adds {_usd(-saving)}{share}"
        result = f"The edit {change} a month: {_usd(before)} becomes {_usd(report.monthly_usd)}."
        if unpriced:
            result += f" That leaves out {unpriced}, for which no price is known."
    if alone := ", ".join(report.left_alone):
        result += f" Karpenter sizes its own nodes, so this leaves alone {alone} and the pods there."
    if unchecked := ", ".join(f"{each.kind} {each.name}" for each in report.unchecked):
        result += f" It leaves no room for what is not checked: {unchecked}."
    if unsized := ", ".join(map(_without_requests, report.without_requests)):
        result += f" These cannot be sized for, so no saving rests on what they leave out: {unsized}."
    return result


def _without_requests(workload: WithoutRequests) -> str:
    what = "nothing" if len(workload.missing) > 1 else f"no {workload.missing[0]}"
    return f"{workload.name} requests {what}"


def _bars(pool: PoolAdvice) -> Iterator[str]:
    for name, (title, unit, suffix) in _RESOURCES.items():
        if room := pool.usage.allocatable.get(name):
            used = pool.usage.requested.get(name, 0)
            figures = f"{round(used / unit, 1):g} of {round(room / unit, 1):g}{suffix}"
            yield f"{title:6} {bar(used, room, 20)}  {figures}"


def _details(pool: PoolAdvice) -> Iterator[str]:
    yield f"Why not fewer nodes: {pool.reason}."
    if pool.runners_up:
        others = "; ".join(f"{_nodes(each)}, {_usd(each.monthly_usd)}" for each in pool.runners_up)
        yield f"Runners-up: {others}."
    yield from pool.notes


def _edit(report: RightsizeReport, key: str) -> Iterator[doc.Block]:
    if pools := {pool.name: dict(pool.edit) for pool in report.pools if pool.edit}:
        written = yaml.safe_dump({report.cluster: {"pools": pools}}, sort_keys=False)
        yield from (doc.Gap(), doc.Paragraph(f"Change these settings under {key}:", "bold"))
        yield doc.Code(written.splitlines(), "yaml")


def _ending(report: RightsizeReport) -> Iterator[str]:
    yield from report.notes
    if report.without_requests:
        yield "Give each container requests, or size as if it used nothing: --accept KIND/NAMESPACE/NAME."
    if any("size" in pool.edit for pool in report.pools):
        yield "A new size replaces the pool's nodes; `nodepools plan` shows what would move."
    yield (
        f"The real scheduler placed all {report.pods} pods and the DaemonSets, with {report.headroom:g}% of "
        "each node's CPU and memory left free."
    )
    yield "This goes by requests, not usage: a pod that uses more than it requests needs more."
    sizings = [each for pool in report.pools for each in (pool.before, pool.after, *pool.runners_up)]
    if sources := dict.fromkeys(str(each.price) for each in sizings if each.monthly_usd is not None):
        yield f"Prices are on-demand list prices for nodes alone ({'; '.join(sources)})."


def layout(stack: str, report: RightsizeReport) -> Iterator[doc.Block]:
    which, ending = f"{stack}, cluster {report.cluster}", list(_ending(report))
    table = doc.Table(_HEADINGS, list(_rows(report)), numbers=("A month", "Saving"))
    headline = doc.Paragraph(_headline(report), "bold")
    yield doc.Either(
        terminal=[doc.Heading(f"Stack {which}"), table],
        markdown=[
            doc.Heading(f"Right-sizing stack {which}", 2),
            headline,
            table,
            *_edit(report, f"`{_KEY}`"),
        ],
    )
    for pool in report.pools:
        yield from (doc.Gap(), doc.Heading(f"{pool.name}: {_nodes(pool.after)}"))
        yield from (doc.Code(list(_bars(pool))), doc.Bullets(list(_details(pool))))
    yield doc.Either(
        terminal=[*_edit(report, _KEY), doc.Gap(), doc.Paragraph(ending, "dim"), headline],
        markdown=[doc.Paragraph(" ".join(ending))],
    )
