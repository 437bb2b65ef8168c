"""The aws package: its resources, look-ups and sign-in."""

import os
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

from nodepools_sandbox import props
from nodepools_sandbox.aws import addons, cli, clusters, events, iam, identity, network, rights
from nodepools_sandbox.aws.autoscaling import GROUPS, TAGS, tag_values
from nodepools_sandbox.aws.base import FROM_PROVIDER, AwsKind, option, subnet, zones
from nodepools_sandbox.aws.clusters import CLUSTERS
from nodepools_sandbox.aws.node_groups import NODE_GROUPS
from nodepools_sandbox.aws.templates import TEMPLATES, offerings, parameter
from nodepools_sandbox.errors import CloudError
from nodepools_sandbox.kind import Table
from nodepools_sandbox.props import Props
from nodepools_sandbox.store import Record
from nodepools_sandbox.world import Call

_CALLED_THROUGH_SDKS = "autoscaling cloudwatchlog cloudwatchlogs ec2 eks iam logs sso sts"


def _request(block: Props) -> Props:
    """The Python SDK passes a plain dict's keys as written, and the provider takes Terraform's names too."""
    request = {"".join(word[:1].upper() + word[1:] for word in key.split("_")): block[key] for key in block}
    return request | {"RoleSessionName": request.get("SessionName")}


def _caller(call: Call) -> cli.Caller:
    """Keys in config, or else a web identity, or else a profile or the environment. Then each role."""
    config, folder = call.config, Path(call.process.directory or "")
    web = option(call, "assumeRoleWithWebIdentity", {})
    files = [
        [str(folder / Path(os.path.expandvars(path)).expanduser()) for path in option(call, key, [])]
        for key in ("sharedConfigFiles", "sharedCredentialsFiles")
    ]
    if config.get("accessKey"):
        caller = cli.caller_of({"AWS_ACCESS_KEY_ID": config["accessKey"]}, "")
    elif web:
        # The provider exchanges the token once, so it may have expired since.
        caller = cli.caller_of({}, "") | {"roles": [_request(web) | {"WebIdentityToken": "exchanged"}]}
    else:
        if (profile := config.get("profile", "")) and not any(files):
            identity.add_profile(call.world, profile)
        caller = cli.caller_of(call.process.environment, profile, *files)
    roles = map(_request, option(call, "assumeRoles", []))
    return caller | {"roles": [*caller["roles"], *(role for role in roles if role.get("RoleArn"))]}


def _keep_to_loopback(call: Call) -> None:
    """A program's own SDK would follow the provider's endpoints out of the sandbox."""
    for block in option(call, "endpoints", []):
        for service, url in props.pick(block, _CALLED_THROUGH_SDKS).items():
            if url and urlsplit(url).hostname not in ("127.0.0.1", "localhost"):
                message = f"The sandbox cannot stand in for the {service} endpoint in `aws:endpoints`."
                raise CloudError(0, "Endpoint", f"{message} Leave that out of a stack that runs here.")


def _sign_in(call: Call) -> None:
    _keep_to_loopback(call)
    identity.sign_in_as(call, _caller(call))
    call.memo[FROM_PROVIDER] = True
    call.region = call.region or call.config.get("region", "")
    if not re.fullmatch(r"[a-z]{2,4}(-[a-z]+){1,2}-\d+", call.region):
        raise CloudError(0, "Region", f"invalid AWS Region: {call.region or 'none is configured'}")
    allowed = option(call, "allowedAccountIds", [call.account])
    if call.account not in allowed or call.account in option(call, "forbiddenAccountIds", []):
        raise CloudError(0, "Account", f"AWS account ID not allowed: {call.account}")


def _found(call: Call, kind: AwsKind, id_: str, what: str) -> Props:
    record = kind.find(call, id_)
    if record is None:
        raise CloudError(0, "NotFound", f"reading {what} ({id_}): couldn't find resource")
    state = kind.show(call, record)
    return props.omit(state, "tagsAll") | {"id": id_, "tags": state.get("tagsAll", state.get("tags"))}


