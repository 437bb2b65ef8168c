"""Who may do what in the sandbox's clusters, and the fault that denies edits of nodes."""

import json

import pytest
import requests
import yaml

from nodepools.handover.preflight import snapshot
from nodepools.kube import cache
from nodepools_cli.rightsize.live import RESOURCES
from nodepools_sandbox import Pool, SandboxError, credentials
from nodepools_sandbox.karpenter.inventory import FLAVORS
from nodepools_sandbox.karpenter.resources import CLAIMS
from nodepools_sandbox.kube import rbac
from tests.support.clouds_client import refused
from tests.support.mocks import ROOT

ROLES = "examples/rbac/roles.yaml"
LABEL = {"metadata": {"labels": {"a": "b"}}}


def _reads(name):
    (role,) = (each for each in rbac.MANIFESTS if "rules" in each and each["metadata"]["name"] == name)
    return {
        (verb, group, resource)
        for rule in role["rules"]
        for group in rule.get("apiGroups", ())
        for resource in rule["resources"]
        for verb in {"list", "watch"}.intersection(rule["verbs"])
    }


def _needed(verb, *paths):
    return {(verb, path.split("/")[2] if "/apis/" in path else "", path.split("/")[-1]) for path in paths}


def test_the_sandbox_grants_exactly_the_roles_that_the_manual_links():
    assert f"(../{ROLES})" in (ROOT / "docs/permissions.md").read_text()
    documented = list(yaml.safe_load_all((ROOT / ROLES).read_text()))
    assert sorted(documented, key=_identity) == sorted(rbac.MANIFESTS, key=_identity)


def _identity(manifest):
    return manifest["kind"], manifest["metadata"]["name"]


def test_the_roles_list_and_watch_what_the_product_does_and_no_more():
    of_operators = snapshot.NODE_POOLS, snapshot.LONGHORN_SETTINGS
    plan = _needed("list", *snapshot.PATHS.values(), *of_operators, cache.QUOTAS, *RESOURCES.values())
    plan |= _needed("list", CLAIMS, *(flavor.classes for flavor in FLAVORS.values()))
    drain = _needed("list", *cache.PATHS.values()) | _needed("watch", *cache.PATHS.values())
    assert _reads("nodepools-read") == plan
    assert _reads("nodepools-drain") == drain - plan


@pytest.fixture
def kubeconfig(box):
    box.cloud.create_cluster("digitalocean", "doks", [Pool("app", "s-4vcpu-8gb")])
    config = box.cloud.kubeconfig("doks")
    config["users"][0]["user"] = {"token": credentials.DIGITALOCEAN_TOKEN}
    return config


def test_a_reviewer_installs_no_add_on(box, kubeconfig, monkeypatch):
    def install(name):
        provider = box.provider("kubernetes", kubeconfig=json.dumps(kubeconfig))
        return provider.create("core/v1:Namespace", metadata={"name": name})

    made = install("first")
    monkeypatch.setattr(box.cloud._world, "role", "reviewer")
    with refused("cannot create"):
        install("second")
    assert made.refresh()["metadata"]["name"] == "first"


def test_the_fault_that_denies_node_edits_takes_no_times(box):
    with pytest.raises(SandboxError, match="takes no times"):
        box.cloud.add_fault("node-edits-denied", times=1)


@pytest.mark.engine
def test_each_role_has_its_rights_and_admission_holds_beside_them(box, kubeconfig, monkeypatch):
    server, node = kubeconfig["clusters"][0]["cluster"]["server"], box.cloud.nodes("doks")[0].name
    session = requests.Session()
    session.trust_env, session.verify = False, box.env["SSL_CERT_FILE"]
    session.proxies = {"https": box.env["HTTPS_PROXY"]}

    def ask(path, patch=None, token=credentials.DIGITALOCEAN_TOKEN, **headers):
        headers |= {"Authorization": f"Bearer {token}", "Content-Type": "application/merge-patch+json"}
        return session.request("PATCH" if patch else "GET", server + path, json=patch, headers=headers)

    def statuses(**who):
        reads = (ask(path, **who) for path in ("/api/v1/pods", "/metrics", "/api/v1/secrets"))
        return [each.status_code for each in (*reads, ask(f"/api/v1/nodes/{node}", LABEL, **who))]

    with session:
        assert statuses() == statuses(**{"Impersonate-Group": "system:masters"}) == [200, 200, 403, 200]
        monkeypatch.setattr(box.cloud._world, "role", "reviewer")
        assert statuses() == [200, 200, 403, 403]
        assert statuses(token=credentials.ADMIN_TOKEN) == [200] * 4
        monkeypatch.setattr(box.cloud._world, "role", "admin")
        assert statuses() == [200] * 4

        box.cloud.add_fault("node-edits-denied", resource="doks")
        edits = [
            {"metadata": {"labels": {"a": "c"}}},
            {"metadata": {"labels": {"a": None}}},
            {"spec": {"taints": [{"key": "a", "effect": "NoSchedule"}]}},
        ]
        for edit in edits:
            answer = ask(f"/api/v1/nodes/{node}", edit)
            assert answer.status_code == 403
            assert "Tainting or labelling individual nodes is not recommended" in answer.json()["message"]
        cordon = {"metadata": {"annotations": {"a": "b"}}, "spec": {"unschedulable": True}}
        assert ask(f"/api/v1/nodes/{node}", cordon).ok
        box.cloud.clear_faults()
        assert all(ask(f"/api/v1/nodes/{node}", edit).ok for edit in edits)
