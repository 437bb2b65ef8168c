"""A cluster's Karpenter: its NodePools and node classes, and what installs it."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from nodepools.spec import yaml_tree
from nodepools.spec.cluster import overlay
from nodepools.spec.findings import KeyPath, dotted
from nodepools_cli.importer import karpenter
from nodepools_cli.importer.block import SENSITIVE, Block
from nodepools_cli.importer.draft import Entry
from nodepools_cli.importer.terraform.inventory import Instance, Instances


def _hidden(value: Any) -> Any:
    """The kubectl provider writes these words in the place of each of its `sensitive_fields`."""
    if isinstance(value, dict):
        return {key: _hidden(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_hidden, value))
    return SENSITIVE if value == "(sensitive value)" else value


def _body(item: Instance) -> Any:
    """`yaml_body` is always marked sensitive, and `yaml_body_parsed` is the same without the secrets."""
    if "karpenter" not in (text := item.peek("yaml_body_parsed") or ""):
        return item.data.get("manifest")
    try:
        return _hidden(yaml_tree.parse(text.encode(errors="surrogatepass")).root.plain())
    except yaml_tree.Unreadable:
        return None


@dataclass(frozen=True)
class _Object:
    item: Instance
    body: Block

    @property
    def name(self) -> str:
        return self.body.block("metadata").peek("name") or self.item.label

    @property
    def class_link(self) -> Block:
        return self.body.block("spec").block("template").block("spec").block("nodeClassRef")

    def finish(self) -> None:
        self.body.skip("apiVersion", "kind")
        self.body.block("metadata").skip("name")
        self.body.note_rest(zero_is_set=True)


def _objects(inventory: Instances, kind: str) -> Iterator[_Object]:
    for item in (*inventory.all("kubernetes_manifest"), *inventory.all("kubectl_manifest")):
        body = _body(item)
        if isinstance(body, dict) and body.get("kind") == kind and "karpenter" in str(body.get("apiVersion")):

            def locate(path: KeyPath, address: str = item.where()) -> str:
                return f"{address}, {dotted(path)}" if path else address

            yield _Object(item, Block(body, item.draft, locate))


class Karpenters:
    """All that a source has of one cloud's Karpenter. `parts` are the resources that install it."""

    def __init__(
        self, inventory: Instances, provider: karpenter.Provider, parts: Sequence[Instance] = ()
    ) -> None:
        self._inventory, self._provider = inventory, provider
        kinds = (provider.class_kind, *provider.other_classes, None)
        pools = _objects(inventory, "NodePool")
        self._pools = [pool for pool in pools if pool.class_link.peek("kind") in kinds]
        self._classes = list(_objects(inventory, provider.class_kind))
        self._parts = parts

    def of(self, belongs: Callable[[Instance], bool]) -> "Karpenter":
        pools, classes = (
            [each for each in kind if belongs(each.item)] for kind in (self._pools, self._classes)
        )
        return Karpenter(self._inventory, self._provider, pools, classes, list(filter(belongs, self._parts)))


@dataclass(frozen=True)
class Karpenter:
    """One cluster's. It is false if the cluster has none."""

    inventory: Instances
    provider: karpenter.Provider
    pools: list[_Object]
    classes: list[_Object]
    parts: list[Instance]

    def __bool__(self) -> bool:
        return bool(self.parts or self.classes or any(map(self._is_for_provider, self.pools)))

    def _is_for_provider(self, pool: _Object) -> bool:
        return pool.class_link.peek("kind") in (None, self.provider.class_kind)

    @property
    def node_roles(self) -> list[str]:
        """Their names."""
        arns = [item.peek("principal_arn") for item in self.parts]
        found = [*arns, *(each.body.block("spec").peek("role") for each in self.classes)]
        return [name.rpartition("/")[2] for name in found if name]

    def add(self, cluster: Entry, where: str, of_role: Callable[[str | None], Entry], usual: bool) -> None:
        """`of_role` gives a pool's settings for a node role's name. `usual` asks for a pool to start from."""
        draft = self.inventory.draft
        if draft.adopt:
            if self or usual:
                draft.note(where, karpenter.LEFT_ALONE)
            return
        if self.parts:
            kinds = Counter(self.inventory.use(item).resource.type for item in self.parts)
            listed = ", ".join(f"{kind} ({count})" for kind, count in sorted(kinds.items()))
            draft.note(where, f"the copy sets up its own Karpenter, with none of the settings of: {listed}")
        for pool in self.pools:
            self._add_pool(cluster, pool, of_role)
        if usual:
            karpenter.add_usual_pool(
                draft, cluster, self.provider, where, **of_role(next(iter(self.node_roles), None))
            )
        if any("provisioner" in pool for pool in cluster["pools"].values()):
            self.provider.make_room(draft, cluster, where)

    def _add_pool(self, cluster: Entry, pool: _Object, of_role: Callable[[str | None], Entry]) -> None:
        self.inventory.use(pool.item)
        if why := self.provider.other_classes.get(pool.class_link.peek("kind") or ""):
            pool.body.remark(f"is left out: {why}")
            return
        link, settings = pool.class_link, Entry()
        link.skip("apiVersion", "group", "kind", "name")
        if own := next((each for each in self.classes if each.name == link.peek("name")), None):
            self.inventory.use(own.item)
            spec = own.body.block("spec")
            settings = overlay(self.provider.read_class(spec, cluster), of_role(spec.peek("role")))
            own.finish()
        else:
            link.remark("this node class is not among these resources, so its settings are not read")
        if karpenter.add_node_pool(self.provider, cluster, pool.name, pool.body.block("spec"), settings):
            pool.finish()
