"""The layout of `outdated`."""

from collections.abc import Iterator, Sequence

from nodepools.run.upgrade_report import Edit, Outdated
from nodepools.spec.hints import printable
from nodepools_cli.api import Outcome, Survey
from nodepools_cli.render import document as doc
from nodepools_cli.render.formatting import counted
from nodepools_cli.render.surveys import absences


def layout(outcomes: Sequence[Outcome[Survey[Outdated]]]) -> Iterator[doc.Block]:
    yield doc.Either(markdown=[doc.Heading("Outdated", 2)])
    for outcome in outcomes:
        if outcome.error:  # A terminal has it from standard error.
            error = doc.Items([doc.Item("error", outcome.error)])
            yield doc.Either(markdown=[doc.Heading(f"Stack {outcome.stack}"), error])
        yield from absences(outcome)
        for cluster in outcome.value or ():
            title = f"Stack {outcome.stack}, cluster {cluster.name} ({cluster.cloud}, {cluster.version})"
            yield from (doc.Heading(title), doc.Paragraph(_support(cluster)), doc.Gap())
            items = list(_items(cluster))
            styles = {item.kind: "yellow" for item in items} | {"support": "red", "blocker": "red"}
            summary = doc.Paragraph(_summary(cluster, failed=bool(outcome.error)), "bold", wrap=False)
            findings = doc.Section([doc.Items(items, styles, aligned=False)], [summary])
            yield doc.Section(_tables(cluster), [findings, doc.Gap()])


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


def _items(cluster: Outdated) -> Iterator[doc.Item]:
    def item(kind: str, text: str, edits: Sequence[Edit] = ()) -> doc.Item:
        return doc.Item(kind, printable(text), list(map(str, edits)))

    for update in cluster.updates:
        move = " -> ".join(filter(None, (update.current, update.available)))
        note = f" ({update.note})" if update.note else ""
        yield item(update.kind, f"{update.name or 'control plane'} {move}{note}", update.edits)
    for blocker in cluster.blockers:
        yield item(
            "blocker", f"{blocker.name} would stop {cluster.next_minor}: {blocker.reason}", blocker.edits
        )
    yield from (item("unchecked", reason) for reason in cluster.unchecked)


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
