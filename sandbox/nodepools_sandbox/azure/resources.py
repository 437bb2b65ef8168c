"""Resource groups and AKS clusters."""

import re
import uuid
from collections.abc import Callable, Iterable

from nodepools_sandbox import credentials, props
from nodepools_sandbox.azure import auto_provisioning, profiles, releases, rules
from nodepools_sandbox.azure.agent_pools import POOLS
from nodepools_sandbox.azure.native import (
    API_VERSION,
    CLUSTER,
    GROUP,
    PATH_FIELDS,
    Native,
    arm_id,
    need_group,
)
from nodepools_sandbox.azure.rules import refuse
from nodepools_sandbox.kind import Problems
from nodepools_sandbox.pools import minor, new_uid
from nodepools_sandbox.props import Props
from nodepools_sandbox.store import Record
from nodepools_sandbox.world import Call

_OS_CHANNEL = "autoUpgradeProfile.nodeOSUpgradeChannel"


def _channel_reimages(old: str, new: str) -> bool:
    return old != new and (new == "Unmanaged" or (old, new) == ("Unmanaged", "None"))


def _location(call: Call, state: Props, fallback: str | None = None) -> str:
    location = state.get("location") or call.config.get("location") or fallback
    refuse(not location, "The location property is required for this definition.", "LocationRequired")
    return str(location).replace(" ", "").lower()


class ResourceGroup(Native):
    type = GROUP
    name_field = "resourceGroupName"
    replace = "location resourceGroupName"
    outputs = "azureApiVersion properties type"

    def check(self, inputs: Props) -> Problems:
        return rules.pattern(inputs, "resourceGroupName", r"^[-\w\._\(\)]{1,90}$")

    def make(self, call: Call, state: Props) -> Record:
        id_, name = self.free_id(call, state), self.name(state)
        own = {
            "id": id_,
            "name": name,
            "location": _location(call, state),
            "type": "Microsoft.Resources/resourceGroups",
            "properties": {"provisioningState": "Succeeded"},
            "azureApiVersion": "2022-09-01",
        }
        return Record(GROUP, id_, name, props.omit(state, PATH_FIELDS) | own)

    def users_own(self, call: Call, inputs: Props) -> Record:
        """A group that a new cluster names, and that no program has made, is the user's own."""
        if not self.find(call, self.id(call, inputs)) and "location" in inputs:
            call.store.put(self.make(call, inputs))
        return need_group(call, self.name(inputs))

    def change(self, call: Call, record: Record, sent: Props) -> None:
        record.state["tags"] = sent.get("tags", {})

    def remove(self, call: Call, record: Record) -> None:
        for cluster in call.store.find(CLUSTER):
            if cluster.id.lower().startswith(f"{record.id.lower()}/"):
                CLUSTERS.erase(call, cluster)


def _with_identities(state: Props, shape: Callable[[Iterable[str]], object]) -> Props:
    """The provider takes user-assigned identities as a list. It gives a map, which no preview knows."""
    if not (ids := props.get(state, "identity.userAssignedIdentities")):
        return state
    return state | {"identity": state["identity"] | {"userAssignedIdentities": shape(ids)}}


