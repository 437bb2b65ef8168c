"""Whether a kind that is not Kubernetes' own may make pods. An unknown one may."""

from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Any

from nodepools_cli.fit.documents import Manifest

# Other projects have taken names under k8s.io too.
_OF_KUBERNETES = """
    admissionregistration apiextensions apiregistration apiserver authentication authorization autoscaling
    certificates coordination discovery events metrics networking node resource scheduling storage
    storagemigration aadpodidentity app externaldns ingress
"""
# By API group, with its subgroups: the only kinds in it that run pods for longer than a moment.
# The kinds of these groups are listed in github.com/datreeio/CRDs-catalog.
_KNOWN: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(
        [
            *(f"{name}.k8s.io" for name in _OF_KUBERNETES.split()),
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
            "k8s.cni.cncf.io",
            "istio.io",
            "linkerd.io",
            "traefik.io",
            "traefik.containo.us",
            "konghq.com",
            "projectcontour.io",
            "apisix.apache.org",
            "gateway.envoyproxy.io",
            "toolkit.fluxcd.io",
            "route.openshift.io",
            "security.openshift.io",
            "k8s.aws",
            "k8s.amazonaws.com",
            "azure.com",
            "networking.gke.io",
            "cnrm.cloud.google.com",
            *(f"{name}.upbound.io" for name in ("aws", "azure", "azuread", "gcp", "m")),
            "monitoring.coreos.com",
        ],
        (),
    ),
    "kubernetes.azure.com": ("*Controller", "*ExternalDNS"),
    "kubernetesconfiguration.azure.com": ("*",),
    "emrcontainers.services.k8s.aws": ("JobRun",),
    "eks.services.k8s.aws": ("Addon",),
    "eks.amazonaws.com": ("Package",),
    "metallb.io": ("MetalLB",),
    "getambassador.io": ("*Installation",),
    "k8s.nginx.org": ("*Controller",),
    "kustomize.toolkit.fluxcd.io": ("*",),
    "helm.toolkit.fluxcd.io": ("*",),
    "keda.sh": ("KedaController", "HTTPScaledObject"),
    "gateway-operator.konghq.com": ("*Plane",),
    "argoproj.io": ("Application*", "ArgoCD", "*Workflow", "Rollout*", "Experiment", "Event*", "Sensor"),
    "kafka.strimzi.io": ("Kafka", "KafkaNodePool", "KafkaConnect", "KafkaBridge", "KafkaMirrorMaker*"),
    "grafana.integreatly.org": ("Grafana",),
    "opentelemetry.io": ("*Collector", "TargetAllocator", "OpAMPBridge"),
    "postgresql.cnpg.io": ("Cluster", "Pooler"),
    "rabbitmq.com": ("RabbitmqCluster",),
    "tekton.dev": ("*Run", "EventListener"),
}
GATEWAYS = "gateway.networking.k8s.io"
# The controllers that run a proxy for each Gateway, and the usual names of their classes.
_GATEWAYS_WITH_PODS = (
    "istio", "istio-waypoint", "istio.io/*", "eg", "envoy*", "gateway.envoyproxy.io/*", "kgateway*",
    "nginx", "gateway.nginx.org/*",
)  # fmt: skip
# These run one pod unless they say otherwise, as Kubernetes' own kinds do.
_ONE_BY_DEFAULT = (
    "Deployment", "StatefulSet", "DaemonSet", "Job", "CronJob", "Rollout", "CloneSet", "DeploymentConfig",
    "ScaledJob", "Service", "Configuration",
)  # fmt: skip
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


def may_make_pods(document: Manifest) -> bool:
    group, kind = document.group, document.kind
    if not kind:  # Such as a chart's values, unless it is a workload that has lost its first lines.
        return any(key == "containers" for key, _ in _entries(document.data.get("spec")))
    if "." not in group:  # Only Kubernetes' own groups have no dot.
        return False
    labels = group.split(".")[-6:]
    for start in range(len(labels) - 1):
        if (with_pods := _KNOWN.get(".".join(labels[start:]))) is not None:
            installs_it = labels[0] in ("operator", "install")
            return installs_it or any(fnmatchcase(kind, each) for each in with_pods)
    return not kind.endswith(_SETTINGS) or any(_is_sign(key, value) for key, value in _entries(document.data))


def runs_proxies(class_or_controller: str) -> bool:
    """Whether each Gateway of a class gets pods of its own."""
    return any(fnmatchcase(class_or_controller, each) for each in _GATEWAYS_WITH_PODS)


def can_be_counted(document: Manifest, template: str) -> bool:
    """Whether a custom kind has only the pod template at this path, and says how many pods it makes."""
    if "." not in document.group:
        return True
    spec = document.part(template.removesuffix(".template.spec")).data
    templates = sum(key == "containers" for key, _ in _entries(document.data.get("spec")))
    says = any(spec.get(key) is not None for key in ("replicas", "parallelism"))
    return templates == 1 and (says or document.kind in _ONE_BY_DEFAULT)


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
