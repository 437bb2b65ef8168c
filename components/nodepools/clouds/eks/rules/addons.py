"""Rules for EKS add-ons, pod identities and the settings that install either."""

from difflib import get_close_matches

from nodepools.clouds.eks.cluster_settings import EksAddon, PodRole
from nodepools.clouds.eks.coredns import coredns_pools, profiles_for
from nodepools.clouds.eks.rules import cni, iam
from nodepools.clouds.eks.wanted_addons import (
    BEFORE_NODES,
    CLOUDWATCH,
    COREDNS,
    EBS_DRIVER,
    EBS_SERVICE_ACCOUNT,
    POD_IDENTITY_AGENT,
    VPC_CNI,
    installs_autoscaler,
    wanted,
)
from nodepools.spec.fields import settings
from nodepools.spec.hints import show
from nodepools.spec.resolved import Cluster
from nodepools.spec.rules.clusters import DNS_LABEL
from nodepools.spec.rules.reporter import At, Reporter

_POOLS = " ".join(f"/pools.*.{key}" for key in ("os", "taints", "count", "autoscale", "aws.amiType"))
_CALL_AWS = (CLOUDWATCH, "external-dns", "aws-fsx-csi-driver")
_COMMON = (
    *(*BEFORE_NODES, COREDNS, EBS_DRIVER, "aws-efs-csi-driver", "aws-mountpoint-s3-csi-driver"),
    *("aws-fsx-csi-driver", "snapshot-controller", CLOUDWATCH, "metrics-server"),
)


def version(report: Reporter, at: At, text: str | None) -> None:
    what = "an add-on's version; write one such as v1.19.2-eksbuild.1"
    report.matches(at, text, r"v\d+\.\d+\.\d+-\S+", what, "bad-version")


def check(cluster: Cluster, report: Reporter) -> None:
    _autoscaler(cluster, report.depends_on("existing addons.clusterAutoscaler pools.*.autoscale"))
    if cluster.spec.existing:
        if cluster.spec.addons.block_storage:
            report.no_effect(
                "addons.blockStorage", "an existing cluster is never changed; remove it", "existing"
            )
        return
    report = report.depends_on("existing")
    if cluster.spec.addons.block_storage:
        _needs_nodes(cluster, report, "addons.blockStorage", EBS_DRIVER)
    for name, addon in cluster.spec.aws.addons.items():
        _addon(cluster, name, addon, report.under("aws", "addons", name))
    cni.check(cluster, report.under(*cni.AT))
    without_a_node(cluster, report)
    _identities(cluster, report.under("aws", "podIdentities"))


def _autoscaler(cluster: Cluster, report: Reporter) -> None:
    if not installs_autoscaler(cluster) and not all(
        each.is_default for each in settings(cluster.spec.autoscaler)
    ):
        why = "no autoscaler is installed; remove it, or set addons.clusterAutoscaler: true"
        report.no_effect("autoscaler", why)


def _needs_nodes(cluster: Cluster, report: Reporter, at: At, name: str) -> None:
    """Without Fargate, CoreDNS has no place either, and the rule for that says so."""
    if not coredns_pools(cluster) and (cluster.spec.aws.fargate or not cluster.pools):
        message = (
            f"{name} has no node to run on, and Fargate gives it no AWS credentials; add a Linux pool that "
            "starts with a node, and has no hard taint but CriticalAddonsOnly"
        )
        report.error("unschedulable-addon", at, message, f"/aws.fargate {_POOLS}")
    elif profiles_for(cluster, "kube-system", {}):
        message = (
            f"a Fargate profile takes all of kube-system, where {name} would get no AWS credentials; narrow "
            "its selector, as with labels: {k8s-app: kube-dns}"
        )
        # Some other add-ons run in a namespace of their own.
        report.add("error" if name == EBS_DRIVER else "warning", "fargate", at, message, "/aws.fargate")


def without_a_node(cluster: Cluster, report: Reporter) -> None:
    """Warn if CloudWatch's operator, which tolerates no taint, has no place. No such cluster is made."""
    addon = cluster.spec.aws.addons.get(CLOUDWATCH)
    if addon is None or "tolerations" in str(addon.values) or profiles_for(cluster, "amazon-cloudwatch", {}):
        return
    homes = [
        pool
        for pool in cluster.pools.values()
        if not (pool.is_windows or any(taint.reserves_node for taint in pool.node_taints))
        and (pool.count or (pool.max and (pool.is_karpenter or installs_autoscaler(cluster))))
    ]
    if coredns_pools(cluster) and not homes:
        message = (
            "its operator tolerates no taint, so it has no node and the add-on never turns active; add a "
            "Linux pool without taints, or values.manager.tolerations"
        )
        report.warning("unschedulable-addon", ("aws", "addons", CLOUDWATCH), message, _POOLS)


