"""Deleting an agent pool over REST: Azure accepts the request, drains the nodes, then removes them."""

import time
import uuid
from dataclasses import replace

from nodepools_sandbox.azure.agent_pools import POOLS
from nodepools_sandbox.errors import CloudError
from nodepools_sandbox.kube import draining
from nodepools_sandbox.kube.nodes import full_name
from nodepools_sandbox.pools import nodes
from nodepools_sandbox.props import Props
from nodepools_sandbox.store import Record
from nodepools_sandbox.world import Call, fault_error

_DRAIN_SECONDS = 20  # stands for the half hour that AKS waits on a disruption budget


def begin(call: Call, before: Record) -> str:
    """Accept the deletion, and return the operation's id."""

    def accept() -> str:
        record = POOLS.need(call, before.id)
        POOLS.check_removable(call, record)
        if "deleting" not in record.meta:
            record.meta |= {"deleting": str(uuid.uuid4()), "drain_until": time.time() + _DRAIN_SECONDS}
            call.store.put(record)
        return str(record.meta["deleting"])

    return call.run("delete", POOLS.target(before.name), accept, POOLS.guard(call, "delete", before.inputs))


def failed(error: CloudError) -> Props:
    """An asynchronous operation's final status."""
    return {"status": "Failed", "error": {"code": error.code, "message": error.message}}


def advance(call: Call, record: Record) -> None:
    """An accepted deletion moves on whenever someone looks, so it survives a killed command."""
    operation = record.meta.get("deleting")
    if not operation:
        return
    call = replace(call, afterwards=[])
    left, refused = _drain(call, record)
    if left and time.time() < record.meta["drain_until"]:
        return

    def finish() -> None:
        current = POOLS.find(call, record.id)
        if current is None or not current.meta.pop("deleting", None):
            return
        if refused:
            error = CloudError(200, "DeleteVMSSAgentPoolFailed", f"PodDrainFailure: cannot evict {refused}.")
        elif call.fires("fail-late", "delete", POOLS.target(record.name)):
            error = fault_error("azure", "fail-late")
        else:
            POOLS.erase(call, current)
            call.store.set(f"arm/{operation}", {"status": "Succeeded"})
            return
        current.meta["failed"] = "delete"
        call.store.put(current)
        call.store.set(f"arm/{operation}", failed(error))

    call.commit(finish)


def _drain(call: Call, record: Record) -> tuple[int, str]:
    """One round of evictions: how many pods were still there, and one that a budget holds back."""
    if not call.world.kube.was_used(record.cluster):
        return 0, ""
    api, names = call.world.kube.api(record.cluster), {node.name for node in nodes(call.world, record)}
    draining.cordon(api, names)
    pods = draining.pods_to_drain(api, names)
    return len(pods), next(map(full_name, draining.evict(api, pods)), "")
