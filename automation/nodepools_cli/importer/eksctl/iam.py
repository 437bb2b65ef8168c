"""The IAM of an eksctl ClusterConfig: the policies of its switches, and the add-ons and pods with roles."""

from nodepools.clouds.eks.rules.iam import partition
from nodepools.clouds.eks.wanted_addons import EBS_DRIVER, VPC_CNI
from nodepools_cli.importer import eks_addons
from nodepools_cli.importer.block import Block
from nodepools_cli.importer.draft import Entry

EBS_POLICY = "service-role/AmazonEBSCSIDriverPolicy"
_EFS_POLICY = "service-role/AmazonEFSCSIDriverPolicy"
_MANAGED = {
    "imageBuilder": "AmazonEC2ContainerRegistryPowerUser",
    "cloudWatch": "CloudWatchAgentServerPolicy",
    "xRay": "AWSXRayDaemonWriteAccess",
    "ebs": EBS_POLICY,
    "ebsCSIController": EBS_POLICY,
    "efs": _EFS_POLICY,
    "efsCSIController": _EFS_POLICY,
}
_RECOMMENDED = {
    VPC_CNI: ["AmazonEKS_CNI_Policy"],
    EBS_DRIVER: [],
    "aws-efs-csi-driver": [_EFS_POLICY],
    "amazon-cloudwatch-observability": ["CloudWatchAgentServerPolicy"],
}


def managed_policy(config: Block, name: str) -> str:
    region = config.block("metadata").peek("region") or ""
    return f"arn:{partition(region) or 'aws'}:iam::aws:policy/{name}"


def switched_on(config: Block, switches: Block, but: str = "") -> list[str]:
    """The policies for `withAddonPolicies` or `wellKnownPolicies`, `but` the switch that the caller reads."""
    policies = []
    for key in switches.data:
        if key == but or not switches.flag(key):
            continue
        if key in _MANAGED:
            policies.append(managed_policy(config, _MANAGED[key]))
        if key == "efs":
            switches.note(key, "becomes AWS's policy for the EFS driver, which allows less than eksctl's")
        elif key == "autoScaler":
            switches.note(key, "is left out; the autoscaler that comes with an autoscaled pool has a role")
        elif key not in _MANAGED:
            switches.note(key, "has no managed policy; make one, and list it in iamPolicies")
    return policies


def skip_boundary(config: Block, role: Block, key: str) -> None:
    """The cluster's boundary is on every role. Another one stays unread."""
    if not config.draft.adopt:
        role.skip_defaults(**{key: config.block("iam").peek("serviceRolePermissionsBoundary")})


def _role(config: Block, association: Block) -> Entry:
    if association.flag("createServiceAccount"):
        association.note("createServiceAccount", "is not carried over; make the service account yourself")
    if arn := association.text("roleARN"):
        return {"roleArn": arn}
    skip_boundary(config, association, "permissionsBoundaryARN")
    known = switched_on(config, association.block("wellKnownPolicies"))
    return {"iamPolicies": list(dict.fromkeys([*association.texts("permissionPolicyARNs"), *known]))}


def _addon_role(config: Block, addon: Block, name: str) -> Entry:
    """A role that eksctl would make for the service account's token comes through Pod Identity instead."""
    if association := addon.block("podIdentityAssociations"):
        association.skip_defaults(namespace="kube-system")
        return {"serviceAccount": association.text("serviceAccountName"), **_role(config, association)}
    if addon.text("serviceAccountRoleARN"):
        addon.note("serviceAccountRoleARN", eks_addons.OLD_ISSUER)
    if name not in eks_addons.SERVICE_ACCOUNTS:
        return {}
    skip_boundary(config, addon, "permissionsBoundary")
    switches, own = addon.block("wellKnownPolicies"), "ebsCSIController" if name == EBS_DRIVER else ""
    switches.skip(own)
    policies = [*addon.texts("attachPolicyARNs"), *switched_on(config, switches, but=own)]
    if name in _RECOMMENDED and not policies:
        for_all = config.block("addonsConfig").data.get("autoApplyPodIdentityAssociations") is True
        if addon.flag("useDefaultPodIdentityAssociations") or for_all:
            policies = [managed_policy(config, policy) for policy in _RECOMMENDED[name]]
    role = {"serviceAccount": eks_addons.SERVICE_ACCOUNTS[name], "iamPolicies": list(dict.fromkeys(policies))}
    return role if policies else {}


def add_addons_and_identities(config: Block, cluster: Entry) -> None:
    for addon in config.blocks("addons"):
        if name := (addon.text("name") or "").lower():
            addon.choice("resolveConflicts", {"overwrite": None})
            role = _addon_role(config, addon, name)
            eks_addons.add_addon(cluster, name, addon, "version", "configurationValues", role)
    if config.block("addonsConfig").flag("autoApplyPodIdentityAssociations"):
        config.block("addonsConfig").note(
            "autoApplyPodIdentityAssociations",
            f"is followed only for {', '.join(_RECOMMENDED)}; give other add-ons their iamPolicies",
        )
    for association in config.block("iam").blocks("podIdentityAssociations"):
        account = association.text("namespace"), association.text("serviceAccountName")
        if account[1] == "karpenter" and config.data.get("karpenter"):
            association.skip(*association.data)
            association.remark("is not carried over, as the copy's Karpenter gets a role of its own")
        else:
            eks_addons.add_identity(cluster, *account, _role(config, association))
    for group in (*config.blocks("managedNodeGroups"), *config.blocks("nodeGroups")):
        if (switches := group.block("iam").block("withAddonPolicies")).flag("ebs"):
            cluster["addons"] = {"blockStorage": True}
            switches.note("ebs", eks_addons.BLOCK_STORAGE)
