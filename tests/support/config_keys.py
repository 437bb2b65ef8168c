"""Every key that a cluster's config can have."""

from typing import get_args

from pydantic import BaseModel

from nodepools.spec import ClusterSpec


def _models(annotation):
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return [annotation]
    return [model for argument in get_args(annotation) for model in _models(argument)]


def config_keys(model=ClusterSpec, prefix=""):
    for field in model.model_fields.values():
        path, inner = prefix + field.alias, _models(field.annotation)
        if path != "defaults":
            yield from config_keys(inner[0], "p." if path == "pools" else f"{path}.") if inner else [path]
