"""`nodes` as people read it, and what `nodes replace` refuses before it changes anything."""

import io

import pytest

from nodepools.kube import deadline, objects
from nodepools.run.report import ReplacedPool
from nodepools.spec import UserError
from nodepools_cli.api import ClusterNodes, ClusterPlan, Plan, PoolPlan, Project, Replacement
from nodepools_cli.api.cost import Cost
from nodepools_cli.api.nodes import describe
from nodepools_cli.api.plan import Cause, Step
from nodepools_cli.api.replacement import other_changes
from nodepools_cli.main import main
from nodepools_cli.parser import build_parser
from nodepools_cli.render import nodes, terminal
from tests.command.previews import report

CREATED = "2026-01-01T00:00:00Z"
GROUP = "eks.amazonaws.com/nodegroup"


def node(name, labels, gpus="0", **conditions):
    status = {
        "conditions": [{"type": key, "status": value} for key, value in conditions.items()],
        "allocatable": {"cpu": "1930m", "memory": "7Gi", "pods": "29", "nvidia.com/gpu": gpus},
        "nodeInfo": {"kubeletVersion": "v1.34.2-eks-1", "osImage": "Bottlerocket"},
    }
    metadata = {"name": name, "labels": labels, "creationTimestamp": CREATED}
    return {"metadata": metadata, "spec": {"unschedulable": name == "sick"}, "status": status}


def pod(on, phase="Running", **requests):
    spec = {"nodeName": on, "containers": [{"resources": {"requests": requests}}]}
    return {"spec": spec, "status": {"phase": phase}}


def test_the_list_has_each_nodes_pool_health_image_age_and_requests(monkeypatch):
    monkeypatch.setattr(deadline, "now", lambda: objects.timestamp(CREATED) + 47 * 3600)
    ours = {GROUP: "app-1", f"{GROUP}-image": "ami-1", "topology.kubernetes.io/zone": "z1"}
    listed = [
        node("a-theirs", {"karpenter.sh/nodepool": "[red]x"}, Ready="Unknown"),
        node("sick", ours, "4", Ready="True", DiskPressure="True", MemoryPressure="False"),
    ]
    pods = [
        pod("sick", cpu="250m", memory="1Gi"),
        pod("sick", cpu="1", memory="512Mi", **{"nvidia.com/gpu": "1"}),
        pod("sick", "Succeeded", cpu="1"),
    ]
    cluster = ClusterNodes(
        name="main", cloud="aws", nodes=describe("aws", [("app", {GROUP: "app-1"})], listed, pods)
    )
    terminal.show(nodes.layout("dev", cluster), terminal.console(out := io.StringIO()))
    assert [" ".join(line.split()) for line in out.getvalue().splitlines()[3:5]] == [
        "sick app Ready, DiskPressure, cordoned z1 1.34.2-eks-1 ami-1 47h 1.25/1.93 1.5/7.0 2/29 1/4",
        "a-theirs [red]x (not ours) NotReady 1.34.2-eks-1 Bottlerocket 47h 0/1.93 0.0/7.0 0/29",
    ]
    requested = {"cpu": 1.25, "memory": 1536 * 2**20, "pods": 2, "other": {"nvidia.com/gpu": 1}}
    assert cluster.to_json()["nodes"][0]["requested"] == requested


def test_a_flag_before_replace_is_not_dropped():
    args = build_parser(["nodes"]).parse_args(
        ["nodes", "--sandbox", "-c", "main", "replace", "--stack", "dev", "a", "b"]
    )
    assert (args.sandbox, args.cluster, args.node, args.yes) == (True, "main", ["a", "b"], False)


@pytest.mark.parametrize("line", ["", "replace a -y", "-s dev replace a -s prod -y", "--all replace a -y"])
def test_wrong_usage(line, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["nodes", *line.split()])
    assert "--stack" in capsys.readouterr().err.splitlines()[-1]


def test_only_the_update_of_a_pool_that_an_earlier_run_grew_is_no_other_change():
    def changes(key, action="update", causes=(), steps=()):
        pool = PoolPlan(
            name=key,
            action=action,
            cloud_name=key,
            monthly_usd=Cost(),
            monthly_usd_before=Cost(),
            causes=list(causes),
        )
        plan = Plan(
            stack="dev",
            clusters=[
                ClusterPlan(
                    name="main",
                    cloud="aws",
                    action="none",
                    base_usd=Cost(),
                    base_usd_before=Cost(),
                    pools=[pool],
                )
            ],
            steps=list(steps),
        )
        pools = [
            ReplacedPool(name=name, nodes=[], resumed=name == "grown", volume_zones=[])
            for name in ("grown", "fresh")
        ]
        return other_changes(plan, Replacement(stack="dev", cluster="main", nodes=[], pools=pools))

    assert changes("grown") == []
    assert changes("fresh") == ["update pool main/fresh"]
    assert changes("grown", causes=[Cause("count", "2", "3")]) == ["update pool main/grown"]
    assert changes("grown", "roll") == ["roll pool main/grown"]
    assert changes("grown", steps=[Step("delete", "Bucket b")]) == ["delete Bucket b"]


@pytest.mark.slow
def test_a_replacement_that_leaves_a_workload_worse_off_fails(pulumi):
    result = {"pools": [], "done": True, "degraded": ["default/web has 3 of 4 pods ready"]}
    pulumi.plays(reports=[report(replacement=result)])
    with Project() as project, pytest.raises(UserError, match=r"(?s)replaced bad, but .*default/web has 3"):
        project.stack("dev").replace_nodes(Replacement(stack="dev", cluster="main", nodes=["bad"]))
