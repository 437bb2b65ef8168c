"""The rules for kubelet flags against a real kubelet, which reads them and only prints its version."""

import re
import subprocess

import pytest

from nodepools.clouds.eks.rules import kubelet_flags
from nodepools_sandbox import tools
from nodepools_sandbox.control_plane.programs import PACKAGES
from tests.support.stacks import findings

pytestmark = pytest.mark.engine
SAMPLES = """
    --fail-swap-on|--fail-swap-on false|--fail-swap-on=no|--fail-swap-on=T|--max_pods 3|--max-pods=1e2
    --max-pods|-v 2|-v2|-v=2|--v=x|-max-pods=3|--|word|--sync-frequency=60|--sync-frequency=0
    --sync-frequency=1.5h3m|--kube-reserved=cpu|--kube-reserved=|--kube-reserved cpu=1,|--oom-score-adj -9
    --eviction-hard=memory.available=1Gi|--eviction-hard=memory.available<1Gi|--feature-gates=A
    --feature-gates=A=true|--feature-gates=A=yes|--container-runtime=remote|--register-schedulable=false
    --pod-infra-container-image=pause|--use-max-pods false|--allow-privileged=true|--event-qps=0x10
"""


def kubelet(*flags):
    program = tools.ensure(*PACKAGES) / "bin" / "kubelet"
    return subprocess.run([program, "--version", *flags], capture_output=True, text=True, env={})


def test_the_table_has_the_kubelets_flags():
    real = set(re.findall(r"^\s+(?:-., )?--([a-z0-9-]+)", kubelet("--help").stdout, re.M))
    assert real - kubelet_flags.TYPES.keys() == {"help", "version", "node-labels", "register-with-taints"}
    assert kubelet_flags.TYPES.keys() - real == {"windows-service", "windows-priorityclass"}
    gone = {
        name for name, version in kubelet_flags.GONE_IN.items() if version <= kubelet_flags.NEWEST_CHECKED
    }
    assert not real & (gone | kubelet_flags.OF_BOOTSTRAP_SCRIPT)


def test_flags_are_an_error_exactly_when_the_kubelet_refuses_them():
    samples = re.split(r"\||\n +", SAMPLES.strip())
    ours = {
        flags: any(
            f.severity == "error" for f in findings("aws", f"version: '1.34', app.aws.kubeletArgs: '{flags}'")
        )
        for flags in samples
    }
    assert ours == {flags: kubelet(*flags.split()).returncode != 0 for flags in samples}
