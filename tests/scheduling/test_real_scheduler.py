"""The model against the real kube-scheduler, on seeded random nodes and pods."""

import itertools
import random
from collections import Counter

import pytest

from nodepools.scheduling.nodes import HOSTNAME, ZONE, Node
from nodepools.scheduling.pods import REQUIRED, Pod
from nodepools.scheduling.resources import amounts
from nodepools.scheduling.scheduler import Refusal, Scheduler
from nodepools_cli.fit.fake_api_server import FakeApiServer
from nodepools_sandbox.control_plane.plane import temporary_control_plane
from nodepools_sandbox.control_plane.programs import DryRun

pytestmark = pytest.mark.engine

NAMESPACES = {"default": {"team": "a"}, "other": {"team": "b"}}
ZONES = ["z1", "z2", "z3"]


class RandomObjects(random.Random):
    def sometimes(self, chance, **fields):
        return fields if self.random() < chance else {}

    def node(self, number):
        name = f"n{number}"
        labels = {HOSTNAME: name, **self.sometimes(0.7, rank=self.choice(["1", "5", "high"]))}
        labels |= {ZONE: self.choice(ZONES)} if number else {}
        effect = self.choice(["NoSchedule", "NoExecute", "PreferNoSchedule"])
        taints = [{"key": self.choice("xy"), "value": self.choice(["", "1"]), "effect": effect}]
        # A pod that asks for a node's own resource can run only there, with its affinity left as it is.
        room = {
            "cpu": str(self.randint(2, 12)),
            "memory": "24Gi",
            "pods": str(self.randint(8, 40)),
            own(name): "1k",
        }
        return Node(name, labels, taints if number % 3 == 1 else [], amounts(room))

    def container(self, name, **fields):
        requests = {
            "cpu": f"{self.choice([0, 10, 50, 300, 900])}m",
            "memory": self.choice(["0", "100M", "0.5Gi"]),
        }
        address = self.choice(["", "10.0.0.1", "10.0.0.2"])
        port = {"containerPort": 80, "hostPort": self.choice([80, 81]), "hostIP": address}
        ports = self.sometimes(0.2, ports=[port | {"protocol": self.choice(["TCP", "TCP", "UDP"])}])
        resources = {self.choice(["requests", "limits"]): requests}
        return {"name": name, "image": "x", "resources": resources, **ports, **fields}

    def requirement(self):
        operator = self.choice(["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"])
        values = {"In": ["high", "5"], "NotIn": ["1"], "Gt": ["1"], "Lt": ["5"]}.get(operator, [])
        return {"key": "rank", "operator": operator, "values": values}

    def pod_term(self, apps):
        other = {"key": "app", "operator": "In", "values": self.sample(apps, 2)}
        selector = self.choice([{"matchLabels": {"app": self.choice(apps)}}, {"matchExpressions": [other]}])
        keys = self.sometimes(0.2, matchLabelKeys=["version"])
        return {"topologyKey": self.choice([HOSTNAME, ZONE]), "labelSelector": selector, **keys}

    def affinity_terms(self, apps):
        scopes = [{}, {}, {"namespaces": ["other"]}, {"namespaceSelector": {}}]
        scopes.append({"namespaceSelector": {"matchLabels": {"team": "a"}}})
        return {REQUIRED: [self.pod_term(apps) | self.choice(scopes) for _ in range(self.choice([1, 1, 2]))]}

    def spread(self, apps):
        return self.pod_term(apps) | {
            "maxSkew": self.choice([1, 1, 2]),
            "whenUnsatisfiable": "DoNotSchedule",
            **self.sometimes(0.2, minDomains=4),
            **self.sometimes(0.3, nodeTaintsPolicy="Honor"),
            **self.sometimes(0.3, nodeAffinityPolicy="Ignore"),
        }

    def pod(self, apps):
        terms = [{"matchExpressions": [self.requirement()]} for _ in range(self.randint(1, 2))]
        match = self.choice([{"operator": "Exists"}, {"value": "1"}, {}])
        toleration = {"key": self.choice("xy"), "effect": self.choice(["", "NoSchedule"]), **match}
        inits = [self.container(f"i{n}", **self.sometimes(0.5, restartPolicy="Always")) for n in range(2)]
        claim = {"name": "v", "persistentVolumeClaim": {"claimName": self.choice(ZONES)}}
        spec = {
            "containers": [self.container("main")],
            "affinity": {
                **self.sometimes(0.25, nodeAffinity={REQUIRED: {"nodeSelectorTerms": terms}}),
                **self.sometimes(0.2, podAffinity=self.affinity_terms(apps)),
                **self.sometimes(0.2, podAntiAffinity=self.affinity_terms(apps)),
            },
            **self.sometimes(0.3, initContainers=inits),
            **self.sometimes(0.5, tolerations=[toleration]),
            **self.sometimes(0.1, nodeSelector={ZONE: self.choice(ZONES)}),
            **self.sometimes(0.4, topologySpreadConstraints=[self.spread(apps)]),
            **self.sometimes(0.05, resources={"requests": {"cpu": "3"}}),
            **self.sometimes(0.1, volumes=[claim]),
            **self.sometimes(0.1, overhead={"cpu": "250m"}),
        }
        return {"app": self.choice(apps), "version": self.choice("12")}, spec


