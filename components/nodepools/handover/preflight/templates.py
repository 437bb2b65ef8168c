"""The pods that controllers will make, and of which none is running to go by."""

from collections.abc import Iterator
from typing import NamedTuple

from nodepools.handover.drain import jobs
from nodepools.handover.preflight.snapshot import Snapshot, active_pods
from nodepools.kube import objects
from nodepools.kube.client import Object
from nodepools.kube.workloads import Workload
from nodepools.scheduling.pods import Pod


class Template(NamedTuple):
    workload: str
    what: str
    """Such as "a CronJob"."""
    pod: Pod


def without_a_pod(snapshot: Snapshot) -> Iterator[Template]:
    for cron_job in snapshot.all("CronJob"):
        if not snapshot.is_being_deleted(cron_job):
            template = cron_job["spec"]["jobTemplate"]["spec"]["template"]
            yield Template(
                objects.name(cron_job),
                "a CronJob",
                snapshot.template(template, cron_job["metadata"]["namespace"]),
            )
    for workload in snapshot.workloads:
        item = workload.controller
        if item and not snapshot.is_being_deleted(item) and (what := _why_no_pod(workload, item, snapshot)):
            for template in _with_claims(item, snapshot):
                yield Template(
                    workload.name, what, snapshot.template(template, item["metadata"]["namespace"])
                )


def _why_no_pod(workload: Workload, controller: Object, snapshot: Snapshot) -> str | None:
    """Words for the workload. None if its next pod would be like one that runs, or if it will make none."""
    running = [pod for pod in active_pods(workload) if objects.node_name(pod)]
    if workload.job:
        return _unfinished_job(controller, len(running))
    if workload.replicas == 0:
        # A ReplicaSet that something owns is an old revision, as of an Argo Rollout.
        is_history = workload.is_a("ReplicaSet") and objects.controller(controller)
        return None if is_history else f"a {workload.kind} at zero replicas"
    if not running:
        return f"a {workload.kind} with no running pod"
    if all(snapshot.rolled_out(pod, workload) for pod in running):
        return f"a {workload.kind} with an unfinished rollout"
    return None


def _unfinished_job(job: Object, running: int) -> str | None:
    if jobs.has_ended(job):
        return None
    if job["spec"].get("suspend"):
        return "a suspended Job"
    to_start = job["spec"].get("completions", 1) - job.get("status", {}).get("succeeded", 0) - running
    return "a Job with pods still to start" if to_start > 0 else None


def _with_claims(controller: Object, snapshot: Snapshot) -> Iterator[Object]:
    """Its template, and for a StatefulSet one more for each ordinal that has claims already."""
    template = controller["spec"]["template"]
    yield template
    by_ordinal: dict[str, list[Object]] = {}
    metadata = controller["metadata"]
    for each in controller["spec"].get("volumeClaimTemplates") or ():
        prefix = f"{metadata['namespace']}/{each['metadata']['name']}-{metadata['name']}-"
        for claim in snapshot.volumes:
            if claim.startswith(prefix) and (ordinal := claim.removeprefix(prefix)).isdigit():
                volume = {"persistentVolumeClaim": {"claimName": claim.partition("/")[2]}}
                by_ordinal.setdefault(ordinal, []).append(volume)
    for volumes in by_ordinal.values():
        spec = template["spec"]
        yield template | {"spec": spec | {"volumes": [*(spec.get("volumes") or ()), *volumes]}}