def _addon(cluster: Cluster, name: str, addon: EksAddon, report: Reporter) -> None:
    what = "an add-on's name; `aws eks describe-addon-versions` lists them"
    if report.matches("", name, r"[a-z0-9][a-z0-9_-]{0,99}", what, "bad-name") and name not in _COMMON:
        _likely_slip(name, report)
    version(report, "version", addon.version)
    if addon.version and name in cluster.spec.aws.addon_versions:
        report.error("duplicate", "version", f"aws.addonVersions pins {name} too; keep one")
    if name == "metrics-server" and cluster.spec.addons.metrics_server:
        report.error("duplicate", "", "addons.metricsServer installs it too; keep one")
    comes_with_role = name == EBS_DRIVER and cluster.spec.addons.block_storage
    if comes_with_role and addon.values.get("defaultStorageClass") == {"enabled": True}:
        message = "addons.blockStorage makes a default class already; remove one of the two"
        report.error("duplicate", "values.defaultStorageClass", message)
    _role(addon, report)
    _service_account(report, addon.service_account)
    report = report.depends_on("serviceAccount iamPolicies roleArn /addons.blockStorage")
    if name == POD_IDENTITY_AGENT and (addon.has_role or addon.service_account):
        report.no_effect("", "the agent uses its node's role; keep only version and values")
    elif comes_with_role:
        return
    elif addon.has_role and not addon.service_account:
        message = f"a role needs the add-on's service account; add serviceAccount{_example(name)}"
        report.error("missing-key", "serviceAccount", message)
    elif addon.service_account and not addon.has_role:
        report.no_effect("serviceAccount", "it is given no role; add iamPolicies or roleArn, or remove it")
    elif addon.has_role and name not in BEFORE_NODES:
        _needs_nodes(cluster, report, "", name)
    elif name == EBS_DRIVER:
        message = "without a role the driver may never turn active; set addons.blockStorage: true"
        report.warning("no-role", "", message)
    elif name in _CALL_AWS and not addon.has_role and not _has_other_rights(cluster):
        message = f"it calls AWS, and has no right to; add iamPolicies and serviceAccount{_example(name)}"
        report.warning("no-role", "", message, "/aws.podIdentities /pools.*.aws")


def _has_other_rights(cluster: Cluster) -> bool:
    """Whether an add-on may get its rights from its node's role, or from a role that is set up apart."""
    aws, pools = cluster.spec.aws, (pool.spec.aws for pool in cluster.pools.values())
    return bool(aws.pod_identities or aws.oidc_provider) or any(
        own.iam_policies or own.node_role_arn for own in pools
    )


def _example(name: str) -> str:
    known = {
        EBS_DRIVER: EBS_SERVICE_ACCOUNT,
        "aws-efs-csi-driver": "efs-csi-controller-sa",
        VPC_CNI: "aws-node",
        CLOUDWATCH: "cloudwatch-agent",
    }
    return f": {known[name]}" if name in known else ", which `aws eks describe-addon-configuration` names"


def _likely_slip(name: str, report: Reporter) -> None:
    """EKS offers ever more add-ons, so an unknown name counts only when it is all but a common one."""
    if close := get_close_matches(name, _COMMON, 1, 0.85):
        report.warning("unknown-addon", "", f"{show(name)} is not a known add-on; did you mean {close[0]}?")


def _role(given: PodRole, report: Reporter) -> None:
    iam.principal(report, "roleArn", given.role_arn)
    iam.policies(report, given.iam_policies)
    if given.role_arn and given.iam_policies:
        report.no_effect("iamPolicies", "roleArn names a role that is never changed; remove one of the two")


def _service_account(report: Reporter, name: str | None) -> None:
    what = "a service account's name; use lower-case letters, digits, and inner - and ."
    report.matches("serviceAccount", name, rf"(?=.{{1,253}}$){DNS_LABEL}(\.{DNS_LABEL})*", what, "bad-name")


def _identities(cluster: Cluster, report: Reporter) -> None:
    taken = {
        ("kube-system", addon.service_account): f"the add-on {name}"
        for name, addon in wanted(cluster).items()
        if addon.service_account
    }
    if installs_autoscaler(cluster):
        taken["kube-system", "cluster-autoscaler"] = "the autoscaler that is installed"
    for key, identity in cluster.spec.aws.pod_identities.items():
        here, account = report.under(key), (identity.namespace, identity.service_account)
        what = "a namespace; use up to 63 lower-case letters, digits and inner -"
        here.matches("namespace", identity.namespace, rf"(?=.{{1,63}}$){DNS_LABEL}", what, "bad-name")
        _service_account(here, identity.service_account)
        _role(identity, here)
        if not identity.has_role:
            here.error("missing-key", "", "it has no role; add iamPolicies or roleArn", "iamPolicies roleArn")
        if account in taken:
            message = (
                f"{'/'.join(account)} has its role from {taken[account]}, and takes only one; remove this"
            )
            here.error("duplicate", "serviceAccount", message, "namespace")
        taken.setdefault(account, key)
        if profiles_for(cluster, identity.namespace, {}):
            message = "a Fargate profile takes this namespace, and pods there get no Pod Identity; narrow it"
            here.error("fargate", "namespace", message, "/aws.fargate")
