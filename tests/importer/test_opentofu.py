"""A cluster that real OpenTofu made on a moto server imports from its state."""

import pytest

from tests.support.terraform_sources import SECRET, SYSTEM_TAINT, run_import
from tests.support.tofu import MOTO_ACCOUNT, Tofu, aws_provider, moto_server

pytestmark = pytest.mark.engine

CODE = """
locals {
  subnets = ["subnet-0aaaaaaaaaaaaaaa1", "subnet-0aaaaaaaaaaaaaaa2"]
  role = "arn:aws:iam::ACCOUNT:role/any"
  groups = {
    core = { sizes = ["m6i.large"], min = 2, max = 2, key = "CriticalAddonsOnly", effect = "NO_SCHEDULE" }
    jobs = { sizes = ["c6i.large", "c5.large"], min = 1, max = 7, key = "jobs", effect = "NO_EXECUTE" }
  }
}
resource "aws_eks_cluster" "main" {
  name     = "shop"
  version  = "1.35"
  role_arn = local.role
  vpc_config { subnet_ids = local.subnets }
}
resource "aws_launch_template" "jobs" {
  user_data = base64encode("export TOKEN=SECRET")
  block_device_mappings {
    device_name = "/dev/xvda"
    ebs { volume_size = 120 }
  }
}
resource "aws_eks_node_group" "pool" {
  for_each        = local.groups
  cluster_name    = aws_eks_cluster.main.name
  node_group_name = each.key
  node_role_arn   = local.role
  subnet_ids      = local.subnets
  version         = aws_eks_cluster.main.version
  ami_type        = "AL2023_x86_64_STANDARD"
  instance_types  = each.value.sizes
  labels          = { tier = each.key }
  tags            = { team = "web", token = sensitive("SECRET") }
  scaling_config {
    min_size     = each.value.min
    max_size     = each.value.max
    desired_size = 2
  }
  taint {
    key    = each.value.key
    value  = "true"
    effect = each.value.effect
  }
  dynamic "launch_template" {
    for_each = each.key == "jobs" ? [1] : []
    content {
      id      = aws_launch_template.jobs.id
      version = aws_launch_template.jobs.latest_version
    }
  }
}
""".replace("ACCOUNT", MOTO_ACCOUNT).replace("SECRET", SECRET)


@pytest.fixture(scope="module")
def documents(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tofu")
    tofu = Tofu(folder)
    tofu.write(CODE)
    with moto_server(folder, MOTO_IAM_LOAD_MANAGED_POLICIES="false") as url:
        tofu.write({"provider": {"aws": aws_provider(url)}}, "provider")
        tofu.run("plan", "-out=plan")
        plan = tofu.run("show", "-json", "plan")
        tofu.run("apply", "plan")
    return {"plan": plan, "state": (folder / "terraform.tfstate").read_text(), "show": tofu.show()}


@pytest.mark.parametrize(
    ("form", "flags"), [("state", ()), ("show", ()), ("state", ("--new",)), ("plan", ("--new",))]
)
def test_sizes_bounds_taints_and_labels_come_through(tmp_path, documents, form, flags):
    result = run_import(tmp_path, documents[form], *flags)
    cluster = result.cluster
    assert (result.errors, cluster.spec.region, cluster.spec.existing) == ([], "us-east-1", not flags)
    assert {
        key: (pool.spec.role, pool.sizes, pool.min, pool.max, [*map(str, pool.taints)], pool.spec.labels)
        for key, pool in cluster.pools.items()
    } == {
        "core": ("system", ("m6i.large",), 2, 2, [SYSTEM_TAINT], {"tier": "core"}),
        "jobs": ("user", ("c6i.large", "c5.large"), 1, 7, ["jobs=true:NoExecute"], {"tier": "jobs"}),
    }
    jobs = cluster.pools["jobs"].spec
    assert (jobs.adopt, jobs.disk_gb) == ((None, 120) if flags else ("jobs", None))
    assert ("""state rm 'aws_eks_node_group.pool["jobs"]'""" in result.notes) == (not flags)
    assert jobs.tags == {"team": "web"}
    assert SECRET not in result.stack + result.stderr
