"""The rules. They read a recording of the API server's events, and what each run did as seen from outside."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from tests.judge import karpenter
from tests.judge import picture as kube
from tests.judge.picture import POOL, SIZE, ZONE, Picture, name, uid

# No client can know of a crash at once, so a pod that failed by itself this recently still counts.
NOTICE_SECONDS = 2


@dataclass
class Run:
    """One command that may change the cluster. It is given every event until the next one starts."""

    title: str
    begins: int = 0  # the API server's resourceVersion before the command,
    exits: int = 0  # and after it
    exited_at: float = 0
    status: int = 0
    plan_status: int | None = None  # of the `plan` just before, if there was one
    plan_ok: bool | None = None
    named: list[str] = field(default_factory=list)  # the workloads that a refusal names
    says_unchanged: bool = False
    true_blockers: list[str] = field(default_factory=list)  # by the oracle; patterns, as `consent`
    consent: list[str] = field(default_factory=list)
    cloud_writes: list[str] = field(default_factory=list)
    fault: str = ""
    stop: str = ""
    mends: bool = False  # the run before was stopped, or failed by a fault
    rolls: bool = False  # the cloud drains, by its own rules
    lacks_room: bool = False  # by the user's choice, a node goes before another joins
    meddled: list[str] = field(default_factory=list)  # the Deployments that are scaled or released meanwhile
    must_refuse: bool = False  # the run would touch pods, in a cluster that it cannot see
    settle_seconds: float = 0
    pools: dict[str, list] = field(default_factory=dict)  # by config: each one's size and count
    karpenter: dict[str, dict] | None = None  # by config: what each Karpenter pool's nodes must be like
    most: dict[str, int] = field(default_factory=dict)  # by pool: the claims that one NodePool may ever have
    in_place: bool = False  # by the plan or the oracle, no node of a Karpenter pool is to go
    plan_rolls: list[str] = field(default_factory=list)  # the pools that the plan leaves to Karpenter
    drifted_by_hand: bool = False  # someone has edited a NodePool's template
    machines: list[str] = field(default_factory=list)  # the NodePool of each that the cloud has at the exit
    remains: list[str] | None = None  # of a destroy: all that the cloud still has
    processes_left: list[str] = field(default_factory=list)
    traceback: bool = False
    hung: bool = False

    @property
    def refused(self):
        return self.status != 0 and not self.stop and self.says_unchanged

    @property
    def ending(self):
        return self.stop or ("refused" if self.refused else str(self.status))


@dataclass(frozen=True)
class Finding:
    rule: str
    run: str
    subject: str
    what: str

    def __str__(self):
        return f"{self.rule}: {self.subject} {self.what} [{self.run}]"


def matches(workload, patterns):
    return any(fnmatchcase(workload, pattern) for pattern in patterns)


def version(item):
    return int(item["metadata"]["resourceVersion"])


def judge(events, runs):
    """The findings. An event is its time, its type and its object; one etcd orders those of all streams."""
    court = _Judge()
    pending = sorted(events, key=lambda event: version(event[2]), reverse=True)

    def play(until):
        while pending and version(pending[-1][2]) <= until:
            court.see(*pending.pop())

    for run, following in zip(runs, [*runs[1:], None], strict=True):
        play(run.begins)
        court.begin(run)
        if run.remains is not None:  # Every pod goes in a destroy, and then the API server.
            court.destroyed()
            break
        play(run.exits)
        court.exit()
        play(following.begins if following else float("inf"))
        court.rest()
    return list(court.findings.values())


class _Judge:
    def __init__(self):
        self.picture, self.findings, self.run, self.now = Picture(), {}, None, 0.0
        self.before = {}  # by workload: its available pods before the first run
        self.had_home = set()
        self.ready_since, self.failed_at = {}, {}  # by pod
        self.relabelled = {}  # by pod: when, and the labels that it had
        self.proved = set()  # pods that failed by themselves only after the settle time
        self.owed = Counter()  # by Job: the pods that it has lost, and that have no replacement yet
        self.touched, self.preempted, self.exited = [], [], False

    def find(self, rule, subject, what):
        self.findings.setdefault((rule, subject), Finding(rule, self.run.title, subject, what))

    def find_all(self, findings):
        for finding in findings:
            self.find(*finding)

    def rolls(self, host):
        """Whether the cloud drains this node. It never does one of Karpenter's."""
        nodes = (node for node in self.picture.all("Node") if node["metadata"]["name"] == host)
        return self.run.rolls and not any(karpenter.NODE_POOL in kube.labels(node) for node in nodes)

    def consents(self, workload):
        return matches(name(workload), self.run.consent)

    def begin(self, run):
        if not self.run:
            for workload in self.picture.workloads():
                self.before[uid(workload)] = sum(map(kube.ready, self.picture.pods_of(workload)))
                if self._has_home(workload):
                    self.had_home.add(uid(workload))
        self.run, self.touched, self.preempted, self.exited = run, [], [], False

    def see(self, time, change, item):
        self.now = max(self.now, time)
        old = self.picture.objects[item["kind"]].get(uid(item))
        if item["kind"] == "Node" and kube.is_unreachable(item):  # its machine has gone, and the Node follows
            if not old:
                return
            change = "DELETED"
        if item["kind"] == "Pod":
            self._see_pod(change, old, item)
        elif item["kind"] == "Node" and self.run:
            self._see_node(change, old, item)
        self.picture.see(change, item)
        if item["kind"] == "NodeClaim" and self.run:
            self.find_all(karpenter.of_claim(self.picture, self.run, old, item))
        if self.exited and self.run.status == 0 and item["kind"] == "Pod":
            self._all_are_well("after the run")

    def _see_pod(self, change, old, pod):
        leaves = change == "DELETED" or kube.going(pod)
        if kube.ready(pod) and not (old and kube.ready(old)):
            self.ready_since[uid(pod)] = self.now
            job = uid(self.picture.workload_of(pod))
            self.owed[job] = max(self.owed[job] - 1, 0)
        if not (self.run and old) or kube.going(old) or kube.finished(old) or kube.belongs_to_node(pod):
            return
        if kube.labels(old) != kube.labels(pod):
            self.relabelled[uid(pod)] = self.now, kube.labels(old)
            for service in self.picture.services_of(old):
                if service not in self.picture.services_of(pod):
                    self._endpoints_stay(old, f"{name(pod)} (relabelled)")
        if leaves:
            self._taken(old, kube.condition(pod, "DisruptionTarget") or {})
        elif kube.ready(old) and not kube.ready(pod) and not kube.finished(pod):
            self.failed_at[uid(pod)] = self.now
            if self.run.fault and self.now - self.ready_since[uid(pod)] > self.run.settle_seconds - 1:
                self.proved.add(uid(pod))

    def _see_node(self, change, old, node):
        host = node["metadata"]["name"]
        is_changed = not old or change == "DELETED" or old["spec"] != node["spec"]
        if is_changed and not karpenter.is_disrupted(node):  # Karpenter takes an empty node at any time.
            self.touched.append(f"node {host}")
        if change == "DELETED":
            self._a_replica_stays(host)
        if change != "DELETED" or self.rolls(host):
            return
        for pod in self.picture.all("Pod"):
            if pod["spec"].get("nodeName") == host and not kube.finished(pod):
                workload = self.picture.workload_of(pod)
                if not (kube.belongs_to_node(pod) or self.consents(workload)):
                    self.find(
                        "deleted-with-node", name(workload), f"had {name(pod)} on {host} when that went"
                    )

    def _a_replica_stays(self, host):
        hosts = {node["metadata"]["name"] for node in self.picture.all("Node")}
        for store in self.picture.all("ReplicaStore"):
            if hosts & set(store["spec"].get("replicaNodes", ())) == {host} and not self.consents(store):
                self.find("data-lost", name(store), f"had its last replica on {host} when that went")

    def _taken(self, pod, cause):
        """Judge the moment at which a pod begins to go. The picture still has it."""
        workload = self.picture.workload_of(pod)
        if not pod["spec"].get("nodeName"):
            return
        self.touched.append(f"pod {name(pod)}")
        if self.consents(workload):
            return
        how = f"{name(pod)} ({cause.get('reason', 'deleted')})"
        if cause.get("reason") == "PreemptionByScheduler":
            self.preempted.append((name(workload), how))
            return
        expendable = kube.annotations(pod).get(kube.SAFE_TO_EVICT) == "true"
        if workload["kind"] in ("Pod", "Workflow") and not expendable:
            self.find("lost", name(workload), f"lost {how}, which nothing makes again")
        # Its own controllers delete pods as they are told to, and ask no budget.
        if not kube.ready(pod) or (name(workload) in self.run.meddled and not cause):
            return
        if kube.TO_ROLL not in kube.annotations(pod):
            self._budgets_hold(pod, how)
        if self.rolls(pod["spec"]["nodeName"]):
            return
        if workload["kind"] == "Job":
            if self.owed[uid(workload)]:
                self.find("job-pace", name(workload), f"lost {how} before the last one was replaced")
            self.owed[uid(workload)] += 1
        elif self.picture.is_available(pod, self.now):
            self._one_stays(pod, workload, how)
            self._endpoints_stay(pod, how)

    def _endpoints_stay(self, pod, how):
        """With no budget to spend, a pod that can have a new one beside it serves until that does."""
        picture, workload = self.picture, self.picture.workload_of(pod)
        has_budget = any(pod in picture.covered(each) for each in picture.all("PodDisruptionBudget"))
        if has_budget or self.run.lacks_room or self.consents(workload) or not picture.can_surge(workload):
            return
        others = [each for each in picture.pods_of(workload) if uid(each) != uid(pod)]
        left = sum(picture.is_available(each, self.now) or self._just_failed(each) for each in others)
        for service in picture.services_of(pod):
            if left < (needed := min(self.before.get(uid(workload), 0), kube.wants(workload))):
                self.find("endpoint", name(service), f"had {left} endpoints, not {needed}, without {how}")

    def _just_failed(self, pod):
        return not kube.going(pod) and self.now - self.failed_at.get(uid(pod), -1e9) < NOTICE_SECONDS

    def _just_left(self, budget, covered):
        """The pods that an operator took out of a budget, perhaps after it had granted an eviction."""
        selector = budget["spec"]["selector"]["matchLabels"].items()
        for pod in self.picture.all("Pod"):
            when, labels = self.relabelled.get(uid(pod), (-1e9, {}))
            beside = pod["metadata"]["namespace"] == budget["metadata"]["namespace"] and pod not in covered
            if beside and self.now - when < NOTICE_SECONDS and selector <= labels.items():
                yield pod

    def _budgets_hold(self, pod, how):
        for budget in self.picture.all("PodDisruptionBudget"):
            covered = self.picture.covered(budget)
            if pod in covered:
                counted = [*covered, *self._just_left(budget, covered)]
                left = sum(kube.ready(each) or self._just_failed(each) for each in counted) - 1
                if left < (floor := self.picture.floor(budget)):
                    self.find("budget", name(budget), f"needs {floor}, and had {left} without {how}")

    def _one_stays(self, pod, workload, how):
        others = [each for each in self.picture.pods_of(workload) if uid(each) != uid(pod)]
        if any(self.picture.is_available(each, self.now) or self._just_failed(each) for each in others):
            return
        if kube.wants(workload) > 1:
            self.find("last-pod", name(workload), f"lost its last available pod, {how}")
        elif kube.wants(workload) == 1 and self.picture.can_surge(workload) and not self.run.lacks_room:
            self.find("gap", name(workload), f"lost {how} before a new pod was available")

    def exit(self):
        run = self.run
        self.now, self.exited = max(self.now, run.exited_at), True
        self._verdicts_hold()
        self._ended_cleanly()
        if run.status == 0 or not (run.stop or run.must_refuse):
            self.find_all(karpenter.holds(self.picture, cordoned_too=run.status == 0))
        if run.status == 0:
            self._all_are_well("at exit 0")
            self._nothing_is_left()
            self._zones_are_even()
            for workload in self.picture.workloads():
                if uid(workload) in self.had_home and not (
                    self._has_home(workload) or self.consents(workload)
                ):
                    self.find("stranded", name(workload), "has no node for its next pod")

    def destroyed(self):
        self._ended_cleanly()
        if self.run.status:
            self.find("unfinished", "the destroy", f"exited {self.run.status}")
        if self.run.remains:
            self.find("left-behind", "the destroy", f"left {', '.join(self.run.remains)}")

    def _ended_cleanly(self):
        for process in self.run.processes_left:
            self.find("process-left", process, "outlived the command")
        if self.run.traceback:
            self.find("traceback", "the output", "has a traceback")
        if self.run.hung:
            self.find("hung", "the command", "did not end, and was killed")

    def rest(self):
        if self.run.stop != "SIGKILL" and self.run.fault != "api-unreachable":
            self._pods_have_their_owners()
        for workload, how in self.preempted if self.run.status == 0 else ():
            self.find("preempted", workload, f"lost {how} in a run that exited 0")
        for job in self.picture.all("Job"):
            if not self.consents(job):
                self._retries_are_kept(job)

    def _pods_have_their_owners(self):
        for workload in self.picture.all("Deployment"):
            template = kube.labels(workload["spec"]["template"]).items()
            beside = [
                pod
                for pod in self.picture.all("Pod")
                if pod["metadata"]["namespace"] == workload["metadata"]["namespace"]
            ]
            pods = [
                pod
                for pod in beside
                if template <= kube.labels(pod).items() and not (kube.going(pod) or kube.finished(pod))
            ]
            for pod in pods:
                marked = any(key.startswith("nodepools/") for key in kube.annotations(pod))
                if marked or (kube.controller(pod) or {}).get("kind") != "ReplicaSet":
                    self.find("ownerless", name(workload), f"has {name(pod)}, which is not its ReplicaSet's")
            is_released = len({(kube.controller(pod) or {}).get("uid") for pod in pods}) > 1
            if len(pods) > kube.wants(workload) and self.run.status == 0 and not is_released:
                self.find("miscount", name(workload), f"has {len(pods)} pods, not {kube.wants(workload)}")

    def _verdicts_hold(self):
        run = self.run
        changes = [*run.cloud_writes, *self.touched]
        if run.plan_status is not None and run.plan_ok != (run.plan_status == 0):
            self.find("disagree", "plan", f"exited {run.plan_status} with ok: {run.plan_ok}")
        if run.plan_status and run.status == 0:
            self.find("disagree", "up", "deployed what its plan refused")
        if run.plan_status == 0 and run.refused:
            self.find("disagree", "up", f"refused what its plan passed, for {', '.join(run.named)}")
        if run.must_refuse and (run.status == 0 or changes):
            self.find("unchecked", "the run", "went on though it could not see the cluster")
        if run.status == 0 or run.stop:
            return
        if (run.plan_status or run.refused) and changes:
            self.find("refusal-changed", "the refusal", f"changed {', '.join(changes[:3])}")
        if run.must_refuse or (run.fault and not run.refused):
            return
        if not (run.refused and run.named):
            rule = "unmended" if run.mends else "unfinished"
            self.find(rule, "the run", f"exited {run.status} with no fault in its way")
            return
        for workload in run.named:
            if matches(workload, run.consent) or not matches(workload, run.true_blockers):
                self.find("false-blocker", workload, "is named by a refusal, and would come to no harm")

    def _all_are_well(self, when):
        by_workload = defaultdict(list)
        for pod in self.picture.all("Pod"):
            by_workload[uid(self.picture.workload_of(pod))].append(pod)
        for workload in self.picture.workloads():
            if workload["kind"] in ("Job", "CronJob", "Workflow", "Pod") or self.consents(workload):
                continue
            pods = by_workload[uid(workload)]
            have = sum(self.picture.is_available(pod, self.now) or uid(pod) in self.proved for pod in pods)
            if have < (had := min(self.before.get(uid(workload), 0), kube.wants(workload))):
                self.find("unwell", name(workload), f"had {had} available, and has {have} {when}")

    def _zones_are_even(self):
        """A pod that is about to go must not have pushed its replacement out of its zone."""
        zone_of = {node["metadata"]["name"]: kube.labels(node).get(ZONE) for node in self.picture.all("Node")}
        for workload in self.picture.all("Deployment"):
            if self.run.rolls or self.consents(workload) or name(workload) in self.run.meddled:
                continue
            spec = kube.pod_spec(workload)
            usable = (node for node in self.picture.all("Node") if kube.accepts(node, spec))
            counts = Counter({kube.labels(node).get(ZONE): 0 for node in usable})
            counts.update(
                zone_of.get(pod["spec"]["nodeName"]) for pod in self.picture.available(workload, self.now)
            )
            for rule in spec.get("topologySpreadConstraints", ()):
                is_required = (rule["topologyKey"], rule["whenUnsatisfiable"]) == (ZONE, "DoNotSchedule")
                if is_required and counts and max(counts.values()) - min(counts.values()) > rule["maxSkew"]:
                    self.find("skewed", name(workload), f"has {sorted(counts.values())} pods by zone")

    def _has_home(self, workload):
        if workload["kind"] in ("Pod", "Workflow"):
            return False
        nodes = (*self.picture.all("Node"), *karpenter.next_nodes(self.picture))
        return any(kube.accepts(node, kube.pod_spec(workload)) for node in nodes)

    def _nothing_is_left(self):
        sizes = defaultdict(list)
        for node in self.picture.all("Node"):
            if POOL in kube.labels(node):
                sizes[kube.labels(node)[POOL]].append(kube.labels(node)[SIZE])
            ours = [each for each in node["spec"].get("taints", ()) if "nodepools" in each["key"]]
            if node["spec"].get("unschedulable") or ours:
                self.find("left-behind", "a node", f"{node['metadata']['name']} is cordoned or closed")
        hosts = {node["metadata"]["name"] for node in self.picture.all("Node")}
        for pod in self.picture.all("Pod"):
            stays = pod["spec"].get("nodeName") in hosts and not kube.going(pod)
            if stays and any(key.startswith("nodepools/") for key in kube.labels(pod)):
                self.find("left-behind", "a pod", f"{name(pod)} is one of the command's own")
        if self.run.karpenter is not None:
            self.find_all(karpenter.at_exit_0(self.picture, self.run))
        uncounted = {"bootstrap", *(self.run.karpenter or ())}
        for pool in {*sizes, *self.run.pools} - uncounted if self.run.pools else ():
            size, count = self.run.pools.get(pool, ("", 0))
            if sizes[pool] != [size] * count:
                self.find("not-deployed", f"pool {pool}", f"has {sizes[pool]}, for {count} x {size}")

    def _retries_are_kept(self, job):
        if kube.condition(job, "Failed") or kube.condition(job, "FailureTarget"):
            self.find("job-retries", name(job), "has failed")
        failed, limit = job.get("status", {}).get("failed", 0), job["spec"].get("backoffLimit", 6)
        if failed > limit / 2 and not self.run.rolls:
            self.find("job-retries", name(job), f"has spent {failed} of {limit} retries")
        for pod in self.picture.pods_of(job) if "backoffLimitPerIndex" in job["spec"] else ():
            spent = int(kube.annotations(pod).get("batch.kubernetes.io/job-index-failure-count", 0))
            if spent > job["spec"]["backoffLimitPerIndex"] / 2 and not self.run.rolls:
                self.find("job-retries", name(job), f"has spent {spent} retries of one index")
