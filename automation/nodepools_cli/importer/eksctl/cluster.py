"""The control plane, network and access of an eksctl ClusterConfig."""

from typing import get_args

from nodepools.clouds.eks.cluster_settings import LogType
from nodepools.spec.generation import minor
from nodepools_cli.importer import eks_addons
from nodepools_cli.importer.block import Block
from nodepools_cli.importer.draft import Entry, unless
from nodepools_cli.importer.eks_access import Access
from nodepools_cli.importer.eks_nodes import SECOND_PROFILE, fargate_selectors
from nodepools_cli.importer.eksctl import iam


def subnets(config: Block, side: str) -> dict[str, Block]:
    """The `private` or `public` subnets, by their zone or by a name of the user's."""
    named = config.block("vpc").block("subnets").block(side)
    return {name: named.block(name) for name in named.data}


def _network(config: Block) -> Entry:
    vpc = config.block("vpc")
    private, public = subnets(config, "private"), subnets(config, "public")
    if any(subnet.data.get("id") for subnet in (*private.values(), *public.values())) or vpc.data.get("id"):
        for block in (vpc, *private.values(), *public.values()):
            if block.data.get("id"):
                block.skip("cidr", "az")  # With an id, eksctl only checks these.
        return {
            "vpcId": vpc.text("id"),
            "privateSubnetIds": [found for subnet in private.values() if (found := subnet.text("id"))],
            "publicSubnetIds": [found for subnet in public.values() if (found := subnet.text("id"))],
        }
    return {
        "cidr": vpc.text("cidr"),
        "zones": config.texts("availabilityZones"),
        "nat": vpc.block("nat").choice("gateway", {"Single": None, "HighlyAvailable": "perZone"}),
    }


def choose_range(config: Block, entry: Entry) -> None:
    """For a new VPC with no range: eksctl's default, or ours if that clashes with another setting."""
    network = entry["aws"]["network"]
    if "cidr" in network and not network["cidr"]:
        why = "eksctl's default, 192.168.0.0/16, clashes with another setting, so ours is used"
        config.draft.guess(entry, ("aws", "network", "cidr"), {"192.168.0.0/16": "", None: why})


def _endpoint(config: Block) -> Entry:
    vpc = config.block("vpc")
    endpoints = vpc.block("clusterEndpoints")
    closed = config.block("privateCluster").flag("enabled")
    if closed:
        config.note("privateCluster", "only the private API endpoint is carried over, not the VPC endpoints")
    if endpoints.flag("privateAccess") is False:
        endpoints.note("privateAccess", "is off; the copy can also be reached from inside its VPC")
    public = endpoints.flag("publicAccess") is not False and not closed
    return {
        "public": unless(public, True),
        "publicCidrs": vpc.texts("publicAccessCIDRs") if public else None,
        "privateCidrs": vpc.texts("extraCIDRs"),
    }


def _access(config: Block) -> Entry:
    adopt, entries = config.draft.adopt, config.block("accessConfig")
    if adopt and entries.peek("authenticationMode") == "CONFIG_MAP":
        return {}  # It takes no access entry, and aws-auth stays as it is.
    groups = (*config.blocks("managedNodeGroups"), *config.blocks("nodeGroups"))
    arns = [group.block("iam").peek("instanceRoleARN") or "" for group in groups]
    gets_ours = bool(config.data.get("karpenter")) and not adopt

    def is_replaced(role: str) -> bool:
        return any(arn.endswith(f"/{role}") for arn in arns) or (gets_ours and "karpenter" in role.lower())

    access = Access(is_replaced)
    for entry in entries.blocks("accessEntries"):
        arn, type_ = entry.peek("principalARN"), entry.peek("type") or "STANDARD"
        if arn and type_ == "STANDARD" and not adopt:
            principal = {
                "username": entry.text("kubernetesUsername"),
                "groups": entry.texts("kubernetesGroups"),
            }
            policies = eks_addons.scoped_policies(entry.blocks("accessPolicies"), "policyARN", "accessScope")
            access.add(entry, arn, principal | policies)
        elif not (arn and access.add_nodes(entry, arn, type_)):
            continue
        entry.skip("principalARN", "type")
    for mapping in config.blocks("iamIdentityMappings"):
        if not adopt and (account := mapping.text("account")):
            access.settings.setdefault("accounts", []).append(account)
        else:
            access.add_mapping(mapping, "arn")
    return access.settings


def _boundary(config: Block) -> str | None:
    roles = config.block("iam")
    if boundary := roles.text("serviceRolePermissionsBoundary"):
        roles.note("serviceRolePermissionsBoundary", eks_addons.EVERY_ROLE)
    iam.skip_boundary(config, roles, "fargatePodExecutionRolePermissionsBoundary")
    return boundary


def _role_policies(config: Block) -> list[str]:
    """eksctl attaches this one unless told not to. Left unsaid, it is attached here where it is needed."""
    if not config.block("iam").flag("vpcResourceControllerPolicy"):
        return []
    return [iam.managed_policy(config, "AmazonEKSVPCResourceController")]


def _fargate(config: Block) -> Entry:
    if config.draft.adopt:
        for profile in config.blocks("fargateProfiles"):
            profile.remark(SECOND_PROFILE)
    return {
        profile.text("name") or f"profile-{number}": {
            "selectors": fargate_selectors(profile, "selectors"),
            "tags": profile.pairs("tags"),
        }
        for number, profile in enumerate(config.blocks("fargateProfiles"), 1)
    }


def settings(config: Block) -> Entry:
    if config.draft.adopt:
        return {"aws": {"access": _access(config), "fargate": _fargate(config)}}
    metadata, kubernetes = config.block("metadata"), config.block("kubernetesNetworkConfig")
    version = metadata.text("version")
    if version and not minor(version):
        metadata.note("version", "is not a version number, so it is not carried over")
    logging = config.block("cloudWatch").block("clusterLogging")
    logs = logging.texts("enableTypes")
    kubernetes.skip_defaults(ipFamily="IPv4")
    return {
        "version": version if minor(version or "") else None,
        "tags": metadata.pairs("tags"),
        "aws": {
            "network": _network(config) | {"serviceCidr": kubernetes.text("serviceIPv4CIDR")},
            "endpoint": _endpoint(config),
            "logs": list(get_args(LogType)) if {"*", "all"} & set(logs) else logs,
            "logRetentionDays": logging.whole("logRetentionInDays") or None,
            "permissionsBoundaryArn": _boundary(config),
            "clusterRolePolicies": _role_policies(config),
            "supportType": config.block("upgradePolicy").choice("supportType", eks_addons.SUPPORT_TYPES),
            "secretsKmsKeyArn": config.block("secretsEncryption").text("keyARN"),
            "oidcProvider": config.block("iam").flag("withOIDC") or None,
            "access": _access(config),
            "fargate": _fargate(config),
        },
    }
