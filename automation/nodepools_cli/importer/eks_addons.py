"""What Terraform and eksctl say of EKS add-ons, pod identities and access entries in the same way."""

import re
from collections.abc import Iterable

from nodepools.clouds.eks.wanted_addons import (
    BEFORE_NODES,
    COREDNS,
    EBS_DRIVER,
    EBS_SERVICE_ACCOUNT,
    PREFIX_VARIABLE,
    VPC_CNI,
)
from nodepools.spec import yaml_tree
from nodepools_cli.importer.block import Block
from nodepools_cli.importer.draft import Entry, free_key, pruned

SERVICE_ACCOUNTS = {
    VPC_CNI: "aws-node",
    EBS_DRIVER: EBS_SERVICE_ACCOUNT,
    "aws-efs-csi-driver": "efs-csi-controller-sa",
    "aws-fsx-csi-driver": "fsx-csi-controller-sa",
    "aws-mountpoint-s3-csi-driver": "s3-csi-driver-sa",
    "amazon-cloudwatch-observability": "cloudwatch-agent",
}
SUPPORT_TYPES = {"STANDARD": "standard", "EXTENDED": None}
BLOCK_STORAGE = "becomes addons.blockStorage, which gives the driver a role, and makes gp3 the default class"
OLD_ISSUER = "is not carried over, as it trusts the original's issuer. Give the add-on iamPolicies or roleArn"
EVERY_ROLE = "becomes the boundary of every role that is made"
_ALWAYS_THERE = (*BEFORE_NODES, COREDNS)


def _version(addon: Block, key: str) -> str | None:
    if not (version := addon.text(key)):
        return None
    if re.fullmatch(r"v?\d+\.\d+\.\d+-\S+", version):
        addon.note(key, "pins the add-on; remove its version to have it follow the cluster's")
        return f"v{version.removeprefix('v')}"
    addon.note(key, "is not a whole version, so the add-on gets EKS's default")
    return None


def _values(addon: Block, key: str) -> Entry:
    """EKS takes JSON or YAML."""
    try:
        values = yaml_tree.parse((addon.text(key) or "{}").encode(errors="surrogatepass")).root.plain()
    except yaml_tree.Unreadable:
        values = ""
    if isinstance(values, dict | None):
        return values or {}
    addon.note(key, "is not a map in JSON or YAML, so it is not carried over")
    return {}


def _take_prefixes(values: Entry) -> bool:
    """Remove what `aws.prefixDelegation` stands for, and return whether it was on."""
    if not isinstance(variables := values.get("env"), dict):
        return False
    is_on = str(variables.pop(PREFIX_VARIABLE, "")).lower() == "true"
    if is_on and str(variables.get("WARM_PREFIX_TARGET")) == "1":
        del variables["WARM_PREFIX_TARGET"]
    if not variables:
        del values["env"]
    return is_on


def add_addon(
    cluster: Entry, name: str, addon: Block, version_key: str, values_key: str, role: Entry
) -> None:
    values, role = _values(addon, values_key), pruned(role)
    if name == VPC_CNI and _take_prefixes(values):
        cluster["aws"]["prefixDelegation"] = True
    if name == EBS_DRIVER:
        cluster["addons"] = {"blockStorage": True}
        addon.remark(f"the EBS driver: {BLOCK_STORAGE}")
        if values.get("defaultStorageClass") == {"enabled": True}:
            del values["defaultStorageClass"]
        if role.get("serviceAccount") == EBS_SERVICE_ACCOUNT:
            del role["serviceAccount"]
    comes_anyway = name in (*_ALWAYS_THERE, EBS_DRIVER)
    if values and not comes_anyway:
        addon.note(values_key, "is copied as it is; make any secret in it a `secure:` value")
    entry = pruned({"version": _version(addon, version_key), **role}) | ({"values": values} if values else {})
    if entry or not comes_anyway:
        cluster["aws"].setdefault("addons", {})[name] = entry


def add_identity(cluster: Entry, namespace: str | None, account: str | None, role: Entry) -> None:
    identities = cluster["aws"].setdefault("podIdentities", {})
    key = free_key(account or "identity", identities)
    identities[key] = {"namespace": namespace, "serviceAccount": account, **role}


def scoped_policies(grants: Iterable[Block], arn_key: str, scope_key: str) -> Entry:
    """A principal has one scope here, that of its first policy. No other policy may widen to it."""
    policies: list[str] = []
    first: list[str] | None = None
    for grant in grants:
        scope = grant.block(scope_key)
        limited = scope.choice("type", {"cluster": False, "namespace": True})
        namespaces = sorted(scope.texts("namespaces")) if limited else []
        if limited is None or (limited and not namespaces):
            grant.note(arn_key, "is not carried over, as its scope is not known")
        elif first not in (None, namespaces):
            grant.note(arn_key, "is not carried over, as the principal's first policy has another scope")
        elif arn := grant.text(arn_key):
            first = namespaces
            policies.append(arn.rpartition("/")[2])
    return {"policies": policies, "namespaces": first}
