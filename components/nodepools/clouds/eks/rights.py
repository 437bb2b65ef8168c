"""Whether our own calls can sign in as the provider, and what IAM says that this identity may not do."""

import asyncio
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import partial
from itertools import starmap
from typing import Any

from nodepools.clouds.eks import cluster_role, network, shrink, wanted_addons
from nodepools.clouds.eks.groups import pool_stem
from nodepools.clouds.eks.karpenter.release import NAME as KARPENTER
from nodepools.clouds.eks.launch_template import TEMPLATE_TYPE
from nodepools.clouds.eks.sdk import Sdk
from nodepools.discovery.changes import Changes
from nodepools.discovery.live import LivePool
from nodepools.discovery.lookups import Lookups
from nodepools.discovery.names import logical
from nodepools.discovery.work import Work
from nodepools.problem import Problem
from nodepools.spec import UserError
from nodepools.spec.generation import minor

Need = tuple[str, str]
"""An action, and the ARN of the resource that it is for."""
_ANY_DEPLOYER = ("eks:CreateNodegroup", "eks:UpdateClusterConfig", "autoscaling:UpdateAutoScalingGroup")
_SIMULATOR = "iam/getPrincipalPolicySimulation:getPrincipalPolicySimulation"
_NETWORK = {"CreateVpc": "vpc", "CreateInternetGateway": "internet-gateway", "AllocateAddress": "elastic-ip"}
_CLUSTER_CONFIG = ("aws.endpoint.public", "aws.endpoint.private", "aws.logs")
_PARTS = {"aws.fargate": "eks:CreateFargateProfile", "aws.podIdentities": "eks:CreatePodIdentityAssociation"}


async def check_sign_in(sdk: Sdk, key: str, provider_arn: str) -> list[Problem]:
    try:
        ours = (await sdk.call("sts", "get_caller_identity"))["Arn"]
    except UserError as error:
        reason = f"its provider is signed in, but nodepools' own calls to AWS cannot sign in: {error}"
        return [Problem("sign-in", key, reason, "check the AWS credentials")]
    if _without_session(ours) == _without_session(provider_arn):
        return []
    reason = f"its provider is {provider_arn}, but nodepools' own calls to AWS would be {ours}"
    return [Problem("sign-in", key, reason, "leave only one set of AWS credentials in the environment")]


def _without_session(arn: str) -> str:
    return arn.rpartition("/")[0] if ":assumed-role/" in arn else arn


def _arn(changes: Changes, caller: str, service: str, resource: str) -> str:
    _, partition, _, _, account, _ = caller.split(":", 5)
    region = "" if service == "iam" else changes.cluster.spec.region
    return f"arn:{partition}:{service}:{region}:{account}:{resource}"


def to_build(work: Work, caller: str, *, names_are_known: bool) -> Iterator[Need]:
    """The chief writes on the cluster, and for what is new. In doubt, one is left out."""
    changes, cluster = work.changes, work.changes.cluster
    arn = partial(_arn, changes, caller)
    itself = arn("eks", f"cluster/{cluster.name}")

    def for_role(stem: str) -> Iterator[Need]:
        name = logical(stem, cluster.owner)
        if names_are_known and changes.state.get("aws:iam/role:Role", name) is None:
            role = arn("iam", f"role/{name}-0000000")  # Pulumi adds seven random digits.
            yield from ((f"iam:{verb}", role) for verb in ("CreateRole", "AttachRolePolicy", "PassRole"))

    if work.makes_cluster:
        yield from (("eks:CreateCluster", itself), *for_role(cluster_role.STEM))
        if wanted_addons.wanted(cluster):
            yield "eks:CreateAddon", itself
        if network.is_made(cluster) and not changes.state.get(
            "aws:ec2/vpc:Vpc", logical("vpc", cluster.owner)
        ):
            yield from ((f"ec2:{action}", arn("ec2", f"{kind}/*")) for action, kind in _NETWORK.items())
    elif changes.live and not cluster.spec.existing:
        if cluster.spec.version and minor(cluster.spec.version) > minor(changes.live.version):
            yield "eks:UpdateClusterVersion", itself
        if any(old != new for old, new in map(work.before_and_after, _CLUSTER_CONFIG)):
            yield "eks:UpdateClusterConfig", itself
    for path, action in _PARTS.items():
        before, after = work.before_and_after(path)
        if {*(after or ())} - {*(before or ())}:
            yield action, itself
    queue = logical(KARPENTER, cluster.owner)
    if cluster.has_karpenter and changes.state.get("aws:sqs/queue:Queue", queue) is None:
        yield from (("eks:CreatePodIdentityAssociation", itself), *for_role(KARPENTER))
        if names_are_known:
            rule = arn("events", f"rule/{logical(f'{KARPENTER}-spot', cluster.owner)}-0000000")
            yield from (("events:PutRule", rule), ("events:PutTargets", rule))
            yield "sqs:CreateQueue", arn("sqs", f"{queue}-0000000")
    for change in (each for each in changes.pools.values() if each.live is None):
        pool = change.pool
        if not pool.is_karpenter and changes.state.get(TEMPLATE_TYPE, change.name) is None:
            yield "ec2:CreateLaunchTemplate", arn("ec2", "launch-template/*")
        if pool.kind == "eks":
            yield "eks:CreateNodegroup", itself
        elif pool.kind == "eks_self":
            group = f"autoScalingGroup:*:autoScalingGroupName/{pool.cloud_name}"
            yield "autoscaling:CreateAutoScalingGroup", arn("autoscaling", group)
        if not pool.spec.aws.node_role_arn:
            yield from (("eks:CreateAccessEntry", itself), *for_role(pool_stem(pool)))


