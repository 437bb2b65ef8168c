"""The most machines that the accounts may have of a size, or in a capacity reservation."""

from fnmatch import fnmatchcase

from nodepools_sandbox.errors import CloudError
from nodepools_sandbox.store import Record, Store
from nodepools_sandbox.world import Call, fault_error

_SETTING = "limits"


def set_limit(store: Store, name: str, nodes: int | None) -> None:
    limits = store.setting(_SETTING, {}) | {name.lower(): nodes}
    store.set(_SETTING, {key: most for key, most in limits.items() if most is not None})


def check(call: Call, pool: Record) -> None:
    """Refuse the machines that a pool has just been given, if they pass a limit."""
    if not (limits := call.store.setting(_SETTING, {})):
        return
    others = [
        each for each in call.store.find_marked("nodes") if (each.type, each.id) != (pool.type, pool.id)
    ]
    for name, most in limits.items():
        if (
            _counts(pool, name)
            and sum(len(each.meta["nodes"]) for each in (pool, *others) if _counts(each, name)) > most
        ):
            if name != pool.meta["reservation"]:
                raise fault_error(call.cloud, "quota")
            code = "AllocationFailed" if call.cloud == "azure" else "ReservationCapacityExceeded"
            raise CloudError(400, code, f"The reservation {name} has room for only {most} machines.")


def _counts(pool: Record, name: str) -> bool:
    sizes = pool.meta.get("template", {}).get("sizes", ())
    return name == pool.meta.get("reservation") or any(fnmatchcase(size.lower(), name) for size in sizes)