class ManagedCluster(Native):
    type = CLUSTER
    role = "cluster"
    name_field = "resourceName"
    required = "resourceGroupName"
    _network = (
        "networkPlugin networkPluginMode networkMode networkPolicy networkDataplane outboundType podCidr "
        "podCidrs serviceCidr serviceCidrs dnsServiceIP"
    )
    replace = (
        "resourceGroupName resourceName location dnsPrefix fqdnSubdomain "
        "nodeResourceGroup diskEncryptionSetID "
        "linuxProfile windowsProfile " + " ".join(f"networkProfile.{key}" for key in _network.split())
    )
    outputs = (
        "azureApiVersion currentKubernetesVersion eTag fqdn maxAgentPools powerState "
        "provisioningState resourceUID type"
    )

    def check(self, inputs: Props) -> Problems:
        yield from rules.pattern(
            inputs, "resourceName", r"^[a-zA-Z0-9]$|^[a-zA-Z0-9][-_a-zA-Z0-9]{0,61}[a-zA-Z0-9]$"
        )
        for profile in inputs.get("agentPoolProfiles", []):
            yield from rules.pattern(profile, "name", rules.POOL_NAME)

    def make(self, call: Call, state: Props) -> Record:
        group = GROUPS.users_own(call, props.pick(state, "resourceGroupName location"))
        id_, name, uid = self.free_id(call, state), self.name(state), new_uid()
        inline = state.get("agentPoolProfiles", [])
        refuse(not inline, "Required parameter agentPoolProfiles is missing (null).")
        refuse(
            not any(profile.get("mode") == "System" for profile in inline),
            "Must define at least one system pool.",
            "MustDefineAtLeastOneSystemPool",
        )
        prefix = state.get("dnsPrefix") or state.get("fqdnSubdomain") or ""
        refuse(
            not re.fullmatch(r"[a-zA-Z0-9]([-a-zA-Z0-9]{0,52}[a-zA-Z0-9])?", prefix),
            f"The DNS prefix '{prefix}' must be 1 to 54 letters, digits and hyphens.",
        )
        has_identity = props.pick(state, "identity servicePrincipalProfile")
        refuse(not has_identity, "Required parameter servicePrincipalProfile is missing.")
        location = _location(call, state, group.state["location"])
        network = {"networkPlugin": "azure", "networkPluginMode": "overlay"}
        if props.get(state, "networkProfile.networkPlugin"):
            network = {}
        nodes = state.get("nodeResourceGroup") or f"MC_{group.name}_{name}_{location}"
        refuse(len(nodes) > 80, "The node resource group's name is over 80 characters.")
        taken = GROUPS.find(call, arm_id(call, nodes))
        refuse(taken, f"The node resource group '{nodes}' already exists.")
        base = {
            "kubernetesVersion": "1.35",
            "enableRBAC": True,
            "nodeResourceGroup": nodes,
            "sku": {"name": "Base", "tier": "Free"},
            "networkProfile": network
            | {
                "serviceCidr": "10.0.0.0/16",
                "dnsServiceIP": "10.0.0.10",
                "loadBalancerSku": "standard",
                "outboundType": "loadBalancer",
            },
        }
        own = {
            "id": id_,
            "name": name,
            "location": location,
            "type": "Microsoft.ContainerService/ManagedClusters",
            "fqdn": call.world.kube.endpoint(uid).removeprefix("https://"),
            "resourceUID": uid,
            "maxAgentPools": 100,
            "powerState": {"code": "Running"},
            "provisioningState": "Succeeded",
            "azureApiVersion": API_VERSION,
        }
        record = Record(CLUSTER, id_, name, props.merge(base, self._body(state)) | own, cluster=uid)
        record.meta["token"] = f"sandbox-aks-{uuid.uuid4().hex}"
        profiles.check_network(record.state, own_subnet=any("vnetSubnetID" in pool for pool in inline))
        self._settle(call, record)
        for profile in inline:
            inputs = props.pick(state, PATH_FIELDS) | {"agentPoolName": profile.get("name", "")}
            pool = POOLS.make(call, inputs | props.omit(profile, "name"))
            pool.inputs = inputs
            call.store.put(pool)
        return record

    def change(self, call: Call, record: Record, sent: Props) -> None:
        pools = {pool.name: pool for pool in POOLS.of(call, record)}
        for profile in sent.get("agentPoolProfiles", []):
            refuse(
                profile.get("name") not in pools,
                "A new agent pool was introduced. Adding agent pools to an existing cluster is not allowed "
                f"through managed cluster operations: {profile.get('name')}.",
                "BadRequest",
            )
        for pool in pools.values():
            POOLS.check_not_upgrading(pool)
        kept, old_channel = profiles.kept(record.state, sent), props.get(record.state, _OS_CHANNEL)
        record.state = props.merge(kept, props.omit(self._body(sent), "location"))
        self._settle(call, record)
        for profile in sent.get("agentPoolProfiles", []):
            POOLS.change(call, pools[profile["name"]], props.omit(profile, "name"))
            call.store.put(pools[profile["name"]])
        if _channel_reimages(old_channel, props.get(record.state, _OS_CHANNEL)):
            for pool in (each for each in pools.values() if "rolling" not in each.meta):
                POOLS.settle(call, pool, reimage=True)
                call.store.put(pool)

    def show(self, call: Call, record: Record) -> Props:
        pools = [props.omit(POOLS.show(call, pool), "id azureApiVersion") for pool in POOLS.of(call, record)]
        return _with_identities(record.state, lambda ids: {id_: {} for id_ in ids}) | {
            "agentPoolProfiles": pools
        }

    def preview(self, olds: Props, planned: Props) -> Props:
        return _with_identities(super().preview(olds, planned), lambda ids: {})

    def writable(self, state: Props) -> Props:
        pools = [props.omit(pool, POOLS.outputs) for pool in state.get("agentPoolProfiles", [])]
        return _with_identities(super().writable(state), list) | {"agentPoolProfiles": pools}

    def take_patch(self, call: Call, record: Record) -> None:
        """What the `patch` channel does in its window: the control plane, then each pool."""
        channel = props.get(record.state, "autoUpgradeProfile.upgradeChannel")
        refuse(channel != "patch", "The cluster does not take patches by itself.", "OperationNotAllowed")
        current = record.state["currentKubernetesVersion"]
        version = f"1.{minor(current)}.{releases.newest_patch(call)}"
        refuse(version == current, f"There is no newer patch than {current}.", "OperationNotAllowed")
        record.state |= {"kubernetesVersion": version, "currentKubernetesVersion": version}
        call.store.put(record)
        for pool in POOLS.of(call, record):
            POOLS.update(call, pool.id, {"orchestratorVersion": version})

    def _body(self, inputs: Props) -> Props:
        """What Azure keeps and shows of a request: no pools, and no passwords."""
        body = props.omit(inputs, f"{PATH_FIELDS} agentPoolProfiles")
        if "windowsProfile" in body:
            body["windowsProfile"] = props.omit(body["windowsProfile"], "adminPassword")
        if "servicePrincipalProfile" in body:
            body["servicePrincipalProfile"] = props.omit(body["servicePrincipalProfile"], "secret")
        return body

    def _settle(self, call: Call, record: Record) -> None:
        state, before = record.state, record.state.get("currentKubernetesVersion")
        version = rules.resolve_version(state["kubernetesVersion"], before, releases.newest_patch(call))
        if before and before != version:
            rules.check_upgrade(before, version)
            skipped = minor(version) - minor(before) > 1
            refuse(
                skipped, f"Upgrading from {before} to {version} skips a minor version.", "OperationNotAllowed"
            )
            channel = props.get(state, "autoUpgradeProfile.upgradeChannel", "none")
            refuse(
                channel != "none",
                "An auto-upgrade channel forbids upgrading only the control plane.",
                "OperationNotAllowed",
            )
            for pool in POOLS.of(call, record):
                rules.check_skew(pool.name, pool.state["currentOrchestratorVersion"], version)
        access = state.get("apiServerAccessProfile", {})
        refuse(
            access.get("enablePrivateCluster") and access.get("authorizedIPRanges"),
            "A private cluster cannot have authorized IP ranges.",
        )
        if access.get("enablePrivateCluster"):
            state["privateFQDN"] = state["fqdn"].replace(".", ".privatelink.", 1)
        issuer = props.get(state, "oidcIssuerProfile.enabled")
        refuse(
            props.get(state, "securityProfile.workloadIdentity.enabled") and not issuer,
            "Workload identity needs the OIDC issuer.",
            "BadRequest",
        )
        if issuer:
            state["oidcIssuerProfile"]["issuerURL"] = f"https://oidc.invalid/{record.cluster}/"
        if "identity" in state:
            principal = str(uuid.uuid5(uuid.NAMESPACE_DNS, record.cluster))
            state["identity"] |= {"principalId": principal, "tenantId": credentials.AZURE_TENANT}
        state["autoUpgradeProfile"] = {"nodeOSUpgradeChannel": "NodeImage"} | state.get(
            "autoUpgradeProfile", {}
        )
        os_channel = state["autoUpgradeProfile"]["nodeOSUpgradeChannel"]
        refuse(
            os_channel not in ("None", "Unmanaged", "SecurityPatch", "NodeImage"),
            f"The node OS upgrade channel '{os_channel}' is invalid.",
        )
        profiles.settle(record)
        auto_provisioning.check_cluster(call, record, POOLS.of(call, record))
        state |= {"currentKubernetesVersion": version, "eTag": str(uuid.uuid4())}
        call.store.put(record)  # its pools look it up


GROUPS, CLUSTERS = ResourceGroup(), ManagedCluster()
