"""Checks, once no node is left to drain, that the workloads are as well as they were."""

import asyncio
from collections.abc import Callable, Collection, Mapping

from nodepools.handover.drain.health import Wait, is_crash_looping
from nodepools.handover.drain.record import Health
from nodepools.handover.drain.recovery import Recovery
from nodepools.handover.drain.settling import PodsFailed, Settling
from nodepools.handover.drain.timeout import BROKEN_WATCHES, overdue
from nodepools.kube.cache import Cache
from nodepools.kube.client import Kube
from nodepools.kube.deadline import Deadline
from nodepools.kube.workloads import Workload
from nodepools.spec import Drain


async def unwell(
    kube: Kube,
    settings: Drain,
    expected: Mapping[str, Health],
    status: Callable[[str], None],
    *,
    abandoned: Collection[str] = (),
    after_roll: bool = False,
) -> list[Wait]:
    """What is wrong with the workloads that have fewer available pods than `expected` has for their keys.

    It waits for pods that are starting. After a roll, which waits for no pod, it is as patient as a drain,
    and the pods must settle too.
    """
    recovery = Recovery(kube, settings, abandoned)
    recovery.expect(expected)
    settling, deadline = Settling(settings, recovery), Deadline(settings.timeout_minutes, status)
    monitor, cache = recovery.monitor, Cache(kube, lambda: None)

    def may_mend(workload: Workload) -> bool:
        if after_roll:
            return not any(map(is_crash_looping, monitor.live(workload)))
        return bool(monitor.why_still_starting(workload))

    if not expected:
        return []
    await cache.load()
    async with cache.watching():
        while True:
            workloads = cache.workloads()
            await recovery.ask_operators(workloads)
            # Pods that a workload has wanted only since are not ours to answer for.
            short = {
                workload: wait
                for workload, before in recovery.tracked(workloads)
                if monitor.available(workload) < before.wanted
                and (wait := monitor.why_not_recovered(workload, before))
            }
            waits = list(short.values())
            if after_roll:
                try:
                    settling.judge(cache, workloads, {}, {})
                except PodsFailed as failure:
                    return [Wait(str(failure), worse_than_before=True)]
                waits = waits or list(settling.waits(workloads))
            if not waits and cache.is_current():
                return []
            waits = waits or [BROKEN_WATCHES]
            if overdue(deadline, waits) or not all(map(may_mend, short)):
                return waits
            status(waits[0].summary or waits[0].text)
            await asyncio.sleep(0.5)
