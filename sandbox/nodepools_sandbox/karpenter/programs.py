"""The controller, and the files that are read from Karpenter's Go modules. Each is fetched on first use."""

from functools import cache
from pathlib import Path

import yaml

from nodepools_sandbox import go
from nodepools_sandbox.props import Props

CORE = ("sigs.k8s.io/karpenter@v1.14.1", "h1:GjqvOHLjl2+OXM0ti5VEZSQuvcitB0pETd8zdChXEtI=")
AWS = ("github.com/aws/karpenter-provider-aws@v1.14.1", "h1:WGtIQTQcxpElYMdWfWuPwaF2+9muR+hYhPZsTtoY8Gs=")
_SHARED = ("pkg/apis/crds/karpenter.sh_nodepools.yaml", "pkg/apis/crds/karpenter.sh_nodeclaims.yaml")
_OF_AWS = (*_SHARED, "pkg/apis/crds/karpenter.k8s.aws_ec2nodeclasses.yaml", "charts/karpenter/values.yaml")
_HERE = Path(__file__).parent
MODULE = _HERE / "controller"


def controller() -> Path:
    return go.build("karpenter", MODULE, ".")


@cache
def crds(cloud: str) -> tuple[Props, ...]:
    """Those of NodePool, NodeClaim and the cloud's node class."""
    if cloud == "aws":
        paths = sorted(go.files(*AWS, *_OF_AWS).glob("karpenter.*.yaml"))
    else:
        paths = [*sorted(go.files(*CORE, *_SHARED).iterdir()), _HERE / "aks_node_class.yaml"]
    return tuple(map(_load, paths))


def chart_defaults() -> Props:
    return _load(go.files(*AWS, *_OF_AWS) / "values.yaml")


def _load(path: Path) -> Props:
    return dict(yaml.safe_load(path.read_text(encoding="utf-8")))
