"""Builds a plan from a preview's steps and the program's reports."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

from pulumi.automation import OpType

from nodepools import clouds, stack_refusals
from nodepools.discovery import names
from nodepools.discovery.settings import POOL_DEFAULTS, shown
from nodepools.run.report import WRITTEN_SIZE, ClusterReport, Preflight, written_sizes
from nodepools.spec import ClusterSpec, PoolSpec
from nodepools.spec.catalog import SizeCatalog
from nodepools.spec.fields import REPLACE, ROLL, settings
from nodepools.spec.generation import minor
from nodepools.spec.grants import Declared, Grant, at, gained
from nodepools_cli.api import quota
from nodepools_cli.api.cost import base_cost, live_cost, pool_cost, total, unpriced_matches
from nodepools_cli.api.driver import RunResult
from nodepools_cli.api.events import plain_text
from nodepools_cli.api.plan import Action, Cause, ClusterPlan, KarpenterPlan, Plan, PoolPlan
from nodepools_cli.api.steps import PlannedResource, resources

_POOL_SETTINGS = list(settings(PoolSpec()))
_CLUSTER_SETTINGS = list(settings(ClusterSpec.model_construct(cloud="", region="")))  # type: ignore[arg-type]


def build(stack: str, run: RunResult, retained: set[str], folder: Path, *, destroying: bool = False) -> Plan:
    """`retained` has the URNs that the state marks `retainOnDelete`, and `folder` is the project's."""
    events, reports, catalog = run.events, run.reports, SizeCatalog(folder)
    everything = resources(events.steps)
    by_owner: dict[str, list[PlannedResource]] = defaultdict(list)
    for item in everything:
        if item.step.type in names.CLUSTER_COMPONENTS.values():
            # An entry that was renamed has two components.
            by_owner[(item.new or item.old)["owner"]].append(item)
    report_of = {report.owner: report for report in reports}
    plan = Plan(stack=stack, violations=events.violations)
    for owner, components in by_owner.items():
        builder = _ClusterBuilder(components, report_of.get(owner), retained, catalog)
        plan.clusters.append(builder.build(destroying))
        plan.errors += builder.errors
    plan.clusters.sort(key=lambda cluster: cluster.name)
    inside = {item.step.urn for found in by_owner.values() for top in found for item in top.walk()}
    plan.steps = [
        item.as_step() for item in everything if item.step.urn not in inside and item.is_real_change
    ]
    plan.drift = [item for report in reports for item in report.drift]
    plan.warnings = list(dict.fromkeys(events.warnings))
    plan.reported = {plain_text(item.sentence): item for report in reports for item in report.warnings()}
    return plan


def _causes(
    old: Mapping[str, Any], new: Mapping[str, Any], defaults: Mapping[str, Any], prefix: str = ""
) -> Iterator[Cause]:
    for key in sorted(old.keys() | new.keys()):
        before, after = old.get(key, defaults.get(key)), new.get(key, defaults.get(key))
        if before == after or key.startswith(("nodepools/", "nodepools-")):
            continue
        if isinstance(before or after, Mapping) and isinstance(after or before, Mapping):
            yield from _causes(before or {}, after or {}, {}, f"{prefix}{key}.")
        else:
            yield Cause(prefix + key, _brief(before), _brief(after))


