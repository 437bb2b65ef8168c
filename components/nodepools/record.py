"""The base of every result: what the program reports to the command, and what the API returns."""

from typing import Any

from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel


class Record(BaseModel):
    """A result, made with keywords. Its fields are snake_case in Python and camelCase in JSON.

    `Field(exclude=True)` keeps a field out of the JSON, and `@computed_field` puts a property in.
    """

    model_config = ConfigDict(
        alias_generator=to_camel, validate_by_name=True, serialize_by_alias=True, defer_build=True
    )

    def to_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json")
