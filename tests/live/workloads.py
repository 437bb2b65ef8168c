"""What runs on the cluster while it is edited. It has no volume and no load balancer, which cost extra."""

from tests.live.stack import BURST, EDITED, LABEL, SPARE

NAMESPACE = "nodepools-live"
IMAGE = "registry.k8s.io/e2e-test-images/agnhost:2.53"  # Kubernetes' own test server


def _nodes_of(*pools):
    return {"matchExpressions": [{"key": LABEL, "operator": "In", "values": list(pools)}]}


def _pod(pools):
    """It meets the restricted Pod Security Standard, and has the probes and limits that policies ask for."""
    probe = {"httpGet": {"path": "/", "port": 8080}, "periodSeconds": 5, "timeoutSeconds": 5}
    container = {
        "name": "server",
        "image": IMAGE,
        "args": ["netexec", "--http-port=8080"],
        "readinessProbe": probe,
        "livenessProbe": probe | {"initialDelaySeconds": 30},
        "resources": {
            "requests": {"cpu": "25m", "memory": "32Mi"},
            "limits": {"cpu": "200m", "memory": "128Mi"},
        },
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    affinity = {
        "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [_nodes_of(*pools)]},
        "preferredDuringSchedulingIgnoredDuringExecution": [
            {"weight": 100, "preference": _nodes_of(pools[0])}
        ],
    }
    user = {"runAsNonRoot": True, "runAsUser": 65532, "seccompProfile": {"type": "RuntimeDefault"}}
    return {
        "containers": [container],
        "affinity": {"nodeAffinity": affinity},
        "securityContext": user,
        "automountServiceAccountToken": False,
    }


def _object(kind, name, **spec):
    selector = {"matchLabels": {"app": name}}
    return {"kind": kind, "metadata": {"name": name}, "spec": {"selector": selector, **spec}}


def _controller(kind, name, replicas, pools=(EDITED, SPARE), **more):
    template = {"metadata": {"labels": {"app": name}}, "spec": _pod(pools)}
    return _object(kind, name, replicas=replicas, template=template, **more)


CONTROLLERS = (
    _controller("Deployment", "web", 4),
    _controller("Deployment", "single", 1),
    _controller("StatefulSet", "queue", 2, serviceName="queue"),
)
BUDGETS = (
    _object("PodDisruptionBudget", "web", minAvailable=3),
    _object("PodDisruptionBudget", "queue", maxUnavailable=1),
)
# Only the Karpenter pool takes these pods. Their budget holds the destroy up until the pool's grace is over.
ON_KARPENTER = (
    _controller("Deployment", BURST, 2, [BURST]),
    _object("PodDisruptionBudget", BURST, minAvailable=1),
)
