"""The steps between the first deployment and the destroy. Each edit runs under the outside judge."""

import copy
import re
import time
from collections import Counter

from tests.judge import picture as kube
from tests.judge.judge import POOL, SIZE, judge
from tests.judge.judge import Run as Edit
from tests.judge.recorder import KARPENTER, WATCHED, Recorder, path, prefix
from tests.live import workloads
from tests.live.cluster import Cluster
from tests.live.project import Failure
from tests.live.record import SKIPPED
from tests.live.stack import BURST, EDITED, MAX_PODS, SIZES, SPARE, cluster_of, karpenter_pool, setting

ZONE = "topology.kubernetes.io/zone"
_UNWATCHED = ("CronJob", "ResourceQuota")  # A deployer may not watch these, and the workloads have none.
# On a loaded machine the sandbox can take minutes too, so these are real seconds on both.
_REST_SECONDS, _ROLL_SECONDS, _API_SECONDS = 15 * 60, 60 * 60, 5 * 60


def steps(record):
    left_out = {
        "karpenter": not record.karpenter,
        "interruption": not record.karpenter or record.cloud != "aws",
    }
    return [name for name in STEPS if not left_out.get(name)]


def follow(run):
    """Take the steps in order. A finding fails its step and no other; a step that cannot end is the last."""
    checklist = _Checklist(run)
    try:
        for name in steps(run.record):
            run.signals.check()
            run.record.not_run.remove(name)
            ended = False
            with run.step(name) as checklist.step:
                STEPS[name](checklist)
                ended = True
            if not ended:
                break
    finally:
        if checklist.api:
            checklist.api.close()


def _name(item):
    return item["metadata"]["name"]


def _conditions(item):
    every = item.get("status", {}).get("conditions") or ()
    states = sorted(
        " ".join([each["type"], each["status"], each.get("message", "")]).strip() for each in every
    )
    return f"{_name(item)}: {'; '.join(states)}"


def _is_open(node):
    ours = [taint for taint in node["spec"].get("taints", ()) if "nodepools" in taint["key"]]
    return bool(kube.condition(node, "Ready")) and not (node["spec"].get("unschedulable") or ours)


def _can_be_judged(item):
    """The judge reads a budget's `matchLabels`. The API server holds any other by itself."""
    return item["kind"] != "PodDisruptionBudget" or set(item["spec"].get("selector") or ()) == {"matchLabels"}


