"""Custom resources that make pods without holding a pod template."""

from collections.abc import Mapping

from nodepools.spec.cluster import overlay
from nodepools_cli.fit.documents import Manifest, Object

# By kind: the application, which also starts its StatefulSet's name; its container; its default requests.
PROMETHEUS_KINDS: Mapping[str, tuple[str, str, Object]] = {
    "Prometheus": ("prometheus", "prometheus", {}),
    "PrometheusAgent": ("prom-agent", "prometheus", {}),
    "Alertmanager": ("alertmanager", "alertmanager", {"memory": "200Mi"}),
    "ThanosRuler": ("thanos-ruler", "thanos-ruler", {"memory": "200Mi"}),
}
_RELOADER = {"resources": {"requests": {"cpu": "10m", "memory": "50Mi"}}}
_PASSED_ON = (
    "nodeSelector", "affinity", "tolerations", "priorityClassName", "hostNetwork", "initContainers",
    "volumes", "schedulerName",
)  # fmt: skip


def is_prometheus_kind(document: Manifest) -> bool:
    return document.group == "monitoring.coreos.com" and document.kind in PROMETHEUS_KINDS


def stateful_set_name(document: Manifest) -> str:
    return f"{PROMETHEUS_KINDS[document.kind][0]}-{document.name}"


def made_by_prometheus_operator(document: Manifest, min_scale: int) -> Manifest:
    """The StatefulSet or DaemonSet that the operator would make, with the pods of all shards in it."""
    stem, main, requests = PROMETHEUS_KINDS[document.kind]
    spec, name = document.part("spec"), stateful_set_name(document)
    app = "prometheus-agent" if document.kind == "PrometheusAgent" else stem
    own_labels = {
        "app.kubernetes.io/name": app,
        "app.kubernetes.io/instance": document.name,
        "app.kubernetes.io/managed-by": "prometheus-operator",
        app: document.name,
    }
    replicas, shards = spec.get("replicas", 1), spec.get("shards", 1)
    if main == "prometheus":  # An autoscaler changes the number of its shards.
        own_labels |= {"operator.prometheus.io/name": document.name, "operator.prometheus.io/shard": "0"}
        count = replicas * max(shards, min_scale, 1)
    else:
        count = max(replicas, min_scale) if replicas > 0 else replicas

    containers = {main: overlay({"resources": {"requests": requests}}, _resources(spec))}
    containers["config-reloader"] = _RELOADER
    if spec.data.get("thanos") is not None:
        containers["thanos-sidecar"] = _resources(spec.part("thanos"))
    for each in spec.parts("containers"):
        containers[each.get("name", "")] = overlay(
            containers.get(each.get("name", "")), each.data | _resources(each)
        )
    pod = {key: spec.data.get(key) for key in _PASSED_ON} | {
        "containers": list(containers.values()),
        "topologySpreadConstraints": [
            _spread(each, own_labels) for each in spec.parts("topologySpreadConstraints")
        ],
    }
    claims = []
    storage = spec.part("storage")
    if storage.data.get("emptyDir") is None:
        holder = storage.part("ephemeral") if storage.get("ephemeral", Object()) else storage
        claim = holder.part("volumeClaimTemplate")
        if claim.get("spec", Object()):
            suffix = "data" if document.kind == "ThanosRuler" else "db"
            claims.append(
                {"metadata": {"name": claim.name or f"{name}-{suffix}"}, "spec": claim.data["spec"]}
            )
    template = {"metadata": {"labels": spec.get("podMetadata.labels", Object()) | own_labels}, "spec": pod}
    made = {
        "kind": "DaemonSet" if spec.get("mode", "") == "DaemonSet" else "StatefulSet",
        "metadata": {"name": name, "namespace": document.namespace},
        "spec": {"replicas": count, "template": template, "volumeClaimTemplates": claims},
    }
    return Manifest(made, document.source)


def _resources(container: Manifest) -> Object:
    container.part("resources").check_quantities("requests", "limits")
    given = container.get("resources", Object())
    return {"resources": {key: value for key, value in given.items() if value is not None}}


def _spread(constraint: Manifest, labels: Object) -> Object:
    """The operator's own field `additionalLabelSelectors` stands for the labels of these pods."""
    plain = dict(constraint.data)
    if plain.pop("additionalLabelSelectors", None):
        return dict(overlay(plain, {"labelSelector": {"matchLabels": labels}}))
    return plain


def refers_to_template(document: Manifest) -> bool:
    """Whether it is an Argo Rollout that takes its pod template from another workload."""
    is_rollout = (document.group, document.kind) == ("argoproj.io", "Rollout")
    return is_rollout and bool(document.get("spec.workloadRef", Object()))


def with_template_of(rollout: Manifest, workload: Manifest) -> Manifest:
    spec = rollout.get("spec", Object()) | {"template": workload.get("spec.template", Object())}
    return Manifest(rollout.data | {"spec": spec}, rollout.source)
