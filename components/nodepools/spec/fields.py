"""The base of the config models, and what each setting declares about itself."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from enum import StrEnum
from functools import cache, reduce
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, WrapValidator, alias_generators, model_validator
from pydantic.fields import FieldInfo
from pydantic_core import PydanticCustomError, PydanticKnownError

from nodepools.spec.outputs import OUTPUT_MARK, HeldOutput, is_output, refuse_misplaced

T = TypeVar("T")
to_camel = cache(alias_generators.to_camel)  # Asked for every key of every pool.

Kind = str
"""The name of a kind of pool, as its cloud's definition gives it."""


class EditEffect(StrEnum):
    """What changing a setting does."""

    UPDATE = "update"
    ROLL = "roll"
    REPLACE = "replace"
    REFUSED = "refused"


UPDATE, ROLL, REPLACE, REFUSED = EditEffect


class ChangeBehavior:
    """Marks a setting with what an edit to it does: `usual` on any kind of pool, or else by the kind's name.

    A pool's generation hashes the settings marked REPLACE, so changing such a mark, or the default of such
    a setting, replaces users' pools. Cluster settings go by the name of their cloud's first kind.
    """

    def __init__(self, usual: EditEffect | None = None, /, **by_kind: EditEffect) -> None:
        self._usual, self._by_kind = usual, by_kind

    def edit(self, kind: Kind) -> EditEffect | None:
        """None where the setting is not offered."""
        return self._by_kind.get(kind, self._usual)


@dataclass(frozen=True)
class Api:
    """Marks a setting that is one property of the cloud's resource, by the provider's dotted name for it.

    The mark is all that it takes to send the setting, and to read it back for `drift`.
    """

    path: str
    always: bool = False
    """Send its default too. Otherwise a default is left to the cloud."""
    resource: str = "pool"
    """Which resource has the property, where a pool is made of several."""


class NotRead:
    """Marks a setting that `drift` cannot see: on the given kinds of pool, or with none given on any."""

    def __init__(self, *kinds: Kind) -> None:
        self.kinds = kinds


class SignsIn:
    """Marks a setting that look-ups sign in with. If it is an Output, a preview must know its value."""


class Model(BaseModel):
    """camelCase in a stack file and snake_case in Python. Null means not set."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        defer_build=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, data: Any) -> Any:
        if not isinstance(data, Mapping):
            return data
        refuse_misplaced(cls, data)
        known = {*cls.model_fields, *map(to_camel, cls.model_fields)}
        return {key: value for key, value in data.items() if value is not None or key not in known}


@dataclass(frozen=True)
class Setting:
    """One marked setting of a model instance."""

    path: tuple[str, ...]
    value: Any
    field: FieldInfo
    behavior: ChangeBehavior

    @property
    def key(self) -> str:
        return ".".join(self.path)

    @property
    def default(self) -> Any:
        return self.field.get_default(call_default_factory=True)

    @property
    def is_default(self) -> bool:
        return bool(self.value == self.default)

    def read_on(self, kind: Kind) -> bool:
        unread = mark(self.field, NotRead)
        return unread is None or (bool(unread.kinds) and kind not in unread.kinds)


def mark(field: FieldInfo, kind: type[T]) -> T | None:
    return next((found for found in field.metadata if isinstance(found, kind)), None)


@cache
def _layout(model: type[Model]) -> list[tuple[str, str, FieldInfo, ChangeBehavior | None]]:
    fields = model.model_fields.items()
    return [(name, to_camel(name), field, mark(field, ChangeBehavior)) for name, field in fields]


def settings(model: Model, prefix: tuple[str, ...] = ()) -> Iterator[Setting]:
    """Every setting marked with `ChangeBehavior`, by its config path. Unmarked blocks are walked into."""
    for name, key, field, behavior in _layout(type(model)):
        value = getattr(model, name)
        if behavior:
            yield Setting((*prefix, key), value, field, behavior)
        elif isinstance(value, Model):
            yield from settings(value, (*prefix, key))


def _api_settings(model: Model, resource: str) -> Iterator[tuple[Setting, Api]]:
    marked = ((setting, mark(setting.field, Api)) for setting in settings(model))
    return ((setting, api) for setting, api in marked if api and api.resource == resource)


def api_inputs(model: Model, resource: str = "pool") -> dict[str, Any]:
    """The settings marked `Api`, as keyword arguments for the provider's resource."""
    inputs: dict[str, Any] = {}
    for setting, api in _api_settings(model, resource):
        if api.always or not setting.is_default:
            *blocks, name = map(alias_generators.to_snake, api.path.split("."))
            block = reduce(lambda outer, key: outer.setdefault(key, {}), blocks, inputs)
            block[name] = list(setting.value) if isinstance(setting.value, tuple) else setting.value
    return inputs


def api_values(model: type[Model], block: str, found: Any, resource: str = "pool") -> dict[str, Any]:
    """The settings marked `Api`, by config path under `block`, as the cloud's answer `found` has them."""
    values = {}
    for setting, api in _api_settings(model.model_construct(), resource):
        value = reduce(lambda outer, key: (outer or {}).get(key), api.path.split("."), found)
        values[f"{block}.{setting.key}"] = setting.default if value in (None, "") else value
    return values


def as_text(value: Any) -> Any:
    if isinstance(value, bool):
        return str(value).lower()
    return str(value) if isinstance(value, int | float) else value


def _not_bool(error_type: Literal["int_type", "float_type"]) -> BeforeValidator:
    def check(value: Any) -> Any:
        if isinstance(value, bool):
            raise PydanticKnownError(error_type)
        return value

    return BeforeValidator(check)


def _without_nulls(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {as_text(key): item for key, item in value.items() if item is not None}
    return value


def _version(value: Any) -> Any:
    if isinstance(value, float) and len(str(value).partition(".")[2]) < 2:
        raise PydanticCustomError(
            "unquoted-number",
            'an unquoted version is read as the number {value}; quote it, such as "{value}0"',
            {"value": value},
        )
    return as_text(value)


def one_or_many(value: Any) -> Any:
    return [value] if isinstance(value, str | int) or is_output(value) else value


def any_case(*choices: str) -> BeforeValidator:
    """Take a choice in any letter case, with or without `_` and `-`."""

    def fold(text: str) -> str:
        return text.lower().replace("_", "").replace("-", "")

    known = {fold(choice): choice for choice in choices}
    return BeforeValidator(lambda value: known.get(fold(value), value) if isinstance(value, str) else value)


def _or_output(value: Any, validate: Callable[[Any], str]) -> str:
    if is_output(value):
        held = HeldOutput(OUTPUT_MARK)
        held.output = value
        return held
    return value if isinstance(value, HeldOutput) else validate(value)


TAKES_OUTPUT = WrapValidator(_or_output)

Text = Annotated[str, BeforeValidator(as_text)]
StrictInt = Annotated[int, _not_bool("int_type")]
Number = Annotated[float, _not_bool("float_type")]
StringList = Annotated[tuple[Text, ...], BeforeValidator(one_or_many)]
TextMap = Annotated[dict[str, Text], BeforeValidator(_without_nulls)]
Version = Annotated[str, BeforeValidator(_version)]

Id = Annotated[Text, TAKES_OUTPUT]
"""The id, ARN or name of another resource. In Python it may be a `pulumi.Output`."""
IdList = Annotated[tuple[Id, ...], BeforeValidator(one_or_many)]
"""An Output may stand for one item, or for several."""
TagMap = Annotated[dict[str, Id], BeforeValidator(_without_nulls)]
"""Cloud tags. Each value may be an Output."""
