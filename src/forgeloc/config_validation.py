"""Conversion of config sections to dataclasses, with errors that name the key and the value."""

from collections.abc import Mapping, Sequence
from dataclasses import MISSING, fields, make_dataclass
from types import NoneType, UnionType
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from forgeloc.errors import ForgelocError

_TYPE_DESCRIPTIONS: dict[object, str] = {
    bool: "true or false",
    int: "an integer",
    float: "a number",
    list[int]: "a list of integers",
    list[float]: "a list of numbers",
    list[str]: "a list of strings",
    dict[str, float]: "a mapping from names to numbers",
}

Schema = TypeVar("Schema")


def make_value_error(key: str, value: object, expected: str) -> ForgelocError:
    """Return the error "`key` must be `expected`, got `value`"."""
    if value is None:
        value_text = "null"
    elif isinstance(value, bool):
        value_text = str(value).lower()
    else:
        value_text = repr(value)
    return ForgelocError(f"{key} must be {expected}, got {value_text}")


def make_missing_error(key: str) -> ForgelocError:
    """Return the error for a mandatory key that has no value."""
    return ForgelocError(f"{key} is required; pass {key}=… on the command line")


def require_value(key: str, value: object, expected: str, *, is_valid: bool) -> None:
    """Raise the error of `make_value_error` unless `is_valid`."""
    if not is_valid:
        raise make_value_error(key, value, expected)


def require_choice(key: str, value: object, choices: Sequence[str]) -> None:
    """Raise `ForgelocError` if `value` is not among `choices`."""
    require_value(key, value, f"one of {', '.join(choices)}", is_valid=value in choices)


def require_minimum(key: str, value: int | None, minimum: int) -> None:
    """Raise `ForgelocError` if `value` is below `minimum`. None is accepted."""
    require_value(key, value, f"at least {minimum}", is_valid=value is None or value >= minimum)


def get_section(values: Mapping[str, Any], key: str, prefix: str = "") -> dict[str, Any]:
    """Return the mapping under `key`. An absent or null section is empty."""
    section = {} if values.get(key) is None else values[key]
    require_value(prefix + key, section, "a mapping", is_valid=isinstance(section, dict))
    return section


def reject_unknown_keys(schema: Any, values: Mapping[str, Any], prefix: str) -> None:
    """Raise `ForgelocError` if a key of `values` is not a field of the dataclass `schema`."""
    known_keys = [field.name for field in fields(schema)]
    for key in values:
        if key not in known_keys:
            expected = ", ".join(known_keys)
            raise ForgelocError(f"unknown key {prefix}{key}; expected one of {expected}")


def convert_value(key: str, value: object, value_type: Any, expected: str = "") -> Any:
    """Convert `value` to `value_type` by the rules of OmegaConf's structured configs.

    Raises:
        ForgelocError: It cannot be converted. `expected` replaces the type's description.
    """
    # OmegaConf neither converts to a union nor supports containers in one: try each member.
    member_types = get_args(value_type) if get_origin(value_type) is UnionType else (value_type,)
    if value is None and NoneType in member_types:
        return None
    for member_type in member_types:
        if member_type is NoneType:
            continue
        node = OmegaConf.structured(make_dataclass("Field", [("value", member_type)]))
        try:
            node.value = value
        except OmegaConfBaseException:
            continue
        container: Any = OmegaConf.to_container(node)
        return container["value"]
    expected = expected or _TYPE_DESCRIPTIONS.get(member_types[0], "a string")
    raise make_value_error(key, value, expected)


def convert_fields(
    schema: Any, values: Mapping[str, Any], prefix: str = "", **parsed_fields: Any
) -> dict[str, Any]:
    """Return the arguments of the dataclass `schema`, each converted to the type of its field.

    Args:
        schema: The dataclass.
        values: A config section. Keys that are not fields are ignored.
        prefix: The section's dotted path for error messages, such as "fit.".
        **parsed_fields: Fields that the caller has already parsed.

    Raises:
        ForgelocError: A value cannot be converted, or a field without a default has no value.
    """
    arguments = dict(parsed_fields)
    field_types = get_type_hints(schema)
    for field in fields(schema):
        key = prefix + field.name
        if field.name in parsed_fields:
            continue
        if field.name in values:
            arguments[field.name] = convert_value(key, values[field.name], field_types[field.name])
        elif field.default is MISSING and field.default_factory is MISSING:
            raise make_missing_error(key)
    return arguments


def build_dataclass(
    schema: type[Schema], values: Mapping[str, Any], prefix: str = "", **parsed_fields: Any
) -> Schema:
    """Build the dataclass `schema` from the result of `convert_fields`."""
    return schema(**convert_fields(schema, values, prefix, **parsed_fields))
