"""The EKS operations around an upgrade: versions on offer, insights, and reading and updating add-ons."""

from typing import Any

from nodepools_sandbox import props
from nodepools_sandbox.aws import releases
from nodepools_sandbox.aws.addons import ADDONS
from nodepools_sandbox.aws.base import refuse
from nodepools_sandbox.aws.clusters import CLUSTERS
from nodepools_sandbox.faults import Target
from nodepools_sandbox.pools import new_uid
from nodepools_sandbox.props import Props
from nodepools_sandbox.web import Request
from nodepools_sandbox.world import Call, LateFailure

_PAGE = 4
"""Far fewer than EKS lists at once, so that a client which reads only the first page is found out."""


def serve(call: Call, request: Request) -> Props | None:
    """None for a request that is not one of these."""
    query = {key: values[0] for key, values in request.query.items()}
    match request.method, request.path:
        case "GET", ["cluster-versions"]:
            with call.operation("read", Target("eks:ClusterVersions", "")):
                found = releases.cluster_versions(call)
            if query.get("includeAll") != "true":
                found = [item for item in found if item["versionStatus"] != "UNSUPPORTED"]
            page, more = _page(found, query)
            return {"clusterVersions": page} | more
        case "GET", ["addons", "supported-versions"]:
            name, version = query["addonName"], query["kubernetesVersion"]
            with call.operation("read", Target("eks:AddonVersions", name)):
                page, more = _page(releases.addon_versions(call, name, version), query)
            return {"addons": [{"addonName": name, "addonVersions": page}]} | more
        case "POST", ["clusters", name, "insights"]:
            with call.operation("read", Target("eks:Insights", name)):
                record = CLUSTERS.need(call, name)
            return {"insights": _filtered(record.meta.get("insights", []), request.json().get("filter", {}))}
        case "GET", ["clusters", name, "addons"]:
            with call.operation("read", ADDONS.target("")):
                record = CLUSTERS.need(call, name)
            names, more = _page([item.name for item in ADDONS.of(call, record)], query)
            return {"addons": names} | more
        case "GET", ["clusters", cluster, "addons", name]:
            record = ADDONS.fetch(call, f"{cluster}:{name}")
            shown = props.pick(
                record.state, "addonName clusterName addonVersion configurationValues serviceAccountRoleArn"
            )
            return {"addon": shown | {"status": "UPDATE_FAILED" if "failed" in record.meta else "ACTIVE"}}
        case "POST", ["clusters", cluster, "addons", name, "update"]:
            return {"update": _update(call, cluster, name, request.json())}
    return None


def _page(items: list[Any], query: dict[str, str]) -> tuple[list[Any], Props]:
    end = int(query.get("nextToken", 0)) + _PAGE
    return items[end - _PAGE : end], {"nextToken": str(end)} if end < len(items) else {}


def _filtered(insights: list[Props], wanted: Props) -> list[Props]:
    def passes(item: Props) -> bool:
        values = {
            "categories": item["category"],
            "kubernetesVersions": item["kubernetesVersion"],
            "statuses": item["insightStatus"]["status"],
        }
        return all(values[key] in allowed for key, allowed in wanted.items())

    return list(filter(passes, insights))


def _update(call: Call, cluster: str, name: str, body: Props) -> Props:
    """The outcome is told by DescribeUpdate. A role that the request leaves out is taken off the add-on."""
    id_, version = f"{cluster}:{name}", body.get("addonVersion")
    offered = releases.addon_versions(call, name, CLUSTERS.need(call, cluster).state["version"])
    refuse(
        version and version not in [item["addonVersion"] for item in offered],
        "Addon version specified is not supported",
    )
    sent = props.pick(body, "addonVersion configurationValues")
    outcome: Props = {"id": new_uid(), "status": "Successful", "type": "AddonUpdate", "errors": []}
    try:
        ADDONS.update(call, id_, sent | {"serviceAccountRoleArn": body.get("serviceAccountRoleArn")})
    except LateFailure as error:
        outcome |= {"status": "Failed", "errors": [{"errorCode": "Unknown", "errorMessage": error.message}]}
    outcome["params"] = [{"type": "AddonVersion", "value": ADDONS.need(call, id_).state["addonVersion"]}]
    ADDONS.keep_update(call, id_, outcome)
    return {"id": outcome["id"], "status": "InProgress", "type": "AddonUpdate"}
