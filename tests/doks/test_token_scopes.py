"""DigitalOcean leaves out of its answers what a token has no scope to read."""

import pytest

from nodepools_sandbox import props
from nodepools_sandbox.digitalocean import api
from tests.support.rig import cluster

pytestmark = [pytest.mark.engine, pytest.mark.exhaustive]


def test_a_missing_scope_is_named_before_anything_changes(rig, monkeypatch):
    rig.clusters = {
        "doks": cluster("doks") | {"digitalocean": {"vpcId": "0" * 8 + "-0000" * 3 + "-" + "0" * 12}}
    }
    rig.up()
    whole = api._cluster
    monkeypatch.setattr(api, "_cluster", lambda *args: props.omit(whole(*args), "vpc_uuid"))
    assert "vpc:read" in rig.up(expect=1).text
    monkeypatch.setattr(api, "_cluster", lambda *args: props.omit(whole(*args), "tags"))
    assert "tag:read" in rig.up("--expect-no-changes").text
