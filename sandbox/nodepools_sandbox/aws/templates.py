"""Launch templates, and the images that EKS publishes."""

import base64
import hashlib
import re
from collections.abc import Sequence

from nodepools_sandbox import props
from nodepools_sandbox.aws.base import AwsKind, check_tags, new_id, referenced, refuse, token, zones
from nodepools_sandbox.aws.identity import arn
from nodepools_sandbox.errors import CloudError
from nodepools_sandbox.kind import Problems
from nodepools_sandbox.machines import Shape, shape
from nodepools_sandbox.props import Props
from nodepools_sandbox.store import Record
from nodepools_sandbox.world import Call

_PARAMETERS = {
    "linux": r"eks/optimized-ami/(1\.\d+)/amazon-linux-2023/(x86_64|arm64)/(standard|nvidia|neuron)/[-\w.]+/",
    "al2": r"eks/optimized-ami/(1\.(?:2\d|3[012]))/amazon-linux-2(-arm64|-gpu)?/[-\w.]+/",
    "bottlerocket": r"bottlerocket/aws-k8s-(1\.\d+)(-nvidia)?(-fips)?/(x86_64|arm64)/[-\w.]+/",
    "windows": r"ami-windows-latest/Windows_Server-\d+-English-(?:Core|Full)-EKS_Optimized-(1\.\d+)/",
}
_HPC_ZONES = {
    "hpc6a": "apse1-az1 apse2-az1 eun1-az2 use2-az2",
    "hpc6id": "eun1-az2 euw3-az1 use2-az2",
    "hpc7a": "eun1-az2 euw1-az1 euw3-az1 use2-az2",
    "hpc7g": "apne1-az4 euw1-az1 use1-az6",
    "hpc8a": "apne1-az4 apse1-az1 eun1-az2 use2-az2",
}


def release(call: Call, version: str) -> str:
    return f"{version}.2-{20260715 + call.store.setting('ami-releases', 0)}"


def parameter(call: Call, name: str) -> str:
    """The value of one of the public parameters that name EKS images."""
    for os, pattern in _PARAMETERS.items():
        if found := re.fullmatch(
            f"/aws/service/{pattern}(?P<leaf>image_id|release_version|image_version)", name
        ):
            current = release(call, found[1]) if re.search("recommended|latest", name) else ""
            if found["leaf"] != "image_id":
                return current
            image = "ami-0" + hashlib.sha256(f"{call.region}{name}{current}".encode()).hexdigest()[:16]
            call.store.set(
                f"ami/{image}",
                {"os": os, "version": found[1], "arch": "arm64" if "arm64" in name else "amd64"},
            )
            return image
    raise CloudError(0, "ParameterNotFound", f"reading SSM Parameter ({name}): couldn't find resource")


def image(call: Call, id_: str) -> Props:
    """What is known of an image: its os, version and arch, or nothing if it is the user's own."""
    if id_.startswith("resolve:ssm:"):
        id_ = parameter(call, id_.removeprefix("resolve:ssm:"))
    return dict(call.store.setting(f"ami/{id_}", {}))


def misfits(call: Call, sizes: list[str], arch: str | None) -> list[str]:
    """Those of the sizes that the catalog knows to have another architecture."""
    shapes = {size: shape(call.world.catalog, "aws", size) for size in sizes}
    return [
        size for size, hardware in shapes.items() if arch and hardware != Shape() and hardware.arch != arch
    ]


def offered_zones(call: Call, size: str) -> list[str]:
    """The HPC families are each in one zone of a few regions. Any other size is taken to be everywhere."""
    only = _HPC_ZONES.get(size.partition(".")[0])
    return [name for name, id_ in zones(call.region).items() if only is None or id_ in only.split()]


def offerings(call: Call, args: Props) -> Props:
    """The look-up of some sizes' zones."""
    (sizes,) = (each["values"] for each in args["filters"] if each["name"] == "instance-type")
    found = [(size, zone) for size in sizes for zone in offered_zones(call, size)]
    return args | {
        "id": call.region,
        "instanceTypes": [size for size, _ in found],
        "locations": [zone for _, zone in found],
    }


