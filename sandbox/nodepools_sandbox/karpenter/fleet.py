"""The cloud's answers to the controller: the sizes on offer, and launching and terminating machines."""

from collections import Counter
from contextlib import suppress
from dataclasses import replace

from nodepools_sandbox import limits, props, startup
from nodepools_sandbox.control_plane.api import Api
from nodepools_sandbox.errors import CloudError
from nodepools_sandbox.faults import Target
from nodepools_sandbox.karpenter import inventory
from nodepools_sandbox.karpenter.flavor import Selection
from nodepools_sandbox.karpenter.resources import (
    CAPACITY_LABEL,
    INSTANCE,
    POOL,
    POOL_LABEL,
    SIZE_LABEL,
    ZONE_LABEL,
    holds,
)
from nodepools_sandbox.kube.nodes import KARPENTER_MARK, kill
from nodepools_sandbox.machines import NodeTemplate, Taint, catalog_rows, make_node, shape
from nodepools_sandbox.pools import nodes, remove_nodes
from nodepools_sandbox.props import Props
from nodepools_sandbox.store import Record
from nodepools_sandbox.world import Call

_SPOT_SHARE = 0.4  # of the price on demand, as the catalog has no price for spot
_UNKNOWN_PRICE = 1000.0
_OF_EVERY_SIZE = f"{SIZE_LABEL} kubernetes.io/arch kubernetes.io/os topology.kubernetes.io/region"


