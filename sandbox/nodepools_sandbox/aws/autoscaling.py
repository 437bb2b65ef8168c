"""Auto Scaling groups. A self-managed group's nodes are what its launch template's user data makes them."""

import uuid
from dataclasses import asdict

from nodepools_sandbox import props
from nodepools_sandbox.aws import iam, userdata
from nodepools_sandbox.aws.base import (
    BEFORE,
    AwsKind,
    check_tags,
    hidden,
    patch,
    refuse,
    subnet_zones,
    token,
)
from nodepools_sandbox.aws.clusters import CLUSTERS, ENTRIES
from nodepools_sandbox.aws.identity import arn
from nodepools_sandbox.aws.templates import (
    TEMPLATES,
    check_interfaces,
    check_offered,
    disk_gb,
    image,
    in_capacity_block,
    misfits,
    reservation_id,
)
from nodepools_sandbox.errors import CloudError
from nodepools_sandbox.kind import Problems
from nodepools_sandbox.machines import NodeTemplate
from nodepools_sandbox.pools import remove_nodes, set_nodes
from nodepools_sandbox.props import Props
from nodepools_sandbox.store import Record
from nodepools_sandbox.world import Call

_SPECIFICATION = "mixedInstancesPolicy.launchTemplate.launchTemplateSpecification"


def tags_by_key(tags: list[Props] | None) -> Props:
    return {tag["key"]: tag for tag in tags or []}


def tag_values(record: Record) -> dict[str, str]:
    return {tag["key"]: tag.get("value", "") for tag in record.state.get("tags", [])}


def retag(call: Call, group: Record, add: list[Props], drop: list[str]) -> None:
    tags = tags_by_key(group.state.get("tags")) | tags_by_key(add)
    group.state["tags"] = [tag for key, tag in tags.items() if key not in drop]
    check_tags(tag_values(group))
    call.store.put(group)


