"""Helm releases of Karpenter's two charts. No other chart has a stand-in."""

import time
from typing import ClassVar

from nodepools_sandbox import props
from nodepools_sandbox.aws.clusters import CLUSTERS
from nodepools_sandbox.control_plane.api import Api
from nodepools_sandbox.errors import CloudError
from nodepools_sandbox.karpenter import chart, inventory, programs
from nodepools_sandbox.karpenter.live import Live, refusals
from nodepools_sandbox.karpenter.resources import CLAIMS, RELEASE, define, definition_paths, lookup
from nodepools_sandbox.kind import Diff, Problems
from nodepools_sandbox.props import Props
from nodepools_sandbox.store import Record
from nodepools_sandbox.world import Call, LateFailure

_CRDS, _CONTROLLER = "karpenter-crd", "karpenter"
_LEAST_PATIENCE_SECONDS = 10


def _chart(inputs: Props) -> str:
    return str(inputs["chart"]).rpartition("/")[2]


class Release(Live):
    name_field, required, outputs = "name", "chart", "status"
    defaults: ClassVar[Props] = {"namespace": "default", "timeout": 300}

    def __init__(self) -> None:
        super().__init__(RELEASE)
        self.replace = "name namespace"

    def check(self, inputs: Props) -> Problems:
        if "chart" in inputs and not (
            inputs["chart"].startswith("oci://") and _chart(inputs) in (_CRDS, _CONTROLLER)
        ):
            yield (
                "chart",
                f"The sandbox has no stand-in for the chart {inputs['chart']}, only for Karpenter's.",
            )

    def compare(self, old: Props, new: Props) -> Diff:
        diff = super().compare(old, new)
        diff.delete_first = True
        return diff

    def create(self, call: Call, inputs: Props) -> Record:
        state, uid = self.plan({}, inputs), self.scope(call)
        id_ = f"{state['namespace']}/{state['name']}"
        if not call.store.find(CLUSTERS.type, cluster=uid):
            raise CloudError(0, "Helm", "The sandbox runs Karpenter's charts only on EKS.")
        if self.find(call, id_):
            raise CloudError(0, "Helm", "cannot re-use a name that is still in use")
        return self._install(call, "create", Record(RELEASE, id_, state["name"], {}, uid, uid), state, inputs)

    def update(self, call: Call, id_: str, sent: Props, inputs: Props | None = None) -> Record:
        return self._install(call, "update", self.need(call, id_), sent, inputs or sent)

    def delete(self, call: Call, id_: str) -> None:
        if (record := self.find(call, id_)) is None:
            return
        api, paths = self.api(call), record.meta["paths"]

        def remaining(api: Api) -> str:
            left = [path.rpartition("/")[2] for path in paths if lookup(api, path)]
            pods = chart.pods(api) if _chart(record.state) == _CONTROLLER else ()
            left += [pod["metadata"]["name"] for pod in pods]
            return f"the deletion of {', '.join(left)}" if left else ""

        with self.writing(call, "delete", record.name, record.inputs), refusals():
            for path in paths:
                api.delete(path, propagationPolicy="Background")
            call.store.delete(record)
        if not record.state.get("skipAwait"):
            self.wait(call, record.state["timeout"], remaining)
        with refusals():
            inventory.copy_pools(call.world, record.cluster, api)

    def _install(self, call: Call, operation: str, record: Record, state: Props, inputs: Props) -> Record:
        api, objects = self.api(call), {}
        with refusals():
            if _chart(state) == _CONTROLLER:
                if not props.get(state, "values.settings.clusterName"):
                    raise CloudError(
                        0, "Helm", "Chart cannot be installed without a valid settings.clusterName!"
                    )
                objects = chart.render(
                    record.name, state["namespace"], state.get("version", ""), state["values"]
                )
            programs.controller()
            paths = [*objects] or definition_paths("aws")
        revision = props.get(record.state, "status.revision", 0) + 1
        status = props.pick(state, "name namespace version") | {"chart": _chart(state), "revision": revision}
        with self.writing(call, operation, record.name, inputs), refusals():
            if not objects or (operation == "create" and not state.get("skipCrds")):
                define(api, "aws")
            for path, body in objects.items():
                api.patch(f"{path}?fieldManager=helm&force=true", body, "apply")
            for path in set(record.meta.get("paths", ())) - set(paths):
                api.delete(path)
            record.state = state | {"status": status | {"status": "deployed"}}
            record.inputs, record.meta["paths"] = inputs, paths
            call.store.put(record)
        if objects and not state.get("skipAwait"):
            self._await_pods(call, record)
        return record

    def _await_pods(self, call: Call, record: Record) -> None:
        """Helm waits for all replicas but those that a rollout may have unavailable.

        Pods that fit nowhere time out in the sandbox's short minutes.
        """
        timeout, started = record.state["timeout"], time.monotonic()
        patience = max(timeout / 60 * call.world.minute_seconds, _LEAST_PATIENCE_SECONDS)

        def missing(api: Api) -> str:
            deployment = api.get(record.meta["paths"][0])
            spec, status = deployment["spec"], deployment["status"]
            spare = props.get(spec, "strategy.rollingUpdate.maxUnavailable", 0)
            if isinstance(spare, str):
                spare = spec["replicas"] * int(spare.removesuffix("%")) // 100
            ready = min(status.get("readyReplicas", 0), status.get("updatedReplicas", 0))
            seen = status.get("observedGeneration") == deployment["metadata"]["generation"]
            if lookup(api, CLAIMS) is None:
                reasons = ["the CRDs are missing"]
            elif seen and ready >= spec["replicas"] - spare:
                return ""
            else:
                conditions = (each for pod in chart.pods(api) for each in pod["status"].get("conditions", ()))
                reasons = [each["message"] for each in conditions if each.get("reason") == "Unschedulable"]
            if reasons and time.monotonic() > started + patience:
                raise CloudError(0, "Timeout", f"timed out waiting for the controller's pods: {reasons[0]}")
            return "the controller's pods"

        try:
            self.wait(call, timeout, missing)
        except CloudError as error:
            record.state["status"]["status"] = "failed"
            call.store.put(record)
            raise LateFailure(record, error) from error
