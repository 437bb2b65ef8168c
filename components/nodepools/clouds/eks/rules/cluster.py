"""Rules that only an EKS cluster has."""

import re
from datetime import date

from nodepools.clouds.eks.cluster_settings import ENTRY_TYPES, AwsCluster, Principal
from nodepools.clouds.eks.definition import STANDARD_SUPPORT_ENDS
from nodepools.clouds.eks.rules import addons, endpoint, iam, system_pods
from nodepools.clouds.eks.rules import network as eks_network
from nodepools.clouds.eks.wanted_addons import installs_autoscaler, scaled_pools
from nodepools.spec.generation import minor
from nodepools.spec.hints import show
from nodepools.spec.resolved import Cluster, Pool
from nodepools.spec.rules import tags
from nodepools.spec.rules.reporter import Reporter

_OWN_PREFIXES = ("system:", "eks:", "aws:", "amazon:", "iam:")
_RETENTION_DAYS = (
    *(1, 3, 5, 7, 14, 30, 60, 90, 120, 150, 180, 365, 400, 545, 731),
    *(1096, 1827, 2192, 2557, 2922, 3288, 3653),
)


def check(cluster: Cluster, report: Reporter) -> None:
    aws, block = cluster.spec.aws, report.under("aws")
    eks_network.check(cluster, report)
    iam.principal(block, "assumeRoleArn", aws.assume_role_arn)
    what = "a policy's ARN, such as arn:aws:iam::111122223333:policy/boundary"
    block.matches("permissionsBoundaryArn", aws.permissions_boundary_arn, iam.POLICY, what)
    iam.policies(block, aws.cluster_role_policies, ours=1, key="clusterRolePolicies")
    iam.check_accounts(cluster, report)
    _security_groups(aws, block.under("securityGroups"))
    _principals(cluster, block.under("access"))
    _fargate(cluster, block.under("fargate"))
    _autoscalers(cluster, report)
    system_pods.check(cluster, report)
    addons.check(cluster, report)
    if not cluster.spec.existing:
        endpoint.check(cluster, block.under("endpoint"))
        _control_plane(aws, block)
        _secrets_key(cluster, block)
        _log_retention(aws, block)
        _support_type(cluster, block)


def _autoscalers(cluster: Cluster, report: Reporter) -> None:
    """Cluster Autoscaler and Karpenter leave each other's nodes alone, but both answer a Pending pod."""

    def hard_taints(pool: Pool) -> set[str]:
        return {str(taint) for taint in pool.node_taints if taint.hard}

    scaled, report = scaled_pools(cluster), report.depends_on("pools.*.provisioner")
    if cluster.spec.addons.cluster_autoscaler is False and scaled:
        message = "autoscale does nothing on EKS without an autoscaler; remove this, unless you run your own"
        report.warning("no-autoscaler", "addons.clusterAutoscaler", message)
    ours = [pool for pool in cluster.pools.values() if pool.is_karpenter and pool.max]
    rivals = [(f"Karpenter's pool {pool.key}", hard_taints(pool)) for pool in ours]
    if any(role.entry_type == "EC2_LINUX" for role in cluster.spec.aws.access.roles):
        rivals.append(("any Karpenter of your own", set()))
    for pool in scaled if installs_autoscaler(cluster) else ():
        rival = next((name for name, taints in rivals if taints == hard_taints(pool)), None)
        if rival and pool.max and not pool.is_windows:
            message = (
                f"Cluster Autoscaler grows this pool, and {rival} may add a node for the same Pending pod; "
                "give this pool a taint of its own, or a fixed count"
            )
            of_pools = "pools.*.taints pools.*.os pools.*.aws.kubeletArgs"
            report.warning("two-autoscalers", ("pools", pool.key, "autoscale"), message, of_pools)


def key_region(cluster: Cluster, report: Reporter, at: str, key: str | None) -> None:
    """EKS and EBS use only a KMS key of their own region."""
    found = re.match(r"arn:aws[a-z-]*:kms:([a-z0-9-]+):", key or "")
    if found and found[1] != cluster.spec.region:
        message = f"this key is in {found[1]}; use one in the cluster's region, {cluster.spec.region}"
        report.error("bad-id", at, message, "/region")


