"""Finds resources by type, and the ones that belong together."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import takewhile

from nodepools.spec.findings import KeyPath, dotted
from nodepools_cli.importer.block import Block, names
from nodepools_cli.importer.draft import Draft
from nodepools_cli.importer.terraform.documents import RawInstance, without_indexes


class Instance(Block):
    """One instance of a resource, whose values are read as a block."""

    def __init__(self, resource: RawInstance, draft: Draft) -> None:
        def locate(path: KeyPath) -> str:
            return f"{resource.address}.{names([dotted(path)])}" if path else resource.address

        super().__init__(resource.values, draft, locate)
        self.resource = resource
        self.skip("id", "arn", "timeouts")

    def finish_cluster(self) -> None:
        """Note what is not written of a cluster: the rest of it, or all if its pools are adopted."""
        if self.draft.adopt:
            self.draft.note(self.where(), "stays with Terraform; only its pools' settings are written here")
        else:
            self.note_rest()

    @property
    def label(self) -> str:
        """What the code calls it: its `for_each` key, its module's, or its name."""
        address = self.resource.address
        if '["' in address:
            return address.rsplit('["', 1)[1].split('"]')[0]
        return without_indexes(address).split(".")[-1]


class Instances:
    def __init__(self, resources: list[RawInstance], draft: Draft) -> None:
        self.draft = draft
        self._items = [Instance(resource, draft) for resource in resources]
        self._by_type: dict[str, list[Instance]] = defaultdict(list)
        for item in self._items:
            self._by_type[item.resource.type].append(item)
        self._used: set[RawInstance] = set()

    def all(self, kind: str, managed: bool | None = True) -> list[Instance]:
        """The resources of a type. `managed=False` gives data sources, and None both."""
        return [item for item in self._by_type[kind] if managed in (None, item.resource.managed)]

    def use(self, item: Instance) -> Instance:
        self._used.add(item.resource)
        return item

    def unused(self) -> list[RawInstance]:
        return [
            item.resource for item in self._items if item.resource.managed and item.resource not in self._used
        ]

    def cluster_of(self, pool: Instance, kind: str, cluster_id: str | None) -> Instance | None:
        """The resource with this id, or else the data source."""
        managed = self.find(pool, cluster_id, self.all(kind), "id")
        return managed or self.find(pool, cluster_id, self.all(kind, managed=False), "id")

    def find(
        self, source: Instance, wanted: str | None, candidates: Sequence[Instance], *keys: str
    ) -> Instance | None:
        """The candidate that has `wanted` under one of the keys.

        A plan does not know ids yet. There it is the one candidate that the code mentions or, failing
        that, that is nearest among the modules.
        """
        if wanted:
            candidates = [
                c for c in candidates if wanted.lower() in ((c.peek(key) or "").lower() for key in keys)
            ]
        here = source.resource

        def nearness(item: Instance) -> tuple[int, bool, bool]:
            there = item.resource
            name = ".".join(without_indexes(there.address).split(".")[-2:])
            alike = map(str.__eq__, here.module.split("."), there.module.split("."))
            shared = sum(takewhile(bool, alike))
            same_index = here.address.rpartition("[")[2] == there.address.rpartition("[")[2]
            return shared, there.module == here.module and name in here.references, same_index

        ranked = sorted(candidates, key=nearness, reverse=True)
        if len(ranked) > 1 and nearness(ranked[0]) == nearness(ranked[1]):
            return None
        return next(iter(ranked), None)