class _Checklist:
    def __init__(self, run):
        self.run, self.project, self.seen = run, run.project, run.record.seen
        self.config = copy.deepcopy(run.record.config)
        self.cluster = cluster_of(self.config)
        self.pool = self.cluster["pools"][EDITED]
        self.step = self.api = self.owner = self.recorder = None
        self.edits, self.judged = [], set()

    def deploy(self):
        self.project.ask("up", "--yes")
        found = self.run.account.resources()
        self.run.save()
        self.expect(found, "the cloud lists nothing of the run, so the look for leftovers is blind")
        self.step.note = f"The cloud lists {len(found)} resources of the run."

    def status(self):
        (cluster,) = self.project.ask("status")["clusters"]
        self.run.record.versions["Kubernetes, at first"] = cluster["version"]
        listed = sorted(pool["name"] for pool in cluster["pools"])
        bootstrap = ["bootstrap"] if self.cluster["cloud"] == "digitalocean" else []
        wanted = sorted([*self.cluster["pools"], *bootstrap])
        self.expect(listed == wanted, f"status lists the pools {listed}, and not {wanted}")

    def second_plan(self):
        self.expect_no_changes()
        self.seen["second plan"] = self.expect_no_changes("--refresh")

    def protect(self):
        result = self.project.nodepools("destroy", "--yes")
        if result.status == 0:
            raise Failure("`destroy` deleted a protected cluster", result.text)
        self.expect("protected" in result.text, f"`destroy` failed for another reason: {result.errors}")

    def start_workloads(self):
        kubeconfig = self.project.kubeconfig()
        self.api = Cluster(kubeconfig, _API_SECONDS)
        self.owner = Cluster(kubeconfig, _API_SECONDS, token=self.run.workloads_token)
        self.owner.create(path("Namespace"), {"metadata": {"name": workloads.NAMESPACE}})
        self.recorder = Recorder(self.api, [kind for kind in WATCHED if kind not in _UNWATCHED])
        self.recorder.mark()
        self.rest()
        self.create(*workloads.CONTROLLERS, *workloads.BUDGETS)
        wanted = sum(map(kube.wants, workloads.CONTROLLERS))
        if not self.run.signals.wait_for(lambda: sum(map(kube.ready, self.pods())) == wanted, _REST_SECONDS):
            states = [f"{_name(pod)}: {pod['status']}" for pod in self.pods() if not kube.ready(pod)]
            raise Failure("the workloads did not start", "\n".join(states))
        self.step.note = f"{wanted} pods of {workloads.IMAGE} are ready."
        self.observe_cluster()

    def tag(self):
        self.cluster["tags"]["live-edit"] = self.run.record.name
        self.edit_in_place()

    def labels(self):
        self.pool["labels"]["live-edit"] = "labels"
        self.edit_in_place()

        def labelled():
            return all("live-edit" in kube.labels(node) for node in self.nodes().values())

        self.expect(self.run.signals.wait_for(labelled, _REST_SECONDS), "the nodes did not get the label")

    def grow(self):
        before = self.nodes()
        self.pool["autoscale"] = {"min": 3, "max": 4}
        self.edit("update")
        self.expect(before.keys() <= self.nodes().keys(), "the pool lost a node as it grew")
        self.observe_zones(before)

    def shrink(self):
        before = self.nodes()
        self.pool["autoscale"] = {"min": 1, "max": 1}  # so that more goes than the new node, which is empty
        named, gone = self.edit("update")["nodesToRemove"], before.keys() - self.nodes().keys()
        self.expect(set(named) == gone, f"the plan named {named}, and {sorted(gone)} went")

    def replacement(self):
        self.pool.update(size=SIZES[self.cluster["cloud"]][1], autoscale={"min": 2, "max": 3})
        self.replace_pool()

    def canary(self):
        stages = self.project.private / "stages"
        check = ["sh", "-c", 'echo "$NODEPOOLS_STAGE" >> "$0"', str(stages)]
        rollout = {"canaryNodes": 1, "soakMinutes": self.run.minute / 60, "check": check}
        self.pool.update(revision="2", rollout=rollout)
        self.replace_pool()
        checked = stages.read_text().split() if stages.exists() else []
        self.expect(checked == ["canary", "rest"], f"the check ran for the stages {checked}")

    def nodes_replace(self):
        before = self.nodes()
        hosts = Counter(pod["spec"].get("nodeName") for pod in self.pods())
        chosen = max(before, key=hosts.__getitem__)
        self.under_the_judge("nodes", "replace", chosen)
        gone = before.keys() - self.nodes().keys()
        self.expect(gone == {chosen}, f"{chosen} was to be replaced, and {sorted(gone)} went")

    def upgrade(self):
        (cluster,) = self.project.ask("outdated")["clusters"]
        self.observe_image(next(pool for pool in cluster["pools"] if pool["name"] == EDITED))
        offered = [update for update in cluster["updates"] if update["kind"] in ("minor", "support")]
        if not (offered and offered[0]["edits"]):
            self.step.result, self.step.note = SKIPPED, "The cloud offers no newer minor version."
            return
        for edit in offered[0]["edits"]:
            *parents, key = edit["path"]
            block = self.cluster
            for parent in parents:
                block = block.setdefault(parent, {})
            block[key] = edit["value"]
        minor = ".".join(self.cluster["version"].split(".")[:2])
        self.under_the_judge("up", rolls_to=minor)
        self.run.record.versions["Kubernetes, upgraded"] = minor
        if setting(self.cluster, "azure.patchUpgrades"):  # The upgrade turned them off.
            self.under_the_judge("up")

    def removal(self):
        del self.cluster["pools"][EDITED]
        self.edit("delete")

    def karpenter(self):
        """The pool stays, with its pods, so that the destroy must take it down in the right order."""
        pool = self.cluster["pools"][BURST] = karpenter_pool(self.cluster, self.run.minute / 30)
        self.edit("create", BURST)
        self.expect(not self.nodes(BURST), "the pool had a node before any pod needed one")
        self.create(*workloads.ON_KARPENTER)
        before = self.wait_for_karpenter()
        pool["labels"]["live-edit"] = "labels"
        self.edit("replace", BURST)
        nodes, claims = self.wait_for_karpenter(), self.owner.items(path("NodeClaim"))
        self.expect(not before.keys() & nodes.keys(), "a node of the old NodePool stayed")
        self.expect(
            all("live-edit" in kube.labels(each) for each in nodes.values()), "a node lacks the label"
        )
        # Karpenter leaves the name of its own claims to the API server.
        ours = {setting(each, "status.nodeName") for each in claims if "generateName" not in each["metadata"]}
        self.expect(ours & nodes.keys(), "no node came from a claim that the handover made")
        if self.cluster["cloud"] == "aws":
            self.observe_pinned_image(claims)

    def interruption(self):
        """Karpenter would miss the instance in the end, but only a message makes it record this event."""
        if self.run.record.sandbox:
            self.step.result, self.step.note = SKIPPED, "The sandbox sends no events."
            return
        name, node = min(self.nodes(BURST).items())
        self.run.account.end_instance(node["spec"]["providerID"].rpartition("/")[2])
        events = f"/api/v1/events?fieldSelector=reason=InstanceTerminating,involvedObject.name={name}"
        heard = self.run.signals.wait_for(lambda: self.owner.items(events), 5 * self.run.minute)
        evidence = f"Karpenter {'recorded' if heard else 'did not record'} that EC2 was ending {name}."
        self.seen["interruption"] = heard, evidence
        self.expect(heard, evidence)
        self.wait_for_karpenter(without=name)

    def last_plan(self):
        self.expect_no_changes("--refresh")

    def expect(self, holds, finding):
        if not holds:
            self.step.findings.append(finding)

    def expect_no_changes(self, *flags):
        plan, command = self.project.ask("plan", *flags), " ".join(["plan", *flags])
        steps = "; ".join(f"{step['op']} {step['resource']} {step['properties']}" for step in plan["steps"])
        evidence = f"`{command}` has changes: {steps}" if plan["changes"] else f"`{command}` has no changes."
        self.expect(not plan["changes"], evidence)
        return not plan["changes"], evidence

    def nodes(self, pool=EDITED):
        every = self.recorder.picture().all("Node")
        return {_name(node): node for node in every if kube.labels(node).get(POOL) == pool}

    def pods(self):
        every = self.recorder.picture().all("Pod")
        return [pod for pod in every if pod["metadata"]["namespace"] == workloads.NAMESPACE]

    def create(self, *items):
        for item in items:
            version = prefix(item["kind"]).removeprefix("/apis/")
            self.owner.create(path(item["kind"], workloads.NAMESPACE), item | {"apiVersion": version})

    def wait_for_karpenter(self, without=""):
        """Wait until the pods that need Karpenter's pool are ready on it. Returns its nodes."""

        def are_ready():
            hosts = self.nodes(BURST).keys() - {without}
            ready = [pod for pod in self.pods() if kube.ready(pod) and pod["spec"]["nodeName"] in hosts]
            return len(ready) == kube.wants(workloads.ON_KARPENTER[0])

        if not self.run.signals.wait_for(are_ready, _REST_SECONDS):
            found = (item for kind in KARPENTER for item in self.owner.items(path(kind)))
            raise Failure("the pods got no node from Karpenter", "\n".join(map(_conditions, found)))
        return self.nodes(BURST)

    def edit(self, action, key=EDITED):
        """Deploy the config as it is now. Returns the plan's entry for the pool."""
        (cluster,) = self.under_the_judge("up")["clusters"]
        (pool,) = [pool for pool in cluster["pools"] if pool["name"] == key]
        self.expect(pool["action"] == action, f"the plan had `{pool['action']}` for the pool, not `{action}`")
        return pool

    def edit_in_place(self):
        nodes, pods = self.nodes().keys(), set(map(kube.uid, self.pods()))
        self.edit("update")
        self.expect(self.nodes().keys() == nodes, "an edit in place changed the pool's nodes")
        self.expect(set(map(kube.uid, self.pods())) == pods, "an edit in place moved pods")

    def replace_pool(self):
        before = self.nodes()
        self.edit("replace")
        self.expect(not before.keys() & self.nodes().keys(), "a node of the old pool stayed")

    def under_the_judge(self, *words, rolls_to=""):
        self.project.configure(self.config)
        edit = Edit(f"{len(self.edits) + 1}:{self.step.name}", rolls=bool(rolls_to))
        edit.begins, began = self.recorder.mark(), time.time()
        before = set(map(kube.uid, self.pods()))
        result = self.project.nodepools(*words, "--yes", "--format", "json")
        edit.status, edit.exited_at = result.status, time.time()
        edit.traceback = "Traceback (most recent call last)" in result.text
        try:
            edit.exits = self.recorder.mark()
            self.edits.append(edit)
            if result.status == 0:
                self.rest(rolls_to)
                time.sleep(self.run.minute / 2)  # The workloads must stay well.
                self.recorder.mark()
        finally:
            self.hear_the_judge(began)
            result.check()
        self.step.note += f"{len(before - set(map(kube.uid, self.pods())))} of {len(before)} pods moved. "
        return result.answer

    def hear_the_judge(self, began):
        events = [event for event in list(self.recorder.events) if _can_be_judged(event[2])]
        for finding in judge(events, self.edits) if self.edits else ():
            # A Node outlives its machine for a while, so `rest` looks for cordons instead.
            if finding in self.judged or (finding.rule, finding.subject) == ("left-behind", "a node"):
                continue
            self.judged.add(finding)
            # nodepools uninstalls its autoscaler with the last pool that needs one.
            if finding.rule == "lost" and finding.subject.startswith("kube-system/cluster-autoscaler-"):
                continue
            # The cloud restarts and scales its own workloads, and the judge cannot tell that from our doing.
            is_others = re.match(rf"(?!{workloads.NAMESPACE}/)[\w-]+/", finding.subject)
            (self.step.remarks if is_others else self.step.findings).append(str(finding))
        if any(gap >= began for gap in self.api.gaps):
            self.step.remarks.append("The API server no longer had some events, so the judge missed them.")

    def rest(self, minor=""):
        """Wait until the nodes are as config has them, and at this version if one is given."""
        if not self.run.signals.wait_for(
            lambda: not self.unrest(minor), _ROLL_SECONDS if minor else _REST_SECONDS
        ):
            raise Failure(f"the nodes did not come to rest: {'; '.join(self.unrest(minor))}")
        # A real autoscaler adds a node for any pod that waits, and may never remove it.
        if not self.run.signals.wait_for(lambda: not self.unrest(minor, at_minimum=True), _REST_SECONDS):
            self.step.remarks += self.unrest(minor, at_minimum=True)

    def unrest(self, minor, at_minimum=False):
        every = self.recorder.picture().all("Node")
        found = [f"{_name(node)} is cordoned, closed or not Ready" for node in every if not _is_open(node)]
        for key in (EDITED, SPARE):
            pool, nodes = self.cluster["pools"].get(key, {}), self.nodes(key).values()
            bounds = pool.get("autoscale") or dict.fromkeys(("min", "max"), pool.get("count", 0))
            least, most = bounds["min"], bounds["min" if at_minimum else "max"]
            sizes = [kube.labels(node).get(SIZE) for node in nodes]
            if not least <= len(sizes) <= most or any(size != pool["size"] for size in sizes):
                found.append(f"the pool {key} has {sizes}, and not {[pool.get('size')] * least}")
            versions = {node["status"]["nodeInfo"]["kubeletVersion"] for node in nodes}
            if minor and not all(version.startswith(f"v{minor}.") for version in versions):
                found.append(f"the pool {key} runs {sorted(versions)}")
        return found

    def observe_cluster(self):
        limits = sorted({int(node["status"]["allocatable"]["pods"]) for node in self.nodes().values()})
        self.seen["max pods"] = limits == [MAX_PODS], f"`maxPods: {MAX_PODS}` gave nodes of {limits} pods."
        every = self.recorder.picture().all("Deployment")
        own = [each for each in every if each["metadata"]["namespace"] == "kube-system"]
        taint = {"key": "CriticalAddonsOnly", "value": "true", "effect": "NoSchedule"}
        others = sorted(_name(each) for each in own if not kube.tolerates(kube.pod_spec(each), taint))
        if own:
            evidence = (
                f"Of {len(own)} Deployments in kube-system, these do not: {', '.join(others) or 'none'}."
            )
            self.seen["tolerations"] = not others, evidence

    def observe_image(self, new_pool):
        got, newest = new_pool["image"], new_pool["newestImage"]
        if got and newest:
            self.seen["image"] = (
                got == newest,
                f"The canary's new pool has {got}, and the newest is {newest}.",
            )

    def observe_pinned_image(self, claims):
        (node_class,) = self.owner.items("/apis/karpenter.k8s.aws/v1/ec2nodeclasses")
        pinned = [term.get("id") for term in node_class["spec"]["amiSelectorTerms"]]
        booted = sorted({setting(claim, "status.imageID") for claim in claims} - {None})
        evidence = f"The node class pins {pinned}, and its nodes joined with {booted}."
        self.seen["pinned image"] = booted == pinned, evidence
        self.expect(booted == pinned, evidence)

    def observe_zones(self, before):
        zones = Counter(kube.labels(node).get(ZONE) for node in before.values())
        added = [kube.labels(node).get(ZONE) for name, node in self.nodes().items() if name not in before]
        wanted = self.pool.get("zones") or setting(self.cluster, "defaults.zones")
        # Left to choose, EKS has three zones, and AKS none. With no empty zone, any choice would pass.
        if added and len(wanted or range(3 if self.cluster["cloud"] == "aws" else 0)) > len(zones):
            self.seen["zones"] = added[0] not in zones, f"Beside {sorted(zones.elements())} came {added[0]}."


STEPS = {
    "deploy": _Checklist.deploy,
    "status": _Checklist.status,
    "second plan": _Checklist.second_plan,
    "protect": _Checklist.protect,
    "workloads": _Checklist.start_workloads,
    "tag": _Checklist.tag,
    "labels": _Checklist.labels,
    "grow": _Checklist.grow,
    "shrink": _Checklist.shrink,
    "replacement": _Checklist.replacement,
    "canary": _Checklist.canary,
    "nodes replace": _Checklist.nodes_replace,
    "upgrade": _Checklist.upgrade,
    "removal": _Checklist.removal,
    "karpenter": _Checklist.karpenter,
    "interruption": _Checklist.interruption,
    "last plan": _Checklist.last_plan,
}