def own(node_name):
    return f"example.com/{node_name}"


def in_zone(zone):
    return {"nodeSelectorTerms": [{"matchExpressions": [{"key": ZONE, "operator": "In", "values": [zone]}]}]}


def storage():
    """In each namespace, a bound claim named after each zone."""
    claims, volumes = [], []
    for namespace, zone in itertools.product(NAMESPACES, ZONES):
        name, bound = f"{namespace}-{zone}", {"pv.kubernetes.io/bind-completed": "yes"}
        metadata = {"name": zone, "namespace": namespace, "annotations": bound, "resourceVersion": "1"}
        claims.append({"metadata": metadata, "spec": {"volumeName": name}, "status": {"phase": "Bound"}})
        volumes.append(
            {
                "metadata": {"name": name, "resourceVersion": "1"},
                "spec": {"nodeAffinity": {"required": in_zone(zone)}},
            }
        )
    return {"persistentvolumeclaims": claims, "persistentvolumes": volumes}


def real_decision(server, name, namespace, labels, spec, node):
    first, *others = spec["containers"]
    requests = {**first["resources"].get("requests", {}), own(node.name): "1"}
    spec = spec | {"containers": [first | {"resources": {"requests": requests}}, *others]}
    metadata = {"name": name, "uid": name, "namespace": namespace, "labels": labels, "resourceVersion": "1"}
    server.send_event("ADDED", [{"metadata": metadata, "spec": spec}])
    while (decision := server.decisions.get(timeout=120)).pod != name:
        pass
    if not decision.node:
        server.send_event("DELETED", [{"metadata": metadata, "spec": spec}])
    return decision


@pytest.mark.parametrize(
    "seed", [1, *(pytest.param(seed, marks=pytest.mark.exhaustive) for seed in range(2, 6))]
)
def test_the_model_and_the_scheduler_agree_on_every_node_that_is_tried(seed):
    dice, outcomes = RandomObjects(seed), Counter()
    nodes = [dice.node(number) for number in range(10)]
    model, server = Scheduler(nodes), FakeApiServer()
    with server, temporary_control_plane(DryRun(server.url)) as api:
        namespaces = [{"metadata": {"name": name, "labels": labels}} for name, labels in NAMESPACES.items()]
        server.publish(nodes=[node.to_object() for node in nodes], namespaces=namespaces, **storage())
        for number in range(160):
            # New apps take over now and then, so that anti-affinity does not close every node for good.
            labels, spec = dice.pod([f"app{number // 20}-{each}" for each in range(2)])
            namespace = dice.choice(["default", "default", "other"])
            claims = [volume["persistentVolumeClaim"]["claimName"] for volume in spec.get("volumes", ())]
            # The model reads the spec as written. The scheduler needs it with the API server's defaults.
            pod = Pod(
                spec, namespace, labels, NAMESPACES[namespace], {zone: in_zone(zone) for zone in claims}
            )
            overhead = {key: spec[key] for key in spec.keys() & {"overhead"}}  # Only admission may set it.
            sent = {"metadata": {"name": "pod", "labels": labels}, "spec": spec | {"overhead": None}}
            admitted = api.create("/api/v1/namespaces/default/pods?dryRun=All", sent)["spec"] | overhead
            feasible, filters = set(model.feasible(pod)), model.filters(pod)
            for node in dice.sample(nodes, len(nodes)):
                decision = real_decision(server, f"p{number}-{node.name}", namespace, labels, admitted, node)
                assert bool(decision.node) == (node in feasible), (decision, spec, node)
                failed = [refusal for refusal, passes in filters.items() if not passes(node)]
                failed += ["selector"] * (not pod.selects(node)) + ["taint"] * bool(pod.untolerated(node))
                failed += ["volume"] * bool(pod.unreachable_claims(node))
                outcomes[failed[0] if len(failed) == 1 else "several" if failed else "bound"] += 1
                if decision.node:
                    model.bind(pod, node)
                    break
    print(f"{outcomes.total()} decisions: {outcomes}")
    assert outcomes.keys() == {*Refusal, "selector", "taint", "volume", "several", "bound"}
