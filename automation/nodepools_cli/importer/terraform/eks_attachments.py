"""What is beside an EKS cluster, such as add-ons and IAM roles, as the settings of its fresh copy."""

from collections.abc import Callable

from nodepools_cli.importer import eks_addons
from nodepools_cli.importer.block import Block
from nodepools_cli.importer.draft import Entry
from nodepools_cli.importer.eks_nodes import NODE_POLICIES
from nodepools_cli.importer.terraform import eks_security_groups
from nodepools_cli.importer.terraform.inventory import Instance, Instances

_CLUSTER_POLICY = ":aws:policy/AmazonEKSClusterPolicy"
_RESULTS = ("cluster_name", "region", "created_at", "modified_at")


def _role(inventory: Instances, source: Instance, arn: str | None) -> Instance | None:
    """The role with this ARN, if Terraform manages it."""
    return inventory.find(source, arn, inventory.all("aws_iam_role"), "arn") if arn else None


def _policies(inventory: Instances, of: Instance) -> list[str]:
    """The managed policies that are attached to a role."""
    found = set(of.texts("managed_policy_arns"))
    for attachment in inventory.all("aws_iam_role_policy_attachment"):
        if of.peek("name") and attachment.peek("role") == of.peek("name"):
            found.add(inventory.use(attachment).text("policy_arn") or "")
    return sorted(found - {""})


def node_role(inventory: Instances, group: Instance) -> Entry:
    """A role that Terraform manages would go with the original, so the copy takes only its policies."""
    arn = group.peek("node_role_arn")
    managed = _role(inventory, group, arn)
    if arn and not managed:
        return {"nodeRoleArn": group.text("node_role_arn")}
    group.draft.note(
        "IAM roles of the nodes",
        "each new pool gets a role of its own; check that aws.iamPolicies has its extra policies",
    )
    attached = _policies(inventory, managed) if managed else []
    return {"iamPolicies": [policy for policy in attached if not NODE_POLICIES.fullmatch(policy)]}


def karpenter_role(inventory: Instances, name: str | None) -> Entry:
    """A Karpenter pool's settings, given the name of the original's node role."""
    roles = [role for role in inventory.all("aws_iam_role") if name and role.peek("name") == name]
    attached = _policies(inventory, roles[0]) if roles else []
    return {"aws": {"iamPolicies": [policy for policy in attached if not NODE_POLICIES.fullmatch(policy)]}}


def _pod_role(inventory: Instances, source: Instance, association: Block) -> Entry:
    """A role for Pod Identity trusts no one cluster, so the copy can share it."""
    arn = association.text("role_arn")
    if managed := _role(inventory, source, arn):
        managed.remark("the copy uses this role too, so Terraform must not destroy it")
    return {"roleArn": arn}


def finish(item: Instance, cluster: Entry, *results: str) -> None:
    """Tags need no note while they are among the cluster's, which reach all its resources."""
    for key in ("tags", "tags_all"):
        if isinstance(tags := item.data.get(key), dict) and all(
            cluster["tags"].get(name) == value for name, value in tags.items()
        ):
            item.skip(key)
    item.skip(*_RESULTS, *results)
    item.note_rest()


def _addon_role(inventory: Instances, addon: Instance, name: str) -> Entry:
    if association := addon.block("pod_identity_association"):
        account = association.text("service_account")
        return {"serviceAccount": account, **_pod_role(inventory, addon, association)}
    if not (arn := addon.text("service_account_role_arn")):
        return {}
    role, account = _role(inventory, addon, arn), eks_addons.SERVICE_ACCOUNTS.get(name)
    if role and account and (policies := _policies(inventory, role)):
        addon.note("service_account_role_arn", "a new role gets its managed policies, through Pod Identity")
        return {"serviceAccount": account, "iamPolicies": policies}
    addon.note("service_account_role_arn", eks_addons.OLD_ISSUER)
    return {}


def _add_addon(inventory: Instances, addon: Instance, cluster: Entry) -> None:
    if name := addon.text("addon_name"):
        role = _addon_role(inventory, addon, name)
        eks_addons.add_addon(cluster, name, addon, "addon_version", "configuration_values", role)
    steering = ("preserve", "resolve_conflicts", "resolve_conflicts_on_create")
    addon.choice("resolve_conflicts_on_update", {"OVERWRITE": None})
    finish(addon, cluster, *steering)


def add(inventory: Instances, item: Instance, cluster: Entry, belongs: Callable[[Instance], bool]) -> None:
    def members(kind: str) -> list[Instance]:
        return list(filter(belongs, inventory.all(kind)))

    for addon in map(inventory.use, members("aws_eks_addon")):
        _add_addon(inventory, addon, cluster)
    for association in map(inventory.use, members("aws_eks_pod_identity_association")):
        account = association.text("namespace"), association.text("service_account")
        eks_addons.add_identity(cluster, *account, _pod_role(inventory, association, association))
        finish(association, cluster, "association_arn", "association_id", "external_id")
    for group in members("aws_cloudwatch_log_group"):
        if group.peek("name") == f"/aws/eks/{item.peek('name')}/cluster":
            cluster["aws"]["logRetentionDays"] = inventory.use(group).whole("retention_in_days") or None
            group.skip_defaults(log_group_class="STANDARD")
            finish(group, cluster, "name", "name_prefix", "skip_destroy")
    role = _role(inventory, item, item.peek("role_arn"))
    attached = _policies(inventory, role) if role else []
    cluster["aws"]["clusterRolePolicies"] = [arn for arn in attached if not arn.endswith(_CLUSTER_POLICY)]
    if role and (boundary := role.text("permissions_boundary")):
        cluster["aws"]["permissionsBoundaryArn"] = boundary
        role.note("permissions_boundary", eks_addons.EVERY_ROLE)
    cluster["aws"]["endpoint"]["privateCidrs"] = eks_security_groups.endpoint_ranges(inventory, item)
