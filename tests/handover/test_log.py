"""What a handover writes to Pulumi's log, for people and for the command."""

import pulumi
import pytest

from nodepools.discovery.log import ClusterLog
from nodepools.discovery.secrets import Secrets
from nodepools.handover.tracker import Tracker
from nodepools.run.kind import Request
from nodepools.run.progress import Notice, Progress, Tracked
from tests.support.preflight_cluster import Live


@pytest.mark.parametrize("asked", [True, False])
def test_typed_progress_is_sent_only_when_asked_for_and_holds_no_secret(monkeypatch, asked):
    logged = []
    monkeypatch.setattr(pulumi.log, "info", lambda message, *_, **__: logged.append(message))
    changes = Live("aws").changes({})
    key = changes.cluster.key
    log = ClusterLog(key, None, Secrets(['s"cret']), Request(send_progress=asked))
    log.say("evicted a pod")
    log.say(Notice('lost s"cret'))
    log.status(Tracked("pods left to move: 1"))
    log.status('trying again: s"cret')
    Tracker(changes, log).stage(["app"], "draining", 'for s"cret')

    lines = [line for line in logged if not Progress.decode(line)]
    assert lines == ["evicted a pod", "lost [secret]", "pods left to move: 1", "trying again: [secret]"]
    assert list(filter(None, map(Progress.decode, logged))) == asked * [
        Progress(cluster=key, warning="lost [secret]"),
        Progress(cluster=key, status="trying again: [secret]"),
        Progress(cluster=key, pool="app", stage="draining", waiting="for [secret]"),
    ]
