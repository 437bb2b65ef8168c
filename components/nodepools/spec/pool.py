"""The settings of one pool."""

from typing import Annotated, Any, Literal, get_args

from pydantic import AfterValidator, BeforeValidator, Field
from pydantic_core import PydanticCustomError

from nodepools.clouds.aks.settings import AzurePool
from nodepools.clouds.doks.settings import DigitalOceanPool
from nodepools.clouds.eks.pool_settings import AwsPool
from nodepools.spec.fields import (
    REPLACE,
    ROLL,
    UPDATE,
    ChangeBehavior,
    Model,
    NotRead,
    Number,
    StrictInt,
    StringList,
    TagMap,
    Text,
    TextMap,
    Version,
    any_case,
)
from nodepools.spec.karpenter import Karpenter, Provisioner
from nodepools.spec.taints import Taint

Os = Literal["linux", "windows", "azurelinux", "bottlerocket", "al2"]
Lowered = AfterValidator(lambda texts: tuple(text.lower() for text in texts))


class Autoscale(Model):
    """The bounds within which the autoscaler sizes a pool."""

    min: StrictInt
    """The fewest nodes."""
    max: StrictInt
    """The most nodes."""


class Upgrade(Model):
    """How many nodes the cloud renews at once."""

    max_surge: Annotated[Text | None, ChangeBehavior(UPDATE)] = None
    """Extra nodes during an upgrade: a count, or a percentage such as `33%`. Left out, 10%."""
    max_unavailable: Annotated[Text | None, ChangeBehavior(UPDATE)] = None
    """Nodes that may be down at once: a count or a percentage. Left out, 0 on AKS and 1 on EKS."""


def _arguments(value: Any) -> Any:
    if isinstance(value, str):
        raise PydanticCustomError(
            "bad-arguments",
            "no shell runs the check, so write it as a list of arguments, such as [./smoke.sh, --quick]",
        )
    return value


class Rollout(Model):
    """Replace the pool in waves or in stages, and move the pods back if a stage fails."""

    max_surge: Annotated[Text | None, ChangeBehavior(UPDATE), NotRead()] = None
    """The most extra nodes in a replacement: a count or a percentage. 0 removes a node before adding one."""
    canary_nodes: Annotated[StrictInt, ChangeBehavior(UPDATE), NotRead()] = 0
    """How many old nodes to empty first, before a soak and the check."""
    soak_minutes: Annotated[Number, ChangeBehavior(UPDATE), NotRead()] = 0
    """How long to watch the moved pods after the canary, and again before the old pool goes."""
    ready_minutes: Annotated[Number, ChangeBehavior(UPDATE), NotRead()] = 5
    """How long a moved pod may take to become ready."""
    check: Annotated[tuple[Text, ...], BeforeValidator(_arguments), ChangeBehavior(UPDATE), NotRead()] = ()
    """A command, as a list of arguments, run after each soak with `KUBECONFIG` set. Never in a preview."""
    check_timeout_minutes: Annotated[Number, ChangeBehavior(UPDATE), NotRead()] = 10
    """How long the check may run before it is stopped and counts as failed."""

    @property
    def staged(self) -> bool:
        return bool(self.canary_nodes or self.soak_minutes or self.check)


class PoolSpec(Model):
    """A pool of like nodes. Where an edit does something else on one cloud, its definition says so."""

    role: Annotated[Literal["system", "user"], any_case("system", "user"), ChangeBehavior(UPDATE)] = "user"
    """`system` pools run the cluster's own pods, and must carry the CriticalAddonsOnly taint."""
    provisioner: Annotated[Provisioner, ChangeBehavior(REPLACE), NotRead()] = "cloud"
    """Who makes the nodes: the cloud's own pools, or `karpenter`, on AKS as node auto-provisioning."""
    size: Annotated[StringList, ChangeBehavior(REPLACE)] = ()
    """The machine size, which every pool needs. On AWS also a list; with Karpenter, patterns like `m7i.*`."""
    count: Annotated[StrictInt | None, ChangeBehavior(UPDATE)] = None
    """The number of nodes, 1 if left out. With `autoscale` it is the starting size, `min` if left out."""
    autoscale: Annotated[Autoscale | None, ChangeBehavior(UPDATE)] = None
    """Let the autoscaler size the pool. No later run resets the live size."""
    taints: Annotated[tuple[Taint, ...], ChangeBehavior(UPDATE)] = ()
    """Taints: `key=value:Effect`, `key:Effect` or `{key, value, effect}`."""
    labels: Annotated[TextMap, ChangeBehavior(UPDATE)] = Field(default_factory=dict)
    """Kubernetes labels."""
    tags: Annotated[TagMap, ChangeBehavior(UPDATE)] = Field(default_factory=dict)
    """Cloud tags, over the cluster's."""
    os: Annotated[Os, any_case(*get_args(Os)), ChangeBehavior(REPLACE)] = "linux"
    """`linux` is the cloud's default: Ubuntu on AKS, AL2023 on EKS."""
    zones: Annotated[StringList, Lowered, ChangeBehavior(REPLACE)] = ()
    """Zones: `1` on AKS, `us-east-1a` on EKS. Left out, none on AKS and all of the cluster's on EKS."""
    spot: Annotated[bool, ChangeBehavior(REPLACE)] = False
    """Use spot machines."""
    disk_gb: Annotated[StrictInt | None, ChangeBehavior(REPLACE)] = None
    """The size of the disk that holds images and pods. Left out: by size on AKS; 20 on EKS, Windows 50."""
    max_pods: Annotated[StrictInt | None, ChangeBehavior(REPLACE)] = None
    """The most pods on a node. Left out: 250 on AKS; by size on EKS."""
    version: Annotated[Version | None, ChangeBehavior(ROLL)] = None
    """Hold the pool at this Kubernetes version. Left out, it follows the control plane."""
    upgrade: Upgrade = Upgrade.model_construct()
    """How many nodes the cloud renews at once."""
    rollout: Rollout = Rollout.model_construct()
    """Replace the pool in waves or in stages, and move the pods back if a stage fails."""
    revision: Annotated[Text, ChangeBehavior(REPLACE), NotRead()] = ""
    """Any text; changing it replaces the pool's nodes."""
    adopt: Annotated[Text | None, ChangeBehavior(REPLACE), NotRead()] = None
    """The name of a live pool to take over as it is."""
    retain: Annotated[bool, ChangeBehavior(UPDATE), NotRead()] = False
    """Once deployed with this, the pool is left running, undrained, when it leaves the config."""
    karpenter: Karpenter = Karpenter.model_construct()
    """When Karpenter takes nodes away by itself."""
    azure: AzurePool = AzurePool.model_construct()
    """What only AKS has."""
    aws: AwsPool = AwsPool.model_construct()
    """What only EKS has."""
    digitalocean: DigitalOceanPool = DigitalOceanPool.model_construct()
    """What only DOKS has."""
