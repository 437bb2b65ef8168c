"""The one edit that a guardian makes to the state of a killed run, while that run's lock still stands.

`pulumi stack import` would need the lock gone first, and the next run could start in between.
"""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from nodepools.run.stack_lock import StackLock


def forget_pending_deletions(lock: StackLock) -> None:
    """Drop each pool that was being deleted, where its provider would fail on a pool that has gone.

    If the cloud still has it, the next run takes it over again, or drains and deletes it. State that is not
    in a local file of plain JSON is left as it is.
    """
    holders = lock.holders()
    if not (holders and all(holder.is_dead for holder in holders)):
        return
    stacks = Path(lock.backend.removeprefix("file://"), ".pulumi", "stacks")
    for path in (stacks / lock.project / f"{lock.stack}.json", stacks / f"{lock.stack}.json"):
        with suppress(OSError, ValueError, KeyError, TypeError):
            stored = json.loads(path.read_bytes())
            if _forget(stored["checkpoint"]["latest"]):
                partial = path.with_suffix(f".{os.getpid()}.partial")
                partial.touch(path.stat().st_mode)
                partial.write_text(json.dumps(stored, indent=4), encoding="utf-8")
                if lock.holders() == holders:  # A run has two guardians, and the other may have finished.
                    partial.replace(path)
                partial.unlink(missing_ok=True)


def _forget(deployment: dict[str, Any]) -> bool:
    """Nothing in state depends on these pools: the engine deletes a resource only after its dependents."""
    pending = deployment.get("pending_operations") or ()
    if not (deleting := {item["resource"]["urn"] for item in pending if item["type"] == "deleting"}):
        return False
    from nodepools import clouds  # A guardian seldom needs it, and must start quickly.

    types = {kind.resource_type for kind in clouds.all_kinds() if not kind.deletes_twice}
    before = deployment["resources"]
    deployment["resources"] = [
        item for item in before if not (item["urn"] in deleting and item["type"] in types)
    ]
    return len(deployment["resources"]) < len(before)
