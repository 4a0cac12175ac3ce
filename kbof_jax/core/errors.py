"""The error for mistakes that the user can put right."""

import difflib
from collections.abc import Iterable, Sequence


class UserError(Exception):
    """Its message names the cause and the remedy. The command prints it and exits with status 2."""


def suggest(wrong: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest valid choice, or else all of them."""
    names = sorted(choices)
    nearest = difflib.get_close_matches(wrong, names, n=1)
    return f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {', '.join(names)}."


def first_few(names: Sequence[object], limit: int = 3) -> str:
    shown = ", ".join(str(name) for name in names[:limit])
    return shown if len(names) <= limit else f"{shown} and {len(names) - limit} more"


def amount(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
