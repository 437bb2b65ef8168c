"""Each DOKS resource, as the body of its POST, against DigitalOcean's own SDK.

pydo has no model classes. It is generated from the API's specification, and its docstrings hold a
template of each body, with types, required keys and known values.
"""

import re
from functools import cache
from importlib.metadata import distribution

import pytest

from tests.conformance.sent import kind, names, resources, snake, spoiled, violations

OPERATIONS = {"KubernetesCluster": "create_cluster", "KubernetesNodePool": "add_node_pool"}
RENAMED = {"nodeCount": "count", "nodePool": "node_pools"}
_LINE = re.compile(
    r'(?:"(?P<key>\w+)": )?(?P<value>[{\[](?=$)|(?:\{\}|"[^"]*"|bool|True|False|[\d.]+)(?=,?  #))'
)


@cache
def source():
    text = distribution("pydo").locate_file("pydo/operations/_operations.py").read_text()
    return text.partition("\nclass KubernetesOperations")[2]


def type_of(example):
    if example[0] in '{["':
        return {"{": "object", "[": "array", '"': "string"}[example[0]]
    return "boolean" if example.isalpha() else "number" if "." in example else "integer"


@cache
def schema(operation):
    template = source().partition(f"def {operation}(")[2].partition(" body = {\n")[2].partition("\n\n")[0]
    root = {"type": "object", "properties": {}, "required": [], "additionalProperties": False}
    parents, comments = [root], []
    for line in map(str.strip, template.splitlines()):
        if line.rstrip(",") in ("}", "]"):
            parents.pop()
        elif match := _LINE.match(line):
            node, parent = {"type": type_of(match["value"])}, parents[-1]
            if match["key"]:
                parent["properties"][match["key"]] = node
            else:
                parent["items"] = node
            if match["value"] == "{":
                node |= {"properties": {}, "required": [], "additionalProperties": False}
            if match["value"] in ("{", "["):
                parents.append(node)
            comments.append((parent, match["key"], node, [line]))
        else:
            comments[-1][-1].append(line)
    assert not parents, "pydo's templates have changed their form"
    for parent, key, node, lines in comments:
        comment = " ".join(lines)
        if key and "Required." in comment:
            parent["required"].append(key)
        if known := re.findall(r'"([^"]+)"', comment.partition("Known values are:")[2]):
            node["enum"] = known
    return root


def body(inputs):
    found = {
        RENAMED.get(key, snake(key)): body(value) if isinstance(value, dict) and key != "labels" else value
        for key, value in inputs.items()
        if key not in ("clusterId", "kubeconfigExpireSeconds")  # They go in URLs.
    }
    if "cluster_autoscaler_configurations" in found:  # The provider wraps the API's one block in a list.
        (autoscaler,) = found.pop("cluster_autoscaler_configurations")
        found["cluster_autoscaler_configuration"] = body(autoscaler)
    return found | ({"node_pools": [found["node_pools"]]} if "node_pools" in found else {})


def faults(resource):
    return violations(body(resource.inputs), schema(OPERATIONS[kind(resource)]))


@pytest.mark.parametrize("name", names("digitalocean"))
def test_every_body_fits_its_template(name):
    assert [(each.name, fault) for each in resources(name) for fault in faults(each)] == []


@pytest.mark.parametrize(
    ("what", "change", "complaint"),
    [
        ("KubernetesNodePool", {"taints": [{"key": "a", "effect": "NO_SCHEDULE"}]}, "is not one of"),
        ("KubernetesNodePool", {"tags": {"team": "ci"}}, "not of type 'array'"),
        ("KubernetesNodePool", {"spot": True}, "'spot' was unexpected"),
        ("KubernetesCluster", {"region": None}, "'region' is a required property"),
        ("KubernetesCluster", {"maintenancePolicy": {"day": "Saturday"}}, "is not one of"),
    ],
)
def test_a_wrong_input_is_rejected(what, change, complaint):
    assert complaint in "\n".join(faults(spoiled("digitalocean", what, change)))