def _as_lists(state: Props, keys: str) -> Props:
    """A look-up gives, as a list under a plural name, what the resource gives as one object."""
    result = props.omit(state, keys)
    for key in keys.split():
        plural = key[:-1] + "ies" if key.endswith("y") else key + ("es" if key.endswith("s") else "s")
        result[plural] = [state[key]] if key in state else []
    return result


def _get_cluster(call: Call, args: Props) -> Props:
    state = _found(call, CLUSTERS, args["name"], "EKS Cluster")
    return _as_lists(
        props.omit(state, "encryptionConfig"),
        "accessConfig certificateAuthority kubernetesNetworkConfig upgradePolicy",
    )


def _get_node_groups(call: Call, args: Props) -> Props:
    cluster = CLUSTERS.need(call, args["clusterName"])
    return args | {
        "id": cluster.id,
        "names": [r.name for r in NODE_GROUPS.of(call, cluster)],
    }


def _get_node_group(call: Call, args: Props) -> Props:
    state = _found(call, NODE_GROUPS, f"{args['clusterName']}:{args['nodeGroupName']}", "EKS Node Group")
    state = {"labels": {}, "taints": []} | props.omit(state, "nodeRepairConfig")  # The look-up lacks it.
    state["taints"] = [{"value": ""} | taint for taint in state["taints"]]
    return _as_lists(state, "launchTemplate remoteAccess scalingConfig updateConfig")


def matching(call: Call, names: list[str], filters: list[Props]) -> list[Record]:
    """The Auto Scaling groups that have one of these names, if any are given, and pass every tag filter."""

    def passes(tags: dict[str, str], name: str, values: list[str]) -> bool:
        if name.startswith("tag:"):
            return tags.get(name[4:]) in values
        if name not in ("key", "tag-key", "value", "tag-value"):
            raise CloudError(400, "ValidationError", f"Filter type {name} is not correct.")
        return bool(set(values) & set(tags if name.endswith("key") else tags.values()))

    groups = [group for group in GROUPS.all(call) if group.name in names or not names]
    return [
        group for group in groups if all(passes(tag_values(group), f["name"], f["values"]) for f in filters)
    ]


def _get_groups(call: Call, args: Props) -> Props:
    groups = sorted(
        matching(call, args.get("names", []), args.get("filters", [])), key=lambda group: group.name
    )
    return args | {
        "id": call.region,
        "names": [g.name for g in groups],
        "arns": [g.state["arn"] for g in groups],
    }


def _get_group(call: Call, args: Props) -> Props:
    state = _found(call, GROUPS, args["name"], "Auto Scaling Group")
    if policy := state.get("mixedInstancesPolicy"):
        policy = policy | {
            "launchTemplate": _as_lists(policy["launchTemplate"], "launchTemplateSpecification")
        }
        state["mixedInstancesPolicy"] = _as_lists(policy, "launchTemplate instancesDistribution")
    state["vpcZoneIdentifier"] = ",".join(state.pop("vpcZoneIdentifiers", []))
    return _as_lists(state, "launchTemplate mixedInstancesPolicy instanceMaintenancePolicy") | {"status": ""}


def _get_template(call: Call, args: Props) -> Props:
    try:
        record = TEMPLATES.lookup(call, args)
    except CloudError:
        raise CloudError(0, "NotFound", "no matching EC2 Launch Template found") from None
    state = {"imageId": "", "userData": "", "instanceType": ""} | _found(
        call, TEMPLATES, record.id, "Launch Template"
    )
    state["metadataOptions"] = [*props.pick(state, "metadataOptions").values()]
    return _as_lists(state, "iamInstanceProfile monitoring placement")


def _get_zones(call: Call, args: Props) -> Props:
    excluded = {*args.get("excludeNames", []), *args.get("excludeZoneIds", [])}
    offered = {name: id_ for name, id_ in zones(call.region).items() if not excluded & {name, id_}}
    return args | {
        "id": call.region,
        "names": [*offered],
        "zoneIds": [*offered.values()],
        "groupNames": [call.region],
    }


