"""Settings in tables, as a config file or `Defence` takes them. A wrong one is refused with its key."""

import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from wirework.engine.score import Score
from wirework.errors import InputError, choose


def _beside_config(name: str, info: ValidationInfo) -> str:
    folder = (info.context or {}).get("folder")
    if name and folder and os.path.exists(folder / name):  # noqa: PTH110 - Path's own raises on an overlong name
        return os.path.normpath(folder / name)
    return name


Location = Annotated[str, AfterValidator(_beside_config)]
"""A name or a path. A relative path is looked for beside the config first."""
Count = Annotated[int, Field(ge=1)]


class Section(BaseModel):
    """One table of a config."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @field_validator("*", mode="wrap")
    @classmethod
    def _true_is_not_one(cls, given: Any, read: Callable[[Any], Any]) -> Any:
        value = read(given)
        if isinstance(given, bool) and not isinstance(value, bool):
            raise ValueError(f"it takes a number, not {str(given).lower()}.")
        return value


class Scoring(Section):
    """A table that can say how edges are scored."""

    method: str | None = None
    steps: Count | None = None

    @model_validator(mode="after")
    def _is_a_score(self) -> Self:
        Score.of(self.method, self.steps)
        return self


S = TypeVar("S", bound=Section)


def validated(tables: Mapping[str, Any], schema: type[S], name: str = "The config", folder: Path | None = None) -> S:
    """Return the tables as a `schema`. `name` goes in a refusal. Relative paths are looked for in `folder` first."""
    try:
        return schema.model_validate(tables, context={"folder": folder})
    except ValidationError as error:
        # A misspelt key also leaves the right one missing, and is the cause to name.
        first = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        raise InputError(f"{name}: {_explain(first, schema)}") from None


def _explain(problem: Mapping[str, Any], schema: type[Section]) -> str:
    """Return one of pydantic's errors as a sentence that names the key."""
    path = [part for part in problem["loc"] if isinstance(part, str)]
    key = ".".join(path)
    if problem["type"] == "missing":
        return f"{key} is missing."
    if problem["type"] == "value_error":
        cause = str(problem["ctx"]["error"])
        return f"{key}: {cause}" if key else cause
    if problem["type"] == "extra_forbidden":
        return _explain_unknown(path, schema)
    return f"{key} is {repr(problem['input'])[:60]}. {problem['msg']}."


def _explain_unknown(path: list[str], schema: type[Section]) -> str:
    """Say in which table an unknown key belongs, or else which key of its own table it is like."""
    *given_table, given_name = path
    keys = list(_keys(schema))
    for *table, name in keys:
        if name == given_name:
            place = f"under [{'.'.join(table)}]" if table else "above the first table"
            return f"{'.'.join(path)} belongs {place}."
    try:
        return choose({name: "" for *table, name in keys if table == given_table}, given_name, "key")
    except InputError as error:
        return f"in [{'.'.join(given_table)}]: {error}" if given_table else str(error)


def _keys(annotation: Any) -> Iterator[tuple[str, ...]]:
    """Yield the path of every key under a table, a list of tables or an optional one."""
    for inner in get_args(annotation):
        yield from _keys(inner)
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        for name, field in annotation.model_fields.items():
            yield (name,)
            yield from ((name, *rest) for rest in _keys(field.annotation))
