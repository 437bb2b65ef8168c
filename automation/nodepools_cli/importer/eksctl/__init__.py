"""A cluster from an eksctl ClusterConfig."""

from pathlib import Path
from typing import Any

from nodepools.spec import UserError, yaml_tree
from nodepools.spec.findings import KeyPath, dotted
from nodepools.spec.hints import printable
from nodepools_cli.importer import karpenter
from nodepools_cli.importer.block import Block
from nodepools_cli.importer.draft import Draft, Entry
from nodepools_cli.importer.eksctl import cluster, groups, iam
from nodepools_cli.importer.karpenter.eks import EKS, NO_AUTO_MODE


def _data(node: yaml_tree.YamlNode) -> Any:
    if isinstance(node.value, dict):
        return {key: _data(item) for key, item in node.value.items()}
    if isinstance(node.value, list):
        return [_data(item) for item in node.value]
    # An unquoted 1.30, or an account id with a leading zero, is kept as it was written.
    lossy = node.unquoted and not isinstance(node.value, bool | None) and node.unquoted != str(node.value)
    return node.unquoted if lossy else node.value


def _config(path: Path) -> tuple[yaml_tree.YamlDocument, dict[str, Any]]:
    """The file and its values. Raises UserError unless it is a ClusterConfig."""
    try:
        document = yaml_tree.read(path)
    except yaml_tree.Unreadable as error:
        raise UserError(f"line {error.line}: {error}") from None
    for keys, line, first in document.duplicates:
        raise UserError(f"line {line}: {printable(dotted(keys))} is also on line {first}; keep one")
    data = _data(document.root)
    if (
        not isinstance(data, dict)
        or data.get("kind") != "ClusterConfig"
        or "eksctl" not in str(data.get("apiVersion"))
    ):
        raise UserError(
            "does not start with an eksctl ClusterConfig (apiVersion: eksctl.io/..., kind: ClusterConfig)"
        )
    return document, data


def _add_karpenter(config: Block, entry: Entry) -> None:
    """eksctl installs the controller, and leaves the NodePools to kubectl."""
    draft, where = config.draft, config.where("karpenter")
    if config.block("autoModeConfig").flag("enabled"):
        config.note("autoModeConfig", NO_AUTO_MODE)
    if not config.data.get("karpenter"):
        return
    if draft.adopt:
        config.note("karpenter", karpenter.LEFT_ALONE)
        return
    config.block("karpenter").skip_defaults(createServiceAccount=True, withSpotInterruptionQueue=True)
    karpenter.add_usual_pool(draft, entry, EKS, where)
    EKS.make_room(draft, entry, where)


def read(path: Path, adopt: bool) -> Draft:
    document, data = _config(path)

    def locate(keys: KeyPath) -> str:
        return f"line {document.root.place(keys).line}, {dotted(keys)}"

    draft = Draft(adopt, zero_is_unset=False)
    config = Block(data, draft, locate)
    config.skip("apiVersion", "kind")
    metadata = config.block("metadata")
    if not (name := metadata.text("name")):
        raise UserError("has no metadata.name. If the file was cut short, get it again")
    if document.ignored_from:
        draft.note(f"line {document.ignored_from}", "only the file's first document is read")
    entry = draft.add_cluster(name, "aws", metadata.text("region"), cluster.settings(config))
    if not adopt:
        cluster.choose_range(config, entry)
        iam.add_addons_and_identities(config, entry)
    for key in ("managedNodeGroups", "nodeGroups"):
        for group in config.blocks(key):
            if not (group_name := group.text("name")):
                raise UserError(f"{group.where()} has no name. If the file was cut short, get it again")
            pool = groups.pool(config, group, group_name, managed=key == "managedNodeGroups")
            draft.add_pool(entry, group_name, group.where(), pool)
    _add_karpenter(config, entry)
    if not entry["pools"]:
        draft.note("managedNodeGroups", "the file has no node groups; check that it is complete")
    config.note_rest("stays as eksctl made it" if adopt else "not carried over", one_by_one=True)
    if adopt:
        draft.note(
            "eksctl",
            "its CloudFormation stacks still hold the adopted groups, their roles and launch templates. "
            "Never delete, scale or upgrade those groups with eksctl again",
        )
    else:
        draft.note(
            "eksctl", "this describes a fresh copy. --adopt takes over the live managed groups instead"
        )
    return draft
