"""Finds resources by type, and the ones that belong together."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import takewhile

from nodepools.spec.findings import KeyPath, dotted
from nodepools_cli.importer.block import Block, names
from nodepools_cli.importer.draft import Draft
from nodepools_cli.importer.terraform.documents import Resource, without_indexes


class Item(Block):
    """A resource's values."""

    def __init__(self, resource: Resource, draft: Draft) -> None:
        def locate(path: KeyPath) -> str:
            return f"{resource.address}.{names([dotted(path)])}" if path else resource.address

        super().__init__(resource.values, draft, locate)
        self.resource = resource
        self.skip("id", "arn", "timeouts")

    def note_kept(self) -> None:
        """For a cluster whose pools are adopted."""
        self.draft.note(self.where(), "stays with Terraform; only its pools' settings are written here")

    @property
    def label(self) -> str:
        """What the code calls it: its `for_each` key, its module's, or its name."""
        address = self.resource.address
        return (
            address.rsplit('["', 1)[1].split('"]')[0]
            if '["' in address
            else without_indexes(address).split(".")[-1]
        )


class Inventory:
    def __init__(self, resources: list[Resource], draft: Draft) -> None:
        self.draft = draft
        self._items = [Item(resource, draft) for resource in resources]
        self._by_type: dict[str, list[Item]] = defaultdict(list)
        for item in self._items:
            self._by_type[item.resource.type].append(item)
        self._used: set[Resource] = set()

    def all(self, kind: str, managed: bool | None = True) -> list[Item]:
        """`managed=False` gives data sources, and None both."""
        return [item for item in self._by_type[kind] if managed in (None, item.resource.managed)]

    def use(self, item: Item) -> Item:
        self._used.add(item.resource)
        return item

    def unused(self) -> list[Resource]:
        return [
            item.resource for item in self._items if item.resource.managed and item.resource not in self._used
        ]

    def find(self, source: Item, wanted: str | None, candidates: Sequence[Item], *keys: str) -> Item | None:
        """The candidate that has `wanted` under one of the keys.

        A plan does not know ids yet. There it is the one candidate that the code mentions or, failing
        that, that is nearest among the modules.
        """
        if wanted:
            candidates = [
                c for c in candidates if wanted.lower() in ((c.peek(key) or "").lower() for key in keys)
            ]
        here = source.resource

        def nearness(item: Item) -> tuple[int, bool, bool]:
            there = item.resource
            name = ".".join(without_indexes(there.address).split(".")[-2:])
            shared = len(
                list(takewhile(bool, map(str.__eq__, here.module.split("."), there.module.split("."))))
            )
            same_index = here.address.rpartition("[")[2] == there.address.rpartition("[")[2]
            return shared, there.module == here.module and name in here.references, same_index

        ranked = sorted(candidates, key=nearness, reverse=True)
        if len(ranked) > 1 and nearness(ranked[0]) == nearness(ranked[1]):
            return None
        return next(iter(ranked), None)
