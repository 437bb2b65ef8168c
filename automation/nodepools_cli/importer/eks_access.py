"""Access entries and aws-auth's mappings as `aws.access`. An entry comes first, as it does in EKS."""

from collections.abc import Callable
from dataclasses import dataclass, field

from nodepools.clouds.eks.cluster_settings import ENTRY_TYPES, mapped_type
from nodepools_cli.importer.block import Block
from nodepools_cli.importer.draft import Entry, pruned
from nodepools_cli.importer.karpenter.eks import NO_AUTO_MODE

_NODE_TYPES = {name: key for key, name in ENTRY_TYPES.items() if key != "standard"}
_NODES = ("system:bootstrappers", "system:nodes")
_OF_A_TYPE = ("eks:kube-proxy-windows", "system:node-proxier")


def _name(arn: str) -> str:
    """aws-auth has a role's ARN without its path."""
    return arn.rpartition("/")[2]


@dataclass
class Access:
    """`is_replaced` says of a node role's name whether the copy's pools get roles in its place.

    A live cluster keeps the access that it has, so only its node roles are written.
    """

    is_replaced: Callable[[str], bool]
    settings: Entry = field(default_factory=dict)
    _seen: dict[tuple[str, str], Entry] = field(default_factory=dict)

    def add(self, source: Block, arn: str, settings: Entry) -> None:
        kind = "users" if ":user/" in arn or arn.endswith(":root") else "roles"
        settings = pruned(settings)
        if (key := (arn.partition("/")[0], _name(arn))) not in self._seen:
            self._seen[key] = settings
            self.settings.setdefault(kind, []).append({"arn": arn, **settings})
        elif settings != self._seen[key]:
            source.remark(f"is not carried over, as {_name(arn)} has an entry already")

    def add_nodes(self, source: Block, arn: str, type_: str | None) -> bool:
        """Take an entry of one of EKS's types other than STANDARD. False if it is of none that is known."""
        if type_ == "EC2":
            source.remark(f"is not carried over: {NO_AUTO_MODE}")
        elif type_ not in _NODE_TYPES:
            return False
        elif not self.is_replaced(_name(arn)):
            self.add(source, arn, {"type": _NODE_TYPES[type_]})
        elif not source.draft.adopt:
            source.remark(f"the node role {_name(arn)} is not listed, as each pool has its own entry")
        return True

    def add_mapping(self, source: Block, arn_key: str) -> None:
        if source.draft.adopt and not (source.peek("username") or "").startswith("system:node:"):
            return
        arn, username, groups = source.text(arn_key), source.text("username"), source.texts("groups")
        if not arn:
            source.unread("username", "groups")
            return
        type_ = mapped_type(username, [*_NODES, *set(groups).intersection(_OF_A_TYPE)])
        if type_ == "standard" or "system:nodes" not in groups:
            if not source.draft.adopt:
                self.add(source, arn, {"username": username, "groups": groups})
            return
        if further := [group for group in groups if group not in (*_NODES, *_OF_A_TYPE)]:
            source.remark(f"a node role takes no further groups: {', '.join(further)}")
        self.add_nodes(source, arn, ENTRY_TYPES[type_])
