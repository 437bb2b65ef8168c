"""Asks custom controllers how many pods they want, to tell one that has scaled down from one that is down."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress

from nodepools.kube import deadline, objects, tasks
from nodepools.kube.client import Kube
from nodepools.kube.workloads import Workload
from nodepools.spec import UserError

_POLL_SECONDS = 5
_ANSWER_SECONDS = 2


class CustomControllers:
    def __init__(self, kube: Kube) -> None:
        self._kube = kube
        self.replicas: dict[str, int] = {}
        """By `Workload.key`, what the `scale` subresource says, or 0 if the resource has been deleted."""
        self._next_poll: dict[str, float] = {}
        self._plurals: dict[tuple[str, str], str] = {}

    async def refresh(self, workloads: Iterable[Workload]) -> None:
        now = deadline.monotonic()
        due = [each for each in workloads if now >= self._next_poll.get(each.key, now)]
        self._next_poll |= {each.key: now + _POLL_SECONDS for each in due}
        if due:
            await tasks.gather(map(self._ask, due))

    async def _ask(self, workload: Workload) -> None:
        """Without an answer, as when we may not read the resource, the workload is held to its record."""
        self.replicas.pop(workload.key, None)
        with suppress(UserError, TimeoutError):
            async with asyncio.timeout(_ANSWER_SECONDS):
                if (replicas := await self._read(workload)) is not None:
                    self.replicas[workload.key] = replicas

    async def _read(self, workload: Workload) -> int | None:
        qualified_kind, namespace, name = workload.key.split("/")
        if "." not in qualified_kind:
            return None
        kind, version, group = qualified_kind.split(".", 2)
        api = f"/apis/{group}/{version}"
        if (api, kind) not in self._plurals:
            for resource in (await self._kube.get(api) or {}).get("resources", ()):
                if resource["namespaced"] and "/" not in resource["name"]:
                    self._plurals[api, resource["kind"]] = resource["name"]
        if not (plural := self._plurals.get((api, kind))):
            return None
        path = f"{api}/namespaces/{namespace}/{plural}/{name}"
        resource = await self._kube.get(path)
        if resource is None or objects.terminating(resource):
            return 0
        scale = await self._kube.get(f"{path}/scale")
        return int(scale["spec"].get("replicas", 0)) if scale else None
