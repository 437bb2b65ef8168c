"""What the readers share."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from pulumi_policy import ResourceValidationArgs
from pulumi_policy.proxy import UnknownValueError

from nodepools_policy.subjects import Props, Subject

Reader = Callable[[ResourceValidationArgs], Iterable[Subject]]


def one(kind: type[Subject]) -> Reader:
    return lambda args: [kind(args.name, args.props)]


class _Unknown(Mapping[str, Any]):
    """A block of which nothing is known yet. It troubles only the rules that look into it."""

    def __init__(self, error: UnknownValueError) -> None:
        self._error = error

    def __getitem__(self, key: str) -> Any:
        raise self._error

    def __iter__(self) -> Iterator[str]:
        raise self._error

    def __len__(self) -> int:
        raise self._error


def with_inline_pools(cluster_kind: type[Subject], pool_kind: type[Subject], key: str) -> Reader:
    """For a cluster resource with a pool, or a list of pools, at `key`. Each is called `<cluster>/<pool>`."""

    def name_of(pool: Props) -> str:
        try:
            return pool.get("name") or key
        except UnknownValueError:
            return key

    def read(args: ResourceValidationArgs) -> Iterator[Subject]:
        yield cluster_kind(args.name, args.props)
        try:
            value = args.props.get(key) or ()
            pools = [value] if isinstance(value, Mapping) else list(value)
        except UnknownValueError as error:
            pools = [_Unknown(error)]
        for pool in pools:
            yield pool_kind(f"{args.name}/{name_of(pool)}", pool)

    return read


def says(value: Any, word: str) -> bool:
    """Providers take enums in any letter case, and some booleans as text."""
    return str(value).lower() == word
