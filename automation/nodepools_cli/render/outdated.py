"""What is out of date, for a terminal and as Markdown."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rich.console import Console

from nodepools.run.upgrade_report import Edit, Outdated
from nodepools_cli.api import Outcome, Survey
from nodepools_cli.render.formatting import counted
from nodepools_cli.render.markdown import escape
from nodepools_cli.render.surveys import absences
from nodepools_cli.render.tables import show_table, text

Outcomes = Sequence[Outcome[Survey[Outdated]]]


class _Item(NamedTuple):
    kind: str
    text: str
    edits: Sequence[Edit] = ()


def _headline(stack: str, cluster: Outdated) -> str:
    return f"Stack {stack}, cluster {cluster.name} ({cluster.cloud}, {cluster.version})"


def _support(cluster: Outdated) -> str:
    if not (support := cluster.support):
        return "End of support: not known."
    extended = f"; extended, {support.extended_ends}" if support.extended_ends else ""
    return f"End of {support.source} support: {support.ends}{extended}."


def _tables(cluster: Outdated) -> Iterator[tuple[Sequence[str], list[Sequence[str]]]]:
    def beside(have: str | None, newest: str | None) -> tuple[str, str]:
        return have or "unknown", "the same" if newest and newest == have else newest or "unknown"

    if cluster.pools:
        yield (
            ("Pool", "Version", "Image", "Newest image"),
            [
                (
                    pool.name,
                    (pool.version or "unknown") + " (held)" * pool.held,
                    *beside(pool.image, pool.newest_image),
                )
                for pool in cluster.pools
            ],
        )
    if cluster.addons:
        yield (
            ("Add-on", "Version", "Default version"),
            [
                (addon.name + " (pinned)" * addon.pinned, *beside(addon.version, addon.default_version))
                for addon in cluster.addons
            ],
        )


def _items(cluster: Outdated) -> Iterator[_Item]:
    for update in cluster.updates:
        move = " -> ".join(filter(None, (update.current, update.available)))
        note = f" ({update.note})" if update.note else ""
        yield _Item(update.kind, f"{update.name or 'control plane'} {move}{note}", update.edits)
    for blocker in cluster.blockers:
        yield _Item(
            "blocker", f"{blocker.name} would stop {cluster.next_minor}: {blocker.reason}", blocker.edits
        )
    yield from (_Item("unchecked", reason) for reason in cluster.unchecked)


def _summary(cluster: Outdated, *, failed: bool) -> str:
    found = {"update": len(cluster.updates), "blocker": len(cluster.blockers)}
    counts = ", ".join(counted(number, noun) for noun, number in found.items() if number)
    sentences = [f"{counts}."] if counts else []
    if failed:
        sentences.append("Not everything could be looked at.")
    elif not counts:
        sentences.append("Nothing newer was found." if cluster.unchecked else "Up to date.")
    if any(item.edits for item in _items(cluster)):
        sentences.append(f"Make the edits in the entry {cluster.name} of nodepools:clusters, one item a run.")
    return " ".join(sentences)


def show(out: Console, outcomes: Outcomes) -> None:
    for outcome in outcomes:
        for sentence in absences(outcome):
            out.print(text(sentence))
        for cluster in outcome.value or ():
            out.print(text(_headline(outcome.stack, cluster), "bold"))
            out.print(text(_support(cluster)), end="\n\n")
            for headings, rows in _tables(cluster):
                show_table(out, headings, rows)
                out.print()
            for item in _items(cluster):
                kind = text(f"{item.kind}:", "red" if item.kind in ("support", "blocker") else "yellow")
                out.print(kind, text([item.text, *(f"    {edit}" for edit in item.edits)]), soft_wrap=True)
            summary = _summary(cluster, failed=bool(outcome.error))
            out.print(text(summary, "bold"), end="\n\n", soft_wrap=True)


def _markdown_lines(stack: str, cluster: Outdated, *, failed: bool) -> Iterator[str]:
    yield f"\n### {escape(_headline(stack, cluster))}\n"
    yield f"{escape(_support(cluster))} {escape(_summary(cluster, failed=failed))}\n"
    for item in _items(cluster):
        yield f"- **{item.kind}**: {escape(item.text)}"
        yield from (f"  - <code>{escape(str(edit))}</code>" for edit in item.edits)
    for headings, rows in _tables(cluster):
        yield f"\n| {' | '.join(headings)} |\n{'|---' * len(headings)}|"
        yield from (f"| {' | '.join(map(escape, row))} |" for row in rows)


def markdown(outcomes: Outcomes) -> str:
    lines = ["## Outdated"]
    for outcome in outcomes:
        if outcome.error:
            lines.append(
                f"\n### Stack {escape(outcome.stack)}\n\n**error**: {escape(outcome.error.splitlines())}"
            )
        lines += [f"\n{escape(sentence)}" for sentence in absences(outcome)]
        for cluster in outcome.value or ():
            lines += _markdown_lines(outcome.stack, cluster, failed=bool(outcome.error))
    return "\n".join(lines) + "\n"
