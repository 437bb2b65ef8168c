"""EKS managed node groups."""

import math
import re
import time
import uuid
from dataclasses import replace

from nodepools_sandbox import props, rolls
from nodepools_sandbox.aws import iam, rolling, userdata
from nodepools_sandbox.aws.addons import max_pods_with_prefixes
from nodepools_sandbox.aws.autoscaling import GROUPS
from nodepools_sandbox.aws.base import BEFORE, is_public, patch, refuse, subnet, subnet_zones
from nodepools_sandbox.aws.clusters import ENTRIES, NODE_GROUP, Member, map_role
from nodepools_sandbox.aws.templates import (
    TEMPLATES,
    check_interfaces,
    check_offered,
    disk_gb,
    image,
    in_capacity_block,
    misfits,
    release,
    reservation_id,
)
from nodepools_sandbox.errors import CloudError
from nodepools_sandbox.kind import Problems
from nodepools_sandbox.machines import NodeTemplate, Taint
from nodepools_sandbox.pools import minor, set_nodes
from nodepools_sandbox.props import Props
from nodepools_sandbox.store import Record
from nodepools_sandbox.syntax import in_domain, valid_label, valid_taint
from nodepools_sandbox.world import Call, LateFailure

EFFECTS = {"NO_SCHEDULE": "NoSchedule", "PREFER_NO_SCHEDULE": "PreferNoSchedule", "NO_EXECUTE": "NoExecute"}
_AMI_TYPES = (
    r"CUSTOM|AL2023_(x86_64|ARM_64)_(STANDARD|NVIDIA)|AL2023_x86_64_NEURON|AL2_(x86_64(_GPU)?|ARM_64)"
    r"|BOTTLEROCKET_(x86_64|ARM_64)(_NVIDIA)?(_FIPS)?|WINDOWS_(CORE|FULL)_20(19|22|25)_x86_64"
)
_SYSTEMS = {"AL2023": "linux", "AL2": "al2", "BOTTLEROCKET": "bottlerocket", "WINDOWS": "windows"}
_ROLLING = "version releaseVersion launchTemplate"
_CONFIG = ("labels", "taints", "scalingConfig", "updateConfig", "nodeRepairConfig")
_NOT_IN_A_TEMPLATE = (
    "iamInstanceProfile instanceMarketOptions instanceInitiatedShutdownBehavior hibernationOptions"
)
_SECONDS_A_NODE = 300  # what users report of a roll
_FOLLOW_SECONDS = 60  # how long EKS takes to notice that its Auto Scaling group has a new size
_FORMATS = {"linux": "mime", "al2": "mime", "bottlerocket": "toml", "windows": "powershell"}


def taints(state: Props) -> list[Taint]:
    return [
        Taint(t["key"], t.get("value", ""), EFFECTS.get(t["effect"], "")) for t in state.get("taints", [])
    ]


def by_key_and_effect(given: list[Props] | None) -> Props:
    return {f"{taint.get('key')}:{taint.get('effect')}": taint for taint in given or []}


def _group_name(record: Record) -> str:
    """The name of the Auto Scaling group behind a node group."""
    return str(record.state["resources"][0]["autoscalingGroups"][0]["name"])


