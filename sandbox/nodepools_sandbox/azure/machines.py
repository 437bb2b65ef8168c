"""An agent pool's machines: listing them, and deleting chosen ones."""

from nodepools_sandbox.azure.agent_pools import POOLS
from nodepools_sandbox.azure.rules import refuse
from nodepools_sandbox.errors import CloudError
from nodepools_sandbox.pools import count_nodes, nodes, remove_chosen_nodes
from nodepools_sandbox.props import Props
from nodepools_sandbox.store import Record
from nodepools_sandbox.world import Call, fault_error


def listed(call: Call, pool: Record) -> list[Props]:
    """Resource Manager's ids ignore letter case, and need not have the case of a node's provider id."""
    return [
        {
            "id": f"{pool.id}/machines/{node.name}",
            "name": node.name,
            "properties": {"resourceId": node.provider_id.removeprefix("azure://").lower()},
        }
        for node in nodes(call.world, pool)
    ]


def delete(call: Call, before: Record, names: list[str]) -> CloudError | None:
    """Delete the machines with no cordon or drain. Returns the error of an operation that failed late."""
    target = POOLS.target(before.name)

    def effect() -> CloudError | None:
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
        if call.fires("fail-late", "update", target):
            pool.meta["failed"] = "update"
            call.store.put(pool)
            return fault_error("azure", "fail-late")
        pool.meta.pop("failed", None)
        remove_chosen_nodes(call, pool, chosen)
        pool.state["count"] = count_nodes(pool)
        POOLS.settle(call, pool)
        call.store.put(pool)
        return None

    return call.run("update", target, effect, POOLS.guard(call, "update", before.inputs))