async def on_live_pools(sdk: Sdk, changes: Changes, renewed: Collection[str]) -> list[Need]:
    """`renewed` has the pool keys of a `nodes replace`."""
    drains, found = changes.cluster.spec.drain.enabled, list[Need]()
    for old in (pool for pool in changes.to_delete if not pool.is_karpenter):
        found += _on(
            old, "eks:DeleteNodegroup" if old.kind == "eks" else "autoscaling:DeleteAutoScalingGroup"
        )
        found += _to_drain(old) if drains and not old.failed else []
    for key, change in changes.pools.items():
        if (pool := change.live) is None or pool.is_karpenter:
            continue
        if change.rolls:
            found += _on(pool, "eks:UpdateNodegroupVersion", "eks:DescribeUpdate")
        if key in renewed or (change.excess_nodes and drains):
            found += _to_remove_nodes(pool, await shrink.describe_group(sdk, pool))
    for waves in filter(None, (change.waves for change in changes.pools.values())):
        for old in waves.old:
            if not old.failed and (group := await shrink.find_group(sdk, old)):
                found += _to_remove_nodes(old, group)
    return found


def _on(pool: LivePool, *actions: str) -> list[Need]:
    return [(action, pool.raw["arn"]) for action in actions]


def _to_drain(pool: LivePool) -> list[Need]:
    """To tag the pool, and to change its bounds."""
    if pool.kind == "eks":
        return _on(pool, "eks:TagResource", "eks:UpdateNodegroupConfig", "eks:DescribeUpdate")
    return _on(pool, "autoscaling:CreateOrUpdateTags", "autoscaling:UpdateAutoScalingGroup")


def _to_remove_nodes(pool: LivePool, group: Mapping[str, Any]) -> Iterator[Need]:
    yield from _to_drain(pool)
    yield from _on(pool, "eks:UntagResource" if pool.kind == "eks" else "autoscaling:DeleteTags")
    arn = group["AutoScalingGroupARN"]
    yield "autoscaling:TerminateInstanceInAutoScalingGroup", arn
    suspended = {process["ProcessName"] for process in group.get("SuspendedProcesses", ())}
    if len(group["AvailabilityZones"]) > 1 and "AZRebalance" not in suspended:
        yield from (("autoscaling:SuspendProcesses", arn), ("autoscaling:CreateOrUpdateTags", arn))


async def lacking(
    sdk: Sdk, lookups: Lookups, changes: Changes, caller: str, needed: Iterable[Need]
) -> list[Problem]:
    """Those that IAM's simulator denies for certain. None if we may not ask it.

    A preview by someone who may only read lacks none, because someone else will deploy it.
    """
    resources = defaultdict[str, list[str]](list)
    for action, resource in dict.fromkeys(needed):
        resources[action].append(resource)

    async def is_allowed(action: str, arns: list[str]) -> bool:
        """One at a time, since IAM takes together only actions that have the same types of resource."""
        query = {"policySourceArn": principal, "actionNames": [action], "resourceArns": arns}
        return bool((await lookups.find(_SIMULATOR, query) or {}).get("allAllowed", True))

    async def is_denied(action: str) -> bool:
        """The provider's look-up leaves out what it is that denies."""
        request = {"PolicySourceArn": principal, "ActionNames": [action], "ResourceArns": resources[action]}
        found = await sdk.call("iam", "simulate_principal_policy", **request)
        return any(map(_is_certain_denial, found["EvaluationResults"]))

    try:
        principal = await issuer(lookups, caller)
        answers = await asyncio.gather(*starmap(is_allowed, resources.items()))
        doubted = sorted(action for action, allowed in zip(resources, answers, strict=True) if not allowed)
        if doubted and changes.run.is_preview:
            cluster = [_arn(changes, caller, "eks", f"cluster/{changes.cluster.name}")]
            writes = any(":Describe" not in action for action in resources.keys() - doubted)
            if not (writes or any([await is_allowed(action, cluster) for action in _ANY_DEPLOYER])):
                return []
        denied = [action for action in doubted if await is_denied(action)]
    except UserError:
        return []
    if not denied:
        return []
    reason = f"{principal} may not call {', '.join(denied)}, as this run needs"
    return [Problem("cloud-rights", changes.cluster.key, reason, "allow that, or sign in as someone who may")]


async def issuer(lookups: Lookups, caller: str) -> str:
    """The caller as IAM names it. A session's ARN lacks its role's path."""
    return str((await lookups.find("iam/getSessionContext:getSessionContext", {"arn": caller}))["issuerArn"])


def _is_certain_denial(result: Mapping[str, Any]) -> bool:
    """Not if it hangs on a condition. The simulator may not tell of those of a boundary or organization."""
    for part in (result, *result.get("ResourceSpecificResults", ())):
        limits = part.get("OrganizationsDecisionDetail", {}) | part.get(
            "PermissionsBoundaryDecisionDetail", {}
        )
        if part.get("MissingContextValues") or not all(limits.values()):
            return False
    return bool(result["EvalDecision"] != "allowed")
