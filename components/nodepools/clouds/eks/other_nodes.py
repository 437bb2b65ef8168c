"""Keeps a node role's access entry from being deleted while nodes from elsewhere may sign in with it."""

from collections.abc import Awaitable, Callable

from nodepools.clouds.eks import access
from nodepools.discovery import names
from nodepools.discovery.changes import Changes
from nodepools.kube import objects
from nodepools.kube.client import Kube
from nodepools.kube.credential import Credential
from nodepools.problem import Problem
from nodepools.run.report import WorkloadProblem
from nodepools.spec import UserError
from nodepools.spec.grants import at, each

_REQUEST_SECONDS = 5
_ON_FARGATE = {"eks.amazonaws.com/compute-type": "fargate"}


async def blockers(
    changes: Changes, credential: Callable[[], Awaitable[Credential]]
) -> list[WorkloadProblem]:
    """A Node does not name its role, so any node outside the pools counts, and the flag lifts this."""
    if not (changes.live and (removed := _removed_roles(changes))):
        return []
    roles = ", ".join(sorted(removed))
    try:
        with await Kube.quick(await credential(), _REQUEST_SECONDS) as kube:
            nodes = list(filter(objects.ready, await kube.list("nodes")))
    except UserError as error:
        code, reason = "unread", f"the nodes that sign in as {roles} cannot be checked: {error}"
    else:
        known = [pool.node_labels for pool in changes.live.pools.values()]
        known += [] if "FARGATE_LINUX" in removed.values() else [_ON_FARGATE]
        if not (
            others := sorted(objects.name(node) for node in nodes if not objects.labelled([node], known))
        ):
            return []
        code = "role-in-use"
        reason = f"nodes outside its pools, such as {others[0]}, lose the cluster if they sign in as {roles}"
    problem = Problem(code, changes.cluster.key, reason, "keep the role until its nodes have gone")
    return [WorkloadProblem.of_cluster(problem, overridable=True)]


def _removed_roles(changes: Changes) -> dict[str, str]:
    """By ARN, the type of each entry that this run deletes. That of a pool's role is retained."""
    cluster, state = changes.cluster, changes.state
    pools = (at(outputs, "settings") or {} for outputs in state.all(names.POOL_COMPONENT).values())
    kept = {*access.node_roles(cluster), *(settings.get("aws.nodeRoleArn") for settings in pools)}
    listed = {at(role, "arn") for role in each(changes.last_run.get("spec"), "aws.access.roles")}
    return {
        arn: entry["type"]
        for arn in listed - kept
        if (entry := state.get(access.ENTRY_TYPE, names.logical(access.node_role_stem(arn), cluster.owner)))
    }