def _secrets_key(cluster: Cluster, report: Reporter) -> None:
    at, arn = "secretsKmsKeyArn", cluster.spec.aws.secrets_kms_key_arn
    what = "a KMS key's ARN, such as arn:aws:kms:us-east-1:111122223333:key/ID"
    if arn and ":alias/" in arn:
        message = (
            "EKS reports an alias as its key, so the next deployment would see a changed key; write the "
            "key's ARN, which `aws kms describe-key --key-id ALIAS` shows"
        )
        report.error("bad-id", at, message)
    elif report.matches(at, arn, r"arn:aws[a-z-]*:kms:[a-z0-9-]+:\d{12}:key/\S+", what):
        key_region(cluster, report, at, arn)


def _log_retention(aws: AwsCluster, report: Reporter) -> None:
    if (days := aws.log_retention_days) is None:
        return
    if days not in _RETENTION_DAYS:
        message = f"CloudWatch does not take {days}; use one of {', '.join(map(str, _RETENTION_DAYS))}"
        report.error("out-of-range", "logRetentionDays", message)
    elif not aws.logs:
        report.no_effect("logRetentionDays", "no log is sent; remove it, or list some in aws.logs", "logs")


def _support_type(cluster: Cluster, report: Reporter) -> None:
    version = minor(cluster.spec.version or "")
    if (
        cluster.spec.aws.support_type == "standard"
        and STANDARD_SUPPORT_ENDS.get(version, date.max) < date.today()
    ):
        message = (
            f"{cluster.spec.version} is past standard support, so EKS refuses this or upgrades the cluster "
            "by itself; raise version first"
        )
        report.warning("support-type", "supportType", message, "/version")


def _control_plane(aws: AwsCluster, report: Reporter) -> None:
    what = 'an account\'s id; write its 12 digits in quotes, such as "012345678901"'
    report.all_match("access.accounts", aws.access.accounts, r"\d{12}", what)
    for name, version in aws.addon_versions.items():
        addons.version(report, ("addonVersions", name), version)


def _security_groups(aws: AwsCluster, report: Reporter) -> None:
    for name, group in aws.security_groups.items():
        what = "a name for a group; use up to 100 letters, digits, -, _ and ., not starting with sg-"
        report.matches((name,), name, r"(?!sg-)[\w.-]{1,100}", what, "bad-name")
        for index, rule in enumerate(group.ingress):
            here = report.under(name, "ingress", index)
            if here.within("port", rule.port, 0, 65535):
                here.within("toPort", rule.to_port, rule.port, 65535)
            if not (rule.cidrs or rule.source_security_groups):
                message = "no source is listed; add cidrs or sourceSecurityGroups, or remove the rule"
                here.error("network", "cidrs", message, "cidrs sourceSecurityGroups")
            eks_network.check_groups(aws, here, "sourceSecurityGroups", rule.source_security_groups)
            for at, text in here.distinct("cidrs", rule.cidrs):
                eks_network.source(here, at, text)


def _principals(cluster: Cluster, report: Reporter) -> None:
    aws, seen = cluster.spec.aws, set()
    for key, principals in (("roles", aws.access.roles), ("users", aws.access.users)):
        for index, principal in enumerate(principals):
            here, arn = report.under(key, index), principal.arn
            if iam.principal(here, "arn", arn, key.removesuffix("s")):
                if arn in seen:
                    here.error("duplicate", "arn", f"{show(arn)} is listed twice; join the two entries")
                elif ":role/aws-service-role/" in arn:
                    here.error(
                        "access", "arn", f"EKS refuses the service-linked {show(arn)}; use another role"
                    )
                elif arn == aws.assume_role_arn and not principal.is_for_nodes:
                    message = (
                        "this role makes the cluster, and is its administrator already; remove the entry"
                    )
                    here.warning("access", "arn", message)
            seen.add(arn)
            if not principal.is_for_nodes:
                _identity(principal, here.depends_on("type username groups"))
            elif key == "users":
                here.error("access", "arn", "nodes join with a role, not as a user; list it under roles")
            else:
                _node_role(cluster, principal, here)


