"""`nodepools rightsize`, with the stack file and the manifest of its manual, and its reports."""

import io
import re
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import pytest
from rich.console import Console

from nodepools.spec.prices import PriceSource
from nodepools_cli.fit import Workloads
from nodepools_cli.fit.report import PoolUsage, Unchecked
from nodepools_cli.main import main
from nodepools_cli.render.markdown import render
from nodepools_cli.render.rightsize import layout
from nodepools_cli.render.terminal import show
from nodepools_cli.rightsize.report import PoolAdvice, RightsizeReport, Sizing

MANUAL = (Path(__file__).parents[2] / "docs/rightsize.md").read_text()
STACK, MANIFESTS = re.findall(r"```yaml\n(.*?)```", MANUAL, re.DOTALL)
COMMAND, OUTPUT = re.search(r"```console\n\$ nodepools (.*?)\n(.*?)```", MANUAL, re.DOTALL).groups()
OWN = PriceSource("own")


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("Pulumi.yaml").write_text("name: nodepools\nruntime: python\n")
    Path("Pulumi.dev.yaml").write_text(STACK)
    Path("app.yaml").write_text(MANIFESTS)


@pytest.mark.engine
def test_the_manual_shows_real_output(capsys):
    assert main(COMMAND.split()) == 0
    assert [line.rstrip() for line in capsys.readouterr().out.splitlines()] == OUTPUT.splitlines()


@pytest.mark.parametrize("headroom", ["-1", "91", "100", "nan", "1e1", "much", ""])
def test_a_headroom_out_of_range_is_wrong_usage(capsys, headroom):
    with pytest.raises(SystemExit, match="2"):
        main(["rightsize", "app.yaml", f"--headroom={headroom}"])
    assert "not a percentage from 0 to 90" in capsys.readouterr().err


def test_manifests_without_workloads_shrink_nothing(capsys):
    Path("app.yaml").write_text("{kind: Service, apiVersion: v1, metadata: {name: api}}")
    assert main(["rightsize", "app.yaml"]) == 1
    assert "no workloads" in capsys.readouterr().err


def test_a_cluster_without_pods_is_told_from_manifests_without_any(capsys, monkeypatch):
    project = SimpleNamespace(stack=lambda _: SimpleNamespace(workloads=lambda _: Workloads([])))
    monkeypatch.setattr("nodepools_cli.commands.common.open_project", lambda _: nullcontext(project))
    assert main(["rightsize"]) == 1
    assert "cluster shop runs no pods" in capsys.readouterr().err


def sizing(nodes, usd, price=OWN):
    return Sizing(sizes=["a"], nodes=nodes, monthly_usd=usd, price=price)


def advice(before, after, *, name="app", reason="", requested=(), allocatable=(), **edit):
    usage = PoolUsage(name=name, nodes=after.nodes, requested=dict(requested), allocatable=dict(allocatable))
    return PoolAdvice(
        name=name,
        before=before,
        after=after,
        limited_by="scheduler",
        reason=reason,
        usage=usage,
        runners_up=[],
        edit=edit,
    )


def report(*pools, cluster="shop", unchecked=()):
    return RightsizeReport(cluster=cluster, headroom=10, pods=4, pools=pools, unchecked=unchecked)


def test_a_terminal_breaks_sentences_between_words():
    reason = "with one node fewer, the scheduler cannot place shop/a-deployment-with-a-long-name"
    pool = advice(sizing(1, 10.0), sizing(1, 10.0), reason=reason)
    screen = io.StringIO()
    out = Console(file=screen, width=70, force_terminal=True, color_system=None)
    show(layout("dev", report(pool)), out)
    assert max(map(len, screen.getvalue().splitlines())) <= 70
    assert reason in " ".join(screen.getvalue().split())


def markdown(stack, report):
    return render(layout(stack, report))


def test_markdown_tells_of_growth_and_what_is_unchecked_and_keeps_text_as_text():
    price = PriceSource("shipped", "us-east-1", "2026-07-20")
    before, after = sizing(1, 10.0, price), sizing(3, 30.0, price)
    pool = advice(
        before, after, reason="<b>x</b>", requested={"cpu": 1500}, allocatable={"cpu": 6000}, count=3
    )
    kafka = Unchecked(name="db/main", kind="Kafka", source="x:1")
    text = markdown("dev", report(pool, cluster="```", unchecked=[kafka]))
    assert "adds $20.00 (200%)" in text and "Kafka db/main" in text and r"\<b>x\</b>" in text
    assert "us-east-1, 2026-07-20" in text and "requests, not usage" in text
    assert "25%  1.5 of 6" in text and "````yaml\n" in text


def test_the_headline_names_the_pools_that_it_has_no_price_for():
    pool = advice(sizing(2, None), sizing(1, None), count=1)
    assert "saving is unknown" in markdown("dev", report(pool))
    priced = advice(sizing(2, 2), sizing(1, 1), name="web", count=1)
    assert "leaves out app, for which no price" in markdown("dev", report(pool, priced))
