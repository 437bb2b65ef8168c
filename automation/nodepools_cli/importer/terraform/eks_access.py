"""An EKS cluster's access entries, and its aws-auth ConfigMap."""

from collections.abc import Callable
from typing import Any

from nodepools.spec import yaml_tree
from nodepools_cli.importer import eks_addons
from nodepools_cli.importer.block import Block
from nodepools_cli.importer.draft import Entry
from nodepools_cli.importer.eks_access import Access
from nodepools_cli.importer.terraform.eks_attachments import finish
from nodepools_cli.importer.terraform.inventory import Instance, Instances
from nodepools_cli.importer.terraform.karpenter import Karpenter

_CONFIG_MAPS = ("kubernetes_config_map", "kubernetes_config_map_v1", "kubernetes_config_map_v1_data")
_RESULTS = ("principal_arn", "type", "access_entry_arn", "associated_at")


def _roles_of_groups(inventory: Instances) -> set[str]:
    """The names of the roles of managed groups, Fargate profiles and launch templates."""
    links = [template.block("iam_instance_profile") for template in inventory.all("aws_launch_template")]
    profiles = {link.peek(key) for link in links for key in ("arn", "name")}
    profiles |= {item.peek("iam_instance_profile") for item in inventory.all("aws_launch_configuration")}
    found = [item.peek("node_role_arn") for item in inventory.all("aws_eks_node_group")]
    found += [item.peek("pod_execution_role_arn") for item in inventory.all("aws_eks_fargate_profile")]
    found += [
        item.peek("role")
        for item in inventory.all("aws_iam_instance_profile", None)
        if {item.peek("arn"), item.peek("name")} & profiles - {None}
    ]
    return {name.rpartition("/")[2] for name in found if name}


def _add_entry(
    inventory: Instances, access: Access, entry: Instance, grants: list[Instance]
) -> list[Instance]:
    """Returns the resources that it has read."""
    arn, type_ = entry.peek("principal_arn"), entry.peek("type") or "STANDARD"
    if not arn or ":role/aws-service-role/" in arn:
        return []
    if type_ != "STANDARD":
        entry.skip("user_name", "kubernetes_groups")  # EKS chooses both.
        return [entry] if access.add_nodes(entry, arn, type_) else []
    if inventory.draft.adopt:
        return []
    own = [grant for grant in grants if grant.peek("principal_arn") == arn]
    name = entry.text("user_name")  # Terraform also records the name that EKS chooses.
    principal = {
        "username": None if (name or "").startswith("arn:") else name,
        "groups": sorted(entry.texts("kubernetes_groups")),
        **eks_addons.scoped_policies(own, "policy_arn", "access_scope"),
    }
    access.add(entry, arn, principal)
    return [entry, *own]


def _listed(data: Block, key: str) -> list[Any]:
    """Each key of aws-auth holds a list in YAML."""
    try:
        root = yaml_tree.parse((data.text(key) or "[]").encode(errors="surrogatepass")).root
    except yaml_tree.Unreadable:
        root = None
    if root and isinstance(root.value, list):
        return [item.unquoted or item.plain() for item in root.value]  # An id may start with 0.
    data.note(key, "is not a list in YAML, so it is not carried over")
    return []


def _add_aws_auth(access: Access, item: Instance) -> None:
    data = item.block("data")
    lists = {key: _listed(data, key) for key in ("mapRoles", "mapUsers", "mapAccounts")}
    parsed = Block(lists, item.draft, lambda path: data.where(*path))
    for key, arn_key in (("mapRoles", "rolearn"), ("mapUsers", "userarn")):
        for mapping in parsed.blocks(key):
            access.add_mapping(mapping, arn_key)
    if not item.draft.adopt:
        access.settings["accounts"] = parsed.texts("mapAccounts")
        parsed.note_rest()
        data.note_rest()


def add(
    inventory: Instances, item: Instance, cluster: Entry, belongs: Callable[[Instance], bool], own: Karpenter
) -> None:
    def members(kind: str) -> list[Instance]:
        return [each for each in inventory.all(kind) if each not in replaced and belongs(each)]

    def is_replaced(role: str) -> bool:
        if role in of_groups:
            return True
        return bool(own) and not adopt and (role in own.node_roles or "karpenter" in role.lower())

    adopt, of_groups = inventory.draft.adopt, _roles_of_groups(inventory)
    if adopt and item.block("access_config").peek("authentication_mode") == "CONFIG_MAP":
        return  # It takes no access entry, and aws-auth stays as it is.
    access, replaced = Access(is_replaced), set(() if adopt else own.parts)
    grants = members("aws_eks_access_policy_association")
    read = [
        each
        for entry in members("aws_eks_access_entry")
        for each in _add_entry(inventory, access, entry, grants)
    ]
    maps = [each for kind in _CONFIG_MAPS for each in members(kind)]
    for found in (each for each in maps if each.block("metadata").peek("name") == "aws-auth"):
        _add_aws_auth(access, found if adopt else inventory.use(found))
    for each in () if adopt else read:
        finish(inventory.use(each), cluster, *_RESULTS)
    cluster.setdefault("aws", {})["access"] = access.settings
