"""Plays one sequence in a sandbox of its own, and hands the recording to the judge."""

import json
import re
import shutil
import time
import traceback
from contextlib import suppress
from dataclasses import asdict, dataclass, field

from filelock import FileLock

from nodepools_sandbox import Sandbox, SandboxError
from tests.judge import edits
from tests.judge import picture as kube
from tests.judge.edits import EDITS, ENTRIES, IN_WAVES, KINDS, ON_KARPENTER, app_key, first_config, harmed
from tests.judge.judge import POOL, SIZE, Run, judge, matches
from tests.judge.operators import Operators, definition
from tests.judge.product import CATALOG, Product
from tests.judge.recorder import KARPENTER, WATCHED, Recorder, path, prefix
from tests.judge.shapes import BY_NAME, DRAIN, FRAGILE, ROLL
from tests.support.waiting import eventually

SETTLE_SECONDS, SETTLE_BEFORE_CRASH = 1, 6
# A drain that should finish gets time for a loaded machine. One that a fault will stop need not.
TIMEOUT_MINUTES, TIMEOUT_WITH_FAULT = 1.25, 0.3
TIMEOUT_WITH_CLAIMS = 0.6  # with a fault: it must leave Karpenter the time to make nodes
DRIFT_SECONDS = 30  # Karpenter looks for nodes to replace every 10 seconds
WATCH_SECONDS = 1.5  # after each run, to see that workloads stay well
_CLUSTER_WIDE = ("PriorityClass", "CustomResourceDefinition", "Namespace")


@dataclass
class Outcome:
    sequence: object
    runs: list = field(default_factory=list)
    findings: list = field(default_factory=list)


def play(sequence, program, home, older=False):
    """Leaves `log.txt` and `events.json` in `home`/<name>. An `older` product gets none of the newer keys."""
    folder = home / sequence.name
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(_deployed(sequence.kind, program, home, older), folder / "sandbox", symlinks=True)
    with (folder / "log.txt").open("w", buffering=1) as file, Sandbox(folder / "sandbox", CATALOG) as sandbox:

        def log(text):
            print(f"[{time.time():.1f}] {text}", file=file)

        log(sequence)
        driver = _Driver(sequence, Product(program, sandbox, folder, log), older)
        try:
            driver.set_up()
            for episode in sequence.episodes:
                if not driver.play(episode):
                    break
            driver.recorder.mark()
            if sequence.karpenter:
                driver.destroy()
        except Exception:
            log(traceback.format_exc())
            raise
        finally:
            driver.operators.stopped.set()
            sandbox.cloud.clear_faults()
        events = list(driver.recorder.events)
        findings = judge(events, driver.runs)
        log("\n".join(["findings:", *map(str, findings)]))
    (folder / "events.json").write_text(
        json.dumps({"runs": list(map(asdict, driver.runs)), "events": events})
    )
    shutil.rmtree(folder / "sandbox")
    return Outcome(sequence, driver.runs, findings)


def _drain(older, timeout=TIMEOUT_MINUTES, settle=SETTLE_SECONDS, consent=()):
    newer = {} if older else {"settleSeconds": settle, "allowDisruption": list(consent)}
    return {"drain": {"timeoutMinutes": timeout, **newer}}


def _deployed(kind, program, home, older):
    """A closed sandbox with the first config deployed. It is made once, and each sequence takes a copy."""
    folder = home / f"first-{kind}"
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "lock"):
        if not (folder / "done").exists():
            shutil.rmtree(folder / "sandbox", ignore_errors=True)
            with Sandbox(folder / "sandbox", CATALOG) as sandbox:
                product = Product(program, sandbox, folder, lambda text: None)
                product.configure(first_config(kind) | _drain(older))
                if (result := product.up("pulumi")).status:
                    raise RuntimeError(f"the first deployment failed:\n{result.text}")
            (folder / "done").touch()
    return folder / "sandbox"


def _note(run, result):
    run.status, run.processes_left, run.hung = result.status, result.processes_left, result.hung
    run.traceback = "Traceback (most recent call last)" in result.text