class Group(AwsKind):
    type = token("autoscaling", "Group")
    role = "pool"
    name_field = "name"
    required, replace, outputs = "minSize maxSize", "name namePrefix initialLifecycleHooks", "arn"
    computed = "name desiredCapacity availabilityZones launchTemplate.id launchTemplate.name"
    unordered, uses, taggable = "tags vpcZoneIdentifiers", "vpcZoneIdentifiers", False

    def check(self, inputs: Props) -> Problems:
        if "launchTemplate" in inputs and "mixedInstancesPolicy" in inputs:
            yield "launchTemplate", "only one of launch_template, mixed_instances_policy can be specified"

    def exists(self, name: str) -> CloudError:
        return CloudError(400, "AlreadyExists", f"AutoScalingGroup by this name already exists: {name}")

    def not_found(self, id_: str) -> CloudError:
        return CloudError(400, "ValidationError", f"AutoScalingGroup name not found: {id_}")

    def build(self, call: Call, state: Props) -> tuple[str, Props]:
        own = arn(
            call, "autoscaling", f"autoScalingGroup:{uuid.uuid4()}:autoScalingGroupName/{state['name']}"
        )
        return state["name"], {"arn": own, "desiredCapacity": state["minSize"]}

    def change(self, call: Call, record: Record, sent: Props) -> None:
        state, sent = record.state, dict(sent)
        resized = BEFORE in sent and props.pick(sent, "minSize desiredCapacity")
        planned = sent.get(BEFORE, {}) | props.pick(sent, "minSize desiredCapacity")
        if "tags" in sent:
            compared = sent.get(BEFORE, state).get("tags")
            sent["tags"] = [
                *patch(
                    tags_by_key(state.get("tags")), tags_by_key(compared), tags_by_key(sent["tags"])
                ).values()
            ]
        if sent.get("desiredCapacity") is None:  # given only new bounds, a group moves into them
            bounds = state | sent
            sent["desiredCapacity"] = max(min(state["desiredCapacity"], bounds["maxSize"]), bounds["minSize"])
        super().change(call, record, sent)
        if resized and record.state.get("waitForCapacityTimeout", "10m") != "0":
            self._wait_for_capacity(call, record, max(planned["minSize"], planned["desiredCapacity"]))

    def _wait_for_capacity(self, call: Call, record: Record, wanted: int) -> None:
        """After an update the provider waits for exactly the size that it has planned, not the live one."""
        have = record.state["desiredCapacity"]
        message = (
            f"waiting for Auto Scaling Group ({record.name}) capacity satisfied: timeout: want exactly "
            f"{wanted} healthy instance(s) in Auto Scaling Group, have {have}"
        )
        call.afterwards.append(lambda: refuse(wanted != have, message, "Timeout", 0))

    def show(self, call: Call, record: Record) -> Props:
        return record.state | {
            "tags": [tag for tag in record.state.get("tags", []) if not hidden(call, tag["key"])]
        }

    def settle(self, call: Call, record: Record, before: Props) -> None:
        state, count = record.state, record.state["desiredCapacity"]
        refuse(
            not 0 <= state["minSize"] <= count <= state["maxSize"],
            f"Desired capacity:{count} must be between the specified min size:{state['minSize']} "
            f"and max size:{state['maxSize']}",
            "ValidationError",
        )
        check_tags(tag_values(record))
        if "node_group" in record.meta:
            return
        template = self._template(call, record)
        launch = "launchTemplate mixedInstancesPolicy"
        if (
            before
            and "instanceRefresh" in state
            and props.differs(props.pick(before, launch), props.pick(state, launch))
        ):
            call.note("roll", self.target(record.name))
            remove_nodes(call, record)  # nothing drains them
        set_nodes(
            call, record, template, count, renew=lambda old, new: old, reservation=record.meta["reservation"]
        )

    def _template(self, call: Call, record: Record) -> NodeTemplate:
        state, invalid = record.state, "ValidationError"
        given = props.get(state, _SPECIFICATION, {})
        reference = state.get("launchTemplate") or {
            key.removeprefix("launchTemplate").lower(): value for key, value in given.items()
        }
        refuse(not reference, "A launch template must be given.", invalid)
        data = TEMPLATES.resolve(call, reference)
        record.meta["reservation"] = reservation_id(data)
        if "launchTemplate" in state:
            found = TEMPLATES.lookup(call, reference)
            state["launchTemplate"] |= {"id": found.id, "name": found.name}
        overrides = props.get(state, "mixedInstancesPolicy.launchTemplate.overrides", [])
        sizes = [each["instanceType"] for each in overrides] or [*props.pick(data, "instanceType").values()]
        refuse(
            not sizes or "imageId" not in data,
            "The launch template needs an image and an instance type.",
            invalid,
        )
        refuse(
            given and "instanceMarketOptions" in data,
            "A mixed instances policy cannot use a Spot launch template.",
            invalid,
        )
        check_interfaces(call, data, sizes)
        ami = image(call, data["imageId"])
        refuse(
            misfits(call, sizes, ami.get("arch")),
            f"The architecture of {sizes} does not match the image.",
            invalid,
        )
        zones = subnet_zones(call, state.get("vpcZoneIdentifiers", []))
        refuse(not zones, "At least one Availability Zone or VPC Subnet is required.", invalid)
        check_offered(call, sizes, zones)
        state["availabilityZones"] = zones
        boot = userdata.parse(data.get("userData", ""))
        if ami.get("os", boot.os) != boot.os:
            boot.failure = f"its user data is not for a {ami['os']} image"
        tagged = (
            key.rpartition("/")[2] for key in tag_values(record) if key.startswith("kubernetes.io/cluster/")
        )
        cluster = CLUSTERS.find(call, boot.cluster or next(tagged, ""))
        profile = next(iter(data.get("iamInstanceProfile", {}).values()), "")
        instance_tags = [
            key
            for each in data.get("tagSpecifications", [])
            if each.get("resourceType") == "instance"
            for key in each.get("tags", {})
        ]
        record.meta |= {
            "joins": cluster.cluster if cluster else "",
            "boot": asdict(boot),
            "sizes": sizes,
            "version": ami.get("version") or (cluster.state["version"] if cluster else "1.35"),
            "profile": profile.rpartition("/")[2],
            "instance_tags": instance_tags,
        }
        on_demand = props.get(
            state, "mixedInstancesPolicy.instancesDistribution.onDemandPercentageAboveBaseCapacity", 100
        )
        return NodeTemplate(
            cloud="aws",
            region=call.region,
            pool=record.name,
            pool_id=state["arn"],
            sizes=sizes,
            zones=zones,
            version=record.meta["version"],
            os=boot.os,
            spot=not on_demand or ("instanceMarketOptions" in data and not in_capacity_block(data)),
            managed=False,
            max_pods=boot.max_pods,
            disk_gb=disk_gb(data, boot.os),
            labels=boot.labels,
            taints=boot.taints,
        )

    def can_join(self, call: Call, record: Record, cluster: Record) -> bool:
        """Instances start whatever is wrong. They register only if all of this holds."""
        boot, owned = userdata.Boot(**record.meta["boot"]), f"kubernetes.io/cluster/{cluster.name}"
        profile = iam.PROFILES.find(call, record.meta["profile"])
        role = profile.state.get("role") if profile else None
        entries = (each.state for each in ENTRIES.of(call, cluster))
        entry = next((each for each in entries if each["principalArn"].endswith(f"/{role}")), None)
        users_own = bool(record.meta["profile"]) and not role
        propagated = tags_by_key(record.state.get("tags")).get(owned, {}).get("propagateAtLaunch")
        return (
            boot.reaches(cluster)
            and bool(propagated or owned in record.meta["instance_tags"])
            and (users_own or (entry is not None and entry["type"] == boot.entry_type))
        )


class Tag(AwsKind):
    type = token("autoscaling", "Tag")
    required, replace, taggable = "autoscalingGroupName tag", "autoscalingGroupName tag.key", False
    overwrites = True

    def build(self, call: Call, state: Props) -> tuple[str, Props]:
        return f"{state['autoscalingGroupName']},{state['tag']['key']}", {}

    def settle(self, call: Call, record: Record, before: Props) -> None:
        group = GROUPS.need(call, record.state["autoscalingGroupName"])
        record.cluster = group.cluster
        retag(call, group, [record.state["tag"]], [])

    def read(self, call: Call, id_: str, *, importing: bool) -> Record | None:
        name, _, key = id_.partition(",")
        group = GROUPS.find(call, name)
        tag = tags_by_key(group.state.get("tags")).get(key) if group else None
        state = {"autoscalingGroupName": name, "tag": tag, "region": call.region}
        return Record(self.type, id_, id_, state, self.scope(call)) if tag else None

    def remove(self, call: Call, record: Record) -> None:
        if group := GROUPS.find(call, record.state["autoscalingGroupName"]):
            retag(call, group, [], [record.state["tag"]["key"]])


GROUPS, TAGS = Group(), Tag()
