"""Checked conversion of plain values, as recipes and files hold them, to typed dataclasses."""

import dataclasses
import math
import types
import typing
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Union

from kbof_jax.core.errors import UserError, suggest


@dataclass(frozen=True)
class Within:
    """Annotates a number with its least and greatest sensible value."""

    low: float
    high: float


_WORDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}


def from_plain[T](kind: type[T], value: object, name: str) -> T:
    """Build a `kind` from dicts, lists and scalars. A misfit raises a `UserError` that gives its dotted name."""
    return _convert(kind, value, name)


def _convert(kind: Any, value: Any, name: str) -> Any:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (Union, types.UnionType):
        return None if value is None and type(None) in arguments else _convert(_member(arguments, value), value, name)
    if origin is Annotated:
        number, limits = _convert(arguments[0], value, name), arguments[1]
        if not limits.low <= number <= limits.high:
            nearest = min(max(number, limits.low), limits.high)
            raise UserError(f"{name} is {value}, but must lie in {limits.low}..{limits.high}. Try {nearest}.")
        return number
    if origin is Literal:
        if value not in arguments:
            raise UserError(f"{name} cannot be {value!r}. {suggest(str(value), arguments)}")
        return value
    if origin is tuple:
        return _convert_tuple(arguments, value, name)
    if dataclasses.is_dataclass(kind):
        return _convert_dataclass(kind, value, name)
    if type(value) is not kind and not (kind is float and type(value) is int):
        raise UserError(f"{name} must be {_WORDS[kind]}, not {value!r}.")
    if kind is float and not math.isfinite(value):
        raise UserError(f"{name} must be a finite number, not {value}.")
    return kind(value)


def _member(kinds: tuple[Any, ...], value: Any) -> Any:
    """The value's own type, or the dataclass that has its keys. Otherwise the union's first member."""
    if type(value) in kinds:
        return type(value)
    for kind in filter(dataclasses.is_dataclass, kinds):
        if isinstance(value, dict) and value.keys() <= {field.name for field in dataclasses.fields(kind)}:
            return kind
    return kinds[0]


def _convert_tuple(kinds: tuple[Any, ...], value: Any, name: str) -> tuple[Any, ...]:
    any_length = kinds[-1] is Ellipsis
    if not isinstance(value, list | tuple) or not (any_length or len(value) == len(kinds)):
        count = "" if any_length else f"{len(kinds)} "
        raise UserError(f"{name} must be {count}values with commas between them, not {value!r}.")
    return tuple(_convert(kinds[0 if any_length else i], item, f"{name}[{i}]") for i, item in enumerate(value))


def _convert_dataclass(kind: Any, value: Any, name: str) -> Any:
    hints = typing.get_type_hints(kind, include_extras=True)
    if not isinstance(value, dict):
        raise UserError(f"{name} is a group of settings. Set one of: {', '.join(hints)}.")
    for key in value.keys() - hints.keys():
        raise UserError(f"{name} has no setting '{key}'. {suggest(key, hints)}")
    for field in dataclasses.fields(kind):
        if field.name not in value and field.default is dataclasses.MISSING:
            raise UserError(f"{name} lacks '{field.name}'.")
    return kind(**{key: _convert(hints[key], item, f"{name}.{key}") for key, item in value.items()})
