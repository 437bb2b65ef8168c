"""What user data cannot carry is refused, at the key that asks for it."""

from dataclasses import replace
from itertools import product

import pytest

from nodepools.clouds.eks.userdata import render
from nodepools.clouds.eks.userdata.checks import problems
from tests.userdata.pools import JOIN, KINDS, SYSTEMS, pool

SETTINGS = {
    "maxPods": {"maxPods": 33},
    "preScript": {"aws": {"preScript": "echo hi"}},
    "postScript": {"aws": {"postScript": "echo hi"}},
    "kubeletArgs": {"aws": {"kubeletArgs": "--v=4"}},
    "bootstrapArgs": {"aws": {"bootstrapArgs": "-Some thing"}},
    "bottlerocket": {"aws": {"bottlerocket": {"motd": "hi"}}},
    "volumes": {"aws": {"volumes": [{"device": "/dev/xvdf", "sizeGb": 9}]}},
    "localDisks": {"aws": {"localDisks": "mount"}},
    "localDisks raid0": {"aws": {"localDisks": "raid0"}},
}


@pytest.mark.parametrize(("system", "kind"), list(product(SYSTEMS, KINDS)))
def test_each_setting_either_changes_the_user_data_or_is_reported(system, kind):
    plain = pool(system, kind)
    for name, settings in SETTINGS.items():
        made = pool(system, kind, **settings)
        # On a self-managed group any setting changes the generation's label, which proves nothing.
        text = render(made, JOIN)
        changed = (text and text.replace(made.generation, plain.generation)) != render(plain, JOIN)
        assert [finding.path[-1] for finding in problems(made)] == ([] if changed else name.split()[:1]), name


@pytest.mark.parametrize(
    ("system", "kind", "aws", "words"),
    [
        ("linux", "managed", {"kubeletArgs": "--x='a b'"}, "would not reach the kubelet intact"),
        ("linux", "managed", {"kubeletArgs": "--x=é"}, "plain ASCII"),
        ("al2", "own-image", {"kubeletArgs": '''"--x=it's"'''}, "inner quotes"),
        ("al2", "managed", {"kubeletArgs": "--x=%H"}, "intact"),
        ("linux", "managed", {"kubeletArgs": "--max-pods 9"}, "keep only maxPods"),
        ("linux", "managed", {"preScript": "#cloud-config\npackages: [jq]"}, "only the script's commands"),
        ("al2", "own-image", {"bootstrapArgs": "--kubelet-extra-args --v=2"}, "aws.kubeletArgs"),
        ("al2", "own-image", {"bootstrapArgs": "'a\n--NODEPOOLS-PART'"}, "on one line"),
        ("windows", "own-image", {"bootstrapArgs": "-KubeletExtraArgs --v=2"}, "aws.kubeletArgs"),
        ("windows", "own-image", {"bootstrapArgs": "-A b ; calc"}, "pairs of a name and a value"),
        ("windows", "own-image", {"bootstrapArgs": "-A '</powershell>'"}, "without tags"),
        ("windows", "own-image", {"kubeletArgs": "--x=</powershell>"}, "intact"),
        ("windows", "own-image", {"kubeletArgs": r"--log=C:\k\log"}, "single quotes"),
        ("bottlerocket", "managed", {"bottlerocket": {"settings": {"motd": "hi"}}}, "up by one"),
        ("bottlerocket", "managed", {"bottlerocket": {"kubernetes": "yes"}}, "must be a map"),
        ("bottlerocket", "managed", {"bottlerocket": {"kubernetes": {"max-pods": 9}}}, "keep only maxPods"),
        ("bottlerocket", "own-image", {"bottlerocket": {"kubernetes": {"node-taints": {}}}}, "pool's taints"),
        ("bottlerocket", "managed", {"bottlerocket": {"motd": 'say "hi"'}}, "EKS cannot merge"),
        ("bottlerocket", "managed", {"bottlerocket": {"a": {"b.c": {"d": 1}}}}, "EKS cannot merge"),
        ("bottlerocket", "managed", {"bottlerocket": {"a": [1, "b"]}}, "EKS cannot merge"),
        ("bottlerocket", "managed", {"bottlerocket": {"motd": b"bytes"}}, "cannot be written"),
        ("bottlerocket", "managed", {"bottlerocket": {"motd": "\ud800"}}, "cannot be written"),
        ("bottlerocket", "own-image", {"bottlerocket": {"motd": "é" * 8200}}, "room for 16,384"),
        ("linux", "managed", {"postScript": "#" * 12300}, "room for 12,288"),
        ("windows", "self-managed", {"preScript": "#" * 12300}, "room for 16,384"),
    ],
)
def test_refusals(system, kind, aws, words):
    (finding,) = problems(pool(system, kind, maxPods=20, aws=aws))
    assert finding.severity == "error"
    assert finding.path[:2] == ("aws", *aws)
    assert words in finding.message


def test_the_largest_script_accepted_fits_with_a_real_certificate():
    sized = (pool(kind="self-managed", aws={"preScript": "#" * size}) for size in range(16384, 0, -64))
    largest = next(made for made in sized if not problems(made))
    assert 15500 < len(render(largest, replace(JOIN, certificate_authority="C" * 1476))) <= 16384
