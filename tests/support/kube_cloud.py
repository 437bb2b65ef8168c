"""The smallest cloud that the Kubernetes side can follow. Run as a script, it is a second command."""

import sys
from pathlib import Path

from nodepools_sandbox.kube.cluster import ClusterView
from nodepools_sandbox.kube.gateway import Access
from nodepools_sandbox.kube.service import Kubernetes
from nodepools_sandbox.machines import NodeTemplate, make_node

CATALOG = Path(__file__).parents[2] / "components/nodepools/spec/data"


def pool(name, count=1, *, ready=True, labels=None, **settings):
    labels = {"pool": name, **(labels or {})}
    template = NodeTemplate("aws", "r1", name, name, ["m6i.large"], labels=labels, **settings)
    return [make_node(CATALOG, template, serial, ready=ready) for serial in range(count)]


class Cloud:
    def __init__(self):
        self.nodes, self.manifests = pool("first"), []
        self.exists, self.reachable, self.token = True, True, "good"

    def view(self, cluster_id):
        return ClusterView(list(self.nodes), list(self.manifests)) if self.exists else None

    def access(self, cluster_id, token):
        if not (self.exists and self.reachable):
            return Access.UNREACHABLE
        return Access.ALLOWED if token == self.token else Access.REFUSED


if __name__ == "__main__":
    with Kubernetes(Path(sys.argv[1]), Cloud()) as kube:
        print(kube.api("one").port, flush=True)
        sys.stdin.read()
