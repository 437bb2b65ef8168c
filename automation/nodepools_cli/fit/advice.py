"""Turns the scheduler's refusal into a reason with a fix."""

import json
import re
from collections.abc import Mapping, Sequence

from nodepools.scheduling import resources, selectors
from nodepools.scheduling.nodes import HOSTNAME, NAME_FIELD
from nodepools.scheduling.pods import Pod
from nodepools.spec import Taint
from nodepools_cli.fit.nodes import DISKS, NodeGroup

Room = Mapping[NodeGroup, resources.Amounts]
"""What an empty node of each group has for a pod, once the DaemonSets have taken their share."""

# What the scheduler says of all other nodes when a pod, such as a DaemonSet's, is tied to one. And of a
# cordoned node, which is none of the pools'.
_OTHER_NODES = {"node(s) didn't satisfy plugin(s) [NodeAffinity]", "node(s) were unschedulable"}
_MOST_LABELS = 10


def causes(message: str) -> str:
    """The scheduler's own words, without its node counts, which cover only the nodes that we gave it."""
    listed = re.search(r"nodes are available: (.*?)\.( |$)", message)
    if not listed:
        return message
    found = {re.sub(r"^\d+ ", "", cause) for cause in listed[1].split(", ")}
    return ", ".join(sorted(found - _OTHER_NODES or found))


def fix(pod: Pod, message: str, room: Room, volumes: Sequence[str] = (), *, may_grow: bool = True) -> str:
    """What to change, for the pools that come nearest to taking the pod. More nodes only if `may_grow`."""
    if not room:
        return "add a pool that can have nodes"
    selected = [group for group in room if not pod.unmet(group.sample)]
    if not selected:
        return _selector_fix(pod, list(room), volumes)
    allowed = [group for group in selected if not pod.untolerated(group.sample)]
    large_enough = [group for group in selected if not pod.lacking(room[group])]
    if full := [group for group in allowed if group in large_enough]:
        return _capacity_fix(full, message, may_grow=may_grow)
    # A system pool is meant to keep pods off, so offer it only to a pod that selects nothing else.
    others = [group for group in large_enough if not group.pool.is_system]
    if all(group.pool.is_system for group in selected):
        others = large_enough
    fixes = [_size_fix(pod, allowed or selected, room)] if allowed or not large_enough else []
    if others or not fixes:
        fixes.append(_toleration_fix(pod, others or large_enough))
    return "; or ".join(fixes)


def daemon_fix(pod: Pod, room: Room) -> str:
    """What to change for a DaemonSet that the groups in `room` refuse. More nodes would not help it."""
    if small := [group for group in room if pod.lacking(room[group])]:
        return f"{_size_fix(pod, small, room)}; or keep it off {_pools(small, 'and')}"
    return (
        f"on {_pools(list(room), 'and')} it clashes with another DaemonSet; change its hostPort or affinity"
    )


def system_fix(groups: Sequence[NodeGroup], *, more_nodes: bool) -> str:
    """What to change for a pod of the cloud or an add-on, which the user cannot edit."""
    own = [group for group in groups if group.in_config]
    if not own:
        return "add a Linux pool that starts with a node, and has no taint but CriticalAddonsOnly"
    if not more_nodes:
        return f"give {_pools(own, 'and')} a larger size or a higher maxPods"
    return f"give {_pools(own, 'or')} a larger size or more nodes"


def _pools(groups: Sequence[NodeGroup], conjunction: str) -> str:
    return f" {conjunction} ".join(dict.fromkeys(group.pool.key for group in groups))


def _selector_fix(pod: Pod, groups: Sequence[NodeGroup], volumes: Sequence[str]) -> str:
    unmet = min((pod.unmet(group.sample) for group in groups), key=len)
    if names := [each["values"][0] for each in unmet if each["key"] == NAME_FIELD]:
        return f"it is tied to the node {names[0]}; select a pool by its label instead"
    wanted = " and ".join(map(selectors.describe, unmet))
    keys = {each["key"] for each in unmet} - {HOSTNAME}
    offered = {
        f"{key}={text}" for group in groups for key, text in group.sample.labels.items() if key in keys
    }
    shown = sorted(offered)
    if len(shown) > _MOST_LABELS + 1:
        shown[_MOST_LABELS:] = [f"and {len(shown) - _MOST_LABELS} more"]
    anywhere = any(unmet[0] not in pod.unmet(group.sample) for group in groups)
    return (
        f"no pool has {wanted}"
        + (" together with the rest that it selects" if anywhere else "")
        + (f" (it is tied to the volume of {', '.join(volumes)})" if volumes else "")
        + "; give a pool that, or change what it selects"
        + (f" (pools have {', '.join(shown)})" if offered else "")
    )


def _capacity_fix(groups: Sequence[NodeGroup], message: str, *, may_grow: bool) -> str:
    limits = {
        f"{'autoscale.max' if pool.spec.autoscale else 'count'} of {pool.key} (now {pool.max})": None
        for pool in (group.pool for group in groups if group.in_config)
    }
    grow = f"raise {' or '.join(limits)}" if limits else "add a pool that it may run on"
    if "missing required label" in message:
        return f"give {_pools(groups, 'or')} the label that it spreads over, or use ScheduleAnyway"
    if "match pod affinity" in message:
        own = "include the pods that its podAffinity names, and leave room beside them"
        return f"{own}; or {grow}" if may_grow else own
    if "topology spread" in message:
        fixes = ["add zones", "relax its topologySpreadConstraints"]
    elif "anti-affinity" in message:
        fixes = ["add zones", "make the podAntiAffinity preferred"]
    elif "free ports" in message:
        fixes = ["change its hostPort"]
    elif DISKS in message:
        fixes = ["use a size that attaches more disks"]
    else:
        fixes = ["lower its requests or replicas"]
    *first, last = [grow, *fixes] if may_grow else fixes
    return f"{', '.join(first)}, or {last}" if first else last


def _size_fix(pod: Pod, groups: Sequence[NodeGroup], room: Room) -> str:
    def shortfall(group: NodeGroup) -> float:
        lacking = pod.lacking(room[group])
        return sum(1 - room[group].get(name, 0) / pod.requests[name] for name in lacking)

    best = min(groups, key=shortfall)
    lacking = pod.lacking(room[best])
    asks = " and ".join(resources.describe(name, pod.requests[name]) for name in lacking)
    has = " and ".join(resources.describe(name, max(room[best].get(name, 0), 0)) for name in lacking)
    shortage = f"a pod asks for {asks}, and a node of {best.pool.key} has {has} for it"
    return f"ask for less or use another size: {shortage}"


def _toleration_fix(pod: Pod, groups: Sequence[NodeGroup]) -> str:
    best = min(groups, key=lambda group: (group.pool.is_system, len(pod.untolerated(group.sample))))
    tolerations = [Taint.model_validate(each).toleration for each in pod.untolerated(best.sample)]
    return f"to run on {best.pool.key}, add to its tolerations: {', '.join(map(json.dumps, tolerations))}"
