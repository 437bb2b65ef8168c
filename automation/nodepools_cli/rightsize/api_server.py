"""`fit`'s in-memory API server, made to serve one scheduler for many simulations in a row."""

import itertools
import queue
from collections.abc import Sequence
from typing import Any

from nodepools.scheduling.nodes import Node
from nodepools.scheduling.resources import UNIT
from nodepools.spec import UserError
from nodepools_cli.fit.documents import Object
from nodepools_cli.fit.fake_api_server import Decision, FakeApiServer

_PROBE_NODE = "probe"
_PROBE_KEY = "nodepools/probe"
_TIMEOUT_SECONDS = 120


class _Decisions(queue.SimpleQueue[Decision]):
    def __init__(self) -> None:
        self.bound: dict[str, str] = {}

    def put(self, item: Decision, *_: Any, **__: Any) -> None:
        if item.node:
            self.bound[item.pod] = item.node
        super().put(item)


class ReusableApiServer(FakeApiServer):
    """Each `publish` removes the pods and nodes of the simulation before it.

    The scheduler learns of nodes and of pods through separate watches. To know that it has caught up, we
    change a label of a node with room for one pod, delete that pod last, and wait until it binds another.
    """

    def __init__(self) -> None:
        super().__init__()
        self.decisions = self._decisions = _Decisions()
        self._namespaces: dict[str, str] = {}
        self._nodes: Sequence[Object] = ()
        self._turns = itertools.count(2)

    def publish(self, **lists: Sequence[Object]) -> None:
        if not self.is_published:
            super().publish(**{**lists, "nodes": [_probe_node("1")]})
        else:
            self._catch_up(list(self._decisions.bound))  # A pod that was refused must not get a new node.
        self.send_event("DELETED", self._nodes, "Node")
        self._nodes = lists["nodes"]
        self.send_event("ADDED", self._nodes, "Node")
        self._catch_up([])

    def send_event(self, change: str, items: Sequence[Object], kind: str = "Pod") -> None:
        if (change, kind) == ("ADDED", "Pod"):
            self._namespaces |= {item["metadata"]["name"]: item["metadata"]["namespace"] for item in items}
        super().send_event(change, items, kind)

    def _catch_up(self, pods: list[str]) -> None:
        bound, turn = self._decisions.bound, str(next(self._turns))
        probes = [name for name, node in bound.items() if node == _PROBE_NODE]
        self.send_event(
            "DELETED",
            [
                {
                    "metadata": _metadata(name, self._namespaces.pop(name)),
                    "spec": {"nodeName": bound.pop(name)},
                }
                for name in (*(name for name in pods if name not in probes), *probes)
            ],
        )
        self.send_event("MODIFIED", [_probe_node(turn)], "Node")
        name = f"probe-{turn}"
        spec = {
            "schedulerName": "default-scheduler",
            "containers": [],
            "nodeSelector": {_PROBE_KEY: turn},
            "tolerations": [{"operator": "Exists"}],
        }
        self.send_event("ADDED", [{"metadata": _metadata(name, "default"), "spec": spec}])
        try:
            while name not in bound:  # If it is refused at first, the changes make the scheduler try again.
                self.decisions.get(timeout=_TIMEOUT_SECONDS)
        except queue.Empty:
            raise UserError("The scheduler did not take the new nodes; try again") from None


def _metadata(name: str, namespace: str) -> Object:
    return {"name": name, "uid": name, "namespace": namespace, "resourceVersion": "1"}


def _probe_node(turn: str) -> Object:
    taint = {"key": _PROBE_KEY, "effect": "NoSchedule"}
    node = Node(_PROBE_NODE, {_PROBE_KEY: turn}, [taint], {"pods": UNIT}).to_object()
    node["spec"]["unschedulable"] = True  # The scheduler then names no cause that a pool's node could have.
    node["metadata"]["resourceVersion"] = turn  # The scheduler ignores a change that keeps the version.
    return node
