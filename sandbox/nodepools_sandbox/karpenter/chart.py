"""The Deployment and the budget that Karpenter's chart makes of its values. The pods run nothing."""

from nodepools_sandbox import props
from nodepools_sandbox.control_plane.api import Api, Object
from nodepools_sandbox.karpenter import programs
from nodepools_sandbox.karpenter.resources import holds
from nodepools_sandbox.props import Props

_MARK = "sandbox.nodepools/karpenter"
_OF_THE_POD = (
    "nodeSelector affinity tolerations topologySpreadConstraints priorityClassName dnsPolicy hostNetwork "
    "schedulerName terminationGracePeriodSeconds"
)


def render(release: str, namespace: str, version: str, given: Props) -> dict[str, Object]:
    """Each object by its path, the Deployment first."""
    values = props.merge(programs.chart_defaults(), given)
    chart = values["nameOverride"] or "karpenter"
    name = values["fullnameOverride"] or (release if chart in release else f"{release}-{chart}")
    selector = {"matchLabels": {"app.kubernetes.io/name": chart, "app.kubernetes.io/instance": release}}
    labels = selector["matchLabels"] | {"app.kubernetes.io/managed-by": "Helm"} | values["additionalLabels"]
    pod = props.pick(values, _OF_THE_POD)
    _select_own_pods(pod, selector)
    controller, budget = values["controller"], values["podDisruptionBudget"]
    container = {
        "name": controller["containerName"],
        "image": f"{controller['image']['repository']}:{version or 'latest'}",
        "resources": controller["resources"],
        "env": [{"name": "CLUSTER_NAME", "value": values["settings"]["clusterName"]}],
    }
    marks = {
        "labels": selector["matchLabels"] | values["podLabels"] | {_MARK: "true"},
        "annotations": values["podAnnotations"],
    }
    return {
        f"/apis/apps/v1/namespaces/{namespace}/deployments/{name}": {
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "metadata": {"name": name, "labels": labels},
            "spec": props.pick(values, "replicas strategy")
            | {
                "selector": selector,
                "template": {"metadata": marks, "spec": pod | {"containers": [container]}},
            },
        },
        f"/apis/policy/v1/namespaces/{namespace}/poddisruptionbudgets/{budget['name']}": {
            "apiVersion": "policy/v1",
            "kind": "PodDisruptionBudget",
            "metadata": {"name": budget["name"], "labels": labels},
            "spec": {"maxUnavailable": budget["maxUnavailable"], "selector": selector},
        },
    }


def _select_own_pods(pod: Props, selector: Props) -> None:
    """The chart gives its own selector to each term that has none."""
    terms = list(pod.get("topologySpreadConstraints", ()))
    for kind in ("podAffinity", "podAntiAffinity"):
        rules = props.get(pod, f"affinity.{kind}", {})
        terms += rules.get("requiredDuringSchedulingIgnoredDuringExecution", ())
        preferred = rules.get("preferredDuringSchedulingIgnoredDuringExecution", ())
        terms += [each["podAffinityTerm"] for each in preferred]
    for term in terms:
        term.setdefault("labelSelector", selector)


def pods(api: Api) -> list[Object]:
    return api.items(f"/api/v1/pods?labelSelector={_MARK}")


def has_ready_pod(api: Api) -> bool:
    return any(holds(pod, "Ready") and "deletionTimestamp" not in pod["metadata"] for pod in pods(api))