class NodeGroup(Member):
    type = NODE_GROUP
    role = "pool"
    name_field = key = "nodeGroupName"
    required = "clusterName nodeRoleArn scalingConfig subnetIds"
    replace = (
        "nodeGroupName nodeGroupNamePrefix clusterName amiType capacityType "
        "instanceTypes diskSize remoteAccess "
        "nodeRoleArn subnetIds launchTemplate.id launchTemplate.name"
    )
    outputs = "arn resources status"
    computed = (
        "nodeGroupName amiType capacityType diskSize instanceTypes releaseVersion version updateConfig "
        "launchTemplate.id launchTemplate.name"
    )
    unordered, uses = "subnetIds taints", "subnetIds"

    def check(self, inputs: Props) -> Problems:
        if len(inputs.get("nodeGroupNamePrefix", "")) > 37:
            yield (
                "nodeGroupNamePrefix",
                "expected length of node_group_name_prefix to be in the range (0 - 37)",
            )
        if not re.fullmatch(_AMI_TYPES, inputs.get("amiType", "CUSTOM")):
            yield "amiType", f"{inputs['amiType']} is not a valid ami_type"
        if inputs.get("capacityType", "SPOT") not in ("ON_DEMAND", "SPOT", "CAPACITY_BLOCK"):
            yield "capacityType", f"{inputs['capacityType']} is not a valid capacity_type"
        if len(inputs.get("taints", [])) > 50:
            yield "taints", "at most 50 taints are allowed"
        for taint in inputs.get("taints", []):
            if taint.get("effect", "NO_SCHEDULE") not in EFFECTS:
                yield "taints", f"expected effect to be one of {list(EFFECTS)}, got {taint['effect']}"
            if max(len(taint.get("key", "")), len(taint.get("value", ""))) > 63:
                yield "taints", "expected length of a taint's key and value to be at most 63"
        limits = props.pick(inputs.get("updateConfig", {}), "maxUnavailable maxUnavailablePercentage")
        if "updateConfig" in inputs and (len(limits) != 1 or not 1 <= min(limits.values()) <= 100):
            yield (
                "updateConfig",
                "exactly one of max_unavailable, max_unavailable_percentage must be 1 to 100",
            )

    def not_found(self, id_: str) -> CloudError:
        return CloudError(
            404, "ResourceNotFoundException", f"No node group found for name: {id_.partition(':')[2]}."
        )

    def build(self, call: Call, state: Props) -> tuple[str, Props]:
        id_, added = super().build(call, state)
        name, version = self.name(state), self.cluster(call, state).state["version"]
        refuse(len(name) > 63, "nodeGroupName can't be longer than 63 characters!")
        refuse(
            not re.fullmatch(r"[0-9A-Za-z][\w-]*", name, re.ASCII), f"The nodegroup name {name} is invalid."
        )
        iam.check_role(call, state["nodeRoleArn"], "ec2.amazonaws.com", "AmazonEKSWorkerNodePolicy")
        data = self._launch_data(call, state)
        refuse(
            state.get("capacityType") == "CAPACITY_BLOCK" and not in_capacity_block(data),
            "This capacity type needs a launch template that names a Capacity Block.",
        )
        if "launchTemplate" in state:
            refuse("diskSize" in state, "Disk size must be specified within the launch template.")
            refuse(
                "remoteAccess" in state,
                "Remote access configuration cannot be specified with a launch template.",
            )
        if "imageId" in data:
            refuse(
                props.pick(state, "version releaseVersion") or state.get("amiType", "CUSTOM") != "CUSTOM",
                "You cannot specify a kubernetes version, release version or AMI type when specifying an "
                "image id to use within the launch template",
            )
        refuse(
            state.get("amiType") == "CUSTOM" and "imageId" not in data, "AMI type CUSTOM needs an image id."
        )
        refuse(
            state.get("version", version) != version,
            f"Nodegroup Kubernetes version should be equal to cluster kubernetes version {version}",
        )
        interfaces = data.get("networkInterfaces", [])
        asks = any(str(each.get("associatePublicIpAddress")).lower() == "true" for each in interfaces)
        for each in state["subnetIds"]:
            stranded = (
                is_public(call, each) and not subnet(call, each).get("mapPublicIpOnLaunch") and not asks
            )
            refuse(
                stranded,
                f"{each} does not automatically assign public IP addresses.",
                "Ec2SubnetInvalidConfiguration",
            )
        return id_, added | {
            "amiType": "CUSTOM" if "imageId" in data else "AL2023_x86_64_STANDARD",
            "capacityType": "ON_DEMAND",
            "instanceTypes": [] if "instanceType" in data else ["t3.medium"],
            "diskSize": 0 if "launchTemplate" in state else 20,
            "version": version,
            "releaseVersion": data.get("imageId") or release(call, version),
            "resources": [{"autoscalingGroups": [{"name": f"eks-{name}-{uuid.uuid4()}"}]}],
        } | ({} if "updateConfig" in state else {"updateConfig": {"maxUnavailable": 1}})

    def change(self, call: Call, record: Record, sent: Props) -> None:
        """The provider sends what has changed, and with any of the three sizes all three.

        It updates the version first, and sends the rest only once that roll has succeeded.
        """
        if "rolling" in record.meta and (props.pick(sent, _ROLLING) or call.via != "hand"):
            busy = sent.keys() & {*_CONFIG, *_ROLLING.split()}
            refuse(busy, "Nodegroup cannot be updated as it is UPDATING.", "ResourceInUseException", 409)
        if not props.pick(sent, _ROLLING):
            self._change_config(call, record, sent)
            return
        refuse(
            record.state["capacityType"] == "CAPACITY_BLOCK" and record.state["scalingConfig"]["desiredSize"],
            "A node group in a Capacity Block can be upgraded only at a desired size of 0.",
        )
        config = {key: value for key, value in sent.items() if key in (*_CONFIG, BEFORE)}
        sent = props.omit(sent, " ".join(_CONFIG))
        if record.state["amiType"] == "CUSTOM":
            refuse("version" in sent, "A node group with a custom image takes no version.")
        else:
            sent = self._image_after_roll(call, record.state, sent) | sent
        super().change(call, record, sent)
        if "rolling" in record.meta and call.via == "http":  # a REST client polls for the end
            call.memo["roll"] = record.meta["rolling"]["id"]
        elif "rolling" in record.meta:
            call.afterwards.append(lambda: self._await_roll(call, record, config))
        else:
            self._change_config(call, record, config)

    def _change_config(self, call: Call, record: Record, sent: Props) -> None:
        if "scalingConfig" in sent:
            record.meta.pop("stale_size", None)
        if "taints" in sent:  # only those that differ from its state, so that other live ones stay
            sides = (record.state, sent.get(BEFORE, record.state), sent)
            kept = patch(*(by_key_and_effect(side.get("taints")) for side in sides))
            sent = sent | {"taints": [*kept.values()]}
        super().change(call, record, sent)

    def _image_after_roll(self, call: Call, state: Props, sent: Props) -> Props:
        """With no version EKS takes the cluster's, and with no release the newest. It never goes back."""
        if asked := sent.get("releaseVersion"):
            old, new = (each.rpartition("-")[2] for each in (state["releaseVersion"], asked))
            older = state["amiType"].startswith("AL2") and "version" not in sent and new < old
            refuse(older, f"Requested Nodegroup release version {asked} is older than the current one.")
            return {}
        version = sent.get("version") or self.cluster(call, state).state["version"]
        return {"version": version, "releaseVersion": release(call, version)}

    def _await_roll(self, call: Call, record: Record, config: Props) -> None:
        """Wait as the provider does, and then send `config`.

        It gives up on a roll that would really outlast its timeout, while EKS goes on. After a failed roll
        its state has what it asked for, so that only a refresh makes it ask again.
        """
        waiting = f"waiting for EKS Node Group ({record.id}) version update"
        if error := rolls.finish(call, record, rolling.update):
            asked = replace(record, state=record.state | props.omit(config, BEFORE), meta={})
            failure = CloudError(error.status, error.code, f"{waiting}: {error.message}")
            raise LateFailure(asked, failure)
        batches = math.ceil(record.state["scalingConfig"]["desiredSize"] / rolling.at_once(record.state))
        late = batches * _SECONDS_A_NODE > (call.memo.get("timeout") or 3600)
        refuse(late, f"{waiting}: timeout (last state: 'InProgress')", "Timeout", 0)
        if config.keys() - {BEFORE} and call.waiting():
            second = replace(call, afterwards=[])
            with second.commit():
                current = self.need(second, record.id)
                self._change_config(second, current, config)
                second.store.put(current)

    def settle(self, call: Call, record: Record, before: Props) -> None:
        state, cluster = record.state, self.cluster(call, record.state)
        record.cluster = cluster.cluster
        self._check_settings(state)
        at_once = state["updateConfig"].get("maxUnavailable", 0)
        refuse(
            at_once != props.get(before, "updateConfig.maxUnavailable")
            and at_once > state["scalingConfig"]["maxSize"],
            "max-unavailable must be within the range 1 and max size of the node group",
        )
        data, custom = self._launch_data(call, state), state["amiType"] == "CUSTOM"
        refuse(("imageId" in data) != custom, "An image id cannot be added to or dropped from a node group.")
        boot = userdata.parse(data.get("userData", ""))
        ami = image(call, data["imageId"]) if custom else {}
        os = ami.get("os", boot.os) if custom else _SYSTEMS[state["amiType"].partition("_")[0]]
        sizes = self._launchable_sizes(call, state, data, ami)
        if custom:
            state |= {"releaseVersion": data["imageId"], "version": ami.get("version", state["version"])}
        else:
            self._check_image(state, data, os, boot)
        lowest, highest = minor((before or state)["version"]), minor(cluster.state["version"])
        refuse(
            not lowest <= minor(state["version"]) <= highest,
            f"Nodegroup Kubernetes version {state['version']} cannot go down, or pass the cluster's.",
        )
        reason = boot.failure
        if custom and not reason and not (boot.reaches(cluster) and boot.os == os):
            reason = "its user data does not join this cluster"
        refuse(reason, f"Instances failed to join the kubernetes cluster: {reason}", "NodeCreationFailure")
        boot.os = os
        if not before:
            ENTRIES.ensure(call, cluster, state["nodeRoleArn"], boot.entry_type)
            map_role(call, cluster, state["nodeRoleArn"])
            if not custom and os != "windows":
                record.meta["max_pods"] = max_pods_with_prefixes(call, cluster, sizes)
        state["updateConfig"] = {"updateStrategy": "DEFAULT"} | state["updateConfig"]
        if before and props.differs(props.pick(before, _ROLLING), props.pick(state, _ROLLING)):
            rolls.begin(call, record, before=props.pick(before, _ROLLING))
        template = NodeTemplate(
            cloud="aws",
            region=call.region,
            pool=record.name,
            pool_id=state["arn"],
            sizes=sizes,
            zones=subnet_zones(call, state["subnetIds"]),
            version=state["version"],
            os=os,
            spot=state["capacityType"] == "SPOT",
            max_pods=boot.max_pods or record.meta.get("max_pods"),
            disk_gb=state["diskSize"] or disk_gb(data, os),
            labels=boot.labels
            | state.get("labels", {})
            | {"eks.amazonaws.com/capacityType": state["capacityType"]},
            taints=[*boot.taints, *taints(state)],
        )
        record.meta["sizes"] = sizes
        set_nodes(
            call, record, template, state["scalingConfig"]["desiredSize"], reservation=reservation_id(data)
        )
        self._keep_group(call, record)

    def remove(self, call: Call, record: Record) -> None:
        call.store.delete(GROUPS.need(call, _group_name(record)))

    def show(self, call: Call, record: Record) -> Props:
        failed = {"create": "CREATE_FAILED", "update": "DEGRADED", "delete": "DELETE_FAILED"}
        state = super().show(call, record) | {"status": failed.get(record.meta.get("failed", ""), "ACTIVE")}
        if "rolling" in record.meta:
            state |= record.meta["rolling"]["before"] | {"status": "UPDATING"}
        until, size = record.meta.get("stale_size", (0, 0))
        return props.merge(state, {"scalingConfig": {"desiredSize": size}}) if time.time() < until else state

    def follow_late(self, record: Record, size: int) -> None:
        """The Auto Scaling group behind it has a new size. For a while EKS still reports the old one."""
        scaling = record.state["scalingConfig"]
        if time.time() >= record.meta.get("stale_size", (0, 0))[0]:
            record.meta["stale_size"] = (time.time() + _FOLLOW_SECONDS, scaling["desiredSize"])
        scaling["desiredSize"] = size

    def _keep_group(self, call: Call, record: Record) -> None:
        """EKS runs an Auto Scaling group for each node group, tagged for Cluster Autoscaler."""
        state, name = record.state, _group_name(record)
        cluster = state["clusterName"]
        tags = {
            "eks:cluster-name": cluster,
            "eks:nodegroup-name": record.name,
            "k8s.io/cluster-autoscaler/enabled": "true",
            f"k8s.io/cluster-autoscaler/{cluster}": "owned",
            f"kubernetes.io/cluster/{cluster}": "owned",
        }
        fresh = GROUPS.build(call, {"name": name, "minSize": 0})[1] | {
            "name": name,
            "vpcZoneIdentifiers": state["subnetIds"],
            "availabilityZones": subnet_zones(call, state["subnetIds"]),
            "tags": [{"key": key, "value": value, "propagateAtLaunch": True} for key, value in tags.items()],
        }
        group = GROUPS.find(call, name) or Record(
            GROUPS.type, name, name, fresh, record.scope, record.cluster, meta={"node_group": record.id}
        )
        group.state |= props.pick(state["scalingConfig"], "minSize maxSize") | {
            "desiredCapacity": state["scalingConfig"]["desiredSize"]
        }
        call.store.put(group)

    def _launch_data(self, call: Call, state: Props) -> Props:
        if "launchTemplate" not in state:
            return {}
        found = TEMPLATES.lookup(call, state["launchTemplate"])
        data = TEMPLATES.resolve(call, state["launchTemplate"])
        state["launchTemplate"] = state["launchTemplate"] | {"id": found.id, "name": found.name}
        in_block = state.get("capacityType") == "CAPACITY_BLOCK" and in_capacity_block(data)
        barred = list(
            props.pick(props.omit(data, "instanceMarketOptions" if in_block else ""), _NOT_IN_A_TEMPLATE)
        )
        barred += ["subnetId" for interface in data.get("networkInterfaces", []) if "subnetId" in interface]
        refuse(
            barred,
            f"A node group's launch template cannot specify {', '.join(barred)}.",
            "InvalidRequestException",
        )
        return data

    def _launchable_sizes(self, call: Call, state: Props, data: Props, ami: Props) -> list[str]:
        """The group's sizes, if each suits its launch template and its image."""
        sizes = state["instanceTypes"] or [data.get("instanceType", "t3.medium")]
        refuse(
            state["instanceTypes"] and "instanceType" in data,
            "Instance types cannot be in both the node group and its launch template.",
        )
        refuse(len(sizes) > 20, "A node group takes at most 20 instance types.")
        check_interfaces(call, data, sizes)
        check_offered(call, sizes, subnet_zones(call, state["subnetIds"]))
        arch = "arm64" if "ARM" in state["amiType"] else "amd64"
        wrong = misfits(call, sizes, ami.get("arch") if state["amiType"] == "CUSTOM" else arch)
        refuse(
            wrong,
            f"[{', '.join(wrong)}] is not a valid instance type for requested amiType {state['amiType']}",
        )
        return list(sizes)

    def _check_settings(self, state: Props) -> None:
        low, count, high = (state["scalingConfig"].get(key) for key in ("minSize", "desiredSize", "maxSize"))
        refuse(
            None in (low, count, high) or low < 0 or high < 1,
            "scalingConfig needs minSize, desiredSize, and a maxSize of 1 or more.",
        )
        refuse(low > count, f"Minimum capacity {low} can't be greater than desired size {count}")
        refuse(count > high, f"Desired capacity {count} can't be greater than max size {high}")
        for key, value in state.get("labels", {}).items():
            refuse(
                len(key) > 63 or not value or not valid_label(key, value),
                f"The label {key}={value} is invalid.",
            )
            refuse(
                in_domain(key, "kubernetes.io", "k8s.io", "eks.amazonaws.com")
                and not in_domain(key, "node.kubernetes.io", "kubelet.kubernetes.io"),
                "Label cannot contain reserved prefixes [kubernetes.io/, k8s.io/, eks.amazonaws.com/]",
            )
        for taint in taints(state):
            refuse(not valid_taint(taint), f"The taint {taint.key} is invalid.")

    def _check_image(self, state: Props, data: Props, os: str, boot: userdata.Boot) -> None:
        ami_type, version = state["amiType"], state["version"]
        refuse(
            os == "al2" and minor(version) > 32,
            f"AMI Type {ami_type} is only supported for kubernetes versions 1.32 or earlier",
        )
        refuse(
            "2025" in ami_type and minor(version) < 35,
            f"AMI Type {ami_type} needs kubernetes version 1.35 or later",
        )
        stale = os in ("linux", "al2") and not state["releaseVersion"].startswith(f"{version}.")
        refuse(
            stale,
            f"Requested release version {state['releaseVersion']} is not valid for "
            f"kubernetes version {version}.",
        )
        wanted = {"mime": "MIME multipart", "toml": "TOML", "powershell": "PowerShell"}[_FORMATS[os]]
        unusable = boot.format != _FORMATS[os] and (boot.format or boot.failure)
        refuse(
            unusable, f"User data was not in the {wanted} format.", "Ec2LaunchTemplateInvalidConfiguration"
        )
        refuse(
            os == "linux" and (disk_gb(data, os) or 20) < 20,
            f"Volume of size {disk_gb(data, os)}GB is smaller than snapshot 'snap-0', expect size>= 20GB",
            "InvalidRequestException",
        )
        if boot.cluster and boot.os in ("al2", "windows"):
            boot.failure = "its user data calls the bootstrap script, which EKS calls too"


NODE_GROUPS = NodeGroup()
