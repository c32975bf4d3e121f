"""A result's JSON file, whose fields a pydantic model lays down."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from wirework.errors import InputError
from wirework.store.atomic import write_json

Fields = TypeVar("Fields", bound=BaseModel)


def write_fields(path: Path, kind: str, version: int, fields: type[BaseModel], result: object) -> None:
    stored = fields.model_validate(result, from_attributes=True)
    write_json(path, {"kind": kind, "format": version, **stored.model_dump(mode="json")})


def validated(path: Path, fields: type[Fields], stored: Mapping[str, Any]) -> Fields:
    """Return the fields that were read from this file, or say at which of them it is damaged."""
    try:
        return fields.model_validate(stored)
    except ValidationError as error:
        raise InputError(f"{path} is damaged at {error.errors()[0]['loc'][0]}.") from error
