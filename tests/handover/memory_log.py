"""A cluster's log that hands its lines to a test instead of to Pulumi."""

from nodepools.discovery.log import ClusterLog
from nodepools.discovery.secrets import Secrets
from nodepools.run.kind import Request


def _drop(_):
    pass


def memory_log(changes, say=_drop, status=_drop, send=_drop):
    log = ClusterLog(changes.cluster.key, None, Secrets([]), Request(send_progress=send is not _drop))
    log.say, log.status, log.send = say, status, send
    return log
