"""The base of every result: what the program reports to the command, and what the API returns."""

from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict, SerializationInfo, SerializerFunctionWrapHandler, model_serializer
from pydantic.alias_generators import to_camel

_FOR_USERS = "for users"


class Record(BaseModel):
    """A result, made with keywords. Its fields are snake_case in Python and camelCase in JSON.

    `Field(exclude=True)` keeps a field out of the JSON, and `@computed_field` puts a property in.
    """

    model_config = ConfigDict(
        alias_generator=to_camel, validate_by_name=True, serialize_by_alias=True, defer_build=True
    )

    def to_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json", context=_FOR_USERS)


class SharedRecord(Record):
    """A result that the program reports, and that the command passes on to users with fewer fields."""

    INTERNAL: ClassVar[tuple[str, ...]]
    """The keys that are in the program's report, and not in `to_json`."""

    @model_serializer(mode="wrap")
    def _serialize(self, everything: SerializerFunctionWrapHandler, info: SerializationInfo) -> Any:
        hidden = self.INTERNAL if info.context == _FOR_USERS else ()
        return {key: value for key, value in everything(self).items() if key not in hidden}
