"""AKS agent pools."""

import uuid

from nodepools_sandbox import props, rolls
from nodepools_sandbox.azure import auto_provisioning, features, releases, rolling, rules
from nodepools_sandbox.azure.native import API_VERSION, CLUSTER, PATH_FIELDS, POOL, Native, need_cluster
from nodepools_sandbox.azure.rules import refuse
from nodepools_sandbox.errors import CloudError
from nodepools_sandbox.kind import Problems
from nodepools_sandbox.machines import NodeTemplate, Taint
from nodepools_sandbox.pools import set_nodes
from nodepools_sandbox.props import Props
from nodepools_sandbox.store import Record
from nodepools_sandbox.world import Call, LateFailure

_REIMAGING = "osSKU enableFIPS"  # beside the version
_OS_LABEL = "kubernetes.azure.com/os-sku"


class AgentPool(Native):
    type = POOL
    role = "pool"
    name_field = "agentPoolName"
    auto_name_format = "{name}"  # a child resource gets no suffix
    required = "resourceGroupName resourceName"
    replace = f"{PATH_FIELDS} vmSize gpuInstanceProfile networkProfile.nodePublicIPTags"
    outputs = "azureApiVersion currentOrchestratorVersion eTag nodeImageVersion provisioningState status"

    def check(self, inputs: Props) -> Problems:
        return rules.pattern(inputs, "agentPoolName", rules.POOL_NAME)

    def make(self, call: Call, state: Props) -> Record:
        cluster = need_cluster(call, state["resourceGroupName"], state["resourceName"])
        id_, name = self.free_id(call, state), self.name(state)
        refuse(len(self.of(call, cluster)) >= 100, "A cluster can have 100 agent pools.")
        network = cluster.state["networkProfile"]
        max_pods = 110
        if network.get("networkPluginMode") == "overlay":
            max_pods = 250
        elif network["networkPlugin"] == "azure" and "podSubnetID" not in state:
            max_pods = 30
        given = {key: value for key, value in state.items() if (key, value) != ("osDiskSizeGB", 0)}
        pool: Props = {
            "type": "VirtualMachineScaleSets",
            "mode": "User",
            "osType": "Linux",
            "osSKU": rules.default_os(state, cluster.state),
            **rules.default_disk(call.world.catalog, state),
            "kubeletDiskType": "OS",
            "maxPods": max_pods,
            "scaleSetPriority": "Regular",
            "scaleDownMode": "Delete",
            "enableAutoScaling": False,
            "enableFIPS": False,
            "powerState": {"code": "Running"},
            "orchestratorVersion": cluster.state["currentKubernetesVersion"],
        } | props.omit(given, PATH_FIELDS)
        if pool["scaleSetPriority"] == "Spot":
            pool.setdefault("scaleSetEvictionPolicy", "Delete")
            pool.setdefault("spotMaxPrice", -1)
            pool["nodeLabels"] = pool.get("nodeLabels", {}) | {rules.SPOT_KEY: "spot"}
            taints = pool.get("nodeTaints", [])
            if rules.SPOT_TAINT not in taints:
                pool["nodeTaints"] = [*taints, rules.SPOT_TAINT]
        rules.check_first_count(pool)
        record = Record(POOL, id_, name, pool, cluster=cluster.cluster, meta={"uid": uuid.uuid4().hex})
        features.check_new_pool(call, pool)
        self.settle(call, record)
        return record

    def change(self, call: Call, record: Record, sent: Props) -> None:
        """What a PUT leaves out keeps its value."""
        live = record.state
        self.check_not_deleting(record)
        rules.check_unchanged(live, sent)
        if call.via != "hand":  # A change by hand also stands for the autoscaler's own.
            self.check_not_upgrading(record)
            rules.check_scaling(live, sent)
        given = props.omit(sent, f"{PATH_FIELDS} {self.outputs} osDiskSizeGB upgradeSettings")
        pool = props.merge(live | given, props.pick(sent, "upgradeSettings"))
        if not pool["enableAutoScaling"]:
            pool = props.omit(pool, "minCount maxCount") | props.pick(sent, "minCount maxCount")
        if (live["mode"], pool["mode"]) == ("System", "User"):
            self.check_removable(call, record)
        record.state = pool
        self.settle(call, record, reimage=props.pick(live, _REIMAGING) != props.pick(pool, _REIMAGING))
        if call.via != "hand" and rolls.is_unfinished(record) and "rolling" not in record.meta:
            rolls.resume(call, record)  # any PUT takes up a failed upgrade
            self._await_upgrade(call, record)

    def _await_upgrade(self, call: Call, record: Record) -> None:
        """The provider waits for the end. A REST client polls for it."""

        def wait() -> None:
            if error := rolls.finish(call, record, rolling.upgrade):
                raise LateFailure(self.find(call, record.id) or record, error)

        if call.via != "http":
            call.afterwards.append(wait)

    def remove(self, call: Call, record: Record) -> None:
        self.check_removable(call, record)

    def check_not_upgrading(self, record: Record) -> None:
        if "rolling" in record.meta:
            raise CloudError(409, "OperationNotAllowed", f"An upgrade of {record.name} is in progress.")

    def check_not_deleting(self, record: Record) -> None:
        if record.meta.get("deleting"):
            raise CloudError(409, "OperationNotAllowed", f"The deletion of {record.name} is in progress.")

    def check_removable(self, call: Call, record: Record) -> None:
        self.check_not_upgrading(record)
        if record.state["mode"] == "System":
            others = [pool for pool in self.of(call, record) if pool.id != record.id]
            remains = any(pool.state["mode"] == "System" and not pool.meta.get("deleting") for pool in others)
            refuse(not remains, "There has to be at least one system agent pool.", "OperationNotAllowed")

    def show(self, call: Call, record: Record) -> Props:
        status = "Succeeded"
        if record.meta.get("deleting"):
            status = "Deleting"
        elif "rolling" in record.meta:
            status = "Upgrading"
        elif "failed" in record.meta or rolls.is_unfinished(record):
            status = "Failed"
        state = {key: value for key, value in record.state.items() if value not in ([], {})}
        own = {"id": record.id, "name": record.name, "provisioningState": status}
        return state | own | {"azureApiVersion": API_VERSION}

    def not_found(self, id_: str) -> CloudError:
        return CloudError(404, "NotFound", f"Agent pool {id_.rpartition('/')[2]} was not found.")

    def settle(self, call: Call, record: Record, *, reimage: bool = False) -> None:
        """Check the pool's new state, and bring its nodes to it."""
        pool, cluster = record.state, call.store.find(CLUSTER, cluster=record.cluster)[0]
        before = pool.get("currentOrchestratorVersion")
        if before and pool["enableAutoScaling"]:
            # AKS's autoscaler makes up the minimum, but removes no node for being over the maximum.
            pool["count"] = max(pool["count"], pool.get("minCount", 0))
        auto_provisioning.check_pool(call, cluster.state, pool)
        rules.check_pool(call.world.catalog, record.name, pool, cluster.state)
        plane = cluster.state["currentKubernetesVersion"]
        # A minor stands for the control plane's patch, where that is of the same minor.
        at_plane = plane.startswith(f"{pool['orchestratorVersion']}.")
        newest = int(plane.rpartition(".")[2]) if at_plane else releases.newest_patch(call)
        version = rules.resolve_version(pool["orchestratorVersion"], before, newest)
        rules.check_skew(record.name, version, cluster.state["currentKubernetesVersion"])
        if before and before != version:
            rules.check_upgrade(before, version)
            reimage = True
        if reimage:
            self.check_not_upgrading(record)
            rolls.begin(call, record)
            self._await_upgrade(call, record)
        if reimage or not before:
            pool["nodeImageVersion"] = releases.node_image(call, pool)
        pool |= {"currentOrchestratorVersion": version, "eTag": str(uuid.uuid4())}
        sku = pool["osSKU"].lower()
        template = NodeTemplate(
            cloud="azure",
            region=cluster.state["location"],
            pool=record.name,
            pool_id=record.meta["uid"],
            sizes=[pool["vmSize"]],
            zones=pool.get("availabilityZones", []),
            version=version,
            image=pool["nodeImageVersion"],
            os=next((name for name in ("windows", "azurelinux") if sku.startswith(name)), "linux"),
            spot=pool["scaleSetPriority"] == "Spot",
            system=pool["mode"] == "System",
            max_pods=pool["maxPods"],
            disk_gb=pool["osDiskSizeGB"],
            labels=pool.get("nodeLabels", {}) | ({_OS_LABEL: pool["osSKU"]} if sku == "windows2025" else {}),
            taints=[Taint.parse(text) for text in pool.get("nodeTaints", [])],
        )
        set_nodes(
            call, record, template, pool["count"], reservation=pool.get("capacityReservationGroupID") or ""
        )


POOLS = AgentPool()