class _Driver:
    def __init__(self, sequence, product, older):
        self.product, self.cloud, self.older, self.kind = product, product.sandbox.cloud, older, sequence.kind
        self.shapes = [BY_NAME[name] for name in sequence.shapes]
        self.deployed, self.runs = first_config(self.kind), []
        self.karpenter, self.drifted_by_hand = sequence.karpenter, False
        self.consent, self.flagged = [], []  # by name in config, and by --allow-disruption
        # The cloud's own connection, which no injected fault cuts.
        self.api = product.sandbox._world.kube.api(self.cloud.cluster(self.kind).uid)
        custom = sorted({item["kind"] for shape in self.shapes for item in shape.objects} & {*kube.CUSTOM})
        for kind in custom:
            self._create(definition(kind))
            eventually(lambda kind=kind: self._serves(kind), 120, f"the {kind} API")
        self.recorder = Recorder(self.api, [*WATCHED, *custom, *(KARPENTER if self.karpenter else ())])
        self.operators = Operators(self.recorder)
        self.operators.start()

    def _serves(self, kind):
        with suppress(SandboxError):
            return self.api.get(path(kind))

    def _create(self, item, namespace=None):
        where = path(item["kind"], None if item["kind"] in _CLUSTER_WIDE else namespace)
        self.api.create(where, item | {"apiVersion": prefix(item["kind"]).split("/", 2)[2]})

    def _nodes(self, pool):
        nodes = self.recorder.picture().all("Node")
        return sorted(node["metadata"]["name"] for node in nodes if kube.labels(node).get(POOL) == pool)

    def set_up(self):
        """Start the shapes, on `app` wherever they may choose. Then apply the objects that amend others."""
        self.recorder.mark()
        objects = [(shape.namespace, item) for shape in self.shapes for item in shape.objects]
        later = [
            entry for entry in objects if "status" in entry[1] or entry[1].get("spec") == {"paused": True}
        ]
        for shape in self.shapes:
            if not shape.system:
                self._create({"kind": "Namespace", "metadata": {"name": shape.name}})
        self._label_spare(None)
        for namespace, item in objects:
            if (namespace, item) not in later:
                self._create(item, namespace)
                self._expose(item, namespace, [each for space, each in objects if space == namespace])
        eventually(self._started, 120, "the shapes to start")
        self._label_spare("any")
        for namespace, item in later:
            where = f"{path(item['kind'], namespace)}/{item['metadata']['name']}"
            self.api.patch(where, item)
            if "status" in item:
                time.sleep(1)  # the operators must see the amendment first
                self.api.patch(f"{where}/status", item, "strategic-merge")
        time.sleep(1)  # for the budgets' status
        self.operators.working = True

    def _expose(self, item, namespace, beside):
        if item["kind"] == "Deployment" and all(each["kind"] != "Service" for each in beside):
            spec = {"clusterIP": "None", "selector": item["spec"]["selector"]["matchLabels"]}
            self._create({"kind": "Service", "metadata": item["metadata"], "spec": spec}, namespace)

    def meddle(self):
        """As a person, an autoscaler or a pipeline would."""
        release = {"template": {"metadata": {"annotations": {"release": "2"}}}}
        spec = {"scale-up": {"replicas": 8}, "scale-down": {"replicas": 3}, "release": release}
        self.api.patch(f"{path('Deployment', 'storefront')}/app", {"spec": spec[self.episode.meddle]})

    def _label_spare(self, value):
        for node in self._nodes("spare"):
            self.api.patch(f"{path('Node')}/{node}", {"metadata": {"labels": {"work": value}}})
        time.sleep(0.3)

    def _started(self):
        now = self.recorder.picture()
        names = {kube.name(each) for each in now.workloads()}
        for shape in self.shapes:
            kinds = {*kube.CONTROLLERS, *kube.CUSTOM, "Pod"} - {*kube.PER_NODE}
            made = {
                item["metadata"]["name"] for item in shape.objects if "spec" in item and item["kind"] in kinds
            }
            if not {f"{shape.namespace}/{each}" for each in made} <= names:
                return False
        patterns = [shape.pattern for shape in self.shapes]
        ours = [each for each in now.workloads() if matches(kube.name(each), patterns)]
        missing = sum(
            kube.wants(each) - len(now.available(each, time.time()))
            for each in ours
            if each["kind"] != "CronJob"
        )
        placed = all(pod["status"]["phase"] == "Running" for each in ours for pod in now.pods_of(each))
        filled = all("replicaNodes" in store["spec"] for store in now.all("ReplicaStore"))
        return placed and filled and missing == sum(shape.unready for shape in self.shapes)

    def play(self, episode):
        """Make the edit, and see it through or take it back. False if no other edit can follow."""
        edit = (ON_KARPENTER if self.karpenter else EDITS | IN_WAVES)[episode.edit]
        if self.karpenter and edit.name not in ENTRIES and not edits.karpenter_pools(self.deployed):
            return False
        if edit.extra_nodes is not None:
            self.cloud.set_limit("*", len(self.cloud.nodes(self.kind)) + edit.extra_nodes)
        self.episode, self.edit, self.edited = episode, edit, edit.applied_to(self.deployed)
        self.node = self._busiest_node() if edit.name == "replace-node" else None
        self.blockers = harmed(self.shapes, edit, self.edited, self.recorder.picture(), self.node)
        trouble = {"plans": episode.plans, "fault": episode.fault, "stop": episode.stop}
        self._inject(episode.fault)
        run = self._run("edit", **trouble)
        if run.refused and not run.must_refuse and self._give_consent():
            run = self._run("edit", **trouble)
        if not (run.fault or run.stop):
            return self._conclude(run, self.edited)
        if run.status == 0 or (run.refused and not run.must_refuse):  # the trouble never came
            return False
        for step in episode.then[:-1]:
            self._run(step, fault=episode.fault, mends=True)
        self._heal()
        run = self._run(episode.then[-1], mends=True)
        return self._conclude(run, self.deployed if episode.then[-1] == "revert" else self.edited)

    def destroy(self):
        way_in = self.episode.way_in
        run = Run(f"{len(self.runs) + 1}:destroy by {way_in}", begins=self.recorder.mark())
        self.operators.stopped.set()
        self._heal()
        self.product.log(f"=== {run.title}")
        _note(run, self.product.destroy(way_in))
        run.remains = [f"{each.type} {each.name}" for each in self.cloud.resources()]
        self.runs.append(run)

    def _drift_by_hand(self):
        """As a new image or controller would, this makes Karpenter want to replace every node."""
        self.drifted_by_hand = True
        edit = {"spec": {"template": {"metadata": {"annotations": {"example.com/by-hand": "true"}}}}}
        for node_pool in self.recorder.picture().all("NodePool"):
            self.api.patch(f"{path('NodePool')}/{node_pool['metadata']['name']}", edit)

        def has_drifted():
            return any(kube.condition(each, "Drifted") for each in self.recorder.picture().all("NodeClaim"))

        eventually(has_drifted, 120, "Karpenter to see the edit")
        time.sleep(DRIFT_SECONDS)

    def _expect_of_karpenter(self, run, config):
        run.karpenter, run.in_place = edits.karpenter_pools(config), not self.edit.way(self.kind)
        for each in (self.deployed, self.edited):
            for key, pool in edits.karpenter_pools(each).items():
                # `nodes replace` adds a node before it takes one away.
                run.most[key] = max(run.most.get(key, 0), pool["max"] + bool(self.node))
        if not run.karpenter:  # The controller is uninstalled with the last pool.
            run.consent.append("kube-system/karpenter*")

    def _give_consent(self):
        """To exactly the harm that the oracle knows of. False if the user gives up instead."""
        patterns, how = [shape.pattern for shape in self.blockers], self.episode.if_refused
        if not patterns or how == "give-up" or (how == "name" and self.older):
            return False
        if how == "flag":
            self.flagged = patterns
        else:
            self.consent = sorted({*self.consent, *patterns})
        return True

    def _conclude(self, run, config):
        if run.status == 0:
            self.deployed = config
        return (run.status == 0 or run.refused) and not self.flagged and bool(app_key(self.deployed))

    def _busiest_node(self):
        hosts = [pod["spec"].get("nodeName") for pod in self.recorder.picture().all("Pod")]
        return max(self._nodes(app_key(self.deployed)), key=hosts.count)

    def _inject(self, fault):
        if fault == "new-pods-fail":
            self.operators.gate_open = False
        elif fault in ("pods-crash", "pods-never-ready"):
            self.cloud.add_fault(fault, resource=KINDS[self.kind][2])
        elif fault and fault != "late-crash":
            self.cloud.add_fault(fault)

    def _heal(self):
        self.operators.gate_open = True
        self.cloud.clear_faults()
        time.sleep(1)

    def _run(self, step, plans=False, fault="", stop="", mends=False):
        config = self.deployed if step == "revert" else self.edited
        way_in = self.episode.way_in
        consent = "+flag" if self.flagged else "+consent" if self.consent else ""
        run = Run(
            f"{len(self.runs) + 1}:{self.edit.name} {step}{consent} by {way_in}", fault=fault, mends=mends
        )
        run.consent, run.rolls = [*self.consent, *self.flagged], self.edit.way(self.kind) == ROLL
        run.true_blockers = self._true_blockers(step)
        run.lacks_room = self.edit.extra_nodes == 0
        run.meddled = ["storefront/app"] if self.episode.meddle else []
        run.must_refuse = fault == "api-unreachable"
        run.settle_seconds = SETTLE_BEFORE_CRASH if fault == "late-crash" else SETTLE_SECONDS
        size = config["defaults"]["size"]
        groups = {key: pool for key, pool in config["pools"].items() if not edits.is_karpenter(pool)}
        run.pools = {key: [pool.get("size", size), pool["count"]] for key, pool in groups.items()}
        if self.karpenter:
            self._expect_of_karpenter(run, config)
        # `nodes replace` wants the config as it is deployed.
        short = TIMEOUT_WITH_CLAIMS if self.karpenter else TIMEOUT_WITH_FAULT
        timeout = short if fault and not self.node else TIMEOUT_MINUTES
        self.product.configure(config | _drain(self.older, timeout, run.settle_seconds, self.consent))
        self.product.log(f"=== {run.title}; true blockers: {run.true_blockers}")
        seen = max((entry.id for entry in self.cloud.journal()), default=0)
        run.begins = self.recorder.mark()
        if self.edit.name == "drift-by-hand":
            self._drift_by_hand()
        run.drifted_by_hand = self.drifted_by_hand
        if plans:
            self._plan(run)
        result = self._apply(way_in, _Moments(self, seen, fault, stop, meddles=step == "edit"))
        run.exited_at, run.exits = time.time(), self.recorder.mark()
        _note(run, result)
        run.stop, run.says_unchanged = stop if result.stopped else "", "nothing was changed" in result.text
        run.machines = [each.name for each in self.cloud.resources("Instance")]
        ours = (each for each in self.cloud.journal(seen) if each.via not in ("hand", "karpenter"))
        writes = [each for each in ours if each.operation != "read"]
        run.cloud_writes = [f"{each.operation} {each.name}" for each in writes]
        run.named = run.named or (self._named(result.text) if result.status else [])
        self.runs.append(run)
        time.sleep(WATCH_SECONDS if run.status == 0 else 0)
        return run

    def _true_blockers(self, step):
        """A revert drains the new pool, so whatever cannot be drained and has got there may block it."""
        if step == "edit":
            return [shape.pattern for shape in self.blockers]
        held = [shape.pattern for shape in self.shapes if shape in self.blockers or DRAIN in shape.held]
        # While no new pod of it can start, one that is down leaves it no pod to spare.
        pods = self.recorder.picture().all("Pod")
        down = any(pod["metadata"]["namespace"] == FRAGILE.namespace and not kube.ready(pod) for pod in pods)
        return [*held, FRAGILE.pattern] if down and not self.operators.gate_open else held

    def _plan(self, run):
        flags = ["--allow-disruption"] if self.flagged and not self.older else []
        result = self.product.command("plan", "--format", "json", *flags)
        plan = json.JSONDecoder().raw_decode(result.text, result.text.index('{\n  "stacks"'))[0]["stacks"][0]
        run.plan_status, run.plan_ok = result.status, plan["ok"]
        if self.karpenter and plan["ok"]:
            pools = [pool for entry in plan["clusters"] for pool in entry["pools"]]
            run.plan_rolls = [pool["name"] for pool in pools if pool["action"] == "roll"]
            goes = (
                pool["action"] in ("replace", "delete", "roll") or pool["nodesToRemove"] for pool in pools
            )
            run.in_place |= not any(goes)
        if result.status and not self.flagged:
            run.named = sorted({each["workload"] for entry in plan["clusters"] for each in entry["blockers"]})

    def _apply(self, way_in, moments):
        options = {"stop": moments.signal, "after_stop": lambda: self.cloud.clear_faults("hold")}
        try:
            if self.node:
                return self.product.command("nodes", "replace", self.node, "--yes", "--verbose", **options)
            return self.product.up(way_in, bool(self.flagged), **options)
        finally:
            self.cloud.clear_faults("hold")

    def _named(self, text):
        """The workloads that a refusal's lines begin with."""
        spaces = "|".join({"cluster", "kube-system", *(shape.namespace for shape in self.shapes)})
        one = rf"(?:{spaces})/[\w.-]*\w"
        lines = rf"^\W*(?:blocker: +|- (?:clusters\.main: )?)(?:each of )?({one}(?:(?:, | and ){one})*)"
        return sorted(set(re.findall(one, " ".join(re.findall(lines, text, re.MULTILINE)))))


