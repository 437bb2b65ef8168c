"""The rights of the sandbox's deployer and reviewer in every cluster: those that the manual lists."""

import hashlib
import json

from nodepools_sandbox.control_plane.api import Api, Object, ignoring, wait_until
from nodepools_sandbox.kube.users import GROUPS

_RBAC = "rbac.authorization.k8s.io"
_REVIEWS = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
_SYSTEM = "/api/v1/namespaces/kube-system"
_INSTALLED = "sandbox.nodepools/roles-installed"
_ONE_OF_EACH = (("list", "resourcequotas"), ("patch", "pods"), ("create", "pods"))


def _rule(verbs: str, group: str, resources: str) -> Object:
    return {"apiGroups": [group], "resources": resources.split(), "verbs": verbs.split()}


def _granted(name: str, roles: list[str], rules: list[Object], namespace: str = "") -> list[Object]:
    """A role in Kubernetes, and its binding to the groups of these roles of the sandbox."""
    kind = "Role" if namespace else "ClusterRole"
    metadata = {"name": name, "namespace": namespace} if namespace else {"name": name}
    shared = {"apiVersion": f"{_RBAC}/v1", "metadata": metadata}
    binding = {
        "kind": f"{kind}Binding",
        "roleRef": {"apiGroup": _RBAC, "kind": kind, "name": name},
        "subjects": [{"kind": "Group", "name": GROUPS[role]} for role in roles],
    }
    return [shared | {"kind": kind, "rules": rules}, shared | binding]


_READ = [
    _rule(
        "get list",
        "",
        "nodes namespaces pods replicationcontrollers persistentvolumes persistentvolumeclaims limitranges",
    ),
    _rule("get list", "", "resourcequotas"),
    _rule("get list", "apps", "deployments replicasets statefulsets daemonsets"),
    _rule("get list", "batch", "jobs cronjobs"),
    _rule("get list", "policy", "poddisruptionbudgets"),
    _rule("get list", "karpenter.sh", "nodepools nodeclaims"),
    _rule("get list", "karpenter.k8s.aws", "ec2nodeclasses"),
    _rule("get list", "karpenter.azure.com", "aksnodeclasses"),
    _rule("get list", "longhorn.io", "settings"),
    _rule("get list", "autoscaling", "horizontalpodautoscalers"),
    _rule("get list", "storage.k8s.io", "storageclasses csidrivers"),
    _rule("get list", "node.k8s.io", "runtimeclasses"),
    _rule("get list", "scheduling.k8s.io", "priorityclasses"),
    {"nonResourceURLs": ["/metrics"], "verbs": ["get"]},
]
_DRAIN = [
    _rule("watch", "", "nodes pods replicationcontrollers persistentvolumeclaims"),
    _rule("watch", "apps", "deployments replicasets statefulsets"),
    _rule("watch", "batch", "jobs"),
    _rule("watch", "policy", "poddisruptionbudgets"),
    _rule("get list watch", "", "services"),
    _rule("get list watch", "storage.k8s.io", "volumeattachments"),
    _rule("patch", "", "nodes"),
    _rule("create", "", "pods/eviction"),
    _rule("patch delete", "", "pods"),
    _rule("patch delete", "karpenter.sh", "nodepools"),
    _rule("create delete", "karpenter.sh", "nodeclaims"),
]
MANIFESTS = [
    *_granted("nodepools-read", ["reviewer", "deployer"], _READ),
    *_granted("nodepools-drain", ["deployer"], _DRAIN),
    *_granted("nodepools-fence", ["deployer"], [_rule("create", "", "pods")], "kube-system"),
]


def install(api: Api) -> None:
    """Grant the rights, once for each edition, so that an edit by hand lasts. Waits until they hold."""
    edition = hashlib.sha256(json.dumps(MANIFESTS).encode()).hexdigest()[:8]
    if api.get(_SYSTEM)["metadata"].get("annotations", {}).get(_INSTALLED) == edition:
        return
    for manifest in MANIFESTS:
        scope = "/namespaces/kube-system" if "namespace" in manifest["metadata"] else ""
        path = f"/apis/{_RBAC}/v1{scope}/{manifest['kind'].lower()}s"
        with ignoring(409):
            api.create(path, manifest)
            continue
        api.patch(f"{path}/{manifest['metadata']['name']}", manifest)
    wait_until(lambda: all(_deployer_may(api, verb, resource) for verb, resource in _ONE_OF_EACH))
    api.patch(_SYSTEM, {"metadata": {"annotations": {_INSTALLED: edition}}})


def _deployer_may(api: Api, verb: str, resource: str) -> bool:
    asked = {"verb": verb, "resource": resource, "namespace": "kube-system"}
    review = api.create(_REVIEWS, {"spec": {"groups": [GROUPS["deployer"]], "resourceAttributes": asked}})
    return bool(review["status"]["allowed"])