def check_offered(call: Call, sizes: list[str], wanted: list[str]) -> None:
    refuse(
        not any(zone in wanted for size in sizes for zone in offered_zones(call, size)),
        f"Your requested instance type ({sizes[0]}) is not supported in your requested Availability Zone.",
        "Unsupported",
    )


def reservation_id(data: Props) -> str:
    """The capacity reservation that a launch template names, if any."""
    return str(
        props.get(data, "capacityReservationSpecification.capacityReservationTarget.capacityReservationId")
        or ""
    )


def in_capacity_block(data: Props) -> bool:
    """Whether a template launches into a Capacity Block. One that lacks the block or its size is refused."""
    if props.get(data, "instanceMarketOptions.marketType") != "capacity-block":
        return False
    block = props.get(
        data, "capacityReservationSpecification.capacityReservationTarget.capacityReservationId"
    )
    refuse(not (block and data.get("instanceType")), "A Capacity Block needs its id and an instance type.")
    return True


def check_interfaces(call: Call, data: Props, sizes: list[str]) -> None:
    """Refuse network interfaces that one of the sizes cannot be launched with."""
    interfaces, invalid = data.get("networkInterfaces", []), "InvalidParameterCombination"
    places = [(each.get("networkCardIndex", 0), each.get("deviceIndex", 0)) for each in interfaces]
    refuse(len(set(places)) < len(places), "Each network interface requires a unique device index.", invalid)
    refuse(
        len(interfaces) > 1 and any(each.get("associatePublicIpAddress") == "true" for each in interfaces),
        "The associatePublicIPAddress parameter cannot be specified with multiple network interfaces.",
        invalid,
    )
    kinds = {place: each.get("interfaceType", "") for place, each in zip(places, interfaces, strict=True)}
    refuse(kinds.get((0, 0)) == "efa-only", "The primary network interface cannot be EFA-only.", invalid)
    adapters = sum(kind.startswith("efa") for kind in kinds.values())
    for size in sizes:
        most = shape(call.world.catalog, "aws", size).efa_interfaces
        refuse(
            most is not None and adapters > most, f"{size} supports at most {most} EFA interfaces.", invalid
        )


def disk_gb(data: Props, os: str) -> int | None:
    device = {"bottlerocket": "/dev/xvdb", "windows": "/dev/sda1"}.get(os, "/dev/xvda")
    sizes = (
        props.get(m, "ebs.volumeSize")
        for m in data.get("blockDeviceMappings", [])
        if m.get("deviceName") == device
    )
    return next(sizes, None)


def _check_figures(ebs: Props) -> None:
    kind, iops, size = ebs.get("volumeType", ""), ebs.get("iops", 0), ebs.get("volumeSize")
    for figure, kinds in (("iops", ("gp3", "io1", "io2")), ("throughput", ("gp3",))):
        refuse(
            kind and ebs.get(figure) and kind not in kinds,
            f"The parameter {figure} is not supported for {kind} volumes.",
            "InvalidParameterCombination",
        )
    if size and (most := {"gp3": 500, "io1": 50, "io2": 1000}.get(kind)):
        refuse(
            iops > max(size * most, 3000 if kind == "gp3" else 0),
            f"Iops to volume size ratio of {iops / size:f} is too high; maximum is {most}",
            "InvalidParameterValue",
        )


