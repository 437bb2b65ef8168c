"""Every attribute and tag that a source sets is written to the stack file, or named in a note.

Each value of a whole source is changed in turn, and each list and map gets one more item. Then either the
written config differs, or a note names that place.
"""

import json
import re

import pytest

from nodepools_cli.importer import import_file
from tests.importer import whole_sources
from tests.support.tofu import Tofu

MODES = pytest.mark.parametrize("adopt", [True, False], ids=["adopt", "new"])
# Attributes that describe nothing in the cloud. The patterns match the end of a path.
NOT_SETTINGS = re.compile(
    r"(^|\.)({})$".format(
        "|".join(
            (
                # What the cloud reports.
                r"id|arn|kube_config_raw|kube_config\..*|latest_version",
                # What ties resources together. A pool is in its cluster's region.
                r"cluster_name|cluster_id|kubernetes_cluster_id|region|launch_template\.(name|version)",
                r"launch_template_specification\.\w+|launch_configuration|tag_specifications\.resource_type",
                # An Auto Scaling group's zones follow from its subnets.
                r"availability_zones",
                # Names, which the pool's key replaces.
                r"name|name_prefix|node_group_name|apiVersion|kind",
                # What steers Terraform alone.
                r"timeouts\.\w+|temporary_name_for_rotation|wait_for_capacity_timeout|force_delete",
                r"default_version|update_default_version|skip_destroy",
                r"preserve|resolve_conflicts|resolve_conflicts_on_create",
            )
        )
    )
)
# Notes that cover all the settings of the place that they name.
COVERS_ALL = ("stays with Terraform", "stays as eksctl made it")


def dotted(path):
    return ".".join(part for part in path if isinstance(part, str))


class Source:
    def __init__(self, document, folder, adopt):
        self.document, self.file, self.adopt = document, folder / "source", adopt

    def imported(self, path=(), value=None):
        """The draft, with the value at `path` set."""
        place = document = json.loads(json.dumps(self.document))
        for part in path[:-1]:
            place = place[part]
        if path:
            place[path[-1]] = value
        self.file.write_text(json.dumps(document))
        return import_file(str(self.file), self.adopt)

    def name_of(self, path):
        """As notes spell a place, but without list indexes."""
        if path[0] != "resources":
            return dotted(path)
        resource = self.document["resources"][path[1]]
        return f"{resource['type']}.{resource['name']}.{dotted(path[5:])}"

    def is_named(self, path, draft):
        """Whether a note names this place, or a block that holds it."""
        name = self.name_of(path)
        if path[5:6] == ("tag",) and len(path) > 6:  # An Auto Scaling group's tags are a list of blocks.
            tag = self.document["resources"][path[1]]["instances"][0]["attributes"]["tag"][path[6]]
            if any(tag["key"] in note for note in draft.notes):
                return True
        for note in draft.notes:
            if note.startswith("other resources: ") and f" {name.partition('.')[0]} (" in note:
                return True
            if f"the group's {path[-1]} " in note:
                return True
            where, _, text = re.sub(r"^line \d+, |\[\d+\]", "", note).partition(": ")
            places = [f"{where}.{each}" for each in text.rpartition(": ")[2].split(", ")]
            is_resource = (path[0] == "resources" and where.count(".") < 2) or where.endswith("_pool")
            if text.startswith(COVERS_ALL) or not (
                is_resource or where.endswith("odeGroups") or ": " in text
            ):
                places.append(where)
            places += re.findall(r"its launch template (\S+?),? ", text)
            if any(f"{name}.".startswith(f"{place}.") for place in places):
                return True
        return False

    def drops(self, path, first, second):
        """Whether nothing tells these two values of one place apart."""
        if NOT_SETTINGS.search(dotted(path)):
            return False
        drafts = [self.imported(path, value) for value in (first, second)]
        return drafts[0].clusters == drafts[1].clusters and not any(
            self.is_named(path, each) for each in drafts
        )


def changes(value, path):
    """Each place under `value`, with its value and another."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from changes(item, (*path, key))
        yield (*path, "one-more"), None, "x"
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from changes(item, (*path, index))
        if isinstance(value[0], str):
            yield path, value, [*value, "one-more"]
    elif isinstance(value, bool):
        yield path, value, not value
    elif value in ("true", "false"):
        yield path, "true", "false"
    else:
        yield path, value, value + (1 if isinstance(value, int | float) else "1")


def attributes(document):
    for index, resource in enumerate(document["resources"]):
        yield (
            resource["type"],
            resource["instances"][0]["attributes"],
            ("resources", index, "instances", 0, "attributes"),
        )


@pytest.mark.slow
@MODES
@pytest.mark.parametrize("name", ["AKS", "EKS", "DOKS", "EKSCTL"])
def test_each_value_of_a_whole_source_is_written_or_named(tmp_path, name, adopt):
    source = Source(document := getattr(whole_sources, name), tmp_path, adopt)
    roots = (
        [(values, path) for _, values, path in attributes(document)]
        if "resources" in document
        else [(document, ())]
    )
    found = [change for values, path in roots for change in changes(values, path)]
    assert len(found) > 30
    assert [source.name_of(path) for path, *values in found if source.drops(path, *values)] == []


@pytest.fixture(scope="module")
def schemas(tmp_path_factory):
    tofu = Tofu(tmp_path_factory.mktemp("schemas"), ("aws", "azurerm"))
    tofu.write({"resource": {"aws_vpc": {"any": {}}, "azurerm_resource_group": {"any": {}}}})
    return tofu.schemas()


def two_values(type_):
    if isinstance(type_, list):
        return [{"key": each} if type_[0] == "map" else [each] for each in two_values(type_[1])]
    return {"bool": (False, True), "number": (7, 8), "string": ("false", "true")}[type_]


def dropped_arguments(source, schema, values, path):
    """Of the arguments that the provider takes here and the source lacks, those that change nothing."""
    for key, attribute in schema.get("attributes", {}).items():
        settable = attribute.get("optional") or attribute.get("required")
        if settable and key not in values and source.drops((*path, key), *two_values(attribute["type"])):
            yield source.name_of((*path, key))
    for key, nested in schema.get("block_types", {}).items():
        if key in values:
            yield from dropped_arguments(source, nested["block"], values[key][0], (*path, key, 0))
        elif not source.is_named((*path, key), source.imported((*path, key), [{"one-more": "x"}])):
            values[key] = [{}]
            yield from dropped_arguments(source, nested["block"], values[key][0], (*path, key, 0))
            del values[key]


@pytest.mark.engine
@MODES
@pytest.mark.parametrize("name", ["AKS", "EKS"])
def test_each_argument_in_the_providers_schema_is_written_or_named(tmp_path, schemas, name, adopt):
    source = Source(json.loads(json.dumps(getattr(whole_sources, name))), tmp_path, adopt)
    assert [
        place
        for type_, values, path in attributes(source.document)
        for place in dropped_arguments(source, schemas[type_], values, path)
    ] == []


def test_a_dropped_value_would_be_noticed(tmp_path, monkeypatch):
    source = Source(whole_sources.EKS, tmp_path, adopt=False)
    change = ("resources", 0, "instances", 0, "attributes", "role_arn"), "a", "b"
    assert not source.drops(*change)
    monkeypatch.setattr("nodepools_cli.importer.block.Block.note_rest", lambda *_: None)
    assert source.drops(*change)
