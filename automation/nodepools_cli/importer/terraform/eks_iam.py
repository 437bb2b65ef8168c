"""What a source's IAM roles say of the roles that a fresh copy gets."""

from nodepools_cli.importer.block import Block
from nodepools_cli.importer.draft import Entry
from nodepools_cli.importer.eks_nodes import NODE_POLICIES
from nodepools_cli.importer.terraform.inventory import Instance, Instances


def role(inventory: Instances, source: Instance, arn: str | None) -> Instance | None:
    """The role with this ARN, if Terraform manages it."""
    return inventory.find(source, arn, inventory.all("aws_iam_role"), "arn") if arn else None


def policies(inventory: Instances, of: Instance) -> list[str]:
    """The managed policies that are attached to a role."""
    found = set(of.texts("managed_policy_arns"))
    for attachment in inventory.all("aws_iam_role_policy_attachment"):
        if of.peek("name") and attachment.peek("role") == of.peek("name"):
            found.add(inventory.use(attachment).text("policy_arn") or "")
    return sorted(found - {""})


def node_role(inventory: Instances, group: Instance) -> Entry:
    """A role that Terraform manages would go with the original, so the copy takes only its policies."""
    arn = group.peek("node_role_arn")
    managed = role(inventory, group, arn)
    if arn and not managed:
        return {"nodeRoleArn": group.text("node_role_arn")}
    group.draft.note(
        "IAM roles of the nodes",
        "each new pool gets a role of its own; check that aws.iamPolicies has its extra policies",
    )
    attached = policies(inventory, managed) if managed else []
    return {"iamPolicies": [policy for policy in attached if not NODE_POLICIES.fullmatch(policy)]}


def pod_role(inventory: Instances, source: Instance, association: Block) -> Entry:
    """A role for Pod Identity trusts no one cluster, so the copy can share it."""
    arn = association.text("role_arn")
    if managed := role(inventory, source, arn):
        source.draft.note(managed.where(), "the copy uses this role too, so Terraform must not destroy it")
    return {"roleArn": arn}
