"""Each setting reaches the right provider input with the right value, and changes no other input.

A new setting needs one line in `edits.py`, or in `ELSEWHERE` if no provider is sent it.
"""

import base64
from dataclasses import replace

import pytest

from tests.support.config_keys import config_keys
from tests.support.setting_edits import ANY, EDITS, GONE, Has, IdOf, sent

# These act on a live cluster, or through options or names: see tests/deploy and test_generations.
ELSEWHERE = {
    "cloud",
    "existing",
    "protect",
    "drain.enabled",
    "drain.timeoutMinutes",
    "drain.maxNodes",
    "drain.singleReplicas",
    "drain.surge",
    "p.rollout.maxSurge",
    "drain.settleSeconds",
    "drain.allowDisruption",
    "p.rollout.canaryNodes",
    "p.rollout.soakMinutes",
    "p.rollout.readyMinutes",
    "p.rollout.check",
    "p.rollout.checkTimeoutMinutes",
    "p.revision",
    "p.adopt",
    "aws.access.users.type",  # Only a role can be that of nodes.
    "p.azure.podSubnetId",
}


def kind(resource):
    return resource.type.rpartition(":")[2]


def at(resource, path):
    """The input at `Kind.a.0.b`, or None. User data is decoded."""
    value = resource.inputs
    for part in path.split(".")[1:]:
        value = dict(children(value)).get(part)
    return base64.b64decode(value).decode() if value and path == "LaunchTemplate.userData" else value


def children(value):
    if isinstance(value, list):
        return [(str(index), item) for index, item in enumerate(value)]
    return list(value.items()) if isinstance(value, dict) else []


def matches(value, wanted, resources):
    if isinstance(wanted, Has):
        return wanted.part in (value or ())
    if isinstance(wanted, IdOf):
        return any(each.id in (value or ()) for each in resources if kind(each) == wanted.kind)
    return value == wanted and isinstance(value, bool) == isinstance(wanted, bool)


def having(expected, resources, wanted_kind):
    """The names of the resources of this kind that have all the inputs that are expected of the kind."""
    candidates = [each for each in resources if kind(each) == wanted_kind]
    if expected.get(wanted_kind) is GONE:
        return set() if candidates else {GONE}
    own = {path: wanted for path, wanted in expected.items() if path.startswith(f"{wanted_kind}.")}
    return {
        each.name
        for each in candidates
        if all(matches(at(each, path), wanted, resources) for path, wanted in own.items())
    }


def changed_paths(old, new, path):
    old_parts, new_parts = dict(children(old)), dict(children(new))
    if old_parts or new_parts:
        for part in {*old_parts, *new_parts}:
            yield from changed_paths(old_parts.get(part), new_parts.get(part), f"{path}.{part}")
    # An input may be a reference to a resource, which is another object on each run.
    elif old != new and not hasattr(new, "urn"):
        yield path


def problems(edit):
    before, after = sent(edit.before), sent(edit.after)
    expected = {path: wanted for path, wanted in edit.expected.items() if wanted is not ANY}
    assert expected, edit
    for each in sorted({path.partition(".")[0] for path in expected}):
        if not (found := having(expected, after, each)):
            got = {path: [at(one, path) for one in after if kind(one) == each] for path in expected}
            yield f"no {each} has the expected inputs; they are {got}"
        elif found <= having(expected, before, each):
            yield f"a {each} had the expected inputs before the edit"
    earlier = {(each.type, each.name): each.inputs for each in before}
    for each in () if edit.wide else after:
        for path in changed_paths(earlier.get((each.type, each.name), each.inputs), each.inputs, kind(each)):
            if not any(f"{path}.".startswith(f"{listed}.") for listed in edit.expected):
                yield f"{path} changes too"


@pytest.mark.slow
@pytest.mark.parametrize("edit", EDITS, ids=lambda edit: f"{edit.base}-{edit.path}")
def test_a_setting_changes_the_right_inputs(edit):
    assert list(problems(edit)) == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("expected", "complaint"),
    [
        ({"KubernetesNodePool.nodeCount": 3}, "no KubernetesNodePool has"),
        ({"KubernetesNodePool.size": "s-4vcpu-8gb"}, "before the edit"),
        ({"KubernetesNodePool.minNodes": 2}, "KubernetesNodePool.nodeCount changes too"),
    ],
)
def test_a_wrong_value_or_input_is_noticed(expected, complaint):
    count = next(edit for edit in EDITS if (edit.base, edit.path) == ("doks", "p.count"))
    assert complaint in "\n".join(problems(replace(count, expected=expected)))


def test_every_key_is_among_the_edits():
    assert set(config_keys()) == {edit.key for edit in EDITS} | ELSEWHERE