def _node_role(cluster: Cluster, role: Principal, report: Reporter) -> None:
    given = {"policies": role.policies, "namespaces": role.namespaces}
    if role.type != "standard":
        given |= {"username": (role.username,) if role.username else (), "groups": role.groups}
    for key in filter(given.get, given):
        report.error("access", key, f"EKS gives nodes their rights itself, and takes no {key}; remove it")
    if role.arn == cluster.spec.aws.assume_role_arn:
        message = "this role also signs in to the cluster, and EKS lets no node use such a role; use another"
        report.error("access", "arn", message)
    for pool in cluster.pools.values():
        needed = "windowsNodes" if pool.is_windows else "linuxNodes"
        if pool.spec.aws.node_role_arn == role.arn and role.entry_type != ENTRY_TYPES[needed]:
            message = f"pool {pool.key} has this role too, and needs the type {needed}; use two roles"
            report.error("access", "arn", message, "/pools.*.os /pools.*.aws.amiType")


def _identity(principal: Principal, report: Reporter) -> None:
    if (principal.username or "").startswith("system:node:"):
        message = "EKS refuses this name; for a node role, write only its arn and a type such as linuxNodes"
        report.error("access", "username", message)
        return
    if (principal.username or "").startswith(_OWN_PREFIXES):
        message = f"{show(principal.username)} is refused; start with none of {', '.join(_OWN_PREFIXES)}"
        report.error("access", "username", message)
    for at, group in report.distinct("groups", principal.groups):
        if group.startswith("system:") and group != "system:masters":
            report.error("access", at, f"EKS refuses the group {show(group)}; use one without system:")
    what = "an access policy; write one such as AmazonEKSViewPolicy"
    pattern = r"(arn:aws[a-z-]*:eks::aws:cluster-access-policy/)?[A-Za-z]\w+"
    report.all_match("policies", principal.policies, pattern, what)
    for at, name in report.distinct("namespaces", principal.namespaces):
        what = "a namespace; use up to 63 lower-case letters, digits and -, and perhaps a last *"
        report.matches(at, name, r"[a-z0-9][a-z0-9-]{0,62}\*?", what, "bad-name")
    if principal.namespaces and "system:masters" in principal.groups:
        message = "system:masters holds in the whole cluster; remove it, and list AmazonEKSAdminPolicy"
        report.error("access", "namespaces", message)
    elif principal.namespaces and not principal.policies:
        report.no_effect("namespaces", "it limits only policies, and none is listed; add one", "policies")


def _fargate(cluster: Cluster, report: Reporter) -> None:
    network = cluster.spec.aws.network
    for name, profile in cluster.spec.aws.fargate.items():
        here = report.under(name)
        what = "a profile's name; use up to 63 letters, digits, - and _, not starting with eks-"
        here.matches("", name, r"(?!eks-)[A-Za-z0-9][\w-]{0,62}", what, "bad-name")
        tags.check(cluster.cloud, profile.tags, here, len(cluster.tags | profile.tags))
        if network.vpc_id and not (network.private_subnet_ids or cluster.spec.existing):
            message = "Fargate runs in private subnets only; add aws.network.privateSubnetIds"
            here.error("network", "", message, "/existing /aws.network")
        if cluster.spec.region.startswith("us-gov-"):
            here.warning("fargate", "", "EKS may not offer Fargate in GovCloud; use a pool", "/region")
        if not profile.selectors:
            here.error(
                "fargate", "selectors", "there is no selector; add such as {namespace: default}", "selectors"
            )
        here.at_most("selectors", len(profile.selectors), 5, "selectors")
        for index, selector in enumerate(profile.selectors):
            what = "a namespace; use up to 63 lower-case letters, digits, -, * and ?"
            here.matches(
                ("selectors", index, "namespace"), selector.namespace, "[a-z0-9*?-]{1,63}", what, "bad-name"
            )
            here.at_most(("selectors", index, "labels"), len(selector.labels), 5, "labels")
            for key, value in selector.labels.items():
                if not (
                    re.fullmatch(r"[\w./*?-]+", key, re.A) and re.fullmatch(r"[\w.*?-]{0,63}", value, re.A)
                ):
                    message = (
                        f"no pod can have {show(key)}: {show(value)}; use letters, digits, -, _, ., * and ?"
                    )
                    here.error("bad-label", ("selectors", index, "labels", key), message)
