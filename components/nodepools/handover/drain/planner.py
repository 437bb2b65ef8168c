"""Chooses the pods that may leave their nodes at this moment."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

from nodepools.handover.drain import protection
from nodepools.handover.drain.batch import NodeBatch
from nodepools.handover.drain.evictions import Evictions, Move
from nodepools.handover.drain.health import Monitor, Wait, in_grace
from nodepools.handover.drain.occupants import DrainView
from nodepools.handover.drain.record import Health
from nodepools.handover.drain.recovery import Recovery
from nodepools.handover.drain.surging import Surges
from nodepools.kube import deadline, objects, operators
from nodepools.kube.client import Object
from nodepools.kube.workloads import Workload
from nodepools.spec import UserError

_GRANT_SECONDS = 120
"""How long a budget counts an eviction that it granted, if the request was cut short and the pod stayed."""


@dataclass
class EvictionPlanner:
    """One look at the cluster. `choose` returns the evictions, and fills `waits` and `to_set_aside`."""

    view: DrainView
    surges: Surges
    recovery: Recovery
    batch: NodeBatch
    evictions: Evictions
    waits: dict[str, Wait] = field(default_factory=dict)
    """For each workload that has pods which must stay, by its key, the reason."""
    to_set_aside: list[Object] = field(default_factory=list)
    _without_place: Counter[str] = field(default_factory=Counter)
    """For each Deployment that surges, by key, how many pods could move now and are not set aside."""
    _due_first: dict[Workload, Object] = field(default_factory=dict)
    _allowance: dict[str, int] = field(default_factory=dict)
    _spent: set[str] = field(default_factory=set)
    """The keys of the workloads that can lose no further pod at this moment."""
    _starting: set[str] = field(default_factory=set)
    """The keys of the workloads that have a pod starting on a leaving node."""
    _held: set[str] = field(default_factory=set)
    """The keys of the workloads that have a pod whose operator allows no eviction."""
    _moves: list[Move] = field(default_factory=list)
    _taken: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    """For each workload, by key, the uids of the ready pods among `_moves`."""

    @property
    def monitor(self) -> Monitor:
        return self.recovery.monitor

    @cached_property
    def _left(self) -> Counter[str]:
        """How many running pods each workload, by key, has yet to move."""
        pods = (pod for found in self.view.pods.values() for pod in found)
        staying = (pod for pod in pods if not objects.terminating(pod))
        return Counter(self.view.workloads.of(pod).key for pod in staying)

    def choose(self) -> list[Move]:
        self._wait_for_starting_pods()
        candidates = {node: self._candidates(pods) for node, pods in self.view.pods.items() if pods}
        everything = [move for found in candidates.values() for move in found]
        self._held = {move.workload.key for move in everything if _operator_holds(move)}
        surging = [move for move in everything if move.surges]
        self._without_place.update(
            move.workload.key for move in surging if not objects.is_set_aside(move.pod)
        )
        self._due_first = self.surges.due_first(move.pod for move in surging)
        everything += self._unprotected(self._on_later_nodes())
        everything += self._unprotected(self.surges.elsewhere)
        # An eviction whose response was lost may have succeeded, so that pod is retried before another goes.
        # Unready pods go first too, even from nodes outside the batch: they serve no traffic, and the ready
        # pods of their workload may not be evicted until they have been replaced.
        self._take(move for move in everything if self._is_urgent(move))
        ready = {
            node: [move for move in found if not self._is_urgent(move)] for node, found in candidates.items()
        }
        # The emptiest nodes go first, to free their places in the batch.
        in_batch = [node for node in ready if node in self.batch.nodes]
        for node in sorted(in_batch, key=lambda node: len(ready[node])):
            self._take(ready.pop(node))
        while ready and self.batch.has_room():
            for node in sorted(ready, key=lambda node: self._cost(node, ready[node])):
                self._take(ready.pop(node))
                if node in self.batch.nodes:
                    break
        self._start_new_pods(surging)
        self._let_budgets_see_pods_go()
        return self._longest_first(self._moves)

    def _let_budgets_see_pods_go(self) -> None:
        """Holds all else back for the moment that a budget needs to see a pod go whose name will return.

        A budget knows an evicted pod by its name. If the controller of all budgets is busy until a new pod
        has that name, it counts the new pod as evicted for `_GRANT_SECONDS`.
        """
        leaving = (pod for pods in self.view.pods.values() for pod in pods if objects.terminating(pod))
        unseen = (self.view.workloads.of(pod) for pod in leaving if self._is_granted(pod))
        asked = (move.workload for move in [*self._moves, *self.evictions.going.values()] if move.budget)
        if any(map(_reuses_names, [*asked, *unseen])):
            self._moves = [move for move in self._moves if _reuses_names(move.workload)]
            self.to_set_aside = []

    def _start_new_pods(self, surging: list[Move]) -> None:
        """Chooses the pods to set aside: those of the nodes that are emptied last."""
        staying = [move for move in surging if objects.uid(move.pod) not in self._taken[move.workload.key]]
        staying.sort(key=lambda move: objects.node_name(move.pod) in self.batch.nodes)
        self.to_set_aside = self.surges.choose(move.pod for move in staying)
        self._take(move for move in staying if self.surges.holds_quota_of_others(move.pod))
        self.waits |= self.surges.waits()

    def _on_later_nodes(self) -> list[Object]:
        """The pods that must go already from the nodes that a canary or a wave only cordons."""
        later = (
            pod for node, pods in self.view.occupants.items() if node not in self.view.pods for pod in pods
        )
        return list(filter(self._cannot_wait, later))

    def _cannot_wait(self, pod: Object) -> bool:
        """Whether it has to take over from a held pod, has failed in a revert, or uses up a budget."""
        workload = self.view.workloads.of(pod)
        if workload.key in self._held:
            return True
        if objects.ready(pod) or objects.terminating(pod) or not self.recovery.is_recorded(workload):
            return False
        if self.view.reverting:
            return True
        is_in_the_way = self._left[workload.key] and self.view.workloads.budgets(pod)
        return bool(is_in_the_way) and not self.monitor.is_starting(pod)

    def _longest_first(self, moves: list[Move]) -> list[Move]:
        """The workloads that need the most turns set the length of the drain, so their requests go first."""
        at_once = Counter(move.workload.key for move in moves)
        turns = {key: self._left[key] / count for key, count in at_once.items()}
        return sorted(moves, key=lambda move: (not self._is_urgent(move), -turns[move.workload.key]))

    def _wait_for_starting_pods(self) -> None:
        """A workload that is recorded as short of pods keeps those that are starting, and its ready ones.

        Otherwise it would count as already broken, and nothing would have to come back in their place.
        """
        for node, pods in self.view.pods.items():
            if not objects.ready(self.view.leaving[node]):
                continue
            for pod in pods:
                if objects.terminating(pod) or not self.monitor.is_starting(pod):
                    continue
                workload = self.view.workloads.of(pod)
                if (before := self.recovery.on_record.get(workload.key)) and not before.healthy:
                    self._starting.add(workload.key)
                    self._wait(workload, pod, "may still be starting")

    def _is_urgent(self, move: Move) -> bool:
        if not objects.ready(move.pod) or self._due_first.get(move.workload) is move.pod:
            return True
        if objects.is_set_aside(move.pod) and objects.node_name(move.pod) not in self.view.pods:
            return True
        # An operator holds a primary until a replica runs on a node that stays, so no batch may keep those.
        if move.workload.key in self._held and not _operator_holds(move):
            return True
        return (
            objects.uid(move.pod) in self.evictions.tried and objects.node_name(move.pod) in self.batch.nodes
        )

    def _is_over_budget(self, move: Move) -> bool:
        if move.budget is None or not objects.ready(move.pod):
            return False
        allowance = self._allowance_of(move.budget)
        return allowance < 0 or (allowance == 0 and not self._may_ask_anyway(move, move.budget))

    def _may_ask_anyway(self, move: Move, budget: Object) -> bool:
        """Whether an operator's budget refuses all of a workload's pods, even with every one of them ready.

        Such an operator may be waiting for the request itself: its webhook sees that, and it moves the pod.
        """
        status = budget.get("status", {})
        if not _operator_holds(move) or status.get("currentHealthy", 0) < status.get("expectedPods", 1):
            return False
        if status.get("desiredHealthy", 0) < status.get("expectedPods", 1):
            return False
        return all(budget in self.view.workloads.budgets(pod) for pod in self.monitor.live(move.workload))

    def _cost(self, node: str, moves: list[Move]) -> tuple[bool, int]:
        """The best node to join the batch has no pod to wait for, and the most pods that can go at once."""
        stuck = sum(
            move.workload.key in self._spent or objects.is_set_aside(move.pod) or self._is_over_budget(move)
            for move in moves
        )
        return len(moves) < len(self.view.pods[node]), 2 * stuck - len(moves)

    def _take(self, moves: Iterable[Move]) -> None:
        for move in moves:
            if self._allowed(move):
                self._moves.append(move)
                self._wait_for(move)
                if objects.ready(move.pod):
                    self._taken[move.workload.key].add(objects.uid(move.pod))
                    self.batch.admit(objects.node_name(move.pod))

    def _candidates(self, pods: list[Object]) -> list[Move]:
        """One node's pods that nothing of their own keeps in place. Critical pods go last."""
        moves = self._unprotected(sorted(pods, key=objects.is_set_aside))
        if all(map(objects.critical, pods)):
            return list(moves)
        return [move for move in moves if not (objects.critical(move.pod) and objects.ready(move.pod))]

    def _unprotected(self, pods: list[Object]) -> Iterator[Move]:
        now = deadline.now()
        for pod in pods:
            workload = self.view.workloads.of(pod)
            if objects.terminating(pod):
                self._wait(workload, pod, f"is still terminating; {_why_terminating(pod)}")
            elif objects.uid(pod) in self.evictions.going:
                self._wait_for(self.evictions.going[objects.uid(pod)])
            elif self.recovery.may_lose(workload):
                yield Move(pod, workload, forced=True)
            elif problem := protection.why_wait(pod, workload, now, self._left[workload.key]):
                self.waits[workload.key] = Wait(f"pod {objects.name(pod)}{_of(workload)} {problem.sentence}")
            elif workload.key in self._starting and (objects.ready(pod) or self.monitor.is_starting(pod)):
                continue
            elif operators.are_being_swapped(self.view.workloads.budgets(pod)):
                self._wait(workload, pod, "has two disruption budgets; see to its operator, which keeps both")
            elif not (objects.ready(pod) and self.surges.applies_to(pod, workload)):
                yield Move(pod, workload, self._budget(pod, workload))
            elif wait := self.surges.why_hold(workload):
                self.waits[workload.key] = wait
            else:
                yield Move(pod, workload, self._budget(pod, workload), surges=True)

    def _budget(self, pod: Object, workload: Workload) -> Object | None:
        budgets = self.view.workloads.budgets(pod)
        if len(budgets) > 1 and objects.ready(pod):
            raise UserError(
                f"pod {objects.name(pod)}{_of(workload)} is selected by the disruption budgets "
                f"{' and '.join(sorted(map(objects.name, budgets)))}, and Kubernetes evicts no pod that has "
                "more than one; delete or narrow all but one"
            )
        return budgets[0] if budgets else None

    def _allowed(self, move: Move) -> bool:
        """Whether the workload can spare the pod. If so, the pod is counted as gone from here on."""
        pod, workload = move.pod, move.workload
        if self.evictions.too_soon(move):
            self._wait_for(move)
            return False
        if move.forced:
            return self._next_in_turn(move)
        if move.budget and self._is_over_budget(move):
            self._wait_for_budget(move, move.budget)
            return False  # That takes no turn from its pods under another budget.
        if workload.job:  # Its pods share one backoffLimit, so an unready one waits its turn too.
            if not self._one_at_a_time(workload, before=None):
                return False
        elif objects.ready(pod) and not self._workload_can_spare(move):
            return False
        if objects.ready(pod) and move.budget:
            self._allowance[objects.uid(move.budget)] -= 1
        return True

    def _workload_can_spare(self, move: Move) -> bool:
        """The workload's own care, which holds beneath any budget."""
        pod, workload = move.pod, move.workload
        if workload.key in self._spent:
            return False
        before = self.recovery.on_record.get(workload.key) if workload.long_running else None
        wait = self.monitor.why_irreplaceable(pod, workload)
        if wait is None and workload.long_running:
            wait = self.monitor.why_last_pod(pod, workload, before, self._taken[workload.key])
        wait = wait or self._why_wait_for_peers(workload)
        if wait:
            self.waits.setdefault(workload.key, wait)
            return False
        if move.surges:
            return self._surge_can_spare(move)
        if move.budget is None or before is None or workload.ordered:
            return self._one_at_a_time(workload, before)
        down = self.monitor.missing(workload, before) + len(self._taken[workload.key])
        if down < self._share(move.budget, self.monitor.health(workload, before).wanted):
            return True
        self._spent.add(workload.key)
        self._wait_for_budget(move, move.budget)
        return False

    def _surge_can_spare(self, move: Move) -> bool:
        """A pod goes once a new one is available. Its budget is spent only to start one more."""
        workload, wanted = move.workload, move.workload.replicas or 0
        taken = len(self._taken[workload.key])
        is_emptied = objects.node_name(move.pod) in self.view.pods
        if is_emptied and self._due_first.get(workload, move.pod) is not move.pod:
            self._wait(workload, move.pod, "waits for its turn, to keep its zones even")
            return False
        waiting = self._without_place[workload.key] - self.surges.free_places(move.pod, workload) - taken
        share = self._share(move.budget, wanted) if move.budget and waiting > 0 and wanted > 1 else 0
        if taken - self.surges.spare_pods(workload) < share:
            return True
        self._spent.add(workload.key)
        self._wait(workload, move.pod, "waits for its new pod to start")
        return False

    def _share(self, budget: Object, wanted: int) -> int:
        """How many pods a workload may be short of: its part of what the budget allows all its pods."""
        status = budget.get("status", {})
        expected: int = status.get("expectedPods") or wanted or 1
        if isinstance(budget["spec"].get("minAvailable"), int):  # Kubernetes then expects extra pods too.
            expected = min(expected, self.view.workloads.wanted_under(budget) or 1)
        return max(1, (expected - int(status.get("desiredHealthy", 0))) * wanted // expected)

    def _why_wait_for_peers(self, workload: Workload) -> Wait | None:
        """The only pod of one part of a service stays while another part is short of one."""
        if workload.replicas != 1:
            return None
        for peer in workload.peers:
            before = self.recovery.on_record.get(peer.key)
            if self._taken[peer.key] or (before and self.monitor.missing(peer, before)):
                return Wait(f"{workload} is losing one pod at a time")
        return None

    def _one_at_a_time(self, workload: Workload, before: Health | None) -> bool:
        if workload.key in self._spent or self._taken[workload.key]:
            return False
        self._spent.add(workload.key)
        if workload.job:
            wait = self.recovery.jobs.why_keep_pods(workload)
        else:
            wait = self.monitor.why_keep_pods(workload, before)
        if wait:
            self.waits.setdefault(workload.key, wait)
        return wait is None

    def _next_in_turn(self, move: Move) -> bool:
        """A workload that may be lost still moves a pod at a time, for as long as its new pods do start."""
        workload = move.workload
        unready = [pod for pod in self.monitor.live(workload) if not objects.ready(pod)]
        stuck = any(objects.unschedulable(pod) or not self.monitor.is_starting(pod) for pod in unready)
        if stuck or not workload.long_running or not objects.ready(move.pod):
            return True
        if self._taken[workload.key]:
            return False
        if wait := self.monitor.why_still_starting(workload):
            self.waits.setdefault(workload.key, wait)
        return wait is None

    def _allowance_of(self, budget: Object) -> int:
        """How many more evictions the budget allows, after those that this look has chosen."""
        uid = objects.uid(budget)
        if uid not in self._allowance:
            self._allowance[uid] = self.evictions.allowance(budget)
        return self._allowance[uid]

    def _wait_for_budget(self, move: Move, budget: Object) -> None:
        if move.workload.key not in self.waits:
            status = budget.get("status", {})
            needs, has = status.get("desiredHealthy", 0), status.get("currentHealthy", 0)
            reason = f"the disruption budget {objects.name(budget)} needs {needs} healthy pods and has {has}"
            if stayed := next(filter(self._is_granted, self.monitor.live(move.workload)), None):
                text = f"waits, as Kubernetes counts {objects.name(stayed)} as evicted for up to two minutes"
                self._wait(move.workload, move.pod, text, _GRANT_SECONDS)
            else:
                self._wait(move.workload, move.pod, _refused(move, reason))

    def _is_granted(self, pod: Object) -> bool:
        """Whether its own budget counts it as evicted, which can hold up its workload under another too."""
        granted = (
            each.get("status", {}).get("disruptedPods") or () for each in self.view.workloads.budgets(pod)
        )
        return any(pod["metadata"]["name"] in names for names in granted)

    def _wait_for(self, move: Move) -> None:
        """While a request is being repeated, the reason to report is why it was refused last time."""
        refusal = self.evictions.last_refusal(move)
        self._wait(move.workload, move.pod, _refused(move, refusal) if refusal else "is being moved")

    def _wait(self, workload: Workload, pod: Object, text: str, extra_seconds: float = 0) -> None:
        wait = Wait(f"pod {objects.name(pod)}{_of(workload)} {text}", extra_seconds=extra_seconds)
        self.waits.setdefault(workload.key, wait)


def _operator_holds(move: Move) -> bool:
    if move.budget is None or move.budget.get("status", {}).get("disruptionsAllowed"):
        return False
    return move.workload.operator_keeps(move.budget)


def _reuses_names(workload: Workload) -> bool:
    return workload.is_a("StatefulSet") or workload.custom


def _why_terminating(pod: Object) -> str:
    if in_grace(pod):
        return "if it needs its whole grace period, raise `drain.timeoutMinutes`"
    return "see to its finalizers, or to its node's kubelet"


def _of(workload: Workload) -> str:
    return "" if workload.kind == "Pod" else f" of {workload}"


def _refused(move: Move, reason: str) -> str:
    if move.budget is None:
        fix = "put that right"
    elif objects.ready(move.pod) and move.workload.operator_keeps(move.budget):
        fix = "see to its operator, which keeps that budget"
    elif objects.ready(move.pod):
        fix = "relax its disruption budget or add replicas"
    else:
        fix = "mend it, or give its disruption budget `unhealthyPodEvictionPolicy: AlwaysAllow`"
    return f"may not be evicted ({reason}); {fix}"
