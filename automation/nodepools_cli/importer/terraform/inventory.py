"""Finds resources by type, and the ones that belong together."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import takewhile

from nodepools.spec.findings import KeyPath
from nodepools_cli.importer.block import Block, terse
from nodepools_cli.importer.draft import Draft
from nodepools_cli.importer.terraform.documents import RawInstance, without_indexes


class Instance(Block):
    """One instance of a resource, whose values are read as a block."""

    def __init__(self, resource: RawInstance, draft: Draft) -> None:
        def locate(path: KeyPath) -> str:
            return f"{resource.address}.{terse(path)}" if path else resource.address

        super().__init__(resource.values, draft, locate)
        self.resource = resource
        self.skip("id", "arn", "timeouts")

    def finish_cluster(self) -> None:
        """Note what is not written of a cluster: the rest of it, or all if its pools are adopted."""
        if self.draft.adopt:
            self.remark("stays with Terraform; only its pools' settings are written here")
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
        self._by_type: dict[str, list[Instance]] = defaultdict(list)
        for resource in resources:
            self._by_type[resource.type].append(Instance(resource, draft))
        self.unused = {resource for resource in resources if resource.managed}

    def all(self, kind: str, managed: bool | None = True) -> list[Instance]:
        """The resources of a type. `managed=False` gives data sources, and None both."""
        return [item for item in self._by_type[kind] if managed in (None, item.resource.managed)]

    def use(self, item: Instance) -> Instance:
        self.unused.discard(item.resource)
        return item

    def pools(self, kind: str, cluster_kind: str, id_key: str) -> Iterator[tuple[Instance, Instance | None]]:
        """Each pool with its cluster's resource, or else data source. If adopted, it is to be released."""
        clusters, looked_up = self.all(cluster_kind), self.all(cluster_kind, managed=False)
        for pool in map(self.use, self.all(kind)):
            if self.draft.adopt:
                self.draft.release.append(pool.resource.address)
            wanted = pool.peek(id_key)
            yield pool, self.find(pool, wanted, clusters, "id") or self.find(pool, wanted, looked_up, "id")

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
