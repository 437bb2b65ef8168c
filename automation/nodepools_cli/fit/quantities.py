"""Keeps from the API server the quantities on which it would compute for hours."""

from nodepools.scheduling.resources import refuse_extreme
from nodepools.spec import UserError
from nodepools_cli.fit.documents import Manifest, Object


def check(part: Manifest, *keys: str) -> None:
    """Refuse an extreme quantity in the maps at `keys`. Their syntax is left to the API server."""
    for key in keys:
        for resource, value in part.get(key, Object()).items():
            try:
                refuse_extreme(value)
            except UserError as error:
                raise part.error(f"{part.path}{key}.{resource}: {error}") from None


def check_context(document: Manifest) -> None:
    if document.kind == "RuntimeClass":
        check(document.part("overhead"), "podFixed")
    elif document.kind == "ResourceQuota":
        check(document.part("spec"), "hard")
    elif document.kind == "LimitRange":
        for limit in document.parts("spec.limits"):
            check(limit, "min", "max", "default", "defaultRequest", "maxLimitRequestRatio")