class LaunchTemplate(AwsKind):
    type = token("ec2", "LaunchTemplate")
    name_field = "name"
    replace, outputs, computed = "name namePrefix", "arn latestVersion", "name defaultVersion"
    _unversioned = "arn name namePrefix region tags tagsAll latestVersion defaultVersion updateDefaultVersion"

    def check(self, inputs: Props) -> Problems:
        if not re.fullmatch(r"[\w().\-/]{3,128}", inputs.get("name", "any"), re.ASCII):
            yield "name", "name must be 3 to 128 letters, digits and ()./_-"
        for mapping in inputs.get("blockDeviceMappings", []):
            if props.get(mapping, "ebs.throughput", 125) < 125:
                yield "blockDeviceMappings", "expected throughput to be at least 125"

    def plan(self, olds: Props, news: Props, ignored: Sequence[str] = ()) -> Props:
        """A disk keeps the figures that the one at its place in the list had. 0 IOPS are not sent."""
        planned = super().plan(olds, news, ignored)
        mappings = planned.get("blockDeviceMappings")
        if not isinstance(mappings, list):
            return planned
        before = iter(olds.get("blockDeviceMappings", []))
        for mapping in mappings:
            kept = props.pick(props.get(next(before, {}), "ebs", {}), "iops throughput")
            if isinstance(ebs := props.get(mapping, "ebs"), dict):
                mapping["ebs"] = props.omit(kept | ebs, "iops" if ebs.get("iops") == 0 else "")
        return planned

    def preview(self, olds: Props, planned: Props) -> Props:
        same = not props.differs(props.omit(olds, self._unversioned), props.omit(planned, self._unversioned))
        return planned if same else props.omit(planned, "latestVersion defaultVersion")

    def build(self, call: Call, state: Props) -> tuple[str, Props]:
        taken = any(other.name == state["name"] for other in self.all(call))
        refuse(
            taken, "Launch template name already in use.", "InvalidLaunchTemplateName.AlreadyExistsException"
        )
        id_ = new_id("lt")
        return id_, {"arn": arn(call, "ec2", f"launch-template/{id_}"), "defaultVersion": 1}

    def settle(self, call: Call, record: Record, before: Props) -> None:
        data, versions = props.omit(record.state, self._unversioned), record.meta.setdefault("versions", [])
        try:
            size = len(base64.b64decode(data.get("userData", ""), validate=True))
        except ValueError:
            raise CloudError(
                400, "InvalidUserData.Malformed", "Invalid BASE64 encoding of user data."
            ) from None
        refuse(size > 16384, "User data is limited to 16384 bytes.", "InvalidUserData.Malformed")
        for specification in data.get("tagSpecifications", []):
            check_tags(specification.get("tags", {}))
        if not versions or props.differs(versions[-1], data):
            versions.append(data)
        record.state["latestVersion"] = len(versions)
        if record.state.get("updateDefaultVersion"):
            record.state["defaultVersion"] = len(versions)

    def lookup(self, call: Call, reference: Props) -> Record:
        for record in self.all(call):
            if record.id == reference.get("id") or (
                "id" not in reference and record.name == reference.get("name")
            ):
                return record
        raise CloudError(
            400, "InvalidLaunchTemplateId.NotFound", f"The launch template {reference} does not exist."
        )

    def version(self, call: Call, reference: Props) -> Props:
        """The data of the version that a group names."""
        record = self.lookup(call, reference)
        aliases = {"$Latest": record.state["latestVersion"], "$Default": record.state["defaultVersion"]}
        wanted = reference.get("version", "$Default")
        versions = {str(number): data for number, data in enumerate(record.meta["versions"], 1)}
        data = versions.get(str(aliases.get(wanted, wanted)))
        if data is None:
            raise CloudError(
                400, "InvalidLaunchTemplateId.VersionNotFound", f"Version {wanted} does not exist."
            )
        return dict(data)

    def resolve(self, call: Call, reference: Props) -> Props:
        """The data of that version, if instances can be launched from it."""
        data = self.version(call, reference)
        interfaces, groups = data.get("networkInterfaces", []), data.get("vpcSecurityGroupIds", [])
        refuse(
            interfaces and groups,
            "Network interfaces and instance-level security groups cannot both be given.",
        )
        on_interfaces = [id_ for interface in interfaces for id_ in interface.get("securityGroups", [])]
        for id_ in groups + on_interfaces:
            referenced(call, id_)
        for mapping in data.get("blockDeviceMappings", []):
            _check_figures(mapping.get("ebs", {}))
        return data


TEMPLATES = LaunchTemplate()
