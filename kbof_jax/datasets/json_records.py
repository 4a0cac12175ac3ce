"""Checked access to the parts of COCO's JSON files. `where` names the file and the record in messages."""

import reprlib
from typing import Any

import numpy as np

from kbof_jax.core.errors import UserError


def records(value: object, where: str) -> list[dict[str, Any]]:
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        raise UserError(f"{where} must be a list of JSON objects, as COCO's format has.")
    return value


def identifier(record: dict[str, Any], key: str, where: str) -> int | str:
    value = record.get(key)
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if not isinstance(value, int | str):
        raise UserError(f"{where} needs '{key}' as a whole number or text, but has {reprlib.repr(value)}.")
    return value


def has_category(record: dict[str, Any], category_id: int | str, where: str) -> bool:
    """A record that names no category belongs to ours."""
    return "category_id" not in record or str(identifier(record, "category_id", where)) == str(category_id)


def numbers(value: object, shape: tuple[int, ...], where: str, finite: bool = True) -> np.ndarray:
    try:
        array = np.array(value, float)
    except (TypeError, ValueError, OverflowError):
        array = None
    if array is None or array.shape != shape or (finite and not np.isfinite(array).all()):
        wanted = f"a list of {shape[0]} finite numbers" if shape else "a finite number"
        found = f"{len(value)} values: " if isinstance(value, list) else ""
        raise UserError(f"{where} must be {wanted}, but has {found}{reprlib.repr(value)}.")
    return array