class _Moments:
    """Watches a run for the moment of its stop, or of its late crash."""

    def __init__(self, driver, seen, fault, stop, meddles):
        self.meddles = meddles and driver.episode.meddle
        self.driver, self.seen, self.stop = driver, seen, stop
        self.crashes = fault == "late-crash"
        self.first_event = len(driver.recorder.events)
        self.pools = len(driver.cloud.cluster(driver.kind).pools)
        self.due = None
        if stop and driver.episode.stop_at == "deletion":
            driver.cloud.add_fault("hold", operation="delete", resource="pool")

    def signal(self):
        if self.meddles and self._reached("surge"):
            self.meddles = False
            self.driver.meddle()
        if self.crashes and self._a_moved_pod_is_ready():
            self.crashes = False
            self.driver.cloud.add_fault("pods-crash", resource=KINDS[self.driver.kind][2])
        if self.stop and self.due is None and not self.meddles and self._reached(self.driver.episode.stop_at):
            self.due = time.monotonic() + (2 if self.driver.episode.fault == "nodes-never-join" else 0)
        return self.stop if self.due and time.monotonic() >= self.due else None

    def _reached(self, moment):
        cloud, changed = (
            self.driver.cloud,
            [item for _, _, item in self.driver.recorder.events[self.first_event :]],
        )
        if moment == "cordon":
            return any(item["kind"] == "Node" and item["spec"].get("unschedulable") for item in changed)
        if moment == "eviction":
            return any(item["kind"] == "Pod" and kube.going(item) for item in changed)
        if moment == "surge":
            return any(
                item["kind"] == "Pod" and item["metadata"]["namespace"] == "storefront" for item in changed
            )
        if moment == "claim":
            return any(item["kind"] == "NodeClaim" and "status" not in item for item in changed)
        if moment == "removal":
            return any(entry.operation == "delete-node" for entry in cloud.journal(self.seen))
        if moment == "new-pool":
            return len(cloud.cluster(self.driver.kind).pools) > self.pools
        return any(entry.operation == "delete" for entry in cloud.journal(self.seen))

    def _a_moved_pod_is_ready(self):
        now, size = self.driver.recorder.picture(), KINDS[self.driver.kind][2]
        new = {node["metadata"]["name"] for node in now.all("Node") if kube.labels(node)[SIZE] == size}
        moved = [pod for pod in now.all("Pod") if pod["spec"].get("nodeName") in new]
        return any(kube.ready(pod) and not kube.belongs_to_node(pod) for pod in moved)
