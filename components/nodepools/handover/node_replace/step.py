"""The place of `nodes replace` in a Pulumi run.

The command runs it inside `pulumi up`, for the stack's lock and the providers' identity. It is over before
the program registers a pool, so the engine sends nothing while a pool is larger than config says.
"""

from nodepools.discovery.changes import Changes
from nodepools.discovery.client import CloudClient
from nodepools.discovery.log import ClusterLog
from nodepools.handover import clean_stop
from nodepools.handover.node_replace import targets
from nodepools.handover.node_replace.stages import Stages
from nodepools.handover.preflight import Snapshot
from nodepools.handover.tracker import Tracker
from nodepools.kube import objects
from nodepools.kube.client import Kube
from nodepools.kube.deadline import Deadline
from nodepools.run.report import ClusterReport, NodeReplacement, ReplacedPool
from nodepools.spec import UserError

_CHECK_SECONDS = 10


class NodeReplace:
    """One cluster's part. Both methods raise UserError."""

    def __init__(
        self,
        changes: Changes,
        client: CloudClient,
        report: ClusterReport,
        log: ClusterLog,
    ) -> None:
        self._changes, self._client, self._report = changes, client, report
        self._log, self._cluster_log, self._secrets = log, log, log.secrets

    async def check(self, names: list[str], kubeconfig: str) -> None:
        """Changes nothing, and writes what it finds to the report."""
        self._kubeconfig = kubeconfig
        try:
            with await Kube.quick(kubeconfig, _CHECK_SECONDS) as kube:
                snapshot = await Snapshot.read(kube)
        except UserError as error:
            raise UserError(f"its nodes cannot be read, so nothing was changed: {error}") from None
        self._targets = targets.find(snapshot, self._changes, names)
        self._known = set(map(objects.uid, snapshot.all("Node")))
        self._report.preflight = targets.check(snapshot, self._changes, self._targets)
        self._report.replacement = self._result = NodeReplacement(
            pools=[
                ReplacedPool(
                    name=target.pool.key,
                    nodes=target.names,
                    resumed=target.resumed,
                    volume_zones=sorted(target.volume_zones(snapshot)),
                )
                for target in self._targets
            ]
        )

    async def run(self) -> NodeReplacement:
        deadline = Deadline(self._changes.cluster.spec.drain.timeout_minutes, self._log.status)
        with await Kube.open(self._kubeconfig, deadline) as kube:
            stages = Stages(
                self._changes,
                self._targets,
                self._client,
                kube,
                log=self._log.say,
                status=self._log.status,
                tracker=Tracker(self._changes, self._log),
                announce=self._report_marks,
            )
            self._report_marks([])
            try:
                await stages.run()
            except UserError as error:
                raise UserError(
                    f"{error}\nPut that right and run the same command again, which resumes. "
                    f"Or {targets.GIVE_UP}."
                ) from None
            clean_stop.marks_settled(self._report)
            nodes = await kube.list("nodes")
        for target, pool in zip(self._targets, self._result.pools, strict=True):
            new = [node for node in target.others(nodes) if objects.uid(node) not in self._known]
            pool.added = sorted(map(objects.name, new))
        self._result.unready = self._secrets.redact(stages.unready)
        self._result.degraded = self._secrets.redact(list(stages.degraded.values()))
        self._result.done = True
        return self._result

    def _report_marks(self, removing: list[str]) -> None:
        """If the engine ends the program, the command or the guardian lifts the cordons."""
        self._report.nodes_marked = True
        self._report.removing_nodes += removing
        clean_stop.guard_marks(self._report, self._kubeconfig)
        self._cluster_log.save(self._report)
