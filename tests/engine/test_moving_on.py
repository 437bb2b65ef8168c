"""A user who deployed with the default engine moves to a current one."""

import json

import pytest

from nodepools_sandbox import engines, tools
from tests.support.rig import CLOUDS, budget, cluster, deployment, lost_pods, resize
from tests.support.waiting import eventually

pytestmark = [pytest.mark.engine, pytest.mark.core, pytest.mark.usefixtures("current_engine")]


def test_a_current_engine_takes_over_the_backend_and_replaces_pools_with_a_drain(rig, monkeypatch):
    def written_by():
        return json.loads(rig.pulumi("stack", "export").out)["deployment"]["manifest"]["version"].lstrip("v")

    rig.clusters = {kind: cluster(kind, app={"count": 2, "labels": {"tier": "app"}}) for kind in CLOUDS}
    with monkeypatch.context() as patch:
        patch.delenv(engines.VARIABLE)
        rig.nodepools("up")
    assert written_by() == tools.PULUMI_VERSION
    for kind in CLOUDS:
        rig.apply(kind, deployment(), budget(5))
    assert rig.nodepools("plan", "--format", "json").stack["changes"] is False
    eventually(lambda: all(len(rig.ready(kind)) == 6 for kind in CLOUDS))

    resize(rig, 1)
    with rig.watching(CLOUDS) as fewest:
        run = rig.nodepools("up", "--format", "json")
    assert run.actions() == {f"{kind}/app": "replace" for kind in CLOUDS}
    assert min(fewest.values()) >= 5
    assert lost_pods(rig.journal()) == []
    rig.assert_matches_config()
    assert written_by() != tools.PULUMI_VERSION
