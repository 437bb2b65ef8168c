"""The file in which a project adds sizes to the catalog, or overrides its figures."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from nodepools.spec import config_file
from nodepools.spec.fields import Model, any_case
from nodepools.spec.findings import Finding
from nodepools.spec.hints import show
from nodepools.spec.located import FileError
from nodepools.spec.partial_validation import UnknownValues, validate_partially

Figure = Annotated[
    float, Field(ge=0), BeforeValidator(lambda value: str(value) if isinstance(value, bool) else value)
]


class Figures(Model):
    """One size. What is left out stays as the catalog has it."""

    vcpus: Figure | None = None
    memory_gib: Figure | None = None
    arch: Annotated[Literal["amd64", "arm64"] | None, any_case("amd64", "arm64")] = None
    gpus: Figure | None = None
    gpu_vendor: Annotated[Literal["nvidia", "amd", "habana"] | None, any_case("nvidia", "amd", "habana")] = (
        None
    )
    local_nvme_gb: Figure | None = None
    max_pods: Figure | None = None
    burstable: bool | None = None
    usd_per_hour: Figure | None = None
    efa_interfaces: Figure | None = None
    ephemeral_disk_gb: Figure | None = None
    host_encryption: bool | None = None
    spot: bool | None = None
    generation1: bool | None = None


class OwnSizes(Model):
    azure: dict[str, Figures | None] = Field(default_factory=dict)
    aws: dict[str, Figures | None] = Field(default_factory=dict)
    digitalocean: dict[str, Figures | None] = Field(default_factory=dict)


def read(path: Path) -> dict[str, dict[str, dict[str, Any]]]:
    """By cloud and lower-case size, the fields of `Machine` that the file sets. Raises FileError."""
    source = config_file.read(path)
    root = source.document.root
    data, findings = root.plain(), []
    if not isinstance(data, dict | None):
        message = f"{show(data)} does not fit here; write such as aws: {{m6i.large: {{usdPerHour: 0.08}}}}"
        data, findings = None, [Finding("error", "bad-type", (), message)]
    own, malformed = validate_partially(OwnSizes, data or {}, UnknownValues(), None, {})
    sizes: dict[str, dict[str, dict[str, Any]]] = {}
    for cloud, entries in own:
        for size, figures in entries.items():
            if size.lower() in sizes.setdefault(cloud, {}):
                message = f"{show(size)} is listed twice, in other letter case; keep one"
                findings.append(Finding("error", "duplicate", (cloud, size), message))
            given = figures.model_dump(exclude_none=True) if figures else {}
            sizes[cloud][size.lower()] = {**given, "size": size}
    located = [source.locate(finding, root.place(finding.path).line) for finding in (*findings, *malformed)]
    if located := [*source.yaml_problems(), *located]:
        raise FileError(located)
    return sizes