class Fleet:
    """One cluster's machines. The controller calls each public method by its name."""

    def __init__(self, call: Call, cluster: Record, api: Api) -> None:
        self._call, self._cluster, self._api = call, cluster, api
        self._flavor = inventory.FLAVORS[call.cloud]

    def setup(self) -> Props:
        flavor = self._flavor
        kind = {"group": flavor.group, "version": flavor.version, "kind": flavor.kind}
        return {"nodeClass": kind, "labels": flavor.size_labels, "zoneLabel": flavor.disk_zone_label}

    def sizes(self, node_class: str, names: list[str]) -> list[Props]:
        """Those of these sizes, or with none of the whole catalog, that the class can launch."""
        call, spec = self._call, self._api.get(f"{self._flavor.classes}/{node_class}")["spec"]
        selection = self._flavor.select(call, self._cluster, spec)
        rows, found = catalog_rows(call.world.catalog / f"{call.cloud}.csv"), []
        for size in sorted(names or (row["size"] for row in rows.values())):
            template = self._template(selection, size)
            if template is None or not (zones := self._flavor.zones(call, size, template)):
                continue
            row, node = rows.get(size.lower(), {}), make_node(call.world.catalog, template, 0)
            price = float(row.get("usd_per_hour") or _UNKNOWN_PRICE)
            prices = {"on-demand": price} | (
                {} if row.get("spot") == "false" else {"spot": price * _SPOT_SHARE}
            )
            found.append(
                {
                    "labels": props.pick(dict(node.labels), _OF_EVERY_SIZE) | dict(template.labels),
                    "capacity": node.capacity,
                    "allocatable": node.allocatable,
                    "offers": [
                        {"zone": zone, "capacity_type": kind, "price": each}
                        for zone in zones
                        for kind, each in prices.items()
                    ],
                }
            )
        return found

    def launch(self, claim: Props, offers: list[Props]) -> Props:
        """Take the cheapest offer that no limit rules out, in the zone where the pool has fewest machines."""
        call, pool = self._call, claim["metadata"].get("labels", {}).get(POOL_LABEL, "")
        running = inventory.instances(call.world, self._cluster.cluster)
        if again := [each for each in running if each.state["claim"] == claim["metadata"]["uid"]]:
            return self._as_claim(again[0])
        if offers and not call.fires("quota", "create", Target(INSTANCE, pool, "pool")):
            node_class = self._api.get(f"{self._flavor.classes}/{claim['spec']['nodeClassRef']['name']}")
            if holds(node_class, "Ready", "False"):
                raise CloudError(0, "NodeClassNotReady", "The node class is not ready.")
            inventory.copy_pools(call.world, self._cluster.cluster, self._api)
            crowd = Counter(each.state["zone"] for each in running if each.name == pool)
            for offer in sorted(offers, key=lambda each: (each["price"], crowd[each["zone"]], each["zone"])):
                with suppress(CloudError), call.commit():
                    return self._as_claim(self._start(claim, pool, node_class["spec"], offer))
        raise CloudError(0, "InsufficientCapacity", "No size that the claim allows can be had.")

    def terminate(self, provider_id: str) -> None:
        call, names = self._call, []
        with call.commit():
            for record in inventory.instances(call.world, self._cluster.cluster):
                if record.state["providerID"] == provider_id:
                    names += [node.name for node in nodes(call.world, record)]
                    remove_nodes(call, record)
                    call.store.delete(record)
        kill(self._api, names)  # Karpenter removes the Node at once, so its last pods cannot linger

    def instances(self) -> list[Props]:
        return [self._as_claim(each) for each in inventory.instances(self._call.world, self._cluster.cluster)]

    def _template(self, selection: Selection, size: str) -> NodeTemplate | None:
        """None if the class has no image for the size."""
        hardware = shape(self._call.world.catalog, self._call.cloud, size)
        template = selection.templates.get(hardware.arch)
        return template and replace(template, sizes=[size], labels=self._flavor.labels(size, hardware))

    def _start(self, claim: Props, pool: str, class_spec: Props, offer: Props) -> Record:
        call, flavor, uid = self._call, self._flavor, self._cluster.cluster
        metadata, spec = claim["metadata"], claim["spec"]
        selection = flavor.select(call, self._cluster, class_spec)
        base = self._template(selection, offer["size"])
        zones = flavor.zones(call, offer["size"], base) if base else {}
        if base is None or offer["zone"] not in zones or not call.store.find(cluster=uid):
            raise CloudError(0, "InsufficientCapacity", "The offer has lapsed.")
        own = {
            CAPACITY_LABEL: offer["capacity_type"],
            f"{flavor.group}/{flavor.kind.lower()}": spec["nodeClassRef"]["name"],
            KARPENTER_MARK: "true",
        }
        template = replace(
            base,
            pool=metadata["name"],
            pool_id=metadata["uid"],
            zones=[zones[offer["zone"]]],
            spot=offer["capacity_type"] == "spot",
            labels={**base.labels, **own, **metadata.get("labels", {})},
            taints=[Taint.of(each) for each in (*spec.get("taints", ()), *spec.get("startupTaints", ()))],
        )
        node = make_node(call.world.catalog, template, 0)
        copies = (each for each in call.store.find(POOL, cluster=uid) if each.name == pool)
        record = Record(
            INSTANCE,
            node.instance_id,
            pool,
            offer | {"claim": metadata["uid"], "providerID": node.provider_id, "image": template.image},
            scope=self._cluster.scope or uid,
            cluster="" if flavor.outlives_cluster else uid,
            inputs=class_spec,
            meta=next((copy.meta for copy in copies), {})
            | {"nodes": {}, "template": vars(template), "reservation": "", "joins": uid}
            | {"uses": selection.uses.get(offer["zone"], [])},
        )
        startup.boot(record, "0", vars(template))
        limits.check(call, record)
        call.store.put(record)
        call.note("create", Target(record.type, record.id), pool=pool, node=node.name)
        return record

    def _as_claim(self, record: Record) -> Props:
        (node,) = nodes(self._call.world, record)
        keys = " ".join((_OF_EVERY_SIZE, ZONE_LABEL, CAPACITY_LABEL, *self._flavor.size_labels))
        return {
            "metadata": {"labels": props.pick(dict(node.labels), keys)},
            "status": {
                "providerID": node.provider_id,
                "imageID": record.state["image"],
                "capacity": node.capacity,
                "allocatable": node.allocatable,
            },
        }
