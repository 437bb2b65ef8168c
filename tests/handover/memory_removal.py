"""A NodeRemoval whose log hands its lines to a test instead of to Pulumi."""

from nodepools.discovery.log import ClusterLog
from nodepools.discovery.secrets import Secrets
from nodepools.handover.removal import NodeRemoval
from nodepools.run.kind import Request
from nodepools.run.report import ClusterReport


def _drop(_):
    pass


def removal_for(changes, cloud, say=_drop, status=_drop, send=_drop):
    log = ClusterLog(changes.cluster.key, None, Secrets([]), Request(send_progress=send is not _drop))
    log.say, log.status, log.send = say, status, send
    report = ClusterReport(key=changes.cluster.key, cloud=changes.cluster.spec.cloud, name="cluster")
    return NodeRemoval(changes, cloud, report, log)
