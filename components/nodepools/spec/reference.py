"""The config reference. `python -m nodepools.spec.reference` writes it and the JSON Schema."""

import json
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from nodepools import clouds
from nodepools.clouds.definition import CloudDefinition, PoolKind
from nodepools.spec.cluster import ClusterSpec
from nodepools.spec.fields import ChangeBehavior, Model, Setting, mark
from nodepools.spec.pool import PoolSpec
from nodepools.spec.schema import json_schema
from nodepools.spec.shape import bare, default, descriptions, is_model, keys
from nodepools.spec.taints import Taint

_INTRODUCTION = """\
# Config reference

This page lists every key of `nodepools:clusters`, a map of clusters by a key of your choice. To begin, read
[Write a stack file](config.md), and see the [glossary](glossary.md) for terms. The page is generated from the
models by `python -m nodepools.spec.reference`.

Null means not set. Numbers and booleans may be quoted. A cloud's column says what an edit does there:

| Edit | Meaning |
| --- | --- |
| update | Changed in place; the nodes stay |
| roll | The cloud renews the nodes, a few at a time |
| replace | A new pool is made, the workloads move to it, and the old pool is deleted |
| refused | Fixed for the cluster's life; the preview stops, and nothing changes |
| - | Not offered there; setting it is an error |

`nodepools drift` compares every pool setting with the cloud, except those marked †, which the cloud does not
report. It compares only [some cluster settings](drift.md#what-it-compares);
`nodepools plan --refresh` shows the others.

For completion in an editor that has a YAML language server, start a stack file with:

```yaml
# yaml-language-server: $schema=nodepools.schema.json
```
"""
_WORDS = {str: "text", int: "integer", float: "number", bool: "boolean", Any: "anything", Taint: "taint"}


def _type(annotation: Any) -> str:
    kind = bare(annotation)
    if get_origin(kind) is Literal:
        return ", ".join(f"`{choice}`" for choice in get_args(kind))
    if get_origin(kind) is tuple:
        return f"list of {_type(get_args(kind)[0])}"
    if get_origin(kind) is dict:
        names, values = get_args(kind)
        return f"map of {_type(values)}" + (f", by {_type(names)}" if get_args(names) else "")
    return _WORDS.get(kind, "block")


def _rows(
    model: type[Model], prefix: str, above: Setting | None
) -> Iterator[tuple[list[str], Setting | None]]:
    """Each key's cells, and the marked setting that it is, or that it is part of."""
    for key, field in keys(model).items():
        kind, path = bare(field.annotation), f"{prefix}{key}"
        behavior = mark(field, ChangeBehavior)
        setting = Setting(tuple(path.split(".")), None, field, behavior) if behavior else above
        if setting or not is_model(kind) or kind is PoolSpec:
            value = "" if default(field) is None else f"`{json.dumps(default(field)).strip(chr(34))}`"
            cells = [f"`{path}`", _type(kind), "required" if field.is_required() else value]
            yield [*cells, descriptions(model)[key]], setting
        if get_origin(kind) is tuple:
            kind, path = bare(get_args(kind)[0]), f"{path}[]"
        elif get_origin(kind) is dict:
            kind, path = bare(get_args(kind)[1]), f"{path}.<name>"
        if is_model(kind) and kind is not PoolSpec:
            yield from _rows(kind, f"{path}.", setting)


Columns = dict[str, Callable[[Setting], str]]


def _cluster_columns(cloud: CloudDefinition) -> Columns:
    return {cloud.title: lambda setting: cloud.cluster_edit(setting) or "-"}


def _pool_columns(cloud: CloudDefinition) -> Columns:
    def cell(kind: PoolKind, setting: Setting) -> str:
        edit = kind.edit(setting)
        return f"{edit}{'' if kind.reads_back(setting) else ' †'}" if edit else "-"

    return {
        kind.title.removesuffix(" groups").removesuffix(" pools"): partial(cell, kind) for kind in cloud.kinds
    }


def _tables(
    title: str, model: type[Model], columns_of: Callable[[CloudDefinition], Columns]
) -> Iterator[str]:
    rows = list(_rows(model, "", None))
    for name in (None, *clouds.PACKAGES):
        shown = [clouds.get(name)] if name else clouds.all_clouds()
        columns = {heading: cell for cloud in shown for heading, cell in columns_of(cloud).items()}
        yield f"\n## {title}" + (f": `{name}`\n" if name else "\n")
        table = [["Key", "Type", "Default", *columns, "Meaning"]]
        table.append(["---"] * len(table[0]))
        for (*cells, about), setting in rows:
            block = cells[0].strip("`").partition(".")[0]
            if name == (block if block in clouds.PACKAGES else None):
                table.append(
                    [*cells, *(cell(setting) if setting else "" for cell in columns.values()), about]
                )
        yield from (f"| {' | '.join(row)} |" for row in table)


def generated() -> dict[str, str]:
    """The text of each generated file, by its path in the repository."""
    tables = (*_tables("Cluster", ClusterSpec, _cluster_columns), *_tables("Pool", PoolSpec, _pool_columns))
    return {
        "docs/config-reference.md": _INTRODUCTION + "\n".join(tables) + "\n",
        "nodepools.schema.json": json.dumps(json_schema(), indent=1) + "\n",
    }


if __name__ == "__main__":
    for name, text in generated().items():
        Path(name).write_text(text, encoding="utf-8")
