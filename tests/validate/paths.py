"""The paths to a cluster's keys, and a way to put a value at one."""

import copy

from nodepools.spec import ClusterSpec
from nodepools.spec.shape import bare, is_model, keys


def key_paths(model, above=()):
    for key, field in keys(model).items():
        yield (*above, key)
        if is_model(inner := bare(field.annotation)):
            yield from key_paths(inner, (*above, key))


KEYS = list(key_paths(ClusterSpec))


KEYS += [("pools", "app", *path[1:]) for path in KEYS if path[0] == "defaults"]


def existing_paths(value, above=()):
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield (*above, key)
            yield from existing_paths(item, (*above, key))


def put(entry, path, value):
    for part in path[:-1]:
        if isinstance(part, str) and not isinstance(entry.get(part), dict | list):
            entry[part] = {}
        entry = entry[part]
        if isinstance(entry, list) and not any(isinstance(step, int) for step in path):
            return
    entry[path[-1]] = copy.deepcopy(value)
