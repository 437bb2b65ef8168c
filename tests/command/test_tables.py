"""Tables in a terminal that is too narrow for them."""

import io

from rich.console import Console

from nodepools_cli.api import ClusterStatus, Outcome, PoolStatus, Survey
from nodepools_cli.render import surveys
from nodepools_cli.render.terminal import show

IMAGE = "AKSUbuntu-gen2containerd-202607.15.0"
TAINT = "kubernetes.azure.com/scalesetpriority=spot:NoSchedule"


def status(width):
    pools = [
        PoolStatus(
            name=name,
            cloud_name=f"{name}jq7z",
            role="user",
            nodes=2,
            in_config=True,
            status="ok",
            version="1.35.4",
            image=IMAGE,
            settings={"size": ["Standard_D4s_v5"], "taints": taints, "min": 0, "max": 0},
        )
        for name, taints in (("app", []), ("batch", [TAINT]))
    ]
    screen = io.StringIO()
    out = Console(file=screen, width=width, force_terminal=True, color_system=None)
    cluster = ClusterStatus(name="main", cloud="azure", cloud_name="main-dev", version="1.35.4", pools=pools)
    show(surveys.status([Outcome("dev", Survey([cluster], []))]), out)
    return screen.getvalue()


def test_long_columns_move_below_a_table_that_does_not_fit():
    shown = status(80)
    assert shown.count("Standard_D4s_v5") == 2 and "batchjq7z" in shown
    assert shown.splitlines()[-3:] == [f"Image: {IMAGE}", f"Taints of batch: {TAINT}", ""]


def test_a_table_that_fits_keeps_its_columns():
    shown = status(200)
    assert shown.count(IMAGE) == 2 and "Image:" not in shown