def _pool_causes(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[Cause]:
    """A pattern stands for its sizes. If only the catalog has changed, it names those that came or went."""
    sizes = [written_sizes(old), written_sizes(new)]
    if sizes[0] == sizes[1] and set(old["size"]) != set(new["size"]):
        lost, found = (sorted({*one["size"]} - {*other["size"]}) for one, other in ((old, new), (new, old)))
        change = [
            f"{word} {', '.join(names)}" for word, names in (("with", found), ("without", lost)) if names
        ]
        sizes[1] = [f"{_brief(sizes[1])}, now {' and '.join(change)}"]
    before, after = (
        {**each, "size": own, WRITTEN_SIZE: None} for each, own in zip((old, new), sizes, strict=True)
    )
    return list(_causes(before, after, POOL_DEFAULTS))


def _brief(value: Any) -> str:
    if isinstance(value, list) and len(value) == 1:
        (value,) = value
    text = " ".join(shown(value).split()) or "unset"
    return text if len(text) <= 120 else f"{text[:117]}..."


def _under(causes: list[Cause], keys: list[str]) -> list[str]:
    """The changed settings that are among `keys`, or inside one of them."""
    prefixes = tuple(f"{key}." for key in keys)
    return [cause.setting for cause in causes if f"{cause.setting}.".startswith(prefixes)]


def _pool_resource(component: PlannedResource) -> PlannedResource | None:
    return next((item for item in component.children if item.step.type in names.POOL_TYPES.values()), None)


class _ClusterBuilder:
    """One cluster's plan. There may be no report if its entry is gone, or if the program stopped early."""

    def __init__(
        self,
        components: list[PlannedResource],
        report: ClusterReport | None,
        retained: set[str],
        catalog: SizeCatalog,
    ) -> None:
        self._catalog = catalog
        self._old = next((item.old for item in components if item.old), {})
        self._new = next((item.new for item in components if item.new), {})
        self._key, self._spec = (self._new or self._old)["key"], (self._new or self._old)["spec"]
        self._cloud = clouds.get(self._spec["cloud"])
        self._children = [child for item in components for child in item.children]
        # The engine saves a component's inputs even in a run that is then refused.
        records = (item.old_outputs for item in self._children if item.step.type == names.PROTECTION)
        if self._old and (deployed := next((item["spec"] for item in records if "spec" in item), None)):
            self._old |= {"spec": deployed}
        self._saw_cloud, self._retained = report is not None and bool(self._new), retained
        self._report = report or ClusterReport(key=self._key, cloud=self._cloud.name, name="")
        self._preflight = self._report.preflight or Preflight()
        self._live_nodes = {pool.cloud_name: pool.nodes for pool in self._report.pools}
        self._drain_enabled = self._spec.get("drain", {}).get("enabled", True)
        self.errors: list[str] = []

    def build(self, destroying: bool) -> ClusterPlan:
        old, new, preflight = self._old, self._new, self._preflight
        own: list[PlannedResource] = []
        pools: dict[str, list[PlannedResource]] = defaultdict(list)
        for child in self._children:
            if child.step.type == names.POOL_COMPONENT:
                pools[(child.new or child.old)["key"]].append(child)
            else:
                own += child.walk()
        cluster = next((item for item in own if item.step.type == self._cloud.cluster_type), None)
        steps = [item.as_step() for item in own if item.is_real_change]
        no_pools = {"pools": None}
        causes = list(_causes(old["spec"] | no_pools, new["spec"] | no_pools, {})) if old and new else []
        action: Action = "update" if steps or causes or self._report.upgrade else "none"
        if cluster and cluster.step.op in (OpType.CREATE, OpType.DELETE, OpType.REPLACE):
            action = cluster.step.op.value
        if action == "replace":
            self.errors.append(
                f"this would replace the cluster {self._key} ({'; '.join(map(str, steps))}); take the edit "
                "back"
            )
        in_config = (item.new for generations in pools.values() for item in generations if item.new)
        wanted = {inputs["cloudName"]: inputs["settings"] for inputs in in_config}
        plan = ClusterPlan(
            name=self._key,
            cloud=self._cloud.name,
            action=action,
            base_usd=base_cost(new.get("spec"), self._catalog),
            base_usd_before=base_cost(None if action == "create" else old.get("spec"), self._catalog),
            pools=[self._pool(key, found, causes) for key, found in sorted(pools.items())],
            causes=causes,
            steps=steps,
            disrupted=self._report.disruptions,
            blockers=preflight.blockers,
            warnings=preflight.warnings,
            moves=preflight.moves,
            peak_nodes=preflight.peak_nodes,
            unchecked=preflight.unchecked,
            upgrade=self._report.upgrade,
            quota=quota.peak(self._report, wanted, self._catalog),
            access=gained(self._grants("old", cluster, pools), self._grants("new", cluster, pools)),
            irreversible=list(self._irreversible(action)),
            allowed=preflight.allowed,
            fates=preflight.fates,
        )
        # A program that has merely stopped making a component runs no code of ours that could refuse.
        unreported = self._spec.get("existing") and not (new or self._report.preflight or destroying)
        if unreported and (deleted := [pool.cloud_name for pool in plan.pools if pool.action == "delete"]):
            plan.blockers = [stack_refusals.undrained(self._key, deleted)]
        return plan

    def _grants(
        self,
        side: Literal["old", "new"],
        cluster: PlannedResource | None,
        pools: Mapping[str, list[PlannedResource]],
    ) -> list[Grant]:
        if not (entry := self._old if side == "old" else self._new):
            return []
        inputs = (getattr(item, side) for generations in pools.values() for item in generations)
        by_key = {pool["key"]: pool["settings"] for pool in inputs if pool}
        declared = Declared(entry["spec"], by_key, getattr(cluster, side, {}))
        return list(self._cloud.grants(declared))

    def _irreversible(self, action: Action) -> Iterator[str]:
        if action == "delete":
            yield f"The cluster {self._key} is deleted, with all that runs on it."
        if (upgrade := self._report.upgrade) and (move := upgrade.control_plane):
            yield f"The control plane of {self._key} moves from {move.before} to {move.after}."
        if not (self._old and self._new):
            return
        for path in self._cloud.irreversible_settings:
            # An empty block turns a feature on.
            was, now = (at(side["spec"], path) not in (None, False) for side in (self._old, self._new))
            if now and not was:
                yield f"`{path}` cannot be turned off again on {self._key}."

    def _renewed_by(
        self, plan: PoolPlan, resource: PlannedResource, cluster_causes: list[Cause]
    ) -> list[str]:
        edit = ROLL if plan.action == "roll" else REPLACE
        kind = next(kind for kind in self._cloud.kinds if kind.resource_type == resource.step.type)
        own = _under(plan.causes, [item.key for item in _POOL_SETTINGS if kind.edit(item) == edit])
        if kind.node_class:  # It has no version of its own, and is replaced for each minor one.
            versions = (cause for cause in cluster_causes if cause.setting == "version")
            own += [cause.setting for cause in versions if minor(cause.before) != minor(cause.after)]
        shared = [item.key for item in _CLUSTER_SETTINGS if self._cloud.cluster_edit(item) == edit]
        return own or _under(cluster_causes, shared)

    def _keeps_running(self, name: str, resource: PlannedResource) -> bool:
        """Whether a pool that leaves the stack stays in the cloud. An unplanned deletion is an error."""
        report = self._report
        if name in report.to_drain:
            return False
        kept = resource.step.urn in self._retained
        if not kept and (name in report.retained or (name in self._live_nodes and self._drain_enabled)):
            expected = "takes it for retained" if name in report.retained else "would not drain it"
            self.errors.append(
                f"Pulumi would delete the pool {name} of cluster {self._key} with its pods on it, but the "
                f"program {expected}. A run with --target or --exclude can leave the state like this. Put "
                "the pool back as it was, run `up`, and then make this edit again"
            )
        return kept

    def _pool(self, key: str, generations: list[PlannedResource], cluster_causes: list[Cause]) -> PoolPlan:
        """The plan for one key. A stopped handover leaves several generations, at most one in config."""
        report = self._report
        wanted = next((item for item in generations if item.new), None)
        resource = _pool_resource(wanted) if wanted else None
        # The program itself deletes a pool that a killed run made and never recorded.
        leaving = [
            (item.old, _pool_resource(item) or item)
            for item in generations
            if not item.new and (_pool_resource(item) or item.old["cloudName"] in report.to_drain)
        ]
        kept = [old["cloudName"] for old, found in leaving if self._keeps_running(old["cloudName"], found)]
        deleted = [old for old, _ in leaving if old["cloudName"] not in kept]
        is_new = resource is not None and (
            resource.step.op == OpType.CREATE or bool(wanted and wanted.new["cloudName"] in report.remade)
        )
        before: dict[str, Any] = {}
        if leaving:
            before = leaving[0][0]
        elif wanted and not is_new:
            before = wanted.old
        after = wanted.new if wanted else {}
        name = (after or generations[0].old)["cloudName"]
        plan = self._compared(key, name, before.get("settings"), after.get("settings"))
        plan.retained = kept
        self._describe_karpenter(plan, after)
        plan.steps = [item.as_step() for top in generations for item in top.walk() if item.is_real_change]
        plan.nodes_to_remove = self._preflight.nodes_to_remove.get(key, [])

        if deleted:
            plan.action = "replace" if wanted else "delete"
            self._describe_deletion(plan, deleted)
        elif is_new:
            plan.action, plan.nodes = "create", report.node_counts.get(name, 0)
            if name in report.predecessors:
                plan.notes.append(f"takes over from {report.predecessors[name]}")
        elif resource and resource.step.op == OpType.IMPORT:
            plan.action, plan.monthly_usd_before = "update", plan.monthly_usd
            plan.notes.append("adopted as it is")
        elif resource and resource.step.op == OpType.REPLACE:
            plan.action = "replace"
            self.errors.append(
                f"the provider would replace the pool {self._key}/{key} under the same name, which fails "
                f"({resource.as_step()}); change its `revision` too, or take the edit back"
            )
        elif name in report.rolled:
            plan.action = "roll"
        elif plan.steps or plan.causes or plan.nodes_to_remove:
            plan.action = "update"
        if plan.action in ("replace", "roll"):
            plan.image = report.images.get(key)
            plan.renewed_by = self._renewed_by(plan, resource, cluster_causes) if resource else []
        if plan.action != "none" and not plan.nodes:
            plan.nodes = self._live_nodes.get(name, 0)
        self._describe_departures(plan)
        return plan

    def _compared(
        self, key: str, cloud_name: str, before: dict[str, Any] | None, after: dict[str, Any] | None
    ) -> PoolPlan:
        """A plan with no action yet: what differs between a pool's settings, and what each costs."""
        cloud, region = self._cloud.name, self._spec.get("region")
        cost, prices = pool_cost(cloud, after, region, self._catalog)
        cost_before, prices_before = pool_cost(cloud, before, region, self._catalog)
        return PoolPlan(
            name=key,
            action="none",
            cloud_name=cloud_name,
            monthly_usd=cost,
            monthly_usd_before=cost_before,
            prices=list(dict.fromkeys([*prices, *prices_before])),
            causes=_pool_causes(before, after) if before and after else [],
        )

    def _describe_karpenter(self, plan: PoolPlan, inputs: Mapping[str, Any]) -> None:
        """`inputs` are those of the Pool component in config, if there is one."""
        cloud, region = self._cloud.name, self._spec.get("region")
        live = [pool for pool in self._report.pools if pool.name == plan.name and pool.nodes]
        if costs := list(filter(None, (live_cost(cloud, pool, region, self._catalog) for pool in live))):
            plan.monthly_usd_now = total(costs)
        if (kind := self._cloud.karpenter_kind) and kind.name == inputs.get("kind"):
            own = inputs["settings"]
            plan.karpenter = KarpenterPlan(
                sizes=written_sizes(own),
                max_nodes=own["max"],
                node_monthly_usd=pool_cost(cloud, own | {"min": 1, "max": 1}, region, self._catalog)[0],
                unpriced_sizes=unpriced_matches(cloud, own, region, self._catalog),
            )

    def _describe_departures(self, plan: PoolPlan) -> None:
        """Note the nodes and generations that leave, and whether pods go outside their budgets."""
        key = plan.name
        if plan.nodes_to_remove:
            blocked = any(item.pool == key and item.overridable for item in self._preflight.blockers)
            plan.notes.append(f"drains and removes {', '.join(plan.nodes_to_remove)}")
            if abandoned := self._preflight.abandoned.get(key):
                plan.notes.append(f"with --allow-disruption, {', '.join(abandoned)} will go with those nodes")
            plan.evicts_outside_budgets |= blocked or bool(abandoned)
        if waves := self._report.waves.get(plan.cloud_name):
            plan.notes.append(waves.words)
        if key in self._preflight.staged:
            plan.notes.append(self._preflight.staged[key])
        plan.notes += [f"{old} leaves the stack and keeps running" for old in plan.retained]
        plan.evicts_outside_budgets |= any(item.pool == key for item in self._report.disruptions)

    def _describe_deletion(self, plan: PoolPlan, deleted: list[dict[str, Any]]) -> None:
        """Note how old pools go. `deleted` has the inputs of their Pool components."""
        report = self._report
        plan.nodes = sum(
            self._live_nodes.get(old["cloudName"], int(old["settings"]["min"])) for old in deleted
        )
        live = [
            old["cloudName"] for old in deleted if old["cloudName"] in self._live_nodes or not self._saw_cloud
        ]
        if not live:
            plan.already_gone = True
            plan.notes.append("already gone from the cloud")
        elif self._drain_enabled and set(live) <= set(report.to_drain):
            plan.notes.append("drained first")
        else:
            plan.notes.append("deleted with its pods on it")
            plan.evicts_outside_budgets = True
        plan.notes += [
            f"{new} takes over" for new, old in report.predecessors.items() if old == plan.cloud_name
        ]
