"""Deletions over REST: of an agent pool, whose nodes Azure drains first, and of chosen machines."""

import time
import uuid
from dataclasses import replace

from nodepools_sandbox.azure.agent_pools import POOLS
from nodepools_sandbox.azure.rules import refuse
from nodepools_sandbox.errors import CloudError
from nodepools_sandbox.kube import draining
from nodepools_sandbox.kube.nodes import full_name
from nodepools_sandbox.pools import count_nodes, nodes, remove_chosen_nodes
from nodepools_sandbox.props import Props
from nodepools_sandbox.store import Record
from nodepools_sandbox.world import Call, fault_error

_DRAIN_SECONDS = 20  # stands for the half hour that AKS waits on a disruption budget


def begin(call: Call, before: Record) -> str:
    """Accept the deletion, and return the operation's id."""
    with POOLS.writing(call, "delete", before.name, before.inputs):
        record = POOLS.need(call, before.id)
        POOLS.check_removable(call, record)
        if "deleting" not in record.meta:
            record.meta |= {"deleting": str(uuid.uuid4()), "drain_until": time.time() + _DRAIN_SECONDS}
            call.store.put(record)
    return str(record.meta["deleting"])


def end_operation(call: Call, operation: str, error: CloudError | None) -> None:
    """Store an asynchronous operation's final status."""
    status: Props = {"status": "Succeeded"}
    if error:
        status = {"status": "Failed", "error": {"code": error.code, "message": error.message}}
    call.store.set(f"arm/{operation}", status)


def advance(call: Call, record: Record) -> None:
    """An accepted deletion moves on whenever someone looks, so it survives a killed command."""
    operation = record.meta.get("deleting")
    if not operation:
        return
    call = replace(call, afterwards=[])
    left, refused = _drain(call, record)
    if left and time.time() < record.meta["drain_until"]:
        return
    with call.commit():
        current = POOLS.find(call, record.id)
        if current is None or not current.meta.pop("deleting", None):
            return
        error = None
        if refused:
            error = CloudError(200, "DeleteVMSSAgentPoolFailed", f"PodDrainFailure: cannot evict {refused}.")
        elif call.fires("fail-late", "delete", POOLS.target(record.name)):
            error = fault_error("azure", "fail-late")
        if error:
            current.meta["failed"] = "delete"
            call.store.put(current)
        else:
            POOLS.erase(call, current)
        end_operation(call, operation, error)


def _drain(call: Call, record: Record) -> tuple[int, str]:
    """One round of evictions: how many pods were still there, and one that a budget holds back."""
    if not call.world.kube.was_used(record.cluster):
        return 0, ""
    api, names = call.world.kube.api(record.cluster), {node.name for node in nodes(call.world, record)}
    draining.cordon(api, names)
    pods = draining.pods_to_drain(api, names)
    return len(pods), next(map(full_name, draining.evict(api, pods)), "")


def delete_machines(call: Call, before: Record, names: list[str]) -> CloudError | None:
    """Delete the machines with no cordon or drain. Returns the error of an operation that failed late."""
    with POOLS.writing(call, "update", before.name, before.inputs):
        pool = POOLS.need(call, before.id)
        POOLS.check_not_deleting(pool)
        POOLS.check_not_upgrading(pool)
        valid = [node.name for node in nodes(call.world, pool)]
        chosen = set(names) & set(valid)
        refuse(
            not chosen,
            "Cannot find any valid machines to delete. Please check your input machine names. "
            f"The valid machines to delete in agent pool '{pool.name}' are: {','.join(valid)}.",
        )
        left = len(valid) - len(chosen)
        refuse(pool.state["mode"] == "System" and not left, "A system pool needs a node.")
        if call.fires("fail-late", "update", POOLS.target(pool.name)):
            pool.meta["failed"] = "update"
            call.store.put(pool)
            return fault_error("azure", "fail-late")
        pool.meta.pop("failed", None)
        remove_chosen_nodes(call, pool, chosen)
        pool.state["count"] = count_nodes(pool)
        POOLS.settle(call, pool)
        call.store.put(pool)
    return None
