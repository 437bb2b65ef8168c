"""Whether an object without a pod template may make pods all the same. An unknown kind may."""

from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Any

from nodepools_cli.fit.documents import Document

# By API group, with its subgroups: the only kinds in it that run pods for longer than a moment.
_KNOWN: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(
        [
            "k8s.io",
            "gateway.networking.x-k8s.io",
            "secrets-store.csi.x-k8s.io",
            "kueue.x-k8s.io",
            "multicluster.x-k8s.io",
            "cert-manager.io",
            "external-secrets.io",
            "bitnami.com",
            "secrets.hashicorp.com",
            "onepassword.com",
            "spv.no",
            "kyverno.io",
            "gatekeeper.sh",
            "wgpolicyk8s.io",
            "aquasecurity.github.io",
            "karpenter.sh",
            "velero.io",
            "cilium.io",
            "projectcalico.org",
            "metallb.io",
            "k8s.cni.cncf.io",
            "istio.io",
            "linkerd.io",
            "traefik.io",
            "traefik.containo.us",
            "konghq.com",
            "projectcontour.io",
            "getambassador.io",
            "k8s.nginx.org",
            "apisix.apache.org",
            "gateway.envoyproxy.io",
            "toolkit.fluxcd.io",
            "route.openshift.io",
            "security.openshift.io",
            "k8s.aws",
            "amazonaws.com",
            "azure.com",
            "gke.io",
            "cloud.google.com",
            "cnrm.cloud.google.com",
            "upbound.io",
            "monitoring.coreos.com",
        ],
        (),
    ),
    "sparkoperator.k8s.io": ("*",),
    "kops.k8s.io": ("*",),
    "kustomize.config.k8s.io": ("*",),
    "kustomize.toolkit.fluxcd.io": ("*",),
    "helm.toolkit.fluxcd.io": ("*",),
    "keda.sh": ("KedaController",),
    "install.istio.io": ("*",),
    "gateway-operator.konghq.com": ("*Plane",),
    "argoproj.io": ("Application*", "ArgoCD", "*Workflow", "Rollout*", "Experiment", "Event*", "Sensor"),
    "kafka.strimzi.io": ("Kafka", "KafkaNodePool", "KafkaConnect", "KafkaBridge", "KafkaMirrorMaker*"),
    "grafana.integreatly.org": ("Grafana",),
    "opentelemetry.io": ("*Collector", "TargetAllocator", "OpAMPBridge"),
    "postgresql.cnpg.io": ("Cluster", "Pooler"),
    "rabbitmq.com": ("RabbitmqCluster",),
    "tekton.dev": ("*Run", "EventListener"),
}
# The usual names of the classes whose controllers run a proxy for each Gateway.
_GATEWAYS_WITH_PODS = ("istio", "istio-waypoint", "eg", "envoy*", "kgateway", "nginx")
# In any other group, a kind with such a name describes or configures something else.
_SETTINGS = (
    "Policy", "Rule", "Rules", "Route", "Secret", "Binding", "Role", "Class", "Issuer", "Certificate",
    "Config", "Configuration", "Template", "Definition", "Scrape", "ServiceMonitor", "PodMonitor", "Topic",
    "User", "Dashboard", "Ingress", "Middleware",
)  # fmt: skip
_SIGNS = {
    "replicas", "replicaCount", "instances", "nodeSets", "containers", "container", "image", "imageName",
    "podTemplate", "podSpec", "tolerations", "affinity", "workloadRef", "chart",
}  # fmt: skip
_FREE_FORM = {"labels", "matchLabels", "annotations", "selector", "status"}


def may_make_pods(document: Document) -> bool:
    group, kind = document.group, document.kind
    if not kind:  # Such as a chart's values, unless it is a workload that has lost its first lines.
        return any(key == "containers" for key, _ in _entries(document.data.get("spec")))
    if "." not in group:  # Only Kubernetes' own groups have no dot.
        return False
    if (group, kind) == ("gateway.networking.k8s.io", "Gateway"):
        name = document.get("spec.gatewayClassName", "")
        return any(fnmatchcase(name, each) for each in _GATEWAYS_WITH_PODS)
    labels = group.split(".")[-6:]
    for start in range(len(labels) - 1):
        if (with_pods := _KNOWN.get(".".join(labels[start:]))) is not None:
            return any(fnmatchcase(kind, each) for each in with_pods)
    return not kind.endswith(_SETTINGS) or any(_is_sign(key, value) for key, value in _entries(document.data))


def _is_sign(key: str, value: object) -> bool:
    if key == "resources":
        return isinstance(value, dict) and bool(value.keys() & {"requests", "limits"})
    return key in _SIGNS


def _entries(value: Any) -> Iterator[tuple[str, object]]:
    """Every key at any depth, with its value."""
    waiting = [value]
    while waiting:
        value = waiting.pop()
        if isinstance(value, dict):
            yield from value.items()
            waiting += [each for key, each in value.items() if key not in _FREE_FORM]
        elif isinstance(value, list):
            waiting += value