def _get_partition(call: Call, args: Props) -> Props:
    name = identity.partition(call.region)
    suffix = "amazonaws.com.cn" if name == "aws-cn" else "amazonaws.com"
    return {
        "id": name,
        "partition": name,
        "dnsSuffix": suffix,
        "reverseDnsPrefix": ".".join(suffix.split(".")[::-1]),
    }


def _get_caller(call: Call, args: Props) -> Props:
    return {
        "id": call.account,
        "accountId": call.account,
        "arn": identity.caller_arn(call),
        "userId": "SANDBOX",
    }


def _get_session(call: Call, args: Props) -> Props:
    issuer = call.identity if args["arn"] == identity.caller_arn(call) else args["arn"]
    return args | {"id": args["arn"], "issuerArn": issuer, "issuerName": issuer.rpartition("/")[2]}


def _get_role(call: Call, args: Props) -> Props:
    """A role of the user's exists, but nothing is known of it, not even its account."""
    if iam.role(call, args["name"]) is None:
        return args | {"id": args["name"]}
    return _found(call, iam.ROLES, args["name"], "IAM Role")


def _simulate(call: Call, args: Props) -> Props:
    rights.require(call, "iam:SimulatePrincipalPolicy")
    iam.check_simulated(call, args["policySourceArn"])
    return args | {"id": "-", "allAllowed": all(rights.has(call, each) for each in args["actionNames"])}


def _get_parameter(call: Call, args: Props) -> Props:
    value = parameter(call, args["name"])
    return args | {"id": args["name"], "type": "String", "value": value, "insecureValue": value, "version": 1}


_INVOKES: dict[str, Callable[[Call, Props], Props]] = {
    "autoscaling/getAmiIds": _get_groups,
    "autoscaling/getGroup": _get_group,
    "cloudwatch/getLogGroup": lambda call, args: _found(call, network.LOG_GROUPS, args["name"], "Log Group"),
    "ec2/getInstanceTypeOfferings": offerings,
    "ec2/getLaunchTemplate": _get_template,
    "ec2/getSubnet": lambda call, args: subnet(call, args["id"]) | {"id": args["id"]},
    "eks/getAccessEntry": lambda call, args: _found(
        call, clusters.ENTRIES, f"{args['clusterName']}:{args['principalArn']}", "EKS Access Entry"
    ),
    "eks/getAddon": lambda call, args: _found(
        call, addons.ADDONS, f"{args['clusterName']}:{args['addonName']}", "EKS Add-On"
    ),
    "eks/getCluster": _get_cluster,
    "eks/getNodeGroup": _get_node_group,
    "eks/getNodeGroups": _get_node_groups,
    "iam/getPolicy": lambda call, args: args | {"id": args["arn"]},
    "iam/getPrincipalPolicySimulation": _simulate,
    "iam/getRole": _get_role,
    "iam/getSessionContext": _get_session,
    "index/getAvailabilityZones": _get_zones,
    "index/getCallerIdentity": _get_caller,
    "index/getPartition": _get_partition,
    "index/getRegion": lambda call, args: dict.fromkeys(("id", "name", "region"), call.region),
    "ssm/getParameter": _get_parameter,
}


def _look_up(path: str, call: Call, args: Props) -> Props:
    rights.require(call, rights.LOOKUPS.get(path, ""))
    return _INVOKES[path](call, args)


TABLE = Table(
    cloud="aws",
    kinds=(
        *(*network.KINDS, *iam.KINDS, *clusters.KINDS, *addons.KINDS, *events.KINDS),
        *(TEMPLATES, NODE_GROUPS, GROUPS, TAGS),
    ),
    invokes={f"aws:{path}:{path.partition('/')[2]}": partial(_look_up, path) for path in _INVOKES},
    sign_in=_sign_in,
    spell_error=lambda error: (
        f"operation error: https response error StatusCode: {error.status}, RequestID: sandbox, {error}"
    ),
    config_replaces=lambda old, new: [] if old.get("region") == new.get("region") else ["region"],
    retries=25,
)
