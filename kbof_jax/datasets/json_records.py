"""Checked access to the parts of JSON and YAML files. `where` names the file and the record in messages."""

import reprlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from kbof_jax.core.errors import UserError


def records(value: object, where: str) -> list[dict[str, Any]]:
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        raise UserError(f"{where} must be a list of JSON objects.")
    return value


def identifier(record: dict[str, Any], key: str, where: str) -> int | str:
    value = record.get(key)
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if not isinstance(value, int | str):
        raise UserError(f"{where} needs '{key}' as a whole number or text, but has {reprlib.repr(value)}.")
    return value


def category_of(record: dict[str, Any], known: dict[str, int], where: str) -> int | None:
    """What `known` gives the record's category id, as text. With only one category, a record need not name it."""
    if "category_id" not in record and len(known) == 1:
        return 0
    return known.get(str(identifier(record, "category_id", where)))


def by_text(ids: tuple[int | str, ...]) -> dict[str, int]:
    """The place of each id. Files write one id as a number here and as text there."""
    return {str(value): index for index, value in enumerate(ids)}


def texts(value: object, where: str) -> tuple[str, ...]:
    if not isinstance(value, list) or not all(isinstance(item, str | int | float) for item in value):
        raise UserError(f"{where} must be a list of names or numbers, but is {reprlib.repr(value)}.")
    return tuple(map(str, value))


def number_table(
    values: list[Any], shape: tuple[int, ...], where: Callable[[int], str], finite: bool = True
) -> np.ndarray:
    """`numbers` for many records in one conversion. Only a faulty table is gone through, to name the record."""
    with suppress(UserError):
        return numbers(values, (len(values), *shape), "", finite)
    return np.reshape([numbers(value, shape, where(row), finite) for row, value in enumerate(values)], (-1, *shape))


def numbers(value: object, shape: tuple[int, ...], where: str, finite: bool = True) -> np.ndarray:
    try:
        array = np.array(value, float)
    except TypeError, ValueError, OverflowError:
        array = None
    if array is None or array.shape != shape or (finite and not np.isfinite(array).all()):
        wanted = f"a list of {' by '.join(map(str, shape))} finite numbers" if shape else "a finite number"
        found = f"{len(value)} values: " if isinstance(value, list) else ""
        if isinstance(value, list) and shape == (len(value),):  # as many as wanted, so one of them is at fault
            for place, item in enumerate(value):
                numbers(item, (), f"{where}: value {place + 1}", finite)
        raise UserError(f"{where} must be {wanted}, but has {found}{reprlib.repr(value)}.")
    return array
